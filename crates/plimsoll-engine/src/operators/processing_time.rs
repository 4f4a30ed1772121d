//! Gives rows the time at which they arrived, and lets that time stand in for the watermark.

use std::sync::Arc;

use arrow::array::{RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};

use super::PerFlow;
use crate::clock::ArrivalClock;
use crate::error::Result;
use crate::flow::{Mark, Marks, StreamBatch};
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::state::{KeyGroupSnapshot, Signature};

/// Appends the clock. `schema` is the input's, with that column last.
pub struct ProcessingTime {
    pub schema: SchemaRef,
    /// Present if the clock is to replace the input's watermark.
    pub signature: Option<Signature>,
}

fn append(flow: &mut StreamBatch, times_ms: Vec<i64>, schema: &SchemaRef) -> Result<()> {
    let mut columns = flow.rows.batch.columns().to_vec();
    let data_type = schema.field(columns.len()).data_type().clone();
    columns.push(Arc::new(TimestampMillisecondArray::from(times_ms).with_data_type(data_type)));
    flow.rows.batch = RecordBatch::try_new(schema.clone(), columns)?;
    Ok(())
}

impl OperatorFactory for ProcessingTime {
    fn name(&self) -> String {
        "processing-time".into()
    }

    fn kind(&self) -> Kind {
        if self.signature.is_some() { Kind::Serial } else { Kind::Stateless }
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        (column + 1 < self.schema.fields().len()).then_some(column)
    }

    fn signature(&self) -> Option<Signature> {
        // The state only guards against a clock that is set back.
        self.signature.clone().map(Signature::optional)
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (schema, clock) = (self.schema.clone(), context.control.arrivals());
        if self.signature.is_some() {
            let watermark_ms = saved.first().map_or(Ok(NO_WATERMARK), KeyGroupSnapshot::decode)?;
            return Ok(Box::new(ClockWatermark { schema, clock, watermark_ms, until: 0 }));
        }
        Ok(Box::new(PerFlow(move |mut flow: StreamBatch| {
            let times_ms = clock.times_ms(&flow.rows.positions);
            append(&mut flow, times_ms, &schema).map(|()| flow)
        })))
    }
}

struct ClockWatermark {
    schema: SchemaRef,
    clock: ArrivalClock,
    /// It is saved, so that no row is late if the machine's clock has been set back before a resume.
    watermark_ms: i64,
    until: u64,
}

impl Operator for ClockWatermark {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let (mut times_ms, before_ms) = (self.clock.times_ms(&flow.rows.positions), self.watermark_ms);
        times_ms.iter_mut().for_each(|time_ms| *time_ms = before_ms.max(*time_ms));
        append(&mut flow, times_ms, &self.schema)?;
        let end = flow.marks.steps.iter().find(|mark| mark.watermark_ms == END_OF_TIME).copied();
        let readings = self.clock.ending_in(self.until..end.map_or(flow.until, |end| end.position));
        let marks = readings.into_iter().map(|reading| Mark {
            position: reading.until - 1,
            watermark_ms: reading.time_ms,
            after_silence: false,
        });
        let steps = marks.chain(end).filter(|mark| mark.watermark_ms > before_ms);
        flow.marks = Marks::new(before_ms, steps.collect());
        (self.watermark_ms, self.until) = (flow.marks.after_ms(), flow.until);
        Ok(flow)
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        Ok(vec![KeyGroupSnapshot::encode(0, &self.watermark_ms)?])
    }
}
