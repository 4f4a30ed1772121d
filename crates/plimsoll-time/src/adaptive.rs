//! The adaptive policy: the newest trusted event time, less the shortest wait that the late rate affords.
//!
//! [`frontier`] decides which time to trust and [`wait`] how long to wait. This file sorts each row into
//! its case and moves the watermark. `docs/watermarks.md` explains the method.

mod accounts;
mod budget;
mod catch_up;
mod frontier;
mod opening;
mod sample;
mod wait;

use serde::{Deserialize, Serialize};

use self::catch_up::CatchUp;
use self::frontier::Frontier;
use self::opening::Opening;
use self::sample::Group;
use self::wait::{Rate, Wait};
use crate::ledger::Ledger;
use crate::policy::UNKNOWN_ARRIVAL;
use crate::snapshot::{self, Kind};
use crate::{Advance, NO_WATERMARK, Observations, Policy, Report};

/// A row that lags by more than this many times the stream's age is not worth stalling the stream for.
const MAX_LAG_AGES: i64 = 8;
/// A younger stream counts as this old.
const MIN_AGE_MS: i64 = 60_000;

pub(crate) struct Adaptive {
    rate: Rate,
    min_wait_ms: i64,
    max_wait_ms: i64,
    /// The wait that the state asks for, within the floor and the ceiling.
    wait_ms: i64,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Present until the first watermark.
    opening: Option<Opening>,
    frontier: Frontier,
    wait: Wait,
    catch_up: Option<CatchUp>,
    watermark_ms: i64,
    /// The event time at which the stream began.
    origin_ms: i64,
    review_row: u64,
    behind_by_ceiling: u64,
    ledger: Ledger,
}

impl Adaptive {
    pub fn new(late_rate: f64, min_wait_ms: i64, max_wait_ms: Option<i64>, saved: Option<State>) -> Self {
        let fresh =
            || State { opening: Some(Opening::default()), watermark_ms: NO_WATERMARK, ..State::default() };
        let max_wait_ms = max_wait_ms.unwrap_or(i64::MAX).max(0);
        let mut policy = Self {
            rate: Rate::new(late_rate),
            min_wait_ms: min_wait_ms.clamp(0, max_wait_ms),
            max_wait_ms,
            wait_ms: 0,
            state: saved.unwrap_or_else(fresh),
        };
        policy.update_wait();
        policy
    }

    fn update_wait(&mut self) {
        self.wait_ms = self.state.wait.wanted_ms().clamp(self.min_wait_ms, self.max_wait_ms);
    }

    /// Counts the leading rows that can move nothing, which are most rows, and returns how many they are.
    #[inline]
    fn count_routine(&mut self, events_ms: &[i64]) -> usize {
        let state = &mut self.state;
        let before_review = (state.review_row - state.ledger.rows).min(events_ms.len() as u64) as usize;
        let events_ms = &events_ms[..before_review];
        let rows = state.wait.count_routine(events_ms, state.frontier.newest_ms, state.watermark_ms);
        state.ledger.rows += rows as u64;
        rows
    }

    /// Takes any row after the opening, and says whether it is far ahead.
    #[inline]
    fn take(&mut self, event_ms: i64, arrival_ms: i64) -> bool {
        let row = self.state.ledger.rows;
        let mut is_far_ahead = false;
        if event_ms > self.state.frontier.newest_ms {
            is_far_ahead = !self.take_newer(event_ms, arrival_ms);
        } else {
            self.take_older(event_ms, row);
        }
        if row >= self.state.review_row {
            self.review(row);
        }
        self.state.ledger.rows += 1;
        is_far_ahead
    }

    /// Says whether the row was believed.
    #[inline]
    fn take_newer(&mut self, event_ms: i64, arrival_ms: i64) -> bool {
        let state = &mut self.state;
        let Some(slip_ms) = state.frontier.advance(event_ms, arrival_ms, state.wait.settled_ms) else {
            return state.frontier.vote(event_ms, arrival_ms, state.ledger.rows - state.ledger.behind);
        };
        let row = state.ledger.rows;
        if let Some(catch_up) = &state.catch_up {
            // The lanes are drifting apart, and will go on doing so after the hold.
            state.wait.expect_surge(row, (row - catch_up.first_row) / 4);
            if catch_up.is_over(event_ms, arrival_ms) {
                state.catch_up = None;
            }
        } else if let Some(begun) = CatchUp::begin(row, event_ms, arrival_ms, slip_ms, state.wait.settled_ms)
        {
            state.catch_up = Some(begun);
        }
        true
    }

