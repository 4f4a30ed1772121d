//! Sources, sinks and formats for plimsoll.
//!
//! This crate is internal to plimsoll, and its interface may change in any release. Programs should use
//! the `plimsoll` crate.

mod datagen;
mod delivery;
pub mod files;
pub mod format;
mod kafka;
mod messages;
mod mqtt;
mod one_row;
mod options;
mod postgresql;
mod removed;
mod stdout;
mod table;
pub mod text;

pub use mqtt::share_a_client_id;
pub use one_row::OneRow;
pub use options::{
    OptionError, Options, SECRET_WORDS, did_you_mean, is_secret, parse_duration, parse_share, parse_size,
};
pub use removed::UnsentRows;
pub use stdout::StdoutSink;
pub use table::{Connector, SinkPlan, TableSpec, Takes, connector, refuse_options_for_reading};
