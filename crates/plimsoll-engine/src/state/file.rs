//! The files that hold keyed state, spilled or saved. They only grow, so a checkpoint keeps one by naming it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};

pub(super) const FILE_PREFIX: &str = "rows-";
const CHECKSUM_BYTES: usize = 4;
/// A file is closed at this share of all that is in use, so that files stay few and each is soon replaced.
const FILES_AIMED_AT: u64 = 16;
const MIN_FULL_BYTES: u64 = 256 << 10;

/// Bytes of a file, of which the last are a checksum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub offset: u64,
    pub len: u32,
}

/// Ends the block that began at `start`.
pub(crate) fn end_block(bytes: &mut Vec<u8>, start: usize) {
    bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
}

pub(crate) struct StateFile {
    file: File,
    /// That of its folder, if it has no name.
    path: PathBuf,
    len: AtomicU64,
    synced_len: AtomicU64,
    /// The bytes that are still in use.
    pub live_bytes: AtomicU64,
    is_full: AtomicBool,
    /// No checkpoint has named it.
    is_removed_on_drop: AtomicBool,
}

impl StateFile {
    /// A file of a checkpoint, which must have at least `len` bytes.
    pub fn open(path: PathBuf, len: u64) -> Option<Self> {
        let file = File::open(&path).ok()?;
        file.metadata().is_ok_and(|metadata| metadata.len() >= len).then(|| Self {
            file,
            path,
            len: len.into(),
            synced_len: len.into(),
            live_bytes: 0.into(),
            is_full: true.into(),
            is_removed_on_drop: false.into(),
        })
    }

    pub fn len(&self) -> u64 {
        self.len.load(Acquire)
    }

    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Only one writer has a file at a time.
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        plimsoll_disk::write_at(&self.file, &self.path, bytes, self.len())?;
        self.len.fetch_add(bytes.len() as u64, Release);
        Ok(())
    }

    pub fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(bytes, offset).doing("read state from", &self.path)
    }

    /// Fills `bytes` with the block, less its checksum.
    pub fn read(&self, block: Block, bytes: &mut Vec<u8>) -> Result<()> {
        self.check_bounds(block)?;
        bytes.reserve_exact((block.len as usize).saturating_sub(bytes.len()));
        bytes.resize(block.len as usize, 0);
        self.read_exact_at(bytes, block.offset)?;
        let body = self.checked(bytes, block.offset)?.len();
        bytes.truncate(body);
        Ok(())
    }

    fn check_bounds(&self, Block { offset, len }: Block) -> Result<()> {
        let is_within = offset.checked_add(len.into()).is_some_and(|end| end <= self.len());
        if is_within { Ok(()) } else { Err(self.damaged(offset)) }
    }

    fn checked<'a>(&self, block: &'a [u8], offset: u64) -> Result<&'a [u8]> {
        let parts = block.split_last_chunk::<CHECKSUM_BYTES>();
        let whole = parts.filter(|&(body, &checksum)| crc32fast::hash(body).to_le_bytes() == checksum);
        whole.map(|(body, _)| body).ok_or_else(|| self.damaged(offset))
    }

    pub fn damaged(&self, offset: u64) -> Error {
        Error::State(format!("the state in {} is damaged at byte {offset}", self.path.display()))
    }

    /// Makes it durable for a checkpoint. Returns its length, and whether its name is new.
    pub(super) fn keep(&self) -> Result<(u64, bool)> {
        let len = self.len();
        if self.synced_len.swap(len, Relaxed) < len {
            plimsoll_disk::sync_file(&self.file, &self.path)?;
        }
        Ok((len, self.is_removed_on_drop.swap(false, Relaxed)))
    }
}

/// Reads blocks that mostly follow one another, with one system call for many.
pub(crate) struct ReadAhead {
    most_bytes: usize,
    offset: u64,
    bytes: Vec<u8>,
}

