//! Followed files: growth, rotation, resumes and silence.

use std::fs;
use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Finished, Running, Sandbox, wait_until};

const RESUMABLE: &str = "run job.sql --state state";

fn table(path: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t (n BIGINT, ts AS TO_TIMESTAMP_LTZ(n * 1000, 3), WATERMARK FOR ts AS ts) WITH (
           'connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv',
           'source.monitor-interval' = '20ms' {options});"
    )
}

/// A job that prints each row of `path`, and never waits for a silent partition for long.
fn echo(path: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", table(path, ", 'scan.watermark.idle-timeout' = '20ms'") + "SELECT n FROM t;");
    sandbox
}

fn counts(options: &str) -> String {
    table("in", options)
        + "SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
           GROUP BY window_start, window_end;"
}

fn lines(rows: Range<u64>) -> String {
    rows.map(|n| format!("{n}\n")).collect()
}

#[derive(Clone, Copy, Debug)]
enum Rotation {
    Rename,
    CopyTruncate,
}

/// Rotates `in/a.csv` as logrotate does, and starts it again with a header.
fn rotate(sandbox: &Sandbox, how: Rotation) {
    let path = |age: u32| sandbox.path(&format!("in/a.csv.{age}"));
    for age in (1..40).rev().filter(|&age| path(age).exists()) {
        fs::rename(path(age), path(age + 1)).unwrap();
    }
    match how {
        Rotation::Rename => fs::rename(sandbox.path("in/a.csv"), path(1)).unwrap(),
        Rotation::CopyTruncate => drop(fs::copy(sandbox.path("in/a.csv"), path(1)).unwrap()),
    }
    sandbox.write("in/a.csv", "n\n");
}

fn every_rotation() -> impl Iterator<Item = (&'static str, Rotation)> {
    let paths = ["in/a.csv", "in", "in/*.csv", "in/a*"].into_iter();
    paths.flat_map(|path| [(path, Rotation::Rename), (path, Rotation::CopyTruncate)])
}

#[track_caller]
fn expect(job: &mut Running, rows: Range<u64>) {
    for n in rows {
        let line = Some(job.line()).filter(|line| line != "n").unwrap_or_else(|| job.line());
        assert_eq!(line, n.to_string());
    }
}

/// Stops a job that must have nothing more to print.
#[track_caller]
fn stop(job: Running) -> Finished {
    job.signal(Signal::TERM);
    let finished = job.wait().ok();
    assert_eq!(finished.stdout.trim_start_matches("n\n"), "");
    finished
}

#[track_caller]
fn run_for(sandbox: &Sandbox, rows: Range<u64>) -> Finished {
    let mut job = sandbox.start(RESUMABLE);
    expect(&mut job, rows);
    stop(job)
}

#[test]
fn a_half_written_line_waits() {
    let sandbox = echo("a.csv");
    let mut job = sandbox.write("a.csv", "n\n11\n1").start(RESUMABLE);
    expect(&mut job, 11..12);
    sandbox.append("a.csv", "2\n1");
    expect(&mut job, 12..13);
    stop(job);
    sandbox.append("a.csv", "3\n");
    assert_eq!(run_for(&sandbox, 13..14).counts(), [3, 3, 0, 0]);
}

#[test]
fn rotation_under_a_running_job_loses_and_repeats_nothing() {
    for (path, how) in every_rotation() {
        let sandbox = echo(path);
        let mut job = sandbox.write("in/a.csv", "n\n0\n").start("run job.sql");
        expect(&mut job, 0..1);
        for round in 0..12 {
            sandbox.append("in/a.csv", &lines(round * 100 + 1..round * 100 + 101));
            rotate(&sandbox, how);
            // The job is sometimes up to date, and sometimes two rotations behind.
            if round % 3 == 2 {
                expect(&mut job, round * 100 - 199..round * 100 + 101);
            }
        }
        sandbox.append("in/a.csv", "1201\n");
        expect(&mut job, 1201..1202);
        assert_eq!(stop(job).counts(), [1202, 1202, 0, 0], "{path} {how:?}");
    }
}

#[test]
fn rotations_while_the_job_is_down_lose_and_repeat_nothing() {
    for (path, how) in every_rotation() {
        let sandbox = echo(path);
        run_for(sandbox.write("in/a.csv", "n\n0\n1\n"), 0..2);
        for first in [2, 12, 22] {
            sandbox.append("in/a.csv", &lines(first..first + 10));
            rotate(&sandbox, how);
        }
        // This run stops at a file that holds only a header, which fits every other file too.
        run_for(&sandbox, 2..32);
        for first in [32, 42] {
            sandbox.append("in/a.csv", &lines(first..first + 10));
            rotate(&sandbox, how);
        }
        sandbox.append("in/a.csv", "52\n");
        let last = run_for(&sandbox, 32..53);
        assert_eq!(last.counts(), [53, 53, 0, 0], "{path} {how:?}");
        assert!(!last.stderr.contains("warning"), "{}", last.stderr);
    }
}

