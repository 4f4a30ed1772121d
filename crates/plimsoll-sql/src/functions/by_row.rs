//! Functions that work on one row's strings and integers at a time.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int32Array, ListBuilder, StringBuilder,
};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;

use super::Call;
use crate::scalar::BoundExpr;

/// A string that one row's value would make longer than this rejects the row.
const MAX_MADE_BYTES: usize = 16 << 20;

/// One row's string, NULL, or the reason to reject the row.
pub(super) type Made<'t> = Result<Option<Cow<'t, str>>, String>;

/// A function whose edge cases are Flink's own. `shape` has `s` for each string argument and `i` for each
/// integer. The result is NULL if any argument is.
pub(super) fn by_row(
    call: &Call,
    shape: &str,
    function: impl for<'t> Fn(&[&'t str], &[i64]) -> Made<'t> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    by_row_with(call, shape, (), move |(), texts, numbers| function(texts, numbers))
}

/// The same, with a copy of `scratch` for each batch.
pub(super) fn by_row_with<S: Clone + Send + Sync + 'static>(
    call: &Call,
    shape: &str,
    scratch: S,
    function: impl for<'t> Fn(&mut S, &[&'t str], &[i64]) -> Made<'t> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    Ok(BoundExpr::kernel_of_short_constants(
        &call.full_name(),
        &shaped(call, shape)?,
        DataType::Utf8,
        move |args| {
            let (mut scratch, rows) = (scratch.clone(), rows_in(args));
            let mut strings = StringBuilder::with_capacity(rows, 16 * rows);
            each_row(args, &mut |row| {
                let made = row.map_or(Ok(None), |(texts, numbers)| function(&mut scratch, texts, numbers))?;
                if strings.values_slice().len() + made.as_deref().map_or(0, str::len) > i32::MAX as usize {
                    return Err("the strings of one batch would be longer than 2 GB".into());
                }
                strings.append_option(made);
                Ok(())
            })?;
            Ok(Arc::new(strings.finish()))
        },
    ))
}

/// A result that is no string.
pub(super) trait Value: Sized {
    fn column(values: Vec<Option<Self>>) -> ArrayRef;
}

macro_rules! values {
    ($($value:ty => $column:ty),*) => {$(
        impl Value for $value {
            fn column(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(<$column>::from_iter(values))
            }
        }
    )*};
}

values!(bool => BooleanArray, i32 => Int32Array, f64 => Float64Array, Vec<u8> => BinaryArray);

impl Value for Vec<Option<String>> {
    fn column(values: Vec<Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(values);
        Arc::new(lists.finish())
    }
}

/// As [`by_row`], for a result of another type.
pub(super) fn values_by_row<T: Value>(
    call: &Call,
    shape: &str,
    function: impl Fn(&[&str], &[i64]) -> Result<Option<T>, String> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    let data_type = T::column(Vec::new()).data_type().clone();
    Ok(BoundExpr::kernel_of_short_constants(
        &call.full_name(),
        &shaped(call, shape)?,
        data_type,
        move |args| {
            let mut values = Vec::with_capacity(rows_in(args));
            each_row(args, &mut |row| {
                row.map_or(Ok(None), |(texts, numbers)| function(texts, numbers))
                    .map(|value| values.push(value))
            })?;
            Ok(T::column(values))
        },
    ))
}

fn shaped(call: &Call, shape: &str) -> Result<Vec<BoundExpr>, String> {
    let kinds = shape.chars().take(call.args.len()).enumerate();
    kinds.map(|(index, kind)| if kind == 's' { call.string(index) } else { call.integer(index) }).collect()
}

fn rows_in(args: &[ArrayRef]) -> usize {
    args.iter().map(|arg| arg.len()).find(|&len| len != 1).unwrap_or(1)
}

/// A row's strings and integers, if none is NULL.
type Row<'a, 't> = Option<(&'a [&'t str], &'a [i64])>;

pub(super) fn each_row(
    args: &[ArrayRef],
    function: &mut dyn FnMut(Row) -> Result<(), String>,
) -> Result<(), ArrowError> {
    let text_columns: Vec<_> = args.iter().filter_map(|arg| arg.as_string_opt::<i32>()).collect();
    let number_columns: Vec<_> = args.iter().filter_map(|arg| arg.as_primitive_opt::<Int64Type>()).collect();
    let nulls: Vec<_> = args.iter().filter_map(|arg| arg.nulls()).collect();
    let (mut texts, mut numbers) = (vec![""; text_columns.len()], vec![0; number_columns.len()]);
    (0..rows_in(args))
        .try_for_each(|row| {
            let at = |len: usize| row.min(len - 1);
            if nulls.iter().any(|nulls| nulls.is_null(at(nulls.len()))) {
                return function(None);
            }
            texts
                .iter_mut()
                .zip(&text_columns)
                .for_each(|(text, column)| *text = column.value(at(column.len())));
            for (number, column) in numbers.iter_mut().zip(&number_columns) {
                *number = column.value(at(column.len()));
            }
            function(Some((&texts, &numbers)))
        })
        .map_err(ArrowError::ComputeError)
}

pub(super) fn affordable(count: i64, bytes_each: usize) -> Result<usize, String> {
    let count =
        Some(count.max(0) as usize).filter(|count| count.saturating_mul(bytes_each) <= MAX_MADE_BYTES);
    count.ok_or_else(|| format!("the string would be longer than {} MB", MAX_MADE_BYTES >> 20))
}

/// Matches are counted only if there could be too many.
pub(super) fn affordable_replacement(
    text: &str,
    new: &str,
    matches: impl Fn() -> usize,
) -> Result<(), String> {
    if (text.len() + 1).saturating_mul(new.len()) > MAX_MADE_BYTES {
        affordable(matches() as i64, new.len())?;
    }
    Ok(())
}
