//! Aggregates without a window, whose results are updated as rows come.

use arrow::datatypes::Schema;
use plimsoll_time::END_OF_TIME;

use super::aggregate::{Accumulators, Aggregate, Arguments, Usage};
use super::keyed::{KeyContext, Logic};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::store::{KeyState, LikelyState};

/// A key's words are its count of rows, its totals, and unless it is given only at the end, when it is due. Its
/// value is the results that were last given, after a byte that says that there are some.
pub(crate) const ROWS: usize = 0;
pub(crate) const TOTALS: usize = 1;

/// When a key's changed result is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    EachRow,
    /// When the watermark next reaches a multiple of this many milliseconds.
    Every(i64),
    /// When the input ends, so nothing is ever taken back.
    AtEnd,
}

/// Gives the keys, and then the aggregates.
#[derive(Clone)]
pub struct GroupAggregate {
    pub(crate) accumulators: Accumulators,
    pub(crate) pace: Pace,
}

impl GroupAggregate {
    pub fn new(aggregates: &[Aggregate], input: &Schema, input_updates: bool, pace: Pace) -> Self {
        let usage = if input_updates { Usage::Retracting } else { Usage::Adding };
        Self { accumulators: Accumulators::new(aggregates, input, usage), pace }
    }

    #[inline]
    pub(crate) fn due_word(&self) -> usize {
        TOTALS + self.accumulators.words
    }

    /// Emits what has changed since the results were last given.
    #[inline]
    fn show(&self, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let key = context.key;
        if state.words()[ROWS] == 0 {
            state
                .value()
                .split_first()
                .into_iter()
                .for_each(|(_, shown)| _ = context.emit(Change::Delete, &[key, shown]));
            return state.clear();
        }
        context.with_buffers(|context, results, _| {
            self.accumulators.write_from_state(state, TOTALS, results)?;
            match state.value().split_first() {
                Some((_, shown)) if shown == results => return Ok(()),
                Some((_, shown)) => {
                    if context.wants_replaced() {
                        context.emit(Change::Before, &[key, shown]);
                    }
                    context.emit(Change::After, &[key, results]);
                }
                None => _ = context.emit(Change::Insert, &[key, results]),
            }
            state.set_value(&[&[1], results])
        })
    }
}

impl Logic for GroupAggregate {
    type Input = Arguments;

    const NAME: &str = "group";

    fn words(&self) -> usize {
        self.due_word() + usize::from(self.pace != Pace::AtEnd)
    }

    fn prepare(&self, rows: &Rows) -> Result<Arguments> {
        self.accumulators.arguments(&rows.batch)
    }

    fn depth(&self) -> usize {
        if self.accumulators.is_flat() { usize::from(self.pace != Pace::AtEnd) } else { 2 }
    }

    #[inline]
    fn warm(&self, arguments: &Arguments, row: usize, state: LikelyState, depth: usize) {
        state.warm_tail();
        self.accumulators.warm(state, TOTALS, (arguments, row), depth);
    }

    #[inline(always)]
    fn on_row(
        &mut self,
        arguments: &Arguments,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (adds, words) = (context.change.adds(), state.words_mut());
        if words[ROWS] == 0 {
            if !adds {
                // The row that it takes back has been forgotten.
                return Ok(());
            }
            words[TOTALS..self.due_word()].fill(0);
            words[ROWS] = 1;
            if !context.keys_expire() {
                self.accumulators.use_sets(state, TOTALS);
            }
        } else {
            words[ROWS] = if adds { words[ROWS] + 1 } else { words[ROWS] - 1 };
        }
        self.accumulators.change(state, (TOTALS, 0), (arguments, row), context.position, adds)?;
        if !adds && state.words()[ROWS] == 0 {
            // With a time to live, the rows that were taken back need not be those that were added.
            self.accumulators.discard(state, &self.accumulators.empty(0))?;
        }
        match self.pace {
            Pace::EachRow => return self.show(state, context),
            Pace::Every(ms) if state.time(self.due_word()).is_none() => {
                let due_ms = context.watermark_ms.saturating_add(ms - context.watermark_ms.rem_euclid(ms));
                state.set_time(self.due_word(), Some(due_ms));
            }
            Pace::Every(_) | Pace::AtEnd => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        match self.pace {
            Pace::AtEnd => (state.words()[ROWS] > 0).then_some(END_OF_TIME),
            _ => state.time(self.due_word()),
        }
    }

    fn on_timer(&mut self, _time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        if self.pace == Pace::AtEnd {
            return self.accumulators.write_from_state(
                state,
                TOTALS,
                context.emit(Change::Insert, &[context.key]),
            );
        }
        state.set_time(self.due_word(), None);
        self.show(state, context)
    }

    #[inline]
    fn is_spent(&self, state: &KeyState) -> bool {
        state.words()[ROWS] == 0
    }

    fn answer_to_nothing(&self) -> Result<Option<Vec<u8>>> {
        let mut results = Vec::new();
        self.accumulators.write_from_words(&self.accumulators.empty(0).words, &mut results)?;
        Ok(Some(results))
    }

    fn lead_in_silence_ms(&self) -> i64 {
        if let Pace::Every(ms) = self.pace { ms } else { 0 }
    }
}
