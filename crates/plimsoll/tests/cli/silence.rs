//! What a pause does to a watermark.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Sandbox, wait_until};

fn table(watermark: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t (s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS {watermark}) WITH (
           'connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv', 'source.monitor-interval' = '10ms',
           'scan.watermark.idle-timeout' = '50ms' {options});"
    )
}

#[test]
fn a_pause_does_not_cancel_a_delay_or_a_least_wait() {
    for (watermark, options) in
        [("ts - INTERVAL '2' HOUR", ""), ("ADAPTIVE_WATERMARK(ts)", ", 'scan.watermark.min-wait' = '2 h'")]
    {
        let sandbox = Sandbox::new();
        let query = "SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' MINUTE))
                     GROUP BY window_start, window_end";
        let rows: String = (0..190).map(|row| format!("{}\n", 10 * row)).collect();
        let mut job = sandbox
            .write("job.sql", table(watermark, options) + query)
            .write("in.csv", rows)
            .start("run job.sql --ui 127.0.0.1:0");
        let served = job.served();
        wait_until("the rows are read", || served.metric("plimsoll_rows_in_total") == 190.0);
        std::thread::sleep(Duration::from_millis(400));
        let later: String = (0..2000).map(|row| format!("{}\n", 1900 + 10 * row)).collect();
        sandbox.append("in.csv", &format!("900\n{later}"));
        assert_eq!([job.line(), job.line(), job.line()], ["n", "60", "61"], "{watermark}");
        job.signal(Signal::TERM);
        assert_eq!(job.wait().ok().counts()[2], 0);
    }
}

#[test]
fn a_silent_sort_serves_its_wait_in_full() {
    let sandbox = Sandbox::new();
    let mut sort = sandbox.start("sort --time 1 --delay 1h --idle-timeout 20ms");
    sort.send("0\n4000\n");
    assert_eq!(sort.line(), "0");
    std::thread::sleep(Duration::from_millis(400));
    sort.send("3000\n");
    assert_eq!(sort.finish().ok().stdout, "3000\n4000\n");
}

#[test]
fn a_row_waits_for_a_quiet_partition_only_if_a_result_depends_on_their_order() {
    let sandbox = Sandbox::new();
    let table = "CREATE TABLE t (ts TIMESTAMP(3), k STRING, WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem',
        'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '10ms', 'scan.watermark.idle-timeout' = '1h');";
    sandbox.write("in/quiet.csv", "1,a\n").write("in/busy.csv", "2,b\n3,c\n4,d\n");
    let mut copy =
        sandbox.write("job.sql", format!("{table} SELECT k FROM t WHERE k > 'c'")).start("run job.sql");
    assert_eq!([copy.line(), copy.line()], ["k", "d"]);
    let mut first = sandbox
        .write("job.sql", format!("{table} SELECT k FROM t WHERE k > 'c' LIMIT 1"))
        .start("run job.sql --ui 0");
    first.served().status_once(|status| status["tables"][0]["states"]["silent"] == 1);
    sandbox.append("in/quiet.csv", "1,e\n");
    assert_eq!([first.line(), first.line()], ["k", "e"]);
}
