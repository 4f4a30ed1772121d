//! The types that the library would read wrongly, or as bare bytes. They are read as bytes, and spelled here.
//!
//! It gives an INT96 as nanoseconds, which wrap outside 1678 to 2261, and drops the months of an interval.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use chrono::{NaiveDate, NaiveTime, TimeDelta};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// The Julian day of 1 January 1970.
const JULIAN_1970: i32 = 2_440_588;

/// A column that holds no others, at any depth.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaf {
    Ordinary,
    Enum,
    Uuid,
    Interval,
    Int96 { is_instant: bool },
}

/// In the order of the file's schema.
pub(super) struct Leaves(Vec<Leaf>);

impl Leaves {
    pub fn of(file: &FileMetaData) -> Self {
        let leaf = |(index, column): (usize, &parquet::schema::types::ColumnDescPtr)| match (
            column.physical_type(),
            column.type_length(),
            column.converted_type(),
        ) {
            (Physical::INT96, ..) => Leaf::Int96 { is_instant: holds_instants(file, index) },
            (Physical::BYTE_ARRAY, _, ConvertedType::ENUM) => Leaf::Enum,
            (Physical::FIXED_LEN_BYTE_ARRAY, 12, ConvertedType::INTERVAL) => Leaf::Interval,
            (Physical::FIXED_LEN_BYTE_ARRAY, 16, _)
                if column.logical_type_ref() == Some(&LogicalType::Uuid) =>
            {
                Leaf::Uuid
            }
            _ => Leaf::Ordinary,
        };
        Self(file.schema_descr().columns().iter().enumerate().map(leaf).collect())
    }

    pub fn within(&self, projection: &ProjectionMask) -> Self {
        let included = self.0.iter().enumerate().filter(|&(index, _)| projection.leaf_included(index));
        Self(included.map(|(_, &leaf)| leaf).collect())
    }

    /// The types that a table would declare.
    pub fn columns(&self, stored: &SchemaDescriptor) -> Result<Fields> {
        let schema = self.retyped(stored, |leaf| match leaf {
            Leaf::Int96 { is_instant } => {
                (Physical::INT64, Some(LogicalType::timestamp(is_instant, TimeUnit::MICROS)))
            }
            _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        })?;
        Ok(parquet_to_arrow_schema(&schema, None)?.fields)
    }

    /// The schema under which the library gives what [`Self::spell`] takes.
    pub fn for_reading(&self, stored: &SchemaDescriptor) -> Result<SchemaDescriptor> {
        self.retyped(stored, |leaf| match leaf {
            Leaf::Enum => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            // Pages hold an INT96 just as they hold any twelve bytes.
            _ => (Physical::FIXED_LEN_BYTE_ARRAY, None),
        })
    }

    fn retyped(&self, stored: &SchemaDescriptor, type_of: TypeOf) -> Result<SchemaDescriptor> {
        Ok(SchemaDescriptor::new(retype(&stored.root_schema_ptr(), &mut self.0.iter().copied(), type_of)?))
    }

    pub fn spell(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        if self.0.iter().all(|&leaf| leaf == Leaf::Ordinary) {
            return Ok(batch);
        }
        Ok(spell_members(&batch.into(), &mut self.0.iter().copied())?.into())
    }
}

/// An INT96 does not say. Spark's are always in UTC, and a writer for Arrow notes the zone.
fn holds_instants(file: &FileMetaData, leaf: usize) -> bool {
    let notes = file.key_value_metadata();
    let mut is_zoned = notes.into_iter().flatten().any(|note| note.key.starts_with("org.apache.spark."));
    if let Ok(noted) = parquet_to_arrow_schema(file.schema_descr(), notes) {
        noted.fields.filter_leaves(|index, field| {
            is_zoned |= index == leaf && matches!(field.data_type(), DataType::Timestamp(_, Some(_)));
            true
        });
    }
    is_zoned
}

type TypeOf = fn(Leaf) -> (Physical, Option<LogicalType>);

