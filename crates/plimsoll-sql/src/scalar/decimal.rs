//! Decimal arithmetic with Flink's result types: halves round away from zero, and overflow gives NULL.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Decimal128Array, Decimal128Builder};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Decimal128Type, i256};
use arrow::error::ArrowError;
use datafusion_expr::Operator;

use super::BoundExpr;
use super::cast::cast_plain;
use super::operators::spelling;
use crate::types::{MAX_PRECISION, as_decimal, decimal};

fn power_of_ten(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// `numerator / denominator`, times ten to the power `shift`, rounded.
fn scaled_quotient(numerator: i256, denominator: i256, shift: i32) -> Option<i256> {
    let numerator = numerator.checked_mul(power_of_ten(shift.max(0))?)?;
    let denominator = denominator.checked_mul(power_of_ten((-shift).max(0))?)?;
    let (quotient, remainder) = (numerator.checked_div(denominator)?, numerator.checked_rem(denominator)?);
    let rounds_away = remainder.wrapping_abs() >= denominator.wrapping_abs() - remainder.wrapping_abs();
    Some(if rounds_away { quotient + numerator.signum() * denominator.signum() } else { quotient })
}

/// The greatest scale of the exact numbers among `values`, if no DECIMAL holds the digits of them all.
pub(crate) fn scale_if_too_wide(values: &[BoundExpr]) -> Option<i8> {
    let shapes = || values.iter().filter_map(|value| as_decimal(&value.data_type));
    let whole_digits = shapes().map(|(precision, scale)| precision - scale).max()?;
    let scale = shapes().map(|(_, scale)| scale).max()?;
    (whole_digits + scale > MAX_PRECISION).then_some(scale as i8)
}

/// Compares two exact numbers in twice the digits of a DECIMAL, which hold any at `scale`.
pub(super) fn compare_widened(op: Operator, args: &[BoundExpr], scale: i8) -> BoundExpr {
    let wide = DataType::Decimal256(2 * MAX_PRECISION as u8, scale);
    BoundExpr::kernel(spelling(op), args, DataType::Boolean, move |args| {
        let (left, right) = (arrow::compute::cast(&args[0], &wide)?, arrow::compute::cast(&args[1], &wide)?);
        Ok(Arc::new(match op {
            Operator::IsDistinctFrom => cmp::distinct(&left, &right)?,
            Operator::IsNotDistinctFrom => cmp::not_distinct(&left, &right)?,
            Operator::Eq => cmp::eq(&left, &right)?,
            Operator::NotEq => cmp::neq(&left, &right)?,
            Operator::Lt => cmp::lt(&left, &right)?,
            Operator::LtEq => cmp::lt_eq(&left, &right)?,
            Operator::Gt => cmp::gt(&left, &right)?,
            _ => cmp::gt_eq(&left, &right)?,
        }))
    })
}

/// Both sides are exact numbers.
pub(crate) fn arithmetic(left: BoundExpr, op: Operator, right: BoundExpr) -> Result<BoundExpr, String> {
    let ((p1, s1), (p2, s2)) =
        as_decimal(&left.data_type).zip(as_decimal(&right.data_type)).ok_or("expected exact numbers")?;
    let (wider_scale, quotient_scale) = (s1.max(s2), (s1 + p2 + 1).max(6));
    let result = match op {
        Operator::Multiply => decimal(p1 + p2 + 1, s1 + s2),
        Operator::Divide => decimal(p1 - s1 + s2 + quotient_scale, quotient_scale),
        Operator::Modulo => decimal((p1 - s1).min(p2 - s2) + wider_scale, wider_scale),
        _ => decimal((p1 - s1).max(p2 - s2) + wider_scale + 1, wider_scale),
    };
    arithmetic_as(left, op, right, result)
}

pub(crate) fn arithmetic_as(
    left: BoundExpr,
    op: Operator,
    right: BoundExpr,
    result: DataType,
) -> Result<BoundExpr, String> {
    let shape = |data_type: &DataType| as_decimal(data_type).ok_or("expected exact numbers");
    let ((p1, s1), (p2, s2), (precision, scale)) =
        (shape(&left.data_type)?, shape(&right.data_type)?, shape(&result)?);
    let wider_scale = s1.max(s2);
    let compute = move |a: i256, b: i256| {
        let aligned = || {
            Some((
                a.checked_mul(power_of_ten(wider_scale - s1)?)?,
                b.checked_mul(power_of_ten(wider_scale - s2)?)?,
            ))
        };
        let (exact, exact_scale) = match op {
            Operator::Divide => return scaled_quotient(a, b, scale - s1 + s2),
            Operator::Multiply => (a.checked_mul(b)?, s1 + s2),
            Operator::Plus => (aligned().and_then(|(a, b)| a.checked_add(b))?, wider_scale),
            Operator::Minus => (aligned().and_then(|(a, b)| a.checked_sub(b))?, wider_scale),
            _ => (aligned().and_then(|(a, b)| a.checked_rem(b))?, wider_scale),
        };
        if scale == exact_scale {
            Some(exact)
        } else {
            scaled_quotient(exact, i256::ONE, scale - exact_scale)
        }
    };
    // Most values are small, and need no rounding.
    let factor = |from_scale: i32| power_of_ten(scale - from_scale).and_then(i256::to_i128);
    let factors = factor(s1).zip(factor(s2)).filter(|_| scale == wider_scale);
    let quickly = move |a: i128, b: i128| {
        let aligned = || Some((a.checked_mul(factors?.0)?, b.checked_mul(factors?.1)?));
        match op {
            Operator::Multiply if scale == s1 + s2 => {
                Some(i128::from(i64::try_from(a).ok()?) * i128::from(i64::try_from(b).ok()?))
            }
            Operator::Plus => aligned().and_then(|(a, b)| a.checked_add(b)),
            Operator::Minus => aligned().and_then(|(a, b)| a.checked_sub(b)),
            _ => None,
        }
    };
    let limit = 10_u128.pow(precision as u32);
    let args = [cast_plain(left, &decimal(p1, s1))?, cast_plain(right, &decimal(p2, s2))?];
    Ok(BoundExpr::kernel_of_short_constants(spelling(op), &args, result.clone(), move |args| {
        let [left, right] = [0, 1].map(|side| args[side].as_primitive::<Decimal128Type>());
        let rows = if left.len() == 1 { right.len() } else { left.len() };
        let at = |side: &Decimal128Array, row: usize| {
            Some(row.min(side.len() - 1)).filter(|&row| side.is_valid(row)).map(|row| side.value(row))
        };
        let mut values = Decimal128Builder::with_capacity(rows);
        for row in 0..rows {
            let value = match at(left, row).zip(at(right, row)) {
                Some((_, 0)) if matches!(op, Operator::Divide | Operator::Modulo) => {
                    return Err(ArrowError::DivideByZero);
                }
                Some((a, b)) => {
                    quickly(a, b).or_else(|| compute(i256::from_i128(a), i256::from_i128(b))?.to_i128())
                }
                None => None,
            };
            values.append_option(value.filter(|value| value.unsigned_abs() < limit));
        }
        Ok(Arc::new(values.finish().with_data_type(result.clone())))
    }))
}
