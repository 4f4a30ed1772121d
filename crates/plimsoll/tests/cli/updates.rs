//! The change log of an updating result, whose input is a pipe.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::harness::{Finished, Running, Sandbox};

const COUNTS: &str = "SELECT k, COUNT(*) AS c FROM t GROUP BY k";
const LAST_ROWS: &str = "SELECT k, n FROM
    (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS place FROM t) WHERE place = 1";
const TOP_TWO: &str =
    "SELECT k, n FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY n DESC) AS place FROM t) WHERE place <= 2";
const JOINED: &str = "SELECT a.k, c, total FROM (SELECT k, COUNT(*) AS c FROM t WHERE n > 0 GROUP BY k) AS a
    JOIN (SELECT k, SUM(n) AS total FROM t WHERE n < 0 GROUP BY k) AS b ON a.k = b.k";
const MINI_BATCH: &str = "SET 'table.exec.mini-batch.enabled' = 'true';
    SET 'table.exec.mini-batch.allow-latency' = '10s'; SET 'table.exec.mini-batch.size' = '1000';";

/// Rows are a key, a number, and a time in seconds.
pub fn job(settings: &str, path: &str, query: &str) -> String {
    format!(
        "{settings} CREATE TABLE t (k STRING, n INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv');
         {query};"
    )
}

pub fn piping(sandbox: &Sandbox, settings: &str, query: &str, flags: &str) -> Running {
    sandbox.write("job.sql", job(settings, "-", query)).start(&format!("run job.sql {flags}"))
}

/// Each row must give its changes, which are separated by spaces, before the next is sent.
#[track_caller]
pub fn converse(settings: &str, query: &str, turns: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    let mut running = piping(&sandbox, settings, query, "");
    for (row, changes) in turns {
        running.send(format!("{row}\n"));
        let lines: Vec<_> = changes.split_whitespace().map(|_| running.line()).collect();
        assert_eq!(lines.join(" "), *changes, "after {row}");
    }
    assert_eq!(running.finish().ok().stdout, "");
}

#[test]
fn a_group_is_inserted_updated_and_deleted() {
    converse("", COUNTS, &[("a,1,1", "op,k,c +I,a,1"), ("b,1,2", "+I,b,1"), ("a,1,3", "-U,a,1 +U,a,2")]);
    let unchanged = [("a,5,1", "op,k,top +I,a,5"), ("a,4,2", ""), ("a,6,3", "-U,a,5 +U,a,6")];
    converse("", "SELECT k, MAX(n) AS top FROM t GROUP BY k", &unchanged);
    let of_counts = format!("SELECT c, COUNT(*) AS keys FROM ({COUNTS}) GROUP BY c");
    converse("", &of_counts, &[("a,1,1", "op,c,keys +I,1,1"), ("a,1,2", "-D,1,1 +I,2,1")]);
}

#[test]
fn the_print_connector_gives_the_same_log() {
    let print = format!(
        "CREATE TABLE p (car STRING, seen BIGINT) WITH ('connector' = 'print'); INSERT INTO p {COUNTS}"
    );
    converse("", &print, &[("a,1,1", "op,car,seen +I,a,1"), ("a,1,2", "-U,a,1 +U,a,2")]);
}

#[test]
fn the_last_row_is_replaced_only_by_a_later_one() {
    let turns =
        [("a,1,10", "op,k,n +I,a,1"), ("a,2,20", "-U,a,1 +U,a,2"), ("a,3,15", ""), ("b,4,30", "+I,b,4")];
    converse("", LAST_ROWS, &turns);
}

#[test]
fn a_row_that_enters_the_top_pushes_one_out() {
    let turns = [("a,5,1", "op,k,n +I,a,5"), ("b,7,2", "+I,b,7"), ("c,1,3", ""), ("d,6,4", "-D,a,5 +I,d,6")];
    converse("", TOP_TWO, &turns);
}

#[test]
fn a_join_follows_the_updates_of_both_sides() {
    let turns = [
        ("a,1,1", ""),
        ("a,-2,2", "op,k,c,total +I,a,1,-2"),
        ("a,1,3", "-U,a,1,-2 +U,a,2,-2"),
        ("b,-1,4", ""),
        ("a,-3,5", "-U,a,2,-2 +U,a,2,-5"),
    ];
    converse("", JOINED, &turns);
}

#[test]
fn a_mini_batch_gives_one_change_for_each_group() {
    // The first row comes before any watermark, so its batch ends with the first one.
    let mut turns = [
        ("a,1,1", "op,k,c +I,a,1"),
        ("a,1,2\na,1,3\nb,1,11", "-U,a,1 +U,a,3 +I,b,1"),
        ("a,1,12\na,1,13\na,1,21", "-U,a,3 +U,a,6"),
    ];
    converse(&format!("{MINI_BATCH} SET 'table.exec.source.idle-timeout' = '1h';"), COUNTS, &turns);
    turns[1] = ("a,1,2\na,1,3", "-U,a,1 +U,a,2 -U,a,2 +U,a,3");
    converse(&MINI_BATCH.replace("'true'", "'false'"), COUNTS, &turns[..2]);
}

#[test]
fn a_mini_batch_is_given_when_the_input_falls_silent() {
    let settings = format!("{MINI_BATCH} SET 'table.exec.source.idle-timeout' = '50ms';");
    converse(
        &settings,
        COUNTS,
        &[("a,1,1", "op,k,c +I,a,1"), ("a,1,2", "-U,a,1 +U,a,2"), ("b,1,3", "+I,b,1")],
    );
}

