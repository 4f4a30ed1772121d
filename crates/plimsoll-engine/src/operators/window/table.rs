//! The aggregates of one key group in one pane: a hash table from key to a row of accumulators.

use serde::{Deserialize, Serialize};

use super::Input;
use crate::error::{Error, Result};
use crate::keys::{self, KEY_GROUPS, OpenTable, Slot, append, prefetch, prefetch_all, same_bytes};
use crate::operators::aggregate::{Accumulators, Boxed, Cells, CellsMut};

/// A table for each key group that has rows.
pub(super) type Tables = [Option<Box<GroupTable>>; KEY_GROUPS];

/// Rows that wait until they are enough to be worth bringing the whole table into the processor's cache.
#[derive(Default)]
struct Deferred {
    rows: usize,
    key_bytes: Vec<u8>,
    /// For each row, its key's length and hash in one word, and then its accumulators.
    words: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GroupTable {
    /// Rebuilt from the keys after a restore.
    #[serde(skip)]
    slots: OpenTable<Slot>,
    #[serde(with = "serde_bytes")]
    key_bytes: Vec<u8>,
    key_ends: Vec<usize>,
    /// Each slot's accumulators, in a row.
    words: Vec<u64>,
    boxes: Vec<Boxed>,
    #[serde(skip)]
    deferred: Deferred,
}

impl GroupTable {
    pub fn len(&self) -> usize {
        self.key_ends.len()
    }

    #[inline]
    pub fn key(&self, slot: usize) -> &[u8] {
        &self.key_bytes[slot.checked_sub(1).map_or(0, |before| self.key_ends[before])..self.key_ends[slot]]
    }

    /// The room that its keys and results take, if those are numbers.
    pub fn encoded_bytes(&self, shape: &Accumulators) -> usize {
        self.key_bytes.len() + self.len() * shape.len() * keys::WORD_WIDTH
    }

    /// They run on past the slot's own.
    #[inline]
    pub fn cells(&self, slot: usize, shape: &Accumulators) -> Cells<'_> {
        (&self.words[slot * shape.words..], &self.boxes[slot * shape.boxes..])
    }

    #[inline]
    pub fn cells_mut(&mut self, slot: usize, shape: &Accumulators) -> CellsMut<'_> {
        (&mut self.words[slot * shape.words..], &mut self.boxes[slot * shape.boxes..])
    }

    #[inline]
    pub fn warm(&self, hash: u64) {
        self.slots.warm(hash as u32);
    }

    #[inline]
    pub fn warm_slot(&self, slot: usize, shape: &Accumulators) {
        prefetch(self.key_ends.get(slot));
        prefetch(self.words.get(slot * shape.words));
    }

    /// The first slot with this hash, which nearly always has the key too.
    #[inline]
    pub fn likely_slot(&self, hash: u64) -> Option<u32> {
        self.slots.find(hash as u32, |slot| slot.hash == hash as u32).map(|slot| slot.number)
    }

    /// The slot of `key`, which is added with empty accumulators if it is new.
    #[inline(always)]
    pub fn slot(&mut self, key: &[u8], hash: u32, shape: &Accumulators) -> usize {
        let is_it = |slot: &Slot| slot.hash == hash && same_bytes(self.key(slot.number as usize), key);
        if let Some(slot) = self.slots.find(hash, is_it) {
            return slot.number as usize;
        }
        let slot = self.len();
        append(&mut self.key_bytes, key);
        self.key_ends.push(self.key_bytes.len());
        (0..shape.words).for_each(|_| self.words.push(0));
        if shape.boxes > 0 {
            self.boxes.resize_with(self.len() * shape.boxes, Boxed::default);
        }
        self.slots.insert(Slot { hash, number: slot as u32 });
        slot
    }

    /// Adds a row in due course. The accumulators must have no boxes.
    #[inline]
    pub fn defer(&mut self, input: &Input, row: usize, hash: u32, shape: &Accumulators) {
        let (Deferred { rows, key_bytes, words }, key) = (&mut self.deferred, input.keys.get(row));
        prefetch(key_bytes.spare_capacity_mut().get(128));
        prefetch(words.spare_capacity_mut().get(16));
        append(key_bytes, key);
        words.push((key.len() as u64) << 32 | u64::from(hash));
        let start = words.len();
        (0..shape.words).for_each(|_| words.push(0));
        shape.update((&mut words[start..], &mut []), &input.arguments, row, input.rows.positions[row]);
        *rows += 1;
        if 2 * *rows >= self.len() {
            self.settle(shape);
        }
    }

    /// Adds the deferred rows.
    pub fn settle(&mut self, shape: &Accumulators) {
        let mut deferred = std::mem::take(&mut self.deferred);
        if 16 * deferred.rows >= self.len() {
            self.slots.warm_all();
            prefetch_all(&self.key_ends);
            prefetch_all(&self.key_bytes);
            prefetch_all(&self.words);
        }
        let mut keys = &deferred.key_bytes[..];
        for row in deferred.words.chunks_exact(1 + shape.words) {
            let key = keys.split_off(..(row[0] >> 32) as usize).unwrap_or_default();
            let slot = self.slot(key, row[0] as u32, shape);
            shape.merge(self.cells_mut(slot, shape), (&row[1..], &[]));
        }
        deferred.key_bytes.clear();
        deferred.words.clear();
        self.deferred = Deferred { rows: 0, ..deferred };
    }

    /// Makes a table that has been read from a checkpoint ready for use.
    pub fn restore(&mut self, shape: &Accumulators) -> Result<()> {
        let is_whole = self.key_ends.is_sorted()
            && self.key_ends.last().unwrap_or(&0) == &self.key_bytes.len()
            && (self.words.len(), self.boxes.len()) == (self.len() * shape.words, self.len() * shape.boxes);
        if !is_whole {
            return Err(Error::State("a saved window's keys and aggregates do not fit each other".into()));
        }
        for slot in 0..self.len() {
            self.slots.insert(Slot { hash: keys::hash(self.key(slot)) as u32, number: slot as u32 });
        }
        Ok(())
    }

    /// Adds in the accumulators of a later pane.
    pub fn absorb(&mut self, later: &Self, shape: &Accumulators) {
        for from in 0..later.len() {
            let key = later.key(from);
            let into = self.slot(key, keys::hash(key) as u32, shape);
            shape.merge(self.cells_mut(into, shape), later.cells(from, shape));
        }
    }
}
