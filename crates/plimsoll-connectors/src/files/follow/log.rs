//! A followed path as one partition: the files that have stood at it, read oldest first.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use plimsoll_engine::source::{Chunk, Decoded, Partition, Place, Reading, Records};
use plimsoll_engine::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::generation::{Generation, Position, Progress};
use super::{Followed, IGNORE_MISSING, compressed};
use crate::files::cutter::Bookmark;

/// A quiet file is looked at again after an eighth of its silence so far, and at least this often.
const MAX_REST: Duration = Duration::from_secs(1);

/// The partition's bookmark. That of one which has ended is empty.
#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    path: ByteBuf,
    positions: Vec<Position>,
}

/// The newest change to a log's files that had been seen. It follows the bookmark, but for one of format 1.
type SeenUntil = Option<SystemTime>;

pub(super) struct Log {
    pub name: String,
    pub path: PathBuf,
    pub generations: Vec<Generation>,
    /// The inode that the last scan saw at `path`.
    pub inode_at_path: Option<u64>,
    pub has_ended: bool,
    /// It gives nothing until the next scan, which may find files that come first.
    pub awaits_scan: bool,
    grew_at: Instant,
    looked_at: Instant,
}

impl Log {
    pub fn new(name: String, path: PathBuf) -> Self {
        Self {
            name,
            path,
            generations: Vec::new(),
            inode_at_path: None,
            has_ended: false,
            awaits_scan: false,
            grew_at: Instant::now(),
            looked_at: Instant::now(),
        }
    }

    pub fn restore(name: &str, bookmark: &[u8], followed: &Followed) -> Result<Self> {
        let (Saved { path, positions }, rest) = postcard::take_from_bytes(bookmark)?;
        let generations = positions.into_iter().map(|position| Generation::new(position, followed));
        let log = Self {
            generations: generations.collect::<Result<_>>()?,
            ..Self::new(name.into(), followed.base.join(OsStr::from_bytes(&path)))
        };
        log.refuse_compressed(postcard::from_bytes(rest).unwrap_or_default(), followed)?;
        Ok(log)
    }

    fn seen_until(&self) -> SeenUntil {
        self.generations.iter().filter_map(|file| file.identity.modified).max()
    }

    fn refuse_compressed(&self, seen_until: SeenUntil, followed: &Followed) -> Result<()> {
        let lens = Vec::from_iter(self.generations.iter().map(|file| file.identity.len()));
        let Some(path) = seen_until.and_then(|at| compressed::unread(&self.path, at, &lens)) else {
            return Ok(());
        };
        let loss =
            format!("{} was compressed before all of it had been read", followed.location.name_of(&path));
        if !followed.ignores_missing {
            return Err(Error::Connector(format!(
                "{loss}. Unpack it where it is, or go on without it by setting '{IGNORE_MISSING}' = 'true'"
            )));
        }
        tracing::warn!("{loss}; going on without it");
        Ok(())
    }

    fn save(&self, followed: &Followed) -> (Saved, SeenUntil) {
        let path = self.path.strip_prefix(&followed.base).unwrap_or(&self.path);
        let positions = self.generations.iter().map(Generation::position).collect();
        (Saved { path: ByteBuf::from(path.as_os_str().as_bytes()), positions }, self.seen_until())
    }

    fn look(&mut self, followed: &Followed) {
        let now = Instant::now();
        if now - self.looked_at < ((now - self.grew_at) / 8).min(MAX_REST).min(followed.interval) {
            return;
        }
        self.looked_at = now;
        // Newest first: whatever was written to an old file before the writer moved on is then seen.
        // Scans watch the still older ones.
        let newest = self.generations.iter_mut().rev().take(2);
        newest.filter(|file| file.progress != Progress::Skipped).for_each(Generation::refresh);
        self.awaits_scan |= self.path.metadata().ok().map(|metadata| metadata.ino()) != self.inode_at_path;
    }

    /// Forgets a file that cannot be read any more, and names it if that may lose rows.
    fn give_up(&mut self, index: usize, followed: &Followed) -> Result<()> {
        let file = &self.generations[index];
        let (name, unread_bytes) = (&file.name, file.unread_bytes());
        let loss =
            format!("{name} is gone or was overwritten, with {unread_bytes} bytes of it still to be read");
        if unread_bytes > 0 && !followed.ignores_missing {
            return Err(Error::Connector(format!(
                "{loss}. Put it back, or go on without it by setting '{IGNORE_MISSING}' = 'true'"
            )));
        } else if unread_bytes > 0 {
            tracing::warn!("{loss}; going on without it");
        } else if file.progress != Progress::Skipped && file.path == self.path {
            self.refuse_compressed(file.identity.modified, followed)?;
            tracing::warn!(
                "{name} is gone or was overwritten; any rows added since it was last read are lost"
            );
        }
        self.generations.remove(index);
        Ok(())
    }

