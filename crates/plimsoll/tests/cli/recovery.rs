//! Stops, edits and damage: what a job with `--state` does when it is run again.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::harness::{Running, Sandbox, wait_until};

const RUN: &str = "run job.sql --state state";
const PIPED: &str = "SET 'execution.checkpointing.interval' = '5ms';
    CREATE TABLE t (ts TIMESTAMP(3), k STRING, WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');";
const COUNT: &str =
    "SELECT SECOND(window_start), COUNT(*) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY window_start, window_end;";

/// Oldest first.
pub fn checkpoints(sandbox: &Sandbox) -> Vec<PathBuf> {
    let paths = fs::read_dir(sandbox.path("state")).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("checkpoint-")).collect();
    paths.sort();
    paths
}

pub fn rows_checkpointed(sandbox: &Sandbox) -> Option<usize> {
    checkpoints(sandbox).last()?.to_str()?.rsplit('-').next()?.parse().ok()
}

fn state_files(sandbox: &Sandbox) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(sandbox.path("state")).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

/// A job on a pipe that has been sent `input`, and has printed the one row `first`.
fn started(query: &str, input: &str, first: &str) -> (Sandbox, Running) {
    let sandbox = Sandbox::new();
    let mut job = sandbox.write("job.sql", PIPED.to_owned() + query).start(RUN);
    job.send(input);
    job.line();
    assert_eq!(job.line(), first);
    (sandbox, job)
}

fn paused() -> Sandbox {
    let (sandbox, job) = started(COUNT, "1,a\n15,a\n", "0,1");
    job.signal(Signal::TERM);
    job.wait().ok();
    sandbox
}

fn resume(sandbox: &Sandbox, input: &str) -> crate::harness::Finished {
    let mut job = sandbox.start(RUN);
    job.send(input);
    job.finish().ok()
}

#[test]
fn a_row_that_was_late_is_still_late_after_a_kill() {
    let (sandbox, job) = started(COUNT, "1,a\n15,a\n", "0,1");
    wait_until("the window is checkpointed", || rows_checkpointed(&sandbox) == Some(1));
    drop(job);
    let run = resume(&sandbox, "3,a\n25,a\n");
    assert_eq!(run.rows(), ["10,1", "20,1"]);
    assert_eq!(run.counts(), [4, 3, 1, 0]);
    assert_eq!(run.logged("late_files")[0]["text"], "3,a");
}

#[test]
fn a_sort_remembers_what_has_left() {
    let (sandbox, job) = started("SELECT k FROM t ORDER BY ts", "10,ten\n", "ten");
    wait_until("the row is checkpointed", || rows_checkpointed(&sandbox) == Some(1));
    drop(job);
    let run = resume(&sandbox, "8,eight\n12,twelve\n");
    assert_eq!(run.rows(), ["twelve"]);
    assert_eq!(run.logged("late_files")[0]["text"], "8,eight");
}

#[test]
fn a_slow_partition_is_still_waited_for_with_fewer_threads() {
    let sandbox = Sandbox::new();
    let table =
        PIPED.replace("'-'", "'in', 'source.monitor-interval' = '10ms', 'scan.watermark.idle-timeout' = '0'");
    sandbox
        .write("job.sql", table + COUNT)
        .write("in/fast.csv", "100,a\n")
        .write("in/slow.csv", "-5,b\n5,b\n");
    let mut job = sandbox.start(&format!("{RUN} --threads 4"));
    assert_eq!([job.line(), job.line()][1], "50,1");
    wait_until("the window is checkpointed", || rows_checkpointed(&sandbox) == Some(1));
    drop(job);
    let mut job = sandbox.write("in/slow.csv", "-5,b\n5,b\n7,b\n11,b\n").start(&format!("{RUN} --threads 1"));
    assert_eq!([job.line(), job.line()][1], "0,2");
}

