//! Java's date patterns, which Flink's functions take, in terms of chrono's.

use chrono::format::{Fixed, Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Days, FixedOffset, NaiveDate, NaiveDateTime, Timelike};
use plimsoll_engine::Zone;

use super::written::{Date, Written};
use super::zone_names::WrittenZone;

/// No time is longer than this.
const MAX_TIME_BYTES: usize = 100;
const PLACEHOLDER: char = '\0';

#[derive(Debug, PartialEq, Eq)]
pub struct DatePattern {
    items: Vec<Item<'static>>,
    /// The fields that chrono lacks. Each has a [`PLACEHOLDER`] among the items.
    own_fields: Vec<(char, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PatternPart {
    /// A letter, and how often it is repeated.
    Field(char, usize),
    /// Any other character, outside quotes.
    Mark(char),
    Quoted(char),
}

impl PatternPart {
    pub fn unsupported(letter: char, count: usize) -> String {
        format!("`{}` in a date pattern is not supported", letter.to_string().repeat(count))
    }
}

pub fn pattern_parts(pattern: &str) -> Vec<PatternPart> {
    let (mut parts, mut characters, mut in_quotes) = (Vec::new(), pattern.chars().peekable(), false);
    while let Some(c) = characters.next() {
        if c == '\'' && characters.next_if_eq(&c).is_none() {
            in_quotes = !in_quotes;
        } else if in_quotes {
            parts.push(PatternPart::Quoted(c));
        } else if c.is_ascii_alphabetic() {
            parts.push(PatternPart::Field(c, 1 + std::iter::from_fn(|| characters.next_if_eq(&c)).count()));
        } else {
            parts.push(PatternPart::Mark(c));
        }
    }
    parts
}

impl DatePattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        Self::of_parts(pattern_parts(pattern))
    }

    pub fn of_parts(parts: Vec<PatternPart>) -> Result<Self, String> {
        let (mut translated, mut own_fields) = (String::new(), Vec::new());
        for part in parts {
            match part {
                PatternPart::Field(letter, count)
                    if specifier(letter, count).is_none()
                        && own_field(letter, count, &DateTime::default()).is_some() =>
                {
                    translated.push(PLACEHOLDER);
                    own_fields.push((letter, count));
                }
                PatternPart::Mark(PLACEHOLDER) | PatternPart::Quoted(PLACEHOLDER) => {
                    return Err("a date pattern cannot hold NUL".into());
                }
                PatternPart::Field(letter, count) => {
                    translated +=
                        specifier(letter, count).ok_or_else(|| PatternPart::unsupported(letter, count))?
                }
                PatternPart::Mark(c) | PatternPart::Quoted(c) => {
                    translated.extend(std::iter::repeat_n(c, if c == '%' { 2 } else { 1 }))
                }
            }
        }
        Ok(Self { own_fields, ..Self::strftime(&translated)? })
    }

    /// A pattern as C and Python spell it.
    pub(super) fn strftime(pattern: &str) -> Result<Self, String> {
        let items = StrftimeItems::new(&pattern.replace(".%f", "%.f")).parse_to_owned();
        items
            .map(|items| Self { items, own_fields: Vec::new() })
            .map_err(|error| format!("bad date pattern: {error}"))
    }

    /// It is an error unless the pattern gives at least a month and a day.
    pub(super) fn for_reading(self) -> Result<Self, String> {
        if let Some(&(letter, count)) = self.own_fields.first() {
            return Err(PatternPart::unsupported(letter, count));
        }
        let example = NaiveDate::from_ymd_opt(2001, 2, 3).unwrap_or_default();
        let text = self.format(example.into(), Zone::Utc).unwrap_or_default();
        match self.written(text.as_bytes()).map(|written| written.date) {
            Some(date) if [Date::Whole(example), Date::Yearless { month: 2, day: 3 }].contains(&date) => {
                Ok(self)
            }
            _ => Err("the pattern does not give a whole date (MM is the month, and mm the minute)".into()),
        }
    }

    /// Whether its times could be taken for numbers.
    pub(super) fn is_digits(&self) -> bool {
        self.items.iter().all(|item| matches!(item, Item::Numeric(..) | Item::Fixed(Fixed::Internal(_))))
    }

