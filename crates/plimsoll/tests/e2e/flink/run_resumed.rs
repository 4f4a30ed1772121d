//! A job on Flink that is left running, stopped and resumed.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::run::{sorted, take_turn};
use super::{rest, url};
use crate::harness::{Sandbox, wait_until};
use crate::kafka::topic::Topic;
use crate::services::KAFKA;

/// Ten rows a second in each of two partitions, for these seconds.
fn load(topic: &Topic, seconds: std::ops::Range<u32>) {
    for partition in 0..2 {
        let rows = seconds.clone().flat_map(|second| (0..10).map(move |key| format!("{key},{second}\n")));
        topic.load(partition, &rows.collect::<String>());
    }
}

fn job(input: &Topic, output: &str) -> String {
    let table = input.table(
        "t",
        "k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts",
        ", 'scan.watermark.idle-timeout' = '0 s'",
    );
    format!(
        "SET 'execution.checkpointing.interval' = '500 ms';
         {table}
         CREATE VIEW ordered AS SELECT * FROM t ORDER BY ts;
         {output} SELECT window_start, k, COUNT(*)
         FROM TABLE(TUMBLE(TABLE ordered, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k"
    )
}

#[test]
fn nothing_is_lost_or_doubled_across_a_detach_a_stop_a_signal_and_a_cancellation() {
    let (_broker, input, output, sandbox) = (KAFKA.share(), Topic::new(2), Topic::new(1), Sandbox::new());
    let sink = output.table("counts", "starts TIMESTAMP(3), k INT, n BIGINT", "") + "INSERT INTO counts";
    sandbox.write("job.sql", job(&input, &sink));
    let (_turn, command) = (take_turn(), format!("run job.sql --flink {} --state state", url()));
    let has_windows =
        |windows: usize| wait_until("the windows have closed", || output.read().len() >= windows * 10);

    load(&input, 0..15);
    assert_eq!(sandbox.run(&format!("{command} --detach")).ok().summary["outcome"], "detached");
    has_windows(1);
    assert_eq!(sandbox.run(&format!("{command} --stop")).ok().summary["outcome"], "paused");

    // A second of rows is held by the sort and half a window by the aggregate, and one row is late.
    input.load(0, "0,1\nbad\n");
    load(&input, 15..25);
    let id = sandbox.run(&format!("{command} --detach --parallelism 3")).ok().summary["flink_job"].clone();
    has_windows(2);
    let (flink, path) = (rest(url()), format!("/jobs/{}", id.as_str().unwrap()));
    flink.patch::<Value>(&format!("{path}?mode=cancel"), &json!({})).unwrap();
    wait_until("it is cancelled", || flink.get::<Value>(&path).unwrap()["state"] == "CANCELED");

    sandbox.write("edited.sql", job(&input, &sink).replace("'10' SECOND", "'20' SECOND"));
    sandbox
        .run(&command.replace("job.sql", "edited.sql"))
        .fails_saying(&["not those that", "new state folder"]);

    load(&input, 25..31);
    let watching = sandbox.start(&format!("{command} --parallelism 2"));
    has_windows(3);
    watching.signal(Signal::INT);
    let stopped = watching.wait().ok();
    assert_eq!(stopped.summary["outcome"], "paused");
    assert_eq!(stopped.counts(), [622, 30, 1, 1]);
    assert_eq!(stopped.logged("late_files")[0]["text"], "0,1");
    let logs = ["late_files", "reject_files"].map(|files| stopped.summary[files][0].as_str().unwrap());
    for name in logs.into_iter().chain(["state"]) {
        assert_eq!(sandbox.path(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let expected: Vec<_> =
        (0..30).map(|row| format!("1970-01-01 00:00:{}0,{},20", row / 10, row % 10)).collect();
    assert_eq!(sorted(&output.read().join("\n")), expected);
}

#[test]
fn a_job_is_stopped_with_a_savepoint_after_one_of_its_readers_has_ended() {
    let job = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
               WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
               SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY))
               GROUP BY window_start, window_end";
    let long: String = (0..80_000).map(|second| format!("{second}\n")).collect();
    let (sandbox, _turn) = (Sandbox::new(), take_turn());
    sandbox.write("job.sql", job).write("in/long.csv", long).write("in/short.csv", "0\n");
    let run = |flags: &str| {
        sandbox.run(&format!("run job.sql --flink {} --state state --parallelism 2 {flags}", url())).ok()
    };
    // The short drift keeps it from ending before it is stopped.
    let id = run("--detach --max-drift 1s").summary["flink_job"].clone();
    let (flink, path) = (rest(url()), format!("/jobs/{}", id.as_str().unwrap()));
    wait_until("a reader has ended", || {
        flink.get::<Value>(&path).unwrap()["vertices"][0]["tasks"]["FINISHED"] == 1
    });
    assert_eq!(run("--stop").summary["outcome"], "paused");
    let resumed = run("--max-drift 0");
    assert!(resumed.summary["resumed_from"].as_str().is_some_and(|point| point.contains("savepoints")));
    assert_eq!(resumed.rows(), ["80001"]);
}

#[test]
fn with_no_state_a_signal_ends_the_input() {
    let (_broker, input, sandbox) = (KAFKA.share(), Topic::new(2), Sandbox::new());
    load(&input, 0..11);
    let _turn = take_turn();
    let mut running =
        sandbox.write("job.sql", job(&input, "")).start(&format!("run job.sql --flink {}", url()));
    (0..11).for_each(|_| _ = running.line());
    running.signal(Signal::INT);
    let stopped = running.wait().ok();
    assert_eq!(stopped.summary["outcome"], "interrupted");
    assert_eq!(stopped.stdout.lines().filter(|row| row.starts_with("1970-01-01T00:00:10,")).count(), 10);
}
