//! Takes the key from records that were read verbatim. One that is missing or unreadable is empty.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use plimsoll_connectors::format::{Decoder, Format, Reader, Shape, Span, text_at_path};
use plimsoll_engine::Result;
use plimsoll_engine::operators::Expression;

use crate::input::Inputs;

pub enum KeyReader {
    Csv(Box<Decoder>),
    Json { path: String },
}

impl KeyReader {
    /// The readers of `inputs` want the key last, and then no longer.
    pub fn split_from(inputs: &mut Inputs) -> Option<Self> {
        let reader = &mut inputs.first.reader;
        let place = reader.wanted.pop()?;
        inputs.each.iter_mut().for_each(|input| input.sniffed.reader.wanted.truncate(reader.wanted.len()));
        if let Format::Json { .. } = reader.format {
            return Some(Self::Json { path: reader.columns[place].name().clone() });
        }
        let columns = reader.columns.iter().map(|column| Field::new(column.name(), DataType::Utf8, true));
        let keys = Reader {
            columns: columns.collect(),
            wanted: vec![place],
            clock: None,
            shape: Shape::Typed,
            ..reader.clone()
        };
        Some(Self::Csv(Box::new(keys.decoder())))
    }

    pub fn read(&self, records: &BinaryArray) -> Result<Vec<String>> {
        match self {
            Self::Json { path } => Ok(records
                .iter()
                .map(|record| text_at_path(record?, path))
                .map(Option::unwrap_or_default)
                .collect()),
            Self::Csv(decoder) => {
                let span = |(line, &start): (Option<&[u8]>, &i32)| {
                    let line = line.unwrap_or_default();
                    let line = line.strip_suffix(b"\n").unwrap_or(line);
                    let len = line.strip_suffix(b"\r").unwrap_or(line).len();
                    Span { start: start as u32, end: start as u32 + len as u32 }
                };
                let spans: Vec<Span> = records.iter().zip(records.value_offsets()).map(span).collect();
                let (batch, rejects) = decoder.decode(records.values(), &spans)?;
                let mut keys = batch.column(0).as_string::<i32>().iter();
                let key = |row| match rejects.binary_search_by_key(&row, |reject| reject.0) {
                    Ok(_) => String::new(),
                    Err(_) => keys.next().flatten().unwrap_or_default().trim().into(),
                };
                Ok((0..spans.len()).map(key).collect())
            }
        }
    }
}

impl Expression for KeyReader {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let keys = self.read(batch.column(0).as_binary()).map_err(|cause| cause.to_string())?;
        Ok(Arc::new(StringArray::from(keys)))
    }
}
