//! The start of a file: any title, the header, and how the records after them are to be read.

use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::csv::{fields_of, is_blank};
use super::decoder::{Decoder, Reader, Shape};
use super::framing::{first_record, without_line_ending};
use super::header::place_of;
use super::{Csv, Format, MAX_RECORD_BYTES, Span, json};
use crate::text::{Habits, printable};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The usual ones, the likeliest first.
pub(super) const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many lines may stand above a header, blank ones apart.
pub(super) const MAX_TITLE_LINES: usize = 20;

/// What there is of an input beyond the start that is being looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// More, which can be had at once.
    AtHand,
    /// Perhaps more, which may be long in coming.
    Awaited,
    Nothing,
}

/// All that reading a file's records depends on, beside the [`Reader`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Dialect {
    header: Option<ByteBuf>,
    delimiter: u8,
    pub habits: Habits,
}

#[derive(Default)]
pub struct Opening {
    /// The bytes before the first record.
    pub len: usize,
    pub dialect: Dialect,
    /// What the user should know of how the file is read.
    pub notes: Vec<String>,
}

/// What one of a file's first lines may be.
enum Line {
    Header(u8),
    /// It names some columns, but not all that are needed.
    FaultyHeader {
        matched: usize,
        why: String,
    },
    Data(u8),
    Other,
}

impl Reader {
    pub fn decoder_for(&self, dialect: &Dialect) -> Result<Decoder, String> {
        let mut reader = self.with_delimiter(dialect.delimiter);
        reader.spelling.habits = dialect.habits;
        match &dialect.header {
            Some(header) => reader.decoder_under(header),
            None => Ok(reader.decoder()),
        }
    }

    fn with_delimiter(&self, delimiter: u8) -> Self {
        let mut reader = self.clone();
        if let Format::Csv(csv) = &mut reader.format {
            csv.delimiter = delimiter;
        }
        reader
    }

