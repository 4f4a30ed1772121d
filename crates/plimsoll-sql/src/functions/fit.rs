//! The sizes that casts state.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type, Time32MillisecondType};
use plimsoll_engine::Zone;

use super::call;
use crate::scalar::BoundExpr;
use crate::types::{Size, fraction_digits};

/// Cuts or pads a value to the size that the type in its cast states.
pub(crate) fn fit(value: BoundExpr, size: Size) -> Result<BoundExpr, String> {
    match (size, value.data_type.clone()) {
        (Size::AtMost(len) | Size::Exactly(len), DataType::Binary) => {
            let (len, pads) = (len as usize, matches!(size, Size::Exactly(_)));
            let name = format!("{} {len} BYTES", if pads { "EXACTLY" } else { "AT MOST" });
            Ok(BoundExpr::kernel(&name, &[value], DataType::Binary, move |args| {
                let fitted = |bytes: &[u8]| {
                    let zeros = std::iter::repeat_n(0, if pads { len } else { 0 });
                    Vec::from_iter(bytes.iter().copied().chain(zeros).take(len))
                };
                Ok(Arc::new(
                    args[0].as_binary::<i32>().iter().map(|bytes| bytes.map(fitted)).collect::<BinaryArray>(),
                ))
            }))
        }
        (Size::AtMost(len), _) => call("LEFT", vec![value, BoundExpr::literal(len.into())], Zone::Utc),
        (Size::Exactly(len), _) => call(
            "RPAD",
            vec![value, BoundExpr::literal(len.into()), BoundExpr::literal(" ".into())],
            Zone::Utc,
        ),
        (Size::FractionDigits(digits), data_type @ DataType::Timestamp(unit, _))
            if digits < fraction_digits(unit) =>
        {
            let step = 10i64.pow((fraction_digits(unit) - digits) as u32);
            Ok(BoundExpr::kernel(&format!("TO {digits} DIGITS"), &[value], data_type.clone(), move |args| {
                let counts = arrow_cast(&args[0], &DataType::Int64)?;
                let floor = |count: i64| count.saturating_sub(count.rem_euclid(step));
                arrow_cast(&counts.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor), &data_type)
            }))
        }
        (Size::FractionDigits(digits @ ..3), data_type @ DataType::Time32(_)) => {
            let step = 10i32.pow(3 - digits as u32);
            Ok(BoundExpr::kernel(&format!("TO {digits} DIGITS"), &[value], data_type, move |args| {
                let times = args[0].as_primitive::<Time32MillisecondType>();
                Ok(Arc::new(times.unary::<_, Time32MillisecondType>(|ms| ms - ms % step)))
            }))
        }
        _ => Ok(value),
    }
}
