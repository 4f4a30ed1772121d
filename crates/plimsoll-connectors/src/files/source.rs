//! Files and pipes as a source. Each is one partition.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_engine::source::{Nature, OpenSource, Partition, Source, SourceContext};
use plimsoll_engine::{IoContext, Result};

use super::cutter::{Bookmark, Cutter, Landmark};
use super::listing::Location;
use super::pipe::Pipe;
use super::recorded::{Extent, RecordedFile};
use super::unpack::Charset;
use crate::format::Reader;

pub(super) const MAX_OPEN_FILES: usize = 128;

pub struct FileSource {
    description: String,
    reader: Arc<Reader>,
    /// For inputs that are not read as the others are, by path.
    own_readers: HashMap<PathBuf, Arc<Reader>>,
    pipes: Vec<Location>,
    charset: Charset,
    /// Each file, by name. Their lengths are fixed once, so that two passes agree.
    files: Vec<(String, Extent)>,
}

impl FileSource {
    pub fn new(
        description: &str,
        locations: Vec<Location>,
        reader: Reader,
        charset: Charset,
    ) -> Result<Self> {
        let (pipes, others): (Vec<_>, Vec<_>) = locations.into_iter().partition(Location::is_pipe);
        let mut files = Vec::new();
        let mut times_named = HashMap::new();
        for location in others {
            for path in location.files()? {
                let (name, metadata) = (location.name_of(&path), path.metadata().doing("read", &path)?);
                let extent = Extent {
                    path,
                    len: metadata.len(),
                    inode: metadata.ino(),
                    written_ms: metadata.mtime().saturating_mul(1000),
                    stays_open: true,
                    was_read: Arc::default(),
                };
                let count = times_named.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                files.push((if *count == 1 { name } else { format!("{name} ({count})") }, extent));
            }
        }
        let (reader, own_readers) = (Arc::new(reader), HashMap::new());
        Ok(Self { description: description.into(), reader, own_readers, charset, pipes, files })
    }

    /// Each reader must give the same columns.
    pub fn with_readers(self, readers: impl IntoIterator<Item = (PathBuf, Reader)>) -> Self {
        Self {
            own_readers: readers.into_iter().map(|(path, reader)| (path, Arc::new(reader))).collect(),
            ..self
        }
    }

    fn reader_of(&self, path: &Path) -> Arc<Reader> {
        self.own_readers.get(path).unwrap_or(&self.reader).clone()
    }
}

impl Source for FileSource {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().map(|(_, extent)| extent.path.clone()).collect()
    }

    fn rotates(&self) -> bool {
        self.pipes.is_empty() && self.files.len() > 1
    }

    fn nature(&self) -> Nature {
        if self.pipes.is_empty() { Nature::Recorded } else { Nature::Piped }
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        for (name, extent) in self.files.iter().cloned() {
            let bookmark = context.bookmarks.get(&name).map(|bytes| Bookmark::decode(bytes)).transpose()?;
            let mut cutter = Cutter::new(self.reader_of(&extent.path), &name, bookmark.unwrap_or_default())?;
            cutter.written_ms = Some(extent.written_ms);
            let extent = Extent { stays_open: self.files.len() <= MAX_OPEN_FILES, ..extent };
            partitions.push(Box::new(RecordedFile {
                landmark: context.bookmarks.get(&name).and_then(|bytes| Landmark::after_bookmark(bytes)),
                name,
                extent,
                charset: self.charset,
                cutter,
                text: None,
            }));
        }
        for location in &self.pipes {
            let name = location.name_of(&location.path);
            if context.state_folder.is_some() {
                tracing::warn!(
                    "{name} is a pipe: after a crash, what was read since the last checkpoint cannot be read again"
                );
            }
            let cutter = Cutter::new(self.reader_of(&location.path), &name, Bookmark::default())?;
            partitions.push(Box::new(Pipe::start(
                name,
                location.clone(),
                self.charset,
                cutter,
                context.control.clone(),
            )?));
        }
        // Progress is counted in text, of which there is more than these hold.
        let is_packed =
            |path: &Path| path.extension().is_some_and(|it| it == "gz" || it == "zst" || it == "parquet");
        let lengths = self.files.iter().map(|(_, extent)| (!is_packed(&extent.path)).then_some(extent.len));
        let total_bytes = lengths.sum::<Option<u64>>().filter(|_| self.pipes.is_empty());
        Ok(Box::new(Listed { partitions, total_bytes }))
    }
}

pub(super) struct Listed {
    pub partitions: Vec<Box<dyn Partition>>,
    pub total_bytes: Option<u64>,
}

impl OpenSource for Listed {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(std::mem::take(&mut self.partitions))
    }

    fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }
}
