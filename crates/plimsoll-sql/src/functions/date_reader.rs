//! Reads a time by a date pattern. Flink's functions do so with two of Java's classes, whose rules differ.

use chrono::{DateTime, Datelike, Days, Months, NaiveDate};
use plimsoll_connectors::text::{PatternPart, abbreviation_offset_ms, pattern_parts};

use crate::scalar::time_text::day_or_last;

const MONTHS: &str = "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    /// `SimpleDateFormat`: the rest of the text is passed over, and a field that is too large rolls over.
    Lenient,
    /// `DateTimeFormatter`: the whole text must fit, and a part in square brackets may be absent.
    Strict,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// What the clocks showed, as milliseconds since 1970.
    pub wall_ms: i64,
    pub offset_ms: Option<i64>,
}

#[derive(Clone, Copy, Default)]
struct Fields {
    year: Option<i32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    days_from_monday: Option<u32>,
    hour: Option<u32>,
    hour_of_twelve: Option<u32>,
    is_afternoon: Option<bool>,
    minute: u32,
    second: u32,
    ms: u32,
    offset_ms: Option<i64>,
}

pub(super) struct DateReader {
    parts: Vec<PatternPart>,
    rules: Rules,
}

impl DateReader {
    pub fn new(pattern: &str, rules: Rules) -> Result<Self, String> {
        let parts = pattern_parts(pattern);
        for part in &parts {
            match *part {
                PatternPart::Field('u', _) if rules == Rules::Strict => {}
                PatternPart::Field('y' | 'd' | 'D' | 'E' | 'a' | 'H' | 'h' | 'm' | 's' | 'S', _)
                | PatternPart::Field('M' | 'Z' | 'X' | 'x', ..=4) => {}
                PatternPart::Field(letter, count) => return Err(PatternPart::unsupported(letter, count)),
                _ => {}
            }
        }
        Ok(Self { parts, rules })
    }

