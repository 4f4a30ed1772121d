//! Aggregates without a window, whose results are updated as rows come.

use arrow::datatypes::Schema;
use plimsoll_time::END_OF_TIME;
use serde::{Deserialize, Serialize};

use super::aggregate::{Accumulators, Aggregate, Argument, Totals};
use super::keyed::{Logic, Turn};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{prefetch, word_bytes};

/// When a key's changed result is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    EachRow,
    /// When the watermark next reaches a multiple of this many milliseconds.
    Every(i64),
    /// When the input ends, so nothing is ever taken back.
    AtEnd,
}

/// Its output is the keys, and then the aggregates.
pub struct GroupAggregate {
    accumulators: Accumulators,
    pace: Pace,
}

impl GroupAggregate {
    pub fn new(aggregates: &[Aggregate], input: &Schema, input_updates: bool, pace: Pace) -> Self {
        Self { accumulators: Accumulators::new(aggregates, input, input_updates), pace }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Group {
    rows: u64,
    totals: Totals,
    /// The results that were last given.
    shown: Option<Vec<u8>>,
    due_ms: Option<i64>,
}

impl Logic for GroupAggregate {
    type State = Group;
    type Input = Vec<Argument>;

    const NAME: &str = "group";
    const DEPTH: usize = 2;

    fn prepare(&self, rows: &Rows) -> Result<Self::Input> {
        self.accumulators.arguments(&rows.batch)
    }

    #[inline]
    fn warm(&self, arguments: &Self::Input, row: usize, group: &Group, depth: usize) {
        self.accumulators.warm(group.totals.cells(), arguments, row, depth);
        if let (0, Some(shown)) = (depth, &group.shown) {
            [shown.first(), shown.get(64), shown.last()].into_iter().for_each(prefetch);
        }
    }

    #[inline]
    fn on_row(&self, arguments: &Self::Input, row: usize, group: &mut Group, turn: &mut Turn) -> Result<()> {
        match (turn.change.adds(), group.rows) {
            // The row that it takes back has been forgotten.
            (false, 0) => return Ok(()),
            (false, _) => {
                group.rows -= 1;
                self.accumulators.retract(group.totals.cells_mut(), arguments, row);
            }
            (true, rows) => {
                if rows == 0 {
                    group.totals = self.accumulators.empty();
                }
                group.rows += 1;
                self.accumulators.update(group.totals.cells_mut(), arguments, row, turn.position);
            }
        }
        group.due_ms.get_or_insert_with(|| match self.pace {
            Pace::EachRow => i64::MIN,
            Pace::Every(ms) => turn.watermark_ms.saturating_add(ms - turn.watermark_ms.rem_euclid(ms)),
            Pace::AtEnd => END_OF_TIME,
        });
        Ok(())
    }

    /// A single group has its sets of distinct values.
    fn has_large_keys(&self) -> bool {
        self.accumulators.boxes > 0
    }

    fn due_ms(&self, group: &Group) -> Option<i64> {
        group.due_ms
    }

    fn on_timer(&self, _time_ms: i64, group: &mut Group, turn: &mut Turn) -> Result<()> {
        let (key, mut results) = (turn.key, std::mem::take(turn.scratch()));
        results.clear();
        if group.rows == 0 {
            if let Some(shown) = group.shown.take() {
                turn.emit(Change::Delete, &[key, &shown]);
            }
        } else {
            self.accumulators.write_results(group.totals.cells(), &mut results);
            match &mut group.shown {
                Some(shown) if *shown == results => {}
                Some(shown) => {
                    if turn.wants_replaced() {
                        turn.emit(Change::Before, &[key, shown]);
                    }
                    turn.emit(Change::After, &[key, &results]);
                    shown.clone_from(&results);
                }
                None => _ = turn.emit(Change::Insert, &[key, group.shown.insert(results.clone())]),
            }
        }
        (*turn.scratch(), group.due_ms) = (results, None);
        Ok(())
    }

    fn is_spent(&self, group: &Group) -> bool {
        group.rows == 0
    }

    /// Carries are the last of the results.
    fn upgrade(&self, group: &mut Group) {
        self.accumulators.upgrade(&mut group.totals);
        group
            .shown
            .iter_mut()
            .for_each(|shown| shown.extend(word_bytes(0).repeat(self.accumulators.carries())));
    }

    fn answer_to_nothing(&self) -> Option<Vec<u8>> {
        let mut results = Vec::new();
        self.accumulators.write_results(self.accumulators.empty().cells(), &mut results);
        Some(results)
    }

    fn lead_in_silence_ms(&self) -> i64 {
        if let Pace::Every(ms) = self.pace { ms } else { 0 }
    }
}
