//! What every watermark policy offers, and how a job names one.

use serde::{Deserialize, Serialize};

use crate::Experience;

/// The watermark before a policy has given one. No row is behind it.
pub const NO_WATERMARK: i64 = i64::MIN;

/// The watermark once the input has ended.
pub const END_OF_TIME: i64 = i64::MAX;

/// The arrival of a row that has none.
pub(crate) const UNKNOWN_ARRIVAL: i64 = i64::MIN;

/// A policy and its settings. Times are milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum PolicySpec {
    /// The newest event time, less a fixed delay.
    Fixed { delay_ms: i64 },
    /// The regression method of Onishi, Michaelis and Kanemasa.
    Gaussian { period_ms: i64, history_periods: usize, confidence: f64 },
    /// The shortest wait that leaves at most `late_rate` of the rows behind.
    Adaptive { late_rate: f64, min_wait_ms: i64, max_wait_ms: Option<i64> },
}

/// The watermark rose to `watermark_ms` once the row at index `row` had been seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Advance {
    pub row: usize,
    pub watermark_ms: i64,
}

/// What a policy noticed in a run of rows. Indexes count from the start of the run.
#[derive(Debug, Default)]
pub struct Observations {
    pub advances: Vec<Advance>,
    /// Rows stamped so far ahead that the policy does not trust their clock.
    ///
    /// This is the view as each row arrives: it has the first rows of a real jump, and none from before the
    /// first watermark. [`Report::far_ahead`] counts with hindsight.
    pub far_ahead: Vec<usize>,
}

/// A stretch of rows that fell behind together, beyond what the past gave reason to expect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Burst {
    /// The partition's rows before the burst began.
    pub first_row: u64,
    pub rows_behind: u64,
    pub earliest_event_ms: i64,
    /// How far the worst row was behind the watermark.
    pub depth_ms: i64,
}

/// A jump of the newest time that the policy followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leap {
    pub from_ms: i64,
    pub to_ms: i64,
    /// The partition's rows before it, and how many of those were behind.
    pub rows_before: u64,
    pub behind_before: u64,
}

/// A policy's account of its partition so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub rows: u64,
    /// Rows strictly earlier than the watermark in force as they arrived.
    pub behind: u64,
    pub far_ahead: u64,
    /// The newest trusted time less the watermark, now.
    pub wait_ms: Option<i64>,
    /// Rows that were behind only because the ceiling cut the wait short.
    pub behind_by_ceiling: u64,
    /// The largest few bursts, in order of arrival.
    pub bursts: Vec<Burst>,
    /// A leap that most rows since have not made, so the watermark stands on a wrong clock.
    pub false_leap: Option<Leap>,
}

/// Estimates one partition's watermark from its rows, in arrival order.
///
/// A policy never looks ahead and reads no clock, so any split of the rows into runs gives the same
/// watermarks. The watermark never falls.
pub trait Policy: Send {
    /// Sees rows in order, and stops after the first that lifts the watermark above `stop_above_ms`.
    /// Appends to `seen`, and returns how many rows it took.
    ///
    /// `arrivals_ms`, where the input has an arrival clock, is as long as `events_ms`. An arrival of
    /// `i64::MIN` is unknown.
    fn observe(
        &mut self,
        events_ms: &[i64],
        arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize;

    /// As [`Policy::observe`], but a policy that learns does so from and into its table's `experience`.
    fn observe_with(
        &mut self,
        _experience: &mut Experience,
        events_ms: &[i64],
        arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize {
        self.observe(events_ms, arrivals_ms, stop_above_ms, seen)
    }

    fn watermark_ms(&self) -> i64;

    /// The table's watermark went on without this partition, so rows before it are behind.
    fn raise_to(&mut self, watermark_ms: i64);

    /// The table was silent for this long, which explains a step of that length.
    fn expect_gap(&mut self, _silent_ms: i64) {}

    /// The newest trusted time less the whole wait. In a silence, the watermark may rise from here.
    fn waited_for_ms(&self) -> i64;

    /// The newest event time that the policy believes, or [`NO_WATERMARK`] before any row.
    /// The adaptive policy believes no row until it has seen two.
    fn newest_trusted_ms(&self) -> i64;

    fn report(&self) -> Report;

    /// The policy's state, for [`PolicySpec::restore`].
    fn snapshot(&self) -> Vec<u8>;
}

/// A snapshot that no version of this policy wrote.
#[derive(Debug, thiserror::Error)]
#[error("the saved watermark state cannot be read: {0}")]
pub struct SnapshotError(pub(crate) String);
