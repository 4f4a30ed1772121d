//! Timers. A key has at most one, whose time is the first word of its record.
//!
//! A timer here only says when to look at a record, so one that has been overtaken does no harm. While its
//! record is in memory, it is a time and a hash. On disk it is a time and a key.

use std::cmp::Reverse;
use std::sync::Arc;

use plimsoll_time::END_OF_TIME;

use super::arena::{Address, REMOVED};
use super::memtable::Memtable;
use super::merge::Sorted;
use super::run::{RunWriter, SCANNED};
use super::runs::{Runs, Scan};
use super::sorter::{SortBuffer, Sorter};
use crate::error::Result;
use crate::keys::{read_time, time_bytes};
use crate::memory::{Charge, Meter};

/// A list of timers keeps its room for the next, up to this length.
const KEPT_TIMERS: usize = 4096;
pub(super) const NO_TIMER: i64 = i64::MIN;

/// The time of the timer of the record at `address`.
#[inline(always)]
pub(super) fn timer_of(records: &Memtable, address: Address) -> i64 {
    if records.arena.has(address, REMOVED) {
        NO_TIMER
    } else {
        records.arena.words(address)[0].cast_signed() ^ NO_TIMER
    }
}

/// Below this key on disk are the timers before `time_ms`.
pub(super) fn timer_floor(time_ms: i64) -> Vec<u8> {
    [&[SCANNED][..], &time_bytes(time_ms)].concat()
}

/// A time, and the hash of a key.
pub(super) type Timer = (i64, u64);

/// Those of a replica's records in memory. Those at the end of time are left out, since all records are looked
/// at then.
///
/// They are sorted in batches, which is quicker than a heap, and shows which records will be needed next.
pub(super) struct TimerQueue {
    /// Those that were set since one of them was last due, and the earliest of their times.
    unsorted: Vec<Timer>,
    unsorted_ms: i64,
    /// Each has its earliest last, and was at least twice as long as the next when that was made.
    sorted: Vec<Vec<Timer>>,
    /// The one that has the earliest.
    front: usize,
    /// No timer is before this.
    pub earliest_ms: i64,
    charge: Charge,
}

impl TimerQueue {
    pub fn new(meter: &Arc<Meter>) -> Self {
        let (unsorted, sorted) = Default::default();
        Self {
            unsorted,
            unsorted_ms: END_OF_TIME,
            sorted,
            front: 0,
            earliest_ms: END_OF_TIME,
            charge: Charge::new(meter),
        }
    }

    pub fn len(&self) -> usize {
        self.unsorted.len() + self.sorted.iter().map(Vec::len).sum::<usize>()
    }

    #[cold]
    fn count_bytes(&mut self) {
        let room = self.unsorted.capacity() + self.sorted.iter().map(Vec::capacity).sum::<usize>();
        self.charge.set(room * size_of::<Timer>());
    }

    #[inline(always)]
    fn find_earliest(&mut self) {
        let firsts = self.sorted.iter().enumerate().filter_map(|(index, list)| Some((list.last()?.0, index)));
        let (time_ms, front) = firsts.min_by_key(|&(time_ms, _)| time_ms).unwrap_or((END_OF_TIME, 0));
        (self.earliest_ms, self.front) = (time_ms.min(self.unsorted_ms), front);
    }

    #[inline]
    pub fn push(&mut self, timer @ (time_ms, _): Timer) {
        let is_full = self.unsorted.len() == self.unsorted.capacity();
        self.unsorted.push(timer);
        (self.unsorted_ms, self.earliest_ms) = (self.unsorted_ms.min(time_ms), self.earliest_ms.min(time_ms));
        if is_full {
            self.count_bytes();
        }
    }

