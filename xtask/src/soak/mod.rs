//! `cargo xtask soak`: a job from Kafka through kills and shifting load.

mod audit;
mod job;
mod lives;
mod load;
mod memory;

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use self::audit::Ledger;
use self::job::{Job, MEMORY_MB};
use self::load::{Load, Row};
use self::memory::Memory;
use crate::bench::figures::{ensure_few_late, print_table};
use crate::bench::outputs::summary_count;
use crate::kafka::Topics;
use crate::workspace;

const PARTITIONS: usize = 4;
/// Ten to each quarter of the run.
const LOAD_CYCLES: f64 = 40.0;
const TICK: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Options {
    /// How long the load lasts
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..=240))]
    minutes: u32,
    /// Decides the rows, the load and the times of the kills
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Run this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

struct Record {
    written: Vec<Row>,
    memory: Memory,
    kills: usize,
    spilled_bytes: f64,
    peak_mb: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let given = workspace::given_or_built_binary(options.binary.as_deref())?;
    let folder = workspace::fresh_folder(workspace::root().join("target/soak"))?;
    // A build in the meantime must not change the job between two of its lives.
    let binary = folder.join("plimsoll");
    fs::copy(given, &binary)?;
    let topics = Topics::create("soak", &[PARTITIONS, 1])?;
    let job = Job { binary: &binary, folder: &folder, input: &topics[0], sorted: &topics[1] };
    drive(options, &job)
        .and_then(|record| judge(options, &job, record))
        .with_context(|| format!("the soak failed; the job's files are in {}", folder.display()))?;
    Ok(fs::remove_dir_all(&folder)?)
}

fn drive(options: &Options, job: &Job) -> Result<Record> {
    let seconds = f64::from(options.minutes * 60);
    let mut load = Load::new(job.input.producers()?, seconds / LOAD_CYCLES, options.seed);
    let (mut memory, lives, started) = (Memory::default(), lives::plan(options.seed), Instant::now());
    let mut tick = || {
        sleep(TICK);
        let elapsed = started.elapsed().as_secs_f64().min(seconds);
        load.write_until(elapsed).map(|()| elapsed / seconds)
    };
    let (mut spilled_bytes, mut peak_mb) = (0.0, 0.0_f64);
    for life in &lives {
        while tick()? < life.start {}
        let mut running = job.start()?;
        loop {
            let (share, resident_mb) = (tick()?, running.resident_mb()?);
            memory.note(share, resident_mb);
            if share >= life.end {
                eprintln!("killing the job at {:.0} s, with {resident_mb:.0} MB", share * seconds);
                // A very short life may not have served its page yet.
                spilled_bytes += running.metric("spilled_bytes_total").unwrap_or(0.0);
                peak_mb = peak_mb.max(running.peak_mb()?);
                break;
            }
        }
    }
    let (written, mut running) = (load.close()?, job.start()?);
    testbed::wait_for("the last windows", || {
        running.ensure_alive()?;
        Ok(job.has_closed()?.then_some(()))
    })?;
    running.stop()?;
    Ok(Record { written, memory, kills: lives.len(), spilled_bytes, peak_mb })
}

fn judge(
    options: &Options,
    job: &Job,
    Record { written, memory, kills, spilled_bytes, peak_mb }: Record,
) -> Result<()> {
    let Options { minutes, seed, .. } = options;
    let rows = written.len();
    println!("\n{rows} rows in {minutes} min, with {kills} kills. The seed is {seed}.");
    let flatness = memory.check();

    let mut ledger = Ledger::new(written);
    job.account(&mut ledger)?;
    let [sort, window] = ledger.balance()?;
    let table = [("sort, to Kafka", sort), ("keyed window, to files", window)].map(|(name, tally)| {
        let [out, late, rejected] = [tally.out, tally.late, tally.rejected].map(|count| count.to_string());
        [name.into(), out, late, rejected, rows.to_string()]
    });
    print_table(["output", "rows in it", "late", "rejected", "written"], &table);
    let rejected = summary_count(job.folder, "/rejected")?;
    ensure!(rejected == sort.rejected, "the summary counts {rejected} rejected rows");
    ensure_few_late(window.late, rows as u64)?;
    println!("\nEvery row is accounted for, once.");
    let peak_mb = peak_mb * 1e6 / f64::from(1 << 20);
    println!("It spilled {:.1} GB, and had at most {peak_mb:.0} of its {MEMORY_MB} MB.", spilled_bytes / 1e9);
    ensure!(spilled_bytes > 0.0 && peak_mb <= MEMORY_MB.into(), "it must spill, and stay within its memory");
    flatness
}
