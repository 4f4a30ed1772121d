//! Keys with their values, packed into chunks, so that an entry needs no allocation of its own.
//!
//! An entry is a header, its key and its value, each in whole words. One that outgrows its room moves, and
//! leaves a gap for the next entry of that size.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::error::{Error, Result};
use crate::keys::{fill, prefetch, prefetch_all};

const CHUNK_BITS: u32 = 12;
const MAX_CHUNK_WORDS: usize = 1 << CHUNK_BITS;
const MIN_CHUNK_WORDS: usize = 32;
/// A larger entry has a chunk to itself.
const MAX_SHARED_WORDS: usize = MAX_CHUNK_WORDS / 4;
const MAX_KEY_BYTES: usize = (1 << 24) - 1;
const MAX_VALUE_BYTES: usize = (1 << 28) - 1;
const MAX_SPARE_WORDS: usize = 127;
/// An entry that shrinks keeps so much room, since it may well grow again.
const KEPT_SPARE_WORDS: usize = 16;
/// A larger gap is not used again until its chunk is.
const MAX_REUSED_WORDS: usize = 512;

/// It has changed since it was last written to disk.
pub(super) const DIRTY: u64 = 1 << 59;
/// It has been looked up since the last eviction came by.
pub(super) const USED: u64 = 1 << 60;
/// Some value of its key is on disk.
pub(super) const SAVED: u64 = 1 << 61;
/// Its key has been removed, which the disk has yet to be told.
pub(super) const REMOVED: u64 = 1 << 62;
const GAP: u64 = 1 << 63;
const FLAGS: u64 = DIRTY | USED | SAVED | REMOVED | GAP;

/// A chunk, and a word in it.
pub(super) type Address = u32;

/// From the lowest bit: the length of the value, that of the key, the spare words, and flags.
#[derive(Clone, Copy)]
struct Header(u64);

impl Header {
    #[inline(always)]
    fn new(key_bytes: usize, value_bytes: usize, spare_words: usize, flags: u64) -> Self {
        Self(value_bytes as u64 | (key_bytes as u64) << 28 | (spare_words as u64) << 52 | flags)
    }

    #[inline(always)]
    fn value_bytes(self) -> usize {
        self.0 as usize & MAX_VALUE_BYTES
    }

    #[inline(always)]
    fn key_bytes(self) -> usize {
        (self.0 >> 28) as usize & MAX_KEY_BYTES
    }

    /// The words before the value.
    #[inline(always)]
    fn front(self) -> usize {
        1 + self.key_bytes().div_ceil(8)
    }

    #[inline(always)]
    fn words(self) -> usize {
        self.front() + self.value_bytes().div_ceil(8) + ((self.0 >> 52) as usize & MAX_SPARE_WORDS)
    }
}

#[derive(Default)]
struct Chunk {
    words: Vec<u64>,
    live_words: usize,
    /// Rises with each new chunk.
    birth: u64,
}

#[derive(Default)]
pub(super) struct Arena {
    chunks: Vec<Chunk>,
    free: Vec<usize>,
    /// By the class of their sizes. Each has the birth of its chunk, and is void if that has changed.
    gaps: Vec<Vec<(Address, u32)>>,
    /// Counts the times that an address has ceased to be an entry's.
    pub removals: u32,
    newest: Option<usize>,
    births: u64,
    words: usize,
    live_words: usize,
}

#[inline(always)]
fn split(address: Address) -> (usize, usize) {
    ((address >> CHUNK_BITS) as usize, address as usize % MAX_CHUNK_WORDS)
}

/// Sizes are in classes that are about an eighth apart. This is the last class whose size is at most `words`.
#[inline(always)]
fn class_of(words: usize) -> usize {
    let shift = words.max(8).ilog2() as usize - 3;
    8 * shift + (words >> shift)
}

/// The size of the first class that holds `words`.
#[inline(always)]
fn rounded_up(words: usize) -> usize {
    words.next_multiple_of(1 << (words.max(8).ilog2() - 3))
}

#[cold]
fn too_large(key_bytes: usize, value_bytes: usize) -> Error {
    let (what, bytes, most) =
        if key_bytes > MAX_KEY_BYTES { ("key", key_bytes, 16) } else { ("value", value_bytes, 256) };
    Error::State(format!("a {what} of {bytes} bytes cannot be kept as state; the limit is {most} MB"))
}

