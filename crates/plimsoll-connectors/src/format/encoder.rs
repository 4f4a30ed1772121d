//! Encodes rows as lines. An encoder is an expression, so encoding runs on every core like any projection.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields};
use plimsoll_engine::operators::Expression;

use super::formulas::{escape_formula, may_hold_formulas};
use super::{Csv, Format};
use crate::text::{Renderer, TimeStyle, renderer};

/// Hive's name for the partition of NULL and the empty string, which Flink uses too.
const DEFAULT_PARTITION: &str = "__DEFAULT_PARTITION__";

#[derive(Clone)]
enum Style {
    Line(Format, TimeStyle),
    /// `name=value/` for each column.
    Folder,
}

/// Makes one binary value of some of a batch's columns. A line ends in a newline.
#[derive(Clone)]
pub struct Encoder {
    /// The index and name of each column.
    columns: Vec<(usize, String)>,
    style: Style,
    /// The boolean column that says which rows become NULL.
    unless: Option<usize>,
    check: Option<Check>,
}

/// Says why a sink cannot take some of these lines.
type Check = fn(&[u8]) -> Result<(), String>;

/// The bytes of all the lines in an encoder's column.
pub(crate) fn lines_of(column: &dyn Array) -> &[u8] {
    let lines = column.as_binary::<i32>();
    &lines.values()[lines.offsets()[0] as usize..lines.offsets()[lines.len()] as usize]
}

impl Encoder {
    fn new(fields: &Fields, columns: impl IntoIterator<Item = usize>, style: Style) -> Self {
        Self {
            columns: columns.into_iter().map(|index| (index, fields[index].name().clone())).collect(),
            style,
            unless: None,
            check: None,
        }
    }

    /// Gives NULL for the rows in which this column is true.
    pub(crate) fn unless(self, column: usize) -> Self {
        Self { unless: Some(column), ..self }
    }

    /// Rejects the rows whose lines fail the check.
    pub(crate) fn checked_by(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }

    /// As Flink's format of the same name writes rows.
    pub fn for_format(fields: &Fields, columns: impl IntoIterator<Item = usize>, format: &Format) -> Self {
        let time_style =
            if let Format::Json { time_style, .. } = format { *time_style } else { TimeStyle::Sql };
        Self::new(fields, columns, Style::Line(format.clone(), time_style))
    }

    pub fn for_stdout(fields: &Fields) -> Self {
        Self::new(fields, 0..fields.len(), Style::Line(Format::Csv(Csv::default()), TimeStyle::Iso))
    }

    pub fn for_folder(fields: &Fields, columns: impl IntoIterator<Item = usize>) -> Self {
        Self::new(fields, columns, Style::Folder)
    }

    /// The line of names, in CSV.
    pub fn header(&self) -> Vec<u8> {
        let Style::Line(Format::Csv(csv), _) = &self.style else { return Vec::new() };
        let mut line = Vec::new();
        for (_, name) in &self.columns {
            let start = line.len();
            line.extend_from_slice(name.as_bytes());
            if csv.escapes_formulas {
                escape_formula(start, &mut line);
            }
            quote_from(start, csv, &mut line);
            line.push(csv.delimiter);
        }
        line.pop();
        line.push(b'\n');
        line
    }

    fn row_writer<'a>(&'a self, batch: &'a RecordBatch) -> Renderer<'a> {
        let columns = self.columns.iter().map(|(index, name)| (name.as_str(), batch.column(*index).as_ref()));
        match &self.style {
            Style::Line(Format::Csv(csv), style) => {
                csv_writer(columns.map(|(_, column)| column), csv, *style)
            }
            Style::Line(_, style) => {
                let object = object_renderer(columns, *style);
                Box::new(move |row, out| {
                    object(row, out);
                    out.push(b'\n');
                })
            }
            Style::Folder => folder_writer(columns),
        }
    }
}

