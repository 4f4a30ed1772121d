//! The state folders of Kafka jobs in `tests/checkpoints`. Each test first makes the topics as the job left them.

use std::process::Command;

use rustix::process::Signal;

use super::topic::{Topic, address};
use crate::harness::{Running, Sandbox, repository, wait_until};
use crate::services::KAFKA;

fn resume(sandbox: &Sandbox, job: &str, flags: &str) -> Running {
    let kept = repository().join("crates/plimsoll/tests/checkpoints").join(job);
    let paths = [kept.join("job.sql"), kept.join("format-1/state"), sandbox.path(".")];
    assert!(Command::new("cp").arg("-r").args(paths).status().unwrap().success());
    sandbox
        .spawn(sandbox.command(&format!("run job.sql --state state {flags}")).env("KAFKA_BROKER", address()))
}

/// A checkpoint holds its topics' names, so an earlier run has used them.
fn fresh_topic(name: &str, partitions: i32) -> Topic {
    let old = Topic { name: name.into() };
    if old.exists() {
        old.delete();
    }
    Topic::create(old.name, partitions, &[])
}

#[test]
fn offsets_and_the_unsent_rows_of_both_sinks_resume_from_format_1() {
    let _broker = KAFKA.share();
    let long = "x".repeat(1000);
    let (passes, copies, totals) =
        (fresh_topic("kept-passes", 2), fresh_topic("kept-copies", 1), fresh_topic("kept-totals", 1));
    passes.load(0, &format!("a,1\nb,2\na,4\n{long},5\n")).load(1, "c,3\n");
    copies.load(0, "a,1\nb,2\nc,3\n").commit_for_group("plimsoll-a6a28f2ac641386d-e2b28f75", 3);
    totals
        .load_with(0, &["-K:"], "a:a,1\nb:b,2\nc:c,3\n")
        .commit_for_group("plimsoll-a6a28f2ac641386d-77bf54ea", 3);

    passes.load(0, "a,10\n");
    let sandbox = Sandbox::new();
    let job = resume(&sandbox, "kafka", "");
    wait_until("the new row is out", || copies.read().len() >= 6);
    passes.load(1, "c,20\n");
    wait_until("the last row is out", || copies.read().len() >= 7);
    job.signal(Signal::TERM);
    assert_eq!(job.wait().ok().counts(), [7, 14, 0, 0]);
    let short = |messages: Vec<String>| messages.join(" ").replace(&long, "x");
    assert_eq!(short(copies.read()), "a,1 b,2 c,3 a,4 x,5 a,10 c,20");
    assert_eq!(short(totals.read_as("%k:%s")), "a:a,1 b:b,2 c:c,3 a:a,5 x:x,5 a:a,15 c:c,23");
}

#[test]
fn a_bounded_read_resumes_from_format_1_and_keeps_its_extent() {
    let _broker = KAFKA.share();
    let seconds = fresh_topic("kept-seconds", 2);
    seconds.load(0, "5\n1\nbad\n").load(1, "9\n3\n0\n");
    seconds.load(0, "2\n").load(1, "4\n");
    let sandbox = Sandbox::new();
    let run = resume(&sandbox, "kafka-bounded", "--exact").finish().ok();
    let rows: String = run.stdout.lines().filter(|&line| line != "s").collect();
    assert_eq!((rows.as_str(), &run.counts()[1..]), ("01359", [5, 0, 1].as_slice()));
}
