//! Functions of dates and times.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringBuilder};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type, Time32MillisecondType, TimeUnit, TimestampMillisecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_connectors::text::{DatePattern, PatternPart, pattern_parts};
use plimsoll_engine::{EVENT_TIME_RANGE_MS, Zone};

use super::date_reader::Rules;
use super::parsing::{self, DEFAULT_PATTERN};
use super::{Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast, units_per_second};
use crate::scalar::literal::Unit;
use crate::scalar::operators::binary;
use crate::types::{TIMESTAMP_MS, instant};
use crate::zone::{as_instant, on_the_clock, zone_of};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("TO_TIMESTAMP_LTZ", 1..=2, to_timestamp_ltz),
    ("TO_TIMESTAMP", 1..=2, parsing::to_timestamp),
    ("TO_DATE", 1..=2, parsing::to_date),
    ("UNIX_TIMESTAMP", 1..=2, parsing::unix_timestamp),
    ("DATE_FORMAT", 2..=2, |call| match call.args[0].data_type {
        DataType::Utf8 => format(&call, parsing::time_to_format(call.string(0)?)?, Rules::Lenient),
        _ => format(&call, call.timestamp(0)?, Rules::Strict),
    }),
    ("FROM_UNIXTIME", 1..=2, |call| format(&call, from_epoch(call.integer(0)?, 1000), Rules::Lenient)),
    ("CONVERT_TZ", 3..=3, parsing::convert_zone),
    ("TIMESTAMPADD", 3..=3, |call| {
        let unit = Unit::named(&call.constant_string(0, "")?)?;
        let one = match unit {
            Unit::Millis(ms) => ScalarValue::DurationMillisecond(Some(ms)),
            Unit::Months(months) => ScalarValue::IntervalYearMonth(Some(months)),
        };
        let is_date =
            call.args[2].data_type == DataType::Date32 && !matches!(unit, Unit::Millis(..86_400_000));
        let time = if is_date { call.args[2].clone() } else { call.timestamp(2)? };
        binary(time, Operator::Plus, binary(BoundExpr::literal(one), Operator::Multiply, call.integer(1)?)?)
    }),
    ("TIMESTAMPDIFF", 3..=3, difference),
    ("YEAR", 1..=1, field_of_same_name),
    ("QUARTER", 1..=1, field_of_same_name),
    ("MONTH", 1..=1, field_of_same_name),
    ("WEEK", 1..=1, field_of_same_name),
    ("DAYOFYEAR", 1..=1, field_of_same_name),
    ("DAYOFMONTH", 1..=1, field_of_same_name),
    ("DAYOFWEEK", 1..=1, field_of_same_name),
    ("HOUR", 1..=1, field_of_same_name),
    ("MINUTE", 1..=1, field_of_same_name),
    ("SECOND", 1..=1, field_of_same_name),
];

/// The numbers in a timestamp column, and how many make a second.
fn counts_of(column: &ArrayRef) -> Result<(Int64Array, i64), ArrowError> {
    let per_second =
        if let DataType::Timestamp(unit, _) = column.data_type() { units_per_second(*unit) } else { 1000 };
    Ok((arrow_cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone(), per_second))
}

/// Dividing by a constant is several times quicker.
#[inline]
fn floor_div(count: i64, per_second: i64) -> i64 {
    if per_second == 1000 { count.div_euclid(1000) } else { count.div_euclid(per_second) }
}

/// There is none beyond the calendar.
fn moment(count: i64, per_second: i64) -> Option<NaiveDateTime> {
    let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    Some(DateTime::from_timestamp(floor_div(count, per_second), nanos as u32)?.naive_utc())
}

fn moments(column: &ArrayRef) -> Result<Vec<Option<NaiveDateTime>>, ArrowError> {
    let (counts, per_second) = counts_of(column)?;
    Ok(counts.iter().map(|count| moment(count?, per_second)).collect())
}

fn millis(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_millis()
}

/// A function of one timestamp whose result is stored as a 64-bit number.
fn of_moment(
    name: &str,
    time: BoundExpr,
    result: DataType,
    function: impl Fn(NaiveDateTime) -> Option<i64> + Send + Sync + 'static,
) -> BoundExpr {
    BoundExpr::kernel(name, &[time], result.clone(), move |args| {
        arrow_cast(
            &moments(&args[0])?.into_iter().map(|time| function(time?)).collect::<Int64Array>(),
            &result,
        )
    })
}

