//! The regression method of Onishi, Michaelis and Kanemasa (IoTDI 2020), kept as a baseline.
//!
//! Each period it fits event time to the clock, and waits for 2.58 deviations of the residuals. Three
//! guards are added: the watermark never falls, never passes the newest event, and holds on few samples.

mod moments;
mod quantiles;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::moments::{Moments, Point};
use crate::ledger::{DEFAULT_BURST_GAP_ROWS, Ledger};
use crate::policy::UNKNOWN_ARRIVAL;
use crate::snapshot::{self, Kind};
use crate::{Advance, NO_WATERMARK, Observations, Policy, Report};

/// A period runs on until it has this many rows: confidence limits from fewer are uselessly wide.
const MIN_PERIOD_ROWS: f64 = 10.0;
const DEVIATIONS: f64 = 2.58;
/// The quantiles' expansions lose their accuracy beyond this.
const MAX_CONFIDENCE: f64 = 0.9999;

pub(crate) struct Gaussian {
    period_ms: i64,
    history_periods: usize,
    normal_quantile: f64,
    state: State,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    newest_ms: i64,
    watermark_ms: i64,
    /// The last known arrival, which stands in for an unknown one.
    arrival_ms: Option<i64>,
    period_start: i64,
    period: Moments,
    /// The means of past periods, oldest first.
    history: VecDeque<Point>,
    ledger: Ledger,
}

impl Gaussian {
    pub fn new(period_ms: i64, history_periods: usize, confidence: f64, saved: Option<State>) -> Self {
        Self {
            period_ms,
            history_periods: history_periods.max(2),
            normal_quantile: quantiles::normal_two_sided(confidence.min(MAX_CONFIDENCE)),
            state: saved.unwrap_or_else(|| State {
                newest_ms: NO_WATERMARK,
                watermark_ms: NO_WATERMARK,
                arrival_ms: None,
                period_start: 0,
                period: Moments::default(),
                history: VecDeque::new(),
                ledger: Ledger::default(),
            }),
        }
    }

    /// Takes one row, and returns the method's estimate if the row ends a period.
    #[inline]
    fn step(&mut self, event_ms: i64, clock: i64) -> Option<i64> {
        let mut estimate_ms = None;
        // The distance either way, so that a clock that steps back does not hold the period open.
        let elapsed = clock.saturating_sub(self.state.period_start).saturating_abs();
        if elapsed >= self.period_ms && self.state.period.count >= MIN_PERIOD_ROWS {
            estimate_ms = self.estimate_ms(clock as f64);
            let ended = std::mem::take(&mut self.state.period);
            self.state.history.push_back(ended.mean());
            let surplus = self.state.history.len().saturating_sub(self.history_periods);
            self.state.history.drain(..surplus);
        }
        if self.state.period.count == 0.0 {
            self.state.period_start = clock;
        }
        self.state.period.add(Point { clock: clock as f64, event_ms: event_ms as f64 });
        estimate_ms
    }

    fn estimate_ms(&self, now: f64) -> Option<i64> {
        let mut fit = Moments::default();
        self.state.history.iter().for_each(|&mean| fit.add(mean));
        let (slope, centre) = (fit.slope()?, fit.mean());
        let expected_ms = |clock: f64| centre.event_ms + slope * (clock - centre.clock);

        let period = &self.state.period;
        let mean_ms = expected_ms(period.mean().clock) - period.mean().event_ms;
        let deviation_ms = period.residual_deviation_ms(slope);
        let freedom = period.count - 1.0;
        let t = quantiles::student_t(self.normal_quantile, freedom);
        let chi_square = quantiles::chi_square(-self.normal_quantile, freedom);
        let upper_mean_ms = mean_ms + t * deviation_ms / period.count.sqrt();
        let upper_deviation_ms = deviation_ms * (freedom / chi_square).sqrt();
        Some((expected_ms(now) - upper_mean_ms - DEVIATIONS * upper_deviation_ms) as i64)
    }
}

impl Policy for Gaussian {
    fn observe(
        &mut self,
        events_ms: &[i64],
        arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize {
        for (row, &event_ms) in events_ms.iter().enumerate() {
            let state = &mut self.state;
            let position = state.ledger.rows;
            state.ledger.rows += 1;
            if event_ms < state.watermark_ms {
                state.ledger.record_behind(position, event_ms, state.watermark_ms, DEFAULT_BURST_GAP_ROWS);
            }
            let arrival_ms =
                arrivals_ms.map(|arrivals| arrivals[row]).filter(|&known| known != UNKNOWN_ARRIVAL);
            state.arrival_ms = arrival_ms.or(state.arrival_ms);
            let clock = state.arrival_ms.unwrap_or(position as i64);
            // The estimate is made from the rows before this one, so they bound it too.
            let newest_before_ms = state.newest_ms;
            state.newest_ms = newest_before_ms.max(event_ms);

            let Some(estimate_ms) = self.step(event_ms, clock) else { continue };
            let watermark_ms = estimate_ms.min(newest_before_ms);
            if watermark_ms > self.state.watermark_ms {
                self.state.watermark_ms = watermark_ms;
                seen.advances.push(Advance { row, watermark_ms });
                if watermark_ms > stop_above_ms {
                    return row + 1;
                }
            }
        }
        events_ms.len()
    }

    fn watermark_ms(&self) -> i64 {
        self.state.watermark_ms
    }

    fn raise_to(&mut self, watermark_ms: i64) {
        self.state.watermark_ms = self.state.watermark_ms.max(watermark_ms);
    }

    fn waited_for_ms(&self) -> i64 {
        // With no estimate, there is no wait to serve.
        if self.state.watermark_ms == NO_WATERMARK { self.state.newest_ms } else { self.state.watermark_ms }
    }

    fn newest_trusted_ms(&self) -> i64 {
        self.state.newest_ms
    }

    fn report(&self) -> Report {
        self.state.ledger.report(self.state.newest_ms, self.state.watermark_ms)
    }

    fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::Gaussian, &self.state)
    }
}
