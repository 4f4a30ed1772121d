//! A file that is read once, up to the length that it had when the job began.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_engine::source::{Partition, Reading};
use plimsoll_engine::{Error, IoContext, Result};
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use super::cutter::{Cutter, Landmark};
use super::unpack::{Bytes, Charset, Unpacked, unpack_file};
use crate::format::Rest;

/// This much of a file's start settles how it is read, unless that leaves it in doubt.
const SURVEYED_BYTES: usize = 256 << 10;
/// Most files of an archive have only their start read, and then wait. Their decoders would take far more memory
/// than it costs to unpack this much again.
const REOPENED_BYTES: u64 = 32 << 10;

/// The bytes of a file, which need not be held open between reads.
#[derive(Clone)]
pub(super) struct Extent {
    pub path: PathBuf,
    pub len: u64,
    pub inode: u64,
    pub written_ms: i64,
    /// False where there are too many files to hold them all open.
    pub stays_open: bool,
    /// Shared by the passes over the file.
    pub was_read: Arc<AtomicBool>,
}

pub(super) struct ExtentReader {
    extent: Extent,
    file: Option<File>,
    offset: u64,
}

impl Extent {
    fn from(&self, offset: u64) -> ExtentReader {
        ExtentReader { extent: self.clone(), file: None, offset }
    }
}

impl ExtentReader {
    /// Calls `read_at`, unless nothing is left. The file may have grown, so that may read more than counts.
    fn advance(&mut self, read_at: impl FnOnce(&File, u64) -> io::Result<usize>) -> io::Result<usize> {
        let Extent { path, len, inode, stays_open, .. } = &self.extent;
        if self.offset >= *len {
            return Ok(0);
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => Some(File::open(path)?)
                .filter(|file| file.metadata().is_ok_and(|metadata| metadata.ino() == *inode))
                .ok_or_else(|| io::Error::other("it was replaced while it was being read"))?,
        };
        let count = (read_at(&file, self.offset)? as u64).min(len - self.offset);
        if count == 0 {
            return Err(io::Error::other(format!(
                "it was cut short of its {len} bytes while it was being read"
            )));
        }
        self.offset += count;
        self.file = (*stays_open && self.offset < *len).then_some(file);
        Ok(count as usize)
    }

    /// Unlike `read`, it need not clear the room first.
    fn append_to(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let before = bytes.len();
        let count =
            self.advance(|file, offset| Ok(retry_on_intr(|| pread(file, spare_capacity(bytes), offset))?))?;
        bytes.truncate(before + count);
        Ok(count)
    }
}

impl Read for ExtentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() { Ok(0) } else { self.advance(|file, offset| file.read_at(buffer, offset)) }
    }
}

pub(super) enum Text {
    Plain(ExtentReader),
    /// With how much of the text has been read.
    Unpacked(Bytes, u64),
    /// Unpacked text that was put away after so much had been read.
    Closed(u64),
}

pub(super) struct RecordedFile {
    pub name: String,
    pub extent: Extent,
    pub charset: Charset,
    pub cutter: Cutter,
    pub landmark: Option<Landmark>,
    /// From where the cutter goes on.
    pub text: Option<Text>,
}

impl RecordedFile {
    fn unpack(&self) -> io::Result<Unpacked> {
        unpack_file(&self.extent.path, Box::new(self.extent.from(0)), self.charset, self.cutter.is_verbatim())
    }

    /// Gives the cutter more text, and says how much.
    fn fill(&mut self, text: &mut Text, wanted_bytes: usize) -> io::Result<usize> {
        match text {
            Text::Plain(file) => file.append_to(self.cutter.room_for(wanted_bytes)),
            Text::Unpacked(bytes, read) => {
                self.cutter.fill(bytes, wanted_bytes).inspect(|&count| *read += count as u64)
            }
            &mut Text::Closed(read) => {
                let mut bytes = self.unpack()?.text;
                io::copy(&mut bytes.by_ref().take(read), &mut io::sink())?;
                *text = Text::Unpacked(bytes, read);
                self.fill(text, wanted_bytes)
            }
        }
    }

    fn open(&mut self) -> Result<Text> {
        let Extent { path, len, was_read, .. } = &self.extent;
        let is_resumed = self.cutter.bookmark.offset > 0;
        self.cutter.is_quiet = was_read.swap(true, Ordering::Relaxed);
        let Unpacked { mut text, is_plain } = self.unpack().doing("read", path)?;
        let mut start = Vec::new();
        loop {
            let wanted = SURVEYED_BYTES.max(3 * start.len());
            let count = text.by_ref().take(wanted as u64).read_to_end(&mut start).doing("read", path)?;
            if self.cutter.open(&start, if count < wanted { Rest::Nothing } else { Rest::AtHand })? {
                break;
            }
        }
        let offset = self.cutter.bookmark.offset;
        // Format 1, which has no landmark, may have counted its offset in text that it took for Windows-1252.
        let is_damaged = || str::from_utf8(&start).is_err_and(|error| error.error_len().is_some());
        if is_resumed && self.landmark.is_none() && self.charset.0.is_none() && is_damaged() {
            return Err(Error::Connector(format!(
                "{} is not valid UTF-8. To resume, say how it was read so far, with --encoding windows-1252 or \
                 --encoding utf-8",
                path.display()
            )));
        }
        let from = self.landmark.map_or(offset, |landmark| landmark.offset);
        let mut is_same = self.cutter.bookmark.fits(&start);
        // What lies from the landmark on, as far as it matters.
        let mut beside = Vec::new();
        let wanted = self.landmark.map_or(0, |landmark| landmark.len).max(offset - from);
        let text = if is_plain {
            is_same &= offset <= *len;
            self.extent.from(from).take(wanted).read_to_end(&mut beside).doing("read", path)?;
            Text::Plain(self.extent.from(offset))
        } else {
            // A compressed stream can only be read from its start.
            let mut text = Cursor::new(start).chain(text);
            is_same &= io::copy(&mut text.by_ref().take(from), &mut io::sink()).doing("read", path)? == from;
            text.by_ref().take(wanted).read_to_end(&mut beside).doing("read", path)?;
            let unread = beside.get((offset - from) as usize..).unwrap_or_default().to_vec();
            Text::Unpacked(Box::new(Cursor::new(unread).chain(text)), offset)
        };
        if !is_same || self.landmark.is_some_and(|landmark| !landmark.is_start_of(&beside)) {
            return Err(Error::Connector(format!(
                "{} was edited, replaced or cut short after its first {offset} bytes had been read; put it back as \
                 it was, or start again with a new state folder",
                path.display()
            )));
        }
        Ok(text)
    }
}

impl Partition for RecordedFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        let mut text = self.text.take().map_or_else(|| self.open(), Ok)?;
        loop {
            let wanted_bytes = wanted_bytes.min((self.extent.len as usize).max(4 << 10));
            let at_end = self.fill(&mut text, wanted_bytes).doing("read", &self.extent.path)? == 0;
            match self.cutter.cut(at_end)? {
                Some(chunk) => {
                    self.text = Some(match text {
                        Text::Unpacked(_, read @ ..REOPENED_BYTES) => Text::Closed(read),
                        text => text,
                    });
                    return Ok(Reading::Chunk(chunk));
                }
                None if at_end => {
                    self.text = Some(Text::Unpacked(Box::new(io::empty()), REOPENED_BYTES));
                    return Ok(Reading::End);
                }
                None => {}
            }
        }
    }
}
