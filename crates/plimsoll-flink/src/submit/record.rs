//! A run's folder, and the record in it.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::ledger::Totals;
use super::pins::Pins;
use crate::files::{Versioned, cannot, check_format, read_json, write_json};
use crate::{Error, Result};

/// The launcher looks for it, to learn whether the cluster sees this folder.
const RECORD: &str = "run.json";
/// Raise it for a change that an older plimsoll would misread or lose. Earlier formats must still open.
const FORMAT: u32 = 1;
const LEASE_PREFIX: &str = "lease-";

/// It holds no secret.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// Stays the same across resumes, while Flink's id of the job does not.
    pub run: String,
    pub job: String,
    pub is_submitted: bool,
    pub is_finished: bool,
    pub signature: String,
    pub savepoint: Option<PathBuf>,
    pub pins: Option<Pins>,
    pub totals: Totals,
    /// The file of the ledger that was last taken into the totals, and may not have been removed.
    pub last_taken: Option<PathBuf>,
}

pub(super) struct Folder {
    path: PathBuf,
    is_durable: bool,
    /// Even a folder that is not durable stays while a job may be using it.
    is_in_use: bool,
    _lock: File,
}

/// 32 hexadecimal digits.
pub(super) fn random_id() -> String {
    let [high, low] = [0, 1].map(|part| RandomState::new().hash_one(part));
    format!("{high:016x}{low:016x}")
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Flink's files are as open as its umask leaves them, so the folder shuts out all but those who may write to it.
fn close_to_readers(folder: &Path) -> std::io::Result<()> {
    let mode = folder.metadata()?.permissions().mode();
    let readers: u32 = [0o070, 0o007].into_iter().filter(|class| mode & class & 0o022 == 0).sum();
    if mode & readers == 0 {
        return Ok(());
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(mode & !readers))
}

impl Folder {
    pub fn open(state: Option<&Path>) -> Result<Self> {
        let given = state.map_or_else(|| format!(".plimsoll-{}", &random_id()[..8]).into(), Path::to_owned);
        if given.join("run").exists() {
            return Err(Error::Failed(format!(
                "{} holds the state of a job that ran here, which Flink cannot read; use another folder",
                given.display()
            )));
        }
        plimsoll_disk::create_folder(&given)?;
        let path = std::path::absolute(&given).map_err(cannot("find the folder", &given))?;
        let lock = plimsoll_disk::private_file()
            .append(true)
            .open(path.join("lock"))
            .map_err(cannot("write to", &given))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Failed(format!("another process is using {}", given.display())));
        }
        close_to_readers(&path).map_err(cannot("shut other users out of", &given))?;
        Ok(Self { path, is_durable: state.is_some(), is_in_use: false, _lock: lock })
    }

    pub fn holds_a_run(folder: &Path) -> bool {
        folder.join(RECORD).exists()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    pub fn keep(&mut self, is_in_use: bool) {
        self.is_in_use = is_in_use;
    }

    pub fn load(&self) -> Result<Option<Record>> {
        check_format(&self.path, RECORD, FORMAT)?;
        read_json(&self.path, RECORD)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        write_json(&self.path, RECORD, &Versioned { format: FORMAT, content: record })
    }

    /// The job starts, and completes each checkpoint, only while this file exists.
    pub fn lease(&self, job: &str) -> PathBuf {
        self.path.join(format!("{LEASE_PREFIX}{job}"))
    }

    pub fn grant_lease(&self, job: &str) -> Result<()> {
        self.revoke_lease()?;
        let lease = self.lease(job);
        plimsoll_disk::private_file().write(true).open(&lease).map(drop).map_err(cannot("write", &lease))
    }

    pub fn revoke_lease(&self) -> Result<()> {
        let is_lease = |file: &PathBuf| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(LEASE_PREFIX))
        };
        entries(&self.path)
            .filter(is_lease)
            .try_for_each(|lease| fs::remove_file(&lease).map_err(cannot("remove", &lease)))
    }

    fn snapshots(&self) -> impl Iterator<Item = PathBuf> {
        let checkpoints = entries(&self.path.join("checkpoints")).flat_map(|job| entries(&job));
        checkpoints.chain(entries(&self.path.join("savepoints")))
    }

    /// The newest complete checkpoint or savepoint, of those here and `other`.
    pub fn newest_snapshot(&self, other: Option<&Path>) -> Option<(SystemTime, PathBuf)> {
        let dated = |point: PathBuf| Some((point.join("_metadata").metadata().ok()?.modified().ok()?, point));
        self.snapshots().chain(other.map(Path::to_owned)).filter_map(dated).max()
    }

    pub fn has_checkpoint_of(&self, job: &str) -> bool {
        entries(&self.path.join("checkpoints").join(job)).any(|point| point.join("_metadata").exists())
    }

    pub fn is_checkpointed_within(&self, span: Duration) -> bool {
        self.newest_snapshot(None).is_some_and(|(time, _)| time.elapsed().is_ok_and(|age| age < span))
    }

    /// A savepoint stands alone, so all that came before it can go.
    pub fn remove_snapshots_but(&self, kept: Option<&Path>) {
        self.remove_savepoints_but(kept);
        _ = fs::remove_dir_all(self.path.join("checkpoints"));
    }

    pub fn remove_savepoints_but(&self, kept: Option<&Path>) {
        let is_kept = |point: &PathBuf| kept.is_some_and(|kept| kept.file_name() == point.file_name());
        entries(&self.path.join("savepoints"))
            .filter(|point| !is_kept(point))
            .for_each(|point| _ = fs::remove_dir_all(point));
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.is_durable && !self.is_in_use {
            _ = fs::remove_dir_all(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use serde_json::Value;

    use super::{Folder, RECORD};

    /// Users have such files, so this text must never change.
    const FORMAT_1: &str = r#"{
        "format": 1, "run": "0a1b2c3d", "job": "00112233445566778899aabbccddeeff",
        "is_submitted": true, "is_finished": false, "signature": "steps",
        "savepoint": "/state/savepoints/savepoint-1",
        "pins": {
            "parts": [{"name": "rides", "step": "rides$records", "node": "edge"}],
            "sites": {"edge": {
                "resource": "site_edge", "slots": 4, "cores": 0.5,
                "heap_mb": 96, "off_heap_mb": 8, "managed_mb": 128
            }},
            "parallelism": {"7": 2},
            "origin": {
                "file": "/job.sql", "jar": "/a.jar", "max_drift": {"secs": 60, "nanos": 0},
                "parallelism": 3, "strict": true
            }
        },
        "totals": {
            "rows_in": 10, "rows_out": 5,
            "late": {"rows": 2, "files": ["/job.late.jsonl"], "last_file_bytes": 200},
            "rejected": {"rows": 1, "files": ["/job.rejects.jsonl"], "last_file_bytes": 100},
            "tables": {"rides": {"rows_in": 10, "rejected": 1, "behind": 3, "watermark_ms": 1000}},
            "has_ended": false
        },
        "last_taken": "/state/ledger/part-a-0"
    }"#;

    #[test]
    fn a_folder_stays_open_only_to_those_who_may_write_to_it() {
        for (given, left) in [(0o755, 0o700), (0o2775, 0o2770), (0o777, 0o777)] {
            let state = tempfile::tempdir().unwrap();
            fs::set_permissions(state.path(), fs::Permissions::from_mode(given)).unwrap();
            Folder::open(Some(state.path())).unwrap();
            assert_eq!(state.path().metadata().unwrap().permissions().mode() & 0o7777, left);
        }
    }

    #[test]
    fn a_record_of_format_1_is_read_whole_and_a_later_one_is_refused() {
        let state = tempfile::tempdir().unwrap();
        let (folder, path) = (Folder::open(Some(state.path())).unwrap(), state.path().join(RECORD));
        fs::write(&path, FORMAT_1).unwrap();
        folder.save(&folder.load().unwrap().unwrap()).unwrap();
        let mut saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        for log in ["late", "rejected"] {
            // A record need not say which file it was that had the log's name.
            saved["totals"][log].as_object_mut().unwrap().remove("last_file");
        }
        assert_eq!(saved, serde_json::from_str::<Value>(FORMAT_1).unwrap());

        fs::write(&path, r#"{"job": [], "format": 2}"#).unwrap();
        let error = folder.load().err().unwrap().to_string();
        assert!(error.ends_with("run.json has format 2, which needs a newer plimsoll"), "{error}");
    }
}
