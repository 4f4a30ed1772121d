//! Tumbling windows that close for each key at a time of its own.
//!
//! A key's value is its first open window, and its cells are any others. One with none open holds nothing.

use super::{WindowAggregate, WindowInput};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{ShortKey, read_time, time_bytes};
use crate::operators::aggregate::{Accumulators, Class, Row, Totals, Usage};
use crate::operators::keyed::{KeyContext, Logic};
use crate::store::KeyState;

const WINDOW: u8 = 0;

#[derive(Clone)]
pub struct Tumbling {
    plan: WindowAggregate,
    accumulators: Accumulators,
}

/// As it is stored, a window is its end and then its totals.
#[inline(always)]
fn totals_of(window: &[u8]) -> Totals {
    Totals::from_bytes(&window[8..], read_time(window).cast_unsigned())
}

#[inline(always)]
fn first_end(state: &KeyState) -> Option<i64> {
    Some(state.value()).filter(|window| !window.is_empty()).map(read_time)
}

impl Tumbling {
    pub fn new(plan: WindowAggregate) -> Self {
        Self { accumulators: Accumulators::new(&plan.aggregates, &plan.input, Usage::Adding), plan }
    }
}

impl Logic for Tumbling {
    type Input = WindowInput;

    const NAME: &str = "window";

    fn words(&self) -> usize {
        0
    }

    fn prepare(&self, rows: &Rows) -> Result<WindowInput> {
        self.plan.prepare(rows, &self.accumulators)
    }

    #[inline(always)]
    fn on_row(
        &mut self,
        input: &WindowInput,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let end = self.plan.windows.first_end(input.wall_times[row]);
        if self.plan.zone.passing_ms(end) <= context.watermark_ms {
            context.set_late(self.plan.why_late(
                input.times[row],
                end,
                self.plan.next_end(context.watermark_ms),
            ));
            return Ok(());
        }
        let (first, key_of) = (first_end(state), |end| ShortKey::new(WINDOW).time(end));
        let held = match first {
            Some(first) if first == end => Some(totals_of(state.value())),
            Some(first) if first < end => state.get(&key_of(end))?.map(totals_of),
            Some(first) => {
                let later = totals_of(state.value());
                state.put(&key_of(first), &[&time_bytes(first), later.bytes()]).map(|()| None)?
            }
            None => None,
        };
        let mut totals = held.unwrap_or_else(|| self.accumulators.empty(end.cast_unsigned()));
        self.accumulators.add(
            state,
            &mut totals,
            Row::In(&input.arguments, row),
            context.position,
            Class::All,
        )?;
        let window = [&time_bytes(end)[..], totals.bytes()];
        if first.is_some_and(|first| first < end) {
            state.put(&key_of(end), &window)
        } else {
            state.set_value(&window)
        }
    }

    #[inline(always)]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        first_end(state).map(|end| self.plan.zone.passing_ms(end))
    }

    #[inline]
    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let zone = self.plan.zone;
        while let Some(end) =
            first_end(state).filter(|&end| zone.passing_ms(end) <= time_ms && !context.pauses())
        {
            let (totals, out) = (totals_of(state.value()), context.emit(Change::Insert, &[context.key]));
            self.accumulators.write_results(state, &totals, None, out)?;
            self.plan.write_bounds(end, out);
            self.accumulators.discard(state, &totals)?;
            context.with_buffers(|_, next, _| {
                if state.has_cells() {
                    state.pop_first_timed(WINDOW, |window| next.extend_from_slice(window))?;
                }
                state.set_value(&[next])
            })?;
        }
        Ok(())
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }
}
