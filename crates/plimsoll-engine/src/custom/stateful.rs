//! A program's operator with state and event-time timers for each key. A serial one has a single, empty key.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::{Cache, HAS_STATE};
use super::{Output, Row, RowBuffer, Site, UserError, Value};
use crate::error::{Error, Result};
use crate::flow::{Change, Identity, Rows};
use crate::intake::EVENT_TIME_RANGE_MS;
use crate::keys::{ShortKey, decode_column, read_time};
use crate::operator::{self, Guess, Kind, Operator, OperatorFactory};
use crate::operators::keyed::{KeyContext, KeyedConfig, Logic, Replica};
use crate::state::{KeyGroupSnapshot, Signature};
use crate::store::{KeyState, Store};

/// The word with the time of the key's first timer, and the cells of them all.
const FIRST_TIMER: usize = HAS_STATE + 1;
pub(crate) const WORDS: usize = FIRST_TIMER + 1;
const TIMER: u8 = 0;

/// Turns each row into any number of rows, with state for each key.
///
/// One key's rows come in their order of arrival; read from a view with `ORDER BY` to have them in order
/// of time. State and timers are checkpointed, and move between threads with their key.
pub trait StatefulOperator: Send + Sync + 'static {
    /// Checkpoints hold it in the postcard format, which has no field names. So a type that serde reads by
    /// looking at the data cannot be restored: `serde_json::Value`, untagged or internally tagged enums, and
    /// fields with `flatten` or `skip_serializing_if`. A state that is not in use goes to disk in the same
    /// format when memory is short, so a field that serde skips may be lost at any time.
    type State: Serialize + DeserializeOwned + Send + 'static;

    /// Change this when `State` changes, so that an older checkpoint is refused and not misread.
    const STATE_VERSION: u32 = 1;

    /// Its output, as in `"car STRING, speed DOUBLE"`.
    fn columns(&self) -> &str;

    /// `state` is `None` for a new key, and setting it to `None` frees the key. An error rejects the row,
    /// and drops its output and timers but not what it did to the state. A panic fails the job.
    fn process(
        &self,
        row: Row<'_>,
        state: &mut Option<Self::State>,
        context: &mut Context<'_>,
    ) -> Result<(), UserError>;

    /// The watermark has reached a timer of `key`. An error fails the job.
    fn on_timer(
        &self,
        time_ms: i64,
        key: &[Value],
        state: &mut Option<Self::State>,
        context: &mut Context<'_>,
    ) -> Result<(), UserError> {
        let _ = (time_ms, key, state, context);
        Ok(())
    }
}

/// What a stateful operator can do while it handles a row or a timer.
#[derive(Debug)]
pub struct Context<'a> {
    output: &'a mut Output,
    watermark_ms: i64,
    /// Each time, and whether it is set or deleted.
    timers: Vec<(i64, bool)>,
}

impl Context<'_> {
    /// Emits a row, whose event time is that of the row or the timer in hand.
    pub fn emit(&mut self, values: impl IntoIterator<Item = Value>) {
        self.output.emit(values);
    }

    /// Asks for [`StatefulOperator::on_timer`] once the watermark reaches `time_ms`, at once if it has.
    /// A key has one timer for each time. A timer can set only later ones, and none after the input has ended.
    pub fn set_timer(&mut self, time_ms: i64) {
        self.timers.push((time_ms, true));
    }

    /// Takes back the key's timer at `time_ms`, if it has one.
    pub fn delete_timer(&mut self, time_ms: i64) {
        self.timers.push((time_ms, false));
    }

    /// The watermark in force, once there is one. At the end of the input it is `i64::MAX`.
    pub fn watermark_ms(&self) -> Option<i64> {
        (self.watermark_ms != NO_WATERMARK).then_some(self.watermark_ms)
    }
}

type Create = dyn Fn(&Site, KeyedConfig, &operator::Context, &[KeyGroupSnapshot]) -> Result<Box<dyn Operator>>
    + Send
    + Sync;

pub struct Stateful {
    site: Site,
    create: Box<Create>,
    /// What follows a saved state, whose length only its type knows.
    pub(crate) skip_state: fn(&[u8]) -> postcard::Result<&[u8]>,
}

impl Stateful {
    pub fn new<T: StatefulOperator>(operator: Arc<T>, mut site: Site) -> Self {
        site.signature = site.signature.with("the version of its state", T::STATE_VERSION.to_string());
        Self {
            site,
            create: Box::new(move |site, config, context, saved| {
                let (operator, site, identity) = (operator.clone(), site.clone(), context.identity.clone());
                let (output, cache) =
                    (Output::new(&site), Cache::new(&context.storage.budget, identity.index));
                Ok(Box::new(Replica::new(
                    Program { operator, site, identity, output, cache },
                    config,
                    context,
                    saved,
                )?))
            }),
            skip_state: |bytes| postcard::take_from_bytes::<T::State>(bytes).map(|(_, rest)| rest),
        }
    }
}

impl OperatorFactory for Stateful {
    fn name(&self) -> String {
        self.site.name.clone()
    }

    fn kind(&self) -> Kind {
        Kind::by(&self.site.keys)
    }

    fn schema(&self) -> SchemaRef {
        self.site.schema.clone()
    }

