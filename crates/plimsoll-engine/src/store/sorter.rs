//! Puts entries in the order of their keys, on disk if memory is short. No key may be the start of another.

use std::sync::Arc;

use super::merge::{Merge, Sorted};
use super::run::{Run, RunCursor, RunWriter};
use super::runs::Scan;
use super::{KeyState, Storage};
use crate::error::Result;
use crate::keys::{append, prefetch, sort_by_key};
use crate::memory::{Charge, Meter};
use crate::state::Lifetime;

/// Entries come back from disk in blocks of this size.
const BLOCK_BYTES: usize = 256 << 10;
/// A buffer keeps its room for the next use, up to this size.
const KEPT_BYTES: usize = 64 << 10;
const PREFETCHED_ENTRIES: usize = 8;
const LEAST_MERGED_RUNS: usize = 4;

/// Entries in one piece of memory, each after the lengths of its key and its value.
#[derive(Default)]
pub(super) struct SortBuffer {
    bytes: Vec<u8>,
    /// Where each key starts, after a number that serves to sort it.
    starts: Vec<(u64, usize)>,
}

impl SortBuffer {
    /// `write_value` appends the value.
    #[inline]
    pub fn push(&mut self, key: &[u8], write_value: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.start(key);
        self.finish(write_value)
    }

    #[inline]
    fn start(&mut self, key: &[u8]) {
        self.bytes.extend((key.len() as u64).to_le_bytes());
        self.starts.push((0, self.bytes.len()));
        append(&mut self.bytes, key);
    }

    #[inline]
    fn finish(&mut self, write_value: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        write_value(&mut self.bytes)?;
        let start = self.starts[self.starts.len() - 1].1;
        let len = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    pub fn push_pair(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.push(key, |out| {
            out.extend_from_slice(value);
            Ok(())
        })
    }

    /// The key and the value in one piece, and the length of the key.
    #[inline]
    fn get(&self, index: usize) -> (&[u8], usize) {
        prefetch(self.starts.get(index + PREFETCHED_ENTRIES).and_then(|&(_, start)| self.bytes.get(start)));
        let (before, entry) = self.bytes.split_at(self.starts[index].1);
        let lengths = before.last_chunk().map_or(0, |&lengths| u64::from_le_bytes(lengths));
        (&entry[..(lengths >> 32) as usize], lengths as u32 as usize)
    }

    fn sort(&mut self) {
        if self.starts.len() > 1 {
            sort_by_key(&self.bytes, &mut self.starts);
        }
    }

    /// The keys with their values, in order.
    pub fn sorted(&mut self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.sort();
        (0..self.starts.len()).map(|index| self.get(index)).map(|(entry, key_len)| entry.split_at(key_len))
    }

    #[inline]
    fn size(&self) -> usize {
        self.bytes.capacity() + self.starts.capacity() * size_of::<(u64, usize)>()
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }
}

/// It takes entries until it is finished, then gives them, and can then be used again.
pub(crate) struct Sorter {
    storage: Storage,
    buffer: SortBuffer,
    given: usize,
    /// Entries that came in order, and the runs that the buffer has spilled to, each with how often it was merged.
    presorted: Vec<Scan>,
    on_disk: Vec<(Arc<Run>, u32)>,
    merge: Option<Merge<Scan>>,
    charge: Charge,
}

fn scan_of(run: Arc<Run>) -> Result<Scan> {
    Scan::new(Merge::new(vec![RunCursor::new(run, &[], &[], 0)?]), &[])
}

impl Sorter {
    pub(super) fn new(storage: Storage, meter: &Arc<Meter>) -> Self {
        let (buffer, charge) = (SortBuffer::default(), Charge::new(meter));
        Self { storage, buffer, given: 0, presorted: Vec::new(), on_disk: Vec::new(), merge: None, charge }
    }

    /// `write_value` appends the value.
    #[inline]
    pub fn push(&mut self, key: &[u8], write_value: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.buffer.push(key, write_value)?;
        self.make_room()
    }

