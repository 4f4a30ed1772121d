//! Windows that are given at the watermark, and corrected by later rows.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::Sandbox;
use crate::updates::{converse, folded, job, piping};

const TUMBLE: &str = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))";
const SESSION: &str = "TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '3' SECOND))";

fn allowing(lateness: &str) -> String {
    format!(
        "SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.allow-lateness' = '{lateness}';"
    )
}

fn totals(windows: &str) -> String {
    format!(
        "SELECT window_start, window_end, window_time AS wt, k, SUM(n) AS total FROM {windows}
         GROUP BY window_start, window_end, window_time, k"
    )
}

fn best(rows: &str, limit: usize) -> String {
    format!(
        "SELECT SECOND(window_end) AS s, k, total, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start,
         window_end ORDER BY total DESC, k) AS place FROM ({rows})) WHERE place <= {limit}"
    )
}

#[test]
fn a_window_is_given_at_the_watermark_and_corrected_for_the_allowed_time() {
    let query = format!("SELECT SECOND(window_end) AS s, k, total FROM ({})", totals(TUMBLE));
    let turns = [
        ("a,1,1\nb,0,10", "op,s,k,total +I,10,a,1"),
        ("a,2,9", "-U,10,a,1 +U,10,a,3"),
        ("a,0,9\nc,5,2", "+I,10,c,5"),
        ("b,7,39", "+I,20,b,0"),
        ("a,1,3", "-U,10,a,3 +U,10,a,4"),
        ("b,0,40\na,1,3\nb,1,11", "+I,40,b,7 -U,20,b,0 +U,20,b,1"),
    ];
    let sandbox = Sandbox::new();
    let mut running = piping(&sandbox, &allowing("30 s"), &query, "");
    for (rows, changes) in turns {
        running.send(format!("{rows}\n"));
        changes.split(' ').for_each(|change| assert_eq!(running.line(), change, "after {rows}"));
    }
    let run = running.finish().ok();
    assert_eq!(run.stdout, "+I,50,b,0\n");
    assert_eq!(Vec::from_iter(run.logged("late_files").iter().map(|row| row["text"].clone())), ["a,1,3"]);
}

#[test]
fn a_session_whose_bounds_change_is_deleted_and_given_anew() {
    let query = format!(
        "SELECT SECOND(window_start) AS a, SECOND(window_end) AS b, total FROM ({}) WHERE k = 'a'",
        totals(SESSION)
    );
    let turns = [
        ("a,1,1\na,1,2\na,10,8\nb,0,20", "op,a,b,total +I,1,5,2 +I,8,11,10"),
        ("a,1,2", "-U,1,5,2 +U,1,5,3"),
        ("a,100,5", "-D,8,11,10 -D,1,5,3 +I,1,11,113"),
        ("a,5,15", "+I,15,18,5"),
        ("a,1,18", "-D,15,18,5"),
        ("b,0,22", "+I,15,21,6"),
    ];
    converse(&allowing("1 min"), &query, &turns);
}

#[test]
fn what_reads_a_corrected_window_keeps_its_event_time() {
    let of_all = format!(
        "SELECT SECOND(window_end) AS s, SUM(total) AS total FROM TABLE(TUMBLE((SELECT wt, k, total FROM ({}) WHERE k <> 'x'),
         DESCRIPTOR(wt), INTERVAL '20' SECOND)) GROUP BY window_start, window_end",
        totals(TUMBLE)
    );
    let turns = [("a,1,1\nb,2,11\na,4,2\nx,0,20", "op,s,total +I,20,7"), ("a,8,3", "-U,20,7 +U,20,15")];
    converse(&allowing("1 min"), &of_all, &turns);
    let turns = [
        ("a,1,1\nb,2,2\nx,0,10", "op,s,k,total,place +I,10,b,2,1"),
        ("c,1,3\nc,2,4", "-U,10,b,2,1 +U,10,c,3,1"),
    ];
    let best = format!("SELECT * FROM ({}) WHERE s = 10", best(&totals(TUMBLE), 1));
    converse(&allowing("1 min"), &best, &turns);
}

fn queries() -> Vec<String> {
    let windows = [
        TUMBLE,
        SESSION,
        "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND))",
        "TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND))",
    ];
    let over = |windows: &str| {
        let totals = totals(windows);
        [
            format!(
                "SELECT window_start, window_end, k, COUNT(DISTINCT n), MAX(k || 'x'), AVG(n), FIRST_VALUE(n), LAST_VALUE(n)
                 FROM {windows} GROUP BY window_start, window_end, k"
            ),
            best(&totals, 2),
            format!("SELECT k, COUNT(*), MAX(total) FROM ({totals}) GROUP BY k"),
            format!("SELECT window_end, MIN(total), COUNT(DISTINCT total) FROM ({totals}) WHERE total > 0 GROUP BY window_start, window_end"),
            format!(
                "SELECT window_end, k, MAX(total), SUM(total * 0.5E0) FROM TABLE(HOP((SELECT wt, k, total FROM ({totals})), DESCRIPTOR(wt),
                 INTERVAL '15' SECOND, INTERVAL '30' SECOND)) GROUP BY window_start, window_end, k"
            ),
        ]
    };
    let totals = totals(TUMBLE);
    let others = [
        best(&format!("SELECT *, n AS total FROM {TUMBLE}"), 3),
        "SELECT TUMBLE_END(ts, INTERVAL '7' SECOND), COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '7' SECOND)".into(),
        format!("SELECT k, total FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY wt) AS place FROM ({totals})) WHERE place = 1"),
        format!(
            "SELECT a.window_end, a.total - b.total FROM ({totals}) a JOIN ({totals}) b
             ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.k < b.k"
        ),
        format!(
            "CREATE VIEW both_kinds AS SELECT ts, n FROM t UNION ALL SELECT wt, total FROM ({totals});
             SELECT window_end, SUM(n) FROM TABLE(TUMBLE(TABLE both_kinds, DESCRIPTOR(ts), INTERVAL '30' SECOND))
             GROUP BY window_start, window_end"
        ),
    ];
    windows.into_iter().flat_map(over).chain(others).collect()
}

