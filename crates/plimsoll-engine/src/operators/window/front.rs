//! The accumulators of a pane's keys side by side, while those are a few thousand numbers.
//!
//! Spread over the tables of their key groups, even a thousand keys overflow the processor's first cache.
//! Each is copied here at its first row, and copied back before anything else reads the store.

use std::ops::Range;

use crate::error::Result;
use crate::keys::{self, WordKey, word_bytes};
use crate::operators::aggregate::{Accumulators, Arguments};
use crate::store::Store;

const MAX_KEYS: usize = 4096;
/// Most cells are empty, so that a lookup seldom takes a branch that was not predicted.
const CELLS_PER_KEY: usize = 4;
const MIN_CELLS: usize = 16;
const EMPTY: u16 = u16::MAX;

pub(super) struct Front {
    pane: i64,
    /// Places in `numbers`, by linear probing. There are none, or a power of two.
    cells: Vec<u16>,
    numbers: Vec<u64>,
    words: Vec<u64>,
}

impl Front {
    pub fn new(pane: i64) -> Self {
        Self { pane, cells: Vec::new(), numbers: Vec::new(), words: Vec::new() }
    }

    /// Returns the rows that it had no room for.
    pub fn add(
        &mut self,
        store: &mut Store,
        (keys, arguments, positions): (&[WordKey], &Arguments, &[u64]),
        rows: Range<usize>,
        shape: &Accumulators,
    ) -> Result<Range<usize>> {
        for ((row, key), &position) in rows.clone().zip(&keys[rows.clone()]).zip(&positions[rows.clone()]) {
            let place = match self.find(number_of(key)) {
                Some(place) => place,
                None if self.numbers.len() < MAX_KEYS => self.take_in(store, key)?,
                None => return Ok(row..rows.end),
            };
            shape.add_words(&mut self.words[place * shape.words..], arguments, row, position);
        }
        Ok(rows.end..rows.end)
    }

    /// The cells that `number` may be in, in turn.
    #[inline]
    fn probes(&self, number: u64) -> impl Iterator<Item = usize> + use<> {
        let (len, mixed) = (self.cells.len(), number.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let first = (((mixed >> 32) * len as u64) >> 32) as usize;
        (first..).map(move |cell| cell & len.wrapping_sub(1))
    }

    #[inline]
    fn find(&self, number: u64) -> Option<usize> {
        for cell in self.probes(number) {
            let place = usize::from(*self.cells.get(cell)?);
            if *self.numbers.get(place)? == number {
                return Some(place);
            }
        }
        None
    }

    #[cold]
    fn take_in(&mut self, store: &mut Store, key: &WordKey) -> Result<usize> {
        let place = self.numbers.len();
        self.words.extend_from_slice(store.open(self.pane, key, keys::hash(key))?.words());
        self.numbers.push(number_of(key));
        if self.cells.len() < CELLS_PER_KEY * self.numbers.len() {
            self.cells = vec![EMPTY; MIN_CELLS.max(2 * self.cells.len())];
            (0..place).for_each(|earlier| self.put(earlier));
        }
        self.put(place);
        Ok(place)
    }

    fn put(&mut self, place: usize) {
        if let Some(cell) = self.probes(self.numbers[place]).find(|&cell| self.cells[cell] == EMPTY) {
            self.cells[cell] = place as u16;
        }
    }

    pub fn give_back(self, store: &mut Store, shape: &Accumulators) -> Result<()> {
        for (place, number) in self.numbers.into_iter().enumerate() {
            let key = word_bytes(number.cast_signed() ^ i64::MIN);
            let mut state = store.open(self.pane, &key, keys::hash(&key))?;
            state.words_mut().copy_from_slice(&self.words[place * shape.words..][..shape.words]);
        }
        Ok(())
    }
}

#[inline]
fn number_of(&[_, number @ ..]: &WordKey) -> u64 {
    u64::from_be_bytes(number)
}
