//! `INSERT OVERWRITE`: a partition has its old rows or its new ones, and never both or neither.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Sandbox, wait_until};
use crate::recovery::rows_checkpointed;

fn job(partitioned: &str, query: &str) -> String {
    format!(
        "SET 'execution.checkpointing.interval' = '5ms';
         CREATE TABLE t (d STRING, n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
         CREATE TABLE o (d STRING, n BIGINT) {partitioned} WITH ('connector' = 'filesystem', 'path' = 'lake/out', 'format' = 'csv');
         INSERT OVERWRITE o {query};"
    )
}

const BY_DAY: &str = "PARTITIONED BY (d)";
const TOTALS: &str = "SELECT d, SUM(n) FROM t GROUP BY d";

fn beside_the_table(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("lake")).unwrap().count() - 1
}

#[test]
fn only_the_partitions_that_have_rows_are_replaced() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "mon,1\ntue,2\nmon,3\n").job(&job(BY_DAY, TOTALS)).ok();
    sandbox.write("lake/out/d=tue/_SUCCESS", "").write("lake/out/notes.txt", "");
    sandbox.write("in.csv", "tue,2\ntue,5\nwed,9\n").job(&job(BY_DAY, TOTALS)).ok();
    assert_eq!(
        ["mon", "tue", "wed"].map(|day| sandbox.published(&format!("lake/out/d={day}"))),
        ["4\n", "7\n", "9\n"]
    );
    assert!(sandbox.path("lake/out/d=tue/_SUCCESS").exists() && sandbox.path("lake/out/notes.txt").exists());
    assert_eq!(beside_the_table(&sandbox), 0);
}

#[test]
fn a_table_without_partitions_is_replaced_whole_also_by_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "mon,1\ntue,2\n");
    for (query, expected) in [("n > 0", "mon,1\ntue,2\n"), ("n > 1", "tue,2\n"), ("n > 2", "")] {
        sandbox.job(&job("", &format!("SELECT * FROM t WHERE {query}"))).ok();
        assert_eq!((sandbox.published("lake/out").as_str(), beside_the_table(&sandbox)), (expected, 0));
    }
}

#[test]
fn a_job_that_fails_or_would_delete_other_files_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "mon,1\ntue,2\n").job(&job(BY_DAY, TOTALS)).ok();
    sandbox.write("in.csv", "mon,5\ntue,six\n").run("run job.sql --strict").fails_saying(&["six"]);
    assert_eq!(beside_the_table(&sandbox), 0);
    sandbox.write("in.csv", "mon,5\ntue,6\n").write("lake/out/d=tue/own.csv", "");
    sandbox.run("run job.sql").fails_saying(&["own.csv is not one"]);
    sandbox.job(&job("", TOTALS)).fails_saying(&["replaces only files named part-*"]);
    assert_eq!((sandbox.published("lake/out").as_str(), beside_the_table(&sandbox)), ("1\n2\n", 0));
}

#[test]
fn what_has_no_end_or_no_files_is_refused() {
    let (sandbox, sql) = (Sandbox::new(), job("", TOTALS));
    sandbox.write("in.csv", "").job(&sql.replace("in.csv", "-")).fails_saying(&["needs inputs that end"]);
    sandbox.job(&format!("{sql} INSERT INTO o SELECT * FROM t")).fails_saying(&["written by one statement"]);
    let printing = sql.replace("'filesystem', 'path' = 'lake/out', 'format' = 'csv'", "'print'");
    sandbox.job(&printing).fails_saying(&["INSERT OVERWRITE is for files"]);
}

#[test]
fn stops_and_kills_leave_each_partition_old_or_new() {
    const DAYS: usize = 40;
    let (sandbox, sql) = (Sandbox::new(), job(BY_DAY, "SELECT * FROM t"));
    let rows = |count: usize| (0..count).map(|row| format!("{},{row}\n", row % DAYS)).collect::<String>();
    let days = || Vec::from_iter((0..DAYS).map(|day| sandbox.published(&format!("lake/out/d={day}"))));
    sandbox.write("in.csv", rows(200_000)).job(&sql).ok();
    let new = days();
    sandbox.write("in.csv", rows(DAYS)).job(&sql).ok();
    let old = days();
    let assert_whole =
        || assert!(days().iter().enumerate().all(|(day, rows)| *rows == old[day] || *rows == new[day]));
    sandbox.write("in.csv", rows(200_000));

    let folder_id = |day: usize| fs::metadata(sandbox.path(&format!("lake/out/d={day}"))).unwrap().ino();
    let first_folder = folder_id(0);
    let interrupted = sandbox.start("run job.sql");
    wait_until("it has begun", || beside_the_table(&sandbox) > 0 || folder_id(0) != first_folder);
    interrupted.signal(Signal::INT);
    let has_finished = interrupted.wait().summary["outcome"] == "finished";
    assert!(days() == *if has_finished { &new } else { &old } && beside_the_table(&sandbox) == 0);

    let old_folders = Vec::from_iter((0..DAYS).map(folder_id));
    let mut running = sandbox.start("run job.sql --state state");
    wait_until("some rows are checkpointed", || rows_checkpointed(&sandbox) > Some(0));
    // The later kills fall among the renames, as soon as a further partition is new.
    for kill in 0..4 {
        // A partition is swapped whole, so its files cannot be listed and then read while the job runs.
        let is_new = || folder_id(kill * 10) != old_folders[kill * 10];
        while kill > 0 && !is_new() && running.child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(100));
        }
        drop(running);
        assert_whole();
        if kill == 0 {
            sandbox.write("other.sql", sql.replace("OVERWRITE", "INTO"));
            sandbox.run("run other.sql --state state").fails_saying(&["which is overwritten"]);
        }
        running = sandbox.start("run job.sql --state state");
    }
    running.finish().ok();
    assert!(days() == new && beside_the_table(&sandbox) == 0);
}
