//! Filters and computed columns. A row on which an expression fails is rejected alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::{Schema, SchemaRef};
use plimsoll_time::NO_WATERMARK;

use super::PerFlow;
use crate::batch::batch_of;
use crate::error::Result;
use crate::flow::{StreamBatch, Verdict};
use crate::operator::{Context, Guess, Identity, Kind, Operator, OperatorFactory};
use crate::state::KeyGroupSnapshot;

pub trait Expression: Send + Sync {
    /// A value for each row, or the reason why some row has none.
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String>;

    /// The column that this merely copies, if it does.
    fn copies(&self) -> Option<usize> {
        None
    }
}

struct Column(usize);

impl Expression for Column {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        Ok(batch.column(self.0).clone())
    }

    fn copies(&self) -> Option<usize> {
        Some(self.0)
    }
}

/// An expression for each output column, over the rows that pass a filter.
#[derive(Clone)]
pub struct Projection {
    pub filter: Option<Arc<dyn Expression>>,
    pub columns: Vec<Arc<dyn Expression>>,
    pub schema: SchemaRef,
    /// Values that are needed more than once. Each is appended to the input: the first list before the filter,
    /// and the second after it.
    pub shared: [Vec<Arc<dyn Expression>>; 2],
}

fn with_shared(rows: RecordBatch, shared: &[Arc<dyn Expression>]) -> Result<RecordBatch, String> {
    shared.iter().try_fold(rows, |rows, expression| {
        let value = expression.evaluate(&rows)?;
        let columns = rows.columns().iter().cloned().chain([value]);
        RecordBatch::try_from_iter(columns.map(|column| ("", column))).map_err(|cause| cause.to_string())
    })
}

pub(crate) struct Projected {
    pub batch: RecordBatch,
    /// The input row behind each output row, unless all were kept.
    pub kept: Option<Vec<u32>>,
    /// The input rows on which an expression failed, rising.
    pub failures: Vec<(usize, String)>,
}

impl Projection {
    /// With no filter.
    pub fn new(columns: Vec<Arc<dyn Expression>>, schema: SchemaRef) -> Self {
        Self { filter: None, columns, schema, shared: Default::default() }
    }

    /// The first `count` columns of `input`, as they are.
    pub fn first(input: &Schema, count: usize) -> Self {
        let columns = (0..count).map(|index| Arc::new(Column(index)) as _).collect();
        Self::new(columns, Arc::new(Schema::new(&input.fields()[..count])))
    }

    pub(crate) fn apply(&self, input: &RecordBatch) -> Result<Projected> {
        let mut failures = Vec::new();
        if let Ok((batch, kept)) = self.attempt(input) {
            return Ok(Projected { batch, kept, failures });
        }
        // Halve what fails until the bad rows stand alone.
        let (mut batches, mut all_kept) = (Vec::new(), Vec::new());
        let mut untried = vec![(0, input.num_rows())];
        while let Some((start, len)) = untried.pop() {
            match self.attempt(&input.slice(start, len)) {
                Ok((batch, kept)) => {
                    let kept = kept.unwrap_or_else(|| (0..len as u32).collect());
                    all_kept.extend(kept.into_iter().map(|row| row + start as u32));
                    batches.push(batch);
                }
                Err(reason) if len == 1 => failures.push((start, reason)),
                Err(_) => untried.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
            }
        }
        Ok(Projected { batch: concat_batches(&self.schema, &batches)?, kept: Some(all_kept), failures })
    }

    fn attempt(&self, input: &RecordBatch) -> Result<(RecordBatch, Option<Vec<u32>>), String> {
        let (mut rows, mut kept) = (input.clone(), None);
        if let Some(filter) = self.filter.as_ref().filter(|_| input.num_rows() > 0) {
            rows = with_shared(rows, &self.shared[0])?;
            let mut mask = filter.evaluate(&rows)?.as_boolean().clone();
            if arrow::array::Array::null_count(&mask) > 0 {
                mask = prep_null_mask_filter(&mask);
            }
            if mask.true_count() < input.num_rows() {
                rows = filter_record_batch(&rows, &mask).map_err(|cause| cause.to_string())?;
                kept = Some(mask.values().set_indices_u32().collect());
            }
        }
        if rows.num_rows() == 0 {
            return Ok((RecordBatch::new_empty(self.schema.clone()), kept));
        }
        let rows = with_shared(rows, &self.shared[1])?;
        let columns = self.columns.iter().map(|column| column.evaluate(&rows)).collect::<Result<_, _>>()?;
        let batch =
            batch_of(self.schema.clone(), columns, rows.num_rows()).map_err(|cause| cause.to_string())?;
        Ok((batch, kept))
    }

    fn process(&self, mut flow: StreamBatch, identity: &Identity) -> Result<StreamBatch> {
        let Projected { batch, kept, failures } = self.apply(&flow.rows.batch)?;
        for (row, reason) in failures {
            // A row that is taken back was rejected when it came.
            if flow.rows.change(row).adds() {
                flow.set_aside(row, Verdict::Rejected, identity, reason)?;
            }
        }
        match kept {
            Some(kept) => flow.rows = flow.rows.derive(batch, &UInt32Array::from(kept))?,
            None => flow.rows.batch = batch,
        }
        Ok(flow)
    }
}

/// A [`Projection`] as an operator.
pub struct Calc {
    pub name: String,
    pub projection: Projection,
}

impl OperatorFactory for Calc {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.projection.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        self.projection.columns[column].copies()
    }

    fn guess(&self) -> Guess {
        let computed = self.projection.columns.iter().filter(|column| column.copies().is_none()).count();
        Guess::new(1.0 + 20.0 * (computed + usize::from(self.projection.filter.is_some())) as f64, 1.0)
    }

    fn create(&self, context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (projection, identity) = (self.projection.clone(), context.identity.clone());
        Ok(Box::new(PerFlow(move |flow| projection.process(flow, &identity))))
    }
}

/// Appends the watermark in force for each row. `schema` is the input's, with that column last.
pub struct WatermarkColumn {
    pub schema: SchemaRef,
}

impl OperatorFactory for WatermarkColumn {
    fn name(&self) -> String {
        "current-watermark".into()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        (column + 1 < self.schema.fields().len()).then_some(column)
    }

    fn create(&self, _context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let schema = self.schema.clone();
        Ok(Box::new(PerFlow(move |mut flow: StreamBatch| {
            let in_force = flow.marks.in_force(&flow.rows.positions);
            let watermarks: TimestampMillisecondArray =
                in_force.map(|ms| (ms != NO_WATERMARK).then_some(ms)).collect();
            let mut columns = flow.rows.batch.columns().to_vec();
            columns
                .push(Arc::new(watermarks.with_data_type(schema.field(columns.len()).data_type().clone())));
            flow.rows.batch = RecordBatch::try_new(schema.clone(), columns)?;
            Ok(flow)
        })))
    }
}
