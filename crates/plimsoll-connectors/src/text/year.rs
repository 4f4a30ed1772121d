//! The year of dates that name none, as syslog's do not.

use chrono::{DateTime, Datelike, Months, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

const DAY_MS: i64 = 86_400_000;
/// A date lies at most this far from the middle. Those in the gap that is left could be in either year.
const REACH_DAYS: i64 = 175;
/// A step back of up to this much is disorder, and a longer one is a step on, to the next year.
const DISORDER_DAYS: i64 = 45;
const YEAR_DAYS: i64 = 366;

/// The middle of the year that an input's dates lie in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub enum Year {
    #[default]
    Unknown,
    /// It moves on with the clock, so that a log can be followed for years.
    Moving {
        age_ms: i64,
    },
    Fixed {
        middle_ms: i64,
    },
}

fn date_of(ms: i64) -> Option<NaiveDate> {
    Some(DateTime::from_timestamp_millis(ms)?.date_naive())
}

fn midnight_ms(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * DAY_MS
}

/// The days from the first date to each of them.
fn unwound(dates: &[(u32, u32)], back_days: i64) -> Option<Vec<i64>> {
    let ordinal =
        |&(month, day): &(u32, u32)| Some(i64::from(NaiveDate::from_ymd_opt(2000, month, day)?.ordinal()));
    let ordinals = dates.iter().map(ordinal).collect::<Option<Vec<_>>>()?;
    let steps = ordinals.array_windows().map(|[a, b]| (b - a + back_days).rem_euclid(YEAR_DAYS) - back_days);
    let days: Vec<i64> = [0]
        .into_iter()
        .chain(steps)
        .scan(0, |sum, step| {
            *sum += step;
            Some(*sum)
        })
        .collect();
    (days.iter().max()? - days.iter().min()? < 2 * REACH_DAYS - 2).then_some(days)
}

impl Year {
    /// From the months and days of an input's first rows, in their order. The last of them is taken to be the
    /// latest such date before the file was written, or else before now. There is none if they span a year.
    pub(super) fn of(dates: &[(u32, u32)], written_ms: Option<i64>) -> Option<Self> {
        let days = unwound(dates, DISORDER_DAYS).or_else(|| unwound(dates, YEAR_DAYS / 2))?;
        let (first_day, (last_day, &(month, day))) =
            (*days.iter().min()?, days.iter().copied().zip(dates).max()?);
        let room_days = 2 * REACH_DAYS - (last_day - first_day);
        let behind_days = DISORDER_DAYS.min(room_days / 2);
        // The rest of the input goes the way that its start does.
        let before_days = if *days.last()? < 0 { room_days - behind_days } else { behind_days };
        let middle_days = first_day - before_days + REACH_DAYS - last_day;

        let now_ms = Utc::now().timestamp_millis();
        // Some zone may be in tomorrow already.
        let limit = date_of(written_ms.unwrap_or(now_ms).saturating_add(DAY_MS))?;
        let lasts = (0..=8).filter_map(|back| NaiveDate::from_ymd_opt(limit.year() - back, month, day));
        let middle_ms =
            lasts.filter(|&last| last <= limit).map(|last| midnight_ms(last) + middle_days * DAY_MS).find(
                |&middle_ms| !dates.contains(&(2, 29)) || Self::Fixed { middle_ms }.date(2, 29).is_some(),
            )?;
        Some(if written_ms.is_some() {
            Self::Fixed { middle_ms }
        } else {
            Self::Moving { age_ms: now_ms - middle_ms }
        })
    }

    pub fn is_some(self) -> bool {
        self != Self::Unknown
    }

    pub(super) fn date(self, month: u32, day: u32) -> Option<NaiveDate> {
        let (middle_ms, reach_days) = match self {
            Self::Unknown => (Utc::now().timestamp_millis(), YEAR_DAYS / 2),
            Self::Moving { age_ms } => (Utc::now().timestamp_millis().saturating_sub(age_ms), YEAR_DAYS / 2),
            Self::Fixed { middle_ms } => (middle_ms, REACH_DAYS),
        };
        let middle = date_of(middle_ms)?;
        let dates = (-1..=1).filter_map(|years| NaiveDate::from_ymd_opt(middle.year() + years, month, day));
        dates.rev().find(|&date| (date - middle).num_days().abs() <= reach_days)
    }

    pub fn later_by(self, years: i32) -> Self {
        let shift_ms = |ms: i64| {
            let (date, months) = (date_of(ms)?, Months::new(12 * years.unsigned_abs()));
            let moved =
                if years < 0 { date.checked_sub_months(months) } else { date.checked_add_months(months) };
            Some(midnight_ms(moved?) - midnight_ms(date))
        };
        match self {
            Self::Unknown => self,
            Self::Moving { age_ms } => Self::Moving {
                age_ms: age_ms - shift_ms(Utc::now().timestamp_millis() - age_ms).unwrap_or(0),
            },
            Self::Fixed { middle_ms } => {
                Self::Fixed { middle_ms: middle_ms + shift_ms(middle_ms).unwrap_or(0) }
            }
        }
    }
}
