//! How an input spells its times and numbers: what the user said, and what its first records showed.

use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};
use plimsoll_engine::Zone;
use serde::{Deserialize, Serialize};

use super::numbers::parse_digits;
use super::pattern::DatePattern;
use super::times::{Moment, parse_epoch};
use super::written::{Date, Written};
use super::zone_names::WrittenZone;
use super::{Mark, Year, quoted};

const DAY_MS: i64 = 86_400_000;
/// 1 January 1970, as spreadsheets count days.
const SPREADSHEET_EPOCH: f64 = 25_569.0;
pub(crate) const TIME_FORMAT: &str = "--time-format, or a table's 'time-format'";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum TimeFormat {
    #[default]
    Any,
    DayFirst,
    MonthFirst,
    /// Numbers are time since 1970, whatever else they look like.
    Epoch,
    /// Numbers are days since 1900.
    Spreadsheet,
    Pattern(Arc<DatePattern>),
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "day-first" => Self::DayFirst,
            "month-first" => Self::MonthFirst,
            "epoch" => Self::Epoch,
            "spreadsheet" => Self::Spreadsheet,
            _ => {
                let pattern =
                    if text.contains('%') { DatePattern::strftime(text) } else { DatePattern::new(text) };
                let choices =
                    "day-first, month-first, epoch, spreadsheet, or a pattern such as `dd/MM/yy HH:mm`";
                let pattern = pattern.and_then(DatePattern::for_reading);
                Self::Pattern(Arc::new(pattern.map_err(|why| format!("{why}; a time format is {choices}"))?))
            }
        })
    }
}

/// What a file's first records showed. A checkpoint keeps it, so that a resumed job reads on alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Habits {
    pub day_first: Option<bool>,
    pub decimal_mark: Option<Mark>,
    pub year: Year,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spelling {
    pub time_format: TimeFormat,
    /// That of times that name none.
    pub zone: Zone,
    pub epoch_unit: Option<TimeUnit>,
    pub habits: Habits,
    /// When the input was last written, if it is a file that no longer grows.
    pub written_ms: Option<i64>,
}

impl Spelling {
    /// Whether ISO 8601 and numbers mean what they do with no options.
    pub(crate) fn is_standard(&self) -> bool {
        self.zone == Zone::Utc
            && !matches!(self.time_format, TimeFormat::Pattern(_) | TimeFormat::Spreadsheet)
    }

    fn day_first(&self) -> Option<bool> {
        match self.time_format {
            TimeFormat::DayFirst => Some(true),
            TimeFormat::MonthFirst => Some(false),
            _ => self.habits.day_first,
        }
    }

    fn written(&self, text: &[u8]) -> Option<Written> {
        match &self.time_format {
            TimeFormat::Pattern(pattern) => pattern.written(text).or_else(|| {
                // Another column may be in ISO 8601.
                Written::whole(text).filter(|written| matches!(written.date, Date::Whole(_)))
            }),
            TimeFormat::Spreadsheet => spreadsheet_day(text).or_else(|| Written::whole(text)),
            _ => Written::whole(text),
        }
    }

    #[inline(never)]
    pub fn time(&self, text: &[u8]) -> Option<Moment> {
        let Some(Written { date, clock, zone }) = self.written(text) else {
            let is_number_taken =
                matches!(&self.time_format, TimeFormat::Pattern(pattern) if pattern.is_digits());
            return self.epoch(text).filter(|_| !is_number_taken);
        };
        let wall = self.day(date)?.and_time(clock.unwrap_or(NaiveTime::MIN)).and_utc();
        let ms = match zone {
            Some(WrittenZone::Offset { seconds }) => wall.timestamp_millis() - seconds * 1000,
            Some(WrittenZone::Unclear) if self.zone == Zone::Utc => return None,
            None if self.zone == Zone::Utc => wall.timestamp_millis(),
            _ => self.zone.instant_ms(wall.timestamp_millis()),
        };
        Some(Moment { ms, nanos: wall.timestamp_subsec_nanos() % 1_000_000 })
    }

