//! Passes on the first rows only.

use arrow::datatypes::SchemaRef;

use crate::control::Control;
use crate::error::Result;
use crate::flow::StreamBatch;
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::state::{KeyGroupSnapshot, Signature};

pub struct Limit {
    pub schema: SchemaRef,
    pub rows: u64,
    /// So many come before those, and are left out.
    pub offset: u64,
    /// Nothing else in the job wants more input once the limit is reached.
    pub ends_job: bool,
    pub signature: Signature,
}

impl OperatorFactory for Limit {
    fn name(&self) -> String {
        "limit".into()
    }

    fn kind(&self) -> Kind {
        Kind::Serial
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (rows_left, until) =
            saved.first().map_or(Ok((self.offset + self.rows, 0)), KeyGroupSnapshot::decode)?;
        Ok(Box::new(Countdown {
            rows: self.rows,
            rows_left,
            until,
            job: self.ends_job.then(|| context.control.clone()),
        }))
    }
}

struct Countdown {
    rows: u64,
    /// Those that are yet to be left out count too.
    rows_left: u64,
    /// One past the position of the last row that passed.
    until: u64,
    job: Option<Control>,
}

impl Operator for Countdown {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let passed = self.rows_left.min(flow.rows.len() as u64);
        let skipped = self.rows_left.saturating_sub(self.rows).min(passed);
        flow.rows = flow.rows.slice(skipped as usize, (passed - skipped) as usize);
        self.rows_left -= passed;
        self.until = flow.rows.positions.last().map_or(self.until, |last| last + 1);
        if let Some(job) = self.job.as_ref().filter(|_| self.rows_left == 0) {
            // How much more is read before the job stops is chance, so none of that is logged.
            flow.aside.retain(|row| row.position < self.until);
            job.finish();
        }
        Ok(flow)
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        Ok(vec![KeyGroupSnapshot::encode(0, &(self.rows_left, self.until))?])
    }
}
