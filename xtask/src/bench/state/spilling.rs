//! Jobs whose state is ten times their memory, against the same jobs with no limit.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::telemetry::{Cars, Telemetry};
use super::{Setting, mebibytes_as_mb};
use crate::bench::contestant::{Stdout, take_turns};
use crate::bench::figures::{median_ratio, median_seconds, peak_mb, print_table};
use crate::bench::outputs::summary_count;
use crate::process;

const JOBS: [(&str, &str); 4] = [
    (
        "join",
        "SELECT t.id, cars.v, CHAR_LENGTH(t.part) FROM (SELECT *, LEFT(note, 60) AS part FROM t) t JOIN cars ON t.car = cars.car",
    ),
    (
        "keep-last",
        "SELECT car, id, CHAR_LENGTH(note) FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY ts DESC) AS n FROM t) WHERE n = 1",
    ),
    ("GROUP BY", "SELECT car, COUNT(*), SUM(v), CHAR_LENGTH(MAX(note)) FROM t GROUP BY car"),
    (
        "sessions",
        "SELECT car, COUNT(*), CHAR_LENGTH(FIRST_VALUE(note)) FROM t GROUP BY car, SESSION(ts, INTERVAL '1' DAY)",
    ),
];
const ROWS_PER_MEBIBYTE: u64 = 100_000;
const NOTE_BYTES: usize = 200;
const LEAST_SPEED_WITH_SKEW: f64 = 0.5;

#[derive(Args)]
pub struct Options {
    /// The limit. The input grows with it, and takes 13 GB of disk at the default
    #[arg(long, value_name = "N", default_value_t = 256)]
    memory_mb: u64,
}

pub fn run(&Options { memory_mb }: &Options, setting: &Setting) -> Result<()> {
    let (rows, limit) = (memory_mb * ROWS_PER_MEBIBYTE, format!("{memory_mb}MB"));
    let input = |rows, cars| Telemetry { rows, cars, note_bytes: NOTE_BYTES, is_shuffled: false };
    let (mut table, mut faults) = (Vec::new(), Vec::new());
    // Either way, about a third of the rows bring a new key.
    for (spread, cars) in [("skewed", Cars::Skewed(40 * rows)), ("uniform", Cars::Uniform(rows * 3 / 8))] {
        for (job, query) in JOBS {
            let name = format!("{job}, {spread}");
            if !name.contains(setting.only) {
                continue;
            }
            let tables = input(rows, cars).table("t", setting.cache)?
                + &input(rows / 100, Cars::Each(100)).table("cars", setting.cache)?;
            let run = |limit: &str| {
                setting.job(
                    &format!("{name}, {limit}"),
                    &(tables.clone() + query),
                    &["--memory", limit],
                    Stdout::Answer,
                )
            };
            let (mut free, mut limited) = (run("1TB")?, run(&limit)?);
            take_turns(&mut [&mut free, &mut limited], setting.rounds)?;
            process::output(Command::new("cmp").arg(free.answer()).arg(limited.answer()))
                .with_context(|| format!("the answers of {name} differ"))?;
            let gigabytes = |of: &std::path::Path, field| {
                summary_count(of, field).map(|bytes| format!("{:.1}", bytes as f64 / 1e9))
            };
            let (speed, peak) = (median_ratio(&free.samples, &limited.samples), peak_mb(&limited.samples));
            if peak > mebibytes_as_mb(memory_mb) || (spread == "skewed" && speed < LEAST_SPEED_WITH_SKEW) {
                faults.push(name.clone());
            }
            let [free_seconds, limited_seconds] =
                [&free, &limited].map(|run| format!("{:.1}", median_seconds(&run.samples)));
            let (state, spilled) =
                (gigabytes(free.folder(), "/state_bytes")?, gigabytes(limited.folder(), "/spilled_bytes")?);
            let peak = format!("{:.0}", peak / mebibytes_as_mb(1));
            table.push([name, state, free_seconds, limited_seconds, format!("{speed:.2}"), peak, spilled]);
        }
    }
    println!("\n{rows} rows, with no limit and with --memory {limit}. The answers are the same bytes.");
    print_table(
        ["job, keys", "state, GB", "no limit, s", "limited, s", "speed", "peak MB", "spilled, GB"],
        &table,
    );
    ensure!(faults.is_empty(), "over the limit, or under half the speed: {}", faults.join("; "));
    Ok(())
}