    #[inline(never)]
    fn sort(&mut self) {
        let mut list = std::mem::take(&mut self.unsorted);
        list.sort_unstable_by_key(|&(time_ms, _)| Reverse(time_ms));
        while let Some(mut older) = self.sorted.pop_if(|older| older.len() < 2 * list.len()) {
            list.append(&mut older);
            list.sort_by_key(|&(time_ms, _)| Reverse(time_ms));
            if older.capacity() <= KEPT_TIMERS {
                self.unsorted = older;
            }
        }
        self.sorted.push(list);
        self.sorted.retain(|list| !list.is_empty());
        self.sorted
            .iter_mut()
            .filter(|list| 4 * list.len() + KEPT_TIMERS < list.capacity())
            .for_each(Vec::shrink_to_fit);
        self.unsorted_ms = END_OF_TIME;
        self.count_bytes();
    }

    /// Takes the hashes of the timers at `time_ms`, which none is before.
    #[inline(always)]
    pub fn take_at(&mut self, time_ms: i64, hashes: &mut Vec<u64>) {
        if self.unsorted_ms == time_ms {
            self.sort();
        }
        for list in &mut self.sorted {
            while let Some((_, hash)) = list.pop_if(|&mut (earliest_ms, _)| earliest_ms == time_ms) {
                hashes.push(hash);
            }
        }
        self.find_earliest();
    }

    /// The hash of a timer that is this many places from the front, or more.
    #[inline(always)]
    pub fn upcoming(&self, places: usize) -> Option<u64> {
        self.sorted.get(self.front)?.iter().nth_back(places).map(|&(_, hash)| hash)
    }

    /// Removes the timers for which `leaves` is true, and shows them to `take`.
    pub fn extract(&mut self, leaves: impl Fn(Timer) -> bool, mut take: impl FnMut(Timer)) {
        for list in self.sorted.iter_mut().chain([&mut self.unsorted]) {
            list.extract_if(.., |&mut timer| leaves(timer)).for_each(&mut take);
            list.shrink_to(2 * list.len());
        }
        self.unsorted_ms = self.unsorted.iter().map(|&(time_ms, _)| time_ms).min().unwrap_or(END_OF_TIME);
        self.count_bytes();
        self.find_earliest();
    }
}

/// Those of a key group's records that have left memory.
pub(super) struct SpilledTimers {
    /// None is before this.
    pub earliest_ms: i64,
    /// The timers on disk from there on, unless the runs have changed.
    pub scan: Option<Box<Scan>>,
    /// Whether any may be at the end of time. Those are only in their records.
    pub has_last: bool,
}

impl SpilledTimers {
    /// Gives `due` the keys of those at `time_ms`, which none is before.
    pub fn take_at(&mut self, time_ms: i64, runs: &Runs, due: &mut Sorter) -> Result<()> {
        let open = || runs.scan(&[SCANNED], &time_bytes(time_ms)).map(Box::new);
        let mut scan = self.scan.take().map_or_else(open, Ok)?;
        while let Some((timer, _)) = scan.head().filter(|(timer, _)| read_time(timer) == time_ms) {
            due.push(&timer[8..], |_| Ok(()))?;
            scan.advance()?;
        }
        self.earliest_ms = scan.head().map_or(END_OF_TIME, |(timer, _)| read_time(timer));
        self.scan = (self.earliest_ms < END_OF_TIME).then_some(scan);
        Ok(())
    }

    /// These records are about to leave memory.
    pub fn note_leaving(&mut self, records: &Memtable, leaving: &[Address]) {
        let times = leaving.iter().map(|&address| timer_of(records, address));
        for time_ms in times.filter(|&time_ms| time_ms != NO_TIMER) {
            self.earliest_ms = self.earliest_ms.min(time_ms);
            self.has_last |= time_ms == END_OF_TIME;
        }
    }
}

/// Writes the timers of these records.
pub(super) fn write_timers(records: &Memtable, addresses: &[Address], writer: &mut RunWriter) -> Result<()> {
    let (mut timers, mut timer) = (SortBuffer::default(), vec![SCANNED]);
    for &address in addresses {
        let time_ms = timer_of(records, address);
        if time_ms != NO_TIMER && time_ms != END_OF_TIME {
            timer.truncate(1);
            timer.extend(time_bytes(time_ms));
            timer.extend_from_slice(records.arena.key(address));
            timers.push_pair(&timer, &[])?;
        }
    }
    timers.sorted().try_for_each(|(timer, _)| writer.push(timer, Some(&[])))
}
