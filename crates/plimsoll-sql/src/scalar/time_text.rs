//! Dates and times in strings, as a cast reads them: Flink's spellings, and ISO 8601.

use std::borrow::Cow;

use chrono::{Days, NaiveDate};
use plimsoll_connectors::text::{parse_date, parse_iso_time};

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// As days since 1970. A month or a day that is left out is the first, and what follows a space is passed over.
pub(crate) fn date(text: &str) -> Option<i32> {
    let text = text.trim().split(' ').next()?;
    parse_date(text.as_bytes()).or_else(|| {
        let mut fields = text.splitn(3, '-').map(number);
        let mut next = || fields.next().unwrap_or(Some(1));
        let (year, month, day) = (next().filter(|&year| year <= 9999)?, next()?, next()?);
        Some(NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days())
    })
}

/// The milliseconds of a time that the calendar has, in UTC if it states an offset.
pub(crate) fn exact_ms(text: &str) -> Option<i64> {
    parse_iso_time(zero_padded(text.trim()).as_bytes()).map(|moment| moment.ms)
}

/// Whether a text that can be cast to a timestamp names its zone.
pub(crate) fn has_offset(text: &str) -> bool {
    text.trim().splitn(3, '-').nth(2).is_some_and(|rest| rest.contains(['+', '-', 'Z', 'z', 'U', 'G']))
}

/// As in Java, a day up to the 31st that the month lacks is its last.
pub(crate) fn day_or_last(year: i32, month: u32, day: u32) -> Option<NaiveDate> {
    (day.min(28)..=day).rev().find_map(|day| NaiveDate::from_ymd_opt(year, month, day)).filter(|_| day <= 31)
}

/// In ISO 8601, with 30 February as that month's last day, and 24:00:00 as the start of the next day.
pub(super) fn timestamp(text: &str) -> Option<Cow<'_, str>> {
    let text = (text.as_bytes().get(4) == Some(&b'-')).then(|| zero_padded(text))?;
    let ends_the_day = text.get(11..19) == Some("24:00:00");
    if !ends_the_day && text.get(8..10)? <= "28" {
        return Some(text);
    }
    let field = |range| number(text.get(range)?);
    let day = day_or_last(field(0..4)? as i32, field(5..7)?, field(8..10)?).filter(|_| &text[7..8] == "-")?;
    if !ends_the_day {
        return Some(format!("{day}{}", &text[10..]).into());
    }
    let is_on_the_hour = !text[19..].trim_start_matches(['.', '0']).starts_with(|c: char| c.is_ascii_digit());
    let next_day = day.checked_add_days(Days::new(1)).filter(|_| is_on_the_hour)?;
    Some(format!("{next_day}{}00{}", &text[10..11], &text[13..]).into())
}

/// `7:5` as `07:05:00`.
pub(super) fn time_of_day(text: &str) -> Option<Cow<'_, str>> {
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let mut fields = whole.splitn(3, ':').map(|field| number(field.trim()));
    match std::array::from_fn(|_| fields.next().unwrap_or(Some(0))) {
        [_, _, Some(60..)] => None,
        [Some(hour), Some(minute), Some(second)]
            if fraction.is_empty() || whole.matches(':').count() == 2 =>
        {
            Some(format!("{hour:02}:{minute:02}:{second:02}{fraction}").into())
        }
        _ => Some(text.into()),
    }
}

/// `2024-2-9 3:4:5` as `2024-02-09 03:04:05`.
fn zero_padded(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let is_lone_digit = |&place: &usize| {
        b"- :".contains(&bytes[place - 1])
            && bytes[place].is_ascii_digit()
            && !bytes.get(place + 1).is_some_and(u8::is_ascii_digit)
    };
    let mut padded = Cow::Borrowed(text);
    (1..bytes.len()).rev().filter(is_lone_digit).for_each(|place| padded.to_mut().insert(place, '0'));
    padded
}