    fn epoch(&self, text: &[u8]) -> Option<Moment> {
        let plain = super::plain_number(text, self.habits.decimal_mark);
        parse_epoch(plain.as_deref().unwrap_or(text), self.epoch_unit)
    }

    /// As days since 1970. It may have a time of day only if that is midnight.
    pub fn date(&self, text: &[u8]) -> Option<i32> {
        let written = self.written(text).filter(|it| it.clock.is_none_or(|clock| clock == NaiveTime::MIN))?;
        Some(self.day(written.date)?.to_epoch_days())
    }

    /// Whether `text` is a date or a time, if perhaps one that can be read in two ways.
    pub fn is_written_time(&self, text: &[u8]) -> bool {
        self.written(text).is_some()
    }

    pub fn has_time_of_day(&self, text: &[u8]) -> bool {
        self.written(text).is_some_and(|written| written.clock.is_some())
    }

    fn day(&self, date: Date) -> Option<NaiveDate> {
        match (date, self.day_first()) {
            (Date::Whole(date), _) => Some(date),
            (Date::Either(date, _), Some(true)) | (Date::Either(_, date), Some(false)) => date,
            (Date::Either(day_first, month_first), None) => day_first.xor(month_first),
            (Date::Yearless { month, day }, _) => self.habits.year.date(month, day),
        }
    }

    /// What to add to a message that says that `text` is no time.
    pub(crate) fn hint_for_time(&self, text: &[u8]) -> String {
        match (self.written(text).map(|written| written.date), self.day_first()) {
            _ if self.written(text).is_some_and(|it| it.zone == Some(WrittenZone::Unclear)) && self.zone == Zone::Utc => {
                "; its zone's name has several meanings, so give the zone with --time-zone, or a table's 'time-zone'".into()
            }
            (Some(Date::Yearless { .. }), _) => "; it has no year, and does not fit that of the input's first rows".into(),
            (Some(Date::Either(..)), None) => format!("; {}", either_order()),
            (Some(Date::Either(..)), Some(day_first)) => {
                format!("; this input's dates have the {} first", if day_first { "day" } else { "month" })
            }
            _ if matches!(self.time_format, TimeFormat::Pattern(_)) => {
                "; nor does it fit the time format".into()
            }
            _ if is_recent_spreadsheet_day(text) => {
                format!("; if it is a spreadsheet's count of days, say `spreadsheet` with {TIME_FORMAT}")
            }
            _ => format!("; give another spelling's pattern with {TIME_FORMAT}"),
        }
    }

    /// Whether a sample of times could settle anything about `text`.
    pub(crate) fn is_in_doubt(&self, text: &[u8]) -> bool {
        match self.written(text).map(|written| written.date) {
            Some(Date::Either(..)) => self.day_first().is_none(),
            Some(Date::Yearless { .. }) => !self.habits.year.is_some(),
            Some(Date::Whole(_)) => {
                self.day_first().is_none() && text.len() > 4 && !text[..4].iter().all(u8::is_ascii_digit)
            }
            None => false,
        }
    }

