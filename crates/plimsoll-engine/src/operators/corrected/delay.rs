//! Passes rows on under a lower watermark.

use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::flow::StreamBatch;
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::operators::PerFlow;
use crate::state::KeyGroupSnapshot;

pub struct DelayWatermark {
    pub delay_ms: i64,
    pub schema: SchemaRef,
}

impl OperatorFactory for DelayWatermark {
    fn name(&self) -> String {
        "delay-watermark".into()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        Some(column)
    }

    fn create(&self, _context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let delay_ms = self.delay_ms;
        Ok(Box::new(PerFlow(move |flow: StreamBatch| {
            Ok(StreamBatch { marks: flow.marks.lowered(delay_ms), ..flow })
        })))
    }
}
