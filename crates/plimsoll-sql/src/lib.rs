//! Flink SQL to a plimsoll job graph.
//!
//! sqlparser parses queries and DataFusion evaluates expressions. Names and types are resolved here, by
//! Flink's rules, so that every error can point at its place in the file.
//!
//! This crate is internal to plimsoll, and its interface may change in any release. Programs should use
//! the `plimsoll` crate.

mod binder;
mod column;
mod destination;
mod environment;
mod error;
mod extensions;
pub mod flink;
mod functions;
mod job;
mod lower;
mod plan;
mod query;
mod scalar;
mod settings;
mod statements;
mod syntax;
mod table;
mod types;

pub use environment::Environment;
pub use error::SqlError;
pub use extensions::{Extensions, FunctionBody, OperatorKind};
pub use job::{PlannedJob, check, plan, split};
pub use settings::Settings;