fn disordered_rows(seed: u64) -> Vec<String> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let row = |row: i32| {
        let delay = if rng.random_bool(0.3) { rng.random_range(0..60) } else { 0 };
        format!("k{},{},{}\n", rng.random_range(0..5), rng.random_range(-9..20), 100 + row / 2 - delay)
    };
    (0..400).map(row).collect()
}

#[test]
fn the_corrected_rows_are_the_batch_answer() {
    let sandbox = Sandbox::new();
    for (seed, query) in (0..).zip(queries()) {
        let input = disordered_rows(seed).concat();
        sandbox.write("t.csv", &input);
        let on_file = |settings: &str, flags: &str| {
            let run = sandbox
                .write("job.sql", job(settings, "t.csv", &query))
                .run(&format!("run job.sql {flags}"))
                .ok();
            let mut rows = Vec::from_iter(run.rows().into_iter().map(String::from));
            rows.sort();
            (rows, run.counts()[2])
        };
        let log = |settings: &str, flags: &str| {
            let mut running = piping(&sandbox, settings, &query, flags);
            running.send(&input);
            running.finish().ok()
        };
        let (batch, enough, short) = (on_file("", "--exact"), allowing("1 min"), allowing("20 s"));
        assert_eq!(on_file(&enough, ""), batch, "{query}");
        let corrected = log(&enough, "--threads 1");
        assert!(corrected.rows().len() > batch.0.len(), "{query}");
        assert_eq!(folded(&corrected), batch.0, "{query}");
        assert!(
            log(&enough, "--threads 3 --layout random").stdout == corrected.stdout,
            "on three threads: {query}"
        );

        let ((rows, late), corrected) = (on_file(&short, ""), log(&short, ""));
        assert!(late > 0 && late == corrected.counts()[2], "{query}");
        assert_eq!(folded(&corrected), rows, "with rows that are too late: {query}");
    }
}

#[test]
fn corrections_go_on_after_a_resume() {
    let (rows, settings) = (disordered_rows(1), allowing("40 s"));
    for query in [best(&totals(TUMBLE), 2), totals(SESSION)] {
        let sandbox = Sandbox::new();
        let mut unbroken = piping(&sandbox, &settings, &query, "");
        unbroken.send(rows.concat());
        let (expected, mut log) = (unbroken.finish().ok(), Vec::new());
        for part in rows.chunks(100) {
            let mut running = piping(&sandbox, &settings, &query, "--state state");
            running.send(part.concat());
            log.extend([running.line(), running.line()].into_iter().skip(1));
            running.signal(Signal::TERM);
            log.extend(running.wait().ok().stdout.lines().map(String::from));
        }
        log.extend(
            piping(&sandbox, &settings, &query, "--state state")
                .finish()
                .ok()
                .rows()
                .into_iter()
                .map(String::from),
        );
        assert_eq!(log, expected.rows(), "{query}");
        let edited = piping(&sandbox, &allowing("1 h"), &query, "--state state");
        edited.finish().fails_saying(&["the allowed lateness was `40000 ms`"]);
    }
}

#[test]
fn what_cannot_be_corrected_is_refused() {
    let (sandbox, totals, settings) = (Sandbox::new(), totals(TUMBLE), allowing("1 h"));
    let files =
        "CREATE TABLE o (k STRING) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv')";
    let refusals = [
        (format!("{totals} ORDER BY wt"), "ORDER BY without LIMIT over windows that are corrected"),
        (format!("SELECT CURRENT_WATERMARK(wt) FROM ({totals})"), "CURRENT_WATERMARK over windows"),
        (
            format!("SELECT COUNT(*) FROM ({totals}) GROUP BY SESSION(wt, INTERVAL '1' HOUR)"),
            "SESSION over windows",
        ),
        (format!("SELECT k FROM {SESSION}"), "sessions are corrected only where"),
        (format!("{files}; INSERT INTO o SELECT k FROM ({totals})"), "corrected by late rows"),
    ];
    sandbox.write("t.csv", "a,1,1\n");
    for (query, message) in refusals {
        sandbox.job(&job(&settings, "t.csv", &query)).fails_saying(&[message]);
    }
    let (enabled, lateness) = settings.split_once(';').unwrap();
    sandbox.job(&job(&format!("{enabled};"), "t.csv", &totals)).fails_saying(&["for how long"]);
    sandbox.job(&job(lateness, "t.csv", &totals)).fails_saying(&["does nothing without"]);
}