/// NULL outside the years 0 to 9999.
fn from_epoch(count: BoundExpr, ms_each: i64) -> BoundExpr {
    let result = instant(TimeUnit::Millisecond);
    BoundExpr::kernel(&format!("EPOCH {ms_each} ms"), &[count], result.clone(), move |args| {
        let counts = args[0].as_primitive::<Int64Type>();
        if ms_each == 1 && counts.values().iter().fold(true, |all, ms| all & EVENT_TIME_RANGE_MS.contains(ms))
        {
            return arrow_cast(counts, &result);
        }
        let in_range = |count: i64| count.checked_mul(ms_each).filter(|ms| EVENT_TIME_RANGE_MS.contains(ms));
        arrow_cast(&counts.unary_opt::<_, Int64Type>(in_range), &result)
    })
}

fn to_timestamp_ltz(call: Call) -> Result<BoundExpr, String> {
    if call.args[0].data_type == DataType::Utf8 {
        return Ok(as_instant(parsing::to_timestamp(call)?, Zone::Utc));
    }
    let count = call.number(0)?;
    match call.constant_integer(1, 3)? {
        3 => Ok(from_epoch(cast(count, &DataType::Int64)?, 1)),
        0 if count.data_type.is_integer() => Ok(from_epoch(cast(count, &DataType::Int64)?, 1000)),
        0 => Ok(from_epoch(
            cast(binary(count, Operator::Multiply, BoundExpr::literal(1000.into()))?, &DataType::Int64)?,
            1,
        )),
        _ => Err("the precision of TO_TIMESTAMP_LTZ is 0 for seconds, or 3 for milliseconds".into()),
    }
}

/// `rules` names the class that writes this time on Flink.
fn format(call: &Call, time: BoundExpr, rules: Rules) -> Result<BoundExpr, String> {
    let text = call.constant_string(1, DEFAULT_PATTERN)?;
    let mut parts = pattern_parts(&text);
    if rules == Rules::Strict {
        // An optional part is always written.
        parts.retain(|part| !matches!(part, PatternPart::Mark('[' | ']')));
    } else if let Some(&PatternPart::Field(letter, count)) =
        parts.iter().find(|part| matches!(part, PatternPart::Field('u', _)))
    {
        // There it is the day of the week, and not the year.
        return Err(PatternPart::unsupported(letter, count));
    }
    let (pattern, zone) = (DatePattern::of_parts(parts)?, zone_of(&time.data_type));
    let name =
        if zone == Zone::Utc { format!("FORMAT '{text}'") } else { format!("FORMAT '{text}' IN {zone}") };
    let (has_fraction, width) = (text.contains('S'), text.len().min(32));
    Ok(BoundExpr::kernel(&name, &[time], DataType::Utf8, move |args| {
        // Neighbouring rows mostly share their second, so the texts of the last few are kept.
        let mut recent: [Option<(i64, Option<String>)>; 16] = Default::default();
        let (counts, per_second) = counts_of(&args[0])?;
        let mut texts = StringBuilder::with_capacity(counts.len(), counts.len() * width);
        for count in &counts {
            texts.append_option(count.and_then(|count| {
                let step = if has_fraction { count } else { floor_div(count, per_second) };
                let slot = &mut recent[step as usize % recent.len()];
                slot.take_if(|(held, _)| *held != step);
                let format = || (step, moment(count, per_second).and_then(|time| pattern.format(time, zone)));
                slot.get_or_insert_with(format).1.as_deref()
            }));
        }
        Ok(Arc::new(texts.finish()))
    }))
}

fn field_of_same_name(call: Call) -> Result<BoundExpr, String> {
    extract(call.name, timestamp_with_field(call.name, &call)?)
}

/// The first argument. For the fields that it has, a TIME is taken as on the first day of 1970.
fn timestamp_with_field(field: &str, call: &Call) -> Result<BoundExpr, String> {
    let is_time_of_day = matches!(call.args[0].data_type, DataType::Time32(_));
    if !is_time_of_day || !matches!(field, "HOUR" | "MINUTE" | "SECOND" | "MILLISECOND") {
        return call.timestamp(0);
    }
    Ok(BoundExpr::kernel("ON 1970-01-01", &call.args[..1], TIMESTAMP_MS, |args| {
        let times = args[0].as_primitive::<Time32MillisecondType>();
        Ok(Arc::new(times.unary::<_, TimestampMillisecondType>(i64::from)))
    }))
}

