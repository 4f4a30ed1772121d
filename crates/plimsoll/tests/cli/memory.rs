//! `--memory` bounds the process, and changes no result.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Finished, Sandbox};

/// The unoptimised program is larger than the released one, by less than this.
const UNOPTIMISED_MB: u64 = 40;
const START_MS: u64 = 1_704_067_200_000;
const LIMIT_MB: u64 = 64;
const TABLE: &str = "CREATE TABLE t (ts TIMESTAMP(3), k INT, s AS REPEAT(CAST(1000 + k AS STRING), 8000), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";

/// Runs `job.sql` under the limit, and checks the most that it has resident.
fn run_within_limit(sandbox: &Sandbox, args: &str) -> Finished {
    let running = sandbox.start(&format!("run job.sql --memory {LIMIT_MB}MB --threads 2 {args}"));
    let mut peak_mb = 0;
    while let Some(so_far_mb) = running.peak_mb() {
        peak_mb = so_far_mb;
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let finished = running.finish().ok();
    assert!((1..LIMIT_MB + UNOPTIMISED_MB).contains(&peak_mb), "{peak_mb} MB: {}", sandbox.read("job.sql"));
    finished
}

#[test]
fn state_far_past_the_limit_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in/t.csv",
        (0..8000).map(|row| format!("{},{}\n", START_MS + row * 10, row * 7 % 5000)).collect::<String>(),
    );
    for query in [
        "SELECT k, COUNT(*), CHAR_LENGTH(MAX(s)) FROM t GROUP BY k",
        "SELECT k, CHAR_LENGTH(s) FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY k, ts) AS n FROM t) WHERE n <= 7000",
        "SELECT a.k, CHAR_LENGTH(a.s) FROM t a JOIN (SELECT * FROM t WHERE k < 9) b ON MOD(a.k, 2000) = b.k",
        "SELECT k, CHAR_LENGTH(MIN(s)) FROM t GROUP BY k, SESSION(ts, INTERVAL '1' HOUR)",
        "SELECT k, CHAR_LENGTH(MIN(s)) FROM t GROUP BY k, TUMBLE(ts, INTERVAL '1' HOUR)",
        "SELECT k, CHAR_LENGTH(LAG(s, 6000) OVER (ORDER BY ts)) FROM t",
    ] {
        let free = sandbox.job(&format!("{TABLE} {query}")).ok();
        let limited = run_within_limit(&sandbox, "");
        assert!(limited.stdout == free.stdout && !free.rows().is_empty(), "{query}");
        let bytes = |run: &Finished, field: &str| run.summary[field].as_u64().unwrap();
        assert!(
            bytes(&free, "spilled_bytes") == 0 && bytes(&free, "state_bytes") > 2 * (LIMIT_MB << 20),
            "{query}"
        );
        assert!(bytes(&limited, "spilled_bytes") > LIMIT_MB << 20, "{query}");
    }
}

#[test]
fn large_values_are_not_all_read_at_once_in_the_end() {
    let sandbox = Sandbox::new();
    sandbox.write("in/t.csv", (0..900).map(|row| format!("{},{row}\n", START_MS + row)).collect::<String>());
    for keys in ["k", "k, TUMBLE(ts, INTERVAL '1' HOUR)", "k, SESSION(ts, INTERVAL '1' HOUR)"] {
        sandbox.write(
            "job.sql",
            format!("{TABLE} SELECT CHAR_LENGTH(MAX(REPEAT(s, 6))) FROM t GROUP BY {keys}"),
        );
        assert_eq!(run_within_limit(&sandbox, "").rows(), ["192000"; 900]);
    }
}

#[test]
fn a_lookup_table_past_the_limit_is_found_on_disk() {
    let sandbox = Sandbox::new();
    let note = "x".repeat(20_000);
    sandbox
        .write("notes.csv", (0..6000).map(|row| format!("{},{row}{note}\n", row % 5000)).collect::<String>());
    sandbox.write("keys.csv", "7\n4999\n5000\n").write(
        "job.sql",
        "CREATE TABLE t (k INT, now AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = 'keys.csv', 'format' = 'csv');
         CREATE TABLE notes (k INT, note STRING) WITH ('connector' = 'filesystem', 'path' = 'notes.csv', 'format' = 'csv');
         SELECT t.k, LEFT(n.note, 5) FROM t LEFT JOIN notes FOR SYSTEM_TIME AS OF t.now n ON t.k = n.k",
    );
    for args in ["", "--state state"] {
        assert_eq!(run_within_limit(&sandbox, args).rows(), ["7,7xxxx", "7,5007x", "4999,4999x", "5000,"]);
    }
}

#[test]
fn wide_rows_leave_a_sort_a_few_at_a_time() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in/t.csv",
        (0..5000).map(|row| format!("{},{row}\n", START_MS + row * 7919 % 5000)).collect::<String>(),
    );
    sandbox.write("job.sql", format!("{TABLE} SELECT CHAR_LENGTH(s) FROM (SELECT * FROM t ORDER BY ts)"));
    assert_eq!(run_within_limit(&sandbox, "--exact").rows(), ["32000"; 5000]);
}

