//! Aggregates over windows of event time.
//!
//! A row updates one *pane*, however many windows it is in. A window closes when the watermark reaches its end.
//! If it has few panes, they are then merged. Otherwise each key slides a frame along its own.

mod assign;
mod front;
mod grid;
mod merged;
pub(crate) mod overlapping;
mod panes;
mod tumbling;

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use plimsoll_time::NO_WATERMARK;

pub use self::assign::AssignWindows;
pub use self::grid::Windows;
use self::overlapping::Overlapping;
use self::panes::Panes;
pub(crate) use self::panes::pane_store;
pub use self::tumbling::Tumbling;
use super::aggregate::{Accumulators, Aggregate, Arguments, Usage};
use super::keyed::{KeyedConfig, Replica};
use crate::error::Result;
use crate::flow::{Rows, format_time};
use crate::keys::word_bytes;
use crate::operator::{Context, Guess, Kind, Operator, OperatorFactory};
use crate::state::{KeyGroupSnapshot, Signature};
use crate::zone::Zone;

/// Merging panes is quicker for each row, but costs each result as many steps as a window has panes. The two
/// ways save different state, so this cannot change without a migration.
const MOST_MERGED_PANES: i64 = 64;

/// Gives the keys, the aggregates, and the window's start, end and time.
#[derive(Clone)]
pub struct WindowAggregate {
    pub windows: Windows,
    /// The windows lie on its clocks.
    pub zone: Zone,
    pub time_column: usize,
    pub keys: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
    pub input: SchemaRef,
    pub schema: SchemaRef,
    pub signature: Signature,
}

/// The rows of a batch, made ready for a logic of windows.
pub struct WindowInput {
    pub(super) times: ScalarBuffer<i64>,
    /// On the zone's clocks.
    pub(super) wall_times: ScalarBuffer<i64>,
    pub(super) arguments: Arguments,
}

impl OperatorFactory for WindowAggregate {
    fn name(&self) -> String {
        "window".into()
    }

    fn kind(&self) -> Kind {
        Kind::by(&self.keys)
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        self.keys.get(column).copied()
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn guess(&self) -> Guess {
        Guess::new(15.0 + 5.0 * self.aggregates.len() as f64, 0.05)
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        if let Some(accumulators) = self.merged_accumulators() {
            return Ok(Box::new(Panes::new(self.clone(), accumulators, context, &saved)?));
        }
        let Self { keys, schema, signature, .. } = self.clone();
        let config = KeyedConfig { keys, schema, ttl_ms: None, is_overwritten: false, signature };
        Ok(Box::new(Replica::new(Overlapping::new(self.clone()), config, context, &saved)?))
    }
}

impl WindowAggregate {
    /// Those of its panes, if a window is made by merging them.
    pub(crate) fn merged_accumulators(&self) -> Option<Accumulators> {
        let accumulators = Accumulators::new(&self.aggregates, &self.input, Usage::Adding);
        (self.windows.panes() <= if accumulators.is_flat() { MOST_MERGED_PANES } else { 1 })
            .then_some(accumulators)
    }

    /// The first end after `watermark_ms`, whether or not a row is in that window.
    pub(super) fn next_end(&self, watermark_ms: i64) -> i64 {
        // The arithmetic needs room on both sides, and no event time is anywhere near these.
        self.windows.first_end(self.zone.floor_ms(watermark_ms.clamp(NO_WATERMARK / 2, i64::MAX / 2)))
    }

    pub(super) fn prepare(&self, rows: &Rows, accumulators: &Accumulators) -> Result<WindowInput> {
        Ok(WindowInput {
            times: rows.times(self.time_column).clone(),
            wall_times: wall_times(rows, self.time_column, self.zone),
            arguments: accumulators.arguments(&rows.batch)?,
        })
    }

    /// Ends the row of the window that ends at `end`.
    #[inline]
    pub(super) fn write_bounds(&self, end: i64, out: &mut Vec<u8>) {
        let bounds = [self.windows.start(end), end, self.zone.passing_ms(end) - 1];
        out.extend_from_slice(bounds.map(word_bytes).as_flattened());
    }

    /// The reason for a row whose windows before `open_end` have closed. The last of them all ends at `last_end`.
    pub(super) fn why_late(&self, time_ms: i64, last_end: i64, open_end: i64) -> String {
        let [time, end] =
            [time_ms, self.zone.passing_ms(last_end.min(open_end - self.windows.step()))].map(format_time);
        let rest = if last_end < open_end { "" } else { "; it counts in its later windows" };
        format!("its time is {time}, and its window that ends at {end} has closed{rest}")
    }
}

/// The start, end and time of the windows that end at `ends`, typed as the last three of `schema`.
fn bound_columns(windows: Windows, zone: Zone, ends: &[i64], schema: &Schema) -> [ArrayRef; 3] {
    let column = |from_last: usize, of_end: &dyn Fn(i64) -> i64| -> ArrayRef {
        let mut values = Vec::with_capacity(ends.len());
        ends.chunk_by(|a, b| a == b).for_each(|run| values.resize(values.len() + run.len(), of_end(run[0])));
        let data_type = schema.field(schema.fields().len() - from_last).data_type().clone();
        Arc::new(TimestampMillisecondArray::from(values).with_data_type(data_type))
    };
    [column(3, &|end| windows.start(end)), column(2, &|end| end), column(1, &|end| zone.passing_ms(end) - 1)]
}

fn wall_times(rows: &Rows, column: usize, zone: Zone) -> ScalarBuffer<i64> {
    let times = rows.times(column);
    if zone == Zone::Utc { times.clone() } else { times.iter().map(|&time| zone.wall_ms(time)).collect() }
}
