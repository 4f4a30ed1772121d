//! Operators, `CASE`, `IN` and `LIKE`: which types they take, and what they give.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StructArray, UInt32Array,
};
use arrow::compute::{nullif, take};
use arrow::datatypes::{
    DataType, DurationMillisecondType, Field, Float64Type, Int64Type, IntervalYearMonthType, Schema,
};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, InListExpr, IsNullExpr, LikeExpr, NotExpr,
};
use plimsoll_connectors::did_you_mean;

use super::cast::{cast, cast_array};
use super::{BoundExpr, bounded_text, decimal, reason};
use crate::types::{DAY_INTERVAL, MONTH_INTERVAL, TIMESTAMP_MS, as_decimal, common_type, type_name};

/// Casts all to their common type. A string may stand for a time, and a constant string for a number.
pub(crate) fn unify(values: Vec<BoundExpr>) -> Result<Vec<BoundExpr>, String> {
    let has_time = values.iter().any(|value| value.data_type.is_temporal());
    let has_number = values.iter().any(|value| value.data_type.is_numeric());
    let yields = |value: &&BoundExpr| {
        value.data_type == DataType::Utf8 && (has_time || (has_number && value.constant().is_some()))
    };
    let common = values.iter().filter(|value| !yields(value)).try_fold(DataType::Null, |so_far, value| {
        let mismatch =
            || format!("{} and {} do not mix; add a CAST", type_name(&so_far), type_name(&value.data_type));
        common_type(&so_far, &value.data_type).ok_or_else(mismatch)
    })?;
    values.into_iter().map(|value| cast_without_rounding(value, &common)).collect()
}

