//! Making and measuring record batches.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};

use crate::error::Result;

/// A batch that knows its length even when it has no column.
pub fn batch_of(schema: SchemaRef, columns: Vec<Arc<dyn Array>>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// About what the batch's own rows take, though it may be a slice of a larger one.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    let of_column = |column: &Arc<dyn Array>| {
        let offsets = match column.data_type() {
            DataType::Utf8 => column.as_string::<i32>().value_offsets(),
            DataType::Binary => column.as_binary::<i32>().value_offsets(),
            other if other.is_nested() => return column.to_data().get_slice_memory_size().unwrap_or(0),
            other => return column.len() * other.primitive_width().unwrap_or(0),
        };
        (offsets[column.len()] - offsets[0]) as usize + size_of_val(offsets)
    };
    batch.columns().iter().map(of_column).sum()
}

/// Whether its rows are so large that room must be made for each, and not for some tens at a time.
pub(crate) fn is_wide(batch: &RecordBatch) -> bool {
    bytes_of(batch) > batch.num_rows() * 4096
}
