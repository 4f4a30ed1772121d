//! Makes rows, arrays and maps, takes them apart, and casts them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StringArray, StructArray, UInt32Array,
    make_comparator, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, concat, interleave, nullif, take};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use plimsoll_connectors::did_you_mean;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::maps::{as_lists, entry_types, map_type, maps_of};

use super::cast::{cast, cast_plain, convert, unify};
use super::{BoundExpr, CallKind};
use crate::types::{array_of, type_name};

/// Lists whose elements are just those of their rows, so that no other row's can make a function fail.
pub(crate) fn lists_of(column: &ArrayRef) -> ListArray {
    let (field, offsets, values, nulls) =
        column.as_map_opt().map_or_else(|| column.as_list::<i32>().clone(), as_lists).into_parts();
    let [first, last] = [offsets[0], offsets[offsets.len() - 1]].map(|offset| offset as usize);
    ListArray::new(
        field,
        OffsetBuffer::from_lengths(offsets.lengths()),
        values.slice(first, last - first),
        nulls,
    )
}

/// Lists like these, of other elements.
pub(crate) fn with_elements(lists: &ListArray, elements: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned())?))
}

/// Applies `function` to each element of an array, or to each entry of a map, and gives an array.
pub(crate) fn each_element(
    array: BoundExpr,
    function: impl FnOnce(BoundExpr) -> Result<BoundExpr, String>,
) -> Result<BoundExpr, String> {
    let (DataType::List(element) | DataType::Map(element, _)) = &array.data_type else {
        return Err(format!("{} has no elements", type_name(&array.data_type)));
    };
    let result = function(BoundExpr::column(0, element.data_type().clone(), "element".into()))?;
    let (name, apply) = (format!("EACH {}", result.text), result.as_function());
    Ok(BoundExpr::kernel(&name, &[array], array_of(result.data_type), move |args| {
        let lists = lists_of(&args[0]);
        with_elements(&lists, apply(std::slice::from_ref(lists.values()), lists.values().len())?)
    }))
}

pub(crate) fn row_with(fields: Fields, values: &[BoundExpr]) -> BoundExpr {
    let data_type = DataType::Struct(fields.clone());
    let row = BoundExpr::kernel("ROW", values, data_type, move |args| {
        Ok(Arc::new(StructArray::try_new(fields.clone(), args.into(), None)?))
    });
    row.of_kind(CallKind::Total)
}

/// It is never NULL. Its fields have Flink's names.
pub(crate) fn row(values: &[BoundExpr]) -> BoundExpr {
    let field = |(index, value): (usize, &BoundExpr)| {
        Field::new(format!("EXPR${index}"), value.data_type.clone(), true)
    };
    row_with(values.iter().enumerate().map(field).collect(), values)
}

/// The values of the first row, then those of the second, and so on.
fn by_row(columns: &[ArrayRef]) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
    let picks = (0..columns[0].len()).flat_map(|row| (0..columns.len()).map(move |column| (column, row)));
    let values = interleave(&Vec::from_iter(columns.iter().map(AsRef::as_ref)), &Vec::from_iter(picks))?;
    Ok((OffsetBuffer::from_lengths(std::iter::repeat_n(columns.len(), columns[0].len())), values))
}

pub(crate) fn array(values: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
    let values = unify(values, zone)?;
    let element =
        values.first().ok_or("an array needs an element, which gives it its type")?.data_type.clone();
    Ok(BoundExpr::kernel("ARRAY", &values, array_of(element), |args| {
        let (offsets, values) = by_row(args)?;
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, offsets, values, None)?))
    }))
}

/// A map of the rows of a key and a value in an array.
pub(crate) fn map_of_entries(entries: BoundExpr, data_type: DataType) -> BoundExpr {
    BoundExpr::kernel("MAP", &[entries], data_type.clone(), move |args| {
        let lists = lists_of(&args[0]);
        let entries = lists.values().as_struct();
        maps_of(&data_type, lists.offsets(), [entries.column(0), entries.column(1)], lists.nulls().cloned())
    })
}

/// Keys and values take turns.
pub(crate) fn map(values: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
    if values.is_empty() || !values.len().is_multiple_of(2) {
        return Err("a map is written MAP[key, value, ...]".into());
    }
    let [keys, values] =
        [0, 1].map(|first| unify(values[first..].iter().step_by(2).cloned().collect(), zone));
    let (keys, values) = (keys?, values?);
    let data_type = map_type(keys[0].data_type.clone(), values[0].data_type.clone());
    let entries = keys.into_iter().zip(values).map(|(key, value)| row(&[key, value]));
    Ok(map_of_entries(array(entries.collect(), zone)?, data_type))
}

