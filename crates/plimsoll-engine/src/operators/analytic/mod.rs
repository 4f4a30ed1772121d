//! Window functions in any order and over any frame: numbers, neighbours' values and aggregates.
//!
//! A key's rows are cells in their order, and a [`Walk`] goes along them and works out their results. It does so
//! once, or as the watermark passes them, or after each change over the rows that the change can reach.

mod updates;
mod walk;

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Int64Type, Schema};
use plimsoll_time::END_OF_TIME;

use self::walk::{Numbers, Step, Walk};
use super::aggregate::{Accumulators, Aggregate, Arguments, Sliding, Usage};
use super::keyed::{KeyContext, Logic, RowList, behind};
use super::rank::window_closed;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{Direction, Keys, MapKey, put_field, read_word, take_field, word_bytes};
use crate::store::KeyState;

/// A key's words: how many rows have come, are held, and were left by the last pruning; and when it is due.
const ARRIVALS: usize = 0;
const HELD: usize = 1;
const PRUNED_TO: usize = 2;
const DUE: usize = 3;
/// Its cells: the rows, by their order and their arrival; and under the same keys, the results that were given.
const ROW: u8 = 0;
const GIVEN: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
    /// The rows that the key has in all.
    Count,
}

/// What the bounds of a frame count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameUnit {
    Rows,
    /// Runs of rows that tie in the order.
    Peers,
    /// This column of `Int64`, which rises with the order, has no NULL, and is far from the ends of its range.
    Value(usize),
}

/// From a row's own place. With no bound, the frame reaches the key's first or last row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameBounds {
    pub unit: FrameUnit,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

/// When results are given. The numbers are columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// As changes, after each row.
    EachRow,
    AtEnd,
    /// When the watermark reaches this end of a window, which is part of the key.
    WindowEnd(usize),
    /// The order starts with this event time. A row leaves once the watermark has passed all that it looks at.
    /// The frame may end after the row only by a count of rows.
    Time(usize),
}

/// The results are the numbers, the neighbours' values, and the aggregates.
#[derive(Debug, Clone)]
pub struct AnalyticFunctions {
    pub order: Vec<(usize, Direction)>,
    pub numbers: Vec<Numbering>,
    /// Each a column, and how many rows ahead.
    pub neighbours: Vec<(usize, i64)>,
    pub frame: FrameBounds,
    pub aggregates: Vec<Aggregate>,
    /// Rows whose number is higher are not given. There are then no neighbours and no aggregates.
    pub limit: Option<(Numbering, u64)>,
}

impl AnalyticFunctions {
    /// Whether a row's results depend on rows that come strictly after it.
    pub fn look_ahead(&self) -> bool {
        self.numbers.contains(&Numbering::Count)
            || self.neighbours.iter().any(|&(_, ahead)| ahead > 0)
            || (!self.aggregates.is_empty() && self.frame.end.is_none_or(|end| end > 0))
    }
}

/// Gives the first `columns` of its input, and then the results.
///
/// A row's cell is a field of its values, a field with one for each neighbour, its place, and its arguments.
#[derive(Clone)]
pub struct Analytic {
    columns: usize,
    functions: AnalyticFunctions,
    sliding: Sliding,
    input_updates: bool,
    trigger: Trigger,
}

pub struct Input {
    orders: Keys,
    values: Keys,
    neighbours: Vec<Keys>,
    places: Option<ScalarBuffer<i64>>,
    times: Option<ScalarBuffer<i64>>,
    arguments: Arguments,
}

/// What a row's key says of its order. Rows that tie have the same.
fn order_of(key: &[u8]) -> &[u8] {
    key.get(..key.len().saturating_sub(8)).unwrap_or_default()
}

impl Analytic {
    pub fn new(
        input: &Schema,
        columns: usize,
        functions: AnalyticFunctions,
        input_updates: bool,
        trigger: Trigger,
    ) -> Self {
        let is_bounded = functions.frame.start.is_some();
        let usage = if is_bounded { Usage::Sliding } else { Usage::Adding };
        let accumulators = Accumulators::new(&functions.aggregates, input, usage);
        let sliding = Sliding { accumulators, first_word: DUE + 1, is_bounded };
        Self { columns, functions, sliding, input_updates, trigger }
    }

    fn has_aggregates(&self) -> bool {
        !self.functions.aggregates.is_empty()
    }

    fn list(&self) -> RowList {
        RowList { is_retracted: self.input_updates, header_bytes: 0 }
    }

    fn is_within_limit(&self, numbers: Numbers) -> bool {
        self.functions.limit.is_none_or(|(numbering, most)| numbers[numbering as usize] <= most)
    }

