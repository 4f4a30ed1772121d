//! The state of one key, while an operator works on it.
//!
//! A key's record holds a fixed number of words, then a value of any length, and then the root of its map. A
//! record that has neither of those ends with its words.

use super::arena::{Address, REMOVED, USED};
use super::group::{Disk, Namespace};
use super::memtable::part_hash;
use super::node::{Node, TRAILER_BYTES};
use super::timers::NO_TIMER;
use crate::error::Result;
use crate::keys::{MapKey, fill, same_bytes};

/// How many words each record of an operator has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordShape {
    /// Those that the store and the operator's driver use, which come first.
    pub reserved_words: usize,
    pub words: usize,
}

impl RecordShape {
    #[inline]
    pub(super) fn bytes(self) -> usize {
        8 * (self.reserved_words + self.words)
    }
}

pub struct KeyState<'a> {
    pub(super) namespace: &'a mut Namespace,
    pub(super) disk: &'a mut Disk,
    address: Address,
    /// Where its words are.
    start: (usize, usize),
    is_changed: bool,
    pub(super) shape: RecordShape,
}

/// A value in one of a key's sets.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    /// A [`KeyState::new_id`], plus a small number that tells several sets apart.
    pub set: u64,
    /// It is not empty.
    pub value: &'a [u8],
    pub value_hash: u64,
}

/// The low bits of an id are zero.
const SET_BITS: u32 = 16;

impl<'a> KeyState<'a> {
    #[inline(always)]
    pub(super) fn new(
        namespace: &'a mut Namespace,
        disk: &'a mut Disk,
        address: Address,
        shape: RecordShape,
    ) -> Self {
        Self {
            start: namespace.records.memory.arena.value_start(address),
            namespace,
            disk,
            address,
            is_changed: false,
            shape,
        }
    }
}

