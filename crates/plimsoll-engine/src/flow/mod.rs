//! What travels along an edge of the job graph.
//!
//! Every record read has a *position*: its place in the job's one arrival order. A row derived inside
//! the job carries the position of the record that triggered it. Watermarks travel beside the rows as
//! marks on the same scale, so an operator can act as if it were fed row by row, however the rows were
//! cut into batches.

mod diverted;
mod identity;

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};

pub(crate) use self::diverted::{DivertedRow, Origins, Run, Stretch};
pub use self::diverted::{Verdict, format_time};
pub use self::identity::Identity;
pub(crate) use self::identity::timer_rank;
use crate::batch::batch_of;
use crate::error::Result;
use crate::gather::gather;
use crate::state::Barrier;

/// The usual limit, which lets a chunk of short records go as one flow.
pub(crate) const MAX_FLOW_ROWS: usize = 12_288;

/// What a row of an updating result does, as on Flink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Insert,
    /// Takes back a row that is being replaced.
    Before,
    After,
    Delete,
}

impl Change {
    pub fn adds(self) -> bool {
        matches!(self, Self::Insert | Self::After)
    }

    pub fn symbol(self) -> &'static str {
        ["+I", "-U", "+U", "-D"][self as usize]
    }
}

/// Rows in their defined order.
#[derive(Debug, Clone)]
pub struct Rows {
    pub batch: RecordBatch,
    /// One for each row, never falling.
    pub positions: ScalarBuffer<u64>,
    /// Present inside a replica of a keyed pipeline: bytes that order rows of equal position when the
    /// replicas' outputs are merged.
    pub ranks: Option<BinaryArray>,
    /// Absent if every row is inserted.
    pub changes: Option<Arc<[Change]>>,
    /// For rows of a table that names its key: the time that each row's key has reached with it.
    pub key_times_ms: Option<ScalarBuffer<i64>>,
}

impl Rows {
    pub fn new(batch: RecordBatch, positions: Vec<u64>) -> Self {
        Self { batch, positions: positions.into(), ranks: None, changes: None, key_times_ms: None }
    }

    pub fn empty(schema: SchemaRef) -> Self {
        Self::new(RecordBatch::new_empty(schema), Vec::new())
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    #[inline]
    pub fn change(&self, row: usize) -> Change {
        self.changes.as_ref().map_or(Change::Insert, |changes| changes[row])
    }

    /// The rows named by `picks`, each a part and a row in it, without their ranks.
    pub(crate) fn gather(schema: &SchemaRef, parts: &[Self], picks: &[(usize, usize)]) -> Result<Self> {
        let batch = gather(schema, &parts.iter().map(|rows| &rows.batch).collect::<Vec<_>>(), picks)?;
        let updates = parts.iter().any(|rows| rows.changes.is_some());
        let key_time_ms = |&(part, row): &(usize, usize)| {
            parts[part].key_times_ms.as_ref().map_or(NO_WATERMARK, |times| times[row])
        };
        let has_key_times = parts.iter().any(|rows| rows.key_times_ms.is_some());
        Ok(Self {
            key_times_ms: has_key_times.then(|| picks.iter().map(key_time_ms).collect()),
            changes: updates.then(|| picks.iter().map(|&(part, row)| parts[part].change(row)).collect()),
            ..Self::new(batch, picks.iter().map(|&(part, row)| parts[part].positions[row]).collect())
        })
    }

    /// The values of a `TIMESTAMP(3)` column that holds no NULL.
    pub(crate) fn times(&self, column: usize) -> &ScalarBuffer<i64> {
        self.batch.column(column).as_primitive::<TimestampMillisecondType>().values()
    }

    pub(crate) fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            batch: self.batch.slice(offset, len),
            positions: self.positions.slice(offset, len),
            ranks: self.ranks.as_ref().map(|ranks| ranks.slice(offset, len)),
            changes: self.changes.as_ref().map(|changes| changes[offset..][..len].into()),
            key_times_ms: self.key_times_ms.as_ref().map(|times| times.slice(offset, len)),
        }
    }

    /// The rows at `indices`, which must not fall.
    pub fn take(&self, indices: Vec<u32>) -> Result<Self> {
        let indices = UInt32Array::from(indices);
        let columns = self.batch.columns().iter().map(|column| take(column, &indices, None));
        let batch = batch_of(self.batch.schema(), columns.collect::<Result<_, _>>()?, indices.len())?;
        self.derive(batch, &indices)
    }

    /// New rows, each of which takes the place in the order of the row at its entry of `from`.
    pub fn derive(&self, batch: RecordBatch, from: &UInt32Array) -> Result<Self> {
        let positions = from.values().iter().map(|&row| self.positions[row as usize]).collect();
        let ranks = self.ranks.as_ref().map(|ranks| take(ranks, from, None)).transpose()?;
        let changes = self.changes.as_ref().map(|changes| changes_of(changes, from.values()));
        let key_times_ms = self
            .key_times_ms
            .as_ref()
            .map(|times| from.values().iter().map(|&row| times[row as usize]).collect());
        Ok(Self {
            batch,
            positions,
            ranks: ranks.map(|ranks| ranks.as_binary().clone()),
            changes,
            key_times_ms,
        })
    }
}

