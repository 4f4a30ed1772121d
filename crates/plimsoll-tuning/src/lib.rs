//! The throughput model and the controller that tune a plimsoll job. For Flink, it also has the autoscaler
//! ([`elasticity`]), the choice of sites ([`placement`]), and the [`performance`] model that both use.
//!
//! Everything here takes observations and returns decisions: no clock, thread or I/O. So the same code
//! steers the engine and a simulation.
//!
//! This crate is internal to plimsoll, and its interface may change in any release.

mod controller;
pub mod elasticity;
mod layout;
mod model;
pub mod performance;
pub mod placement;
mod regions;
mod search;

pub use controller::{Controller, Decision, Sample, format_rate};
pub use layout::{Layout, RegionLayout};
pub use model::{OperatorCost, Prediction, Profile, RegionCost, Role};
pub use regions::{Vertex, form_regions};
pub use search::search;
