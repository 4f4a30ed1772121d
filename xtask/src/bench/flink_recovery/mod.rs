//! The connected-car job on Flink and Kafka, through the kill of a TaskManager and rescales under backlog.

mod audit;
mod feed;
mod job;
mod verdict;

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use clap::Args;
use testbed::flink::Cluster;
use testbed::{Host, wait_for};

use self::audit::{Audit, Progress};
pub(super) use self::feed::Broker;
use self::feed::Feed;
use self::job::Job;
use crate::fleet::Shape;
use crate::workspace;

const LATE_RATE: f64 = 0.001;
const SLOTS: &[(&str, &str)] = &[("taskmanager.numberOfTaskSlots", "2")];
/// Every slot, so that the job cannot run on one TaskManager.
const FULL_PARALLELISM: u32 = 4;
const RESCALES: [u32; 10] = [2, 3, 1, 4, 2, 1, 3, 2, 1, 4];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    shape: Shape,
    /// How long the job runs before a TaskManager is killed
    #[arg(long, value_name = "N", default_value_t = 30)]
    live_seconds: u32,
    /// How long it takes until another is started
    #[arg(long, value_name = "N", default_value_t = 60)]
    down_seconds: u32,
    /// The wait from which the watermark narrows after each restart
    #[arg(long, value_name = "MS", default_value_t = 5000)]
    warm_up_ms: u32,
    /// Leave out the sorters, to show that the checks find disorder
    #[arg(long)]
    unsorted: bool,
}

/// The job's run from one restart to the next.
struct Life {
    name: String,
    /// When the restart was called for.
    from_ms: i64,
}

pub fn run(options: &Options, cache: &Path) -> Result<()> {
    // A failed run leaves its files, to be looked into.
    let scratch = workspace::fresh_folder(cache.join("flink-recovery"))?;
    let jar = job::build(&scratch)?;
    let broker = Broker::start()?;
    let mut cluster = Cluster::start(&[])?;
    ["a", "b"].iter().try_for_each(|id| cluster.add_task_manager(id, &Host::LOCAL, SLOTS))?;
    cluster.wait_until_ready()?;

    let mut feed = Feed::open(&broker, &jar)?;
    let job = Job::submit(options, &cluster, &broker, &jar, &scratch)?;
    job.run_at(FULL_PARALLELISM)?;
    feed.drive(options.shape);
    let lives = disturb(options, &mut cluster, &job, &feed, &scratch)?;

    eprintln!("reading the rest of the backlog");
    let (sent, mut progress, mut read) = (feed.finish()?, Progress::new(&scratch), 0);
    while read < sent {
        read =
            wait_for("the job to read on", || Ok(Some(progress.reports_read()?).filter(|&now| now > read)))?;
    }
    job.drain()?;
    drop(cluster);

    eprintln!("checking the outputs");
    let audit = Audit::of_job(&scratch, &lives)?;
    println!(
        "\n{} cars, {:.0} reports a second, {sent} in all. Down for {} s. Warm-up from {} ms.",
        options.shape.cars,
        options.shape.reports_per_second(),
        options.down_seconds,
        options.warm_up_ms,
    );
    verdict::print(&audit, &lives);
    verdict::check(&audit, sent, !options.unsorted)?;
    Ok(fs::remove_dir_all(&scratch)?)
}

fn disturb(
    options: &Options,
    cluster: &mut Cluster,
    job: &Job,
    feed: &Feed,
    scratch: &Path,
) -> Result<Vec<Life>> {
    let begin = |name: String| {
        eprintln!("{name}");
        Life { name, from_ms: Utc::now().timestamp_millis() }
    };
    let mut lives = vec![Life { from_ms: 0, ..begin(format!("live, at {FULL_PARALLELISM}")) }];
    audit::wait_for_output(scratch)?;
    sleep(Duration::from_secs(options.live_seconds.into()));

    lives.push(begin("after the kill".into()));
    cluster.kill_task_manager("b")?;
    sleep(Duration::from_secs(options.down_seconds.into()));
    cluster.add_task_manager("c", &Host::LOCAL, SLOTS)?;
    cluster.wait_until_ready()?;
    job.run_at(FULL_PARALLELISM)?;
    audit::wait_for_output(scratch)?;

    for parallelism in RESCALES {
        ensure!(feed.is_driving(), "the fleet has stopped");
        lives.push(begin(format!("rescaled to {parallelism}")));
        job.run_at(parallelism)?;
        audit::wait_for_output(scratch)?;
    }
    Ok(lives)
}
