//! Whether the keys may take the watermark past that of the partitions.
//!
//! Their watermark is always worked out, and charged for the rows that would have been behind it. It is used only
//! while that keeps to the late rate.

use serde::{Deserialize, Serialize};

/// The share of the late rate that leading may spend.
const SPENT_SHARE: f64 = 0.75;
/// It may owe what this many rows will earn, and a few rows for chance: more as it earns more, up to the last.
const LOAN_TERM_ROWS: f64 = 1000.0;
const CHANCE_ROWS: (f64, f64) = (1.0, 6.0);
/// Debt past the loan by more than this is written off. A young stream, whose keys are all new, owes less.
const MAX_ARREARS_ROWS: f64 = 16.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lead {
    /// The watermark, had the keys always led.
    trial_ms: Option<i64>,
    earned_rows: f64,
    debt_rows: f64,
}

impl Lead {
    fn loan_rows(&self, late_rate: f64) -> f64 {
        LOAN_TERM_ROWS * late_rate + (CHANCE_ROWS.0 + self.earned_rows).min(CHANCE_ROWS.1)
    }

    pub fn count(&mut self, event_ms: i64, watermark_ms: i64, late_rate: f64) {
        self.earned_rows += late_rate;
        self.debt_rows = (self.debt_rows - SPENT_SHARE * late_rate).max(0.0);
        if Some(event_ms) < self.trial_ms.max(Some(watermark_ms)) {
            let most_rows = self.loan_rows(late_rate) + self.earned_rows.min(MAX_ARREARS_ROWS);
            self.debt_rows = (self.debt_rows + 1.0).min(most_rows);
        }
    }

    /// `due_ms`, as far as it may be used.
    pub fn limit(&mut self, due_ms: i64, unkeyed_ms: i64, late_rate: f64) -> i64 {
        self.trial_ms = self.trial_ms.max(Some(due_ms));
        if self.debt_rows <= self.loan_rows(late_rate) { due_ms } else { due_ms.min(unkeyed_ms) }
    }
}
