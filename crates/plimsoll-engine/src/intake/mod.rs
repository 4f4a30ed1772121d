//! From partitions to one ordered stream for each table.
//!
//! [`Feeds`] reads ahead in whatever order is convenient, chunks are decoded on any core, and the
//! [`Sequencer`] takes their rows in the defined order. Only the feeds know the wall clock: they turn a long
//! silence into an event.

mod feeds;
mod foresight;
mod head;
mod partition;
mod prepare;
mod sequencer;
mod table;
mod tick;

pub(crate) use feeds::{Feeds, ReadTask};
pub(crate) use foresight::Foresight;
pub use prepare::{EVENT_TIME_RANGE_MS, add_rejects};
pub(crate) use prepare::{Prepared, prepare};
pub(crate) use sequencer::{News, Sequencer, Stop, Turn};
pub(crate) use table::TableOrder;
