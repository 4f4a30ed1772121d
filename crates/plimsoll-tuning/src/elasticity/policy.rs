//! When to grow and when to shrink.

use std::collections::BTreeSet;

use super::curve::Obstacle;
use super::decision::{Action, Decision};
use super::fleet::Fleet;
use super::observation::Observation;
use super::peaks::Peaks;
use super::settings::Settings;
use super::sizing::{Job, Plan};
use super::watch::Measure;
use super::wording;

/// Observations on end that must call for a change before it is made.
const AGREEING_SAMPLES: u32 = 3;
/// The job grows once it is this part of the way from its target to saturation, or its backlog would take
/// this many times `catch_up`.
const GROW_AT: (f64, f64) = (0.8, 3.0);
/// Beyond these it grows at once, and short of them after half a window.
const HURRY_AT: (f64, f64) = (1.3, 3.0);
/// The slots that are there already will do if they keep it within these.
const MAKE_DO_AT: (f64, f64) = (0.3, 1.5);
/// A trend is followed up to this many times the present load.
const FARTHEST_RISE: f64 = 1.5;
/// Growth that falls short of what is wanted must still gain this much.
const WORTHWHILE_GAIN: f64 = 1.05;
/// The job shrinks only if it would keep at most this share of its slots.
const SHRUNK_SHARE: f64 = 0.9;
/// A load that has risen by less than this since the job last grew is the same step.
const SAME_STEP: f64 = 1.1;
/// `scale_in_delay` doubles with each regret, up to this many times.
const MOST_PATIENCE: f64 = 8.0;

#[derive(Default)]
pub(super) struct Policy {
    pub settings: Settings,
    pub fleet: Fleet,
    /// Of each vertex's load.
    peaks: Vec<Peaks>,
    tight_samples: u32,
    tight_since_s: f64,
    loose_samples: u32,
    loose_since_s: f64,
    /// The slots that are being waited for.
    awaited_slots: Option<u64>,
    /// The parallelism that a rescale is to replace, and when it is given up.
    rescaling: Option<(Plan, f64)>,
    /// The load for which the job last grew by all that it wanted, until it has caught up.
    grown_for: Option<f64>,
    grown_s: Option<f64>,
    shrunk_s: Option<f64>,
    provided_s: Option<f64>,
    patience: f64,
    /// What has been said, and still holds.
    noted: BTreeSet<String>,
    missed: BTreeSet<String>,
}

/// The load that is expected this many seconds from now. A fall is not counted on.
fn forecast(measure: &Measure, ahead_s: f64) -> f64 {
    let load = measure.load;
    (load.rows_per_s + load.slope.max(0.0) * ahead_s).min(FARTHEST_RISE * load.rows_per_s)
}

impl Policy {
    pub fn new(settings: Settings) -> Self {
        Self { settings, patience: 1.0, ..Self::default() }
    }

    pub fn miss(&mut self, what: String) -> Vec<Decision> {
        (self.tight_samples, self.loose_samples) = (0, 0);
        let reason = format!("Nothing is changed while {what}.");
        Vec::from_iter(self.missed.insert(what).then_some(Decision { action: Action::Note, reason }))
    }

    pub fn failed(&mut self, now_s: f64, action: &Action) {
        if let (Action::Rescale(_), Some((_, due_s))) = (action, &mut self.rescaling) {
            *due_s = due_s.min(now_s + self.settings.window.as_secs_f64());
        }
        self.fleet.failed(now_s, action, &self.settings);
    }

