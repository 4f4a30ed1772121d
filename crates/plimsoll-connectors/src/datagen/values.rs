//! The values of one generated column, as its `fields.NAME.*` options describe them.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, StringArray, StructArray,
    TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use plimsoll_engine::keys::hash;
use plimsoll_engine::keys::maps::{entry_types, is_multiset, maps_of};

use crate::options::{OptionError, Options, did_you_mean};
use crate::table::TableSpec;

const MAX_ROW_BYTES: usize = 16 << 20;

/// What one value is made from.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub row: u64,
    pub bits: u64,
    pub time_ms: i64,
}

#[derive(Clone)]
enum Kind {
    Sequence {
        start: i64,
        end: i64,
    },
    Integers {
        min: i64,
        max: i64,
    },
    Fractions {
        min: f64,
        max: f64,
    },
    Text {
        len: usize,
        varies: bool,
    },
    Times {
        max_past_ms: i64,
    },
    Row(Vec<Values>),
    /// The elements of an array, or the keys and the values of a map.
    Collection {
        len: usize,
        parts: Vec<Values>,
    },
}

#[derive(Clone)]
pub(super) struct Values {
    kind: Kind,
    data_type: DataType,
    /// Tells this column's random numbers from those of the others.
    salt: u64,
    null_rate: f64,
}

fn mixed(bits: u64, salt: u64) -> u64 {
    hash(&(u128::from(bits) << 64 | u128::from(salt)).to_le_bytes())
}

/// From 0 up to 1.
fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

fn between(min: i64, max: i64, bits: u64) -> i64 {
    min.wrapping_add(((u128::from(bits) * (u128::from(max.abs_diff(min)) + 1)) >> 64) as i64)
}

/// Reads a table's options, and notes which were asked for.
struct Reader<'a> {
    options: &'a Options,
    known: Vec<String>,
}