/// Refuses a constant string that would lose digits, since `n = '1.5'` would then hold for 1.
fn cast_without_rounding(value: BoundExpr, to: &DataType) -> Result<BoundExpr, String> {
    let converted = cast(value.clone(), to)?;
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

pub(crate) fn expect_boolean(value: BoundExpr) -> Result<BoundExpr, String> {
    match value.data_type {
        DataType::Boolean | DataType::Null => cast(value, &DataType::Boolean),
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
    let expr = BinaryExpr::new(args[0].expr.clone(), op, args[1].expr.clone());
    BoundExpr::of(spelling(op), args, Arc::new(expr), data_type)
}

/// Joins values by an associative operator, as a tree whose depth is only the logarithm of their number.
pub(crate) fn balanced(values: &[BoundExpr], op: Operator) -> Result<BoundExpr, String> {
    match values.split_at(values.len() / 2) {
        ([], []) => Err("expected a value".into()),
        ([], [only]) => Ok(only.clone()),
        (left, right) => binary(balanced(left, op)?, op, balanced(right, op)?),
    }
}

pub(crate) fn binary(left: BoundExpr, op: Operator, right: BoundExpr) -> Result<BoundExpr, String> {
    match op {
        Operator::And | Operator::Or => {
            Ok(apply(op, &[expect_boolean(left)?, expect_boolean(right)?], DataType::Boolean))
        }
        Operator::StringConcat => {
            Ok(apply(op, &[cast(left, &DataType::Utf8)?, cast(right, &DataType::Utf8)?], DataType::Utf8))
        }
        Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::Modulo => {
            arithmetic(left, op, right)
        }
        _ if left.data_type.is_nested() || right.data_type.is_nested() => {
            Err("values of ROW and ARRAY types cannot be compared".into())
        }
        _ => compare(op, vec![left, right]),
    }
}

fn compare(op: Operator, args: Vec<BoundExpr>) -> Result<BoundExpr, String> {
    if let Some(scale) = decimal::scale_if_too_wide(&args) {
        return Ok(decimal::compare_widened(op, &args, scale));
    }
    let args = unify(args)?;
    if !args[0].data_type.is_floating()
        || matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
    {
        return Ok(apply(op, &args, DataType::Boolean));
    }
    // To Arrow, NaN is the greatest number, so it would pass `speed > 100`.
    let args = args.into_iter().map(|arg| cast(arg, &DataType::Float64)).collect::<Result<Vec<_>, _>>()?;
    Ok(BoundExpr::kernel(spelling(op), &args, DataType::Boolean, move |args| {
        let [left, right] = [0, 1].map(|side| args[side].as_primitive::<Float64Type>());
        Ok(Arc::new(match op {
            Operator::Eq => BooleanArray::from_binary(left, right, |a, b| a == b),
            Operator::NotEq => BooleanArray::from_binary(left, right, |a, b| a != b),
            Operator::Lt => BooleanArray::from_binary(left, right, |a, b| a < b),
            Operator::LtEq => BooleanArray::from_binary(left, right, |a, b| a <= b),
            Operator::Gt => BooleanArray::from_binary(left, right, |a, b| a > b),
            _ => BooleanArray::from_binary(left, right, |a, b| a >= b),
        }))
    }))
}

fn arithmetic(left: BoundExpr, op: Operator, right: BoundExpr) -> Result<BoundExpr, String> {
    let is_interval = |value: &BoundExpr| [DAY_INTERVAL, MONTH_INTERVAL].contains(&value.data_type);
    let is_moment = |value: &BoundExpr| matches!(value.data_type, DataType::Timestamp(..) | DataType::Date32);
    let is_number = |value: &BoundExpr| value.data_type.is_numeric() || value.data_type == DataType::Null;
    match op {
        Operator::Plus if is_interval(&left) && is_moment(&right) => shift(right, op, left),
        Operator::Plus | Operator::Minus if is_moment(&left) && is_interval(&right) => shift(left, op, right),
        Operator::Plus | Operator::Minus if is_interval(&left) && left.data_type == right.data_type => {
            let data_type = left.data_type.clone();
            Ok(apply(op, &[left, right], data_type))
        }
        Operator::Multiply if left.data_type.is_integer() && is_interval(&right) => {
            arithmetic(right, op, left)
        }
        Operator::Multiply if is_interval(&left) && right.data_type.is_integer() => {
            Ok(repeat_interval(left, right))
        }
        _ if is_number(&left) && is_number(&right) => match common_type(&left.data_type, &right.data_type) {
            Some(common) if [&left, &right].iter().any(|side| side.data_type == DataType::Null) => {
                Ok(BoundExpr::null(&common))
            }
            Some(DataType::Decimal128(..)) => decimal::arithmetic(left, op, right),
            Some(common) if common.is_integer() && op == Operator::Divide => {
                Ok(quotient(&unify(vec![left, right])?))
            }
            common => Ok(apply(op, &unify(vec![left, right])?, common.unwrap_or(DataType::Float64))),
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

fn repeat_interval(interval: BoundExpr, times: BoundExpr) -> BoundExpr {
    let data_type = interval.data_type.clone();
    BoundExpr::kernel("*", &[interval, times], data_type, |args| {
        let lengths: ArrayRef = match args[0].as_primitive_opt::<IntervalYearMonthType>() {
            Some(months) => Arc::new(months.unary::<_, Int64Type>(i64::from)),
            None => arrow::compute::cast(&args[0], &DataType::Int64)?,
        };
        let product =
            arrow::compute::kernels::numeric::mul(&lengths, &cast_array(&args[1], &DataType::Int64)?)?;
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
        return cast(shift(cast(moment, &TIMESTAMP_MS)?, op, whole_days)?, &DataType::Date32);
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
    let value = expect_boolean(value)?;
    let expr = Arc::new(NotExpr::new(value.expr.clone()));
    Ok(BoundExpr::of("NOT", &[value], expr, DataType::Boolean))
}

pub(crate) fn is_null(value: BoundExpr) -> BoundExpr {
    let expr = Arc::new(IsNullExpr::new(value.expr.clone()));
    BoundExpr::of("IS NULL", &[value], expr, DataType::Boolean)
}

pub(crate) fn case(branches: Vec<(BoundExpr, BoundExpr)>, otherwise: BoundExpr) -> Result<BoundExpr, String> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise);
    let (conditions, results) =
        (conditions.into_iter().map(expect_boolean).collect::<Result<Vec<_>, _>>()?, unify(results)?);
    let pairs =
        conditions.iter().zip(&results).map(|(when, then)| (when.expr.clone(), then.expr.clone())).collect();
    let expr = CaseExpr::try_new(None, pairs, results.last().map(|otherwise| otherwise.expr.clone()))
        .map_err(reason)?;
    let data_type = results[0].data_type.clone();
    Ok(BoundExpr::of("CASE", &[conditions, results].concat(), Arc::new(expr), data_type))
}

/// The first of `values` is looked for among the rest.
pub(crate) fn is_in(values: Vec<BoundExpr>) -> Result<BoundExpr, String> {
    let is_too_wide = decimal::scale_if_too_wide(&values).is_some();
    let values = if is_too_wide { values } else { unify(values)? };
    let constants = values[1..].iter().map(|value| value.constant().cloned()).collect::<Option<Vec<_>>>();
    let Some(constants) =
        constants.filter(|constants| constants.len() > 2 && !is_too_wide && !values[0].data_type.is_nested())
    else {
        let tests = values[1..].iter().map(|value| binary(values[0].clone(), Operator::Eq, value.clone()));
        return balanced(&tests.collect::<Result<Vec<_>, _>>()?, Operator::Or);
    };
    // DataFusion's lookup wants a schema, so it is given the value as a batch of one column.
    let schema = Arc::new(Schema::new(vec![Field::new("", values[0].data_type.clone(), true)]));
    let list = constants.into_iter().map(|value| BoundExpr::literal(value).expr).collect();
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
    ))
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
        &[cast(pattern, &DataType::Utf8)?],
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
    let text = cast(text, &DataType::Utf8)?;
    let expr = Arc::new(LikeExpr::new(false, false, text.expr.clone(), pattern.expr.clone()));
    Ok(BoundExpr::of("LIKE", &[text, pattern], expr, DataType::Boolean))
}

pub(crate) fn field(row: BoundExpr, name: &str) -> Result<BoundExpr, String> {
    let DataType::Struct(fields) = &row.data_type else {
        return Err(format!("{} has no fields, so no `{name}`", type_name(&row.data_type)));
    };
    let names = fields.iter().map(|field| field.name().as_str());
    let (index, field) =
        fields.find(name).ok_or_else(|| format!("unknown field `{name}`{}", did_you_mean(name, names)))?;
    let (data_type, text) = (field.data_type().clone(), format!("{}.{name}", row.text));
    let scalar = BoundExpr::kernel("FIELD", &[row], data_type, move |args| {
        let rows: &StructArray = args[0].as_struct();
        if rows.null_count() == 0 {
            Ok(rows.column(index).clone())
        } else {
            nullif(rows.column(index), &arrow::compute::is_null(rows)?)
        }
    });
    Ok(BoundExpr { text, ..scalar })
}

/// Counts from one. An index out of range gives NULL.
pub(crate) fn element(array: BoundExpr, index: BoundExpr) -> Result<BoundExpr, String> {
    let (DataType::List(element), true) = (&array.data_type, index.data_type.is_integer()) else {
        return Err(format!(
            "{} cannot be indexed by {}",
            type_name(&array.data_type),
            type_name(&index.data_type)
        ));
    };
    let data_type = element.data_type().clone();
    Ok(BoundExpr::kernel("ELEMENT", &[array, cast(index, &DataType::Int64)?], data_type, |args| {
        let lists: &ListArray = args[0].as_list();
        let places = args[1].as_primitive::<Int64Type>().iter().enumerate().map(|(row, index)| {
            let index = index.filter(|index| {
                lists.is_valid(row) && (1..=lists.value_length(row).into()).contains(index)
            })?;
            Some(lists.offsets()[row] as u32 + index as u32 - 1)
        });
        take(lists.values(), &places.collect::<UInt32Array>(), None)
    }))
}
