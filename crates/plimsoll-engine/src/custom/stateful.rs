//! A program's operator with state and event-time timers for each key. A serial one has a single, empty key.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::BinaryBuilder;
use arrow::datatypes::SchemaRef;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Output, Row, RowBuffer, Site, UserError, Value};
use crate::aside::Verdict;
use crate::error::{Error, Result};
use crate::flow::{Flow, Mark, Rows};
use crate::intake::EVENT_TIME_RANGE_MS;
use crate::keys::{self, KEY_GROUPS, Keys, decode_column};
use crate::operator::{self, Blueprint, Guess, Identity, Kind, Operator};
use crate::runtime::timer_rank;
use crate::state::{Part, Signature};

/// Turns each row into any number of rows, with state for each key.
///
/// One key's rows come in their order of arrival; read from a view with `ORDER BY` to have them in order
/// of time. State and timers are checkpointed, and move between threads with their key.
pub trait StatefulOperator: Send + Sync + 'static {
    /// Checkpoints hold it in the postcard format, which has no field names. So a type that serde reads by
    /// looking at the data cannot be restored: `serde_json::Value`, untagged or internally tagged enums, and
    /// fields with `flatten` or `skip_serializing_if`.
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

pub struct Stateful<T>(pub Arc<T>, pub Site);

impl<T: StatefulOperator> Blueprint for Stateful<T> {
    fn name(&self) -> String {
        self.1.name.clone()
    }

    fn kind(&self) -> Kind {
        if self.1.keys.is_empty() { Kind::Serial } else { Kind::Keyed(self.1.keys.clone()) }
    }

    fn schema(&self) -> SchemaRef {
        self.1.schema.clone()
    }

    fn guess(&self) -> Guess {
        Guess::new(1000.0, 1.0)
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.1.signature.clone().with("the version of its state", T::STATE_VERSION.to_string()))
    }

    fn create(&self, context: &operator::Context, saved: Vec<Part>) -> Result<Box<dyn Operator>> {
        let groups = std::iter::repeat_with(Group::default).take(KEY_GROUPS).collect();
        let (operator, site, identity) = (self.0.clone(), self.1.clone(), context.identity.clone());
        let mut replica = Replica { operator, site, identity, groups, no_timer_before_ms: i64::MIN };
        for part in saved {
            replica.groups[part.group] = part.decode()?;
        }
        Ok(Box::new(replica))
    }
}

#[derive(Serialize, Deserialize)]
struct Group<S> {
    states: HashMap<ByteBuf, Option<S>>,
    timers: BTreeSet<(i64, ByteBuf)>,
}

impl<S> Default for Group<S> {
    fn default() -> Self {
        Self { states: HashMap::new(), timers: BTreeSet::new() }
    }
}

impl<S> Group<S> {
    fn with_state<R>(&mut self, key: &[u8], work: impl FnOnce(&mut Option<S>) -> R) -> R {
        let mut fresh = None;
        let state = self.states.get_mut(Bytes::new(key)).unwrap_or(&mut fresh);
        let result = work(state);
        if state.is_none() {
            self.states.remove(Bytes::new(key));
        } else if fresh.is_some() {
            self.states.insert(ByteBuf::from(key), fresh);
        }
        result
    }
}

/// The rows emitted so far for one flow, with their places in the order.
struct Emitted {
    output: Output,
    positions: Vec<u64>,
    ranks: Option<BinaryBuilder>,
}

impl Emitted {
    /// Gives the newest rows their place.
    fn place(&mut self, position: u64, append_rank: impl Fn(&mut BinaryBuilder)) {
        for _ in self.positions.len()..self.output.len() {
            self.positions.push(position);
            self.ranks.iter_mut().for_each(&append_rank);
        }
    }
}

struct Replica<T: StatefulOperator> {
    operator: Arc<T>,
    site: Site,
    identity: Identity,
    groups: Vec<Group<T::State>>,
    no_timer_before_ms: i64,
}

/// Timers that the watermark has reached and that have yet to fire.
type Due = BTreeSet<(i64, ByteBuf)>;

impl<T: StatefulOperator> Replica<T> {
    fn group(&mut self, key: &[u8]) -> &mut Group<T::State> {
        &mut self.groups[keys::group_of(keys::hash(key))]
    }

    /// Timers at or before `watermark_ms` are kept in `due`, and the others in their group.
    fn note_timers(&mut self, key: &[u8], changes: Vec<(i64, bool)>, watermark_ms: i64, due: &mut Due) {
        for (time_ms, is_set) in changes {
            let time_ms = time_ms.clamp(*EVENT_TIME_RANGE_MS.start(), *EVENT_TIME_RANGE_MS.end());
            if time_ms > watermark_ms {
                self.no_timer_before_ms = self.no_timer_before_ms.min(time_ms);
            }
            let timers = if time_ms > watermark_ms { &mut self.group(key).timers } else { &mut *due };
            _ = if is_set {
                timers.insert((time_ms, ByteBuf::from(key)))
            } else {
                timers.remove(&(time_ms, ByteBuf::from(key)))
            };
        }
    }

