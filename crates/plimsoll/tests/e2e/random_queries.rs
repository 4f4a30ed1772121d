//! Random nestings of joins, subqueries, sets and window functions give DuckDB's rows: at once from a file, and as
//! the end of a change log from a pipe. `PLIMSOLL_QUERIES` sets how many there are.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::duckdb::{answers_of_duckdb, canonical, final_rows, random_rows};
use crate::harness::Sandbox;

const ROWS: usize = 30;

/// Each relation has the columns `k`, `n` and `v`.
const LEAVES: &[&str] = &[
    "SELECT k, n, CAST(id % 7 AS BIGINT) AS v FROM t",
    "SELECT NULLIF(k, 'k1') AS k, n, NULLIF(s % 5, 3) AS v FROM t WHERE id % 3 > 0",
    "SELECT k, MAX(n) AS n, COUNT(*) AS v FROM t GROUP BY k",
    "SELECT k, n, s % 4 AS v FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY id DESC) = 1",
    "SELECT * FROM (VALUES ('k0', CAST(1 AS BIGINT), CAST(2 AS BIGINT)), ('k2', CAST(NULL AS BIGINT), CAST(0 AS BIGINT))) AS c (k, n, v)",
];

/// `A` and `B` are relations, and a list in braces is a choice. `ORDER` leaves only equal rows tied.
const STEPS: &[&str] = &[
    "SELECT * FROM A a WHERE {n > 0|v <> 2|k IS NULL OR n < v|k = 'k0' AND v > 0}",
    "SELECT {a|b}.k, a.n, b.v FROM A a {LEFT|RIGHT|FULL|INNER} JOIN B b ON a.k = b.k {| AND a.n < b.v| AND a.v = b.v| AND b.n > 0| AND a.n > 0}",
    "SELECT a.k, b.n, a.v FROM A a {LEFT|RIGHT|FULL} JOIN B b ON {a.n = b.v|a.n > b.v + 1} WHERE {a.v > 1|b.n IS NULL|a.k = b.k|b.v < 3}",
    "SELECT a.k, a.n, b.v FROM A a {LEFT|FULL} JOIN B b ON a.k = b.k AND {a|b}.v = (SELECT MAX(s % 3) FROM t c WHERE c.n = {a|b}.n)",
    "SELECT k, n, b.v FROM A a {LEFT|FULL|INNER} JOIN B b USING (k, n)",
    "SELECT a.k, a.n, b.v FROM (SELECT * FROM A a) a, B b WHERE a.k = b.k AND a.n = b.n AND b.v > 0",
    "SELECT * FROM A a WHERE n {IN|NOT IN|> ALL|<= ANY} (SELECT v FROM B b {|WHERE b.k = a.k|WHERE b.n < a.v})",
    "SELECT * FROM A a WHERE {|NOT} EXISTS (SELECT 1 FROM B b WHERE {b.k = a.k AND b.v > a.v|b.n = a.v|b.v > a.v + 1}) {|OR n = 1}",
    "SELECT k, n, (SELECT {MAX(v)|COUNT(*)|SUM(b.n)} FROM B b {|WHERE b.k = a.k|WHERE b.v < a.n}) AS v FROM A a",
    "SELECT a.k, a.n, l.v FROM A a, LATERAL (SELECT v FROM B b WHERE b.k = a.k ORDER BY v DESC NULLS LAST LIMIT 2) l",
    "SELECT * FROM A a {UNION|UNION ALL|INTERSECT|INTERSECT ALL|EXCEPT|EXCEPT ALL} SELECT * FROM B b",
    "SELECT k, n, {SUM(v)|COUNT(DISTINCT v)|MIN(v) + GROUPING(k, n)} AS v FROM A a GROUP BY {ROLLUP (k, n)|CUBE (k, n)|GROUPING SETS ((k), (n), (k, n))}",
    "SELECT k, n, {RANK|DENSE_RANK}() OVER ({|PARTITION BY k} ORDER BY n {ASC|DESC} NULLS LAST) AS v FROM A a",
    "SELECT * FROM A a QUALIFY {RANK|DENSE_RANK}() OVER (PARTITION BY k ORDER BY v DESC NULLS FIRST) {<=|=} 2",
    "SELECT k, n, {LEAD(v)|LEAD(v, 2)|LAG(v)|ROW_NUMBER()|NTILE(3)} OVER (PARTITION BY k ORDER) AS v FROM A a",
    "SELECT k, n, {SUM|MIN|COUNT}(v) OVER (PARTITION BY k ORDER ROWS BETWEEN {2 PRECEDING|CURRENT ROW|UNBOUNDED PRECEDING} AND {1 FOLLOWING|CURRENT ROW|UNBOUNDED FOLLOWING}) AS v FROM A a",
    "SELECT k, n, {SUM|MAX}(v) OVER (PARTITION BY k {|ORDER BY n NULLS FIRST|ORDER BY n DESC NULLS LAST RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING}) AS v FROM A a",
    "SELECT k, n, e AS v FROM A a CROSS JOIN UNNEST(ARRAY[v, n + 1]) AS u (e)",
    "SELECT k, COUNT(*) AS n, CAST({CARDINALITY(ARRAY_AGG(v))|COUNT(v)} AS BIGINT) AS v FROM A a GROUP BY k",
    "SELECT * FROM A a ORDER, k NULLS FIRST LIMIT 6 OFFSET {0|2}",
    "SELECT DISTINCT k, n, v % 2 AS v FROM A a",
];

