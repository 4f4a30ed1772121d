//! Functions that say something about a value of any type.

use arrow::datatypes::DataType;

use super::by_row::values_by_row;
use super::{Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_plain;
use crate::scalar::operators::is_not_null;
use crate::types::type_name;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("TYPEOF", 1..=2, |call| {
        let is_in_full = call.args.get(1).and_then(BoundExpr::constant) == Some(&true.into());
        let name = type_name(&call.args[0].data_type)
            .replace("STRING", if is_in_full { "VARCHAR(2147483647)" } else { "STRING" });
        Ok(BoundExpr::literal(name.into()))
    }),
    ("HASH_CODE", 1..=1, |mut call| match call.args[0].data_type {
        DataType::Boolean => {
            (call.name, call.args[0]) =
                ("HASH_CODE OF TRUTH", cast_plain(call.args[0].clone(), &DataType::Int64)?);
            values_by_row(&call, "i", |_, numbers| Ok(Some(if numbers[0] == 0 { 1237 } else { 1231 })))
        }
        DataType::Int64 => {
            values_by_row(&call, "i", |_, numbers| Ok(Some((numbers[0] ^ (numbers[0] >> 32)) as i32)))
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 => {
            cast_plain(call.args.remove(0), &DataType::Int32)
        }
        _ => values_by_row(&call, "s", |texts, _| {
            Ok(Some(
                texts[0]
                    .encode_utf16()
                    .fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
                    .wrapping_abs(),
            ))
        }),
    }),
    ("IS_ALPHA", 1..=1, |call| is(call, |_| false, |text| text.chars().all(char::is_alphabetic))),
    ("IS_DIGIT", 1..=1, |call| is(call, DataType::is_integer, |text| text.chars().all(char::is_numeric))),
    ("IS_DECIMAL", 1..=1, |call| {
        is(call, DataType::is_numeric, |text| {
            let number = text.trim().trim_start_matches(['+', '-']);
            let digits = text.trim().strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text.trim());
            let is_double = digits.contains(char::is_numeric) && digits.parse::<f64>().is_ok();
            is_double || matches!(number, "NaN" | "Infinity") || text.chars().all(char::is_numeric)
        })
    }),
    ("CURRENT_DATABASE", 0..=0, |_| Ok(BoundExpr::literal("default_database".into()))),
];

/// It is never NULL. A value that is no string is judged by its type.
fn is(call: Call, of_type: fn(&DataType) -> bool, of_text: fn(&str) -> bool) -> Result<BoundExpr, String> {
    let no = BoundExpr::literal(false.into());
    match &call.args[0].data_type {
        DataType::Utf8 => call.other(
            "COALESCE",
            [
                values_by_row(&call, "s", move |texts, _| {
                    Ok(Some(!texts[0].is_empty() && of_text(texts[0])))
                })?,
                no,
            ],
        ),
        other => Ok(if of_type(other) { is_not_null(call.args[0].clone()) } else { no }),
    }
}
