//! `plimsoll model`, as far as it needs no cluster.

use serde_json::Value;

use crate::harness::Sandbox;

/// Of 64 / replicas^0.5 + 0.1 * delay_ms.
const RUNS: &str = "replicas,delay_ms,seconds\n1,0,64\n4,5,32.5\n16,40,20\n";

fn fitted(runs: impl AsRef<[u8]>) -> ([f64; 3], String) {
    let done = Sandbox::new().write("runs.csv", runs).run("model fit runs.csv --json").ok();
    let report: Value = serde_json::from_str(&done.stdout).unwrap();
    (["alpha", "beta", "gamma"].map(|name| (report[name].as_f64().unwrap() * 1e4).round() / 1e4), done.stderr)
}

#[test]
fn fits_runs_as_any_spreadsheet_writes_them() {
    let wide = format!("\u{feff}{RUNS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        RUNS,
        "\u{feff}Replicas;Delay (ms);Seconds\r\n1;0;64\r\n4;5;32,5\r\n\r\n16;40;20\r\n;;\r\n",
        "# tried on Monday\nnote,\"SECONDS\", replicas ,delay_ms\n\"a,\nb\",64,1,0\n,32.5,4.0,5\nc,2e1,16,40",
        "replicas\tdelay_ms\tseconds\r1\t0\t64\r4\t5\t32.5\r16\t40\t20\r",
    ];
    for runs in variants.map(Vec::from).into_iter().chain([wide]) {
        assert_eq!(fitted(runs), ([64.0, 0.5, 0.1], String::new()));
    }
}

#[test]
fn says_what_the_runs_leave_open() {
    let (model, notes) = fitted("replicas,delay_ms,seconds\n4,10,5\n");
    assert_eq!(model, [20.0, 1.0, 0.0]);
    assert!(notes.contains("cannot determine beta") && notes.contains("cannot determine gamma"), "{notes}");
    let (model, notes) = fitted("replicas,delay_ms,seconds\n2,0,5\n2,10,6\n2,30,8\n");
    assert_eq!(model, [10.0, 1.0, 0.1]);
    assert!(notes.contains("every run has the same number of replicas"), "{notes}");
    let (_, notes) = fitted("replicas,delay_ms,seconds\n1,0,5\n2,0,50\n4,0,1\n");
    assert!(notes.contains("warning: the model misses a run"), "{notes}");
}

#[test]
fn a_poor_fit_is_a_warning_in_a_json_log_too() {
    let sandbox = Sandbox::new();
    sandbox.write("runs.csv", "replicas,delay_ms,seconds\n1,0,5\n2,0,50\n4,0,1\n");
    let said = sandbox.run("model fit runs.csv --log-format json").ok().stderr;
    assert!(said.lines().any(|line| line.contains("\"WARN\"") && line.contains("misses a run")), "{said}");
}

#[test]
fn a_bad_file_is_refused_by_line_and_column() {
    let faults = [
        ("replicas,delay_ms,seconds\r\n1,0,3\r\n\r\n2,0,abc\r\n", "line 4, column `seconds`"),
        ("replicas,delay_ms,seconds\n0,0,3\n", "line 2, column `replicas`"),
        ("replicas,delay_ms,seconds\n1.5,0,3\n", "found `1.5`"),
        ("replicas,delay_ms,seconds\n1,NaN,3\n", "column `delay_ms`"),
        ("replicas,delay_ms,seconds\n1,0\n", "found nothing"),
        ("replicas,delay_ms,seconds\n1,0,3,5\n", "line 2 has 4 fields"),
        ("replicas,delay_ms,second\n1,0,3\n", "no column `seconds`"),
        ("replicas,delay_ms,seconds\n", "no runs"),
        ("", "it is empty"),
    ];
    for (runs, words) in faults {
        Sandbox::new().write("runs.csv", runs).run("model fit runs.csv").fails_saying(&["runs.csv", words]);
    }
    Sandbox::new().run("model fit absent.csv").fails_saying(&["absent.csv"]);
}

#[test]
fn predicts_from_runs_or_from_a_fitted_model() {
    let sandbox = Sandbox::new();
    let table = sandbox.write("runs.csv", RUNS).run("model fit runs.csv").ok().stdout;
    assert!(table.starts_with("seconds = 64 / replicas^0.5 + 0.1 * delay_ms\n"), "{table}");
    sandbox.write("model.json", sandbox.run("model fit runs.csv --json").ok().stdout);
    for file in ["runs.csv", "model.json"] {
        let predict = |question: &str| sandbox.run(&format!("model predict {file} {question}"));
        assert!(predict("--replicas 64 --delay-ms 20").ok().stdout.starts_with("64 replicas take 10 s"));
        let report: Value = serde_json::from_str(&predict("--seconds 22 --json").ok().stdout).unwrap();
        assert_eq!(report["replicas"], 9);
        predict("--seconds 5 --delay-ms 60").fails_saying(&["60 ms alone costs 6 s"]);
        for wrong in ["", "--replicas 0", "--replicas 2 --seconds 3", "--seconds NaN"] {
            assert_eq!(predict(wrong).code, Some(2));
        }
    }
}

#[test]
fn measuring_spoils_no_other_file() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.csv", "a,b\n");
    let cluster = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let args = format!("model measure --flink {} --output notes.csv", cluster.local_addr().unwrap());
    sandbox.run(&args).fails_saying(&["notes.csv", "no runs can be added"]);
    assert_eq!(sandbox.read("notes.csv"), "a,b\n");
}
