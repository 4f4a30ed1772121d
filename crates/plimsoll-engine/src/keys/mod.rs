//! Values as bytes that sort as the values do, and the key group that a key belongs to.
//!
//! Checkpoints hold these bytes and are divided by this hash, so neither may ever change. Arrow's row
//! format does the same job, but makes no such promise.

mod blob;
mod decode;
mod joiner;
mod map_key;
pub mod maps;
mod open_table;
mod order;
mod prefetch;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Int64Array, ListArray, RecordBatch,
    StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, IntervalYearMonthType};
use arrow::error::ArrowError;
use xxhash_rust::xxh3::xxh3_64;

pub use self::blob::Blob;
pub use self::decode::decode_column;
pub(crate) use self::decode::{decode_rows, read_decimal, read_word};
pub(crate) use self::joiner::Joiner;
pub(crate) use self::map_key::{MapKey, ShortKey, fill, read_time, split_number, time_bytes};
pub(crate) use self::open_table::{OpenTable, Slot};
pub(crate) use self::order::sort_by_key;
pub(crate) use self::prefetch::{prefetch, prefetch_all};
use crate::error::Result;

/// Keyed state is checkpointed and moved in this many parts, so it is also the most replicas.
pub const KEY_GROUPS: usize = 128;

const NULL: u8 = 0;
const PRESENT: u8 = 1;
/// The tag and a 64-bit number.
pub(crate) const WORD_WIDTH: usize = 9;

pub(crate) type WordKey = [u8; WORD_WIDTH];

#[inline(always)]
pub fn hash(key: &[u8]) -> u64 {
    // A known length lets the compiler drop the hash's branches for the commonest key.
    if let Ok(word) = <&WordKey>::try_from(key) { xxh3_64(word) } else { hash_any(key) }
}

#[inline(never)]
fn hash_any(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// Uses bits that hash tables leave alone.
#[inline]
pub fn group_of(hash: u64) -> usize {
    (hash >> 32) as usize % KEY_GROUPS
}

/// Most keys are short, and two overlapping pieces compare them without a call to `memcmp`.
#[inline(always)]
pub(crate) fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        // With no address to read from, `memcmp` takes a slow path in the processor.
        0 => true,
        8..=16 => (a.first_chunk::<8>() == b.first_chunk()) & (a.last_chunk::<8>() == b.last_chunk()),
        17..=32 => (a.first_chunk::<16>() == b.first_chunk()) & (a.last_chunk::<16>() == b.last_chunk()),
        _ => a == b,
    }
}

/// For the commonest keys, a call to `memcpy` would cost more than the copy.
#[inline(always)]
pub(crate) fn append(bytes: &mut Vec<u8>, key: &[u8]) {
    match <&WordKey>::try_from(key) {
        Ok(word) => bytes.extend_from_slice(word),
        Err(_) => bytes.extend_from_slice(key),
    }
}

/// The key groups that replica `replica` of `replicas` owns.
pub(crate) fn groups_of_replica(replica: usize, replicas: usize) -> Range<usize> {
    (replica * KEY_GROUPS).div_ceil(replicas)..((replica + 1) * KEY_GROUPS).div_ceil(replicas)
}

pub(crate) fn replica_of_group(group: usize, replicas: usize) -> usize {
    group * replicas / KEY_GROUPS
}

/// How one column of a key sorts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_last: bool,
}

/// Whether keys of this type sort as its values do. Those of arrays and maps are only equal where the values are.
pub fn can_be_ordered(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| can_be_ordered(field.data_type())),
        other => !other.is_nested(),
    }
}

/// A number that sorts as the float does, with both zeros equal and NaN last.
pub(crate) fn ordered_float(value: f64) -> i64 {
    ordered_bits(if value.is_nan() { f64::NAN } else { value + 0.0 })
}

fn ordered_bits(value: f64) -> i64 {
    let bits = value.to_bits().cast_signed();
    bits ^ ((bits >> 63) & i64::MAX)
}