impl ReadAhead {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, offset: 0, bytes: Vec::new() }
    }

    /// As [`StateFile::read`].
    pub fn read(&mut self, file: &StateFile, block: Block, bytes: &mut Vec<u8>) -> Result<()> {
        let len = block.len as usize;
        if len > self.most_bytes {
            return file.read(block, bytes);
        }
        file.check_bounds(block)?;
        if block.offset < self.offset || block.offset + len as u64 > self.offset + self.bytes.len() as u64 {
            self.offset = block.offset;
            self.bytes.resize(self.most_bytes.min((file.len() - block.offset) as usize), 0);
            file.read_exact_at(&mut self.bytes, block.offset)?;
        }
        file.checked(&self.bytes[(block.offset - self.offset) as usize..][..len], block.offset)?
            .clone_into(bytes);
        Ok(())
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if *self.is_removed_on_drop.get_mut() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Makes a job's state files, and lends out those that have room.
pub(crate) struct StateFiles {
    folder: PathBuf,
    /// Otherwise files have no names, so that nothing is left behind however the process ends.
    is_durable: bool,
    /// The first number in a new file's name: that of the next checkpoint.
    pub(super) generation: AtomicU64,
    open: Mutex<Vec<Weak<StateFile>>>,
    /// By [`Lifetime`].
    unfilled: Mutex<[Vec<Arc<StateFile>>; 2]>,
}

/// Data that is replaced together should share files, which can then be removed whole.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    Short,
    Long,
}

fn add_to(open: &mut Vec<Weak<StateFile>>, file: StateFile) -> Arc<StateFile> {
    let file = Arc::new(file);
    open.retain(|file| file.strong_count() > 0);
    open.push(Arc::downgrade(&file));
    file
}

impl StateFiles {
    pub fn new(folder: &Path, is_durable: bool) -> Self {
        let (generation, open, unfilled) = Default::default();
        Self { folder: folder.into(), is_durable, generation, open, unfilled }
    }

    pub fn temporary() -> Self {
        Self::new(&std::env::temp_dir(), false)
    }

    pub fn create(&self) -> Result<Arc<StateFile>> {
        // The lock is held, so that no checkpoint finds the file before it is known to be in use.
        let mut open = self.open.lock();
        let mut number = open.len();
        let (file, path) = loop {
            if !self.is_durable {
                let file =
                    tempfile::tempfile_in(&self.folder).doing("spill or save state in", &self.folder)?;
                break (file, self.folder.clone());
            }
            let path = self.folder.join(format!("{FILE_PREFIX}{}-{number}", self.generation.load(Relaxed)));
            match plimsoll_disk::private_file().read(true).write(true).create_new(true).open(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
                file => break (file.doing("create", &path)?, path),
            }
        };
        let (len, synced_len, live_bytes, is_full) = Default::default();
        let is_removed_on_drop = self.is_durable.into();
        Ok(add_to(
            &mut open,
            StateFile { file, path, len, synced_len, live_bytes, is_full, is_removed_on_drop },
        ))
    }

    pub(super) fn note(&self, file: StateFile) -> Arc<StateFile> {
        add_to(&mut self.open.lock(), file)
    }

    pub fn in_use(&self) -> Vec<Arc<StateFile>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn full_bytes(&self) -> u64 {
        let live_bytes: u64 = self.in_use().iter().map(|file| file.live_bytes.load(Relaxed)).sum();
        MIN_FULL_BYTES.max(live_bytes / FILES_AIMED_AT)
    }

    pub fn borrow(&self, lifetime: Lifetime) -> Result<Arc<StateFile>> {
        let unfilled = self.unfilled.lock()[lifetime as usize].pop();
        unfilled.map_or_else(|| self.create(), Ok)
    }

    pub fn give_back(&self, file: Arc<StateFile>, lifetime: Lifetime) {
        if file.len() < self.full_bytes() {
            self.unfilled.lock()[lifetime as usize].push(file);
        } else {
            file.is_full.store(true, Relaxed);
        }
    }

    /// Whether so little of the file is in use that this had better be moved.
    pub fn is_sparse(&self, file: &StateFile) -> bool {
        let live_bytes = file.live_bytes.load(Relaxed);
        file.is_full.load(Relaxed) && (2 * live_bytes < file.len() || 16 * live_bytes < self.full_bytes())
    }
}
