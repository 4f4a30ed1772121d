//! Functions of numbers.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion_expr::{Operator, ScalarUDF};
use datafusion_functions::math;

use super::{Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast_array, cast_plain};
use crate::scalar::operators::binary_plain;
use crate::types::{MAX_PRECISION, as_decimal};

/// No number has more on either side of its point.
const MOST_DIGITS: i32 = 400;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("ABS", 1..=1, absolute),
    ("SIGN", 1..=1, |call| cast_plain(of_doubles(&call, math::signum())?, &call.number(0)?.data_type)),
    ("MOD", 2..=2, |call| binary_plain(call.number(0)?, Operator::Modulo, call.number(1)?)),
    ("CEIL, CEILING", 1..=1, |call| round(&call, Rounding::Up)),
    ("FLOOR", 1..=1, |call| round(&call, Rounding::Down)),
    ("ROUND", 1..=2, |call| {
        call.with_any(&[(1, MOST_DIGITS.into())], |call| round(&call, Rounding::Nearest))
    }),
    ("TRUNCATE", 1..=2, |call| {
        call.with_any(&[(1, MOST_DIGITS.into())], |call| round(&call, Rounding::TowardsZero))
    }),
    ("PI", 0..=0, |_| Ok(BoundExpr::literal(std::f64::consts::PI.into()))),
    ("E", 0..=0, |_| Ok(BoundExpr::literal(std::f64::consts::E.into()))),
    ("EXP", 1..=1, |call| of_doubles(&call, math::exp())),
    ("SIN", 1..=1, |call| of_doubles(&call, math::sin())),
    ("COS", 1..=1, |call| of_doubles(&call, math::cos())),
    ("TAN", 1..=1, |call| of_doubles(&call, math::tan())),
    ("COT", 1..=1, |call| of_doubles(&call, math::cot())),
    ("ASIN", 1..=1, |call| of_doubles(&call, math::asin())),
    ("ACOS", 1..=1, |call| of_doubles(&call, math::acos())),
    ("ATAN", 1..=1, |call| of_doubles(&call, math::atan())),
    ("ATAN2", 2..=2, |call| of_doubles(&call, math::atan2())),
    ("SINH", 1..=1, |call| of_doubles(&call, math::sinh())),
    ("COSH", 1..=1, |call| of_doubles(&call, math::cosh())),
    ("TANH", 1..=1, |call| of_doubles(&call, math::tanh())),
    ("DEGREES", 1..=1, |call| of_doubles(&call, math::degrees())),
    ("RADIANS", 1..=1, |call| of_doubles(&call, math::radians())),
    ("SQRT", 1..=1, |call| total(&call, |x, _| x.sqrt())),
    ("LN", 1..=1, |call| total(&call, |x, _| x.ln())),
    ("LOG2", 1..=1, |call| total(&call, |x, _| x.log2())),
    ("LOG10", 1..=1, |call| total(&call, |x, _| x.log10())),
    ("LOG", 1..=2, |call| {
        if call.args.len() == 1 { total(&call, |x, _| x.ln()) } else { total(&call, |base, x| x.log(base)) }
    }),
    ("POWER, POW", 2..=2, |call| total(&call, f64::powf)),
];

/// That of the least integer wraps, where DataFusion's would fail.
fn absolute(call: Call) -> Result<BoundExpr, String> {
    let value = call.number(0)?;
    let data_type = value.data_type.clone();
    if !data_type.is_integer() {
        return Ok(BoundExpr::library(call.name, math::abs(), &[value], data_type));
    }
    Ok(BoundExpr::kernel(call.name, &[value], data_type, |args| {
        let wide = arrow_cast(&args[0], &DataType::Int64)?;
        let sizes = wide.as_primitive::<Int64Type>().unary::<_, Int64Type>(i64::wrapping_abs);
        cast_array(&(Arc::new(sizes) as _), args[0].data_type())
    }))
}

