//! How long to wait for a row that trails the newest of its own key.
//!
//! It is the longest such lag in recent rows, with headroom. A new longest comes about once in as many rows as are
//! remembered, so this spends a small share of the late rate.

use serde::{Deserialize, Serialize};

/// Each of the two spans that are remembered has the rows in which the late rate allows this many to be late.
const SPAN_LATE_ROWS: f64 = 16.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Disorder {
    /// In the last span, and in this one.
    longest_ms: [i64; 2],
    rows: u64,
}

impl Disorder {
    pub fn count(&mut self, lag_ms: i64, late_rate: f64) {
        self.rows += 1;
        if self.rows as f64 * late_rate > SPAN_LATE_ROWS {
            (self.longest_ms, self.rows) = ([self.longest_ms[1], 0], 0);
        }
        self.longest_ms[1] = self.longest_ms[1].max(lag_ms);
    }

    pub fn wait_ms(&self) -> i64 {
        let longest_ms = self.longest_ms[0].max(self.longest_ms[1]);
        longest_ms + longest_ms / 2
    }
}