/// Half of an update that has lost its other half is a plain insertion or deletion.
fn changes_of(changes: &[Change], from: &[u32]) -> Arc<[Change]> {
    let change = |(place, &row): (usize, &u32)| match changes[row as usize] {
        Change::Before if from.get(place + 1) != Some(&(row + 1)) => Change::Delete,
        Change::After
            if row > 0
                && changes[row as usize - 1] == Change::Before
                && from[..place].last() != Some(&(row - 1)) =>
        {
            Change::Insert
        }
        change => change,
    };
    from.iter().enumerate().map(change).collect()
}

/// The watermark rises to `watermark_ms` after every row at `position`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub position: u64,
    pub watermark_ms: i64,
    /// Every input is silent until the next mark, so nothing more is expected at exactly this time either.
    pub after_silence: bool,
}

/// The watermark in force before a flow's first row, and its steps from there.
#[derive(Debug, Clone)]
pub struct Marks {
    pub before_ms: i64,
    pub steps: Arc<[Mark]>,
    /// Where a flow ends amid the rows of one position, the step after its own.
    pub(crate) next: Option<Mark>,
}

impl Marks {
    pub(crate) fn steady(watermark_ms: i64) -> Self {
        Self::new(watermark_ms, Arc::default())
    }

    pub(crate) fn new(before_ms: i64, steps: Arc<[Mark]>) -> Self {
        Self { before_ms, steps, next: None }
    }

    /// The end of time stays what it is. Lowered by that much, there is no watermark before it.
    pub(crate) fn lowered(&self, by_ms: i64) -> Self {
        let lower = |ms: i64| match (ms, by_ms) {
            (END_OF_TIME, _) => ms,
            (_, END_OF_TIME) => NO_WATERMARK,
            _ => ms.saturating_sub(by_ms),
        };
        let step = |mark: &Mark| Mark { watermark_ms: lower(mark.watermark_ms), ..*mark };
        let (steps, next) = (self.steps.iter().map(step).collect(), self.next.as_ref().map(step));
        Self { before_ms: lower(self.before_ms), steps, next }
    }

    pub fn after_ms(&self) -> i64 {
        self.steps.last().map_or(self.before_ms, |mark| mark.watermark_ms)
    }

    /// The watermark in force as each of the rows at `positions` arrives.
    pub fn in_force<'a>(&'a self, positions: &'a [u64]) -> impl Iterator<Item = i64> + 'a {
        let (mut steps, mut watermark_ms) = (self.steps.iter().peekable(), self.before_ms);
        positions.iter().map(move |&position| {
            while let Some(mark) = steps.next_if(|mark| mark.position < position) {
                watermark_ms = mark.watermark_ms;
            }
            watermark_ms
        })
    }
}

/// One message on an edge.
#[derive(Clone)]
pub struct StreamBatch {
    pub rows: Rows,
    pub marks: Marks,
    /// Every row and mark at a lower position has now been delivered on this edge.
    pub(crate) until: u64,
    /// Which input of the receiving operator this is for.
    pub(crate) port: usize,
    /// The records behind the rows, for as long as each row still stands for the record at its position.
    pub(crate) origins: Option<Origins>,
    /// Late and rejected rows, on their way to the dead-letter writer at the end of the graph.
    pub(crate) aside: Vec<DivertedRow>,
    /// A flow with a barrier has no rows or steps.
    pub(crate) barrier: Option<Arc<Barrier>>,
}

impl StreamBatch {
    /// A flow that says only how far its edge has come.
    pub(crate) fn bare(schema: SchemaRef, until: u64) -> Self {
        Self {
            rows: Rows::empty(schema),
            marks: Marks::steady(NO_WATERMARK),
            until,
            port: 0,
            origins: None,
            aside: Vec::new(),
            barrier: None,
        }
    }

    /// An early part of the answer to this flow: `rows`, of which more may come at `until`. The steps before
    /// that, and what has been set aside, move to it.
    pub(crate) fn part_before(&mut self, until: u64, rows: Rows) -> Self {
        let Marks { before_ms, ref steps, next } = self.marks;
        let (passed, ahead) = steps.split_at(steps.partition_point(|mark| mark.position < until));
        let marks = Marks { before_ms, steps: passed.into(), next: ahead.first().copied().or(next) };
        self.marks = Marks { before_ms: marks.after_ms(), steps: ahead.into(), next };
        let aside = std::mem::take(&mut self.aside);
        Self { rows, marks, until, port: 0, origins: None, aside, barrier: None }
    }

    /// The same flow with rows that no longer stand for records of the input.
    pub fn derived(self, rows: Rows) -> Self {
        Self { rows, origins: None, ..self }
    }
}
