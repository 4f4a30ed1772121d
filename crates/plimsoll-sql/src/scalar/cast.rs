//! Casts, with Flink's results where they differ from Arrow's.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, StringArray, new_null_array};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time32MillisecondType,
    TimeUnit,
};
use arrow::error::ArrowError;
use plimsoll_connectors::format::parse_strings;
use plimsoll_connectors::text::{TimeStyle, quoted, renderer};
use plimsoll_engine::Zone;

use super::operators::case;
use super::{BoundExpr, time_text};
use crate::functions::call;
use crate::syntax::Size;
use crate::types::{fraction_digits, type_name};
use crate::zone::{as_instant, on_the_clock, zone_of};

fn is_possible(from: &DataType, to: &DataType) -> bool {
    use DataType::{Boolean, Date32, Null, Time32, Timestamp, Utf8};
    match (from, to) {
        (Null, _) | (Timestamp(..), Timestamp(..) | Date32 | Time32(_)) | (Date32, Timestamp(..)) => true,
        (Utf8, other) | (other, Utf8) => {
            other.is_numeric() || matches!(other, Boolean | Date32 | Time32(_) | Timestamp(..))
        }
        (Boolean, other) | (other, Boolean) => other.is_integer() || other.is_floating(),
        _ => from.is_numeric() && to.is_numeric(),
    }
}

/// A value that cannot be cast rejects its row.
pub(crate) fn cast(value: BoundExpr, to: &DataType) -> Result<BoundExpr, String> {
    let (was_constant, cast) = (value.constant().is_some(), convert(value, to, false)?);
    if was_constant && cast.constant().is_none() {
        cast.evaluate_constant()?;
    }
    Ok(cast)
}

pub(crate) fn convert(value: BoundExpr, to: &DataType, null_on_failure: bool) -> Result<BoundExpr, String> {
    if value.data_type == *to {
        return Ok(value);
    }
    if !is_possible(&value.data_type, to) {
        let is_epoch = value.data_type.is_numeric() && matches!(to, DataType::Timestamp(..));
        let hint =
            if is_epoch { "; use TO_TIMESTAMP_LTZ(value, 3) for milliseconds, or 0 for seconds" } else { "" };
        return Err(format!("{} cannot be cast to {}{hint}", type_name(&value.data_type), type_name(to)));
    }
    let is_instant = |data_type: &DataType| zone_of(data_type) != Zone::Utc;
    match (is_instant(&value.data_type), is_instant(to), to) {
        (true, false, _) => return convert(on_the_clock(value), to, null_on_failure),
        (false, true, &DataType::Timestamp(unit, _)) if value.data_type != DataType::Null => {
            let on_the_clock = convert(value.clone(), &DataType::Timestamp(unit, None), null_on_failure)?;
            let instant = as_instant(on_the_clock.clone(), zone_of(to));
            if value.data_type != DataType::Utf8 {
                return Ok(instant);
            }
            // A string that states its own offset has been read as UTC.
            let args = [value, BoundExpr::literal(r":\d[\d.,]* ?(Z|[+-]\d)".into())];
            let has_offset = BoundExpr::kernel("HAS OFFSET", &args[..1], DataType::Boolean, |args| {
                Ok(Arc::new(BooleanArray::from_unary(args[0].as_string::<i32>(), time_text::has_offset)))
            });
            let has_offset = has_offset.saved_as("REGEXP", &args);
            return case(vec![(has_offset, as_instant(on_the_clock, Zone::Utc))], instant);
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
    }))
}

pub(crate) fn units_per_second(unit: TimeUnit) -> i64 {
    10i64.pow(fraction_digits(unit) as u32)
}

/// What cannot be cast becomes NULL.
pub(crate) fn cast_array(from: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match (from.data_type(), to) {
        (DataType::Null, _) => new_null_array(to, from.len()),
        (same, _) if same == to => from.clone(),
        (_, DataType::Utf8) => Arc::new(to_strings(from)),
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

/// Cuts or pads a value to the size that the type in its cast states.
pub(crate) fn fit(value: BoundExpr, size: Size) -> Result<BoundExpr, String> {
    match (size, value.data_type.clone()) {
        (Size::AtMostCharacters(len), _) => call("LEFT", vec![value, BoundExpr::literal(len.into())]),
        (Size::Characters(len), _) => {
            call("RPAD", vec![value, BoundExpr::literal(len.into()), BoundExpr::literal(" ".into())])
        }
        (Size::FractionDigits(digits), data_type @ DataType::Timestamp(unit, _))
            if digits < fraction_digits(unit) =>
        {
            let step = 10i64.pow((fraction_digits(unit) - digits) as u32);
            Ok(BoundExpr::kernel(&format!("TO {digits} DIGITS"), &[value], data_type.clone(), move |args| {
                let counts = arrow_cast(&args[0], &DataType::Int64)?;
                let floor = |count: i64| count.saturating_sub(count.rem_euclid(step));
                arrow_cast(&counts.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor), &data_type)
            }))
        }
        (Size::FractionDigits(digits @ ..3), data_type @ DataType::Time32(_)) => {
            let step = 10i32.pow(3 - digits as u32);
            Ok(BoundExpr::kernel(&format!("TO {digits} DIGITS"), &[value], data_type, move |args| {
                let times = args[0].as_primitive::<Time32MillisecondType>();
                Ok(Arc::new(times.unary::<_, Time32MillisecondType>(|ms| ms - ms % step)))
            }))
        }
        _ => Ok(value),
    }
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
fn as_java_float(text: &str) -> String {
    match text.parse::<f64>() {
        Ok(value) if value.is_finite() && value != 0.0 && !(1e-3..1e7).contains(&value.abs()) => {
            let text = format!("{value:E}");
            if text.contains('.') { text } else { text.replace('E', ".0E") }
        }
        _ => text.into(),
    }
}
