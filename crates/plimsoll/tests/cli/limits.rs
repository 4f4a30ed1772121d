//! Past each limit of `docs/limits.md`, plimsoll says which it is, with its memory capped.

use std::process::{Command, Stdio};

use crate::harness::{Finished, Sandbox};
use crate::sql::nested;

const ADDRESS_SPACE_MB: usize = 1024;

fn run_within(megabytes: usize, sandbox: &Sandbox, args: &str) -> Finished {
    let (uncapped, mut capped) = (sandbox.command(args), Command::new("sh"));
    capped.args(["-c", &format!("ulimit -v {} && exec \"$@\"", megabytes << 10), "sh"]);
    capped.arg(uncapped.get_program()).args(uncapped.get_args()).current_dir(sandbox.path(""));
    sandbox.spawn(capped.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped())).finish()
}

fn run(sandbox: &Sandbox, args: &str) -> Finished {
    run_within(ADDRESS_SPACE_MB, sandbox, args)
}

fn job_over(format: &str, input: &str, query: &str) -> Sandbox {
    let table = format!(
        "CREATE TABLE t (n INT, s STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) \
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = '{format}');"
    );
    let sandbox = Sandbox::new();
    sandbox.write("in", input).write("job.sql", format!("{table}\n{query}"));
    sandbox
}

/// Each thread reserves address space, so their number must not depend on the machine.
const RUN: &str = "run job.sql --threads 2";

fn select(query: &str) -> Finished {
    run(&job_over("csv", "1,a,0\n", query), RUN)
}

#[test]
fn a_record_that_is_too_long_costs_only_itself() {
    let input = format!("1,a,0\n2,{},0\n3,c,0\n", "b".repeat(16 << 20));
    let sandbox = job_over("csv", &input, "SELECT n FROM t");
    let job = run(&sandbox, RUN).ok();
    assert_eq!(job.rows(), ["1", "3"]);
    assert!(job.stderr.contains("line 2") && job.stderr.contains("longer than 16 MB"), "{}", job.stderr);
}

#[test]
fn json_of_any_depth_is_read() {
    let deep = format!("{}7{}", "[{\"a\":".repeat(100_000), "}]".repeat(100_000));
    let input = format!("{{\"ts\":0,\"unused\":{deep},\"s\":{{\"deep\":{deep},\"x\":5}}}}\n");
    let sandbox = job_over("json", &input, "SELECT JSON_VALUE(s, '$.x') FROM t");
    assert_eq!(run(&sandbox, RUN).ok().rows(), ["5"]);
    assert_eq!(run(&sandbox, "sort in --time ts --threads 2").ok().stdout, input);
}

#[test]
fn sql_that_is_too_deep_is_refused() {
    assert_eq!(select(&nested("", " + n", 490)).ok().rows(), ["491"]);
    select(&nested("", " + n", 50_000)).fails_saying(&["500 operators deep"]);
    select(&format!("SELECT n FROM t WHERE n{} = 1 OR TRUE", " + n".repeat(20_000)))
        .fails_saying(&["500 operators deep"]);
    select(&nested("COALESCE(", ", n)", 30)).fails_saying(&["too large"]);
    select(&nested("(", ")", 101)).fails_saying(&["100 levels"]);
    for (open, close) in [("ABS(", ")"), ("- ", ""), ("(SELECT ", " FROM t)"), ("CAST(", " AS INT)")] {
        select(&nested(open, close, 5000)).fails_saying(&["job.sql:2:"]);
    }
    let subqueries = format!("{}SELECT n FROM t{}", "SELECT * FROM (".repeat(5000), ")".repeat(5000));
    select(&subqueries).fails_saying(&["100 levels"]);
    select(&format!("CREATE TABLE u (a {}INT", "ARRAY<".repeat(5000))).fails_saying(&["nested 32 deep"]);
}

#[test]
fn sql_that_is_too_large_is_refused() {
    select(&nested("", " + n", 150_000)).fails_saying(&["200000 words and signs"]);
    run(&Sandbox::new(), "run /dev/zero").fails_saying(&["/dev/zero", "longer than 16 MB"]);
    let long = job_over("csv", "", &nested("", " + n", 90_000));
    run_within(600, &long, RUN).fails_saying(&["MB of address space"]);

    select(&["SELECT n FROM t"; 3000].join(" UNION ALL ")).fails_saying(&["2000 steps"]);
    let view = |number| format!("CREATE VIEW v{} AS SELECT n + 1 AS n FROM v{number};\n", number + 1);
    let views: String = (0..3000).map(view).collect();
    select(&format!("CREATE VIEW v0 AS SELECT n FROM t; {views}")).fails_saying(&["2000 steps"]);
    let joins: String = (0..3000).map(|number| format!(" JOIN t t{number} ON t.n = t{number}.n")).collect();
    select(&format!("SELECT t.n FROM t{joins}")).fails_saying(&["200000 columns in all"]);
    let doubled = format!("{}t{}", "(SELECT *, * FROM ".repeat(30), ")".repeat(30));
    select(&doubled).fails_saying(&["10000 columns"]);
}

#[test]
fn too_many_windows_for_a_row_are_refused() {
    let lengths = "INTERVAL '1' SECOND, INTERVAL '2' DAY";
    for query in [
        format!("SELECT * FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), {lengths}))"),
        format!("SELECT * FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), {lengths}))"),
        format!("SELECT COUNT(*) FROM t GROUP BY HOP(ts, {lengths})"),
    ] {
        select(&query).fails_saying(&["172800 windows", "the limit is 100000", "job.sql:2:"]);
    }
}

#[test]
fn a_string_that_would_be_too_long_rejects_its_row() {
    for call in [
        "REPEAT(s, 2000000000)",
        "LPAD(s, 2000000000, s)",
        "REPLACE(REPEAT(s, 50000), s, REPEAT(s, 50000))",
        "REGEXP_REPLACE(REPEAT(s, 50000), 'a', REPEAT(s, 50000))",
    ] {
        let job = select(&format!("SELECT {call} FROM t")).ok();
        assert!(job.counts()[3] == 1 && job.stderr.contains("longer than 16 MB"), "{call}: {}", job.stderr);
    }
    assert_eq!(
        select("SELECT REPLACE(REPEAT(s, 50000), 'b', REPEAT(s, 50000)) = s FROM t").ok().rows(),
        ["false"]
    );
}