/// The rows that a change log leaves. It may take back only a row that is there.
#[track_caller]
pub fn folded(log: &Finished) -> Vec<&str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for line in log.rows() {
        let (change, row) = line.split_once(',').unwrap();
        let count = counts.entry(row).or_default();
        *count = match change {
            "+I" | "+U" => *count + 1,
            "-U" | "-D" => {
                count.checked_sub(1).unwrap_or_else(|| panic!("{line} takes back what is not there"))
            }
            _ => panic!("{line} is no change"),
        };
    }
    counts.into_iter().flat_map(|(row, count)| std::iter::repeat_n(row, count)).collect()
}

#[test]
fn a_folded_log_is_the_final_rows_of_the_same_job_on_a_file() {
    let (sandbox, mut random) = (Sandbox::new(), Xoshiro256PlusPlus::seed_from_u64(1));
    let row = |row: i32| {
        let n =
            Some(random.random_range(-20..20)).filter(|&n| n != 0).map_or(String::new(), |n| n.to_string());
        format!("k{},{n},{}\n", random.random_range(0..15), 100 + row / 3 - random.random_range(0..4))
    };
    let input: String = (0..300).map(row).collect();
    sandbox.write("t.csv", &input);
    let queries = [
        COUNTS.into(),
        LAST_ROWS.into(),
        TOP_TWO.into(),
        JOINED.into(),
        "SELECT COUNT(*), COUNT(DISTINCT k), SUM(n), MIN(n) FROM t".into(),
        "SELECT k, SUM(n) FROM t GROUP BY k HAVING SUM(n) > 0".into(),
        format!("SELECT c FROM ({COUNTS})"),
        format!("SELECT c, COUNT(*), MIN(k), MAX(k) FROM ({COUNTS}) GROUP BY c"),
        format!("SELECT n > 0, COUNT(DISTINCT n), AVG(n) FROM ({LAST_ROWS}) GROUP BY n > 0"),
        format!("SELECT * FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY c DESC, k) AS place FROM ({COUNTS})) WHERE place <= 3"),
        "SELECT k, n, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n) AS place FROM t) WHERE place <= 3"
            .into(),
        format!("SELECT a.k, b.k, c FROM ({LAST_ROWS}) AS a JOIN ({COUNTS}) AS b ON a.n + 10 = b.c"),
        format!("SELECT t.k, n, c FROM t JOIN ({COUNTS}) AS b ON t.k = b.k WHERE n > 15"),
        format!("{COUNTS} UNION ALL SELECT k, CAST(n AS BIGINT) FROM ({LAST_ROWS})"),
    ];
    for query in queries {
        let on_file = sandbox.job(&job("", "t.csv", &query)).ok();
        let mut expected = on_file.rows();
        expected.sort();
        let log = |settings: &str, flags: &str| {
            let mut running = piping(&sandbox, settings, &query, flags);
            running.send(&input);
            running.finish().ok()
        };
        let (each_row, batched) = (log("", "--threads 1"), log(MINI_BATCH, "--threads 2"));
        assert!(!expected.is_empty() && each_row.rows().len() > expected.len(), "{query}");
        assert_eq!(folded(&each_row), expected, "{query}");
        assert_eq!(folded(&batched), expected, "in mini-batches: {query}");
        assert!(log("", "--threads 3").stdout == each_row.stdout, "on three threads: {query}");
    }
}

#[test]
fn a_sum_of_doubles_forgets_a_value_that_is_taken_back() {
    for huge in ["3.4e38", "NaN", "Infinity"] {
        let last = LAST_ROWS.replace(
            "k, n FROM",
            &format!("CAST(IF(n = 0, '{huge}', CAST(n AS STRING)) AS DOUBLE) AS x FROM"),
        );
        let sandbox = Sandbox::new();
        let mut running = piping(&sandbox, "", &format!("SELECT SUM(x), AVG(x) FROM ({last})"), "");
        running.send("b,20,1\na,0,2\na,22,3\n");
        assert!(running.finish().ok().stdout.ends_with(",42.0,21.0\n"), "{huge}");
    }
}

#[test]
fn half_of_an_update_is_an_insertion_or_a_deletion() {
    let totals = "(SELECT k, SUM(n) AS total FROM t GROUP BY k)";
    let turns = [("a,1,1", ""), ("a,2,2", "op,k,x +I,a,5"), ("a,3,3", "-U,a,5 +U,a,2"), ("a,-5,4", "-D,a,2")];
    converse("", &format!("SELECT k, 10 / (total - 1) AS x FROM {totals}"), &turns);
    converse("", &format!("SELECT k, 10 / (total - 1) AS x FROM {totals} WHERE total > 1"), &turns);
}

#[test]
fn a_global_aggregate_has_its_row_under_a_time_to_live() {
    let (sandbox, ttl) = (Sandbox::new(), "SET 'table.exec.state.ttl' = '10 s';");
    let sql = job(ttl, "in.csv", "SELECT COUNT(*) FROM t WHERE n > 0");
    assert_eq!(sandbox.write("in.csv", "a,1,1\na,1,2\na,0,100\n").job(&sql).ok().rows(), ["2"]);
    assert_eq!(sandbox.write("in.csv", "a,0,1\n").job(&sql).ok().rows(), ["0"]);
}
