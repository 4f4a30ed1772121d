//! Organic adaptation, after Kahveci and Gedik (JPDC 2020): profile, adapt, evaluate, and undo what did not help.
//!
//! Unlike their Joker, it jumps to the planner's layout, judges a change against the gain that was
//! predicted and the noise that was measured, lets its blacklist expire, and scales in.

mod blacklist;
mod moves;
mod window;
mod wording;

use self::blacklist::Blacklist;
use self::window::{Noise, Window};
pub use self::wording::format_rate;
use crate::layout::Layout;
use crate::model::{Profile, RegionCost, Role};

/// A pipeline that is this busy is a bottleneck.
const BOTTLENECK_SHARE: f64 = 0.8;
/// A change is tried only if it is predicted to gain this much, and more while the costs are uncertain.
const WORTHWHILE_GAIN: f64 = 1.08;
/// A change is kept if it brings this share of its predicted gain, or a clear gain however much was hoped for.
const KEPT_SHARE_OF_GAIN: f64 = 0.25;
const CLEAR_GAIN: f64 = 1.25;
/// A change is undone no sooner than this, and judged no later, in samples.
const TRIAL_SAMPLES: (usize, usize) = (3, 12);
/// Half as many replicas are kept if they give this share of the throughput.
const KEPT_RETREAT: f64 = 0.95;
/// Easy samples on end before the job scales in: at first, and at most. It doubles with each regret.
const PATIENCE_SAMPLES: (usize, usize) = (20, 2560);
/// A region scales in only if it would keep at most this share of its lanes.
const SHRUNK_LANE_SHARE: f64 = 0.5;
/// Samples on end that must agree before a limit is reported, or contention is acted on.
const AGREEING_SAMPLES: usize = 4;

/// What was measured over one interval, all of it under the present layout.
#[derive(Debug, Clone)]
pub struct Sample {
    pub rows_per_s: f64,
    /// Absent if no rows came.
    pub profile: Option<Profile>,
    /// The source always had more to give.
    pub had_backlog: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    Change {
        layout: Layout,
        predicted_rows_per_s: f64,
        reason: String,
    },
    /// Why a job that is at its limit is left as it is. It is said once.
    Note(String),
}

/// A change that has yet to prove itself, with all that is needed to go back.
struct Trial {
    previous: Layout,
    window: Window,
    /// Absent for a retreat, which has only to do no harm.
    predicted_gain: Option<f64>,
    wanted_gain: f64,
    /// The region that the change is about.
    region: usize,
}

impl Trial {
    fn is_retreat(&self) -> bool {
        self.predicted_gain.is_none()
    }
}

pub struct Controller {
    cores: f64,
    layout: Layout,
    /// The mean of `window`, or the last that is known while that is empty.
    profile: Profile,
    is_measured: bool,
    window: Window,
    noise: Noise,
    samples: u64,
    trial: Option<Trial>,
    blacklist: Blacklist,
    /// Each region's work for a row before the last scale-out, while contention is in question.
    uncontended_s: Vec<f64>,
    /// The rates of the latest samples in which the job kept up with ease.
    easy_rates: Vec<f64>,
    patience_samples: usize,
    has_scaled_in: bool,
    /// The region and operator that seem to limit the job, and for how many samples on end they have.
    limit: Option<(usize, usize)>,
    limit_samples: usize,
    /// The limits that have been reported.
    noted: Vec<(usize, usize)>,
}

impl Controller {
    /// The layout to start with, from a guess at the costs.
    pub fn first_layout(guess: &Profile, cores: f64) -> Layout {
        moves::plan(guess, cores, moves::GUESSED_BUSY_SHARE)
    }

    /// The layout that it would jump to, given these measured costs.
    pub fn planned_layout(profile: &Profile, cores: f64) -> Layout {
        moves::plan(profile, cores, moves::PLANNED_BUSY_SHARE)
    }

    pub fn new(guess: Profile, layout: Layout, cores: f64) -> Self {
        Self {
            cores,
            layout,
            profile: guess,
            is_measured: false,
            window: Window::default(),
            noise: Noise::default(),
            samples: 0,
            trial: None,
            blacklist: Blacklist::default(),
            uncontended_s: Vec::new(),
            easy_rates: Vec::new(),
            patience_samples: PATIENCE_SAMPLES.0,
            has_scaled_in: false,
            limit: None,
            limit_samples: 0,
            noted: Vec::new(),
        }
    }

