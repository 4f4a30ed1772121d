//! Finds the keys whose timers are due, over all the key groups of a store.

use plimsoll_time::END_OF_TIME;

use super::arena::REMOVED;
use super::group::Namespace;
use super::memtable::Memtable;
use super::merge::Sorted;
use super::timers::{Timer, timer_of};
use super::{KeyState, ONLY_NAMESPACE, Sorter, Store, WARMED_KEYS};
use crate::error::Result;
use crate::keys::{self, KEY_GROUPS, group_of};

/// With less state, fetching it ahead for single timers costs more than it saves.
const CACHED_TIMERS_BYTES: usize = 2 << 20;

/// So few are not worth looking through.
const FEW_TIMERS: usize = 1024;

/// A timer that has been set in a record, and that the store must be told of.
#[must_use]
pub(crate) struct NewTimer(i64);

impl KeyState<'_> {
    /// An earlier timer stands, so a time that keeps moving on costs nothing.
    #[inline(always)]
    pub(crate) fn wake_by(&mut self, time_ms: i64) -> Option<NewTimer> {
        self.timer_ms().is_none_or(|timer_ms| time_ms < timer_ms).then(|| {
            self.set_timer(Some(time_ms));
            NewTimer(time_ms)
        })
    }

    /// Whether the key's timer is at `time_ms`. It is then spent.
    #[inline]
    pub(crate) fn claim_timer(&mut self, time_ms: i64) -> bool {
        let is_it = self.timer_ms() == Some(time_ms);
        if is_it {
            self.set_timer(None);
        }
        is_it
    }
}

impl Store {
    /// Some group's timers on disk have changed.
    pub(super) fn note_spilled_timers(&mut self) {
        self.spilled_timers_ms =
            self.groups.iter().map(|group| group.timers.earliest_ms).min().unwrap_or(END_OF_TIME);
    }

    /// Drops the timers that have been overtaken, or whose records have left memory, once those may be many.
    pub(super) fn drop_stale_timers(&mut self) {
        let records =
            |group: usize| self.groups[group].resident(ONLY_NAMESPACE).map(|only| &only.records.memory);
        let held = || (0..KEY_GROUPS).filter_map(records).map(Memtable::len).sum::<usize>();
        let timers = self.timers.len();
        if timers > self.timers_kept.max(FEW_TIMERS) * 3 / 2 && timers > held() * 3 / 2 {
            let is_set = |(time_ms, hash): Timer| {
                records(group_of(hash)).is_some_and(|records| {
                    records.with_hash(hash as u32).any(|address| timer_of(records, address) == time_ms)
                })
            };
            self.timers.extract(|timer| !is_set(timer), drop);
            self.timers_kept = self.timers.len();
        }
    }

    #[inline]
    pub(crate) fn add_timer(&mut self, NewTimer(time_ms): NewTimer, hash: u64) {
        if time_ms < END_OF_TIME {
            self.timers.push((time_ms, hash));
        }
    }

    /// No timer is before this.
    #[inline(always)]
    pub(crate) fn earliest_timer_ms(&self) -> i64 {
        self.timers.earliest_ms.min(self.spilled_timers_ms)
    }

    /// Gives `due` the keys that may have a timer at the earliest time, and returns that.
    #[inline]
    pub(crate) fn take_earliest_timers(&mut self, due: &mut Sorter) -> Result<i64> {
        let time_ms = self.earliest_timer_ms();
        if time_ms == END_OF_TIME {
            return self.take_last_timers(due).map(|()| time_ms);
        }
        self.hashes.clear();
        self.timers.take_at(time_ms, &mut self.hashes);
        if self.hashes.len() > 1 {
            self.hashes.sort_unstable();
            self.hashes.dedup();
        }
        if self.meter.bytes() > CACHED_TIMERS_BYTES {
            (0..self.hashes.len().min(4)).for_each(|sooner| self.warm_upcoming_timers(sooner));
        }
        for hashes in self.hashes.chunks(WARMED_KEYS) {
            if hashes.len() > 4 {
                self.warm(ONLY_NAMESPACE, hashes);
            }
            for &hash in hashes {
                let Some(only) = self.groups[group_of(hash)].resident(ONLY_NAMESPACE) else { continue };
                let records = &only.records.memory;
                for address in
                    records.with_hash(hash as u32).filter(|&address| timer_of(records, address) == time_ms)
                {
                    due.push(records.arena.key(address), |_| Ok(()))?;
                }
            }
        }
        if self.spilled_timers_ms == time_ms {
            for group in self.groups.iter_mut().filter(|group| group.timers.earliest_ms == time_ms) {
                group.timers.take_at(time_ms, &group.disk.runs, due)?;
            }
            self.note_spilled_timers();
        }
        Ok(time_ms)
    }