    pub fn decide(
        &mut self,
        now_s: f64,
        watched_since_s: f64,
        job: &Job,
        seen: &Observation,
    ) -> Vec<Decision> {
        self.missed.clear();
        let window_s = self.settings.window.as_secs_f64();
        let delay_s = self.settings.scale_in_delay.as_secs_f64();
        self.peaks.resize_with(job.measures.len(), Peaks::default);
        for (peaks, load) in self.peaks.iter_mut().zip(job.loads()) {
            peaks.add(now_s, load, window_s, MOST_PATIENCE * delay_s);
        }
        let present = job.present();
        if let Some((old, due_s)) = &self.rescaling {
            if *old == present && now_s < *due_s {
                return Vec::new();
            }
            self.grown_for.take_if(|_| *old == present);
            self.rescaling = None;
        }
        let is_tight = job.busiest(&present, &self.bearable(job, GROW_AT)).1 > 1.0;
        let is_too_small = job.curves.iter().any(|curve| curve.parallelism < curve.range.0);
        self.tight_samples = if is_tight || is_too_small { self.tight_samples.saturating_add(1) } else { 0 };
        if self.tight_samples <= 1 {
            self.tight_since_s = now_s;
        }
        // A job that keeps up can wait to see whether this is a ripple.
        let is_due = now_s - self.tight_since_s >= window_s / 2.0
            || job.busiest(&present, &self.bearable(job, HURRY_AT)).1 > 1.0;
        if (self.tight_samples >= AGREEING_SAMPLES && is_due) || self.awaited_slots.is_some() {
            let decisions = self.grow(now_s, job, seen);
            if !decisions.is_empty() || self.awaited_slots.is_some() {
                return decisions;
            }
        }
        if self.is_caught_up(job) && !is_tight {
            self.grown_for = None;
            self.noted.clear();
        }
        let is_past = |from_s: f64| now_s - from_s >= delay_s;
        if let Some((plan, reason)) = self.shrink(now_s, is_past(watched_since_s), job) {
            let mut decisions = vec![self.rescale(now_s, job, &plan, reason)];
            // Flink chooses which slots to keep. If the processes went later, the job would restart again.
            if !self.fleet.is_waiting() {
                decisions.extend(self.fleet.release(now_s, seen, job.slots(&plan), &self.settings));
            }
            return decisions;
        }
        let has_just_shrunk = self.shrunk_s > self.provided_s;
        let is_surplus = has_just_shrunk || is_past(self.provided_s.unwrap_or(watched_since_s));
        let may_grow = (1..AGREEING_SAMPLES).contains(&self.tight_samples);
        if is_surplus && !may_grow && !self.fleet.is_waiting() {
            return self.fleet.release(now_s, seen, job.slots(&present), &self.settings);
        }
        Vec::new()
    }

    fn is_caught_up(&self, job: &Job) -> bool {
        let allowed_s = self.settings.restart.max(self.settings.catch_up / 10).as_secs_f64();
        job.at_sources(|measure| measure.backlog_rows) <= (job.load() * allowed_s).max(1.0)
    }

    /// The least capacity with which each vertex may be left.
    fn bearable(&self, job: &Job, (part, catch_ups): (f64, f64)) -> Vec<f64> {
        let settings = &self.settings;
        let lead_s = settings.node_start.saturating_add(settings.restart).as_secs_f64();
        let capacity = |measure: &Measure| {
            let catching_up = measure.backlog_rows / (catch_ups * settings.catch_up.as_secs_f64());
            (forecast(measure, lead_s) / settings.busy_towards_full(part))
                .max(measure.load.rows_per_s + catching_up)
        };
        job.measures.iter().map(capacity).collect()
    }

    /// The capacity that each vertex should have after a rescale that starts `wait_s` from now.
    fn wanted(&self, job: &Job, wait_s: f64) -> Vec<f64> {
        let settings = &self.settings;
        let (restart_s, catch_up_s) = (settings.restart.as_secs_f64(), settings.catch_up.as_secs_f64());
        let unserved = 1.0 - 1.0 / job.busiest(&job.present(), &job.loads()).1.max(1.0);
        // A second rescale for one step sizes for the load alone, or a third would have to take the rest back.
        let is_correction = self.grown_for.is_some_and(|load| job.load() < SAME_STEP * load);
        let capacity = |measure: &Measure| {
            let load = forecast(measure, wait_s + restart_s + catch_up_s);
            let backlog = measure.backlog_rows + measure.load.rows_per_s * (restart_s + unserved * wait_s);
            (load / settings.target_busy).max(if is_correction { 0.0 } else { load + backlog / catch_up_s })
        };
        job.measures.iter().map(capacity).collect()
    }