fn relation(depth: u32, rng: &mut SmallRng) -> String {
    if depth == 0 {
        return (*LEAVES.choose(rng).unwrap()).into();
    }
    let mut pieces = STEPS.choose(rng).unwrap().split(['{', '}']);
    let mut text = pieces.next().unwrap().to_owned();
    while let Some((choices, after)) = pieces.next().zip(pieces.next()) {
        text.extend([*Vec::from_iter(choices.split('|')).choose(rng).unwrap(), after]);
    }
    let order = "ORDER BY n NULLS FIRST, v DESC NULLS LAST";
    let text = text
        .replace("ORDER)", &format!("{order})"))
        .replace("ORDER ROWS", &format!("{order} ROWS"))
        .replace("ORDER,", &format!("{order},"));
    let (first, second) = (relation(depth - 1, rng), relation(rng.random_range(0..depth.min(2)), rng));
    text.replace(" A a", " (\u{1}) a").replace(" B b", &format!(" ({second}) b")).replace('\u{1}', &first)
}

#[test]
fn random_queries_give_duckdbs_rows() {
    let (sandbox, mut cases, mut ours, mut retractions) = (Sandbox::new(), Vec::new(), Vec::new(), 0);
    for seed in 0..std::env::var("PLIMSOLL_QUERIES").map_or(150, |count| count.parse().unwrap()) {
        let (mut rng, file) = (SmallRng::seed_from_u64(seed), format!("{seed}.csv"));
        let (rows, query) = (random_rows(&mut rng)[..ROWS].concat(), relation(1 + seed as u32 % 3, &mut rng));
        sandbox.write(&file, &rows);
        let printed = [&file, "-"].map(|path| {
            let table = format!("CREATE TABLE t (id INT, s BIGINT, k STRING, n BIGINT, x DOUBLE) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv');\n");
            let mut job = sandbox.write("job.sql", table + &query).start(&format!("run job.sql --strict --threads {}", 1 + seed % 4));
            // A query of constants reads nothing.
            _ = std::io::Write::write_all(job.child.stdin.as_mut().unwrap(), rows.as_bytes());
            let run = job.finish();
            assert_eq!(run.code, Some(0), "{query}\n{}", run.stderr);
            run.stdout
        });
        retractions += printed[1].matches("\n-").count();
        ours.push(printed.map(|printed| canonical(final_rows(&printed))));
        cases.push(json!({"file": file, "sql": query.replace("CARDINALITY(", "len("), "seed": seed}));
    }
    assert!(retractions > 1000);
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(answers_of_duckdb(&sandbox, &cases)) {
        let theirs = canonical(theirs.iter().map(String::as_str));
        assert_eq!(ours, [theirs.clone(), theirs], "{case}");
    }
}
