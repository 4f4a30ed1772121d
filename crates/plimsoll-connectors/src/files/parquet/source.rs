//! Parquet files as a source. Each is one partition, and only the columns that the job uses are read.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Fields, Schema};
use plimsoll_engine::source::{
    Chunk, Decoded, Nature, OpenSource, Partition, Place, Reading, Records, Source, SourceContext,
};
use plimsoll_engine::{Error, IoContext, Result, batch_of};
use serde::{Deserialize, Serialize};

use super::as_json;
use super::conform::{conform, may_conform, place_in};
use super::stored::{Batches, StoredFile};
use crate::files::listing::Location;
use crate::files::source::{Listed, MAX_OPEN_FILES};
use crate::format::{Faults, note_missing, without_faulty, without_line_ending};
use crate::options::did_you_mean;
use crate::text::{Spelling, printable};

/// What is made of each row.
struct Wanted {
    columns: Fields,
    spelling: Spelling,
}

pub(in crate::files) struct ParquetSource {
    description: String,
    files: Vec<(String, PathBuf)>,
    wanted: Arc<Wanted>,
}

impl ParquetSource {
    pub fn new(description: &str, location: &Location, columns: Fields, spelling: Spelling) -> Result<Self> {
        if location.is_pipe() {
            return Err(Error::Connector(format!(
                "{description} is a pipe, and Parquet must be read from its end"
            )));
        }
        let files = location.files()?.into_iter().map(|path| (location.name_of(&path), path)).collect();
        Ok(Self { description: description.into(), files, wanted: Arc::new(Wanted { columns, spelling }) })
    }
}

