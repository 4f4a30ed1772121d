//! From encoded values back to columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Int64Array, ListArray, NullArray,
    NullBufferBuilder, RecordBatch, StringArray, StructArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use super::{PRESENT, WORD_WIDTH, fits_word, from_words, prefetch};
use crate::batch::batch_of;
use crate::error::{Error, Result};

/// The room that a column of strings needs is guessed from this many.
const SAMPLED_ROWS: usize = 16;
const PREFETCHED_ROWS: usize = 16;

/// The value of one encoded word, or of a decimal, that is not NULL.
pub(crate) fn read_word(mut key: &[u8]) -> i64 {
    key.split_off_first();
    front(&mut key).map_or(0, |bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
}

pub(crate) fn read_decimal(mut key: &[u8]) -> i128 {
    key.split_off_first();
    front(&mut key).map_or(0, |bytes| i128::from_be_bytes(bytes) ^ i128::MIN)
}

/// Rows whose encoded values are those of the columns of `schema`.
pub(crate) fn decode_rows(mut rows: Vec<&[u8]>, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| decode_column(&mut rows, field.data_type()));
    batch_of(schema.clone(), columns.collect::<Result<_>>()?, rows.len())
}

/// Reads one column of `data_type` from the front of each key, and moves the keys past it.
pub fn decode_column(keys: &mut [&[u8]], data_type: &DataType) -> Result<ArrayRef> {
    if matches!(data_type, DataType::Utf8 | DataType::Binary) {
        return decode_bytes(keys, data_type);
    }
    if let DataType::FixedSizeBinary(_) = data_type {
        return Ok(arrow::compute::cast(&decode_bytes(keys, &DataType::Binary)?, data_type)?);
    }
    if fits_word(data_type) {
        return from_words(decode_words(keys), data_type);
    }
    if let DataType::Map(entries, _) = data_type {
        let lists = decode_column(keys, &DataType::List(entries.clone()))?;
        return Ok(Arc::new(super::maps::from_lists(entries, lists.as_list())?));
    }
    let present: Vec<bool> = keys.iter_mut().map(|key| key.split_off_first() == Some(&PRESENT)).collect();
    let values = keys.iter_mut().zip(&present).map(|(key, &present)| present.then_some(key));
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(present.len())),
        DataType::Boolean => Arc::new(values.map(|key| Some(front(key?)? != [0])).collect::<BooleanArray>()),
        DataType::Decimal128(..) => {
            let decimals = values.map(|key| Some(i128::from_be_bytes(front(key?)?) ^ i128::MIN));
            Arc::new(decimals.collect::<Decimal128Array>().with_data_type(data_type.clone()))
        }
        DataType::Struct(fields) => {
            let mut inner: Vec<&[u8]> = values.flatten().map(|key| *key).collect();
            let mut next = 0..;
            let spread: UInt32Array = present.iter().map(|&is| is.then(|| next.next()).flatten()).collect();
            let columns = fields.iter().map(|field| {
                Ok(arrow::compute::take(&decode_column(&mut inner, field.data_type())?, &spread, None)?)
            });
            let columns = columns.collect::<Result<Vec<_>, Error>>()?;
            let advanced = keys.iter_mut().zip(&present).filter(|(_, present)| **present);
            advanced.zip(inner).for_each(|((key, _), rest)| *key = rest);
            Arc::new(StructArray::try_new(fields.clone(), columns, Some(present.into()))?)
        }
        DataType::List(field) => {
            let (mut elements, mut lengths) = (Vec::new(), Vec::new());
            for mut key in values {
                let before = elements.len();
                elements.extend(std::iter::from_fn(|| {
                    let len = u32::from_be_bytes(front(key.as_mut()?)?);
                    key.as_mut()?.split_off(..len as usize).filter(|_| len > 0)
                }));
                lengths.push(elements.len() - before);
            }
            let elements = decode_column(&mut elements, field.data_type())?;
            Arc::new(ListArray::try_new(
                field.clone(),
                OffsetBuffer::from_lengths(lengths),
                elements,
                Some(present.into()),
            )?)
        }
        other => return Err(ArrowError::InvalidArgumentError(format!("{other} cannot be a key")).into()),
    })
}

fn decode_words(keys: &mut [&[u8]]) -> Int64Array {
    let mut nulls = NullBufferBuilder::new(keys.len());
    let words = (0..keys.len()).map(|row| {
        prefetch(keys.get(row + PREFETCHED_ROWS).and_then(|key| key.first()));
        let key = &mut keys[row];
        if let Some((&[PRESENT, ref word @ ..], rest)) = key.split_first_chunk::<WORD_WIDTH>() {
            *key = rest;
            return i64::from_be_bytes(*word) ^ i64::MIN;
        }
        key.split_off_first();
        nulls.append_n_non_nulls(row - nulls.len());
        nulls.append_null();
        0
    });
    let words: Vec<i64> = words.collect();
    nulls.append_n_non_nulls(words.len() - nulls.len());
    Int64Array::new(words.into(), nulls.finish())
}

fn decode_bytes(keys: &mut [&[u8]], data_type: &DataType) -> Result<ArrayRef> {
    let (rows, mut nulls) = (keys.len(), NullBufferBuilder::new(keys.len()));
    let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(rows + 1));
    ends.push(0);
    for row in 0..rows {
        prefetch(keys.get(row + PREFETCHED_ROWS).and_then(|key| key.first()));
        let key = &mut keys[row];
        if row == SAMPLED_ROWS {
            _ = bytes.try_reserve(bytes.len() * rows / SAMPLED_ROWS * 9 / 8);
        }
        nulls.append(key.split_off_first() == Some(&PRESENT) && take_bytes(key, &mut bytes).is_some());
        ends.push(bytes.len() as i32);
    }
    i32::try_from(bytes.len()).map_err(|_| ArrowError::OffsetOverflowError(bytes.len()))?;
    let (ends, bytes, nulls) = (OffsetBuffer::new(ends.into()), bytes.into(), nulls.finish());
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_new(ends, bytes, nulls)?),
        _ => Arc::new(BinaryArray::try_new(ends, bytes, nulls)?),
    })
}

fn front<const N: usize>(key: &mut &[u8]) -> Option<[u8; N]> {
    key.split_off(..N)?.try_into().ok()
}

#[inline]
fn take_bytes(key: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    loop {
        out.extend_from_slice(key.split_off(..first_zero(key)?)?);
        if front(key)? == [0, 0] {
            return Some(());
        }
        out.push(0);
    }
}

/// For a short string, a call to `memchr` costs more than the search.
#[inline]
fn first_zero(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    let Some(&start) = bytes.first_chunk() else { return memchr::memchr(0, bytes) };
    let start = u128::from_le_bytes(start);
    match start.wrapping_sub(ONES) & !start & ONES << 7 {
        0 => Some(16 + memchr::memchr(0, &bytes[16..])?),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}
