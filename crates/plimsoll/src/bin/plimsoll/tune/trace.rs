//! Reads a recording into memory: each row's event time, arrival time and key.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMillisecondType;
use indicatif::HumanCount;
use plimsoll_connectors::files::{FileSource, Location};
use plimsoll_connectors::format::{Format, Sniffed};
use plimsoll_engine::source::{Decoded, Reading, Source, SourceContext};
use plimsoll_engine::{EVENT_TIME_RANGE_MS, Error, Result, add_rejects};

use super::TuneArgs;
use super::advice::Column;
use super::files::arrival_order;
use crate::console;
use crate::failure::Failure;
use crate::infer::look_at;
use crate::input::{ARRIVAL, InputArgs, TIME};
use crate::key_reader::KeyReader;

/// As the policies take it.
pub const UNKNOWN_ARRIVAL: i64 = i64::MIN;

const CHUNK_BYTES: usize = 1 << 20;
const PIPE_POLL: Duration = Duration::from_millis(1);

/// At least one row, in the order of arrival.
#[derive(Default)]
pub struct Trace {
    pub name: String,
    /// The event time, and any arrival.
    pub columns: Vec<Column>,
    pub events_ms: Vec<i64>,
    /// Absent if no row has one.
    pub arrivals_ms: Option<Vec<i64>>,
    pub keys: Option<Keys>,
    /// The column of the keys, if none was named and one was found.
    pub likely_key: Option<String>,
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

impl Trace {
    pub fn read(mut location: Location, args: &TuneArgs) -> Result<Self, Failure> {
        let likely_key = if args.key.is_none() { likely_key(&mut location, &args.input)? } else { None };
        let key = args.key.as_deref().or(likely_key.as_deref());
        let mut inputs = args.input.sniff(std::slice::from_mut(&mut location), key)?;
        let key_reader = key.and_then(|_| KeyReader::split_from(&mut inputs));
        let mut trace = Self {
            likely_key,
            name: location.name_of(&location.path),
            columns: columns_of(&inputs.first),
            arrivals_ms: args.input.arrival.as_ref().map(|_| Vec::new()),
            keys: key_reader.as_ref().map(|_| Keys::default()),
            ..Self::default()
        };
        let (source, started) = (inputs.into_source(vec![location], args.input.charset())?, Instant::now());
        let mut files: Vec<Range<usize>> = Vec::new();
        let read = each_chunk(&source, |file, decoded| {
            files.resize(file + 1, trace.events_ms.len()..trace.events_ms.len());
            let rows = HumanCount(trace.events_ms.len() as u64);
            if console::wants_progress() {
                console::show_message(format!("{rows} rows read"), started.elapsed());
            }
            trace.append(decoded, key_reader.as_ref())?;
            files[file].end = trace.events_ms.len();
            Ok(())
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
        if files.len() > 1 {
            trace.merge(&files);
        }
        Ok(trace)
    }

    fn merge(&mut self, files: &[Range<usize>]) {
        fn in_order<T: Copy>(values: &mut Vec<T>, order: &[usize]) {
            *values = order.iter().map(|&row| values[row]).collect();
        }
        let arrivals_ms = self.arrivals_ms.as_ref().filter(|all| !all.contains(&UNKNOWN_ARRIVAL));
        let order = arrival_order(files, arrivals_ms.unwrap_or(&self.events_ms));
        in_order(&mut self.events_ms, &order);
        self.arrivals_ms.iter_mut().for_each(|arrivals_ms| in_order(arrivals_ms, &order));
        self.keys.iter_mut().for_each(|keys| in_order(&mut keys.of_rows, &order));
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

/// A pipe cannot be looked at twice, and a log has no columns.
fn likely_key(location: &mut Location, input: &InputArgs) -> Result<Option<String>> {
    if location.is_pipe() {
        return Ok(None);
    }
    let inputs = input.sniff_quietly(std::slice::from_mut(location), None)?.0;
    let (Some(first), Some(Column::Named(time))) =
        (inputs.each.first(), columns_of(&inputs.first).into_iter().next())
    else {
        return Ok(None);
    };
    let inferred = look_at(location, &first.path, &input.spelling).ok().flatten();
    Ok(inferred
        .and_then(|(mut inferred, _)| inferred.likely_keys.remove(&time))
        .filter(|_| !matches!(inputs.first.reader.format, Format::Lines(_))))
}

fn columns_of(Sniffed { reader, header, paths, .. }: &Sniffed) -> Vec<Column> {
    let is_numbered = matches!(reader.format, Format::Csv(_)) && header.is_empty();
    let name = |column: usize| {
        format!("{}{}", if is_numbered { "column" } else { "" }, reader.columns[column].name())
    };
    let column = |(place, &column): (usize, &usize)| match reader.clock.filter(|_| place == 0) {
        Some(clock) => Column::DateAndClock(name(column), name(clock)),
        None if paths.contains(&name(column)) => Column::Path(name(column)),
        None => Column::Named(name(column)),
    };
    reader.wanted.iter().enumerate().map(column).collect()
}

fn each_chunk(source: &FileSource, mut take: impl FnMut(usize, Decoded) -> Result<()>) -> Result<()> {
    let (control, bookmarks) = Default::default();
    let context = SourceContext { control, bookmarks, state_folder: None, run_id: 0 };
    for (file, mut partition) in source.open(context)?.discover()?.into_iter().enumerate() {
        loop {
            match partition.read(CHUNK_BYTES)? {
                Reading::Chunk(chunk) => take(file, chunk.decode()?)?,
                Reading::Silent | Reading::Waiting => std::thread::sleep(PIPE_POLL),
                Reading::End => break,
            }
        }
    }
    Ok(())
}