fn retype(node: &TypePtr, leaves: &mut dyn Iterator<Item = Leaf>, type_of: TypeOf) -> Result<TypePtr> {
    if let Type::GroupType { basic_info, fields } = node.as_ref() {
        let fields = fields.iter().map(|field| retype(field, leaves, type_of)).collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }));
    }
    let Some(leaf) = leaves.next().filter(|&leaf| leaf != Leaf::Ordinary) else { return Ok(node.clone()) };
    let (physical, logical) = type_of(leaf);
    let builder = Type::primitive_type_builder(node.name(), physical)
        .with_logical_type(logical)
        .with_repetition(node.get_basic_info().repetition())
        .with_length(if leaf == Leaf::Uuid { 16 } else { 12 });
    builder.build().map(Arc::new)
}

fn holding(field: &FieldRef, values: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone()))
}

fn spell_members(
    rows: &StructArray,
    leaves: &mut dyn Iterator<Item = Leaf>,
) -> Result<StructArray, ArrowError> {
    let members = rows.columns().iter().map(|member| spell(member, leaves)).collect::<Result<Vec<_>, _>>()?;
    let fields = rows.fields().iter().zip(&members).map(|(field, member)| holding(field, member));
    StructArray::try_new(fields.collect(), members, rows.nulls().cloned())
}

fn spell(column: &ArrayRef, leaves: &mut dyn Iterator<Item = Leaf>) -> Result<ArrayRef, ArrowError> {
    fn texts<const N: usize>(column: &ArrayRef, text: impl Fn(&[u8; N]) -> String) -> ArrayRef {
        let values = column.as_fixed_size_binary().iter();
        Arc::new(values.map(|bytes| bytes?.first_chunk().map(&text)).collect::<StringArray>())
    }
    let nulls = column.nulls().cloned();
    Ok(match column.data_type() {
        DataType::Struct(_) => Arc::new(spell_members(column.as_struct(), leaves)?),
        DataType::List(element) => {
            let lists = column.as_list::<i32>();
            let values = spell(lists.values(), leaves)?;
            Arc::new(ListArray::try_new(holding(element, &values), lists.offsets().clone(), values, nulls)?)
        }
        DataType::Map(entry, is_sorted) => {
            let (offsets, entries) =
                (column.as_map().offsets(), spell_members(column.as_map().entries(), leaves)?);
            Arc::new(MapArray::try_new(
                holding(entry, &entries),
                offsets.clone(),
                entries,
                nulls,
                *is_sorted,
            )?)
        }
        _ => match leaves.next() {
            Some(Leaf::Uuid) => texts(column, uuid),
            Some(Leaf::Interval) => texts(column, interval),
            Some(Leaf::Int96 { is_instant }) => texts(column, |bytes| int96(bytes, is_instant)),
            _ => column.clone(),
        },
    })
}

fn uuid(bytes: &[u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(*bytes));
    [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
    text
}

/// Text holds both its range and its nanoseconds, which no count of 64 bits does.
fn int96(&[ref nanos @ .., d0, d1, d2, d3]: &[u8; 12], is_instant: bool) -> String {
    let (nanos, day) = (i64::from_le_bytes(*nanos), i32::from_le_bytes([d0, d1, d2, d3]));
    let time = NaiveDate::from_epoch_days(day.saturating_sub(JULIAN_1970))
        .and_then(|date| date.and_time(NaiveTime::MIN).checked_add_signed(TimeDelta::nanoseconds(nanos)));
    match time {
        Some(time) => format!("{time:?}{}", if is_instant { "Z" } else { "" }),
        None => format!("Julian day {day}"),
    }
}

/// As DuckDB spells it: `1 year 2 months 3 days 04:05:06.789`.
fn interval(bytes: &[u8; 12]) -> String {
    let [months, days, ms] = [0, 1, 2].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    let counts = [(months / 12, "year"), (months % 12, "month"), (days, "day")];
    let counted =
        |(count, unit)| (count > 0).then(|| format!("{count} {unit}{}", if count == 1 { "" } else { "s" }));
    let mut parts: Vec<String> = counts.into_iter().filter_map(counted).collect();
    if ms > 0 || parts.is_empty() {
        let clock =
            format!("{:02}:{:02}:{:02}.{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000);
        parts.push(clock.trim_end_matches('0').trim_end_matches('.').into());
    }
    parts.join(" ")
}
