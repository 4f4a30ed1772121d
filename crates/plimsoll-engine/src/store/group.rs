//! The state of one key group: its tables in memory, and the runs that they spill to and are saved in.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_time::END_OF_TIME;
use serde::{Deserialize, Serialize};

use super::Storage;
use super::arena::{Address, REMOVED, SAVED};
use super::memtable::Memtable;
use super::merge::Sorted;
use super::run::{Run, RunLayout, RunWriter};
use super::runs::Runs;
use super::table::Table;
use super::timers::{SpilledTimers, timer_floor, write_timers};
use crate::error::{Error, Result};
use crate::keys::{read_time, time_bytes};
use crate::memory::{Charge, Meter};
use crate::state::{KeyGroupSnapshot, Lifetime};

/// The namespace of an operator that has only one. It takes no room in the keys on disk.
pub(crate) const ONLY_NAMESPACE: i64 = i64::MIN;
/// On disk, the byte after the namespace.
const RECORDS: u8 = 1;
const PARTS: u8 = 2;

/// State that is dropped together, such as a pane of a window.
pub(super) struct Namespace {
    pub id: i64,
    /// One for each key.
    pub records: Table,
    /// What does not fit in them: the pages of maps, and the members of sets.
    pub parts: Table,
    _charge: Charge,
}

/// What the namespaces of a group share.
pub(super) struct Disk {
    pub runs: Runs,
    /// Pages and sets are numbered, from one.
    pub last_id: u64,
    /// The first and last of the namespaces that may have keys which are only on disk.
    spilled: Option<[i64; 2]>,
    charge: Charge,
}

impl Disk {
    fn note_spilled(&mut self, namespace: i64) {
        let [first, last] = self.spilled.unwrap_or([namespace; 2]);
        self.spilled = Some([first.min(namespace), last.max(namespace)]);
    }

    fn count_bytes(&mut self) {
        self.charge.set(self.spilled.map_or(0, |_| self.runs.bytes() as usize));
    }

    /// Writes these entries of the tables, which are in the order of their prefixes, as a run. Returns its size.
    fn write(&mut self, tables: &[(&mut Table, Vec<Address>)], has_timers: bool) -> Result<u64> {
        let keys = tables.iter().map(|(_, entries)| entries.len() as u64).sum();
        if keys == 0 {
            return Ok(0);
        }
        let mut writer = RunWriter::new(&self.runs.storage.files, Lifetime::Short, keys)?;
        if has_timers {
            write_timers(&tables[0].0.memory, &tables[0].1, &mut writer)?;
        }
        tables.iter().try_for_each(|(table, entries)| table.write(entries, &mut writer))?;
        let Some(run) = writer.finish()? else { return Ok(0) };
        let bytes = run.layout.bytes;
        self.runs.push(run);
        Ok(bytes)
    }

    /// Moves these entries out of memory.
    fn spill(&mut self, leaving: Vec<(&mut Table, Vec<Address>)>, has_timers: bool) -> Result<()> {
        let (mut changed, mut all) = (Vec::new(), Vec::new());
        for (table, entries) in leaving {
            let dirty = table.dirty_among(&entries);
            changed.push((table, dirty));
            all.push(entries);
        }
        let bytes = self.write(&changed, has_timers)?;
        self.runs.storage.budget.note_spilled(bytes);
        for ((table, _), entries) in changed.into_iter().zip(all) {
            entries.into_iter().for_each(|address| table.memory.forget(address));
            table.memory.arena.forget_gaps();
        }
        self.runs.compact()?;
        self.count_bytes();
        Ok(())
    }

    /// Makes room while a record of the namespace is in use, and so must stay where it is.
    #[cold]
    pub fn spill_parts(&mut self, namespace: &mut Namespace) -> Result<()> {
        self.note_spilled(namespace.id);
        let cold = namespace.parts.take_cold();
        self.spill(vec![(&mut namespace.parts, cold)], false)
    }
}

/// What a checkpoint keeps of a group. Each run's file is beside it.
#[derive(Serialize, Deserialize)]
struct Saved {
    runs: Vec<RunLayout>,
    floor: Vec<u8>,
    namespaces: Option<[i64; 2]>,
    last_id: u64,
}

pub(super) struct Group {
    pub namespaces: Vec<Namespace>,
    places: BTreeMap<i64, usize>,
    /// The place of the namespace that was last asked for.
    recent: usize,
    pub disk: Disk,
    pub timers: SpilledTimers,
    has_timers: bool,
    pub meter: Arc<Meter>,
}

fn prefix_of(namespace: i64, table: u8) -> Vec<u8> {
    let id = time_bytes(namespace).into_iter().filter(|_| namespace != ONLY_NAMESPACE);
    id.chain([table]).collect()
}

