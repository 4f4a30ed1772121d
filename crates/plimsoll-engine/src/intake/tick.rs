//! Collects what the sequencer takes in one turn, and makes a flow of it for each table.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::prepare::Prepared;
use crate::error::Result;
use crate::flow::{DivertedRow, Mark, Marks, Rows, Run, StreamBatch, Stretch, Verdict};
use crate::gather::gather;

/// One table's share of a tick.
#[derive(Default)]
struct Share {
    /// A chunk, and rows of it.
    spans: Vec<(usize, Range<usize>)>,
    positions: Vec<u64>,
    /// Empty unless the table names its key.
    key_times_ms: Vec<i64>,
    steps: Vec<Mark>,
    aside: Vec<DivertedRow>,
}

pub(super) struct Tick {
    /// Tells this tick from earlier ones.
    pub first_position: u64,
    /// The position of the next record or event.
    pub position: u64,
    /// Chunks that have been used up, by feed.
    pub used: Vec<usize>,
    batches: Vec<RecordBatch>,
    stretch: Stretch,
    shares: Vec<Share>,
}

impl Tick {
    pub fn new(position: u64, tables: usize) -> Self {
        let shares = (0..tables).map(|_| Share::default()).collect();
        let (used, batches, stretch) = Default::default();
        Self { first_position: position, position, used, batches, stretch, shares }
    }

    pub fn len(&self) -> usize {
        (self.position - self.first_position) as usize
    }

    pub fn chunks(&self) -> usize {
        self.batches.len()
    }

    pub fn add_chunk(&mut self, chunk: &Prepared) -> usize {
        self.batches.push(chunk.batch.clone());
        self.stretch.chunks.push(chunk.records.clone());
        self.batches.len() - 1
    }

    /// Takes `rows` of a chunk, the first of which is its record `record`.
    pub fn add_rows(&mut self, table: usize, chunk: usize, rows: Range<usize>, record: usize) {
        if rows.is_empty() {
            return;
        }
        let share = &mut self.shares[table];
        self.stretch.runs.push(Run { position: self.position, chunk: chunk as u32, record: record as u32 });
        share.positions.extend(self.position..self.position + rows.len() as u64);
        self.position += rows.len() as u64;
        match share.spans.last_mut() {
            Some((last_chunk, last)) if *last_chunk == chunk && last.end == rows.start => last.end = rows.end,
            _ => share.spans.push((chunk, rows)),
        }
    }

    /// They are those of the rows that were last added.
    pub fn add_key_times(&mut self, table: usize, key_times_ms: &[i64]) {
        self.shares[table].key_times_ms.extend(key_times_ms);
    }

    pub fn add_reject(
        &mut self,
        table: usize,
        chunk: &Prepared,
        record: usize,
        reason: String,
    ) -> &DivertedRow {
        let (place, text) = (Some(chunk.records.place(record)), chunk.records.text(record).to_vec());
        let reject = DivertedRow {
            position: self.position,
            verdict: Verdict::Rejected,
            place,
            operator: None,
            text,
            reason,
        };
        self.position += 1;
        self.shares[table].aside.push_mut(reject)
    }

    pub fn add_mark(&mut self, table: usize, mark: Mark) {
        self.shares[table].steps.push(mark);
    }

    /// `tables` gives each table's schema, and its watermark before the tick.
    pub fn into_flows(self, tables: Vec<(SchemaRef, i64)>) -> Result<Vec<StreamBatch>> {
        let stretch = Arc::new(Stretch { until: self.position, ..self.stretch });
        let flows = self.shares.into_iter().zip(tables).map(|(share, (schema, before_ms))| {
            let batch = match &share.spans[..] {
                [(chunk, rows)] => self.batches[*chunk].slice(rows.start, rows.len()),
                spans => {
                    // Other tables' chunks have other columns, so only this table's are drawn on.
                    let (mut drawn, mut drawn_as) = (Vec::new(), vec![None; self.batches.len()]);
                    let mut picks = Vec::with_capacity(share.positions.len());
                    for (chunk, rows) in spans {
                        let index = *drawn_as[*chunk].get_or_insert_with(|| {
                            drawn.push(&self.batches[*chunk]);
                            drawn.len() - 1
                        });
                        picks.extend(rows.clone().map(|row| (index, row)));
                    }
                    gather(&schema, &drawn, &picks)?
                }
            };
            Ok(StreamBatch {
                rows: Rows {
                    key_times_ms: (!share.key_times_ms.is_empty()).then(|| share.key_times_ms.into()),
                    ..Rows::new(batch, share.positions)
                },
                marks: Marks::new(before_ms, share.steps.into()),
                until: self.position,
                port: 0,
                origins: Some(vec![stretch.clone()]),
                aside: share.aside,
                barrier: None,
            })
        });
        flows.collect()
    }
}