#[test]
fn a_copy_comes_before_the_original_that_was_renamed_later() {
    let sandbox = echo("in/a.csv");
    sandbox.write("in/a.csv", "n\n0\n");
    run_for(&sandbox, 0..1);
    sandbox.append("in/a.csv", "1\n");
    rotate(&sandbox, Rotation::Rename);
    run_for(&sandbox, 1..2);
    for (row, how) in [("2\n", Rotation::CopyTruncate), ("3\n", Rotation::Rename)] {
        sandbox.append("in/a.csv", row);
        rotate(&sandbox, how);
    }
    run_for(&sandbox, 2..4);
}

#[test]
fn files_rotated_before_the_first_start_and_mere_neighbours_are_not_input() {
    let sandbox = echo("a.csv");
    sandbox.write("a.csv.1", "n\n90\n").write("a-2020-01-01.csv", "n\n91\n").write("a.csv", "n\n0\n");
    run_for(&sandbox, 0..1);
    for (n, day) in [(1, "02"), (2, "03")] {
        fs::rename(sandbox.path("a.csv"), sandbox.path(&format!("a-2020-01-{day}.csv"))).unwrap();
        sandbox.write("a.csv", format!("n\n{n}\n"));
    }
    run_for(sandbox.write("a-2.csv", "n\n92\n").write("b.csv", "n\n93\n"), 1..3);
}

#[test]
fn a_writer_may_go_on_in_the_renamed_file() {
    let sandbox = echo("in/a.csv");
    let mut job = sandbox.write("in/a.csv", "n\n0\n").start("run job.sql");
    expect(&mut job, 0..1);
    fs::rename(sandbox.path("in/a.csv"), sandbox.path("moved")).unwrap();
    sandbox.write("in/a.csv", "").append("moved", "1\n");
    expect(&mut job, 1..2);
    sandbox.append("moved", "2");
    sandbox.append("in/a.csv", "3\n");
    expect(&mut job, 2..4);
    stop(job);
}

#[test]
fn a_copy_is_not_read_again_while_its_original_awaits_truncation() {
    let sandbox = echo("in");
    let mut job = sandbox.write("in/a.csv", "n\n0\n").start("run job.sql");
    expect(&mut job, 0..1);
    fs::copy(sandbox.path("in/a.csv"), sandbox.path("in/a.csv.1")).unwrap();
    // Once this file has been read, a scan has seen the copy.
    sandbox.write("in/b.csv", "n\n1\n");
    expect(&mut job, 1..2);
    sandbox.append("in/a.csv", "2\n");
    expect(&mut job, 2..3);
    sandbox.write("in/a.csv", "n\n3\n");
    expect(&mut job, 3..4);
    assert_eq!(stop(job).counts(), [4, 4, 0, 0]);
}

#[test]
fn other_content_under_the_same_inode_and_header_is_a_new_file() {
    let sandbox = echo("in");
    run_for(sandbox.write("in/a.csv", "n\n10\n"), 10..11);
    let resumed = run_for(sandbox.write("in/a.csv", "n\n11\n12\n"), 11..13);
    assert!(resumed.stderr.contains("in/a.csv is gone or was overwritten"), "{}", resumed.stderr);
}

#[test]
fn a_deleted_file_ends_its_partition_once_read() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", counts(", 'scan.watermark.idle-timeout' = '0'"));
    let mut job = sandbox.write("in/a.csv", "1\n11\n").write("in/b.csv", "2\n31\n").start(RESUMABLE);
    assert_eq!([job.line(), job.line()], ["n", "2"]);
    sandbox.append("in/a.csv", "12\n13");
    fs::remove_file(sandbox.path("in/a.csv")).unwrap();
    assert_eq!(job.line(), "3");
    stop(job);

    let mut job = sandbox.write("in/a.csv", "32\n41\n").start(RESUMABLE);
    sandbox.append("in/b.csv", "42\n");
    assert_eq!(job.line(), "n");
    assert_eq!(job.line(), "2");
    assert!(!stop(job).stderr.contains("warning"));
}

#[test]
fn a_file_that_the_checkpoint_needs_and_that_is_gone_is_named() {
    let sandbox = Sandbox::new();
    let job = |options: &str| table("in", options) + "SELECT n FROM t LIMIT 100;";
    // The rest of b waits behind a, which is silent.
    sandbox.write("job.sql", job("")).write("in/a.csv", "0\n").write("in/b.csv", "1\n2\n3\n");
    run_for(&sandbox, 0..2);
    fs::remove_file(sandbox.path("in/b.csv")).unwrap();
    sandbox.run(RESUMABLE).fails_saying(&["in/b.csv is gone", "4 bytes", "source.ignore-missing-files"]);

    let mut job = sandbox.write("job.sql", job(", 'source.ignore-missing-files' = 'true'")).start(RESUMABLE);
    job.wait_until_it_says("going on without it");
    sandbox.append("in/a.csv", "4\n5\n");
    expect(&mut job, 4..6);
}

