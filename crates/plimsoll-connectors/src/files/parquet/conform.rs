//! Gives a stored column the type that its table declares, and the values that its text would give.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StructArray, new_null_array};
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{DataType, Date32Type, Fields, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveDate, Utc};
use plimsoll_engine::Zone;
use plimsoll_engine::keys::maps::entry_types;

use crate::format::{ColumnReader, Faults, places_of_name};
use crate::text::{Mark, Moment, Spelling, TimeStyle, quoted, renderer};

pub(super) fn place_in(stored: &Fields, name: &str) -> Option<usize> {
    places_of_name(name, &stored.iter().map(|field| field.name().clone()).collect::<Vec<_>>())
        .first()
        .copied()
}

/// Whether values that are stored so can be read as `declared` at all.
pub(super) fn may_conform(stored: &DataType, declared: &DataType) -> bool {
    match (stored, declared) {
        (DataType::Struct(stored), DataType::Struct(declared)) => declared.iter().all(|field| {
            place_in(stored, field.name())
                .is_none_or(|place| may_conform(stored[place].data_type(), field.data_type()))
        }),
        (DataType::List(stored), DataType::List(declared)) => {
            may_conform(stored.data_type(), declared.data_type())
        }
        _ if let (Some(stored), Some(declared)) = (entry_types(stored), entry_types(declared)) => {
            stored.into_iter().zip(declared).all(|(stored, declared)| may_conform(stored, declared))
        }
        (DataType::Null | DataType::Utf8, _)
        | (_, DataType::Utf8)
        | (DataType::Map(..), DataType::Struct(_))
        | (DataType::Struct(_), DataType::Map(..)) => true,
        _ => !stored.is_nested() && !declared.is_nested(),
    }
}