    /// The smoothed costs.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// A change must have been carried out before the next sample starts.
    pub fn observe(&mut self, sample: Sample) -> Option<Decision> {
        self.samples += 1;
        let Sample { rows_per_s, profile, had_backlog } = sample;
        if !(0.0..f64::INFINITY).contains(&rows_per_s) {
            return None;
        }
        let Some(profile) = profile.filter(|_| rows_per_s > 0.0) else {
            // A stalled job is not an idle one.
            if had_backlog {
                return None;
            }
            self.trial = None;
            return self.scale_in(rows_per_s);
        };
        let profile = window::cleaned(profile, &self.profile)?;
        let capacity = profile.predict(&self.layout, self.cores).rows_per_s;
        self.window.push(profile, rows_per_s, capacity, had_backlog, &mut self.noise);
        if self.window.forget_before_shift(self.noise) && self.trial.is_none() {
            self.blacklist.clear();
            self.uncontended_s.clear();
        }
        self.profile = self.window.mean_profile()?;
        self.is_measured = true;
        let is_at_limit = self.window.has_backlog()
            || self.window.rate().0 >= BOTTLENECK_SHARE * self.predicted(&self.layout);
        if let Some(trial) = self.trial.take() {
            return self.evaluate(trial, is_at_limit);
        }
        if !is_at_limit {
            return self.scale_in(rows_per_s);
        }
        self.easy_rates.clear();
        if let Some((region, inflation)) = self.contended_region() {
            return self.retreat(region, inflation);
        }
        self.scale_out().or_else(|| self.explain_limit())
    }

    fn predicted(&self, layout: &Layout) -> f64 {
        self.profile.predict(layout, self.cores).rows_per_s
    }

    fn change(&mut self, layout: Layout, reason: String) -> Option<Decision> {
        self.layout.clone_from(&layout);
        self.limit = None;
        Some(Decision::Change { predicted_rows_per_s: self.predicted(&layout), layout, reason })
    }

    /// Sets the present layout and its samples aside, to compare with.
    fn begin_trial(&mut self, region: usize, predicted_gain: Option<f64>, wanted_gain: f64) {
        let (previous, window) = (self.layout.clone(), std::mem::take(&mut self.window));
        self.trial = Some(Trial { previous, window, predicted_gain, wanted_gain, region });
    }

    fn scale_out(&mut self) -> Option<Decision> {
        let (rows_per_s, has_backlog) = (self.window.rate().0, self.window.has_backlog());
        if self.window.len() < if has_backlog { 2 } else { AGREEING_SAMPLES } {
            return None;
        }
        // A plan made from noisy costs always promises something.
        let least_gain = WORTHWHILE_GAIN * (self.noise.of_costs / (self.window.len() as f64).sqrt()).exp();
        let present = self.profile.predict(&self.layout, self.cores);
        let options = moves::options(&self.profile, &self.layout, self.cores).into_iter();
        // Without a backlog the load is known, and there is no need to go all the way.
        let mut options = options.map(|option| {
            if has_backlog { option } else { moves::shrink(&self.profile, &option, rows_per_s, 1.0) }
        });
        let layout = options.find(|option| {
            self.predicted(option) / present.rows_per_s >= least_gain
                && self.blacklist.allows(option, self.samples)
        })?;
        let predicted_gain = self.predicted(&layout) / present.rows_per_s;
        let wanted_gain = (1.0 + KEPT_SHARE_OF_GAIN * (predicted_gain - 1.0)).min(CLEAR_GAIN);
        let reason =
            wording::scale_out(&self.profile, &self.layout, &layout, rows_per_s, has_backlog, self.cores);
        if std::mem::take(&mut self.has_scaled_in) {
            self.patience_samples = (2 * self.patience_samples).min(PATIENCE_SAMPLES.1);
        }
        self.uncontended_s = self.profile.regions.iter().map(RegionCost::work_s).collect();
        self.begin_trial(present.bottleneck.0, Some(predicted_gain), wanted_gain);
        self.change(layout, reason)
    }

    /// A region whose replicas have made each row so slow that fewer may be faster, and by how much.
    fn contended_region(&mut self) -> Option<(usize, f64)> {
        let least_inflation = (2.0 * self.noise.of_costs).exp();
        let found =
            moves::contended(&self.profile, &self.layout, &self.uncontended_s, least_inflation, self.cores);
        if found.is_none() && self.window.len() >= AGREEING_SAMPLES {
            self.uncontended_s.clear();
        }
        found
    }

