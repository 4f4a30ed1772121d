//! One replica of a keyed logic. It acts as if it were fed row by row.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::BinaryBuilder;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};

use super::store::{Entry, Store};
use super::{Emitted, Logic, Placing, Turn};
use crate::aside::Verdict;
use crate::error::{Error, Result};
use crate::flow::{Change, Flow, Mark, Marks, Rows};
use crate::keys::{self, KEY_GROUPS, Keys, decode_rows};
use crate::operator::{Identity, Operator};
use crate::runtime::timer_rank;
use crate::state::Part;

/// The keys of this many rows are fetched from memory together, so that their waits overlap.
const WARMED_ROWS: usize = 32;
/// Fewer keys than this are in the processor's cache anyway.
const CACHED_KEYS: usize = 2000;
/// Timers that only forget are gathered into steps of this length, which is a power of two.
const FORGETTING_STEP_MS: i64 = 256;
/// Freeing more keys than this is not worth waiting for.
const MANY_KEYS: usize = 10_000;
const MAX_RESERVED_BYTES: usize = 4 << 20;
/// Is saved after the entries. Format 1 saved nothing there.
const LAYOUT: u8 = 2;

pub(super) struct Replica<L: Logic> {
    logic: Arc<L>,
    placing: Placing,
    identity: Identity,
    stores: Vec<Store<L::State>>,
    /// For each group, and for all, a time that no timer is before.
    earliest_ms: [i64; KEY_GROUPS],
    earliest_of_all_ms: i64,
    /// For the last flow, as a guess for the next.
    emitted_bytes: usize,
}

/// The rows emitted so far for one flow, with their places in the order.
struct Answer {
    emitted: Emitted,
    positions: Vec<u64>,
    ranks: Option<BinaryBuilder>,
    fault_positions: Vec<u64>,
}

impl Answer {
    /// Gives the newest rows their place.
    #[inline]
    fn place(&mut self, position: u64, append_rank: impl Fn(&mut BinaryBuilder)) {
        self.fault_positions.resize(self.emitted.faults.len(), position);
        for _ in self.positions.len()..self.emitted.starts.len() {
            self.positions.push(position);
            self.ranks.iter_mut().for_each(&append_rank);
        }
    }
}

impl<L: Logic> Replica<L> {
    pub fn new(logic: Arc<L>, placing: Placing, identity: Identity, saved: &[Part]) -> Result<Self> {
        let mut stores: Vec<_> = std::iter::repeat_with(Store::default).take(KEY_GROUPS).collect();
        for part in saved {
            let (mut entries, layout): (Vec<Entry<L::State>>, Option<u8>) = part.decode_extended()?;
            if layout.is_none() {
                entries.iter_mut().for_each(|entry| logic.upgrade(&mut entry.state));
            }
            stores[part.group] = Store::restore(entries);
        }
        let earliest_ms = std::array::from_fn(|group| stores[group].earliest_ms());
        Ok(Self {
            logic,
            placing,
            identity,
            stores,
            earliest_ms,
            earliest_of_all_ms: i64::MIN,
            emitted_bytes: 0,
        })
    }

    /// Does what a key has due by `time_ms`, and then forgets the key or sets its timer.
    #[inline]
    fn settle(
        &mut self,
        (group, slot): (usize, u32),
        time_ms: i64,
        watermark_ms: i64,
        emitted: &mut Emitted,
    ) -> Result<()> {
        let (store, logic) = (&mut self.stores[group], &self.logic);
        let entry = store.entry_mut(slot);
        let mut due_ms = logic.due_ms(&entry.state);
        if due_ms.is_some_and(|due_ms| due_ms <= time_ms) {
            let (key, change) = (&*entry.key, Change::Insert);
            let mut turn = Turn {
                key,
                watermark_ms,
                settled_ms: watermark_ms,
                position: 0,
                change,
                is_paired: false,
                late: None,
                emitted,
            };
            logic.on_timer(time_ms, &mut entry.state, &mut turn)?;
            due_ms = logic.due_ms(&entry.state);
        }
        if let (None, Some(ttl_ms)) = (due_ms, self.placing.ttl_ms) {
            // A key that came before there was a watermark is as old as the first.
            if entry.touched_ms == NO_WATERMARK {
                entry.touched_ms = watermark_ms;
            }
            due_ms = Some(entry.touched_ms.saturating_add(ttl_ms)).filter(|_| !logic.is_spent(&entry.state));
            if due_ms.is_none_or(|due_ms| due_ms <= time_ms) {
                logic.clear(&mut entry.state);
                store.remove(slot);
                return Ok(());
            }
        }
        match due_ms {
            Some(due_ms) if time_ms < END_OF_TIME => {
                let slack_ms = if logic.emits_on_timer() { 0 } else { FORGETTING_STEP_MS - 1 };
                let due_ms = (due_ms | slack_ms).max(time_ms + 1);
                store.wake_by(slot, due_ms);
                self.earliest_ms[group] = self.earliest_ms[group].min(due_ms);
                self.earliest_of_all_ms = self.earliest_of_all_ms.min(due_ms);
            }
            None if logic.is_spent(&entry.state) => {
                logic.clear(&mut entry.state);
                store.remove(slot);
            }
            _ => {}
        }
        Ok(())
    }

