//! Single values and rows, to and from Arrow.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMillisecondArray,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type, TimeUnit, TimestampMillisecondType};
use arrow::util::display::array_value_to_string;

use super::UserError;
use crate::error::Result;

/// One value of a row. Decimals, dates, times of day and nested values are given as text.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A NULL of any type.
    Null,
    /// A `BOOLEAN`.
    Boolean(bool),
    /// An integer of any width.
    Int(i64),
    /// A `FLOAT` or a `DOUBLE`.
    Float(f64),
    /// A `STRING`, or the text of a type that has no variant.
    String(String),
    /// Milliseconds since 1970. Any finer digits of a column are dropped.
    Timestamp(i64),
}

impl Value {
    fn unexpected<T>(&self, expected: &str) -> Result<T, UserError> {
        Err(format!("expected {expected}, found {self:?}").into())
    }

    /// The integer, or an error if this is anything else, NULL too.
    pub fn as_int(&self) -> Result<i64, UserError> {
        if let Self::Int(value) = *self { Ok(value) } else { self.unexpected("an integer") }
    }

    /// The number, be it a float or an integer.
    pub fn as_float(&self) -> Result<f64, UserError> {
        match *self {
            Self::Float(value) => Ok(value),
            Self::Int(value) => Ok(value as f64),
            _ => self.unexpected("a number"),
        }
    }

    /// The boolean, or an error if this is anything else.
    pub fn as_bool(&self) -> Result<bool, UserError> {
        if let Self::Boolean(value) = *self { Ok(value) } else { self.unexpected("a boolean") }
    }

    /// The text, or an error if this is anything else.
    pub fn as_str(&self) -> Result<&str, UserError> {
        if let Self::String(value) = self { Ok(value) } else { self.unexpected("a string") }
    }

    /// Milliseconds since 1970, or an error if this is not a timestamp.
    pub fn as_timestamp_ms(&self) -> Result<i64, UserError> {
        if let Self::Timestamp(ms) = *self { Ok(ms) } else { self.unexpected("a timestamp") }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Boolean, i32 => Int, i64 => Int, f64 => Float, String => String, &str => String);

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

fn values_of(column: &ArrayRef) -> Result<Vec<Value>> {
    Ok(match column.data_type() {
        DataType::Boolean => column.as_boolean().iter().map(Value::from).collect(),
        DataType::Utf8 => column.as_string::<i32>().iter().map(Value::from).collect(),
        DataType::Timestamp(_, zone) => {
            let times = cast(column, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?;
            times
                .as_primitive::<TimestampMillisecondType>()
                .iter()
                .map(|ms| ms.map_or(Value::Null, Value::Timestamp))
                .collect()
        }
        other if other.is_integer() => {
            cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(Value::from).collect()
        }
        other if other.is_floating() => {
            cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().iter().map(Value::from).collect()
        }
        _ => {
            let text = |row: usize| {
                Ok(column.is_valid(row).then(|| array_value_to_string(column, row)).transpose()?.into())
            };
            (0..column.len()).map(text).collect::<Result<_>>()?
        }
    })
}

/// A column of `data_type`, or why these values do not make one.
pub fn column_of(values: &[Value], data_type: &DataType) -> Result<ArrayRef, String> {
    fn build<'a, T, A: Array + FromIterator<Option<T>> + 'static>(
        values: &'a [Value],
        read: impl Fn(&'a Value) -> Result<T, UserError>,
    ) -> Result<ArrayRef, UserError> {
        let present = values.iter().map(|value| (*value != Value::Null).then(|| read(value)).transpose());
        Ok(Arc::new(present.collect::<Result<A, _>>()?))
    }
    let plain = match data_type {
        DataType::Boolean => build::<_, BooleanArray>(values, Value::as_bool),
        DataType::Timestamp(..) => build::<_, TimestampMillisecondArray>(values, Value::as_timestamp_ms),
        _ if data_type.is_integer() => build::<_, Int64Array>(values, Value::as_int),
        _ if data_type.is_floating() => build::<_, Float64Array>(values, Value::as_float),
        _ => build::<_, StringArray>(values, Value::as_str),
    };
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&plain.map_err(|why| why.to_string())?, data_type, &strictly)
        .map_err(|why| why.to_string())
}

/// The values of some columns, row after row.
pub struct RowBuffer {
    values: Vec<Value>,
    width: usize,
}

impl RowBuffer {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let (width, rows) = (columns.len(), columns.first().map_or(0, |column| column.len()));
        let mut values = vec![Value::Null; width * rows];
        for (index, column) in columns.iter().enumerate() {
            values
                .iter_mut()
                .skip(index)
                .step_by(width)
                .zip(values_of(column)?)
                .for_each(|(slot, value)| *slot = value);
        }
        Ok(Self { values, width })
    }

    pub fn values(&self, row: usize) -> &[Value] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn row<'a>(&'a self, row: usize, fields: &'a Fields, time_ms: Option<i64>) -> Row<'a> {
        Row { fields, values: self.values(row), time_ms }
    }
}

/// One row, with the names of its columns.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    fields: &'a Fields,
    values: &'a [Value],
    time_ms: Option<i64>,
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.fields.iter().map(|field| field.name()).zip(self.values)).finish()
    }
}

impl<'a> Row<'a> {
    /// The value of the column `name`, or an error if there is no such column.
    pub fn get(&self, name: &str) -> Result<&'a Value, UserError> {
        let (index, _) = self.fields.find(name).ok_or_else(|| format!("there is no column `{name}`"))?;
        Ok(&self.values[index])
    }

    /// In the order of the columns.
    pub fn values(&self) -> &'a [Value] {
        self.values
    }

    /// The event time of an operator's input, if that has one.
    pub fn time_ms(&self) -> Option<i64> {
        self.time_ms
    }
}
