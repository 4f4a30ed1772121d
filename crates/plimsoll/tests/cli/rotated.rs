//! Rows that come cut into many files are treated as they would be in one.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::Sandbox;

const ROWS: usize = 20_000;
const ADAPTIVE: &str = "ADAPTIVE_WATERMARK(ts, 0.002)";
const BEHIND: &str = "SELECT id FROM t WHERE ts < CURRENT_WATERMARK(ts)";

/// A row every 100 ms, with delays that have a long tail.
fn cut_into(files: usize) -> Sandbox {
    let (sandbox, mut rng) = (Sandbox::new(), SmallRng::seed_from_u64(1));
    let mut rows: Vec<usize> = (0..ROWS).collect();
    rows.sort_by_cached_key(|row| 100 * row + (100.0 * rng.random_range(0.001..1.0f64).powf(-0.5)) as usize);
    for (file, rows) in rows.chunks(ROWS / files).enumerate() {
        let lines: String =
            rows.iter().map(|row| format!("{row},{}\n", 1_704_067_200_000 + 100 * row)).collect();
        sandbox.write(&format!("in/{file}.csv"), format!("id,ts\n{lines}"));
    }
    sandbox
}

fn table(watermark: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t (id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS {watermark})
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv' {options});"
    )
}

#[test]
fn the_late_rate_holds_however_the_rows_are_cut() {
    for files in [1, 100, 1000] {
        let behind = cut_into(files).job(&(table(ADAPTIVE, "") + BEHIND)).ok().rows().len();
        assert!((1..=ROWS / 500).contains(&behind), "{behind} rows are behind in {files} files");
    }
}

#[test]
fn a_followed_folder_is_read_with_no_wait_between_its_files() {
    for watermark in [ADAPTIVE, "ts - INTERVAL '5' SECOND"] {
        let (sandbox, options) =
            (cut_into(20), ", 'source.monitor-interval' = '1s', 'scan.watermark.idle-timeout' = '1h'");
        let query = format!("SELECT id FROM t WHERE id = {}", ROWS - 1);
        let mut job = sandbox.write("job.sql", table(watermark, options) + &query).start("run job.sql");
        assert_eq!([job.line(), job.line()][1], (ROWS - 1).to_string());
        job.signal(Signal::TERM);
        let summary = job.wait().ok().summary;
        assert!(summary["tables"][0]["behind"].as_u64().unwrap() <= ROWS as u64 / 500, "{summary}");
    }
}

#[test]
fn tune_finds_in_a_folder_what_it_finds_in_one_file() {
    let [one, many] = [1, 100].map(|files| {
        serde_json::from_str::<Value>(&cut_into(files).run("tune in --json").ok().stdout).unwrap()
    });
    assert_eq!((&many["rows"], &many["policies"]), (&ROWS.into(), &one["policies"]));
}

#[test]
fn tune_merges_files_that_run_side_by_side() {
    let sandbox = Sandbox::new();
    for (device, hour) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let rows: String =
            (0..360).map(|row| format!("{}\n", 1_704_067_200 + 3600 * hour + 10 * row + device)).collect();
        sandbox.write(&format!("in/{device}-{hour}.csv"), format!("ts\n{rows}"));
    }
    let found: Value = serde_json::from_str(&sandbox.run("tune in --time ts --json").ok().stdout).unwrap();
    assert_eq!([&found["rows"], &found["out_of_order"]], [1440, 0]);
}
