//! The job graph, operators and runtime of plimsoll.
//!
//! This crate is internal to plimsoll, and its interface may change in any release. Programs should use
//! the `plimsoll` crate.

mod batch;
pub mod clock;
mod control;
pub mod custom;
mod dead_letters;
mod error;
mod flow;
mod gather;
mod graph;
mod intake;
pub mod keys;
mod lookup;
mod memory;
mod migration;
mod operator;
pub mod operators;
mod part_limit;
mod refusals;
mod runtime;
pub mod source;
mod state;
mod status;
mod store;
mod tuning;
mod zone;

pub use batch::batch_of;
pub use control::Control;
pub use dead_letters::DeadLetterOptions;
pub use error::{Error, IoContext, Result, panic_message};
pub use flow::{Change, format_time};
pub use graph::{
    DEFAULT_IDLE_TIMEOUT, DEFAULT_KEY_RETENTION_MS, DEFAULT_MAX_ROWS_AHEAD, EventTime, Graph, InSilence,
    Stream, Table,
};
pub use intake::{EVENT_TIME_RANGE_MS, add_rejects};
pub use lookup::Lookup;
pub use memory::{Charge, MIN_MEMORY_BYTES, default_memory_bytes};
pub use operator::{Context, OperatorFactory};
pub use refusals::Refusals;
pub use runtime::{Explanation, Options, Stage, explain, run};
pub use state::{Action, Pending, Signature};
pub use status::{
    Inflow, OperatorStatus, Outcome, PartitionStatus, Reconfiguration, RegionStatus, Status, TableStatus,
    TuningStatus,
};
pub use tuning::Tuning;
pub use zone::Zone;