impl Group {
    pub fn new(storage: &Storage, operator: &Arc<Meter>, has_timers: bool) -> Self {
        let (meter, charge) = (operator.child(), Charge::new(&storage.budget.disk));
        Self {
            namespaces: Vec::new(),
            places: BTreeMap::new(),
            recent: 0,
            disk: Disk { runs: Runs::new(storage.clone()), last_id: 0, spilled: None, charge },
            timers: SpilledTimers { earliest_ms: END_OF_TIME, scan: None, has_last: false },
            has_timers,
            meter,
        }
    }

    /// It reads nothing from the runs, which are looked in when their keys come.
    pub fn restore(&mut self, snapshot: &KeyGroupSnapshot) -> Result<()> {
        let Saved { runs, floor, namespaces, last_id } = snapshot.decode()?;
        let fits = |(run, file): (&RunLayout, &Arc<crate::state::StateFile>)| run.bytes <= file.len();
        if runs.len() != snapshot.files.len() || !runs.iter().zip(&snapshot.files).all(fits) {
            return Err(Error::State("the saved state does not fit its files".into()));
        }
        runs.into_iter()
            .zip(&snapshot.files)
            .for_each(|(run, file)| self.disk.runs.push(Run::new(file.clone(), run)));
        (self.disk.runs.floor, self.disk.spilled, self.disk.last_id) = (floor, namespaces, last_id);
        self.disk.count_bytes();
        if self.has_timers {
            (self.timers.earliest_ms, self.timers.has_last) = (i64::MIN, true);
        }
        Ok(())
    }

    #[inline(always)]
    fn place_of(&self, id: i64) -> Option<usize> {
        let is_recent = self.namespaces.get(self.recent).is_some_and(|recent| recent.id == id);
        if is_recent { Some(self.recent) } else { self.places.get(&id).copied() }
    }

    /// As much of the namespace as is in memory.
    #[inline(always)]
    pub fn resident(&self, id: i64) -> Option<&Namespace> {
        self.namespaces.get(self.place_of(id)?)
    }

    #[inline(always)]
    pub fn namespace(&mut self, id: i64) -> (&mut Namespace, &mut Disk) {
        self.recent = self.place_of(id).unwrap_or_else(|| self.add_namespace(id));
        (&mut self.namespaces[self.recent], &mut self.disk)
    }

    #[cold]
    fn add_namespace(&mut self, id: i64) -> usize {
        let is_whole = self.disk.spilled.is_none_or(|[first, last]| id < first || last < id);
        let [records, parts] = [RECORDS, PARTS].map(|table| {
            Table::new(&prefix_of(id, table), is_whole, Memtable::new(table == PARTS, &self.meter))
        });
        let mut charge = Charge::new(&self.meter);
        charge.set(3 * size_of::<Namespace>());
        self.namespaces.push(Namespace { id, records, parts, _charge: charge });
        self.places.insert(id, self.namespaces.len() - 1);
        self.namespaces.len() - 1
    }

    fn remove_namespace(&mut self, id: i64) {
        let Some(place) = self.places.remove(&id) else { return };
        self.namespaces.swap_remove(place);
        self.namespaces.get(place).into_iter().for_each(|moved| _ = self.places.insert(moved.id, place));
    }

    /// No namespace that has keys is before it.
    #[inline]
    pub fn first_namespace(&self) -> Option<i64> {
        self.places.keys().next().copied().into_iter().chain(self.disk.spilled.map(|[first, _]| first)).min()
    }

    /// The first from `id` on that may have keys.
    pub fn next_namespace(&mut self, id: i64) -> Result<Option<i64>> {
        let resident = self.places.range(id..).next().map(|(&id, _)| id);
        Ok(resident.into_iter().chain(self.next_spilled(id)?).min())
    }

    fn next_spilled(&mut self, id: i64) -> Result<Option<i64>> {
        let Some([first, last]) = self.disk.spilled.filter(|&[_, last]| id <= last) else { return Ok(None) };
        if id <= first {
            return Ok(Some(first));
        }
        let goes_on = self.disk.runs.has_kept_scan();
        let scan = self.disk.runs.scan_on(&[], &time_bytes(id))?;
        let next = scan.head().map(|(key, _)| read_time(key)).filter(|&next| next <= last);
        if goes_on {
            self.disk.runs.keep_scan(scan, 0);
        }
        Ok(next)
    }

