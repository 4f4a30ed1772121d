//! Times: ISO 8601 and SQL's spelling of it, and numbers since 1970.
//!
//! Arrow's parser allocates an error for each bad value and knows no epoch numbers; this is on the hot path.

use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;

use super::numbers::parse_digits;

const NANOS_PER_MS: i64 = 1_000_000;
/// The numbers that are taken for milliseconds when no unit is given.
pub(crate) const EPOCH_MS: std::ops::Range<u64> = 100_000_000_000..100_000_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub ms: i64,
    /// Beyond `ms`, below a million.
    pub nanos: u32,
}

impl Moment {
    /// Finer digits are dropped. There is no result if the unit cannot reach so far.
    pub fn in_unit(self, unit: TimeUnit) -> Option<i64> {
        match unit {
            TimeUnit::Second => Some(self.ms.div_euclid(1000)),
            TimeUnit::Millisecond => Some(self.ms),
            TimeUnit::Microsecond => self.ms.checked_mul(1000)?.checked_add(i64::from(self.nanos / 1000)),
            TimeUnit::Nanosecond => self.ms.checked_mul(NANOS_PER_MS)?.checked_add(self.nanos.into()),
        }
    }
}

/// Either spelling. With no `epoch_unit`, a number's size tells its unit, which is right for any time from
/// March 1973 to the year 5138, and takes small numbers for seconds.
pub fn parse_time(text: &[u8], epoch_unit: Option<TimeUnit>) -> Option<Moment> {
    if text.get(4) == Some(&b'-') && text[3].is_ascii_digit() {
        return parse_iso_time(text);
    }
    epoch_ms(text, epoch_unit).map(|ms| Moment { ms, nanos: 0 }).or_else(|| parse_epoch(text, epoch_unit))
}

/// Reads the commonest times quickly: milliseconds since 1970, and ISO 8601 with milliseconds.
#[derive(Default)]
pub(crate) struct TimeReader {
    /// The text of the last minute, or zero, and its time.
    minute: u128,
    minute_ms: i64,
}

impl TimeReader {
    /// It gives nothing for any other spelling, which [`parse_time`] may still read.
    #[inline(always)]
    pub fn whole_ms(&mut self, text: &[u8], epoch_unit: Option<TimeUnit>) -> Option<i64> {
        let plain = if text.len() == 24 && text[23] == b'Z' { &text[..23] } else { text };
        let Ok(plain) = plain.try_into() else { return epoch_ms(text, epoch_unit) };
        let (minute, ms) = minute_and_ms(plain)?;
        if minute != self.minute || minute == 0 {
            (self.minute, self.minute_ms) = (minute, parse_iso_time(text)?.ms - ms);
        }
        Some(self.minute_ms + ms)
    }
}

#[inline(always)]
fn epoch_ms(text: &[u8], unit: Option<TimeUnit>) -> Option<i64> {
    match (parse_digits(text)?, unit) {
        (ms, None | Some(TimeUnit::Millisecond)) if EPOCH_MS.contains(&ms) => Some(ms.cast_signed()),
        _ => None,
    }
}

/// The first sixteen bytes, and the milliseconds in the `:SS.mmm` that follows.
#[inline(always)]
fn minute_and_ms(text: &[u8; 23]) -> Option<(u128, i64)> {
    let &[ref minute @ .., b':', s1, s2, b'.', m1, m2, m3] = text else { return None };
    let digit = |byte: u8| i64::from(byte.wrapping_sub(b'0'));
    let (s1, s2, m1, m2, m3) = (digit(s1), digit(s2), digit(m1), digit(m2), digit(m3));
    let are_digits = (s1 < 6) & (s2 < 10) & (m1 < 10) & (m2 < 10) & (m3 < 10);
    are_digits.then(|| (u128::from_le_bytes(*minute), s1 * 10_000 + s2 * 1000 + m1 * 100 + m2 * 10 + m3))
}

#[inline(never)]
pub(super) fn parse_epoch(text: &[u8], unit: Option<TimeUnit>) -> Option<Moment> {
    if text.iter().any(|byte| byte.eq_ignore_ascii_case(&b'e')) {
        let number: f64 = fast_float2::parse(text).ok().filter(|number: &f64| number.abs() < 1e19)?;
        return parse_epoch(number.to_string().as_bytes(), unit);
    }
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
    let (whole, mut fraction) = (parse_digits(&digits[..point])?, &digits[point..]);
    let billionths = take_fraction(&mut fraction).filter(|_| fraction.is_empty())?;
    let nanos_per_unit: i128 = match (unit, whole) {
        (Some(TimeUnit::Second), _) | (None, ..100_000_000_000) => 1_000_000_000,
        (Some(TimeUnit::Millisecond), _) | (None, ..100_000_000_000_000) => 1_000_000,
        (Some(TimeUnit::Microsecond), _) | (None, ..100_000_000_000_000_000) => 1000,
        _ => 1,
    };
    let nanos =
        sign * (i128::from(whole) * nanos_per_unit + i128::from(billionths) * nanos_per_unit / 1_000_000_000);
    let ms = nanos.div_euclid(NANOS_PER_MS.into()).try_into().ok()?;
    Some(Moment { ms, nanos: nanos.rem_euclid(NANOS_PER_MS.into()) as u32 })
}

