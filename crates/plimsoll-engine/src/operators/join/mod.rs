//! Joins. The two sides are brought to one shape and merged by a union, so a join has a single input:
//! whether the row is of the right side, its time, its packed values, and then the key.

mod outer;
mod symmetric;
pub(crate) mod temporal;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, Schema, SchemaRef};

pub use self::outer::OuterJoin;
pub use self::symmetric::{Join, JoinBounds};
pub use self::temporal::TemporalJoin;
use super::Expression;
use super::keyed::KeyContext;
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::{Keys, NULL_KEY, decode_rows};

/// A condition is worked out for the pairs with so many bytes of held rows at once.
const CANDIDATE_BYTES: usize = 64 << 10;

/// These columns of each row, as one value.
pub struct Pack(pub Vec<usize>);

impl Expression for Pack {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let columns: Vec<_> = self.0.iter().map(|&column| batch.column(column).clone()).collect();
        let packed =
            Keys::pack(&columns, batch.num_rows()).and_then(|packed| packed.into_array(batch.num_rows()));
        Ok(Arc::new(packed.map_err(|cause| cause.to_string())?))
    }
}

/// The two sides of a join. Its output is the left's columns, and then the right's.
#[derive(Clone)]
pub struct JoinInput {
    schemas: [SchemaRef; 2],
    joined: SchemaRef,
    /// A row of NULL for each side.
    paddings: [Vec<u8>; 2],
    /// What a pair must pass, beyond its key and its times. An inner join leaves that to a filter.
    condition: Option<Arc<dyn Expression>>,
}

pub struct Tagged {
    is_right: BooleanArray,
    times: ScalarBuffer<i64>,
    values: BinaryArray,
    /// A key with a NULL or a NaN matches nothing.
    has_key: Option<NullBuffer>,
}

impl Tagged {
    fn side(&self, row: usize) -> usize {
        self.is_right.value(row).into()
    }

    fn has_key(&self, row: usize) -> bool {
        self.has_key.as_ref().is_none_or(|has_key| has_key.is_valid(row))
    }
}

impl JoinInput {
    pub const TIME: usize = 1;
    /// The columns before the key.
    pub const FIRST_KEY: usize = 3;

    pub fn new(schemas: [SchemaRef; 2], condition: Option<Arc<dyn Expression>>) -> Self {
        let fields: Vec<_> = schemas.iter().flat_map(|schema| schema.fields().iter().cloned()).collect();
        let paddings = schemas.each_ref().map(|schema| NULL_KEY.repeat(schema.fields().len()));
        Self { schemas, joined: Arc::new(Schema::new(fields)), paddings, condition }
    }

    fn prepare(rows: &Rows) -> Tagged {
        let columns = rows.batch.columns();
        Tagged {
            is_right: columns[0].as_boolean().clone(),
            times: columns[Self::TIME].as_primitive::<Int64Type>().values().clone(),
            values: columns[2].as_binary().clone(),
            has_key: all_present(&columns[Self::FIRST_KEY..]),
        }
    }

    fn show(&self, row: &RecordBatch) -> Result<RecordBatch> {
        let side = usize::from(row.column(0).as_boolean().value(0));
        decode_rows(vec![row.column(2).as_binary::<i32>().value(0)], &self.schemas[side])
    }

    /// Whether each pair of a left and a right row passes the condition, if there is one.
    fn passing<'a>(
        &self,
        pairs: impl Iterator<Item = [&'a [u8]; 2]>,
        context: &mut KeyContext,
    ) -> Result<Option<Vec<bool>>> {
        let Some(condition) = &self.condition else { return Ok(None) };
        let rows: Vec<Vec<u8>> = pairs.map(|pair| pair.concat()).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        Ok(Some(context.holds(
            condition.as_ref(),
            &decode_rows(rows.iter().map(Vec::as_slice).collect(), &self.joined)?,
        )))
    }
}

/// The rows whose key can equal another.
pub(crate) fn all_present(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns.iter().fold(None, |present, column| {
        let is_number = match column.data_type() {
            DataType::Float32 => {
                Some(column.as_primitive::<Float32Type>().values().iter().map(|x| !x.is_nan()).collect())
            }
            DataType::Float64 => {
                Some(column.as_primitive::<Float64Type>().values().iter().map(|x| !x.is_nan()).collect())
            }
            _ => None,
        };
        let present = NullBuffer::union(present.as_ref(), column.logical_nulls().as_ref());
        NullBuffer::union(present.as_ref(), is_number.as_ref())
    })
}

/// The row of `side` and a row of the other, as left and right.
fn in_order<'a>(side: usize, own: &'a [u8], other: &'a [u8]) -> [&'a [u8]; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}
