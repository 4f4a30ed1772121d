//! The batches that held rows live in. A batch is dropped when its last row has left.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::batch::bytes_of;
use crate::error::Result;
use crate::gather::gather;
use crate::keys::Keys;

/// What a batch costs beyond its buffers, roughly. It matters when batches are a row or two.
const OVERHEAD_BYTES_PER_COLUMN: usize = 256;
/// An entry in the reorder buffer, with room for its bucket's spare capacity.
const ENTRY_BYTES: usize = 24;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Handle {
    slot: u32,
    pub row: u32,
}

impl Handle {
    pub fn plus(self, rows: usize) -> Self {
        Self { row: self.row + rows as u32, ..self }
    }
}

pub(super) struct Slot {
    pub batch: RecordBatch,
    pub tiebreaks: Option<Keys>,
    rows_held: usize,
    bytes: usize,
    pub bytes_per_row: usize,
}

#[derive(Default)]
pub(super) struct Payloads {
    slots: Vec<Option<Slot>>,
    free: Vec<u32>,
    /// During a removal, each slot's place among the batches that are drawn on.
    drawn_as: Vec<Option<usize>>,
    /// The memory in use, and what the rows still held would need if they were packed together.
    pub retained_bytes: usize,
    pub needed_bytes: usize,
}

impl Payloads {
    /// Keeps `batch`, and returns the handle of its first row.
    pub fn insert(&mut self, batch: &RecordBatch) -> Handle {
        let rows = batch.num_rows();
        if rows == 0 {
            return Handle::default();
        }

        let bytes = batch.get_array_memory_size()
            + batch.num_columns() * OVERHEAD_BYTES_PER_COLUMN
            + rows * ENTRY_BYTES;
        let bytes_per_row = bytes_of(batch) / rows + ENTRY_BYTES;
        self.retained_bytes += bytes;
        self.needed_bytes += bytes_per_row * rows;
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.drawn_as.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] =
            Some(Slot { batch: batch.clone(), tiebreaks: None, rows_held: rows, bytes, bytes_per_row });
        Handle { slot, row: 0 }
    }

    pub fn slot(&self, handle: Handle) -> &Slot {
        self.slots[handle.slot as usize].as_ref().expect("a handle is used only while its row is held")
    }

    pub fn slot_mut(&mut self, handle: Handle) -> &mut Slot {
        self.slots[handle.slot as usize].as_mut().expect("a handle is used only while its row is held")
    }

    pub fn discard(&mut self, handle: Handle) {
        self.forget(handle, 1);
    }

    /// The rows as one batch, of as many columns as `schema` has. Their handles are void afterwards.
    pub fn remove(&mut self, handles: &[Handle], schema: &SchemaRef) -> Result<RecordBatch> {
        let mut drawn: Vec<(Handle, usize)> = Vec::new();
        let picks = handles.iter().map(|&handle| {
            let index = *self.drawn_as[handle.slot as usize].get_or_insert_with(|| {
                drawn.push((handle, 0));
                drawn.len() - 1
            });
            drawn[index].1 += 1;
            (index, handle.row as usize)
        });
        let picks: Vec<_> = picks.collect();
        let batches: Vec<_> = drawn.iter().map(|&(handle, _)| &self.slot(handle).batch).collect();
        let batch = gather(schema, &batches, &picks)?;
        for (handle, rows) in drawn {
            self.drawn_as[handle.slot as usize] = None;
            self.forget(handle, rows);
        }
        Ok(batch)
    }

    fn forget(&mut self, handle: Handle, rows: usize) {
        let slot = self.slot_mut(handle);
        slot.rows_held -= rows;
        let (emptied, bytes, bytes_per_row) = (slot.rows_held == 0, slot.bytes, slot.bytes_per_row);
        self.needed_bytes -= rows * bytes_per_row;
        if emptied {
            self.retained_bytes -= bytes;
            self.slots[handle.slot as usize] = None;
            self.free.push(handle.slot);
        }
    }
}
