//! Functions that read a date or a time from a string.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, StringArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type, TimestampMillisecondType};
use chrono::DateTime;
use plimsoll_connectors::text::DatePattern;
use plimsoll_engine::Zone;

use super::Call;
use super::date_reader::{DateReader, JdbcReader, Reading, Rules};
use crate::scalar::cast::{cast, convert};
use crate::scalar::{BoundExpr, time_text};
use crate::types::TIMESTAMP_MS;

pub(super) const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";
const DAY_MS: i64 = 86_400_000;

/// `zone` is that of a time that states no offset. Of a time that comes twice, these functions take the
/// second on Flink, where its casts take the first.
fn instant_ms(Reading { wall_ms, offset_ms }: Reading, zone: Zone) -> i64 {
    match (offset_ms, zone) {
        (Some(_), _) | (_, Zone::Utc) => wall_ms - offset_ms.unwrap_or(0),
        _ => zone.instant_ms(wall_ms).max(zone.passing_ms(wall_ms + 1) - 1),
    }
}

/// The timestamp that `read` finds in the first of `args`, or NULL. Checkpoints know it as `saved_name`.
fn timestamps(
    name: &str,
    saved_name: &str,
    args: &[BoundExpr],
    read: impl Fn(&str) -> Option<i64> + Send + Sync + 'static,
) -> BoundExpr {
    let times = BoundExpr::kernel(name, args, TIMESTAMP_MS, move |args| {
        let times = args[0].as_string::<i32>().iter().map(|text| read(text?));
        arrow_cast(&times.collect::<Int64Array>(), &TIMESTAMP_MS)
    });
    times.saved_as(saved_name)
}

/// For a call with no pattern: ISO 8601, or else the default pattern.
fn default_reader() -> Result<impl Fn(&str) -> Option<Reading> + Send + Sync + 'static, String> {
    let reader = DateReader::new(DEFAULT_PATTERN, Rules::Lenient)?;
    Ok(move |text: &str| {
        let exact = || {
            let offset_ms = time_text::has_offset(text).then_some(0);
            time_text::exact_ms(text).map(|wall_ms| Reading { wall_ms, offset_ms })
        };
        // A leap second rolls over.
        if text.contains(":60") {
            reader.read(text).or_else(exact)
        } else {
            exact().or_else(|| reader.read(text))
        }
    })
}

/// The instant of a call's text, by its pattern. The zone is the one that was applied.
fn by_lenient_pattern(call: &Call, zone: Zone) -> Result<(BoundExpr, Zone), String> {
    let pattern = call.constant_string(1, "")?;
    let reader = DateReader::new(&pattern, Rules::Lenient)?;
    let zone = if reader.has_offset() { Zone::Utc } else { zone };
    let has_short_year = pattern.replace("yyyy", "").contains('y');
    let saved_name = if has_short_year { "TO_TIMESTAMP FROM 1970" } else { "TO_TIMESTAMP" };
    let read = move |text: &str| Some(instant_ms(reader.read(text)?, zone));
    Ok((timestamps(&format!("LENIENT TO_TIMESTAMP IN {zone}"), saved_name, &call.strings()?, read), zone))
}

pub(super) fn to_timestamp(call: Call) -> Result<BoundExpr, String> {
    if call.args.len() == 1 {
        return convert(call.string(0)?, &TIMESTAMP_MS, true, call.zone);
    }
    let (reader, fallback) =
        (DateReader::new(&call.constant_string(1, "")?, Rules::Strict)?, JdbcReader::new()?);
    Ok(timestamps("TO_TIMESTAMP", "TO_TIMESTAMP", &call.strings()?, move |text| {
        Some(instant_ms(reader.read(text).or_else(|| fallback.read(text))?, Zone::Utc))
    }))
}

pub(super) fn to_date(call: Call) -> Result<BoundExpr, String> {
    let time = match call.args.len() {
        1 => timestamps("START OF DATE", "TRY_CAST AS TIMESTAMP(3)", &call.strings()?, |text| {
            time_text::date(text).map(|days| i64::from(days) * DAY_MS).or_else(|| time_text::exact_ms(text))
        }),
        _ => by_lenient_pattern(&call, Zone::Utc)?.0,
    };
    cast(time, &DataType::Date32, call.zone)
}

