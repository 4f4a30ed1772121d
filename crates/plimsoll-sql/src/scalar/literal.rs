//! Values as they are written, typed as Flink types them.

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion_common::ScalarValue;
use plimsoll_engine::Zone;
use sqlparser::ast::{Interval, Value};

use super::cast::cast;
use super::{BoundExpr, Origin};
use crate::error::Result;
use crate::syntax::data_type_of;
use crate::types::MAX_PRECISION;

/// No window or delay is longer, which keeps arithmetic on times from overflowing.
const MAX_INTERVAL_MS: f64 = 1e15;

/// A unit of time, as its length in milliseconds or in months.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Millis(i64),
    Months(i32),
}

impl Unit {
    pub fn named(name: &str) -> Result<Self, String> {
        Ok(match name.to_uppercase().trim_end_matches('S') {
            "MILLISECOND" => Self::Millis(1),
            "SECOND" => Self::Millis(1000),
            "MINUTE" => Self::Millis(60_000),
            "HOUR" => Self::Millis(3_600_000),
            "DAY" => Self::Millis(86_400_000),
            "WEEK" => Self::Millis(7 * 86_400_000),
            "MONTH" => Self::Months(1),
            "QUARTER" => Self::Months(3),
            "YEAR" => Self::Months(12),
            _ => return Err(format!("{name} is not a unit of time")),
        })
    }
}

impl std::fmt::Display for Unit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Millis(ms) => write!(f, "{ms} ms"),
            Self::Months(months) => write!(f, "{months} months"),
        }
    }
}

fn number(text: &str) -> Result<BoundExpr, String> {
    let decimal = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let precision = (whole.trim_start_matches(['-', '0']).len().max(1) + fraction.len()) as i32;
        let (precision, scale) =
            (u8::try_from(precision).ok().filter(|_| precision <= MAX_PRECISION)?, fraction.len() as i8);
        Some(ScalarValue::Decimal128(
            Some(parse_decimal::<Decimal128Type>(text, precision, scale).ok()?),
            precision,
            scale,
        ))
    };
    let value = match (text.parse::<i32>(), text.parse::<i64>()) {
        (Ok(small), _) => Some(small.into()),
        (_, Ok(large)) => Some(large.into()),
        _ if text.contains(['e', 'E']) => text.parse::<f64>().ok().map(ScalarValue::from),
        _ => decimal(),
    };
    value
        .map(BoundExpr::literal)
        .ok_or_else(|| format!("the number {text} has more than {MAX_PRECISION} digits"))
}

/// A parameter as the number that it spells, if it does. Anything else stays as it is.
pub(crate) fn as_number(value: BoundExpr) -> BoundExpr {
    let text =
        value.constant().and_then(|text| text.try_as_str()?).filter(|_| value.origin == Origin::Parameter);
    text.filter(|text| text.parse().is_ok_and(f64::is_finite))
        .and_then(|text| number(text).ok())
        .unwrap_or(value)
}

/// `INTERVAL 'text' first TO last`.
fn interval(text: &str, first: Unit, last: Unit) -> Result<BoundExpr, String> {
    let malformed = || format!("'{text}' does not fit the units of this interval");
    let (sign, digits) = text.trim().strip_prefix('-').map_or((1.0, text.trim()), |digits| (-1.0, digits));
    let lengths: Vec<i64> = match (first, last) {
        (Unit::Millis(length), _) if first == last => vec![length],
        (Unit::Months(length), _) if first == last => vec![length.into()],
        (Unit::Months(12), Unit::Months(1)) => vec![12, 1],
        (Unit::Millis(first), Unit::Millis(last)) => [86_400_000, 3_600_000, 60_000, 1000]
            .into_iter()
            .filter(|length| (last..=first).contains(length))
            .collect(),
        _ => return Err(malformed()),
    };
    let parts: Vec<f64> =
        digits.split([' ', ':', '-']).map(str::parse).collect::<Result<_, _>>().map_err(|_| malformed())?;
    let total = sign * parts.iter().zip(&lengths).map(|(part, &length)| part * length as f64).sum::<f64>();
    Ok(BoundExpr::literal(match first {
        _ if parts.len() != lengths.len() || total.is_nan() => return Err(malformed()),
        Unit::Months(_) if total.fract() != 0.0 => return Err(malformed()),
        Unit::Millis(_) if total.abs() <= MAX_INTERVAL_MS => {
            ScalarValue::DurationMillisecond(Some(total.round() as i64))
        }
        Unit::Months(_) if total.abs() <= 1e6 => ScalarValue::IntervalYearMonth(Some(total as i32)),
        _ => return Err("this interval is too long".into()),
    }))
}

pub(crate) fn value_of(value: &Value) -> Result<BoundExpr, String> {
    match value {
        Value::Number(text, _) => number(text),
        Value::SingleQuotedString(text) => Ok(BoundExpr::literal(text.as_str().into())),
        Value::UnicodeStringLiteral(text) | Value::NationalStringLiteral(text) => {
            Ok(BoundExpr::literal(text.as_str().into()))
        }
        Value::HexStringLiteral(digits) => match hex::decode(digits) {
            Ok(bytes) => Ok(BoundExpr::literal(ScalarValue::Binary(Some(bytes)))),
            Err(_) => Err("a binary value is written with two hexadecimal digits for each byte".into()),
        },
        Value::Boolean(truth) => Ok(BoundExpr::literal((*truth).into())),
        Value::Null => Ok(BoundExpr::null(&DataType::Null)),
        Value::DoubleQuotedString(_) => {
            Err("a string takes 'single quotes', and a name takes `backticks`".into())
        }
        other => Err(format!("the value {other} is not supported")),
    }
}

/// A timestamp literal is as precise as its text.
pub(crate) fn typed_literal(
    value: &Value,
    data_type: &sqlparser::ast::DataType,
    zone: Zone,
) -> Result<BoundExpr> {
    if let (Value::SingleQuotedString(text), "DECIMAL") = (value, data_type.to_string().as_str()) {
        return Ok(number(text.trim())?);
    }
    let fraction_digits = value
        .to_string()
        .rsplit_once('.')
        .map_or(0, |(_, rest)| rest.chars().take_while(char::is_ascii_digit).count());
    let data_type = match data_type {
        sqlparser::ast::DataType::Timestamp(None, zone) => {
            sqlparser::ast::DataType::Timestamp(Some(fraction_digits.min(9) as u64), *zone)
        }
        other => other.clone(),
    };
    let literal = cast(value_of(value)?, &data_type_of(&data_type)?, zone)?;
    // A cast would make a date of `2023`, and of 30 February.
    if let (Value::SingleQuotedString(text), DataType::Date32 | DataType::Timestamp(..)) =
        (value, &literal.data_type)
        && super::time_text::exact_ms(text).is_none()
    {
        return Err(format!("{value} is not a whole date or time that the calendar has").into());
    }
    Ok(literal)
}

/// `value` is what stands before the unit.
pub(crate) fn interval_of(written: &Interval, value: &BoundExpr) -> Result<BoundExpr, String> {
    let (Some(first), Some(_)) = (&written.leading_field, value.constant()) else {
        return Err("an interval is written as INTERVAL '10' SECOND".into());
    };
    let last = written.last_field.as_ref().unwrap_or(first);
    let text = cast(value.clone(), &DataType::Utf8, Zone::Utc)?;
    interval(text.text.trim_matches('\''), Unit::named(&first.to_string())?, Unit::named(&last.to_string())?)
}
