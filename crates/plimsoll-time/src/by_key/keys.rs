//! The keys whose beats are followed, and which of them is due first.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};

use serde::{Deserialize, Serialize};

use super::beat::Beat;

/// Among more keys than this, some key is always overdue, so following them all would gain nothing.
pub const MAX_TRACKED_KEYS: usize = 16_384;
const MAX_NAME_CHARS: usize = 64;
/// A table is young until it has earned this much of a late row.
const GATHERING_LATE_ROWS: f64 = 0.25;
/// Keys that are no longer awaited are dropped at most once in this many rows.
const SWEEP_ROWS: u64 = 16 * MAX_TRACKED_KEYS as u64;

/// A key whose next row is overdue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LaggingKey {
    pub key: String,
    /// How far its last row trails the table's newest.
    pub lag_ms: i64,
    /// The table's watermark waits for it.
    pub is_awaited: bool,
    /// Its rows that were behind the table's watermark.
    pub rows_behind: u64,
}

#[derive(Serialize, Deserialize)]
struct Key {
    hash: u64,
    name: String,
    beat: Beat,
    is_in_backlog: bool,
    rows_behind: u64,
    /// While it is awaited, its place in the queue, which is no later than it is due.
    queued_ms: Option<i64>,
}

/// The keys are hashes already.
#[derive(Default)]
struct AsIs(u64);

impl Hasher for AsIs {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash << 8 | u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Keys {
    keys: Vec<Key>,
    /// Some key has sent a backlog after its live rows, so others may.
    awaits_gaps: bool,
    last_added_row: u64,
    next_sweep_row: u64,
    /// A key has found no room, so until this row the keys do not speak for the table.
    crowded_until_row: u64,
    #[serde(skip)]
    slots: HashMap<u64, usize, BuildHasherDefault<AsIs>>,
    /// An entry that is not its key's place is void.
    #[serde(skip)]
    queue: BinaryHeap<Reverse<(i64, usize)>>,
}

impl Keys {
    /// Builds what is not saved.
    pub fn index(&mut self) {
        let keys = || self.keys.iter().enumerate();
        self.slots = keys().map(|(slot, key)| (key.hash, slot)).collect();
        self.queue = keys().filter_map(|(slot, key)| Some(Reverse((key.queued_ms?, slot)))).collect();
    }

    #[inline]
    pub fn find(&self, hash: u64) -> Option<usize> {
        self.slots.get(&hash).copied()
    }

    pub fn add(&mut self, hash: u64, row: u64, name: impl FnOnce() -> String) -> Option<usize> {
        if self.keys.len() >= MAX_TRACKED_KEYS && row >= self.next_sweep_row {
            // The newer half stay, so that a crowded table still shows how far rows trail their own keys.
            let mut times_ms = Vec::from_iter(self.keys.iter().map(|key| key.beat.last_ms));
            let median_ms = *times_ms.select_nth_unstable(MAX_TRACKED_KEYS / 2).1;
            let is_crowded = self.is_crowded(row);
            self.keys.retain(|key| key.beat.last_ms > median_ms || (key.queued_ms.is_some() && !is_crowded));
            self.index();
            self.next_sweep_row = row + SWEEP_ROWS;
        }
        if self.keys.len() >= MAX_TRACKED_KEYS {
            self.crowded_until_row = row + SWEEP_ROWS;
            return None;
        }
        let name = name().chars().take(MAX_NAME_CHARS).collect();
        self.last_added_row = row;
        self.slots.insert(hash, self.keys.len());
        self.keys.push(Key {
            hash,
            name,
            beat: Beat::default(),
            is_in_backlog: false,
            rows_behind: 0,
            queued_ms: None,
        });
        Some(self.keys.len() - 1)
    }

    /// Whether the table is young, and keys were still appearing in the later half of its rows.
    pub fn are_gathering(&self, row: u64, late_rate: f64) -> bool {
        row < 2 * self.last_added_row && (row as f64) < GATHERING_LATE_ROWS / late_rate
    }

    /// Takes back the keys that were given up.
    pub fn await_again(&mut self) {
        self.keys.iter_mut().for_each(|key| key.queued_ms = key.beat.due_ms());
        self.index();
    }

    pub fn is_crowded(&self, row: u64) -> bool {
        row < self.crowded_until_row
    }

    pub fn beat(&self, slot: usize) -> &Beat {
        &self.keys[slot].beat
    }

    pub fn is_in_backlog(&self, slot: usize) -> bool {
        self.keys[slot].is_in_backlog
    }

    pub fn take(&mut self, slot: usize, event_ms: i64, is_backlog: bool, is_behind: bool) {
        let key = &mut self.keys[slot];
        if key.beat.fills_gap(event_ms) && is_backlog {
            self.awaits_gaps = true;
        }
        key.beat.take(event_ms, self.awaits_gaps);
        (key.is_in_backlog, key.rows_behind) = (is_backlog, key.rows_behind + u64::from(is_behind));
        if let Some(due_ms) = key.beat.due_ms().filter(|&due_ms| key.queued_ms.is_none_or(|ms| due_ms < ms)) {
            key.queued_ms = Some(due_ms);
            self.queue.push(Reverse((due_ms, slot)));
        }
        if self.queue.len() > 2 * MAX_TRACKED_KEYS {
            self.index();
        }
    }

    /// When the first awaited key is due. One that is due before its `limit_ms` is given up until its next row.
    pub fn first_due_ms(&mut self, limit_ms: impl Fn(&Beat) -> i64) -> Option<i64> {
        loop {
            let mut first = self.queue.peek_mut()?;
            let Reverse((queued_ms, slot)) = *first;
            let key = &mut self.keys[slot];
            match key.beat.due_ms().filter(|_| key.queued_ms == Some(queued_ms)) {
                Some(due_ms) if due_ms > queued_ms => {
                    (key.queued_ms, *first) = (Some(due_ms), Reverse((due_ms, slot)))
                }
                Some(due_ms) if due_ms >= limit_ms(&key.beat) => return Some(due_ms),
                _ => {
                    key.queued_ms.take_if(|ms| *ms == queued_ms);
                    PeekMut::pop(first);
                }
            }
        }
    }

    pub fn furthest_behind(&self, newest_ms: i64, count: usize) -> Vec<LaggingKey> {
        let lag_ms = |key: &Key| key.beat.last_ms.map_or(0, |last_ms| newest_ms - last_ms);
        let is_overdue = |key: &&Key| key.beat.is_steady() && lag_ms(key) as f32 > 2.0 * key.beat.step_ms();
        let mut overdue = Vec::from_iter(self.keys.iter().filter(is_overdue));
        let rank = |key: &&Key| Reverse((key.queued_ms.is_some(), lag_ms(key), key.hash));
        if overdue.len() > count {
            overdue.select_nth_unstable_by_key(count, rank);
            overdue.truncate(count);
        }
        overdue.sort_by_key(rank);
        let describe = |key: &Key| LaggingKey {
            key: key.name.clone(),
            lag_ms: lag_ms(key),
            is_awaited: key.queued_ms.is_some(),
            rows_behind: key.rows_behind,
        };
        overdue.into_iter().map(describe).collect()
    }
}
