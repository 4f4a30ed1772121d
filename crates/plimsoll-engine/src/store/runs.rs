//! The runs of one key group: how a key is found in them, how they are read in order, and when they are merged.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;

use super::Storage;
use super::filter::Filter;
use super::merge::{Merge, Sorted};
use super::node::Node;
use super::run::{CURSOR_BYTES, Run, RunCursor, RunWriter, child_block, present};
use crate::error::Result;
use crate::keys::{self, KEY_GROUPS, prefetch_all};
use crate::memory::Charge;
use crate::state::Lifetime;

/// How many runs a group may have, by the memory. More are merged less often, but each costs a lookup one fetch from
/// its filter, and a scan one cursor.
const MOST_RUNS: RangeInclusive<usize> = 8..=24;
const READ_AHEAD_BYTES: usize = 32 << 10;
/// A scan that is kept passes over this many entries rather than begin again.
const NEAR_ENTRIES: usize = 64;
/// Smaller runs count as this size.
const SMALL_RUN_BYTES: u64 = 4 << 10;

/// A run, with as much of its filter and inner nodes as has been needed and there is room for.
struct Indexed {
    run: Arc<Run>,
    filter: Filter,
    inner_nodes: HashMap<u64, Box<[u8]>, DefaultHashBuilder>,
    charge: Charge,
}

pub(super) struct Runs {
    pub storage: Storage,
    /// The oldest is first.
    runs: Vec<Indexed>,
    /// Every key before this has been removed.
    pub floor: Vec<u8>,
    /// All will soon be dropped, so the room that dead entries take is not worth a merge.
    pub is_ending: bool,
    key: Vec<u8>,
    leaf: Vec<u8>,
    /// Counts the changes of `runs`.
    version: u64,
    kept_scan: Option<Scan>,
}

