//! Turns the changes of an updating result into plain rows, for a sink.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::flow::{Rows, StreamBatch};
use crate::keys::Keys;
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::state::KeyGroupSnapshot;

/// With no key, each row gets a first column that says what it does: `+I`, `-U`, `+U` or `-D`.
///
/// With a key, it gets a last column that says whether the key is deleted. A row that is taken back only
/// to be replaced is left out, so a reader never finds the key missing.
#[derive(Clone)]
pub struct Changes {
    pub key: Option<Vec<usize>>,
    pub schema: SchemaRef,
}

struct Replica {
    changes: Changes,
    /// A row that was taken back at the end of a part of an answer. The next part may replace it.
    undecided: Option<Rows>,
}

impl Operator for Replica {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        if let Some(undecided) = self.undecided.take() {
            let picks = Vec::from_iter([(0, 0)].into_iter().chain((0..flow.rows.len()).map(|row| (1, row))));
            flow.rows = Rows::gather(&flow.rows.batch.schema(), &[undecided, flow.rows.clone()], &picks)?;
        }
        let is_undecided =
            |&last: &usize| !flow.rows.change(last).adds() && flow.rows.positions[last] >= flow.until;
        if let Some(last) =
            flow.rows.len().checked_sub(1).filter(|last| self.changes.key.is_some() && is_undecided(last))
        {
            (self.undecided, flow.rows) = (Some(flow.rows.slice(last, 1)), flow.rows.slice(0, last));
        }
        self.changes.process(flow)
    }
}

impl Changes {
    fn process(&self, mut flow: StreamBatch) -> Result<StreamBatch> {
        if let Some(key) = self.key.as_ref().filter(|_| flow.rows.changes.is_some()) {
            let (rows, keys) = (&flow.rows, Keys::of(&flow.rows.batch, key)?);
            let is_replaced = |row: usize| {
                !rows.change(row).adds()
                    && rows.positions.get(row + 1) == Some(&rows.positions[row])
                    && keys.get(row + 1) == keys.get(row)
            };
            flow.rows =
                rows.take((0..rows.len()).filter(|&row| !is_replaced(row)).map(|row| row as u32).collect())?;
        }
        let (mut columns, changes) =
            (flow.rows.batch.columns().to_vec(), (0..flow.rows.len()).map(|row| flow.rows.change(row)));
        if self.key.is_some() {
            columns.push(Arc::new(changes.map(|change| Some(!change.adds())).collect::<BooleanArray>()));
        } else {
            columns.insert(
                0,
                Arc::new(StringArray::from_iter_values(changes.map(|change| change.symbol()))) as ArrayRef,
            );
        }
        (flow.rows.batch, flow.rows.changes) = (RecordBatch::try_new(self.schema.clone(), columns)?, None);
        Ok(flow)
    }
}

impl OperatorFactory for Changes {
    fn name(&self) -> String {
        "changes".into()
    }

    /// It looks at neighbouring rows, so it must not be fused with keyed replicas.
    fn kind(&self) -> Kind {
        if self.key.is_some() { Kind::Serial } else { Kind::Stateless }
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn create(&self, _context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Replica { changes: self.clone(), undecided: None }))
    }
}
