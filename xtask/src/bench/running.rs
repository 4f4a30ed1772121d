//! A process that runs beside the benchmark, and does not outlive it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Dropping it kills the process with SIGKILL.
pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    /// The process works in `folder`, and its standard error goes to a file there.
    pub fn start(command: &mut Command, folder: &Path) -> Result<Self> {
        let log = folder.join("stderr.txt");
        let child = command.current_dir(folder).stderr(File::create(&log)?).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot run {}", command.get_program().display()))?,
            log,
        })
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => {
                bail!("the job ended early ({status}): {}", fs::read_to_string(&self.log)?.trim())
            }
            None => Ok(()),
        }
    }

    /// Its standard error so far.
    pub fn said(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    /// One of those that a job with `--ui` serves.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let said = self.said()?;
        let url = said
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .context("the job serves no page")?;
        let metrics = ureq::get(format!("{url}metrics")).call()?.body_mut().read_to_string()?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("plimsoll_{name} ")));
        Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
    }

    /// The highest resident memory so far.
    pub fn peak_mb(&mut self) -> Result<f64> {
        self.status_mb("VmHWM:")
    }

    pub fn resident_mb(&mut self) -> Result<f64> {
        self.status_mb("VmRSS:")
    }

    fn status_mb(&mut self, label: &str) -> Result<f64> {
        self.ensure_alive()?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        Ok(kib.context("the kernel gives no figure for memory")?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Asks the process to stop, and waits for that.
    pub fn stop(self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        self.wait()
    }

    pub fn wait(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "the job failed ({status}): {}", fs::read_to_string(&self.log)?.trim());
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
