//! State follows the disorder and the windows, not the length of the stream.

use rustix::process::Signal;

use crate::harness::Sandbox;

const TABLES: &str = "SET 'table.exec.state.ttl' = '10s';
CREATE TABLE t (ts TIMESTAMP(3), k BIGINT, n INT, padding STRING, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
WITH ('connector' = 'filesystem', 'path' = '/dev/stdin', 'format' = 'csv');
CREATE TABLE nowhere (k BIGINT) WITH ('connector' = 'blackhole');
CREATE VIEW tens AS SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND));
CREATE VIEW few AS SELECT * FROM (SELECT ts, n, ROW_NUMBER() OVER (PARTITION BY n ORDER BY ts DESC) AS i FROM t) WHERE i = 1;";

/// The checkpoint at the stop then writes all the state.
const ONE_CHECKPOINT: &str = "SET 'execution.checkpointing.interval' = '1h';";

/// The first are bounded in time, and do not use the time to live. The others rely on it.
const QUERIES: [&str; 14] = [
    "SELECT k FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k",
    "SELECT k FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k",
    "SELECT k FROM t GROUP BY k, SESSION(ts, INTERVAL '5' SECOND)",
    "SELECT k FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '5' SECOND))",
    "SELECT COUNT(*) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '5' SECOND PRECEDING) FROM t",
    "SELECT k FROM (SELECT k, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY n) AS i FROM tens) WHERE i <= 2",
    "SELECT a.k FROM t a FULL JOIN t b ON a.k = b.k AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '5' SECOND",
    "SELECT a.k FROM tens a JOIN tens b ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end",
    "SELECT t.k FROM t JOIN few FOR SYSTEM_TIME AS OF t.ts ON t.n = few.n",
    "SELECT k FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts PATTERN (A+ B) WITHIN INTERVAL '5' SECOND DEFINE A AS TRUE)",
    "SELECT COUNT(*) FROM t GROUP BY k",
    "SELECT a.k FROM t a JOIN t b ON a.k = b.k",
    "SELECT k FROM (SELECT k, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) AS i FROM t) WHERE i = 1",
    "SELECT LAG(k) OVER (PARTITION BY k ORDER BY ts) FROM t",
];

/// Keys keep changing, so one that is never forgotten shows. The padding keeps few rows in the pipe at the stop.
fn checkpoint_bytes(job: &str, rows: usize) -> u64 {
    let sandbox = Sandbox::new();
    let mut running =
        sandbox.write("job.sql", format!("{ONE_CHECKPOINT} {job}")).start("run job.sql --state state");
    let padding = "x".repeat(2000);
    running.send(
        (0..rows)
            .map(|row| format!("{},{},{},{padding}\n", 1_700_000_000_000 + row * 100, row / 4, row % 3))
            .collect::<String>(),
    );
    running.signal(Signal::TERM);
    let finished = running.wait().ok();
    assert!(finished.counts()[0] as usize > rows - 100);
    finished.summary["last_checkpoint_bytes"].as_u64().unwrap()
}

#[test]
fn state_stays_flat_on_a_stream_ten_times_as_long() {
    for (index, query) in QUERIES.iter().enumerate() {
        let tables = if index < 10 { TABLES.split_once('\n').unwrap().1 } else { TABLES };
        let [short, long] =
            [600, 6000].map(|rows| checkpoint_bytes(&format!("{tables} INSERT INTO nowhere {query}"), rows));
        assert!(long < 2 * short, "{short} bytes, and then {long}: {query}");
    }
    let unbounded = format!("{} INSERT INTO nowhere {}", TABLES.split_once('\n').unwrap().1, QUERIES[10]);
    assert!(checkpoint_bytes(&unbounded, 6000) > 4 * checkpoint_bytes(&unbounded, 600));
}
