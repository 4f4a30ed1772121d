//! The adaptive policy: the newest trusted event time, less the shortest wait that the late rate affords.
//!
//! [`frontier`] decides which time to trust and [`wait`] how long to wait. This file sorts each row into
//! its case and moves the watermark. `docs/watermarks.md` explains the method.

mod accounts;
mod budget;
mod catch_up;
mod experience;
mod frontier;
mod opening;
mod sample;
mod version_1;
mod wait;

use serde::{Deserialize, Serialize};

use self::catch_up::CatchUp;
pub use self::experience::Experience;
use self::experience::Learned;
use self::frontier::Frontier;
use self::opening::Opening;
use self::sample::Group;
pub(crate) use self::version_1::StateV1;
use self::wait::Rate;
use crate::ledger::Ledger;
use crate::policy::UNKNOWN_ARRIVAL;
use crate::snapshot::{self, Kind};
use crate::{Advance, Leap, NO_WATERMARK, Observations, Policy, Report};

/// A row that lags by more than this many times the stream's age is not worth stalling the stream for.
const MAX_LAG_AGES: i64 = 8;
/// A younger stream counts as this old.
const MIN_AGE_MS: i64 = 60_000;
/// A table that has seen this many rows knows its lags better than a new partition's first rows do.
const SEASONED_ROWS: u64 = 1024;
/// A stream soon passes a shorter false leap by itself.
const MIN_LEAP_MS: i64 = 15 * 60_000;
/// A leap was false if this many rows since were behind, and this many for each that was not.
const FALSE_LEAP_ROWS: u64 = 256;
const FALSE_LEAP_ODDS: u64 = 4;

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
    learned: Box<Learned>,
    catch_up: Option<CatchUp>,
    watermark_ms: i64,
    /// The event time at which the stream began.
    origin_ms: i64,
    behind_by_ceiling: u64,
    ledger: Ledger,
    /// The last long jump that doubted rows carried.
    leap: Option<Leap>,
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
        self.wait_ms = self.state.learned.wait.wanted_ms().clamp(self.min_wait_ms, self.max_wait_ms);
    }

    /// Counts the leading rows that can move nothing, which are most rows, and returns how many they are.
    #[inline]
    fn count_routine(&mut self, events_ms: &[i64]) -> usize {
        let state = &mut self.state;
        if state.watermark_ms > state.frontier.newest_ms {
            return 0;
        }
        let learned = &mut *state.learned;
        let before_review =
            learned.review_row.saturating_sub(learned.rows).min(events_ms.len() as u64) as usize;
        let events_ms = &events_ms[..before_review];
        let rows = learned.wait.count_routine(events_ms, state.frontier.newest_ms, state.watermark_ms);
        learned.rows += rows as u64;
        state.ledger.rows += rows as u64;
        rows
    }

    /// Takes any row after the opening, and says whether it is far ahead.
    #[inline]
    fn take(&mut self, event_ms: i64, arrival_ms: i64) -> bool {
        let row = self.state.learned.rows;
        let mut is_far_ahead = false;
        if event_ms > self.state.frontier.newest_ms {
            is_far_ahead = !self.take_newer(event_ms, arrival_ms);
            self.count_if_overtaken(event_ms);
        } else {
            self.take_older(event_ms, row);
        }
        if row >= self.state.learned.review_row {
            self.review(row);
        }
        self.state.ledger.rows += 1;
        self.state.learned.rows += 1;
        is_far_ahead
    }

    /// Counts a row that is in order within its partition, and behind a watermark that went on without that.
    #[inline]
    fn count_if_overtaken(&mut self, event_ms: i64) {
        let state = &mut self.state;
        if event_ms < state.watermark_ms {
            state.ledger.record_behind(state.ledger.rows, event_ms, state.watermark_ms, self.rate.gap_rows);
            state.learned.wait.count_lost();
        }
    }

    #[cold]
    fn vote(&mut self, event_ms: i64, arrival_ms: i64) -> bool {
        let State { frontier, ledger, leap, .. } = &mut self.state;
        let from_ms = frontier.newest_ms;
        let is_believed = frontier.vote(event_ms, arrival_ms, ledger.rows - ledger.behind);
        if frontier.newest_ms.saturating_sub(from_ms) >= MIN_LEAP_MS {
            let to_ms = frontier.newest_ms;
            *leap = Some(Leap { from_ms, to_ms, rows_before: ledger.rows, behind_before: ledger.behind });
        }
        is_believed
    }

    /// Says whether the row was believed.
    #[inline]
    fn take_newer(&mut self, event_ms: i64, arrival_ms: i64) -> bool {
        let state = &mut self.state;
        let Some(slip_ms) = state.frontier.advance(event_ms, arrival_ms, state.learned.wait.settled_ms)
        else {
            return self.vote(event_ms, arrival_ms);
        };
        let row = state.learned.rows;
        if let Some(catch_up) = &state.catch_up {
            // The lanes are drifting apart, and will go on doing so after the hold.
            state.learned.wait.expect_surge(row, (row - catch_up.first_row) / 4);
            if catch_up.is_over(event_ms, arrival_ms) {
                state.catch_up = None;
            }
        } else if let Some(begun) =
            CatchUp::begin(row, event_ms, arrival_ms, slip_ms, state.learned.wait.settled_ms)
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
            state.learned.wait.count_on_time(lag_ms, row);
        } else {
            state.ledger.record_behind(state.ledger.rows, event_ms, state.watermark_ms, self.rate.gap_rows);
            let was_wanted = lag_ms > self.max_wait_ms && lag_ms <= state.learned.wait.wanted_ms();
            state.behind_by_ceiling += u64::from(was_wanted);
            let age_ms = state.frontier.newest_ms.saturating_sub(state.origin_ms).max(MIN_AGE_MS);
            if lag_ms / MAX_LAG_AGES > age_ms {
                state.learned.wait.count_lost();
            } else if state.learned.wait.count_behind(lag_ms, row, &self.rate) {
                state.learned.review_row = row;
            }
        }
        self.update_wait();
    }

    #[cold]
    fn review(&mut self, row: u64) {
        self.state.learned.wait.review(row, &self.rate, &self.state.frontier);
        self.state.frontier.review(self.state.ledger.rows);
        self.state.learned.review_row = self.state.learned.wait.next_review_row(row, &self.rate);
        self.update_wait();
    }

    /// Adds a row to the opening, and starts the estimates once that is long enough.
    #[cold]
    fn take_opening(&mut self, event_ms: i64, arrival_ms: i64) {
        self.count_if_overtaken(event_ms);
        let group = self.state.opening.as_mut().and_then(|opening| opening.push(event_ms));
        if let Some(group) = group
            && let Some(opening) = self.state.opening.take()
        {
            self.start(&opening, &group, arrival_ms);
        }
        self.state.ledger.rows += 1;
        self.state.learned.rows += 1;
    }

    fn start(&mut self, opening: &Opening, group: &Group, arrival_ms: i64) {
        let state = &mut self.state;
        let row = state.learned.rows;
        let is_first = row - state.ledger.rows < SEASONED_ROWS;
        let doubted_ms = opening.trailing_beyond_ms(group.newest_ms);
        let far_ahead = opening.rows_beyond(group.newest_ms) - doubted_ms.len() as u64;
        state.frontier = Frontier::new(group, arrival_ms, far_ahead);
        for &event_ms in doubted_ms {
            state.frontier.vote(event_ms, UNKNOWN_ARRIVAL, state.ledger.rows - state.ledger.behind);
        }
        state.origin_ms = group.oldest_ms;
        let mut newest_ms = i64::MIN;
        for event_ms in opening.believed_ms(group) {
            newest_ms = newest_ms.max(event_ms);
            let lag_ms = newest_ms.saturating_sub(event_ms);
            state.learned.wait.count_on_time(lag_ms, row);
            state.learned.wait.refine_grain(group.newest_ms.saturating_sub(event_ms));
            // Only the quickest rows have arrived so far, so the lags have yet to grow.
            if is_first {
                state.learned.wait.surge(lag_ms, row);
            }
        }
        if is_first { self.review(row) } else { self.update_wait() }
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

    fn observe_with(
        &mut self,
        experience: &mut Experience,
        events_ms: &[i64],
        arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize {
        // A partition that learned more on its own gives that to the table.
        if experience.0.rows >= self.state.learned.rows {
            std::mem::swap(&mut self.state.learned, &mut experience.0);
            self.update_wait();
        }
        let rows = self.observe(events_ms, arrivals_ms, stop_above_ms, seen);
        std::mem::swap(&mut self.state.learned, &mut experience.0);
        rows
    }

    fn raise_to(&mut self, watermark_ms: i64) {
        self.expect_gap(watermark_ms.saturating_sub(self.state.frontier.newest_ms));
        self.state.watermark_ms = self.state.watermark_ms.max(watermark_ms);
    }

    fn expect_gap(&mut self, silent_ms: i64) {
        self.state.frontier.expect_step(silent_ms);
    }

    fn waited_for_ms(&self) -> i64 {
        let Some(opening) = &self.state.opening else {
            return self.state.watermark_ms.min(self.state.frontier.newest_ms.saturating_sub(self.wait_ms));
        };
        let wait_ms = opening.longest_lag_ms().clamp(self.wait_ms, self.max_wait_ms);
        opening.newest_trusted_ms().saturating_sub(wait_ms)
    }

    fn watermark_ms(&self) -> i64 {
        self.state.watermark_ms
    }

    fn newest_trusted_ms(&self) -> i64 {
        self.state.opening.as_ref().map_or(self.state.frontier.newest_ms, Opening::newest_trusted_ms)
    }

    fn report(&self) -> Report {
        let state = &self.state;
        let is_false = |leap: &Leap| {
            let behind = state.ledger.behind - leap.behind_before;
            let on_time = state.ledger.rows - leap.rows_before - behind;
            behind >= FALSE_LEAP_ROWS.max(FALSE_LEAP_ODDS * on_time)
        };
        Report {
            false_leap: state.leap.filter(is_false),
            far_ahead: state.opening.as_ref().map_or(state.frontier.far_ahead, Opening::far_ahead),
            behind_by_ceiling: state.behind_by_ceiling,
            ..state.ledger.report(state.frontier.newest_ms, state.watermark_ms)
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::Adaptive, &self.state)
    }
}
