//! Flink's types as Arrow's, and the rules for mixing them.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use plimsoll_engine::keys::maps::{entry_types, is_multiset, map_type};

pub(crate) const TIMESTAMP_MS: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);
/// Days down to milliseconds.
pub(crate) const DAY_INTERVAL: DataType = DataType::Duration(TimeUnit::Millisecond);
pub(crate) const MONTH_INTERVAL: DataType = DataType::Interval(IntervalUnit::YearMonth);
pub(crate) const NOISE_BYTES: usize = 16;
pub(crate) const NOISE: DataType = DataType::FixedSizeBinary(NOISE_BYTES as i32);
pub(crate) const MAX_PRECISION: i32 = 38;

/// `TIMESTAMP_LTZ`, an instant.
pub(crate) fn instant(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("+00:00".into()))
}

pub(crate) fn array_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub(crate) fn is_interval(data_type: &DataType) -> bool {
    [DAY_INTERVAL, MONTH_INTERVAL].contains(data_type)
}

pub(crate) fn fraction_digits(unit: TimeUnit) -> usize {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// As SQL spells it. Checkpoints hold these names.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "NULL".into(),
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        DataType::Utf8 => "STRING".into(),
        DataType::Date32 => "DATE".into(),
        DataType::Time32(_) => "TIME".into(),
        DataType::Timestamp(unit, None) => format!("TIMESTAMP({})", fraction_digits(*unit)),
        DataType::Timestamp(unit, Some(_)) => format!("TIMESTAMP_LTZ({})", fraction_digits(*unit)),
        DataType::Duration(_) => "INTERVAL DAY TO SECOND".into(),
        DataType::Interval(_) => "INTERVAL YEAR TO MONTH".into(),
        DataType::List(element) => format!("ARRAY<{}>", type_name(element.data_type())),
        DataType::Binary => "BYTES".into(),
        _ if let Some([key, value]) = entry_types(data_type) => match is_multiset(data_type) {
            true => format!("MULTISET<{}>", type_name(key)),
            false => format!("MAP<{}, {}>", type_name(key), type_name(value)),
        },
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), type_name(field.data_type())))
                .collect();
            format!("ROW<{}>", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// The precision and scale of an exact number.
pub(crate) fn as_decimal(data_type: &DataType) -> Option<(i32, i32)> {
    match *data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((precision.into(), scale.into())),
        _ => None,
    }
}

/// A decimal that is too wide gives up fraction digits, down to six.
pub(crate) fn decimal(precision: i32, scale: i32) -> DataType {
    let scale = scale.min((MAX_PRECISION - (precision - scale)).max(6));
    DataType::Decimal128(precision.clamp(1, MAX_PRECISION) as u8, scale as i8)
}

/// The narrowest type that holds values of both.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Date32, Float32, Float64, Null, Timestamp};
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_integer() && b.is_integer() => {
            if a.primitive_width() > b.primitive_width() { a } else { b }.clone()
        }
        (Float32, other) | (other, Float32) if other.is_integer() => Float32,
        (Float32 | Float64, other) | (other, Float32 | Float64) if other.is_numeric() => Float64,
        (Timestamp(a_unit, a_zone), Timestamp(b_unit, b_zone)) => {
            Timestamp(*a_unit.max(b_unit), a_zone.clone().or(b_zone.clone()))
        }
        (timestamp @ Timestamp(..), Date32) | (Date32, timestamp @ Timestamp(..)) => timestamp.clone(),
        (DataType::List(a), DataType::List(b)) => array_of(common_type(a.data_type(), b.data_type())?),
        (DataType::Struct(a), DataType::Struct(b)) if a.len() == b.len() => {
            let fields = a
                .iter()
                .zip(b)
                .map(|(a, b)| Some(Field::new(a.name(), common_type(a.data_type(), b.data_type())?, true)));
            DataType::Struct(fields.collect::<Option<_>>()?)
        }
        _ if let (Some(a), Some(b)) = (entry_types(a), entry_types(b)) => {
            map_type(common_type(a[0], b[0])?, common_type(a[1], b[1])?)
        }
        _ => {
            let ((a_precision, a_scale), (b_precision, b_scale)) = (as_decimal(a)?, as_decimal(b)?);
            let scale = a_scale.max(b_scale);
            decimal((a_precision - a_scale).max(b_precision - b_scale) + scale, scale)
        }
    })
}

/// What a type says of its values beyond how they are stored.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Any,
    /// In characters, or for a binary type in bytes.
    Exactly(i64),
    AtMost(i64),
    FractionDigits(usize),
}
