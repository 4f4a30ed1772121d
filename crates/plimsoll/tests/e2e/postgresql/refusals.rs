//! What the sink says when the server will not have it.

use std::net::TcpListener;

use super::{Schema, run};
use crate::harness::Sandbox;
use crate::services::{POSTGRESQL, setting};

const KEY: &str = ", PRIMARY KEY (car) NOT ENFORCED";

#[test]
fn a_wrong_login_table_or_column_is_named_before_a_row_comes() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (car text, speed int)");
    let job = schema.copy("car STRING, speed INT", "", "");
    for (job, words) in [
        (job.replace(setting("password"), "hunter2"), "password authentication failed for user \"tester\""),
        (job.replace("/postgres?", "/nowhere?"), "database \"nowhere\" does not exist"),
        (job.replace("'t'", "'t; DROP TABLE t'"), "has no such table"),
        (job.replace("speed", "sped"), "no column `sped`; did you mean `speed`?"),
        (schema.copy("car STRING, speed INT", KEY, ""), "a unique index on (car)"),
        (schema.copy("car STRING", "", ", 'sink.delivery-guarantee' = 'exactly-once'"), "--state"),
    ] {
        let said = Sandbox::new().write("job.sql", job).start("run job.sql").wait().fails_saying(&[words]);
        assert!(!said.contains("hunter2") && !said.contains(setting("password")));
    }
}

#[test]
fn a_server_that_never_answers_is_named() {
    let _server = POSTGRESQL.share();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let job = Schema::with("").copy("n INT", "", "");
    let job = job.replace(&format!("{}:{}", setting("host"), POSTGRESQL.port()), &address);
    run(&job, "1\n", "").fails_saying(&[&address, "has not answered"]);
}

#[test]
fn a_column_that_needs_a_value_and_gets_none_fails_the_job() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with(
        "CREATE TABLE t (car text PRIMARY KEY, speed int NOT NULL); INSERT INTO t VALUES ('a', 1)",
    );
    run(&schema.copy("car STRING", KEY, ""), "a\n", "").fails_saying(&["\"speed\"", "not-null"]);
    assert_eq!(schema.query("SELECT * FROM t"), ["a,1"]);
}

#[test]
fn a_strict_job_fails_at_a_refused_value_and_names_its_column() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (car varchar(4) UNIQUE, speed smallint CHECK (speed >= 0))");
    let good: String = (0..3000).map(|n| format!("{n},1\n")).collect();
    let job =
        schema.copy("car STRING, speed INT", KEY, "").replace("'csv'", "'csv', 'csv.null-literal' = ''");
    for (row, words) in [
        ("lorry,1", &["column `car`", "'lorry'", "too long"][..]),
        ("bus,40000", &["column `speed`", "'40000'", "out of range", "bus"]),
        ("a\0b,1", &["column `car`", "\\u0000"]),
        ("bus,-1", &["t_speed_check", "(bus, -1)"]),
    ] {
        run(&job, &format!("{good}{row}\nlast,1\n"), "--strict").fails_saying(words);
    }
    // A unique index would let rows with a NULL key pile up.
    assert_eq!(run(&job, &format!("{good},1\n"), "").ok().counts(), [3001, 3000, 0, 1]);
    // It fails at once, though the input stays open and no checkpoint is due.
    let job =
        "SET 'execution.checkpointing.interval' = '1h';".to_owned() + &schema.copy("car STRING", "", "");
    let sandbox = Sandbox::new();
    let mut running = sandbox.write("job.sql", job).start("run job.sql --strict");
    running.send("lorry\n");
    running.wait().fails_saying(&["too long"]);
}

#[test]
fn a_user_who_may_not_create_the_marker_table_is_told_how() {
    let _server = POSTGRESQL.share();
    let schema = Schema::with("CREATE TABLE t (n int)");
    let (name, password) = (&schema.name, setting("password"));
    schema
        .query(&format!("CREATE USER {name} PASSWORD '{password}'; GRANT USAGE ON SCHEMA {name} TO {name}"));
    let job = schema.copy("n INT", "", "").replace(setting("user"), name);
    run(&job, "", "").fails_saying(&["permission denied for table t"]);
    schema.query(&format!("GRANT INSERT ON t TO {name}"));
    run(&job, "1\n", "").ok();
    let said = run(&job, "2\n", "--state state").fails_saying(&["permission denied", "CREATE TABLE"]);
    let create = &said[said.find("CREATE TABLE").unwrap()..=said.rfind(')').unwrap()];
    schema.query(&format!("{create}; GRANT SELECT, INSERT, UPDATE ON plimsoll_commits TO {name}"));
    run(&job, "3\n", "--state state").ok();
    assert_eq!(schema.query("SELECT n FROM t ORDER BY n"), ["1", "3"]);
}
