//! Reads a recording into memory: each row's event time, arrival time and key.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, BinaryArray};
use arrow::datatypes::{DataType, Field, TimestampMillisecondType};
use indicatif::HumanCount;
use plimsoll_connectors::files::{FileSource, Location};
use plimsoll_connectors::format::{Decoder, Format, Reader, Shape, Span};
use plimsoll_engine::source::{Decoded, Reading, Source, SourceContext};
use plimsoll_engine::{EVENT_TIME_RANGE_MS, Error, Result, add_rejects};
use serde_json::Value;

use super::TuneArgs;
use crate::console;
use crate::failure::Failure;
use crate::input::{ARRIVAL, TIME};

/// As the policies take it.
pub const UNKNOWN_ARRIVAL: i64 = i64::MIN;

const CHUNK_BYTES: usize = 1 << 20;
const PIPE_POLL: Duration = Duration::from_millis(1);

/// At least one row, in the order of the file.
#[derive(Default)]
pub struct Trace {
    pub name: String,
    /// That of the column with the event time.
    pub time_name: String,
    pub events_ms: Vec<i64>,
    /// Absent if no row has one.
    pub arrivals_ms: Option<Vec<i64>>,
    pub keys: Option<Keys>,
    pub rejected: u64,
    pub first_reject: Option<String>,
}

#[derive(Default)]
pub struct Keys {
    pub names: Vec<String>,
    /// For each row, an index into `names`.
    pub of_rows: Vec<u32>,
    indexes: HashMap<String, u32>,
}

impl Keys {
    fn push(&mut self, name: &str) {
        let index = self.indexes.get(name).copied().unwrap_or_else(|| {
            let index = self.names.len() as u32;
            self.names.push(name.into());
            self.indexes.insert(name.into(), index);
            index
        });
        self.of_rows.push(index);
    }
}

/// The one file or pipe that `path` stands for.
pub fn locate(path: &Path) -> Result<Location, Failure> {
    let location = Location::new(path.into(), Path::new(""));
    if location.is_pipe() {
        return Ok(location);
    }
    match location.files()?.as_slice() {
        [file] => Ok(Location::new(file.clone(), Path::new(""))),
        files => Err(Failure::Usage(format!(
            "{} stands for {} files. Each has its own watermark, so name one",
            path.display(),
            files.len()
        ))),
    }
}

impl Trace {
    pub fn read(mut location: Location, args: &TuneArgs) -> Result<Self, Failure> {
        let mut reader = args.input.sniff(std::slice::from_mut(&mut location), args.key.as_deref())?.reader;
        let key_reader = args.key.as_ref().and_then(|_| KeyReader::split_from(&mut reader));
        let mut trace = Self {
            name: location.name_of(&location.path),
            time_name: args
                .input
                .time
                .clone()
                .unwrap_or_else(|| reader.columns[reader.wanted[0]].name().clone()),
            arrivals_ms: args.input.arrival.as_ref().map(|_| Vec::new()),
            keys: key_reader.as_ref().map(|_| Keys::default()),
            ..Self::default()
        };
        let (source, started) =
            (FileSource::new("the input", vec![location], reader, args.input.charset())?, Instant::now());
        let read = each_chunk(&source, |decoded| {
            let rows = HumanCount(trace.events_ms.len() as u64);
            if console::wants_progress() {
                console::show_message(format!("{rows} rows read"), started.elapsed());
            }
            trace.append(decoded, key_reader.as_ref())
        });
        console::clear_progress();
        read?;
        trace.arrivals_ms.take_if(|arrivals| arrivals.iter().all(|&arrival| arrival == UNKNOWN_ARRIVAL));
        if trace.events_ms.is_empty() {
            let (name, rejected) = (&trace.name, trace.rejected);
            return Err(Failure::from(Error::Rejected(match &trace.first_reject {
                Some(first) => {
                    format!("no row of {name} could be read ({rejected} rejected). The first: {first}")
                }
                None => format!("{name} has no rows"),
            })));
        }
        Ok(trace)
    }

