//! Conditions are moved towards the tables, and saved state still fits.

use crate::harness::Sandbox;

const TABLE: &str =
    "CREATE TABLE t (k INT, n INT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');";

#[test]
fn a_join_holds_no_more_for_being_in_a_subquery() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", (0..3000).map(|row| format!("{row},{}\n", row % 100)).collect::<String>());
    let [flat, nested] = [
        "SELECT a.k FROM t a JOIN t b ON a.k = b.k WHERE a.n = 7 AND b.n = 7",
        "SELECT k FROM (SELECT a.k, a.n, b.k AS other, b.n AS m FROM t a, t b) WHERE k = other AND n = 7 AND m = 7",
    ]
    .map(|query| sandbox.job(&format!("{TABLE} {query}")).ok());
    assert_eq!((flat.rows().len(), &flat.stdout), (30, &nested.stdout));
    let plan = sandbox.run("explain job.sql").ok().stdout;
    assert!(plan.contains("keyed"), "{plan}");
}

#[test]
fn a_condition_that_can_fail_meets_no_row_that_a_filter_keeps_from_it() {
    let query = "SELECT k FROM (SELECT a.k, a.n FROM t a JOIN (SELECT * FROM t WHERE n <> 0) b ON a.k = b.k) WHERE 6 / n = 2";
    let run = Sandbox::new().write("in.csv", "1,0\n2,3\n").job(&format!("{TABLE} {query}")).ok();
    assert_eq!((run.rows(), run.counts()[3]), (vec!["2"], 0));
}
