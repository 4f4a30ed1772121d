//! What is shown of a job at one moment, here or on Flink. The scripts in `web` have the same types.
//!
//! It holds names and numbers, and never a table's options, so no secret can be served.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;

use super::lag::Lag;

/// Of a table's partitions, which may be thousands.
pub const PARTITIONS_SHOWN: usize = 16;

#[derive(Default, Serialize)]
pub struct Snapshot {
    pub name: String,
    pub state: String,
    /// The checkpoint that the job went on from.
    pub resumed_from: Option<u64>,
    /// Its command takes `--state`, and was not given it.
    pub could_keep_state: bool,
    /// Why `/healthz` fails.
    pub stalls: Vec<String>,
    /// What is being retried.
    pub troubles: Vec<String>,
    pub rows_in_per_second: Option<f64>,
    pub rows_out_per_second: Option<f64>,
    /// Of a job that runs here.
    pub counts: Option<Counts>,
    /// Of a job on Flink.
    pub cluster: Option<Footprint>,
    pub regions: Vec<Region>,
    /// Those with a streaming watermark.
    pub tables: Vec<Table>,
    /// Of the tables whose source knows it.
    pub lags: Vec<Lag>,
    pub checkpoints: Option<Checkpoints>,
}

#[derive(Serialize)]
pub struct Counts {
    pub rows_in: u64,
    pub rows_out: u64,
    pub late: u64,
    pub rejected: u64,
    pub bytes_in: u64,
    /// If the whole input is there.
    pub bytes_left: Option<u64>,
    pub state_bytes: u64,
    pub spilled_bytes: u64,
}

#[derive(Default, Serialize)]
pub struct Footprint {
    pub processes: usize,
    pub slots: u32,
    pub used_slots: u32,
    pub lag_rows: Option<f64>,
    /// The wall clock less the watermark.
    pub lag_ms: Option<i64>,
}

/// On Flink, a vertex.
#[derive(Serialize)]
pub struct Region {
    /// The operators of each pipeline.
    pub pipelines: Vec<Vec<String>>,
    pub kind: &'static str,
    /// The regions that it reads, by index.
    pub inputs: Vec<usize>,
    pub replicas: usize,
    /// The share of time in which a replica of its busiest pipeline works.
    pub busy: Option<f64>,
    pub rows_per_second: Option<f64>,
}

#[derive(Serialize)]
pub struct Table {
    pub name: String,
    pub policy: &'static str,
    pub late_rate: Option<f64>,
    pub rows: u64,
    pub behind: u64,
    pub far_ahead: u64,
    pub wait_ms: Option<i64>,
    pub watermark_ms: Option<i64>,
    /// The wall clock less the watermark.
    pub lag_ms: Option<i64>,
    pub held_back_by: Option<String>,
    pub lagging_keys: Vec<plimsoll_time::LaggingKey>,
    /// A sentence on why the watermark is no further.
    pub why: String,
    pub partition_count: usize,
    pub idle_count: usize,
    /// How many partitions are in each state.
    pub states: BTreeMap<&'static str, usize>,
    /// All of them, or some in each state.
    pub partitions: Vec<Partition>,
}

#[derive(Serialize)]
pub struct Partition {
    pub name: String,
    pub state: &'static str,
    /// The first of the files whose rows it counts with its own.
    pub continues: Option<String>,
    pub rows: u64,
    pub behind: u64,
    pub wait_ms: Option<i64>,
    pub watermark_ms: Option<i64>,
    pub lag_rows: Option<u64>,
}

#[derive(Serialize)]
pub struct Checkpoints {
    pub count: u64,
    pub interval_ms: Option<u64>,
    pub last: Option<LastCheckpoint>,
}

#[derive(Serialize)]
pub struct LastCheckpoint {
    pub at_ms: i64,
    pub took_ms: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Decision {
    pub at_ms: i64,
    /// A word or two, such as `rescale` or `note`.
    pub action: String,
    pub reason: String,
}

pub fn ms_since_1970(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

pub fn now_ms() -> i64 {
    ms_since_1970(SystemTime::now())
}

/// Nothing, for NaN.
pub fn known(figure: f64) -> Option<f64> {
    figure.is_finite().then_some(figure)
}
