//! A partition's first rows, kept until there are enough to tell the stream from a wrong clock.

use serde::{Deserialize, Serialize};

use super::frontier::MIN_REACH_MS;
use super::sample::{Group, Sample};
use crate::NO_WATERMARK;

const MAX_ROWS: usize = 32;
/// A slow stream starts on this many rows, if they span [`SLOW_SPAN_MS`] and none is older than the group.
const MIN_ROWS: usize = 8;
const SLOW_SPAN_MS: i64 = 500;
/// So few rows say little about the stream's stride, so rows this close are believed.
const PROVISIONAL_REACH_MS: i64 = 60_000;
/// A row further than this before the others has a wrong clock, and is not waited for.
const MAX_STRAGGLE_MS: i64 = 12 * 3_600_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Opening {
    events_ms: Vec<i64>,
}

impl Opening {
    /// Takes a row. Once there are enough, returns the group of times to believe.
    pub fn push(&mut self, event_ms: i64) -> Option<Group> {
        self.events_ms.push(event_ms);
        let rows = self.events_ms.len();
        if rows < MIN_ROWS {
            return None;
        }
        let sample = Sample::new(&self.events_ms, MIN_REACH_MS);
        if rows >= MAX_ROWS {
            return Some(sample.middle_group());
        }
        Some(sample.oldest_group()).filter(|group| {
            let is_slow = group.newest_ms.saturating_sub(group.oldest_ms) >= SLOW_SPAN_MS;
            is_slow && group.rows >= MIN_ROWS && 2 * group.rows > rows
        })
    }

    /// The rows that belong to the stream that `group` marks, in arrival order.
    pub fn believed_ms(&self, group: &Group) -> impl Iterator<Item = i64> {
        let oldest_ms = group.oldest_ms.min(group.newest_ms.saturating_sub(MAX_STRAGGLE_MS));
        self.events_ms
            .iter()
            .copied()
            .filter(move |event_ms| (oldest_ms..=group.newest_ms).contains(event_ms))
    }

    /// The last rows, if they lie beyond `newest_ms`. No row has yet shown them to be wrong.
    pub fn trailing_beyond_ms(&self, newest_ms: i64) -> &[i64] {
        self.events_ms.rsplit(|&event_ms| event_ms <= newest_ms).next().unwrap_or_default()
    }

    pub fn rows_beyond(&self, newest_ms: i64) -> u64 {
        self.events_ms.iter().filter(|&&event_ms| event_ms > newest_ms).count() as u64
    }

    /// The newest time to believe so far. A lone row has nothing to vouch for it.
    pub fn newest_trusted_ms(&self) -> i64 {
        if self.events_ms.len() < 2 {
            return NO_WATERMARK;
        }
        Sample::new(&self.events_ms, PROVISIONAL_REACH_MS).oldest_group().newest_ms
    }

    /// How far any row so far has trailed the rows before it that are believed.
    pub fn longest_lag_ms(&self) -> i64 {
        let trusted_ms = self.newest_trusted_ms();
        let mut newest_ms = i64::MIN;
        let lags_ms = self.events_ms.iter().filter(|&&event_ms| event_ms <= trusted_ms).map(|&event_ms| {
            newest_ms = newest_ms.max(event_ms);
            newest_ms.saturating_sub(event_ms)
        });
        lags_ms.max().unwrap_or(0)
    }

    pub fn far_ahead(&self) -> u64 {
        if self.events_ms.is_empty() {
            return 0;
        }
        self.rows_beyond(Sample::new(&self.events_ms, PROVISIONAL_REACH_MS).middle_group().newest_ms)
    }
}