    fn guess(&self) -> Guess {
        Guess::new(1000.0, 1.0)
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.site.signature.clone())
    }

    fn create(&self, context: &operator::Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let Site { keys, schema, signature, .. } = self.site.clone();
        let config = KeyedConfig { keys, schema, ttl_ms: None, is_overwritten: false, signature };
        (self.create)(&self.site, config, context, &saved)
    }
}

/// Sets and deletes timers of a key.
pub(crate) fn change_timers(state: &mut KeyState, changes: &[(i64, bool)]) -> Result<()> {
    for &(time_ms, is_set) in changes {
        let key = ShortKey::new(TIMER)
            .time(time_ms.clamp(*EVENT_TIME_RANGE_MS.start(), *EVENT_TIME_RANGE_MS.end()));
        if is_set {
            state.put(&key, &[])?
        } else {
            state.delete(&key)?
        }
        let first_ms = state.first(&[TIMER])?.map(|(key, _)| read_time(&key[1..]));
        state.set_time(FIRST_TIMER, first_ms);
    }
    Ok(())
}

pub(crate) fn first_timer_ms(state: &KeyState) -> Option<i64> {
    state.time(FIRST_TIMER)
}

struct Program<T: StatefulOperator> {
    operator: Arc<T>,
    site: Site,
    identity: Identity,
    /// The values of the rows that have been emitted. The replica knows only that there are so many.
    output: Output,
    cache: Cache<T::State>,
}

impl<T: StatefulOperator> Program<T> {
    /// Calls the operator. If it succeeds, its rows are emitted and its changes of timers returned.
    fn call(
        &mut self,
        time_ms: i64,
        state: &mut KeyState,
        keyed: &mut KeyContext,
        call: impl FnOnce(&T, &Site, &mut Option<T::State>, &mut Context) -> Result<(), UserError>,
    ) -> Result<Result<Vec<(i64, bool)>, UserError>> {
        let rows_before = self.output.len();
        self.output.time_ms = time_ms;
        let mut context =
            Context { output: &mut self.output, watermark_ms: keyed.watermark_ms, timers: Vec::new() };
        let called =
            self.cache.with_state(state, |own| call(&self.operator, &self.site, own, &mut context))?;
        let timers = called.map(|()| context.timers);
        match timers {
            Ok(_) => (rows_before..self.output.len()).for_each(|_| _ = keyed.emit(Change::Insert, &[])),
            Err(_) => self.output.truncate(rows_before),
        }
        Ok(timers)
    }
}

impl<T: StatefulOperator> Logic for Program<T> {
    type Input = (RowBuffer, Option<ScalarBuffer<i64>>);

    const NAME: &str = "program";

    fn words(&self) -> usize {
        WORDS
    }

    fn prepare(&self, rows: &Rows) -> Result<Self::Input> {
        Ok((
            RowBuffer::new(rows.batch.columns())?,
            self.site.time_column.map(|column| rows.times(column).clone()),
        ))
    }

    fn on_row(
        &mut self,
        (rows, times): &Self::Input,
        row: usize,
        state: &mut KeyState,
        keyed: &mut KeyContext,
    ) -> Result<()> {
        let time_ms = times.as_ref().map(|times| times[row]);
        let called = self.call(time_ms.unwrap_or(0), state, keyed, |operator, site, own, context| {
            operator.process(rows.row(row, site.input.fields(), time_ms), own, context)
        })?;
        change_timers(state, &called.map_err(|why| keyed.reject(why.to_string())).unwrap_or_default())
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        first_timer_ms(state)
    }

    fn on_timer(&mut self, until_ms: i64, state: &mut KeyState, keyed: &mut KeyContext) -> Result<()> {
        let mut rest = [keyed.key];
        let columns = self
            .site
            .keys
            .iter()
            .map(|&column| decode_column(&mut rest, self.site.input.field(column).data_type()));
        let key = RowBuffer::new(&columns.collect::<Result<Vec<_>>>()?)?;
        while let Some(time_ms) =
            first_timer_ms(state).filter(|&time_ms| time_ms <= until_ms && !keyed.pauses())
        {
            change_timers(state, &[(time_ms, false)])?;
            let called = self.call(time_ms, state, keyed, |operator, _, own, context| {
                operator.on_timer(time_ms, key.values(0), own, context)
            })?;
            let mut timers = called.map_err(|why| Error::Operator {
                operator: String::new(),
                cause: format!("in a timer: {why}"),
            })?;
            // Otherwise a timer that repeats would never let time pass, or the job end.
            timers.retain(|&(next_ms, is_set)| {
                !is_set
                    || (next_ms.min(*EVENT_TIME_RANGE_MS.end()) > time_ms && keyed.watermark_ms < END_OF_TIME)
            });
            change_timers(state, &timers)?;
        }
        Ok(())
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        state.words()[HAS_STATE] == 0
    }

    fn decode(&mut self, _rows: Vec<&[u8]>, _schema: &SchemaRef) -> Result<RecordBatch> {
        std::mem::replace(&mut self.output, Output::new(&self.site)).into_batch(&self.site, &self.identity)
    }

    fn write_back(&mut self, store: &mut Store, is_checkpoint: bool) -> Result<()> {
        if is_checkpoint { self.cache.save(store) } else { self.cache.make_room(store) }
    }

    fn exchange(&mut self, group: usize, other: Option<Box<dyn Any + Send>>) -> Option<Box<dyn Any + Send>> {
        Some(self.cache.exchange(group, other))
    }
}
