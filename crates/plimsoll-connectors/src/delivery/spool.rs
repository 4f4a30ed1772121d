//! The write-ahead log of an exactly-once sink: a file of records for each checkpoint, in the state folder.
//!
//! Records are numbered through the life of the sink. A file is named after its first record, and is
//! deleted once the server has all of it.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use plimsoll_disk::{private_file, replace, sync_folder, sync_path};
use plimsoll_engine::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};

use super::Record;

/// In place of a length.
const ABSENT: u32 = u32::MAX;
const BUFFER_BYTES: usize = 256 << 10;
const NOTE: &str = "committed";
const EXTENSION: &str = "rows";

/// The records from `first` up to `end`, and what their file must be like.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub first: u64,
    pub end: u64,
    bytes: u64,
    checksum: u32,
}

#[derive(Clone)]
pub(crate) struct Spool {
    pub folder: PathBuf,
}

impl Spool {
    fn path(&self, batch: &Batch) -> PathBuf {
        self.folder.join(format!("{}.{EXTENSION}", batch.first))
    }

    pub fn sync(&self, batch: &Batch) -> Result<()> {
        sync_path(&self.path(batch))?;
        Ok(sync_folder(&self.folder)?)
    }

    /// How many records the server is known to have. It may have more.
    pub fn noted(&self) -> u64 {
        let note = fs::read_to_string(self.folder.join(NOTE));
        note.ok().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// The batch's file, unless the server is known to have all of it.
    pub fn unsent(&self, batch: &Batch) -> Option<PathBuf> {
        Some(self.path(batch)).filter(|path| self.noted().max(batch.first) < batch.end && path.exists())
    }

    pub fn note(&self, committed: u64) -> Result<()> {
        Ok(replace(&self.folder.join(NOTE), |file| write!(file, "{committed}"))?)
    }

    pub fn remove(&self, batch: &Batch) -> Result<()> {
        fs::remove_file(self.path(batch)).doing("remove", self.path(batch))
    }

    /// Removes every file of records.
    pub fn clear(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder).doing("list", &self.folder)? {
            let path = entry.doing("list", &self.folder)?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                fs::remove_file(&path).doing("remove", &path)?;
            }
        }
        Ok(())
    }

    pub fn verify(&self, batch: &Batch) -> Result<()> {
        let (path, mut sum) = (self.path(batch), Summing::new(io::sink()));
        File::open(&path)
            .and_then(|mut file| io::copy(&mut file, &mut sum))
            .doing("read unsent rows from", &path)?;
        if (sum.bytes, sum.hasher.finalize()) != (batch.bytes, batch.checksum) {
            return Err(Error::State(format!("{}, which holds unsent rows, is damaged", path.display())));
        }
        Ok(())
    }

    /// Reads the batch from the record numbered `next`.
    pub fn read(&self, batch: &Batch, next: u64) -> Result<SpoolReader> {
        let path = self.path(batch);
        let file = BufReader::with_capacity(BUFFER_BYTES, File::open(&path).doing("read", &path)?);
        let mut reader = SpoolReader { file, path, record: Vec::new() };
        for _ in batch.first..next.min(batch.end) {
            reader.next_record()?;
        }
        Ok(reader)
    }
}

struct Summing<W> {
    inner: W,
    hasher: crc32fast::Hasher,
    bytes: u64,
}

impl<W> Summing<W> {
    fn new(inner: W) -> Self {
        Self { inner, hasher: crc32fast::Hasher::new(), bytes: 0 }
    }
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..len]);
        self.bytes += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(super) struct SpoolWriter {
    spool: Spool,
    batch: Batch,
    /// Absent until the batch has a record.
    file: Option<BufWriter<Summing<File>>>,
}

impl SpoolWriter {
    pub fn new(spool: Spool, first: u64) -> Self {
        Self { spool, batch: Batch { first, end: first, ..Batch::default() }, file: None }
    }

    pub fn size_bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.get_ref().bytes)
    }

    pub fn append<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Result<()> {
        let path = self.spool.path(&self.batch);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(
                BUFFER_BYTES,
                Summing::new(private_file().write(true).truncate(true).open(&path).doing("create", &path)?),
            )),
        };
        for Record { key, value } in records {
            let lengths =
                [key, value].map(|part| part.map_or(ABSENT, |part| part.len() as u32).to_le_bytes());
            let parts = [lengths.as_flattened(), key.unwrap_or_default(), value.unwrap_or_default()];
            parts.iter().try_for_each(|part| file.write_all(part)).doing("write", &path)?;
            self.batch.end += 1;
        }
        Ok(())
    }

    /// Ends the batch, and begins the next.
    pub fn cut(&mut self) -> Result<Batch> {
        let mut batch = self.batch;
        if let Some(file) = &mut self.file {
            file.flush().doing("write", self.spool.path(&batch))?;
            (batch.bytes, batch.checksum) = (file.get_ref().bytes, file.get_ref().hasher.clone().finalize());
        }
        *self = Self::new(self.spool.clone(), batch.end);
        Ok(batch)
    }
}

pub(crate) struct SpoolReader {
    path: PathBuf,
    file: BufReader<File>,
    record: Vec<u8>,
}

impl SpoolReader {
    pub fn next_record(&mut self) -> Result<Record<'_>> {
        let mut lengths = [[0; 4]; 2];
        self.file.read_exact(lengths.as_flattened_mut()).doing("read", &self.path)?;
        let [key_len, value_len] =
            lengths.map(u32::from_le_bytes).map(|len| (len != ABSENT).then_some(len as usize));
        self.record.resize(key_len.unwrap_or(0) + value_len.unwrap_or(0), 0);
        self.file.read_exact(&mut self.record).doing("read", &self.path)?;
        let (key, value) = self.record.split_at(key_len.unwrap_or(0));
        Ok(Record { key: key_len.map(|_| key), value: value_len.map(|_| value) })
    }
}
