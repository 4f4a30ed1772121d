//! `plimsoll tune`: what each watermark policy would have cost on a recorded stream.

mod advice;
mod clocks;
mod files;
mod findings;
mod keys;
mod page;
mod replay;
mod text;
mod trace;
mod wording;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll_connectors::files::Location;
use plimsoll_connectors::{parse_duration, parse_share};

use self::findings::Findings;
use self::replay::Replay;
use self::trace::Trace;
use self::wording::Account;
use crate::console;
use crate::failure::Failure;
use crate::input::{InputArgs, refuse_writing_over};

#[derive(Args)]
pub struct TuneArgs {
    /// CSV, JSON lines, Parquet or a log, in the order in which the rows arrived; or a folder or a glob of them.
    /// `-` is standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The column that names each row's device, to find wrong clocks, the causes of late rows, and what time by key would gain
    #[arg(long, value_name = "COL")]
    key: Option<String>,
    /// The share of rows that may be late, as 0.1% or 0.001
    #[arg(long, value_name = "RATE", value_parser = parse_share, default_value = "0.1%")]
    late_rate: f64,
    /// Also try this fixed delay, such as the one in use today. It may be given more than once
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Vec<Duration>,
    /// Also write the report here as one page, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
}

pub fn tune(args: &TuneArgs) -> Result<(), Failure> {
    let input = Location::new(args.file.clone(), Path::new(""));
    let read = if input.is_pipe() { vec![PathBuf::from("/dev/stdin")] } else { input.files()? };
    args.html
        .iter()
        .try_for_each(|html| refuse_writing_over(html, "--html", read.iter().map(AsRef::as_ref)))?;
    let trace = Trace::read(input, args)?;
    let replay = Replay::new(&trace, args.late_rate);
    let findings = Findings::new(&replay, args);
    args.html.iter().try_for_each(|html| page::write(html, &replay, &findings))?;
    console::print(&match args.json {
        true => format!("{:#}\n", serde_json::json!(findings)),
        false => text::render(&Account::new(&findings)),
    })
}

/// The value that at most `1 - share` of `sorted` exceed. It must not be empty.
fn quantile(sorted: &[i64], share: f64) -> i64 {
    sorted[((share * sorted.len() as f64).ceil() as usize).clamp(1, sorted.len()) - 1]
}

fn sorted(values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut values: Vec<i64> = values.into_iter().collect();
    values.sort_unstable();
    values
}
