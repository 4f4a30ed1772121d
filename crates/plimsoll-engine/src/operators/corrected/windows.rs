//! Tumbling, hopping and cumulating windows that are corrected.
//!
//! Each window has totals of its own, since a correction changes every window of its row at once, and totals from
//! which rows are taken back cannot be merged.

use super::correct;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{ShortKey, read_time};
use crate::operators::aggregate::{Accumulators, Arguments, Class, Row, Totals, Usage};
use crate::operators::keyed::{KeyContext, Logic};
use crate::operators::window::{WindowAggregate, WindowInput};
use crate::store::KeyState;

/// A key's words. No window that it holds ends before the first, and none that has yet to be given before the second.
const FIRST_END: usize = 0;
const NEXT_END: usize = 1;
/// Its cells, by the ends of windows: the count of rows and the totals; and between the two halves of an update,
/// the row that was last given.
const WINDOW: u8 = 0;
const GIVEN: u8 = 1;

#[derive(Clone)]
pub struct CorrectedWindows {
    plan: WindowAggregate,
    lateness_ms: i64,
    accumulators: Accumulators,
}

struct Window {
    end: i64,
    rows: u64,
    totals: Totals,
}

impl Window {
    fn key(end: i64) -> ShortKey {
        ShortKey::new(WINDOW).time(end)
    }

    fn scope(end: i64) -> u64 {
        (end ^ i64::MIN).cast_unsigned()
    }

    fn read(end: i64, value: &[u8]) -> Self {
        let rows = value.first_chunk().map_or(0, |&rows| u64::from_le_bytes(rows));
        Self { end, rows, totals: Totals::from_bytes(&value[8..], Self::scope(end)) }
    }

    /// The first that ends at `end` or later.
    fn first_from(state: &mut KeyState, end: i64) -> Result<Option<Self>> {
        Ok(state.next(&Self::key(end), 1)?.map(|(key, value)| Self::read(read_time(&key[1..]), value)))
    }
}

fn lower_to(state: &mut KeyState, word: usize, end: i64) {
    state.set_time(word, Some(state.time(word).map_or(end, |known| known.min(end))));
}

impl CorrectedWindows {
    pub fn new(plan: WindowAggregate, lateness_ms: i64, input_updates: bool) -> Self {
        let usage = if input_updates { Usage::Retracting } else { Usage::Adding };
        Self { accumulators: Accumulators::new(&plan.aggregates, &plan.input, usage), plan, lateness_ms }
    }

    /// A window with no rows has no result.
    fn write_result(
        &self,
        state: &mut KeyState,
        window: &Window,
        key: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if window.rows > 0 {
            out.extend_from_slice(key);
            self.accumulators.write_results(state, &window.totals, None, out)?;
            self.plan.write_bounds(window.end, out);
        }
        Ok(())
    }

    fn open(&self, state: &mut KeyState, end: i64) -> Result<Window> {
        let held = state.get(&Window::key(end))?.map(|value| Window::read(end, value));
        Ok(held.unwrap_or_else(|| Window {
            end,
            rows: 0,
            totals: self.accumulators.empty(Window::scope(end)),
        }))
    }

    fn remove(&self, state: &mut KeyState, window: &Window) -> Result<()> {
        self.accumulators.discard(state, &window.totals)?;
        state.delete(&Window::key(window.end))
    }

    /// Adds the row in hand to the window, or takes it back.
    fn change(
        &self,
        state: &mut KeyState,
        window: &mut Window,
        (arguments, row): (&Arguments, usize),
        context: &KeyContext,
    ) -> Result<()> {
        let Window { rows, totals, .. } = window;
        if context.change.adds() {
            *rows += 1;
            self.accumulators.add(state, totals, Row::In(arguments, row), context.position, Class::All)?;
        } else if *rows > 0 {
            *rows -= 1;
            self.accumulators.take_back(state, totals, (arguments, row), context.position)?;
        }
        if window.rows == 0 {
            return self.remove(state, window);
        }
        state.put(&Window::key(window.end), &[&window.rows.to_le_bytes(), window.totals.bytes()])
    }

