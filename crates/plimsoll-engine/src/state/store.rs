//! The state folder: a lock, the run's identity, and the two newest checkpoints.
//!
//! A checkpoint's name holds its number and the rows written up to it. Even when its content is damaged,
//! the name says whether going back to the one before would repeat output.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_disk::{create_folder, private_file, replace};

use super::format::{self, Body, Checkpoint, StoredPart, Unreadable};
use super::{Attachment, Part};
use crate::error::{Error, IoContext, Result};
use crate::keys::KEY_GROUPS;

const CHECKPOINT_PREFIX: &str = "checkpoint-";
const ATTACHMENT_PREFIX: &str = "rows-";

pub(crate) struct Store {
    folder: PathBuf,
    _lock: File,
    /// The names of the attachments of the newest checkpoint, by their serial numbers.
    attached: HashMap<u64, String>,
    newest: Option<String>,
    /// The highest number in the folder, which may be a damaged checkpoint's.
    pub last_id: u64,
}

/// The two numbers in the name of a checkpoint or of an attachment. Any other file is someone else's.
fn numbers_in(name: &str, prefix: &str) -> Option<(u64, u64)> {
    let (first, second) = name.strip_prefix(prefix)?.split_once('-')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        if folder.join("run.json").exists() {
            return Err(Error::State(format!(
                "{} holds the state of a job that ran on Flink, which cannot be read here; add --flink, or use \
                 another folder",
                folder.display()
            )));
        }
        create_folder(folder)?;
        let lock_path = folder.join("lock");
        let lock = private_file().append(true).open(&lock_path).doing("open", &lock_path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                folder: folder.into(),
                _lock: lock,
                attached: HashMap::new(),
                newest: None,
                last_id: 0,
            }),
            Err(TryLockError::Error(cause)) => Err(cause).doing("lock", &lock_path),
            Err(TryLockError::WouldBlock) => Err(Error::State(format!(
                "the state folder {} is locked: another process is using it",
                folder.display()
            ))),
        }
    }

    /// The identity of the run that this folder belongs to. A new folder takes `fresh`.
    pub fn run_id(&self, fresh: u64) -> Result<u64> {
        let path = self.folder.join("run");
        match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && self.newest.is_none() => {
                let checksum = crc32fast::hash(&fresh.to_le_bytes());
                replace(&path, |file| writeln!(file, "{fresh:016x} {checksum:08x}"))?;
                Ok(fresh)
            }
            text => {
                let text = text.doing("read", &path)?;
                let numbers: Vec<_> =
                    text.split_whitespace().map(|word| u64::from_str_radix(word, 16)).collect();
                match numbers[..] {
                    [Ok(id), Ok(checksum)] if checksum == u64::from(crc32fast::hash(&id.to_le_bytes())) => {
                        Ok(id)
                    }
                    _ => Err(Error::State(format!("{} is damaged", path.display()))),
                }
            }
        }
    }

    fn names(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        Ok(entries
            .doing("list", &self.folder)?
            .iter()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect())
    }

    /// The newest checkpoint that is safe to resume from. This changes nothing on disk.
    pub fn load(&mut self) -> Result<Option<Checkpoint>> {
        let mut found: Vec<_> = self
            .names()?
            .into_iter()
            .filter_map(|name| Some((numbers_in(&name, CHECKPOINT_PREFIX)?, name)))
            .collect();
        found.sort();
        while let Some(((id, rows_out), name)) = found.pop() {
            self.last_id = self.last_id.max(id);
            let path = self.folder.join(&name);
            let bytes = fs::read(&path).doing("read", &path)?;
            let damage = match format::decode(&bytes).and_then(|body| self.attach(id, body)) {
                Ok(checkpoint) => {
                    self.newest = Some(name);
                    return Ok(Some(checkpoint));
                }
                Err(Unreadable::Damaged(damage)) => {
                    format!("the checkpoint {} is damaged: {damage}", path.display())
                }
                Err(Unreadable::Version(version)) => {
                    let path = path.display();
                    return Err(Error::State(format!(
                        "{path} has format {version}, which needs a newer plimsoll"
                    )));
                }
            };
            match found.last() {
                Some(((_, rows_before), older)) if *rows_before == rows_out => {
                    tracing::warn!("{damage}. Going back to {older}, which repeats no output");
                }
                Some(((_, rows_before), _)) => {
                    let repeated = rows_out.saturating_sub(*rows_before);
                    return Err(Error::State(format!(
                        "{damage}. Going back to the one before would write {repeated} rows again; \
                         remove the damaged file to accept that"
                    )));
                }
                None => return Err(Error::State(format!("{damage}, and there is no older one"))),
            }
        }
        Ok(None)
    }

    fn attach(&mut self, id: u64, body: Body) -> Result<Checkpoint, Unreadable> {
        self.attached.clear();
        let mut operators = Vec::new();
        for (signature, stored) in body.operators {
            let mut parts = Vec::new();
            for StoredPart { group, bytes, files: names } in stored {
                if group >= KEY_GROUPS {
                    return Err(Unreadable::Damaged("it names a key group that does not exist"));
                }
                let mut files = Vec::new();
                for (name, len) in names {
                    let file = File::open(self.folder.join(&name)).ok();
                    let file =
                        file.filter(|file| file.metadata().is_ok_and(|metadata| metadata.len() == len));
                    let file = file
                        .ok_or(Unreadable::Damaged("a file of rows that it needs is missing or cut short"))?;
                    let attachment = Attachment::new(file, len);
                    self.attached.insert(attachment.serial, name);
                    files.push(Arc::new(attachment));
                }
                parts.push(Part { group, bytes: bytes.to_vec(), files });
            }
            operators.push((signature, parts));
        }
        Ok(Checkpoint {
            id,
            finished: body.finished,
            position: body.position,
            rows_out: body.rows_out,
            operators,
        })
    }

    /// Writes the checkpoint durably, and returns its size.
    pub fn write(&mut self, checkpoint: &Checkpoint) -> Result<u64> {
        let Checkpoint { id, finished, position, rows_out, .. } = *checkpoint;
        let mut attached = HashMap::new();
        let mut operators = Vec::new();
        for (signature, parts) in &checkpoint.operators {
            let mut stored = Vec::new();
            for part in parts {
                let mut files = Vec::new();
                for attachment in &part.files {
                    let name =
                        self.keep(attachment, format!("{ATTACHMENT_PREFIX}{id}-{}", attached.len()))?;
                    files.push((name.clone(), attachment.len));
                    attached.insert(attachment.serial, name);
                }
                stored.push(StoredPart { group: part.group, bytes: &part.bytes, files });
            }
            operators.push((signature.clone(), stored));
        }
        let bytes = format::encode(&Body { finished, position, rows_out, operators })?;
        let name = format!("{CHECKPOINT_PREFIX}{id:08}-{rows_out}");
        replace(&self.folder.join(&name), |file| file.write_all(&bytes))?;

        let needed: Vec<&String> =
            attached.values().chain(self.attached.values()).chain(&self.newest).collect();
        for old in self.names()?.iter().filter(|old| **old != name && !needed.contains(old)) {
            if numbers_in(old, ATTACHMENT_PREFIX).or(numbers_in(old, CHECKPOINT_PREFIX)).is_some() {
                fs::remove_file(self.folder.join(old)).doing("remove", self.folder.join(old))?;
            }
        }
        (self.attached, self.newest, self.last_id) = (attached, Some(name), id);
        Ok(bytes.len() as u64)
    }

    /// The attachment's name in the folder, where it is copied as `new_name` if it is not there yet.
    fn keep(&self, attachment: &Attachment, new_name: String) -> Result<String> {
        if let Some(name) = self.attached.get(&attachment.serial) {
            return Ok(name.clone());
        }
        replace(&self.folder.join(&new_name), |file| {
            let mut buffer = vec![0; 1 << 20];
            (0..attachment.len).step_by(buffer.len()).try_for_each(|offset| {
                buffer.truncate((attachment.len - offset) as usize);
                attachment.file.read_exact_at(&mut buffer, offset)?;
                file.write_all(&buffer)
            })
        })?;
        Ok(new_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_removes_only_the_files_of_older_ones() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["rows-2024.csv", "rows-1-0"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let mut store = Store::open(folder.path()).unwrap();
        for id in 1..=3 {
            let checkpoint =
                Checkpoint { id, finished: false, position: 0, rows_out: 0, operators: Vec::new() };
            store.write(&checkpoint).unwrap();
        }
        let mut names = store.names().unwrap();
        names.sort();
        assert_eq!(names, ["checkpoint-00000002-0", "checkpoint-00000003-0", "lock", "rows-2024.csv"]);
    }
}
