//! What is said on standard error.

use serde_json::Value;

use crate::harness::Sandbox;

/// It would set a terminal's title, go back to the start of the line, and clear the screen.
const CONTROLS: &str = "\x1b]0;title\x07\rover\u{9b}2J";

/// A job that follows the folder `in`, whose files hold one time to a line.
/// The limit makes its rows wait for their order.
pub fn following_events(idle_timeout: &str) -> String {
    format!(
        "CREATE TABLE events (ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv',
               'source.monitor-interval' = '20 ms', 'scan.watermark.idle-timeout' = '{idle_timeout}');
         SELECT ms FROM events LIMIT 1000000;"
    )
}

#[test]
fn control_characters_from_data_and_names_are_spelled_out() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.csv", format!("t\n\"{CONTROLS}\"\n"));
    let failed = sandbox.run("sort bad.csv --time t").fails_saying(&["title", "over"]);

    sandbox
        .write("in/a.csv", "1\n")
        .write(&format!("in/a\n{CONTROLS}.csv"), "1\n")
        .write("job.sql", following_events("50 ms"));
    let mut running = sandbox.start("run job.sql");
    running.wait_until_it_says("2J.csv is idle");
    running.signal(rustix::process::Signal::TERM);
    let logged = running.wait().ok().stderr;
    assert!(logged.contains(r"a\n") && logged.contains(r"\rover"), "{logged:?}");
    for said in [failed, logged] {
        assert!(!said.contains(|c: char| c.is_control() && c != '\n'), "{said:?}");
    }
}

#[test]
fn on_request_every_line_is_json_with_its_level() {
    let sandbox = Sandbox::new();
    let lines = |call: &str| -> Vec<Value> {
        sandbox.run(call).stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    };
    sandbox.write("in.csv", "t\n2\nnever\n1\n").write("job.sql", "SELECT\nnothing;");
    let sorted = lines("sort in.csv --time t --ui 0 --log-format json");
    let has = |start: &str| {
        sorted
            .iter()
            .any(|line| line["message"].as_str().unwrap().starts_with(start) && line["level"] == "INFO")
    };
    assert!(has("The live page") && has("3 rows in, 2 out") && has("Rejected rows are in"), "{sorted:?}");
    assert!(sorted.iter().all(|line| line["timestamp"].as_str().unwrap().ends_with('Z')));

    let [failure] = &lines("--log-format json run job.sql")[..] else { panic!("not one line") };
    assert!(
        failure["level"] == "ERROR" && failure["message"].as_str().unwrap().contains("job.sql:"),
        "{failure}"
    );
}
