//! Functions of arrays. Within one, NULL is a value like any other.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StringArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use plimsoll_engine::keys::{Direction, Keys, can_be_ordered};

use super::{Call, Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast, cast_plain, unify};
use crate::scalar::nested::{self, each_element, lists_of};
use crate::scalar::operators::{binary_plain, is_not_null, only_if};
use crate::types::{array_of, type_name};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("CARDINALITY", 1..=1, |call| {
        match call.checked(0, "an array or a map", |data_type| {
            matches!(data_type, DataType::List(_) | DataType::Map(..))
        })? {
            nothing if nothing.data_type.is_null() => Ok(BoundExpr::null(&DataType::Int32)),
            array => Ok(cardinality(array)),
        }
    }),
    ("ELEMENT", 1..=1, |call| {
        let only = picked(&call, "a", false, |row| match row.of(0) {
            places if places.len() > 1 => Err("ELEMENT takes an array of one element at most".into()),
            places => Ok(places.collect()),
        });
        first(only?)
    }),
    ("ARRAY_CONTAINS", 2..=2, |call| {
        binary_plain(position(&call)?, Operator::Gt, BoundExpr::literal(0.into()))
    }),
    ("ARRAY_POSITION", 2..=2, |call| Ok(only_if(is_not_null(call.args[1].clone()), position(&call)?))),
    ("ARRAY_APPEND", 2..=2, |call| picked(&call, "ae", false, |row| Ok(row.all().collect()))),
    ("ARRAY_PREPEND", 2..=2, |call| {
        picked(&call, "ae", false, |row| Ok(row.of(1).chain(row.of(0)).collect()))
    }),
    ("ARRAY_REMOVE", 2..=2, |call| picked(&call, "ae", true, |row| Ok(row.of_first(false).collect()))),
    ("ARRAY_DISTINCT", 1..=1, |call| picked(&call, "a", true, |row| Ok(row.distinct(row.all())))),
    ("ARRAY_REVERSE", 1..=1, |call| picked(&call, "a", false, |row| Ok(row.of(0).rev().collect()))),
    ("ARRAY_CONCAT", 1..=MANY, |call| {
        picked(&call, &"a".repeat(call.args.len()), false, |row| Ok(row.all().collect()))
    }),
    ("ARRAY_UNION", 2..=2, |call| picked(&call, "aa", true, |row| Ok(row.distinct(row.all())))),
    ("ARRAY_EXCEPT", 2..=2, |call| picked(&call, "aa", true, |row| Ok(row.distinct(row.of_first(false))))),
    ("ARRAY_INTERSECT", 2..=2, |call| picked(&call, "aa", true, |row| Ok(row.distinct(row.of_first(true))))),
    ("ARRAY_SLICE", 2..=3, |call| {
        picked(&call, "aii", false, |row| {
            let len = row.of(0).len() as i64;
            let place = |number: &i64| if *number < 0 { number + len + 1 } else { *number };
            let (from, to) = (place(&row.numbers[0]).max(1), row.numbers.get(1).map_or(len, place));
            Ok(row.of(0).take(if to == 0 { 1 } else { to.max(0) as usize }).skip(from as usize - 1).collect())
        })
    }),
    ("ARRAY_SORT", 1..=3, |call| {
        picked(&ordered(call)?, "abb", true, |row| {
            let ascends = row.numbers.first() != Some(&0);
            let (nulls_first, mut places) =
                (row.numbers.get(1).map_or(ascends, |&flag| flag != 0), Vec::from_iter(row.all()));
            places.sort_by(
                |&a, &b| if ascends { row.key(a).cmp(row.key(b)) } else { row.key(b).cmp(row.key(a)) },
            );
            places.sort_by_key(|&place| row.elements.is_null(place) != nulls_first);
            Ok(places)
        })
    }),
    ("ARRAY_MAX", 1..=1, |call| {
        first(picked(&ordered(call)?, "a", true, |row| {
            Ok(Vec::from_iter(row.present().max_by_key(|&place| row.key(place))))
        })?)
    }),
    ("ARRAY_MIN", 1..=1, |call| {
        first(picked(&ordered(call)?, "a", true, |row| {
            Ok(Vec::from_iter(row.present().min_by_key(|&place| row.key(place))))
        })?)
    }),
    ("ARRAY_JOIN", 2..=3, |call| {
        let texts = cast(call.array(0)?, &array_of(DataType::Utf8), call.zone);
        let args = [texts].into_iter().chain((1..call.args.len()).map(|index| call.string(index)));
        Ok(BoundExpr::kernel(call.name, &args.collect::<Result<Vec<_>, _>>()?, DataType::Utf8, |args| {
            let joined = |row: usize| {
                args.iter().all(|arg| arg.is_valid(row)).then(|| {
                    let (texts, string) = (args[0].as_list::<i32>().value(row), |arg: usize| {
                        Some(args.get(arg)?.as_string::<i32>().value(row))
                    });
                    Vec::from_iter(texts.as_string::<i32>().iter().filter_map(|text| text.or(string(2))))
                        .join(string(1).unwrap_or_default())
                })
            };
            Ok(Arc::new((0..args[0].len()).map(joined).collect::<StringArray>()))
        }))
    }),
];