    /// Drops the namespaces before `id`, which will never be used again.
    pub fn drop_namespaces_before(&mut self, id: i64) -> Result<()> {
        while let Some(&first) = self.places.keys().next().filter(|&&first| first < id) {
            self.remove_namespace(first);
        }
        if let Some([_, last]) = self.disk.spilled {
            self.disk.spilled = self.next_spilled(id)?.map(|first| [first, last]);
            self.disk.count_bytes();
        }
        if self.disk.runs.iter().next().is_some() {
            self.disk.runs.floor = time_bytes(id).into();
        }
        Ok(())
    }

    pub fn forget_timers_before(&mut self, time_ms: Option<i64>) {
        if let Some(time_ms) = time_ms {
            self.disk.runs.floor = timer_floor(time_ms);
        }
    }

    /// The tables in the order of their prefixes.
    fn tables(namespaces: &mut [Namespace]) -> impl Iterator<Item = &mut Table> {
        let mut namespaces = Vec::from_iter(namespaces);
        namespaces.sort_unstable_by_key(|namespace| namespace.id);
        namespaces.into_iter().flat_map(|Namespace { records, parts, .. }| [records, parts])
    }

    /// Moves about half of what is in memory to disk: the older half, but for what has been used lately.
    pub fn spill(&mut self) -> Result<()> {
        self.places.keys().for_each(|&id| self.disk.note_spilled(id));
        let tables = Self::tables(&mut self.namespaces).map(|table| (table.take_cold(), table));
        let leaving: Vec<_> = tables.map(|(cold, table)| (table, cold)).collect();
        if let Some((records, cold)) = leaving.first().filter(|_| self.has_timers) {
            self.timers.note_leaving(&records.memory, cold);
        }
        self.timers.scan = None;
        self.disk.spill(leaving, self.has_timers)?;

        let is_empty =
            |namespace: &&Namespace| namespace.records.memory.len() + namespace.parts.memory.len() == 0;
        let empty = Vec::from_iter(self.namespaces.iter().filter(is_empty).map(|namespace| namespace.id));
        empty.into_iter().for_each(|id| self.remove_namespace(id));
        self.namespaces.shrink_to(2 * self.namespaces.len());
        Ok(())
    }

    /// Any record of the namespace that was last asked for may move.
    #[inline]
    pub fn close_gaps(&mut self) {
        self.namespaces
            .get_mut(self.recent)
            .into_iter()
            .for_each(|recent| recent.records.memory.close_gaps());
    }

    pub fn compact(&mut self) -> Result<()> {
        if self.disk.runs.compact()? {
            self.timers.scan = None;
            self.disk.count_bytes();
        }
        Ok(())
    }

    /// Writes what has changed. There is no snapshot of a group that holds nothing.
    pub fn save(&mut self, index: usize) -> Result<Option<KeyGroupSnapshot>> {
        let tables = Self::tables(&mut self.namespaces);
        let mut changed: Vec<_> = tables
            .map(|table| (table.memory.take_dirty(), table))
            .map(|(dirty, table)| (table, dirty))
            .collect();
        let [dirty, all] = changed.iter().fold([0, 0], |[dirty, all], (table, entries)| {
            let removed = entries.iter().filter(|&&address| table.memory.arena.has(address, REMOVED)).count();
            [dirty + entries.len(), all + table.memory.len() - removed]
        });
        // Where most has changed, writing the rest too is cheaper than merging it in later.
        if self.disk.spilled.is_none() && 4 * dirty >= 3 * all {
            self.disk.runs.clear();
            for (table, entries) in &mut changed {
                let removed = entries.iter().filter(|&&address| table.memory.arena.has(address, REMOVED));
                Vec::from_iter(removed.copied()).into_iter().for_each(|address| table.memory.forget(address));
                *entries = table.memory.arena.entries().collect();
                entries.iter().for_each(|&address| _ = table.memory.arena.change_flags(address, 0, SAVED));
            }
        }
        let written_bytes = self.disk.write(&changed, self.has_timers)?;
        for (table, entries) in changed {
            entries.into_iter().for_each(|address| table.memory.mark_saved(address));
        }
        if self.disk.runs.is_crowded() {
            self.compact()?;
        }
        self.disk.count_bytes();
        let (runs, files): (Vec<_>, _) =
            self.disk.runs.iter().map(|run| (run.layout.clone(), run.file.clone())).unzip();
        if runs.is_empty() {
            return Ok(None);
        }
        let ids = || self.places.keys().copied().chain(self.disk.spilled.into_iter().flatten());
        let namespaces = ids().min().zip(ids().max()).map(Into::into);
        let saved =
            Saved { runs, floor: self.disk.runs.floor.clone(), namespaces, last_id: self.disk.last_id };
        Ok(Some(KeyGroupSnapshot { files, written_bytes, ..KeyGroupSnapshot::encode(index, &saved)? }))
    }
}
