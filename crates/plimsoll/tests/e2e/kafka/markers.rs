//! An exactly-once sink whose marker Kafka has forgotten.

use std::path::PathBuf;
use std::process::Command;

use super::topic::{BOUNDED, Topic, delete_group};
use crate::harness::Sandbox;
use crate::services::KAFKA;

const RUN: &str = "run job.sql --state state";

/// A job that has failed with all its rows unsent.
struct Failed {
    sandbox: Sandbox,
    to: Topic,
    rows: Vec<String>,
}

impl Failed {
    fn new() -> Self {
        let (sandbox, from, to) = (Sandbox::new(), Topic::new(1), Topic::new(1));
        let rows = vec!["x".repeat(2000), "b".into(), "c".into()];
        from.load(0, &(rows.join("\n") + "\n"));
        let job = |more| {
            from.table("a", "k STRING", BOUNDED)
                + &to.table("b", "k STRING", more)
                + "INSERT INTO b SELECT k FROM a;"
        };
        sandbox.write("job.sql", job(", 'properties.max.request.size' = '1000'"));
        sandbox.run(RUN).fails_saying(&["too large"]);
        sandbox.write("job.sql", job(""));
        Self { sandbox, to, rows }
    }

    fn sink_folder(&self) -> PathBuf {
        let folders =
            std::fs::read_dir(self.sandbox.path("state")).unwrap().map(|entry| entry.unwrap().path());
        folders.into_iter().find(|path| path.to_string_lossy().contains("kafka-sink-")).unwrap()
    }

    /// As Kafka does after `offsets.retention.minutes`.
    fn expire_marker(&self) {
        let mut search = Command::new("grep");
        let found = search
            .args(["-rhaoE", "plimsoll-[0-9a-f]{16}-[0-9a-f]{8}"])
            .arg(self.sandbox.path("state"))
            .output();
        delete_group(String::from_utf8(found.unwrap().stdout).unwrap().lines().next().unwrap());
    }

    /// As if the job had died just after its commit.
    fn send_and_forget(&self) {
        let paths = ["state", "copy"].map(|name| self.sandbox.path(name));
        assert!(Command::new("cp").arg("-r").args(paths).status().unwrap().success());
        self.sandbox.run("run job.sql --state copy").ok();
    }
}

#[test]
fn rows_that_may_have_arrived_are_not_sent_again_without_the_users_word() {
    let _broker = KAFKA.share();
    let job = Failed::new();
    job.send_and_forget();
    job.expire_marker();
    job.sandbox.run(RUN).fails_saying(&["marker has expired", "last 3 rows", "`xxx", "arrived"]);
    std::fs::write(job.sink_folder().join("arrived"), "4\n").unwrap();
    job.sandbox.run(RUN).fails_saying(&["from 0 to 3"]);
    std::fs::write(job.sink_folder().join("arrived"), "3\n").unwrap();
    job.sandbox.run(RUN).ok();
    assert!(job.to.read() == job.rows && !job.sink_folder().join("arrived").exists());
}

#[test]
fn a_trimmed_topic_does_not_prove_that_the_rows_never_arrived() {
    let _broker = KAFKA.share();
    let job = Failed::new();
    job.send_and_forget();
    job.to.delete_before(3);
    job.expire_marker();
    job.sandbox.run(RUN).fails_saying(&["marker has expired"]);
    assert!(job.to.read().is_empty());
    std::fs::write(job.sink_folder().join("arrived"), "1").unwrap();
    job.sandbox.run(RUN).ok();
    assert_eq!(job.to.read(), ["b", "c"]);
}

#[test]
fn rows_that_a_whole_topic_lacks_are_sent() {
    let _broker = KAFKA.share();
    let job = Failed::new();
    job.to.load(0, "another's\n");
    job.expire_marker();
    job.sandbox.run(RUN).ok();
    assert!(job.to.read()[1..] == job.rows);
}

#[test]
fn a_crash_before_the_first_commit_leaves_no_doubt() {
    let _broker = KAFKA.share();
    let job = Failed::new();
    job.to.load(0, "another's\n").delete_before(1);
    job.sandbox.run(RUN).ok();
    assert!(job.to.read() == job.rows);
}

#[test]
fn an_expired_marker_is_harmless_once_the_rows_are_noted_as_sent() {
    let _broker = KAFKA.share();
    let job = Failed::new();
    job.sandbox.run(RUN).ok();
    job.expire_marker();
    job.sandbox.run(RUN).ok();
    assert!(job.to.read() == job.rows);
}
