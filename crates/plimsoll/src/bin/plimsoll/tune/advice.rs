//! The lines of SQL to paste.

use serde::Serialize;

use super::replay::Candidate;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The words that Flink reserves, of those that a column of times may be called.
const RESERVED: &str = "at begin current date datetime day end from hour localtime localtimestamp minute month \
                        open second start time timestamp to update value when year";

/// Where a time stands in a record, under the names that `infer` declares.
pub enum Column {
    Named(String),
    /// Such as `meta.ts`.
    Path(String),
    DateAndClock(String, String),
}

impl Column {
    /// Its name, and the computed column that gives it if it needs one.
    fn in_sql(&self) -> (String, String) {
        let (name, value) = match self {
            Self::Named(name) => return (identifier(name), String::new()),
            Self::Path(path) => {
                (path.replace('.', "_"), path.split('.').map(identifier).collect::<Vec<_>>().join("."))
            }
            Self::DateAndClock(date, clock) => {
                let texts = [date, clock].map(|name| format!("CAST({} AS STRING)", identifier(name)));
                (format!("{date}_{clock}"), format!("CAST({} AS TIMESTAMP(3))", texts.join(" || ' ' || ")))
            }
        };
        (identifier(&name), format!("{} AS {value}, ", identifier(&name)))
    }
}

#[derive(Serialize)]
pub struct Advice {
    /// That of the suggested policy.
    pub watermark: String,
    pub adaptive_watermark: String,
    /// For a system that has only fixed delays.
    pub fixed_watermark: String,
    pub fixed_delay_ms: i64,
}

impl Advice {
    /// `columns` are the event time and any arrival.
    pub fn new(columns: &[Column], late_rate: f64, best_delay_ms: i64, suggested: Candidate) -> Self {
        let (names, computed): (Vec<_>, Vec<_>) = columns.iter().map(Column::in_sql).unzip();
        let (time, arrival) = (&names[0], names.get(1).map(|name| format!(", {name}")).unwrap_or_default());
        let adaptive = |rate: f64| {
            format!(
                "{}WATERMARK FOR {time} AS ADAPTIVE_WATERMARK({time}, {rate}{arrival})",
                computed.concat()
            )
        };
        let fixed =
            |interval: String| format!("{}WATERMARK FOR {time} AS {time} - INTERVAL {interval}", computed[0]);
        let (fixed_delay_ms, interval) = interval_of_at_least(best_delay_ms);
        let watermark = match suggested {
            Candidate::Fixed { delay_ms } => fixed(exact_interval(delay_ms)),
            Candidate::Adaptive { late_rate } => adaptive(late_rate),
            _ => format!("{}WATERMARK FOR {time} AS GAUSSIAN_WATERMARK({time}{arrival})", computed.concat()),
        };
        Self {
            watermark,
            adaptive_watermark: adaptive(late_rate),
            fixed_watermark: fixed(interval),
            fixed_delay_ms,
        }
    }
}

fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    match is_plain {
        true => name.into(),
        false => format!("`{}`", name.replace('`', "``")),
    }
}

/// Two digits in the least unit that has room, which is all that Flink's literals take without a precision.
fn interval_of_at_least(delay_ms: i64) -> (i64, String) {
    let steps = [
        (1, SECOND_MS, "SECOND"),
        (10, SECOND_MS, "SECOND"),
        (100, SECOND_MS, "SECOND"),
        (SECOND_MS, SECOND_MS, "SECOND"),
        (MINUTE_MS, MINUTE_MS, "MINUTE"),
        (HOUR_MS, HOUR_MS, "HOUR"),
        (DAY_MS, DAY_MS, "DAY"),
    ];
    let fitting = steps.into_iter().find(|&(step_ms, ..)| delay_ms <= 99 * step_ms);
    let (step_ms, unit_ms, unit) = fitting.unwrap_or((DAY_MS, DAY_MS, "DAY(6)"));
    let rounded_ms = (delay_ms + step_ms - 1) / step_ms * step_ms;
    (rounded_ms, format!("'{}' {unit}", rounded_ms as f64 / unit_ms as f64))
}

fn exact_interval(ms: i64) -> String {
    let (days, hours, minutes) = (ms / DAY_MS, ms / HOUR_MS % 24, ms / MINUTE_MS % 60);
    match interval_of_at_least(ms) {
        (rounded_ms, interval) if rounded_ms == ms => interval,
        _ if ms < 100 * SECOND_MS => format!("'{}' SECOND", ms as f64 / 1000.0),
        _ => format!(
            "'{days} {hours:02}:{minutes:02}:{:06.3}' DAY{} TO SECOND",
            (ms % MINUTE_MS) as f64 / 1000.0,
            if days > 99 { "(6)" } else { "" }
        ),
    }
}

/// The delays that people choose, rising.
pub fn round_delays_ms() -> impl Iterator<Item = i64> {
    let ladders: [(i64, &[i64]); 5] = [
        (1, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        (SECOND_MS, &[1, 2, 5, 10, 30]),
        (MINUTE_MS, &[1, 2, 5, 10, 30]),
        (HOUR_MS, &[1, 2, 6, 12]),
        (DAY_MS, &[1, 2, 7, 30]),
    ];
    ladders.into_iter().flat_map(|(unit_ms, counts)| counts.iter().map(move |count| count * unit_ms))
}