#[test]
fn a_signal_checkpoints_and_emits_nothing() {
    for signal in [Signal::INT, Signal::TERM] {
        let (sandbox, mut job) = started(COUNT, "-1,a\n1,a\n", "50,1");
        job.send("2,a\n3,a\n11,a\n12,a\n");
        assert_eq!(job.line(), "0,3");
        job.signal(signal);
        let stopped = job.wait().ok();
        assert_eq!((stopped.stdout.as_str(), &stopped.summary["outcome"]), ("", &"paused".into()));
        assert_eq!(resume(&sandbox, "").rows(), ["10,2"]);
    }
}

#[test]
fn a_finished_job_does_nothing_and_says_so() {
    let sandbox = paused();
    let counts = resume(&sandbox, "").counts();
    let again = sandbox.run(RUN).ok();
    assert_eq!((again.stdout.as_str(), again.counts()), ("", counts));
    assert!(again.stderr.contains("already finished"), "{}", again.stderr);
}

#[test]
fn edits_that_leave_the_state_as_it_was_resume() {
    let sandbox = paused();
    let edited = "create table copies (k string) with ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
        insert into copies select upper(k) from t;
        select count(*) * 2 as doubled, second(w.window_start), count(*) -- reformatted, with a new column
        from table(tumble(table t, descriptor(ts), interval '10.000' second)) as w group by window_end, window_start";
    sandbox.write("job.sql", PIPED.to_owned() + edited);
    assert_eq!(resume(&sandbox, "16,new\n").rows(), ["4,10,2"]);
    assert_eq!(sandbox.published("out"), "NEW\n");
}

#[test]
fn other_edits_are_refused_by_name_and_change_nothing() {
    let sandbox = paused();
    let before = state_files(&sandbox);
    let edits = [
        ("window_end;", "window_end, k;", "GROUP BY was `` and is now `t.k`"),
        ("'10'", "'20'", "the window was `TUMBLE 10000 ms` and is now `TUMBLE 20000 ms`"),
        ("COUNT(*)", "COUNT(k)", "`COUNT(*)` and is now `COUNT(t.k)`"),
        ("GROUP BY", "WHERE k <> 'b' GROUP BY", "the input was `t` and is now `t WHERE"),
        ("AS ts)", "AS ADAPTIVE_WATERMARK(ts))", "the watermark was `fixed` and is now `adaptive`"),
        (COUNT, "SELECT k FROM t ORDER BY ts", "is gone"),
    ];
    for (old, new, change) in edits {
        sandbox.write("job.sql", (PIPED.to_owned() + COUNT).replace(old, new));
        sandbox.run(RUN).fails_saying(&[change, "To rebuild from a chosen time"]);
        assert_eq!(state_files(&sandbox), before);
    }
}

#[test]
fn a_second_process_is_kept_out() {
    let (sandbox, _job) = started(COUNT, "1,a\n15,a\n", "0,1");
    sandbox.run(RUN).fails_saying(&["locked"]);
}

fn damage(path: &PathBuf) -> String {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
    path.file_name().unwrap().to_str().unwrap().into()
}

#[test]
fn a_damaged_checkpoint_falls_back_only_if_no_output_repeats() {
    let (sandbox, job) = started(COUNT, "1,a\n15,a\n", "0,1");
    let is_after_output = |path: &PathBuf| path.to_str().unwrap().ends_with("-1");
    wait_until("two checkpoints follow the output", || {
        checkpoints(&sandbox).iter().filter(|path| is_after_output(path)).count() > 1
    });
    drop(job);
    let name = damage(checkpoints(&sandbox).last().unwrap());
    let run = resume(&sandbox, "");
    assert_eq!(run.rows(), ["10,1"]);
    assert!(run.stderr.contains(&name) && run.stderr.contains("damaged"), "{}", run.stderr);

    let sandbox = Sandbox::new();
    let mut job = sandbox.write("job.sql", PIPED.replace("5ms", "1h") + COUNT).start(RUN);
    wait_until("the first checkpoint is there", || rows_checkpointed(&sandbox) == Some(0));
    job.send("1,a\n15,a\n");
    job.finish().ok();
    let name = damage(checkpoints(&sandbox).last().unwrap());
    let before = state_files(&sandbox);
    sandbox.run(RUN).fails_saying(&[&name, "damaged", "2 rows again"]);
    assert_eq!(state_files(&sandbox), before);
}

