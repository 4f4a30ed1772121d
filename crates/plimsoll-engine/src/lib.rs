//! The job graph, operators and runtime of plimsoll.
//!
//! This crate is internal to plimsoll, and its interface may change in any release. Programs should use
//! the `plimsoll` crate.

mod aside;
pub mod custom;
mod error;
mod flow;
mod gather;
mod graph;
mod intake;
pub mod keys;
mod ledger;
mod operator;
pub mod operators;
mod refusals;
mod runtime;
pub mod source;
mod state;
mod tuning;
mod zone;

pub use aside::format_time;
pub use error::{Error, IoContext, Result, panic_message};
pub use flow::{Change, batch_of};
pub use graph::{DEFAULT_IDLE_TIMEOUT, DEFAULT_MAX_ROWS_AHEAD, EventTime, Graph, InSilence, Stream, Table};
pub use intake::{EVENT_TIME_RANGE_MS, add_rejects};
pub use ledger::LedgerOptions;
pub use operator::{Blueprint, Context};
pub use refusals::Refusals;
pub use runtime::{
    Control, Explanation, Inflow, Options, Outcome, PartitionStatus, Stage, Status, TableStatus, explain, run,
};
pub use state::{Action, Pending, Signature};
pub use tuning::{OperatorStatus, Reconfiguration, RegionStatus, Tuning, TuningStatus};
pub use zone::Zone;
