//! One replica of a keyed logic. It acts as if it were fed row by row.

use std::any::Any;
use std::ops::Range;

use arrow::array::BinaryBuilder;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};

use super::context::Emitted;
use super::{KeyContext, KeyedConfig, Logic};
use crate::batch::is_wide;
use crate::error::{Error, Result};
use crate::flow::{Change, Identity, Mark, Marks, Rows, StreamBatch, timer_rank};
use crate::keys::{self, Keys};
use crate::operator::{Context, Operator};
use crate::part_limit::PartLimit;
use crate::state::KeyGroupSnapshot;
use crate::store::{
    Hint, KeyState, NewTimer, ONLY_NAMESPACE, RecordShape, Sorter, Storage, Store, WARMED_KEYS,
};

/// Timers that only forget are gathered into steps of this length, which is a power of two.
const FORGETTING_STEP_MS: i64 = 256;
/// The reserved word after the timer: the watermark at the key's last row, where keys have a time to live.
const TOUCHED: usize = 1;

/// An empty store for a logic with so many `words`, which is the job's operator at index `operator`.
pub(crate) fn store_for(words: usize, storage: &Storage, operator: usize) -> Store {
    Store::new(storage, operator, RecordShape { reserved_words: TOUCHED + 1, words }, true)
}

#[inline]
pub(crate) fn touch(state: &mut KeyState, watermark_ms: i64) {
    state.reserved_mut()[TOUCHED] = (watermark_ms ^ NO_WATERMARK).cast_unsigned();
}

pub(crate) struct Replica<L: Logic> {
    logic: L,
    config: KeyedConfig,
    identity: Identity,
    store: Store,
    /// The keys whose timers are firing.
    due: Sorter,
    answer: Answer,
    part_limit: PartLimit,
    current: Option<Current<L::Input>>,
}

/// A batch that has not been answered in full.
struct Current<I> {
    flow: StreamBatch,
    rows: Rows,
    /// As they came, whatever the logic's lag.
    marks: Marks,
    keys: Keys,
    hashes: Vec<u64>,
    input: I,
    next_row: usize,
    next_mark: usize,
    /// In force.
    watermark_ms: i64,
    /// The time of the timers in `due`.
    firing_ms: Option<i64>,
    due_hashes: [u64; WARMED_KEYS],
    /// For the block of rows in hand.
    hints: [Option<Hint>; WARMED_KEYS],
    paused_in: Option<Call>,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    OnRow,
    OnTimer,
}

/// The rows emitted for the next part, with their places in the order.
#[derive(Default)]
struct Answer {
    emitted: Emitted,
    positions: Vec<u64>,
    ranks: Option<BinaryBuilder>,
    fault_positions: Vec<u64>,
}

impl Answer {
    /// Gives the newest rows their place.
    #[inline(always)]
    fn place(&mut self, position: u64, append_rank: impl Fn(&mut BinaryBuilder)) {
        self.fault_positions.resize(self.emitted.faults.len(), position);
        for _ in self.positions.len()..self.emitted.starts.len() {
            self.positions.push(position);
            self.ranks.iter_mut().for_each(&append_rank);
        }
    }
}

/// What is to become of a key.
enum Fate {
    Kept(Option<NewTimer>),
    Forgotten,
    Paused,
}

/// Does what a key has due by `time_ms`, and then sets its timer.
#[inline(always)]
fn settle<L: Logic>(
    logic: &mut L,
    ttl_ms: Option<i64>,
    time_ms: i64,
    state: &mut KeyState,
    context: &mut KeyContext,
) -> Result<Fate> {
    let mut due_ms = logic.due_ms(state);
    if due_ms.is_some_and(|due_ms| due_ms <= time_ms) {
        logic.on_timer(time_ms, state, context)?;
        if context.is_paused() {
            return Ok(Fate::Paused);
        }
        due_ms = logic.due_ms(state);
    }
    if due_ms.is_none() && logic.is_spent(state) {
        return Ok(Fate::Forgotten);
    }
    if let (None, Some(ttl_ms)) = (due_ms, ttl_ms) {
        // A key that came before there was a watermark is as old as the first.
        if state.reserved()[TOUCHED] == 0 {
            touch(state, context.watermark_ms);
        }
        let expiry_ms = (state.reserved()[TOUCHED].cast_signed() ^ NO_WATERMARK).saturating_add(ttl_ms);
        if expiry_ms <= time_ms {
            return Ok(Fate::Forgotten);
        }
        due_ms = Some(expiry_ms);
    }
    let slack_ms = if logic.emits_on_timer() { 0 } else { FORGETTING_STEP_MS - 1 };
    let due_ms = due_ms.filter(|_| time_ms < END_OF_TIME);
    Ok(Fate::Kept(due_ms.and_then(|due_ms| state.wake_by((due_ms | slack_ms).max(time_ms + 1)))))
}

