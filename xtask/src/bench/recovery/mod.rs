//! The recovery benchmark: the connected-car job is killed, stays down while the fleet drives on, and resumes.

mod audit;
mod job;
mod variant;
mod verdict;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use self::audit::{Audit, Share};
use self::job::{Job, Killed};
use self::variant::Variant;
use self::verdict::Outcome;
use super::outputs::summary_count;
use super::running::Running;
use crate::fleet::{Files, Shape};
use crate::workspace;

/// The jobs are killed this far apart, so that each can catch up alone after the same outage.
const STAGGER: Duration = Duration::from_secs(2);
/// The fleet drives on for this long after the last job has caught up.
const AFTERMATH: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    shape: Shape,
    /// How long the job runs before it is killed. Its windows are 10 s long
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(12..))]
    live_seconds: u32,
    /// How long it stays down
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = value_parser!(u32).range(3..))]
    down_seconds: u32,
    /// The wait of the variant with a fixed delay
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    fixed_delay_ms: u32,
    /// Run just this variant
    #[arg(long, value_name = "VARIANT")]
    only: Option<Variant>,
}

struct Resumed {
    killed: Killed,
    process: Running,
    catch_up: Duration,
}

pub fn run(options: &Options, binary: &Path, cache: &Path) -> Result<()> {
    // A failed run leaves its files, to be looked into.
    let scratch = workspace::fresh_folder(cache.join("recovery"))?;
    let mut fleet = Files::create(&scratch.join("fleet"))?;
    let variants = options.only.as_ref().map_or(Variant::value_variants(), std::slice::from_ref);
    let jobs = variants.iter().map(|&variant| Job::create(variant, options.fixed_delay_ms, binary, &scratch));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;

    let drives = AtomicBool::new(true);
    let resumed = thread::scope(|scope| {
        let driver = scope.spawn(|| fleet.write_live(options.shape, || drives.load(Ordering::Relaxed)));
        let resumed = kill_and_resume(options, &jobs);
        drives.store(false, Ordering::Relaxed);
        driver.join().ok().context("the fleet panicked")?.and(resumed)
    })?;
    eprintln!("checking the outputs");
    let outcomes = jobs.iter().zip(resumed).map(|(job, resumed)| finish(job, resumed, fleet.reports));
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;

    println!(
        "\n{} cars, {:.0} reports a second, {} in all. Killed after {} s, and down for {} s. No report was lost.",
        options.shape.cars,
        options.shape.reports_per_second(),
        fleet.reports,
        options.live_seconds,
        options.down_seconds,
    );
    verdict::print(&outcomes);
    outcomes.iter().try_for_each(verdict::check)?;
    Ok(fs::remove_dir_all(&scratch)?)
}

fn sleep_until(moment: Instant) {
    sleep(moment.saturating_duration_since(Instant::now()));
}

fn kill_and_resume(options: &Options, jobs: &[Job]) -> Result<Vec<Resumed>> {
    let [live, down] = [options.live_seconds, options.down_seconds].map(|s| Duration::from_secs(s.into()));
    eprintln!("live for {live:?}, then down for {down:?}");
    let processes = jobs.iter().map(Job::start).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let killed = jobs.iter().zip(processes).zip(0..).map(|((job, process), turn)| {
        sleep_until(started + live + STAGGER * turn);
        job.kill(process)
    });
    let killed = killed.collect::<Result<Vec<_>>>()?;
    let resumed = jobs.iter().zip(killed).map(|(job, killed)| {
        sleep_until(killed.at + down);
        let (process, catch_up) = job.resume(&killed)?;
        Ok(Resumed { killed, process, catch_up })
    });
    let resumed = resumed.collect::<Result<_>>()?;
    sleep(AFTERMATH);
    Ok(resumed)
}

fn finish(job: &Job, Resumed { killed, mut process, catch_up }: Resumed, reports: u64) -> Result<Outcome> {
    job.drain(&mut process, reports)?;
    let replay_mb = process.peak_mb()?;
    process.stop()?;

    let count = |pointer| summary_count(&job.folder, pointer).with_context(|| job.name.clone());
    count("/resumed_from_checkpoint")?;
    let rows_in = count("/rows_in")?;
    ensure!(rows_in == reports, "{}: the job counts {rows_in} reports of {reports}", job.name);
    Ok(Outcome {
        variant: job.variant,
        name: job.name.clone(),
        audit: Audit::of_job(&job.folder).with_context(|| job.name.clone())?,
        behind: Share { count: count("/tables/0/behind")?, of: reports },
        late: Share { count: count("/late")?, of: reports },
        catch_up,
        live_mb: killed.peak_mb,
        replay_mb,
    })
}
