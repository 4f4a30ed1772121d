//! Builds a typed column from cells of text, and says which cells were bad.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray,
    UInt32Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cast_utils::{parse_decimal, string_to_time_nanoseconds};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time32MillisecondType, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use crate::text::{
    Mark, Moment, Spelling, TimeReader, parse_boolean, parse_date, parse_integer, parse_time, plain_number,
    quoted, without_zero_fraction,
};

/// The text of one value, unquoted. `None` is NULL.
pub(crate) type Cell<'a> = Option<Cow<'a, [u8]>>;

/// Rows with a bad cell, each with the reason.
pub(crate) type Faults = Vec<(usize, String)>;

/// Reads one column. A bad cell becomes NULL, and a fault.
pub(crate) struct ColumnReader<'a> {
    pub name: &'a str,
    pub faults: &'a mut Faults,
    /// With none, only the standard spellings are read, as in a `CAST`.
    pub spelling: Option<&'a Spelling>,
}

pub(super) const EITHER_MARK: &str =
    "it may have a decimal mark or its thousands apart, so set a table's 'csv.decimal-mark' to ',' or '.'";
pub(super) const OTHER_ENCODING: &str = "; name another encoding with --encoding, or a table's 'encoding'";
pub(super) const WORDS_FOR_NULL: [&str; 9] = ["na", "n/a", "#n/a", "null", "nil", "none", "nan", "-", "\\n"];

/// The room that a column of strings needs is guessed from this many.
const SAMPLED_ROWS: usize = 32;
const MAX_GUESSED_BYTES: usize = 256 << 10;

const A_TIME: &str = "a time (ISO 8601, or seconds to nanoseconds since 1970)";

