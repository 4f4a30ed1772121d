//! Joins each left row with the version of its key that held at the row's time.

use arrow::array::RecordBatch;

use super::{JoinInput, Tagged};
use crate::error::Result;
use crate::flow::{Change, Rows, format_time};
use crate::keys::{ShortKey, read_time};
use crate::operators::keyed::{KeyContext, Logic};
use crate::store::KeyState;

/// A key's words: how many rows have come, and the times of its first waiting row and its first two versions.
const ARRIVALS: usize = 0;
const FIRST_WAITING: usize = 1;
const FIRST_VERSION: usize = 2;
const SECOND_VERSION: usize = 3;
/// Some version before the first has been dropped.
pub(crate) const HAS_FORGOTTEN: usize = 4;
/// No left row after this time has been joined.
pub(crate) const JOINED: usize = 5;
/// Its cells, by time and then by arrival.
const WAITING: u8 = 0;
const VERSION: u8 = 1;

#[derive(Clone)]
pub struct TemporalJoin {
    pub input: JoinInput,
    /// A left row with no version is given with NULL for it.
    pub keeps_unmatched: bool,
}

impl TemporalJoin {
    fn join(&self, values: &[u8], version: Option<&[u8]>, context: &mut KeyContext) -> Result<()> {
        let passing = self.input.passing(version.map(|version| [values, version]).into_iter(), context)?;
        let version = version.filter(|_| passing.is_none_or(|passing| passing[0]));
        if let Some(version) = version.or(self.keeps_unmatched.then_some(&self.input.paddings[1])) {
            context.emit(Change::Insert, &[values, version]);
        }
        Ok(())
    }

    pub(crate) fn hold(state: &mut KeyState, is_left: bool, time_ms: i64, values: &[u8]) -> Result<()> {
        let key = ShortKey::new(if is_left { WAITING } else { VERSION })
            .time(time_ms)
            .number(state.count_up(ARRIVALS, 0));
        let mut later_ms = Some(time_ms);
        for &word in if is_left { &[FIRST_WAITING][..] } else { &[FIRST_VERSION, SECOND_VERSION] } {
            let held_ms = state.time(word);
            if later_ms.is_some_and(|later_ms| held_ms.is_none_or(|held_ms| later_ms < held_ms)) {
                state.set_time(word, std::mem::replace(&mut later_ms, held_ms));
            }
        }
        state.put(&key, &[values])
    }
}

impl Logic for TemporalJoin {
    type Input = Tagged;

    const NAME: &str = "temporal-join";
    const IS_JOIN: bool = true;

    fn side(&self, input: &Tagged, row: usize) -> usize {
        input.side(row)
    }

    fn words(&self) -> usize {
        JOINED + 1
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
        let (is_left, time_ms, values) = (input.side(row) == 0, input.times[row], input.values.value(row));
        if !input.has_key(row) {
            return if is_left { self.join(values, None, context) } else { Ok(()) };
        }
        if !state.has_cells() {
            // A key with no version is forgotten, though rows of it may have been joined.
            state.set_time(JOINED, state.time(JOINED).max(context.watermark_ms.checked_sub(1)));
        }
        let is_outdated = state.words()[HAS_FORGOTTEN] != 0
            && state.time(FIRST_VERSION).is_some_and(|oldest_ms| time_ms < oldest_ms);
        let time = || format_time(time_ms);
        if is_left && is_outdated {
            context
                .set_late(format!("its time is {}, and the version that held then has been dropped", time()));
        } else if let Some(joined) =
            state.time(JOINED).filter(|&joined_ms| !is_left && time_ms <= joined_ms).map(format_time)
        {
            context.set_late(format!(
                "its time is {}, and rows up to {joined} have already been joined without it",
                time()
            ));
        }
        if is_left || !is_outdated { Self::hold(state, is_left, time_ms, values) } else { Ok(()) }
    }

    /// A row waits until the watermark has passed it, since a version of its time may come until then.
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        [FIRST_WAITING, SECOND_VERSION].into_iter().filter_map(|word| Some(state.time(word)? + 1)).min()
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        context.with_buffers(|context, values, _| {
            while let Some(row_ms) =
                state.time(FIRST_WAITING).filter(|&row_ms| row_ms < time_ms && !context.pauses())
            {
                let next_ms = state.pop_first_timed(WAITING, |held| held.clone_into(values))?;
                state.set_time(FIRST_WAITING, next_ms);
                state.set_time(JOINED, state.time(JOINED).max(Some(row_ms)));
                let version = state.previous(&ShortKey::new(VERSION).time(row_ms + 1), &[VERSION])?;
                self.join(values, version.map(|(_, version)| version), context)?;
            }
            Ok::<_, crate::Error>(())
        })?;
        while !context.is_paused() && state.time(SECOND_VERSION).is_some_and(|next_ms| next_ms < time_ms) {
            let first_ms = state.pop_first_timed(VERSION, |_| {})?;
            let (mut versions, mut second_ms) = (0..2, None);
            state.scan(&[VERSION], 1, |key, _| {
                second_ms = (versions.next() == Some(1)).then(|| read_time(&key[1..]));
                second_ms.is_none()
            })?;
            state.set_time(FIRST_VERSION, first_ms);
            state.set_time(SECOND_VERSION, second_ms);
            state.words_mut()[HAS_FORGOTTEN] = 1;
        }
        Ok(())
    }

    fn only_forgets(&self, state: &KeyState) -> bool {
        state.time(FIRST_WAITING).is_none()
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        !state.has_cells()
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.input.show(&row)
    }
}