/// Each field of a row. Any other value has none.
pub(crate) fn fields(row: &BoundExpr) -> Vec<(String, BoundExpr)> {
    let DataType::Struct(fields) = &row.data_type else { return Vec::new() };
    fields
        .iter()
        .enumerate()
        .map(|(index, field)| (field.name().clone(), field_at(row, index, field)))
        .collect()
}

fn field_at(row: &BoundExpr, index: usize, field: &Field) -> BoundExpr {
    let value =
        BoundExpr::kernel(field.name(), std::slice::from_ref(row), field.data_type().clone(), move |args| {
            let rows: &StructArray = args[0].as_struct();
            if rows.null_count() == 0 || rows.column(index).data_type().is_null() {
                Ok(rows.column(index).clone())
            } else {
                nullif(rows.column(index), &arrow::compute::is_null(rows)?)
            }
        });
    value.of_kind(CallKind::Field)
}

pub(crate) fn field(row: BoundExpr, name: &str) -> Result<BoundExpr, String> {
    let DataType::Struct(fields) = &row.data_type else {
        return Err(format!("{} has no fields, so no `{name}`", type_name(&row.data_type)));
    };
    let names = fields.iter().map(|field| field.name().as_str());
    let (index, field) =
        fields.find(name).ok_or_else(|| format!("unknown field `{name}`{}", did_you_mean(name, names)))?;
    Ok(field_at(&row, index, field))
}

/// An array counts from one. A place or a key that is not there gives NULL.
pub(crate) fn element(whole: BoundExpr, index: BoundExpr, zone: Zone) -> Result<BoundExpr, String> {
    let misfit =
        || format!("{} cannot be indexed by {}", type_name(&whole.data_type), type_name(&index.data_type));
    if let Some([key, value]) = entry_types(&whole.data_type) {
        let keys = unify(vec![BoundExpr::null(key), index.clone()], zone).map_err(|_| misfit())?;
        let (data_type, wide) = (value.clone(), map_type(keys[1].data_type.clone(), value.clone()));
        let whole = if keys[1].data_type == *key { whole } else { cast(whole, &wide, zone)? };
        return Ok(BoundExpr::kernel("VALUE", &[whole, keys[1].clone()], data_type, |args| {
            let maps = args[0].as_map();
            let order = make_comparator(maps.keys(), &args[1], SortOptions::default())?;
            let places = maps.offsets().windows(2).enumerate().map(|(row, ends)| {
                (ends[0] as u32..ends[1] as u32)
                    .find(|&entry| maps.is_valid(row) && order(entry as usize, row).is_eq())
            });
            take(maps.values(), &places.collect::<UInt32Array>(), None)
        }));
    }
    if let (DataType::Struct(_), Some(Some(Some(name)))) =
        (&whole.data_type, index.constant().map(|it| it.try_as_str()))
    {
        return field(whole, name);
    }
    let place = index.constant().and_then(|place| place.to_string().parse::<usize>().ok());
    if let Some((_, field)) = place.and_then(|place| fields(&whole).into_iter().nth(place.checked_sub(1)?)) {
        return Ok(field);
    }
    let (DataType::List(element), true) = (&whole.data_type, index.data_type.is_integer()) else {
        return Err(misfit());
    };
    let data_type = element.data_type().clone();
    Ok(BoundExpr::kernel("ELEMENT", &[whole, cast_plain(index, &DataType::Int64)?], data_type, |args| {
        let lists: &ListArray = args[0].as_list();
        let places = args[1].as_primitive::<Int64Type>().iter().enumerate().map(|(row, index)| {
            let index = index.filter(|index| {
                lists.is_valid(row) && (1..=lists.value_length(row).into()).contains(index)
            })?;
            Some(lists.offsets()[row] as u32 + index as u32 - 1)
        });
        take(lists.values(), &places.collect::<UInt32Array>(), None)
    }))
}

/// Of two values of one nested type. Within them, NULL is a value like any other, and the least.
pub(super) fn compare(name: &str, op: Operator, args: &[BoundExpr]) -> BoundExpr {
    let comparison = BoundExpr::kernel(name, args, DataType::Boolean, move |args| {
        let order = make_comparator(&args[0], &args[1], SortOptions::default())?;
        let holds = |row: usize| match op {
            Operator::IsDistinctFrom => Some(order(row, row).is_ne()),
            Operator::IsNotDistinctFrom => Some(order(row, row).is_eq()),
            _ if args[0].is_null(row) || args[1].is_null(row) => None,
            Operator::Eq => Some(order(row, row).is_eq()),
            Operator::NotEq => Some(order(row, row).is_ne()),
            Operator::Lt => Some(order(row, row).is_lt()),
            Operator::LtEq => Some(order(row, row).is_le()),
            Operator::Gt => Some(order(row, row).is_gt()),
            _ => Some(order(row, row).is_ge()),
        };
        Ok(Arc::new((0..args[0].len()).map(holds).collect::<BooleanArray>()))
    });
    comparison.of_kind(CallKind::Operator(op))
}

