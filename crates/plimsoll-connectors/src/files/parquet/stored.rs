//! Opens a Parquet file, and reads its rows in the types in which they are stored.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::leaves::Leaves;

const BATCH_ROWS: usize = 8192;

pub(super) struct StoredFile {
    file: File,
    metadata: ParquetMetaData,
    leaves: Leaves,
    pub columns: Fields,
}

/// The library wraps a cause in the names of its own layers.
fn bare(cause: impl ToString) -> String {
    let text = cause.to_string();
    text.rsplit_once("error: ").map_or(text.as_str(), |(_, cause)| cause).into()
}

fn unsupported(cause: ParquetError) -> io::Error {
    io::Error::other(format!("its columns cannot be read ({})", bare(cause)))
}

impl StoredFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = ParquetMetaDataReader::new()
            .parse_and_finish(&file)
            .map_err(|cause| io::Error::other(format!("it is not a whole Parquet file ({})", bare(cause))))?;
        let leaves = Leaves::of(metadata.file_metadata());
        let columns = leaves.columns(metadata.file_metadata().schema_descr()).map_err(unsupported)?;
        Ok(Self { file, metadata, leaves, columns })
    }

    pub fn rows(&self) -> i64 {
        self.metadata.file_metadata().num_rows()
    }

    /// The columns at `places`, from the row after the first `rows_before`.
    pub fn batches(self, places: impl IntoIterator<Item = usize>, rows_before: usize) -> io::Result<Batches> {
        let groups = self.metadata.row_groups();
        let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows()));
        let schema =
            self.leaves.for_reading(self.metadata.file_metadata().schema_descr()).map_err(unsupported)?;
        let projection = ProjectionMask::roots(&schema, places);
        let leaves = self.leaves.within(&projection);
        // The types that a writer noted for Arrow are left out: they are many, and Parquet's own are few.
        let about =
            FileMetaData::new(self.metadata.file_metadata().version(), rows, None, None, schema.into(), None);
        let metadata = Arc::new(ParquetMetaData::new(about, groups.to_vec()));
        let metadata =
            ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new()).map_err(unsupported)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file, metadata)
            .with_batch_size(BATCH_ROWS)
            .with_projection(projection);
        let reader = if rows_before == 0 { builder } else { builder.with_offset(rows_before) }.build();
        Ok(Batches { reader: reader.map_err(unsupported)?, leaves, rows_before, rows })
    }
}

pub(super) struct Batches {
    reader: ParquetRecordBatchReader,
    leaves: Leaves,
    rows_before: usize,
    /// As the file's footer states.
    rows: i64,
}

impl Batches {
    pub fn next_batch(&mut self) -> io::Result<Option<RecordBatch>> {
        let cause = match self.reader.next().map(|batch| self.leaves.spell(batch?)) {
            Some(Ok(batch)) => {
                self.rows_before += batch.num_rows();
                return Ok(Some(batch));
            }
            None if self.rows_before as i64 == self.rows => return Ok(None),
            None => format!("its footer counts {} rows", self.rows),
            Some(Err(cause)) => bare(cause),
        };
        Err(io::Error::other(format!(
            "after {} rows it is damaged, or cannot be decoded ({cause})",
            self.rows_before
        )))
    }
}
