//! Rows that wait to be shared out among partitions, so that each Parquet file is given many at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use plimsoll_engine::Result;

/// A file can roll after each so many rows.
const PART_ROWS: usize = 8192;

#[derive(Default)]
pub(in crate::files) struct ByFolder {
    batches: Vec<RecordBatch>,
    /// Each a batch, and a row in it.
    rows: BTreeMap<Box<[u8]>, Vec<(usize, usize)>>,
    bytes: usize,
}

impl ByFolder {
    pub fn push(&mut self, batch: RecordBatch, folders: &BinaryArray) {
        for row in 0..batch.num_rows() {
            let place = (self.batches.len(), row);
            match self.rows.get_mut(folders.value(row)) {
                Some(rows) => rows.push(place),
                None => drop(self.rows.insert(folders.value(row).into(), vec![place])),
            }
        }
        self.bytes += batch.get_array_memory_size() + 2 * batch.num_rows() * size_of::<(usize, usize)>();
        self.batches.push(batch);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn folders(&self) -> impl Iterator<Item = (Cow<'_, str>, impl Iterator<Item = Result<RecordBatch>>)> {
        self.rows.iter().map(|(folder, rows)| {
            let batches = Vec::from_iter(&self.batches);
            let parts = rows.chunks(PART_ROWS).map(move |part| Ok(interleave_record_batch(&batches, part)?));
            (String::from_utf8_lossy(folder), parts)
        })
    }
}