    /// The time that `text` starts with, and its length.
    pub(super) fn at_start(&self, text: &[u8]) -> Option<(Written, usize)> {
        let text = text[..text.len().min(MAX_TIME_BYTES)].utf8_chunks().next()?.valid();
        let mut parsed = Parsed::new();
        let len = text.len()
            - chrono::format::parse_and_remainder(&mut parsed, text, self.items.iter()).ok()?.len();
        if let Some(seconds) = parsed.timestamp() {
            let time = DateTime::from_timestamp(seconds, parsed.nanosecond().unwrap_or(0))?.naive_utc();
            return Some((
                Written {
                    date: Date::Whole(time.date()),
                    clock: Some(time.time()),
                    zone: Some(WrittenZone::Offset { seconds: 0 }),
                },
                len,
            ));
        }
        let date = match (parsed.year().or(parsed.year_mod_100()), parsed.month(), parsed.day()) {
            (None, Some(month), Some(day)) => Date::Yearless { month, day },
            // `%Y` takes `24` for a year too.
            _ => Date::Whole(parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?),
        };
        _ = parsed.set_minute(0);
        let clock = if parsed.hour_mod_12().is_some() { Some(parsed.to_naive_time().ok()?) } else { None };
        let zone = parsed.offset().map(|seconds| WrittenZone::Offset { seconds: seconds.into() });
        Some((Written { date, clock, zone }, len))
    }

    pub(super) fn written(&self, text: &[u8]) -> Option<Written> {
        let (written, len) = self.at_start(text)?;
        written.followed_by(&text[len..])
    }

    /// `time` is in UTC.
    pub fn format(&self, time: NaiveDateTime, zone: Zone) -> Option<String> {
        let offset =
            FixedOffset::east_opt((zone.offset_ms(time.and_utc().timestamp_millis()) / 1000) as i32)?;
        let (time, mut text) = (time.and_utc().with_timezone(&offset), String::new());
        time.format_with_items(self.items.iter()).write_to(&mut text).ok()?;
        self.own_fields.iter().try_fold(text, |text, &(letter, count)| {
            Some(text.replacen(PLACEHOLDER, &own_field(letter, count, &time)?, 1))
        })
    }
}

/// Weeks are those of Java in English: they start on Sunday, and the first has the first day.
fn own_field(letter: char, count: usize, time: &DateTime<FixedOffset>) -> Option<String> {
    let weekday = time.weekday().num_days_from_sunday();
    let saturday = time.date_naive().checked_add_days(Days::new((6 - weekday).into()))?;
    let number = match (letter, count) {
        ('Y', 2) => i64::from(saturday.year()) % 100,
        ('Y', _) => saturday.year().into(),
        ('y', _) => time.year().into(),
        ('w', ..=2) => saturday.ordinal().div_ceil(7).into(),
        ('W', 1) => (time.day() + 6 - weekday).div_ceil(7).into(),
        ('Q' | 'q', ..=2) => time.quarter().into(),
        ('Q' | 'q', 3) => return Some(format!("Q{}", time.quarter())),
        ('L', ..=2) => time.month().into(),
        ('D', 2) => time.ordinal().into(),
        ('e' | 'c', 1) => (weekday + 1).into(),
        ('k', ..=2) => ((time.hour() + 23) % 24 + 1).into(),
        ('K', ..=2) => (time.hour() % 12).into(),
        ('S', ..=9) => (time.nanosecond() / 10_u32.pow(9 - count as u32)).into(),
        ('n', _) => time.nanosecond().into(),
        ('G', ..=3) => return Some(if time.year() > 0 { "AD" } else { "BC" }.into()),
        ('X', ..=3) if time.offset().local_minus_utc() == 0 => return Some("Z".into()),
        ('X', 2 | 3) => return Some(time.format(if count == 2 { "%z" } else { "%:z" }).to_string()),
        ('X', 1) => return Some(time.format("%z").to_string().trim_end_matches("00").into()),
        _ => return None,
    };
    Some(format!("{number:0count$}"))
}

fn specifier(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u', 2) => "%y",
        ('y' | 'u', 1 | 4) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', 4) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z', 1..=3) | ('x', 2) => "%z",
        ('x', 3) => "%:z",
        _ => return None,
    })
}
