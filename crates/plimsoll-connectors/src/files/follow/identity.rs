//! Knows a file again after it has grown, been renamed or been copied.
//!
//! Inodes are reused and CSV files share their first line, so the content decides: the first two lines,
//! and the last bytes that were seen.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use plimsoll_engine::keys::hash;
use serde::{Deserialize, Serialize};

const MAX_OPENING_BYTES: u64 = 16 << 10;
const CLOSING_BYTES: u64 = 1024;

/// The hash of a range of a file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Probe {
    start: u64,
    end: u64,
    hash: u64,
}

pub(super) fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.saturating_sub(start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

impl Probe {
    fn of(start: u64, bytes: &[u8]) -> Self {
        Self { start, end: start + bytes.len() as u64, hash: hash(bytes) }
    }

    fn matches(&self, file: &File) -> bool {
        read_range(file, self.start, self.end).is_ok_and(|bytes| hash(&bytes) == self.hash)
    }
}

/// A file as it was last seen.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Identity {
    pub inode: u64,
    /// Tells a reused inode from the same file, on file systems that keep it.
    pub created: Option<Duration>,
    pub opening: Probe,
    closing: Probe,
    /// The opening is complete, and so holds more than a header.
    pub is_distinct: bool,
    /// Where the last whole line ends, if that is near the end of the file.
    pub lines_end: u64,
    #[serde(skip)]
    pub modified: Option<SystemTime>,
}

impl Identity {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let len = metadata.len();
        let mut opening = read_range(file, 0, len.min(MAX_OPENING_BYTES))?;
        let second_end = memchr::memchr_iter(b'\n', &opening).nth(1);
        opening.truncate(second_end.map_or(usize::MAX, |end| end + 1));
        let closing_start = len.saturating_sub(CLOSING_BYTES);
        let closing = read_range(file, closing_start, len)?;
        Ok(Self {
            inode: metadata.ino(),
            created: metadata.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok()),
            opening: Probe::of(0, &opening),
            closing: Probe::of(closing_start, &closing),
            modified: metadata.modified().ok(),
            is_distinct: second_end.is_some() || len >= MAX_OPENING_BYTES,
            lines_end: closing_start + memchr::memrchr(b'\n', &closing).map_or(0, |end| end as u64 + 1),
        })
    }

    pub fn len(&self) -> u64 {
        self.closing.end
    }

    /// Whether `file` starts with all that this file held.
    pub fn is_within(&self, file: &File) -> bool {
        self.closing.matches(file) && self.opening.matches(file)
    }

    /// Whether `file` could be a copy that was made before this file's last lines were written.
    pub fn outgrew(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|metadata| metadata.len() < self.len()) && self.opening.matches(file)
    }
}
