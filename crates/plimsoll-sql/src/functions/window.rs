//! The window functions that are worked out from a row's number and the count of its key's rows.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use plimsoll_engine::Zone;

use super::Call;
use crate::scalar::BoundExpr;

/// `NTILE`: the first parts get the rows that are left over.
pub(crate) fn tile(number: BoundExpr, count: BoundExpr, parts: BoundExpr) -> Result<BoundExpr, String> {
    let parts @ 1.. = i64::from(Call::of("NTILE", vec![parts], Zone::Utc).constant_integer(0, 0)?) else {
        return Err("NTILE needs at least one part".into());
    };
    Ok(BoundExpr::kernel(&format!("NTILE {parts}"), &[number, count], DataType::Int64, move |args| {
        let part = |number: i64, count: i64| match (number - 1, count / parts, count % parts) {
            (before, size, larger) if before < larger * (size + 1) => 1 + before / (size + 1),
            (before, size, larger) => 1 + (before - larger) / size.max(1),
        };
        Ok(Arc::new(binary::<_, _, _, Int64Type>(
            args[0].as_primitive::<Int64Type>(),
            args[1].as_primitive::<Int64Type>(),
            part,
        )?))
    }))
}

/// `rows` as a share of `count`, each less `less`. That of no rows is 0.
pub(crate) fn share(rows: BoundExpr, count: BoundExpr, less: i64) -> BoundExpr {
    BoundExpr::kernel(&format!("SHARE LESS {less}"), &[rows, count], DataType::Float64, move |args| {
        let share = |rows: i64, count: i64| (rows - less) as f64 / (count - less).max(1) as f64;
        Ok(Arc::new(binary::<_, _, _, Float64Type>(
            args[0].as_primitive::<Int64Type>(),
            args[1].as_primitive::<Int64Type>(),
            share,
        )?))
    })
}
