//! Messages on disk, so that they can be acknowledged long before the next checkpoint.
//!
//! Messages are numbered from 0. A segment is named after the number of its first one, and holds
//! [`MAGIC`] and then frames. A frame is the length of its body, a checksum of the body and a checksum of
//! those two, 4 bytes each; a body is a [`Message`] in postcard.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use plimsoll_engine::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};

/// Its last byte is the version.
const MAGIC: &[u8; 16] = b"plimsoll mqtt \n\x01";
const HEAD_BYTES: usize = 12;
const SEGMENT_BYTES: usize = 4 << 20;
const PREFIX: &str = "journal-";

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    pub arrival_ms: i64,
    pub topic: String,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

impl Message {
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.topic.len() + self.payload.len()
    }
}

fn segment_path(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{first:020}"))
}

/// The first number of each segment, rising.
fn segments(folder: &Path) -> Result<Vec<u64>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let first_of = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
    let mut firsts: Vec<u64> = entries.doing("list", folder)?.iter().filter_map(first_of).collect();
    firsts.sort_unstable();
    Ok(firsts)
}

/// Removes the segments that hold only messages before `number`.
pub(super) fn remove_before(folder: &Path, number: u64) -> Result<()> {
    for &[first, _] in segments(folder)?.array_windows().take_while(|[_, next]| *next <= number) {
        let path = segment_path(folder, first);
        fs::remove_file(&path).doing("remove", &path)?;
    }
    Ok(())
}

/// The length and checksum of the body, if `bytes` start with a sound head.
fn parse_head(bytes: &[u8]) -> Option<(usize, u32)> {
    let &[len, body_sum, head_sum] = bytes.get(..HEAD_BYTES)?.as_chunks::<4>().0 else { return None };
    let is_sound = crc32fast::hash(&bytes[..8]) == u32::from_le_bytes(head_sum);
    is_sound.then(|| (u32::from_le_bytes(len) as usize, u32::from_le_bytes(body_sum)))
}

/// The length of the sound frame that `bytes` start with.
fn frame_len(bytes: &[u8]) -> Option<usize> {
    let (len, sum) = parse_head(bytes)?;
    (crc32fast::hash(bytes.get(HEAD_BYTES..HEAD_BYTES + len)?) == sum).then_some(HEAD_BYTES + len)
}

fn damaged(path: &Path, number: u64) -> Error {
    Error::State(format!("the journal {} is damaged at message {}", path.display(), number + 1))
}

fn check_magic(start: &[u8], path: &Path, first: u64) -> Result<()> {
    match start.get(..MAGIC.len()) {
        Some(magic) if magic == MAGIC => Ok(()),
        Some([name @ .., version]) if MAGIC.starts_with(name) => Err(Error::State(format!(
            "the journal {} has format {version}, which needs a newer plimsoll",
            path.display()
        ))),
        _ => Err(damaged(path, first)),
    }
}

pub(super) struct Appender {
    folder: PathBuf,
    path: PathBuf,
    file: File,
    len: usize,
    /// The number of the next message.
    pub end: u64,
}

impl Appender {
    /// Cuts off a torn tail. Nothing in it was acknowledged, so the broker sends it again.
    pub fn open(folder: &Path) -> Result<Self> {
        plimsoll_disk::create_folder(folder)?;
        let Some(&first) = segments(folder)?.last() else { return Self::start_segment(folder, 0) };
        let path = segment_path(folder, first);
        let bytes = fs::read(&path).doing("read", &path)?;
        check_magic(&bytes, &path, first)?;
        let (mut len, mut end) = (MAGIC.len(), first);
        while let Some(frame) = frame_len(&bytes[len..]) {
            (len, end) = (len + frame, end + 1);
        }
        // A sound frame after the bad one shows that this is no tail.
        let after_bad = len + parse_head(&bytes[len..]).map_or(1, |(body, _)| HEAD_BYTES + body);
        if (after_bad..bytes.len()).any(|start| frame_len(&bytes[start..]).is_some()) {
            return Err(damaged(&path, end));
        }
        if len < bytes.len() {
            tracing::warn!("{} ends in a half-written message, which is dropped", path.display());
        }
        let file = File::options().append(true).open(&path).doing("open", &path)?;
        file.set_len(len as u64).and_then(|()| file.sync_all()).doing("write to", &path)?;
        Ok(Self { folder: folder.into(), path, file, len, end })
    }