fn of_doubles(call: &Call, function: Arc<ScalarUDF>) -> Result<BoundExpr, String> {
    Ok(BoundExpr::library(call.name, function, &call.all(Call::double)?, DataType::Float64))
}

/// A function of the first and last argument that gives NaN outside its domain, where DataFusion's fails.
fn total(call: &Call, function: fn(f64, f64) -> f64) -> Result<BoundExpr, String> {
    Ok(BoundExpr::kernel(call.name, &call.all(Call::double)?, DataType::Float64, move |args| {
        let (first, last) =
            (args[0].as_primitive::<Float64Type>(), args[args.len() - 1].as_primitive::<Float64Type>());
        Ok(Arc::new(arrow::compute::binary::<_, _, _, Float64Type>(first, last, function)?))
    }))
}

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
    TowardsZero,
}

impl Rounding {
    /// `value` as a whole number of `unit`s.
    fn divide(self, value: i128, unit: i128) -> i128 {
        let (quotient, remainder) = (value / unit, value % unit);
        match self {
            Self::Up => quotient + i128::from(remainder > 0),
            Self::Down => quotient - i128::from(remainder < 0),
            Self::Nearest if remainder.abs() >= unit - remainder.abs() => quotient + remainder.signum(),
            Self::Nearest | Self::TowardsZero => quotient,
        }
    }

    /// Flink rounds a float's shortest decimal spelling, so 2.675 goes up though it is stored just below.
    fn of_float(self, value: f64, digits: i32) -> f64 {
        let shift = |value: f64, by: i32| {
            if by == 0 { value } else { format!("{value}e{by}").parse().unwrap_or(value) }
        };
        let shifted = shift(value, digits);
        let rounded = match self {
            _ if !shifted.is_finite() => return value,
            Self::Up => shifted.ceil(),
            Self::Down => shifted.floor(),
            Self::Nearest => shifted.round() + 0.0,
            Self::TowardsZero => shifted.trunc() + 0.0,
        };
        shift(rounded, -digits)
    }
}

pub(super) fn rounded(value: f64, digits: i32) -> f64 {
    Rounding::Nearest.of_float(value, digits)
}

fn round(call: &Call, rounding: Rounding) -> Result<BoundExpr, String> {
    let (value, digits) = (call.number(0)?, call.constant_integer(1, 0)?.clamp(-MOST_DIGITS, MOST_DIGITS));
    let (name, input) = (format!("{} TO {digits}", call.name), value.data_type.clone());
    let Some((precision, scale)) = as_decimal(&input) else {
        return Ok(BoundExpr::kernel(&name, &[value], input.clone(), move |args| {
            let doubles = arrow_cast(&args[0], &DataType::Float64)?;
            arrow_cast(
                &doubles
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|x| rounding.of_float(x, digits)),
                &input,
            )
        }));
    };
    if digits >= scale {
        return Ok(value);
    }
    let kept = digits.max(0);
    let rounded = DataType::Decimal128((precision - scale + kept + 1).min(MAX_PRECISION) as u8, kept as i8);
    let result = if input.is_integer() { input } else { rounded.clone() };
    let (unit, zeros) =
        (10i128.checked_pow((scale - digits) as u32), 10i128.saturating_pow((kept - digits) as u32));
    Ok(BoundExpr::kernel(
        &name,
        &[cast_plain(value, &DataType::Decimal128(precision as u8, scale as i8))?],
        result.clone(),
        move |args| {
            let values = args[0].as_primitive::<Decimal128Type>();
            let values = values.unary::<_, Decimal128Type>(|value| {
                unit.map_or(0, |unit| rounding.divide(value, unit).saturating_mul(zeros))
            });
            let values = values.null_if_overflow_precision(MAX_PRECISION as u8);
            cast_array(&(Arc::new(values.with_data_type(rounded.clone())) as _), &result)
        },
    ))
}
