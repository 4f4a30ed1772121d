//! Spools records with each checkpoint, and sends them once it is durable.
//!
//! The server commits a marker with the records: the count of them so far. After any doubt, the marker says
//! where to go on, so no transaction has to outlive its client.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use plimsoll_engine::operators::Writer;
use plimsoll_engine::{Context, Control, Error, Pending, Result};
use serde::{Deserialize, Serialize};

use super::records_of;
use super::spool::{Batch, Spool, SpoolWriter};

/// With this much spooled, a checkpoint is asked for, and rows wait for the one before it to be sent.
const FULL_BATCH_BYTES: u64 = 16 << 20;
const BACK_PRESSURE_PAUSE: Duration = Duration::from_millis(2);

/// A server that keeps a marker. Both calls last through an outage.
pub(crate) trait Transactional: Send + 'static {
    /// The count of records that it has, which is at least that of those before the batch.
    fn committed(&mut self, batch: &Batch) -> Result<u64>;

    /// Sends what it lacks of the batch.
    fn send(&mut self, batch: &Batch) -> Result<()>;
}

/// An at-least-once writer saves nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// The name of the marker.
    pub id: String,
    /// Within the state folder.
    spool_folder: String,
    batch: Batch,
}

impl Saved {
    pub fn decode(saved: Option<&[u8]>) -> Result<Option<Self>> {
        Ok(saved.filter(|bytes| !bytes.is_empty()).map(postcard::from_bytes).transpose()?)
    }

    pub fn fresh(context: &Context, connector: &str, id_prefix: &str) -> Self {
        // Two sinks of a job may write to one server, and their place in the job may change with an edit.
        let sink_id = RandomState::new().hash_one(context.identity.index) as u32;
        Self {
            id: format!("{id_prefix}-{:016x}-{sink_id:08x}", context.run_id),
            spool_folder: format!("{connector}-sink-{sink_id:08x}"),
            batch: Batch::default(),
        }
    }

    pub fn spool(&self, context: &Context) -> Spool {
        self.last_batch(&context.state_folder).0
    }

    pub fn last_batch(&self, state_folder: &Path) -> (Spool, Batch) {
        (Spool { folder: state_folder.join(&self.spool_folder) }, self.batch)
    }
}

pub(crate) struct ExactlyOnce<T> {
    saved: Saved,
    spool: Spool,
    writer: SpoolWriter,
    server: Arc<Mutex<T>>,
    /// Set only once a barrier has passed the whole job. Waiting any earlier could keep it from a thread.
    is_committing: Arc<AtomicBool>,
    control: Control,
}

pub(crate) fn with_rows_kept(error: Error) -> Error {
    match error {
        Error::Connector(why) => Error::Connector(format!(
            "{}. Unsent rows are kept for the next start",
            why.trim_end_matches('.')
        )),
        other => other,
    }
}

impl<T: Transactional> ExactlyOnce<T> {
    /// Sends what the server lacks of the batch in the checkpoint.
    pub fn open(context: &Context, saved: Saved, mut server: T, destination: &str) -> Result<Self> {
        let (spool, batch) = (saved.spool(context), saved.batch);
        plimsoll_disk::create_folder(&spool.folder)?;
        let committed = server.committed(&batch).map_err(with_rows_kept)?;
        if committed < batch.end {
            spool.verify(&batch)?;
            let rows = batch.end - committed;
            tracing::info!(
                "sending again {rows} rows of the last checkpoint, which had not reached {destination}"
            );
            server.send(&batch).map_err(with_rows_kept)?;
        } else if committed > batch.end {
            let rows = committed - batch.end;
            tracing::warn!(
                "{destination} has {rows} rows from after this checkpoint, which will be repeated"
            );
        }
        let next = committed.max(batch.end);
        spool.note(next)?;
        spool.clear()?;
        Ok(Self {
            saved,
            writer: SpoolWriter::new(spool.clone(), next),
            spool,
            server: Arc::new(Mutex::new(server)),
            is_committing: Arc::default(),
            control: context.control.clone(),
        })
    }
}

impl<T: Transactional> Writer for ExactlyOnce<T> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.append(records_of(batch))?;
        if self.writer.size_bytes() >= FULL_BATCH_BYTES {
            self.control.checkpoint_soon();
            while self.is_committing.load(Ordering::Relaxed) && !self.control.is_over() {
                std::thread::sleep(BACK_PRESSURE_PAUSE);
            }
        }
        Ok(())
    }

    fn prepare(&mut self, pending: &mut Pending) -> Result<Vec<u8>> {
        let batch = self.writer.cut()?;
        if batch.end > batch.first {
            let (spool, is_committing) = (self.spool.clone(), self.is_committing.clone());
            pending.syncs.push(Box::new(move || {
                is_committing.store(true, Ordering::Relaxed);
                spool.sync(&batch)
            }));
            let (spool, is_committing) = (self.spool.clone(), self.is_committing.clone());
            let server = self.server.clone();
            pending.commits.push(Box::new(move || {
                server.lock().send(&batch).map_err(with_rows_kept)?;
                is_committing.store(false, Ordering::Relaxed);
                spool.note(batch.end)?;
                spool.remove(&batch)
            }));
        }
        self.saved.batch = batch;
        Ok(postcard::to_stdvec(&self.saved)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The state of a Kafka or PostgreSQL sink.
    const KEPT_STATE: &[&[u8]] = &[
        b"\x22plimsoll-00000000000000ab-000000cd",
        b"\x18postgresql-sink-000000cd",
        // Records 300 to 303, in 32 bytes, and their CRC-32.
        b"\xac\x02\xaf\x02\x20\x91\xdb\xd7\xe2\x0e",
    ];
    /// The lengths of a key and a value, and then those two.
    const KEPT_ROWS: &[&[u8]] = &[
        b"\xff\xff\xff\xff\x03\x00\x00\x00a,1",
        b"\x01\x00\x00\x00\x03\x00\x00\x00bb,2",
        b"\x01\x00\x00\x00\xff\xff\xff\xffc",
    ];

    #[test]
    fn a_kept_checkpoint_leads_to_its_unsent_rows() {
        let Saved { id, spool_folder, batch } =
            Saved::decode(Some(KEPT_STATE.concat().as_slice())).unwrap().unwrap();
        assert_eq!(id, "plimsoll-00000000000000ab-000000cd");
        assert_eq!((spool_folder.as_str(), batch.first, batch.end), ("postgresql-sink-000000cd", 300, 303));

        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("300.rows"), KEPT_ROWS.concat()).unwrap();
        fs::write(folder.path().join("committed"), "300").unwrap();
        let spool = Spool { folder: folder.path().into() };
        assert_eq!(spool.noted(), 300);
        spool.verify(&batch).unwrap();
        let mut reader = spool.read(&batch, 300).unwrap();
        for (key, value) in [(None, Some("a,1")), (Some("b"), Some("b,2")), (Some("c"), None)] {
            let record = reader.next_record().unwrap();
            assert_eq!((record.key, record.value), (key.map(str::as_bytes), value.map(str::as_bytes)));
        }
    }

    #[test]
    fn a_sink_that_wrote_at_least_once_has_kept_nothing() {
        assert!(Saved::decode(Some(b"".as_slice())).unwrap().is_none());
    }
}