impl ColumnReader<'_> {
    pub fn read<'c>(
        &mut self,
        data_type: &DataType,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
    ) -> ArrayRef {
        fn utf8(text: &[u8]) -> Option<&str> {
            str::from_utf8(text).ok()
        }
        let spelling = self.spelling;
        let time = |unit: TimeUnit| move |text: &[u8]| time_of(text, spelling)?.in_unit(unit);
        match data_type {
            DataType::Utf8 => self.strings(cells),
            DataType::Boolean => {
                let bits = self.primitives::<Int8Type>(&DataType::Int8, cells, "a BOOLEAN", |text| {
                    parse_boolean(text).map(i8::from)
                });
                Arc::new(BooleanArray::from_unary(bits.as_ref(), |bit| bit == 1))
            }
            DataType::Int8 => self.integers::<Int8Type>(cells, "a TINYINT"),
            DataType::Int16 => self.integers::<Int16Type>(cells, "a SMALLINT"),
            DataType::Int32 => self.integers::<Int32Type>(cells, "an INT"),
            DataType::Int64 => self.integers::<Int64Type>(cells, "a BIGINT"),
            DataType::Float32 => self
                .primitives::<Float32Type>(data_type, cells, "a FLOAT", |text| fast_float2::parse(text).ok()),
            DataType::Float64 => self.primitives::<Float64Type>(data_type, cells, "a DOUBLE", |text| {
                fast_float2::parse(text).ok()
            }),
            &DataType::Decimal128(precision, scale) => {
                let parse = |text: &[u8]| parse_decimal::<Decimal128Type>(utf8(text)?, precision, scale).ok();
                self.primitives::<Decimal128Type>(
                    data_type,
                    cells,
                    &format!("a DECIMAL({precision}, {scale})"),
                    parse,
                )
            }
            DataType::Date32 => {
                let parse = |text: &[u8]| parse_date(text).or_else(|| spelling?.date(text));
                self.primitives::<Date32Type>(data_type, cells, "a DATE (YYYY-MM-DD)", parse)
            }
            DataType::Time32(_) => {
                let parse =
                    |text: &[u8]| Some((string_to_time_nanoseconds(utf8(text)?).ok()? / 1_000_000) as i32);
                self.primitives::<Time32MillisecondType>(data_type, cells, "a TIME (HH:MM:SS)", parse)
            }
            &DataType::Timestamp(unit @ TimeUnit::Nanosecond, _) => self
                .primitives::<TimestampNanosecondType>(
                    data_type,
                    cells,
                    "a time in the years 1678 to 2261",
                    time(unit),
                ),
            &DataType::Timestamp(unit @ TimeUnit::Microsecond, _) => {
                self.primitives::<TimestampMicrosecondType>(data_type, cells, A_TIME, time(unit))
            }
            DataType::Timestamp(..) => self.times(data_type, cells, |_, _| {}),
            DataType::Struct(fields) => self.rows(fields, cells.collect()),
            DataType::List(element) => self.arrays(element, cells.collect()),
            DataType::Map(..) => self.maps(data_type, cells.collect()),
            DataType::Binary => {
                let bytes = cells.enumerate().map(|(row, cell)| {
                    let text = cell?;
                    STANDARD_PAD_INDIFFERENT
                        .decode(&text)
                        .map_err(|_| self.fault(row, &text, "bytes in base64"))
                        .ok()
                });
                Arc::new(bytes.collect::<BinaryArray>())
            }
            _ => new_null_array(data_type, cells.len()),
        }
    }

    /// Times in milliseconds, and the nanoseconds beyond those, which are NULL where there are none.
    pub fn exact_times<'c>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'c>>) -> [ArrayRef; 2] {
        let (rows, mut fractions) = (cells.len(), Vec::new());
        let data_type = DataType::Timestamp(TimeUnit::Millisecond, None);
        let times = self.times(&data_type, cells, |row, nanos| {
            fractions.resize(row, None);
            fractions.push(Some(nanos));
        });
        if fractions.is_empty() {
            return [times, new_null_array(&DataType::UInt32, rows)];
        }
        fractions.resize(rows, None);
        [times, Arc::new(UInt32Array::from(fractions))]
    }

    fn times<'c>(
        &mut self,
        data_type: &DataType,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
        mut on_fraction: impl FnMut(usize, u32),
    ) -> ArrayRef {
        let (mut reader, spelling) = (TimeReader::default(), self.spelling);
        let (is_standard, epoch_unit) = spelling.map_or((true, None), |it| (it.is_standard(), it.epoch_unit));
        let mut any_time = |row: usize, text: &[u8]| {
            let moment = time_of(text, spelling)?;
            if moment.nanos > 0 {
                on_fraction(row, moment.nanos);
            }
            Some(moment.ms)
        };
        self.numbered::<TimestampMillisecondType>(
            data_type,
            cells,
            A_TIME,
            #[inline(always)]
            |row, text| {
                let quick = if is_standard { reader.whole_ms(text, epoch_unit) } else { None };
                quick.or_else(|| any_time(row, text))
            },
        )
    }

    fn integers<'c, T: ArrowPrimitiveType<Native: TryFrom<i64>>>(
        &mut self,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
        expected: &str,
    ) -> Arc<PrimitiveArray<T>> {
        let spelling = self.spelling;
        self.numbered(
            &T::DATA_TYPE,
            cells,
            expected,
            #[inline(always)]
            |_, text| parse_integer(text).or_else(|| unusual_integer(text, spelling))?.try_into().ok(),
        )
    }

    fn primitives<'c, T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
        expected: &str,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Arc<PrimitiveArray<T>> {
        let spelling = self.spelling.filter(|_| data_type.is_numeric());
        self.numbered(data_type, cells, expected, |_, text| {
            parse(text).or_else(|| respelled(text, spelling?, &parse))
        })
    }

    /// Blank cells are NULL, and spaces around a value are ignored.
    fn numbered<'c, T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
        expected: &str,
        mut parse: impl FnMut(usize, &[u8]) -> Option<T::Native>,
    ) -> Arc<PrimitiveArray<T>> {
        let mut nulls = NullBufferBuilder::new(cells.len());
        let values = cells.enumerate().map(|(row, cell)| {
            let text = cell.as_deref().unwrap_or_default().trim_ascii();
            parse(row, text).unwrap_or_else(|| {
                self.note_null(&mut nulls, row, text, (data_type, expected));
                T::Native::default()
            })
        });
        let values: Vec<_> = values.collect();
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(data_type.clone()))
    }

    #[cold]
    fn note_null(
        &mut self,
        nulls: &mut NullBufferBuilder,
        row: usize,
        text: &[u8],
        (data_type, expected): (&DataType, &str),
    ) {
        nulls.append_n_non_nulls(row - nulls.len());
        nulls.append_null();
        if text.is_empty() {
            return;
        }
        let hint = match self.spelling {
            None => String::new(),
            Some(_) if WORDS_FOR_NULL.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes())) => {
                "; if it stands for NULL, say so with a table's 'csv.null-literal'".into()
            }
            Some(spelling) if matches!(data_type, DataType::Timestamp(..) | DataType::Date32) => {
                spelling.hint_for_time(text)
            }
            Some(spelling) if spelling.habits.decimal_mark.is_none() && Mark::decides(text) => {
                format!("; {EITHER_MARK}")
            }
            Some(_) => String::new(),
        };
        self.fault(row, text, &format!("{expected}{hint}"));
    }

    pub(super) fn fault(&mut self, row: usize, text: &[u8], expected: &str) {
        self.faults.push((row, format!("column `{}`: {} is not {expected}", self.name, quoted(text))));
    }

    /// The text is checked as a whole, and cell by cell only if that fails.
    fn strings<'c>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'c>>) -> ArrayRef {
        let (rows, mut bytes) = (cells.len(), Vec::new());
        let (mut nulls, mut ends) = (NullBufferBuilder::new(rows), Vec::with_capacity(rows + 1));
        ends.push(0);
        for (row, cell) in cells.enumerate() {
            if row == SAMPLED_ROWS {
                _ = bytes.try_reserve((bytes.len() * rows / SAMPLED_ROWS * 9 / 8).min(MAX_GUESSED_BYTES));
            }
            nulls.append(cell.is_some());
            bytes.extend_from_slice(cell.as_deref().unwrap_or_default());
            ends.push(bytes.len() as i32);
        }
        let texts = BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls.finish());
        Arc::new(StringArray::try_from_binary(texts.clone()).unwrap_or_else(|_| {
            let checked = texts.iter().enumerate().map(|(row, text)| {
                let text = text?;
                str::from_utf8(text)
                    .map_err(|_| self.fault(row, text, &format!("valid UTF-8{OTHER_ENCODING}")))
                    .ok()
            });
            checked.collect()
        }))
    }
}