impl<L: Logic> Replica<L> {
    pub fn new(logic: L, config: KeyedConfig, context: &Context, saved: &[KeyGroupSnapshot]) -> Result<Self> {
        let store = store_for(logic.words(), &context.storage, context.identity.index).restore(saved)?;
        let emitted = Emitted {
            most_bytes: context.part_limit.bytes(),
            omits_replaced: config.is_overwritten,
            keys_expire: config.ttl_ms.is_some(),
            ..Emitted::default()
        };
        let (answer, identity) = (Answer { emitted, ..Answer::default() }, context.identity.clone());
        Ok(Self {
            logic,
            config,
            identity,
            due: store.sorter(),
            store,
            answer,
            part_limit: context.part_limit.clone(),
            current: None,
        })
    }

    /// Fires the timers of the first keys that are due. False means that the part filled up first.
    #[inline(always)]
    fn fire(&mut self, current: &mut Current<L::Input>, mark: &Mark, time_ms: i64) -> Result<bool> {
        let (count, hashes) = (self.due.ready().min(WARMED_KEYS), &mut current.due_hashes);
        let split = |(entry, key_len)| <[u8]>::split_at(entry, key_len);
        (0..count).for_each(|index| hashes[index] = keys::hash(split(self.due.get(index)).0));
        if self.store.is_short_of_memory() {
            current.hints = [None; _];
            self.store.make_room()?;
        }
        if count > 1 && self.store.is_large() {
            self.store
                .warm(ONLY_NAMESPACE, &hashes[..count])
                .iter()
                .flatten()
                .for_each(|state| state.warm_tail());
        }
        let mut fired = 0;
        while fired < count && !self.answer.emitted.is_full() {
            let ((key, record), hash) = (split(self.due.get(fired)), hashes[fired]);
            let is_resumed = current.paused_in.take().is_some();
            fired += 1;
            let Some(mut state) = self.store.find_due(key, hash, if is_resumed { &[] } else { record })?
            else {
                continue;
            };
            if is_resumed || state.claim_timer(time_ms) {
                let mut context = KeyContext {
                    key,
                    watermark_ms: mark.watermark_ms,
                    previous_ms: current.watermark_ms,
                    settled_ms: mark.watermark_ms,
                    position: mark.position,
                    change: Change::Insert,
                    is_paired: false,
                    emitted: &mut self.answer.emitted,
                };
                let fate = settle(&mut self.logic, self.config.ttl_ms, time_ms, &mut state, &mut context)?;
                self.answer.place(mark.position, |ranks| timer_rank(ranks, &self.identity, time_ms, key));
                match fate {
                    Fate::Paused => (current.paused_in, fired) = (Some(Call::OnTimer), fired - 1),
                    Fate::Kept(Some(timer)) => self.store.add_timer(timer, hash),
                    // All that is left is about to be dropped at once.
                    _ if time_ms == END_OF_TIME && !record.is_empty() && !key.is_empty() => state.forget(),
                    _ if time_ms == END_OF_TIME && !key.is_empty() => {}
                    Fate::Forgotten => state.remove()?,
                    Fate::Kept(None) => {}
                }
            }
        }
        self.due.consume(fired)?;
        Ok(fired == count)
    }

    /// Fires the timers that `mark` reaches, by time and then by key. False means that the part filled up first.
    #[inline(never)]
    fn advance(&mut self, current: &mut Current<L::Input>, mark: &Mark) -> Result<bool> {
        let lead_ms = if mark.after_silence { self.logic.lead_in_silence_ms() } else { 0 };
        let reached_ms = mark.watermark_ms.saturating_add(lead_ms);
        let is_end = mark.watermark_ms == END_OF_TIME;
        if is_end && current.watermark_ms == END_OF_TIME {
            return Ok(true);
        }
        if is_end {
            self.store.begin_end();
        }
        while !is_end || self.logic.emits_on_timer() {
            let time_ms = match current.firing_ms {
                Some(time_ms) => time_ms,
                None if self.store.earliest_timer_ms() > reached_ms => return Ok(true),
                None => {
                    let time_ms = self.store.take_earliest_timers(&mut self.due)?;
                    self.due.finish(self.logic.emits_on_timer())?;
                    *current.firing_ms.insert(time_ms)
                }
            };
            while self.due.ready() > 0 {
                if !self.fire(current, mark, time_ms)? {
                    return Ok(false);
                }
            }
            current.firing_ms = None;
            if time_ms == END_OF_TIME {
                break;
            }
        }
        self.end(mark.position).map(|()| true)
    }