    /// Where few timers share a time, each step of fetching a record is taken a few timers ahead.
    #[inline]
    fn warm_upcoming_timers(&self, sooner: usize) {
        let upcoming = |places| {
            let hash = self.timers.upcoming(places)?;
            Some((&self.groups[group_of(hash)].resident(ONLY_NAMESPACE)?.records.memory, hash))
        };
        let likely = |places| {
            upcoming(places).and_then(|(records, hash)| Some((&records.arena, records.likely(hash)?)))
        };
        upcoming(12 - sooner).into_iter().for_each(|(records, hash)| records.warm_index(hash));
        likely(6 - sooner).into_iter().for_each(|(arena, address)| arena.warm(address));
    }

    /// A key that is only on disk comes with its record if there is room, since all those are read anyway.
    fn take_last_timers(&mut self, due: &mut Sorter) -> Result<()> {
        let mut scans = Vec::new();
        for group in self.groups.iter_mut().filter(|group| group.first_namespace().is_some()) {
            let has_last = group.timers.has_last;
            let (only, disk) = group.namespace(ONLY_NAMESPACE);
            if has_last && !only.records.is_whole {
                let mut scan = disk.runs.scan(&only.records.prefix, &[])?;
                if disk.runs.can_share_scan() {
                    scans.push(scan);
                    continue;
                }
                while let Some((key, _)) = scan.head() {
                    if only.records.memory.find(key, keys::hash(key)).is_none() {
                        due.push(key, |_| Ok(()))?;
                    }
                    scan.advance()?;
                }
            }
        }
        // They go first, so that the keys in memory hide what the disk has for them.
        scans.into_iter().for_each(|scan| due.push_sorted(scan));
        for group in &self.groups {
            let Some(Namespace { records: table, .. }) = group.resident(ONLY_NAMESPACE) else { continue };
            let (records, is_scanned) = (&table.memory, group.timers.has_last && !table.is_whole);
            for address in
                records.arena.entries().filter(|&it| is_scanned || timer_of(records, it) == END_OF_TIME)
            {
                due.push(records.arena.key(address), |_| Ok(()))?;
            }
        }
        Ok(())
    }

    /// `record` is what [`Self::take_earliest_timers`] gave with the key.
    #[inline]
    pub(crate) fn find_due(&mut self, key: &[u8], hash: u64, record: &[u8]) -> Result<Option<KeyState<'_>>> {
        if record.is_empty() {
            return self.find(ONLY_NAMESPACE, key, hash);
        }
        let (namespace, disk) = self.groups[group_of(hash)].namespace(ONLY_NAMESPACE);
        let address = match namespace.records.memory.find(key, hash) {
            Some(address) if namespace.records.memory.arena.has(address, REMOVED) => return Ok(None),
            Some(address) => address,
            None => namespace.records.add_saved(key, hash, record)?,
        };
        Ok(Some(KeyState::new(namespace, disk, address, self.shape)))
    }

    /// Every timer up to `time_ms` has fired, and none will be set there.
    pub(crate) fn forget_timers_until(&mut self, time_ms: i64) {
        self.fired_until_ms = Some(time_ms.saturating_add(1));
    }
}
