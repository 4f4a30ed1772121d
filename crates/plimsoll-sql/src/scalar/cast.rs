//! Casts, with Flink's results where they differ from Arrow's.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, StringArray, new_null_array};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, IntervalYearMonthType,
    TimeUnit,
};
use arrow::error::ArrowError;
use plimsoll_connectors::format::parse_strings;
use plimsoll_connectors::text::{TimeStyle, quoted, renderer};
use plimsoll_engine::Zone;

use super::literal::as_number;
use super::operators::case;
use super::zone::{as_instant, on_the_clock, zone_of};
use super::{BoundExpr, CallKind, Origin, nested, time_text};
use crate::types::{as_decimal, common_type, fraction_digits, is_interval, type_name};

fn is_possible(from: &DataType, to: &DataType) -> bool {
    use DataType::{Boolean, Date32, Null, Time32, Timestamp, Utf8};
    match (from, to) {
        (Null, _) | (Timestamp(..), Timestamp(..) | Date32 | Time32(_)) | (Date32, Timestamp(..)) => true,
        (Time32(_), Timestamp(..)) | (Utf8, DataType::Binary) | (DataType::Binary, Utf8) => true,
        (interval, Utf8) if is_interval(interval) => true,
        (Utf8, other) | (other, Utf8) => {
            other.is_numeric() || matches!(other, Boolean | Date32 | Time32(_) | Timestamp(..))
        }
        (Boolean, other) | (other, Boolean) => other.is_numeric(),
        _ => from.is_numeric() && to.is_numeric(),
    }
}

/// A value that cannot be cast rejects its row. `zone` is the job's.
pub(crate) fn cast(value: BoundExpr, to: &DataType, zone: Zone) -> Result<BoundExpr, String> {
    let (was_constant, cast) = (value.constant().is_some(), convert(value, to, false, zone)?);
    if was_constant && cast.constant().is_none() {
        cast.evaluate_constant()?;
    }
    Ok(cast)
}

/// The same where no instant is made or taken apart, so that no zone matters.
pub(crate) fn cast_plain(value: BoundExpr, to: &DataType) -> Result<BoundExpr, String> {
    cast(value, to, Zone::Utc)
}

/// A value may be widened to fit a column or a parameter, or rounded to it, but not cut short.
pub(crate) fn assign(value: BoundExpr, to: &DataType, zone: Zone) -> Result<BoundExpr, String> {
    fn fits(from: &DataType, to: &DataType) -> bool {
        match (from, to) {
            (DataType::Timestamp(..), DataType::Timestamp(..)) => true,
            (DataType::List(from), DataType::List(to)) | (DataType::Map(from, _), DataType::Map(to, _)) => {
                fits(from.data_type(), to.data_type())
            }
            (DataType::Struct(from), DataType::Struct(to)) => {
                from.len() == to.len()
                    && from.iter().zip(to).all(|(from, to)| fits(from.data_type(), to.data_type()))
            }
            _ if from.is_numeric() && to.is_numeric() && !to.is_integer() => true,
            _ => common_type(from, to).as_ref() == Some(to),
        }
    }
    let value = if to.is_numeric() { as_number(value) } else { value };
    if fits(&value.data_type, to) || value.origin == Origin::Parameter {
        return cast(value, to, zone);
    }
    Err(format!("is {}, and the query gives {}; add a CAST", type_name(to), type_name(&value.data_type)))
}

/// A cast that the job does not spell out.
pub(super) fn coerce(value: BoundExpr, to: &DataType, zone: Zone) -> Result<BoundExpr, String> {
    let origin = if value.data_type == *to { value.origin } else { Origin::Coercion };
    Ok(BoundExpr { origin, ..cast(value, to, zone)? })
}