    /// How to read the file that begins with `start`. There is no result if more of it must be seen.
    pub fn open(&self, start: &[u8], rest: Rest) -> Result<Option<Opening>, String> {
        if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
            return Err("it is in UTF-16, and a file that is followed must be in UTF-8".into());
        }
        let rest = if start.len() > MAX_RECORD_BYTES { Rest::Nothing } else { rest };
        let mark = if start.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let opening = match &self.format {
            Format::Csv(csv) => self.open_csv(csv, start, mark, rest)?,
            _ => self.open_lines(start, mark, rest)?,
        };
        let Some(mut opening) = opening else { return Ok(None) };
        opening.dialect.habits = self.spelling.habits;
        self.decoder_for(&opening.dialect)?;
        match self.survey(&opening.dialect, start, opening.len, rest) {
            Err(_) if rest == Rest::AtHand => Ok(None),
            survey => {
                let (habits, notes) = survey?;
                opening.dialect.habits = habits;
                opening.notes.extend(notes);
                Ok(Some(opening))
            }
        }
    }

    fn open_lines(&self, start: &[u8], mark: usize, rest: Rest) -> Result<Option<Opening>, String> {
        let text = start[mark..].trim_ascii_start();
        if rest != Rest::Nothing && !text.contains(&b'\n') {
            return Ok(None);
        }
        let mut notes = Vec::new();
        if matches!(self.format, Format::Json { .. }) {
            refuse_document(text)?;
            notes = self.respelled_fields(text.split(|&byte| byte == b'\n').next().unwrap_or_default());
        }
        let blank = &start[mark..start.len() - text.len()];
        let len = mark + memchr::memrchr(b'\n', blank).map_or(0, |newline| newline + 1);
        Ok(Some(Opening { len, notes, ..Opening::default() }))
    }

    /// A note for each column that `object` has only in another spelling.
    fn respelled_fields(&self, object: &[u8]) -> Vec<String> {
        let members = serde_json::from_slice(object).ok().and_then(json::members).unwrap_or_default();
        let names: Vec<String> = members.into_iter().map(|(name, _)| name).collect();
        let note = |&column: &usize| {
            let name = self.columns[column].name();
            let field = &names[place_of(name, &names)?];
            let note = || printable(&format!("its field `{field}` is read as `{name}`"));
            (self.shape == Shape::Typed && self.columns.find(field).is_none()).then(note)
        };
        self.wanted.iter().filter_map(note).collect()
    }

    fn open_csv(&self, csv: &Csv, start: &[u8], mark: usize, rest: Rest) -> Result<Option<Opening>, String> {
        let (mut at, mut titles, mut first_title) = (mark, 0, None);
        let (mut faulty, mut delimiter) = (None::<(usize, String)>, csv.delimiter);
        while titles <= MAX_TITLE_LINES && (at < start.len() || rest != Rest::Nothing) {
            let Some((line, len)) = self.first_line(csv, &start[at..], rest) else { return Ok(None) };
            let record = without_line_ending(&start[at..at + len]);
            match line {
                _ if record.is_empty() => {}
                Line::Header(delimiter) => {
                    let dialect =
                        Dialect { header: Some(ByteBuf::from(record)), delimiter, ..Dialect::default() };
                    let lines = if titles == 1 { "the line".into() } else { format!("the {titles} lines") };
                    let notes = (titles > 0).then(|| format!("left out {lines} above its header"));
                    return Ok(Some(Opening { len: at + len, dialect, notes: notes.into_iter().collect() }));
                }
                Line::Data(found) => {
                    delimiter = found;
                    break;
                }
                _ if DELIMITERS.iter().any(|&delimiter| is_blank(record, delimiter)) => {
                    _ = first_title.get_or_insert(at)
                }
                other => {
                    if let Line::FaultyHeader { matched, why } = other
                        && faulty.as_ref().is_none_or(|(most, _)| matched > *most)
                    {
                        faulty = Some((matched, why));
                    }
                    first_title.get_or_insert(at);
                    titles += 1;
                }
            }
            at += len;
        }
        if let Some((_, why)) = faulty {
            return Err(why);
        }
        let dialect = Dialect { delimiter, ..Dialect::default() };
        Ok(Some(Opening { len: first_title.unwrap_or(at), dialect, notes: Vec::new() }))
    }

    /// What `text` starts with, under the delimiter that makes the most of it, and the length of that.
    fn first_line(&self, csv: &Csv, text: &[u8], rest: Rest) -> Option<(Line, usize)> {
        let others = DELIMITERS
            .into_iter()
            .filter(|&other| csv.finds_delimiter && other != csv.delimiter && Some(other) != csv.quote);
        let mut best: Option<((u8, usize), Line, usize)> = None;
        for delimiter in [csv.delimiter].into_iter().chain(others) {
            let csv = Csv { delimiter, ..csv.clone() };
            let len = first_record(text, &csv, rest == Rest::Nothing)?;
            let line = self.with_delimiter(delimiter).judge(without_line_ending(&text[..len]), &csv);
            let merit = match &line {
                Line::Header(_) => (3, 0),
                Line::FaultyHeader { matched, .. } if *matched > 0 => (2, *matched),
                Line::Data(_) => (1, 0),
                _ => (0, 0),
            };
            if best.as_ref().is_none_or(|(most, ..)| merit > *most) {
                best = Some((merit, line, len));
            }
            // No other delimiter may hold up a line that is plain as it is.
            if merit.0 == 3 || (merit.0 == 1 && self.columns.len() > 1) {
                break;
            }
        }
        best.map(|(_, line, len)| (line, len))
    }

    fn judge(&self, record: &[u8], csv: &Csv) -> Line {
        let fields = fields_of(record, csv).unwrap_or_default();
        let matched = self.places_among(&fields).iter().flatten().count();
        let is_data = || self.reads_as_data(record);
        // A value may happen to equal a column's name, but such a row still reads as data.
        let is_header = match csv.header {
            Some(said) => said,
            None => matched > 0 && (2 * matched > self.columns.len() || !is_data()),
        };
        // A spreadsheet pads a title to the width of its table.
        let is_title =
            || fields.len() > 1 && fields[1..].iter().all(String::is_empty) && csv.header.is_none();
        match is_header.then(|| self.decoder_under(record)) {
            Some(Ok(_)) => Line::Header(csv.delimiter),
            Some(Err(why)) => Line::FaultyHeader { matched, why },
            None if is_data() && !is_title() => Line::Data(csv.delimiter),
            None => Line::Other,
        }
    }

    fn reads_as_data(&self, record: &[u8]) -> bool {
        let every_column = Self { wanted: (0..self.columns.len()).collect(), ..self.clone() };
        let reader = if self.shape == Shape::Typed { &every_column } else { self };
        let line = Buffer::from([record, b"\n"].concat());
        let decoded = reader.decoder().decode(&line, &[Span { start: 0, end: record.len() as u32 }]);
        decoded.is_ok_and(|(_, rejects)| rejects.is_empty())
    }
}

/// JSON that is not a line to a record would be rejected line by line, with no word of why.
pub(super) fn refuse_document(text: &[u8]) -> Result<(), String> {
    let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    match first_line {
        b"{" if text[1..].trim_ascii_start().starts_with(b"\"") => {
            Err("its JSON objects take several lines each; `jq -c .` makes JSON lines of them".into())
        }
        [b'[', ..] if text[1..].trim_ascii_start().starts_with(b"{") => {
            Err("it is one JSON array; `jq -c '.[]'` makes JSON lines of it".into())
        }
        _ => Ok(()),
    }
}
