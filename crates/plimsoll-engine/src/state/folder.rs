//! The state folder: a lock, the run's identity, the two newest checkpoints, and the files of state that they name.
//!
//! A checkpoint's name holds its number and the rows written up to it. Even when its content is damaged,
//! the name says whether going back to the one before would repeat output.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plimsoll_disk::{create_folder, private_file, replace, sync_folder};

use super::KeyGroupSnapshot;
use super::file::{FILE_PREFIX, StateFile, StateFiles};
use super::format::{self, Body, Checkpoint, StoredPart, Unreadable};
use crate::error::{Error, IoContext, Result};
use crate::keys::KEY_GROUPS;

const CHECKPOINT_PREFIX: &str = "checkpoint-";

pub(crate) struct StateFolder {
    folder: PathBuf,
    _lock: File,
    pub files: Arc<StateFiles>,
    /// The name of the newest checkpoint, and those of its files.
    newest: Option<(String, HashSet<String>)>,
    /// The highest number in the folder, which may be a damaged checkpoint's.
    pub last_id: u64,
}

/// The two numbers in the name of a checkpoint or of a file of state. Any other file is someone else's.
fn numbers_in(name: &str, prefix: &str) -> Option<(u64, u64)> {
    let (first, second) = name.strip_prefix(prefix)?.split_once('-')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

impl StateFolder {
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
                files: Arc::new(StateFiles::new(folder, true)),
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
            let damage =
                match format::decode(&bytes).and_then(|(version, body)| self.attach(id, version, body)) {
                    Ok((checkpoint, files)) => {
                        self.newest = Some((name, files));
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

    fn attach(&self, id: u64, version: u32, body: Body) -> Result<(Checkpoint, HashSet<String>), Unreadable> {
        let (mut operators, mut opened) = (Vec::new(), BTreeMap::<String, Arc<StateFile>>::new());
        for (signature, stored) in body.operators {
            let mut snapshots = Vec::new();
            for StoredPart { group, bytes, files: names } in stored {
                if group >= KEY_GROUPS {
                    return Err(Unreadable::Damaged("it names a key group that does not exist"));
                }
                let mut files = Vec::new();
                for (name, len) in names {
                    let open = || Some(self.files.note(StateFile::open(self.folder.join(&name), len)?));
                    let file = opened.get(&name).cloned().or_else(open);
                    let file = file
                        .ok_or(Unreadable::Damaged("a file of rows that it needs is missing or cut short"))?;
                    opened.insert(name, file.clone());
                    files.push(file);
                }
                snapshots
                    .push(KeyGroupSnapshot { files, ..KeyGroupSnapshot::of_bytes(group, bytes.to_vec()) });
            }
            operators.push((signature, snapshots));
        }
        let Body { finished, position, rows_out, .. } = body;
        Ok((
            Checkpoint { id, version, finished, position, rows_out, operators },
            opened.into_keys().collect(),
        ))
    }

    /// Removes the files that were spilled after the checkpoint that the job resumes from, which has this number.
    /// They may be what filled the disk.
    pub fn begin_after(&self, id: u64) -> Result<()> {
        // The last process may have ended before the checkpoint was durable, and its rows are about to be published.
        if self.newest.is_some() {
            sync_folder(&self.folder)?;
        }
        self.files.generation.store(self.last_id + 1, Ordering::Relaxed);
        self.remove(|name| numbers_in(name, FILE_PREFIX).is_some_and(|(generation, _)| generation > id))
    }

    fn remove(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for path in self.names()?.iter().filter(|name| is_unwanted(name)).map(|name| self.folder.join(name)) {
            // A file that no checkpoint has named removes itself.
            fs::remove_file(&path)
                .or_else(|cause| path.exists().then_some(cause).map_or(Ok(()), Err))
                .doing("remove", &path)?;
        }
        Ok(())
    }

    /// Writes the checkpoint durably, and returns how much was written for it.
    pub fn write(&mut self, checkpoint: &Checkpoint) -> Result<u64> {
        let Checkpoint { id, finished, position, rows_out, .. } = *checkpoint;
        self.files.generation.store(id + 1, Ordering::Relaxed);
        let snapshots = || checkpoint.operators.iter().flat_map(|(_, snapshots)| snapshots);
        let files: BTreeMap<_, _> =
            snapshots().flat_map(|it| &it.files).map(|file| (file.name(), file)).collect();
        let kept: BTreeMap<_, _> =
            files.iter().map(|(name, file)| Ok((name, file.keep()?))).collect::<Result<_>>()?;
        if kept.values().any(|&(_, is_new)| is_new) {
            sync_folder(&self.folder)?;
        }
        let operators = checkpoint.operators.iter().map(|(signature, snapshots)| {
            let stored = snapshots.iter().map(|KeyGroupSnapshot { group, bytes, files, .. }| {
                let files = files.iter().map(|file| (file.name(), kept[&file.name()].0));
                StoredPart { group: *group, bytes, files: files.collect() }
            });
            (signature.clone(), stored.collect())
        });
        let bytes = format::encode(&Body { finished, position, rows_out, operators: operators.collect() })?;
        let name = format!("{CHECKPOINT_PREFIX}{id:08}-{rows_out}");
        replace(&self.folder.join(&name), |file| file.write_all(&bytes))?;

        // The state of a job that has finished is not worth its room as a fallback.
        let before = self.newest.take().filter(|(_, files)| !finished || files.is_empty());
        let files: HashSet<String> = files.into_keys().collect();
        let in_use: HashSet<String> =
            self.files.in_use().iter().filter(|_| !finished).map(|file| file.name()).collect();
        let is_needed = |old: &str| {
            let was_needed = before.as_ref().is_some_and(|(name, files)| name == old || files.contains(old));
            old == name || was_needed || files.contains(old) || in_use.contains(old)
        };
        self.remove(|old| numbers_in(old, CHECKPOINT_PREFIX).is_some() && !is_needed(old))?;
        // A file of this generation may have been made just now.
        self.remove(|old| {
            numbers_in(old, FILE_PREFIX).is_some_and(|(generation, _)| generation <= id) && !is_needed(old)
        })?;
        (self.newest, self.last_id) = (Some((name, files)), id);
        Ok(bytes.len() as u64 + snapshots().map(|snapshot| snapshot.written_bytes).sum::<u64>())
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
        let mut store = StateFolder::open(folder.path()).unwrap();
        for id in 1..=3 {
            let checkpoint = Checkpoint {
                id,
                version: format::VERSION,
                finished: false,
                position: 0,
                rows_out: 0,
                operators: Vec::new(),
            };
            store.write(&checkpoint).unwrap();
        }
        let mut names = store.names().unwrap();
        names.sort();
        assert_eq!(names, ["checkpoint-00000002-0", "checkpoint-00000003-0", "lock", "rows-2024.csv"]);
    }
}
