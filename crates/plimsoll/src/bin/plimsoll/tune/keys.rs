//! Which devices have a wrong clock, and which cause the late rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::Replay;
use super::trace::Keys;
use super::{quantile, sorted};

/// Fewer rows than this say nothing of a device's clock.
const MIN_ROWS: usize = 5;
/// A clock is wrong if it is off by this many times the usual spread of one device's delays.
const SPREADS_OFF: i64 = 3;
/// Many clocks tick in whole seconds.
const MIN_OFFSET_MS: i64 = 1000;
const MOST_NAMED: usize = 20;

#[derive(Serialize)]
pub struct KeyFindings {
    pub count: usize,
    /// The keys with enough rows for their clocks to be compared.
    pub compared: usize,
    /// The furthest off first.
    pub wrong_clocks: Vec<WrongClock>,
    pub most_late: Vec<KeyShare>,
    pub most_far_ahead: Vec<KeyShare>,
}

#[derive(Serialize)]
pub struct WrongClock {
    pub key: String,
    pub rows: usize,
    /// Negative if the clock is behind the others.
    pub ahead_ms: i64,
}

/// How many of some set of rows a key has.
#[derive(Serialize)]
pub struct KeyShare {
    pub key: String,
    pub rows: u64,
    /// All the rows of the key.
    pub of_rows: u64,
}

impl Keys {
    pub fn findings(&self, replay: &Replay, marks_ms: &[i64]) -> KeyFindings {
        let (rows, events_ms) = (0..marks_ms.len(), &replay.trace.events_ms);
        let (profiles, is_far_ahead) = (self.profiles(replay), &replay.clocks.is_far_ahead);
        let late = rows.clone().filter(|&row| !is_far_ahead[row] && events_ms[row] < marks_ms[row]);
        KeyFindings {
            count: self.names.len(),
            compared: profiles.len(),
            wrong_clocks: wrong_clocks(&profiles),
            most_late: self.largest_among(late),
            most_far_ahead: self.largest_among(rows.filter(|&row| is_far_ahead[row])),
        }
    }

    pub fn largest_among(&self, rows: impl Iterator<Item = usize>) -> Vec<KeyShare> {
        let mut counts = BTreeMap::<u32, u64>::new();
        rows.for_each(|row| *counts.entry(self.of_rows[row]).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| Reverse(count));
        let mut totals = vec![0; self.names.len()];
        self.of_rows.iter().for_each(|&key| totals[key as usize] += 1);
        let share = |(key, rows): (u32, u64)| KeyShare {
            key: self.names[key as usize].clone(),
            rows,
            of_rows: totals[key as usize],
        };
        counts.into_iter().take(MOST_NAMED).map(share).collect()
    }

    fn profiles(&self, replay: &Replay) -> Vec<Profile<'_>> {
        let mut delays_ms = vec![Vec::new(); self.names.len()];
        for (row, &key) in self.of_rows.iter().enumerate().filter(|&(row, _)| replay.trace.has_delay(row)) {
            delays_ms[key as usize].push(replay.clocks.now_ms[row] - replay.trace.events_ms[row]);
        }
        let keys = self.names.iter().zip(delays_ms).filter(|(_, delays_ms)| delays_ms.len() >= MIN_ROWS);
        let profiles = keys.map(|(key, delays_ms)| {
            let delays_ms = sorted(delays_ms);
            let [low_ms, median_ms, high_ms] = [0.1, 0.5, 0.9].map(|share| quantile(&delays_ms, share));
            Profile { key, rows: delays_ms.len(), low_ms, median_ms, high_ms }
        });
        profiles.collect()
    }
}

/// The middle eight tenths of one key's delays.
struct Profile<'a> {
    key: &'a str,
    rows: usize,
    low_ms: i64,
    median_ms: i64,
    high_ms: i64,
}

/// A device that stalls has some long delays. One with a wrong clock has nearly all of them shifted.
fn wrong_clocks(profiles: &[Profile]) -> Vec<WrongClock> {
    if profiles.len() < 2 {
        return Vec::new();
    }
    // Of two middle devices, the one whose delay is nearer to none is taken to be right.
    let medians_ms = sorted(profiles.iter().map(|profile| profile.median_ms));
    let (lower_ms, upper_ms) = (medians_ms[(profiles.len() - 1) / 2], medians_ms[profiles.len() / 2]);
    let usual_ms = if lower_ms.abs() <= upper_ms.abs() { lower_ms } else { upper_ms };
    let spread_ms = quantile(&sorted(profiles.iter().map(|profile| profile.high_ms - profile.low_ms)), 0.5);
    let tolerance_ms = (SPREADS_OFF * spread_ms).max(MIN_OFFSET_MS);
    let mut wrong: Vec<WrongClock> = profiles
        .iter()
        .filter(|profile| {
            profile.low_ms > usual_ms + tolerance_ms || profile.high_ms < usual_ms - tolerance_ms
        })
        .map(|profile| WrongClock {
            key: profile.key.into(),
            rows: profile.rows,
            ahead_ms: usual_ms - profile.median_ms,
        })
        .collect();
    wrong.sort_by_key(|clock| Reverse(clock.ahead_ms.abs()));
    wrong
}
