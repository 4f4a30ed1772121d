//! The first rows of each key in some order: top-N, and with a limit of one, de-duplication.
//!
//! A row's cell has what it is ordered by and its number, and the key's value is the key of the last cell within
//! the limit. Where only one row is ever held there are no cells, and the value is its order and the row.

use arrow::buffer::ScalarBuffer;
use plimsoll_time::END_OF_TIME;

use super::keyed::{KeyContext, Logic, RowList, behind};
use crate::error::Result;
use crate::flow::{Change, Rows, format_time};
use crate::keys::{Direction, Keys, MapKey, ShortKey, take_field, word_bytes};
use crate::store::KeyState;

const ROW: u8 = 0;
/// Where there are cells, the words of how many rows have come, and how many are held.
const ARRIVALS: usize = 0;
const HELD: usize = 1;

/// When the ranking is given. The numbers are columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// As changes, after each row.
    EachRow,
    AtEnd,
    /// Once, when the watermark reaches this end of a window, which is part of the key.
    WindowEnd(usize),
    /// The order is this event time and the limit is one, so the winner is known once the watermark passes it.
    FirstByTime(usize),
}

/// Gives the first `columns` of its input, and then the rank if it is numbered.
#[derive(Clone)]
pub struct TopN {
    pub columns: usize,
    pub order: Vec<(usize, Direction)>,
    pub later_wins_ties: bool,
    pub limit: usize,
    pub is_numbered: bool,
    /// Rows may be taken back, so those past the limit are held too.
    pub input_updates: bool,
    pub release: Release,
}

pub struct Input {
    orders: Keys,
    values: Keys,
    times: ScalarBuffer<i64>,
}

pub(super) fn window_closed(end_ms: i64) -> String {
    format!("its window that ends at {} has closed", format_time(end_ms))
}

impl TopN {
    #[inline]
    fn holds_one(&self) -> bool {
        self.limit == 1 && !self.input_updates
    }

    /// Where the ranking is given at a time of the key's own, the word that has that. It stays once the first
    /// row by time has been given, since later ones lose to that.
    #[inline]
    pub(crate) fn time_word(&self) -> Option<usize> {
        matches!(self.release, Release::WindowEnd(_) | Release::FirstByTime(_)).then(|| self.counts())
    }

    #[inline]
    fn counts(&self) -> usize {
        if self.holds_one() { 0 } else { HELD + 1 }
    }

    fn list(&self) -> RowList {
        RowList { is_retracted: self.input_updates, header_bytes: 0 }
    }

    #[inline]
    fn emit(&self, context: &mut KeyContext, change: Change, values: &[u8], place: u64) {
        let row = context.emit(change, &[values]);
        if self.is_numbered {
            row.extend_from_slice(&word_bytes(place.cast_signed() + 1));
        }
    }

    #[inline]
    fn replace(&self, context: &mut KeyContext, place: u64, old: Option<&[u8]>, new: Option<&[u8]>) {
        if let Some(values) = old.filter(|_| new.is_none() || context.wants_replaced()) {
            self.emit(context, if new.is_some() { Change::Before } else { Change::Delete }, values, place);
        }
        if let Some(values) = new {
            self.emit(context, if old.is_some() { Change::After } else { Change::Insert }, values, place);
        }
    }

    #[inline]
    fn beats(&self, order: &[u8], other: &[u8]) -> bool {
        if self.later_wins_ties { order <= other } else { order < other }
    }