impl Expression for Encoder {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let write_row = self.row_writer(batch);
        let mut bytes = Vec::with_capacity(batch.num_rows() * 16 * self.columns.len());
        let mut offsets = Vec::with_capacity(batch.num_rows() + 1);
        offsets.push(0);
        for row in 0..batch.num_rows() {
            write_row(row, &mut bytes);
            offsets.push(i32::try_from(bytes.len()).map_err(|_| "the encoded row is over 2 GB")?);
        }
        self.check.map_or(Ok(()), |check| check(&bytes))?;
        let nulls = self.unless.map(|column| (!batch.column(column).as_boolean().values()).into());
        Ok(Arc::new(BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)))
    }
}

fn needs_quotes(text: &[u8], delimiter: u8, quote: u8) -> bool {
    text.iter().fold(false, |any, &byte| {
        any | (byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
    })
}

/// Quotes the field that starts at `start` and ends `out`, if it needs it.
fn quote_from(start: usize, csv: &Csv, out: &mut Vec<u8>) {
    let Some(quote) = csv.quote else { return };
    if needs_quotes(&out[start..], csv.delimiter, quote) {
        put_in_quotes(start, quote, out);
    }
}

fn put_in_quotes(start: usize, quote: u8, out: &mut Vec<u8>) {
    let field = out.split_off(start);
    out.push(quote);
    field.into_iter().for_each(|byte| out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == quote))));
    out.push(quote);
}

fn escaping_formulas(render: Renderer) -> Renderer {
    Box::new(move |row, out| {
        let start = out.len();
        render(row, out);
        escape_formula(start, out);
    })
}

fn csv_writer<'a>(
    columns: impl Iterator<Item = &'a dyn Array>,
    csv: &'a Csv,
    style: TimeStyle,
) -> Renderer<'a> {
    let may_need_quotes = |column: &dyn Array| match (column.as_string_opt::<i32>(), csv.quote) {
        _ if !b",;\t|".contains(&csv.delimiter) => true,
        // One look at all the strings is quicker than one at each.
        (Some(strings), Some(quote)) => {
            let [start, end] = [0, strings.len()].map(|row| strings.value_offsets()[row] as usize);
            needs_quotes(&strings.value_data()[start..end], csv.delimiter, quote)
        }
        _ => !(column.data_type().is_numeric() || column.data_type().is_temporal()),
    };
    let columns: Vec<_> = columns
        .map(|column| {
            let is_escaped = csv.escapes_formulas && column.as_string_opt().is_some_and(may_hold_formulas);
            let render =
                if is_escaped { escaping_formulas(renderer(column, style)) } else { renderer(column, style) };
            (column.logical_nulls(), render, is_escaped || may_need_quotes(column))
        })
        .collect();
    Box::new(move |row, out| {
        let line_start = out.len();
        for (nulls, render, may_need_quotes) in &columns {
            let start = out.len();
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(csv.null_literal.as_deref().unwrap_or_default().as_bytes());
            } else {
                render(row, out);
                if let (Some(null), Some(quote)) = (&csv.null_literal, csv.quote)
                    && out[start..] == *null.as_bytes()
                {
                    put_in_quotes(start, quote, out);
                } else if *may_need_quotes {
                    quote_from(start, csv, out);
                }
            }
            out.push(csv.delimiter);
        }
        out.truncate(out.len().saturating_sub(1).max(line_start));
        out.push(b'\n');
    })
}

/// Escapes the name that starts at `start` and ends `out`, so that it cannot leave its folder.
fn escape_from(start: usize, out: &mut Vec<u8>) {
    /// A bit for each ASCII character.
    const SPECIAL: u128 = {
        let (mut bits, mut signs) = (u32::MAX as u128, b"\"#%'*/:=?[\\]^{}\x7F" as &[u8]);
        while let [sign, rest @ ..] = signs {
            (bits, signs) = (bits | 1 << *sign, rest);
        }
        bits
    };
    let is_special = |byte: u8| byte < 128 && SPECIAL >> byte & 1 == 1;
    let end = out.len();
    let Some(first) = (start..end).find(|&at| is_special(out[at])) else { return };
    for at in first..end {
        let (byte, digit) = (out[at], |digit: u8| b"0123456789ABCDEF"[usize::from(digit)]);
        match is_special(byte) {
            true => out.extend([b'%', digit(byte >> 4), digit(byte & 15)]),
            false => out.push(byte),
        }
    }
    out.drain(first..end);
}