impl Source for ParquetSource {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().map(|(_, path)| path.clone()).collect()
    }

    fn rotates(&self) -> bool {
        self.files.len() > 1
    }

    fn nature(&self) -> Nature {
        Nature::Recorded
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        let partitions = self.files.iter().map(|(name, path)| {
            let bookmark =
                context.bookmarks.get(name).map(|bytes| postcard::from_bytes(bytes)).transpose()?;
            Ok(Box::new(ParquetFile {
                name: name.as_str().into(),
                path: path.clone(),
                wanted: self.wanted.clone(),
                bookmark: bookmark.unwrap_or_default(),
                stays_open: self.files.len() <= MAX_OPEN_FILES,
                batches: None,
                rest: RecordBatch::new_empty(Schema::empty().into()),
                row_bytes: 1,
            }) as Box<dyn Partition>)
        });
        Ok(Box::new(Listed { partitions: partitions.collect::<Result<_>>()?, total_bytes: None }))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Bookmark {
    rows_before: usize,
    /// The file's length and number of rows, to know it again.
    fingerprint: Option<(u64, i64)>,
}

struct ParquetFile {
    name: Arc<str>,
    path: PathBuf,
    wanted: Arc<Wanted>,
    bookmark: Bookmark,
    stays_open: bool,
    batches: Option<Batches>,
    /// Rows that have been read and are in no chunk yet, and about how large each is.
    rest: RecordBatch,
    row_bytes: usize,
}

impl ParquetFile {
    fn open(&mut self) -> io::Result<Batches> {
        let file = StoredFile::open(&self.path)?;
        let fingerprint = (self.path.metadata()?.len(), file.rows());
        if *self.bookmark.fingerprint.get_or_insert(fingerprint) != fingerprint {
            let rows = self.bookmark.rows_before;
            return Err(io::Error::other(format!(
                "it was replaced after its first {rows} rows had been read"
            )));
        }
        let stored = &file.columns;
        let names = || stored.iter().map(|field| field.name().as_str());
        let places = self.wanted.columns.iter().map(|column| match place_in(stored, column.name()) {
            Some(place) if may_conform(stored[place].data_type(), column.data_type()) => Ok(place),
            Some(place) => Err(format!(
                "its column `{}` holds {}, which is not what the table declares",
                column.name(),
                stored[place].data_type()
            )),
            None => {
                let all = printable(&names().collect::<Vec<_>>().join(", "));
                Err(format!(
                    "it has ({all}) and no column `{}`{}",
                    column.name(),
                    did_you_mean(column.name(), names())
                ))
            }
        });
        let places: Vec<usize> = places.collect::<Result<_, _>>().map_err(io::Error::other)?;
        file.batches(places, self.bookmark.rows_before)
    }

    fn next_batch(&mut self) -> io::Result<Option<RecordBatch>> {
        let mut batches = self.batches.take().map_or_else(|| self.open(), Ok)?;
        let batch = batches.next_batch()?;
        self.batches = (self.stays_open && batch.is_some()).then_some(batches);
        Ok(batch)
    }
}

impl Partition for ParquetFile {
    fn name(&self) -> String {
        self.name.to_string()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        while self.rest.num_rows() == 0 {
            let Some(batch) = self.next_batch().doing("read", &self.path)? else { return Ok(Reading::End) };
            self.row_bytes = (batch.get_array_memory_size() / batch.num_rows().max(1)).max(8);
            self.rest = batch;
        }
        let count = (wanted_bytes / self.row_bytes).clamp(1, self.rest.num_rows());
        let rows = Rows {
            input: self.name.clone(),
            stored: self.rest.slice(0, count),
            start: self.bookmark,
            lines: OnceLock::new(),
        };
        self.rest = self.rest.slice(count, self.rest.num_rows() - count);
        self.bookmark.rows_before += count;
        Ok(Reading::Chunk(Box::new(RowChunk {
            rows,
            wanted: self.wanted.clone(),
            size_bytes: count * self.row_bytes,
        })))
    }
}

struct RowChunk {
    rows: Rows,
    wanted: Arc<Wanted>,
    size_bytes: usize,
}

impl Chunk for RowChunk {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let (Self { rows, wanted, .. }, mut faults, mut rejects) = (*self, Faults::new(), Vec::new());
        let mut columns = Vec::new();
        for field in &wanted.columns {
            let place = place_in(rows.stored.schema_ref().fields(), field.name()).unwrap_or_default();
            let column = conform(
                rows.stored.column(place),
                field.data_type(),
                field.name(),
                &wanted.spelling,
                &mut faults,
            )?;
            note_missing(field, &column, &mut faults);
            columns.push(column);
        }
        let columns = without_faulty(columns, rows.stored.num_rows(), faults, &mut rejects)?;
        let fields = wanted.columns.iter().map(|field| field.as_ref().clone().with_nullable(true));
        let batch = batch_of(
            Schema::new(fields.collect::<Fields>()).into(),
            columns,
            rows.stored.num_rows() - rejects.len(),
        )?;
        Ok(Decoded { batch, rejects, records: Arc::new(rows) })
    }
}

struct Rows {
    input: Arc<str>,
    stored: RecordBatch,
    start: Bookmark,
    /// They are needed only for rows that are late or rejected.
    lines: OnceLock<Option<ArrayRef>>,
}

impl Records for Rows {
    fn text(&self, record: usize) -> &[u8] {
        let lines = self.lines.get_or_init(|| as_json(&self.stored).ok());
        lines.as_ref().map_or(&[], |lines| without_line_ending(lines.as_binary::<i32>().value(record)))
    }

    fn place(&self, record: usize) -> Place {
        Place { input: self.input.clone(), unit: "row", number: (self.start.rows_before + record + 1) as u64 }
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        postcard::to_stdvec(&Bookmark { rows_before: self.start.rows_before + record, ..self.start })
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::Bookmark;

    #[test]
    fn a_kept_bookmark_is_read() {
        let kept: Bookmark = postcard::from_bytes(b"\xac\x02\x01\xe8\x07\xb0\x09").unwrap();
        assert_eq!((kept.rows_before, kept.fingerprint), (300, Some((1000, 600))));
    }
}