impl Reader<'_> {
    fn key(&mut self, path: &str, name: &str) -> String {
        self.known.push_mut(format!("{path}.{name}")).clone()
    }

    fn value<T: FromStr>(&mut self, path: &str, name: &str) -> Result<Option<T>, OptionError> {
        let key = self.key(path, name);
        self.options
            .parsed(&key, |text| text.trim().parse().map_err(|_| format!("`{text}` is not a value of it")))
    }

    /// Two options, in order and within `whole`. Each that is left out is that end of `usual`.
    fn range<T: FromStr + PartialOrd + Copy>(
        &mut self,
        path: &str,
        names: [&str; 2],
        usual: [T; 2],
        whole: [T; 2],
    ) -> Result<[T; 2], OptionError> {
        let [low, high] = [
            self.value(path, names[0])?.unwrap_or(usual[0]),
            self.value(path, names[1])?.unwrap_or(usual[1]),
        ];
        let message =
            format!("'{path}.{}' and '{}' must be in order, and fit the column's type", names[0], names[1]);
        (whole[0] <= low && low <= high && high <= whole[1])
            .then_some([low, high])
            .ok_or_else(|| OptionError::new(&format!("{path}.{}", names[1]), message))
    }

    fn kind(&mut self, path: &str, data_type: &DataType) -> Result<Kind, OptionError> {
        let most = i64::MAX
            >> (64 - 8 * data_type.primitive_width().filter(|_| data_type.is_integer()).unwrap_or(8));
        let (kind, integers) = (self.key(path, "kind"), [!most, most]);
        if self.options.choice(&kind, &[("random", false), ("sequence", true)])? == Some(true) {
            if !data_type.is_numeric() && *data_type != DataType::Utf8 {
                return Err(OptionError::new(&kind, "a sequence is of numbers or strings"));
            }
            ["start", "end"]
                .iter()
                .try_for_each(|name| self.options.required(&format!("{path}.{name}")).map(drop))?;
            return self
                .range(path, ["start", "end"], integers, integers)
                .map(|[start, end]| Kind::Sequence { start, end });
        }
        let mut fractions = |most: f64| {
            self.range(path, ["min", "max"], [0.0, most], [-most, most])
                .map(|[min, max]| Kind::Fractions { min, max })
        };
        Ok(match data_type {
            DataType::Float32 => fractions(f32::MAX.into())?,
            DataType::Float64 => fractions(f64::MAX)?,
            &DataType::Decimal128(precision, scale) => {
                fractions(10_f64.powi(i32::from(precision) - i32::from(scale)))?
            }
            DataType::Boolean => Kind::Integers { min: 0, max: 1 },
            _ if data_type.is_integer() => self
                .range(path, ["min", "max"], integers, integers)
                .map(|[min, max]| Kind::Integers { min, max })?,
            DataType::Utf8 | DataType::Binary => Kind::Text {
                len: self.value(path, "length")?.unwrap_or(100),
                varies: self.value(path, "var-len")?.unwrap_or(false),
            },
            DataType::Struct(fields) => Kind::Row(
                fields
                    .iter()
                    .map(|field| self.values(path, field.name(), field.data_type()))
                    .collect::<Result<_, _>>()?,
            ),
            DataType::List(element) => self.collection(path, &[("element", element.data_type())])?,
            _ if let Some([key, value]) = entry_types(data_type) => match is_multiset(data_type) {
                true => self.collection(path, &[("element", key)])?,
                false => self.collection(path, &[("key", key), ("value", value)])?,
            },
            _ => {
                let key = self.key(path, "max-past");
                Kind::Times {
                    max_past_ms: self.options.duration(&key)?.map_or(0, |past| past.as_millis() as i64),
                }
            }
        })
    }

    fn collection(&mut self, path: &str, parts: &[(&str, &DataType)]) -> Result<Kind, OptionError> {
        let parts = parts
            .iter()
            .map(|(name, data_type)| self.values(path, name, data_type))
            .collect::<Result<_, _>>()?;
        Ok(Kind::Collection { len: self.value(path, "length")?.unwrap_or(3), parts })
    }

    fn values(&mut self, parent: &str, name: &str, data_type: &DataType) -> Result<Values, OptionError> {
        let path = format!("{parent}.{name}");
        let null_rate = self.value(&path, "null-rate")?.unwrap_or(0.0);
        let values = Values {
            kind: self.kind(&path, data_type)?,
            data_type: data_type.clone(),
            salt: hash(path.as_bytes()),
            null_rate,
        };
        let refusal = |name: &str, why: &str| {
            Err(OptionError::new(&format!("{path}.{name}"), format!("'{path}.{name}' {why}")))
        };
        match values.bytes() {
            _ if !(0.0..=1.0).contains(&null_rate) => refusal("null-rate", "is a share from 0 to 1"),
            ..=MAX_ROW_BYTES => Ok(values),
            _ => refusal("length", "would make a value longer than 16 MB"),
        }
    }
}

impl Values {
    pub fn of_table(table: &TableSpec) -> Result<Vec<Self>, OptionError> {
        let mut reader = Reader { options: &table.options, known: Vec::new() };
        let columns = table.columns.iter().map(|column| {
            let values = reader.values("fields", column.name(), column.data_type())?;
            Ok(Self { null_rate: if column.is_nullable() { values.null_rate } else { 0.0 }, ..values })
        });
        let columns = columns.collect::<Result<_, OptionError>>()?;
        let unknown =
            table.options.0.keys().find(|key| key.starts_with("fields.") && !reader.known.contains(key));
        unknown.map_or(Ok(columns), |key| {
            let hint = did_you_mean(key, reader.known.iter().map(String::as_str));
            Err(OptionError::new(key, format!("no column of this table takes the option '{key}'{hint}")))
        })
    }

    fn parts(&self) -> &[Self] {
        if let Kind::Row(parts) | Kind::Collection { parts, .. } = &self.kind { parts } else { &[] }
    }