    /// No row follows the end of time, so nothing need be kept.
    fn end(&mut self, position: u64) -> Result<()> {
        if self.config.keys.is_empty()
            && self.config.ttl_ms.is_none()
            && self.store.find(ONLY_NAMESPACE, &[], keys::hash(&[]))?.is_none()
            && let Some(row) = self.logic.answer_to_nothing()?
        {
            self.answer.emitted.start(Change::Insert).extend(row);
            self.answer.place(position, |ranks| ranks.append_null());
        }
        self.store.clear();
        Ok(())
    }

    /// Fetches the state of the next rows, one pointer at a time.
    #[inline]
    fn warm(&self, Current { input, keys, hashes, next_row, hints, .. }: &mut Current<L::Input>) {
        let states =
            self.store.warm(ONLY_NAMESPACE, &hashes[*next_row..hashes.len().min(*next_row + WARMED_KEYS)]);
        hints.iter_mut().zip(&states).for_each(|(hint, state)| *hint = state.map(|state| state.hint()));
        if self.store.has_spilled() {
            let absent = (*next_row..hashes.len()).zip(&states).filter(|(_, state)| state.is_none());
            absent.for_each(|(row, _)| self.store.warm_filters(keys.get(row), hashes[row]));
        }
        for depth in 0..self.logic.depth() {
            let known = (*next_row..).zip(&states).filter_map(|(row, state)| Some((row, (*state)?)));
            known.for_each(|(row, state)| self.logic.warm(input, row, state, depth));
        }
    }

    /// False means that the part filled up before the row had been dealt with.
    #[inline(always)]
    fn take_row(&mut self, current: &mut Current<L::Input>, position: u64) -> Result<bool> {
        let &mut Current { ref rows, ref marks, ref keys, ref input, next_row: row, watermark_ms, .. } =
            current;
        let own_mark = marks
            .steps
            .get(current.next_mark)
            .or(marks.next.as_ref())
            .filter(|mark| mark.position == position);
        let settled_ms = own_mark.map_or(watermark_ms, |mark| mark.watermark_ms);
        let (key, hash, change, logic) =
            (keys.get(row), current.hashes[row], rows.change(row), &mut self.logic);
        let is_pair = |first: usize| {
            first + 1 < rows.len()
                && (rows.change(first), rows.change(first + 1)) == (Change::Before, Change::After)
                && keys.get(first) == keys.get(first + 1)
        };
        let is_paired = change != Change::Insert && (is_pair(row) || (row > 0 && is_pair(row - 1)));
        let (emitted, previous_ms) = (&mut self.answer.emitted, watermark_ms);
        let mut context =
            KeyContext { key, watermark_ms, previous_ms, settled_ms, position, change, is_paired, emitted };
        let mut state =
            self.store.open_near(ONLY_NAMESPACE, key, hash, current.hints[row % WARMED_KEYS].take())?;
        if current.paused_in.take() != Some(Call::OnTimer) {
            if self.config.ttl_ms.is_some() {
                touch(&mut state, settled_ms);
            }
            if !logic.emits_on_timer() && logic.due_ms(&state).is_some_and(|due_ms| due_ms <= watermark_ms) {
                logic.on_timer(watermark_ms, &mut state, &mut context)?;
            }
            logic.on_row(input, row, &mut state, &mut context)?;
            if context.emitted.diverted.is_some()
                && let Some((verdict, reason)) = context.emitted.diverted.take()
            {
                current.flow.set_aside_as(row, verdict, &self.identity, reason, || {
                    logic.show(rows.batch.slice(row, 1))
                })?;
            }
        }
        if context.is_paused() {
            current.paused_in = Some(Call::OnRow);
        } else {
            match settle(logic, self.config.ttl_ms, watermark_ms, &mut state, &mut context)? {
                Fate::Kept(timer) => timer.into_iter().for_each(|timer| self.store.add_timer(timer, hash)),
                Fate::Forgotten => state.remove()?,
                Fate::Paused => current.paused_in = Some(Call::OnTimer),
            }
        }
        self.answer
            .place(position, |ranks| ranks.append_option(rows.ranks.as_ref().map(|given| given.value(row))));
        Ok(current.paused_in.is_none())
    }

