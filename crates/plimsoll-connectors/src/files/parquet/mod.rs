//! Parquet files, in and out.

mod by_folder;
mod conform;
mod leaves;
mod source;
mod stored;
mod writer;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use plimsoll_engine::operators::Expression;
use plimsoll_engine::{IoContext, Result};

pub(super) use self::by_folder::ByFolder;
pub(super) use self::source::ParquetSource;
use self::stored::{Batches, StoredFile};
pub(super) use self::writer::{COMPRESSION, ParquetEncoding, ParquetWriter};
use crate::format::{Encoder, Format, lines_of};
use crate::text::TimeStyle;

const MARK: &[u8] = b"PAR1";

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

pub fn parquet_columns(path: &Path) -> Result<Fields> {
    Ok(StoredFile::open(path).doing("read", path)?.columns)
}

/// A column of JSON objects, each with its line ending.
fn as_json(batch: &RecordBatch) -> Result<arrow::array::ArrayRef, String> {
    let format = Format::Json { time_style: TimeStyle::Iso, fail_on_missing_field: false };
    Encoder::for_format(batch.schema_ref().fields(), 0..batch.num_columns(), &format).evaluate(batch)
}

/// A file's rows as text, for the commands that take records as they come.
pub(super) struct JsonLines {
    batches: Batches,
    lines: Cursor<Vec<u8>>,
}

impl JsonLines {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = StoredFile::open(path)?;
        let all = 0..file.columns.len();
        Ok(Self { batches: file.batches(all, 0)?, lines: Cursor::default() })
    }
}

impl Read for JsonLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.lines.position() == self.lines.get_ref().len() as u64 {
            let Some(batch) = self.batches.next_batch()? else { break };
            let lines = as_json(&batch).map_err(io::Error::other)?;
            self.lines = Cursor::new(lines_of(&lines).into());
        }
        self.lines.read(buffer)
    }
}