    pub fn has_offset(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, PatternPart::Field('Z' | 'X' | 'x', _)))
    }

    /// What the pattern leaves out is as on the first day of 1970.
    pub fn read(&self, text: &str) -> Option<Reading> {
        match (self.fields(text)?, self.rules) {
            ((fields, _), Rules::Lenient) => fields.rolled_over(),
            ((fields, ""), Rules::Strict) => fields.checked(),
            _ => None,
        }
    }

    /// The fields at the start of `text`, and the rest of it.
    fn fields<'t>(&self, mut text: &'t str) -> Option<(Fields, &'t str)> {
        // What had been read as each optional part began, and how many of them are being passed over.
        let (mut fields, mut before_optional, mut skipped) = (Fields::default(), Vec::new(), 0);
        for (index, &part) in self.parts.iter().enumerate() {
            match (part, self.rules, skipped) {
                (PatternPart::Mark('['), Rules::Strict, 0) => before_optional.push((fields, text)),
                (PatternPart::Mark(']'), Rules::Strict, 0) => _ = before_optional.pop(),
                (PatternPart::Mark('['), _, 1..) => skipped += 1,
                (PatternPart::Mark(']'), _, 1..) => skipped -= 1,
                (_, _, 1..) => {}
                _ => match self.take(index, text, &mut fields) {
                    Some(rest) => text = rest,
                    None => ((fields, text), skipped) = (before_optional.pop()?, 1),
                },
            }
        }
        Some((fields, text))
    }

    /// Reads one part of the pattern, and gives the rest of the text.
    fn take<'t>(&self, index: usize, text: &'t str, fields: &mut Fields) -> Option<&'t str> {
        let (letter, count) = match self.parts[index] {
            PatternPart::Mark(' ') => return text.strip_prefix(char::is_whitespace),
            PatternPart::Mark(literal) | PatternPart::Quoted(literal) => return text.strip_prefix(literal),
            PatternPart::Field(letter, count) => (letter, count),
        };
        let text = &mut text.trim_start();
        match (letter, count) {
            ('M', 3..) => fields.month = Some(take_name(text, MONTHS)? + 1),
            ('E', _) => fields.days_from_monday = Some(take_name(text, WEEKDAYS)?),
            ('a', _) => fields.is_afternoon = Some(take_name(text, "AM PM")? == 1),
            ('Z' | 'X' | 'x', _) => fields.offset_ms = Some(take_offset_ms(text)?),
            _ => {
                let digits = take_digits(text, self.width(index, letter, count, text)?);
                if letter == 'S' {
                    let first_three = digits.bytes().chain([b'0'; 2]).take(3);
                    fields.ms = first_three.fold(0, |ms, digit| ms * 10 + u32::from(digit - b'0'));
                    return Some(*text);
                }
                let value: u32 = digits.parse().ok()?;
                match letter {
                    'y' | 'u' => fields.year = Some(self.year(value.try_into().ok()?, count, digits.len())),
                    'M' => fields.month = Some(value),
                    'd' => fields.day = Some(value),
                    'D' => fields.day_of_year = Some(value),
                    'H' => fields.hour = Some(value),
                    'h' => fields.hour_of_twelve = Some(value),
                    'm' => fields.minute = value,
                    _ => fields.second = value,
                }
            }
        }
        Some(*text)
    }

    /// How many of the digits that `text` starts with belong to the number at `index`.
    fn width(&self, index: usize, letter: char, count: usize, text: &str) -> Option<usize> {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let adjacent = self.parts[index + 1..].iter().map_while(|part| match *part {
            PatternPart::Field('M', 3..) | PatternPart::Field('E' | 'a' | 'Z' | 'X' | 'x', _) => None,
            PatternPart::Field(_, count) => Some(count),
            _ => None,
        });
        let width = match (self.rules, letter, count, adjacent.sum()) {
            (Rules::Lenient, _, _, 0) => digits,
            (Rules::Lenient, ..) => count.min(digits),
            (Rules::Strict, 'S', ..) | (Rules::Strict, 'y' | 'u', 2.., _) => count,
            (Rules::Strict, _, 1, reserved) => digits.saturating_sub(reserved),
            (Rules::Strict, ..) => count.min(digits),
        };
        (1..=digits).contains(&width).then_some(width)
    }

    /// `SimpleDateFormat` takes the century from today's date, which would give one input two answers.
    fn year(&self, value: i32, count: usize, digits: usize) -> i32 {
        match (self.rules, count, digits) {
            (Rules::Lenient, ..=2, 2) if value >= 70 => 1900 + value,
            (Rules::Lenient, ..=2, 2) | (Rules::Strict, 2, _) => 2000 + value,
            _ => value,
        }
    }
}

/// What `TO_TIMESTAMP` reads if the text does not fit its pattern, as Java's `Timestamp.valueOf` and
/// `Date.valueOf` do.
pub(super) struct JdbcReader([DateReader; 2]);

impl JdbcReader {
    pub fn new() -> Result<Self, String> {
        let reader = |pattern| DateReader::new(pattern, Rules::Strict);
        Ok(Self([reader("yyyy-MM-dd[ H:m:s]")?, DateReader::new(".S", Rules::Lenient)?]))
    }

    pub fn read(&self, text: &str) -> Option<Reading> {
        let (mut fields, mut rest) = self.0[0].fields(text.trim())?;
        if fields.hour.is_some() && (2..=10).contains(&rest.len()) {
            (Fields { ms: fields.ms, .. }, rest) = self.0[1].fields(rest)?;
        }
        let fits = rest.is_empty() && (1..=12).contains(&fields.month?) && (1..=31).contains(&fields.day?);
        fields.rolled_over().filter(|_| fits)
    }
}

impl Fields {
    fn hour_of_day(&self) -> u32 {
        let afternoon = if self.is_afternoon == Some(true) { 12 } else { 0 };
        let of_twelve = self.hour_of_twelve.map(|hour| if hour == 12 { 0 } else { hour });
        self.hour.or(of_twelve.map(|hour| hour.saturating_add(afternoon))).unwrap_or(0)
    }

