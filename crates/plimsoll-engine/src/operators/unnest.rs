//! Repeats each row once for each element of an array.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;

use crate::batch::{batch_of, bytes_of};
use crate::error::Result;
use crate::flow::StreamBatch;
use crate::operator::{Context, Guess, Kind, Operator, OperatorFactory};
use crate::part_limit::PartLimit;
use crate::state::KeyGroupSnapshot;

/// The array is the last column of its input. It gives the others, the element, and that one's place from one.
#[derive(Clone)]
pub struct Unnest {
    pub schema: SchemaRef,
    /// A row without elements is given once, with NULL.
    pub keeps_empty: bool,
}

impl OperatorFactory for Unnest {
    fn name(&self) -> String {
        "unnest".into()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        (column + 2 < self.schema.fields().len()).then_some(column)
    }

    fn guess(&self) -> Guess {
        Guess::new(40.0, 3.0)
    }

    fn create(&self, context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Replica { unnest: self.clone(), part_limit: context.part_limit.clone(), rest: None }))
    }
}

struct Replica {
    unnest: Unnest,
    part_limit: PartLimit,
    /// A flow that has been answered in part, with its next row and that one's next element.
    rest: Option<(StreamBatch, usize, usize)>,
}

impl Replica {
    fn answer(&mut self, mut flow: StreamBatch, mut row: usize, mut element: usize) -> Result<StreamBatch> {
        let (input, width) = (flow.rows.clone(), flow.rows.batch.num_columns() - 1);
        let lists = input.batch.column(width).as_list::<i32>();
        let repeated = input.batch.project(&Vec::from_iter(0..width))?;
        let row_bytes = bytes_of(&repeated) / input.len().max(1);
        let most_rows = self.part_limit.rows().min(self.part_limit.bytes() / (row_bytes + 1)).max(1);
        let (mut from, mut places) = (Vec::new(), Vec::new());
        while row < input.len() && from.len() < most_rows {
            let len = if lists.is_valid(row) { lists.value_length(row) as usize } else { 0 };
            let end = len.min(element + most_rows - from.len());
            places.extend((element..end).map(|place| Some(place as i32 + 1)));
            places.extend((len == 0 && self.unnest.keeps_empty).then_some(None));
            from.resize(places.len(), row as u32);
            (row, element) = if end == len { (row + 1, 0) } else { (row, end) };
        }
        let pick = |(&row, place): (&u32, &Option<i32>)| {
            Some((lists.offsets()[row as usize] + (*place)? - 1) as u32)
        };
        let picks: UInt32Array = from.iter().zip(&places).map(pick).collect();
        let from = UInt32Array::from(from);
        let columns = repeated.columns().iter().map(|column| take(column, &from, None));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        columns.extend([take(lists.values(), &picks, None)?, Arc::new(Int32Array::from(places))]);
        let rows = input.derive(batch_of(self.unnest.schema.clone(), columns, from.len())?, &from)?;
        if row == input.len() {
            return Ok(StreamBatch { rows, ..flow });
        }
        let part =
            StreamBatch { origins: flow.origins.clone(), ..flow.part_before(input.positions[row], rows) };
        self.rest = Some((flow, row, element));
        self.part_limit.note_full();
        Ok(part)
    }
}

impl Operator for Replica {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch> {
        self.answer(flow, 0, 0)
    }

    fn has_more(&self) -> bool {
        self.rest.is_some()
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        self.rest.take().map(|(flow, row, element)| self.answer(flow, row, element)).transpose()
    }
}