    /// The order and the values of the one row that is held.
    #[inline]
    fn only_row<'a>(state: &'a KeyState) -> Option<(&'a [u8], &'a [u8])> {
        let mut value = Some(state.value()).filter(|value| !value.is_empty())?;
        Some((take_field(&mut value), value))
    }

    #[inline]
    fn hold_only(state: &mut KeyState, order: &[u8], values: &[u8]) -> Result<()> {
        state.set_value(&[&(order.len() as u32).to_le_bytes(), order, values])
    }

    /// Adds a row, and returns its key if that is within the limit. The row that it pushes out is still held.
    #[inline]
    fn add(&self, state: &mut KeyState, order: &[u8], values: &[u8]) -> Result<Option<MapKey>> {
        let (is_full, number) = (state.words()[HELD] >= self.limit as u64, state.words()[ARRIVALS] + 1);
        let (falling, rising) = ((!number).to_be_bytes(), ShortKey::default().number(number));
        let key = MapKey::of([&[ROW], order, if self.later_wins_ties { &falling } else { &rising }]);
        let is_after_last = *key > *state.value();
        if is_full && is_after_last && !self.input_updates {
            return Ok(None);
        }
        state.count_up(ARRIVALS, 0);
        state.count_up(HELD, 0);
        self.list().add(state, &key, 1 + order.len(), &[], values)?;
        match (is_full, is_after_last) {
            (true, true) => return Ok(None),
            (true, false) => Self::set_last_to_previous(state)?,
            (false, true) => state.set_value(&[&key])?,
            (false, false) => {}
        }
        Ok(Some(key))
    }

    fn set_last_to_previous(state: &mut KeyState) -> Result<()> {
        let last = MapKey::from(state.value());
        let previous = state.previous(&last, &[ROW])?.map(|(key, _)| MapKey::from(key));
        state.set_value(&[&previous.unwrap_or_default()])
    }

    /// Holds a row that needs no announcing.
    pub(crate) fn hold(&self, state: &mut KeyState, order: &[u8], values: &[u8]) -> Result<()> {
        if self.holds_one() {
            return Self::hold_only(state, order, values);
        }
        self.add(state, order, values)?;
        self.drop_surplus(state)
    }

    #[inline]
    fn drop_surplus(&self, state: &mut KeyState) -> Result<()> {
        if self.input_updates || state.words()[HELD] <= self.limit as u64 {
            return Ok(());
        }
        state.words_mut()[HELD] -= 1;
        state.drain(&MapKey::after(state.value()), 1, |_, _| true)
    }

    fn remove(&self, state: &mut KeyState, key: &[u8], values: &[u8]) -> Result<()> {
        if state.words()[HELD] > self.limit as u64 && key <= state.value() {
            let after_last = MapKey::after(state.value());
            let next = state.next(&after_last, 1)?.map(|(key, _)| MapKey::from(key));
            state.set_value(&[&next.unwrap_or_default()])?;
        } else if key == state.value() {
            Self::set_last_to_previous(state)?;
        }
        state.words_mut()[HELD] -= 1;
        self.list().remove(state, key, values)
    }

    /// Emits what changes when the row at `key`, which is within the limit, has come or is about to go.
    fn announce(
        &self,
        state: &mut KeyState,
        key: &[u8],
        values: &[u8],
        context: &mut KeyContext,
    ) -> Result<()> {
        let last = MapKey::from(state.value());
        if self.is_numbered || self.limit == 1 {
            let mut place = state.words()[HELD].min(self.limit as u64);
            state.scan(key, 1, |other, _| {
                *other <= *last && {
                    place -= 1;
                    true
                }
            })?;
            return self.shift(state, key, place, context);
        }
        let (own, other) = (Some(values), state.next(&MapKey::after(&last), 1)?.map(|(_, values)| values));
        let (old, new) = if context.change.adds() { (other, own) } else { (own, other) };
        self.replace(context, 0, old, None);
        self.replace(context, 0, None, new);
        Ok(())
    }

    /// Emits that each row from `key`, which is at `place`, up to the limit has traded places with the next.
    fn shift(&self, state: &mut KeyState, key: &[u8], place: u64, context: &mut KeyContext) -> Result<()> {
        let (has_come, limit) = (context.change.adds(), self.limit as u64);
        let trade =
            |context: &mut KeyContext, place, with: Option<&[u8]>, without: Option<&[u8]>| match has_come {
                true => self.replace(context, place, without, with),
                false => self.replace(context, place, with, without),
            };
        context.with_buffers(|context, before, _| {
            let mut next_place = place;
            state.scan(key, 1, |key, values| {
                if next_place > place {
                    trade(context, next_place - 1, Some(&before[..]), Some(values));
                    if next_place < limit && context.pauses() {
                        context.resume_at(key, next_place);
                    }
                }
                values.clone_into(before);
                next_place += 1;
                next_place <= limit && !context.is_paused()
            })?;
            if next_place <= limit && !context.is_paused() {
                trade(context, next_place - 1, Some(&before[..]), None);
            }
            Ok(())
        })
    }

    /// Emits the rows within the limit. After a pause it goes on where it was.
    pub(super) fn give(&self, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        if self.holds_one() {
            Self::only_row(state)
                .into_iter()
                .for_each(|(_, values)| self.emit(context, Change::Insert, values, 0));
            return Ok(());
        }
        let (from, mut place) = context.take_resumed().unwrap_or_else(|| (MapKey::from(&[ROW][..]), 0));
        state.scan(&from, 1, |key, values| {
            if context.pauses() {
                context.resume_at(key, place);
                return false;
            }
            self.emit(context, Change::Insert, values, place);
            place += 1;
            place < self.limit as u64
        })
    }

    /// Notes when the ranking is to be given. False means that the row is late, or loses to one that is known.
    #[inline]
    fn admit(&self, time_ms: i64, word: usize, state: &mut KeyState, context: &mut KeyContext) -> bool {
        match self.release {
            Release::WindowEnd(_) if time_ms <= context.watermark_ms => {
                context.set_late(window_closed(time_ms))
            }
            Release::FirstByTime(_) if state.time(word).is_some_and(|first_ms| first_ms <= time_ms) => {}
            Release::FirstByTime(_) if time_ms < context.watermark_ms => {
                context.set_late(behind(time_ms, context.watermark_ms))
            }
            _ => {
                state.set_time(word, Some(time_ms));
                return true;
            }
        }
        false
    }
}

