//! Watermark policies and reordering for plimsoll.
//!
//! Everything here is a state machine that is handed its observations: no clock, thread or I/O.
//!
//! This crate is internal to plimsoll, and its interface may change in any release.

mod adaptive;
mod by_key;
mod fixed;
mod gaussian;
mod ledger;
mod policy;
mod reorder;
mod snapshot;
mod spec;

pub use adaptive::Experience;
pub use by_key::{KeyAware, KeyedRows, LaggingKey, MAX_TRACKED_KEYS, Standing};
pub use policy::{
    Advance, Burst, END_OF_TIME, Leap, NO_WATERMARK, Observations, Policy, PolicySpec, Report, SnapshotError,
};
pub use reorder::ReorderBuffer;