    /// Fires the timers that `mark` reaches, by time and then by key.
    fn advance(&mut self, mark: &Mark, answer: &mut Answer) -> Result<()> {
        let lead_ms = if mark.after_silence { self.logic.lead_in_silence_ms() } else { 0 };
        let (reached_ms, mut due) = (mark.watermark_ms.saturating_add(lead_ms), Vec::new());
        while self.earliest_of_all_ms <= reached_ms {
            let time_ms = self.earliest_of_all_ms;
            self.earliest_of_all_ms = END_OF_TIME;
            for (group, earliest_ms) in self.earliest_ms.iter_mut().enumerate() {
                if *earliest_ms == time_ms {
                    let store = &mut self.stores[group];
                    while let Some(slot) = store.pop_timer(time_ms) {
                        store.warm_entry(slot);
                        due.push((0, group, slot));
                    }
                    *earliest_ms = store.earliest_ms();
                }
                self.earliest_of_all_ms = self.earliest_of_all_ms.min(*earliest_ms);
            }
            due.retain(|&(_, group, slot)| self.stores[group].claim_timer(slot, time_ms));
            if due.len() > 1 && self.logic.emits_on_timer() {
                let key = |&(_, group, slot): &(u128, usize, u32)| &*self.stores[group].entry(slot).key;
                due.iter_mut().for_each(|timer| timer.0 = keys::prefix(key(timer)));
                due.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(key(b))));
            }
            for timers in due.chunks(WARMED_ROWS) {
                for &(_, group, slot) in timers {
                    let Entry { key, state, .. } = self.stores[group].entry(slot);
                    self.logic.warm_for_timer(state, 0);
                    self.stores[group].warm_index(keys::hash(key));
                }
                for &(_, group, slot) in timers {
                    self.logic.warm_for_timer(&self.stores[group].entry(slot).state, 1);
                }
                for &(_, group, slot) in timers {
                    self.settle((group, slot), time_ms, mark.watermark_ms, &mut answer.emitted)?;
                    let key = &self.stores[group].entry(slot).key;
                    answer.place(mark.position, |ranks| timer_rank(ranks, &self.identity, time_ms, key));
                }
            }
            due.clear();
            if time_ms == END_OF_TIME {
                break;
            }
        }
        if mark.watermark_ms == END_OF_TIME
            && self.placing.keys.is_empty()
            && self.placing.ttl_ms.is_none()
            && self.stores.iter().all(|store| store.entries().is_empty())
            && let Some(row) = self.logic.answer_to_nothing()
        {
            answer.emitted.start(Change::Insert).extend(row);
            answer.place(mark.position, |ranks| ranks.append_null());
        }
        Ok(())
    }

    fn keys(&self) -> usize {
        self.stores.iter().map(Store::len).sum()
    }

    /// Fetches the state of the rows from `first_row` on, which have these hashes, one pointer at a time.
    fn warm(&self, input: &L::Input, first_row: usize, hashes: &[u64]) {
        let (store, mut slots) = (|hash: u64| &self.stores[keys::group_of(hash)], [None; WARMED_ROWS]);
        hashes.iter().for_each(|&hash| store(hash).warm_index(hash));
        for (slot, &hash) in slots.iter_mut().zip(hashes) {
            *slot = store(hash).likely_slot(hash).map(|slot| (store(hash), slot));
        }
        slots.iter().flatten().for_each(|&(store, slot)| store.warm_entry(slot));
        for depth in 0..L::DEPTH {
            for (row, (store, slot)) in (first_row..).zip(slots).filter_map(|(row, slot)| Some((row, slot?)))
            {
                self.logic.warm(input, row, &store.entry(slot).state, depth);
            }
        }
    }

    fn answer(&mut self, flow: &mut Flow) -> Result<Answer> {
        let (rows, steps, logic) = (flow.rows.clone(), flow.marks.steps.clone(), self.logic.clone());
        let ranks = rows.ranks.as_ref().map(|_| BinaryBuilder::new());
        let mut answer =
            Answer { emitted: Emitted::default(), positions: Vec::new(), ranks, fault_positions: Vec::new() };
        answer.emitted.omits_replaced = self.placing.is_overwritten;
        answer.emitted.bytes.reserve(self.emitted_bytes + self.emitted_bytes / 4);
        let (keys, input) = (Keys::of(&rows.batch, &self.placing.keys)?, logic.prepare(&rows)?);
        let (mut marks, mut watermark_ms) = (steps.iter().peekable(), flow.marks.before_ms);
        let hashes: Vec<u64> = (0..rows.len()).map(|row| keys::hash(keys.get(row))).collect();
        let is_large = logic.has_large_keys() || self.keys() > CACHED_KEYS;
        for (row, &position) in rows.positions.iter().enumerate() {
            if is_large && row % WARMED_ROWS == 0 {
                self.warm(&input, row, &hashes[row..rows.len().min(row + WARMED_ROWS)]);
            }
            while let Some(mark) = marks.next_if(|mark| mark.position < position) {
                self.advance(mark, &mut answer)?;
                watermark_ms = mark.watermark_ms;
            }
            let own_mark =
                marks.peek().map(|&&mark| mark).or(flow.marks.next).filter(|mark| mark.position == position);
            let settled_ms = own_mark.map_or(watermark_ms, |mark| mark.watermark_ms);
            let (key, change, emitted) = (keys.get(row), rows.change(row), &mut answer.emitted);
            let hash = hashes[row];
            let group = keys::group_of(hash);
            let slot = self.stores[group].slot(key, hash);
            let entry = self.stores[group].entry_mut(slot);
            entry.touched_ms = settled_ms;
            let is_pair = |first: usize| {
                first + 1 < rows.len()
                    && (rows.change(first), rows.change(first + 1)) == (Change::Before, Change::After)
                    && keys.get(first) == keys.get(first + 1)
            };
            let is_paired = change != Change::Insert && (is_pair(row) || (row > 0 && is_pair(row - 1)));
            let mut turn =
                Turn { key, watermark_ms, settled_ms, position, change, is_paired, late: None, emitted };
            if !logic.emits_on_timer() && logic.due_ms(&entry.state).is_some_and(|ms| ms <= watermark_ms) {
                logic.on_timer(watermark_ms, &mut entry.state, &mut turn)?;
            }
            logic.on_row(&input, row, &mut entry.state, &mut turn)?;
            if let Some(reason) = turn.late {
                let values = || logic.show(rows.batch.slice(row, 1));
                flow.set_aside_as(row, Verdict::Late, &self.identity, reason, values)?;
            }
            self.settle((group, slot), watermark_ms, watermark_ms, &mut answer.emitted)?;
            answer.place(position, |ranks| {
                ranks.append_option(rows.ranks.as_ref().map(|given| given.value(row)))
            });
        }
        marks.try_for_each(|mark| self.advance(mark, &mut answer))?;
        self.emitted_bytes = answer.emitted.bytes.len().min(MAX_RESERVED_BYTES);
        Ok(answer)
    }
}

