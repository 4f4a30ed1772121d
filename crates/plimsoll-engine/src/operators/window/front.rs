//! The accumulators of a pane's keys side by side, while those are a few thousand numbers.
//!
//! Spread over the tables of their key groups, even a thousand keys overflow the processor's first cache.
//! Each is copied here at its first row, and copied back before anything else reads the tables.

use std::ops::Range;

use super::Input;
use super::table::Tables;
use crate::keys::{self, WordKey, group_of};
use crate::operators::aggregate::Accumulators;

const MAX_KEYS: usize = 4096;
/// Most cells are empty, so that a lookup seldom takes a branch that was not predicted.
const CELLS_PER_KEY: usize = 4;
const MIN_CELLS: usize = 16;
const EMPTY: u16 = u16::MAX;

#[derive(Default)]
pub(super) struct Front {
    /// Places in `numbers`, by linear probing. There are none, or a power of two.
    cells: Vec<u16>,
    numbers: Vec<u64>,
    words: Vec<u64>,
    /// The key group of each, and its slot in that group's table.
    homes: Vec<(usize, usize)>,
}

impl Front {
    /// Returns the rows that it had no room for.
    pub fn add(
        &mut self,
        tables: &mut Tables,
        keys: &[WordKey],
        input: &Input,
        rows: Range<usize>,
        shape: &Accumulators,
    ) -> Range<usize> {
        let positions = &input.rows.positions[rows.clone()];
        for ((row, key), &position) in rows.clone().zip(&keys[rows.clone()]).zip(positions) {
            let Some(place) = self.find(number_of(key)).or_else(|| self.take_in(tables, key, shape)) else {
                return row..rows.end;
            };
            shape.update((&mut self.words[place * shape.words..], &mut []), &input.arguments, row, position);
        }
        rows.end..rows.end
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
    fn take_in(&mut self, tables: &mut Tables, key: &WordKey, shape: &Accumulators) -> Option<usize> {
        let place = Some(self.numbers.len()).filter(|&len| len < MAX_KEYS)?;
        let hash = keys::hash(key);
        let table = tables[group_of(hash)].get_or_insert_default();
        let slot = table.slot(key, hash as u32, shape);
        self.words.extend_from_slice(&table.cells(slot, shape).0[..shape.words]);
        self.homes.push((group_of(hash), slot));
        self.numbers.push(number_of(key));
        if self.cells.len() < CELLS_PER_KEY * self.numbers.len() {
            self.cells = vec![EMPTY; MIN_CELLS.max(2 * self.cells.len())];
            (0..place).for_each(|earlier| self.put(earlier));
        }
        self.put(place);
        Some(place)
    }

    fn put(&mut self, place: usize) {
        if let Some(cell) = self.probes(self.numbers[place]).find(|&cell| self.cells[cell] == EMPTY) {
            self.cells[cell] = place as u16;
        }
    }

    pub fn give_back(&mut self, tables: &mut Tables, shape: &Accumulators) {
        let Self { words, homes, .. } = std::mem::take(self);
        for (place, (group, slot)) in homes.into_iter().enumerate() {
            let (cells, _) = tables[group].get_or_insert_default().cells_mut(slot, shape);
            cells[..shape.words].copy_from_slice(&words[place * shape.words..][..shape.words]);
        }
    }
}

#[inline]
fn number_of(&[_, number @ ..]: &WordKey) -> u64 {
    u64::from_be_bytes(number)
}
