//! Plain lines of a log. A line with no time, such as one of a stack trace, belongs to the line before it.
//!
//! The first lines settle where the time stands. What stands there and looks like a time always starts a
//! record, and is taken whole, so one that cannot be read is rejected and not passed over.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::log_shape::LogShape;
use crate::text::{
    DatePattern, Spelling, TIME_FORMAT, TimeFormat, has_zone, quoted, time_at_start, zone_len,
};

/// A time is looked for this far into a line, which is past a web server's address and user.
const SEARCHED_BYTES: usize = 160;
const JUDGED_LINES: usize = 200;
const ESCAPE: u8 = 0x1b;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lines {
    pattern: Option<Arc<DatePattern>>,
    /// A number may be a time wherever it stands.
    is_epoch: bool,
    /// Absent if only a time in a line's first word counts, so that one quoted in a message starts no record.
    inner: Option<Inner>,
    time_shape: LogShape,
    /// What follows a time is its zone if it could be one, as `CET` and `-03` could.
    has_zones: bool,
}

/// A time further in counts if it is as many words in as the example's, or the line starts as that did.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Inner {
    words_before: usize,
    first_word: LogShape,
}

/// The first line of `record`, without the codes that colour it on a terminal.
fn plain_line(record: &[u8]) -> Cow<'_, [u8]> {
    let line = &record[..memchr::memchr(b'\n', record).unwrap_or(record.len())];
    let Some(first) = memchr::memchr(ESCAPE, line) else { return line.into() };
    let coloured = line[first + 1..].split(|&byte| byte == ESCAPE).flat_map(|piece| {
        let code = piece.iter().take_while(|byte| b"[0123456789;".contains(byte)).count();
        piece[code..].strip_prefix(b"m").unwrap_or(piece)
    });
    line[..first].iter().chain(coloured).copied().collect()
}

fn first_word(line: &[u8]) -> &[u8] {
    line.split(u8::is_ascii_whitespace).next().unwrap_or_default()
}

fn words_in(text: &[u8]) -> usize {
    text.array_windows().filter(|[a, b]| !a.is_ascii_whitespace() && b.is_ascii_whitespace()).count()
}

/// The length of the digits that carry on from a time, as `:123` does.
fn tail_len(text: &[u8]) -> usize {
    let is_tail = |at: usize| matches!(text[at..], [b'0'..=b'9', ..] | [b':' | b'.', b'0'..=b'9', ..]);
    (0..text.len()).take_while(|&at| is_tail(at)).count()
}

/// A time of day at the start of `text`, which is not the start of a network address.
fn clock_len(text: &[u8]) -> Option<usize> {
    let parts = text[..tail_len(text)].split(|&byte| byte == b':').map(<[u8]>::len);
    matches!(parts.take(5).collect::<Vec<_>>()[..], [1 | 2, 2, 2..=12] | [1 | 2, 2, 2, 3])
        .then(|| tail_len(text))
}

impl Lines {
    /// How the log that starts with `text` is read, or why it cannot be.
    pub(super) fn of(text: &[u8], spelling: &Spelling) -> Result<Self, String> {
        let pattern =
            if let TimeFormat::Pattern(pattern) = &spelling.time_format { Some(pattern) } else { None };
        let any = Self {
            pattern: pattern.cloned(),
            is_epoch: spelling.time_format == TimeFormat::Epoch,
            ..Self::default()
        };
        let lines = text.split(|&byte| byte == b'\n').map(plain_line);
        let lines = lines.filter(|line| line.first().is_some_and(|first| !first.is_ascii_whitespace()));
        let lines: Vec<_> = lines.take(JUDGED_LINES).collect();
        let times: Vec<_> = lines.iter().filter_map(|line| Some((line, any.find(line, true)?))).collect();
        let (leading, inner): (Vec<_>, Vec<_>) =
            times.iter().partition(|(line, time)| words_in(&line[..=time.start]) == 0);
        let (line, time) = match (leading.first(), inner.first()) {
            (Some(&example), _) if leading.len() >= inner.len() => example,
            (_, Some(&example)) => example,
            _ => return Err(any.why_no_time(&lines)),
        };
        let words_before = words_in(&line[..=time.start]);
        let first_word_shape = LogShape::of(first_word(line));
        let alike = lines.iter().filter(|line| LogShape::of(first_word(line)) == first_word_shape).count();
        if words_before > 0 && 2 * inner.len() <= alike {
            return Err(format!(
                "few of its lines hold a time such as {}, so that is part of a message. Give the pattern of the \
                 lines' own times with {TIME_FORMAT}",
                quoted(&line[time.clone()])
            ));
        }
        // A number such as -12 is more often a reading.
        let is_zoned = |(line, time): &&(&Cow<[u8]>, Range<usize>)| {
            let rest = &line[time.end..];
            has_zone(&line[time.clone()])
                || (zone_len(rest).is_some()
                    && !matches!(
                        rest[1..],
                        [b'-', b'1'..=b'9', b'0'..=b'9'] | [b'-', b'1'..=b'9', b'0'..=b'9', b' ', ..]
                    ))
        };
        Ok(Self {
            inner: (words_before > 0).then_some(Inner { words_before, first_word: first_word_shape }),
            time_shape: LogShape::of_time(&line[time.clone()]),
            has_zones: 2 * times.iter().filter(is_zoned).count() > times.len(),
            ..any
        })
    }