    /// The same for the key of `state`, from which the value is made.
    #[inline]
    pub fn push_state(
        &mut self,
        state: &mut KeyState,
        write_value: impl FnOnce(&mut KeyState, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.buffer.start(state.key());
        self.buffer.finish(|out| write_value(state, out))?;
        self.make_room()
    }

    #[inline]
    fn make_room(&mut self) -> Result<()> {
        self.charge.set(self.buffer.size());
        let budget = &self.storage.budget;
        // A buffer that doubles takes three times its size for a moment.
        let share = if budget.is_exceeded() { 32 } else { 8 };
        if self.buffer.bytes.len() > budget.limit_bytes() / share {
            return self.spill();
        }
        Ok(())
    }

    /// Adds entries that are in order already.
    pub(super) fn push_sorted(&mut self, entries: Scan) {
        self.presorted.push(entries);
    }

    fn spill(&mut self) -> Result<()> {
        let (mut writer, mut last) = (RunWriter::new(&self.storage.files, Lifetime::Short, 0)?, None);
        for (key, value) in self.buffer.sorted().filter(|&(key, _)| last.replace(key) != Some(key)) {
            writer.push(key, Some(value))?;
        }
        if let Some(run) = writer.finish()? {
            self.storage.budget.note_spilled(run.layout.bytes);
            self.on_disk.push((run, 0));
        }
        self.buffer = SortBuffer::default();
        self.charge.set(0);
        self.merge_crowded_runs()
    }

    /// All runs are read at once in the end, so those of one size become one before their cursors outgrow the memory.
    fn merge_crowded_runs(&mut self) -> Result<()> {
        while let Some(&(_, merges)) = self.on_disk.last() {
            let first = self.on_disk.partition_point(|&(_, other)| other > merges);
            let bytes: usize = self.on_disk[first..].iter().map(|(run, _)| run.layout.cursor_bytes()).sum();
            if self.on_disk.len() - first < LEAST_MERGED_RUNS
                || bytes < self.storage.budget.limit_bytes() / 16
            {
                break;
            }
            let mut entries =
                Merge::new(self.on_disk.drain(first..).map(|(run, _)| scan_of(run)).collect::<Result<_>>()?);
            let mut writer = RunWriter::new(&self.storage.files, Lifetime::Short, 0)?;
            while let Some((key, value)) = entries.head() {
                writer.push(key, Some(value)).and_then(|()| entries.advance())?;
            }
            self.on_disk.extend(writer.finish()?.map(|run| (run, merges + 1)));
        }
        Ok(())
    }

    #[inline]
    pub fn finish(&mut self, must_be_sorted: bool) -> Result<()> {
        if self.on_disk.is_empty() && self.presorted.is_empty() {
            if must_be_sorted {
                self.buffer.sort();
            }
            return Ok(());
        }
        self.spill()?;
        let scans =
            self.presorted.drain(..).map(Ok).chain(self.on_disk.drain(..).map(|(run, _)| scan_of(run)));
        self.merge = Some(Merge::new(scans.collect::<Result<_>>()?));
        self.consume(0)
    }

    /// How many entries can be had now. There are none only at the end.
    #[inline]
    pub fn ready(&self) -> usize {
        self.buffer.starts.len() - self.given
    }

    /// One of those: its key and value in one piece, and the length of its key.
    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], usize) {
        self.buffer.get(self.given + index)
    }

    #[inline]
    pub fn consume(&mut self, entries: usize) -> Result<()> {
        self.given += entries;
        if self.ready() > 0 {
            return Ok(());
        }
        self.buffer.clear();
        self.given = 0;
        while let Some(merge) = self.merge.as_mut().filter(|_| self.buffer.bytes.len() < BLOCK_BYTES) {
            match merge.head() {
                Some((key, value)) => self.buffer.push_pair(key, value).and_then(|()| merge.advance())?,
                None => self.merge = None,
            }
        }
        if self.ready() == 0 && self.buffer.size() > KEPT_BYTES {
            self.buffer = SortBuffer::default();
        }
        self.charge.set(self.buffer.size());
        Ok(())
    }
}
