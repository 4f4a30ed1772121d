//! Finds where records end, without parsing them.
//!
//! A newline ends a record unless it is inside a well-formed quoted CSV field. So a stray or unclosed
//! quote costs its own line and no more, wherever the input happens to be cut.

use memchr::memchr;

use super::places::places_of;
use super::{Csv, Format};

pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;
/// A quote that stays open for this long is taken for a mistake.
const MAX_QUOTED_BYTES: usize = 1 << 20;

/// A record's bytes within a chunk, without its line ending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

pub(super) enum Quoted {
    /// The field ends before this index.
    Closed(usize),
    Malformed,
    /// More input is needed to tell.
    Unknown,
}

/// Follows the quoted field that opens at `open`.
pub(super) fn follow_quoted(bytes: &[u8], open: usize, delimiter: u8, at_end: bool) -> Quoted {
    let (quote, limit) = (bytes[open], open + MAX_QUOTED_BYTES);
    let mut from = open + 1;
    while let Some(found) = bytes.get(from..limit.min(bytes.len())).and_then(|rest| memchr(quote, rest)) {
        let after = from + found + 1;
        match bytes[after..] {
            [next, ..] if next == quote => from = after + 1,
            [] | [b'\r'] if !at_end => return Quoted::Unknown,
            [] | [b'\n', ..] | [b'\r', b'\n', ..] => return Quoted::Closed(after),
            [next, ..] if next == delimiter => return Quoted::Closed(after),
            _ => return Quoted::Malformed,
        }
    }
    if at_end || bytes.len() >= limit { Quoted::Malformed } else { Quoted::Unknown }
}

/// The newlines that are known to end records. `bytes` starts at a record.
pub(super) fn record_ends(bytes: &[u8], format: &Format, at_end: bool) -> Vec<u32> {
    ends_among(&places_of(b'\n', bytes), bytes, format, at_end)
}

/// The same, given all the newlines.
pub(crate) fn ends_among(newlines: &[u32], bytes: &[u8], format: &Format, at_end: bool) -> Vec<u32> {
    if let Format::Lines(lines) = format {
        return lines.record_ends(newlines, bytes, at_end);
    }
    let &Format::Csv(Csv { quote: Some(quote), delimiter, .. }) = format else { return newlines.into() };
    let (mut ends, mut rest, mut from) = (Vec::new(), newlines, 0);
    let before =
        |rest: &[u32], index: usize| rest.iter().take_while(|&&newline| (newline as usize) < index).count();
    while let Some(open) = memchr(quote, &bytes[from..]).map(|found| from + found) {
        let passed;
        (passed, rest) = rest.split_at(before(rest, open));
        ends.extend_from_slice(passed);
        from = open + 1;
        if open == 0 || bytes[open - 1] == delimiter || bytes[open - 1] == b'\n' {
            match follow_quoted(bytes, open, delimiter, at_end) {
                Quoted::Closed(after) => (from, rest) = (after, &rest[before(rest, after)..]),
                Quoted::Malformed => from = rest.first().map_or(bytes.len(), |&newline| newline as usize),
                Quoted::Unknown => return ends,
            }
        }
    }
    ends.extend_from_slice(rest);
    ends
}

/// The length of the first record with its line ending, if all of it is there.
pub(super) fn first_record(bytes: &[u8], csv: &Csv, at_end: bool) -> Option<usize> {
    let mut at = 0;
    loop {
        if bytes.get(at).is_some_and(|&byte| Some(byte) == csv.quote) {
            match follow_quoted(bytes, at, csv.delimiter, at_end) {
                Quoted::Closed(after) => at = after,
                Quoted::Malformed => at = memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |found| at + found),
                Quoted::Unknown => return None,
            }
        }
        match memchr::memchr2(csv.delimiter, b'\n', &bytes[at..]) {
            Some(found) if bytes[at + found] == b'\n' => return Some(at + found + 1),
            Some(found) => at += found + 1,
            None => return at_end.then_some(bytes.len()),
        }
    }
}

/// The records that end at `ends`.
pub(crate) fn spans_of(bytes: &[u8], ends: &[u32]) -> Vec<Span> {
    let mut next_start = 0;
    let spans = ends.iter().map(|&end| {
        let start = std::mem::replace(&mut next_start, end + 1);
        Span { start, end: end - u32::from(end > start && bytes[end as usize - 1] == b'\r') }
    });
    spans.collect()
}

#[inline]
pub(crate) fn without_line_ending(line: &[u8]) -> &[u8] {
    match line {
        [record @ .., b'\r', b'\n'] | [record @ .., b'\n'] | record => record,
    }
}
