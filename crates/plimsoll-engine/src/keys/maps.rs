//! `MAP` and `MULTISET` columns. Each map has its keys once and in order, so equal maps have equal bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;

use super::Keys;

/// The name of the entries tells a multiset from a map to integers.
const MULTISET_ENTRIES: &str = "counts";

fn of_entries(name: &str, key: DataType, value: DataType) -> DataType {
    let members = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new(name, DataType::Struct(members.into()), false)), false)
}

pub fn map_type(key: DataType, value: DataType) -> DataType {
    of_entries("entries", key, value)
}

pub fn multiset_type(element: DataType) -> DataType {
    of_entries(MULTISET_ENTRIES, element, DataType::Int32)
}

pub fn is_multiset(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Map(entries, _) if entries.name() == MULTISET_ENTRIES)
}

/// The types of a map's keys and values.
pub fn entry_types(data_type: &DataType) -> Option<[&DataType; 2]> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(members) = entries.data_type() else { return None };
    Some([members[0].data_type(), members[1].data_type()])
}

/// The maps whose entries lie between `offsets`. Of equal keys the last counts.
pub fn maps_of(
    data_type: &DataType,
    offsets: &OffsetBuffer<i32>,
    [keys, values]: [&ArrayRef; 2],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let mismatch = || ArrowError::InvalidArgumentError(format!("{data_type} is no map"));
    let DataType::Map(field, _) = data_type else { return Err(mismatch()) };
    let DataType::Struct(members) = field.data_type() else { return Err(mismatch()) };
    let encoded = Keys::encode(std::slice::from_ref(keys), keys.len())
        .map_err(|cause| ArrowError::ComputeError(cause.to_string()))?;
    let (mut picks, mut lengths, mut own) = (Vec::new(), Vec::new(), Vec::new());
    for (row, ends) in offsets.windows(2).enumerate() {
        own.clear();
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            own.extend((ends[0] as u32..ends[1] as u32).rev());
        }
        own.sort_by_key(|&entry| encoded.get(entry as usize));
        own.dedup_by_key(|entry| encoded.get(*entry as usize));
        lengths.push(own.len());
        picks.extend_from_slice(&own);
    }
    let picks = UInt32Array::from(picks);
    let columns = vec![take(keys, &picks, None)?, take(values, &picks, None)?];
    if columns[0].logical_null_count() > 0 {
        return Err(ArrowError::ComputeError("the key of a map cannot be NULL".into()));
    }
    let entries = StructArray::try_new(members.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(
        field.clone(),
        OffsetBuffer::from_lengths(lengths),
        entries,
        nulls,
        false,
    )?))
}

/// The same values, as lists of entries.
pub fn as_lists(maps: &MapArray) -> ListArray {
    let field = Arc::new(Field::new_list_field(maps.entries().data_type().clone(), false));
    ListArray::new(field, maps.offsets().clone(), Arc::new(maps.entries().clone()), maps.nulls().cloned())
}

/// The reverse, for entries that are in order already.
pub(crate) fn from_lists(entries: &FieldRef, lists: &ListArray) -> Result<MapArray, ArrowError> {
    let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
    MapArray::try_new(entries.clone(), offsets, lists.values().as_struct().clone(), nulls, false)
}
