//! `cargo xtask bench`: the options and the setting that all benchmarks share.

mod all;
mod batch;
mod checkpoints;
mod contestant;
pub mod figures;
mod flink_recovery;
mod kafka;
mod latency;
mod nexmark;
pub mod outputs;
mod passage;
mod placement;
mod recovery;
pub mod running;
mod scoreboard;
mod sites;
mod state;
mod trace;
mod ui;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, value_parser};

use self::trace::Shape;
use crate::workspace;

/// What each program is given where it races another.
const CORES: usize = 2;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Measure this binary instead of building one
    #[arg(long, global = true, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Rows in the generated trace, which spans ten minutes of event time. Slower work takes a share of them
    #[arg(long, global = true, value_name = "N", default_value_t = 20_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    rows: u64,
    /// Turns that each program takes
    #[arg(long, global = true, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Leave out the stream ten times as long, which takes 3.2 GB of disk at the default size
    #[arg(long, global = true)]
    skip_long: bool,
    /// Leave out Flink
    #[arg(long, global = true)]
    skip_flink: bool,
    /// From file to file, measure only these shapes: the rows, their format and the count of keys
    #[arg(long, global = true, value_name = "SHAPE,...", value_delimiter = ',')]
    shapes: Vec<Shape>,
    #[command(flatten)]
    nexmark: nexmark::Options,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Windows and sorting from file to file, beside DuckDB, GNU sort and Flink, and on one thread
    Batch,
    /// What the adaptive watermark costs against a fixed delay
    Watermarks,
    /// Time and memory on a stream ten times as long
    Growth,
    /// A job on ten rows, from start to end
    TenRows,
    /// Rows per CPU-second from Kafka to Kafka, exactly once, beside Flink
    Kafka,
    /// What a checkpoint every second costs in throughput
    Checkpoints(checkpoints::Options),
    /// How soon a row leaves a live sort once the watermark has passed it
    Latency(latency::Options),
    /// Nexmark's queries, beside Flink
    Nexmark,
    /// Each placement method's gap and time, against the HiGHS solver
    Placement(placement::Options),
    /// The connected-car job through a kill, an outage and the replay
    Recovery(recovery::Options),
    /// The same on Flink and Kafka, through the kill of a TaskManager and ten rescales
    FlinkRecovery(flink_recovery::Options),
    /// Placements and the performance model on Flink, at three sites with delay between them
    Sites(sites::Options),
    /// Keyed state: past the memory limit, as it grows, in checkpoints, and beside batch engines
    State(state::Options),
    /// What serving the live page costs in throughput
    Ui(ui::Options),
}

pub fn run(options: &Options) -> Result<()> {
    let binary = || workspace::given_or_built_binary(options.binary.as_deref());
    let folder = workspace::root().join("target/bench");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let Some(benchmark) = &options.benchmark else { return all::run(options, &binary()?, &folder) };
    let part = |measure: all::Part| {
        measure(options, &binary()?, &folder).map(|findings| scoreboard::print_measured(&findings))
    };
    match benchmark {
        Benchmark::Batch => part(batch::peers::measure),
        Benchmark::Watermarks => part(batch::watermarks::measure),
        Benchmark::Growth => part(batch::growth::measure),
        Benchmark::TenRows => part(batch::ten_rows::measure),
        Benchmark::Kafka => part(kafka::measure),
        Benchmark::Checkpoints(own) => checkpoints::run(own, options, &binary()?, &folder),
        Benchmark::Latency(own) => latency::run(own, &binary()?, &folder),
        Benchmark::Nexmark => nexmark::run(options, &binary()?, &folder),
        Benchmark::Recovery(own) => recovery::run(own, &binary()?, &folder),
        Benchmark::FlinkRecovery(own) => flink_recovery::run(own, &folder),
        Benchmark::Sites(own) => sites::run(own, &binary()?, &folder),
        Benchmark::State(own) => state::run(own, options, &binary()?, &folder),
        Benchmark::Ui(own) => ui::run(own, options, &binary()?, &folder),
        Benchmark::Placement(own) => placement::run(own, &binary()?, &folder),
    }
}
