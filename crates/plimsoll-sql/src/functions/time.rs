//! Functions of dates and times.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, StringBuilder};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{Datelike, Months, NaiveDateTime};
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_connectors::text::{DatePattern, PatternPart, pattern_parts};
use plimsoll_engine::{EVENT_TIME_RANGE_MS, Zone};

use super::date_reader::Rules;
use super::fields::field_of_same_name;
pub(crate) use super::fields::{extract, truncate};
use super::moments::{counts_of, floor_div, millis, moment, moments};
use super::parsing::{self, DEFAULT_PATTERN};
use super::{Build, Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_plain;
use crate::scalar::literal::Unit;
use crate::scalar::operators::{binary, binary_plain, case};
use crate::scalar::zone::{as_instant, on_the_clock, zone_of};
use crate::types::instant;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("TO_TIMESTAMP_LTZ", 1..=3, |call| match call.args[0].data_type {
        DataType::Null => Ok(BoundExpr::null(&instant(TimeUnit::Millisecond))),
        DataType::Utf8 => with_pattern(call, |call| {
            call.with_any_or(&[(2, "UTC".into())], Some(ScalarValue::Null), instant_in_text)
        }),
        _ => call.with_any(&[(1, 3.into())], instant_of_number),
    }),
    ("TO_TIMESTAMP", 1..=2, |call| with_pattern(call, parsing::to_timestamp)),
    ("TO_DATE", 1..=2, |call| with_pattern(call, parsing::to_date)),
    ("UNIX_TIMESTAMP", 0..=2, |call| with_pattern(call, parsing::unix_timestamp)),
    ("DATE_FORMAT", 2..=2, |call| {
        with_pattern(call, |call| match call.args[0].data_type {
            DataType::Utf8 => format(&call, parsing::time_to_format(call.string(0)?)?, Rules::Lenient),
            _ => format(&call, call.timestamp(0)?, Rules::Strict),
        })
    }),
    ("FROM_UNIXTIME", 1..=2, |call| {
        with_pattern(call, |call| format(&call, from_epoch(call.integer(0)?, 1000), Rules::Lenient))
    }),
    ("CONVERT_TZ", 3..=3, |call| {
        call.with_any(&[(1, "UTC".into()), (2, "UTC".into())], parsing::convert_zone)
    }),
    ("TIMESTAMPADD", 3..=3, |call| {
        let unit = Unit::named(&call.constant_string(0, "")?)?;
        let one = match unit {
            Unit::Millis(ms) => ScalarValue::DurationMillisecond(Some(ms)),
            Unit::Months(months) => ScalarValue::IntervalYearMonth(Some(months)),
        };
        let is_date =
            call.args[2].data_type == DataType::Date32 && !matches!(unit, Unit::Millis(..86_400_000));
        let is_time_of_day = matches!(call.args[2].data_type, DataType::Time32(_));
        let time = if is_date || is_time_of_day { call.args[2].clone() } else { call.timestamp(2)? };
        binary_plain(
            time,
            Operator::Plus,
            binary_plain(BoundExpr::literal(one), Operator::Multiply, call.integer(1)?)?,
        )
    }),
    ("TIMESTAMPDIFF", 3..=3, |call| cast_plain(difference(call)?, &DataType::Int32)),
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

fn with_pattern(call: Call, build: Build) -> Result<BoundExpr, String> {
    call.with_any(&[(1, DEFAULT_PATTERN.into())], build)
}

fn instant_in_text(mut call: Call) -> Result<BoundExpr, String> {
    let zone = call.constant_string(2, "UTC")?.parse()?;
    call.args.truncate(2);
    Ok(as_instant(parsing::to_timestamp(call)?, zone))
}

fn instant_of_number(call: Call) -> Result<BoundExpr, String> {
    if call.args.len() == 3 {
        return Err("TO_TIMESTAMP_LTZ takes a time zone only with a text".into());
    }
    let count = call.number(0)?;
    match call.constant_integer(1, 3)? {
        3 => Ok(from_epoch(cast_plain(count, &DataType::Int64)?, 1)),
        0 if count.data_type.is_integer() => Ok(from_epoch(cast_plain(count, &DataType::Int64)?, 1000)),
        0 => Ok(from_epoch(
            cast_plain(
                binary_plain(count, Operator::Multiply, BoundExpr::literal(1000.into()))?,
                &DataType::Int64,
            )?,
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
    } else if let Some(&PatternPart::Field(letter, count)) = parts.iter().find(|part| {
        matches!(part, PatternPart::Field('u', _) | PatternPart::Field('S', 1 | 2 | 4 | 5 | 7 | 8))
    }) {
        // There the first is the day of the week, and the second counts milliseconds.
        return Err(PatternPart::unsupported(letter, count));
    }
    let (pattern, zone) = (DatePattern::of_parts(parts)?, zone_of(&time.data_type, call.zone));
    let name =
        if zone == Zone::Utc { format!("FORMAT '{text}'") } else { format!("FORMAT '{text}' IN {zone}") };
    let (has_fraction, width) = (text.contains(['S', 'n']), text.len().min(32));
    let own_name = if rules == Rules::Strict { name.clone() } else { format!("LENIENT {name}") };
    Ok(BoundExpr::kernel(&own_name, &[time], DataType::Utf8, move |args| {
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
    })
    .saved_as(&name))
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
    if matches!(unit, Unit::Months(_))
        || zone_of(&args[0].data_type, call.zone) != zone_of(&args[1].data_type, call.zone)
    {
        args = args.map(|time| on_the_clock(time, call.zone));
    }
    Ok(BoundExpr::kernel(call.name, &args, DataType::Int64, move |args| {
        let pairs = moments(&args[0])?.into_iter().zip(moments(&args[1])?);
        Ok(Arc::new(pairs.map(|(from, to)| whole_units(from?, to?)).collect::<Int64Array>()))
    }))
}

/// `(to - from) unit`, an interval.
pub(crate) fn between(unit: &str, from: BoundExpr, to: BoundExpr, zone: Zone) -> Result<BoundExpr, String> {
    let (unit, one) = match Unit::named(unit)? {
        Unit::Millis(_) => ("MILLISECOND", ScalarValue::DurationMillisecond(Some(1))),
        Unit::Months(_) => ("MONTH", ScalarValue::IntervalYearMonth(Some(1))),
    };
    let count = difference(Call::of("TIMESTAMPDIFF", vec![BoundExpr::literal(unit.into()), from, to], zone))?;
    binary_plain(BoundExpr::literal(one), Operator::Multiply, count)
}

/// Each period is two times, or a time and an interval, in either order.
pub(crate) fn overlaps(periods: [Vec<BoundExpr>; 2], zone: Zone) -> Result<BoundExpr, String> {
    let [first, second] = periods.map(|period| {
        let (a, b) = (period[0].clone(), period[1].clone());
        let b = if crate::types::is_interval(&b.data_type) {
            binary_plain(a.clone(), Operator::Plus, b)?
        } else {
            b
        };
        let is_in_order = binary(a.clone(), Operator::LtEq, b.clone(), zone)?;
        Ok::<_, String>((
            case(vec![(is_in_order.clone(), a.clone())], b.clone(), zone)?,
            case(vec![(is_in_order, b)], a, zone)?,
        ))
    });
    let ((start, end), (other_start, other_end)) = (first?, second?);
    binary_plain(
        binary(end, Operator::GtEq, other_start, zone)?,
        Operator::And,
        binary(other_end, Operator::GtEq, start, zone)?,
    )
}
