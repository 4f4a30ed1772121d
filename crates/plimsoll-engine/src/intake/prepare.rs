//! Decodes a chunk, computes the table's columns, and rejects rows without a usable event time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, TimestampMillisecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMillisecondType;
use arrow::util::display::array_value_to_string;

use crate::error::Result;
use crate::graph::Table;
use crate::keys::Keys;
use crate::source::{Chunk, Decoded, Records};

/// The years 0 to 9999. Within these, no arithmetic on event times can overflow.
pub const EVENT_TIME_RANGE_MS: RangeInclusive<i64> = -62_167_219_200_000..=253_402_300_799_999;

pub(crate) struct Prepared {
    pub batch: RecordBatch,
    /// The index of each bad record, rising, with the reason.
    pub rejects: Vec<(usize, String)>,
    pub records: Arc<dyn Records>,
    pub size_bytes: usize,
    /// Empty if the table has no event time.
    pub events_ms: ScalarBuffer<i64>,
    pub arrivals_ms: Option<ScalarBuffer<i64>>,
    /// Empty unless the table names its key.
    pub key_hashes: Vec<u64>,
}

impl Prepared {
    /// The values of a row's key, as a person would know it.
    pub fn key_name(&self, key_columns: &[usize], row: usize) -> String {
        let value =
            |&column: &usize| array_value_to_string(self.batch.column(column), row).unwrap_or_default();
        key_columns.iter().map(value).collect::<Vec<_>>().join(", ")
    }

    /// Its records, usable or not.
    pub fn len(&self) -> usize {
        self.batch.num_rows() + self.rejects.len()
    }
}

pub(crate) fn prepare(table: &Table, chunk: Box<dyn Chunk>, read_ms: i64) -> Result<Prepared> {
    let size_bytes = chunk.size_bytes();
    let Decoded { mut batch, mut rejects, records } = chunk.decode()?;
    if table.event_time.as_ref().is_some_and(|time| time.reads_clock) {
        let times = TimestampMillisecondArray::from_value(read_ms, batch.num_rows()).with_timezone_utc();
        let columns = batch.columns().iter().cloned().chain([Arc::new(times) as _]);
        batch = RecordBatch::try_from_iter(columns.map(|column| ("", column)))?;
    }
    let computed = table.columns.apply(&batch)?;
    add_rejects(&mut rejects, computed.failures);
    let events_ms = Vec::new().into();
    let mut prepared = Prepared {
        batch: computed.batch,
        rejects,
        records,
        size_bytes,
        events_ms,
        arrivals_ms: None,
        key_hashes: Vec::new(),
    };
    let Some(event_time) = &table.event_time else { return Ok(prepared) };

    let times = prepared.batch.column(event_time.column).as_primitive::<TimestampMillisecondType>();
    let in_range = times.values().iter().fold(true, |all, time| all & EVENT_TIME_RANGE_MS.contains(time));
    if times.null_count() > 0 || !in_range {
        let name = table.columns.schema.field(event_time.column).name();
        let faults: Vec<Option<String>> = times.iter().map(|time| fault(name, time)).collect();
        let usable: BooleanArray = faults.iter().map(|fault| Some(fault.is_none())).collect();
        let failures = faults.into_iter().enumerate().filter_map(|(row, fault)| Some((row, fault?)));
        add_rejects(&mut prepared.rejects, failures.collect());
        prepared.batch = filter_record_batch(&prepared.batch, &usable)?;
    }
    let millis = |column: usize| prepared.batch.column(column).as_primitive::<TimestampMillisecondType>();
    prepared.events_ms = millis(event_time.column).values().clone();
    prepared.arrivals_ms =
        event_time.arrival_column.map(millis).map(|arrivals| match arrivals.null_count() {
            0 => arrivals.values().clone(),
            _ => arrivals.iter().map(|arrival| arrival.unwrap_or(i64::MIN)).collect(),
        });
    if !event_time.key_columns.is_empty() {
        prepared.key_hashes =
            Keys::of(&prepared.batch, &event_time.key_columns)?.hashes(prepared.batch.num_rows());
    }
    Ok(prepared)
}

fn fault(column: &str, time_ms: Option<i64>) -> Option<String> {
    match time_ms {
        None => Some(format!("column `{column}`: the event time is empty ('' or NULL)")),
        Some(ms) if EVENT_TIME_RANGE_MS.contains(&ms) => None,
        Some(ms) => {
            Some(format!("column `{column}`: the event time, {ms} ms, is outside the years 0 to 9999"))
        }
    }
}

/// Adds `failures`, which count only the rows not yet rejected, to `rejects`, which count all records.
pub fn add_rejects(rejects: &mut Vec<(usize, String)>, failures: Vec<(usize, String)>) {
    let (known, mut passed) = (rejects.len(), 0);
    for (row, reason) in failures {
        while passed < known && rejects[passed].0 <= row + passed {
            passed += 1;
        }
        rejects.push((row + passed, reason));
    }
    rejects.sort_by_key(|&(record, _)| record);
}