    /// Whether the row's delay is known, as it is not where its arrival is missing among others that are there.
    pub fn has_delay(&self, row: usize) -> bool {
        self.arrivals_ms.as_ref().is_none_or(|arrivals_ms| arrivals_ms[row] != UNKNOWN_ARRIVAL)
    }

    fn append(&mut self, decoded: Decoded, key_reader: Option<&KeyReader>) -> Result<()> {
        let Decoded { batch, mut rejects, records } = decoded;
        let times = |column: usize| batch.column(column).as_primitive::<TimestampMillisecondType>();
        let keys = key_reader.map(|reader| reader.read(batch.column(0).as_binary())).transpose()?;
        let mut faults = Vec::new();
        for (row, event_ms) in times(TIME).iter().enumerate() {
            let Some(event_ms) = event_ms.filter(|ms| EVENT_TIME_RANGE_MS.contains(ms)) else {
                let (schema, is_empty) = (batch.schema(), event_ms.is_none());
                let fault = if is_empty { "empty" } else { "outside the years 0 to 9999" };
                faults.push((
                    row,
                    format!("column `{}`: the event time is {fault}", schema.field(TIME).name()),
                ));
                continue;
            };
            self.events_ms.push(event_ms);
            if let Some(arrivals_ms) = &mut self.arrivals_ms {
                let arrival_ms = times(ARRIVAL).is_valid(row).then(|| times(ARRIVAL).value(row));
                let arrival_ms = arrival_ms.filter(|ms| EVENT_TIME_RANGE_MS.contains(ms));
                arrivals_ms.push(arrival_ms.unwrap_or(UNKNOWN_ARRIVAL));
            }
            if let Some((all, keys)) = self.keys.as_mut().zip(keys.as_ref()) {
                all.push(&keys[row]);
            }
        }
        add_rejects(&mut rejects, faults);
        self.rejected += rejects.len() as u64;
        if let Some((record, reason)) = rejects.first() {
            self.first_reject.get_or_insert_with(|| format!("{}: {reason}", records.place(*record)));
        }
        Ok(())
    }
}

fn each_chunk(source: &FileSource, mut take: impl FnMut(Decoded) -> Result<()>) -> Result<()> {
    let (control, bookmarks) = Default::default();
    let context = SourceContext { control, bookmarks, state_folder: None, run_id: 0 };
    for mut partition in source.open(context)?.discover()? {
        loop {
            match partition.read(CHUNK_BYTES)? {
                Reading::Chunk(chunk) => take(chunk.decode()?)?,
                Reading::Silent | Reading::Waiting => std::thread::sleep(PIPE_POLL),
                Reading::End => break,
            }
        }
    }
    Ok(())
}

/// Takes the key from records that were read verbatim. One that is missing or unreadable is empty.
enum KeyReader {
    Csv(Box<Decoder>),
    Json { path: String },
}

impl KeyReader {
    fn split_from(reader: &mut Reader) -> Option<Self> {
        let place = reader.wanted.pop()?;
        if let Format::Json { .. } = reader.format {
            return Some(Self::Json { path: reader.columns[place].name().clone() });
        }
        let columns = reader.columns.iter().map(|column| Field::new(column.name(), DataType::Utf8, true));
        let keys =
            Reader { columns: columns.collect(), wanted: vec![place], shape: Shape::Typed, ..reader.clone() };
        Some(Self::Csv(Box::new(keys.decoder())))
    }

    fn read(&self, records: &BinaryArray) -> Result<Vec<String>> {
        match self {
            Self::Json { path } => Ok(records
                .iter()
                .map(|record| json_key(record?, path))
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

fn json_key(record: &[u8], path: &str) -> Option<String> {
    let object: Value = serde_json::from_slice(record).ok()?;
    match object.get(path).or_else(|| path.split('.').try_fold(&object, |inner, name| inner.get(name)))? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
