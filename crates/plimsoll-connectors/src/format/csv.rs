//! Splits CSV records into fields.

use std::borrow::Cow;

use super::Csv;
use super::columns::Cell;
use super::framing::{Quoted, Span, follow_quoted};
use super::places::places_of;

/// The records of a chunk that have the right number of fields.
pub(super) struct Grid<'a, 'c> {
    bytes: &'a [u8],
    csv: &'c Csv,
    width: usize,
    has_quotes: bool,
    rows: Cow<'c, [Span]>,
    /// One fewer than `width` for each row.
    delimiters: Vec<u32>,
}

/// Appends those of `candidates` that delimit the record's fields, and moves past the record.
/// False if a quoted field is malformed.
fn find_delimiters(
    bytes: &[u8],
    record: Span,
    csv: &Csv,
    candidates: &mut &[u32],
    delimiters: &mut Vec<u32>,
) -> bool {
    let (bytes, mut at) = (&bytes[..record.end as usize], record.start as usize);
    loop {
        if bytes.get(at).is_some_and(|&first| Some(first) == csv.quote) {
            let Quoted::Closed(after) = follow_quoted(bytes, at, csv.delimiter, true) else { return false };
            at = after;
        }
        *candidates = &candidates[candidates.iter().take_while(|&&place| (place as usize) < at).count()..];
        let Some((&place, rest)) = candidates.split_first().filter(|&(&place, _)| place < record.end) else {
            return true;
        };
        delimiters.push(place);
        (at, *candidates) = (place as usize + 1, rest);
    }
}

/// Whether `places` are `count` delimiters inside each record, and no others.
fn are_regular(records: &[Span], places: &[u32], count: usize) -> bool {
    let is_inside = |(record, own): (&Span, &[u32])| (own[0] >= record.start) & (own[count - 1] < record.end);
    places.len() == records.len() * count
        && (count == 0
            || records.iter().zip(places.chunks_exact(count)).fold(true, |all, it| all & is_inside(it)))
}

impl<'a, 'c> Grid<'a, 'c> {
    pub fn new(
        bytes: &'a [u8],
        records: &'c [Span],
        csv: &'c Csv,
        width: usize,
        rejects: &mut Vec<(usize, String)>,
    ) -> Self {
        let has_quotes = csv.quote.is_some_and(|quote| memchr::memchr(quote, bytes).is_some());
        let (places, count) = (places_of(csv.delimiter, bytes), width.saturating_sub(1));
        if !has_quotes && are_regular(records, &places, count) {
            return Self { bytes, csv, width, has_quotes, rows: records.into(), delimiters: places };
        }
        let (mut rows, mut delimiters) =
            (Vec::with_capacity(records.len()), Vec::with_capacity(places.len()));
        let mut candidates = &places[..];
        for (index, &record) in records.iter().enumerate() {
            let is_well_formed = find_delimiters(bytes, record, csv, &mut candidates, &mut delimiters);
            let reason = match 1 + delimiters.len() - rows.len() * count {
                _ if !is_well_formed => {
                    "a quoted field is not closed, or has text after its closing quote".into()
                }
                fields if fields != width => format!("expected {width} fields, found {fields}"),
                _ => {
                    rows.push(record);
                    continue;
                }
            };
            rejects.push((index, reason));
            delimiters.truncate(rows.len() * count);
        }
        Self { bytes, csv, width, has_quotes, rows: rows.into(), delimiters }
    }

    /// Whether every field's text is its value.
    pub fn is_plain(&self) -> bool {
        !self.has_quotes && self.csv.null_literal.is_none()
    }

    /// Where a field of each record stands.
    pub fn spans(&self, field: usize) -> impl ExactSizeIterator<Item = Span> + Clone {
        let (count, delimiters) = (self.width - 1, &self.delimiters[..]);
        self.rows.iter().enumerate().map(
            #[inline(always)]
            move |(row, record)| {
                let delimiter = row * count + field;
                let start = if field == 0 { record.start } else { delimiters[delimiter - 1] + 1 };
                Span { start, end: if field == count { record.end } else { delimiters[delimiter] } }
            },
        )
    }

    /// A field of each record, as it is written.
    pub fn texts(&self, field: usize) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let bytes = self.bytes;
        self.spans(field).map(move |span| span.of(bytes))
    }

    pub fn cells(&self, field: usize) -> impl ExactSizeIterator<Item = Cell<'a>> {
        let (quote, null_literal) = (self.csv.quote, self.csv.null_literal.as_deref());
        self.texts(field).map(move |text| match text {
            [open, inner @ .., _] if Some(*open) == quote => Some(unescape(inner, *open)),
            _ if null_literal.is_some_and(|null| null.as_bytes() == text) => None,
            _ => Some(Cow::Borrowed(text)),
        })
    }
}

#[inline(never)]
fn unescape(inner: &[u8], quote: u8) -> Cow<'_, [u8]> {
    if !inner.contains(&quote) {
        return Cow::Borrowed(inner);
    }
    let mut is_second = false;
    let once = inner.iter().filter(|&&byte| {
        is_second = byte == quote && !is_second;
        byte != quote || is_second
    });
    once.copied().collect()
}

/// The fields of one record, as text, unless it is malformed.
pub(super) fn fields_of(record: &[u8], csv: &Csv) -> Option<Vec<String>> {
    let (span, mut delimiters) = (Span { start: 0, end: record.len() as u32 }, Vec::new());
    find_delimiters(record, span, csv, &mut &places_of(csv.delimiter, record)[..], &mut delimiters)
        .then_some(())?;
    let grid = Grid {
        bytes: record,
        csv,
        width: delimiters.len() + 1,
        has_quotes: true,
        delimiters,
        rows: vec![span].into(),
    };
    let cells = (0..grid.width).flat_map(|field| grid.cells(field));
    let text = |cell: &[u8]| String::from_utf8_lossy(cell).trim().to_owned();
    Some(cells.map(|cell| text(&unpadded(cell, csv).unwrap_or_default())).collect())
}

/// A cell of a file that has a space after each delimiter.
pub(super) fn unpadded<'a>(cell: Cell<'a>, csv: &Csv) -> Cell<'a> {
    let Some(Cow::Borrowed(text @ [b' ', ..])) = cell else { return cell };
    match text.trim_ascii_start() {
        [open, inner @ .., close] if Some(*open) == csv.quote && open == close => {
            Some(unescape(inner, *open))
        }
        text if csv.null_literal.as_ref().is_some_and(|null| null.as_bytes() == text) => None,
        text => Some(Cow::Borrowed(text)),
    }
}

/// Whether a record holds nothing but spaces and `delimiter`.
#[inline]
pub(super) fn is_blank(record: &[u8], delimiter: u8) -> bool {
    record.iter().all(|&byte| byte == b' ' || byte == b'\t' || byte == delimiter)
}
