//! Runs a job graph on a pool of threads.

mod chain;
mod control;
mod coordinator;
mod explain;
mod late_rate;
mod launch;
mod merge;
mod pool;
mod region;
mod scheduler;
mod shuffle;
mod stage;
mod status;
mod survey;
mod task;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

pub use self::control::Control;
pub use self::explain::{Explanation, Stage, explain};
pub use self::launch::run;
pub(crate) use self::merge::timer_rank;
pub(crate) use self::pool::Pool;
pub use self::status::{Inflow, Outcome, PartitionStatus, Status, TableStatus};
use crate::ledger::LedgerOptions;
use crate::tuning::Tuning;

#[derive(Debug, Clone)]
pub struct Options {
    /// The most cores to keep busy.
    pub threads: NonZero<usize>,
    pub tuning: Tuning,
    /// False leaves only the wall clock, so that the profiler's own cost can be measured.
    pub is_profiled: bool,
    /// Nothing is written, and no source is told how far it has been read.
    pub is_trial: bool,
    /// Where checkpoints are kept, if they are.
    pub state_folder: Option<PathBuf>,
    pub checkpoint_interval: Option<Duration>,
    /// Look ahead, and leave no row behind the watermark.
    pub exact: bool,
    pub ledger: LedgerOptions,
    /// Caps on the size of flows and of chunks. They change no result, which tests use them to show.
    pub max_flow_rows: Option<usize>,
    pub max_chunk_bytes: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            tuning: Tuning::Auto,
            is_profiled: true,
            is_trial: false,
            state_folder: None,
            checkpoint_interval: None,
            exact: false,
            ledger: LedgerOptions::default(),
            max_flow_rows: None,
            max_chunk_bytes: None,
        }
    }
}