    /// Learns from a sample of an input's times. The error is the place of one that stays in doubt, and why.
    pub(crate) fn learn<'t>(
        &mut self,
        times: impl Iterator<Item = &'t [u8]>,
    ) -> Result<(), (&'t [u8], String)> {
        let (mut day_first, mut month_first, mut either) = (None, None, None);
        let (mut yearless, mut last_yearless) = (Vec::new(), None);
        for text in times {
            match self.written(text).map(|written| written.date) {
                Some(Date::Either(_, None)) => day_first = day_first.or(Some(text)),
                Some(Date::Either(None, _)) => month_first = month_first.or(Some(text)),
                Some(Date::Either(..)) => either = either.or(Some(text)),
                Some(Date::Yearless { month, day }) if yearless.last() != Some(&(month, day)) => {
                    yearless.push((month, day));
                    last_yearless = Some(text);
                }
                _ => {}
            }
        }
        if let Some(text) = last_yearless.filter(|_| !self.habits.year.is_some()) {
            let why = "has no year, and the dates up to it are too far apart to lie in one; split the file";
            self.habits.year = Year::of(&yearless, self.written_ms).ok_or((text, why.into()))?;
        }
        match (day_first, month_first, either) {
            _ if self.day_first().is_some() => {}
            (Some(one), Some(other), _) => {
                let why =
                    format!("has the month first, but {} has the day first; {}", quoted(one), say_which());
                return Err((other, why));
            }
            (None, None, Some(text)) => return Err((text, format!("is in doubt: {}", either_order()))),
            (None, None, None) => {}
            _ => self.habits.day_first = Some(day_first.is_some()),
        }
        Ok(())
    }

    /// Why not to read on, if most of a column's `times` are numbers that look like something else than time since 1970.
    pub(crate) fn doubt_about_numbers(&self, times: &[&[u8]]) -> Option<String> {
        if self.time_format != TimeFormat::Any || self.epoch_unit.is_some() {
            return None;
        }
        // Milliseconds from before March 1973 would pass for seconds, centuries away.
        let sizes = || {
            times
                .iter()
                .filter_map(|&text| Some((text, parse_digits(text.strip_prefix(b"-").unwrap_or(text))?)))
        };
        if let Some((early, _)) = sizes().find(|(_, size)| (10_000_000_000..100_000_000_000).contains(size))
            && sizes().any(|(_, size)| size >= 100_000_000_000)
        {
            return Some(format!(
                "{} is in doubt: it has the size of seconds since 1970, and others do not. Give the unit with \
                 --time-unit, or read the column as a BIGINT and use TO_TIMESTAMP_LTZ",
                quoted(early)
            ));
        }
        // A row of units or of totals may be among them.
        let first_of_most = |is_so: &dyn Fn(&[u8]) -> bool| {
            let found: Vec<_> = times.iter().filter(|text| is_so(text)).collect();
            (2 * found.len() > times.len()).then(|| *found[0])
        };
        let is_compact = |text: &[u8]| {
            let date = text
                .get(..8)
                .and_then(|date| NaiveDate::parse_from_str(str::from_utf8(date).ok()?, "%Y%m%d").ok());
            [8, 12, 14].contains(&text.len())
                && parse_digits(text).is_some()
                && date.is_some_and(|date| (1990..2100).contains(&date.year()))
        };
        let (first, format) = match first_of_most(&is_recent_spreadsheet_day) {
            Some(first) => (first, "spreadsheet"),
            None => first_of_most(&is_compact).map(|first| (first, &"yyyyMMddHHmmss"[..first.len()]))?,
        };
        Some(format!(
            "{} is in doubt. If it is a date, say `{format}` with {TIME_FORMAT}; if it is a time since 1970, say `epoch`",
            quoted(first)
        ))
    }
}

fn say_which() -> String {
    format!("say `day-first` or `month-first` with {TIME_FORMAT}")
}

fn either_order() -> String {
    format!("the day or the month may come first, so {}", say_which())
}

fn is_recent_spreadsheet_day(text: &[u8]) -> bool {
    let date = spreadsheet_day(text).map(|written| written.date);
    matches!(date, Some(Date::Whole(date)) if (1998..=2050).contains(&date.year()))
}