impl Logic for TopN {
    type Input = Input;

    const NAME: &str = "top";

    fn words(&self) -> usize {
        self.time_word().map_or(self.counts(), |word| word + 1)
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        Ok(Input {
            orders: Keys::in_order(&rows.batch, &self.order)?,
            values: Keys::pack(&rows.batch.columns()[..self.columns], rows.len())?,
            times: match self.release {
                Release::WindowEnd(column) | Release::FirstByTime(column) => rows.times(column).clone(),
                Release::EachRow | Release::AtEnd => Vec::new().into(),
            },
        })
    }

    #[inline]
    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        if self.limit == 0
            || self.time_word().is_some_and(|word| !self.admit(input.times[row], word, state, context))
        {
            return Ok(());
        }
        let (order, values, announces) =
            (input.orders.get(row), input.values.get(row), self.release == Release::EachRow);
        if self.holds_one() {
            let held = Self::only_row(state);
            if held.is_some_and(|(other, _)| !self.beats(order, other)) {
                return Ok(());
            }
            if announces {
                self.replace(context, 0, held.map(|(_, old)| old), Some(values));
            }
            return Self::hold_only(state, order, values);
        }
        let adds = context.change.adds();
        let taken_back = (!adds)
            .then(|| self.list().find(state, &ShortKey::new(ROW).bytes(order), values))
            .transpose()?
            .flatten();
        if let Some((key, place)) = context.take_resumed() {
            self.shift(state, &key, place, context)?;
        } else {
            let added = adds.then(|| self.add(state, order, values)).transpose()?.flatten();
            let changed = added.as_ref().or(taken_back.as_ref().filter(|&key| **key <= *state.value()));
            changed.filter(|_| announces).map_or(Ok(()), |key| self.announce(state, key, values, context))?;
        }
        match taken_back {
            _ if context.is_paused() => Ok(()),
            Some(key) => self.remove(state, &key, values),
            None => self.drop_surplus(state),
        }
    }

    #[inline]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        let due_ms = self
            .time_word()
            .map_or((self.release == Release::AtEnd).then_some(END_OF_TIME), |word| state.time(word));
        due_ms.filter(|_| !state.value().is_empty())
    }

    fn on_timer(&mut self, _time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        self.give(state, context)?;
        if context.is_paused() {
            return Ok(());
        }
        let given = self
            .time_word()
            .filter(|_| matches!(self.release, Release::FirstByTime(_)))
            .map(|word| (word, state.time(word)));
        state.clear()?;
        given.into_iter().for_each(|(word, time_ms)| state.set_time(word, time_ms));
        Ok(())
    }

    #[inline]
    fn is_spent(&self, state: &KeyState) -> bool {
        state.value().is_empty()
            && !(matches!(self.release, Release::FirstByTime(_)) && state.time(self.counts()).is_some())
    }
}