    /// Notes when the key is due. False means that the row is late.
    fn admit(&self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> bool {
        let due_ms = match self.trigger {
            Trigger::EachRow => return true,
            Trigger::AtEnd => END_OF_TIME,
            Trigger::WindowEnd(_) if time_ms > context.watermark_ms => time_ms,
            Trigger::Time(_) if time_ms >= context.watermark_ms => time_ms + 1,
            Trigger::WindowEnd(_) => {
                context.set_late(window_closed(time_ms));
                return false;
            }
            Trigger::Time(_) => {
                context.set_late(behind(time_ms, context.watermark_ms));
                return false;
            }
        };
        state.set_time(DUE, Some(state.time(DUE).map_or(due_ms, |known_ms| known_ms.min(due_ms))));
        true
    }

    /// Adds the row, or takes it out, and returns its key. There is none if it has been forgotten.
    fn change(&self, state: &mut KeyState, order: &[u8], cell: &[u8], adds: bool) -> Result<Option<MapKey>> {
        let prefix = MapKey::of([&[ROW], order]);
        if adds {
            let key = MapKey::of([&prefix, &state.count_up(ARRIVALS, 0).to_be_bytes()]);
            state.count_up(HELD, 0);
            return self.list().add(state, &key, prefix.len(), &[], cell).map(|()| Some(key));
        }
        let Some(key) = self.list().find(state, &prefix, cell)? else { return Ok(None) };
        state.words_mut()[HELD] -= 1;
        self.list().remove(state, &key, cell).map(|()| Some(key))
    }

    /// Drops the rows past the limit, which only further rows could follow, each time that their number doubles.
    fn prune(&self, state: &mut KeyState) -> Result<()> {
        let can_prune = !self.input_updates && !matches!(self.trigger, Trigger::Time(_));
        if !can_prune
            || self.functions.limit.is_none()
            || state.words()[HELD] < 2 * state.words()[PRUNED_TO] + 8
        {
            return Ok(());
        }
        let (mut numbers, mut last) = (Numbers::default(), MapKey::default());
        state.scan(&[ROW], 1, |key, _| {
            let next = walk::numbers_after(numbers, &last, key);
            self.is_within_limit(next) && {
                (numbers, last) = (next, key.into());
                true
            }
        })?;
        (state.words_mut()[HELD], state.words_mut()[PRUNED_TO]) = (numbers[0], numbers[0]);
        state.drain(&walk::after(&last), 1, |_, _| true)
    }
}

impl Logic for Analytic {
    type Input = Input;

    const NAME: &str = "analytic";

    fn words(&self) -> usize {
        DUE + 1 + if self.has_aggregates() { self.sliding.words() } else { 0 }
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        let (columns, len) = (rows.batch.columns(), rows.len());
        let neighbours = self.functions.neighbours.iter().map(|&(at, _)| Keys::pack(&columns[at..=at], len));
        Ok(Input {
            orders: Keys::in_order(&rows.batch, &self.functions.order)?,
            values: Keys::pack(&columns[..self.columns], len)?,
            neighbours: neighbours.collect::<Result<_>>()?,
            places: match self.functions.frame.unit {
                FrameUnit::Value(column) => {
                    Some(columns[column].as_primitive::<Int64Type>().values().clone())
                }
                FrameUnit::Rows | FrameUnit::Peers => None,
            },
            times: match self.trigger {
                Trigger::WindowEnd(column) | Trigger::Time(column) => Some(rows.times(column).clone()),
                Trigger::EachRow | Trigger::AtEnd => None,
            },
            arguments: self.sliding.accumulators.arguments(&rows.batch)?,
        })
    }

    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        if let Some((changed, passed)) = context.take_resumed() {
            return self.give_updates(state, Walk::load(self, state), &changed, passed, context);
        }
        if !self.admit(input.times.as_ref().map_or(0, |times| times[row]), state, context) {
            return Ok(());
        }
        let changed = context.with_buffers(|context, cell, neighbours| {
            input.neighbours.iter().for_each(|values| put_field(neighbours, &[values.get(row)]));
            [input.values.get(row), neighbours].into_iter().for_each(|field| put_field(cell, &[field]));
            cell.extend(input.places.iter().flat_map(|places| places[row].to_le_bytes()));
            if self.has_aggregates() {
                self.sliding.accumulators.write_row(&input.arguments, row, cell);
            }
            self.change(state, input.orders.get(row), cell, context.change.adds())
        })?;
        match changed.filter(|_| self.trigger == Trigger::EachRow) {
            Some(changed) => self.update(state, &changed, input.values.get(row), context),
            None => self.prune(state),
        }
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state.time(DUE)
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        let is_last = time_ms == END_OF_TIME || !matches!(self.trigger, Trigger::Time(_));
        let horizon = (!is_last).then(|| MapKey::of([&[ROW], &word_bytes(time_ms)]));
        let mut walk = Walk::load(self, state);
        let is_waiting = context.with_buffers(|context, cell, results| {
            while !context.pauses() {
                match walk.step(self, state, horizon.as_deref(), cell, results)? {
                    Step::Row if self.is_within_limit(walk.numbers) => {
                        context.emit(Change::Insert, &[take_field(&mut &cell[..]), results]);
                    }
                    Step::Row => {}
                    Step::Waiting => return Ok(true),
                    Step::End => break,
                }
            }
            Ok::<_, crate::Error>(false)
        })?;
        match horizon {
            _ if context.is_paused() => walk.save(state),
            None => state.clear(),
            Some(horizon) => {
                let next_ms = state.next(&horizon, 1)?.map(|(key, _)| read_word(&key[1..]) + 1);
                state.set_time(DUE, next_ms.or(is_waiting.then_some(END_OF_TIME)));
                let needed = walk.first_needed(self);
                state.drain(&[ROW], 1, |key, _| *key < **needed)?;
                walk.save(state)
            }
        }
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        state.words()[HELD] == 0
    }
}