#[test]
fn a_resume_leaves_alone_another_runs_log_of_the_same_name() {
    let (sandbox, job) = started(COUNT, "1,a\n15,a\n3,a\n", "0,1");
    job.signal(Signal::TERM);
    assert_eq!(job.wait().ok().counts()[2], 1);
    fs::rename(sandbox.path("job.late.jsonl"), sandbox.path("moved")).unwrap();
    let others = sandbox.read("moved").repeat(3);
    sandbox.write("job.late.jsonl", &others);
    resume(&sandbox, "4,a\n");
    assert_eq!(sandbox.read("job.late.jsonl"), others);
    assert!(sandbox.read("job.late.1.jsonl").contains("4,a"));
}

#[test]
fn a_half_read_file_that_is_gone_is_named() {
    let files = "CREATE TABLE f (ts TIMESTAMP(3), k STRING, WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
        SELECT k FROM (SELECT * FROM t UNION ALL SELECT * FROM f) ORDER BY ts";
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "5,a\n6,a\n").write("in/b.csv", "7,b\n8,b\n");
    let mut job = sandbox.write("job.sql", PIPED.to_owned() + files).start(RUN);
    job.send("1,piped\n");
    assert_eq!([job.line(), job.line()], ["k", "piped"]);
    job.signal(Signal::TERM);
    job.wait().ok();
    fs::remove_file(sandbox.path("in/b.csv")).unwrap();
    sandbox.run(RUN).fails_saying(&["in/b.csv", "is gone"]);
}

/// Kills a copy of `in.csv` once a part of it is checkpointed.
fn killed_midway(sandbox: &Sandbox, tables: &str, query: &str) {
    let rows: String = (0..200_000).map(|row| format!("{row}\n")).collect();
    let sql = format!(
        "SET 'execution.checkpointing.interval' = '5ms'; {tables}
         CREATE TABLE t (n INT, pt AS PROCTIME()) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
         {query}"
    );
    // Nothing reads its output, so it cannot end.
    let mut job = sandbox.write("in.csv", rows).write("job.sql", sql).command(RUN).spawn().unwrap();
    let mut output = job.stdout.take().unwrap();
    wait_until("a part is checkpointed", || {
        std::io::Read::read_exact(&mut output, &mut [0; 1024]).unwrap();
        rows_checkpointed(sandbox).is_some_and(|rows| rows > 1000)
    });
    job.kill().unwrap();
    job.wait().unwrap();
}

#[test]
fn an_input_that_was_edited_before_the_place_to_resume_is_refused() {
    let sandbox = Sandbox::new();
    killed_midway(&sandbox, "", "SELECT n FROM t");
    let whole = sandbox.read("in.csv");
    sandbox.write("in.csv", whole.replace("\n900\n", "\n")).run(RUN).fails_saying(&["in.csv was edited"]);
    let resumed = sandbox.write("in.csv", whole).run(RUN).ok();
    assert!(resumed.counts()[0] == 200_000 && resumed.stderr.contains("Resumed from checkpoint"));
}

#[test]
fn a_lookup_table_is_the_same_after_a_crash() {
    let sandbox = Sandbox::new();
    let names = "CREATE TABLE names (n INT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv', 'format' = 'csv');";
    let query = "SELECT t.n, name FROM t JOIN names FOR SYSTEM_TIME AS OF pt ON MOD(t.n, 1) = names.n";
    killed_midway(sandbox.write("names.csv", "0,old\n"), names, query);
    let resumed = sandbox.write("names.csv", "0,new\n").run(RUN).ok();
    assert_eq!(resumed.rows().last(), Some(&"199999,old"));
}
