//! `plimsoll tune`, against sums done by hand and against what jobs really do.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Sandbox, repository};

const START_MS: i64 = 1_700_000_000_000;
const CLOCKED: &str = "--time ts --arrival seen --key device";

struct Row {
    arrival_ms: i64,
    event_ms: i64,
    device: usize,
}

/// Ten devices that report every second for ten minutes, with up to 400 ms of delay, once `alter` has had its way.
fn fleet(alter: impl Fn(&mut Row)) -> Sandbox {
    let mut random = SmallRng::seed_from_u64(7);
    let row = |index: i64| {
        let (event_ms, device) = (100 * index, index as usize % 10);
        let mut row = Row { arrival_ms: event_ms + random.random_range(20..400), event_ms, device };
        alter(&mut row);
        row
    };
    let mut rows: Vec<Row> = (0..6000).map(row).collect();
    rows.sort_by_key(|row| row.arrival_ms);
    let line =
        |row: &Row| format!("{},{},dev{}\n", START_MS + row.arrival_ms, START_MS + row.event_ms, row.device);
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "seen,ts,device\n".to_owned() + &rows.iter().map(line).collect::<String>());
    sandbox
}

#[track_caller]
fn findings(sandbox: &Sandbox, args: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("tune {args} --json")).ok().stdout).unwrap()
}

/// The report with its lines joined, so that a test does not depend on where they break.
fn prose(sandbox: &Sandbox, args: &str) -> String {
    sandbox.run(&format!("tune {args}")).ok().stdout.replace('\n', " ")
}

fn policy<'a>(findings: &'a Value, wanted: &Value) -> &'a Value {
    let matches =
        |cost: &&Value| wanted.as_object().unwrap().iter().all(|(name, value)| cost[name] == *value);
    findings["policies"].as_array().unwrap().iter().find(matches).unwrap()
}

fn rows_behind(sandbox: &Sandbox, watermark: &str) -> usize {
    let job = format!(
        "CREATE TABLE t (seen TIMESTAMP(3), ts TIMESTAMP(3), {watermark})
         WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
         SELECT ts FROM t WHERE ts < CURRENT_WATERMARK(ts);"
    );
    sandbox.job(&job).ok().rows().len()
}

#[test]
fn the_figures_of_six_rows_are_those_worked_out_by_hand() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "seen,ts\n11,10\n14,13\n15,11\n17,16\n18,12\n21,20\n");
    let found = findings(&sandbox, "in.csv --time ts --arrival seen --delay 3s");
    assert_eq!([&found["rows"], &found["out_of_order"], &found["span_ms"]], [6, 2, 10_000]);
    assert_eq!(
        [&found["delay_ms"]["p50"], &found["delay_ms"]["max"], &found["lag_ms"]["max"]],
        [1000, 6000, 4000]
    );
    let cost =
        |wanted: Value| ["late", "mean_wait_ms"].map(|name| policy(&found, &wanted)[name].as_f64().unwrap());
    // The watermarks in force are none, 7, 10, 10, 13, 13. The rows on time wait 4, 4, 3, 4 and 0 s.
    assert_eq!(cost(json!({"delay_ms": 3000})), [1.0, 3000.0]);
    // They are none, 10, 13, 13, 14, 14, and the waits 3, 1, 4 and 0 s.
    assert_eq!(cost(json!({"policy": "k-slack"})), [2.0, 2000.0]);
    assert_eq!([&found["best_fixed"]["delay_ms"], &found["best_fixed"]["late"]], [4000, 0]);
}

