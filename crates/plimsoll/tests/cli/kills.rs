//! File to file under SIGKILL and a full disk: the output is that of an unbroken run.
//!
//! `PLIMSOLL_KILLS` sets how many kills each job gets.

use std::fmt::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::{Finished, PATIENCE, Running, Sandbox, wait_until};
use crate::recovery::{checkpoints, rows_checkpointed};

const TABLE: &str = "SET 'execution.checkpointing.interval' = '10ms'; SET 'plimsoll.sort.memory' = '200KB';
    SET 'plimsoll.side-files.file-size' = '20KB';
    CREATE TABLE t (ts TIMESTAMP(3), k INT, v INT, WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.01))
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";
const SORT: &str = "CREATE TABLE o (ts TIMESTAMP(3), k INT, v INT)
    WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv', 'sink.rolling-policy.file-size' = '50KB');
    INSERT INTO o SELECT * FROM t ORDER BY ts";
const WINDOW: &str = "CREATE TABLE o (ts TIMESTAMP(3), k INT, n BIGINT, kinds BIGINT, v INT)
    WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json', 'sink.rolling-policy.rollover-interval' = '25ms');
    INSERT INTO o SELECT window_start, k, COUNT(*), COUNT(DISTINCT v), LAST_VALUE(v)
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '0.5' SECOND, INTERVAL '1' SECOND)) GROUP BY window_start, window_end, k";
const LOOKING_AHEAD: &str = "CREATE TABLE o (k INT, e INT, place BIGINT, next INT)
    WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv', 'sink.rolling-policy.file-size' = '50KB');
    INSERT INTO o SELECT k, e, RANK() OVER w, LEAD(e, 2) OVER w FROM t CROSS JOIN UNNEST(ARRAY[v, k]) AS u (e)
    WHERE v < 4 WINDOW w AS (PARTITION BY k ORDER BY ts)";
