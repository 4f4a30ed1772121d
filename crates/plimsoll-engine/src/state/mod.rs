//! Checkpoints: what operators save, the barrier that collects it, and the folder that keeps it.

mod format;
mod signature;
mod store;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::format::Checkpoint;
pub use self::signature::Signature;
pub(crate) use self::signature::assign_saved;
pub(crate) use self::store::Store;
use crate::error::{Error, Result};

/// The saved state of one key group of an operator, or all of a serial one.
#[derive(Clone)]
pub struct Part {
    pub group: usize,
    pub bytes: Vec<u8>,
    pub(crate) files: Vec<Arc<Attachment>>,
}

impl Part {
    pub fn encode(group: usize, state: &impl Serialize) -> Result<Self> {
        let bytes = postcard::to_stdvec(state)
            .map_err(|cause| Error::State(format!("the state cannot be saved: {cause}")))?;
        Ok(Self { group, bytes, files: Vec::new() })
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(postcard::from_bytes(&self.bytes)?)
    }

    /// Decodes a pair whose second half an earlier format did not save.
    pub fn decode_extended<T: DeserializeOwned, Added: DeserializeOwned>(
        &self,
    ) -> Result<(T, Option<Added>)> {
        let (first, rest) = postcard::take_from_bytes(&self.bytes)?;
        Ok((first, (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose()?))
    }
}

/// A file that no longer changes. It is copied into the state folder once, however many checkpoints hold it.
pub(crate) struct Attachment {
    pub file: File,
    pub len: u64,
    /// Unique within the process.
    serial: u64,
}

impl Attachment {
    pub fn new(file: File, len: u64) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self { file, len, serial: SERIAL.fetch_add(1, Ordering::Relaxed) }
    }
}

/// Work that is done off the pipeline's thread, while rows flow on.
pub type Action = Box<dyn FnOnce() -> Result<()> + Send>;

/// The two phases of a sink's commit.
#[derive(Default)]
pub struct Pending {
    /// No row follows this barrier in this process, so nothing may be kept back.
    pub is_last: bool,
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
    pub gathered: Mutex<Gathered>,
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub tables: Vec<Part>,
    pub bookmarks: Vec<crate::source::Bookmarks>,
    pub position: u64,
    /// By the index of the operator.
    pub parts: BTreeMap<usize, Vec<Part>>,
    pub pending: Vec<Pending>,
    /// The time that operators spent on saving.
    pub saving: Duration,
}

pub(crate) fn batch_to_bytes(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn batch_from_bytes(bytes: &[u8]) -> Result<RecordBatch> {
    let batch = StreamReader::try_new(bytes, None)?.next();
    Ok(batch.ok_or_else(|| Error::State("a saved batch of rows is empty".into()))??)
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
        let error = Part::encode(0, &Flattened { rest: BTreeMap::new() }).err().unwrap();
        assert!(error.to_string().starts_with("the state cannot be saved"), "{error}");
    }
}
