//! Overlapping windows for which each key slides a frame along its panes: those that have many panes, hold many
//! values, or close by the key's own time.

use super::{WindowAggregate, WindowInput, Windows};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::operators::aggregate::{Accumulators, Row, Sliding, Usage};
use crate::operators::keyed::{KeyContext, Logic};
use crate::store::KeyState;

/// A key's words: the last number given to a row, and the end of its next window. The frame's follow.
const ARRIVALS: usize = 0;
const NEXT_END: usize = 1;

#[derive(Clone)]
pub struct Overlapping {
    plan: WindowAggregate,
    pub(crate) sliding: Sliding,
}

impl Overlapping {
    pub fn new(plan: WindowAggregate) -> Self {
        let is_bounded = matches!(plan.windows, Windows::Hop { .. });
        let accumulators = Accumulators::new(
            &plan.aggregates,
            &plan.input,
            if is_bounded { Usage::Sliding } else { Usage::Adding },
        );
        Self { plan, sliding: Sliding { accumulators, first_word: NEXT_END + 1, is_bounded } }
    }

    /// The key has rows in this pane, and no window before `open_end` is open.
    pub(crate) fn note_pane(&self, state: &mut KeyState, pane: i64, open_end: i64) {
        let end = self.plan.windows.first_end(pane).max(open_end);
        state.set_time(NEXT_END, Some(state.time(NEXT_END).map_or(end, |next_end| next_end.min(end))));
    }
}

impl Logic for Overlapping {
    type Input = WindowInput;

    const NAME: &str = "window";

    fn words(&self) -> usize {
        self.sliding.first_word + self.sliding.words()
    }

    fn prepare(&self, rows: &Rows) -> Result<WindowInput> {
        self.plan.prepare(rows, &self.sliding.accumulators)
    }

    fn on_row(
        &mut self,
        input: &WindowInput,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (windows, open_end) = (self.plan.windows, self.plan.next_end(context.watermark_ms));
        let pane = windows.pane(input.wall_times[row]).start;
        let (first_end, last_end) = (windows.first_end(pane), windows.last_end(pane));
        if first_end < open_end && first_end <= last_end {
            context.set_late(self.plan.why_late(input.times[row], last_end, open_end));
        }
        if last_end < open_end.max(first_end) {
            return Ok(());
        }
        self.note_pane(state, pane, open_end);
        let number = state.count_up(ARRIVALS, context.position);
        self.sliding.add(state, pane, Row::In(&input.arguments, row), number)
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state.time(NEXT_END).map(|end| self.plan.zone.passing_ms(end))
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let (windows, zone) = (self.plan.windows, self.plan.zone);
        while let Some(end) =
            state.time(NEXT_END).filter(|&end| zone.passing_ms(end) <= time_ms && !context.pauses())
        {
            self.sliding.extend(state, end)?;
            // State can come from a checkpoint that did not say which windows had closed.
            if zone.passing_ms(end) > context.previous_ms {
                let out = context.emit(Change::Insert, &[context.key]);
                self.sliding.write_results(state, out)?;
                self.plan.write_bounds(end, out);
            }
            let following = end + windows.step();
            let keeps_all = windows.start(following) == windows.start(end);
            match windows {
                Windows::Hop { .. } => self.sliding.shrink(state, windows.start(following))?,
                Windows::Cumulate { .. } if keeps_all => {}
                Windows::Cumulate { .. } => self.sliding.restart(state)?,
            }
            let next_with_rows =
                self.sliding.first_place(state).map(|pane| windows.first_end(pane).max(following));
            state.set_time(NEXT_END, if keeps_all { Some(following) } else { next_with_rows });
        }
        Ok(())
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }
}