impl Runs {
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            runs: Vec::new(),
            floor: Vec::new(),
            is_ending: false,
            key: Vec::new(),
            leaf: Vec::new(),
            version: 0,
            kept_scan: None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.runs.iter().map(|indexed| &indexed.run)
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|run| run.layout.bytes).sum()
    }

    fn indexed(&self, run: Arc<Run>) -> Indexed {
        let charge = Charge::new(&self.storage.budget.indexes);
        Indexed { run, filter: Filter::default(), inner_nodes: HashMap::default(), charge }
    }

    /// The run is the newest.
    pub fn push(&mut self, run: Arc<Run>) {
        self.runs.push(self.indexed(run));
        self.note_change();
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.note_change();
    }

    fn note_change(&mut self) {
        (self.version, self.kept_scan) = (self.version + 1, None);
    }

    /// `hash` is that of a key with its prefix.
    #[inline]
    pub fn warm(&self, hash: u64) {
        self.runs.iter().for_each(|indexed| indexed.filter.warm(hash));
    }

    /// The value of the key that is `prefix` and then `key`.
    pub fn get(&mut self, prefix: &[u8], key: &[u8]) -> Result<Option<&[u8]>> {
        prefix.clone_into(&mut self.key);
        self.key.extend_from_slice(key);
        let hash = keys::hash(&self.key);
        self.warm(hash);
        let (key, leaf, budget) = (&self.key[..], &mut self.leaf, &self.storage.budget);
        // Without its filter a run is read for every key, so filters have more room than inner nodes.
        let has_room_for = |bytes: u32, eighths: usize| {
            budget.indexes.bytes() + bytes as usize <= budget.limit_bytes() / 8 * eighths
        };
        for Indexed { run, filter, inner_nodes, charge } in self.runs.iter_mut().rev() {
            if filter.0.is_empty() && run.layout.filter.len > 0 && has_room_for(run.layout.filter.len, 6) {
                run.file.read(run.layout.filter, &mut filter.0)?;
                charge.set(charge.bytes() + filter.0.len());
            }
            if !filter.may_have(hash) {
                continue;
            }
            let mut block = run.layout.root;
            loop {
                let node = match inner_nodes.entry(block.offset) {
                    Entry::Occupied(known) => {
                        prefetch_all(known.get());
                        Node::new(known.into_mut())
                    }
                    Entry::Vacant(unknown) => {
                        run.file.read(block, leaf)?;
                        if Node::new(leaf).is_inner && has_room_for(block.len, 4) {
                            charge.set(charge.bytes() + unknown.insert(leaf[..].into()).len());
                        }
                        Node::new(leaf)
                    }
                };
                if !node.is_inner {
                    break;
                }
                block = child_block(node.value(node.child(key, false)));
            }
            let index = Node::new(leaf).lower_bound(key);
            if index < Node::new(leaf).len() && Node::new(leaf).key(index) == key {
                return Ok(present(Node::new(leaf).value(index)));
            }
        }
        Ok(None)
    }

    /// Each group has a buffer for [`Self::get`], so that must not stay as large as its largest entry.
    #[inline]
    pub fn release_buffer(&mut self) {
        if self.leaf.capacity() + self.key.capacity() > 2 * CURSOR_BYTES {
            (self.leaf, self.key) = Default::default();
        }
    }

    fn merge_of(
        &self,
        runs: Range<usize>,
        prefix: &[u8],
        from: &[u8],
        ahead_bytes: usize,
    ) -> Result<Merge<RunCursor>> {
        let from = from.max(&self.floor);
        let runs = self.runs[runs].iter().filter(|indexed| reaches(&indexed.run, from));
        Ok(Merge::new(
            runs.map(|indexed| RunCursor::new(indexed.run.clone(), prefix, from, ahead_bytes))
                .collect::<Result<_>>()?,
        ))
    }

    /// The entries whose keys start with `prefix`, from `prefix` and then `from` on.
    pub fn scan(&self, prefix: &[u8], from: &[u8]) -> Result<Scan> {
        self.scan_within(prefix, prefix, from)
    }

    /// Its cursors may end at any key that does not start with `bound`.
    fn scan_within(&self, bound: &[u8], prefix: &[u8], from: &[u8]) -> Result<Scan> {
        let mut scan =
            Scan::new(self.merge_of(0..self.runs.len(), bound, &[prefix, from].concat(), 0)?, prefix)?;
        scan.charge.insert(Charge::new(&self.storage.budget.indexes)).set(self.runs.len() * CURSOR_BYTES);
        Ok(scan)
    }

    /// As [`Self::scan`], but it goes on with the scan that was kept, if that stands just before.
    pub fn scan_on(&mut self, prefix: &[u8], from: &[u8]) -> Result<Scan> {
        let (start, is_shared) = ([prefix, from].concat(), self.can_share_scan());
        let can_reach = |kept: &Scan| {
            kept.origin.as_ref().is_some_and(|(_, first)| *first <= start)
                && kept.entries.passed() < &start[..]
                && self.floor <= start
        };
        if let Some(mut scan) = self.kept_scan.take().filter(can_reach) {
            for _ in 0..NEAR_ENTRIES {
                if scan.entries.head().is_none_or(|(key, _)| *key >= *start) {
                    scan.prefix = prefix.into();
                    return scan.pass_removed().map(|()| scan);
                }
                scan.entries.advance()?;
            }
        }
        let scan = self.scan_within(if is_shared { &[] } else { prefix }, prefix, from)?;
        Ok(Scan { origin: is_shared.then_some((self.version, start)), ..scan })
    }

    pub fn has_kept_scan(&self) -> bool {
        self.kept_scan.is_some()
    }

    /// Placing a cursor in every run costs as much as reading hundreds of entries, so a short scan is worth keeping.
    pub fn keep_scan(&mut self, scan: Scan, entries_read: usize) {
        let is_current = scan.origin.as_ref().is_some_and(|&(version, _)| version == self.version);
        self.kept_scan = (is_current && entries_read <= NEAR_ENTRIES).then_some(scan);
    }

    /// Whether all groups can be scanned at once, if they are like this one. Large entries prevent it.
    pub fn can_share_scan(&self) -> bool {
        let bytes: usize = self.iter().map(|run| run.layout.cursor_bytes()).sum();
        bytes
            <= (self.storage.budget.limit_bytes() / (4 * KEY_GROUPS))
                .max(2 * MOST_RUNS.start() * CURSOR_BYTES)
    }

    /// All groups may be scanned at once, and that should take no more than a fifth of the memory.
    fn most_runs(&self) -> usize {
        (self.storage.budget.limit_bytes() / (5 * KEY_GROUPS * CURSOR_BYTES))
            .clamp(*MOST_RUNS.start(), *MOST_RUNS.end())
    }

    pub fn is_crowded(&self) -> bool {
        self.runs.len() > self.most_runs()
    }

    /// The runs that had best become one, if any.
    fn due_for_merge(&self) -> Option<Range<usize>> {
        let (len, size) = (self.runs.len(), |run: &Run| run.layout.bytes.max(SMALL_RUN_BYTES));
        let keys: u64 = self.iter().map(|run| run.layout.keys).sum();
        let dead: u64 = self.iter().map(|run| run.layout.removals + run.layout.replacements).sum();
        if 3 * dead > 2 * keys && !self.is_ending {
            return Some(0..len);
        }
        // A run is merged with the newer ones once those are this many times its size.
        let growth = self.most_runs() / 3;
        let mut newer_bytes: u64 = self.iter().map(|run| size(run)).sum();
        let outgrown = self.iter().position(|run| {
            newer_bytes -= size(run);
            newer_bytes >= growth as u64 * size(run)
        });
        let first = outgrown.or(self.is_crowded().then(|| self.most_runs() - growth));
        let sparse = || self.iter().position(|run| self.storage.files.is_sparse(&run.file));
        first.map(|first| first..len).or_else(|| sparse().map(|index| index..index + 1))
    }

    /// Merges some runs if that is due. Says whether it was.
    pub fn compact(&mut self) -> Result<bool> {
        let before = self.runs.len();
        self.runs.retain(|indexed| reaches(&indexed.run, &self.floor));
        if self.runs.len() < before {
            self.note_change();
        }
        let Some(merged) = self.due_for_merge() else { return Ok(false) };
        let layouts = || self.runs[merged.clone()].iter().map(|indexed| &indexed.run.layout);
        let keys: u64 = layouts().map(|layout| layout.keys).sum();
        // The filter is built in memory. One that would crowd out the state is made smaller, and so less sure.
        let filtered = keys.min(self.storage.budget.limit_bytes() as u64 / 16);
        let mut writer = RunWriter::new(&self.storage.files, Lifetime::Long, filtered)?;
        let mut entries = self.merge_of(merged.clone(), &[], &[], READ_AHEAD_BYTES)?;
        while let Some((key, stored)) = entries.head() {
            if merged.start > 0 || !stored.is_empty() {
                writer.push(key, present(stored))?;
            }
            entries.advance()?;
        }
        if merged.start > 0 {
            let replacements: u64 = layouts().map(|layout| layout.replacements).sum();
            writer.layout.replacements = replacements.saturating_sub(keys - writer.layout.keys);
        }
        let run = writer.finish()?.map(|run| self.indexed(run));
        self.runs.splice(merged, run);
        self.note_change();
        Ok(true)
    }
}

