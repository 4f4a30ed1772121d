//! The totals of one key group's keys over the panes of a window.

use crate::error::Result;
use crate::keys::{self, OpenTable, Slot, append, same_bytes};
use crate::operators::aggregate::Accumulators;

#[derive(Default)]
pub(super) struct Merged {
    slots: OpenTable,
    key_bytes: Vec<u8>,
    key_ends: Vec<usize>,
    words: Vec<u64>,
}

impl Merged {
    #[inline]
    fn key(&self, slot: usize) -> &[u8] {
        &self.key_bytes[slot.checked_sub(1).map_or(0, |before| self.key_ends[before])..self.key_ends[slot]]
    }

    #[inline]
    pub fn add(&mut self, key: &[u8], words: &[u64], accumulators: &Accumulators) {
        let hash = keys::hash(key) as u32;
        match self
            .slots
            .find(hash, |slot| slot.hash == hash && same_bytes(self.key(slot.number as usize), key))
        {
            Some(slot) => {
                accumulators.merge_words(&mut self.words[slot.number as usize * words.len()..], words)
            }
            None => {
                self.slots.insert(Slot { hash, number: self.key_ends.len() as u32 });
                append(&mut self.key_bytes, key);
                self.key_ends.push(self.key_bytes.len());
                self.words.extend_from_slice(words);
            }
        }
    }

    /// Shows `take` each key with its words, and forgets them.
    pub fn drain(
        &mut self,
        accumulators: &Accumulators,
        mut take: impl FnMut(&[u8], &[u64]) -> Result<()>,
    ) -> Result<()> {
        (0..self.key_ends.len())
            .try_for_each(|slot| take(self.key(slot), &self.words[slot * accumulators.words..]))?;
        self.slots.clear();
        self.key_bytes.clear();
        self.key_ends.clear();
        self.words.clear();
        Ok(())
    }
}
