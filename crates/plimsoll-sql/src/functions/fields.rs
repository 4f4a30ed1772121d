//! `EXTRACT`, and `FLOOR` and `CEIL` of times.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type, Time32MillisecondType, TimeUnit, TimestampMillisecondType};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion_expr::Operator;
use plimsoll_engine::Zone;

use super::Call;
use super::moments::{counts_of, floor_div, millis, moment, of_moment};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::scalar::literal::Unit;
use crate::scalar::operators::{binary_plain, length_of};
use crate::scalar::zone::{on_the_clock, zone_of};
use crate::types::{DAY_INTERVAL, TIMESTAMP_MS, instant, is_interval, type_name};

fn field_of_interval(field: &str, interval: BoundExpr) -> Result<BoundExpr, String> {
    if field == "QUARTER" {
        let before = binary_plain(
            field_of_interval("MONTH", interval)?,
            Operator::Minus,
            BoundExpr::literal(1.into()),
        )?;
        return binary_plain(
            binary_plain(before, Operator::Divide, BoundExpr::literal(3.into()))?,
            Operator::Plus,
            BoundExpr::literal(1.into()),
        );
    }
    let (unit, in_next): (i64, i64) = match (field, interval.data_type == DAY_INTERVAL) {
        ("YEAR", false) => (12, i64::MAX),
        ("MONTH", false) => (1, 12),
        ("DAY", true) => (86_400_000, i64::MAX),
        ("HOUR", true) => (3_600_000, 24),
        ("MINUTE", true) => (60_000, 60),
        ("SECOND", true) => (1000, 60),
        ("MILLISECOND", true) => (1, 1000),
        _ => return Err(format!("an {} has no {field}", type_name(&interval.data_type))),
    };
    let whole = binary_plain(length_of(interval), Operator::Divide, BoundExpr::literal(unit.into()))?;
    binary_plain(whole, Operator::Modulo, BoundExpr::literal(in_next.into()))
}

pub(super) fn field_of_same_name(call: Call) -> Result<BoundExpr, String> {
    let is_interval = is_interval(&call.args[0].data_type);
    extract(
        call.name,
        if is_interval { call.args[0].clone() } else { timestamp_with_field(call.name, &call)? },
        call.zone,
    )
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

pub(crate) fn extract(field: &str, time: BoundExpr, zone: Zone) -> Result<BoundExpr, String> {
    if is_interval(&time.data_type) {
        return field_of_interval(field, time);
    }
    let function: fn(NaiveDateTime) -> i64 = match field {
        "MILLENNIUM" => |time| ((time.year() + 999) / 1000).into(),
        "CENTURY" => |time| ((time.year() + 99) / 100).into(),
        "DECADE" => |time| (time.year() / 10).into(),
        "MICROSECOND" => |time| (time.nanosecond() / 1000).into(),
        "NANOSECOND" => |time| time.nanosecond().into(),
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
    let time = timestamp_with_field(field, &Call::of("EXTRACT", vec![time], zone))?;
    let time = if field == "EPOCH" { time } else { on_the_clock(time, zone) };
    if matches!(field, "MILLISECOND" | "MICROSECOND" | "NANOSECOND") {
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
pub(crate) fn truncate(
    time: BoundExpr,
    unit_name: &str,
    upwards: bool,
    job_zone: Zone,
) -> Result<BoundExpr, String> {
    /// Weeks start on Sunday, and 1970 began on a Thursday.
    const FIRST_SUNDAY_MS: i64 = 3 * 86_400_000;
    let unit = match unit_name.to_uppercase().as_str() {
        "DECADE" => Unit::Months(120),
        "CENTURY" => Unit::Months(1200),
        "MILLENNIUM" => Unit::Months(12_000),
        other => Unit::named(other)?,
    };
    let (data_type, name) = (time.data_type.clone(), if upwards { "CEIL" } else { "FLOOR" });
    let (time, zone) = (
        timestamp_with_field(&unit_name.to_uppercase(), &Call::of(name, vec![time], job_zone))?,
        zone_of(&data_type, job_zone),
    );
    // An hour that the clocks repeat stays two hours.
    if let Unit::Millis(length @ ..86_400_000) = unit
        && zone != Zone::Utc
    {
        let (name, result) = (format!("{name} TO {unit} IN {zone}"), instant(TimeUnit::Millisecond));
        let truncated = of_moment(&name, time, result, move |time| {
            let past_ms = zone.wall_ms(millis(time)).rem_euclid(length);
            Some(millis(time) - past_ms + if upwards && past_ms > 0 { length } else { 0 })
        });
        return cast(truncated, &data_type, job_zone);
    }
    let time = on_the_clock(time, job_zone);
    let truncated = of_moment(&format!("{name} TO {unit}"), time, TIMESTAMP_MS, move |time| {
        let (floor, next) = match unit {
            Unit::Millis(length) => {
                let floor = millis(time) - (millis(time) - FIRST_SUNDAY_MS).rem_euclid(length);
                (floor, floor + length)
            }
            Unit::Months(length) => {
                // A century starts in a year that ends in 01.
                let years_past = (time.year() - i32::from(length > 120)).rem_euclid((length / 12).max(1));
                let first = NaiveDate::from_ymd_opt(
                    time.year() - years_past,
                    time.month() - time.month0() % length as u32,
                    1,
                )?
                .and_time(NaiveTime::MIN);
                (millis(first), millis(first.checked_add_months(Months::new(length as u32))?))
            }
        };
        Some(if upwards && (floor < millis(time) || !time.nanosecond().is_multiple_of(1_000_000)) {
            next
        } else {
            floor
        })
    });
    if data_type == DataType::Utf8 { Ok(truncated) } else { cast(truncated, &data_type, job_zone) }
}
