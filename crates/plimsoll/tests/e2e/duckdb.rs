//! Random rows with NaN, infinities and NULL, many of them behind the watermark, go through a pipe so that
//! results are taken back. The final rows must be DuckDB's, over the rows that were not logged as late.

use std::process::Command;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Sandbox, repository};

const SEEDS: u64 = 12;
const TABLES: &str = "CREATE TABLE t (id INT, ts TIMESTAMP(3), k STRING, n BIGINT, x DOUBLE,
    WATERMARK FOR ts AS ts - INTERVAL '2' SECOND) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');";
const LAST_ROWS: &str = "(SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY id DESC) AS place FROM t) WHERE place = 1)";

const CORRECTED: &str =
    "SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.allow-lateness' = '1 min';";

/// Ours, and DuckDB's if it must be spelled in another way.
const QUERIES: &[(&str, &str)] = &[
    ("SELECT id, RANK() OVER w, DENSE_RANK() OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)", ""),
    (
        "SELECT id, LEAD(id, 2) OVER (PARTITION BY k ORDER BY ts) FROM t",
        "SELECT id, LEAD(id, 2) OVER (PARTITION BY k ORDER BY ts, id) FROM t",
    ),
    (
        "SELECT id, SUM(x) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM t",
        "SELECT id, SUM(x) OVER (PARTITION BY k ORDER BY ts, id ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM t",
    ),
    ("SELECT id, SUM(n) OVER (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '2' SECOND PRECEDING AND INTERVAL '3' SECOND FOLLOWING) FROM t", ""),
    (
        "SELECT k, n, MIN(id), PERCENTILE(id, 0.3) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
         GROUP BY window_start, window_end, ROLLUP (k, n)",
        "SELECT k, n, MIN(id), quantile_cont(id, 0.3) FROM t GROUP BY s // 10, ROLLUP (k, n)",
    ),
    (
        "CORRECTED SELECT k, PERCENTILE(n, 0.5), ARRAY_MAX(ARRAY_AGG(id)), RANK() OVER (PARTITION BY window_start, window_end ORDER BY COUNT(*))
         FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)) GROUP BY k, window_start, window_end",
        "SELECT k, quantile_cont(n, 0.5), MAX(id), RANK() OVER (PARTITION BY s // 2 - back ORDER BY COUNT(*)) FROM t, range(3) r(back) GROUP BY k, s // 2 - back",
    ),
    (
        "SELECT COUNT(*), MIN(id) FROM TABLE(TUMBLE((SELECT * FROM LAST_ROWS), DESCRIPTOR(ts), INTERVAL '5' SECOND)) GROUP BY window_start, window_end",
        "SELECT COUNT(*), MIN(id) FROM LAST_ROWS GROUP BY s // 5",
    ),
    ("SELECT k, SUM(x), AVG(x), MIN(x), MAX(x), COUNT(DISTINCT x), COUNT(*) FROM t GROUP BY k", ""),
    ("SELECT x, COUNT(*) FROM t GROUP BY x", ""),
    ("SELECT SUM(x), AVG(x), MIN(x), MAX(x), COUNT(DISTINCT x), SUM(n) FROM LAST_ROWS", ""),
    ("SELECT n, SUM(x), COUNT(x), SUM(12 / n) FILTER (WHERE n <> 0) FROM LAST_ROWS GROUP BY n", ""),
    ("SELECT a.id, b.id FROM t a JOIN LAST_ROWS b ON a.n = b.n WHERE a.id < b.id", ""),
    ("SELECT a.id, b.id FROM t a JOIN LAST_ROWS b ON a.x = b.x", "SELECT a.id, b.id FROM t a JOIN LAST_ROWS b ON a.x = b.x AND NOT isnan(a.x)"),
    ("SELECT id, place FROM (SELECT id, ROW_NUMBER() OVER (ORDER BY x DESC NULLS LAST, id) AS place FROM (SELECT id, x FROM LAST_ROWS)) WHERE place <= 3", ""),
    ("SELECT id, SUM(x) OVER w, MAX(x) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '4' SECOND PRECEDING AND CURRENT ROW)", ""),
    (
        "SELECT id, SUM(x) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t",
        "SELECT id, SUM(x) OVER (PARTITION BY k ORDER BY ts, id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t",
    ),
    (
        "SELECT k, MIN(id), SUM(x), MIN(x) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY k, window_start, window_end",
        "SELECT k, MIN(id), SUM(x), MIN(x) FROM t GROUP BY k, epoch(ts)::BIGINT // 10",
    ),
    (
        "SELECT k, MIN(id), COUNT(*), SUM(x) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '3' SECOND))
         GROUP BY k, window_start, window_end",
        "SELECT k, MIN(id), COUNT(*), SUM(x) FROM (SELECT *, SUM(starts) OVER (PARTITION BY k ORDER BY ts) AS visit FROM (
           SELECT *, COALESCE(ts - LAG(ts) OVER (PARTITION BY k ORDER BY ts) > INTERVAL 3 SECOND, true)::INT AS starts FROM t
         )) GROUP BY k, visit",
    ),
    (
        "CORRECTED SELECT k, SUM(x), MAX(x), COUNT(*) FROM (SELECT k, SUM(x) AS x FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts),
         INTERVAL '2' SECOND, INTERVAL '6' SECOND)) WHERE ABS(x) < 9 GROUP BY k, window_start, window_end) GROUP BY k",
        "SELECT k, SUM(x), MAX(x), COUNT(*) FROM (SELECT k, SUM(x) AS x FROM t, range(3) r(back) WHERE ABS(x) < 9 GROUP BY k, s // 2 - back) GROUP BY k",
    ),
    (
        "CORRECTED SELECT k, c, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY c DESC, k) AS place
         FROM (SELECT k, window_start, window_end, COUNT(*) AS c FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND,
         INTERVAL '20' SECOND)) GROUP BY k, window_start, window_end)) WHERE place <= 2",
        "SELECT k, COUNT(*) AS c, ROW_NUMBER() OVER (PARTITION BY s // 20, step ORDER BY COUNT(*) DESC, k) AS place
         FROM t, range(4) r(step) WHERE s % 20 // 5 <= step GROUP BY k, s // 20, step QUALIFY place <= 2",
    ),
    (
        "CORRECTED SELECT k, MIN(id), COUNT(*), SUM(x) FROM t GROUP BY k, SESSION(ts, INTERVAL '3' SECOND)",
        "SELECT k, MIN(id), COUNT(*), SUM(x) FROM (SELECT *, SUM(starts) OVER (PARTITION BY k ORDER BY ts) AS visit FROM (
           SELECT *, COALESCE(ts - LAG(ts) OVER (PARTITION BY k ORDER BY ts) > INTERVAL 3 SECOND, true)::INT AS starts FROM t
         )) GROUP BY k, visit",
    ),
];