    fn start_segment(folder: &Path, first: u64) -> Result<Self> {
        let path = segment_path(folder, first);
        plimsoll_disk::replace(&path, |file| file.write_all(MAGIC))?;
        let file = File::options().append(true).open(&path).doing("open", &path)?;
        Ok(Self { folder: folder.into(), path, file, len: MAGIC.len(), end: first })
    }

    /// The messages are durable when this returns.
    pub fn append(&mut self, messages: &[Message]) -> Result<()> {
        if self.len >= SEGMENT_BYTES {
            *self = Self::start_segment(&self.folder, self.end)?;
        }
        let mut frames = Vec::new();
        for message in messages {
            let body = postcard::to_stdvec(message)?;
            let head = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
            frames.extend(head.as_flattened());
            frames.extend(crc32fast::hash(head.as_flattened()).to_le_bytes());
            frames.extend(body);
        }
        self.file.write_all(&frames).and_then(|()| self.file.sync_data()).doing("write to", &self.path)?;
        (self.len, self.end) = (self.len + frames.len(), self.end + messages.len() as u64);
        Ok(())
    }
}

pub(super) struct Cursor {
    folder: PathBuf,
    path: PathBuf,
    file: BufReader<File>,
    /// The number of the next message.
    next: u64,
}

impl Cursor {
    /// Starts at message `number`, in a journal that ends before `end`.
    pub fn open(folder: &Path, number: u64, end: u64) -> Result<Self> {
        let first = segments(folder)?.into_iter().rfind(|&first| first <= number).filter(|_| number <= end);
        let mut cursor = Self::at_segment(folder, first.ok_or_else(|| {
            let (folder, number) = (folder.display(), number + 1);
            Error::State(format!("the journal in {folder} has lost the place of message {number}, where the checkpoint goes on"))
        })?)?;
        while cursor.next < number {
            cursor.read()?;
        }
        Ok(cursor)
    }

    fn at_segment(folder: &Path, first: u64) -> Result<Self> {
        let (path, mut magic) = (segment_path(folder, first), Vec::new());
        let mut file =
            BufReader::with_capacity(64 << 10, File::open(&path).doing("read the journal", &path)?);
        (&mut file).take(MAGIC.len() as u64).read_to_end(&mut magic).doing("read", &path)?;
        check_magic(&magic, &path, first)?;
        Ok(Self { folder: folder.into(), path, file, next: first })
    }

    /// About how much is left to read.
    pub fn backlog_bytes(&self) -> Result<usize> {
        let later = segments(&self.folder)?.into_iter().filter(|&first| first >= self.next);
        let lens = later.filter_map(|first| Some(segment_path(&self.folder, first).metadata().ok()?.len()));
        Ok(lens.sum::<u64>() as usize)
    }

    fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len.min(SEGMENT_BYTES));
        (&mut self.file).take(len as u64).read_to_end(&mut bytes).doing("read", &self.path)?;
        Ok(bytes)
    }

    /// The next message, which must have been appended.
    pub fn read(&mut self) -> Result<Message> {
        if self.file.fill_buf().doing("read", &self.path)?.is_empty() {
            *self = Self::at_segment(&self.folder, self.next)?;
        }
        let (len, sum) = parse_head(&self.take(HEAD_BYTES)?).ok_or_else(|| damaged(&self.path, self.next))?;
        let body = Some(self.take(len)?).filter(|body| crc32fast::hash(body) == sum);
        let message = body.and_then(|body| postcard::from_bytes(&body).ok());
        let message = message.ok_or_else(|| damaged(&self.path, self.next))?;
        self.next += 1;
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(arrival_ms: i64, payload_bytes: usize) -> Message {
        Message { arrival_ms, topic: "a/b".into(), payload: vec![b'x'; payload_bytes] }
    }

    /// A journal of three messages, the path of its segment, and the bytes of that.
    fn three() -> (tempfile::TempDir, PathBuf, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        Appender::open(folder.path()).unwrap().append(&[0, 1, 2].map(|n| message(n, 9))).unwrap();
        let path = segment_path(folder.path(), 0);
        let bytes = fs::read(&path).unwrap();
        (folder, path, bytes)
    }

    #[test]
    fn a_kept_journal_is_read() {
        const KEPT: &[&[u8]] = &[
            b"plimsoll mqtt \n\x01",
            // Each frame's head, and then its time, topic and payload.
            b"\x0e\x00\x00\x00\x5f\xcb\x74\xeb\x0c\x2c\xb7\x02",
            b"\x80\xa0\xab\xfe\xf9\x62\x03a/b\x031,x",
            b"\x04\x00\x00\x00\x2a\xea\xea\xd6\x38\xa7\xb3\x41",
            b"\x01\x01c\x00",
        ];
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("journal-00000000000000000300"), KEPT.concat()).unwrap();
        assert_eq!(Appender::open(folder.path()).unwrap().end, 302);
        let mut cursor = Cursor::open(folder.path(), 300, 302).unwrap();
        for (arrival_ms, topic, payload) in [(1_700_000_000_000, "a/b", "1,x"), (-1, "c", "")] {
            let message = cursor.read().unwrap();
            assert_eq!((message.arrival_ms, message.topic.as_str()), (arrival_ms, topic));
            assert_eq!(message.payload, payload.as_bytes());
        }
    }

    #[test]
    fn a_tail_torn_anywhere_keeps_the_whole_messages() {
        let (folder, path, bytes) = three();
        let frame_bytes = (bytes.len() - MAGIC.len()) / 3;
        for len in MAGIC.len()..bytes.len() {
            fs::write(&path, &bytes[..len]).unwrap();
            let mut appender = Appender::open(folder.path()).unwrap();
            let whole = (len - MAGIC.len()) / frame_bytes;
            assert_eq!(appender.end, whole as u64);
            appender.append(&[message(7, 1)]).unwrap();
            let mut cursor = Cursor::open(folder.path(), whole as u64, appender.end).unwrap();
            assert_eq!(cursor.read().unwrap().arrival_ms, 7);
        }
    }

    #[test]
    fn a_changed_byte_before_the_last_message_is_named_and_nothing_is_cut() {
        let (folder, path, bytes) = three();
        for place in 0..bytes.len() - (bytes.len() - MAGIC.len()) / 3 {
            let mut changed = bytes.clone();
            changed[place] ^= 0x40;
            fs::write(&path, &changed).unwrap();
            let error = Appender::open(folder.path()).err().unwrap().to_string();
            assert!(error.contains(path.to_str().unwrap()), "{error}");
            assert_eq!(fs::read(&path).unwrap(), changed);
        }
    }

    #[test]
    fn only_segments_before_a_message_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let mut appender = Appender::open(folder.path()).unwrap();
        (0..6).for_each(|n| appender.append(&[message(n, SEGMENT_BYTES / 2)]).unwrap());
        remove_before(folder.path(), 3).unwrap();
        assert_eq!(segments(folder.path()).unwrap(), [2, 4]);
        let mut cursor = Cursor::open(folder.path(), 3, 6).unwrap();
        assert_eq!([(); 3].map(|()| cursor.read().unwrap().arrival_ms), [3, 4, 5]);
        assert!(Cursor::open(folder.path(), 1, 6).is_err() && Cursor::open(folder.path(), 7, 6).is_err());
    }
}
