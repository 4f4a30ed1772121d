//! Functions that write JSON. As on Flink, an object has its keys in order.

mod document;
mod path;
pub(super) mod reading;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use plimsoll_connectors::text::{TimeStyle, quoted, renderer};

use self::document::{normal, number, parsed, string};
use super::by_row::by_row;
use super::{Call, Definition, MANY};
use crate::scalar::cast::cast_array;
use crate::scalar::nested::{self, lists_of};
use crate::scalar::operators::is_not_null;
use crate::scalar::{BoundExpr, Origin};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("JSON_STRING", 1..=1, |mut call| Ok(written(call.args.remove(0)).with_origin(Origin::Written))),
    ("JSON_ARRAY", 0..=MANY, |call| match call.args.is_empty() {
        true => Ok(BoundExpr::literal("[]".into()).with_origin(Origin::Json)),
        false => Ok(array_of_texts(rows(
            &call,
            call.args.iter().map(|value| vec![written(value.clone())]),
            "ABSENT",
        )?)),
    }),
    ("JSON_OBJECT", 0..=MANY, |call| {
        let members = (1..call.args.len())
            .step_by(2)
            .map(|index| Ok(vec![call.string(index - 1)?, written(call.args[index].clone())]));
        match members.collect::<Result<Vec<_>, String>>()? {
            members if members.is_empty() => Ok(BoundExpr::literal("{}".into()).with_origin(Origin::Json)),
            members => Ok(object_of_members(rows(&call, members.into_iter(), "NULL")?, false)),
        }
    }),
    ("JSON", 1..=1, |call| {
        let json = by_row(&call, "s", |texts, _| match parsed(texts[0]).and_then(|json| normal(json, 0)) {
            None if !texts[0].trim().is_empty() => {
                Err(format!("{} is not JSON", quoted(texts[0].as_bytes())))
            }
            json => Ok(json.map(Into::into)),
        });
        Ok(json?.with_origin(Origin::Json))
    }),
    ("JSON_QUOTE", 1..=1, |call| {
        by_row(&call, "s", |texts, _| {
            let escaped = string(texts[0]).replace('/', "\\/");
            let unit =
                |unit: u16| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
            Ok(Some(escaped.encode_utf16().map(unit).collect::<String>().into()))
        })
    }),
];

/// An array of rows whose last field is a value's JSON, less those that `ABSENT ON NULL` leaves out.
fn rows(call: &Call, rows: impl Iterator<Item = Vec<BoundExpr>>, on_null: &str) -> Result<BoundExpr, String> {
    let rows = nested::array(rows.map(|fields| nested::row(&fields)).collect(), call.zone)?;
    if call.words_of("ON NULL").unwrap_or(on_null) != "ABSENT" {
        return Ok(rows);
    }
    super::arrays::kept_where(rows, |row| {
        Ok(is_not_null(nested::fields(&row).pop().ok_or("a row has a field")?.1))
    })
}

fn json_at(texts: &StringArray, place: usize) -> &str {
    if texts.is_valid(place) { texts.value(place) } else { "null" }
}

/// The JSON of each value, or NULL.
fn texts(values: &ArrayRef) -> Result<StringArray, ArrowError> {
    let nulls = values.logical_nulls();
    let each = |json: &dyn Fn(usize) -> String| {
        (0..values.len())
            .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| json(row)))
            .collect()
    };
    Ok(match values.data_type() {
        DataType::Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(texts).collect::<Result<Vec<_>, _>>()?;
            each(&|row| {
                document::object(
                    fields
                        .iter()
                        .zip(&columns)
                        .map(|(field, column)| (field.name(), json_at(column, row)))
                        .collect(),
                )
            })
        }
        DataType::List(_) | DataType::Map(..) => {
            let lists = lists_of(values);
            let places = |row: usize| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
            let Some(entries) = values.as_map_opt().map(|_| lists.values().as_struct()) else {
                let elements = texts(lists.values())?;
                return Ok(each(&|row| document::array(places(row).map(|place| json_at(&elements, place)))));
            };
            let (keys, values) = (cast_array(entries.column(0), &DataType::Utf8)?, texts(entries.column(1))?);
            each(&|row| {
                document::object(
                    places(row)
                        .map(|place| (keys.as_string::<i32>().value(place), json_at(&values, place)))
                        .collect(),
                )
            })
        }
        data_type => {
            let render = renderer(values, TimeStyle::Iso);
            each(&|row| {
                let mut bytes = Vec::new();
                render(row, &mut bytes);
                let text = String::from_utf8_lossy(&bytes);
                match data_type {
                    DataType::Float32 | DataType::Float64 if text.ends_with(char::is_numeric) => {
                        number(&crate::scalar::cast::as_java_float(&text)).unwrap_or_default()
                    }
                    DataType::Timestamp(_, zone) if text.contains('.') => string(
                        &[
                            text.trim_end_matches(['Z', '0']).trim_end_matches('.'),
                            zone.as_ref().map_or("", |_| "Z"),
                        ]
                        .concat(),
                    ),
                    _ if (data_type.is_numeric() && !data_type.is_floating())
                        || *data_type == DataType::Boolean =>
                    {
                        text.into()
                    }
                    _ => string(&text),
                }
            })
        }
    })
}

/// A value's JSON, or NULL. What a function has written as JSON stays as it is.
pub(crate) fn written(value: BoundExpr) -> BoundExpr {
    if value.origin == Origin::Json {
        return value;
    }
    BoundExpr::kernel("JSON_STRING", &[value], DataType::Utf8, |args| Ok(Arc::new(texts(&args[0])?)))
}

/// Calls `write` with the columns of an array's rows, and the places of one array's. NULL counts as empty.
fn of_rows(
    name: &str,
    rows: BoundExpr,
    write: impl Fn(&[ArrayRef], std::ops::Range<usize>) -> Result<String, String> + Send + Sync + 'static,
) -> BoundExpr {
    let json = BoundExpr::kernel(name, &[rows], DataType::Utf8, move |args| {
        let lists = args[0].as_list::<i32>();
        let texts = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
            write(
                lists.values().as_struct().columns(),
                ends[0] as usize..ends[usize::from(lists.is_valid(row))] as usize,
            )
            .map(Some)
        });
        Ok(Arc::new(texts.collect::<Result<StringArray, _>>().map_err(ArrowError::ComputeError)?))
    });
    json.with_origin(Origin::Json)
}

/// From an array of rows that each hold a value's JSON.
pub(crate) fn array_of_texts(rows: BoundExpr) -> BoundExpr {
    of_rows("JSON_ARRAY", rows, |columns, places| {
        Ok(document::array(places.map(|place| json_at(columns[0].as_string(), place))))
    })
}

/// From an array of rows that each hold a key, and a value's JSON.
pub(crate) fn object_of_members(rows: BoundExpr, refuses_repeats: bool) -> BoundExpr {
    of_rows(if refuses_repeats { "JSON_OBJECTAGG" } else { "JSON_OBJECT" }, rows, move |columns, places| {
        let (keys, mut members) = (columns[0].as_string::<i32>(), BTreeMap::new());
        for place in places {
            let key =
                keys.is_valid(place).then(|| keys.value(place)).ok_or("a key of a JSON object is NULL")?;
            if members.insert(key, json_at(columns[1].as_string(), place)).is_some() && refuses_repeats {
                return Err(format!("the key {} is repeated", quoted(key.as_bytes())));
            }
        }
        Ok(document::object(members))
    })
}