    /// Goes on until the batch has been dealt with, or else returns the position at which the part filled up.
    fn run(&mut self, current: &mut Current<L::Input>) -> Result<Option<u64>> {
        (self.answer.emitted.is_paused, current.hints) = (false, [None; _]);
        let is_wide = is_wide(&current.rows.batch);
        loop {
            let position = current.rows.positions.get(current.next_row).copied();
            let is_next = |mark: &&Mark| position.is_none_or(|position| mark.position < position);
            while let Some(&mark) = current.marks.steps.get(current.next_mark).filter(is_next) {
                let is_quiet = !mark.after_silence
                    && mark.watermark_ms < self.store.earliest_timer_ms()
                    && current.firing_ms.is_none();
                if !is_quiet && !self.advance(current, &mark)? {
                    return Ok(Some(mark.position));
                }
                (current.watermark_ms, current.next_mark) = (mark.watermark_ms, current.next_mark + 1);
            }
            let Some(position) = position else { return Ok(None) };
            if is_wide {
                self.store.make_room()?;
            } else if current.next_row.is_multiple_of(WARMED_KEYS) {
                self.store.make_room()?;
                if self.store.is_large() {
                    self.warm(current);
                }
            }
            if self.answer.emitted.is_full() || !self.take_row(current, position)? {
                return Ok(Some(position));
            }
            current.next_row += 1;
        }
    }

    fn next_part(&mut self, mut current: Current<L::Input>) -> Result<StreamBatch> {
        self.answer.ranks = current.rows.ranks.as_ref().map(|_| BinaryBuilder::new());
        self.answer.emitted.most_rows = self.part_limit.rows();
        let paused_at = self.run(&mut current)?;
        let Answer { emitted, positions, ranks, fault_positions } = &mut self.answer;
        for ((row, why), position) in emitted.faults.drain(..).zip(fault_positions.drain(..)) {
            current.flow.reject_derived(position, &self.identity, &row, why)?;
        }
        let batch = self.logic.decode(
            emitted.starts.drain(..).map(|start| &emitted.bytes[start..]).collect(),
            &self.config.schema,
        )?;
        let updates = emitted.changes.iter().any(|&change| change != Change::Insert);
        let room = Vec::with_capacity(positions.len());
        let rows = Rows {
            ranks: ranks.take().map(|mut ranks| ranks.finish()),
            changes: updates.then(|| emitted.changes[..].into()),
            ..Rows::new(batch, std::mem::replace(positions, room))
        };
        emitted.bytes.clear();
        emitted.changes.clear();
        self.logic.write_back(&mut self.store, false)?;
        self.store.make_room()?;
        if let Some(until) = paused_at {
            self.part_limit.note_full();
            return Ok(self.current.insert(current).flow.part_before(until, rows));
        }
        if current.next_mark > 0 {
            self.store.forget_timers_until(current.watermark_ms);
        }
        self.store.compact()?;
        Ok(current.flow.derived(rows))
    }

    /// A logic leaves it to the replica to name the operator.
    fn named(&self, error: Error) -> Error {
        match error {
            Error::Operator { cause, .. } => {
                Error::Operator { operator: self.identity.name.to_string(), cause }
            }
            other => other,
        }
    }
}

/// The state of some key groups: that in the store, and that which the logic holds.
struct Moved(Box<dyn Any + Send>, Vec<(usize, Box<dyn Any + Send>)>);

impl<L: Logic> Operator for Replica<L> {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let (rows, marks) = (flow.rows.clone(), flow.marks.clone());
        if self.logic.lag_ms() > 0 {
            flow.marks = marks.lowered(self.logic.lag_ms());
        }
        let keys = Keys::of(&rows.batch, &self.config.keys)?;
        let current = Current {
            hashes: keys.hashes(rows.len()),
            input: self.logic.prepare(&rows)?,
            watermark_ms: marks.before_ms,
            flow,
            rows,
            marks,
            keys,
            next_row: 0,
            next_mark: 0,
            firing_ms: None,
            due_hashes: [0; _],
            hints: [None; _],
            paused_in: None,
        };
        self.next_part(current).map_err(|error| self.named(error))
    }

    fn has_more(&self) -> bool {
        self.current.is_some()
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        self.current
            .take()
            .map(|current| self.next_part(current).map_err(|error| self.named(error)))
            .transpose()
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        self.logic.write_back(&mut self.store, true)?;
        self.store.save()
    }

    fn hand_over(&mut self, groups: Range<usize>) -> Result<Option<Box<dyn Any + Send>>> {
        let held =
            groups.clone().filter_map(|group| Some((group, self.logic.exchange(group, None)?))).collect();
        Ok(Some(Box::new(Moved(self.store.hand_over(groups), held))))
    }

    fn adopt(&mut self, groups: Box<dyn Any + Send>) {
        let Ok(moved) = groups.downcast::<Moved>() else { return };
        self.store.adopt(moved.0);
        moved.1.into_iter().for_each(|(group, held)| drop(self.logic.exchange(group, Some(held))));
    }
}
