//! Processing time: the wall clock at which each position of the job's order arrived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

/// Queues are bounded, so no row in flight is this many milliseconds of arrivals behind.
const KEPT_READINGS: usize = 1 << 16;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// What a job needs of the clock. Each includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClockUse {
    #[default]
    None,
    Stamps,
    /// Time must pass while no row comes.
    Timers,
}

/// The positions below `until`, and not below that of the reading before, arrived at `time_ms`.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub until: u64,
    pub time_ms: i64,
}

/// The sequencer writes it, and operators read it. It never runs backwards.
#[derive(Clone, Default)]
pub(crate) struct ArrivalClock(Arc<Mutex<VecDeque<Reading>>>);

impl ArrivalClock {
    pub fn note(&self, until: u64) {
        let readings = &mut *self.0.lock();
        match (readings.back_mut(), now_ms()) {
            (Some(last), time_ms) if time_ms <= last.time_ms => last.until = until,
            (_, time_ms) => readings.push_back(Reading { until, time_ms }),
        }
        if readings.len() > KEPT_READINGS {
            readings.pop_front();
        }
    }

    /// `positions` must not fall.
    pub fn times_ms(&self, positions: &[u64]) -> Vec<i64> {
        let (readings, mut times_ms) = (self.0.lock(), Vec::with_capacity(positions.len()));
        while let rest @ [first, ..] = &positions[times_ms.len()..] {
            let reading = readings.get(readings.partition_point(|reading| reading.until <= *first));
            let Reading { until, time_ms } =
                reading.copied().unwrap_or_else(|| Reading { until: u64::MAX, time_ms: now_ms() });
            times_ms.extend(std::iter::repeat_n(time_ms, rest.partition_point(|&position| position < until)));
        }
        times_ms
    }

    /// The readings whose last position is in this range.
    pub fn ending_in(&self, positions: std::ops::Range<u64>) -> Vec<Reading> {
        let readings = self.0.lock();
        let first = readings.partition_point(|reading| reading.until <= positions.start);
        readings.range(first..).take_while(|reading| reading.until <= positions.end).copied().collect()
    }
}
