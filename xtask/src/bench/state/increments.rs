//! A checkpoint of a large state of which little has changed, and a resume from it.

use std::fs;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Setting;
use super::telemetry::{COLUMNS, car_of, write_row};
use crate::bench::figures::print_table;
use crate::bench::running::Running;

const CARS: u64 = 9_200_000;
const NOTE_BYTES: usize = 200;
const CHANGED_ONE_IN: usize = 100;
/// Only a car with a negative value is printed.
const QUERY: &str = "SELECT car, COUNT(*) FROM t GROUP BY car HAVING MIN(v) < 0 AND MAX(note) <> ''";

fn start(setting: &Setting) -> Result<Running> {
    let sql = format!(
        "CREATE TABLE t ({COLUMNS}) WITH ('connector' = 'filesystem', 'path' = '/dev/stdin', 'format' = 'csv'); {QUERY}"
    );
    fs::write(setting.scratch.join("job.sql"), sql)?;
    let mut command = Command::new(setting.binary);
    command
        .args(["run", "job.sql", "--state", "state", "--ui", "0"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    Running::start(&mut command, setting.scratch)
}

fn send(job: &mut Running, ranks: impl Iterator<Item = u64>, value: i64) -> Result<()> {
    let mut input = BufWriter::new(job.child.stdin.as_mut().context("the job has no input")?);
    ranks.into_iter().try_for_each(|rank| write_row(&mut input, rank, rank, value, NOTE_BYTES))?;
    Ok(input.flush()?)
}

fn wait_for_checkpoint(job: &Running) -> Result<()> {
    let before = job.metric("checkpoints_total")?;
    testbed::wait_for("a checkpoint", || Ok((job.metric("checkpoints_total")? > before).then_some(())))
}

pub fn run(setting: &Setting) -> Result<()> {
    let mut job = start(setting)?;
    send(&mut job, 0..CARS, 1)?;
    (0..3).try_for_each(|_| wait_for_checkpoint(&job))?;
    let state_bytes = job.metric("state_bytes")?;
    send(&mut job, (0..CARS).step_by(CHANGED_ONE_IN), 2)?;
    wait_for_checkpoint(&job)?;
    let (share, seconds) =
        (job.metric("last_checkpoint_bytes")? / state_bytes, job.metric("last_checkpoint_duration_seconds")?);
    ensure!(share > 0.5 / CHANGED_ONE_IN as f64, "the checkpoint cannot have had all the changes");
    drop(job);

    let started = Instant::now();
    let mut job = start(setting)?;
    send(&mut job, [0].into_iter(), -1)?;
    let first = BufReader::new(job.child.stdout.take().context("the job has no output")?)
        .lines()
        .nth(1)
        .transpose()?;
    let resume_seconds = started.elapsed().as_secs_f64();
    ensure!(first == Some(format!("+I,{},3", car_of(0))), "the first result was {first:?}");

    println!(
        "\nA GROUP BY of {CARS} keys, of which one in {CHANGED_ONE_IN} changes. It is then killed and resumed."
    );
    let figures = [
        format!("{:.1} GB", state_bytes / 1e9),
        format!("{:.2}%", 100.0 * share),
        format!("{seconds:.2} s"),
        format!("{resume_seconds:.2} s"),
    ];
    print_table(["state", "the checkpoint writes", "and takes", "first result after a resume"], &[figures]);
    ensure!(share < 0.03 && seconds < 1.0 && resume_seconds < 2.0, "the targets are 3%, 1 s and 2 s");
    Ok(())
}