#[test]
fn kills_between_rotations_leave_the_output_of_an_unbroken_run() {
    let sandbox = Sandbox::new();
    let sink = "SET 'execution.checkpointing.interval' = '20ms';
        CREATE TABLE o (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
        INSERT INTO o SELECT n FROM t;";
    sandbox.write("job.sql", table("in/a.csv", "") + sink).write("in/a.csv", "n\n0\n");
    for round in 0..8 {
        let (_killed_on_drop, first) = (sandbox.start(RESUMABLE), round * 1000 + 1);
        wait_until("it has caught up", || sandbox.published("out").lines().count() as u64 >= first);
        sandbox.append("in/a.csv", &lines(first..first + 500));
        rotate(&sandbox, if round % 3 == 0 { Rotation::Rename } else { Rotation::CopyTruncate });
        sandbox.append("in/a.csv", &lines(first + 500..first + 1000));
        std::thread::sleep(Duration::from_millis(round * 20));
    }
    let _job = sandbox.start(RESUMABLE);
    wait_until("the last row is out", || sandbox.published("out").ends_with("8000\n"));
    assert_eq!(sandbox.published("out"), lines(0..8001));
}

#[test]
fn a_missing_path_fails_at_the_first_start() {
    echo("typo.csv").run("run job.sql").fails_saying(&["typo.csv"]);
}

#[test]
fn a_silent_partition_stops_holding_back_a_window_and_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", counts(", 'scan.watermark.idle-timeout' = '200ms'"));
    let mut job = sandbox.write("in/0.csv", "1\n11\n").write("in/1.csv", "").start(RESUMABLE);
    assert_eq!([job.line(), job.line()], ["n", "1"]);
    let summary = stop(job).summary;
    let idle = summary["tables"][0]["idle_partitions"].as_array().unwrap();
    assert!(idle.contains(&"in/1.csv".into()), "{summary}");
}

#[test]
fn a_blocked_sink_is_not_silence() {
    const BACKLOG: usize = 1_000_000;
    let sandbox = Sandbox::new();
    let query = "SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND))
        GROUP BY window_start, window_end;";
    // The backlog fills the pipe and every queue, so the job stands still with rows of 1.csv unread.
    sandbox.write("job.sql", table("in", ", 'scan.watermark.idle-timeout' = '100ms'") + query);
    sandbox.write("in/0.csv", "9000000\n").write("in/1.csv", lines(0..BACKLOG as u64));
    let mut child = sandbox.command("run job.sql").spawn().unwrap();
    let (mut stdout, mut printed) = (child.stdout.take().unwrap(), vec![0; 2 + 2 * BACKLOG]);
    let mut read = |part: &mut [u8]| stdout.read_exact(part).is_ok();
    let began = read(&mut printed[..2]);
    std::thread::sleep(Duration::from_secs(1));
    let is_complete = began && read(&mut printed[2..]);
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(child.wait().unwrap().success() && is_complete);
    assert!(printed[2..] == *"1\n".repeat(BACKLOG).as_bytes());
    let summary: serde_json::Value = serde_json::from_str(&sandbox.read("summary.json")).unwrap();
    assert_eq!((&summary["rows_in"], &summary["late"]), (&(BACKLOG + 1).into(), &0.into()));
}

#[test]
fn time_runs_on_in_silence_only_when_asked_to() {
    let sandbox = Sandbox::new();
    let idle = ", 'scan.watermark.idle-timeout' = '20ms'";
    sandbox.write("job.sql", counts(&format!("{idle}, 'scan.watermark.advance-when-idle' = 'true'")));
    let mut job = sandbox.write("in/a.csv", "8\n9\n").start("run job.sql");
    assert_eq!([job.line(), job.line()], ["n", "2"]);
    stop(job);

    let mut job = sandbox.write("job.sql", counts(idle)).start("run job.sql");
    std::thread::sleep(Duration::from_millis(1500));
    sandbox.append("in/a.csv", "9\n10\n");
    assert_eq!([job.line(), job.line()], ["n", "3"]);
}

#[test]
fn rows_that_rotation_compressed_before_they_were_read_stop_a_resume_until_they_are_unpacked() {
    let gzip = |sandbox: &Sandbox, flags: &str, name: &str| {
        assert!(
            std::process::Command::new("gzip").arg(flags).arg(sandbox.path(name)).status().unwrap().success()
        );
    };
    let rotate = |sandbox: &Sandbox, to: &str, next: &str| {
        fs::rename(sandbox.path("a.csv"), sandbox.path(to)).unwrap();
        gzip(sandbox, "-1", to);
        sandbox.write("a.csv", next);
    };
    let sandbox = echo("a.csv");
    run_for(sandbox.write("a.csv", "n\n0\n"), 0..1);
    rotate(&sandbox, "a.csv-20240101", "n\n1\n");
    run_for(&sandbox, 1..2);

    sandbox.append("a.csv", "2\n");
    rotate(&sandbox, "a.csv-20240102", "n\n3\n");
    rotate(&sandbox, "a.csv-20240103", "n\n4\n");
    for name in ["a.csv-20240103.gz", "a.csv-20240102.gz"] {
        sandbox.run(RESUMABLE).fails_saying(&[".gz was compressed before all of it had been read"]);
        gzip(&sandbox, "-d", name);
    }
    run_for(&sandbox, 2..5);
}