const COLLECTIONS: &str = "CREATE TABLE o (k INT, counts MULTISET<INT>, seen ARRAY<INT>, median DOUBLE, place BIGINT)
    WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json', 'sink.rolling-policy.rollover-interval' = '25ms');
    INSERT INTO o SELECT k, counts, seen, median, DENSE_RANK() OVER (PARTITION BY window_start, window_end ORDER BY median)
    FROM (SELECT window_start, window_end, k, COLLECT(v) AS counts, ARRAY_AGG(v) AS seen, PERCENTILE(v, 0.5) AS median
    FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.5' SECOND)) GROUP BY window_start, window_end, k)";
const OUTER_JOIN: &str = "CREATE TABLE o (k INT, v INT, n BIGINT, total BIGINT)
    WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
    INSERT OVERWRITE o SELECT k, v, n, SUM(n) OVER (PARTITION BY v ORDER BY k, n ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)
    FROM (SELECT k, v FROM t WHERE k > 5 EXCEPT ALL SELECT k, 8 - v FROM t) a FULL JOIN (SELECT k, MAX(v) AS v, COUNT(*) AS n
    FROM t WHERE k < 50 GROUP BY k, TUMBLE(ts, INTERVAL '1' SECOND)) b USING (k, v)";

/// Three uneven partitions with late and bad rows.
fn prepared(query: &str) -> Sandbox {
    let (sandbox, mut rng) = (Sandbox::new(), SmallRng::seed_from_u64(7));
    for (name, rows) in [("a", 24_000), ("b", 9000), ("c", 2000)] {
        let mut text = String::from("ts,k,v\n");
        for row in 0..rows {
            let delay = (rng.random::<f64>().powi(6) * 3000.0) as i64;
            let value =
                if rng.random_bool(0.004) { "bad".into() } else { rng.random_range(0..9).to_string() };
            writeln!(
                text,
                "{},{},{value}",
                1_700_000_000_000 + row * 30_000 / rows - delay,
                rng.random_range(0..60)
            )
            .unwrap();
        }
        sandbox.write(&format!("in/{name}.csv"), text);
    }
    sandbox.write("job.sql", TABLE.to_owned() + query);
    sandbox
}

/// All that the job leaves for its user.
fn results(sandbox: &Sandbox, run: &Finished) -> (String, [u64; 4], [Vec<serde_json::Value>; 2]) {
    (sandbox.published("out"), run.counts(), ["late_files", "reject_files"].map(|files| run.logged(files)))
}

fn has_ended(job: &mut Running) -> bool {
    job.child.try_wait().unwrap().is_some()
}

/// Leaves the job frozen at a moment when `holds`, unless it ends first.
fn freeze_when(job: &mut Running, holds: impl Fn() -> bool) -> bool {
    let stat = format!("/proc/{}/stat", job.child.id());
    let deadline = Instant::now() + PATIENCE;
    while !has_ended(job) {
        assert!(Instant::now() < deadline, "the job hangs");
        if holds() {
            job.signal(Signal::STOP);
            wait_until("it is frozen", || {
                std::fs::read_to_string(&stat).unwrap().contains(") T ") || has_ended(job)
            });
            if has_ended(job) {
                return false;
            }
            if holds() {
                return true;
            }
            job.signal(Signal::CONT);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    false
}

fn survives_kills(query: &str) {
    let unbroken = prepared(query);
    let expected = results(&unbroken, &unbroken.run("run job.sql").ok());
    assert!(
        expected.1.iter().all(|&count| count > 0),
        "the input must have late and bad rows: {:?}",
        expected.1
    );

    let wanted = std::env::var("PLIMSOLL_KILLS").map_or(9, |count| count.parse().unwrap());
    let mut rng = SmallRng::seed_from_u64(3);
    // At a random moment, inside a checkpoint, and with a checkpoint's output not yet published.
    let mut kills = [0; 3];
    while kills.iter().sum::<usize>() < wanted {
        let sandbox = prepared(query);
        let last = loop {
            // What is overwritten is published only at the end.
            let kinds = if query.contains("OVERWRITE") { 2 } else { 3 };
            let (kind, newest) = (kills.iter().sum::<usize>() % kinds, checkpoints(&sandbox).pop());
            // Under random layouts, many kills fall in the middle of a change.
            let (threads, layout) = (rng.random_range(1..7), if rng.random() { "random" } else { "auto" });
            let mut job =
                sandbox.start(&format!("run job.sql --state state --threads {threads} --layout {layout}"));
            if kills.iter().sum::<usize>() >= wanted {
                break job.finish();
            }
            std::thread::sleep(Duration::from_millis(rng.random_range(0..120)));
            let has_moved_on = || checkpoints(&sandbox).pop() != newest;
            let is_caught = freeze_when(&mut job, || match kind {
                0 => true,
                1 => has_moved_on() && sandbox.path("state/.checkpoint--.draft").exists(),
                _ => {
                    has_moved_on()
                        && rows_checkpointed(&sandbox) > Some(sandbox.published("out").lines().count())
                }
            });
            if !is_caught {
                break job.finish();
            }
            kills[kind] += 1;
            assert!(expected.0.starts_with(&sandbox.published("out")), "something else was published");
        };
        assert!(results(&sandbox, &last.ok()) == expected, "the results differ after {kills:?} kills");
        let names = std::fs::read_dir(sandbox.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(names.filter(|name| name.to_string_lossy().starts_with('.')).count(), 0);
    }
    println!("kills: {kills:?}");
}

#[test]
fn a_sort_survives_kills() {
    survives_kills(SORT);
}

#[test]
fn a_window_survives_kills() {
    survives_kills(WINDOW);
}

#[test]
fn window_functions_over_unnested_rows_survive_kills() {
    survives_kills(LOOKING_AHEAD);
}

#[test]
fn collections_and_their_ranks_survive_kills() {
    survives_kills(COLLECTIONS);
}

#[test]
fn an_outer_join_of_sets_survives_kills() {
    survives_kills(OUTER_JOIN);
}

/// A limit on the size of files stands in for a full disk, which an ordinary user cannot make.
#[test]
fn a_job_that_cannot_write_says_so_and_resumes() {
    let unbroken = prepared(SORT);
    let expected = results(&unbroken, &unbroken.run("run job.sql").ok());
    let sandbox = prepared(SORT);
    for blocks in [1, 10, 30] {
        let mut limited = Command::new("sh");
        limited.args([
            "-c",
            "ulimit -f $0; exec \"$1\" run job.sql --state state",
            &blocks.to_string(),
            env!("CARGO_BIN_EXE_plimsoll"),
        ]);
        limited.current_dir(sandbox.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        sandbox.spawn(&mut limited).finish().fails_saying(&["error: cannot ", "File too large"]);
    }
    assert!(results(&sandbox, &sandbox.run("run job.sql --state state").ok()) == expected);
}

#[test]
fn too_many_rejects_stop_the_job() {
    let sandbox = prepared(&format!("SET 'plimsoll.rejects.max-share' = '0.1%'; {SORT}"));
    sandbox.run("run job.sql").fails_saying(&["over the limit of 0.1%", "'bad' is not an INT"]);
}