/// The least BIGINT where the text does not fit, as Flink documents.
pub(super) fn unix_timestamp(call: Call) -> Result<BoundExpr, String> {
    if call.args.is_empty() {
        return super::fields::extract("EPOCH", BoundExpr::clock(), call.zone);
    }
    let (instant, zone) = match (call.args.len(), call.zone) {
        (1, zone) => {
            let reader = default_reader()?;
            let read = move |text: &str| Some(instant_ms(reader(text)?, zone));
            (timestamps("LENIENT INSTANT", "TRY_CAST AS TIMESTAMP(3)", &call.strings()?, read), zone)
        }
        (_, zone) => by_lenient_pattern(&call, zone)?,
    };
    let seconds = BoundExpr::kernel(&format!("EPOCH IN {zone}"), &[instant], DataType::Int64, |args| {
        let instants = args[0].as_primitive::<TimestampMillisecondType>();
        Ok(Arc::new(instants.unary::<_, Int64Type>(|ms| ms.div_euclid(1000))))
    });
    Ok(BoundExpr::kernel(call.name, &[seconds, call.string(0)?], DataType::Int64, |args| {
        let pairs = args[0].as_primitive::<Int64Type>().iter().zip(args[1].as_string::<i32>());
        Ok(Arc::new(pairs.map(|(seconds, text)| seconds.or(text.map(|_| i64::MIN))).collect::<Int64Array>()))
    }))
}

/// The time in a string that is given to `DATE_FORMAT`, or NULL.
pub(super) fn time_to_format(text: BoundExpr) -> Result<BoundExpr, String> {
    let reader = default_reader()?;
    let read = move |text: &str| Some(instant_ms(reader(text)?, Zone::Utc));
    Ok(timestamps("LENIENT TIMESTAMP", "CAST AS TIMESTAMP(3)", &[text], read))
}

pub(super) fn convert_zone(call: Call) -> Result<BoundExpr, String> {
    let zone = |index: usize| call.constant_string(index, "")?.parse::<Zone>();
    let (from, to) = (zone(1)?, zone(2)?);
    let (reader, pattern) =
        (DateReader::new(DEFAULT_PATTERN, Rules::Lenient)?, DatePattern::new(DEFAULT_PATTERN)?);
    Ok(BoundExpr::kernel(call.name, &call.strings()?, DataType::Utf8, move |args| {
        let convert = |text: &str| {
            let instant = DateTime::from_timestamp_millis(instant_ms(reader.read(text)?, from))?;
            pattern.format(instant.naive_utc(), to)
        };
        Ok(Arc::new(args[0].as_string::<i32>().iter().map(|text| convert(text?)).collect::<StringArray>()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::functions::call;

    #[test]
    fn checkpoints_know_these_calls_by_the_texts_of_format_1() {
        let text_of = |name, pattern: Option<&str>| {
            let column = BoundExpr::column(0, DataType::Utf8, "t.s".into());
            let args = [column].into_iter().chain(pattern.map(|pattern| BoundExpr::literal(pattern.into())));
            call(name, args.collect(), Zone::Utc).unwrap().text
        };
        assert_eq!(text_of("TO_DATE", None), "CAST AS DATE(TRY_CAST AS TIMESTAMP(3)(t.s))");
        assert_eq!(text_of("TO_DATE", Some("yy")), "CAST AS DATE(TO_TIMESTAMP FROM 1970(t.s, 'yy'))");
        assert_eq!(text_of("DATE_FORMAT", Some("yy")), "FORMAT 'yy'(CAST AS TIMESTAMP(3)(t.s))");
        assert_eq!(
            text_of("UNIX_TIMESTAMP", Some("yyyy")),
            "UNIX_TIMESTAMP(EPOCH IN UTC(TO_TIMESTAMP(t.s, 'yyyy')), t.s)"
        );
    }
}
