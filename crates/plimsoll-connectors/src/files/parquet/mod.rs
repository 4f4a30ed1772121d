//! Parquet files, in and out.

mod conform;
mod source;
mod writer;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use plimsoll_engine::operators::Expression;
use plimsoll_engine::{IoContext, Result};

pub(super) use self::source::ParquetSource;
pub(super) use self::writer::{COMPRESSION, ParquetEncoding, ParquetWriter};
use crate::format::{Encoder, Format, lines_of};
use crate::text::TimeStyle;

const MARK: &[u8] = b"PAR1";
const BATCH_ROWS: usize = 8192;

/// Such a file both starts and ends with its mark.
pub fn is_parquet(path: &Path) -> bool {
    let has_marks = |file: File| {
        let (mut first, mut last) = ([0; 4], [0; 4]);
        file.read_exact_at(&mut first, 0)?;
        file.read_exact_at(&mut last, file.metadata()?.len().saturating_sub(4))?;
        Ok(first == MARK && last == MARK)
    };
    path.is_file() && File::open(path).and_then(has_marks).unwrap_or(false)
}

fn open(path: &Path) -> io::Result<ParquetRecordBatchReaderBuilder<File>> {
    // Parquet's own types are few. Those that a writer noted for Arrow are many.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let opened = ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path)?, options);
    opened
        .map(|builder| builder.with_batch_size(BATCH_ROWS))
        .map_err(|cause| io::Error::other(format!("it is not a whole Parquet file ({cause})")))
}

pub fn parquet_columns(path: &Path) -> Result<Fields> {
    Ok(open(path).doing("read", path)?.schema().fields().clone())
}

/// A column of JSON objects, each with its line ending.
fn as_json(batch: &RecordBatch) -> Result<arrow::array::ArrayRef, String> {
    let format = Format::Json { time_style: TimeStyle::Iso, fail_on_missing_field: false };
    Encoder::for_format(batch.schema_ref().fields(), 0..batch.num_columns(), &format).evaluate(batch)
}

/// A file's rows as text, for the commands that take records as they come.
pub(super) struct JsonLines {
    batches: ParquetRecordBatchReader,
    lines: Cursor<Vec<u8>>,
}

impl JsonLines {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { batches: open(path)?.build()?, lines: Cursor::default() })
    }
}

impl Read for JsonLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.lines.position() == self.lines.get_ref().len() as u64 {
            let Some(batch) = self.batches.next() else { break };
            let lines = as_json(&batch.map_err(io::Error::other)?).map_err(io::Error::other)?;
            self.lines = Cursor::new(lines_of(&lines).into());
        }
        self.lines.read(buffer)
    }
}