impl KeyState<'_> {
    #[inline(always)]
    pub(crate) fn likely(&self) -> LikelyState<'_> {
        LikelyState { namespace: self.namespace, address: self.address, shape: self.shape }
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        self.namespace.records.memory.arena.key(self.address)
    }

    #[inline(always)]
    pub(crate) fn reserved(&self) -> &[u64] {
        self.namespace.records.memory.arena.words_at(self.start)
    }

    #[inline(always)]
    pub(crate) fn reserved_mut(&mut self) -> &mut [u64] {
        self.mark_changed();
        self.namespace.records.memory.arena.words_at_mut(self.start)
    }

    #[inline(always)]
    fn mark_changed(&mut self) {
        if !std::mem::replace(&mut self.is_changed, true) {
            self.namespace.records.memory.mark_changed(self.address);
        }
    }

    /// Those of a new key are zero.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[u64] {
        &self.reserved()[self.shape.reserved_words..][..self.shape.words]
    }

    #[inline(always)]
    pub(crate) fn words_mut(&mut self) -> &mut [u64] {
        let RecordShape { reserved_words, words } = self.shape;
        &mut self.reserved_mut()[reserved_words..][..words]
    }

    /// A word as a time, of which a new key has none.
    #[inline(always)]
    pub(crate) fn time(&self, word: usize) -> Option<i64> {
        Some(self.words()[word]).filter(|&word| word != 0).map(|word| word.cast_signed() ^ i64::MIN)
    }

    /// The least of all times is kept as the one after it.
    #[inline(always)]
    pub(crate) fn set_time(&mut self, word: usize, time_ms: Option<i64>) {
        self.words_mut()[word] = time_ms.map_or(0, |time_ms| (time_ms ^ i64::MIN).cast_unsigned().max(1));
    }

    /// Counts up in a word, to at least `least`, and returns the count.
    #[inline(always)]
    pub(crate) fn count_up(&mut self, word: usize, least: u64) -> u64 {
        let count = &mut self.words_mut()[word];
        *count = least.max(*count + 1);
        *count
    }

    /// The time of the key's timer, in a store that has timers.
    #[inline(always)]
    pub(crate) fn timer_ms(&self) -> Option<i64> {
        Some(self.reserved()[0].cast_signed() ^ NO_TIMER).filter(|&time_ms| time_ms != NO_TIMER)
    }

    #[inline(always)]
    pub(super) fn set_timer(&mut self, time_ms: Option<i64>) {
        self.reserved_mut()[0] = (time_ms.unwrap_or(NO_TIMER) ^ NO_TIMER).cast_unsigned();
    }

    /// The value, and the root of the map.
    #[inline(always)]
    pub(super) fn tail(&self) -> &[u8] {
        &self.namespace.records.memory.arena.value(self.address)[self.shape.bytes()..]
    }

    #[inline(always)]
    pub(super) fn record_mut(&mut self) -> &mut [u8] {
        self.mark_changed();
        self.namespace.records.memory.arena.value_mut(self.address)
    }

    #[inline]
    pub(super) fn resize(&mut self, bytes: usize) -> Result<&mut [u8]> {
        self.resize_with_room(bytes, 0)
    }

    #[inline(always)]
    pub(super) fn resize_with_room(&mut self, bytes: usize, more_bytes: usize) -> Result<&mut [u8]> {
        let records = &mut self.namespace.records.memory;
        self.address = records.resize(self.address, bytes, more_bytes)?;
        self.start = records.arena.value_start(self.address);
        Ok(records.arena.value_mut(self.address))
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        let tail = self.tail();
        &tail[..tail.len().saturating_sub(Node::new(tail).bytes())]
    }

    #[inline]
    pub(crate) fn set_value(&mut self, pieces: &[&[u8]]) -> Result<()> {
        let (start, tail) = (self.shape.bytes(), self.tail());
        let (root_bytes, had_root) = (Node::new(tail).bytes(), !tail.is_empty());
        let (old_bytes, end) =
            (start + tail.len(), start + pieces.iter().map(|piece| piece.len()).sum::<usize>());
        let record =
            if end + root_bytes > old_bytes { self.resize(end + root_bytes)? } else { self.record_mut() };
        if root_bytes == TRAILER_BYTES || !had_root {
            record[end..end + TRAILER_BYTES].fill(0);
        } else if old_bytes != end + root_bytes {
            record.copy_within(old_bytes - root_bytes..old_bytes, end);
        }
        fill(&mut record[start..], pieces);
        if end + root_bytes < old_bytes {
            self.resize(end + root_bytes)?;
        }
        Ok(())
    }

    /// Gives up the room that the record has to grow in, for a key that has fallen idle.
    pub(crate) fn shrink(&mut self) -> Result<()> {
        let tail = self.tail();
        let is_empty = tail.len() <= TRAILER_BYTES;
        self.resize(self.shape.bytes() + if is_empty { 0 } else { tail.len() })?;
        self.namespace.records.memory.arena.drop_spare(self.address);
        Ok(())
    }

    /// Makes it the state of a new key, but for its reserved words.
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.free_pages()?;
        self.resize(self.shape.bytes())?;
        self.words_mut().fill(0);
        Ok(())
    }

    #[inline]
    pub(crate) fn remove(mut self) -> Result<()> {
        self.free_pages()?;
        self.namespace.records.memory.remove(self.address)
    }

    /// Drops it from memory, and leaves the disk as it is. No one may ask for the key again.
    pub(crate) fn forget(self) {
        self.namespace.records.memory.forget(self.address);
    }

    /// A number that no other set or page of the key group has.
    pub(crate) fn new_id(&mut self) -> u64 {
        self.disk.last_id += 1;
        self.disk.last_id << SET_BITS
    }

    /// Any of the parts may move, or leave memory.
    #[inline]
    pub(super) fn tidy_parts(&mut self) -> Result<()> {
        let (parts, budget) = (&mut self.namespace.parts.memory, &self.disk.runs.storage.budget);
        parts.close_gaps();
        // Between rows the store makes room more fairly. This is for a single row or timer that does much.
        if parts.bytes() > budget.limit_bytes() / 4 && budget.is_far_exceeded() {
            self.disk.spill_parts(self.namespace)?;
        }
        Ok(())
    }

    /// Changes the bytes that belong to a member of a set, which are `len` zeros for a new one. A member whose
    /// bytes are all zero afterwards is removed. `change` says whether it changed any.
    ///
    /// Sets are quicker than the map, but they cannot be listed, and so outlive their key.
    #[inline(always)]
    pub(crate) fn change_member(
        &mut self,
        member: Member,
        len: usize,
        change: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<()> {
        let (hash, number, parts) = (
            part_hash(member.set, member.value_hash),
            member.set.to_be_bytes(),
            &mut self.namespace.parts.memory,
        );
        let found = parts.find_by(
            hash,
            #[inline(always)]
            |key| {
                key.split_first_chunk()
                    .is_some_and(|(set, value)| *set == number && same_bytes(value, member.value))
            },
        );
        let address = match found.filter(|&address| parts.arena.change_flags(address, USED, 0) & REMOVED == 0)
        {
            Some(address) => address,
            None => self.bring_member(member, len)?,
        };
        let parts = &mut self.namespace.parts.memory;
        let bytes = parts.arena.value_mut(address);
        if change(bytes) {
            if bytes.iter().all(|&byte| byte == 0) {
                return parts.remove(address);
            }
            parts.mark_changed(address);
        }
        Ok(())
    }

    #[inline(never)]
    fn bring_member(&mut self, Member { set, value, value_hash }: Member, len: usize) -> Result<Address> {
        self.tidy_parts()?;
        let key = MapKey::of([&set.to_be_bytes(), value]);
        self.namespace.parts.find_or_add(&key, part_hash(set, value_hash), len, &mut self.disk.runs)
    }
}

/// A record that is likely to be that of a key, for fetching from memory what the key will need.
#[derive(Clone, Copy)]
pub struct LikelyState<'a> {
    pub(super) namespace: &'a Namespace,
    pub(super) address: Address,
    pub(super) shape: RecordShape,
}

/// Where a key's record was likely to be, for as long as no record has moved.
#[derive(Clone, Copy)]
pub(crate) struct Hint {
    pub(super) address: Address,
    pub(super) removals: u32,
}

impl LikelyState<'_> {
    #[inline(always)]
    pub(crate) fn hint(&self) -> Hint {
        Hint { address: self.address, removals: self.namespace.records.memory.arena.removals }
    }

    #[inline]
    pub(crate) fn word(&self, word: usize) -> u64 {
        let words = self.namespace.records.memory.arena.words(self.address);
        words.get(self.shape.reserved_words + word).copied().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn warm_tail(&self) {
        self.namespace.records.memory.arena.warm_end(self.address);
    }

    /// At `depth` 0 it fetches the place of the member, and at 1 the member.
    #[inline(always)]
    pub(crate) fn warm_member(&self, member: Member, depth: usize) {
        let (parts, hash) = (&self.namespace.parts.memory, part_hash(member.set, member.value_hash));
        if depth == 0 {
            parts.warm_index(hash);
        } else if let Some(address) = parts.likely(hash) {
            parts.arena.warm(address);
        }
    }
}
