//! What the operators that work row by row on state for each key have in common: the order of rows and
//! timers, the state's time to live, checkpoints and moves. Each supplies only a [`Logic`].
//!
//! Rows are held and emitted as encoded values, which can be joined by putting one after another.

mod replica;
mod store;
mod timers;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::replica::Replica;
use super::{Expression, Faults};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::operator::{Blueprint, Context, Guess, Kind, Operator};
use crate::state::{Part, Signature};

pub trait Logic: Send + Sync + 'static {
    /// That of one key. Checkpoints hold it.
    type State: Default + Serialize + DeserializeOwned + Send;
    /// The rows of a flow, made ready.
    type Input;

    const NAME: &str;
    /// How many pointers `warm` follows from the state.
    const DEPTH: usize = 0;

    fn prepare(&self, rows: &Rows) -> Result<Self::Input>;

    fn on_row(&self, input: &Self::Input, row: usize, state: &mut Self::State, turn: &mut Turn)
    -> Result<()>;

    /// The watermark at which the key next has something to do.
    fn due_ms(&self, state: &Self::State) -> Option<i64>;

    /// Does all that is due by `time_ms`.
    fn on_timer(&self, time_ms: i64, state: &mut Self::State, turn: &mut Turn) -> Result<()>;

    /// Fetches from memory what `on_row` will need, for each `depth` below [`Self::DEPTH`] in turn.
    fn warm(&self, _input: &Self::Input, _row: usize, _state: &Self::State, _depth: usize) {}

    /// The same, for `on_timer`.
    fn warm_for_timer(&self, _state: &Self::State, _depth: usize) {}

    /// Whether even a few keys may hold more than the processor's cache.
    fn has_large_keys(&self) -> bool {
        false
    }

    /// If not, its timers only forget, and can be left until the key's next row or a convenient time.
    fn emits_on_timer(&self) -> bool {
        true
    }

    /// Whether a key with nothing due can be forgotten.
    fn is_spent(&self, state: &Self::State) -> bool;

    /// Makes a forgotten key's state as good as new, for the next key.
    fn clear(&self, state: &mut Self::State) {
        *state = Self::State::default();
    }

    /// Brings a state that format 1 saved up to date.
    fn upgrade(&self, _state: &mut Self::State) {}

    /// With no key, what it gives at the end if it is then holding nothing: one row of encoded values.
    fn answer_to_nothing(&self) -> Option<Vec<u8>> {
        None
    }

    /// How far ahead of the watermark its timers fire when every input is silent.
    fn lead_in_silence_ms(&self) -> i64 {
        0
    }

    /// How far the times of its results can be behind the watermark, which it passes on so much lower.
    fn lag_ms(&self) -> i64 {
        0
    }

    /// A row of its input, as the log of late rows should show it.
    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        Ok(row)
    }
}

/// What a logic knows and can do while it handles one row or one timer.
pub struct Turn<'a> {
    pub(super) key: &'a [u8],
    /// In force as the row arrives, or reached by the timer.
    pub(super) watermark_ms: i64,
    /// The watermark once the row has had its effect on it.
    pub(super) settled_ms: i64,
    pub(super) position: u64,
    pub(super) change: Change,
    /// The row is one half of an update whose other half has the same key.
    pub(super) is_paired: bool,
    /// Why the row is late. The logic may still use it.
    pub(super) late: Option<String>,
    emitted: &'a mut Emitted,
}

#[derive(Default)]
struct Emitted {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    changes: Vec<Change>,
    faults: Faults,
    omits_replaced: bool,
    scratch: Vec<u8>,
}

impl Emitted {
    #[inline]
    fn start(&mut self, change: Change) -> &mut Vec<u8> {
        self.starts.push(self.bytes.len());
        self.changes.push(change);
        &mut self.bytes
    }
}

impl Turn<'_> {
    /// Whether each row passes. One on which the condition fails is rejected.
    pub(super) fn holds(&mut self, condition: &dyn Expression, rows: &RecordBatch) -> Vec<bool> {
        super::holds(condition, rows, &mut self.emitted.faults)
    }

    /// Whether a row that is replaced must first be taken back.
    pub(super) fn wants_replaced(&self) -> bool {
        !self.emitted.omits_replaced
    }

    /// Room that keeps its capacity from turn to turn.
    pub(super) fn scratch(&mut self) -> &mut Vec<u8> {
        &mut self.emitted.scratch
    }

    /// Starts a row with `parts`. More values may be appended to what is returned.
    #[inline]
    pub(super) fn emit(&mut self, change: Change, parts: &[&[u8]]) -> &mut Vec<u8> {
        let bytes = self.emitted.start(change);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        bytes
    }
}

/// Where a logic stands in a job.
#[derive(Clone)]
pub struct Placing {
    pub keys: Vec<usize>,
    pub schema: SchemaRef,
    /// A key is forgotten once the watermark is this far past its last row.
    pub ttl_ms: Option<i64>,
    /// Its only reader overwrites rows by key, and so needs no [`Change::Before`].
    pub is_overwritten: bool,
    pub signature: Signature,
}

pub struct Keyed<L>(Arc<L>, Placing);

impl<L> Keyed<L> {
    pub fn new(logic: L, placing: Placing) -> Self {
        Self(Arc::new(logic), placing)
    }
}

impl<L: Logic> Blueprint for Keyed<L> {
    fn name(&self) -> String {
        L::NAME.into()
    }

    fn kind(&self) -> Kind {
        if self.1.keys.is_empty() { Kind::Serial } else { Kind::Keyed(self.1.keys.clone()) }
    }

    fn schema(&self) -> SchemaRef {
        self.1.schema.clone()
    }

    fn guess(&self) -> Guess {
        Guess::new(100.0, 0.5)
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.1.signature.clone())
    }

    fn create(&self, context: &Context, saved: Vec<Part>) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Replica::new(self.0.clone(), self.1.clone(), context.identity.clone(), &saved)?))
    }
}

/// The reason for a row that an operator takes only ahead of the watermark.
pub(super) fn behind(time_ms: i64, watermark_ms: i64) -> String {
    let [time, watermark] = [time_ms, watermark_ms].map(crate::aside::format_time);
    format!("its time is {time}, and the watermark has reached {watermark}")
}