/// Casts all to their common type. A string may stand for a time, and a constant string for a number.
pub(crate) fn unify(values: Vec<BoundExpr>, zone: Zone) -> Result<Vec<BoundExpr>, String> {
    let has_time = values.iter().any(|value| value.data_type.is_temporal());
    let has_number = values.iter().any(|value| value.data_type.is_numeric());
    let has_other = values.iter().any(|value| !matches!(value.data_type, DataType::Utf8 | DataType::Null));
    let values =
        Vec::from_iter(values.into_iter().map(|value| if has_number { as_number(value) } else { value }));
    let yields = |value: &&BoundExpr| {
        value.data_type == DataType::Utf8
            && (has_time
                || (has_number && value.constant().is_some())
                || (has_other && value.origin == Origin::Parameter))
    };
    let common = values.iter().filter(|value| !yields(value)).try_fold(DataType::Null, |so_far, value| {
        let mismatch =
            || format!("{} and {} do not mix; add a CAST", type_name(&so_far), type_name(&value.data_type));
        common_type(&so_far, &value.data_type).ok_or_else(mismatch)
    })?;
    values.into_iter().map(|value| cast_without_rounding(value, &common, zone)).collect()
}

/// Refuses a constant string that would lose digits, since `n = '1.5'` would then hold for 1.
fn cast_without_rounding(value: BoundExpr, to: &DataType, zone: Zone) -> Result<BoundExpr, String> {
    let converted = coerce(value.clone(), to, zone)?;
    if let Some(text) = value.constant().and_then(|constant| constant.try_as_str()?)
        && let Some((_, scale)) = as_decimal(to)
    {
        let fraction = text.trim().split_once('.').map_or("", |(_, digits)| digits.trim_end_matches('0'));
        if fraction.len() > scale as usize || text.contains(['e', 'E']) {
            return Err(format!(
                "{} is not written as a value of {}; leave out the quotes",
                value.text,
                type_name(to)
            ));
        }
    }
    Ok(converted)
}

pub(crate) fn convert(
    value: BoundExpr,
    to: &DataType,
    null_on_failure: bool,
    zone: Zone,
) -> Result<BoundExpr, String> {
    if value.data_type == *to {
        return Ok(BoundExpr { origin: Origin::Written, ..value });
    }
    if let Some(converted) = nested::convert_parts(value.clone(), to, null_on_failure, zone)? {
        return Ok(converted);
    }
    if !is_possible(&value.data_type, to) {
        let is_epoch = value.data_type.is_numeric() && matches!(to, DataType::Timestamp(..));
        let hint =
            if is_epoch { "; use TO_TIMESTAMP_LTZ(value, 3) for milliseconds, or 0 for seconds" } else { "" };
        return Err(format!("{} cannot be cast to {}{hint}", type_name(&value.data_type), type_name(to)));
    }
    let is_instant = |data_type: &DataType| zone_of(data_type, zone) != Zone::Utc;
    match (is_instant(&value.data_type), is_instant(to), to) {
        (true, false, _) => return convert(on_the_clock(value, zone), to, null_on_failure, zone),
        (false, true, &DataType::Timestamp(unit, _)) if value.data_type != DataType::Null => {
            let on_the_clock =
                convert(value.clone(), &DataType::Timestamp(unit, None), null_on_failure, zone)?;
            let instant = as_instant(on_the_clock.clone(), zone);
            if value.data_type != DataType::Utf8 {
                return Ok(instant);
            }
            // A string that states its own offset has been read as UTC.
            let args = [value, BoundExpr::literal(r":\d[\d.,]* ?(Z|[+-]\d)".into())];
            let has_offset = BoundExpr::kernel("HAS OFFSET", &args, DataType::Boolean, |args| {
                Ok(Arc::new(BooleanArray::from_unary(args[0].as_string::<i32>(), time_text::has_offset)))
            });
            let has_offset = has_offset.saved_as("REGEXP");
            return case(vec![(has_offset, as_instant(on_the_clock, Zone::Utc))], instant, zone);
        }
        _ => {}
    }
    let (name, target) =
        (format!("{}CAST AS {}", if null_on_failure { "TRY_" } else { "" }, type_name(to)), to.clone());
    Ok(BoundExpr::kernel(&name, &[value], to.clone(), move |args| {
        let (from, result) = (&args[0], cast_array(&args[0], &target)?);
        let may_fail = *from.data_type() == DataType::Utf8
            && !null_on_failure
            && result.null_count() > from.null_count();
        match may_fail
            .then(|| (0..from.len()).find(|&row| from.is_valid(row) && result.is_null(row)))
            .flatten()
        {
            Some(row) => {
                let text = quoted(from.as_string::<i32>().value(row).as_bytes());
                Err(ArrowError::CastError(format!("{text} cannot be cast to {}", type_name(&target))))
            }
            None => Ok(result),
        }
    })
    .of_kind(CallKind::Cast))
}