pub(crate) fn float_of_ordered(ordered: i64) -> f64 {
    f64::from_bits((ordered ^ ((ordered >> 63) & i64::MAX)).cast_unsigned())
}

/// Whether [`as_words`] takes this type.
pub(crate) fn fits_word(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_floating() || data_type.is_temporal()
}

/// The column as 64-bit numbers that sort as its values do.
pub(crate) fn as_words(column: &ArrayRef) -> Result<Int64Array> {
    if column.data_type().is_floating() {
        return Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().unary(ordered_float));
    }
    if let Some(months) = column.as_primitive_opt::<IntervalYearMonthType>() {
        return Ok(months.unary(i64::from));
    }
    Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

pub(crate) fn from_words(words: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        _ if data_type.is_floating() => cast(&words.unary::<_, Float64Type>(float_of_ordered), data_type)?,
        DataType::Date32 | DataType::Time32(_) | DataType::Interval(_) => {
            cast(&words.unary::<_, Int32Type>(|v| v as i32), data_type)?
        }
        _ => cast(&words, data_type)?,
    })
}

/// A column made ready for encoding.
enum Column {
    Null,
    Word(Int64Array),
    Boolean(BooleanArray),
    Decimal(Decimal128Array),
    /// With whether any value may hold a zero.
    Bytes(BinaryArray, bool),
    Row(StructArray, Vec<Column>),
    List(ListArray, Box<Column>),
}

impl Column {
    /// An exact column tells the two zeros apart.
    fn new(column: &ArrayRef, is_exact: bool) -> Result<Self> {
        Ok(match column.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean(column.as_boolean().clone()),
            DataType::Decimal128(..) => Self::Decimal(column.as_primitive::<Decimal128Type>().clone()),
            DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => {
                let values: BinaryArray = cast(column, &DataType::Binary)?.as_binary().clone();
                let [start, end] = [0, values.len()].map(|row| values.value_offsets()[row] as usize);
                let has_zero = memchr::memchr(0, &values.value_data()[start..end]).is_some();
                Self::Bytes(values, has_zero)
            }
            DataType::Struct(_) => {
                let fields = column.as_struct().columns().iter().map(|field| Self::new(field, is_exact));
                Self::Row(column.as_struct().clone(), fields.collect::<Result<_>>()?)
            }
            DataType::List(_) => {
                let lists = column.as_list::<i32>();
                Self::List(lists.clone(), Box::new(Self::new(lists.values(), is_exact)?))
            }
            DataType::Map(..) => Self::new(&(Arc::new(maps::as_lists(column.as_map())) as _), is_exact)?,
            other if other.is_floating() && is_exact => Self::Word(
                cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().unary(ordered_bits),
            ),
            other if fits_word(other) => Self::Word(as_words(column)?),
            other => return Err(ArrowError::InvalidArgumentError(format!("{other} cannot be a key")).into()),
        })
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Word(words) if words.is_valid(row) => out.extend_from_slice(&word_bytes(words.value(row))),
            Self::Boolean(values) if values.is_valid(row) => out.extend([PRESENT, values.value(row).into()]),
            Self::Decimal(values) if values.is_valid(row) => write_decimal(values.value(row), out),
            Self::Bytes(values, has_zero) if values.is_valid(row) => {
                // Two zeros end the value, so a zero inside it is followed by 0xFF.
                out.push(PRESENT);
                let value = values.value(row);
                if *has_zero && memchr::memchr(0, value).is_some() {
                    value.iter().for_each(|&byte| out.extend(&[byte, 0xFF][..1 + usize::from(byte == 0)]));
                } else {
                    out.extend_from_slice(value);
                }
                out.extend_from_slice(&[0, 0]);
            }
            _ => self.write_other(row, out),
        }
    }

    #[inline(never)]
    fn write_other(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Row(rows, fields) if rows.is_valid(row) => {
                out.push(PRESENT);
                fields.iter().for_each(|field| field.write(row, out));
            }
            Self::List(lists, elements) if lists.is_valid(row) => {
                // Each element follows its length, and a length of zero ends the list.
                out.push(PRESENT);
                for element in lists.value_offsets()[row]..lists.value_offsets()[row + 1] {
                    let start = out.len() + 4;
                    out.resize(start, 0);
                    elements.write(element as usize, out);
                    let len = (out.len() - start) as u32;
                    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
                }
                out.extend([0; 4]);
            }
            _ => out.push(NULL),
        }
    }
}