    /// How many rows it has values for, if it or a part of it is a sequence.
    pub fn count(&self) -> Option<u64> {
        match self.kind {
            Kind::Sequence { start, end } => Some(end.abs_diff(start).saturating_add(1)),
            _ => self.parts().iter().filter_map(Self::count).min(),
        }
    }

    pub fn bytes(&self) -> usize {
        let parts = self.parts().iter().map(Self::bytes).sum::<usize>();
        match self.kind {
            Kind::Text { len, .. } => len.saturating_add(4),
            Kind::Collection { len, .. } => parts.saturating_mul(len),
            _ => parts.max(8),
        }
    }

    pub fn column(&self, draws: &[Draw]) -> Result<ArrayRef, ArrowError> {
        let draws =
            Vec::from_iter(draws.iter().map(|draw| Draw { bits: mixed(draw.bits, self.salt), ..*draw }));
        let integers =
            |value: &dyn Fn(&Draw) -> i64| Arc::new(Int64Array::from_iter_values(draws.iter().map(value)));
        let parts_of = |draws: &[Draw]| {
            self.parts().iter().map(|part| part.column(draws)).collect::<Result<Vec<_>, _>>()
        };
        let values: ArrayRef = match (&self.kind, &self.data_type) {
            (&Kind::Sequence { start, .. }, _) => integers(&|draw| start.wrapping_add_unsigned(draw.row)),
            (&Kind::Integers { min, max }, _) => integers(&|draw| between(min, max, draw.bits)),
            (&Kind::Fractions { min, max }, data_type) => {
                // A decimal is cut, since rounding could carry it past its precision.
                let unit = if let &DataType::Decimal128(_, scale) = data_type {
                    10_f64.powi(-i32::from(scale))
                } else {
                    0.0
                };
                let value = |share: f64| min * (1.0 - share) + (max - unit / 2.0).max(min) * share;
                Arc::new(Float64Array::from_iter_values(draws.iter().map(|draw| value(fraction(draw.bits)))))
            }
            (&Kind::Text { len, varies }, _) => {
                Arc::new(StringArray::from_iter_values(draws.iter().map(|draw| {
                    let len =
                        if varies && len > 0 { between(1, len as i64, draw.bits) as usize } else { len };
                    let mut text = hex::encode(Vec::from_iter(
                        (0..len.div_ceil(16)).flat_map(|word| mixed(draw.bits, word as u64).to_le_bytes()),
                    ));
                    text.truncate(len);
                    text
                })))
            }
            (&Kind::Times { max_past_ms }, _) => Arc::new(TimestampMillisecondArray::from_iter_values(
                draws.iter().map(|draw| draw.time_ms - between(0, max_past_ms, draw.bits)),
            )),
            (Kind::Row(_), DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new(fields.clone(), parts_of(&draws)?, None)?)
            }
            (Kind::Row(_), other) => {
                return Err(ArrowError::InvalidArgumentError(format!("{other} is no row")));
            }
            (&Kind::Collection { len, .. }, data_type) => {
                let each = draws.iter().flat_map(|draw| {
                    (0..len as u64).map(|place| Draw { bits: mixed(draw.bits, place), ..*draw })
                });
                let (parts, offsets) =
                    (parts_of(&Vec::from_iter(each))?, OffsetBuffer::from_repeated_length(len, draws.len()));
                let ones = || cast(&Int64Array::from_value(1, parts[0].len()), &DataType::Int32);
                match data_type {
                    DataType::List(element) => {
                        Arc::new(ListArray::try_new(element.clone(), offsets, parts[0].clone(), None)?)
                    }
                    _ => maps_of(
                        data_type,
                        &offsets,
                        [&parts[0], &parts.get(1).cloned().map_or_else(ones, Ok)?],
                        None,
                    )?,
                }
            }
        };
        let are_null = BooleanArray::from_iter(
            draws.iter().map(|draw| fraction(mixed(draw.bits, u64::MAX)) < self.null_rate),
        );
        nullif(&cast(&values, &self.data_type)?, &are_null)
    }
}
