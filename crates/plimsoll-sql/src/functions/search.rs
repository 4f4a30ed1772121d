//! Finds one string in another. Places count characters, from one.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion_functions::{string, unicode};

use super::by_row::values_by_row;
use super::strings::of_strings;
use super::{Call, Definition};
use crate::scalar::BoundExpr;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("INSTR", 2..=4, |call| match call.args.len() {
        2 => of_strings(&call, unicode::strpos(), DataType::Int32),
        _ => values_by_row(&call, "ssii", |texts, numbers| {
            occurrence(texts[0], texts[1], numbers[0], *numbers.get(1).unwrap_or(&1)).map(Some)
        }),
    }),
    ("LOCATE, POSITION", 2..=3, |call| match call.args.len() {
        2 => Ok(BoundExpr::library(
            call.name,
            unicode::strpos(),
            &[call.string(1)?, call.string(0)?],
            DataType::Int32,
        )),
        _ => values_by_row(&call, "ssi", |texts, numbers| {
            occurrence(texts[1], texts[0], numbers[0].max(1), 1).map(Some)
        }),
    }),
    ("STARTSWITH", 2..=2, |call| match call.args[0].data_type {
        DataType::Binary => of_bytes(&call, <[u8]>::starts_with),
        _ => of_strings(&call, string::starts_with(), DataType::Boolean),
    }),
    ("ENDSWITH", 2..=2, |call| match call.args[0].data_type {
        DataType::Binary => of_bytes(&call, <[u8]>::ends_with),
        _ => of_strings(&call, string::ends_with(), DataType::Boolean),
    }),
];

fn of_bytes(call: &Call, test: fn(&[u8], &[u8]) -> bool) -> Result<BoundExpr, String> {
    Ok(BoundExpr::kernel(call.name, &call.all(Call::bytes)?, DataType::Boolean, move |args| {
        Ok(Arc::new(BooleanArray::from_binary(args[0].as_binary::<i32>(), args[1].as_binary::<i32>(), test)))
    }))
}

/// The place of the `nth` from the place `from` on; or if that is negative, backwards from so far before the end.
fn occurrence(text: &str, part: &str, from: i64, nth: i64) -> Result<i32, String> {
    let skipped = usize::try_from(nth.saturating_sub(1)).map_err(|_| "the occurrence must be above 0")?;
    let (len, part_len) = (text.chars().count() as i64, part.chars().count() as i64);
    let mut places = text
        .char_indices()
        .zip(1..)
        .filter(|((at, _), _)| text[*at..].starts_with(part))
        .map(|(_, place)| place);
    Ok(match from {
        0 => None,
        _ if part.is_empty() => Some(if from > 0 { 1 } else { len + 1 }),
        1.. => places.filter(|&place| place >= from).nth(skipped),
        _ => Vec::from_iter(places.by_ref().take_while(|place| place + part_len - 2 <= len + from))
            .into_iter()
            .nth_back(skipped),
    }
    .unwrap_or(0) as i32)
}
