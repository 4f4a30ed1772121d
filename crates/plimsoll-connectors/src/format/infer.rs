//! Works out a table's columns and options from the start of a file.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit, TimestampMillisecondType};
use serde_json::value::RawValue;

use super::columns::{Cell, ColumnReader, Faults, WORDS_FOR_NULL};
use super::decoder::{Reader, Shape};
use super::framing::{record_ends, spans_of};
use super::header::loosely;
use super::likely_key::likely_key;
use super::opening::{BYTE_ORDER_MARK, Rest, refuse_document};
use super::outline::{Outline, is_json, is_time};
use super::{Csv, Format, json};
use crate::text::{Mark, Spelling, parse_integer, plain_number, quoted};

/// Anything deeper is read as text.
const MAX_DEPTH: usize = 16;
/// An object with more keys than this is a map rather than a row.
const MAX_MEMBERS: usize = 1000;
const MAX_TIMES_WITH_KEYS: usize = 4;
const TIME: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

pub struct Inferred {
    pub columns: Fields,
    /// The columns that have no value in over a tenth of the records.
    pub sparse: Vec<String>,
    pub options: Vec<(&'static str, String)>,
    /// For a column of times, the column that seems to name each row's sender.
    pub likely_keys: BTreeMap<String, String>,
}

/// `start` is the start of a file, or all of it.
pub fn infer(start: &[u8], is_all: bool, spelling: &Spelling) -> Result<Inferred, String> {
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    let whole_lines = memchr::memrchr(b'\n', text).filter(|_| !is_all).map_or(text, |last| &text[..=last]);
    let text = &[whole_lines, if whole_lines.ends_with(b"\n") { b"" } else { b"\n" }].concat();
    refuse_document(text.trim_ascii_start())?;
    if let Err(error) = str::from_utf8(text) {
        let line = 1 + memchr::memchr_iter(b'\n', &text[..error.valid_up_to()]).count();
        return Err(format!(
            "line {line} is not valid UTF-8; name its encoding with --encoding, such as windows-1252"
        ));
    }
    let mut guesser = Guesser { spelling: spelling.clone(), null_literal: None, sparse: Vec::new() };
    let inferred = if is_json(text) { guesser.json(text) } else { guesser.csv(text) }?;
    if inferred.columns.is_empty() {
        return Err("it holds no record".into());
    }
    Ok(inferred)
}

fn is_time_or_label(field: &Field) -> bool {
    [TIME, DataType::Utf8, DataType::Int64].contains(field.data_type())
}

fn is_word_for_null(text: &[u8]) -> bool {
    WORDS_FOR_NULL.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// Such as a postcode, a network address, or an identifier too long for a BIGINT.
fn is_label(text: &[u8]) -> bool {
    let is_address = || str::from_utf8(text).is_ok_and(|text| text.parse::<std::net::Ipv4Addr>().is_ok());
    matches!(text, [b'0', b'0'..=b'9', ..])
        || (text.len() > 19 && text.iter().all(u8::is_ascii_digit))
        || is_address()
}

/// Only a column that is all numbers under one mark, and not under the other, shows the mark.
fn decimal_mark_of(columns: &[Vec<&[u8]>], delimiter: u8) -> Option<Mark> {
    let fits = |values: &[&[u8]], mark: Mark| {
        let is_number = |text: &[u8]| {
            parse_integer(text).is_some() || (!is_label(text) && plain_number(text, Some(mark)).is_some())
        };
        values.iter().all(|text| is_word_for_null(text) || is_number(text))
    };
    // Where commas part the fields, a list such as "1,2" is likelier than a decimal comma beside bare points.
    let has_points = |values: &[&[u8]]| values.iter().any(|text| text.contains(&b'.'));
    let shown =
        columns.iter().filter_map(|values| match (fits(values, Mark::Point), fits(values, Mark::Comma)) {
            (true, true) if delimiter == b',' && has_points(values) => Some(Mark::Point),
            (true, false) => Some(Mark::Point),
            (false, true) => Some(Mark::Comma),
            _ => None,
        });
    shown.min_by_key(|&mark| mark == Mark::Comma)
}

struct Guesser {
    spelling: Spelling,
    null_literal: Option<Vec<u8>>,
    sparse: Vec<String>,
}

impl Guesser {
    fn note_filled(&mut self, name: &str, filled: usize, records: usize) {
        self.sparse.extend((10 * filled < 9 * records).then(|| name.into()));
    }

    fn csv(&mut self, text: &[u8]) -> Result<Inferred, String> {
        let outline = Outline::of(text, Rest::Nothing);
        let top = outline
            .table_top(&self.spelling)
            .map(|(top, _)| top)
            .or(outline.first())
            .ok_or("it holds no record")?;
        let (has_header, mut names) = (top.is_names(&self.spelling), Vec::<String>::new());
        let csv = Csv { delimiter: top.delimiter, header: Some(has_header), ..Csv::default() };
        let unnamed = |place: usize| format!("column{}", place + 1);
        let as_text = top.fields.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
        // Of the columns under a header, only those that it tells apart can be declared.
        let is_named = |&place: &usize| {
            let name = &top.fields[place];
            !has_header || (!name.is_empty() && top.fields.iter().filter(|other| *other == name).count() == 1)
        };
        let wanted: Vec<usize> = (0..top.fields.len()).filter(is_named).collect();
        names.extend(
            wanted.iter().map(|&place| if has_header { top.fields[place].clone() } else { unnamed(place) }),
        );
        let reader = Reader {
            format: Format::Csv(csv),
            columns: as_text,
            wanted,
            clock: None,
            shape: Shape::Typed,
            spelling: self.spelling.clone(),
        };
        let text = &text[top.start..];
        let opening = reader.open(text, Rest::Nothing)?.unwrap_or_default();
        let (decoder, text) = (reader.decoder_for(&opening.dialect)?, &text[opening.len..]);
        let mut records = spans_of(text, &record_ends(text, decoder.format(), true));
        decoder.drop_blank(text, &mut records);
        let cells = decoder.cells(text, &records, &mut Vec::new());
        let columns: Vec<Vec<&[u8]>> = cells
            .iter()
            .map(|cells| {
                cells.iter().flatten().map(|text| text.trim_ascii()).filter(|text| !text.is_empty()).collect()
            })
            .collect();

        for (name, values) in names.iter().zip(&columns) {
            let filled = values.iter().filter(|text| !is_word_for_null(text)).count();
            self.note_filled(name, filled, records.len());
        }
        self.spelling.habits.decimal_mark = decimal_mark_of(&columns, top.delimiter);
        let fields = names
            .iter()
            .zip(&columns)
            .map(|(name, values)| Ok(Field::new(name, self.type_with_nulls(name, values)?, true)));
        let columns = fields.collect::<Result<Fields, String>>()?;

        let mut options = vec![("format", "csv".into())];
        let delimiter =
            if top.delimiter == b'\t' { "\\t".into() } else { char::from(top.delimiter).to_string() };
        options.extend((top.delimiter != b',').then_some(("csv.field-delimiter", delimiter)));
        options.extend(
            (self.spelling.habits.decimal_mark == Some(Mark::Comma))
                .then(|| ("csv.decimal-mark", ",".into())),
        );
        options.extend(
            self.null_literal.iter().map(|word| ("csv.null-literal", String::from_utf8_lossy(word).into())),
        );
        let by_record = cells
            .iter()
            .map(|cells| cells.iter().map(|cell| cell.as_deref().unwrap_or_default().trim_ascii()).collect());
        let likely_keys = self.likely_keys(&columns, &by_record.collect::<Vec<_>>());
        Ok(Inferred { likely_keys, ..self.with_order_of_dates(columns, options) })
    }

    /// A table can have one word for NULL. It is the first that keeps a column from being text.
    fn type_with_nulls(&mut self, name: &str, values: &[&[u8]]) -> Result<DataType, String> {
        let word = self
            .null_literal
            .clone()
            .or_else(|| values.iter().copied().find(|text| is_word_for_null(text)).map(Vec::from));
        let others: Vec<&[u8]> =
            values.iter().copied().filter(|text| Some(*text) != word.as_deref()).collect();
        let data_type = self.type_of(name, &others, true)?;
        if data_type != DataType::Utf8 && !self.reads(&data_type, values) {
            self.null_literal = word;
        }
        Ok(data_type)
    }

    fn json(&mut self, text: &[u8]) -> Result<Inferred, String> {
        let lines = text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let objects: Vec<_> = lines.collect();
        let columns = self.members(&objects, 0)?;
        let mut by_record = vec![Vec::new(); columns.len()];
        for (record, object) in objects.iter().enumerate() {
            for (name, value) in json::members(object).into_iter().flatten() {
                let Some((column, _)) = columns.find(&name).filter(|(_, field)| is_time_or_label(field))
                else {
                    continue;
                };
                by_record[column].resize(objects.len(), &[][..]);
                by_record[column][record] = value.get().trim_matches('"').as_bytes();
            }
        }
        let likely_keys = self.likely_keys(&columns, &by_record);
        Ok(Inferred { likely_keys, ..self.with_order_of_dates(columns, vec![("format", "json".into())]) })
    }

    /// `by_record` has each column's text in every record.
    fn likely_keys(&self, columns: &Fields, by_record: &[Vec<&[u8]>]) -> BTreeMap<String, String> {
        let usable = columns
            .iter()
            .zip(by_record)
            .filter(|(field, _)| is_time_or_label(field) && !self.sparse.contains(field.name()));
        let (times, labels): (Vec<_>, Vec<_>) = usable.partition(|(field, _)| *field.data_type() == TIME);
        let values = Vec::from_iter(labels.iter().map(|(_, values)| &values[..]));
        let of_times = times.into_iter().take(MAX_TIMES_WITH_KEYS).filter_map(|(time, texts)| {
            let cells = texts.iter().map(|&text| Some(text.into()));
            let read = ColumnReader { name: "", faults: &mut Faults::new(), spelling: Some(&self.spelling) }
                .read(&TIME, cells);
            let key = likely_key(&Vec::from_iter(read.as_primitive::<TimestampMillisecondType>()), &values)?;
            Some((time.name().clone(), labels[key].0.name().clone()))
        });
        of_times.collect()
    }

    fn members(&mut self, objects: &[&RawValue], depth: usize) -> Result<Fields, String> {
        let mut members: Vec<(String, Vec<&RawValue>)> = Vec::new();
        for (name, value) in objects.iter().filter_map(|object| json::members(object)).flatten() {
            match members.iter().position(|(known, _)| *known == name) {
                Some(place) => members[place].1.push(value),
                None if members.len() == MAX_MEMBERS => return Ok(Fields::empty()),
                None => members.push((name, vec![value])),
            }
        }
        members
            .into_iter()
            .map(|(name, values)| {
                if depth == 0 {
                    self.note_filled(
                        &name,
                        values.iter().filter(|it| it.get() != "null").count(),
                        objects.len(),
                    );
                }
                Ok(Field::new(&name, self.json_type(&name, values, depth)?, true))
            })
            .collect()
    }

    fn json_type(
        &mut self,
        name: &str,
        mut values: Vec<&RawValue>,
        depth: usize,
    ) -> Result<DataType, String> {
        values.retain(|value| value.get() != "null");
        let all_start =
            |start: char| !values.is_empty() && values.iter().all(|value| value.get().starts_with(start));
        if depth < MAX_DEPTH && all_start('{') {
            let fields = self.members(&values, depth + 1)?;
            return Ok(if fields.is_empty() { DataType::Utf8 } else { DataType::Struct(fields) });
        }
        if depth < MAX_DEPTH && all_start('[') {
            let elements =
                values.iter().filter_map(|value| serde_json::from_str::<Vec<&RawValue>>(value.get()).ok());
            return Ok(DataType::new_list(
                self.json_type(name, elements.flatten().collect(), depth + 1)?,
                true,
            ));
        }
        let texts: Vec<&[u8]> = values.iter().map(|value| value.get().trim_matches('"').as_bytes()).collect();
        self.type_of(name, &texts, !all_start('"'))
    }

    fn type_of(&mut self, name: &str, values: &[&[u8]], may_be_bare: bool) -> Result<DataType, String> {
        let all = |is_so: &dyn Fn(&[u8]) -> bool| !values.is_empty() && values.iter().all(|text| is_so(text));
        if all(&|text| self.spelling.is_written_time(text)) {
            let blame = |(value, why): (&[u8], String)| format!("column `{name}`: {} {why}", quoted(value));
            self.spelling.learn(values.iter().copied()).map_err(blame)?;
            return Ok(if all(&|text| !self.spelling.has_time_of_day(text)) {
                DataType::Date32
            } else {
                TIME
            });
        }
        let is_named_as_time = ["time", "date", "epoch", "stamp", "arriv", "event"]
            .iter()
            .any(|word| loosely(name).contains(word))
            || name
                .to_lowercase()
                .rsplit(['_', '.', ' '])
                .next()
                .is_some_and(|last| ["t", "ts", "at", "ms", "us", "ns"].contains(&last));
        if is_named_as_time
            && !loosely(name).ends_with("id")
            && all(&|text| is_time(&String::from_utf8_lossy(text), &self.spelling))
        {
            return Ok(TIME);
        }
        let is_whole = |text: &[u8]| {
            let plain = || plain_number(text, self.spelling.habits.decimal_mark);
            parse_integer(text).or_else(|| parse_integer(&plain()?)).is_some()
        };
        Ok(match () {
            () if !may_be_bare || !all(&|text| !is_label(text)) => DataType::Utf8,
            () if all(&|text| text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false")) => {
                DataType::Boolean
            }
            () if all(&is_whole) => DataType::Int64,
            () if self.reads(&DataType::Float64, values) => DataType::Float64,
            () => DataType::Utf8,
        })
    }

    fn reads(&self, data_type: &DataType, values: &[&[u8]]) -> bool {
        let comma = self.spelling.habits.decimal_mark.filter(|&mark| mark == Mark::Comma);
        let as_decoded = |text: &&[u8]| {
            let plain = comma.and_then(|_| plain_number(text, comma));
            Some(plain.unwrap_or_else(|| text.to_vec()).into())
        };
        values.chunks(64).all(|values| {
            let (mut faults, cells) = (Faults::new(), values.iter().map(as_decoded).collect::<Vec<Cell>>());
            ColumnReader { name: "", faults: &mut faults, spelling: Some(&self.spelling) }
                .read(data_type, cells.into_iter());
            faults.is_empty()
        })
    }

    /// Another file of the same kind may not show it.
    fn with_order_of_dates(&self, columns: Fields, mut options: Vec<(&'static str, String)>) -> Inferred {
        let order = self
            .spelling
            .habits
            .day_first
            .map(|day_first| if day_first { "day-first" } else { "month-first" });
        options.extend(order.map(|order| ("time-format", order.into())));
        Inferred { columns, sparse: self.sparse.clone(), options, likely_keys: BTreeMap::new() }
    }
}
