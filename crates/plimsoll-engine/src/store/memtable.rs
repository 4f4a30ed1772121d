//! The entries that are in memory: a hash table that knows which have changed, and which are in use.

use std::sync::Arc;

use super::arena::{Address, Arena, DIRTY, REMOVED, SAVED, USED};
use crate::error::Result;
use crate::keys::{self, OpenTable, Slot, same_bytes};
use crate::memory::{Charge, Meter};

/// Once more than one entry in this many has changed, finding them by their hashes is slower than a scan.
const SCANNED_SHARE: usize = 8;

/// The key of a part is a number, in a word, and then any bytes, whose hash is `rest_hash`.
#[inline(always)]
pub(super) fn part_hash(number: u64, rest_hash: u64) -> u64 {
    (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) ^ rest_hash
}

pub(super) struct Memtable {
    /// Its keys are hashed by [`part_hash`], where no bytes have the hash zero.
    holds_parts: bool,
    index: OpenTable,
    pub arena: Arena,
    /// The hashes of the entries that have changed, while those are few.
    dirty: Option<Vec<u32>>,
    charge: Charge,
}

impl Memtable {
    pub fn new(holds_parts: bool, meter: &Arc<Meter>) -> Self {
        Self {
            holds_parts,
            index: OpenTable::default(),
            arena: Arena::default(),
            dirty: None,
            charge: Charge::new(meter),
        }
    }

    /// Removed keys count until the disk has been told.
    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    #[inline]
    fn count_bytes(&mut self) {
        self.charge.set(self.arena.bytes() + self.index.bytes());
    }

    #[inline(always)]
    pub fn warm_index(&self, hash: u64) {
        self.index.warm(hash as u32);
    }

    /// The first entry with this hash, which nearly always has the key too.
    #[inline(always)]
    pub fn likely(&self, hash: u64) -> Option<Address> {
        self.index.find(hash as u32, |slot| slot.hash == hash as u32).map(|slot| slot.number)
    }

    pub fn with_hash(&self, hash: u32) -> impl Iterator<Item = Address> {
        self.index.probe(hash).filter(move |slot| slot.hash == hash).map(|slot| slot.number)
    }

    #[inline(always)]
    pub fn find(&self, key: &[u8], hash: u64) -> Option<Address> {
        self.find_by(
            hash,
            #[inline(always)]
            |other| same_bytes(other, key),
        )
    }

    #[inline(always)]
    pub fn find_by(&self, hash: u64, is_key: impl Fn(&[u8]) -> bool) -> Option<Address> {
        let found = self.index.find(
            hash as u32,
            #[inline(always)]
            |slot| slot.hash == hash as u32 && is_key(self.arena.key(slot.number)),
        );
        found.map(|slot| slot.number)
    }

    #[inline]
    fn hash_of(&self, address: Address) -> u32 {
        let key = self.arena.key(address);
        let hash = match key.split_first_chunk().filter(|_| self.holds_parts) {
            Some((&number, [])) => part_hash(u64::from_be_bytes(number), 0),
            Some((&number, rest)) => part_hash(u64::from_be_bytes(number), keys::hash(rest)),
            None => keys::hash(key),
        };
        hash as u32
    }

    /// The key must be new. Its value is zero, and counts as unchanged.
    #[inline]
    pub fn add(&mut self, key: &[u8], hash: u64, value_bytes: usize, flags: u64) -> Result<Address> {
        let address = self.arena.add(key, value_bytes, flags)?;
        self.index.insert(Slot { hash: hash as u32, number: address });
        self.count_bytes();
        Ok(address)
    }

    #[inline(always)]
    pub fn mark_changed(&mut self, address: Address) {
        if self.arena.change_flags(address, DIRTY, 0) & DIRTY == 0 && self.dirty.is_some() {
            self.list_dirty(address);
        }
    }

    fn list_dirty(&mut self, address: Address) {
        let (hash, most) = (self.hash_of(address), self.len() / SCANNED_SHARE);
        self.dirty.iter_mut().for_each(|dirty| dirty.push(hash));
        self.dirty.take_if(|dirty| dirty.len() > most);
    }

    #[inline(always)]
    pub fn resize(&mut self, address: Address, value_bytes: usize, more_bytes: usize) -> Result<Address> {
        self.mark_changed(address);
        let moved = self.arena.resize(address, value_bytes, more_bytes)?;
        if moved != address {
            self.note_move(address, moved);
        }
        Ok(moved)
    }

    fn note_move(&mut self, from: Address, to: Address) {
        self.index.update(self.hash_of(to), |slot| slot.number == from, |slot| slot.number = to);
        self.count_bytes();
    }

    #[inline]
    pub fn remove(&mut self, address: Address) -> Result<()> {
        if self.arena.change_flags(address, REMOVED, USED) & SAVED == 0 {
            self.forget(address);
            return Ok(());
        }
        self.resize(address, 0, 0).map(drop)
    }

    /// Drops the entry from memory alone.
    #[inline]
    pub fn forget(&mut self, address: Address) {
        self.index.remove(self.hash_of(address), |slot| slot.number == address);
        self.arena.remove(address);
        self.count_bytes();
    }

    /// Any entry may move.
    #[inline(always)]
    pub fn close_gaps(&mut self) {
        if self.arena.is_sparse() {
            self.renew(self.arena.entries_among_gaps());
        }
    }

    #[cold]
    fn renew(&mut self, addresses: Vec<Address>) {
        self.arena.seal();
        for address in addresses {
            let moved = self.arena.renew(address);
            self.note_move(address, moved);
        }
        self.arena.forget_gaps();
        self.index.shrink();
        self.count_bytes();
    }

    /// The entries that have changed since the last call.
    pub fn take_dirty(&mut self) -> Vec<Address> {
        let is_dirty = |&address: &Address| self.arena.has(address, DIRTY);
        let Some(mut hashes) = self.dirty.replace(Vec::new()) else {
            return self.arena.entries().filter(is_dirty).collect();
        };
        hashes.sort_unstable();
        hashes.dedup();
        hashes.into_iter().flat_map(|hash| self.with_hash(hash)).filter(is_dirty).collect()
    }

    /// The older entries that have not been used lately. Those that have get another turn.
    pub fn take_cold(&mut self) -> Vec<Address> {
        let older = self.arena.older_entries().into_iter();
        let (used, cold) = older.partition(|&address| self.arena.change_flags(address, 0, USED) & USED != 0);
        self.renew(used);
        cold
    }

    /// The disk has the entry as it is now.
    pub fn mark_saved(&mut self, address: Address) {
        if self.arena.change_flags(address, SAVED, DIRTY) & REMOVED != 0 {
            self.forget(address);
        }
    }
}
