//! The load that a source is offered: a regression line, which starts afresh at a step.

use std::collections::VecDeque;

/// Nothing is believed on fewer samples than this, and no slope on fewer than twice as many.
const LEAST_SAMPLES: usize = 3;
/// A slope is believed if it is this many standard errors from zero.
const SLOPE_ERRORS: f64 = 4.0;
/// Two levels are a step if they differ by this share and this many deviations, and leave this share of a line's squared error.
const STEP_SHARE: f64 = 0.1;
const STEP_DEVIATIONS: f64 = 4.0;
const STEP_ERROR_SHARE: f64 = 0.4;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    pub rows_per_s: f64,
    /// The change in `rows_per_s` each second, less what may be noise.
    pub slope: f64,
}

#[derive(Default)]
pub(super) struct Trend {
    /// Seconds, and rows per second.
    samples: VecDeque<(f64, f64)>,
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn with(self, value: f64, weight: f64) -> Self {
        Self {
            count: self.count + weight,
            sum: self.sum + weight * value,
            squares: self.squares + weight * value * value,
        }
    }

    fn mean(self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    fn squared_error(self) -> f64 {
        (self.squares - self.sum * self.mean()).max(0.0)
    }
}

impl Trend {
    /// `None` while there are too few samples, as just after a step.
    pub fn add(&mut self, now_s: f64, rows_per_s: f64, window_s: f64) -> Option<Load> {
        self.samples.push_back((now_s, rows_per_s));
        while self.samples.len() > LEAST_SAMPLES && self.samples[0].0 <= now_s - window_s {
            self.samples.pop_front();
        }
        if self.samples.len() < LEAST_SAMPLES {
            return None;
        }
        if let Some(first) = self.step(self.line().1) {
            if self.samples.len() - first < LEAST_SAMPLES {
                return None;
            }
            self.samples.drain(..first);
        }
        let Load { rows_per_s, slope } = self.line().0;
        Some(Load { rows_per_s: rows_per_s.max(0.0), slope })
    }

    fn moments(&self) -> Moments {
        self.samples.iter().fold(Moments::default(), |moments, sample| moments.with(sample.1, 1.0))
    }

    /// The load now, and the squared error of the best line.
    fn line(&self) -> (Load, f64) {
        let all = self.moments();
        let mean_s = self.samples.iter().map(|sample| sample.0).sum::<f64>() / all.count;
        let (spread, covariance) =
            self.samples.iter().fold((0.0, 0.0), |(spread, covariance), (at_s, value)| {
                (spread + (at_s - mean_s).powi(2), covariance + (at_s - mean_s) * (value - all.mean()))
            });
        let slope = covariance / spread;
        let error = (all.squared_error() - slope * covariance).max(0.0);
        let doubt = SLOPE_ERRORS * (error / (all.count - 2.0) / spread).sqrt();
        let is_clear = self.samples.len() >= 2 * LEAST_SAMPLES && slope.abs() > doubt;
        let (slope, sure_slope) = if is_clear { (slope, slope - doubt.copysign(slope)) } else { (0.0, 0.0) };
        let now_s = self.samples.back().map_or(mean_s, |sample| sample.0);
        (Load { rows_per_s: all.mean() + slope * (now_s - mean_s), slope: sure_slope }, error)
    }

    /// The first sample after a step. The one before it may lie on either side or between, so it counts for neither.
    fn step(&self, line_error: f64) -> Option<usize> {
        let (mut before, mut after) = (Moments::default(), self.moments());
        let mut best = (STEP_ERROR_SHARE * line_error, None);
        for (index, &(_, value)) in self.samples.iter().enumerate() {
            after = after.with(value, -1.0);
            // With nothing after it, the newest sample alone is the new level.
            let (old, new) = (before.mean(), if after.count > 0.0 { after.mean() } else { value });
            let outside = value - value.max(old.min(new)).min(old.max(new));
            let error = before.squared_error() + after.squared_error() + outside * outside;
            let deviation = (error / (before.count + after.count)).sqrt();
            let is_large =
                (new - old).abs() > (STEP_SHARE * old.abs().max(new.abs())).max(STEP_DEVIATIONS * deviation);
            if index >= 2 && is_large && error < best.0 {
                best = (error, Some(index + 1));
            }
            before = before.with(value, 1.0);
        }
        best.1
    }
}