#[test]
fn each_policy_leaves_late_what_a_job_with_its_line_leaves_behind() {
    let sandbox =
        fleet(|row| row.arrival_ms += if row.event_ms % 7700 == 0 { row.event_ms / 200 } else { 0 });
    let found = findings(&sandbox, &format!("in.csv {CLOCKED} --late-rate 1% --delay 150ms"));
    let report = sandbox.run(&format!("tune in.csv {CLOCKED} --late-rate 1%")).ok().stdout;
    let pasted = report.lines().find(|line| line.contains("ADAPTIVE_")).unwrap().trim();
    assert_eq!(pasted, "WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.01, seen)");
    for (wanted, line) in [
        (json!({"late_rate": 0.01}), pasted),
        (json!({"policy": "gaussian"}), "WATERMARK FOR ts AS GAUSSIAN_WATERMARK(ts, seen)"),
        (json!({"delay_ms": 150}), "WATERMARK FOR ts AS ts - INTERVAL '0.15' SECOND"),
    ] {
        let behind = rows_behind(&sandbox, line);
        assert!(behind > 0, "{line}");
        assert_eq!(policy(&found, &wanted)["late"], behind, "{line}");
    }
    assert!((40..=60).contains(&rows_behind(&sandbox, found["fixed_watermark"].as_str().unwrap())));
}

#[test]
fn a_backlog_is_a_burst_with_its_device_named_and_the_suggested_floor_covers_it() {
    let sandbox = fleet(|row| {
        if row.device == 4 && (200_000..330_000).contains(&row.event_ms) {
            row.arrival_ms = 330_000;
        }
    });
    let found = findings(&sandbox, &format!("in.csv {CLOCKED}"));
    assert_eq!(found["bursts"][0]["keys"][0]["key"], "dev4");
    assert!(found["bursts"][0]["rows"].as_u64().unwrap() > 125);
    assert_eq!(found["keys"]["most_late"][0]["key"], "dev4");
    assert_eq!(found["keys"]["wrong_clocks"], json!([]));
    assert_eq!(found["fixed_watermark"], "WATERMARK FOR ts AS ts - INTERVAL '3' MINUTE");
    let report = prose(&sandbox, &format!("in.csv {CLOCKED}"));
    assert!(report.contains("All are from dev4.") && report.contains("min-wait' = '3 min'"), "{report}");
    assert_eq!(sandbox.run("sort in.csv --time ts --arrival seen --min-wait 3min").ok().counts()[2], 0);
}

#[test]
fn wrong_clocks_are_named_with_or_without_an_arrival_column() {
    let sandbox = fleet(|row| row.event_ms += [0, 0, 7_200_000, 0, 0, -40_000, 0, 0, 15_000, 0][row.device]);
    for args in [CLOCKED, "--time ts --key device"] {
        let found = findings(&sandbox, &format!("in.csv {args}"));
        let named = |clock: &Value| {
            format!(
                "{} {}",
                clock["key"].as_str().unwrap(),
                (clock["ahead_ms"].as_f64().unwrap() / 5e3).round() * 5.0
            )
        };
        let clocks: Vec<String> =
            found["keys"]["wrong_clocks"].as_array().unwrap().iter().map(named).collect();
        assert_eq!(clocks, ["dev2 7200", "dev5 -40", "dev8 15"], "{args}");
        assert_eq!(found["far_ahead"], 600, "{args}");
    }
}

#[test]
fn rows_far_ahead_are_kept_from_the_baselines_and_what_they_would_do_is_said() {
    let sandbox = fleet(|row| row.event_ms += if row.event_ms == 300_000 { 86_400_000 } else { 0 });
    let found = findings(&sandbox, &format!("in.csv {CLOCKED}"));
    assert_eq!(found["keys"]["most_far_ahead"], json!([{"key": "dev0", "rows": 1, "of_rows": 600}]));
    assert!(found["best_fixed"]["delay_ms"].as_i64().unwrap() < 400);
    assert!(found["best_fixed_late_with_far_ahead"].as_i64().unwrap() > 2990);
    assert!(found["adaptive"]["late"].as_i64().unwrap() <= 6);
}

