//! Standard input or a named pipe. A thread does the waiting, so that workers never do.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use plimsoll_engine::source::{Chunk, Decoded, Partition, Reading};
use plimsoll_engine::{Control, IoContext, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;

use super::cutter::Cutter;
use super::listing::Location;
use super::unpack::{Bytes, Charset, read_some, unpack};
use crate::format::Rest;

/// How long the last record of a log waits for lines that belong to it.
const LAST_LINE_WAIT: Duration = Duration::from_secs(1);
/// How long a job that is stopping waits for the rest of a line.
const HALF_LINE_WAIT: Duration = Duration::from_secs(1);
/// How soon a silent pipe notices that the job is stopping.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const READS_AHEAD: usize = 16;

pub(super) struct Pipe {
    name: String,
    cutter: Cutter,
    reads: Receiver<io::Result<Vec<u8>>>,
    closing: Arc<AtomicBool>,
    heard_at: Instant,
    is_mid_line: bool,
}

/// A pipe's bytes. Once the job is stopping they end with the line, and the rest is left in the pipe.
struct Closable {
    file: File,
    closing: Arc<AtomicBool>,
    closing_since: Option<Instant>,
    is_mid_line: bool,
}

impl Read for Closable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut room = buffer.len();
            if self.closing.load(Ordering::Relaxed) {
                let waited = self.closing_since.get_or_insert_with(Instant::now).elapsed();
                if !self.is_mid_line || waited >= HALF_LINE_WAIT {
                    return Ok(0);
                }
                room = room.min(1);
            }
            if retry_on_intr(|| poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&GLANCE)))? == 0 {
                continue;
            }
            match self.file.read(&mut buffer[..room]) {
                Ok(len) => {
                    self.is_mid_line = ends_mid_line(&buffer[..len]);
                    return Ok(len);
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause),
            }
        }
    }
}

fn ends_mid_line(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(|&last| last != b'\n')
}

/// Its last record may look whole, as `b,12` does for `b,12345`, and is rejected.
struct CutShort(Box<dyn Chunk>);

impl Chunk for CutShort {
    fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let Decoded { mut batch, mut rejects, records } = self.0.decode()?;
        if let Some(last) = (batch.num_rows() + rejects.len()).checked_sub(1) {
            if rejects.pop_if(|reject| reject.0 == last).is_none() {
                batch = batch.slice(0, batch.num_rows() - 1);
            }
            rejects.push((last, "the job was stopped before the end of this line had come".into()));
        }
        Ok(Decoded { batch, rejects, records })
    }
}

impl Location {
    /// The text that a pipe has given after one more read, which is kept for the job, and what may follow.
    pub(super) fn peek(&mut self, charset: Charset) -> Result<Rest> {
        let mut pipe = self.open_pipe(charset).doing("read", &self.path)?;
        let bytes = read_some(&mut pipe).doing("read", &self.path)?;
        // A named pipe that is closed and opened again may lose its writer.
        *self.opened.lock() = Some(if bytes.is_empty() { Box::new(io::empty()) } else { pipe });
        self.peeked.extend(&bytes);
        Ok(if bytes.is_empty() { Rest::Nothing } else { Rest::Awaited })
    }

    fn open_pipe(&self, charset: Charset) -> io::Result<Bytes> {
        let descriptor = match self.opened.lock().take() {
            Some(text) => return Ok(text),
            // What `Stdin` had buffered could not be polled for.
            None if self.is_stdin() => io::stdin().as_fd().try_clone_to_owned()?,
            // A blocking open would wait for a writer, and could not be stopped.
            None => rustix::fs::open(
                self.path.as_path(),
                OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )?,
        };
        let bytes = Closable {
            file: descriptor.into(),
            closing: self.closing.clone(),
            closing_since: None,
            is_mid_line: false,
        };
        Ok(unpack(Box::new(bytes), charset, true)?.text)
    }
}

fn pump(
    location: &Location,
    charset: Charset,
    reads: &SyncSender<io::Result<Vec<u8>>>,
    control: &Control,
) -> io::Result<()> {
    let mut pipe = location.open_pipe(charset)?;
    loop {
        let bytes = read_some(&mut pipe)?;
        if bytes.is_empty() || reads.send(Ok(bytes)).is_err() {
            return Ok(());
        }
        control.wake();
    }
}

impl Pipe {
    pub fn start(
        name: String,
        location: Location,
        charset: Charset,
        mut cutter: Cutter,
        control: Control,
    ) -> Result<Self> {
        cutter.push(&location.peeked);
        let (sender, reads) = sync_channel(READS_AHEAD);
        let (closing, is_mid_line) = (location.closing.clone(), ends_mid_line(&location.peeked));
        let pipe = Self { name, cutter, reads, closing, heard_at: Instant::now(), is_mid_line };
        let thread = std::thread::Builder::new().name("plimsoll-pipe".into()).spawn(move || {
            // A stop cuts a compressed stream short, which is no fault of the stream.
            if let Err(cause) = pump(&location, charset, &sender, &control)
                && !location.closing.load(Ordering::Relaxed)
            {
                let _ = sender.send(Err(cause));
            }
            drop(sender);
            control.wake();
        });
        thread.doing("start a thread for", &pipe.name)?;
        Ok(pipe)
    }
}

impl Partition for Pipe {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        loop {
            let enough_bytes = self.cutter.pending_bytes() + wanted_bytes;
            let mut dry = None;
            while dry.is_none() && self.cutter.pending_bytes() < enough_bytes {
                match self.reads.try_recv() {
                    Ok(bytes) => {
                        let bytes = bytes.doing("read", &self.name)?;
                        self.cutter.push(&bytes);
                        (self.heard_at, self.is_mid_line) = (Instant::now(), ends_mid_line(&bytes));
                    }
                    Err(why) => dry = Some(why),
                }
            }
            let at_end = dry == Some(TryRecvError::Disconnected);
            if at_end && self.is_mid_line && self.closing.load(Ordering::Relaxed) {
                return Ok(match self.cutter.cut(false)? {
                    Some(whole) => Reading::Chunk(whole),
                    None => self
                        .cutter
                        .cut(true)?
                        .map_or(Reading::End, |rest| Reading::Chunk(Box::new(CutShort(rest)))),
                });
            }
            let has_paused = self.cutter.holds_whole_lines() && self.heard_at.elapsed() >= LAST_LINE_WAIT;
            match self.cutter.cut(at_end || has_paused)? {
                Some(chunk) => return Ok(Reading::Chunk(chunk)),
                None if at_end => return Ok(Reading::End),
                None if dry.is_some() => return Ok(Reading::Silent),
                None => {}
            }
        }
    }

    fn close(&mut self) -> bool {
        self.closing.store(true, Ordering::Relaxed);
        true
    }
}
