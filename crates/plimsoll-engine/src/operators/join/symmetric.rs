//! Joins that hold the rows of both sides: plain joins, interval joins and window joins.
//!
//! A row's cell has its side, its time if rows expire, and its number. Its value says whether it has matched.

use arrow::array::RecordBatch;
use plimsoll_time::NO_WATERMARK;

use super::{CANDIDATE_BYTES, JoinInput, Tagged, in_order};
use crate::error::Result;
use crate::flow::{Change, Rows, format_time};
use crate::keys::{MapKey, ShortKey, put_field, read_time, take_field};
use crate::operators::keyed::{KeyContext, Logic, RowList, behind};
use crate::store::KeyState;

/// A key's words: how many rows have come, and where rows expire, the time of each side's first.
const ARRIVALS: usize = 0;
/// Above the count, whether any came of each side.
const SIDES: [u64; 2] = [1 << 62, 1 << 63];
const FIRST_TIMES: [usize; 2] = [1, 2];
/// With a time to live: the first watermark, which is the time of the rows that came before it.
const FIRST_WATERMARK: usize = 3;

/// Which rows of one key can meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinBounds {
    /// All, but a row is forgotten once the watermark has moved on by its time to live.
    Always { ttl_ms: Option<i64> },
    /// Those where the left time less the right is in this range.
    Interval { least_ms: i64, most_ms: i64 },
    /// Those of one window. The time is the window's end, which is also part of the key.
    Window,
}

#[derive(Clone)]
pub struct Join {
    pub input: JoinInput,
    pub bounds: JoinBounds,
    /// For each side, whether a row that never matches is given with NULL for the other.
    pub keeps_unmatched: [bool; 2],
    /// For each side, whether rows may be taken back.
    pub input_updates: [bool; 2],
}

impl Join {
    #[inline]
    fn expires(&self) -> bool {
        self.bounds != JoinBounds::Always { ttl_ms: None }
    }

    #[inline]
    fn list(&self, side: usize) -> RowList {
        RowList { is_retracted: self.input_updates[side], header_bytes: 1 }
    }

    /// The watermark at which no further row can match a row of `side`.
    #[inline(always)]
    fn expiry_ms(&self, side: usize, time_ms: i64, first_watermark_ms: Option<i64>) -> i64 {
        match self.bounds {
            JoinBounds::Always { ttl_ms } => {
                let time_ms = first_watermark_ms.filter(|_| time_ms <= NO_WATERMARK + 1).unwrap_or(time_ms);
                time_ms.saturating_add(ttl_ms.unwrap_or(i64::MAX))
            }
            JoinBounds::Interval { least_ms, most_ms } => time_ms + [-least_ms, most_ms][side] + 1,
            JoinBounds::Window => time_ms,
        }
    }

    #[inline(always)]
    fn first_watermark_ms(&self, state: &KeyState) -> Option<i64> {
        (self.words() > FIRST_WATERMARK).then(|| state.time(FIRST_WATERMARK)).flatten()
    }

    #[inline]
    fn pad(&self, side: usize, values: &[u8], context: &mut KeyContext) {
        if self.keeps_unmatched[side] {
            context.emit(Change::Insert, &in_order(side, values, &self.input.paddings[1 - side]));
        }
    }

    #[inline(always)]
    pub(crate) fn hold(
        &self,
        state: &mut KeyState,
        side: usize,
        time_ms: i64,
        has_matched: bool,
        values: &[u8],
    ) -> Result<()> {
        let mut key = ShortKey::new(side as u8);
        if self.expires() {
            key = key.time(time_ms);
            state.set_time(
                FIRST_TIMES[side],
                Some(state.time(FIRST_TIMES[side]).map_or(time_ms, |first_ms| first_ms.min(time_ms))),
            );
        }
        state.words_mut()[ARRIVALS] |= SIDES[side];
        let key = key.number(state.count_up(ARRIVALS, 0) % SIDES[0]);
        self.list(side).add(state, &key, 1, &[has_matched.into()], values)
    }

