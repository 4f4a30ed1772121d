//! Runs a logic on each key's own time.
//!
//! A key's watermark rises with its own rows. The table's raises it only as far as something that the key has due,
//! so a key that falls silent gives what it holds, and can later go on from there.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use arrow::record_batch::RecordBatch;
use plimsoll_time::NO_WATERMARK;

use super::{KeyContext, Logic};
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::as_words;
use crate::store::{KeyState, LikelyState};

/// A key's words after those of the logic: its watermark, and by how much the table's is taken to be ahead of it.
const WATERMARK: usize = 0;
const DELAY: usize = 1;
/// In a join, how far each side has come. The watermark follows the lower.
const SIDES: [usize; 2] = [2, 3];
/// A key that is behind is given as long again as its lag, up to this, to send its next row.
const MAX_SLACK_MS: i64 = 60_000;

#[derive(Debug, Clone, Copy)]
pub struct KeyTime {
    pub time_column: usize,
    /// Each key's rows are known to be in order. Otherwise their table says how far each takes its key.
    pub is_ordered: bool,
    /// A key is forgotten once the table's watermark is this far past its own, and no row can be further behind.
    pub retention_ms: i64,
}

#[derive(Clone)]
pub struct ByKeyTime<L> {
    pub logic: L,
    pub time: KeyTime,
}

pub struct Input<I> {
    own: I,
    times_ms: ScalarBuffer<i64>,
    key_times_ms: Option<ScalarBuffer<i64>>,
}

impl<L: Logic> ByKeyTime<L> {
    #[inline(always)]
    fn word(&self, own: usize) -> usize {
        self.logic.words() + own
    }

    /// Calls the logic under the key's watermark, which is then stored, since the logic may clear the key.
    #[inline(always)]
    fn under(
        &mut self,
        key_ms: i64,
        state: &mut KeyState,
        context: &mut KeyContext,
        call: impl FnOnce(&mut L, &mut KeyState, &mut KeyContext) -> Result<()>,
    ) -> Result<()> {
        let of_table = (context.watermark_ms, context.previous_ms);
        (context.watermark_ms, context.previous_ms) = (key_ms, NO_WATERMARK);
        let result = call(&mut self.logic, state, context);
        (context.watermark_ms, context.previous_ms) = of_table;
        state.set_time(self.word(WATERMARK), Some(key_ms));
        result
    }

    #[inline(always)]
    fn delay_ms(&self, state: &KeyState) -> i64 {
        state.words()[self.word(DELAY)].cast_signed()
    }
}

impl<L: Logic> Logic for ByKeyTime<L> {
    type Input = Input<L::Input>;

    const NAME: &str = L::NAME;
    const IS_JOIN: bool = L::IS_JOIN;

    fn words(&self) -> usize {
        self.word(if L::IS_JOIN { SIDES[1] } else { DELAY }) + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Self::Input> {
        let times_ms = as_words(rows.batch.column(self.time.time_column))?.values().clone();
        let key_times_ms =
            if self.time.is_ordered { Some(times_ms.clone()) } else { rows.key_times_ms.clone() };
        Ok(Input { own: self.logic.prepare(rows)?, times_ms, key_times_ms })
    }

    #[inline]
    fn on_row(
        &mut self,
        input: &Self::Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (time_ms, table_ms) = (input.times_ms[row], context.watermark_ms);
        let known_ms =
            state.time(self.word(WATERMARK)).unwrap_or(table_ms.saturating_sub(self.time.retention_ms));
        let mut reached_ms = input.key_times_ms.as_ref().map(|times_ms| times_ms[row]);
        if L::IS_JOIN {
            let own = self.word(SIDES[self.logic.side(&input.own, row)]);
            state.set_time(own, state.time(own).max(reached_ms));
            reached_ms = state.time(self.word(SIDES[0])).min(state.time(self.word(SIDES[1])));
        }
        // No row takes its key past its own time, so what that makes due can leave before it.
        let key_ms = known_ms.max(reached_ms.unwrap_or(NO_WATERMARK));
        self.under(key_ms, state, context, |logic, state, context| {
            if logic.due_ms(state).is_some_and(|due_ms| due_ms <= key_ms) {
                logic.on_timer(key_ms, state, context)?;
            }
            if context.is_paused() { Ok(()) } else { logic.on_row(&input.own, row, state, context) }
        })?;
        if time_ms >= key_ms {
            let lag_ms = table_ms.saturating_sub(time_ms).max(0);
            state.words_mut()[self.word(DELAY)] = (lag_ms + lag_ms.min(MAX_SLACK_MS)).cast_unsigned();
        }
        Ok(())
    }

    #[inline]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        let key_ms = state.time(self.word(WATERMARK))?;
        Some(match self.logic.due_ms(state) {
            Some(due_ms) if due_ms <= key_ms => NO_WATERMARK,
            Some(due_ms) if self.logic.only_forgets(state) => due_ms.saturating_add(self.time.retention_ms),
            Some(due_ms) => due_ms.saturating_add(self.delay_ms(state)),
            None => key_ms.saturating_add(self.time.retention_ms),
        })
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        while self.due_ms(state).is_some_and(|due_ms| due_ms <= time_ms) && !context.is_paused() {
            let (Some(due_ms), Some(key_ms)) = (self.logic.due_ms(state), state.time(self.word(WATERMARK)))
            else {
                state.set_time(self.word(WATERMARK), None);
                break;
            };
            // In a silence, a timer can fire just ahead of the watermark.
            let key_ms = key_ms.max(due_ms.min(context.watermark_ms));
            self.under(key_ms, state, context, |logic, state, context| {
                logic.on_timer(due_ms.max(key_ms), state, context)
            })?;
        }
        if self.logic.due_ms(state).is_none() { state.shrink() } else { Ok(()) }
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        self.logic.is_spent(state)
    }

    fn depth(&self) -> usize {
        self.logic.depth()
    }

    #[inline]
    fn warm(&self, input: &Self::Input, row: usize, state: LikelyState, depth: usize) {
        self.logic.warm(&input.own, row, state, depth);
    }

    fn lead_in_silence_ms(&self) -> i64 {
        self.logic.lead_in_silence_ms()
    }

    fn lag_ms(&self) -> i64 {
        self.logic.lag_ms()
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.logic.show(row)
    }

    fn decode(&mut self, rows: Vec<&[u8]>, schema: &SchemaRef) -> Result<RecordBatch> {
        self.logic.decode(rows, schema)
    }
}