    #[cold]
    fn take_older(&mut self, event_ms: i64, row: u64) {
        let state = &mut self.state;
        let lag_ms = state.frontier.newest_ms.saturating_sub(event_ms);
        if event_ms >= state.watermark_ms {
            state.wait.count_on_time(lag_ms, row);
        } else {
            state.ledger.record_behind(row, event_ms, state.watermark_ms, self.rate.gap_rows);
            let was_wanted = lag_ms > self.max_wait_ms && lag_ms <= state.wait.wanted_ms();
            state.behind_by_ceiling += u64::from(was_wanted);
            let age_ms = state.frontier.newest_ms.saturating_sub(state.origin_ms).max(MIN_AGE_MS);
            if lag_ms / MAX_LAG_AGES > age_ms {
                state.wait.count_lost();
            } else if state.wait.count_behind(lag_ms, row, &self.rate) {
                state.review_row = row;
            }
        }
        self.update_wait();
    }

    #[cold]
    fn review(&mut self, row: u64) {
        self.state.wait.review(row, &self.rate, &self.state.frontier);
        self.state.frontier.review(row);
        self.state.review_row = self.state.wait.next_review_row(row, &self.rate);
        self.update_wait();
    }

    /// Adds a row to the opening, and starts the estimates once that is long enough.
    #[cold]
    fn take_opening(&mut self, event_ms: i64, arrival_ms: i64) {
        let group = self.state.opening.as_mut().and_then(|opening| opening.push(event_ms));
        if let Some(group) = group
            && let Some(opening) = self.state.opening.take()
        {
            self.start(&opening, &group, arrival_ms);
        }
        self.state.ledger.rows += 1;
    }

    fn start(&mut self, opening: &Opening, group: &Group, arrival_ms: i64) {
        let state = &mut self.state;
        let row = state.ledger.rows;
        let doubted_ms = opening.trailing_beyond_ms(group.newest_ms);
        let far_ahead = opening.rows_beyond(group.newest_ms) - doubted_ms.len() as u64;
        state.frontier = Frontier::new(group, arrival_ms, far_ahead);
        for &event_ms in doubted_ms {
            state.frontier.vote(event_ms, UNKNOWN_ARRIVAL, row);
        }
        state.origin_ms = group.oldest_ms;
        let mut newest_ms = i64::MIN;
        for event_ms in opening.believed_ms(group) {
            newest_ms = newest_ms.max(event_ms);
            let lag_ms = newest_ms.saturating_sub(event_ms);
            state.wait.count_on_time(lag_ms, row);
            state.wait.refine_grain(group.newest_ms.saturating_sub(event_ms));
            // Only the quickest rows have arrived so far, so the lags have yet to grow.
            state.wait.surge(lag_ms, row);
        }
        self.review(row);
    }

    /// Raises the watermark as far as the wait allows, and says whether it rose.
    #[inline]
    fn lift(&mut self) -> bool {
        let state = &mut self.state;
        let wait_ms = if state.catch_up.is_some() { self.max_wait_ms } else { self.wait_ms };
        let watermark_ms = state.frontier.newest_ms.saturating_sub(wait_ms);
        let rises = watermark_ms > state.watermark_ms;
        state.watermark_ms = state.watermark_ms.max(watermark_ms);
        rises
    }
}

impl Policy for Adaptive {
    fn observe(
        &mut self,
        events_ms: &[i64],
        arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize {
        let arrival_ms = |row: usize| arrivals_ms.map_or(UNKNOWN_ARRIVAL, |arrivals_ms| arrivals_ms[row]);
        let mut row = 0;
        while row < events_ms.len() {
            if self.state.opening.is_some() {
                self.take_opening(events_ms[row], arrival_ms(row));
            } else {
                row += self.count_routine(&events_ms[row..]);
                let Some(&event_ms) = events_ms.get(row) else { break };
                if self.take(event_ms, arrival_ms(row)) {
                    seen.far_ahead.push(row);
                }
            }
            if self.state.opening.is_none() && self.lift() {
                seen.advances.push(Advance { row, watermark_ms: self.state.watermark_ms });
                if self.state.watermark_ms > stop_above_ms {
                    return row + 1;
                }
            }
            row += 1;
        }
        events_ms.len()
    }

    fn watermark_ms(&self) -> i64 {
        self.state.watermark_ms
    }

    fn newest_trusted_ms(&self) -> i64 {
        self.state.opening.as_ref().map_or(self.state.frontier.newest_ms, Opening::newest_trusted_ms)
    }

    fn report(&self) -> Report {
        let state = &self.state;
        Report {
            far_ahead: state.opening.as_ref().map_or(state.frontier.far_ahead, Opening::far_ahead),
            behind_by_ceiling: state.behind_by_ceiling,
            ..state.ledger.report(state.frontier.newest_ms, state.watermark_ms)
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::Adaptive, &self.state)
    }
}
