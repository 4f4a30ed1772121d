//! Cuts a stream of bytes into chunks of whole records, and keeps count of where each record stood.

use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use plimsoll_engine::source::{Chunk, Decoded, Place, Records};
use plimsoll_engine::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::format::{
    Decoder, Dialect, Format, MAX_RECORD_BYTES, Reader, Rest, Shape, Span, ends_among, places_of, spans_of,
    without_line_ending,
};

/// How much of a file's start is remembered, to know the file again.
const FINGERPRINT_BYTES: usize = 1024;
/// How much of the text beside a bookmark is remembered, to know that nothing before it has moved.
const LANDMARK_BYTES: usize = 512;

/// A place between two records of a file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub offset: u64,
    lines_before: u64,
    /// There is none until what comes before the first record has been passed.
    dialect: Option<Dialect>,
    /// The length and hash of the file's first bytes.
    fingerprint: (usize, u64),
    /// What follows continues a record that was too long.
    in_overlong_record: bool,
}

impl Bookmark {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    /// Whether this could have been made in the file that begins with `start`.
    pub fn fits(&self, start: &[u8]) -> bool {
        let (len, hash) = self.fingerprint;
        len == 0 || start.get(..len).is_some_and(|start| plimsoll_engine::keys::hash(start) == hash)
    }
}

/// The text beside a bookmark, which is saved after it. Format 1 had none.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Landmark {
    pub offset: u64,
    pub len: u64,
    hash: u64,
}

impl Landmark {
    pub fn after_bookmark(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes::<(Bookmark, Self)>(bytes).ok().map(|(_, landmark)| landmark)
    }

    pub fn is_start_of(&self, text: &[u8]) -> bool {
        text.get(..self.len as usize).is_some_and(|start| plimsoll_engine::keys::hash(start) == self.hash)
    }
}

pub(super) struct Cutter {
    reader: Arc<Reader>,
    input: Arc<str>,
    decoder: Option<Arc<Decoder>>,
    /// Bytes that have been read and are in no chunk yet, and where they start.
    pending: Vec<u8>,
    pub bookmark: Bookmark,
    /// An earlier pass has said how the input is read.
    pub is_quiet: bool,
    /// When a file that no longer grows was last written.
    pub written_ms: Option<i64>,
}

impl Cutter {
    pub fn new(reader: Arc<Reader>, input: &str, bookmark: Bookmark) -> Result<Self> {
        let decoder = bookmark.dialect.as_ref().map(|dialect| reader.decoder_for(dialect).map(Arc::new));
        let decoder = decoder.transpose().map_err(|why| Error::Connector(format!("{input}: {why}")))?;
        Ok(Self {
            reader,
            input: input.into(),
            decoder,
            pending: Vec::new(),
            bookmark,
            is_quiet: false,
            written_ms: None,
        })
    }

    pub fn is_verbatim(&self) -> bool {
        self.reader.shape == Shape::Verbatim
    }

    /// Passes what comes before the first record of the input that begins with `start`, unless that is done.
    /// It returns false if it must see more.
    pub fn open(&mut self, start: &[u8], rest: Rest) -> Result<bool> {
        if self.decoder.is_some() {
            return Ok(true);
        }
        let blame = |why: String| Error::Connector(format!("{}: {why}", self.input));
        let mut reader = Reader::clone(&self.reader);
        reader.spelling.written_ms = self.written_ms;
        let Some(opening) = reader.open(start, rest).map_err(blame)? else { return Ok(false) };
        self.decoder = Some(Arc::new(self.reader.decoder_for(&opening.dialect).map_err(blame)?));
        opening
            .notes
            .iter()
            .filter(|_| !self.is_quiet)
            .for_each(|note| tracing::warn!("{}: {note}", self.input));
        let known = &start[..start.len().min(FINGERPRINT_BYTES)];
        self.bookmark = Bookmark {
            offset: opening.len as u64,
            lines_before: memchr::memchr_iter(b'\n', &start[..opening.len]).count() as u64,
            dialect: Some(opening.dialect),
            fingerprint: (known.len(), plimsoll_engine::keys::hash(known)),
            in_overlong_record: false,
        };
        Ok(true)
    }

    /// Whether the pending bytes are a record of a log that only a further line could make longer.
    pub fn holds_whole_lines(&self) -> bool {
        matches!(self.reader.format, Format::Lines(_)) && self.pending.ends_with(b"\n")
    }