pub(crate) fn extract(field: &str, time: BoundExpr) -> Result<BoundExpr, String> {
    let function: fn(NaiveDateTime) -> i64 = match field {
        "YEAR" => |time| time.year().into(),
        "ISOYEAR" => |time| time.iso_week().year().into(),
        "QUARTER" => |time| time.quarter().into(),
        "MONTH" => |time| time.month().into(),
        "WEEK" => |time| time.iso_week().week().into(),
        "DAY" | "DAYOFMONTH" => |time| time.day().into(),
        "DOY" | "DAYOFYEAR" => |time| time.ordinal().into(),
        "DOW" | "DAYOFWEEK" => |time| time.weekday().number_from_sunday().into(),
        "ISODOW" => |time| time.weekday().number_from_monday().into(),
        "HOUR" => |time| time.hour().into(),
        "MINUTE" => |time| time.minute().into(),
        "SECOND" => |time| time.second().into(),
        "MILLISECOND" => |time| (time.nanosecond() / 1_000_000).into(),
        "EPOCH" => |time| time.and_utc().timestamp(),
        _ => return Err(format!("extracting {field} is not supported")),
    };
    let time = timestamp_with_field(field, &Call { name: "EXTRACT", args: vec![time] })?;
    let time = if field == "EPOCH" { time } else { on_the_clock(time) };
    if field == "MILLISECOND" {
        return Ok(of_moment(field, time, DataType::Int64, move |time| Some(function(time))));
    }
    Ok(BoundExpr::kernel(field, &[time], DataType::Int64, move |args| {
        let ((counts, per_second), last) = (counts_of(&args[0])?, Cell::new(None));
        Ok(Arc::new(counts.unary_opt::<_, Int64Type>(|count| {
            let second = floor_div(count, per_second);
            let known = last.get().filter(|&(known, _)| known == second);
            last.set(known.or_else(|| Some((second, function(moment(count, per_second)?)))));
            last.get().map(|(_, value)| value)
        })))
    }))
}

/// `FLOOR(time TO unit)`, or `CEIL`.
pub(crate) fn truncate(time: BoundExpr, unit_name: &str, upwards: bool) -> Result<BoundExpr, String> {
    /// Weeks start on Sunday, and 1970 began on a Thursday.
    const FIRST_SUNDAY_MS: i64 = 3 * 86_400_000;
    let (unit, data_type, name) =
        (Unit::named(unit_name)?, time.data_type.clone(), if upwards { "CEIL" } else { "FLOOR" });
    let (time, zone) = (Call { name, args: vec![time] }.timestamp(0)?, zone_of(&data_type));
    // An hour that the clocks repeat stays two hours.
    if let Unit::Millis(length @ ..86_400_000) = unit
        && zone != Zone::Utc
    {
        let (name, result) = (format!("{name} TO {unit} IN {zone}"), instant(TimeUnit::Millisecond));
        let truncated = of_moment(&name, time, result, move |time| {
            let past_ms = zone.wall_ms(millis(time)).rem_euclid(length);
            Some(millis(time) - past_ms + if upwards && past_ms > 0 { length } else { 0 })
        });
        return cast(truncated, &data_type);
    }
    let time = on_the_clock(time);
    let truncated = of_moment(&format!("{name} TO {unit}"), time, TIMESTAMP_MS, move |time| {
        let (floor, next) = match unit {
            Unit::Millis(length) => {
                let floor = millis(time) - (millis(time) - FIRST_SUNDAY_MS).rem_euclid(length);
                (floor, floor + length)
            }
            Unit::Months(length) => {
                let first =
                    NaiveDate::from_ymd_opt(time.year(), time.month() - time.month0() % length as u32, 1)?
                        .and_time(NaiveTime::MIN);
                (millis(first), millis(first.checked_add_months(Months::new(length as u32))?))
            }
        };
        Some(if upwards && floor < millis(time) { next } else { floor })
    });
    if data_type == DataType::Utf8 { Ok(truncated) } else { cast(truncated, &data_type) }
}

/// Whole units from the first time to the second.
fn difference(call: Call) -> Result<BoundExpr, String> {
    let unit = Unit::named(&call.constant_string(0, "")?)?;
    let whole_units = move |from: NaiveDateTime, to: NaiveDateTime| match unit {
        Unit::Millis(length) => Some((millis(to) - millis(from)) / length),
        Unit::Months(length) => {
            let (earlier, later) = (from.min(to), from.max(to));
            let months = (later.year() - earlier.year()) * 12 + later.month() as i32 - earlier.month() as i32;
            let whole = months - i32::from(earlier.checked_add_months(Months::new(months as u32))? > later);
            Some(i64::from(if from <= to { whole } else { -whole } / length))
        }
    };
    let mut args = [call.timestamp(1)?, call.timestamp(2)?, call.args[0].clone()];
    if matches!(unit, Unit::Months(_)) || zone_of(&args[0].data_type) != zone_of(&args[1].data_type) {
        args = args.map(on_the_clock);
    }
    let difference = BoundExpr::kernel(call.name, &args, DataType::Int64, move |args| {
        let pairs = moments(&args[0])?.into_iter().zip(moments(&args[1])?);
        Ok(Arc::new(pairs.map(|(from, to)| whole_units(from?, to?)).collect::<Int64Array>()))
    });
    cast(difference, &DataType::Int32)
}
