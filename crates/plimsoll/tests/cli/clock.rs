//! Processing time and random values.

use std::collections::BTreeSet;

use plimsoll_engine::clock::now_ms;
use rustix::process::Signal;

use crate::harness::{Running, Sandbox};

const TABLE: &str = "CREATE TABLE t (k STRING, n INT, pt AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');";

fn start(query: &str) -> Running {
    Sandbox::new().write("job.sql", format!("{TABLE} {query}")).start("run job.sql")
}

#[test]
fn a_row_has_the_time_of_its_arrival_wherever_it_is_asked() {
    let before_s = now_ms() / 1000;
    let mut job = start(
        "SELECT EXTRACT(EPOCH FROM pt), pt = NOW(), at = CURRENT_TIMESTAMP FROM (SELECT *, NOW() AS at FROM t WHERE n > 0)",
    );
    job.send("a,1\n".repeat(20_000));
    let run = job.finish().ok();
    let times = Vec::from_iter(
        run.rows().iter().map(|row| row.strip_suffix(",true,true").expect(row).parse::<i64>().unwrap()),
    );
    assert!(
        times.len() == 20_000
            && times.is_sorted()
            && before_s <= times[0]
            && times[19_999] <= now_ms() / 1000
    );
}

#[test]
fn a_window_closes_while_no_row_comes() {
    for query in [
        "SELECT k, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(pt), INTERVAL '0.2' SECOND)) GROUP BY k, window_start, window_end",
        "SELECT k, COUNT(*) AS n FROM t GROUP BY k, TUMBLE(PROCTIME(), INTERVAL '0.2' SECOND) HAVING TUMBLE_END(PROCTIME(), INTERVAL '0.2' SECOND) IS NOT NULL",
        "SELECT k, COUNT(*) AS n FROM t GROUP BY k, SESSION(pt, INTERVAL '0.1' SECOND)",
    ] {
        let mut job = start(query);
        job.send("a,1\n");
        assert_eq!([job.line(), job.line()], ["k,n", "a,1"]);
        job.send("a,2\n");
        assert_eq!(job.line(), "a,1");
        assert_eq!(job.finish().ok().counts(), [2, 2, 0, 0]);
    }
}

#[test]
fn an_outer_interval_join_gives_up_by_the_clock() {
    let mut job = start(
        "SELECT a.k, b.n FROM (SELECT * FROM t WHERE n = 1) a LEFT JOIN (SELECT * FROM t WHERE n = 2) b
        ON a.k = b.k AND b.pt BETWEEN a.pt AND a.pt + INTERVAL '0.2' SECOND",
    );
    job.send("a,1\n");
    assert_eq!([job.line(), job.line()], ["k,n", "a,"]);
    job.send("a,2\n");
    assert_eq!(job.finish().ok().stdout, "");
}

#[test]
fn a_row_is_taken_back_with_the_clock_and_the_chance_that_it_came_with() {
    let mut job =
        start("SELECT k, total, UUID(), RAND(), NOW() FROM (SELECT k, SUM(n) AS total FROM t GROUP BY k)");
    job.send("a,1\nb,1\n".repeat(500));
    let (run, mut held) = (job.finish().ok(), BTreeSet::new());
    for (change, row) in run.rows().iter().map(|row| row.split_at(3)) {
        assert!(if change.starts_with('+') { held.insert(row) } else { held.remove(row) }, "{change}{row}");
    }
    let ids = BTreeSet::from_iter(run.rows().iter().map(|row| row.split(',').nth(3)));
    assert_eq!((held.len(), ids.len()), (2, 1000));
}

#[test]
fn a_window_that_was_open_at_a_stop_keeps_its_rows() {
    let (sandbox, windows) = (Sandbox::new(), "SESSION(pt, INTERVAL '1' HOUR)");
    sandbox.write("job.sql", format!("{TABLE} SELECT k, SUM(n) FROM t GROUP BY k, {windows}"));
    let mut job = sandbox.start("run job.sql --state state");
    job.send("a,1\nbad\n");
    job.wait_until_it_says("rejected a row");
    job.signal(Signal::TERM);
    assert_eq!(job.wait().ok().rows(), [""; 0]);
    let mut job = sandbox.start("run job.sql --state state");
    job.send("a,2\n");
    assert_eq!(job.finish().ok().rows(), ["a,3"]);
}
