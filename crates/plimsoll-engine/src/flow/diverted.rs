//! Rows that are set aside, with what a person needs to find them and feed them in again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use chrono::{DateTime, SecondsFormat};

use super::{Identity, StreamBatch};
use crate::error::Result;
use crate::source::{Place, Records};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Late,
    Rejected,
}

/// The fields sort in the order in which rows are logged.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DivertedRow {
    pub position: u64,
    pub verdict: Verdict,
    /// Where the record was read, unless the row was derived inside the job.
    pub place: Option<Place>,
    /// The operator that set it aside, unless it could not be read at all.
    pub operator: Option<Identity>,
    pub text: Vec<u8>,
    pub reason: String,
}

impl DivertedRow {
    /// The place and the reason, for a message.
    pub fn describe(&self) -> String {
        match (&self.place, &self.operator) {
            (Some(place), _) => format!("{place}: {}", self.reason),
            (None, Some(operator)) => format!("{}: {}", operator.name, self.reason),
            (None, None) => self.reason.clone(),
        }
    }
}

/// Consecutive records of one chunk, at consecutive positions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub position: u64,
    pub chunk: u32,
    pub record: u32,
}

/// The records behind one stretch of positions.
#[derive(Default)]
pub(crate) struct Stretch {
    pub chunks: Vec<Arc<dyn Records>>,
    pub runs: Vec<Run>,
    pub until: u64,
}

pub(crate) type Origins = Vec<Arc<Stretch>>;

fn find(origins: &Origins, position: u64) -> Option<(&dyn Records, usize)> {
    origins.iter().filter(|stretch| position < stretch.until).find_map(|stretch| {
        let run =
            stretch.runs[stretch.runs.partition_point(|run| run.position <= position).checked_sub(1)?];
        let record = run.record as usize + (position - run.position) as usize;
        Some((stretch.chunks[run.chunk as usize].as_ref(), record))
    })
}

impl StreamBatch {
    /// Logs row `row` of this flow as late or rejected. The caller decides whether it still uses the row.
    pub fn set_aside(&mut self, row: usize, verdict: Verdict, by: &Identity, reason: String) -> Result<()> {
        let values = self.rows.batch.slice(row, 1);
        self.set_aside_as(row, verdict, by, reason, || Ok(values))
    }

    /// The same, where `values` gives the row as a person would know it.
    pub(crate) fn set_aside_as(
        &mut self,
        row: usize,
        verdict: Verdict,
        by: &Identity,
        reason: String,
        values: impl FnOnce() -> Result<RecordBatch>,
    ) -> Result<()> {
        let position = self.rows.positions[row];
        let (place, text) = match self.origins.as_ref().and_then(|origins| find(origins, position)) {
            Some((records, record)) => (Some(records.place(record)), records.text(record).to_vec()),
            None => (None, as_json(&values()?)?),
        };
        self.aside.push(DivertedRow { position, verdict, place, operator: Some(by.clone()), text, reason });
        Ok(())
    }

    /// Logs a row that an operator made at `position` as rejected.
    pub(crate) fn reject_derived(
        &mut self,
        position: u64,
        by: &Identity,
        row: &RecordBatch,
        reason: String,
    ) -> Result<()> {
        let (operator, text) = (Some(by.clone()), as_json(row)?);
        self.aside.push(DivertedRow {
            position,
            verdict: Verdict::Rejected,
            place: None,
            operator,
            text,
            reason,
        });
        Ok(())
    }
}

fn as_json(row: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(row)?;
    writer.finish()?;
    Ok(writer.into_inner().trim_ascii_end().to_vec())
}

/// An event time as messages and reports spell it.
pub fn format_time(time_ms: i64) -> String {
    DateTime::from_timestamp_millis(time_ms)
        .map_or_else(|| format!("{time_ms} ms"), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}
