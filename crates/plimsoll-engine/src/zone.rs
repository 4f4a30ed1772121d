//! A time zone, between instants and what its clocks show. Both are milliseconds since 1970.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, FixedOffset, Offset, TimeZone};
use chrono_tz::Tz;

/// No zone is further than this from UTC, and none changes its offset twice within it.
const DAY_MS: i64 = 86_400_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Zone {
    #[default]
    Utc,
    Fixed(FixedOffset),
    Named(Tz),
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let text = name.strip_prefix("GMT").unwrap_or(name);
        // chrono ignores whatever follows the minutes.
        let ends_at_minutes = text.ends_with(|last: char| last.is_ascii_digit())
            && text.bytes().filter(u8::is_ascii_digit).count() == 4;
        let offset = text.parse::<FixedOffset>().ok().filter(|_| ends_at_minutes).map(Self::Fixed);
        let zone = if ["UTC", "GMT", "Z"].contains(&name) {
            Some(Self::Utc)
        } else {
            name.parse().ok().map(Self::Named).or(offset)
        };
        zone.ok_or_else(|| {
            format!("unknown time zone '{name}'; use a name such as 'Europe/Paris', or 'GMT+08:00'")
        })
    }
}

/// Checkpoints hold these names.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Utc => f.write_str("UTC"),
            Self::Fixed(offset) => write!(f, "GMT{offset}"),
            Self::Named(zone) => f.write_str(zone.name()),
        }
    }
}

impl Zone {
    pub fn offset_ms(self, instant_ms: i64) -> i64 {
        let offset = match (self, DateTime::from_timestamp_millis(instant_ms)) {
            (Self::Fixed(offset), _) => offset,
            (Self::Named(zone), Some(instant)) => zone.offset_from_utc_datetime(&instant.naive_utc()).fix(),
            _ => return 0,
        };
        i64::from(offset.local_minus_utc()) * 1000
    }

    #[inline]
    pub fn wall_ms(self, instant_ms: i64) -> i64 {
        if self == Self::Utc { instant_ms } else { instant_ms.saturating_add(self.offset_ms(instant_ms)) }
    }

    /// `wall_ms` under the offsets of the day before and of the day after.
    fn readings(self, wall_ms: i64) -> [i64; 2] {
        [-DAY_MS, DAY_MS].map(|apart| wall_ms.saturating_sub(self.offset_ms(wall_ms.saturating_add(apart))))
    }

    /// As in Java: of a time that comes twice the first, and one that is skipped as if it were not.
    pub fn instant_ms(self, wall_ms: i64) -> i64 {
        let readings = self.readings(wall_ms);
        readings.into_iter().find(|&instant_ms| self.wall_ms(instant_ms) == wall_ms).unwrap_or(readings[0])
    }

    /// The instant from which the clocks never again show a time before `wall_ms`.
    #[inline]
    pub fn passing_ms(self, wall_ms: i64) -> i64 {
        if self == Self::Utc { wall_ms } else { self.zoned_passing_ms(wall_ms) }
    }

    fn zoned_passing_ms(self, wall_ms: i64) -> i64 {
        let last_ms = wall_ms.saturating_sub(1);
        let readings = self.readings(last_ms);
        if let Some(latest_ms) =
            readings.into_iter().filter(|&instant_ms| self.wall_ms(instant_ms) == last_ms).max()
        {
            return latest_ms + 1;
        }
        // The clocks jump over it, somewhere between the two readings.
        let [mut after_ms, mut before_ms] = readings;
        while after_ms - before_ms > 1 {
            let middle_ms = before_ms.midpoint(after_ms);
            *if self.wall_ms(middle_ms) < wall_ms { &mut before_ms } else { &mut after_ms } = middle_ms;
        }
        after_ms
    }

    /// The earliest time that the clocks show from `instant_ms` on. Unlike what they show, it never falls.
    pub(crate) fn floor_ms(self, instant_ms: i64) -> i64 {
        if self == Self::Utc {
            return instant_ms;
        }
        let (mut high_ms, later_offset_ms) =
            (self.wall_ms(instant_ms), self.offset_ms(instant_ms.saturating_add(DAY_MS)));
        let mut low_ms = instant_ms.saturating_add(later_offset_ms).min(high_ms);
        while low_ms < high_ms {
            let middle_ms = high_ms - (high_ms - low_ms) / 2;
            (low_ms, high_ms) = if self.passing_ms(middle_ms) <= instant_ms {
                (middle_ms, high_ms)
            } else {
                (low_ms, middle_ms - 1)
            };
        }
        low_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE_MS: i64 = 60_000;

    #[test]
    fn nothing_may_follow_the_minutes_of_an_offset() {
        for name in ["GMT+08:00", "+08:00", "+0800"] {
            assert_eq!(name.parse::<Zone>().unwrap().to_string(), "GMT+08:00");
        }
        for name in ["GMT+08:00:30", "+08:00 Europe/Paris", "+08000"] {
            assert!(name.parse::<Zone>().is_err(), "{name}");
        }
    }

    #[test]
    fn floors_and_passings_agree_with_walking_the_clock_through_its_changes() {
        // Berlin and Lord Howe each skip and repeat time near these instants, and Apia skipped a day.
        let changes = [
            ("Europe/Berlin", 1_711_846_800),
            ("Europe/Berlin", 1_729_990_800),
            ("Australia/Lord_Howe", 1_712_415_600),
            ("Pacific/Apia", 1_325_239_200),
        ];
        for (name, change_s) in changes {
            let zone: Zone = name.parse().unwrap();
            let instants: Vec<i64> = (-18..18).map(|step| change_s * 1000 + step * 10 * MINUTE_MS).collect();
            assert_ne!(zone.offset_ms(instants[0]), zone.offset_ms(instants[35]), "{name}");
            for (index, &instant_ms) in instants.iter().enumerate() {
                let floor_ms =
                    instants[index..].iter().map(|&later_ms| zone.wall_ms(later_ms)).min().unwrap();
                assert_eq!(zone.floor_ms(instant_ms), floor_ms, "{name} {index}");
                assert!(
                    zone.passing_ms(floor_ms) <= instant_ms && zone.passing_ms(floor_ms + 1) > instant_ms,
                    "{name} {index}"
                );
                assert!(zone.instant_ms(zone.wall_ms(instant_ms)) <= instant_ms);
            }
        }
    }
}
