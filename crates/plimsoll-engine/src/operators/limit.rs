//! Passes on the first rows only.

use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::flow::Flow;
use crate::operator::{Blueprint, Context, Kind, Operator};
use crate::runtime::Control;
use crate::state::{Part, Signature};

pub struct Limit {
    pub schema: SchemaRef,
    pub rows: u64,
    /// Nothing else in the job wants more input once the limit is reached.
    pub ends_job: bool,
    pub signature: Signature,
}

impl Blueprint for Limit {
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

    fn create(&self, context: &Context, saved: Vec<Part>) -> Result<Box<dyn Operator>> {
        let saved = saved.first().map(Part::decode_extended).transpose()?;
        let (rows_left, until) = saved.unwrap_or((self.rows, None));
        Ok(Box::new(Countdown {
            rows_left,
            until: until.unwrap_or(0),
            job: self.ends_job.then(|| context.control.clone()),
        }))
    }
}

struct Countdown {
    rows_left: u64,
    /// One past the position of the last row that passed.
    until: u64,
    job: Option<Control>,
}

impl Operator for Countdown {
    fn process(&mut self, mut flow: Flow) -> Result<Flow> {
        let passed = self.rows_left.min(flow.rows.len() as u64);
        flow.rows = flow.rows.slice(0, passed as usize);
        self.rows_left -= passed;
        self.until = flow.rows.positions.last().map_or(self.until, |last| last + 1);
        if let Some(job) = self.job.as_ref().filter(|_| self.rows_left == 0) {
            // How much more is read before the job stops is chance, so none of that is logged.
            flow.aside.retain(|row| row.position < self.until);
            job.finish();
        }
        Ok(flow)
    }

    fn save(&mut self) -> Result<Vec<Part>> {
        Ok(vec![Part::encode(0, &(self.rows_left, self.until))?])
    }
}
