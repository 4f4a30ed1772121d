//! Finds what a sink still owes when an edit has taken it out of its job, or has changed where it writes.

use std::path::{Path, PathBuf};

use plimsoll_engine::operators::RemovedSinks;
use plimsoll_engine::{Refusals, Result};

use crate::delivery::Saved;
use crate::{files, postgresql};

/// How the descriptions of the sinks that spool their rows begin. Any other with a state is a path.
const SPOOLING: [&str; 2] = ["Kafka topic ", "PostgreSQL table "];

pub struct UnsentRows {
    /// What the job's relative paths are relative to.
    pub folder: PathBuf,
}

impl RemovedSinks for UnsentRows {
    fn release(
        &self,
        description: &str,
        saved: &[u8],
        state_folder: &Path,
        refusals: &Refusals,
    ) -> Result<Option<String>> {
        if saved.is_empty() {
            return Ok(None);
        }
        if !SPOOLING.iter().any(|start| description.starts_with(start)) {
            let hidden = files::unpublished_files(description, &self.folder, saved)?;
            let hidden: Vec<_> = hidden.iter().map(|path| path.display().to_string()).collect();
            return Ok(hidden.first().map(|first| match hidden.len() {
                1 => format!("rows to publish, in {first}"),
                count => format!("rows to publish, in {count} files such as {first}"),
            }));
        }
        let Some(saved) = Saved::decode(Some(saved))? else { return Ok(None) };
        let (spool, batch) = saved.last_batch(state_folder);
        if let Some(path) = spool.unsent(&batch) {
            return Ok(Some(format!("{} rows to send, in {}", batch.end - batch.first, path.display())));
        }
        postgresql::log_kept_rejects(&spool, &batch, refusals).map(|()| None)
    }
}
