//! Outer joins with no bound in time. A row is given with NULL for the other side while nothing matches it.
//!
//! A row's cell has its side and its number. Under a condition, its value starts with its count of matches.

use arrow::array::RecordBatch;
use plimsoll_time::END_OF_TIME;

use super::{CANDIDATE_BYTES, JoinInput, Tagged, in_order};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{MapKey, ShortKey, put_field, take_field};
use crate::operators::keyed::{KeyContext, Logic, RowList};
use crate::store::KeyState;

/// A key's words: how many rows have come, and how many of each side are held.
const ARRIVALS: usize = 0;
const HELD: [usize; 2] = [1, 2];
/// Set between the halves of an update, which is no reason to pad the rows that it matches.
const IS_UPDATING: usize = 3;

#[derive(Clone)]
pub struct OuterJoin {
    pub input: JoinInput,
    pub keeps_unmatched: [bool; 2],
    pub input_updates: [bool; 2],
    /// Unmatched rows wait for the end of the input, so nothing is taken back.
    pub pads_at_end: bool,
}

impl OuterJoin {
    fn header_bytes(&self) -> usize {
        if self.input.condition.is_some() { 8 } else { 0 }
    }

    fn list(&self, side: usize) -> RowList {
        RowList { is_retracted: self.input_updates[side], header_bytes: self.header_bytes() }
    }

    /// How many rows a held one matches, and its values. With no condition that is all the `others`.
    fn matches_of<'a>(&self, held: &'a [u8], others: u64) -> (u64, &'a [u8]) {
        let (header, values) = held.split_at(self.header_bytes());
        (header.first_chunk().map_or(others, |&count| u64::from_le_bytes(count)), values)
    }

    fn pad(&self, change: Change, side: usize, values: &[u8], context: &mut KeyContext) {
        if self.keeps_unmatched[side] {
            context.emit(change, &in_order(side, values, &self.input.paddings[1 - side]));
        }
    }

    /// Emits the row with each of `cells` that it matches, and returns their number.
    fn meet(
        &self,
        state: &mut KeyState,
        (side, values): (usize, &[u8]),
        mut cells: &[u8],
        context: &mut KeyContext,
    ) -> Result<u64> {
        let cells = std::iter::from_fn(move || {
            (!cells.is_empty()).then(|| (take_field(&mut cells), take_field(&mut cells)))
        });
        let pairs = cells.clone().map(|(_, held)| in_order(side, values, &held[self.header_bytes()..]));
        let (passing, adds, mut matches) = (self.input.passing(pairs, context)?, context.change.adds(), 0);
        let pads = !self.pads_at_end && state.words()[IS_UPDATING] == 0;
        for (_, (key, held)) in
            cells.enumerate().filter(|&(index, _)| passing.as_ref().is_none_or(|passing| passing[index]))
        {
            let (before, other) = self.matches_of(held, state.words()[HELD[side]]);
            let after = before.saturating_add_signed(if adds { 1 } else { -1 });
            if pads && before == 0 {
                self.pad(Change::Delete, 1 - side, other, context);
            }
            context.emit(if adds { Change::Insert } else { Change::Delete }, &in_order(side, values, other));
            if pads && after == 0 {
                self.pad(Change::Insert, 1 - side, other, context);
            }
            if self.header_bytes() > 0 && self.keeps_unmatched[1 - side] {
                state.put(key, &[&after.to_le_bytes(), other])?;
            }
            matches += 1;
        }
        Ok(matches)
    }

    /// The same for all the rows of the other side. After a pause it goes on where it was.
    fn probe(&self, state: &mut KeyState, row: (usize, &[u8]), context: &mut KeyContext) -> Result<u64> {
        let (mut from, mut matches) =
            context.take_resumed().unwrap_or_else(|| (MapKey::from(&[1 - row.0 as u8][..]), 0));
        context.with_buffers(|context, cells, _| {
            loop {
                let mut rest = None;
                cells.clear();
                state.scan(&from, 1, |key, held| {
                    rest = (cells.len() >= CANDIDATE_BYTES).then(|| MapKey::from(key));
                    [key, held]
                        .into_iter()
                        .filter(|_| rest.is_none())
                        .for_each(|field| put_field(cells, &[field]));
                    rest.is_none()
                })?;
                matches += self.meet(state, row, cells, context)?;
                let Some(rest) = rest else { return Ok(matches) };
                from = rest;
                if context.pauses() {
                    context.resume_at(&from, matches);
                    return Ok(matches);
                }
            }
        })
    }
}

impl Logic for OuterJoin {
    type Input = Tagged;

    const NAME: &str = "outer-join";
    const IS_JOIN: bool = true;

    fn side(&self, input: &Tagged, row: usize) -> usize {
        input.side(row)
    }

    fn words(&self) -> usize {
        IS_UPDATING + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Tagged> {
        Ok(JoinInput::prepare(rows))
    }

    fn on_row(
        &mut self,
        input: &Tagged,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (side, values, adds) = (input.side(row), input.values.value(row), context.change.adds());
        let change = if adds { Change::Insert } else { Change::Delete };
        if !input.has_key(row) {
            self.pad(change, side, values, context);
            return Ok(());
        }
        let has_others = state.words()[HELD[1 - side]] > 0;
        let taken_back = (!adds).then(|| self.list(side).find(state, &[side as u8], values)).transpose()?;
        match taken_back {
            // Its time to live has passed.
            Some(None) => return Ok(()),
            Some(_) => {
                let is_updating = context.is_paired && has_others && self.input.condition.is_none();
                state.words_mut()[IS_UPDATING] = is_updating.into();
            }
            None => {}
        }
        let matches = if has_others { self.probe(state, (side, values), context)? } else { 0 };
        if context.is_paused() {
            return Ok(());
        }
        if matches == 0 && !self.pads_at_end {
            self.pad(change, side, values, context);
        }
        if let Some(key) = taken_back.flatten() {
            state.words_mut()[HELD[side]] -= 1;
            return self.list(side).remove(state, &key, values);
        }
        state.words_mut()[IS_UPDATING] = 0;
        state.count_up(HELD[side], 0);
        let key = ShortKey::new(side as u8).number(state.count_up(ARRIVALS, 0));
        self.list(side).add(state, &key, 1, &matches.to_le_bytes()[..self.header_bytes()], values)
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        let may_be_unmatched = |side: usize| {
            let [own, others] = [side, 1 - side].map(|side| state.words()[HELD[side]]);
            self.keeps_unmatched[side] && own > 0 && (others == 0 || self.input.condition.is_some())
        };
        (self.pads_at_end && (0..2).any(may_be_unmatched)).then_some(END_OF_TIME)
    }

    fn on_timer(&mut self, _time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        for side in 0..2 {
            let others = state.words()[HELD[1 - side]];
            state.drain(&[side as u8], 1, |_, held| {
                if let (false, (0, values)) = (context.pauses(), self.matches_of(held, others)) {
                    self.pad(Change::Insert, side, values, context);
                }
                !context.is_paused()
            })?;
        }
        if context.is_paused() { Ok(()) } else { state.clear() }
    }

    fn emits_on_timer(&self) -> bool {
        self.pads_at_end
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        !state.has_cells()
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.input.show(&row)
    }
}