#[inline(never)]
fn time_of(text: &[u8], spelling: Option<&Spelling>) -> Option<Moment> {
    let Some(spelling) = spelling else { return parse_time(text, None) };
    let standard = if spelling.is_standard() { parse_time(text, spelling.epoch_unit) } else { None };
    standard.or_else(|| spelling.time(text))
}

/// A number that is not written as a program would.
#[cold]
fn respelled<T>(text: &[u8], spelling: &Spelling, parse: &dyn Fn(&[u8]) -> Option<T>) -> Option<T> {
    // Under a decimal comma, the decoder has respelled it already.
    let mark = spelling.habits.decimal_mark;
    match plain_number(text, mark).filter(|_| mark != Some(Mark::Comma)) {
        Some(plain) => parse(&without_zero_fraction(plain)),
        None => parse(&[b"-", text.strip_prefix("\u{2212}".as_bytes())?].concat()),
    }
}

#[cold]
fn unusual_integer(text: &[u8], spelling: Option<&Spelling>) -> Option<i64> {
    // Exporters that know only floats write whole numbers as `12.0`.
    let parse = |text: &[u8]| parse_integer(text.strip_suffix(b".0").unwrap_or(text));
    parse(text).or_else(|| respelled(text, spelling?, &parse))
}

/// Reads strings as cells are read. What is not a value of the type becomes NULL.
pub fn parse_strings(strings: &StringArray, data_type: &DataType) -> ArrayRef {
    let cells = strings.iter().map(|text| text.map(|text| Cow::Borrowed(text.as_bytes())));
    ColumnReader { name: "", faults: &mut Faults::new(), spelling: None }.read(data_type, cells)
}