fn spreadsheet_day(text: &[u8]) -> Option<Written> {
    let plain = super::plain_number(text, Some(if text.contains(&b',') { Mark::Comma } else { Mark::Point }));
    let days: f64 = fast_float2::parse(plain.as_deref().unwrap_or(text))
        .ok()
        .filter(|days: &f64| (0.0..3e6).contains(days))?;
    let ms = ((days - SPREADSHEET_EPOCH) * DAY_MS as f64).round() as i64;
    let time: NaiveDateTime = DateTime::from_timestamp_millis(ms)?.naive_utc();
    Some(Written { date: Date::Whole(time.date()), clock: Some(time.time()), zone: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARCH_13: i64 = 1_710_340_205_000;

    fn spelled(format: &str) -> Spelling {
        Spelling { time_format: format.parse().unwrap(), ..Spelling::default() }
    }

    fn ms(spelling: &Spelling, text: &str) -> Option<i64> {
        spelling.time(text.as_bytes()).map(|moment| moment.ms)
    }

    #[test]
    fn the_usual_spellings_need_no_format() {
        for text in [
            "2024-03-13T14:30:05Z",
            "2024-3-13 14:30:05",
            "2024/03/13 14:30:05",
            "20240313T143005Z",
            "13/Mar/2024:15:30:05 +0100",
            "[13/Mar/2024:09:30:05 -0500]",
            "Wed, 13 Mar 2024 14:30:05 GMT",
            "Wed Mar 13 14:30:05 2024",
            "Wed Mar 13 14:30:05 UTC 2024",
            "March 13, 2024 2:30:05 PM",
            "Wed Mar 13 15:30:05 CET 2024",
            "2024-03-13 07:30:05 PDT",
            "2024/03/13 11:30:05 -03",
            "13-Mar-2024 14:30:05.000",
            "13.03.2024 14:30:05",
            "3/13/2024 2:30:05 pm",
            "1710340205,0",
        ] {
            assert_eq!(ms(&Spelling::default(), text), Some(MARCH_13), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_no_time() {
        for text in [
            "01/02/2024",
            "01.02.2024 10:00",
            "13/03/24",
            "2024-03-13 14:30:05 CST",
            "13/13/2024",
            "3/13/2024 13:00 PM",
        ] {
            assert_eq!(ms(&Spelling::default(), text), None, "{text}");
        }
        assert_eq!(ms(&spelled("day-first"), "03/13/2024"), None);
        assert_eq!(ms(&spelled("dd/MM/yyyy"), "03/13/2024"), None);
        assert_eq!(ms(&spelled("yyyyMMdd"), "20241303"), None);
    }

    #[test]
    fn a_format_and_a_zone_settle_the_rest() {
        for (format, text) in [
            ("dd/MM/yy HH:mm:ss", "13/03/24 14:30:05"),
            ("%d %m %Y %H%M%S%z", "13 03 2024 153005+0100"),
            ("yyyyMMddHHmmss", "20240313143005"),
            ("dd/MM/yy", "1710340205000"),
            ("spreadsheet", "45364.6042245370"),
        ] {
            assert_eq!(ms(&spelled(format), text), Some(MARCH_13), "{text}");
        }
        let paris = Spelling { zone: "Europe/Paris".parse().unwrap(), ..Spelling::default() };
        for text in ["2024-03-13 15:30:05", "2024-03-13 14:30:05Z", "1710340205"] {
            assert_eq!(ms(&paris, text), Some(MARCH_13), "{text}");
        }
        assert_eq!(ms(&spelled("day-first"), "01/02/1970"), Some(31 * DAY_MS));
        assert_eq!(ms(&spelled("month-first"), "01/02/1970"), Some(DAY_MS));
    }

    #[test]
    fn a_syslog_runs_on_across_the_new_year() {
        let (mut spelling, times) = (Spelling::default(), ["Dec 31 23:59:59", "Jan  1 00:00:01"]);
        spelling.learn(times.iter().map(|text| text.as_bytes())).unwrap();
        let [before, after] = times.map(|text| ms(&spelling, text).unwrap());
        assert_eq!(after - before, 2000);
        assert!(before < chrono::Utc::now().timestamp_millis() + 2 * DAY_MS);
    }
}
