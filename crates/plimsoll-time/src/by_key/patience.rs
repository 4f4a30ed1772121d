//! How long a reliable key is waited for. One that has gone dark looks the same as one that has stopped, so this
//! is short until backlogs cost more than the late rate affords.

use serde::{Deserialize, Serialize};

use super::beat::Beat;

/// The least patience is so many of the key's steps, unless the table earns this much of a late row sooner.
const STEPS: f64 = 12.0;
const EARNED_ROWS: f64 = 0.25;
/// The table's pace is the mean over about this many rows.
const PACE_ROWS: u64 = 4096;
const MAX_SAVINGS_ROWS: f64 = 64.0;
/// One backlog says little of the longest, so it is multiplied by this, over the cube of the count of its like.
const FIRST_HEADROOM: f64 = 1024.0;
const HEADROOM: f64 = 1.1;
/// A backlog is remembered for this many times the rows that would pay for losing it.
const MEMORY: f64 = 4.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Patience {
    row: u64,
    /// How far a row moves the newest time.
    pace_ms: f64,
    /// The row by which the late rate will have paid for the backlogs so far, had they been lost.
    paid_at_row: f64,
    longest_ms: i64,
    /// The backlogs that were over half as long.
    long_backlogs: u32,
    /// The row at which the longest is halved.
    fades_at_row: f64,
}

impl Patience {
    pub fn count(&mut self, advance_ms: i64, late_rate: f64) {
        self.row += 1;
        self.pace_ms += (advance_ms as f64 - self.pace_ms) / self.row.min(PACE_ROWS) as f64;
        if self.longest_ms > 0 && self.row as f64 > self.fades_at_row {
            (self.longest_ms, self.fades_at_row) =
                (self.longest_ms / 2, self.row as f64 + MEMORY / late_rate);
        }
    }

    /// Counts a row that the least patience would have lost. Says whether the patience has leapt.
    pub fn count_backlog(&mut self, lag_ms: i64, is_first: bool, late_rate: f64) -> bool {
        let (row, before_ms) = (self.row as f64, self.longest_ms);
        self.paid_at_row = self.paid_at_row.clamp(row - MAX_SAVINGS_ROWS / late_rate, row) + 1.0 / late_rate;
        if lag_ms > self.longest_ms && (self.paid_at_row > row || self.longest_ms > 0) {
            self.longest_ms = lag_ms;
        }
        let has_leapt = self.longest_ms / 2 > before_ms;
        if has_leapt {
            self.long_backlogs = 0;
        }
        if self.longest_ms > 0 && lag_ms > self.longest_ms / 2 {
            self.long_backlogs = self.long_backlogs.saturating_add(is_first.into());
            self.fades_at_row = self.fades_at_row.max(row) + MEMORY / late_rate;
        }
        has_leapt
    }

    pub fn least_ms(&self, beat: &Beat, late_rate: f64) -> i64 {
        (STEPS * f64::from(beat.step_ms())).min(self.pace_ms * EARNED_ROWS / late_rate) as i64
    }

    pub fn wanted_ms(&self, beat: &Beat, late_rate: f64) -> i64 {
        let headroom = HEADROOM + FIRST_HEADROOM / f64::from(self.long_backlogs.max(1)).powi(3);
        self.least_ms(beat, late_rate).max((self.longest_ms as f64 * headroom) as i64)
    }
}
