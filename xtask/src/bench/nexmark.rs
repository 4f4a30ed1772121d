//! Nexmark's queries on plimsoll and on Flink, from the same files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::available_parallelism;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use testbed::nexmark::{self, Digest, Input};

use super::CORES;
use super::contestant::{Contestant, Stdout, reclaim_free_memory};
use super::figures::{less_start_up, median_seconds, peak_mb, print_table};
use super::scoreboard::{self, Figure, Findings};
use crate::nexmark::{Flink, USUAL};

/// These are timed, but the least ratios are asked only of the others.
const WITHOUT_FLOOR: [u32; 3] = [4, 9, 19];
const LEAST_MEAN_RATIO: f64 = 5.0;
const LEAST_RATIO: f64 = 2.0;

/// One file to a table, since the order in which Flink reads several decides ties and late rows.
const COMPARED: Input = Input { events: 150_000, events_per_second: 1_500, files: 1 };

const MINI_BATCH: &str = "SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '2s';
SET 'table.exec.mini-batch.size' = '50000';
";

struct Tuning {
    name: &'static str,
    /// It is tried on a query that has one of these words.
    suits: &'static [&'static str],
    for_both: &'static str,
    for_flink: &'static str,
}

/// With mini-batches, Flink also aggregates locally before its shuffle.
const TUNINGS: [Tuning; 3] = [
    Tuning { name: "mini-batch", suits: &["GROUP BY", "JOIN", "OVER"], for_both: MINI_BATCH, for_flink: "" },
    Tuning { name: "plain", suits: &["SELECT"], for_both: "", for_flink: "" },
    Tuning {
        name: "mini-batch, split distinct",
        suits: &["DISTINCT"],
        for_both: MINI_BATCH,
        for_flink: "SET 'table.optimizer.distinct-agg.split.enabled' = 'true';\n",
    },
];

#[derive(Args)]
#[group(id = "nexmark")]
pub struct Options {
    /// Nexmark's people, auctions and bids in all, at 10,000 to a second of event time
    #[arg(long, global = true, value_name = "N", default_value_t = USUAL.events)]
    events: usize,
    /// Measure only these of Nexmark's queries
    #[arg(long, global = true, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(..=22))]
    queries: Vec<u32>,
}

impl Options {
    fn queries(&self) -> Vec<u32> {
        if self.queries.is_empty() { nexmark::answered().collect() } else { self.queries.clone() }
    }
}

/// A query, and Flink's time for it over plimsoll's.
type Ratio = (u32, f64);

/// One query under one tuning.
struct Heat {
    tuning: &'static Tuning,
    ours: Contestant,
    /// The least so far.
    flink_seconds: f64,
}

struct Track<'a> {
    binary: &'a Path,
    scratch: PathBuf,
}

impl Track<'_> {
    fn input(&self, name: &str, input: Input) -> Result<PathBuf> {
        let folder = self.scratch.join(name);
        input.write(&folder).map(|()| folder)
    }

    fn plimsoll(&self, query: u32, job: &str, stdout: Stdout) -> Result<Contestant> {
        let (_, path) = tempfile::Builder::new().suffix(".sql").tempfile_in(&self.scratch)?.keep()?;
        fs::write(&path, job)?;
        let mut command = Command::new(self.binary);
        command.arg("run").arg(path).args(["--threads", &CORES.to_string()]);
        Contestant::new(&format!("q{query} on plimsoll"), command, stdout, &self.scratch)
    }

    fn compare(&self, flink: &mut Flink, query: u32, input: &Path) -> Result<()> {
        let job = MINI_BATCH.to_owned() + &nexmark::job(query, input)?;
        let theirs = flink.answer(query, &job, input)?;
        let mut plimsoll = self.plimsoll(query, &nexmark::printing(&job), Stdout::Answer)?;
        nexmark::remove_results(input)?;
        plimsoll.take_turn()?;
        let ours = Digest::of_plimsoll(&fs::read_to_string(plimsoll.answer())?, input)?;
        ensure!(ours == theirs && ours.rows > 0, "plimsoll gives {ours}, and Flink {theirs}");
        Ok(())
    }

    /// Each tuning gets a turn, and further turns go to Flink's best, which is returned.
    fn race(&self, flink: &mut Flink, query: u32, input: &Path, empty: &Path, turns: usize) -> Result<Heat> {
        let (job, mut heats) = (nexmark::job(query, input)?, Vec::new());
        for tuning in TUNINGS.iter().filter(|tuning| tuning.suits.iter().any(|word| job.contains(word))) {
            let ours = self.plimsoll(query, &[tuning.for_both, &job].concat(), Stdout::Discarded)?;
            heats.push(Heat { tuning, ours, flink_seconds: f64::INFINITY });
        }
        let start_up = flink.run(&nexmark::job(query, empty)?, empty)?;
        let by_flink_time = |a: &Heat, b: &Heat| a.flink_seconds.total_cmp(&b.flink_seconds);
        for turn in 0..turns.max(heats.len()) {
            let index = if turn < heats.len() { turn } else { 0 };
            let Heat { tuning, ours, flink_seconds } = &mut heats[index];
            reclaim_free_memory();
            let seconds = flink.run(&[tuning.for_both, tuning.for_flink, &job].concat(), input)?;
            let seconds = less_start_up(seconds, start_up)?;
            eprintln!("q{query} on Flink, {}: {seconds:.2} s, and {start_up:.2} s to start", tuning.name);
            *flink_seconds = flink_seconds.min(seconds);
            nexmark::remove_results(input)?;
            ours.take_turn_with_memory_at_hand()?;
            heats.sort_by(by_flink_time);
        }
        Ok(heats.swap_remove(0))
    }
}

