//! The second step: has the user's command offer one load after another, and steers the job through them,
//! which fills the load map.

use std::path::Path;
use std::time::{Duration, Instant};

use plimsoll_tuning::elasticity::{Action, Observation};
use serde::Serialize;

use super::command::{Running, fill};
use super::job::Parallelism;
use super::rates::source_rows_per_s;
use super::session::Session;
use crate::{Error, Result};

/// However slowly they come, the controller needs this many observations to learn a configuration.
const LEAST_CALM_SAMPLES: u32 = 12;

/// How the job stood at the end of a step.
#[derive(Serialize)]
pub struct RampStep {
    pub offered_rows_per_s: u64,
    pub read_rows_per_s: f64,
    /// Of the busiest instance.
    pub busy: f64,
    pub has_kept_up: bool,
    /// By vertex id.
    pub parallelism: Parallelism,
    pub slots: u32,
    pub processes: usize,
}

impl Session {
    /// `command` offers `{rate}` rows a second for `{seconds}`, so it ends even if the autoscaler crashes.
    /// The ramp stops at the first rate that the job does not keep up with.
    pub fn ramp(mut self, rates: &[u64], command: &[String]) -> Result<Vec<RampStep>> {
        self.experiment(|session, _| {
            let mut steps: Vec<RampStep> = Vec::new();
            for &rate in rates {
                steps.push(session.hold(rate, command)?);
                session.save()?;
                if steps.iter().any(|step| !step.has_kept_up) {
                    break;
                }
            }
            Ok(steps)
        })
    }

    /// Holds the load until the job has kept up with it for a window, with no change.
    fn hold(&mut self, rate: u64, command: &[String]) -> Result<RampStep> {
        let settings = self.hands.settings.clone();
        let calm_time = settings.window + settings.settle;
        let length = settings.give_up + settings.catch_up + 2 * calm_time;
        let values = [("rate", &*rate.to_string()), ("seconds", &*(length.as_secs() + 1).to_string())];
        tracing::info!("offering {rate} rows a second");
        let mut load = Running::start(&fill(command, &values), Path::new("."), "")?;
        let (started, mut calm_since, mut last) = (Instant::now(), Instant::now(), None);
        let mut calm_samples = 0;
        while started.elapsed() < length
            && (calm_since.elapsed() < calm_time || calm_samples < LEAST_CALM_SAMPLES)
        {
            let sight = self.wait_until("the job is in sight", |_, _| true)?;
            if load.has_ended()? && started.elapsed() < length {
                return Err(Error::Failed("the load command ended before its {seconds} had passed".into()));
            }
            let turn = self.steer(sight);
            let is_restarting =
                turn.observation.vertices.is_empty() && !turn.observation.processes.is_empty();
            if !turn.observation.vertices.is_empty() {
                last = Some(step(rate, &turn.observation, settings.restart));
                calm_samples += 1;
            }
            let has_acted = turn.decisions.iter().any(|decision| decision.action != Action::Note);
            if has_acted || is_restarting || !last.as_ref().is_some_and(|step| step.has_kept_up) {
                (calm_since, calm_samples) = (Instant::now(), 0);
            }
        }
        last.ok_or_else(|| Error::Failed(format!("the job gave no metrics at {rate} rows a second")))
    }
}

fn step(rate: u64, seen: &Observation, allowed_lag: Duration) -> RampStep {
    let read_rows_per_s = source_rows_per_s(&seen.vertices);
    let sources = seen.vertices.iter().filter(|vertex| vertex.inputs.is_empty());
    let lag_rows: f64 = sources.map(|source| source.lag_rows).sum();
    RampStep {
        offered_rows_per_s: rate,
        read_rows_per_s,
        busy: seen.vertices.iter().map(|vertex| vertex.max_busy).fold(0.0, f64::max),
        has_kept_up: match lag_rows.is_nan() {
            true => read_rows_per_s >= 0.9 * rate as f64,
            false => read_rows_per_s > 0.0 && lag_rows <= rate as f64 * allowed_lag.as_secs_f64(),
        },
        parallelism: seen.vertices.iter().map(|vertex| (vertex.id.clone(), vertex.parallelism)).collect(),
        slots: seen.processes.iter().map(|process| process.used_slots).sum(),
        processes: seen.processes.iter().filter(|process| process.used_slots > 0).count(),
    }
}