    /// The offset of the next byte to be read.
    pub fn read_offset(&self) -> u64 {
        self.bookmark.offset + self.pending.len() as u64
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// Reads about `wanted_bytes`, and returns how many there were.
    pub fn fill(&mut self, from: impl Read, wanted_bytes: usize) -> io::Result<usize> {
        let room = self.room_for(wanted_bytes);
        from.take((room.capacity() - room.len()) as u64).read_to_end(room)
    }

    /// The pending bytes, to be added to, with spare capacity for about `wanted_bytes`.
    pub fn room_for(&mut self, wanted_bytes: usize) -> &mut Vec<u8> {
        // Doubling keeps the cost of a long record linear.
        let wanted_bytes = wanted_bytes.max(self.pending.len());
        self.pending.shrink_to(self.pending.len() + wanted_bytes);
        self.pending.reserve_exact(wanted_bytes);
        &mut self.pending
    }

    /// Takes the first `len` pending bytes. The last `added` of them were not in the input.
    fn take(&mut self, len: usize, added: usize) -> Vec<u8> {
        let rest = self.pending.split_off(len);
        let taken = std::mem::replace(&mut self.pending, rest);
        self.bookmark.offset += (len - added) as u64;
        taken
    }

    /// The whole records that are pending, if there are any. `at_end` says that no more bytes will come.
    pub fn cut(&mut self, at_end: bool) -> Result<Option<Box<dyn Chunk>>> {
        if self.decoder.is_none() {
            let start = std::mem::take(&mut self.pending);
            let is_open = self.open(&start, if at_end { Rest::Nothing } else { Rest::Awaited });
            self.pending = start;
            if is_open? {
                self.pending.drain(..self.bookmark.offset as usize);
            }
        }
        let Some(decoder) = self.decoder.clone() else { return Ok(None) };
        let added = usize::from(at_end && self.pending.last().is_some_and(|&last| last != b'\n'));
        self.pending.extend((added == 1).then_some(b'\n'));
        let chunk = self.cut_records(decoder, at_end, added);
        if added == 1 {
            self.pending.pop();
        }
        Ok(chunk)
    }

    fn cut_records(&mut self, decoder: Arc<Decoder>, at_end: bool, added: usize) -> Option<Box<dyn Chunk>> {
        let newlines = places_of(b'\n', &self.pending);
        let ends = ends_among(&newlines, &self.pending, decoder.format(), at_end);
        let first_len = ends.first().map_or(self.pending.len(), |&end| end as usize + 1);
        let is_overlong = first_len > MAX_RECORD_BYTES || self.bookmark.in_overlong_record;
        let len = match ends.last() {
            _ if first_len > MAX_RECORD_BYTES => MAX_RECORD_BYTES,
            None => return None,
            Some(_) if is_overlong => first_len,
            Some(&last) => last as usize + 1,
        };
        let start = self.bookmark.clone();
        self.bookmark.in_overlong_record = first_len > MAX_RECORD_BYTES;
        self.bookmark.lines_before += newlines.partition_point(|&place| (place as usize) < len) as u64;
        let bytes = self.take(len, if len == self.pending.len() { added } else { 0 }).into();
        let text =
            Text { input: self.input.clone(), bytes, records: Vec::new(), start, end: self.bookmark.clone() };
        let decoder = if is_overlong { Err(self.reader.clone()) } else { Ok(decoder) };
        Some(Box::new(TextChunk { text, ends, decoder }))
    }
}

struct TextChunk {
    text: Text,
    ends: Vec<u32>,
    /// There is no decoder for a piece of a record that is too long.
    decoder: Result<Arc<Decoder>, Arc<Reader>>,
}

impl Chunk for TextChunk {
    fn size_bytes(&self) -> usize {
        self.text.bytes.len()
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let Self { mut text, ends, decoder } = *self;
        let (batch, rejects) = match decoder {
            Ok(decoder) => {
                text.records = spans_of(&text.bytes, &ends);
                decoder.drop_blank(&text.bytes, &mut text.records);
                decoder.decode(&text.bytes, &text.records)?
            }
            Err(reader) => {
                text.records = vec![Span { start: 0, end: without_line_ending(&text.bytes).len() as u32 }];
                let reason =
                    format!("this is a piece of a record that is longer than {} MB", MAX_RECORD_BYTES >> 20);
                (RecordBatch::new_empty(reader.schema()), vec![(0, reason)])
            }
        };
        Ok(Decoded { batch, rejects, records: Arc::new(text) })
    }
}

struct Text {
    input: Arc<str>,
    bytes: Buffer,
    records: Vec<Span>,
    start: Bookmark,
    end: Bookmark,
}

impl Text {
    fn lines_before(&self, record: usize) -> u64 {
        let is_line_for_record = self.end.lines_before - self.start.lines_before == self.records.len() as u64;
        let count = || memchr::memchr_iter(b'\n', &self.bytes[..self.records[record].start as usize]).count();
        self.start.lines_before + if is_line_for_record { record } else { count() } as u64
    }
}

impl Records for Text {
    fn text(&self, record: usize) -> &[u8] {
        self.records[record].of(&self.bytes)
    }

