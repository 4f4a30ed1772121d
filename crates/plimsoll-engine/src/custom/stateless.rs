//! A program's operator that keeps nothing from row to row.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::{Output, Row, RowBuffer, Site, UserError};
use crate::error::Result;
use crate::flow::{StreamBatch, Verdict};
use crate::operator::{Context, Guess, Kind, Operator, OperatorFactory};
use crate::operators::PerFlow;
use crate::state::KeyGroupSnapshot;

/// Turns each row into any number of rows. It may be called on many threads at once, and it may wait.
pub trait StatelessOperator: Send + Sync + 'static {
    /// Its output, as in `"car STRING, speed DOUBLE"`.
    fn columns(&self) -> &str;

    /// An error rejects the row, and drops what was emitted for it. A panic fails the job.
    fn process(&self, row: Row<'_>, output: &mut Output) -> Result<(), UserError>;
}

pub struct Stateless<T>(pub Arc<T>, pub Site);

impl<T: StatelessOperator> OperatorFactory for Stateless<T> {
    fn name(&self) -> String {
        self.1.name.clone()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.1.schema.clone()
    }

    fn guess(&self) -> Guess {
        Guess::new(1000.0, 1.0)
    }

    fn create(&self, context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (operator, site, identity) = (self.0.clone(), self.1.clone(), context.identity.clone());
        Ok(Box::new(PerFlow(move |mut flow: StreamBatch| {
            let (rows, mut output, mut from) =
                (RowBuffer::new(flow.rows.batch.columns())?, Output::new(&site), Vec::new());
            for row in 0..flow.rows.len() {
                let time_ms = site.time_column.map(|column| flow.rows.times(column)[row]);
                output.time_ms = time_ms.unwrap_or(0);
                match operator.process(rows.row(row, site.input.fields(), time_ms), &mut output) {
                    Ok(()) => from.resize(output.len(), row as u32),
                    Err(why) => {
                        output.truncate(from.len());
                        flow.set_aside(row, Verdict::Rejected, &identity, why.to_string())?;
                    }
                }
            }
            let derived = flow.rows.derive(output.into_batch(&site, &identity)?, &from.into())?;
            Ok(flow.derived(derived))
        })))
    }
}