/// `made`, but NULL where `from` is.
pub(crate) fn null_with(from: BoundExpr, made: BoundExpr) -> BoundExpr {
    let data_type = made.data_type.clone();
    BoundExpr::kernel("NULL WITH", &[from, made], data_type, |args| {
        nullif(&args[1], &arrow::compute::is_null(&args[0])?)
    })
}

/// The strings of an array within `marks`, with the middle one between them.
fn joined(strings: BoundExpr, marks: [&'static str; 3]) -> BoundExpr {
    BoundExpr::kernel(&format!("JOINED {marks:?}"), &[strings], DataType::Utf8, move |args| {
        let text = |list: ArrayRef| {
            let parts = Vec::from_iter(list.as_string::<i32>().iter().map(|part| part.unwrap_or("NULL")));
            [marks[0], &parts.join(marks[1]), marks[2]].concat()
        };
        Ok(Arc::new(args[0].as_list::<i32>().iter().map(|list| list.map(text)).collect::<StringArray>()))
    })
}

/// `TRY_CAST`: one part that cannot be cast makes the whole NULL.
fn whole_or_null(value: BoundExpr, to: &DataType, zone: Zone) -> Result<Option<BoundExpr>, String> {
    let strict =
        convert_parts(BoundExpr::column(0, value.data_type.clone(), String::new()), to, false, zone)?;
    Ok(strict.map(|strict| {
        let (apply, null) = (strict.as_function(), new_null_array(to, 1));
        BoundExpr::kernel("TRY_CAST", &[value], to.clone(), move |args| {
            apply(args, args[0].len()).or_else(|_| {
                let rows = Vec::from_iter(
                    (0..args[0].len()).map(|row| apply(&[args[0].slice(row, 1)], 1).unwrap_or(null.clone())),
                );
                concat(&Vec::from_iter(rows.iter().map(AsRef::as_ref)))
            })
        })
    }))
}

/// A cast of a nested value, part by part. There is no result if the two types have other shapes.
pub(super) fn convert_parts(
    value: BoundExpr,
    to: &DataType,
    null_on_failure: bool,
    zone: Zone,
) -> Result<Option<BoundExpr>, String> {
    if null_on_failure && value.data_type.is_nested() && to.is_nested() {
        return whole_or_null(value, to, zone);
    }
    let each_field = |row: &BoundExpr, types: Vec<&DataType>| -> Result<Vec<BoundExpr>, String> {
        fields(row)
            .into_iter()
            .zip(types)
            .map(|((_, field), to)| convert(field, to, null_on_failure, zone))
            .collect()
    };
    let as_strings =
        |row: &BoundExpr| array(each_field(row, vec![&DataType::Utf8; fields(row).len()])?, zone);
    Ok(Some(match (&value.data_type, to, entry_types(to)) {
        (DataType::Struct(from), DataType::Struct(wanted), _) if from.len() == wanted.len() => {
            let values = each_field(&value, wanted.iter().map(|field| field.data_type()).collect())?;
            null_with(value, row_with(wanted.clone(), &values))
        }
        (DataType::List(_), DataType::List(wanted), _) => {
            each_element(value, |element| convert(element, wanted.data_type(), null_on_failure, zone))?
        }
        (DataType::Map(..), _, Some(wanted)) => map_of_entries(
            each_element(value, |entry| Ok(row(&each_field(&entry, wanted.into())?)))?,
            to.clone(),
        ),
        (DataType::Struct(_), DataType::Utf8, _) => {
            null_with(value.clone(), joined(as_strings(&value)?, ["(", ", ", ")"]))
        }
        (DataType::List(_), DataType::Utf8, _) => {
            joined(each_element(value, |element| cast(element, to, zone))?, ["[", ", ", "]"])
        }
        (DataType::Map(..), DataType::Utf8, _) => joined(
            each_element(value, |entry| Ok(joined(as_strings(&entry)?, ["", "=", ""])))?,
            ["{", ", ", "}"],
        ),
        _ => return Ok(None),
    }))
}