/// Whether the run may have a key from `from` on.
fn reaches(run: &Run, from: &[u8]) -> bool {
    let last = &run.layout.last_key_start[..];
    from[..from.len().min(last.len())] <= *last
}

/// The entries of some runs whose keys have a prefix, which is taken off. Removed keys are passed over.
pub(super) struct Scan {
    entries: Merge<RunCursor>,
    prefix: Box<[u8]>,
    charge: Option<Charge>,
    /// If it can go on past its prefix: the version of its runs, and the key from which it began.
    origin: Option<(u64, Vec<u8>)>,
}

impl Scan {
    pub fn new(entries: Merge<RunCursor>, prefix: &[u8]) -> Result<Self> {
        let mut scan = Self { entries, prefix: prefix.into(), charge: None, origin: None };
        scan.pass_removed()?;
        Ok(scan)
    }

    #[inline]
    fn pass_removed(&mut self) -> Result<()> {
        while self
            .entries
            .head()
            .is_some_and(|(key, stored)| stored.is_empty() && key.starts_with(&self.prefix))
        {
            self.entries.advance()?;
        }
        Ok(())
    }
}

impl Sorted for Scan {
    #[inline]
    fn head(&self) -> Option<(&[u8], &[u8])> {
        let (key, stored) = self.entries.head()?;
        Some((key.strip_prefix(&*self.prefix)?, present(stored)?))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.entries.advance()?;
        self.pass_removed()
    }
}