#[inline]
pub(crate) fn word_bytes(word: i64) -> [u8; WORD_WIDTH] {
    let mut bytes = [PRESENT; WORD_WIDTH];
    bytes[1..].copy_from_slice(&(word ^ i64::MIN).to_be_bytes());
    bytes
}

/// One encoded key for each row of a batch.
pub struct Keys {
    bytes: Vec<u8>,
    /// Where each key ends. Left empty when all are single words.
    ends: Vec<usize>,
}

impl Keys {
    pub fn encode(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        Self::encode_directed(columns, &[], rows)
    }

    /// Keys that sort by `directions`. They can be decoded only where those are all the default.
    pub fn encode_directed(columns: &[ArrayRef], directions: &[Direction], rows: usize) -> Result<Self> {
        Self::write(columns, directions, rows, false)
    }

    /// These columns of a batch as keys.
    pub fn of(batch: &RecordBatch, columns: &[usize]) -> Result<Self> {
        Self::encode(batch.project(columns)?.columns(), batch.num_rows())
    }

    /// Keys that sort as the batch's rows do by `order`.
    pub fn in_order(batch: &RecordBatch, order: &[(usize, Direction)]) -> Result<Self> {
        let (columns, directions): (Vec<_>, Vec<_>) =
            order.iter().map(|&(column, direction)| (batch.column(column).clone(), direction)).unzip();
        Self::encode_directed(&columns, &directions, batch.num_rows())
    }

    pub(crate) fn into_array(self, rows: usize) -> Result<BinaryArray> {
        i32::try_from(self.bytes.len()).map_err(|_| ArrowError::OffsetOverflowError(self.bytes.len()))?;
        let offsets = OffsetBuffer::from_lengths((0..rows).map(|row| self.get(row).len()));
        Ok(BinaryArray::try_new(offsets, self.bytes.into(), None)?)
    }

    /// Rows to be held and given back as they came.
    pub fn pack(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        Self::write(columns, &[], rows, true)
    }

    fn write(columns: &[ArrayRef], directions: &[Direction], rows: usize, is_exact: bool) -> Result<Self> {
        let size: usize =
            columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) + rows).sum();
        let columns =
            columns.iter().map(|column| Column::new(column, is_exact)).collect::<Result<Vec<_>>>()?;
        if let ([Column::Word(words)], []) = (&columns[..], directions)
            && words.null_count() == 0
        {
            let bytes: Vec<_> = words.values().iter().map(|&word| word_bytes(word)).collect();
            return Ok(Self { bytes: bytes.into_flattened(), ends: Vec::new() });
        }
        let mut keys = Self { bytes: Vec::with_capacity(size), ends: Vec::with_capacity(rows) };
        for row in 0..rows {
            for (index, column) in columns.iter().enumerate() {
                let start = keys.bytes.len();
                column.write(row, &mut keys.bytes);
                let Some(direction) = directions.get(index) else { continue };
                match &mut keys.bytes[start..] {
                    [tag @ NULL] if direction.nulls_last => *tag = u8::MAX,
                    [_, value @ ..] if direction.descending => {
                        value.iter_mut().for_each(|byte| *byte = !*byte)
                    }
                    _ => {}
                }
            }
            keys.ends.push(keys.bytes.len());
        }
        Ok(keys)
    }

    pub(crate) fn hashes(&self, rows: usize) -> Vec<u64> {
        (0..rows).map(|row| hash(self.get(row))).collect()
    }

    /// All the keys, if each is one number.
    pub(crate) fn as_words(&self) -> Option<&[WordKey]> {
        self.ends.is_empty().then(|| self.bytes.as_chunks().0)
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        if self.ends.is_empty() {
            return &self.bytes[row * WORD_WIDTH..][..WORD_WIDTH];
        }
        &self.bytes[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }
}

