//! State folders of format 1 that hold what a sink or a source keeps for a service.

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
