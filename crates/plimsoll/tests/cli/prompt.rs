//! `plimsoll sql`.

use rustix::process::Signal;

use crate::harness::Sandbox;

const TABLE: &str = "CREATE TABLE t (n INT NOT NULL, twice AS 2 * n)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";

#[test]
fn each_statement_runs_once_with_the_names_before_it() {
    let sandbox = Sandbox::new();
    let mut prompt = sandbox
        .write("in/a", "1\n2\n")
        .write("job.sql", format!("{TABLE} SELECT 'not run'"))
        .start("sql job.sql");
    prompt.send("CREATE TABLE o WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv') AS SELECT twice FROM t;
        CREATE VIEW v AS SELECT ';' AS s; SHOW TABLES; DESCRIBE\nt; SELECT SUM(twice) AS total FROM o");
    let expected = "table name\no\nt\nv\nname,type,key,extras,watermark\nn,INT,,NOT NULL,\ntwice,INT,,AS 2 * n,\ntotal\n6\n";
    assert_eq!(prompt.finish().ok().stdout, expected);
}

#[test]
fn a_script_ends_at_its_first_error() {
    let mut prompt = Sandbox::new().start("sql");
    prompt.send("SELECT 1 AS a; SELECT b; SELECT 3 AS c;");
    let run = prompt.finish();
    assert_eq!(run.stdout, "a\n1\n");
    run.fails_saying(&["unknown column `b`"]);
}

#[test]
fn an_interrupt_ends_the_query_and_not_the_prompt() {
    let sandbox = Sandbox::new();
    let mut prompt = sandbox.write("in/a", "1\n").start("sql");
    for _ in 0..2 {
        prompt.send(
            TABLE.replace("CREATE", "CREATE OR REPLACE")
                + "SELECT n FROM t /*+ OPTIONS('source.monitor-interval' = '50ms') */;\n",
        );
        assert_eq!([prompt.line(), prompt.line()], ["n", "1"]);
        prompt.signal(Signal::INT);
    }
    prompt.send("SELECT twice FROM t;");
    assert_eq!(prompt.finish().ok().stdout, "twice\n2\n");
}
