//! Puts rows in event-time order as the watermark passes them.
//!
//! A row leaves when the watermark reaches its time. A row that is already behind leaves at once, unless
//! something later has left, which makes it late.

mod held;
mod payloads;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use serde::{Deserialize, Serialize};

use self::held::Held;
use self::payloads::Handle;
use crate::error::Result;
use crate::flow::{Mark, Rows, StreamBatch, Verdict, format_time};
use crate::gather;
use crate::keys::{Direction, Keys};
use crate::operator::{Context, Guess, Identity, Kind, Operator, OperatorFactory};
use crate::part_limit::PartLimit;
use crate::state::{KeyGroupSnapshot, Signature};

pub const DEFAULT_SORT_MEMORY_BYTES: usize = 48 << 20;

#[derive(Clone)]
pub struct Sort {
    pub input: SchemaRef,
    /// The input's first columns. Any others serve only to order the rows.
    pub schema: SchemaRef,
    pub time_column: usize,
    /// Orders rows within one millisecond.
    pub then_by: Vec<(usize, Direction)>,
    /// The one column of `then_by` is the rest of the time, NULL on a whole millisecond.
    pub then_by_fraction: bool,
    pub memory_bytes: usize,
    pub signature: Signature,
}

impl Sort {
    /// Each row's time, doubled, plus one if it needs `then_by`. A row of odd order must wait for the
    /// watermark to pass its millisecond, since a row of the same millisecond may yet sort before it.
    fn orders(&self, batch: &RecordBatch) -> Vec<i64> {
        let times = batch.column(self.time_column).as_primitive::<TimestampMillisecondType>().values();
        let fractions = self.then_by.first().filter(|_| self.then_by_fraction);
        match fractions.and_then(|&(column, _)| batch.column(column).nulls()) {
            Some(nulls) => {
                times.iter().zip(nulls).map(|(time, fraction)| time * 2 + i64::from(fraction)).collect()
            }
            None => times.iter().map(|time| time * 2 + i64::from(!self.then_by.is_empty())).collect(),
        }
    }

    fn tiebreaks(&self, batch: &RecordBatch) -> Result<Keys> {
        Keys::in_order(batch, &self.then_by)
    }
}

impl OperatorFactory for Sort {
    fn name(&self) -> String {
        "sort".into()
    }

