//! The quick reader of times, the full one and chrono agree wherever two of them take a text.
//!
//! An input is a byte that chooses a zone and a unit, perhaps a time format and a newline, and then the text.

use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, SecondsFormat};
use plimsoll_connectors::text::{DatePattern, Moment, Spelling, parse_date, parse_time};

use crate::Target;

const ZONES: [&str; 4] = ["UTC", "Europe/Paris", "Australia/Lord_Howe", "-03:30"];
const UNITS: [Option<TimeUnit>; 5] = [
    None,
    Some(TimeUnit::Second),
    Some(TimeUnit::Millisecond),
    Some(TimeUnit::Microsecond),
    Some(TimeUnit::Nanosecond),
];
const SAMPLES: [&str; 20] = [
    "2000-01-01T08:00:00.25+08:00",
    "1969-12-31t23:59:59.999999999z",
    "2016-12-31 23:59:60,5 -0500",
    "2024-03-31 02:30",
    "2024-02-29",
    "20240501T080000Z",
    "946684800.25",
    "-9.4668480025e11",
    "1,714,550,400,000",
    "[01/May/2024:08:00:02 +0200]",
    "Wed, 01 May 2024 08:00:02 GMT",
    "Wed May  1 08:00:02 UTC 2024",
    "Feb 29 08:00:02",
    "May 1, 2024 12:05 AM",
    "day-first\n01.05.24 8:00",
    "month-first\n5/1/2024 8:00:02 pm",
    "spreadsheet\n45413.3333",
    "dd/MM/yy 'at' HH:mm:ss.SSS xxx\n01/05/24 at 08:00:02.250 +02:00",
    "%Y%j %I:%M:%S.%f %p\n2024122 08:00:02.25 PM",
    "%s\n1714550402",
];

pub struct Times;

fn moment_of<Zone: chrono::TimeZone>(time: &DateTime<Zone>) -> Moment {
    // A leap second counts as the second before it.
    let nanos = time.timestamp_subsec_nanos() % 1_000_000_000;
    Moment { ms: time.timestamp() * 1000 + i64::from(nanos / 1_000_000), nanos: nanos % 1_000_000 }
}

fn compare_readers(text: &[u8], epoch_unit: Option<TimeUnit>) {
    let spelling = Spelling { epoch_unit, ..Spelling::default() };
    let (quick, full) = (parse_time(text, epoch_unit), spelling.time(text));
    assert!(quick.zip(full).is_none_or(|(quick, full)| quick == full), "{quick:?} and {full:?}");
    assert!(parse_date(text).is_none_or(|day| spelling.date(text) == Some(day)));
    // chrono also takes a typographer's minus.
    let ascii = str::from_utf8(text).ok().filter(|text| text.is_ascii());
    if let Some(Ok(time)) = ascii.map(DateTime::parse_from_rfc3339) {
        assert_eq!(quick, Some(moment_of(&time)));
    }
}

fn check_round_trip(moment: Moment) {
    assert!(moment.nanos < 1_000_000, "{moment:?}");
    let nanos = moment.ms.rem_euclid(1000) as u32 * 1_000_000 + moment.nanos;
    let time = DateTime::from_timestamp(moment.ms.div_euclid(1000), nanos);
    if let Some(time) = time.filter(|time| (0..=9999).contains(&time.year())) {
        let printed = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        assert_eq!(parse_time(printed.as_bytes(), None), Some(moment));
    }
}

impl Target for Times {
    fn samples(&self) -> Vec<Vec<u8>> {
        SAMPLES.iter().flat_map(|text| [0, 1].map(|choice| [&[choice], text.as_bytes()].concat())).collect()
    }

    fn accepts(&self, input: &[u8]) -> bool {
        let Some((&choice, rest)) = input.split_first() else { return false };
        let mut spelling = Spelling {
            zone: ZONES[usize::from(choice) % ZONES.len()].parse().unwrap(),
            epoch_unit: UNITS[usize::from(choice) / ZONES.len() % UNITS.len()],
            ..Spelling::default()
        };
        let mut lines = rest.splitn(2, |&byte| byte == b'\n').collect::<Vec<_>>();
        let text = lines.pop().unwrap_or_default();
        if let Some(format) = lines.pop().map(String::from_utf8_lossy) {
            // As SQL's functions use it.
            let pattern = DatePattern::new(&format).ok();
            pattern.and_then(|it| it.format(Default::default(), spelling.zone));
            let Ok(format) = format.parse() else { return false };
            spelling.time_format = format;
        }
        compare_readers(text, spelling.epoch_unit);
        spelling.date(text);
        spelling.time(text).inspect(|&moment| check_round_trip(moment)).is_some()
    }
}