    /// The same for a window that has been given. The result between the two halves of an update is not shown.
    fn change_given(
        &self,
        state: &mut KeyState,
        window: &mut Window,
        (input, row): (&WindowInput, usize),
        context: &mut KeyContext,
    ) -> Result<()> {
        let other_half = if context.change.adds() { row.wrapping_sub(1) } else { row + 1 };
        let is_paired = context.is_paired && input.times[other_half] == input.times[row];
        let given = ShortKey::new(GIVEN).time(window.end);
        context.with_buffers(|context, old, new| {
            if is_paired && context.change.adds() {
                old.extend_from_slice(state.get(&given)?.unwrap_or_default());
                state.delete(&given)?;
            } else {
                self.write_result(state, window, context.key, old)?;
            }
            self.change(state, window, (&input.arguments, row), context)?;
            if is_paired && !context.change.adds() {
                return state.put(&given, &[old]);
            }
            self.write_result(state, window, context.key, new).map(|()| correct(context, old, new))
        })
    }

    fn forgetting_ms(&self, end: i64) -> i64 {
        self.plan.zone.passing_ms(end) + self.lateness_ms
    }
}

impl Logic for CorrectedWindows {
    type Input = WindowInput;

    const NAME: &str = "corrected-window";

    fn words(&self) -> usize {
        NEXT_END + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<WindowInput> {
        self.plan.prepare(rows, &self.accumulators)
    }

    fn on_row(
        &mut self,
        input: &WindowInput,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (windows, time) = (self.plan.windows, input.wall_times[row]);
        let (first_end, last_end) = (windows.first_end(time), windows.last_end(time));
        let open_end = self.plan.next_end(context.watermark_ms);
        let from_end = match context.take_resumed() {
            Some((_, end)) => end.cast_signed(),
            None if first_end >= open_end => first_end,
            None => {
                let held_end = self.plan.next_end(context.watermark_ms.saturating_sub(self.lateness_ms));
                if first_end < held_end && first_end <= last_end {
                    context.set_late(self.plan.why_late(input.times[row], last_end, held_end));
                }
                first_end.max(held_end)
            }
        };
        for end in (from_end..=last_end).step_by(windows.step() as usize) {
            if end < open_end && context.pauses() {
                context.resume_at(&[], end.cast_unsigned());
                break;
            }
            let mut window = self.open(state, end)?;
            if window.rows == 0 {
                lower_to(state, FIRST_END, end);
            }
            if end < open_end {
                self.change_given(state, &mut window, (input, row), context)?;
            } else {
                lower_to(state, NEXT_END, end);
                self.change(state, &mut window, (&input.arguments, row), context)?;
            }
        }
        Ok(())
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        let forgetting_ms = self.forgetting_ms(state.time(FIRST_END)?);
        Some(
            state
                .time(NEXT_END)
                .map_or(forgetting_ms, |end| self.plan.zone.passing_ms(end).min(forgetting_ms)),
        )
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let is_over = |end: i64| self.plan.zone.passing_ms(end) <= time_ms;
        while let Some(end) = state.time(NEXT_END).filter(|&end| is_over(end)) {
            let window = Window::first_from(state, end)?;
            state.set_time(NEXT_END, window.as_ref().map(|window| window.end));
            let Some(window) = window.filter(|window| is_over(window.end)) else { break };
            if context.pauses() {
                return Ok(());
            }
            self.write_result(state, &window, context.key, context.emit(Change::Insert, &[]))?;
            let next = Window::first_from(state, window.end + 1)?;
            state.set_time(NEXT_END, next.map(|next| next.end));
        }
        while let Some(end) = state.time(FIRST_END).filter(|&end| self.forgetting_ms(end) <= time_ms) {
            match Window::first_from(state, end)? {
                Some(window) if self.forgetting_ms(window.end) <= time_ms => self.remove(state, &window)?,
                first => state.set_time(FIRST_END, first.map(|first| first.end)),
            }
        }
        Ok(())
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }
}
