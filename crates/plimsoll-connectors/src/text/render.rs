//! Writes the values of a column as text.

use std::cell::RefCell;
use std::io::Write;

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{Datelike, NaiveDate};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeStyle {
    /// `2020-01-01T10:00:00.250`
    Iso,
    /// `2020-01-01 10:00:00.25`, as Flink's formats write it.
    Sql,
}

/// Appends the value at a row, which must not be NULL.
pub type Renderer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Strings are written bare, bytes in base64, and rows, arrays and maps as JSON.
pub fn renderer(column: &dyn Array, style: TimeStyle) -> Renderer<'_> {
    match column.data_type() {
        DataType::Utf8 => {
            let strings = column.as_string::<i32>();
            Box::new(|row, out| out.extend_from_slice(strings.value(row).as_bytes()))
        }
        DataType::Binary => {
            let values = column.as_binary::<i32>();
            Box::new(|row, out| out.extend(BASE64_STANDARD.encode(values.value(row)).bytes()))
        }
        DataType::Int8 => integers::<Int8Type>(column),
        DataType::Int16 => integers::<Int16Type>(column),
        DataType::Int32 => integers::<Int32Type>(column),
        DataType::Int64 => integers::<Int64Type>(column),
        DataType::Float32 => floats::<Float32Type>(column),
        DataType::Float64 => floats::<Float64Type>(column),
        DataType::Decimal128(..) => {
            let decimals = column.as_primitive::<Decimal128Type>();
            Box::new(|row, out| out.extend_from_slice(decimals.value_as_string(row).as_bytes()))
        }
        DataType::Date32 => {
            let days = column.as_primitive::<Date32Type>();
            Box::new(|row, out| write_date(days.value(row).into(), out))
        }
        DataType::Timestamp(unit, zone) => {
            let values = match unit {
                TimeUnit::Nanosecond => column.as_primitive::<TimestampNanosecondType>().values(),
                TimeUnit::Microsecond => column.as_primitive::<TimestampMicrosecondType>().values(),
                _ => column.as_primitive::<TimestampMillisecondType>().values(),
            };
            // A divisor that is a constant needs no division.
            let split: fn(i64) -> (i64, u32) = match unit {
                TimeUnit::Nanosecond => split_second::<1_000_000_000>,
                TimeUnit::Microsecond => split_second::<1_000_000>,
                _ => split_second::<1000>,
            };
            let last_second = RefCell::new((None, Vec::new()));
            Box::new(move |row, out| {
                if values[row].unsigned_abs() == i64::MAX as u64 {
                    return write_infinity(values[row], out);
                }
                let ((second, nanos), (last, text)) = (split(values[row]), &mut *last_second.borrow_mut());
                if last.replace(second) != Some(second) {
                    text.clear();
                    write_second(second, style, text);
                }
                out.extend_from_slice(text);
                write_fraction(nanos, style, out);
                out.extend(zone.is_some().then_some(b'Z'));
            })
        }
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
            crate::format::json_renderer(column, style)
        }
        _ => {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::new());
            Box::new(move |row, out| {
                formatter.iter().for_each(|formatter| _ = write!(out, "{}", formatter.value(row)))
            })
        }
    }
}

fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(column: &dyn Array) -> Renderer<'_> {
    let values = column.as_primitive::<T>().values();
    Box::new(|row, out| out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()))
}

fn floats<T: ArrowPrimitiveType<Native: ryu::Float>>(column: &dyn Array) -> Renderer<'_> {
    let values = column.as_primitive::<T>().values();
    Box::new(|row, out| {
        out.extend_from_slice(match ryu::Buffer::new().format(values[row]) {
            "inf" => b"Infinity",
            "-inf" => b"-Infinity",
            digits => digits.as_bytes(),
        });
    })
}

fn digits<const N: usize>(mut value: u32) -> [u8; N] {
    let mut text = [b'0'; N];
    for digit in text.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    text
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
        Some(date) if (0..10_000).contains(&date.year()) => {
            let ([y0, y1, y2, y3], [m0, m1], [d0, d1]) =
                (digits(date.year() as u32), digits(date.month()), digits(date.day()));
            out.extend_from_slice(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
        }
        Some(date) => _ = write!(out, "{date}"),
        None if days.abs() == i64::from(i32::MAX) => write_infinity(days, out),
        None => _ = write!(out, "day {days}"),
    }
}

/// DuckDB stores it as the greatest count of days or of a time's unit.
#[cold]
fn write_infinity(sign: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(if sign < 0 { b"-infinity" } else { b"infinity" });
}

/// Whole seconds, and nanoseconds.
fn split_second<const PER_SECOND: i64>(count: i64) -> (i64, u32) {
    (count.div_euclid(PER_SECOND), (count.rem_euclid(PER_SECOND) * (1_000_000_000 / PER_SECOND)) as u32)
}

fn write_second(seconds: i64, style: TimeStyle, out: &mut Vec<u8>) {
    write_date(seconds.div_euclid(86_400), out);
    let of_day = seconds.rem_euclid(86_400) as u32;
    let ([h0, h1], [m0, m1], [s0, s1]) =
        (digits(of_day / 3600), digits(of_day / 60 % 60), digits(of_day % 60));
    out.extend_from_slice(&[
        if style == TimeStyle::Iso { b'T' } else { b' ' },
        h0,
        h1,
        b':',
        m0,
        m1,
        b':',
        s0,
        s1,
    ]);
}

#[inline]
fn write_fraction(mut nanos: u32, style: TimeStyle, out: &mut Vec<u8>) {
    if nanos > 0 {
        out.push(b'.');
        while nanos > 0 {
            out.extend_from_slice(&digits::<3>(nanos / 1_000_000));
            nanos = nanos % 1_000_000 * 1000;
        }
        while out.pop_if(|last| style == TimeStyle::Sql && *last == b'0').is_some() {}
    }
}
