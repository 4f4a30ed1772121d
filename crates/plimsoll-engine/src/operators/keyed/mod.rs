//! What the operators with state for each key have in common: the order of rows and timers, the state's time to
//! live, answers in parts, checkpoints and moves. Each supplies only a [`Logic`].
//!
//! Rows are held and emitted as encoded values, which can be joined by putting one after another.

mod context;
mod key_time;
mod replica;
mod row_list;

use std::any::Any;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

pub use self::context::KeyContext;
pub use self::key_time::{ByKeyTime, KeyTime};
pub(crate) use self::replica::{Replica, store_for, touch};
pub(crate) use self::row_list::RowList;
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::decode_rows;
use crate::operator::{Context, Guess, Kind, Operator, OperatorFactory};
use crate::state::{KeyGroupSnapshot, Signature};
use crate::store::{KeyState, LikelyState, Store};

/// Each replica has its own. Checkpoints hold what it puts in a key's state, so that must keep its meaning.
///
/// A call that may emit many rows asks [`KeyContext::pauses`] between them. If so, it returns, and is made again.
pub trait Logic: Send + 'static {
    /// The rows of a batch, made ready.
    type Input: Send;

    const NAME: &str;
    /// Its rows come from two inputs, which [`Self::side`] tells apart.
    const IS_JOIN: bool = false;

    fn side(&self, _input: &Self::Input, _row: usize) -> usize {
        0
    }

    /// How many words each key has.
    fn words(&self) -> usize;

    fn prepare(&self, rows: &Rows) -> Result<Self::Input>;

    fn on_row(
        &mut self,
        input: &Self::Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()>;

    /// The watermark at which the key next has something to do.
    fn due_ms(&self, state: &KeyState) -> Option<i64>;

    /// Does all that is due by `time_ms`.
    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()>;

    /// Whether what is due would give no row. On a key's own time, it can then wait for the key to come back.
    fn only_forgets(&self, _state: &KeyState) -> bool {
        false
    }

    /// Whether a key with nothing due can be forgotten.
    fn is_spent(&self, state: &KeyState) -> bool;

    /// How many times [`Self::warm`] is to be called for a row.
    fn depth(&self) -> usize {
        1
    }

    /// Fetches from memory what `on_row` will need beyond the key's words.
    #[inline]
    fn warm(&self, _input: &Self::Input, _row: usize, state: LikelyState, _depth: usize) {
        state.warm_tail();
    }

    /// If not, its timers only forget, and can be left until the key's next row or a convenient time.
    fn emits_on_timer(&self) -> bool {
        true
    }

    /// With no key, what it gives at the end if it is then holding nothing: one row of encoded values.
    fn answer_to_nothing(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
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

    /// The rows that it has emitted since the last call, as a batch.
    fn decode(&mut self, rows: Vec<&[u8]>, schema: &SchemaRef) -> Result<RecordBatch> {
        decode_rows(rows, schema)
    }

    /// Puts any state that it holds itself into the store: all for a checkpoint, or else what memory is short for.
    fn write_back(&mut self, _store: &mut Store, _is_checkpoint: bool) -> Result<()> {
        Ok(())
    }

    /// Swaps such state of a key group for `other`, which came from another replica.
    fn exchange(
        &mut self,
        _group: usize,
        _other: Option<Box<dyn Any + Send>>,
    ) -> Option<Box<dyn Any + Send>> {
        None
    }
}

/// Where a logic stands in a job.
#[derive(Clone)]
pub struct KeyedConfig {
    pub keys: Vec<usize>,
    pub schema: SchemaRef,
    /// A key is forgotten once the watermark is this far past its last row.
    pub ttl_ms: Option<i64>,
    /// Its only reader overwrites rows by key, and so needs no [`crate::Change::Before`].
    pub is_overwritten: bool,
    pub signature: Signature,
}

pub struct Keyed<L> {
    pub(crate) logic: L,
    pub(crate) config: KeyedConfig,
}

impl<L> Keyed<L> {
    pub fn new(logic: L, config: KeyedConfig) -> Self {
        Self { logic, config }
    }
}

/// A logic that a plan can use. Its replicas are compiled in this crate, together with the store.
pub trait BuiltIn: Logic + Sync {
    fn replica(
        &self,
        config: KeyedConfig,
        context: &Context,
        saved: &[KeyGroupSnapshot],
    ) -> Result<Box<dyn Operator>>;
}

impl<L: BuiltIn> OperatorFactory for Keyed<L> {
    fn name(&self) -> String {
        L::NAME.into()
    }

    fn kind(&self) -> Kind {
        Kind::by(&self.config.keys)
    }

    fn schema(&self) -> SchemaRef {
        self.config.schema.clone()
    }

    fn guess(&self) -> Guess {
        // A join holds whole rows.
        Guess::new(if L::IS_JOIN { 300.0 } else { 100.0 }, 0.5)
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.config.signature.clone())
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        self.logic.replica(self.config.clone(), context, &saved)
    }
}

/// The reason for a row that an operator takes only ahead of the watermark.
pub(super) fn behind(time_ms: i64, watermark_ms: i64) -> String {
    let [time, watermark] = [time_ms, watermark_ms].map(crate::flow::format_time);
    format!("its time is {time}, and the watermark has reached {watermark}")
}
