//! What the runtime asks of an operator.

use std::any::Any;
use std::ops::Range;
use std::path::PathBuf;

use arrow::datatypes::SchemaRef;
use plimsoll_tuning::Role;

use crate::control::Control;
use crate::error::Result;
pub use crate::flow::Identity;
use crate::flow::StreamBatch;
use crate::memory::Charge;
use crate::part_limit::PartLimit;
use crate::refusals::Refusals;
use crate::state::{KeyGroupSnapshot, Pending, Signature};
use crate::store::Storage;

/// How an operator may be replicated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Stateless,
    /// State is held apart for each value of these input columns.
    Keyed(Vec<usize>),
    Serial,
}

impl Kind {
    /// That of an operator with state for each value of these columns, of which there may be none.
    pub fn by(keys: &[usize]) -> Self {
        if keys.is_empty() { Self::Serial } else { Self::Keyed(keys.into()) }
    }
}

/// What an operator is told when it is made.
#[derive(Clone)]
pub struct Context {
    pub identity: Identity,
    pub control: Control,
    pub refusals: Refusals,
    /// The job keeps checkpoints, so output may wait for them.
    pub durable: bool,
    /// The job runs only to be measured, and must write nothing.
    pub is_trial: bool,
    pub has_several_sinks: bool,
    /// Stays the same across resumes, and differs between runs.
    pub run_id: u64,
    pub threads: std::num::NonZero<usize>,
    /// The state folder, if the job is durable.
    pub state_folder: PathBuf,
    pub storage: Storage,
    pub(crate) part_limit: PartLimit,
}

impl Context {
    /// For buffers of the operator's own, which leave so much less memory for state.
    pub fn charge(&self) -> Charge {
        Charge::new(&self.storage.budget.meter_of(self.identity.index))
    }
}

/// What an operator is taken to cost until it has been measured.
#[derive(Debug, Clone, Copy)]
pub struct Guess {
    pub seconds_per_row: f64,
    /// Rows out for each row in.
    pub selectivity: f64,
    pub role: Role,
}

impl Guess {
    pub fn new(nanoseconds_per_row: f64, selectivity: f64) -> Self {
        Self { seconds_per_row: nanoseconds_per_row * 1e-9, selectivity, role: Role::Work }
    }
}

/// The unchanging description of an operator, from which replicas are made.
pub trait OperatorFactory: Any + Send + Sync {
    fn name(&self) -> String;

    fn kind(&self) -> Kind;

    fn schema(&self) -> SchemaRef;

    /// The input column that output column `column` copies, if any. This lets a key be traced.
    fn copies(&self, _column: usize) -> Option<usize> {
        None
    }

    fn guess(&self) -> Guess {
        Guess::new(5.0, 1.0)
    }

    /// What gives the operator's state its meaning, if it has state.
    fn signature(&self) -> Option<Signature> {
        None
    }

    /// The local files that it reads by itself.
    fn files(&self) -> Vec<std::path::PathBuf> {
        Vec::new()
    }

    /// Memory that it takes and cannot count.
    fn buffer_bytes(&self) -> usize {
        0
    }

    /// Makes a replica that holds the `saved` state, which is empty on a first start.
    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>>;
}

/// One replica of an operator. It sees each flow once, in order.
pub trait Operator: Send {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch>;

    /// An operator may give the answer to one flow in several. While this is true it is asked for
    /// [`Operator::more`], and is given nothing new.
    fn has_more(&self) -> bool {
        false
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        Ok(None)
    }

    /// Called at every barrier, before [`Operator::save`]: a sink says what must be made durable before
    /// the checkpoint is, and what to publish after it.
    fn prepare(&mut self, _pending: &mut Pending) -> Result<()> {
        Ok(())
    }

    /// The state as of the last flow: a part for each key group, or one part if the operator is serial.
    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        Ok(Vec::new())
    }

    /// Gives up the state and timers of these key groups, for another replica to [`Operator::adopt`].
    fn hand_over(&mut self, _groups: Range<usize>) -> Result<Option<Box<dyn Any + Send>>> {
        Ok(None)
    }

    fn adopt(&mut self, _groups: Box<dyn Any + Send>) {}
}
