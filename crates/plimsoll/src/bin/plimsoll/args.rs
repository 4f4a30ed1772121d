//! The command line.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use plimsoll::internal::MAX_THREADS;
use plimsoll_connectors::{parse_duration, parse_share, parse_size};
use plimsoll_engine::{Options, Tuning};

use crate::job_args::JobArgs;

/// A stream processor that sets its own watermark and its own parallelism.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How to write to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 900)]
    pub log_format: crate::console::LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a Flink SQL job
    Run(RunArgs),
    /// Type SQL at a prompt. Ctrl-C ends a query, and Ctrl-D the prompt
    Sql(crate::prompt::SqlArgs),
    /// Put CSV, JSON lines or a log in event-time order, byte for byte as they came
    #[command(
        after_help = "Regular files are sorted exactly, unless --late-rate, --delay, --min-wait, --max-wait or --arrival is given.\n\n\
                            Example: tail -f app.jsonl | plimsoll sort --time ts"
    )]
    Sort(SortArgs),
    /// Show how long to wait: what each watermark policy would have cost on a recorded stream
    #[command(after_help = "Example: plimsoll tune events.csv --time ts --arrival received --key device")]
    Tune(crate::tune::TuneArgs),
    /// Print a CREATE TABLE for a file, to start a job from
    Infer(crate::infer::InferArgs),
    /// Show a job's regions, pipelines, replicas and predicted throughput
    Explain(ExplainArgs),
    /// Scale a Flink job's threads, processes and nodes to its load
    Autoscale(Box<crate::autoscale::AutoscaleArgs>),
    /// Calibrate and use the model of time against replicas and network delay
    #[command(subcommand)]
    Model(crate::model::ModelCommand),
    /// Choose a node for each operator, among distant and unequal ones
    Place(crate::place::PlaceArgs),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// Keep checkpoints here, and resume from them
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Look ahead in the input, so that no row is late
    #[arg(long)]
    pub exact: bool,
    /// The most memory that the process may take, from 64MB. State beyond it goes to disk [default: half of what the
    /// machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<usize>,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub flink: crate::run_on_flink::FlinkArgs,
    #[command(flatten)]
    pub spelling: crate::input::SpellingArgs,
}

#[derive(Args)]
pub struct SortArgs {
    /// Files, folders or globs. With none, or with `-`, standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The share of rows that may be late, as 0.1% or 0.001 [default: 0.1%]
    #[arg(long, value_name = "RATE", value_parser = parse_share, group = "policy")]
    pub late_rate: Option<f64>,
    /// Wait this long for every row, as 5s or 250ms
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, group = "policy")]
    pub delay: Option<Duration>,
    /// Leave no row late. A pipe is then read to its end first
    #[arg(long, group = "policy")]
    pub exact: bool,
    /// The column that names each row's sender, so that the watermark waits for just those that are missing
    #[arg(long, value_name = "COL", conflicts_with_all = ["delay", "exact"])]
    pub key: Option<String>,
    /// Order each key's rows alone, so that none waits for another key
    #[arg(long, requires = "key")]
    pub per_key: bool,
    /// Never wait less than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["delay", "exact"])]
    pub min_wait: Option<Duration>,
    /// Never wait more than this, even if more rows are then late
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["delay", "exact"])]
    pub max_wait: Option<Duration>,
    /// Once a pipe has been silent this long, let the silence count towards the wait; 0 is never [default: 1min]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub idle_timeout: Option<Duration>,
    /// Spill to the temporary folder beyond this [default: 48MB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<usize>,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub input: crate::input::InputArgs,
}

#[derive(Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// Measure the costs, by running the job for up to two seconds with nothing written
    #[arg(long)]
    pub analyze: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub tuning: TuningArgs,
}

#[derive(Args)]
pub struct TuningArgs {
    /// The most cores to keep busy [default: all]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    threads: Option<NonZero<usize>>,
    /// Pin the layout: one that `explain` prints, or `single` for one pipeline and one replica in each region
    #[arg(long, default_value = "auto")]
    layout: Tuning,
}

impl TuningArgs {
    pub fn apply(&self, options: &mut Options) {
        options.threads = self.threads.unwrap_or(options.threads);
        options.tuning = self.layout.clone();
    }
}

#[derive(Args)]
pub struct CommonArgs {
    #[command(flatten)]
    pub tuning: TuningArgs,
    /// Log late rows here. If it is in use, the next free name is taken
    #[arg(long, value_name = "FILE")]
    pub late: Option<PathBuf>,
    /// Log rejected rows here. If it is in use, the next free name is taken
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Fail at the first rejected row
    #[arg(long)]
    pub strict: bool,
    /// Write the closing summary here, as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    #[command(flatten)]
    pub ui: crate::ui::UiArgs,
}

fn parse_memory(text: &str) -> Result<usize, String> {
    plimsoll::internal::checked_memory(parse_size(text)?)
}

fn parse_threads(text: &str) -> Result<NonZero<usize>, String> {
    let threads = text.parse().ok().filter(|threads: &NonZero<usize>| threads.get() <= MAX_THREADS);
    threads.ok_or_else(|| format!("expected a number from 1 to {MAX_THREADS}"))
}
