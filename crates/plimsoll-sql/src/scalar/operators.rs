//! Operators, `CASE`, `IN` and `LIKE`: which types they take, and what they give.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, DurationMillisecondType, Field, Float64Type, Int64Type, Schema};
use arrow::error::ArrowError;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{Column, InListExpr, Literal};
use plimsoll_engine::Zone;

use super::cast::{cast, cast_array, cast_plain, coerce, lengths, unify};
use super::compile::reason;
use super::literal::as_number;
use super::{BoundExpr, CallKind, Origin, bounded_text, decimal, nested};
use crate::types::{DAY_INTERVAL, MONTH_INTERVAL, TIMESTAMP_MS, common_type, type_name};

pub(crate) fn expect_boolean(value: BoundExpr) -> Result<BoundExpr, String> {
    match value.data_type {
        DataType::Boolean | DataType::Null => cast_plain(value, &DataType::Boolean),
        _ if value.origin == Origin::Parameter => cast_plain(value, &DataType::Boolean),
        other => Err(format!("expected a BOOLEAN, found {}", type_name(&other))),
    }
}

/// Spelled here, since checkpoints hold these names.
pub(super) fn spelling(op: Operator) -> &'static str {
    match op {
        Operator::And => "AND",
        Operator::Or => "OR",
        Operator::IsDistinctFrom => "DISTINCT FROM",
        Operator::IsNotDistinctFrom => "NOT DISTINCT FROM",
        Operator::Eq => "=",
        Operator::NotEq => "!=",
        Operator::Lt => "<",
        Operator::LtEq => "<=",
        Operator::Gt => ">",
        Operator::GtEq => ">=",
        Operator::Plus => "+",
        Operator::Minus => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Modulo => "%",
        // The binder makes no other.
        _ => "||",
    }
}

fn apply(op: Operator, args: &[BoundExpr], data_type: DataType) -> BoundExpr {
    BoundExpr::of(CallKind::Operator(op), spelling(op), args, data_type)
}

/// Joins values of one type by an associative operator, as a tree whose depth is only the logarithm of their number.
pub(crate) fn balanced(values: &[BoundExpr], op: Operator) -> Option<BoundExpr> {
    match values.split_at(values.len() / 2) {
        ([], only) => only.first().cloned(),
        (left, right) => {
            Some(apply(op, &[balanced(left, op)?, balanced(right, op)?], left[0].data_type.clone()))
        }
    }
}

/// There is no result if there are no conditions.
pub(crate) fn all_of(conditions: &[BoundExpr]) -> Option<BoundExpr> {
    balanced(conditions, Operator::And)
}

pub(crate) fn binary(
    left: BoundExpr,
    op: Operator,
    right: BoundExpr,
    zone: Zone,
) -> Result<BoundExpr, String> {
    match op {
        Operator::And | Operator::Or => {
            Ok(apply(op, &[expect_boolean(left)?, expect_boolean(right)?], DataType::Boolean))
        }
        Operator::StringConcat => {
            let are_bytes = left.data_type == DataType::Binary && right.data_type == DataType::Binary;
            let to = if are_bytes { DataType::Binary } else { DataType::Utf8 };
            Ok(apply(op, &[cast(left, &to, zone)?, cast(right, &to, zone)?], to))
        }
        Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::Modulo => {
            arithmetic(left, op, right)
        }
        _ => compare(op, vec![left, right], zone),
    }
}

/// For values that are no instants, or are of one type.
pub(crate) fn binary_plain(left: BoundExpr, op: Operator, right: BoundExpr) -> Result<BoundExpr, String> {
    binary(left, op, right, Zone::Utc)
}

/// As on Flink, a string column that is ordered against numbers, or looked for among them, is cast to their type.
fn strings_as_numbers(values: Vec<BoundExpr>) -> Result<Vec<BoundExpr>, String> {
    let numbers = values.iter().map(|value| value.data_type.clone()).filter(DataType::is_numeric);
    let Some(number) = numbers.reduce(|a, b| common_type(&a, &b).unwrap_or(a)) else { return Ok(values) };
    let is_text = |value: &BoundExpr| value.data_type == DataType::Utf8 && value.constant().is_none();
    values
        .into_iter()
        .map(|value| if is_text(&value) { cast_plain(value, &number) } else { Ok(value) })
        .collect()
}