/// The encoding of a single NULL.
pub(crate) const NULL_KEY: &[u8] = &[NULL];

pub(crate) fn write_decimal(value: i128, out: &mut Vec<u8>) {
    out.push(PRESENT);
    out.extend_from_slice(&(value ^ i128::MIN).to_be_bytes());
}

/// Appends `pieces` as one field, after its length.
#[inline]
pub(crate) fn put_field(out: &mut Vec<u8>, pieces: &[&[u8]]) {
    out.extend((pieces.iter().map(|piece| piece.len()).sum::<usize>() as u32).to_le_bytes());
    pieces.iter().for_each(|piece| out.extend_from_slice(piece));
}

#[inline]
pub(crate) fn take_field<'a>(fields: &mut &'a [u8]) -> &'a [u8] {
    let Some((&len, rest)) = fields.split_first_chunk() else { return &[] };
    let field;
    (field, *fields) = rest.split_at(u32::from_le_bytes(len) as usize);
    field
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Float64Array, StringArray};
    use arrow::datatypes::Field;

    use super::*;

    fn rising_columns() -> Vec<ArrayRef> {
        let text: ArrayRef =
            Arc::new(StringArray::from(vec![None, Some(""), Some("a"), Some("a\0"), Some("ab")]));
        let fields = vec![Field::new("text", DataType::Utf8, true)];
        let nulls = vec![false, true, true, true, true];
        vec![
            Arc::new(Int64Array::from(vec![None, Some(i64::MIN), Some(-1), Some(0), Some(7)])),
            Arc::new(Float64Array::from(vec![
                None,
                Some(f64::NEG_INFINITY),
                Some(-2.5),
                Some(0.0),
                Some(1e9),
            ])),
            Arc::new(Date32Array::from(vec![None, Some(-3), Some(0), Some(1), Some(2)])),
            Arc::new(Decimal128Array::from(vec![None, Some(-9), Some(0), Some(1), Some(1 << 90)])),
            Arc::new(StructArray::new(fields.into(), vec![text.clone()], Some(nulls.into()))),
            text,
        ]
    }

    #[test]
    fn keys_sort_as_their_values_do_in_either_direction() {
        for column in rising_columns() {
            let reversed = [Direction { descending: true, nulls_last: true }];
            let up = Keys::encode(std::slice::from_ref(&column), 5).unwrap();
            let down = Keys::encode_directed(std::slice::from_ref(&column), &reversed, 5).unwrap();
            assert!((0..4).all(|row| up.get(row) < up.get(row + 1)), "{column:?}");
            assert!((0..4).all(|row| down.get(row) > down.get(row + 1)), "{column:?}");
        }
    }

    #[test]
    fn keys_decode_to_their_values() {
        let columns = rising_columns();
        let keys = Keys::encode(&columns, 5).unwrap();
        let mut rest: Vec<_> = (0..5).map(|row| keys.get(row)).collect();
        for column in columns {
            assert_eq!(&decode_column(&mut rest, column.data_type()).unwrap(), &column);
        }
    }

    #[test]
    fn packed_rows_keep_arrays_and_negative_zero() {
        let lists = [Some(vec![Some(-0.0), None]), None, Some(Vec::new()), Some(vec![Some(1.5)]), None];
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists));
        let columns = [vec![lists], rising_columns()].concat();
        let packed = Keys::pack(&columns, 5).unwrap();
        let mut rest: Vec<_> = (0..5).map(|row| packed.get(row)).collect();
        for column in columns {
            assert_eq!(&decode_column(&mut rest, column.data_type()).unwrap(), &column);
        }
    }

    #[test]
    fn replicas_own_exactly_the_groups_routed_to_them() {
        for replicas in 1..=KEY_GROUPS {
            for group in 0..KEY_GROUPS {
                assert!(groups_of_replica(replica_of_group(group, replicas), replicas).contains(&group));
            }
        }
    }
}
