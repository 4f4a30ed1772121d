//! `MATCH_RECOGNIZE`: finds a pattern among the rows of each key, in event-time order.
//!
//! As on Flink, a greedy variable keeps every row that it can and never gives one back. Of the matches
//! that start at one row the first to end is taken, once no match that starts earlier can still come.

pub(crate) mod matcher;
mod terms;

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;

use self::matcher::Matcher;
pub use self::terms::{Navigation, Scope, Terms};
use super::Expression;
use super::aggregate::{Accumulators, Arguments, Usage};
use super::keyed::{KeyContext, Logic, behind};
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::{Direction, Keys, MapKey, ShortKey, put_field};
use crate::store::KeyState;

/// A key's words: how many rows have come, the time of the first that waits, and when its matcher is next due.
/// Its value is the matcher, unless that has no runs.
const ARRIVALS: usize = 0;
const FIRST_WAITING: usize = 1;
const MATCHER_DUE: usize = 2;
/// Its cells of waiting rows, by time, tiebreak and arrival.
const WAITING: u8 = 0;

pub struct PatternVariable {
    pub name: String,
    pub least: u32,
    pub most: Option<u32>,
    pub is_greedy: bool,
    /// A boolean column with the part of its definition that needs only the row in hand.
    pub own_condition: Option<usize>,
    /// The rest, over its terms.
    pub condition: Option<(Terms, Arc<dyn Expression>)>,
}

/// Where the next match may start. The numbers are variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(usize),
    ToLast(usize),
}

/// Gives the keys, and then the terms of the measures.
pub struct Pattern {
    /// With none, rows are taken as they arrive.
    pub time: Option<usize>,
    pub then_by: Vec<(usize, Direction)>,
    /// The columns that terms read from earlier rows.
    pub held: Vec<usize>,
    pub variables: Vec<PatternVariable>,
    pub scopes: Vec<Scope>,
    pub measures: Terms,
    pub skip: Skip,
    /// A match is shorter than this.
    pub within_ms: Option<i64>,
    /// For one key.
    pub max_partial_matches: usize,
}

impl Pattern {
    pub fn logic(self, input: &Schema) -> Recognizer {
        let accumulators = self
            .scopes
            .iter()
            .map(|scope| Accumulators::new(&scope.aggregates, input, Usage::Adding))
            .collect();
        Recognizer { pattern: Arc::new(self), accumulators }
    }
}

/// A row is held as fields: a bit for each variable whose own condition it passes, its held columns, and its
/// arguments for each scope.
#[derive(Clone)]
pub struct Recognizer {
    pattern: Arc<Pattern>,
    /// One for each scope.
    pub(crate) accumulators: Vec<Accumulators>,
}

pub struct Input {
    times: Option<ScalarBuffer<i64>>,
    tiebreaks: Keys,
    own_conditions: Vec<Option<BooleanArray>>,
    held: Vec<Keys>,
    arguments: Vec<Arguments>,
}

impl Recognizer {
    pub(crate) fn hold(state: &mut KeyState, time_ms: i64, tiebreak: &[u8], row: &[u8]) -> Result<()> {
        let key = MapKey::of([
            &ShortKey::new(WAITING).time(time_ms),
            tiebreak,
            &ShortKey::default().number(state.count_up(ARRIVALS, 0)),
        ]);
        state.set_time(
            FIRST_WAITING,
            Some(state.time(FIRST_WAITING).map_or(time_ms, |first_ms| first_ms.min(time_ms))),
        );
        state.put(&key, &[row])
    }

    pub(crate) fn store(&self, matcher: &Matcher, state: &mut KeyState, buffer: &mut Vec<u8>) -> Result<()> {
        state.set_time(MATCHER_DUE, matcher.due_ms(&self.pattern));
        buffer.clear();
        if !matcher.is_idle() {
            *buffer = postcard::to_extend(matcher, std::mem::take(buffer))?;
        }
        state.set_value(&[buffer])
    }
}

fn matcher_of(state: &KeyState) -> Result<Matcher> {
    Ok(if state.value().is_empty() { Matcher::default() } else { postcard::from_bytes(state.value())? })
}

impl Logic for Recognizer {
    type Input = Input;

    const NAME: &str = "match";

    fn words(&self) -> usize {
        MATCHER_DUE + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        let (pattern, columns, len) = (&self.pattern, rows.batch.columns(), rows.len());
        let own = |variable: &PatternVariable| {
            variable.own_condition.map(|column| columns[column].as_boolean().clone())
        };
        Ok(Input {
            times: pattern.time.map(|column| rows.times(column).clone()),
            tiebreaks: Keys::in_order(&rows.batch, &pattern.then_by)?,
            own_conditions: pattern.variables.iter().map(own).collect(),
            held: pattern
                .held
                .iter()
                .map(|&column| Keys::pack(&columns[column..=column], len))
                .collect::<Result<_>>()?,
            arguments: self
                .accumulators
                .iter()
                .map(|scope| scope.arguments(&rows.batch))
                .collect::<Result<_>>()?,
        })
    }

    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let time_ms = input.times.as_ref().map(|times| times[row]);
        if let Some(time_ms) = time_ms.filter(|&time_ms| time_ms < context.watermark_ms) {
            context.set_late(behind(time_ms, context.watermark_ms));
            return Ok(());
        }
        let passes =
            |own: &Option<BooleanArray>| own.as_ref().is_none_or(|own| own.is_valid(row) && own.value(row));
        let passes =
            input.own_conditions.iter().rev().fold(0, |bits, own| bits << 1 | u64::from(passes(own)));
        context.with_buffers(|context, fields, spare| {
            put_field(fields, &[&passes.to_le_bytes()]);
            input.held.iter().for_each(|values| put_field(fields, &[values.get(row)]));
            for (scope, arguments) in self.accumulators.iter().zip(&input.arguments) {
                spare.clear();
                scope.write_row(arguments, row, spare);
                put_field(fields, &[spare]);
            }
            let Some(time_ms) = time_ms else {
                let mut matcher = matcher_of(state)?;
                matcher.take(self, 0, fields, state, context)?;
                return self.store(&matcher, state, spare);
            };
            Self::hold(state, time_ms, input.tiebreaks.get(row), fields)
        })
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        [state.time(FIRST_WAITING).map(|time_ms| time_ms + 1), state.time(MATCHER_DUE)]
            .into_iter()
            .flatten()
            .min()
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let mut matcher = matcher_of(state)?;
        context.with_buffers(|context, row, _| {
            while let Some(row_ms) =
                state.time(FIRST_WAITING).filter(|&row_ms| row_ms < time_ms && !context.pauses())
            {
                let next_ms = state.pop_first_timed(WAITING, |held| held.clone_into(row))?;
                state.set_time(FIRST_WAITING, next_ms);
                matcher.expire(self, row_ms, state, context)?;
                matcher.take(self, row_ms, row, state, context)?;
            }
            if !context.is_paused() {
                matcher.expire(self, time_ms, state, context)?;
            }
            self.store(&matcher, state, row)
        })
    }

    fn only_forgets(&self, state: &KeyState) -> bool {
        state.time(FIRST_WAITING).is_none()
            && matcher_of(state).is_ok_and(|matcher| matcher.complete.is_empty())
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        state.value().is_empty()
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }

    /// A match can be held back by an earlier one that is still partial.
    fn lag_ms(&self) -> i64 {
        self.pattern.within_ms.unwrap_or(0)
    }
}