#[test]
fn a_row_that_is_far_ahead_of_its_arrival_is_not_also_among_the_late() {
    let line = |arrival_ms: i64, event_ms: i64, device: &str| {
        format!("{},{},{device}\n", START_MS + arrival_ms, START_MS + event_ms)
    };
    let timely: String = (0..3000).map(|row| line(100 * row, 100 * row, "a")).collect();
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.csv",
        format!("seen,ts,device\n{timely}{}{}", line(300_000, 0, "b"), line(-86_400_000, 0, "c")),
    );
    let report = prose(&sandbox, &format!("in.csv {CLOCKED} --late-rate 1%"));
    assert!(report.contains("The late rows are from b (1 of its 1)."), "{report}");
}

#[test]
fn silences_followed_by_rows_in_order_leave_nothing_late() {
    let sandbox = fleet(|row| row.arrival_ms = row.event_ms.max(row.event_ms / 100_000 * 100_000 + 34_000));
    let found = findings(&sandbox, &format!("in.csv {CLOCKED}"));
    assert!(found["policies"].as_array().unwrap().iter().all(|cost| cost["late"] == 0), "{found:#}");
    assert_eq!(found["bursts"], json!([]));
    assert_eq!(rows_behind(&sandbox, found["fixed_watermark"].as_str().unwrap()), 0);
}

#[test]
fn an_empty_arrival_column_is_passed_over_and_a_file_in_another_order_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox
        .write("empty.csv", "seen,ts\n,10\n,12\n,11\n")
        .write("by_time.csv", "seen,ts\n15,10\n12,11\n13,12\n");
    let report = prose(&sandbox, "empty.csv --time ts --arrival seen");
    assert!(report.contains("arrival column is empty") && report.ends_with("(ts, 0.001) "), "{report}");
    assert!(
        prose(&sandbox, "by_time.csv --time ts --arrival seen")
            .contains("1 row arrived before the row above")
    );
}

#[test]
fn json_lines_are_read_from_a_pipe_and_bad_rows_are_counted() {
    let sandbox = Sandbox::new();
    let mut tune = sandbox.start("tune - --time time --key meta.id --json");
    for index in 0..100 {
        let time = START_MS + 1000 * if index == 90 { 0 } else { index };
        tune.send(format!("{}\n", json!({"time": time, "meta": {"id": index % 7}})));
    }
    tune.send("{\"time\": \"soon\"}\n{}\n");
    let found: Value = serde_json::from_str(&tune.finish().ok().stdout).unwrap();
    assert_eq!([&found["rows"], &found["rejected"], &found["keys"]["count"]], [100, 2, 7]);
    assert!(found["first_reject"].as_str().unwrap().starts_with("stdin, line 101: column `time`"));
    assert_eq!(found["keys"]["most_late"][0]["key"], "6");
    assert_eq!(found["adaptive_watermark"], "WATERMARK FOR `time` AS ADAPTIVE_WATERMARK(`time`, 0.001)");
}

#[test]
fn what_cannot_be_tuned_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("none.csv", "ts,id\n").write("bad.csv", "ts,id\nsoon,1\n");
    sandbox.run("tune none.csv --time ts").fails_saying(&["none.csv has no rows"]);
    sandbox.run("tune bad.csv --time ts").fails_saying(&["bad.csv, line 2", "'soon'"]);
    sandbox.run("tune bad.csv --time ts --key ids").fails_saying(&["no column `ids`"]);
    sandbox.run("tune gone.csv --time ts").fails_saying(&["gone.csv"]);
}

#[test]
fn one_row_and_the_ends_of_time_are_no_trouble() {
    let sandbox = Sandbox::new();
    let (first, last) = ("0001-01-01T00:00:00", "9999-12-31T23:59:59");
    for rows in
        [format!("{first},{last},a\n"), format!("{first},{last},a\n,{first},\n{last},{first},b\n").repeat(30)]
    {
        sandbox.write("in.csv", format!("seen,ts,device\n{rows}"));
        for args in [CLOCKED, "--time ts --key 3 --delay 3650d"] {
            assert_eq!(findings(&sandbox, &format!("in.csv {args}"))["rows"], rows.lines().count());
            assert!(prose(&sandbox, &format!("in.csv {args}")).contains("ADAPTIVE_WATERMARK"));
        }
    }
}

