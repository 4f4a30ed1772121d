//! A table of keys and values: a memtable in front of the runs of its key group.

use super::arena::{Address, DIRTY, REMOVED, SAVED, USED};
use super::memtable::Memtable;
use super::run::RunWriter;
use super::runs::Runs;
use super::sorter::SortBuffer;
use crate::error::Result;
use crate::keys::Blob;

/// A smaller table leaves memory whole, since its parts would each cost as much to find again.
const SMALL_BYTES: usize = 4 << 10;

pub(super) struct Table {
    pub memory: Memtable,
    /// On disk, this stands before each key.
    pub prefix: Blob,
    /// Every key is in memory, so the disk need not be asked.
    pub is_whole: bool,
}

impl Table {
    pub fn new(prefix: &[u8], is_whole: bool, memory: Memtable) -> Self {
        Self { memory, prefix: prefix.into(), is_whole }
    }

    /// Brings the key's entry into memory, if it has one.
    #[inline(always)]
    pub fn find(&mut self, key: &[u8], hash: u64, runs: &mut Runs) -> Result<Option<Address>> {
        match self.memory.find(key, hash) {
            Some(address) => {
                Ok((self.memory.arena.change_flags(address, USED, 0) & REMOVED == 0).then_some(address))
            }
            None if self.is_whole => Ok(None),
            None => self.load(key, hash, runs),
        }
    }

    #[inline(never)]
    fn load(&mut self, key: &[u8], hash: u64, runs: &mut Runs) -> Result<Option<Address>> {
        let loaded = runs.get(&self.prefix, key)?.map(|value| self.add_saved(key, hash, value));
        runs.release_buffer();
        loaded.transpose()
    }

    /// Takes in an entry that is on disk, and not in memory.
    pub fn add_saved(&mut self, key: &[u8], hash: u64, value: &[u8]) -> Result<Address> {
        let address = self.memory.add(key, hash, value.len(), SAVED)?;
        self.memory.arena.value_mut(address).copy_from_slice(value);
        Ok(address)
    }

    /// A key that is new gets `value_bytes` zeros.
    #[inline(always)]
    pub fn find_or_add(
        &mut self,
        key: &[u8],
        hash: u64,
        value_bytes: usize,
        runs: &mut Runs,
    ) -> Result<Address> {
        match self.memory.find(key, hash) {
            Some(address) if self.memory.arena.change_flags(address, USED, 0) & REMOVED == 0 => Ok(address),
            known => self.bring(known, key, hash, value_bytes, runs),
        }
    }

    /// `removed` is the key's entry, if it has one in memory.
    #[inline(never)]
    fn bring(
        &mut self,
        removed: Option<Address>,
        key: &[u8],
        hash: u64,
        value_bytes: usize,
        runs: &mut Runs,
    ) -> Result<Address> {
        if let Some(removed) = removed {
            let address = self.memory.resize(removed, value_bytes, 0)?;
            self.memory.arena.change_flags(address, 0, REMOVED);
            self.memory.arena.value_mut(address).fill(0);
            return Ok(address);
        }
        let loaded = if self.is_whole { None } else { self.load(key, hash, runs)? };
        loaded.map_or_else(|| self.add(key, hash, value_bytes), Ok)
    }

    /// The key must be in neither place.
    #[inline(always)]
    pub fn add(&mut self, key: &[u8], hash: u64, value_bytes: usize) -> Result<Address> {
        let address = self.memory.add(key, hash, value_bytes, 0)?;
        self.memory.mark_changed(address);
        Ok(address)
    }

    /// The entries that are to leave memory next.
    pub fn take_cold(&mut self) -> Vec<Address> {
        self.is_whole = false;
        if self.memory.bytes() < SMALL_BYTES {
            self.memory.arena.entries().collect()
        } else {
            self.memory.take_cold()
        }
    }

    pub fn dirty_among(&self, addresses: &[Address]) -> Vec<Address> {
        addresses.iter().copied().filter(|&address| self.memory.arena.has(address, DIRTY)).collect()
    }

    /// Writes these entries in the order of their keys.
    pub fn write(&self, addresses: &[Address], writer: &mut RunWriter) -> Result<()> {
        let (arena, mut buffer, mut prefixed) =
            (&self.memory.arena, SortBuffer::default(), self.prefix.to_vec());
        for &address in addresses {
            buffer.push_pair(arena.key(address), &address.to_le_bytes())?;
        }
        let address_in = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&bytes| Address::from_le_bytes(bytes));
        let sorted: Vec<Address> = buffer.sorted().map(|(_, address)| address_in(address)).collect();
        for (index, &address) in sorted.iter().enumerate() {
            sorted.get(index + 8).into_iter().for_each(|&later| arena.warm(later));
            prefixed.truncate(self.prefix.len());
            prefixed.extend_from_slice(arena.key(address));
            writer.layout.replacements += u64::from(arena.has(address, SAVED));
            writer.push(&prefixed, (!arena.has(address, REMOVED)).then(|| arena.value(address)))?;
        }
        Ok(())
    }
}
