//! The rows that a sort is holding: in memory up to a budget, and in sorted runs on disk beyond it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use plimsoll_time::ReorderBuffer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Sort;
use super::payloads::{Handle, Payloads};

use crate::error::Result;
use crate::memory::Charge;
use crate::operator::Context;
use crate::state::{StateFile, batch_from_bytes, batch_to_bytes};
use crate::store::Storage;

/// This many runs of one level are merged into one, which bounds open files and blocks in memory.
const FAN_IN: usize = 32;

/// Memory that batches may pin beyond twice the need before their rows are packed together.
const SLACK_BYTES: usize = 8 << 20;

/// How far a run has been read.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct RunPlace {
    block_offset: u64,
    row: usize,
    /// How many merges the rows have been through.
    level: u32,
}

/// A run on disk, and the block of it that is in memory.
struct Cursor {
    run: Arc<StateFile>,
    place: RunPlace,
    next_block_offset: u64,
    first_handle: Handle,
    orders: Vec<i64>,
}

impl Cursor {
    fn order(&self) -> i64 {
        self.orders[self.place.row]
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct HeldState {
    batches: Vec<ByteBuf>,
    runs: Vec<RunPlace>,
}

pub(super) struct Held {
    sort: Sort,
    storage: Storage,
    charge: Charge,
    pub payloads: Payloads,
    buffer: ReorderBuffer<Handle>,
    /// Oldest first, which is also the order of their rows on a tie.
    cursors: Vec<Cursor>,
    /// What the cursors' blocks took when the buffer was last empty. Spilling cannot free it.
    cursor_bytes: usize,
    /// What their rows needed then, which is far less than a block read from disk counts for.
    cursor_needed_bytes: usize,
}

impl Held {
    pub fn new(mut sort: Sort, context: &Context) -> Self {
        let storage = context.storage.clone();
        // Packing or spilling the rows copies them, and several runs may be open.
        sort.memory_bytes = sort.memory_bytes.min(storage.budget.limit_bytes() / 3);
        let payloads = Payloads::default();
        Self {
            sort,
            charge: context.charge(),
            storage,
            payloads,
            buffer: ReorderBuffer::default(),
            cursors: Vec::new(),
            cursor_bytes: 0,
            cursor_needed_bytes: 0,
        }
    }

    /// Keeps a batch whose rows will each be pushed, discarded or removed.
    pub fn admit(&mut self, batch: &RecordBatch) -> (Handle, Vec<i64>) {
        (self.payloads.insert(batch), self.sort.orders(batch))
    }

    #[inline]
    pub fn push(&mut self, order: i64, handle: Handle) {
        self.buffer.push(order, handle);
    }

    pub fn tiebreak(&mut self, handle: Handle) -> Result<&[u8]> {
        let slot = self.payloads.slot_mut(handle);
        let tiebreaks = slot.tiebreaks.take().map_or_else(|| self.sort.tiebreaks(&slot.batch), Ok)?;
        Ok(slot.tiebreaks.insert(tiebreaks).get(handle.row as usize))
    }

    /// Appends rows of the earliest order held, if that is at most `limit`, and returns the order.
    pub fn pop_earliest(&mut self, limit: i64, out: &mut Vec<Handle>) -> Result<Option<i64>> {
        let start = out.len();
        let on_disk = self.cursors.iter().map(Cursor::order).min().filter(|&order| order <= limit);
        let mut order = self.buffer.pop_earliest(on_disk.map_or(limit, |order| order - 1), out);
        if let (None, Some(earliest)) = (order, on_disk) {
            order = on_disk;
            // Rows that need no tiebreak can leave a block at a time, however many share their time.
            while let Some(index) = self.cursors.iter().position(|cursor| cursor.order() == earliest) {
                self.pop_from_run(index, out)?;
                if earliest & 1 == 0 {
                    return Ok(order);
                }
            }
            self.buffer.pop_earliest(earliest, out);
        }
        if order.is_some_and(|order| order & 1 == 1) && out.len() > start + 1 {
            out[start..].iter().try_for_each(|&handle| self.tiebreak(handle).map(drop))?;
            let tiebreak = |handle: &Handle| {
                self.payloads.slot(*handle).tiebreaks.as_ref().map(|keys| keys.get(handle.row as usize))
            };
            out[start..].sort_by_key(tiebreak);
        }
        Ok(order)
    }

    fn pop_from_run(&mut self, index: usize, out: &mut Vec<Handle>) -> Result<()> {
        let cursor = &mut self.cursors[index];
        let (first, order) = (cursor.place.row, cursor.order());
        cursor.place.row += cursor.orders[first..].iter().take_while(|&&other| other == order).count();
        out.extend((first..cursor.place.row).map(|row| cursor.first_handle.plus(row)));
        if cursor.place.row == cursor.orders.len() {
            let Cursor { run, place, next_block_offset, .. } = self.cursors.remove(index);
            self.open_run(index, run, RunPlace { block_offset: next_block_offset, row: 0, ..place })?;
        }
        Ok(())
    }

    fn open_run(&mut self, index: usize, run: Arc<StateFile>, place: RunPlace) -> Result<()> {
        if let Some((batch, next_block_offset)) = run.read_batch(place.block_offset)? {
            let (first_handle, orders) = self.admit(&batch);
            (0..place.row).for_each(|row| self.payloads.discard(first_handle.plus(row)));
            self.cursors.insert(index, Cursor { run, place, next_block_offset, first_handle, orders });
        } else if self.cursors.is_empty() {
            (self.cursor_bytes, self.cursor_needed_bytes) = (0, 0);
        }
        Ok(())
    }

    /// The buffer must be empty.
    fn measure_cursors(&mut self) {
        self.cursor_bytes = self.payloads.retained_bytes;
        self.cursor_needed_bytes = self.payloads.needed_bytes;
    }

    pub fn keep_within_budget(&mut self) -> Result<()> {
        let retained = self.payloads.retained_bytes.saturating_sub(self.cursor_bytes);
        let needed = self.payloads.needed_bytes.saturating_sub(self.cursor_needed_bytes);
        self.charge.set(self.payloads.retained_bytes);
        // Where other operators hold state too, the sort may have to make do with less.
        let is_crowded = self.storage.budget.is_far_exceeded();
        let memory_bytes = self.sort.memory_bytes / if is_crowded { 4 } else { 1 };
        let over_budget = retained > memory_bytes;
        if over_budget && needed > memory_bytes / 3 && !self.buffer.is_empty() {
            self.spill()
        } else if over_budget || retained > 2 * needed + SLACK_BYTES {
            self.pack().map(drop)
        } else {
            Ok(())
        }
    }

    /// Empties the buffer, and the runs from index `first_run` on, in order and in blocks.
    fn drain(&mut self, first_run: usize, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let rows_held =
            self.buffer.len() + self.cursors.iter().map(|cursor| cursor.orders.len()).sum::<usize>();
        let block_bytes = self.storage.budget.part_bytes() / 4;
        let block_rows = (block_bytes * rows_held / self.payloads.needed_bytes.max(1)).max(1);
        let drained = self.cursors.split_off(first_run);
        let untouched = std::mem::replace(&mut self.cursors, drained);
        let mut handles = Vec::new();
        loop {
            let ended = self.pop_earliest(i64::MAX, &mut handles)?.is_none();
            if ended || handles.len() >= block_rows {
                // A last block may be up to twice the size, so that none is tiny.
                let blocks = (handles.len() / block_rows).max(1);
                for block in handles.chunks(handles.len().div_ceil(blocks).max(1)) {
                    take(self.payloads.remove(block, &self.sort.input)?)?;
                }
                handles.clear();
            }
            if ended {
                break;
            }
        }
        self.cursors = untouched;
        self.buffer = ReorderBuffer::default();
        Ok(())
    }

    /// Copies the rows in memory into full batches, and returns those.
    fn pack(&mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.drain(self.cursors.len(), |batch| {
            batches.push(batch);
            Ok(())
        })?;
        self.measure_cursors();
        batches.iter().for_each(|batch| self.hold_all(batch));
        Ok(batches)
    }

    fn hold_all(&mut self, batch: &RecordBatch) {
        let (first_handle, orders) = self.admit(batch);
        orders.into_iter().enumerate().for_each(|(row, order)| self.push(order, first_handle.plus(row)));
    }

    fn spill(&mut self) -> Result<()> {
        let (mut first_run, mut level) = (self.cursors.len(), 0);
        while let Some(earlier) = first_run.checked_sub(FAN_IN - 1)
            && self.cursors[earlier].place.level == level
        {
            (first_run, level) = (earlier, level + 1);
        }
        let (file, budget) = (self.storage.files.create()?, self.storage.budget.clone());
        self.drain(first_run, |batch| file.append_batch(&batch).map(|bytes| budget.note_spilled(bytes)))?;
        self.open_run(first_run, file, RunPlace { level, ..RunPlace::default() })?;
        self.measure_cursors();
        Ok(())
    }

    pub fn save(&mut self) -> Result<(HeldState, Vec<Arc<StateFile>>)> {
        let batches =
            self.pack()?.iter().map(|batch| Ok(batch_to_bytes(batch)?.into())).collect::<Result<_>>()?;
        let (runs, files) = self.cursors.iter().map(|cursor| (cursor.place, cursor.run.clone())).unzip();
        Ok((HeldState { batches, runs }, files))
    }

    pub fn restore(&mut self, state: HeldState, files: &[Arc<StateFile>]) -> Result<()> {
        for (place, run) in state.runs.into_iter().zip(files) {
            self.open_run(self.cursors.len(), run.clone(), place)?;
        }
        self.measure_cursors();
        for bytes in state.batches {
            self.hold_all(&batch_from_bytes(&bytes)?);
        }
        Ok(())
    }
}
