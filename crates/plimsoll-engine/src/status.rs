//! How far a job has come. The last status of a job is its summary.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use plimsoll_time::{LaggingKey, PolicySpec, Report};
use plimsoll_tuning::{Layout, Profile};

/// Counts cover the whole run, across resumes.
#[derive(Debug, Clone, Default)]
pub struct Status {
    /// Records read, whether or not they were usable.
    pub rows_in: u64,
    pub rows_out: u64,
    pub late: u64,
    pub rejected: u64,
    pub late_files: Vec<PathBuf>,
    pub reject_files: Vec<PathBuf>,
    pub bytes_in: u64,
    pub total_bytes: Option<u64>,
    /// An exact run is in its first pass, which only notes times.
    pub is_surveying: bool,
    pub tables: Vec<TableStatus>,
    pub resumed_from: Option<u64>,
    /// Checkpoints written by this process.
    pub checkpoints: u64,
    /// What the last one wrote, which is what had changed since the one before.
    pub last_checkpoint_bytes: u64,
    pub last_checkpoint_at: Option<SystemTime>,
    /// From sending its barrier until it was on disk.
    pub last_checkpoint_took: Duration,
    /// Absent if no state is kept.
    pub checkpoint_interval: Option<Duration>,
    /// The most state that this process has had at once, in memory and on disk.
    pub state_bytes: u64,
    /// What this process has written to disk to stay within its memory.
    pub spilled_bytes: u64,
    pub tuning: TuningStatus,
    /// What is wrong at present, such as a lost broker, by what it concerns.
    pub troubles: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct TableStatus {
    pub name: String,
    pub rows: u64,
    pub policy: Option<PolicySpec>,
    pub watermark_ms: Option<i64>,
    /// The partition with the lowest watermark, which is the next to be read.
    pub held_back_by: Option<String>,
    pub idle_timeout: Option<Duration>,
    pub partitions: Vec<PartitionStatus>,
    /// If the table names its key, a few of those whose rows are overdue: first those that it waits for.
    pub lagging_keys: Vec<LaggingKey>,
}

#[derive(Debug, Clone)]
pub struct PartitionStatus {
    pub name: String,
    pub idle: bool,
    pub watermark_ms: Option<i64>,
    /// The first of the files that it continues. The report covers them all.
    pub continues: Option<String>,
    /// A file whose first rows have been read, and whose turn has not come.
    pub is_queued: bool,
    pub report: Report,
    /// The records that the service holds and the job has not read: Kafka's lag.
    pub unread_rows: Option<u64>,
}

/// What a partition has to give, whether or not the job is taking it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inflow {
    /// Records have been read ahead.
    Ready,
    /// It has had nothing more for this long.
    Silent(Duration),
    /// It may have more, which could not be had for this long.
    Withheld(Duration),
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The input ended.
    Finished,
    /// The job was stopped with a checkpoint, and can be resumed.
    Paused,
    /// The job was stopped with nowhere to keep its state, so the input was taken to have ended.
    Interrupted,
    /// The state folder is that of a finished job, so nothing was done.
    AlreadyFinished,
    /// The reader of standard output left.
    OutputClosed,
}

#[derive(Debug, Clone, Default)]
pub struct TuningStatus {
    pub layout: Layout,
    /// The costs since this process started. They are guesses until rows have come.
    pub profile: Profile,
    /// The latest, oldest first.
    pub reconfigurations: Vec<Reconfiguration>,
    pub notes: Vec<String>,
    pub started_at: Option<SystemTime>,
    pub first_reason: &'static str,
    /// In the order of the layout.
    pub regions: Vec<RegionStatus>,
    /// When their totals were taken, since `started_at`.
    pub measured_at_seconds: f64,
}

#[derive(Debug, Clone)]
pub struct RegionStatus {
    pub kind: &'static str,
    /// The regions that it reads.
    pub inputs: Vec<usize>,
    pub operators: Vec<OperatorStatus>,
}

/// Totals over all replicas, since this process started the job.
#[derive(Debug, Clone, Default)]
pub struct OperatorStatus {
    pub name: String,
    /// The one that it writes.
    pub table: Option<String>,
    pub rows_in: u64,
    pub busy_seconds: f64,
}

#[derive(Debug, Clone)]
pub struct Reconfiguration {
    /// Since this process started the job.
    pub at_seconds: f64,
    pub layout: Layout,
    pub reason: String,
    pub predicted_rows_per_s: f64,
    /// The longest gap in a changed region's output, from its last flow before to its first after.
    pub pause_ms: f64,
}
