//! Runs a job graph on a pool of threads.

mod chain;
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
mod survey;
mod task;
mod tuner;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

pub use self::explain::{Explanation, Stage, explain};
pub use self::launch::run;
use crate::dead_letters::DeadLetterOptions;
use crate::tuning::Tuning;

#[derive(Debug, Clone)]
pub struct Options {
    /// The most cores to keep busy.
    pub threads: NonZero<usize>,
    /// The most that the whole process may take. With none, half of what the machine allows.
    pub memory_bytes: Option<usize>,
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
    pub dead_letters: DeadLetterOptions,
    /// Caps on the size of flows, of chunks and of the state in memory. They change no result, which tests use them to show.
    pub max_flow_rows: Option<usize>,
    pub max_chunk_bytes: Option<usize>,
    pub max_state_bytes: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory_bytes: None,
            tuning: Tuning::Auto,
            is_profiled: true,
            is_trial: false,
            state_folder: None,
            checkpoint_interval: None,
            exact: false,
            dead_letters: DeadLetterOptions::default(),
            max_flow_rows: None,
            max_chunk_bytes: None,
            max_state_bytes: None,
        }
    }
}