#[test]
fn rows_that_grow_after_they_were_held_leave_a_few_at_a_time() {
    let sandbox = Sandbox::new();
    sandbox.write("in/t.csv", (0..9000).map(|row| format!("{},{row}\n", START_MS + row)).collect::<String>());
    let table = TABLE.replace("FOR ts AS ts", "FOR ts AS ts - INTERVAL '1' DAY").replace("8000", "1");
    for held in ["ORDER BY ts", "GROUP BY k", "GROUP BY k, TUMBLE(ts, INTERVAL '1' HOUR)"] {
        let wide =
            format!("SELECT REPEAT(CAST(10000 + k AS STRING), 6000) AS w FROM (SELECT k FROM t {held})");
        sandbox.write("job.sql", format!("{table} SELECT CHAR_LENGTH(w) FROM ({wide})"));
        assert_eq!(run_within_limit(&sandbox, "").rows(), ["30000"; 9000]);
    }
}

#[test]
fn compressed_files_that_wait_their_turn_hold_no_decoder() {
    let sandbox = Sandbox::new();
    for file in 0..300 {
        let (mut encoder, note) = (GzEncoder::new(Vec::new(), Compression::fast()), "x".repeat(100));
        (0..2000).for_each(|row| writeln!(encoder, "{},{note}", START_MS + file * 2000 + row).unwrap());
        sandbox.write(&format!("in/{file:03}.csv.gz"), encoder.finish().unwrap());
    }
    let table = "CREATE TABLE t (ts TIMESTAMP(3), s STRING, WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts))
        WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";
    sandbox.write("job.sql", format!("{table} SELECT COUNT(*) FROM t"));
    assert_eq!(run_within_limit(&sandbox, "").rows(), ["600000"]);
}

#[test]
fn parquet_partitions_share_their_memory() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in/t.csv", (0..20_000).map(|row| format!("{},{row}\n", START_MS + row)).collect::<String>());
    let sink = "CREATE TABLE o (a BIGINT, b DOUBLE, c INT, p INT) PARTITIONED BY (p) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet');";
    sandbox.write("job.sql", format!("{TABLE} {sink} INSERT INTO o SELECT k, k, k, MOD(k, 500) FROM t"));
    run_within_limit(&sandbox, "");
    let read = "CREATE TABLE o (a BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out/p=7', 'format' = 'parquet'); SELECT a FROM o";
    assert_eq!(
        sandbox.job(read).ok().rows(),
        Vec::from_iter((7..20_000).step_by(500).map(|a| a.to_string()))
    );
}

#[test]
fn too_little_memory_is_refused() {
    let refused = Sandbox::new().write("job.sql", TABLE).run("run job.sql --memory 10MB");
    assert!(refused.stderr.contains("at least 64MB"), "{}", refused.stderr);
}

/// `WITHIN` keeps every partial match, since each runs out of time by itself.
#[test]
fn partial_matches_that_cannot_win_are_dropped_and_change_no_result() {
    let (sandbox, mut rng) = (Sandbox::new(), SmallRng::seed_from_u64(1));
    let job = |pattern: &str, within: &str, definitions: &str| {
        let query = format!(
            "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES FIRST(A.ts) AS f, COUNT(*) AS c, LISTAGG(CAST(B.k AS STRING)) AS l
             AFTER MATCH SKIP PAST LAST ROW PATTERN ({pattern}) {within} DEFINE {definitions})"
        );
        sandbox.job(&format!("{TABLE} {query}")).ok()
    };
    for _ in 0..12 {
        sandbox.write(
            "in/t.csv",
            (0..400)
                .map(|row| format!("{},{}\n", START_MS + row, rng.random_range(0..10)))
                .collect::<String>(),
        );
        let [a, b] = [0, 1].map(|_| ["+", "+?", "{2,}", "{1,3}?", ""][rng.random_range(0..5)]);
        let b_is = [
            "B.k > 1",
            "B.k >= LAST(A.k)",
            "B.k <> FIRST(A.k)",
            "SUM(B.k) < 25",
            "LAST(B.k, 2) IS NULL OR B.k > 2",
        ][rng.random_range(0..5)];
        let (pattern, definitions) =
            (format!("A{a} B{b} C"), format!("A AS A.k < 8, B AS {b_is}, C AS C.k IN (1, 9)"));
        let (pruned, whole) =
            (job(&pattern, "", &definitions), job(&pattern, "WITHIN INTERVAL '1' DAY", &definitions));
        assert!(pruned.stdout == whole.stdout && !whole.rows().is_empty(), "{pattern}: {definitions}");
    }
    sandbox.write(
        "in/t.csv",
        (0..15_000).map(|row| format!("{},{}\n", START_MS + row, row / 14_999)).collect::<String>(),
    );
    assert_eq!(job("A+ B", "", "A AS A.k = 0, B AS B.k = 1").rows(), ["2024-01-01T00:00:00,15000,1"]);
}