fn compare(op: Operator, args: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
    let is_order = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    let args = if is_order { strings_as_numbers(args)? } else { args };
    if let Some(scale) = decimal::scale_if_too_wide(&args) {
        return Ok(decimal::compare_widened(op, &args, scale).of_kind(CallKind::Operator(op)));
    }
    let args = unify(args, zone)?;
    if args[0].data_type.is_nested() {
        return Ok(nested::compare(spelling(op), op, &args));
    }
    if !args[0].data_type.is_floating()
        || matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
    {
        return Ok(apply(op, &args, DataType::Boolean));
    }
    // To Arrow, NaN is the greatest number, so it would pass `speed > 100`.
    let args =
        args.into_iter().map(|arg| coerce(arg, &DataType::Float64, zone)).collect::<Result<Vec<_>, _>>()?;
    let comparison = BoundExpr::kernel(spelling(op), &args, DataType::Boolean, move |args| {
        let [left, right] = [0, 1].map(|side| args[side].as_primitive::<Float64Type>());
        Ok(Arc::new(match op {
            Operator::Eq => BooleanArray::from_binary(left, right, |a, b| a == b),
            Operator::NotEq => BooleanArray::from_binary(left, right, |a, b| a != b),
            Operator::Lt => BooleanArray::from_binary(left, right, |a, b| a < b),
            Operator::LtEq => BooleanArray::from_binary(left, right, |a, b| a <= b),
            Operator::Gt => BooleanArray::from_binary(left, right, |a, b| a > b),
            _ => BooleanArray::from_binary(left, right, |a, b| a >= b),
        }))
    });
    Ok(comparison.of_kind(CallKind::Operator(op)))
}

/// The column and the milliseconds of a time plus or minus constant intervals.
pub(crate) fn column_and_offset(time: &BoundExpr) -> Option<(usize, i64)> {
    let Some((CallKind::Operator(op @ (Operator::Plus | Operator::Minus)), [time, interval])) =
        time.as_call()
    else {
        return Some((time.as_column()?, 0));
    };
    let &ScalarValue::DurationMillisecond(Some(ms)) = interval.constant()? else { return None };
    let (column, offset_ms) = column_and_offset(time).filter(|_| ms.unsigned_abs() <= 1 << 50)?;
    Some((column, if op == Operator::Plus { offset_ms + ms } else { offset_ms - ms }))
}

fn arithmetic(left: BoundExpr, op: Operator, right: BoundExpr) -> Result<BoundExpr, String> {
    let (left, right) = (as_number(left), as_number(right));
    let is_interval = |value: &BoundExpr| [DAY_INTERVAL, MONTH_INTERVAL].contains(&value.data_type);
    let is_moment = |value: &BoundExpr| matches!(value.data_type, DataType::Timestamp(..) | DataType::Date32);
    let is_time = |value: &BoundExpr| matches!(value.data_type, DataType::Time32(_));
    let is_number = |value: &BoundExpr| value.data_type.is_numeric() || value.data_type == DataType::Null;
    match op {
        Operator::Plus | Operator::Minus if is_time(&left) && is_interval(&right) => {
            // It wraps round midnight.
            let data_type = left.data_type.clone();
            cast_plain(shift(cast_plain(left, &TIMESTAMP_MS)?, op, right)?, &data_type)
        }
        Operator::Plus if is_interval(&left) && (is_moment(&right) || is_time(&right)) => {
            arithmetic(right, op, left)
        }
        Operator::Plus | Operator::Minus if is_moment(&left) && is_interval(&right) => shift(left, op, right),
        Operator::Plus | Operator::Minus if is_interval(&left) && left.data_type == right.data_type => {
            let data_type = left.data_type.clone();
            Ok(apply(op, &[left, right], data_type))
        }
        Operator::Multiply if left.data_type.is_numeric() && is_interval(&right) => {
            arithmetic(right, op, left)
        }
        Operator::Multiply if is_interval(&left) && right.data_type.is_integer() => {
            Ok(repeat_interval(left, right))
        }
        Operator::Multiply | Operator::Divide if is_interval(&left) && right.data_type.is_numeric() => {
            let data_type = left.data_type.clone();
            let length = arithmetic(length_of(left), op, cast_plain(right, &DataType::Float64)?)?;
            let one = if data_type == DAY_INTERVAL {
                ScalarValue::DurationMillisecond(Some(1))
            } else {
                ScalarValue::IntervalYearMonth(Some(1))
            };
            Ok(repeat_interval(BoundExpr::literal(one), cast_plain(length, &DataType::Int64)?))
        }
        _ if is_number(&left) && is_number(&right) => match common_type(&left.data_type, &right.data_type) {
            Some(common) if [&left, &right].iter().any(|side| side.data_type == DataType::Null) => {
                Ok(BoundExpr::null(&common))
            }
            Some(DataType::Decimal128(..)) => decimal::arithmetic(left, op, right),
            Some(common) if common.is_integer() && op == Operator::Divide => {
                Ok(quotient(&unify(vec![left, right], Zone::Utc)?))
            }
            common => {
                Ok(apply(op, &unify(vec![left, right], Zone::Utc)?, common.unwrap_or(DataType::Float64)))
            }
        },
        _ => {
            let hint = if is_moment(&left) && is_moment(&right) { "; use TIMESTAMPDIFF" } else { "" };
            Err(format!(
                "`{op}` cannot be applied to {} and {}{hint}",
                type_name(&left.data_type),
                type_name(&right.data_type)
            ))
        }
    }
}