/// A value that does not fit becomes NULL, and a fault.
pub(super) fn conform(
    column: &ArrayRef,
    declared: &DataType,
    name: &str,
    spelling: &Spelling,
    faults: &mut Faults,
) -> Result<ArrayRef, ArrowError> {
    Ok(match (column.data_type(), declared) {
        (DataType::Timestamp(unit, zone), DataType::Timestamp(declared_unit, _)) => {
            let zone = if zone.is_some() { Zone::Utc } else { spelling.zone };
            let result = cast(&times(column, *unit, zone, *declared_unit)?, declared)?;
            checked(column, result, name, "is beyond the times that its declared type holds", faults)
        }
        (DataType::Date32, DataType::Date32) => {
            let in_calendar = |days| NaiveDate::from_epoch_days(days).map(|_| days);
            let result = column.as_primitive::<Date32Type>().unary_opt::<_, Date32Type>(in_calendar);
            checked(column, Arc::new(result), name, "is beyond the calendar", faults)
        }
        (stored, _) if stored == declared && !stored.is_nested() => column.clone(),
        (DataType::Null, _) => new_null_array(declared, column.len()),
        (DataType::Struct(stored), DataType::Struct(fields)) => {
            let mut inner = Faults::new();
            let members = fields.iter().map(|field| match place_in(stored, field.name()) {
                Some(place) => conform(
                    column.as_struct().column(place),
                    field.data_type(),
                    &format!("{name}.{}", field.name()),
                    spelling,
                    &mut inner,
                ),
                None => Ok(new_null_array(field.data_type(), column.len())),
            });
            let members = members.collect::<Result<_, _>>()?;
            // A member that cannot be NULL holds a filler where its row is.
            faults.extend(inner.into_iter().filter(|&(row, _)| column.is_valid(row)));
            Arc::new(StructArray::try_new(fields.clone(), members, column.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (lists, mut inner) = (column.as_list::<i32>(), Faults::new());
            let values = conform(lists.values(), element.data_type(), name, spelling, &mut inner)?;
            // A slice of lists still holds the elements of the others.
            let row_of =
                |index: usize| lists.offsets().partition_point(|&end| end as usize <= index).checked_sub(1);
            faults.extend(
                inner
                    .into_iter()
                    .filter_map(|(index, why)| Some((row_of(index).filter(|&row| row < lists.len())?, why))),
            );
            Arc::new(ListArray::try_new(
                element.clone(),
                lists.offsets().clone(),
                values,
                lists.nulls().cloned(),
            )?)
        }
        (DataType::FixedSizeBinary(_) | DataType::Utf8, DataType::Binary) => cast(column, declared)?,
        // Older writers store strings so.
        (DataType::Binary | DataType::FixedSizeBinary(_), _) => {
            let bytes = cast(column, &DataType::Binary)?;
            // Bytes of a fixed length are often a number, whose small values are valid UTF-8.
            let is_text =
                |text: &&str| *column.data_type() == DataType::Binary || !text.contains(char::is_control);
            let texts =
                bytes.as_binary::<i32>().iter().map(|bytes| str::from_utf8(bytes?).ok().filter(is_text));
            let texts = Arc::new(texts.collect::<StringArray>());
            let texts =
                checked(&bytes, texts, name, "is the base64 of bytes that are not UTF-8 text", faults);
            conform(&texts, declared, name, spelling, faults)?
        }
        (stored, _) if is_cast(stored, declared) => {
            checked(column, cast(column, declared)?, name, "does not fit its declared type", faults)
        }
        // Anything else is read as its text would be, so `1.5` is no INT and a number may be a time.
        (stored, _) => {
            let mut spelling = spelling.clone();
            if stored.is_numeric() {
                spelling.habits.decimal_mark = Some(Mark::Point);
            }
            let (render, nulls) = (renderer(column, TimeStyle::Iso), column.logical_nulls());
            let cells = (0..column.len()).map(|row| {
                let mut text = Vec::new();
                nulls
                    .as_ref()
                    .is_none_or(|nulls| nulls.is_valid(row))
                    .then(|| render(row, &mut text))
                    .map(|()| text.into())
            });
            ColumnReader { name, faults, spelling: Some(&spelling) }
                .read(declared, cells.collect::<Vec<_>>().into_iter())
        }
    })
}

/// Whether Arrow's cast gives what the text would. From a float to a decimal it scales the binary value,
/// and the other way it rounds twice.
fn is_cast(stored: &DataType, declared: &DataType) -> bool {
    let is_exact = match (stored, declared) {
        (DataType::Float64, DataType::Float32) | (DataType::Decimal128(..), DataType::Decimal128(..)) => true,
        _ => stored.is_integer() && declared.is_numeric(),
    };
    is_exact && can_cast_types(stored, declared)
}

/// As counts of `declared_unit` in UTC, and NULL where there is none. `zone` is that of the stored times.
fn times(
    column: &ArrayRef,
    unit: TimeUnit,
    zone: Zone,
    declared_unit: TimeUnit,
) -> Result<ArrayRef, ArrowError> {
    let per_ms: i64 = match unit {
        TimeUnit::Nanosecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        _ => 1,
    };
    // The greatest count, and its negative, stand for infinity.
    let [first, last] = [DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC]
        .map(|end| end.timestamp_millis().saturating_mul(per_ms).clamp(1 - i64::MAX, i64::MAX - 1));
    let (calendar, column) = (first..=last, cast(column, &DataType::Int64)?);
    let counts = column.as_primitive::<Int64Type>();
    if unit == declared_unit
        && zone == Zone::Utc
        && counts.values().iter().all(|count| calendar.contains(count))
    {
        return Ok(column);
    }
    Ok(Arc::new(counts.unary_opt::<_, Int64Type>(|count| {
        let wall_ms = calendar.contains(&count).then(|| count.div_euclid(per_ms))?;
        let ms = if zone == Zone::Utc { wall_ms } else { zone.instant_ms(wall_ms) };
        Moment { ms, nanos: (count.rem_euclid(per_ms) * (1_000_000 / per_ms)) as u32 }.in_unit(declared_unit)
    })))
}

/// Each value of `column` that is NULL in `result` is a fault.
fn checked(column: &ArrayRef, result: ArrayRef, name: &str, why: &str, faults: &mut Faults) -> ArrayRef {
    if result.null_count() > column.null_count() {
        let render = renderer(column, TimeStyle::Iso);
        faults.extend((0..column.len()).filter(|&row| result.is_null(row) && column.is_valid(row)).map(
            |row| {
                let mut text = Vec::new();
                render(row, &mut text);
                (row, format!("column `{name}`: {} {why}", quoted(&text)))
            },
        ));
    }
    result
}
