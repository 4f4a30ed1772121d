//! The frame of an `OVER` window.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::Frame;
use sqlparser::ast::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits};

use crate::binder::Binder;
use crate::column::Column;
use crate::error::{Result, SqlError};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_plain;
use crate::scalar::operators::binary_plain;
use crate::types::{TIMESTAMP_MS, as_decimal};

/// A NULL has this place, or its negative. Values and offsets are within half of it.
const FAR: i64 = 1 << 62;

/// From the row, in rows or in the steps of the value that orders them. With no bound it reaches all the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WrittenFrame {
    pub is_of_rows: bool,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

/// An exact number, as a whole number of the steps of `scale` digits.
fn in_steps(number: BoundExpr, scale: i32) -> Result<BoundExpr, String> {
    let steps = binary_plain(
        number,
        Operator::Multiply,
        BoundExpr::literal(10_i64.pow(scale.min(18) as u32).into()),
    )?;
    cast_plain(steps, &DataType::Int64)
}

impl WrittenFrame {
    pub const UP_TO_PEERS: Self = Self { is_of_rows: false, start: None, end: Some(0) };

    pub fn new(frame: Option<&WindowFrame>, order: &[(Column, Direction)], binder: &Binder) -> Result<Self> {
        let Some(WindowFrame { units, start_bound, end_bound }) = frame else { return Ok(Self::UP_TO_PEERS) };
        let length = |length: &Expr| match (units, order) {
            (WindowFrameUnits::Rows, _) => Ok(binder.count(length)?.min(1 << 50).cast_signed()),
            (WindowFrameUnits::Range, [(key, _)]) if key.value.data_type.is_temporal() => {
                binder.interval_ms(length)
            }
            (WindowFrameUnits::Range, [(key, _)])
                if let Some((_, scale)) = as_decimal(&key.value.data_type) =>
            {
                let steps = in_steps(binder.over(&[]).bind(length)?, scale)?;
                let steps = steps
                    .constant()
                    .and_then(|steps| steps.to_string().parse().ok())
                    .filter(|&steps| steps < FAR / 2);
                steps.ok_or_else(|| SqlError::at(length, "expected a number"))
            }
            _ => Err(SqlError::at(
                length,
                "a RANGE with a length needs ORDER BY one time or exact number, and GROUPS is not supported",
            )),
        };
        let offset = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(Some(0)),
            WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None) => Ok(None),
            WindowFrameBound::Preceding(Some(expr)) | WindowFrameBound::Following(Some(expr)) => {
                match length(expr)? {
                    ..0 => Err(SqlError::at(&**expr, "a frame's length cannot be negative")),
                    length => Ok(Some(if matches!(bound, WindowFrameBound::Preceding(_)) {
                        -length
                    } else {
                        length
                    })),
                }
            }
        };
        let (start, end) = (offset(start_bound)?, end_bound.as_ref().map_or(Ok(Some(0)), offset)?);
        let is_reversed = matches!(start_bound, WindowFrameBound::Following(None))
            || matches!(end_bound, Some(WindowFrameBound::Preceding(None)))
            || start.zip(end).is_some_and(|(start, end)| start > end);
        if is_reversed {
            return Err("this frame ends before it starts".to_owned().into());
        }
        Ok(Self { is_of_rows: *units == WindowFrameUnits::Rows, start, end })
    }

    /// As one that ends at the row, if it does.
    pub fn up_to_row(self) -> Option<Frame> {
        let length = self.start.map(|start| -start);
        let frame =
            if self.is_of_rows { Frame::Rows(length.map(i64::cast_unsigned)) } else { Frame::Range(length) };
        (self.end == Some(0)).then_some(frame)
    }

    /// Whether a bound is a distance between the values that order the rows.
    pub fn is_of_values(self) -> bool {
        !self.is_of_rows && [self.start, self.end].iter().flatten().any(|&offset| offset != 0)
    }

    /// Checkpoints hold these words.
    pub fn describe(self) -> String {
        match self.up_to_row() {
            Some(Frame::Rows(rows)) => rows.map_or(" ROWS".into(), |rows| format!(" ROWS {rows}")),
            Some(Frame::Range(ms)) => ms.map_or(" RANGE".into(), |ms| format!(" RANGE {ms} ms")),
            None => format!(
                " {} {:?} TO {:?}",
                if self.is_of_rows { "ROWS" } else { "RANGE" },
                self.start,
                self.end
            ),
        }
    }
}

/// A number that rises with the order, in the steps that the frame's bounds count.
pub(super) fn place_in_order(
    key: &BoundExpr,
    Direction { descending, nulls_last }: Direction,
) -> Result<BoundExpr, String> {
    let steps = match as_decimal(&key.data_type) {
        Some((_, scale)) => in_steps(key.clone(), scale)?,
        None => cast_plain(key.clone(), &TIMESTAMP_MS)?,
    };
    Ok(BoundExpr::kernel(
        &format!("PLACE {descending} {nulls_last}"),
        &[steps],
        DataType::Int64,
        move |args| {
            let place = |steps: Option<i64>| match steps {
                None => Ok(if nulls_last { FAR } else { -FAR }),
                Some(steps) if steps.unsigned_abs() < FAR as u64 / 2 => {
                    Ok(if descending { -steps } else { steps })
                }
                Some(_) => Err(ArrowError::ComputeError("the value is too large to order a RANGE by".into())),
            };
            let steps = arrow::compute::cast(&args[0], &DataType::Int64)?;
            Ok(Arc::new(Int64Array::from(
                steps.as_primitive::<Int64Type>().iter().map(place).collect::<Result<Vec<_>, _>>()?,
            )))
        },
    ))
}
