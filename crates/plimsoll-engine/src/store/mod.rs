//! The keyed store, which holds the state of every keyed operator.
//!
//! Each key has a record with words, a value, an ordered map and a timer: a [`KeyState`]. A key group keeps
//! records in memory while there is room. The others, and at a checkpoint all that have changed, are written
//! as a sorted run. Runs never change, so a checkpoint is no more than a list of them, and a resume reads from
//! them only what it needs. They are merged as they pile up.

mod arena;
mod due;
mod filter;
mod group;
mod key_state;
mod map;
mod memtable;
mod merge;
mod node;
mod run;
mod runs;
mod sorter;
mod table;
#[cfg(test)]
mod tests;
mod timers;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use plimsoll_time::END_OF_TIME;

use self::arena::{REMOVED, USED};

pub(crate) use self::due::NewTimer;
use self::group::Group;
pub(crate) use self::group::ONLY_NAMESPACE;
pub(crate) use self::key_state::{Hint, Member, RecordShape};
pub use self::key_state::{KeyState, LikelyState};
use self::merge::Sorted;
pub(crate) use self::sorter::Sorter;
use self::timers::{Timer, TimerQueue};
use crate::error::Result;
use crate::keys::{self, KEY_GROUPS, MapKey, group_of};
use crate::memory::{Budget, Meter};
use crate::state::{KeyGroupSnapshot, StateFiles};

/// The keys of this many rows are fetched from memory together, so that their waits overlap.
pub(crate) const WARMED_KEYS: usize = 32;
/// Less state than this is in the processor's cache anyway.
const CACHED_BYTES: usize = 32 << 10;
const GROUPS_TIDIED: usize = 8;

/// What the stores of a job share.
#[derive(Clone)]
pub struct Storage {
    pub budget: Arc<Budget>,
    pub(crate) files: Arc<StateFiles>,
}

/// The key groups of one replica. Those of other replicas are empty in it.
pub struct Store {
    groups: Vec<Group>,
    shape: RecordShape,
    /// If so, the first word of a record is its timer.
    has_timers: bool,
    timers: TimerQueue,
    /// How many were left when the stale ones were last dropped.
    timers_kept: usize,
    /// No timer on disk is before this.
    spilled_timers_ms: i64,
    /// Every timer before this has fired, and none will be set there, so the disk can drop them.
    fired_until_ms: Option<i64>,
    /// Of the timers that are being taken.
    hashes: Vec<u64>,
    storage: Storage,
    /// That of the operator.
    meter: Arc<Meter>,
    next_compacted: usize,
}

/// Key groups on their way to another replica.
struct Moved {
    first: usize,
    groups: Vec<Group>,
    timers: Vec<Timer>,
}

impl Store {
    /// `operator` is its index in the job.
    pub(crate) fn new(storage: &Storage, operator: usize, shape: RecordShape, has_timers: bool) -> Self {
        let meter = storage.budget.meter_of(operator);
        let groups = (0..KEY_GROUPS).map(|_| Group::new(storage, &meter, has_timers)).collect();
        Self {
            groups,
            shape,
            has_timers,
            timers: TimerQueue::new(&meter),
            timers_kept: 0,
            spilled_timers_ms: END_OF_TIME,
            fired_until_ms: None,
            hashes: Vec::new(),
            storage: storage.clone(),
            meter,
            next_compacted: 0,
        }
    }

    pub(crate) fn restore(mut self, saved: &[KeyGroupSnapshot]) -> Result<Self> {
        for snapshot in saved {
            self.groups[snapshot.group].restore(snapshot)?;
        }
        self.note_spilled_timers();
        Ok(self)
    }

    pub(crate) fn sorter(&self) -> Sorter {
        Sorter::new(self.storage.clone(), &self.meter)
    }