/// Of integers. The least one divided by -1 wraps, where Arrow's would fail.
fn quotient(args: &[BoundExpr]) -> BoundExpr {
    let data_type = args[0].data_type.clone();
    if args[1].constant().is_some_and(|divisor| divisor.to_string() != "-1") {
        return apply(Operator::Divide, args, data_type);
    }
    BoundExpr::kernel("/", args, data_type, |args| {
        let wide = |side: usize| arrow::compute::cast(&args[side], &DataType::Int64);
        let (left, right) = (wide(0)?, wide(1)?);
        let quotients = arrow::compute::try_binary::<_, _, _, Int64Type>(
            left.as_primitive::<Int64Type>(),
            right.as_primitive::<Int64Type>(),
            |a, b| if b == 0 { Err(ArrowError::DivideByZero) } else { Ok(a.wrapping_div(b)) },
        )?;
        cast_array(&(Arc::new(quotients) as _), args[0].data_type())
    })
}

/// The milliseconds or the months of an interval.
pub(crate) fn length_of(interval: BoundExpr) -> BoundExpr {
    BoundExpr::kernel("LENGTH", &[interval], DataType::Int64, |args| lengths(&args[0]))
}

fn repeat_interval(interval: BoundExpr, times: BoundExpr) -> BoundExpr {
    let data_type = interval.data_type.clone();
    BoundExpr::kernel("*", &[interval, times], data_type, |args| {
        let product = arrow::compute::kernels::numeric::mul(
            &lengths(&args[0])?,
            &cast_array(&args[1], &DataType::Int64)?,
        )?;
        let storage = if *args[0].data_type() == MONTH_INTERVAL { DataType::Int32 } else { DataType::Int64 };
        arrow::compute::cast(&arrow::compute::cast(&product, &storage)?, args[0].data_type())
    })
}

fn shift(moment: BoundExpr, op: Operator, interval: BoundExpr) -> Result<BoundExpr, String> {
    if moment.data_type == DataType::Date32 {
        // A date moves by the whole days in an interval.
        let whole_days = match interval.data_type {
            DAY_INTERVAL => BoundExpr::kernel("WHOLE DAYS", &[interval], DAY_INTERVAL, |args| {
                let lengths = args[0].as_primitive::<DurationMillisecondType>();
                Ok(Arc::new(lengths.unary::<_, DurationMillisecondType>(|ms| ms - ms % 86_400_000)))
            }),
            _ => interval,
        };
        return cast_plain(shift(cast_plain(moment, &TIMESTAMP_MS)?, op, whole_days)?, &DataType::Date32);
    }
    let data_type = moment.data_type.clone();
    let interval = match &data_type {
        &DataType::Timestamp(unit, _) if interval.data_type == DAY_INTERVAL => {
            BoundExpr::kernel("INTERVAL", &[interval], DataType::Duration(unit), move |args| {
                arrow::compute::cast(&args[0], &DataType::Duration(unit))
            })
        }
        _ => interval,
    };
    Ok(apply(op, &[moment, interval], data_type))
}

pub(crate) fn negate(value: BoundExpr) -> Result<BoundExpr, String> {
    if !value.data_type.is_numeric() && ![DAY_INTERVAL, MONTH_INTERVAL].contains(&value.data_type) {
        return Err(format!("`-` cannot be applied to {}", type_name(&value.data_type)));
    }
    // DataFusion's negation wraps in a column, but fails on a constant.
    let data_type = value.data_type.clone();
    Ok(BoundExpr::kernel("-", &[value], data_type, |args| {
        arrow::compute::kernels::numeric::neg_wrapping(&args[0])
    }))
}

