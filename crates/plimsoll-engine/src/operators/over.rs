//! Aggregates and earlier values for each row, over the rows of its key before it in event time.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;

use super::aggregate::{Accumulators, Aggregate, Arguments, Row, Sliding, Usage};
use super::keyed::{KeyContext, Logic, behind};
use crate::error::Result;
use crate::flow::{Change, Rows, format_time};
use crate::keys::{Keys, MapKey, NULL_KEY, ShortKey, put_field, take_field, word_bytes};
use crate::store::KeyState;

/// A key's words: how many rows have come, and the time of the first that waits.
const ARRIVALS: usize = 0;
const FIRST_WAITING: usize = 1;
/// How many have left, and the time of the last. The frame's words follow.
pub(crate) const ROWS: usize = 2;
pub(crate) const LAST: usize = 3;
/// Its cells: rows by time and arrival, and the lagged values of the last rows that left, in a ring.
const WAITING: u8 = 0;
const LAGGED: u8 = 1;

/// How far back a row's aggregates reach, if not to the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    Rows(Option<u64>),
    /// In milliseconds. Rows of one time share their results.
    Range(Option<i64>),
}

impl Frame {
    fn is_bounded(self) -> bool {
        matches!(self, Self::Rows(Some(_)) | Self::Range(Some(_)))
    }
}

/// Gives the first `columns` of its input, the row's number within its key, the earlier values, and the
/// aggregates.
///
/// A waiting row is a field of its values, a field with one for each lagged value, and its arguments.
#[derive(Clone)]
pub struct Over {
    columns: usize,
    /// With none, rows are taken as they arrive.
    time: Option<usize>,
    pub(crate) frame: Frame,
    /// Each a column, and how many rows back.
    lags: Vec<(usize, usize)>,
    /// The most rows back.
    depth: u64,
    pub(crate) sliding: Sliding,
}

pub struct Input {
    times: Option<ScalarBuffer<i64>>,
    values: Keys,
    lagged: Vec<Keys>,
    arguments: Arguments,
}

impl Over {
    pub fn new(
        input: &Schema,
        columns: usize,
        time: Option<usize>,
        frame: Frame,
        lags: Vec<(usize, usize)>,
        aggregates: &[Aggregate],
    ) -> Self {
        let is_bounded = frame.is_bounded();
        let accumulators =
            Accumulators::new(aggregates, input, if is_bounded { Usage::Sliding } else { Usage::Adding });
        let depth = lags.iter().map(|&(_, back)| back as u64).max().unwrap_or(0);
        Self {
            columns,
            time,
            frame,
            lags,
            depth,
            sliding: Sliding { accumulators, first_word: LAST + 1, is_bounded },
        }
    }

    #[inline]
    pub(crate) fn has_aggregates(&self) -> bool {
        self.sliding.accumulators.words > 0
    }

    /// How long after its last row a key is forgotten. As on Flink, that is half a range after it left the frame.
    #[inline]
    fn memory_ms(&self) -> Option<i64> {
        match self.frame {
            Frame::Range(Some(ms)) if self.lags.is_empty() => Some(ms + ms / 2 + 2),
            _ => None,
        }
    }

