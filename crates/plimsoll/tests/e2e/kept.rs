//! State folders of format 1 that hold what a sink or a source keeps for a service.

use std::net::TcpListener;
use std::process::Command;

use crate::harness::{Running, Sandbox, repository};

/// A copy of a job in `tests/checkpoints`, with its state. Its `job.sql` says how it was stopped.
pub fn copy_of(job: &str) -> Sandbox {
    let (sandbox, kept) = (Sandbox::new(), repository().join("crates/plimsoll/tests/checkpoints").join(job));
    let files = ["job.sql", "format-1/state"].map(|name| kept.join(name));
    assert!(Command::new("cp").arg("-r").args(files).arg(sandbox.path(".")).status().unwrap().success());
    sandbox
}

pub fn resume(sandbox: &Sandbox, url: &str) -> Running {
    sandbox.spawn(sandbox.command("run job.sql --state state").env("URL", url))
}

#[test]
fn a_kafka_sink_with_unsent_rows_may_not_change_its_topic() {
    // It is bound, so that no other program has the port, and never answers.
    let (sandbox, broker) = (copy_of("kafka"), TcpListener::bind("127.0.0.1:0").unwrap());
    let job =
        sandbox.read("job.sql").replace("${KAFKA_BROKER}", "${URL}").replace("kept-copies", "elsewhere");
    let resumed = resume(sandbox.write("job.sql", job), &broker.local_addr().unwrap().to_string());
    resumed.finish().fails_saying(&["Kafka topic kept-copies", "2 rows to send"]);
}