impl<L: Logic> Drop for Replica<L> {
    fn drop(&mut self) {
        if self.keys() > MANY_KEYS {
            let stores = std::mem::take(&mut self.stores);
            // If there is no thread to be had, they are freed here.
            _ = std::thread::Builder::new().spawn(move || drop(stores));
        }
    }
}

fn lowered(marks: &Marks, lag_ms: i64) -> Marks {
    let lower = |ms: i64| if ms == END_OF_TIME { ms } else { ms.saturating_sub(lag_ms) };
    let step = |mark: &Mark| Mark { watermark_ms: lower(mark.watermark_ms), ..*mark };
    let (steps, next) = (marks.steps.iter().map(step).collect(), marks.next.as_ref().map(step));
    Marks { before_ms: lower(marks.before_ms), steps, next }
}

impl<L: Logic> Operator for Replica<L> {
    fn process(&mut self, mut flow: Flow) -> Result<Flow> {
        let Answer { emitted, positions, ranks, fault_positions } =
            self.answer(&mut flow).map_err(|error| match error {
                Error::Operator { cause, .. } => {
                    Error::Operator { operator: self.identity.name.to_string(), cause }
                }
                other => other,
            })?;
        for ((row, why), position) in emitted.faults.into_iter().zip(fault_positions) {
            flow.reject_derived(position, &self.identity, &row, why)?;
        }
        let batch = decode_rows(
            emitted.starts.iter().map(|&start| &emitted.bytes[start..]).collect(),
            &self.placing.schema,
        )?;
        if self.logic.lag_ms() > 0 {
            flow.marks = lowered(&flow.marks, self.logic.lag_ms());
        }
        let updates = emitted.changes.iter().any(|&change| change != Change::Insert);
        Ok(flow.derived(Rows {
            ranks: ranks.map(|mut ranks| ranks.finish()),
            changes: updates.then(|| emitted.changes.into()),
            ..Rows::new(batch, positions)
        }))
    }

    fn save(&mut self) -> Result<Vec<Part>> {
        let used =
            self.stores.iter().map(Store::entries).enumerate().filter(|(_, entries)| !entries.is_empty());
        used.map(|(group, entries)| Part::encode(group, &(entries, LAYOUT))).collect()
    }

    fn hand_over(&mut self, groups: Range<usize>) -> Option<Box<dyn Any + Send>> {
        Some(Box::new(
            groups.map(|group| (group, std::mem::take(&mut self.stores[group]))).collect::<Vec<_>>(),
        ))
    }

    fn adopt(&mut self, groups: Box<dyn Any + Send>) {
        for (group, store) in
            groups.downcast::<Vec<(usize, Store<L::State>)>>().into_iter().flat_map(|groups| *groups)
        {
            self.earliest_ms[group] = store.earliest_ms();
            self.stores[group] = store;
        }
        self.earliest_of_all_ms = i64::MIN;
    }
}
