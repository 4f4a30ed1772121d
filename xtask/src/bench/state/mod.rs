//! The benchmarks of keyed state: past the memory limit, as it grows, in checkpoints, and beside batch engines.

mod increments;
mod key_time;
mod peers;
mod scaling;
mod spilling;
mod telemetry;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::CORES;
use super::contestant::{Contestant, Stdout};
use super::outputs::SUMMARY;
use crate::workspace;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    part: Part,
    /// Only the jobs whose names have this in them
    #[arg(long, global = true, value_name = "TEXT", default_value = "")]
    only: String,
}

#[derive(Subcommand)]
enum Part {
    /// Jobs whose state is ten times `--memory`, against the same jobs with no limit
    Spilling(spilling::Options),
    /// Every operator at n and 10n rows, with one key and many, in order and shuffled, appending and updating
    Scaling,
    /// A checkpoint of 5 GB of state of which 1% has changed, and a resume from it
    Increments,
    /// Keyed operators on string keys, beside DuckDB, Polars and chdb
    Peers,
    /// A window on a million keys, with each key's own time and without
    KeyTime,
}

/// Where jobs are run, and how often.
struct Setting<'a> {
    binary: &'a Path,
    cache: &'a Path,
    scratch: &'a Path,
    only: &'a str,
    rounds: u32,
}

pub fn run(options: &Options, shared: &super::Options, binary: &Path, cache: &Path) -> Result<()> {
    let scratch = workspace::fresh_folder(cache.join("state"))?;
    let setting = Setting { binary, cache, scratch: &scratch, only: &options.only, rounds: shared.runs };
    match &options.part {
        Part::Spilling(own) => spilling::run(own, &setting),
        Part::Scaling => scaling::run(&setting),
        Part::Increments => increments::run(&setting),
        Part::KeyTime => key_time::run(&setting),
        Part::Peers => peers::run(&setting),
    }?;
    Ok(fs::remove_dir_all(&scratch)?)
}

impl Setting<'_> {
    fn job(&self, name: &str, sql: &str, flags: &[&str], stdout: Stdout) -> Result<Contestant> {
        let (_, job) = tempfile::Builder::new().suffix(".sql").tempfile_in(self.scratch)?.keep()?;
        fs::write(&job, sql)?;
        let mut command = Command::new(self.binary);
        command.arg("run").arg(job).args(["--summary", SUMMARY, "--threads", &CORES.to_string()]).args(flags);
        command.env("TMPDIR", self.scratch);
        Contestant::new(name, command, stdout, self.scratch)
    }
}

/// In the units of a sample's peak memory.
fn mebibytes_as_mb(mebibytes: u64) -> f64 {
    (mebibytes << 20) as f64 / 1e6
}