    /// The state of `key`, which is added if it is new.
    #[inline(always)]
    pub(crate) fn open(&mut self, namespace: i64, key: &[u8], hash: u64) -> Result<KeyState<'_>> {
        self.open_near(namespace, key, hash, None)
    }

    /// The same, with a hint for this key that was taken since the store last made room.
    #[inline(always)]
    pub(crate) fn open_near(
        &mut self,
        namespace: i64,
        key: &[u8],
        hash: u64,
        hint: Option<Hint>,
    ) -> Result<KeyState<'_>> {
        let (namespace, disk) = self.groups[group_of(hash)].namespace(namespace);
        let arena = &mut namespace.records.memory.arena;
        let address = match hint {
            Some(Hint { address, removals })
                if removals == arena.removals
                    && keys::same_bytes(arena.key(address), key)
                    && arena.change_flags(address, USED, 0) & REMOVED == 0 =>
            {
                address
            }
            _ => namespace.records.find_or_add(key, hash, self.shape.bytes(), &mut disk.runs)?,
        };
        Ok(KeyState::new(namespace, disk, address, self.shape))
    }

    #[inline]
    pub(crate) fn find(&mut self, namespace: i64, key: &[u8], hash: u64) -> Result<Option<KeyState<'_>>> {
        let (namespace, disk) = self.groups[group_of(hash)].namespace(namespace);
        let address = namespace.records.find(key, hash, &mut disk.runs)?;
        Ok(address.map(|address| KeyState::new(namespace, disk, address, self.shape)))
    }

    /// Whether it is worth fetching records ahead of their use.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.meter.bytes() > CACHED_BYTES
    }

    /// Fetches from memory the records of up to [`WARMED_KEYS`] keys with these hashes, and returns them.
    #[inline(always)]
    pub(crate) fn warm(&self, namespace: i64, hashes: &[u64]) -> [Option<LikelyState<'_>>; WARMED_KEYS] {
        let (mut namespaces, mut states) = ([None; WARMED_KEYS], [None; WARMED_KEYS]);
        for (resident, &hash) in namespaces.iter_mut().zip(hashes) {
            *resident = self.groups[group_of(hash)].resident(namespace);
            resident.iter().for_each(|namespace| namespace.records.memory.warm_index(hash));
        }
        for ((state, resident), &hash) in states.iter_mut().zip(namespaces).zip(hashes) {
            let Some(namespace) = resident else { continue };
            let Some(address) = namespace.records.memory.likely(hash) else { continue };
            namespace.records.memory.arena.warm(address);
            *state = Some(LikelyState { namespace, address, shape: self.shape });
        }
        states
    }

    /// For a key that is not in memory, fetches what says whether it is on disk.
    #[inline]
    pub(crate) fn warm_filters(&self, key: &[u8], hash: u64) {
        let group = &self.groups[group_of(hash)];
        if let Some(only) = group.resident(ONLY_NAMESPACE).filter(|only| !only.records.is_whole) {
            group.disk.runs.warm(keys::hash(&MapKey::of([&only.records.prefix, key])));
        }
    }

    #[inline]
    pub(crate) fn has_spilled(&self) -> bool {
        self.storage.budget.disk.bytes() > 0
    }

    #[inline]
    pub(crate) fn is_short_of_memory(&self) -> bool {
        self.storage.budget.is_exceeded()
    }

    /// Spills until the job is within its limit, if that falls to this replica.
    #[inline]
    pub(crate) fn make_room(&mut self) -> Result<()> {
        if self.is_short_of_memory() { self.spill() } else { Ok(()) }
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        for _ in 0..KEY_GROUPS {
            let largest = (0..KEY_GROUPS).max_by_key(|&group| self.groups[group].meter.bytes()).unwrap_or(0);
            let bytes = self.groups[largest].meter.bytes();
            // If all its groups are well below the mean, another replica has more to give.
            if 4 * KEY_GROUPS * bytes <= self.meter.bytes() || !self.storage.budget.must_spill(&self.meter) {
                break;
            }
            self.groups[largest].forget_timers_before(self.fired_until_ms);
            self.groups[largest].spill()?;
            self.note_spilled_timers();
            self.drop_stale_timers();
        }
        Ok(())
    }

    /// It is called once for each batch, and looks after a few groups in turn, since a look at all would cost a small
    /// batch more than its rows. It closes their gaps, and merges the runs of the first that has any, if that is due.
    pub(crate) fn compact(&mut self) -> Result<()> {
        self.drop_stale_timers();
        for _ in 0..GROUPS_TIDIED {
            self.next_compacted = (self.next_compacted + 1) % KEY_GROUPS;
            let group = &mut self.groups[self.next_compacted];
            group.close_gaps();
            if group.disk.runs.iter().next().is_some() {
                group.forget_timers_before(self.fired_until_ms);
                return group.compact();
            }
        }
        Ok(())
    }

    /// No namespace that has keys is before it.
    pub(crate) fn first_namespace(&self) -> Option<i64> {
        self.groups.iter().filter_map(Group::first_namespace).min()
    }

    /// Shows `visit` each key of a group in these namespaces, one namespace after another.
    pub(crate) fn visit(
        &mut self,
        group: usize,
        namespaces: Range<i64>,
        mut visit: impl FnMut(&mut KeyState) -> Result<()>,
    ) -> Result<()> {
        let (group, shape, mut from) = (&mut self.groups[group], self.shape, namespaces.start);
        while from < namespaces.end
            && let Some(id) = group.next_namespace(from)?.filter(|&id| id < namespaces.end)
        {
            let (namespace, disk) = group.namespace(id);
            let arena = &namespace.records.memory.arena;
            for address in Vec::from_iter(arena.entries().filter(|&address| !arena.has(address, REMOVED))) {
                visit(&mut KeyState::new(namespace, disk, address, shape))?;
            }
            let records = &namespace.records;
            let mut on_disk =
                (!records.is_whole).then(|| disk.runs.scan_on(&records.prefix, &[])).transpose()?;
            let mut entries_read = 0;
            while let Some(scan) = &mut on_disk
                && let Some((key, value)) = scan.head()
            {
                let hash = keys::hash(key);
                if namespace.records.memory.find(key, hash).is_none() {
                    let address = namespace.records.add_saved(key, hash, value)?;
                    let mut state = KeyState::new(namespace, disk, address, shape);
                    visit(&mut state)?;
                    state.forget();
                }
                scan.advance()?;
                entries_read += 1;
            }
            on_disk.into_iter().for_each(|scan| disk.runs.keep_scan(scan, entries_read));
            from = id + 1;
        }
        Ok(())
    }

    /// Drops the namespaces of a group before `namespace`, which will never be used again.
    pub(crate) fn drop_namespaces_before(&mut self, group: usize, namespace: i64) -> Result<()> {
        self.groups[group].drop_namespaces_before(namespace)
    }

    /// Whether the group may have keys in a namespace before this one.
    #[inline]
    pub(crate) fn has_namespaces_before(&self, group: usize, namespace: i64) -> bool {
        self.groups[group].first_namespace().is_some_and(|first| first < namespace)
    }

    /// Writes what has changed since the last call.
    pub(crate) fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        self.groups.iter_mut().for_each(|group| group.forget_timers_before(self.fired_until_ms));
        self.groups
            .iter_mut()
            .enumerate()
            .filter_map(|(index, group)| group.save(index).transpose())
            .collect()
    }

    pub(crate) fn hand_over(&mut self, groups: Range<usize>) -> Box<dyn Any + Send> {
        let mut timers = Vec::new();
        self.timers.extract(|(_, hash)| groups.contains(&group_of(hash)), |timer| timers.push(timer));
        let empty = groups.clone().map(|_| Group::new(&self.storage, &self.meter, self.has_timers));
        let moved =
            Moved { first: groups.start, groups: self.groups.splice(groups, empty).collect(), timers };
        self.note_spilled_timers();
        Box::new(moved)
    }

    pub(crate) fn adopt(&mut self, moved: Box<dyn Any + Send>) {
        let Ok(Moved { first, groups, timers }) = moved.downcast().map(|moved| *moved) else { return };
        self.groups.splice(first..first + groups.len(), groups);
        timers.into_iter().for_each(|timer| self.timers.push(timer));
        self.note_spilled_timers();
    }

    /// [`Self::clear`] is coming.
    pub(crate) fn begin_end(&mut self) {
        self.groups.iter_mut().for_each(|group| group.disk.runs.is_ending = true);
    }

    pub(crate) fn clear(&mut self) {
        self.timers = TimerQueue::new(&self.meter);
        drop(self.hand_over(0..KEY_GROUPS));
    }
}
