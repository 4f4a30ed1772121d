//! Aggregates over a frame that slides along one key's *items*: the panes of overlapping windows, or the rows of
//! an `OVER` window. Each item is merged a fixed number of times, however many frames it is in.
//!
//! The running totals count the values of the whole frame, from which those of an item that leaves are taken
//! out. Folded aggregates cannot do that, and use two stacks. The running totals fold only the newer items, and
//! each older item folds all the older ones from itself on. When the older ones run out, the newer become them.

use super::{AGGREGATES, Accumulators, Class, Row, Totals};
use crate::error::Result;
use crate::keys::{ShortKey, read_time};
use crate::store::KeyState;

/// The first byte of an item's cell. Its place follows, and its value is the words of its totals.
const ITEMS: u8 = 201;
/// Words, from the frame's first: the items before these places have entered, and are older.
const ENTERED: usize = 0;
const OLDER: usize = 1;
const FIRST_ITEM: usize = 2;
const RUNNING: usize = 3;

#[derive(Clone)]
pub(crate) struct Sliding {
    pub accumulators: Accumulators,
    /// Where its words start among the key's.
    pub first_word: usize,
    /// Items leave, so they are kept after they have entered.
    pub is_bounded: bool,
}

#[inline(always)]
fn key_of(place: i64) -> ShortKey {
    ShortKey::new(ITEMS).time(place)
}

fn scope_of(place: i64) -> u64 {
    (place ^ i64::MIN).cast_unsigned()
}

#[inline(always)]
fn item_of((key, words): (&[u8], &[u8])) -> (i64, Totals) {
    let place = read_time(&key[1..]);
    (place, Totals::from_bytes(words, scope_of(place)))
}

impl Sliding {
    pub fn words(&self) -> usize {
        RUNNING + self.accumulators.words
    }

    #[inline(always)]
    fn bound(&self, state: &KeyState, word: usize) -> i64 {
        state.time(self.first_word + word).unwrap_or(i64::MIN)
    }

    /// The place of the first item that is kept.
    #[inline]
    pub fn first_place(&self, state: &KeyState) -> Option<i64> {
        state.time(self.first_word + FIRST_ITEM)
    }

    #[inline(always)]
    fn item_from(state: &mut KeyState, place: i64) -> Result<Option<(i64, Totals)>> {
        Ok(state.next(&key_of(place), 1)?.map(item_of))
    }

    fn item_before(state: &mut KeyState, place: i64) -> Result<Option<(i64, Totals)>> {
        Ok(state.previous(&key_of(place), &[ITEMS])?.map(item_of))
    }

    #[inline(always)]
    fn with_running(
        &self,
        state: &mut KeyState,
        change: impl FnOnce(&mut KeyState, &mut Totals) -> Result<()>,
    ) -> Result<()> {
        let mut running = self.accumulators.load(state, self.first_word + RUNNING);
        change(state, &mut running)?;
        self.accumulators.store(state, self.first_word + RUNNING, &running);
        Ok(())
    }

    #[inline]
    pub fn add(&self, state: &mut KeyState, place: i64, row: Row, position: u64) -> Result<()> {
        self.add_with(state, place, |state, totals, class| {
            self.accumulators.add(state, totals, row, position, class)
        })
    }

    /// `add` adds something at `place` to the totals that it is given.
    #[inline]
    pub fn add_with(
        &self,
        state: &mut KeyState,
        place: i64,
        add: impl Fn(&mut KeyState, &mut Totals, Class) -> Result<()>,
    ) -> Result<()> {
        let (has_entered, older_until) = (place < self.bound(state, ENTERED), self.bound(state, OLDER));
        if self.is_bounded || !has_entered {
            let mut item = self.accumulators.empty(scope_of(place));
            match Self::item_from(state, place)? {
                Some((found, own)) if found == place => item = own,
                Some((later, totals)) if later < older_until => {
                    self.accumulators.merge(state, &mut item, &totals, Class::Folded)?
                }
                _ => {}
            }
            add(state, &mut item, Class::All)?;
            state.put(&key_of(place), &[item.bytes()])?;
            state.set_time(
                self.first_word + FIRST_ITEM,
                Some(self.first_place(state).map_or(place, |first| first.min(place))),
            );
        }
        // Only a row that is late for some of its windows can fall among the older items.
        let mut before = place;
        while place < older_until
            && let Some((earlier, mut item)) = Self::item_before(state, before)?
        {
            add(state, &mut item, Class::Folded)?;
            state.put(&key_of(earlier), &[item.bytes()])?;
            before = earlier;
        }
        let class = if place < older_until { Class::Counted } else { Class::All };
        if has_entered {
            self.with_running(state, |state, running| add(state, running, class))
        } else {
            Ok(())
        }
    }

