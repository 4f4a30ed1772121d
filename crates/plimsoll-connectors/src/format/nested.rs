//! Builds a column of rows, arrays or maps from cells that hold JSON.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, NullBufferBuilder, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use plimsoll_engine::keys::maps::{entry_types, maps_of};

use super::columns::{Cell, ColumnReader, Faults};
use super::json::{Names, Objects, elements, entries};

/// A blank cell is NULL.
fn written<'a>(cell: &'a Cell) -> Option<&'a [u8]> {
    cell.as_deref().filter(|text| !text.trim_ascii().is_empty())
}

impl ColumnReader<'_> {
    /// Reads the parts of all rows as one column. Those of a row lie between two of `ends`.
    fn parts(&mut self, data_type: &DataType, all: Vec<Cell>, ends: &[i32]) -> ArrayRef {
        let mut faults = Faults::new();
        let values = ColumnReader { name: self.name, faults: &mut faults, spelling: self.spelling }
            .read(data_type, all.into_iter());
        let row_of = |index: usize| ends.partition_point(|&end| end as usize <= index) - 1;
        self.faults.extend(faults.into_iter().map(|(index, reason)| (row_of(index), reason)));
        values
    }

    pub(super) fn rows(&mut self, fields: &Fields, cells: Vec<Cell>) -> ArrayRef {
        let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
        let (mut objects, mut nulls) =
            (Objects::new(Names::all(&names), false), NullBufferBuilder::new(cells.len()));
        for (row, cell) in cells.iter().enumerate() {
            let pushed = written(cell).is_some_and(|text| {
                objects.push(text).map_err(|_| self.fault(row, text, "an object")).is_ok()
            });
            if !pushed {
                objects.push_nulls();
            }
            nulls.append(pushed);
        }
        let columns = fields.iter().zip(objects.columns).map(|(field, cells)| {
            let name = &format!("{}.{}", self.name, field.name());
            ColumnReader { name, faults: self.faults, spelling: self.spelling }
                .read(field.data_type(), cells.into_iter())
        });
        Arc::new(StructArray::new(fields.clone(), columns.collect(), nulls.finish()))
    }

    pub(super) fn arrays(&mut self, element: &FieldRef, cells: Vec<Cell>) -> ArrayRef {
        let (mut all, mut ends, mut nulls) = (Vec::new(), vec![0], NullBufferBuilder::new(cells.len()));
        for (row, cell) in cells.iter().enumerate() {
            let found = written(cell)
                .and_then(|text| elements(text).ok_or_else(|| self.fault(row, text, "an array")).ok());
            nulls.append(found.is_some());
            all.extend(found.into_iter().flatten());
            ends.push(all.len() as i32);
        }
        let values = self.parts(element.data_type(), all, &ends);
        Arc::new(ListArray::new(element.clone(), OffsetBuffer::new(ends.into()), values, nulls.finish()))
    }

    pub(super) fn maps(&mut self, data_type: &DataType, cells: Vec<Cell>) -> ArrayRef {
        let nothing = || new_null_array(data_type, cells.len());
        let Some([key_type, value_type]) = entry_types(data_type) else { return nothing() };
        let (mut keys, mut values, mut ends, mut are_maps) = (Vec::new(), Vec::new(), vec![0], Vec::new());
        for (row, cell) in cells.iter().enumerate() {
            let found = written(cell)
                .and_then(|text| entries(text).ok_or_else(|| self.fault(row, text, "an object")).ok());
            are_maps.push(found.is_some());
            for (key, value) in found.into_iter().flatten() {
                keys.push(Some(Cow::Owned(key.into_bytes())));
                values.push(value);
            }
            ends.push(keys.len() as i32);
        }
        let (keys, values) = (self.parts(key_type, keys, &ends), self.parts(value_type, values, &ends));
        for (row, ends) in ends.windows(2).enumerate() {
            if (ends[0]..ends[1]).any(|entry| keys.is_null(entry as usize)) {
                self.fault(
                    row,
                    cells[row].as_deref().unwrap_or_default(),
                    "a map whose keys are all values of its type",
                );
                are_maps[row] = false;
            }
        }
        let maps = maps_of(
            data_type,
            &OffsetBuffer::new(ends.into()),
            [&keys, &values],
            Some(NullBuffer::from(are_maps)),
        );
        maps.unwrap_or_else(|cause| {
            self.faults.extend((0..cells.len()).map(|row| (row, format!("column `{}`: {cause}", self.name))));
            nothing()
        })
    }
}