    fn why_no_time(&self, lines: &[Cow<[u8]>]) -> String {
        if self.pattern.is_some() {
            return "none of its first lines holds a time that fits the time format".into();
        }
        let epoch = Self { is_epoch: true, ..self.clone() };
        let clock = lines.iter().find_map(|line| {
            (0..line.len().min(SEARCHED_BYTES))
                .find_map(|at| Some(quoted(&line[at..][..clock_len(&line[at..])?])))
        });
        let number = lines.iter().find_map(|line| Some(quoted(&line[epoch.find(line, true)?])));
        match (clock, number) {
            (Some(clock), _) => {
                format!("{clock} has no date that is understood. Give the pattern of both with {TIME_FORMAT}")
            }
            (_, Some(number)) => format!("if {number} is a time since 1970, say `epoch` with {TIME_FORMAT}"),
            _ => format!(
                "its first lines hold no time. Name a column with --time, or give the time's pattern with {TIME_FORMAT}"
            ),
        }
    }

    /// The first time in `line`, or what has a time's shape. A line that is indented has none.
    fn find(&self, line: &[u8], is_anywhere: bool) -> Option<Range<usize>> {
        let mut previous = b' ';
        for (at, &byte) in line.iter().enumerate().take(SEARCHED_BYTES) {
            if byte.is_ascii_whitespace() && (at == 0 || !is_anywhere) {
                break;
            }
            // A pattern may start with anything, and follow a letter.
            let starts_word = !previous.is_ascii_alphanumeric() && byte.is_ascii_alphanumeric();
            let starts_number = self.pattern.is_some() && byte.is_ascii_digit() && !previous.is_ascii_digit();
            if starts_word || starts_number || at == 0 {
                let rest = &line[at..];
                let len = time_at_start(rest, self.pattern.as_deref(), at <= 1 || self.is_epoch);
                if let Some(len) = len.or_else(|| self.time_shape.len_in(rest)) {
                    return Some(at..at + len + tail_len(&rest[len..]));
                }
                // Any later time is not the line's own.
                if b" [".contains(&previous)
                    && byte.is_ascii_digit()
                    && self.pattern.is_none()
                    && !self.is_epoch
                    && clock_len(rest).is_some()
                {
                    break;
                }
            }
            previous = byte;
        }
        None
    }

    /// The time of the record, if its first line starts one.
    pub(super) fn time_in<'a>(&self, record: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let line = plain_line(record);
        let mut time = self.find(&line, self.inner.is_some())?;
        if let Some(inner) = &self.inner
            && ![0, inner.words_before].contains(&words_in(&line[..=time.start]))
            && inner.first_word.len_in(&line) != Some(first_word(&line).len())
        {
            return None;
        }
        // A time that has its zone already is followed by its message.
        if let Some(len) =
            zone_len(&line[time.end..]).filter(|_| self.has_zones && !has_zone(&line[time.clone()]))
        {
            time.end += len;
        }
        Some(match line {
            Cow::Borrowed(line) => line[time].into(),
            Cow::Owned(line) => line[time].to_vec().into(),
        })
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