    /// Puts back an older item after those that are there. `fill` gives it the totals that it is to fold.
    pub fn add_older(
        &self,
        state: &mut KeyState,
        place: i64,
        fill: impl FnOnce(&mut KeyState, &mut Totals) -> Result<()>,
    ) -> Result<()> {
        let mut item = self.accumulators.empty(scope_of(place));
        fill(state, &mut item)?;
        state.set_time(self.first_word + FIRST_ITEM, self.first_place(state).or(Some(place)));
        state.set_time(self.first_word + OLDER, Some(place + 1));
        state.put(&key_of(place), &[item.bytes()])
    }

    /// The items before `end` enter the frame, also those that are yet to be added.
    #[inline]
    pub fn extend(&self, state: &mut KeyState, end: i64) -> Result<()> {
        let mut from = self.bound(state, ENTERED);
        if from >= end {
            return Ok(());
        }
        while let Some((place, item)) = Self::item_from(state, from)?.filter(|&(place, _)| place < end) {
            self.with_running(state, |state, running| {
                self.accumulators.merge(state, running, &item, Class::All)
            })?;
            if !self.is_bounded {
                self.remove_first(state, &item)?;
            }
            from = place + 1;
        }
        state.set_time(self.first_word + ENTERED, Some(end));
        Ok(())
    }

    fn remove_first(&self, state: &mut KeyState, item: &Totals) -> Result<()> {
        self.accumulators.discard(state, item)?;
        let next = state.pop_first_timed(ITEMS, |_| {})?;
        state.set_time(self.first_word + FIRST_ITEM, next);
        Ok(())
    }

    /// The items before `start` leave the frame, which they must have entered.
    pub fn shrink(&self, state: &mut KeyState, start: i64) -> Result<()> {
        let (accumulators, mut has_lost_newer) = (&self.accumulators, false);
        while let Some(place) = self.first_place(state).filter(|&place| place < start) {
            has_lost_newer |= place >= self.bound(state, OLDER);
            let mut item = accumulators.empty(scope_of(place));
            if !accumulators.is_flat() {
                item = Self::item_from(state, place)?.map_or(item, |(_, item)| item);
                self.with_running(state, |state, running| {
                    accumulators.merge_cells(state, running, &item, -1, Class::Counted)
                })?;
            }
            self.remove_first(state, &item)?;
        }
        if !has_lost_newer {
            return Ok(());
        }
        self.with_running(state, |state, running| accumulators.reset_folded(state, running))?;
        let mut later = Self::item_before(state, self.bound(state, ENTERED))?;
        state.set_time(self.first_word + OLDER, later.as_ref().map(|(newest, _)| newest + 1));
        if let Some((newest, mut folded)) = later.take_if(|_| accumulators.is_flat()) {
            return state.change_backwards(&key_of(newest), &[ITEMS], |words| {
                let mut item = Totals::from_bytes(words, 0);
                accumulators.merge_words(&mut item.words, &folded.words);
                words.copy_from_slice(item.bytes());
                folded = item;
            });
        }
        while let Some((place, folded)) = later {
            later = Self::item_before(state, place)?;
            if let Some((place, item)) = &mut later {
                accumulators.merge(state, item, &folded, Class::Folded)?;
                state.put(&key_of(*place), &[item.bytes()])?;
            }
        }
        Ok(())
    }

    /// Empties a frame that is not bounded. The items that have yet to enter stay.
    pub fn restart(&self, state: &mut KeyState) -> Result<()> {
        self.with_running(state, |state, running| {
            *running = self.accumulators.empty(running.scope);
            self.accumulators.discard(state, running)
        })
    }

    /// Forgets every item.
    pub fn reset(&self, state: &mut KeyState) -> Result<()> {
        state.words_mut()[self.first_word..][..self.words()].fill(0);
        [ITEMS, AGGREGATES].into_iter().try_for_each(|tag| state.remove_all(&[tag]))
    }

    pub fn write_results(&self, state: &mut KeyState, out: &mut Vec<u8>) -> Result<()> {
        let oldest = self.first_place(state).filter(|&place| place < self.bound(state, OLDER));
        let older = oldest.map(|place| Self::item_from(state, place)).transpose()?.flatten();
        let running = self.accumulators.load(state, self.first_word + RUNNING);
        self.accumulators.write_results(state, &running, older.as_ref().map(|(_, totals)| totals), out)
    }
}