    fn take_back(&self, state: &mut KeyState, side: usize, values: &[u8]) -> Result<()> {
        if let Some(key) = self.list(side).find(state, &[side as u8], values)? {
            self.list(side).remove(state, &key, values)?;
        }
        if self.expires() {
            let first_ms = state.first(&[side as u8])?.map(|(key, _)| read_time(&key[1..]));
            state.set_time(FIRST_TIMES[side], first_ms);
        }
        Ok(())
    }

    /// Emits the row with each of the other side that it matches, and says whether there was any.
    #[inline]
    fn probe(
        &self,
        state: &mut KeyState,
        side: usize,
        time_ms: i64,
        values: &[u8],
        context: &mut KeyContext,
    ) -> Result<bool> {
        let (mut start, mut last_ms) = (ShortKey::new(1 - side as u8), None);
        if let JoinBounds::Interval { least_ms, most_ms } = self.bounds {
            let [first_ms, until_ms] =
                [[-most_ms, -least_ms], [least_ms, most_ms]][side].map(|ms| time_ms + ms);
            (start, last_ms) = (start.time(first_ms), Some(until_ms));
        }
        let mut from = MapKey::from(&*start);
        let is_in_reach = |key: &[u8]| last_ms.is_none_or(|last_ms| read_time(&key[1..]) <= last_ms);
        let (mut change, mut has_matched) =
            (if context.change.adds() { Change::Insert } else { Change::Delete }, false);
        if let Some((key, matches)) = context.take_resumed() {
            (from, has_matched) = (key, matches > 0);
        } else if context.is_paired && self.input.condition.is_none() {
            // An update stays one only if its halves are sure to meet the same row, and to leave side by side.
            let mut rows = 0;
            state.scan(&from, 1, |key, _| {
                is_in_reach(key) && {
                    rows += 1;
                    rows < 2
                }
            })?;
            change = if rows == 1 { context.change } else { change };
        }
        if self.input.condition.is_none() && !self.keeps_unmatched[1 - side] {
            state.scan(&from, 1, |key, held| {
                if is_in_reach(key) && context.pauses() {
                    context.resume_at(key, has_matched.into());
                } else if is_in_reach(key) {
                    context.emit(change, &in_order(side, values, &held[1..]));
                    has_matched = true;
                    return true;
                }
                false
            })?;
            return Ok(has_matched);
        }
        context.with_buffers(|context, cells, _| {
            loop {
                let mut rest = None;
                cells.clear();
                state.scan(&from, 1, |key, held| {
                    rest = (is_in_reach(key) && cells.len() >= CANDIDATE_BYTES).then(|| MapKey::from(key));
                    let is_taken = is_in_reach(key) && rest.is_none();
                    [key, held].into_iter().filter(|_| is_taken).for_each(|field| put_field(cells, &[field]));
                    is_taken
                })?;
                has_matched |= self.emit_passing(state, side, values, change, cells, context)?;
                let Some(rest) = rest else { return Ok(has_matched) };
                from = rest;
                if context.pauses() {
                    context.resume_at(&from, has_matched.into());
                    return Ok(has_matched);
                }
            }
        })
    }

    /// Emits the row with each of `cells` that passes the condition, and marks those as matched.
    fn emit_passing(
        &self,
        state: &mut KeyState,
        side: usize,
        values: &[u8],
        change: Change,
        mut cells: &[u8],
        context: &mut KeyContext,
    ) -> Result<bool> {
        let cells = std::iter::from_fn(move || {
            (!cells.is_empty()).then(|| (take_field(&mut cells), take_field(&mut cells)))
        });
        let passing =
            self.input.passing(cells.clone().map(|(_, held)| in_order(side, values, &held[1..])), context)?;
        let mut has_matched = false;
        for (_, (key, held)) in
            cells.enumerate().filter(|&(index, _)| passing.as_ref().is_none_or(|passing| passing[index]))
        {
            context.emit(change, &in_order(side, values, &held[1..]));
            has_matched = true;
            if self.keeps_unmatched[1 - side] && held[0] == 0 {
                state.put(key, &[&[1], &held[1..]])?;
            }
        }
        Ok(has_matched)
    }
}

impl Logic for Join {
    type Input = Tagged;

    const NAME: &str = "join";
    const IS_JOIN: bool = true;

