//! What the tests and benchmarks share: real Flink clusters, on loopback or on hosts that are network
//! namespaces; Nexmark's input and queries; and the SQL cases that Flink answers too.

pub mod differential;
pub mod flink;
mod line;
mod network;
pub mod nexmark;

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub use self::line::Line;
pub use self::network::{Host, Network};

const WAIT_LIMIT: Duration = Duration::from_secs(240);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where servers are installed. `PLIMSOLL_DOWNLOADS` names a folder for several checkouts to share.
pub fn downloads() -> PathBuf {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target").join("services");
    env::var_os("PLIMSOLL_DOWNLOADS").map_or_else(own, PathBuf::from)
}

/// Polls until `probe` gives something, for a few minutes at most.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        if let Some(found) = probe()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(POLL_INTERVAL);
    }
}

/// Below the ports of the shared services and of outgoing connections, so that none takes it while Java starts.
pub fn free_port() -> Result<u16> {
    let mut candidates =
        (0..1000).map(|attempt| 10_000 + (RandomState::new().hash_one(attempt) % 10_000) as u16);
    candidates.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).context("no port is free")
}

/// A process that is killed when this is dropped.
struct Owned(Child);

impl Drop for Owned {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    let [said, complaint] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} failed ({}):\n{said}{complaint}", output.status);
    Ok(())
}