#[test]
fn the_flights_have_no_wrong_clock() {
    let flights = repository().join("examples/flights/flights.csv");
    let args = format!("{} --time scheduled --arrival departed --key carrier", flights.display());
    let found = findings(&Sandbox::new(), &args);
    assert_eq!([&found["rows"], &found["far_ahead"]], [12_479, 0]);
    assert_eq!(found["keys"]["wrong_clocks"], json!([]));
}

#[test]
fn the_page_is_never_written_over_the_input() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "ts\n1\n");
    std::fs::hard_link(sandbox.path("in.csv"), sandbox.path("link.html")).unwrap();
    for args in
        ["in.csv --html ./in.csv", "in.csv --html link.html", "- --html in.csv", "in.cs? --html in.csv"]
    {
        let mut command = sandbox.command(&format!("tune {args} --time ts"));
        let refused =
            sandbox.spawn(command.stdin(std::fs::File::open(sandbox.path("in.csv")).unwrap())).finish();
        assert!(
            refused.code == Some(2) && refused.stderr.contains("--html is the input"),
            "{args}: {}",
            refused.stderr
        );
    }
    assert_eq!(sandbox.read("in.csv"), "ts\n1\n");
    sandbox.run("tune in.csv --time ts --html no/page.html").fails_saying(&["no/page.html"]);
}

#[test]
fn the_suggested_policy_is_beaten_by_none_and_its_line_does_what_the_table_says() {
    let backlogs = |row: &mut Row| {
        if row.event_ms % 200_000 < 130_000 && row.device == (row.event_ms / 200_000) as usize {
            row.arrival_ms = row.event_ms / 200_000 * 200_000 + 130_123;
        }
    };
    let mut others = 0;
    for (sandbox, rate) in [(fleet(|_| {}), "0.1%"), (fleet(backlogs), "0.1%"), (fleet(backlogs), "1%")] {
        let found = findings(&sandbox, &format!("in.csv {CLOCKED} --late-rate {rate}"));
        let cost = |policy: &Value| ["late", "mean_wait_ms"].map(|name| policy[name].as_f64().unwrap());
        let [late, wait_ms] = cost(&found["suggested"]);
        for other in found["policies"].as_array().unwrap().iter().map(cost) {
            assert!(other == [late, wait_ms] || other[0] > late || other[1] > wait_ms, "{found:#}");
        }
        assert_eq!(rows_behind(&sandbox, found["watermark"].as_str().unwrap()) as f64, late);
        others += usize::from(found["suggested"] != found["adaptive"]);
    }
    assert!(others > 0);
}

#[test]
fn the_line_runs_on_the_table_that_infer_declares() {
    for (content, flags) in [
        ("{\"meta\":{\"ts\":1700000001000,\"at\":1700000002000}}\n", "--time meta.ts --arrival meta.at"),
        ("Date,Time\n2024-05-01,10:00:01\n", ""),
        ("Event time,n\n2024-05-01 10:00:01,1\n", "--time event_time"),
        ("a,2024-05-01 10:00:01\n", "--time 2"),
    ] {
        let sandbox = Sandbox::new();
        let found = findings(sandbox.write("in", content), &format!("in {flags}"));
        let declared = sandbox.run("infer in").ok().stdout;
        let (columns, options) = declared.split_once("\n) WITH").unwrap();
        let columns = columns.split(",\n  WATERMARK").next().unwrap();
        for line in ["adaptive_watermark", "fixed_watermark"].map(|name| found[name].as_str().unwrap()) {
            let sql = format!("{columns}, {line}) WITH {options} SELECT * FROM `in`");
            assert_eq!(sandbox.job(&sql).ok().counts(), [1, 1, 0, 0], "{sql}");
        }
    }
}