impl Call {
    pub(super) fn array(&self, index: usize) -> Result<BoundExpr, String> {
        let array = self.checked(index, "an array", |data_type| matches!(data_type, DataType::List(_)))?;
        Ok(if array.data_type.is_null() { BoundExpr::null(&array_of(DataType::Null)) } else { array })
    }
}

pub(super) fn element_type(array: &BoundExpr) -> DataType {
    if let DataType::List(element) = &array.data_type { element.data_type().clone() } else { DataType::Null }
}

fn ordered(call: Call) -> Result<Call, String> {
    match element_type(&call.array(0)?) {
        element if can_be_ordered(&element) => Ok(call),
        element => Err(format!("values of {} cannot be ordered", type_name(&element))),
    }
}

fn first(array: BoundExpr) -> Result<BoundExpr, String> {
    nested::element(array, BoundExpr::literal(1.into()), Default::default())
}

fn cardinality(array: BoundExpr) -> BoundExpr {
    BoundExpr::kernel("CARDINALITY", &[array], DataType::Int32, |args| {
        let lists = lists_of(&args[0]);
        Ok(Arc::new(Int32Array::new(
            lists.offsets().lengths().map(|len| len as i32).collect(),
            lists.nulls().cloned(),
        )))
    })
}

/// It is the length of the array up to the element.
fn position(call: &Call) -> Result<BoundExpr, String> {
    let start = picked(&Call { name: "ARRAY UP TO", ..call.clone() }, "ae", true, |row| {
        let found = row.of(0).find(|&place| row.key(place) == row.key(row.of(1).start));
        Ok(found.map_or(Vec::new(), |found| (row.of(0).start..=found).collect()))
    });
    start.map(cardinality)
}

/// One row's arguments. Those that are arrays or elements are places among all the batch's `elements`.
struct Row<'a> {
    elements: &'a ArrayRef,
    keys: Option<&'a Keys>,
    places: Vec<Range<usize>>,
    numbers: Vec<i64>,
}

impl Row<'_> {
    fn of(&self, arg: usize) -> Range<usize> {
        self.places[arg].clone()
    }

    fn all(&self) -> impl Iterator<Item = usize> {
        self.places.iter().cloned().flatten()
    }

    fn present(&self) -> impl Iterator<Item = usize> {
        self.all().filter(|&place| self.elements.is_valid(place))
    }

    /// Bytes that compare as the element does.
    fn key(&self, place: usize) -> &[u8] {
        self.keys.map_or(&[], |keys| keys.get(place))
    }

    /// The elements of the first argument that the second has, or lacks.
    fn of_first(&self, are_shared: bool) -> impl Iterator<Item = usize> {
        let others = HashSet::<&[u8]>::from_iter(self.of(1).map(|place| self.key(place)));
        self.of(0).filter(move |&place| others.contains(self.key(place)) == are_shared)
    }

    fn distinct(&self, places: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut seen = HashSet::new();
        places.filter(|&place| seen.insert(self.key(place))).collect()
    }
}

/// For each row, an array of the elements at these places, or NULL.
fn lists_at(
    elements: &ArrayRef,
    rows: impl Iterator<Item = Result<Option<Vec<usize>>, String>>,
) -> Result<ArrayRef, ArrowError> {
    let rows = rows.collect::<Result<Vec<_>, _>>().map_err(ArrowError::ComputeError)?;
    let places = UInt32Array::from_iter_values(rows.iter().flatten().flatten().map(|&place| place as u32));
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
    let (field, nulls) = (
        Field::new_list_field(elements.data_type().clone(), true),
        NullBuffer::from_iter(rows.iter().map(Option::is_some)),
    );
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, take(elements, &places, None)?, Some(nulls))?))
}