    /// Fires the earliest of `due`, if there is one, and returns it.
    fn fire(
        &mut self,
        due: &mut Due,
        watermark_ms: i64,
        output: &mut Output,
    ) -> Result<Option<(i64, ByteBuf)>> {
        let Some((time_ms, key)) = due.pop_first() else { return Ok(None) };
        let mut rest = [key.as_slice()];
        let key_columns = self
            .site
            .keys
            .iter()
            .map(|&column| decode_column(&mut rest, self.site.input.field(column).data_type()));
        let key_values = RowBuffer::new(&key_columns.collect::<Result<Vec<_>>>()?)?;
        output.time_ms = time_ms;
        let (operator, mut context) =
            (self.operator.clone(), Context { output, watermark_ms, timers: Vec::new() });
        let fired = self
            .group(&key)
            .with_state(&key, |state| operator.on_timer(time_ms, key_values.values(0), state, &mut context));
        fired.map_err(|why| Error::Operator {
            operator: self.identity.name.to_string(),
            cause: format!("in a timer: {why}"),
        })?;
        // Otherwise a timer that repeats would never let time pass, or the job end.
        context.timers.retain(|&(next_ms, is_set)| {
            !is_set || (next_ms.min(*EVENT_TIME_RANGE_MS.end()) > time_ms && watermark_ms < END_OF_TIME)
        });
        self.note_timers(&key, context.timers, watermark_ms, due);
        Ok(Some((time_ms, key)))
    }

    fn advance(&mut self, mark: &Mark, emitted: &mut Emitted) -> Result<()> {
        if mark.watermark_ms < self.no_timer_before_ms {
            return Ok(());
        }
        let mut due = Due::new();
        for timers in self.groups.iter_mut().map(|group| &mut group.timers) {
            while timers.first().is_some_and(|&(time_ms, _)| time_ms <= mark.watermark_ms) {
                due.extend(timers.pop_first());
            }
        }
        self.no_timer_before_ms =
            self.groups.iter().filter_map(|group| Some(group.timers.first()?.0)).min().unwrap_or(i64::MAX);
        while let Some((time_ms, key)) = self.fire(&mut due, mark.watermark_ms, &mut emitted.output)? {
            emitted.place(mark.position, |ranks| timer_rank(ranks, &self.identity, time_ms, &key));
        }
        Ok(())
    }
}

impl<T: StatefulOperator> Operator for Replica<T> {
    fn process(&mut self, mut flow: Flow) -> Result<Flow> {
        let (input, steps) = (flow.rows.clone(), flow.marks.steps.clone());
        let (keys, rows) = (Keys::of(&input.batch, &self.site.keys)?, RowBuffer::new(input.batch.columns())?);
        let ranks = input.ranks.as_ref().map(|_| BinaryBuilder::new());
        let mut emitted = Emitted { output: Output::new(&self.site), positions: Vec::new(), ranks };
        let (mut marks, mut watermark_ms, operator, schema) =
            (steps.iter().peekable(), flow.marks.before_ms, self.operator.clone(), self.site.input.clone());
        for (row, &position) in input.positions.iter().enumerate() {
            while let Some(mark) = marks.next_if(|mark| mark.position < position) {
                self.advance(mark, &mut emitted)?;
                watermark_ms = mark.watermark_ms;
            }
            let (key, time_ms) =
                (keys.get(row), self.site.time_column.map(|column| input.times(column)[row]));
            emitted.output.time_ms = time_ms.unwrap_or(0);
            let mut context = Context { output: &mut emitted.output, watermark_ms, timers: Vec::new() };
            let values = rows.row(row, schema.fields(), time_ms);
            if let Err(why) =
                self.group(key).with_state(key, |state| operator.process(values, state, &mut context))
            {
                emitted.output.truncate(emitted.positions.len());
                flow.set_aside(row, Verdict::Rejected, &self.identity, why.to_string())?;
                continue;
            }
            let mut due = Due::new();
            self.note_timers(key, context.timers, watermark_ms, &mut due);
            while self.fire(&mut due, watermark_ms, &mut emitted.output)?.is_some() {}
            emitted.place(position, |ranks| {
                ranks.append_option(input.ranks.as_ref().map(|given| given.value(row)))
            });
        }
        marks.try_for_each(|mark| self.advance(mark, &mut emitted))?;
        let batch = emitted.output.into_batch(&self.site, &self.identity)?;
        Ok(flow.derived(Rows {
            ranks: emitted.ranks.map(|mut ranks| ranks.finish()),
            ..Rows::new(batch, emitted.positions)
        }))
    }

    fn save(&mut self) -> Result<Vec<Part>> {
        let used = self
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| !(group.states.is_empty() && group.timers.is_empty()));
        used.map(|(index, group)| Part::encode(index, group)).collect()
    }

    fn hand_over(&mut self, groups: Range<usize>) -> Option<Box<dyn Any + Send>> {
        Some(Box::new(
            groups.map(|index| (index, std::mem::take(&mut self.groups[index]))).collect::<Vec<_>>(),
        ))
    }

    fn adopt(&mut self, groups: Box<dyn Any + Send>) {
        for (index, group) in
            groups.downcast::<Vec<(usize, Group<T::State>)>>().into_iter().flat_map(|groups| *groups)
        {
            self.groups[index] = group;
        }
        self.no_timer_before_ms = i64::MIN;
    }
}
