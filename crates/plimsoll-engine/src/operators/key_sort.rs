//! Puts each key's rows in event-time order, whatever the other keys do. It is meant to run on key time.

use arrow::array::BooleanArray;
use arrow::buffer::ScalarBuffer;
use arrow::compute::is_not_null;

use super::keyed::{KeyContext, Logic, behind};
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::{Direction, Keys, MapKey, ShortKey, read_time};
use crate::store::KeyState;

/// A key's words: how many rows have come, and the time of the first that waits.
const ARRIVALS: usize = 0;
const FIRST_WAITING: usize = 1;
/// Its cells: rows by the sum of their time and when they are due, their fraction, and their arrival.
const WAITING: u8 = 0;

/// Gives the first `columns` of its input.
#[derive(Clone)]
pub struct KeySort {
    pub columns: usize,
    pub time_column: usize,
    /// The rest of the time, which is NULL on a whole millisecond.
    pub fraction_column: usize,
}

pub struct Input {
    times: ScalarBuffer<i64>,
    fractions: Keys,
    has_fractions: BooleanArray,
    values: Keys,
}

impl Logic for KeySort {
    type Input = Input;

    const NAME: &str = "sort-by-key";

    fn words(&self) -> usize {
        FIRST_WAITING + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        Ok(Input {
            times: rows.times(self.time_column).clone(),
            fractions: Keys::in_order(&rows.batch, &[(self.fraction_column, Direction::default())])?,
            has_fractions: is_not_null(rows.batch.column(self.fraction_column))?,
            values: Keys::pack(&rows.batch.columns()[..self.columns], rows.len())?,
        })
    }

    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let time_ms = input.times[row];
        // A row with a fraction waits until the watermark has passed its millisecond.
        let due_ms = time_ms + i64::from(input.has_fractions.value(row));
        if time_ms < context.watermark_ms {
            context.set_late(behind(time_ms, context.watermark_ms));
            return Ok(());
        }
        state.set_time(
            FIRST_WAITING,
            Some(state.time(FIRST_WAITING).map_or(due_ms, |first_ms| first_ms.min(due_ms))),
        );
        let (times, number) = (ShortKey::new(WAITING).time(time_ms + due_ms), state.count_up(ARRIVALS, 0));
        let key = MapKey::of([&times, input.fractions.get(row), &ShortKey::default().number(number)]);
        state.put(&key, &[input.values.get(row)])
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state.time(FIRST_WAITING)
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let mut first_ms = None;
        state.drain(&[WAITING], 1, |key, values| {
            let due_ms = (read_time(&key[1..]) + 1) >> 1;
            first_ms =
                (due_ms > time_ms || context.insert_unless_paused(&[values]).is_none()).then_some(due_ms);
            first_ms.is_none()
        })?;
        state.set_time(FIRST_WAITING, first_ms);
        Ok(())
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }
}