fn places_in(lists: &ListArray, row: usize) -> Option<Range<usize>> {
    lists.is_valid(row).then(|| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
}

/// An array of the elements that `pick` chooses. `shape` has `a` for an array, `e` for an element, and then `i` for
/// an integer and `b` for a boolean. The result is NULL if any but an element is.
fn picked(
    call: &Call,
    shape: &str,
    compares: bool,
    pick: fn(&Row) -> Result<Vec<usize>, String>,
) -> Result<BoundExpr, String> {
    let kinds = Vec::from_iter(shape.chars().take(call.args.len()));
    let arrays = kinds.iter().filter(|kind| matches!(kind, 'a' | 'e')).count();
    let sample = |index: usize| {
        Ok(if kinds[index] == 'e' {
            call.args[index].clone()
        } else {
            BoundExpr::null(&element_type(&call.array(index)?))
        })
    };
    let element =
        unify((0..arrays).map(sample).collect::<Result<_, String>>()?, call.zone)?.swap_remove(0).data_type;
    let args = kinds.iter().enumerate().map(|(index, kind)| match kind {
        'a' => cast(call.array(index)?, &array_of(element.clone()), call.zone),
        'e' => nested::array(vec![cast(call.args[index].clone(), &element, call.zone)?], call.zone),
        'b' => cast_plain(
            call.checked(index, "a boolean", |data_type| *data_type == DataType::Boolean)?,
            &DataType::Int64,
        ),
        _ => call.integer(index),
    });
    Ok(BoundExpr::kernel(
        &format!("{} OF", call.name),
        &args.collect::<Result<Vec<_>, _>>()?,
        array_of(element),
        move |args| {
            let lists = Vec::from_iter(args[..arrays].iter().map(lists_of));
            let elements = concat(&Vec::from_iter(lists.iter().map(|lists| lists.values().as_ref())))?;
            let keys = compares.then(|| {
                Keys::encode_directed(
                    std::slice::from_ref(&elements),
                    &[Direction::default()],
                    elements.len(),
                )
            });
            let keys = keys.transpose().map_err(|cause| ArrowError::ComputeError(cause.to_string()))?;
            let row_at = |row: usize| {
                let mut start = 0;
                let places = lists.iter().map(|lists| {
                    let own = places_in(lists, row).map(|own| start + own.start..start + own.end);
                    start += lists.values().len();
                    own
                });
                let numbers = args[arrays..]
                    .iter()
                    .map(|arg| arg.is_valid(row).then(|| arg.as_primitive::<Int64Type>().value(row)));
                Some(Row {
                    elements: &elements,
                    keys: keys.as_ref(),
                    places: places.collect::<Option<_>>()?,
                    numbers: numbers.collect::<Option<_>>()?,
                })
            };
            lists_at(&elements, (0..args[0].len()).map(|row| row_at(row).as_ref().map(pick).transpose()))
        },
    ))
}

/// The elements of an array's arrays.
pub(crate) fn flattened(arrays: BoundExpr) -> BoundExpr {
    let data_type = element_type(&arrays);
    BoundExpr::kernel("FLATTENED", &[arrays], data_type, |args| {
        let outer = lists_of(&args[0]);
        let inner = outer.values().as_list::<i32>();
        let places = |row| {
            Ok(places_in(&outer, row)
                .map(|lists| lists.filter_map(|list| places_in(inner, list)).flatten().collect()))
        };
        lists_at(inner.values(), (0..outer.len()).map(places))
    })
}

pub(crate) fn kept_where(
    array: BoundExpr,
    condition: impl FnOnce(BoundExpr) -> Result<BoundExpr, String>,
) -> Result<BoundExpr, String> {
    let (data_type, flags) = (array.data_type.clone(), each_element(array.clone(), condition)?);
    Ok(BoundExpr::kernel("KEPT WHERE", &[array, flags], data_type, |args| {
        let [lists, flags] = [0, 1].map(|arg| lists_of(&args[arg]));
        let flags = flags.values().as_boolean();
        let places = |row| {
            Ok(places_in(&lists, row)
                .map(|places| places.filter(|&place| flags.is_valid(place) && flags.value(place)).collect()))
        };
        lists_at(lists.values(), (0..lists.len()).map(places))
    }))
}

/// An array as long as `like`, of one element again and again.
pub(crate) fn filled(like: BoundExpr, element: BoundExpr) -> BoundExpr {
    let data_type = array_of(element.data_type.clone());
    BoundExpr::kernel("FILLED", &[like, element], data_type, |args| {
        let lists = args[0].as_list::<i32>();
        lists_at(
            &args[1],
            (0..lists.len()).map(|row| Ok(places_in(lists, row).map(|places| vec![row; places.len()]))),
        )
    })
}