fn folder_writer<'a>(columns: impl Iterator<Item = (&'a str, &'a dyn Array)>) -> Renderer<'a> {
    let columns = columns.map(|(name, column)| {
        let mut label = name.as_bytes().to_vec();
        escape_from(0, &mut label);
        label.push(b'=');
        (label, column.logical_nulls(), renderer(column, TimeStyle::Sql))
    });
    let columns: Vec<_> = columns.collect();
    Box::new(move |row, out| {
        for (label, nulls, render) in &columns {
            out.extend_from_slice(label);
            let start = out.len();
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                render(row, out);
            }
            if out.len() == start {
                out.extend_from_slice(DEFAULT_PARTITION.as_bytes());
            }
            escape_from(start, out);
            out.push(b'/');
        }
    })
}

fn object_renderer<'a>(
    members: impl Iterator<Item = (&'a str, &'a dyn Array)>,
    style: TimeStyle,
) -> Renderer<'a> {
    let members = members.enumerate().map(|(index, (name, column))| {
        (
            format!("{}{}:", if index == 0 { "" } else { "," }, serde_json::json!(name)),
            json_renderer(column, style),
        )
    });
    let members: Vec<_> = members.collect();
    Box::new(move |row, out| {
        out.push(b'{');
        for (label, render) in &members {
            out.extend_from_slice(label.as_bytes());
            render(row, out);
        }
        out.push(b'}');
    })
}

/// Writes any value of the column as JSON, NULL too.
pub(crate) fn json_renderer(column: &dyn Array, style: TimeStyle) -> Renderer<'_> {
    let render: Renderer = match column.data_type() {
        DataType::Utf8 => {
            Box::new(|row, out| _ = serde_json::to_writer(out, column.as_string::<i32>().value(row)))
        }
        DataType::Struct(fields) => {
            let columns = column.as_struct().columns().iter().map(AsRef::as_ref);
            object_renderer(fields.iter().map(|field| field.name().as_str()).zip(columns), style)
        }
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            let render_element = json_renderer(lists.values(), style);
            Box::new(move |row, out| {
                out.push(b'[');
                for element in lists.offsets()[row]..lists.offsets()[row + 1] {
                    out.extend((element > lists.offsets()[row]).then_some(b','));
                    render_element(element as usize, out);
                }
                out.push(b']');
            })
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            let (render_key, render_value) =
                (renderer(maps.keys(), style), json_renderer(maps.values(), style));
            Box::new(move |row, out| {
                out.push(b'{');
                for entry in maps.offsets()[row]..maps.offsets()[row + 1] {
                    out.extend((entry > maps.offsets()[row]).then_some(b','));
                    let mut key = Vec::new();
                    render_key(entry as usize, &mut key);
                    _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key));
                    out.push(b':');
                    render_value(entry as usize, out);
                }
                out.push(b'}');
            })
        }
        data_type if !data_type.is_primitive() && *data_type != DataType::Boolean => {
            let render = renderer(column, style);
            Box::new(move |row, out| {
                let mut text = Vec::new();
                render(row, &mut text);
                _ = serde_json::to_writer(out, &String::from_utf8_lossy(&text));
            })
        }
        data_type => {
            let render = renderer(column, style);
            Box::new(move |row, out| {
                let start = out.len();
                render(row, out);
                // NaN and the infinities are no JSON numbers.
                let is_number = data_type.is_numeric() && out.last().is_some_and(u8::is_ascii_digit);
                if !is_number && *data_type != DataType::Boolean {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            })
        }
    };
    match column.logical_nulls() {
        None => render,
        Some(nulls) => {
            Box::new(
                move |row, out| {
                    if nulls.is_null(row) { out.extend_from_slice(b"null") } else { render(row, out) }
                },
            )
        }
    }
}
