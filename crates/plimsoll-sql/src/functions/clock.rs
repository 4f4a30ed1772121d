//! Functions that read the clock. For one row they all read the same time: that of its arrival.

use arrow::datatypes::{DataType, TimeUnit};

use super::{Call, Definition, fit};
use crate::scalar::cast::cast;
use crate::scalar::{BoundExpr, CallKind};
use crate::types::{Size, TIMESTAMP_MS};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("PROCTIME", 0..=0, |_| Ok(processing_time())),
    ("CURRENT_TIMESTAMP, CURRENT_ROW_TIMESTAMP, NOW", 0..=1, |call| to_digits(&call, BoundExpr::clock(), 3)),
    ("LOCALTIMESTAMP", 0..=1, |call| {
        to_digits(&call, cast(BoundExpr::clock(), &TIMESTAMP_MS, call.zone)?, 3)
    }),
    ("CURRENT_DATE", 0..=0, |call| cast(BoundExpr::clock(), &DataType::Date32, call.zone)),
    ("CURRENT_TIME, LOCALTIME", 0..=1, |call| {
        to_digits(&call, cast(BoundExpr::clock(), &DataType::Time32(TimeUnit::Millisecond), call.zone)?, 0)
    }),
];

/// The clock as a time attribute, by which rows can be ordered and divided.
pub(crate) fn processing_time() -> BoundExpr {
    let clock = BoundExpr::clock();
    let time = BoundExpr::kernel("PROCTIME", std::slice::from_ref(&clock), clock.data_type.clone(), |args| {
        Ok(args[0].clone())
    });
    time.of_kind(CallKind::Total).described_as("PROCTIME NULL".into())
}

fn to_digits(call: &Call, time: BoundExpr, default: i32) -> Result<BoundExpr, String> {
    fit(time, Size::FractionDigits(call.constant_integer(0, default)?.clamp(0, 3) as usize))
}
