//! Jobs with several tables or sinks, none of which may harm another.

use crate::harness::{Sandbox, wait_until};

fn table(name: &str, columns: &str, path: &str, more: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{path}'{more});"
    )
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_silent_table_does_not_hold_back_a_union_and_is_waited_for_when_it_returns() {
    let followed = |name: &str, idle: &str| {
        let more = format!(", 'source.monitor-interval' = '10ms', 'scan.watermark.idle-timeout' = '{idle}'");
        table(name, "ts TIMESTAMP(3), k STRING, WATERMARK FOR ts AS ts", &format!("{name}.csv"), &more)
    };
    let sql = followed("a", "0")
        + &followed("b", "200ms")
        + "SELECT k FROM (SELECT * FROM a UNION ALL SELECT * FROM b) ORDER BY ts";
    let sandbox = Sandbox::new();
    let mut job =
        sandbox.write("job.sql", sql).write("a.csv", "1,a1\n5,a5\n").write("b.csv", "").start("run job.sql");
    assert_eq!([job.line(), job.line(), job.line()], ["k", "a1", "a5"]);
    sandbox.append("b.csv", "2,late\n7,b7\n");
    wait_until("the row from behind is logged", || sandbox.path("job.late.jsonl").exists());
    sandbox.append("a.csv", "6,a6\n9,a9\n");
    assert_eq!([job.line(), job.line(), job.line()], ["a6", "b7", "a9"]);
}

#[test]
fn a_closed_pipe_does_not_stop_the_other_sinks() {
    let sandbox = Sandbox::new();
    let sql = table("t", "n INT", "in.csv", "")
        + &table("o", "n INT", "out", "")
        + "INSERT INTO o SELECT n FROM t; SELECT n FROM t";
    let mut job = sandbox
        .write("in.csv", numbers(50_000))
        .write("job.sql", sql)
        .command("run job.sql")
        .spawn()
        .unwrap();
    drop(job.stdout.take());
    assert!(job.wait().unwrap().success());
    assert_eq!(sandbox.published("out"), numbers(50_000));
}

#[test]
fn two_tables_cannot_write_one_folder() {
    let tables = table("t", "n INT", "in.csv", "")
        + &table("a", "n INT", "out", "")
        + &table("b", "n INT", "./out/", "");
    let sql = tables + "INSERT INTO a SELECT n FROM t; INSERT INTO b SELECT n FROM t";
    Sandbox::new().write("in.csv", "1\n").job(&sql).fails_saying(&["tables a and b are both written to out"]);
}

#[test]
fn many_partitions_that_take_turns_get_one_file_each() {
    let sandbox = Sandbox::new();
    let sink = table("o", "n INT, part INT", "out", "").replace(" WITH", " PARTITIONED BY (part) WITH");
    sandbox
        .write("in.csv", numbers(3000))
        .job(&(table("t", "n INT", "in.csv", "") + &sink + "INSERT INTO o SELECT n, n % 300 FROM t"))
        .ok();
    assert_eq!(std::fs::read_dir(sandbox.path("out/part=7")).unwrap().count(), 1);
    assert_eq!(
        sandbox.published("out/part=7"),
        (0..10).map(|lap| format!("{}\n", 7 + lap * 300)).collect::<String>()
    );
}