impl Arena {
    pub fn bytes(&self) -> usize {
        8 * self.words + self.chunks.capacity() * size_of::<Chunk>()
    }

    /// Whether gaps take enough room to be worth closing.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.words > self.live_words + self.live_words / 2 + MAX_CHUNK_WORDS / 2
    }

    #[inline(always)]
    fn entry(&self, address: Address) -> (Header, &[u64]) {
        let (chunk, word) = split(address);
        let words = &self.chunks[chunk].words[word..];
        (Header(words[0]), words)
    }

    #[inline(always)]
    fn entry_mut(&mut self, address: Address) -> (Header, &mut [u64]) {
        let (chunk, word) = split(address);
        let words = &mut self.chunks[chunk].words[word..];
        (Header(words[0]), words)
    }

    #[inline(always)]
    pub fn warm(&self, address: Address) {
        let (chunk, word) = split(address);
        let words = &self.chunks[chunk].words;
        [word, word + 8].into_iter().for_each(|word| prefetch(words.get(word)));
    }

    /// Fetches the end of the entry, from which its map is read. The header should be in the cache.
    #[inline]
    pub fn warm_end(&self, address: Address) {
        let (header, words) = self.entry(address);
        let last = header.front() + header.value_bytes() / 8;
        (16..last.min(48)).step_by(8).chain([last]).for_each(|word| prefetch(words.get(word)));
    }

    #[inline(always)]
    pub fn key(&self, address: Address) -> &[u8] {
        let (header, words) = self.entry(address);
        &cast_slice(&words[1..])[..header.key_bytes()]
    }

    #[inline(always)]
    pub fn value(&self, address: Address) -> &[u8] {
        let (header, words) = self.entry(address);
        &cast_slice(&words[header.front()..])[..header.value_bytes()]
    }

    #[inline(always)]
    pub fn value_mut(&mut self, address: Address) -> &mut [u8] {
        let (header, words) = self.entry_mut(address);
        &mut cast_slice_mut(&mut words[header.front()..])[..header.value_bytes()]
    }

    /// Where the value starts, which is quicker to reach than the entry.
    #[inline(always)]
    pub fn value_start(&self, address: Address) -> (usize, usize) {
        let (chunk, word) = split(address);
        (chunk, word + self.entry(address).0.front())
    }

    #[inline(always)]
    pub fn words_at(&self, (chunk, word): (usize, usize)) -> &[u64] {
        &self.chunks[chunk].words[word..]
    }

    #[inline(always)]
    pub fn words_at_mut(&mut self, (chunk, word): (usize, usize)) -> &mut [u64] {
        &mut self.chunks[chunk].words[word..]
    }

    /// The value as words. They run on past its end.
    #[inline(always)]
    pub fn words(&self, address: Address) -> &[u64] {
        let (header, words) = self.entry(address);
        &words[header.front()..]
    }

    #[inline(always)]
    pub fn has(&self, address: Address, flag: u64) -> bool {
        self.entry(address).0.0 & flag != 0
    }

    /// Returns the flags that it had.
    #[inline(always)]
    pub fn change_flags(&mut self, address: Address, set: u64, cleared: u64) -> u64 {
        let (Header(header), words) = self.entry_mut(address);
        words[0] = header & !cleared | set;
        header & FLAGS
    }

    /// A gap of at least `words`, which is taken as it is, and its size.
    #[inline(always)]
    fn take_gap(&mut self, words: usize) -> Option<(Address, usize)> {
        loop {
            let (address, birth) = self.gaps.get_mut(class_of(rounded_up(words)))?.pop()?;
            let (index, word) = split(address);
            let chunk = &mut self.chunks[index];
            if chunk.birth as u32 == birth {
                let words = Header(chunk.words[word]).words();
                chunk.live_words += words;
                self.live_words += words;
                return Some((address, words));
            }
        }
    }

    /// Room for `words`, which are zero.
    #[inline]
    fn allocate(&mut self, words: usize) -> Address {
        let has_room = |&chunk: &usize| {
            let held = &self.chunks[chunk].words;
            held.capacity() - held.len() >= words
        };
        let index = self.newest.filter(has_room).unwrap_or_else(|| self.add_chunk(words));
        let chunk = &mut self.chunks[index];
        let start = chunk.words.len();
        prefetch(chunk.words.spare_capacity_mut().get(words + 16));
        chunk.words.resize(start + words, 0);
        chunk.live_words += words;
        self.live_words += words;
        (index << CHUNK_BITS | start) as Address
    }

    #[cold]
    fn add_chunk(&mut self, words: usize) -> usize {
        let index = self.free.pop().unwrap_or(self.chunks.len());
        self.chunks.resize_with(self.chunks.len().max(index + 1), Chunk::default);
        let mut capacity = words;
        if words <= MAX_SHARED_WORDS {
            capacity = (self.live_words / 8)
                .max(2 * words)
                .next_power_of_two()
                .clamp(MIN_CHUNK_WORDS, MAX_CHUNK_WORDS);
            self.seal();
            self.newest = Some(index);
        }
        (self.births, self.words) = (self.births + 1, self.words + capacity);
        self.chunks[index] = Chunk { words: Vec::with_capacity(capacity), live_words: 0, birth: self.births };
        index
    }

    /// For when their chunks are being emptied.
    pub fn forget_gaps(&mut self) {
        self.gaps.clear();
    }

    /// Later entries go to a new chunk.
    pub fn seal(&mut self) {
        self.newest.take().into_iter().for_each(|chunk| self.free_if_empty(chunk));
    }

    #[inline]
    fn free_if_empty(&mut self, chunk: usize) {
        if self.chunks[chunk].live_words > 0 {
        } else if self.newest == Some(chunk) {
            self.births += 1;
            self.chunks[chunk].birth = self.births;
            self.chunks[chunk].words.clear();
        } else {
            self.words -= std::mem::take(&mut self.chunks[chunk]).words.capacity();
            self.free.push(chunk);
        }
    }

    /// The value is zero.
    #[inline]
    pub fn add(&mut self, key: &[u8], value_bytes: usize, flags: u64) -> Result<Address> {
        if key.len() > MAX_KEY_BYTES || value_bytes > MAX_VALUE_BYTES {
            return Err(too_large(key.len(), value_bytes));
        }
        let needed = Header::new(key.len(), value_bytes, 0, 0).words();
        let gap = self.take_gap(needed);
        let (address, room) = gap.unwrap_or_else(|| (self.allocate(needed), needed));
        let words = self.entry_mut(address).1;
        gap.into_iter().for_each(|_| words[..needed].fill(0));
        words[0] = Header::new(key.len(), value_bytes, room - needed, flags).0;
        fill(cast_slice_mut(&mut words[1..]), &[key]);
        Ok(address)
    }

    #[inline]
    pub fn remove(&mut self, address: Address) {
        let (chunk, word) = split(address);
        self.removals = self.removals.wrapping_add(1);
        self.leave_gap(chunk, word, self.entry(address).0.words());
        self.free_if_empty(chunk);
    }

    #[inline]
    fn leave_gap(&mut self, index: usize, word: usize, words: usize) {
        let chunk = &mut self.chunks[index];
        chunk.live_words -= words;
        self.live_words -= words;
        if word + words == chunk.words.len() && self.newest == Some(index) {
            return chunk.words.truncate(word);
        }
        chunk.words[word] = Header::new(0, 8 * (words - 1), 0, GAP).0;
        if words <= MAX_REUSED_WORDS && word < MAX_CHUNK_WORDS {
            self.gaps.resize_with(self.gaps.len().max(class_of(words) + 1), Vec::new);
            self.gaps[class_of(words)].push(((index << CHUNK_BITS | word) as Address, chunk.birth as u32));
        }
    }

    /// The value keeps its start, and what it gains may hold anything. If the entry has to move, it gets room for
    /// `more_bytes` too.
    #[inline(always)]
    pub fn resize(&mut self, address: Address, value_bytes: usize, more_bytes: usize) -> Result<Address> {
        let (old, words) = self.entry_mut(address);
        let (had, needed) = (old.words(), old.front() + value_bytes.div_ceil(8));
        let is_kept = |spare| {
            value_bytes >= old.value_bytes() || spare <= needed.clamp(KEPT_SPARE_WORDS, MAX_SPARE_WORDS)
        };
        if had.checked_sub(needed).is_some_and(is_kept) && value_bytes <= MAX_VALUE_BYTES {
            words[0] = Header::new(old.key_bytes(), value_bytes, had - needed, old.0 & FLAGS).0;
            return Ok(address);
        }
        self.change_room(address, value_bytes, more_bytes)
    }

    #[inline(never)]
    fn change_room(&mut self, address: Address, value_bytes: usize, more_bytes: usize) -> Result<Address> {
        let (old, (index, word)) = (self.entry(address).0, split(address));
        if value_bytes > MAX_VALUE_BYTES {
            return Err(too_large(0, value_bytes));
        }
        let header = |spare_words| Header::new(old.key_bytes(), value_bytes, spare_words, old.0 & FLAGS);
        let (had, needed) = (old.words(), header(0).words());
        if needed <= had {
            self.chunks[index].words[word] = header(0).0;
            self.leave_gap(index, word + needed, had - needed);
            return Ok(address);
        }
        // The other half of the spare words is for rounding up to a class.
        let wanted = needed + (more_bytes / 8).min(MAX_SPARE_WORDS / 2);
        if let Some((gap, room)) = self.take_gap(wanted) {
            return Ok(self.move_to(address, gap, header(room - needed)));
        }
        let room = if wanted <= MAX_REUSED_WORDS { rounded_up(wanted) } else { needed + MAX_SPARE_WORDS };
        let chunk = &mut self.chunks[index];
        if word + had < chunk.words.len() || word + room > chunk.words.capacity() {
            let moved = self.allocate(room);
            return Ok(self.move_to(address, moved, header(room - needed)));
        }
        chunk.words.resize(word + room, 0);
        chunk.words[word] = header(room - needed).0;
        chunk.live_words += room - had;
        self.live_words += room - had;
        Ok(address)
    }

    pub fn drop_spare(&mut self, address: Address) {
        let (old, (index, word)) = (self.entry(address).0, split(address));
        let tight = Header::new(old.key_bytes(), old.value_bytes(), 0, old.0 & FLAGS);
        if tight.words() < old.words() {
            self.chunks[index].words[word] = tight.0;
            self.leave_gap(index, word + tight.words(), old.words() - tight.words());
        }
    }

    /// Moves the entry to the newest chunk.
    pub fn renew(&mut self, address: Address) -> Address {
        let header = self.entry(address).0;
        let moved = self.allocate(header.words());
        self.move_to(address, moved, header)
    }

    fn move_to(&mut self, address: Address, moved: Address, header: Header) -> Address {
        let old = self.entry(address).0;
        let ((from, start), (to, word)) = (split(address), split(moved));
        let used = start..start + old.front() + old.value_bytes().div_ceil(8);
        match self.chunks.get_disjoint_mut([from, to]) {
            Ok([from, to]) => to.words[word..][..used.len()].copy_from_slice(&from.words[used]),
            Err(_) => self.chunks[to].words.copy_within(used, word),
        }
        self.chunks[to].words[word] = header.0;
        self.remove(address);
        moved
    }

    fn entries_in(&self, chunk: usize) -> impl Iterator<Item = Address> {
        let (words, mut next) = (&self.chunks[chunk].words, 0);
        prefetch_all(words);
        let all = std::iter::from_fn(move || {
            let (word, header) = (next, Header(*words.get(next)?));
            next += header.words();
            Some((word, header))
        });
        all.filter(|(_, header)| header.0 & GAP == 0)
            .map(move |(word, _)| (chunk << CHUNK_BITS | word) as Address)
    }

    pub fn entries(&self) -> impl Iterator<Item = Address> {
        (0..self.chunks.len()).flat_map(|chunk| self.entries_in(chunk))
    }

    /// Those of the chunks that are over a quarter empty.
    pub fn entries_among_gaps(&self) -> Vec<Address> {
        let is_sparse =
            |&chunk: &usize| 4 * self.chunks[chunk].live_words < 3 * self.chunks[chunk].words.capacity();
        (0..self.chunks.len()).filter(is_sparse).flat_map(|chunk| self.entries_in(chunk)).collect()
    }

    /// Those of the older half of the chunks.
    pub fn older_entries(&self) -> Vec<Address> {
        let mut chunks =
            Vec::from_iter((0..self.chunks.len()).filter(|&chunk| self.chunks[chunk].live_words > 0));
        chunks.sort_unstable_by_key(|&chunk| self.chunks[chunk].birth);
        let mut words = 0;
        let older = chunks.into_iter().take_while(|&chunk| {
            let before = words;
            words += self.chunks[chunk].live_words;
            2 * before < self.live_words
        });
        older.flat_map(|chunk| self.entries_in(chunk)).collect()
    }
}
