//! The benchmark of `--ui`: what a keyed window job loses while its page, metrics and health are asked for.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, value_parser};

use super::figures::{Sample, median_ratio, median_seconds, print_table};
use super::outputs::{SUMMARY, summary_count};
use super::running::Running;
use super::trace::Trace;

const TARGET_COST: f64 = 0.02;
/// Four times as often as the page asks.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const POLLED: [&str; 3] = ["status.json", "metrics", "healthz"];
/// So that the server has looked at the running job more than once.
const LEAST_POLLS: u32 = 8;

#[derive(Args)]
pub struct Options {
    /// How many times longer than `--rows` the stream is
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u64).range(1..=100))]
    lengthen: u64,
    /// Pairs of runs. It takes more than `--runs` usually gives to see a small cost through the noise
    #[arg(long, value_name = "N", default_value_t = 41, value_parser = value_parser!(u32).range(1..))]
    pairs: u32,
}

pub fn run(options: &Options, shared: &super::Options, binary: &Path, cache: &Path) -> Result<()> {
    let trace = Trace::new(shared.rows).lengthened(options.lengthen);
    let input = trace.file_in(cache)?;
    let (mut samples, mut answers) = ([Vec::new(), Vec::new()], Vec::new());
    for pair in 0..options.pairs {
        // Each goes first in turn, so that a drift in the machine's speed favours neither.
        for serves in [pair % 2 == 1, pair % 2 == 0] {
            let folder = tempfile::tempdir_in(cache)?;
            let seconds = time(binary, &input, folder.path(), serves)?;
            eprintln!("{}: {seconds:.2} s", if serves { "polled" } else { "without --ui" });
            samples[usize::from(serves)].push(Sample { seconds, ..Sample::default() });
            let count = |field| summary_count(folder.path(), field);
            answers.push([count("/rows_in")?, count("/rows_out")?, count("/late")?]);
        }
    }
    answers.dedup();
    ensure!(
        matches!(answers[..], [[rows, out, _]] if rows == trace.rows && out > 0),
        "the counts are wrong: {answers:?}"
    );

    let [plain, polled] = &samples;
    let cost = 1.0 - median_ratio(plain, polled);
    let costs = plain.iter().zip(polled).map(|(plain, polled)| 1.0 - plain.seconds / polled.seconds);
    let (least, most) = (costs.clone().fold(f64::MAX, f64::min), costs.fold(f64::MIN, f64::max));
    let speed = |of: &[Sample]| format!("{:.1} M rows/s", trace.rows as f64 / median_seconds(of) / 1e6);
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    println!(
        "\n{} asked for every {POLL_INTERVAL:?}: medians of {} pairs. The counts agree.",
        POLLED.join(", "),
        options.pairs
    );
    let range = format!("{} to {}", percent(least), percent(most));
    print_table(
        ["rows", "without --ui", "polled", "cost", "in single pairs"],
        &[[trace.rows.to_string(), speed(plain), speed(polled), percent(cost), range]],
    );
    ensure!(
        cost < TARGET_COST,
        "the page costs {}; the target is under {}",
        percent(cost),
        percent(TARGET_COST)
    );
    Ok(())
}

/// The seconds from the start of the process to its end.
fn time(binary: &Path, input: &Path, folder: &Path, serves: bool) -> Result<f64> {
    let input = input.display().to_string().replace('\'', "''");
    let sql = format!(
        "CREATE TABLE trace (
           arrival_ms BIGINT, event_ms BIGINT, `key` INT,
           ts AS TO_TIMESTAMP_LTZ(event_ms, 3), seen AS TO_TIMESTAMP_LTZ(arrival_ms, 3),
           WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.001, seen)
         ) WITH ('connector' = 'filesystem', 'path' = '{input}', 'format' = 'csv');
         SELECT window_start, `key`, COUNT(*)
         FROM TABLE(TUMBLE(TABLE trace, DESCRIPTOR(ts), INTERVAL '10' SECOND))
         GROUP BY window_start, window_end, `key`;"
    );
    fs::write(folder.join("job.sql"), sql)?;
    let mut command = Command::new(binary);
    command.args(["run", "job.sql", "--summary", SUMMARY]).stdout(Stdio::null());
    command.args(serves.then_some("--ui=0"));

    let started = Instant::now();
    let mut job = Running::start(&mut command, folder)?;
    let (running, ended) = mpsc::channel();
    let url = serves.then(|| address_of(&mut job)).transpose()?;
    let poller = url.map(|url| std::thread::spawn(move || poll(&url, &ended)));
    job.wait()?;
    let seconds = started.elapsed().as_secs_f64();
    drop(running);
    if let Some(poller) = poller {
        let polls = poller.join().map_err(|_| anyhow!("the poller failed"))?;
        ensure!(polls >= LEAST_POLLS, "only {polls} polls were answered; raise --rows or --lengthen");
        ensure!(
            f64::from(polls) >= seconds / POLL_INTERVAL.as_secs_f64() / 2.0,
            "the server stopped answering"
        );
    }
    Ok(seconds)
}

fn address_of(job: &mut Running) -> Result<String> {
    loop {
        if let Some((line, _)) = job.said()?.split_once('\n') {
            let url = line.strip_prefix("The live page is at ");
            return url.map(str::to_owned).with_context(|| format!("the job said: {line}"));
        }
        job.ensure_alive()?;
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Asks until the job has ended, or does not answer. Returns how many rounds were answered in full.
fn poll(url: &str, ended: &Receiver<()>) -> u32 {
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let get = |path: &str| client.get(format!("{url}{path}")).call()?.body_mut().read_to_vec();
    let mut polls = 0;
    while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
        && POLLED.iter().all(|path| get(path).is_ok())
    {
        polls += 1;
    }
    polls
}
