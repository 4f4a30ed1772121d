//! A hash table with linear probing, which can fetch a cell ahead of its use.
//!
//! hashbrown cannot, and with many keys the wait for memory is most of a lookup. A batch first warms the
//! cells of several keys, so that those waits overlap.

use super::prefetch;

const MIN_CELLS: usize = 4;

/// The place of a key that is held elsewhere. Keeping part of its hash spares reading it when the table grows.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub hash: u32,
    pub number: u32,
}

impl Default for Slot {
    fn default() -> Self {
        Self { hash: 0, number: u32::MAX }
    }
}

impl Slot {
    #[inline]
    fn is_empty(&self) -> bool {
        self.number == u32::MAX
    }
}

#[derive(Clone, Default)]
pub(crate) struct OpenTable {
    /// None, or a power of two, of which at most five eighths are used.
    cells: Box<[Slot]>,
    len: usize,
}

impl OpenTable {
    pub fn len(&self) -> usize {
        self.len
    }

    /// It depends on the size, or else one table's cells, added in their order to a smaller one, would crowd.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        let mixed = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15 ^ ((self.cells.len() as u64) << 29));
        (mixed >> 32) as usize & self.cells.len().wrapping_sub(1)
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.cells.len() - 1)
    }

    #[inline]
    pub fn warm(&self, hash: u32) {
        prefetch(self.cells.get(self.home(hash)));
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.cells)
    }

    /// The cells that one with this hash may be among.
    pub fn probe(&self, hash: u32) -> impl Iterator<Item = &Slot> {
        let (before, after) = self.cells.split_at(self.home(hash).min(self.cells.len()));
        after.iter().chain(before).take_while(|cell| !cell.is_empty())
    }

    #[inline]
    pub fn update(&mut self, hash: u32, is_it: impl Fn(&Slot) -> bool, change: impl FnOnce(&mut Slot)) {
        if let Some(place) = self.place(hash, is_it) {
            change(&mut self.cells[place]);
        }
    }

    #[inline(always)]
    fn place(&self, hash: u32, is_it: impl Fn(&Slot) -> bool) -> Option<usize> {
        let mut place = self.home(hash);
        while !is_it(self.cells.get(place).filter(|cell| !cell.is_empty())?) {
            place = self.after(place);
        }
        Some(place)
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, is_it: impl Fn(&Slot) -> bool) -> Option<&Slot> {
        self.cells.get(self.place(hash, is_it)?)
    }

    /// Nothing equal to it may be there.
    #[inline]
    pub fn insert(&mut self, cell: Slot) {
        self.len += 1;
        if 8 * self.len > 5 * self.cells.len() {
            self.resize(MIN_CELLS.max(2 * self.cells.len()));
        }
        self.put(cell);
    }

    #[inline]
    fn put(&mut self, cell: Slot) {
        let mut place = self.home(cell.hash);
        while !self.cells[place].is_empty() {
            place = self.after(place);
        }
        self.cells[place] = cell;
    }

    pub fn clear(&mut self) {
        self.cells.fill(Slot::default());
        self.len = 0;
    }

    pub fn shrink(&mut self) {
        if 8 * self.len < self.cells.len() {
            self.resize(MIN_CELLS.max(3 * self.len).next_power_of_two());
        }
    }

    #[cold]
    fn resize(&mut self, cells: usize) {
        let old = std::mem::replace(&mut self.cells, vec![Slot::default(); cells].into());
        old.into_iter().filter(|cell| !cell.is_empty()).for_each(|cell| self.put(cell));
    }

    pub fn remove(&mut self, hash: u32, is_it: impl Fn(&Slot) -> bool) {
        let Some(mut hole) = self.place(hash, is_it) else { return };
        let (mut place, mask) = (self.after(hole), self.cells.len() - 1);
        while !self.cells[place].is_empty() {
            // A cell moves back unless that would put it before its home.
            let from_home = place.wrapping_sub(self.home(self.cells[place].hash)) & mask;
            if from_home >= place.wrapping_sub(hole) & mask {
                (self.cells[hole], hole) = (self.cells[place], place);
            }
            place = self.after(place);
        }
        self.cells[hole] = Slot::default();
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_set_would_also_when_hashes_collide() {
        let mut rng = SmallRng::seed_from_u64(1);
        for hashes in [1, 7, 1000] {
            let (mut table, mut set) = (OpenTable::default(), BTreeSet::new());
            for _ in 0..5000 {
                let number = rng.random_range(0..150);
                let (hash, is_it) = (number % hashes, |slot: &Slot| slot.number == number);
                assert_eq!(table.find(hash, is_it).is_some(), set.contains(&number));
                if set.remove(&number) {
                    table.remove(hash, is_it);
                } else {
                    set.insert(number);
                    table.insert(Slot { hash, number });
                }
            }
            let held = (0..hashes).flat_map(|hash| table.probe(hash));
            assert_eq!(held.map(|slot| slot.number).collect::<BTreeSet<_>>(), set);
            assert_eq!(table.len(), set.len());
        }
    }
}
