//! The Kafka connector against a real broker.

mod kept;
mod losses;
mod markers;
mod reading;
mod recovery;
pub mod topic;
mod upserts;
mod writing;
