//! Runs, scales and places jobs on Apache Flink, over its REST interface.
//!
//! This crate is internal to plimsoll, and its interface may change in any release.

pub mod autoscale;
pub mod calibration;
mod error;
mod files;
mod json;
mod rest;
pub mod submit;

use self::error::root_cause;
pub use self::error::{Error, Result};
pub use self::rest::{Connection, Rest};