    fn kind(&self) -> Kind {
        Kind::Serial
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn guess(&self) -> Guess {
        Guess::new(25.0, 1.0)
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let mut held = Held::new(self.clone(), context);
        let mut progress = Progress { due: i64::MIN, last_left: i64::MIN, last_tiebreak: Vec::new() };
        if let Some(part) = saved.first() {
            let held_state;
            (progress, held_state) = part.decode()?;
            held.restore(held_state, &part.files)?;
        }
        let (schema, identity) = (self.schema.clone(), context.identity.clone());
        Ok(Box::new(Sorter {
            schema,
            identity,
            held,
            progress,
            part_limit: context.part_limit.clone(),
            current: None,
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct Progress {
    /// Rows up to this order are due to leave.
    due: i64,
    last_left: i64,
    last_tiebreak: Vec<u8>,
}

/// A flow that has not been answered in full.
struct Current {
    flow: StreamBatch,
    steps: Arc<[Mark]>,
    first_handle: Handle,
    orders: Vec<i64>,
    next_row: usize,
    next_mark: usize,
}

struct Sorter {
    schema: SchemaRef,
    identity: Identity,
    held: Held,
    progress: Progress,
    part_limit: PartLimit,
    current: Option<Current>,
}

/// The rows that are leaving, each with the position that let it go.
#[derive(Default)]
struct Leaving {
    handles: Vec<Handle>,
    positions: Vec<u64>,
    bytes: usize,
    most_rows: usize,
    most_bytes: usize,
}

impl Sorter {
    fn answer(&mut self, mut current: Current) -> Result<StreamBatch> {
        let (steps, positions) = (current.steps.clone(), current.flow.rows.positions.clone());
        let (most_rows, most_bytes) = (self.part_limit.rows(), 2 * self.part_limit.bytes());
        let mut leaving = Leaving { most_rows, most_bytes, ..Leaving::default() };
        let mut paused_at = None;
        loop {
            let mark = steps.get(current.next_mark);
            let last_position = mark.map_or(u64::MAX, |mark| mark.position);
            while positions.get(current.next_row).is_some_and(|&position| position <= last_position) {
                let (order, handle) =
                    (current.orders[current.next_row], current.first_handle.plus(current.next_row));
                if order > self.progress.due {
                    self.held.push(order, handle);
                } else {
                    self.take_behind(&mut current, order, handle, &mut leaving)?;
                }
                current.next_row += 1;
            }
            let Some(mark) = mark else { break };
            if !self.release(mark, &mut leaving)? {
                paused_at = Some(mark.position);
                break;
            }
            current.next_mark += 1;
        }

        let rows = Rows::new(self.held.payloads.remove(&leaving.handles, &self.schema)?, leaving.positions);
        let Some(until) = paused_at else {
            self.held.keep_within_budget()?;
            return Ok(current.flow.derived(rows));
        };
        self.part_limit.note_full();
        let part = current.flow.part_before(until, rows);
        self.current = Some(current);
        Ok(part)
    }

    /// Lets go of what `mark` makes due. False means that the flow filled up first.
    fn release(&mut self, mark: &Mark, leaving: &mut Leaving) -> Result<bool> {
        let due = mark.watermark_ms.saturating_mul(2).saturating_add(mark.after_silence.into());
        self.progress.due = self.progress.due.max(due);
        while leaving.handles.len() < leaving.most_rows && leaving.bytes < leaving.most_bytes {
            let Some(order) = self.held.pop_earliest(due, &mut leaving.handles)? else { return Ok(true) };
            let first = leaving.positions.len();
            leaving.bytes += (leaving.handles.len() - first)
                * self.held.payloads.slot(leaving.handles[first]).bytes_per_row;
            leaving.positions.resize(leaving.handles.len(), mark.position);
            self.note_left(order, leaving)?;
        }
        Ok(false)
    }

    fn take_behind(
        &mut self,
        current: &mut Current,
        order: i64,
        handle: Handle,
        leaving: &mut Leaving,
    ) -> Result<()> {
        let last_left = self.progress.last_left;
        let loses_tie = order == last_left
            && order & 1 == 1
            && self.held.tiebreak(handle)? < self.progress.last_tiebreak.as_slice();
        if order < last_left || loses_tie {
            let (time, later) = (format_time(order >> 1), format_time(last_left >> 1));
            let reason =
                format!("its time is {time}, and a row that sorts after it, at {later}, has already left");
            current.flow.set_aside(current.next_row, Verdict::Late, &self.identity, reason)?;
            self.held.payloads.discard(handle);
            return Ok(());
        }
        leaving.handles.push(handle);
        leaving.positions.push(current.flow.rows.positions[current.next_row]);
        self.note_left(order, leaving)
    }

    fn note_left(&mut self, order: i64, leaving: &Leaving) -> Result<()> {
        self.progress.last_left = order;
        if let Some(&last) = leaving.handles.last().filter(|_| order & 1 == 1) {
            self.held.tiebreak(last)?.clone_into(&mut self.progress.last_tiebreak);
        }
        Ok(())
    }
}

impl Operator for Sorter {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch> {
        gather::warm(&flow.rows.batch);
        let (first_handle, orders) = self.held.admit(&flow.rows.batch);
        self.answer(Current {
            steps: flow.marks.steps.clone(),
            flow,
            first_handle,
            orders,
            next_row: 0,
            next_mark: 0,
        })
    }

    fn has_more(&self) -> bool {
        self.current.is_some()
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        self.current.take().map(|current| self.answer(current)).transpose()
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        let (held, files) = self.held.save()?;
        Ok(vec![KeyGroupSnapshot { files, ..KeyGroupSnapshot::encode(0, &(&self.progress, held))? }])
    }
}