    fn place(&self, record: usize) -> Place {
        Place { input: self.input.clone(), unit: "line", number: self.lines_before(record) + 1 }
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        let bookmark = self.records.get(record).map_or_else(
            || self.end.clone(),
            |span| {
                let offset = self.start.offset + u64::from(span.start);
                Bookmark { offset, lines_before: self.lines_before(record), ..self.start.clone() }
            },
        );
        // The chunk may end in a line ending that the file lacks.
        let text = &self.bytes[..(self.end.offset - self.start.offset) as usize];
        let from = ((bookmark.offset - self.start.offset) as usize).saturating_sub(LANDMARK_BYTES);
        let beside = &text[from..text.len().min(from + LANDMARK_BYTES)];
        let (offset, len) = (self.start.offset + from as u64, beside.len() as u64);
        let landmark = Landmark { offset, len, hash: plimsoll_engine::keys::hash(beside) };
        postcard::to_stdvec(&(bookmark, landmark)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::Csv;

    /// The line, text and reason for rejection of each record, when `input` comes in pieces.
    fn records_of(input: &[u8], mut piece_len: impl FnMut() -> usize) -> Vec<(u64, Vec<u8>, Option<String>)> {
        let columns = ["a", "b"].map(|name| Field::new(name, DataType::Utf8, true)).into_iter().collect();
        let reader = Reader {
            format: Format::Csv(Csv::default()),
            columns,
            wanted: vec![0, 1],
            clock: None,
            shape: Shape::Typed,
            spelling: Default::default(),
        };
        let mut cutter = Cutter::new(Arc::new(reader), "input", Bookmark::default()).unwrap();
        let (mut found, mut rest) = (Vec::new(), input);
        loop {
            let piece = rest.split_off(..piece_len().min(rest.len())).unwrap();
            cutter.push(piece);
            while let Some(chunk) = cutter.cut(piece.is_empty()).unwrap() {
                let Decoded { batch, rejects, records } = chunk.decode().unwrap();
                found.extend((0..batch.num_rows() + rejects.len()).map(|index| {
                    let reason =
                        rejects.iter().find(|reject| reject.0 == index).map(|reject| reject.1.clone());
                    (records.place(index).number, records.text(index).to_vec(), reason)
                }));
            }
            if piece.is_empty() {
                assert_eq!((cutter.bookmark.offset, cutter.pending_bytes()), (input.len() as u64, 0));
                return found;
            }
        }
    }

    #[test]
    fn records_are_the_same_however_the_bytes_are_cut() {
        let parts = ["x", "yz", ",", ",", "\"", "\"\"", "\n", "\n", "\r\n", "\r", ",\"", "\",", "\"\n"];
        let mut rng = SmallRng::seed_from_u64(2);
        for _ in 0..3000 {
            let mut input = ["", "a,b\n", "\u{feff}b,a\r\n"][rng.random_range(0..3)].to_owned();
            input.extend((0..rng.random_range(0..60)).map(|_| parts[rng.random_range(0..parts.len())]));
            let whole = records_of(input.as_bytes(), || usize::MAX);
            assert_eq!(records_of(input.as_bytes(), || 1), whole, "{input:?}");
            assert_eq!(records_of(input.as_bytes(), || rng.random_range(1..20)), whole, "{input:?}");
            let kept = |bytes: &[u8]| bytes.iter().filter(|byte| b"xyz\"".contains(byte)).count();
            assert_eq!(whole.iter().map(|record| kept(&record.1)).sum::<usize>(), kept(input.as_bytes()));
        }
    }
}
