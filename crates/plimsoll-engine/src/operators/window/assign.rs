//! Repeats each row once for each of its windows, with the window's start, end and time appended.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Windows, bound_columns, wall_times};
use crate::error::Result;
use crate::flow::StreamBatch;
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::operators::PerFlow;
use crate::state::KeyGroupSnapshot;
use crate::zone::Zone;

#[derive(Clone)]
pub struct AssignWindows {
    pub windows: Windows,
    pub zone: Zone,
    pub time_column: usize,
    pub schema: SchemaRef,
}

impl AssignWindows {
    fn process(&self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let (mut from, mut ends) = (Vec::new(), Vec::new());
        for (row, &time) in wall_times(&flow.rows, self.time_column, self.zone).iter().enumerate() {
            let row_ends = self.windows.first_end(time)..=self.windows.last_end(time);
            ends.extend(row_ends.step_by(self.windows.step() as usize));
            from.resize(ends.len(), row as u32);
        }
        if self.windows.per_row() > 1 || from.len() < flow.rows.len() {
            flow.rows = flow.rows.take(from)?;
        }
        let mut columns = flow.rows.batch.columns().to_vec();
        columns.extend(bound_columns(self.windows, self.zone, &ends, &self.schema));
        flow.rows.batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        Ok(flow)
    }
}

impl OperatorFactory for AssignWindows {
    fn name(&self) -> String {
        "assign-windows".into()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        (column + 3 < self.schema.fields().len()).then_some(column)
    }

    fn create(&self, _context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let assign = self.clone();
        Ok(Box::new(PerFlow(move |flow| assign.process(flow))))
    }
}