pub(crate) fn units_per_second(unit: TimeUnit) -> i64 {
    10i64.pow(fraction_digits(unit) as u32)
}

/// What cannot be cast becomes NULL.
pub(crate) fn cast_array(from: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match (from.data_type(), to) {
        (DataType::Null, _) => new_null_array(to, from.len()),
        (same, _) if same == to => from.clone(),
        (DataType::Binary, DataType::Utf8) => {
            let texts = from.as_binary::<i32>().iter().map(|bytes| bytes.map(String::from_utf8_lossy));
            Arc::new(texts.collect::<StringArray>())
        }
        (interval, DataType::Utf8) if is_interval(interval) => {
            let text =
                |length: Option<i64>| Some(interval_text(length?, matches!(interval, DataType::Interval(_))));
            Arc::new(lengths(from)?.as_primitive::<Int64Type>().iter().map(text).collect::<StringArray>())
        }
        (_, DataType::Utf8) => Arc::new(to_strings(from)),
        (DataType::Utf8, DataType::Binary) => arrow_cast(from, to)?,
        (DataType::Time32(_), DataType::Timestamp(..)) => {
            arrow_cast(&arrow_cast(&arrow_cast(from, &DataType::Int64)?, &crate::types::TIMESTAMP_MS)?, to)?
        }
        (DataType::Boolean, DataType::Decimal128(..)) => arrow_cast(&arrow_cast(from, &DataType::Int8)?, to)?,
        (DataType::Decimal128(..), DataType::Boolean) => {
            arrow_cast(&arrow_cast(from, &DataType::Float64)?, to)?
        }
        (DataType::Utf8, _) => from_strings(from.as_string(), to),
        // Flink rounds the shortest decimal spelling of a DOUBLE, not the binary value.
        (DataType::Float32 | DataType::Float64, DataType::Decimal128(..)) => {
            parse_strings(&to_strings(&arrow_cast(from, &DataType::Float64)?), to)
        }
        (DataType::Timestamp(from_unit, _), DataType::Timestamp(to_unit, _)) if from_unit >= to_unit => {
            let (counts, ratio) = (
                arrow_cast(from, &DataType::Int64)?,
                units_per_second(*from_unit) / units_per_second(*to_unit),
            );
            arrow_cast(
                &counts.as_primitive::<Int64Type>().unary::<_, Int64Type>(|count| count.div_euclid(ratio)),
                to,
            )?
        }
        // Every BIGINT fits, so nothing need be checked.
        (DataType::Int64, &DataType::Decimal128(precision, scale @ 0..)) if precision >= 19 + scale as u8 => {
            let factor = 10_i128.pow(scale as u32);
            let decimals =
                from.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(|it| i128::from(it) * factor);
            Arc::new(decimals.with_data_type(to.clone()))
        }
        (number, _) if number.is_numeric() && to.is_integer() => to_integers(from, to)?,
        _ => arrow_cast(from, to)?,
    })
}

