//! Functions of maps and rows.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use plimsoll_engine::keys::maps::{map_type, maps_of};

use super::by_row::values_by_row;
use super::patterns::Pattern;
use super::{Call, Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::cast::unify;
use crate::scalar::nested::{self, each_element, fields, lists_of};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("MAP", 2..=MANY, |call| nested::map(call.args, call.zone)),
    ("MAP_KEYS", 1..=1, |call| each_element(call.map(0)?, |entry| Ok(fields(&entry).swap_remove(0).1))),
    ("MAP_VALUES", 1..=1, |call| each_element(call.map(0)?, |entry| Ok(fields(&entry).swap_remove(1).1))),
    ("MAP_ENTRIES", 1..=1, |call| each_element(call.map(0)?, |entry| Ok(named_row(fields(&entry))))),
    ("MAP_UNION", 1..=MANY, |call| {
        let maps = unify(call.all(Call::map)?, call.zone)?;
        let entries =
            maps.iter().map(|map| call.other("MAP_ENTRIES", [map.clone()])).collect::<Result<Vec<_>, _>>()?;
        Ok(nested::map_of_entries(call.other("ARRAY_CONCAT", entries)?, maps[0].data_type.clone()))
    }),
    ("MAP_FROM_ARRAYS", 2..=2, |call| Ok(of_arrays([call.array(0)?, call.array(1)?]))),
    ("STR_TO_MAP", 1..=3, |call| {
        call.with_any(&[(1, ",".into()), (2, "=".into())], |call| {
            Ok(of_arrays([pairs(&call, "KEYS IN")?, pairs(&call, "VALUES IN")?]))
        })
    }),
    ("ROW", 1..=MANY, |call| Ok(nested::row(&call.args))),
    ("OBJECT_OF", 3..=MANY, |call| Ok(named_row(members(&call)?))),
    ("OBJECT_UPDATE", 3..=MANY, |call| {
        let (row, new) = (&call.args[0], members(&call)?);
        new.iter().try_for_each(|(name, _)| nested::field(row.clone(), name).map(drop))?;
        let updated = fields(row)
            .into_iter()
            .map(|old| new.iter().find(|(name, _)| *name == old.0).cloned().unwrap_or(old));
        Ok(nested::null_with(row.clone(), named_row(updated.collect())))
    }),
];

impl Call {
    fn map(&self, index: usize) -> Result<BoundExpr, String> {
        self.checked(index, "a map", |data_type| matches!(data_type, DataType::Map(..)))
    }
}

/// The names and values that take turns after the first argument.
fn members(call: &Call) -> Result<Vec<(String, BoundExpr)>, String> {
    let member = |index: usize| {
        Ok((
            call.constant_string(index, "")?,
            call.args.get(index + 1).ok_or("each name needs a value")?.clone(),
        ))
    };
    (1..call.args.len()).step_by(2).map(member).collect()
}

fn named_row(members: Vec<(String, BoundExpr)>) -> BoundExpr {
    let fields =
        members.iter().map(|(name, value)| Field::new(name, value.data_type.clone(), true)).collect();
    nested::row_with(fields, &Vec::from_iter(members.into_iter().map(|(_, value)| value)))
}

fn of_arrays(arrays: [BoundExpr; 2]) -> BoundExpr {
    let [key, value] = arrays.each_ref().map(super::arrays::element_type);
    let data_type = map_type(key, value);
    BoundExpr::kernel("MAP_FROM_ARRAYS", &arrays, data_type.clone(), move |args| {
        let absent =
            arrow::compute::or(&arrow::compute::is_null(&args[0])?, &arrow::compute::is_null(&args[1])?)?;
        let emptied = |lists: &ArrayRef| {
            let rows = (0..lists.len()).map(|row| (!absent.value(row)).then_some(row as u32));
            arrow::compute::take(lists, &rows.collect::<arrow::array::UInt32Array>(), None)
                .map(|lists| lists_of(&lists))
        };
        let (keys, values) = (emptied(&args[0])?, emptied(&args[1])?);
        if keys.offsets() != values.offsets() {
            return Err(ArrowError::ComputeError("there are not as many keys as values".into()));
        }
        maps_of(&data_type, keys.offsets(), [keys.values(), values.values()], keys.nulls().cloned())
    })
}

/// The keys or the values of the pairs in a text.
fn pairs(call: &Call, name: &'static str) -> Result<BoundExpr, String> {
    let (between, within) =
        (Pattern::new(&call.constant_string(1, ",")?)?, Pattern::new(&call.constant_string(2, "=")?)?);
    values_by_row(&Call { name, ..call.clone() }, "sss", move |texts, _| {
        let mut pairs = between.split(texts[0])?;
        pairs.truncate(pairs.iter().rposition(|pair| !pair.is_empty()).map_or(0, |last| last + 1));
        let part = |pair: &str| {
            let (key, value) =
                within.split_once(pair)?.map_or((pair, None), |(key, value)| (key, Some(value)));
            Ok(if name == "KEYS IN" { Some(key) } else { value }.map(String::from))
        };
        pairs.into_iter().map(part).collect::<Result<Vec<_>, String>>().map(Some)
    })
}