    /// As on Flink, a bounded frame takes a row that is behind if nothing as late has left for its key.
    #[inline]
    fn why_late(&self, time_ms: i64, last_ms: Option<i64>, watermark_ms: i64) -> Option<String> {
        let is_behind = time_ms < watermark_ms;
        // In a silence rows leave at the watermark, and a peer of theirs may still come.
        let has_missed =
            |&last_ms: &i64| time_ms <= last_ms && (is_behind || matches!(self.frame, Frame::Range(_)));
        match (last_ms.filter(has_missed), self.frame, self.memory_ms()) {
            _ if is_behind && !self.frame.is_bounded() => Some(behind(time_ms, watermark_ms)),
            (Some(last_ms), ..) => {
                let [time, last] = [time_ms, last_ms].map(format_time);
                Some(format!("its time is {time}, and its key's row at {last} has already left"))
            }
            (None, Frame::Range(Some(ms)), Some(memory_ms))
                if last_ms.is_none() && time_ms - ms + memory_ms <= watermark_ms =>
            {
                Some(behind(time_ms, watermark_ms) + ", so any rows in its frame have been forgotten")
            }
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn hold(state: &mut KeyState, time_ms: i64, row: &[u8]) -> Result<()> {
        let key = ShortKey::new(WAITING).time(time_ms).number(state.count_up(ARRIVALS, 0));
        state.set_time(
            FIRST_WAITING,
            Some(state.time(FIRST_WAITING).map_or(time_ms, |first_ms| first_ms.min(time_ms))),
        );
        state.put(&key, &[row])
    }

    /// Keeps the lagged values of the row with this number, counted from zero.
    #[inline]
    pub(crate) fn hold_lagged(&self, state: &mut KeyState, number: u64, lagged: &[u8]) -> Result<()> {
        number
            .checked_rem(self.depth)
            .map_or(Ok(()), |slot| state.put(&ShortKey::new(LAGGED).number(slot), &[lagged]))
    }

    /// Adds a row to the frame, with the peers that wait behind it, and drops those that are then too far back.
    fn slide(&self, state: &mut KeyState, time_ms: i64, arguments: &[u8], peer: &mut Vec<u8>) -> Result<()> {
        let mut number = state.words()[ROWS];
        let (place, reach) = match self.frame {
            Frame::Rows(rows) => (number.cast_signed(), rows.map(u64::cast_signed)),
            Frame::Range(ms) => (time_ms, ms),
        };
        self.sliding.extend(state, i64::MAX)?;
        self.sliding.add(state, place, Row::Stored(arguments), number)?;
        if matches!(self.frame, Frame::Range(_)) && state.time(FIRST_WAITING) == Some(time_ms) {
            let mut from = ShortKey::new(WAITING).time(time_ms).bytes(&[]);
            while let Some((key, mut row)) = state.next(&from, 9)? {
                (0..2).for_each(|_| _ = take_field(&mut row));
                row.clone_into(peer);
                (from, number) = (MapKey::after(key), number + 1);
                self.sliding.add(state, place, Row::Stored(peer), number)?;
            }
        }
        reach.map_or(Ok(()), |reach| self.sliding.shrink(state, place.saturating_sub(reach)))
    }

    /// Emits the next row of the key, which no longer waits.
    #[inline]
    fn release(
        &self,
        state: &mut KeyState,
        time_ms: i64,
        mut row: &[u8],
        spare: &mut Vec<u8>,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (values, lagged, number) = (take_field(&mut row), take_field(&mut row), state.words()[ROWS]);
        let follows_peer =
            self.time.is_some() && matches!(self.frame, Frame::Range(_)) && state.time(LAST) == Some(time_ms);
        if self.has_aggregates() && !follows_peer {
            self.slide(state, time_ms, row, spare)?;
        }
        state.words_mut()[ROWS] += 1;
        state.set_time(LAST, Some(time_ms));
        let out = context.emit(Change::Insert, &[values, &word_bytes(number.cast_signed() + 1)]);
        for (index, &(_, back)) in self.lags.iter().enumerate() {
            let fields = match number.checked_sub(back as u64) {
                Some(earlier) if back > 0 => {
                    state.get(&ShortKey::new(LAGGED).number(earlier % self.depth))?
                }
                earlier => earlier.map(|_| lagged),
            };
            out.extend_from_slice(
                fields
                    .map_or(NULL_KEY, |mut fields| (0..=index).fold(&[][..], |_, _| take_field(&mut fields))),
            );
        }
        if self.has_aggregates() {
            self.sliding.write_results(state, out)?;
        }
        self.hold_lagged(state, number, lagged)
    }
}

impl Logic for Over {
    type Input = Input;

    const NAME: &str = "over";

    fn words(&self) -> usize {
        LAST + 1 + if self.has_aggregates() { self.sliding.words() } else { 0 }
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        let (columns, len) = (rows.batch.columns(), rows.len());
        Ok(Input {
            times: self.time.map(|column| rows.times(column).clone()),
            values: Keys::pack(&columns[..self.columns], len)?,
            lagged: self
                .lags
                .iter()
                .map(|&(column, _)| Keys::pack(&columns[column..=column], len))
                .collect::<Result<_>>()?,
            arguments: self.sliding.accumulators.arguments(&rows.batch)?,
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
        let time_ms = input.times.as_ref().map(|times| times[row]);
        if let Some(reason) =
            time_ms.and_then(|time_ms| self.why_late(time_ms, state.time(LAST), context.watermark_ms))
        {
            context.set_late(reason);
            return Ok(());
        }
        context.with_buffers(|context, stored, lagged| {
            input.lagged.iter().for_each(|values| put_field(lagged, &[values.get(row)]));
            [input.values.get(row), lagged].into_iter().for_each(|field| put_field(stored, &[field]));
            if self.has_aggregates() {
                self.sliding.accumulators.write_row(&input.arguments, row, stored);
            }
            match time_ms {
                Some(time_ms) => Self::hold(state, time_ms, stored),
                None => self.release(state, 0, stored, lagged, context),
            }
        })
    }

    /// A row waits until the watermark has passed it, since more of its time may come until then.
    #[inline]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state
            .time(FIRST_WAITING)
            .map(|time_ms| time_ms + 1)
            .or_else(|| Some(self.memory_ms()? + state.time(LAST)?))
    }

    #[inline]
    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        context.with_buffers(|context, row, spare| {
            while let Some(first_ms) =
                state.time(FIRST_WAITING).filter(|&first_ms| first_ms < time_ms && !context.pauses())
            {
                let next_ms = state.pop_first_timed(WAITING, |held| held.clone_into(row))?;
                state.set_time(FIRST_WAITING, next_ms);
                self.release(state, first_ms, row, spare, context)?;
            }
            let is_forgotten =
                !context.is_paused() && self.due_ms(state).is_some_and(|due_ms| due_ms <= time_ms);
            if is_forgotten { state.clear() } else { Ok(()) }
        })
    }

    #[inline]
    fn only_forgets(&self, state: &KeyState) -> bool {
        state.time(FIRST_WAITING).is_none()
    }

    #[inline]
    fn is_spent(&self, state: &KeyState) -> bool {
        state.words()[ROWS] == 0
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }
}
