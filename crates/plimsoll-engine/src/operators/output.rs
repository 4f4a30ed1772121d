//! The end of a pipeline: hands encoded rows to a sink, and counts them.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use crate::control::Control;
use crate::error::{Error, Result};
use crate::flow::StreamBatch;
use crate::operator::{Context, Guess, Kind, Operator, OperatorFactory};
use crate::refusals::Refusals;
use crate::state::{KeyGroupSnapshot, Pending, Signature};

pub trait Sink: Send + Sync {
    /// Says where rows go, without secrets. A resumed job finds the sink's state by this.
    fn describe(&self) -> String;

    /// About the most memory that its client holds, which state then cannot have.
    fn buffer_bytes(&self) -> usize {
        0
    }

    /// If so, it can be neither added to a job that has begun, nor taken out of one.
    fn needs_every_row(&self) -> bool {
        false
    }

    /// `saved` is what [`Writer::prepare`] returned for the checkpoint that the job resumes from. What
    /// that checkpoint was to publish may or may not have been published.
    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>>;
}

pub trait Writer: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Called at each barrier. Returns the writer's state.
    fn prepare(&mut self, pending: &mut Pending) -> Result<Vec<u8>>;
}

/// Reads the state of sinks that are in a checkpoint, and no longer in the job.
pub trait RemovedSinks: Send + Sync {
    /// Says what would be lost with the sink, if anything. It changes nothing on disk.
    fn release(
        &self,
        description: &str,
        saved: &[u8],
        state_folder: &Path,
        refusals: &Refusals,
    ) -> Result<Option<String>>;
}

pub struct Output(pub Arc<dyn Sink>);

impl Output {
    /// The facet of a signature that holds the sink's description.
    pub(crate) const DESTINATION: &str = "destination";
}

impl OperatorFactory for Output {
    fn name(&self) -> String {
        "write".into()
    }

    fn kind(&self) -> Kind {
        Kind::Serial
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn signature(&self) -> Option<Signature> {
        let signature = Signature::new("sink").with(Self::DESTINATION, self.0.describe());
        Some(if self.0.needs_every_row() { signature } else { signature.optional() })
    }

    fn buffer_bytes(&self) -> usize {
        self.0.buffer_bytes()
    }

    fn guess(&self) -> Guess {
        Guess { role: plimsoll_tuning::Role::Sink, ..Guess::new(10.0, 0.0) }
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let open = || self.0.open(context, saved.first().map(|part| part.bytes.as_slice()));
        let writer = (!context.is_trial).then(open).transpose()?;
        let (control, schema) = (context.control.clone(), self.schema());
        Ok(Box::new(Writing {
            has_siblings: context.has_several_sinks,
            writer,
            control,
            schema,
            rows_since_barrier: 0,
            state: Vec::new(),
        }))
    }
}

struct Writing {
    has_siblings: bool,
    /// A trial has none, and nor has a sink whose reader has left.
    writer: Option<Box<dyn Writer>>,
    control: Control,
    schema: SchemaRef,
    rows_since_barrier: u64,
    state: Vec<u8>,
}

impl Writing {
    /// A reader that has left ends the job, unless other sinks have work to finish.
    fn with_writer<T>(&mut self, work: impl FnOnce(&mut dyn Writer) -> Result<T>) -> Result<Option<T>> {
        match self.writer.as_mut().map(|writer| work(writer.as_mut())).transpose() {
            Err(Error::OutputClosed) if self.has_siblings => {
                self.writer = None;
                Ok(None)
            }
            result => result,
        }
    }
}

impl Operator for Writing {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch> {
        if !flow.rows.is_empty() && self.with_writer(|writer| writer.write(&flow.rows.batch))?.is_some() {
            self.rows_since_barrier += flow.rows.len() as u64;
            self.control.update(|status| status.rows_out += flow.rows.len() as u64);
        }
        Ok(StreamBatch {
            aside: flow.aside,
            barrier: flow.barrier,
            ..StreamBatch::bare(self.schema.clone(), flow.until)
        })
    }

    fn prepare(&mut self, pending: &mut Pending) -> Result<()> {
        pending.rows_out += std::mem::take(&mut self.rows_since_barrier);
        self.state = self.with_writer(|writer| writer.prepare(pending))?.unwrap_or_default();
        Ok(())
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        Ok(vec![KeyGroupSnapshot::of_bytes(0, std::mem::take(&mut self.state))])
    }
}