/// Unlike a cell of a file, a number loses its fraction to an integer, and is no timestamp.
fn from_strings(from: &StringArray, to: &DataType) -> ArrayRef {
    if *to == DataType::Date32 {
        return Arc::new(from.iter().map(|text| time_text::date(text?)).collect::<Date32Array>());
    }
    let adjusted = from.iter().map(|text| match (text?.trim(), to) {
        (text, DataType::Timestamp(..)) => time_text::timestamp(text),
        (text, DataType::Time32(_)) => time_text::time_of_day(text),
        (text, _) if to.is_integer() => {
            let is_digits = |(_, fraction): &(&str, &str)| fraction.bytes().all(|byte| byte.is_ascii_digit());
            Some(Cow::Borrowed(match text.split_once('.').filter(is_digits) {
                Some(("" | "-" | "+", fraction)) if !fraction.is_empty() => "0",
                Some((whole, _)) => whole,
                None => text,
            }))
        }
        (text, _) => Some(text.into()),
    });
    parse_strings(&adjusted.collect(), to)
}

/// For a column that is declared NOT NULL: a NULL rejects its row.
pub(crate) fn not_null(value: BoundExpr) -> BoundExpr {
    let data_type = value.data_type.clone();
    BoundExpr::kernel("NOT NULL", &[value], data_type, |args| match args[0].logical_null_count() {
        0 => Ok(args[0].clone()),
        _ => Err(ArrowError::ComputeError("it is declared NOT NULL, and the query gives NULL".into())),
    })
}

/// As in Java: fractions are dropped, floats saturate, and wide integers wrap.
fn to_integers(from: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let wide = match *from.data_type() {
        DataType::Decimal128(_, scale) => from
            .as_primitive::<Decimal128Type>()
            .unary::<_, Int64Type>(|value| (value / 10i128.pow(scale as u32)) as i64),
        DataType::Float32 | DataType::Float64 => {
            let saturate =
                |value: f64| if *to == DataType::Int64 { value as i64 } else { (value as i32).into() };
            arrow_cast(from, &DataType::Float64)?.as_primitive::<Float64Type>().unary(saturate)
        }
        _ => arrow_cast(from, &DataType::Int64)?.as_primitive().clone(),
    };
    Ok(match to {
        DataType::Int8 => Arc::new(wide.unary::<_, Int8Type>(|value| value as i8)),
        DataType::Int16 => Arc::new(wide.unary::<_, Int16Type>(|value| value as i16)),
        DataType::Int32 => Arc::new(wide.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(wide),
    })
}

/// The milliseconds or the months of intervals.
pub(super) fn lengths(intervals: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match intervals.as_primitive_opt::<IntervalYearMonthType>() {
        Some(months) => Ok(Arc::new(months.unary::<_, Int64Type>(i64::from))),
        None => arrow_cast(intervals, &DataType::Int64),
    }
}

fn interval_text(length: i64, is_in_months: bool) -> String {
    let (sign, n) = (if length < 0 { '-' } else { '+' }, length.unsigned_abs());
    match is_in_months {
        true => format!("{sign}{}-{:02}", n / 12, n % 12),
        false => format!(
            "{sign}{} {:02}:{:02}:{:02}.{:03}",
            n / 86_400_000,
            n / 3_600_000 % 24,
            n / 60_000 % 60,
            n / 1000 % 60,
            n % 1000
        ),
    }
}

fn to_strings(from: &ArrayRef) -> StringArray {
    let render = renderer(from, TimeStyle::Sql);
    let text_of = |row: usize| {
        let mut bytes = Vec::new();
        render(row, &mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        match from.data_type() {
            DataType::Boolean => text.to_uppercase(),
            DataType::Float32 | DataType::Float64 => as_java_float(&text),
            DataType::Timestamp(unit, _) => {
                let text = text.trim_end_matches('Z');
                let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
                format!("{seconds}.{fraction:0<digits$}", digits = fraction_digits(*unit))
            }
            _ => text.into_owned(),
        }
    };
    (0..from.len()).map(|row| from.is_valid(row).then(|| text_of(row))).collect()
}

/// Java writes an exponent outside 0.001 to 10,000,000.
pub(crate) fn as_java_float(text: &str) -> String {
    match text.parse::<f64>() {
        Ok(value) if value.is_finite() && value != 0.0 && !(1e-3..1e7).contains(&value.abs()) => {
            let text = format!("{value:E}");
            if text.contains('.') { text } else { text.replace('E', ".0E") }
        }
        _ => text.into(),
    }
}