const ASK_DUCKDB: &str = r#"
import duckdb, json
answers = []
for case in json.load(open("cases.json")):
    rows = "read_csv('" + case["file"] + "', header = false, columns = {id: INT, s: BIGINT, k: TEXT, n: BIGINT, x: DOUBLE})"
    duckdb.sql(f"SET integer_division = true; SET error_on_division_by_zero = false; CREATE OR REPLACE TABLE t AS SELECT *, epoch_ms(s * 1000) AS ts FROM {rows}")
    found = duckdb.sql(case["sql"]).fetchall()
    answers.append([",".join("" if value is None else str(value) for value in row) for row in found])
print(json.dumps(answers))
"#;

pub fn random_rows(rng: &mut SmallRng) -> Vec<String> {
    let (keys, disorder) = (rng.random_range(2..12), rng.random_range(3..20));
    let row = |id: i64| {
        let x = match rng.random_range(0..60) {
            odd @ 0..6 => ["NaN", "Infinity", "-Infinity", "3.4e38", "-0.0", ""][odd].into(),
            _ => (f64::from(rng.random_range(-8..8)) / 4.0).to_string(),
        };
        let n = if rng.random_bool(0.1) { String::new() } else { rng.random_range(-2..3).to_string() };
        let delay = if rng.random_bool(0.25) { rng.random_range(0..disorder) } else { 0 };
        format!("{id},{},k{},{n},{x}\n", 1000 + id / 2 - delay, rng.random_range(0..keys))
    };
    (0..150).map(row).collect()
}

/// Sorted, with numbers spelled in one way.
pub fn canonical<'a>(rows: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let value =
        |text: &str| text.parse::<f64>().map_or(text.into(), |number| format!("{:.9e}", number + 0.0));
    let mut rows: Vec<_> =
        rows.into_iter().map(|row| row.split(',').map(value).collect::<Vec<_>>().join(",")).collect();
    rows.sort();
    rows
}

pub fn final_rows(printed: &str) -> Vec<&str> {
    let mut rows = Vec::new();
    for line in printed.lines().skip(1) {
        match printed.starts_with("op,").then(|| line.split_at(3)) {
            None => rows.push(line),
            Some(("+I," | "+U,", row)) => rows.push(row),
            Some((_, row)) => _ = rows.swap_remove(rows.iter().position(|held| *held == row).expect(line)),
        }
    }
    rows
}

/// Each case has the `sql`, and the `file` that is its table `t`.
pub fn answers_of_duckdb(sandbox: &Sandbox, cases: &[Value]) -> Vec<Vec<String>> {
    sandbox.write("cases.json", json!(cases).to_string());
    let mut python = Command::new(repository().join("target/venv/bin/python"));
    let output = python.args(["-c", ASK_DUCKDB]).current_dir(sandbox.path("")).output();
    let output = output.expect("`cargo xtask oracle --check` installs DuckDB");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn final_rows_are_duckdbs() {
    let (sandbox, mut cases, mut ours, mut late_rows) = (Sandbox::new(), Vec::new(), Vec::new(), 0);
    for seed in 0..SEEDS {
        let rows = random_rows(&mut SmallRng::seed_from_u64(seed));
        for &(query, theirs) in QUERIES {
            let mut job = sandbox
                .write(
                    "job.sql",
                    TABLES.to_owned()
                        + &query.replace("LAST_ROWS", LAST_ROWS).replace("CORRECTED", CORRECTED),
                )
                .start("run job.sql");
            job.send(rows.concat());
            let run = job.finish().ok();
            let late: Vec<Value> =
                run.logged("late_files").into_iter().map(|mut row| row["text"].take()).collect();
            let used = rows.iter().filter(|row| !late.contains(&row.trim_end().into()));
            let file = format!("{}.csv", cases.len());
            sandbox.write(&file, used.cloned().collect::<String>());
            let sql = if theirs.is_empty() { query } else { theirs }.replace("LAST_ROWS", LAST_ROWS);
            cases.push(json!({"file": file, "sql": sql, "seed": seed}));
            ours.push(canonical(final_rows(&run.stdout)));
            late_rows += late.len();
        }
    }
    let theirs = answers_of_duckdb(&sandbox, &cases);
    assert!(theirs.len() == cases.len() && late_rows > 100);
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(theirs) {
        assert_eq!(ours, canonical(theirs.iter().map(String::as_str)), "{case}");
    }
}