/// Takes a point and its digits, if they are there, and gives them in billionths.
#[inline]
fn take_fraction(text: &mut &[u8]) -> Option<u32> {
    let [b'.' | b',', rest @ ..] = *text else { return Some(0) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let digits = &digits[..digits.len().min(9)];
    *text = rest;
    Some(parse_digits(digits)? as u32 * 10u32.pow(9 - digits.len() as u32))
}

#[inline]
fn take_two_digits(text: &mut &[u8], below: i64) -> Option<i64> {
    let &[tens @ b'0'..=b'9', ones @ b'0'..=b'9', ref rest @ ..] = *text else { return None };
    *text = rest;
    Some(i64::from((tens - b'0') * 10 + ones - b'0')).filter(|&value| value < below)
}

#[inline]
fn take(text: &mut &[u8], byte: u8) -> bool {
    text.strip_prefix(&[byte]).map(|rest| *text = rest).is_some()
}

/// `YYYY-MM-DD`, as days since 1970.
#[inline]
pub fn parse_date(mut text: &[u8]) -> Option<i32> {
    let text = &mut text;
    let year = take_two_digits(text, 100)? * 100 + take_two_digits(text, 100)?;
    let month = take(text, b'-').then(|| take_two_digits(text, 13))??;
    let day = take(text, b'-').then(|| take_two_digits(text, 32))??;
    let date = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32).filter(|_| text.is_empty())?;
    Some(date.to_epoch_days())
}

/// A date, then perhaps a time after `T` or a space, then perhaps a zone. With no zone it is UTC.
pub fn parse_iso_time(text: &[u8]) -> Option<Moment> {
    let (date, mut rest) = text.split_at_checked(10)?;
    let (mut seconds, mut billionths) = (i64::from(parse_date(date)?) * 86_400, 0);
    if let [b'T' | b't' | b' ', time @ ..] = rest {
        rest = time;
        seconds += take_two_digits(&mut rest, 24)? * 3600;
        seconds += take(&mut rest, b':').then(|| take_two_digits(&mut rest, 60))?? * 60;
        if take(&mut rest, b':') {
            // A leap second counts as the second before it.
            seconds += take_two_digits(&mut rest, 61)?.min(59);
            billionths = take_fraction(&mut rest)?;
        }
    }
    seconds -= match rest.trim_ascii_start() {
        b"" | b"Z" | b"z" | b"UTC" | b"GMT" => 0,
        [sign @ (b'+' | b'-'), offset @ ..] => parse_offset(offset)? * if *sign == b'-' { -1 } else { 1 },
        _ => return None,
    };
    Some(Moment {
        ms: seconds * 1000 + i64::from(billionths) / NANOS_PER_MS,
        nanos: billionths % NANOS_PER_MS as u32,
    })
}

fn parse_offset(mut text: &[u8]) -> Option<i64> {
    let hours = take_two_digits(&mut text, 24)?;
    let minutes = if take(&mut text, b':') || !text.is_empty() { take_two_digits(&mut text, 60)? } else { 0 };
    text.is_empty().then_some(hours * 3600 + minutes * 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        let spellings = [
            "2000-01-01T08:00:00.25+08:00",
            "1999-12-31 19:00:00,250 -0500",
            "2000-01-01T00:00:00.250000000Z",
            "946684800.25",
            "946684800250",
            "9.4668480025e11",
            "946684800250000",
            "946684800250000000",
        ];
        for text in spellings {
            assert_eq!(
                parse_time(text.as_bytes(), None),
                Some(Moment { ms: 946_684_800_250, nanos: 0 }),
                "{text}"
            );
        }
        assert_eq!(parse_time(b"-0.0000015", None), Some(Moment { ms: -1, nanos: 998_500 }));
        assert_eq!(parse_time(b"5", Some(TimeUnit::Millisecond)), Some(Moment { ms: 5, nanos: 0 }));
    }

    #[test]
    fn a_time_reads_the_same_after_any_other() {
        let ends = [
            ":00.000",
            ":59.999Z",
            ":60.000",
            ":07.25",
            ":07.250+01",
            ":0x.000",
            ":07.2 Z",
            ":07.25Z",
            ":07.0001",
            "",
        ];
        let texts = ["1969-12-31 23:59", "2000-01-01T08:00", "2000-13-01 08:00"]
            .map(|minute| ends.map(|end| format!("{minute}{end}").into_bytes()));
        for first in texts.as_flattened() {
            for second in texts.as_flattened() {
                let mut reader = TimeReader::default();
                for text in [first, second] {
                    let (quick, expected) = (reader.whole_ms(text, None), parse_time(text, None));
                    assert!(quick.is_none_or(|ms| expected == Some(Moment { ms, nanos: 0 })));
                    assert!(quick.is_some() || expected.is_none() || !text.ends_with(b":59.999Z"));
                }
            }
        }
    }

    #[test]
    fn near_misses_are_not_times() {
        for text in [
            "",
            "abc",
            "2001-02-29",
            "2000-01-01T24:00",
            "2000-01-01T10",
            "2000-01-01T10:00+8",
            "1.",
            "1.2.3",
            "1e",
            "-",
        ] {
            assert_eq!(parse_time(text.as_bytes(), None), None, "{text}");
        }
    }
}
