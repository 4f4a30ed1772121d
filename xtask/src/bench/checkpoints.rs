//! The checkpoint benchmark: what a checkpoint every second costs a keyed window job, from file to file.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use super::contestant::{Contestant, Stdout, take_turns};
use super::figures::{median_ratio, median_seconds, peak_mb, print_table};
use super::outputs::{SUMMARY, committed, summary_count};
use super::trace::Trace;

const TARGET_COST: f64 = 0.05;
/// One at the start, one at the end, and at least two while rows flow.
const LEAST_CHECKPOINTS: u64 = 4;

#[derive(Args)]
pub struct Options {
    /// How many times longer than `--rows` the stream with 1,000 keys is. A million keys are slower, and
    /// take a third as many
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = value_parser!(u64).range(1..=100))]
    lengthen: u64,
}

struct Work {
    name: &'static str,
    key: &'static str,
    window: &'static str,
    trace: Trace,
}

pub fn run(options: &Options, shared: &super::Options, binary: &Path, cache: &Path) -> Result<()> {
    let trace = Trace::new(shared.rows);
    let few = Work {
        name: "1,000",
        key: "`key`",
        window: "'10' SECOND",
        trace: trace.lengthened(options.lengthen),
    };
    // One window holds the whole trace, so every key stays in the state to the end.
    let many = Work {
        name: "1,000,000",
        key: "`key` * 1000 + MOD(event_ms, 1000)",
        window: "'1' DAY",
        trace: trace.lengthened(options.lengthen.div_ceil(3)),
    };
    let (cost, few_row) = few.race(shared.runs, binary, cache).context("with 1,000 keys")?;
    let (_, many_row) = many.race(shared.runs, binary, cache).context("with a million keys")?;

    println!(
        "\nA checkpoint every second against none: medians of {} rounds. The answers agree.",
        shared.runs
    );
    print_table(
        ["keys", "rows", "no state", "with checkpoints", "cost", "checkpoints", "state", "peak memory"],
        &[few_row, many_row],
    );
    ensure!(
        cost < TARGET_COST,
        "checkpoints cost {:.1}% with 1,000 keys; the target is under {}%",
        cost * 100.0,
        TARGET_COST * 100.0
    );
    Ok(())
}

impl Work {
    /// The share of throughput that checkpoints cost, and the row of the table.
    fn race(&self, rounds: u32, binary: &Path, cache: &Path) -> Result<(f64, [String; 8])> {
        let input = self.trace.file_in(cache)?;
        let scratch = tempfile::tempdir_in(cache)?;
        let contestant = |keeps_state| self.contestant(binary, &input, scratch.path(), keeps_state);
        let (mut plain, mut durable) = (contestant(false)?, contestant(true)?);
        take_turns(&mut [&mut plain, &mut durable], rounds)?;

        let answer = counts(&plain)?;
        ensure!(!answer.is_empty() && answer == counts(&durable)?, "the answers are empty or differ");
        let rows_in = summary_count(durable.folder(), "/rows_in")?;
        ensure!(rows_in == self.trace.rows, "the job read {rows_in} rows of {}", self.trace.rows);
        let checkpoints = summary_count(durable.folder(), "/checkpoints")?;
        ensure!(
            checkpoints >= LEAST_CHECKPOINTS,
            "the run was too short, with {checkpoints} checkpoints; raise --rows or --lengthen"
        );

        let cost = 1.0 - median_ratio(&plain.samples, &durable.samples);
        let speed =
            |of: &Contestant| format!("{:.1} M rows/s", rows_in as f64 / median_seconds(&of.samples) / 1e6);
        let row = [
            self.name.into(),
            rows_in.to_string(),
            speed(&plain),
            speed(&durable),
            format!("{:.1}%", cost * 100.0),
            checkpoints.to_string(),
            format!("{:.1} MB", summary_count(durable.folder(), "/state_bytes")? as f64 / 1e6),
            format!("{:.0} MB, {:.0} MB", peak_mb(&plain.samples), peak_mb(&durable.samples)),
        ];
        Ok((cost, row))
    }

    fn contestant(
        &self,
        binary: &Path,
        input: &Path,
        scratch: &Path,
        keeps_state: bool,
    ) -> Result<Contestant> {
        let (_, job) = tempfile::Builder::new().suffix(".sql").tempfile_in(scratch)?.keep()?;
        let mut command = Command::new(binary);
        command.arg("run").arg(&job).args(["--summary", SUMMARY, "--late", "late.jsonl"]);
        let (mut name, mut setting) = ("no state", "");
        if keeps_state {
            command.args(["--state", "state"]);
            (name, setting) = ("checkpoints", "SET 'execution.checkpointing.interval' = '1s';");
        }
        let contestant =
            Contestant::new(&format!("{} keys, {name}", self.name), command, Stdout::Discarded, scratch)?;
        let [input, output] = [input, &contestant.folder().join("counts")]
            .map(|path| path.display().to_string().replace('\'', "''"));
        let Self { key, window, .. } = self;
        let sql = format!(
            "{setting}
             CREATE TABLE trace (
               arrival_ms BIGINT, event_ms BIGINT, `key` INT, id AS {key},
               ts AS TO_TIMESTAMP_LTZ(event_ms, 3), seen AS TO_TIMESTAMP_LTZ(arrival_ms, 3),
               WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.001, seen)
             ) WITH ('connector' = 'filesystem', 'path' = '{input}', 'format' = 'csv');
             CREATE TABLE counts (window_start TIMESTAMP(3), id BIGINT, events BIGINT)
             WITH ('connector' = 'filesystem', 'path' = '{output}', 'format' = 'csv');
             INSERT INTO counts SELECT window_start, id, COUNT(*)
             FROM TABLE(TUMBLE(TABLE trace, DESCRIPTOR(ts), INTERVAL {window}))
             GROUP BY window_start, window_end, id;"
        );
        fs::write(job, sql)?;
        Ok(contestant)
    }
}

fn counts(contestant: &Contestant) -> Result<Vec<u8>> {
    let parts = committed(&contestant.folder().join("counts"))?;
    Ok(parts.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?.concat())
}
