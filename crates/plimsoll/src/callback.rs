//! A sink that hands rows to a program's function.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use plimsoll_engine::custom::{Row, RowBuffer, UserError};
use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Context, Error, Pending, Result};

type OnBatch = dyn FnMut(&RecordBatch) -> Result<(), UserError> + Send;

#[derive(Clone)]
pub(crate) struct Callback {
    /// That of the method which set it.
    name: &'static str,
    on_batch: Arc<Mutex<OnBatch>>,
}

impl Callback {
    pub fn new(
        name: &'static str,
        on_batch: impl FnMut(&RecordBatch) -> Result<(), UserError> + Send + 'static,
    ) -> Self {
        Self { name, on_batch: Arc::new(Mutex::new(on_batch)) }
    }

    pub fn of_rows(mut on_row: impl FnMut(Row<'_>) -> Result<(), UserError> + Send + 'static) -> Self {
        Self::new("on_row", move |batch| {
            let rows = RowBuffer::new(batch.columns())?;
            (0..batch.num_rows()).try_for_each(|row| on_row(rows.row(row, batch.schema_ref().fields(), None)))
        })
    }
}

impl Sink for Callback {
    fn describe(&self) -> String {
        "the program".into()
    }

    fn open(&self, _context: &Context, _saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }
}

impl Writer for Callback {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.on_batch.lock()(batch)
            .map_err(|why| Error::Operator { operator: self.name.into(), cause: why.to_string() })
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}
