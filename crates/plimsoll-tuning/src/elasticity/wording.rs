//! Each rescale and each note as a sentence with its numbers.

use super::curve::Obstacle;
use super::sizing::Job;
use crate::format_rate;

fn changes(job: &Job, plan: &[u32]) -> String {
    let changed = job.vertices.iter().zip(plan).filter(|(vertex, new)| vertex.parallelism != **new);
    let changes =
        changed.map(|(vertex, new)| format!("[{}] goes from {} to {new}", vertex.name, vertex.parallelism));
    changes.collect::<Vec<_>>().join(", ")
}

/// The load, its trend and its backlog, and what they ask of the busiest vertex.
fn pressure(job: &Job) -> String {
    let mut text = format!("The load is {}", format_rate(job.load()));
    let rise = 60.0 * job.at_sources(|measure| measure.load.slope);
    if rise >= 0.5 {
        text += &format!(", rising by {} a minute", format_rate(rise));
    }
    let backlog = job.at_sources(|measure| measure.backlog_rows);
    if backlog >= 0.5 {
        text += &format!(", with {backlog:.0} rows waiting");
    }
    let (index, busy) = job.busiest(&job.present(), &job.loads());
    format!("{text}, which is {:.0}% of what [{}] can carry", 100.0 * busy, job.vertices[index].name)
}

fn outlook(job: &Job, plan: &[u32], loads: &[f64]) -> String {
    match (changes(job, plan), job.busiest(plan, loads).1) {
        (changes, busy @ ..=1.0) => format!("{changes}, to be {:.0}% busy at most", 100.0 * busy),
        (changes, busy) => format!("{changes}, which carries only {:.0}% of the load", 100.0 / busy),
    }
}

pub(super) fn scale_out(job: &Job, plan: &[u32]) -> String {
    format!("{}, so {}.", pressure(job), outlook(job, plan, &job.loads()))
}

pub(super) fn scale_in(job: &Job, plan: &[u32], peaks: &[f64], quiet_s: f64) -> String {
    let at_sources = job.vertices.iter().zip(peaks).filter(|(vertex, _)| vertex.inputs.is_empty());
    let peak = format_rate(at_sources.map(|(_, peak)| peak).sum());
    format!("The load has been at most {peak} for {quiet_s:.0} s, so {}.", outlook(job, plan, peaks))
}

pub(super) fn within_limits(job: &Job, plan: &[u32]) -> String {
    format!("The parallelism is outside its limits, so {}.", changes(job, plan))
}

pub(super) fn obstacle(job: &Job, index: usize) -> String {
    let (name, curve) = (&job.vertices[index].name, &job.curves[index]);
    let cause = match curve.obstacle() {
        Obstacle::Skew => format!(
            "skew limits the job: about {:.0}% of the work of [{name}] is on one key, so more replicas would not help",
            100.0 * curve.hot_share
        ),
        Obstacle::NoGain => format!(
            "[{name}] carries no more on {} replicas than it did on fewer, so no more are added",
            curve.parallelism
        ),
        Obstacle::MaxParallelism => format!("[{name}] can have no more than {} replicas", curve.range.1),
    };
    format!("{}, but {cause}.", pressure(job))
}

pub(super) fn no_slots(job: &Job, needed: u64, slots: u64) -> String {
    format!(
        "{}, and calls for {needed} slots, but there are {slots} and no more can be started.",
        pressure(job)
    )
}
