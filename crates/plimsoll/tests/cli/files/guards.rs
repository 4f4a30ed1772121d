//! Inputs are not written over, and users' text stays text.

use std::fs::File;
use std::process::Command;

use super::*;

#[test]
fn a_job_does_not_write_among_the_files_that_it_reads() {
    let copy = |from: &str, to: &str| {
        let sql = format!(
            "{} {} INSERT INTO o SELECT * FROM t",
            table(from, ""),
            table(to, "").replace("TABLE t", "TABLE o")
        );
        Sandbox::new().write("data/in.csv", CLEAN).job(&sql)
    };
    for (from, to) in [("data", "./data/"), ("data", "data/out"), ("data/*.csv", "data"), ("d*", "data/out")]
    {
        copy(from, to).fails_saying(&["`o`", "its input `t`"]);
    }
    for (from, to) in
        [("data/in.csv", "data"), ("data", "data/_out"), ("data/*.csv", "data/out"), ("data", "data2")]
    {
        assert_eq!(copy(from, to).ok().counts()[1], 3);
    }
}

#[test]
fn a_job_does_not_write_partitions_that_it_reads() {
    let sink = table("out", "").replace("TABLE t", "TABLE o").replace("WITH", "PARTITIONED BY (city) WITH");
    let sql = format!("{} {sink} INSERT INTO o SELECT * FROM t", table("out/*/*.csv", ""));
    Sandbox::new().write("out/old/in.csv", CLEAN).job(&sql).fails_saying(&["`o`", "its input `t`"]);
}

#[test]
fn partitions_leave_a_column_for_the_files() {
    let sink = "CREATE TABLE o (city STRING) PARTITIONED BY (city)
        WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');";
    let sql = format!("{} {sink} INSERT INTO o SELECT city FROM t", table("in.csv", ""));
    Sandbox::new().write("in.csv", CLEAN).job(&sql).fails_saying(&["every column is in PARTITIONED BY"]);
}

#[test]
fn neither_sort_nor_place_writes_over_an_input() {
    let (sandbox, problem) = (Sandbox::new(), "[[node]]\nname = 'n'\n[[operator]]\nname = 'a'\n");
    sandbox.write("in.csv", CLEAN).write("problem.toml", problem);
    let appended = File::options().append(true).open(sandbox.path("in.csv")).unwrap();
    assert_eq!(sandbox.command("sort in.csv").stdout(appended).status().unwrap().code(), Some(2));
    assert!(
        sandbox
            .run("place problem.toml --svg ./problem.toml")
            .stderr
            .contains("--svg is the input problem.toml")
    );
    assert_eq!([sandbox.read("in.csv"), sandbox.read("problem.toml")], [CLEAN, problem]);
}

#[test]
fn formulas_are_escaped_and_read_back_unchanged() {
    let guarded = ["=1+1", "@SUM(A1)", " -x", "+cmd|x", "\t=1", "'=1", "-2+3"];
    let plain = ["-5", "+15550100001", "@name", "-", "plain-", "'tis", "-1.5e3"];
    let lines = |texts: &[&str], lead: &str| {
        texts.iter().map(|text| format!("{lead}{text},-1.0\n")).collect::<String>()
    };
    let json = guarded
        .iter()
        .chain(&plain)
        .map(|text| format!("{}\n", serde_json::json!({"city": text, "load": -1})));
    let sandbox = Sandbox::new();
    let declare = |name: &str, path: &str, options: &str| {
        table(path, options).replace("TABLE t", &format!("TABLE {name}")).replace(", ts TIMESTAMP(3)", "")
    };
    let tables = declare("t", "in.json", "").replace("'csv'", "'json'")
        + &declare("o", "out", "")
        + &declare("raw", "raw", ", 'csv.escape-formulas' = 'false'");
    let copy = tables.clone() + "INSERT INTO o SELECT * FROM t; INSERT INTO raw SELECT * FROM t";
    sandbox.write("in.json", json.collect::<String>()).job(&copy).ok();
    let unchanged = lines(&guarded, "") + &lines(&plain, "");
    assert_eq!(sandbox.published("out"), lines(&guarded, "'") + &lines(&plain, ""));
    assert_eq!(sandbox.published("raw"), unchanged);
    assert_eq!(sandbox.job(&(tables + "SELECT * FROM o")).ok().stdout, format!("city,load\n{unchanged}"));
}

#[test]
fn a_value_that_is_spelled_as_null_is_quoted() {
    for (null, rows) in [("NA", "\"NA\",NA\nNA,1.0\n"), ("", "\"\",\n,1.0\n")] {
        let (sandbox, option) = (Sandbox::new(), format!(", 'csv.null-literal' = '{null}'"));
        let tables = table("in.csv", &option) + &table("out", &option).replace("TABLE t", "TABLE o");
        let sql = tables.replace(", ts TIMESTAMP(3)", "") + "INSERT INTO o SELECT * FROM t";
        sandbox.write("in.csv", format!("city,load\nBern,2\n{rows}")).job(&sql).ok();
        assert_eq!(sandbox.published("out"), format!("Bern,2.0\n{rows}"));
    }
}

#[test]
fn a_terminal_is_shown_control_characters_and_a_pipe_is_given_them() {
    let (sandbox, content) = (Sandbox::new(), "ts\tnote\n1\t\x1b[2Jgone\u{9b}\n");
    assert_eq!(sandbox.write("in.csv", content).run("sort in.csv --time ts").ok().stdout, content);
    // `script`, of util-linux, gives a command a terminal.
    let command = format!("'{}' sort in.csv --time ts 2>/dev/null", env!("CARGO_BIN_EXE_plimsoll"));
    let output = Command::new("script")
        .args(["-qec", &command, "/dev/null"])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "ts\tnote\r\n1\t\\u{1b}[2Jgone\\u{9b}\r\n");
}
