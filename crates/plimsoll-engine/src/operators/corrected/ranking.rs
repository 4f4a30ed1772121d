//! The ranking of a window: given whole at the window's end, and after that as changes.

use arrow::buffer::ScalarBuffer;

use crate::error::Result;
use crate::flow::Rows;
use crate::operators::keyed::{KeyContext, Logic};
use crate::operators::rank::{self, Release, TopN};
use crate::store::KeyState;

/// A key's words after those of the ranking: the end of its window until that has been given, and when it is forgotten.
const END: usize = 0;
const FORGOTTEN: usize = 1;

#[derive(Clone)]
pub struct CorrectedRanking {
    /// These two hold the same state, and differ in whether they announce what changes.
    silent: TopN,
    announcing: TopN,
    end_column: usize,
    lateness_ms: i64,
}

pub struct Input {
    ranked: rank::Input,
    ends_ms: ScalarBuffer<i64>,
}

impl CorrectedRanking {
    pub fn new(ranking: TopN, end_column: usize, lateness_ms: i64) -> Self {
        let [silent, announcing] =
            [Release::AtEnd, Release::EachRow].map(|release| TopN { release, ..ranking.clone() });
        Self { silent, announcing, end_column, lateness_ms }
    }

    fn word(&self, own: usize) -> usize {
        self.silent.words() + own
    }
}

impl Logic for CorrectedRanking {
    type Input = Input;

    const NAME: &str = "corrected-top";

    fn words(&self) -> usize {
        self.word(FORGOTTEN) + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        Ok(Input { ranked: self.silent.prepare(rows)?, ends_ms: rows.times(self.end_column).clone() })
    }

    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let end_ms = input.ends_ms[row];
        if end_ms + self.lateness_ms <= context.watermark_ms {
            context.set_late(rank::window_closed(end_ms));
            return Ok(());
        }
        state.set_time(self.word(FORGOTTEN), Some(end_ms + self.lateness_ms));
        if end_ms <= context.watermark_ms {
            return self.announcing.on_row(&input.ranked, row, state, context);
        }
        state.set_time(self.word(END), Some(end_ms));
        self.silent.on_row(&input.ranked, row, state, context)
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state.time(self.word(END)).or(state.time(self.word(FORGOTTEN)))
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        if state.time(self.word(END)).is_some() {
            self.silent.give(state, context)?;
            if context.is_paused() {
                return Ok(());
            }
            state.set_time(self.word(END), None);
        }
        if self.due_ms(state).is_some_and(|due_ms| due_ms <= time_ms) { state.clear() } else { Ok(()) }
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }
}
