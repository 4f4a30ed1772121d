//! The Nexmark benchmark: its input, its queries, and digests of their answers.

mod digest;
mod input;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::digest::Digest;
pub use self::input::Input;

/// Flink refuses the first, and the rows of the second depend on the clock.
const UNANSWERED: [u32; 2] = [6, 12];

/// The folder in the input's that a query may write its results to.
const RESULTS: &str = "results";

/// The input to which Flink's answers are recorded.
pub const SAMPLE: Input = Input { events: 30_000, events_per_second: 150, files: 1 };

/// The queries whose rows can be compared with Flink's.
pub fn answered() -> impl Iterator<Item = u32> {
    (0..=22).filter(|query| !UNANSWERED.contains(query))
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/nexmark")
}

/// Flink's digests for [`SAMPLE`], a line for each query.
pub fn recording() -> PathBuf {
    folder().join("flink-answers.txt")
}

pub fn recorded(query: u32) -> Result<String> {
    let (recording, name) = (fs::read_to_string(recording())?, format!("q{query}: "));
    let digest = recording.lines().find_map(|line| line.strip_prefix(&name));
    digest.map(String::from).with_context(|| format!("no answer to q{query} is recorded"))
}

/// The job that puts a query to the files in `input`.
pub fn job(query: u32, input: &Path) -> Result<String> {
    let read =
        |name: &str| fs::read_to_string(folder().join(name)).with_context(|| format!("cannot read {name}"));
    let text = read("tables.sql")? + &read(&format!("q{query}.sql"))?;
    Ok(text.replace("${NEXMARK}", &input.display().to_string().replace('\'', "''")))
}

/// The same job, with its results printed if they were discarded.
pub fn printing(job: &str) -> String {
    job.replace("'blackhole'", "'print'")
}

pub fn remove_results(input: &Path) -> Result<()> {
    let results = input.join(RESULTS);
    if results.exists() {
        fs::remove_dir_all(results)?;
    }
    Ok(())
}
