//! Checkpoints: what operators save, the barrier that collects it, and the folder that keeps it.

mod batches;
mod file;
mod folder;
mod format;
mod signature;

use std::collections::BTreeMap;

use std::sync::Arc;

use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::batches::{batch_from_bytes, batch_to_block, batch_to_bytes};
pub(crate) use self::file::{Block, Lifetime, ReadAhead, StateFile, StateFiles, end_block};
pub(crate) use self::folder::StateFolder;
pub(crate) use self::format::{Checkpoint, VERSION};
pub use self::signature::Signature;
pub(crate) use self::signature::assign_saved;
use crate::error::{Error, Result};

/// The saved state of one key group of an operator, or all of a serial one.
#[derive(Clone)]
pub struct KeyGroupSnapshot {
    pub group: usize,
    pub bytes: Vec<u8>,
    /// Those that the bytes refer to.
    pub(crate) files: Vec<Arc<StateFile>>,
    /// What was written to them for this checkpoint.
    pub(crate) written_bytes: u64,
}

impl KeyGroupSnapshot {
    pub(crate) fn of_bytes(group: usize, bytes: Vec<u8>) -> Self {
        Self { group, bytes, files: Vec::new(), written_bytes: 0 }
    }

    pub fn encode(group: usize, state: &impl Serialize) -> Result<Self> {
        let bytes = postcard::to_stdvec(state)
            .map_err(|cause| Error::State(format!("the state cannot be saved: {cause}")))?;
        Ok(Self::of_bytes(group, bytes))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(postcard::from_bytes(&self.bytes)?)
    }
}

/// Work that is done off the pipeline's thread, while rows flow on.
pub type Action = Box<dyn FnOnce() -> Result<()> + Send>;

/// The two phases of a sink's commit.
#[derive(Default)]
pub struct Pending {
    /// No row follows this barrier in this process, so nothing may be kept back.
    pub is_last: bool,
    /// The job has read all of its input, and was neither stopped nor interrupted.
    pub has_ended: bool,
    /// Run before the checkpoint is written, and only if it is.
    pub syncs: Vec<Action>,
    /// Run once the checkpoint is durable.
    pub commits: Vec<Action>,
    pub(crate) rows_out: u64,
}

/// Travels with the rows, and gathers the state of everything that it passes.
pub(crate) struct Barrier {
    pub saves_state: bool,
    pub is_last: bool,
    pub has_ended: bool,
    pub gathered: Mutex<Gathered>,
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub tables: Vec<KeyGroupSnapshot>,
    pub bookmarks: Vec<crate::source::Bookmarks>,
    pub position: u64,
    /// By the index of the operator.
    pub parts: BTreeMap<usize, Vec<KeyGroupSnapshot>>,
    pub pending: Vec<Pending>,
    /// The time that operators spent on saving.
    pub saving: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize)]
    struct Flattened {
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }

    #[test]
    fn state_that_cannot_be_saved_is_not_called_unreadable() {
        let error = KeyGroupSnapshot::encode(0, &Flattened { rest: BTreeMap::new() }).err().unwrap();
        assert!(error.to_string().starts_with("the state cannot be saved"), "{error}");
    }
}