    /// A jump can gain and still overshoot, which the model cannot see.
    fn retreat(&mut self, region: usize, inflation: f64) -> Option<Decision> {
        if self.window.len() < AGREEING_SAMPLES {
            return None;
        }
        let mut layout = self.layout.clone();
        layout.0[region].replicas = layout.0[region].replicas.div_ceil(2);
        let reason = wording::retreat(&self.profile, &self.layout, &layout, self.window.rate().0, inflation);
        self.begin_trial(region, None, KEPT_RETREAT);
        self.change(layout, reason)
    }

    fn evaluate(&mut self, trial: Trial, is_at_limit: bool) -> Option<Decision> {
        let ((before, samples_before), (after, samples_after)) = (trial.window.rate(), self.window.rate());
        let surplus = (after / (trial.wanted_gain * before)).ln();
        let error = self.noise.of_rates * (1.0 / samples_before as f64 + 1.0 / samples_after as f64).sqrt();
        let samples = self.window.len();
        // The verdict waits until it stands out from the noise, or time is up.
        let doubt = if samples < TRIAL_SAMPLES.1 { 1.5 * error } else { 0.0 };
        // A job that now keeps up with its input cannot show its whole gain.
        if surplus >= doubt || (!is_at_limit && samples >= TRIAL_SAMPLES.0) {
            if trial.is_retreat() {
                self.blacklist.bar(trial.region, &self.layout, &trial.previous, self.samples);
            }
            return None;
        }
        if samples < TRIAL_SAMPLES.0 || surplus > -doubt {
            self.trial = Some(trial);
            return None;
        }
        if !trial.is_retreat() {
            self.blacklist.bar(trial.region, &trial.previous, &self.layout, self.samples);
        }
        let reason = wording::undo(
            &self.profile,
            &self.layout,
            &trial.previous,
            [before, after],
            trial.predicted_gain,
        );
        // What was measured under the failed layout says nothing about the old one.
        self.window = trial.window;
        self.profile = self.window.mean_profile()?;
        self.uncontended_s.clear();
        self.change(trial.previous, reason)
    }

    fn scale_in(&mut self, rows_per_s: f64) -> Option<Decision> {
        self.limit = None;
        self.uncontended_s.clear();
        self.easy_rates.push(rows_per_s);
        if self.easy_rates.len() < self.patience_samples {
            return None;
        }
        let peak_rows_per_s = self.easy_rates.drain(..).fold(0.0, f64::max);
        let layout = moves::shrink(&self.profile, &self.layout, peak_rows_per_s, SHRUNK_LANE_SHARE);
        if layout == self.layout || !self.is_measured {
            return None;
        }
        let reason = wording::scale_in(&self.profile, &self.layout, &layout, peak_rows_per_s, self.cores);
        self.has_scaled_in = true;
        self.window = Window::default();
        self.change(layout, reason)
    }

    fn explain_limit(&mut self) -> Option<Decision> {
        let prediction = self.profile.predict(&self.layout, self.cores);
        let (region, pipeline) = prediction.bottleneck;
        let operators = &self.profile.regions.get(region)?.operators;
        let span = self.layout.0[region].spans().nth(pipeline)?;
        let costliest = span.clone().max_by(|&a, &b| {
            (operators[a].busy_s * operators[a].rows_in)
                .total_cmp(&(operators[b].busy_s * operators[b].rows_in))
        })?;
        let hottest = span.max_by(|&a, &b| operators[a].hot_share.total_cmp(&operators[b].hot_share))?;
        let is_skewed = operators[hottest].hot_share >= moves::NOTABLE_HOT_SHARE;
        let is_pipeline_bound =
            self.window.has_backlog() && prediction.busy_shares[region] >= BOTTLENECK_SHARE;
        let limit = (is_skewed || operators[costliest].role != Role::Work)
            .then_some((region, if is_skewed { hottest } else { costliest }));
        let limit = limit.filter(|limit| is_pipeline_bound && !self.noted.contains(limit));
        self.limit_samples = if limit == self.limit { self.limit_samples + 1 } else { 1 };
        self.limit = limit;
        let limit = limit.filter(|_| self.limit_samples >= AGREEING_SAMPLES)?;
        self.noted.push(limit);
        Some(Decision::Note(wording::limit(&operators[limit.1], is_skewed, self.window.rate().0)))
    }
}
