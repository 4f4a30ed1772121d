//! What the runtime asks of an input.
//!
//! A source is a set of partitions, each an ordered series of records. Reading a chunk of records is
//! serial and cheap; decoding it is a separate step that runs on any core.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;

use crate::control::Control;
use crate::error::Result;

/// Where to go on reading each partition, by its name. The bytes are the source's own.
pub type Bookmarks = BTreeMap<String, Vec<u8>>;

pub struct SourceContext {
    /// A source that reads on its own thread calls [`Control::wake`] when it has something new.
    pub control: Control,
    /// Empty on a first start.
    pub bookmarks: Bookmarks,
    /// A folder of the source's own, if the job keeps checkpoints.
    pub state_folder: Option<PathBuf>,
    pub run_id: u64,
}

/// Whether an input ends, and whether it can be read twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nature {
    /// All there, and the same on a second reading.
    Recorded,
    /// May fall silent, but ends. What has been read cannot be read again.
    Piped,
    /// May never end.
    Live,
}

pub trait Source: Send + Sync {
    /// Says what is read, without secrets. A job resumes only while this stays the same.
    fn describe(&self) -> String;

    fn nature(&self) -> Nature;

    /// Reading takes records away from whoever else would read them, so a mere trial must not.
    fn is_used_up_by_reading(&self) -> bool {
        false
    }

    /// One partition may take up where another leaves off, as rotated files do.
    fn rotates(&self) -> bool {
        false
    }

    /// The local files that it would read now.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// About the most memory that its client holds, which state then cannot have.
    fn buffer_bytes(&self) -> usize {
        0
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>>;
}

/// No method but [`OpenSource::checkpointed`] may block.
pub trait OpenSource: Send {
    /// The partitions that have appeared since the last call.
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>>;

    /// Whether a later call of [`OpenSource::discover`] may find more.
    fn may_grow(&self) -> bool {
        false
    }

    /// The size of the whole input, where that is known.
    fn total_bytes(&self) -> Option<u64> {
        None
    }

    /// Everything before these bookmarks has taken effect for good.
    fn checkpointed(&mut self, _bookmarks: &Bookmarks) -> Result<()> {
        Ok(())
    }
}

pub trait Partition: Send {
    /// Unique within the source, and the same after a resume.
    fn name(&self) -> String;

    /// Gives about `wanted_bytes` of whole records, or fewer if no more are there yet. It must not wait.
    fn read(&mut self, wanted_bytes: usize) -> Result<Reading>;

    /// The bookmark before any reading, where starting afresh a moment later would not be the same.
    fn first_bookmark(&self) -> Option<Vec<u8>> {
        None
    }

    /// When it last grew, where that is known. Its silence counts from then, and not from when it was read.
    fn grew_at(&self) -> Option<SystemTime> {
        None
    }

    /// How many records the service holds beyond those that have been read, where it says so. It must not wait.
    fn unread_rows(&self) -> Option<u64> {
        None
    }

    /// The job is stopping, and will not read these records again. A partition that holds some which
    /// would be lost returns true, gives them, and then ends. It may be asked more than once.
    fn close(&mut self) -> bool {
        false
    }
}

pub enum Reading {
    Chunk(Box<dyn Chunk>),
    /// There is nothing left to read for now.
    Silent,
    /// There may be more, but it cannot be had yet. This does not count towards the idle time.
    Waiting,
    End,
}

pub trait Chunk: Send {
    fn size_bytes(&self) -> usize;

    fn decode(self: Box<Self>) -> Result<Decoded>;
}

pub struct Decoded {
    /// A row for each record that is not in `rejects`.
    pub batch: RecordBatch,
    /// The index of each bad record, rising, with the reason.
    pub rejects: Vec<(usize, String)>,
    pub records: Arc<dyn Records>,
}

/// The records of a chunk as they were read.
pub trait Records: Send + Sync {
    fn text(&self, record: usize) -> &[u8];

    fn place(&self, record: usize) -> Place;

    /// Where to resume so that `record` is read next. It may be one past the last.
    fn bookmark(&self, record: usize) -> Vec<u8>;
}

/// Where a record stands in its input.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub input: Arc<str>,
    /// What `number` counts, such as `line` or `offset`.
    pub unit: &'static str,
    pub number: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.input, self.unit, self.number)
    }
}
