//! `plimsoll model measure`.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_flink::Error;
use plimsoll_flink::calibration::{Batch, Calibration, free_slots};
use plimsoll_flink::submit::find_jar;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::args::MeasureArgs;
use super::runs::COLUMNS;
use super::{in_file, print};
use crate::console;
use crate::failure::Failure;

/// Repeats that lie further apart than this share were disturbed.
const WIDE_SPREAD: f64 = 0.1;

/// What must come before the first new run. A file of anything else is refused, not spoilt.
fn opening(output: Option<&Path>) -> Result<String, Failure> {
    let header = COLUMNS.join(",");
    let Some(path) = output.filter(|path| path.is_file()) else { return Ok(header + "\n") };
    let text = plimsoll_connectors::files::read_text(path)?;
    match text.lines().next() {
        None => Ok(header + "\n"),
        Some(first) if first == header => Ok(if text.ends_with('\n') { "" } else { "\n" }.into()),
        Some(_) => {
            Err(in_file(path, format!("its first line is not `{header}`, so no runs can be added to it")))
        }
    }
}

fn replica_counts(args: &MeasureArgs, slots: u32) -> Result<Vec<u32>, Failure> {
    let mut counts: Vec<u32> = args.replicas.iter().map(|count| count.get()).collect();
    if counts.is_empty() {
        counts = [1, slots.div_ceil(2), slots].map(|count| count.max(1)).into();
        counts.dedup();
    }
    match counts.iter().max() {
        Some(most) if *most > slots => Err(Error::Failed(format!(
            "the cluster has {slots} free slots, and the calibration needs {most}"
        ))
        .into()),
        _ => Ok(counts),
    }
}

pub fn measure(args: &MeasureArgs) -> Result<(), Failure> {
    let (rest, output) = (args.connection.connect()?, args.output.as_deref().filter(|path| *path != "-"));
    let mut opening = opening(output)?;
    let jar = find_jar(args.flink_jar.as_deref())?;
    let counts = replica_counts(args, free_slots(&rest)?)?;
    let open =
        |path| OpenOptions::new().append(true).create(true).open(path).map_err(|error| in_file(path, error));
    let mut file = output.map(open).transpose()?;

    // The first signal cancels the job, and the second ends the command at once.
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        _ = signal_hook::flag::register_conditional_shutdown(signal, 1, is_stopped.clone());
        _ = signal_hook::flag::register(signal, is_stopped.clone());
    }
    let batch = Batch {
        rows: args.rows.get(),
        repeats: args.repeats,
        fibonacci: if args.wait.is_some() { 0 } else { args.fibonacci },
        wait: args.wait.unwrap_or_default(),
    };
    let calibration = Calibration::upload(&rest, &jar)?;
    for replicas in counts {
        console::say(&format!(
            "timing {} batches of {} rows at parallelism {replicas}",
            batch.repeats, batch.rows
        ));
        let mut times = calibration.time(batch, replicas, &|| is_stopped.load(Ordering::Relaxed))?;
        times.sort_by(f64::total_cmp);
        let (last, middle) = (times.len() - 1, times.len() / 2);
        let seconds = times[middle].midpoint(times[last - middle]);
        if times[last] - times[0] > WIDE_SPREAD * seconds {
            tracing::warn!("they took from {:.3} to {:.3} s; is the cluster busy?", times[0], times[last]);
        }
        let line = format!("{}{replicas},{},{seconds:.6}", std::mem::take(&mut opening), args.delay_ms);
        match file.as_mut().zip(output) {
            Some((file, path)) => writeln!(file, "{line}").map_err(|error| in_file(path, error))?,
            None => print(&line)?,
        }
    }
    Ok(())
}