/// On its own, it also fails below the least ratios.
pub fn run(options: &super::Options, binary: &Path, cache: &Path) -> Result<()> {
    let ratios = ratios(options, binary, cache)?;
    scoreboard::print_measured(&findings(&ratios));
    check_floors(&ratios)
}

fn with_floor(ratios: &[Ratio]) -> Vec<Ratio> {
    ratios.iter().copied().filter(|(query, _)| !WITHOUT_FLOOR.contains(query)).collect()
}

fn check_floors(ratios: &[Ratio]) -> Result<()> {
    let ratios = with_floor(ratios);
    for &(query, ratio) in &ratios {
        ensure!(ratio >= LEAST_RATIO, "q{query} has a ratio of {ratio:.2}, which is under {LEAST_RATIO}");
    }
    let is_enough = geometric_mean(&ratios).is_none_or(|mean| mean >= LEAST_MEAN_RATIO);
    ensure!(is_enough, "the geometric mean of the queries with a floor is under {LEAST_MEAN_RATIO}");
    Ok(())
}

pub fn measure(options: &super::Options, binary: &Path, cache: &Path) -> Result<Findings> {
    ratios(options, binary, cache).map(|ratios| findings(&ratios))
}

fn findings(ratios: &[Ratio]) -> Findings {
    geometric_mean(ratios).map(|mean| (Figure::NexmarkOverFlink, mean)).into_iter().collect()
}

fn geometric_mean(ratios: &[Ratio]) -> Option<f64> {
    let log_sum = ratios.iter().map(|(_, ratio)| ratio.ln()).reduce(|a, b| a + b)?;
    Some((log_sum / ratios.len() as f64).exp())
}

/// There are none without Flink.
fn ratios(options: &super::Options, binary: &Path, cache: &Path) -> Result<Vec<Ratio>> {
    let scratch = tempfile::tempdir_in(cache)?;
    let track = Track { binary, scratch: scratch.path().into() };
    let input = track.input("timed", Input { events: options.nexmark.events, ..USUAL })?;
    if options.skip_flink {
        alone(&track, options, &input).map(|()| Vec::new())
    } else {
        beside_flink(&track, options, &input)
    }
}

fn alone(track: &Track, options: &super::Options, input: &Path) -> Result<()> {
    let mut rows = Vec::new();
    for query in options.nexmark.queries() {
        let mut ours = track.plimsoll(query, &nexmark::job(query, input)?, Stdout::Discarded)?;
        for _ in 0..options.runs {
            nexmark::remove_results(input)?;
            ours.take_turn_with_memory_at_hand()?;
        }
        let (seconds, megabytes) = (median_seconds(&ours.samples), peak_mb(&ours.samples));
        rows.push([format!("q{query}"), format!("{seconds:.2}"), format!("{megabytes:.0}")]);
    }
    println!("\n{} events, without mini-batches. The answers are not checked.", options.nexmark.events);
    print_table(["query", "plimsoll, s", "peak MB"], &rows);
    Ok(())
}

fn beside_flink(track: &Track, options: &super::Options, input: &Path) -> Result<Vec<Ratio>> {
    let (queries, mut flink) = (options.nexmark.queries(), Flink::start()?);
    let (empty, compared) =
        (track.input("empty", Input { events: 0, ..USUAL })?, track.input("compared", COMPARED)?);

    eprintln!("comparing the answers, which also warms the JVM");
    for &query in &queries {
        track.compare(&mut flink, query, &compared).with_context(|| format!("in q{query}"))?;
    }
    let (mut rows, mut ratios) = (Vec::new(), Vec::new());
    for query in queries {
        let Heat { tuning, ours, flink_seconds } = track
            .race(&mut flink, query, input, &empty, options.runs as usize)
            .with_context(|| format!("in q{query}"))?;
        let seconds = median_seconds(&ours.samples);
        ratios.push((query, flink_seconds / seconds));
        rows.push([
            format!("q{query}"),
            format!("{seconds:.2}"),
            format!("{flink_seconds:.2}"),
            format!("{:.1}", flink_seconds / seconds),
            format!("{:.0}", peak_mb(&ours.samples)),
            tuning.name.into(),
        ]);
    }
    println!(
        "\n{} events on {} cores, beside Flink {}.",
        options.nexmark.events,
        available_parallelism()?,
        testbed::flink::VERSION
    );
    println!(
        "Flink's time is its best, and plimsoll's its median. The answers agree on {} events.",
        COMPARED.events
    );
    print_table(["query", "plimsoll, s", "Flink, s", "ratio", "plimsoll, peak MB", "tuning"], &rows);
    print_means(&ratios);
    Ok(ratios)
}

fn print_means(ratios: &[Ratio]) {
    if let Some(mean) = geometric_mean(ratios) {
        println!("\nThe geometric mean of all {} is {mean:.2}.", ratios.len());
    }
    let held = with_floor(ratios);
    if let Some(mean) = geometric_mean(&held) {
        let others = WITHOUT_FLOOR.map(|query| format!("q{query}")).join(", ");
        println!("That of the {} with a floor (not {others}) is {mean:.2}.", held.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_without_a_floor_counts_only_on_the_scoreboard() {
        let ratios = [(0, 9.0), (4, 1.0)];
        assert!((findings(&ratios)[0].1 - 3.0).abs() < 1e-9);
        assert!(check_floors(&ratios).is_ok());
        assert!(check_floors(&[(0, 90.0), (1, 1.9)]).is_err());
        assert!(check_floors(&[(0, 4.9), (4, 90.0)]).is_err());
    }
}
