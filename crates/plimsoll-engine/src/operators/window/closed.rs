//! The results of windows that have closed, in the order of their keys, to be given a part at a time.

use arrow::array::{BinaryBuilder, RecordBatch};

use super::pane::Pane;
use super::{WindowAggregate, bound_columns};
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::{append, decode_column, sort_by_key};
use crate::operator::Identity;
use crate::operators::aggregate::Accumulators;
use crate::runtime::timer_rank;

pub(super) struct Closed {
    end: i64,
    /// That of the mark which closed it.
    pub position: u64,
    /// Each key, followed by its results.
    bytes: Vec<u8>,
    /// Where the rows that have yet to be given start, each after a number that served to sort it.
    starts: std::vec::IntoIter<(u64, usize)>,
}

impl Closed {
    pub fn new(end: i64, position: u64, mut totals: Pane, shape: &Accumulators) -> Self {
        let tables = totals.settled(shape);
        let mut starts = Vec::with_capacity(tables.iter().flatten().map(|table| table.len()).sum());
        let mut bytes =
            Vec::with_capacity(tables.iter().flatten().map(|table| table.encoded_bytes(shape)).sum());
        for table in tables.iter_mut().filter_map(Option::take) {
            for slot in 0..table.len() {
                starts.push((0, bytes.len()));
                append(&mut bytes, table.key(slot));
                shape.write_results(table.cells(slot, shape), &mut bytes);
            }
        }
        sort_by_key(&bytes, &mut starts);
        Self { end, position, bytes, starts: starts.into_iter() }
    }

    pub fn rows_left(&self) -> usize {
        self.starts.len()
    }
}

/// Takes the first rows of `windows`. They are ranked if they are to be merged with other replicas' rows.
pub(super) fn take_rows(
    windows: &mut [Closed],
    max_rows: usize,
    plan: &WindowAggregate,
    ranked_by: Option<&Identity>,
) -> Result<Rows> {
    let (mut whole, mut ends, mut positions) = (Vec::<&[u8]>::new(), Vec::new(), Vec::new());
    for Closed { end, position, bytes, starts } in windows {
        let (bytes, room) = (&*bytes, max_rows - whole.len());
        whole.extend(starts.take(room).map(|(_, start)| &bytes[start..]));
        ends.resize(whole.len(), *end);
        positions.resize(whole.len(), *position);
    }
    let (mut rests, mut columns) = (whole.clone(), Vec::new());
    let (keys, others) = plan.schema.fields().split_at(plan.keys.len());
    for key in keys {
        columns.push(decode_column(&mut rests, key.data_type())?);
    }
    let ranks = ranked_by.map(|identity| {
        let mut ranks = BinaryBuilder::with_capacity(whole.len(), 32 * whole.len());
        for ((row, rest), &end) in whole.iter().zip(&rests).zip(&ends) {
            timer_rank(&mut ranks, identity, end, &row[..row.len() - rest.len()]);
        }
        ranks.finish()
    });
    for aggregate in &others[..plan.aggregates.len()] {
        columns.push(decode_column(&mut rests, aggregate.data_type())?);
    }
    columns.extend(bound_columns(plan.windows, plan.zone, &ends, &plan.schema));
    Ok(Rows { ranks, ..Rows::new(RecordBatch::try_new(plan.schema.clone(), columns)?, positions) })
}
