//! Operators that programs supply. They see rows of plain values, or Arrow batches if they ask for those.

pub(crate) mod cache;
pub(crate) mod stateful;
mod stateless;
mod value;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;

pub use self::stateful::{Context, Stateful, StatefulOperator};
pub use self::stateless::{Stateless, StatelessOperator};
pub use self::value::{Row, RowBuffer, Value, column_of};
use crate::error::{Error, Result};
use crate::operator::Identity;
use crate::state::Signature;

/// Any error of a program's own.
pub type UserError = Box<dyn std::error::Error + Send + Sync>;

/// Where a job uses a program's operator.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    pub input: SchemaRef,
    pub keys: Vec<usize>,
    pub time_column: Option<usize>,
    /// The operator's own columns, and then the event time if the input has one.
    pub schema: SchemaRef,
    pub signature: Signature,
}

/// Adds a program's operator to a graph, whatever its type.
pub type AddToGraph = Arc<dyn Fn(&mut crate::Graph, Site, crate::Stream) -> crate::Stream + Send + Sync>;

/// Takes an operator's rows.
#[derive(Debug)]
pub struct Output {
    columns: Vec<Vec<Value>>,
    times_ms: Vec<i64>,
    /// The event time of what is being emitted.
    time_ms: i64,
    wrong_width: Option<usize>,
}

impl Output {
    fn new(site: &Site) -> Self {
        let width = site.schema.fields().len() - usize::from(site.time_column.is_some());
        Self { columns: vec![Vec::new(); width], times_ms: Vec::new(), time_ms: 0, wrong_width: None }
    }

    /// Emits a row, with a value for each of the operator's columns. Any other number of values, or one
    /// that does not fit its column, fails the job.
    pub fn emit(&mut self, values: impl IntoIterator<Item = Value>) {
        let mut width = 0;
        for value in values {
            if let Some(column) = self.columns.get_mut(width) {
                column.push(value);
            }
            width += 1;
        }
        self.wrong_width = self.wrong_width.or((width != self.columns.len()).then_some(width));
        self.times_ms.push(self.time_ms);
    }

    fn len(&self) -> usize {
        self.times_ms.len()
    }

    fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.times_ms.truncate(rows);
    }

    fn into_batch(self, site: &Site, identity: &Identity) -> Result<RecordBatch> {
        let blame = |cause: String| Error::Operator { operator: identity.name.to_string(), cause };
        if let Some(width) = self.wrong_width {
            return Err(blame(format!(
                "it emitted {width} value(s) for its {} column(s)",
                self.columns.len()
            )));
        }
        let columns = self.columns.iter().zip(site.schema.fields()).map(|(values, field)| {
            column_of(values, field.data_type())
                .map_err(|why| blame(format!("column `{}`: {why}", field.name())))
        });
        let mut columns = columns.collect::<Result<Vec<ArrayRef>>>()?;
        if let Some(time) = site.schema.fields().get(columns.len()) {
            columns.push(Arc::new(
                TimestampMillisecondArray::from(self.times_ms).with_data_type(time.data_type().clone()),
            ));
        }
        Ok(RecordBatch::try_new(site.schema.clone(), columns)?)
    }
}