    fn read(&mut self, wanted_bytes: usize, followed: &Followed) -> Result<Reading> {
        if self.has_ended {
            return Ok(Reading::End);
        }
        self.look(followed);
        let may_end = self.path != followed.location.path;
        let mut index = 0;
        while let Some((file, later)) = self.generations[index..].split_first_mut() {
            if self.awaits_scan || file.is_fresh || (file.is_astray && !file.is_gone()) {
                followed.scan_soon();
                return Ok(Reading::Waiting);
            }
            if file.is_astray {
                self.give_up(index, followed)?;
                continue;
            }
            let is_superseded = later.iter().any(|later| later.identity.len() > 0);
            let is_leaving =
                file.is_gone() && (is_superseded || file.is_deleted() || (may_end && later.is_empty()));
            if is_leaving {
                file.refresh();
            }
            if let Some(text) = file.read(wanted_bytes, is_superseded || is_leaving)? {
                self.grew_at = Instant::now();
                return Ok(Reading::Chunk(Box::new(LogChunk { text, saved: self.save(followed), index })));
            }
            match (file.is_astray, is_leaving) {
                (true, _) => {}
                (false, true) => drop(self.generations.remove(index)),
                (false, false) => index += 1,
            }
        }
        self.has_ended = may_end && self.generations.is_empty();
        let farewell = || Reading::Chunk(Box::new(Farewell(followed.reader.schema())));
        Ok(if self.has_ended { farewell() } else { Reading::Silent })
    }
}

pub(super) struct LogPartition {
    pub log: Arc<Mutex<Log>>,
    pub followed: Arc<Followed>,
}

impl Partition for LogPartition {
    fn name(&self) -> String {
        self.log.lock().name.clone()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        self.log.lock().read(wanted_bytes, &self.followed)
    }

    fn grew_at(&self) -> Option<SystemTime> {
        self.log.lock().seen_until()
    }

    fn first_bookmark(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(&self.log.lock().save(&self.followed)).ok()
    }
}

/// Records of the file at `index`, whose bookmarks also say how far the other files have been read.
struct LogChunk<T> {
    text: T,
    saved: (Saved, SeenUntil),
    index: usize,
}

impl Chunk for LogChunk<Box<dyn Chunk>> {
    fn size_bytes(&self) -> usize {
        self.text.size_bytes()
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let Self { text, saved, index } = *self;
        let decoded = text.decode()?;
        Ok(Decoded { records: Arc::new(LogChunk { text: decoded.records, saved, index }), ..decoded })
    }
}

impl Records for LogChunk<Arc<dyn Records>> {
    fn text(&self, record: usize) -> &[u8] {
        self.text.text(record)
    }

    fn place(&self, record: usize) -> Place {
        self.text.place(record)
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        let mut saved = self.saved.clone();
        saved.0.positions[self.index].bookmark =
            Bookmark::decode(&self.text.bookmark(record)).unwrap_or_default();
        postcard::to_stdvec(&saved).unwrap_or_default()
    }
}

/// A chunk without records. It empties the bookmark, so that no resume looks for the files again.
struct Farewell(SchemaRef);

impl Chunk for Farewell {
    fn size_bytes(&self) -> usize {
        0
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let batch = RecordBatch::new_empty(self.0.clone());
        Ok(Decoded { batch, rejects: Vec::new(), records: Arc::new(*self) })
    }
}

impl Records for Farewell {
    fn text(&self, _record: usize) -> &[u8] {
        &[]
    }

    fn place(&self, _record: usize) -> Place {
        Place { input: "".into(), unit: "line", number: 0 }
    }

    fn bookmark(&self, _record: usize) -> Vec<u8> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const TEXT: &[u8] = b"n\n1\n2\n3";
    const HASH_OF_TWO_LINES: &[u8] = b"\x91\xd4\x8f\x9f\xf6\xce\x89\xd9\x1c";
    const HASH_OF_TEXT: &[u8] = b"\xf1\xdb\xc4\x8e\x9a\xe6\xff\xce\xa1\x01";
    const KEPT: &[&[u8]] = &[
        // The path, and three files.
        b"\x05a.log\x03",
        // An empty file: its name and inode, the rest of its identity, that it is skipped, its bookmark.
        b"\x07a.log.2\x05",
        &[0; 9],
        b"\x00",
        &[0; 6],
        // A file that holds `TEXT`: its name, its inode, and when it was created.
        b"\x07a.log.1\xac\x02\x01\x80\xe2\xcf\xaa\x06\x09",
        // Its opening and its closing.
        b"\x00\x04",
        HASH_OF_TWO_LINES,
        b"\x00\x07",
        HASH_OF_TEXT,
        // It is distinct, its lines end at 6, and it is begun.
        b"\x01\x06\x02",
        // Its bookmark: 4 bytes and 2 lines in, under the header `n`, with commas and no habits.
        b"\x04\x02\x01\x01\x01n,\x00\x00\x00\x07",
        HASH_OF_TEXT,
        b"\x00",
        // Another empty file, which is unread.
        b"\x05a.log\x06",
        &[0; 9],
        b"\x01",
        &[0; 6],
    ];

    #[test]
    fn a_kept_bookmark_knows_its_files_again() {
        let Saved { path, positions } = postcard::from_bytes(&KEPT.concat()).unwrap();
        assert_eq!(path.into_vec(), b"a.log");
        let files: Vec<_> = positions.iter().map(|file| (file.name.as_str(), file.identity.inode)).collect();
        assert_eq!(files, [("a.log.2", 5), ("a.log.1", 300), ("a.log", 6)]);
        let progress = positions.iter().map(|file| file.progress);
        assert!(progress.eq([Progress::Skipped, Progress::Begun, Progress::Unread]));

        let Position { identity, bookmark, .. } = &positions[1];
        assert_eq!(identity.created, Some(Duration::new(1_700_000_000, 9)));
        assert_eq!((identity.len(), identity.is_distinct, identity.lines_end), (7, true, 6));
        assert_eq!(bookmark.offset, 4);
        for (text, is_same) in [(TEXT, true), (b"n\n1\n2\n4".as_slice(), false)] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text).unwrap();
            assert_eq!((identity.is_within(&file), bookmark.fits(text)), (is_same, is_same));
        }
    }
}