    fn on(&self, day: NaiveDate, hour: u32) -> Option<Reading> {
        let hours = i64::from(day.to_epoch_days()) * 24 + i64::from(hour);
        let seconds = (hours * 60 + i64::from(self.minute)) * 60 + i64::from(self.second);
        let wall_ms = seconds * 1000 + i64::from(self.ms);
        DateTime::from_timestamp_millis(wall_ms).map(|_| Reading { wall_ms, offset_ms: self.offset_ms })
    }

    fn rolled_over(self) -> Option<Reading> {
        let (month, day) =
            self.day_of_year.map_or((self.month.unwrap_or(1), self.day.unwrap_or(1)), |day| (1, day));
        // Month 0 and day 0 are those before the first.
        let december = NaiveDate::from_ymd_opt(self.year.unwrap_or(1970) - 1, 12, 1)?;
        let eve = december.checked_add_months(Months::new(month))?.pred_opt()?;
        self.on(eve.checked_add_days(Days::new(day.into()))?, self.hour_of_day())
    }

    fn checked(self) -> Option<Reading> {
        let year = self.year.unwrap_or(1970);
        let day = match (self.day_of_year, self.year) {
            (Some(ordinal), _) => NaiveDate::from_yo_opt(year, ordinal)?,
            (None, Some(_)) => day_or_last(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
            (None, None) => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let is_dated = self.year.is_some() && self.day.or(self.day_of_year).is_some();
        // With no AM or PM, 12 is taken as it is written.
        let hour = self.hour_of_twelve.filter(|_| self.is_afternoon.is_none()).unwrap_or(self.hour_of_day());
        let fits = (hour < 24 || (hour, self.minute, self.second, self.ms) == (24, 0, 0, 0))
            && self.minute < 60
            && self.second < 60
            && self.hour_of_twelve.is_none_or(|hour| hour <= 12)
            && self.hour.zip(self.is_afternoon).is_none_or(|(hour, is_so)| is_so == (hour % 24 >= 12))
            && self
                .days_from_monday
                .is_none_or(|days| !is_dated || days == day.weekday().num_days_from_monday());
        self.on(day, if is_dated { hour } else { hour % 24 }).filter(|_| fits)
    }
}

fn take_digits<'t>(text: &mut &'t str, most: usize) -> &'t str {
    let (digits, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits
}

fn take_word(text: &mut &str, word: &str) -> bool {
    let found = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
    found.map(|(_, rest)| *text = rest).is_some()
}

/// Takes one of `names`, whole or its first three letters, and gives its place among them.
fn take_name(text: &mut &str, names: &str) -> Option<u32> {
    let is_taken = |name: &str| take_word(text, name) || take_word(text, &name[..name.len().min(3)]);
    names.split(' ').position(is_taken).map(|place| place as u32)
}

/// `Z`, `UTC`, `PST`, `GMT+8:00`, `+08`, `+0800` or `+08:00`.
fn take_offset_ms(text: &mut &str) -> Option<i64> {
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
    if let Some(offset_ms) = abbreviation_offset_ms(word.as_bytes()) {
        *text = rest;
        return Some(offset_ms);
    }
    let is_named = take_word(text, "GMT") || take_word(text, "UTC");
    let sign = match take_name(text, "+ -") {
        Some(0) => 1,
        Some(_) => -1,
        None => return (is_named || take_word(text, "Z")).then_some(0),
    };
    let hours = take_digits(text, 2).parse().ok().filter(|&hours: &i64| hours < 24)?;
    let minutes = match (take_word(text, ":"), take_digits(text, 2)) {
        (false, "") => 0,
        (_, digits) => digits.parse().ok().filter(|&minutes: &i64| digits.len() == 2 && minutes < 60)?,
    };
    Some(sign * (hours * 60 + minutes) * 60_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_beyond_the_calendar_is_no_time() {
        for rules in [Rules::Lenient, Rules::Strict] {
            for pattern in ["y", "M", "d", "D"] {
                for text in ["2147483647", "4294967295", "99999999999999999999", "é", ""] {
                    assert!(
                        DateReader::new(pattern, rules).unwrap().read(text).is_none(),
                        "{pattern} {text}"
                    );
                }
            }
            assert!(DateReader::new("h a", rules).unwrap().read("4294967295 PM").is_none());
        }
    }
}