    fn side(&self, input: &Tagged, row: usize) -> usize {
        input.side(row)
    }

    #[inline]
    fn words(&self) -> usize {
        match self.bounds {
            JoinBounds::Always { ttl_ms: None } => ARRIVALS + 1,
            JoinBounds::Always { ttl_ms: Some(_) } => FIRST_WATERMARK + 1,
            JoinBounds::Interval { .. } | JoinBounds::Window => FIRST_TIMES[1] + 1,
        }
    }

    fn prepare(&self, rows: &Rows) -> Result<Tagged> {
        Ok(JoinInput::prepare(rows))
    }

    #[inline]
    fn on_row(
        &mut self,
        input: &Tagged,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (side, values) = (input.side(row), input.values.value(row));
        let time_ms = if matches!(self.bounds, JoinBounds::Always { .. }) {
            context.settled_ms
        } else {
            input.times[row]
        };
        if self.bounds == JoinBounds::Window && time_ms <= context.watermark_ms {
            context.set_late(format!("its window that ends at {} has closed", format_time(time_ms)));
            return Ok(());
        }
        if !input.has_key(row) {
            self.pad(side, values, context);
            return Ok(());
        }
        let has_others = if self.expires() {
            state.time(FIRST_TIMES[1 - side]).is_some()
        } else {
            state.words()[ARRIVALS] & SIDES[1 - side] != 0
        };
        let has_matched = has_others && self.probe(state, side, time_ms, values, context)?;
        if context.is_paused() {
            return Ok(());
        }
        if matches!(self.bounds, JoinBounds::Interval { .. }) && time_ms < context.watermark_ms {
            context.set_late(
                behind(time_ms, context.watermark_ms) + "; it meets only the rows that are still held",
            );
        }
        if context.change.adds() {
            self.hold(state, side, time_ms, has_matched, values)
        } else {
            self.take_back(state, side, values)
        }
    }

    #[inline(always)]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        if !self.expires() {
            return None;
        }
        let expiry_ms = |side, time_ms| self.expiry_ms(side, time_ms, self.first_watermark_ms(state));
        match (state.time(FIRST_TIMES[0]), state.time(FIRST_TIMES[1])) {
            (Some(left_ms), Some(right_ms)) => Some(expiry_ms(0, left_ms).min(expiry_ms(1, right_ms))),
            (Some(left_ms), None) => Some(expiry_ms(0, left_ms)),
            (None, right_ms) => right_ms.map(|right_ms| expiry_ms(1, right_ms)),
        }
    }

    #[inline]
    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        if self.words() > FIRST_WATERMARK && state.time(FIRST_WATERMARK).is_none() {
            state.set_time(FIRST_WATERMARK, Some(context.watermark_ms));
        }
        let first_watermark_ms = self.first_watermark_ms(state);
        for (side, word) in FIRST_TIMES.into_iter().enumerate() {
            let has_expired = |row_ms: i64| self.expiry_ms(side, row_ms, first_watermark_ms) <= time_ms;
            if context.is_paused() || !state.time(word).is_some_and(has_expired) {
                continue;
            }
            let mut first_ms = None;
            self.list(side).drain(state, &[side as u8], |key, held| {
                let row_ms = read_time(&key[1..]);
                first_ms = (!has_expired(row_ms) || (self.keeps_unmatched[side] && context.pauses()))
                    .then_some(row_ms);
                if first_ms.is_none() && held[0] == 0 {
                    self.pad(side, &held[1..], context);
                }
                first_ms.is_none()
            })?;
            state.set_time(word, first_ms);
        }
        Ok(())
    }

    #[inline]
    fn emits_on_timer(&self) -> bool {
        self.keeps_unmatched[0] || self.keeps_unmatched[1]
    }

    fn only_forgets(&self, _state: &KeyState) -> bool {
        !self.emits_on_timer()
    }

    #[inline]
    fn is_spent(&self, state: &KeyState) -> bool {
        !state.has_cells()
    }

    fn lag_ms(&self) -> i64 {
        if let JoinBounds::Interval { least_ms, most_ms } = self.bounds {
            most_ms.max(-least_ms).max(0)
        } else {
            0
        }
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.input.show(&row)
    }
}
