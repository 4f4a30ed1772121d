//! Copies chosen rows of several batches into one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use crate::batch::batch_of;
use crate::error::Result;
use crate::keys::prefetch_all;

/// A short value is copied as a block of this length, past its end, which needs no call to `memcpy`.
const BLOCK_BYTES: usize = 48;

/// Each of `picks` is a batch, and a row in it.
pub(crate) fn gather(
    schema: &SchemaRef,
    batches: &[&RecordBatch],
    picks: &[(usize, usize)],
) -> Result<RecordBatch> {
    if picks.is_empty() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    let columns = (0..schema.fields().len()).map(|column| {
        let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        let binaries = arrays.iter().map(|array| array.as_binary_opt().filter(|it| it.nulls().is_none()));
        match binaries.collect::<Option<Vec<_>>>() {
            Some(binaries) => gather_bytes(&binaries, picks),
            None => interleave(&arrays, picks),
        }
    });
    batch_of(schema.clone(), columns.collect::<Result<_, _>>()?, picks.len())
}

/// Fetches a batch of whole records in one sweep, which is quicker than row by row if another core made it.
pub(crate) fn warm(batch: &RecordBatch) {
    if let Some(records) = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>()) {
        let offsets = records.value_offsets();
        prefetch_all(offsets);
        prefetch_all(&records.value_data()[offsets[0] as usize..offsets[records.len()] as usize]);
    }
}

/// This is most of the work of sorting records whole.
fn gather_bytes(arrays: &[&BinaryArray], picks: &[(usize, usize)]) -> Result<ArrayRef, ArrowError> {
    let arrays: Vec<_> = arrays.iter().map(|array| (array.value_offsets(), array.value_data())).collect();
    let mut size = 0;
    let ends = picks.iter().map(|&(array, row)| {
        let offsets = arrays[array].0;
        size += (offsets[row + 1] - offsets[row]) as usize;
        size as i32
    });
    let ends: Vec<i32> = [0].into_iter().chain(ends).collect();
    i32::try_from(size).map_err(|_| ArrowError::OffsetOverflowError(size))?;
    let mut bytes = Vec::with_capacity(size + BLOCK_BYTES);
    for (&(array, row), &end) in picks.iter().zip(&ends[1..]) {
        let (offsets, data) = arrays[array];
        let (source, len) = (&data[offsets[row] as usize..], end as usize - bytes.len());
        match source.first_chunk::<BLOCK_BYTES>().filter(|_| len <= BLOCK_BYTES) {
            Some(block) => bytes.extend_from_slice(block),
            None => bytes.extend_from_slice(&source[..len]),
        }
        bytes.truncate(end as usize);
    }
    Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), None)?))
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn bytes_of_any_length_are_gathered_as_arrow_would() {
        let mut rng = SmallRng::seed_from_u64(1);
        let arrays = [0, 1].map(|first| {
            let values = (0..330).map(|len| (0..len).map(|_| rng.random()).collect::<Vec<u8>>());
            BinaryArray::from_iter_values(values).slice(first, 329)
        });
        let picks: Vec<_> = (0..5000).map(|_| (rng.random_range(0..2), rng.random_range(0..329))).collect();
        let expected = interleave(&[&arrays[0], &arrays[1]], &picks).unwrap();
        assert_eq!(&gather_bytes(&arrays.each_ref(), &picks).unwrap(), &expected);
    }
}
