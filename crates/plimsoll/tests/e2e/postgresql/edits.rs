//! A job that is edited while a sink has unsent rows.

use rustix::process::Signal;

use super::{Schema, piped};
use crate::harness::{Sandbox, wait_until};
use crate::services::POSTGRESQL;

const RESUME: &str = "run job.sql --state state";

/// A job that has failed with its rows unsent, since the table `t` takes none until its trigger is dropped.
fn failed(columns: &str, key: &str) -> (Sandbox, Schema, String) {
    let schema = Schema::with(
        "CREATE TABLE t (k int PRIMARY KEY, n int, m int); CREATE TABLE u (LIKE t INCLUDING ALL);
         CREATE FUNCTION closed() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN RAISE object_not_in_prerequisite_state USING MESSAGE = ''closed for now''; END';
         CREATE TRIGGER closed BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION closed()",
    );
    let (sandbox, job) = (Sandbox::new(), schema.copy(columns, key, "").replace("'-'", "'input'"));
    sandbox.write("input", "1,10\n2,20\n").write("job.sql", &job);
    sandbox.run(RESUME).fails_saying(&["closed for now", "kept for the next start"]);
    schema.query("DROP TRIGGER closed ON t");
    (sandbox, schema, job)
}

#[test]
fn a_sink_with_unsent_rows_may_change_only_once_they_are_sent() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema, job) = failed("k INT, n INT", "");
    let moved = job.replace("'t'", "'u'");
    for edited in [&moved, &job.replace("INSERT INTO b ", "")] {
        sandbox.write("job.sql", edited).run(RESUME).fails_saying(&["PostgreSQL table t", "2 rows to send"]);
    }
    sandbox.write("job.sql", job).run(RESUME).ok();
    sandbox.write("job.sql", moved).run(RESUME).ok();
    assert_eq!(schema.query("SELECT k, n FROM t ORDER BY k"), ["1,10", "2,20"]);
    assert!(schema.query("SELECT k FROM u").is_empty());
}

#[test]
fn unsent_rows_keep_their_columns_and_their_key() {
    let _server = POSTGRESQL.share();
    let key = ", PRIMARY KEY (k) NOT ENFORCED";
    let (sandbox, schema, job) = failed("k INT, n INT", key);
    for (edited, words) in [
        (job.replace("b (k INT, n INT", "b (k INT, m INT"), "a column `n`"),
        (job.replace(key, ""), "the key (k)"),
    ] {
        sandbox.write("job.sql", edited).run(RESUME).fails_saying(&[words, "kept for the next start"]);
    }
    sandbox.write("job.sql", job).run(RESUME).ok();
    assert_eq!(schema.query("SELECT * FROM t ORDER BY k"), ["1,10,", "2,20,"]);
}

#[test]
fn a_file_sink_gives_way_to_a_table_only_once_its_rows_are_published() {
    let _server = POSTGRESQL.share();
    let (sandbox, schema) = (Sandbox::new(), Schema::with("CREATE TABLE t (n int)"));
    let to_files = piped("n INT")
        + "SET 'execution.checkpointing.interval' = '20ms';
           CREATE TABLE o (n INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv',
             'sink.rolling-policy.rollover-interval' = '1h');
           INSERT INTO o SELECT * FROM a;";
    let mut killed = sandbox.write("job.sql", &to_files).start(RESUME);
    killed.send("1\n");
    wait_until("the row is in a checkpoint", || {
        let mut entries = sandbox.path("state").read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().ends_with("-1"))
    });
    drop(killed);
    let to_table = schema.copy("n INT", "", "");
    sandbox.write("job.sql", &to_table).run(RESUME).fails_saying(&["writes to out", "rows to publish"]);

    let mut stopped = sandbox.write("job.sql", to_files).start(RESUME);
    stopped.wait_until_it_says("is a pipe");
    stopped.signal(Signal::TERM);
    stopped.wait().ok();
    let mut moved = sandbox.write("job.sql", to_table).start(RESUME);
    moved.send("2\n");
    moved.finish().ok();
    assert_eq!((sandbox.published("out"), schema.query("SELECT n FROM t")), ("1\n".into(), vec!["2".into()]));
}
