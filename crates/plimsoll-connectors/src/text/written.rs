//! Times as people and programs write them, beyond ISO 8601: in web servers' logs, in syslog, in mail, and
//! with the day or the month first.

use chrono::{NaiveDate, NaiveTime};

use super::zone_names::{WrittenZone, zone_named};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Date {
    Whole(NaiveDate),
    /// Such as `01/02/2024`: what it is with the day first, and with the month first.
    Either(Option<NaiveDate>, Option<NaiveDate>),
    /// Syslog leaves the year out.
    Yearless {
        month: u32,
        day: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Written {
    pub date: Date,
    pub clock: Option<NaiveTime>,
    pub zone: Option<WrittenZone>,
}

/// The text that is left. A method that finds nothing may leave it anywhere.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// Moves on only if `read` finds something.
    fn maybe<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = read(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        self.maybe(|text| text.0.split_off_first().copied().filter(|byte| bytes.contains(byte)))
    }

    fn run_of(&mut self, is_part: fn(&u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|byte| is_part(byte)).count());
        run
    }

    /// Also those that do not break: locales put a narrow one before `PM`.
    fn spaces(&mut self) -> bool {
        let len = self.0.len();
        while let [b' ', rest @ ..] | [0xc2, 0xa0, rest @ ..] | [0xe2, 0x80, 0xaf, rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.len() < len
    }

    fn number(&mut self, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
        let run = self.run_of(u8::is_ascii_digit);
        digits.contains(&run.len()).then(|| value_of(run))
    }

    fn word(&mut self, words: &[&str]) -> Option<usize> {
        let word = self.run_of(u8::is_ascii_alphabetic);
        words.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(word))
    }

    /// One of `names`, whole or cut to three letters or more, counted from 1.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let word = Some(self.run_of(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        self.one_of(b".");
        let starts =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
        names.iter().position(starts).map(|index| index as u32 + 1)
    }

    fn date(&mut self) -> Option<Date> {
        let ymd = |year: u32, month: u32, day: u32| NaiveDate::from_ymd_opt(year as i32, month, day);
        let first = self.run_of(u8::is_ascii_digit);
        match first.len() {
            0 => {
                let month = self.name(&MONTHS)?;
                let day = self.spaces().then(|| self.number(1..=2))??;
                self.one_of(b",");
                match self.maybe(|text| text.spaces().then(|| text.number(4..=4))?) {
                    Some(year) => ymd(year, month, day).map(Date::Whole),
                    None => ymd(2000, month, day).map(|_| Date::Yearless { month, day }),
                }
            }
            1 | 2 => {
                let (first, separator) = (value_of(first), self.one_of(b"-/. ")?);
                let named_month = self.maybe(|text| text.name(&MONTHS));
                let second = named_month.or_else(|| self.number(1..=2).filter(|_| separator != b' '))?;
                let year = self.one_of(&[separator]).and_then(|_| self.number(4..=4))?;
                match (ymd(year, second, first), ymd(year, first, second)) {
                    (day_first, _) if named_month.is_some() || first == second => day_first.map(Date::Whole),
                    (None, None) => None,
                    (day_first, month_first) => Some(Date::Either(day_first, month_first)),
                }
            }
            4 => {
                let (separator, month) = (self.one_of(b"-/.")?, self.number(1..=2)?);
                let day = self.one_of(&[separator]).and_then(|_| self.number(1..=2))?;
                ymd(value_of(first), month, day).map(Date::Whole)
            }
            8 if self.0.starts_with(b"T") => {
                ymd(value_of(&first[..4]), value_of(&first[4..6]), value_of(&first[6..])).map(Date::Whole)
            }
            _ => None,
        }
    }

    fn clock(&mut self) -> Option<NaiveTime> {
        let is_iso = self.one_of(b"Tt:,_\t;|");
        (self.spaces() || is_iso.is_some()).then_some(())?;
        let first = self.run_of(u8::is_ascii_digit);
        let (mut hour, minute, second) = match first.len() {
            6 if is_iso == Some(b'T') => {
                (value_of(&first[..2]), value_of(&first[2..4]), Some(value_of(&first[4..])))
            }
            1 | 2 => {
                let minute = self.one_of(b":").and_then(|_| self.number(2..=2))?;
                let second = match self.one_of(b":") {
                    Some(_) => Some(self.number(2..=2)?),
                    None => None,
                };
                (value_of(first), minute, second)
            }
            _ => return None,
        };
        let nanos = second.and_then(|_| self.maybe(Self::fraction)).unwrap_or(0);
        let half = self.maybe(|text| {
            text.spaces();
            text.word(&["am", "pm"])
        });
        if let Some(half) = half {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        }
        // A leap second counts as the second before it.
        let second = second.map_or(0, |second| if second == 60 { 59 } else { second });
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)
    }

    fn fraction(&mut self) -> Option<u32> {
        self.one_of(b".,")?;
        let digits = Some(self.run_of(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
        let digits = &digits[..digits.len().min(9)];
        Some(value_of(digits) * 10u32.pow(9 - digits.len() as u32))
    }

    fn zone(&mut self) -> Option<WrittenZone> {
        let is_apart = self.spaces();
        let is_utc = self.maybe(|text| text.word(&["z", "utc", "gmt"])).is_some();
        let offset = self.maybe(|text| text.offset(is_apart && !is_utc));
        offset.or(is_utc.then_some(0)).map(|seconds| WrittenZone::Offset { seconds })
    }

    /// Such as ` CET` or ` -03`, which in a line of a log could be the start of the message.
    fn doubtful_zone(&mut self) -> Option<WrittenZone> {
        self.spaces().then_some(())?;
        let offset = self.maybe(|text| text.offset(false)).map(|seconds| WrittenZone::Offset { seconds });
        offset.or_else(|| zone_named(self.run_of(u8::is_ascii_alphanumeric)))
    }

    fn offset(&mut self, needs_minutes: bool) -> Option<i64> {
        let (sign, digits) = (self.one_of(b"+-")?, self.run_of(u8::is_ascii_digit));
        let (hours, minutes) = match digits.len() {
            4 => (value_of(&digits[..2]), value_of(&digits[2..])),
            2 if self.one_of(b":").is_some() => (value_of(digits), self.number(2..=2)?),
            2 if !needs_minutes => (value_of(digits), 0),
            _ => return None,
        };
        let seconds = i64::from(hours * 3600 + minutes * 60);
        (hours < 24 && minutes < 60).then_some(if sign == b'-' { -seconds } else { seconds })
    }
}

/// Of at most nine digits.
fn value_of(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

impl Written {
    /// The time that `text` starts with, and its length.
    pub fn at_start(text: &[u8]) -> Option<(Self, usize)> {
        let mut rest = Cursor(text);
        let has_weekday = rest.maybe(|text| text.name(&WEEKDAYS)).is_some();
        if has_weekday {
            rest.one_of(b",");
            rest.spaces();
        }
        let (mut date, clock) = (rest.date()?, rest.maybe(Cursor::clock));
        let mut zone = clock.and_then(|_| rest.maybe(Cursor::zone));
        if let Date::Yearless { month, day } = date {
            clock?;
            // C's `ctime` and the `date` command put the year last.
            let zone_and_year = |text: &mut Cursor| {
                Some((text.maybe(Cursor::doubtful_zone), text.spaces().then(|| text.number(4..=4))??))
            };
            if has_weekday && let Some((named, year)) = rest.maybe(zone_and_year) {
                zone = zone.or(named);
                date = Date::Whole(NaiveDate::from_ymd_opt(year as i32, month, day)?);
            }
        }
        Some((Self { date, clock, zone }, text.len() - rest.0.len()))
    }

    /// The time that is all of `text`, but for a web server's brackets.
    pub fn whole(text: &[u8]) -> Option<Self> {
        let text = if let [b'[', inner @ .., b']'] = text { inner } else { text };
        let (written, len) = Self::at_start(text)?;
        written.followed_by(&text[len..])
    }

    /// The time, if `rest` is nothing or is its zone.
    pub fn followed_by(self, rest: &[u8]) -> Option<Self> {
        match zone_at_start(rest) {
            _ if rest.is_empty() => Some(self),
            Some((zone, len)) if len == rest.len() && self.clock.is_some() && self.zone.is_none() => {
                Some(Self { zone: Some(zone), ..self })
            }
            _ => None,
        }
    }
}

/// The zone that may be meant by what follows a time, and its length.
pub(super) fn zone_at_start(text: &[u8]) -> Option<(WrittenZone, usize)> {
    let mut rest = Cursor(text);
    let zone = rest.maybe(Cursor::zone).or_else(|| rest.doubtful_zone())?;
    Some((zone, text.len() - rest.0.len()))
}