pub(crate) fn not(value: BoundExpr) -> Result<BoundExpr, String> {
    Ok(BoundExpr::of(CallKind::Not, "NOT", &[expect_boolean(value)?], DataType::Boolean))
}

pub(crate) fn is_null(value: BoundExpr) -> BoundExpr {
    BoundExpr::of(CallKind::IsNull, "IS NULL", &[value], DataType::Boolean)
}

pub(crate) fn is_not_null(value: BoundExpr) -> BoundExpr {
    BoundExpr::of(CallKind::Not, "NOT", &[is_null(value)], DataType::Boolean)
}

pub(crate) fn case(
    branches: Vec<(BoundExpr, BoundExpr)>,
    otherwise: BoundExpr,
    zone: Zone,
) -> Result<BoundExpr, String> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise);
    let (conditions, results) =
        (conditions.into_iter().map(expect_boolean).collect::<Result<Vec<_>, _>>()?, unify(results, zone)?);
    let data_type = results[0].data_type.clone();
    Ok(BoundExpr::of(CallKind::Case, "CASE", &[conditions, results].concat(), data_type))
}

/// `value` where the condition holds, and otherwise NULL.
pub(crate) fn only_if(condition: BoundExpr, value: BoundExpr) -> BoundExpr {
    let otherwise = BoundExpr::null(&value.data_type);
    BoundExpr::of(CallKind::Case, "CASE", &[condition, value, otherwise.clone()], otherwise.data_type)
}

/// The first of `values` is looked for among the rest.
pub(crate) fn is_in(values: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
    let values = strings_as_numbers(values)?;
    let is_too_wide = decimal::scale_if_too_wide(&values).is_some();
    let values = if is_too_wide { values } else { unify(values, zone)? };
    let constants = values[1..].iter().map(|value| value.constant().cloned()).collect::<Option<Vec<_>>>();
    let Some(constants) =
        constants.filter(|constants| constants.len() > 2 && !is_too_wide && !values[0].data_type.is_nested())
    else {
        let tests =
            values[1..].iter().map(|value| binary(values[0].clone(), Operator::Eq, value.clone(), zone));
        return Ok(balanced(&tests.collect::<Result<Vec<_>, _>>()?, Operator::Or).ok_or("expected a value")?);
    };
    // DataFusion's lookup wants a schema, so it is given the value as a batch of one column.
    let schema = Arc::new(Schema::new(vec![Field::new("", values[0].data_type.clone(), true)]));
    let list = constants.into_iter().map(|value| Arc::new(Literal::new(value)) as _).collect();
    let lookup = InListExpr::try_new(Arc::new(Column::new("", 0)), list, false, &schema).map_err(reason)?;
    let texts: Vec<&str> = values[1..].iter().map(|value| value.text.as_str()).collect();
    Ok(BoundExpr::kernel(
        &bounded_text(format!("IN [{}]", texts.join(", "))),
        &values[..1],
        DataType::Boolean,
        move |args| {
            Ok(lookup
                .evaluate(&RecordBatch::try_new(schema.clone(), args.to_vec())?)?
                .into_array(args[0].len())?)
        },
    )
    .of_kind(CallKind::Total))
}

/// Flink's `LIKE` has no escape character unless one is named.
pub(crate) fn like(text: BoundExpr, pattern: BoundExpr, escape: Option<char>) -> Result<BoundExpr, String> {
    let translate = move |pattern: &str| {
        let (mut translated, mut characters) = (String::new(), pattern.chars());
        while let Some(c) = characters.next() {
            let literal = if Some(c) == escape { characters.next() } else { (c == '\\').then_some(c) };
            translated.extend(literal.map(|_| '\\').into_iter().chain([literal.unwrap_or(c)]));
        }
        translated
    };
    if let Some(other) =
        [&text, &pattern].iter().find(|side| !matches!(side.data_type, DataType::Utf8 | DataType::Null))
    {
        return Err(format!("LIKE takes strings, not {}", type_name(&other.data_type)));
    }
    let pattern = BoundExpr::kernel(
        &format!("ESCAPE '{}'", String::from_iter(escape)),
        &[cast_plain(pattern, &DataType::Utf8)?],
        DataType::Utf8,
        move |args| {
            Ok(Arc::new(
                args[0]
                    .as_string::<i32>()
                    .iter()
                    .map(|pattern| pattern.map(translate))
                    .collect::<arrow::array::StringArray>(),
            ))
        },
    );
    let text = cast_plain(text, &DataType::Utf8)?;
    Ok(BoundExpr::of(CallKind::Like, "LIKE", &[text, pattern], DataType::Boolean))
}
