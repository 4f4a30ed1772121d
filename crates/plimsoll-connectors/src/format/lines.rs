//! Plain lines of a log. A line with no time, such as one of a stack trace, belongs to the line before it.

use std::sync::Arc;

use crate::text::{DatePattern, time_at_start};

/// A time is looked for this far into a line, which is past a web server's address and user.
const SEARCHED_BYTES: usize = 160;
const ESCAPE: u8 = 0x1b;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lines {
    /// Only a time in a line's first word counts, so that one quoted in a message starts no record.
    pub starts_with_time: bool,
    pub pattern: Option<Arc<DatePattern>>,
}

/// `text` without the codes at its start that colour it on a terminal.
fn after_colours(mut text: &[u8]) -> &[u8] {
    while let [ESCAPE, b'[', code @ ..] = text
        && let [b'm', rest @ ..] =
            &code[code.iter().take_while(|byte| b"0123456789;".contains(byte)).count()..]
    {
        text = rest;
    }
    text
}

impl Lines {
    /// The format of a log in which `line` starts a record, if it has a time.
    pub(super) fn like(line: &[u8], pattern: Option<&Arc<DatePattern>>) -> Option<Self> {
        let formats =
            [true, false].map(|starts_with_time| Self { starts_with_time, pattern: pattern.cloned() });
        formats.into_iter().find(|lines| lines.time_in(line).is_some())
    }

    /// The first time in the first line of `record`. A line that is indented has none.
    pub(super) fn time_in<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let (record, mut previous) = (after_colours(record), b' ');
        for (at, &byte) in record.iter().enumerate().take(SEARCHED_BYTES) {
            if byte == b'\n' || (byte.is_ascii_whitespace() && (at == 0 || self.starts_with_time)) {
                break;
            }
            let starts_word = !previous.is_ascii_alphanumeric() && byte.is_ascii_alphanumeric();
            let rest = after_colours(&record[at..]);
            // A pattern may start with anything.
            if (starts_word || at == 0 || byte == ESCAPE)
                && let Some(len) = time_at_start(rest, self.pattern.as_deref(), at <= 1)
            {
                return Some(&rest[..len]);
            }
            previous = byte;
        }
        None
    }

    /// The newlines that are known to end records.
    pub(super) fn record_ends(&self, newlines: &[u32], bytes: &[u8], at_end: bool) -> Vec<u32> {
        let lines = newlines
            .array_windows()
            .map(|&[before, end]| (before, &bytes[before as usize + 1..end as usize]));
        let ends = lines.filter(|(_, line)| self.time_in(line).is_some()).map(|(before, _)| before);
        ends.chain(newlines.last().copied().filter(|_| at_end)).collect()
    }
}