    fn grow(&mut self, now_s: f64, job: &Job, seen: &Observation) -> Vec<Decision> {
        let (present, target_busy) = (job.present(), self.settings.target_busy);
        let slots = self.fleet.slots(seen).max(job.slots(&present));
        let wanted = self.wanted(job, 0.0);
        let plan = job.grow(&wanted, target_busy, slots);
        let shortfall = |plan: &[u32]| job.busiest(plan, &wanted).1;
        let is_worthwhile = |plan: &[u32]| {
            let lifts_to_limit = job
                .curves
                .iter()
                .zip(plan)
                .any(|(curve, new)| curve.parallelism < curve.range.0 && curve.range.0 <= *new);
            plan != present
                && (shortfall(plan) <= 1.0 + 1e-6
                    || WORTHWHILE_GAIN * shortfall(plan) <= shortfall(&present)
                    || lifts_to_limit)
        };
        let whole = job.grow(&wanted, target_busy, u64::MAX);
        let will_do = job.busiest(&plan, &self.bearable(job, MAKE_DO_AT)).1 <= 1.0
            && job.curves.iter().zip(&plan).all(|(curve, new)| *new >= curve.range.0);
        if self.awaited_slots.is_none() && plan != whole && !will_do && is_worthwhile(&whole) {
            let later = self.wanted(job, self.settings.node_start.as_secs_f64());
            self.awaited_slots = Some(job.slots(&job.grow(&later, target_busy, u64::MAX)));
        }
        if let Some(needed) = self.awaited_slots {
            let decisions = self.fleet.provide(now_s, seen, needed, &self.settings);
            if !decisions.is_empty() {
                self.provided_s = Some(now_s);
            }
            if slots < needed && self.fleet.is_waiting() {
                return decisions;
            }
            self.awaited_slots = None;
        }
        if self.tight_samples > 0 && is_worthwhile(&plan) {
            if let Some(shrunk_s) = self.shrunk_s.filter(|_| self.shrunk_s > self.grown_s) {
                let is_regret = now_s - shrunk_s < self.patience * self.settings.scale_in_delay.as_secs_f64();
                self.patience = (self.patience * if is_regret { 2.0 } else { 0.5 }).clamp(1.0, MOST_PATIENCE);
            }
            (self.grown_s, self.grown_for) = (Some(now_s), Some(job.load()));
            return vec![self.rescale(now_s, job, &plan, wording::scale_out(job, &plan))];
        }
        let (index, at_best) = job.busiest_at_best(&wanted);
        let (subject, reason) = if is_worthwhile(&whole) && !will_do {
            (String::new(), wording::no_slots(job, job.slots(&whole), slots))
        } else if at_best > 1.0 {
            (job.vertices[index].id.clone(), wording::obstacle(job, index))
        } else {
            return Vec::new();
        };
        Vec::from_iter(self.noted.insert(subject).then_some(Decision { action: Action::Note, reason }))
    }

    /// The smaller plan that is due, and why.
    fn shrink(&mut self, now_s: f64, has_watched: bool, job: &Job) -> Option<(Plan, String)> {
        let (settings, present) = (&self.settings, job.present());
        let allowed: Plan = job.curves.iter().map(|curve| curve.parallelism.min(curve.range.1)).collect();
        // A source may have more instances than partitions, and that is no reason for a restart.
        if present.iter().zip(&allowed).any(|(old, new)| old > new && *old > settings.limits.max_parallelism)
        {
            let reason = wording::within_limits(job, &allowed);
            return Some((allowed, reason));
        }
        // The last part of the delay is spent on a plan that is ready, so that no one sample can have caused it.
        let hold_s = settings.window.min(settings.scale_in_delay / 2).as_secs_f64();
        let quiet_s = self.patience * settings.scale_in_delay.as_secs_f64() - hold_s;
        let peaks: Vec<f64> = self.peaks.iter().map(|peaks| peaks.since(now_s - quiet_s)).collect();
        let wanted =
            peaks.iter().zip(self.wanted(job, 0.0)).map(|(peak, now)| now.max(peak / settings.target_busy));
        let wanted: Vec<f64> = wanted.collect();
        let sized = job.size(&wanted, settings.target_busy);
        let plan: Plan = sized.into_iter().zip(&present).map(|(new, old)| new.min(*old)).collect();

        let (index, at_best) = job.busiest_at_best(&job.loads());
        let is_held_by_skew = at_best > 1.0 && job.curves[index].obstacle() == Obstacle::Skew;
        let is_calm = (self.is_caught_up(job) && self.tight_samples == 0) || is_held_by_skew;
        let is_loose = is_calm && job.slots(&plan) as f64 <= SHRUNK_SHARE * job.slots(&present) as f64;
        self.loose_samples = if is_loose { self.loose_samples.saturating_add(1) } else { 0 };
        if self.loose_samples <= 1 {
            self.loose_since_s = now_s;
        }
        if self.loose_samples < AGREEING_SAMPLES || now_s - self.loose_since_s < hold_s || !has_watched {
            return None;
        }
        self.shrunk_s = Some(now_s);
        let reason = wording::scale_in(job, &plan, &peaks, quiet_s);
        Some((plan, reason))
    }

    fn rescale(&mut self, now_s: f64, job: &Job, plan: &[u32], reason: String) -> Decision {
        self.rescaling = Some((job.present(), now_s + self.settings.give_up.as_secs_f64()));
        (self.tight_samples, self.loose_samples) = (0, 0);
        let ids = job.vertices.iter().map(|vertex| vertex.id.clone());
        Decision { action: Action::Rescale(ids.zip(plan.iter().copied()).collect()), reason }
    }
}
