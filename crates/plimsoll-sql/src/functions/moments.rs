//! Columns of timestamps as dates and times of the calendar.

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveDateTime};

use crate::scalar::BoundExpr;
use crate::scalar::cast::units_per_second;

/// The numbers in a timestamp column, and how many make a second.
pub(super) fn counts_of(column: &ArrayRef) -> Result<(Int64Array, i64), ArrowError> {
    let per_second =
        if let DataType::Timestamp(unit, _) = column.data_type() { units_per_second(*unit) } else { 1000 };
    Ok((arrow_cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone(), per_second))
}

/// Dividing by a constant is several times quicker.
#[inline]
pub(super) fn floor_div(count: i64, per_second: i64) -> i64 {
    if per_second == 1000 { count.div_euclid(1000) } else { count.div_euclid(per_second) }
}

/// There is none beyond the calendar.
pub(super) fn moment(count: i64, per_second: i64) -> Option<NaiveDateTime> {
    let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    Some(DateTime::from_timestamp(floor_div(count, per_second), nanos as u32)?.naive_utc())
}

pub(super) fn moments(column: &ArrayRef) -> Result<Vec<Option<NaiveDateTime>>, ArrowError> {
    let (counts, per_second) = counts_of(column)?;
    Ok(counts.iter().map(|count| moment(count?, per_second)).collect())
}

pub(super) fn millis(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_millis()
}

/// A function of one timestamp whose result is stored as a 64-bit number.
pub(super) fn of_moment(
    name: &str,
    time: BoundExpr,
    result: DataType,
    function: impl Fn(NaiveDateTime) -> Option<i64> + Send + Sync + 'static,
) -> BoundExpr {
    BoundExpr::kernel(name, &[time], result.clone(), move |args| {
        arrow_cast(
            &moments(&args[0])?.into_iter().map(|time| function(time?)).collect::<Int64Array>(),
            &result,
        )
    })
}
