//! A log of rows set aside. It is made on first use, never takes another run's file, rolls by size, and
//! is cut back to the checkpoint on a resume.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::{Result, cannot, folder_of, private_file, sync_file, sync_folder};

/// What a checkpoint keeps of a side file.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Written {
    pub rows: u64,
    pub files: Vec<PathBuf>,
    last_file_bytes: u64,
    /// Format 1 did not keep this for a run on Flink.
    #[serde(default)]
    last_file: FileIdentity,
}

/// A file's inode and its time of birth, in nanoseconds. Another run may have taken its name since.
type FileIdentity = (u64, u64);

fn identity_of(path: &Path) -> Option<FileIdentity> {
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    let age = metadata.created().ok().and_then(|birth| birth.duration_since(UNIX_EPOCH).ok());
    Some((metadata.ino(), age.map_or(0, |age| age.as_nanos() as u64)))
}

/// A file with lines that are not yet durable.
pub struct Unsynced(Arc<File>, PathBuf);

impl Unsynced {
    pub fn sync(self) -> Result<()> {
        let Self(file, path) = self;
        sync_file(&file, &path)?;
        sync_folder(folder_of(&path))
    }
}

pub struct SideFile {
    wanted_path: PathBuf,
    roll_bytes: u64,
    /// Lists the files that this run has made, so that a resume can remove those newer than its checkpoint.
    journal: Option<PathBuf>,
    pub written: Written,
    file: Option<(Arc<File>, PathBuf)>,
    unflushed: Vec<u8>,
    unsynced: Vec<Unsynced>,
}

/// `late.jsonl`, then `late.1.jsonl`, and so on.
fn numbered(path: &Path, number: u32) -> PathBuf {
    match path.extension() {
        _ if number == 0 => path.into(),
        Some(extension) => path.with_extension(format!("{number}.{}", extension.display())),
        None => path.with_extension(number.to_string()),
    }
}

impl SideFile {
    pub fn resume(
        wanted_path: PathBuf,
        roll_bytes: u64,
        journal: Option<PathBuf>,
        written: Written,
    ) -> Result<Self> {
        let mut side = Self {
            wanted_path,
            roll_bytes,
            journal,
            written,
            file: None,
            unflushed: Vec::new(),
            unsynced: Vec::new(),
        };
        if let Some(journal) = side.journal.as_ref().filter(|journal| journal.exists()) {
            let made = fs::read_to_string(journal).map_err(cannot("read", journal))?;
            let made =
                made.lines().filter_map(|line| serde_json::from_str::<(PathBuf, FileIdentity)>(line).ok());
            for (path, _) in made.filter(|(path, identity)| {
                !side.written.files.contains(path) && identity_of(path) == Some(*identity)
            }) {
                fs::remove_file(&path).map_err(cannot("remove", &path))?;
            }
            fs::remove_file(journal).map_err(cannot("remove", journal))?;
        }
        // A file that someone has moved away, replaced or emptied since is left as it is.
        let len = side.written.last_file_bytes;
        let intact = |path: &&PathBuf| {
            path.metadata().is_ok_and(|metadata| metadata.len() >= len)
                && identity_of(path).is_some_and(|now| [now, (0, 0)].contains(&side.written.last_file))
        };
        if let Some(path) = side.written.files.last().filter(intact) {
            let file = File::options().append(true).open(path).map_err(cannot("open", path))?;
            if file.metadata().map_err(cannot("open", path))?.len() > len {
                file.set_len(len).map_err(cannot("truncate", path))?;
            }
            side.file = Some((Arc::new(file), path.clone()));
        }
        Ok(side)
    }

    pub fn append(&mut self, line: &[u8]) -> Result<()> {
        if self.file.is_none() || self.written.last_file_bytes >= self.roll_bytes {
            self.flush()?;
            self.start_file()?;
        }
        self.unflushed.extend_from_slice(line);
        self.written.rows += 1;
        self.written.last_file_bytes += line.len() as u64;
        Ok(())
    }

    fn start_file(&mut self) -> Result<()> {
        let wanted = std::path::absolute(&self.wanted_path).map_err(cannot("create", &self.wanted_path))?;
        if let Some(folder) = wanted.parent() {
            fs::create_dir_all(folder).map_err(cannot("create", folder))?;
        }
        // A device or a pipe is neither numbered nor synced.
        let is_special = wanted.metadata().is_ok_and(|metadata| !metadata.is_file());
        self.file = None;
        for path in (0..).map(|number| numbered(&wanted, number)) {
            if !is_special && path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
                continue;
            }
            let file = private_file().append(true).open(&path).map_err(cannot("create", &path))?;
            if !is_special && matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                continue;
            }
            self.written.last_file = identity_of(&path).unwrap_or_default();
            if let Some(journal) = &self.journal {
                let mut list = private_file().append(true).open(journal).map_err(cannot("open", journal))?;
                let line =
                    format!("{}\n", serde_json::json!([path.to_string_lossy(), self.written.last_file]));
                list.write_all(line.as_bytes())
                    .and_then(|()| list.sync_data())
                    .map_err(cannot("write", journal))?;
            }
            self.written.files.retain(|known| *known != path);
            self.written.files.push(path.clone());
            self.written.last_file_bytes = 0;
            self.file = Some((Arc::new(file), path));
            break;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some((file, path)) = self.file.as_ref().filter(|_| !self.unflushed.is_empty()) {
            file.as_ref().write_all(&self.unflushed).map_err(cannot("write", path))?;
            self.unflushed.clear();
            if self.unsynced.last().is_none_or(|last| last.1 != *path) && path.is_file() {
                self.unsynced.push(Unsynced(file.clone(), path.clone()));
            }
        }
        Ok(())
    }

    pub fn take_unsynced(&mut self) -> Vec<Unsynced> {
        std::mem::take(&mut self.unsynced)
    }
}
