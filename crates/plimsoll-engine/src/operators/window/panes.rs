//! Windows that are made by merging their panes. Each pane is a namespace of the store, named by its start.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::buffer::ScalarBuffer;

use super::front::Front;
use super::merged::Merged;
use super::{WindowAggregate, bound_columns, wall_times};
use crate::batch::is_wide;
use crate::error::Result;
use crate::flow::{Identity, Mark, Rows, StreamBatch, Verdict, timer_rank};
use crate::keys::{self, KEY_GROUPS, Keys, decode_column};
use crate::operator::{Context, Operator};
use crate::operators::aggregate::{Accumulators, Arguments};
use crate::part_limit::PartLimit;
use crate::state::KeyGroupSnapshot;
use crate::store::{RecordShape, Sorter, Storage, Store, WARMED_KEYS};

/// So many panes may have a front, or be known to have outgrown one.
const MOST_FRONTS: usize = 16;

/// An empty store for the job's operator at index `operator`. A record is a key's totals in a pane.
pub(crate) fn pane_store(accumulators: &Accumulators, storage: &Storage, operator: usize) -> Store {
    Store::new(storage, operator, RecordShape { reserved_words: 0, words: accumulators.words }, false)
}

pub(super) struct Panes {
    plan: WindowAggregate,
    identity: Identity,
    accumulators: Accumulators,
    store: Store,
    /// By pane. One with too many keys has none.
    fronts: BTreeMap<i64, Option<Front>>,
    /// The keys and results of the window that closed last, which have yet to leave.
    closed: Sorter,
    leaving: Leaving,
    part_limit: PartLimit,
    current: Option<Current>,
}

/// A batch that has not been answered in full.
struct Current {
    flow: StreamBatch,
    input: Input,
    steps: Arc<[Mark]>,
    next_mark: usize,
    next_row: usize,
    /// Every window that ends before this has closed.
    open_end: i64,
    /// The least watermark that may close another.
    closes_ms: i64,
    /// The end of the window that closed last, and the position that closed it.
    closed: (i64, u64),
}

/// The rows of one batch, made ready.
struct Input {
    keys: Keys,
    /// On the zone's clocks.
    times: ScalarBuffer<i64>,
    arguments: Arguments,
    rows: Rows,
    /// How many are added between two looks at the memory.
    block_rows: usize,
}

impl Input {
    fn blocks(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        rows.clone().step_by(self.block_rows).map(move |start| start..rows.end.min(start + self.block_rows))
    }
}

/// The rows of the next part of the answer.
#[derive(Default)]
struct Leaving {
    bytes: Vec<u8>,
    /// Where each starts, and where its key ends.
    keys: Vec<Range<usize>>,
    ends: Vec<i64>,
    positions: Vec<u64>,
}

impl Panes {
    pub fn new(
        plan: WindowAggregate,
        accumulators: Accumulators,
        context: &Context,
        saved: &[KeyGroupSnapshot],
    ) -> Result<Self> {
        let store = pane_store(&accumulators, &context.storage, context.identity.index).restore(saved)?;
        Ok(Self {
            plan,
            identity: context.identity.clone(),
            accumulators,
            closed: store.sorter(),
            store,
            fronts: BTreeMap::new(),
            leaving: Leaving::default(),
            part_limit: context.part_limit.clone(),
            current: None,
        })
    }

    /// Adds the rows before `until` that are still to be added.
    fn add(&mut self, current: &mut Current, until: usize) -> Result<()> {
        let Current { flow, input, open_end, next_row, .. } = current;
        let (windows, times, open_end) = (self.plan.windows, &input.times, *open_end);
        while *next_row < until {
            let row = *next_row;
            let span = windows.pane(times[row]);
            let run = row..row + times[row..until].iter().take_while(|time| span.contains(time)).count();
            *next_row = run.end;
            let (first_end, last_end) = (windows.first_end(span.start), windows.last_end(span.start));
            if first_end > last_end {
                continue;
            }
            for late in run.clone().take_while(|_| first_end < open_end) {
                let reason =
                    self.plan.why_late(input.rows.times(self.plan.time_column)[late], last_end, open_end);
                flow.set_aside(late, Verdict::Late, &self.identity, reason)?;
            }
            if last_end >= open_end {
                self.add_to_pane(span.start, input, run)?;
            }
        }
        Ok(())
    }

    fn add_to_pane(&mut self, pane: i64, input: &Input, mut rows: Range<usize>) -> Result<()> {
        let (accumulators, store, positions) = (&self.accumulators, &mut self.store, &input.rows.positions);
        if accumulators.is_flat() && (self.fronts.len() < MOST_FRONTS || self.fronts.contains_key(&pane)) {
            let slot = self.fronts.entry(pane).or_insert_with(|| Some(Front::new(pane)));
            if let (Some(front), Some(keys)) = (&mut *slot, input.keys.as_words()) {
                rows = front.add(store, (keys, &input.arguments, positions), rows, accumulators)?;
            }
            slot.take_if(|_| !rows.is_empty())
                .map_or(Ok(()), |front| front.give_back(store, accumulators))?;
        }
        if self.plan.keys.is_empty() {
            return self.add_to_only_key(pane, input, rows);
        }
        let mut hashes = [0; WARMED_KEYS];
        for block in input.blocks(rows) {
            let hashes = &mut hashes[..block.len()];
            hashes
                .iter_mut()
                .zip(block.clone())
                .for_each(|(hash, row)| *hash = keys::hash(input.keys.get(row)));
            store.make_room()?;
            let mut hints = [None; WARMED_KEYS];
            if block.len() > 1 && store.is_large() {
                let states = store.warm(pane, hashes);
                hints
                    .iter_mut()
                    .zip(&states)
                    .for_each(|(hint, state)| *hint = state.map(|state| state.hint()));
                for depth in (0..2).filter(|_| !accumulators.is_flat()) {
                    let known = block.clone().zip(&states).filter_map(|(row, state)| Some((row, (*state)?)));
                    known
                        .for_each(|(row, state)| accumulators.warm(state, 0, (&input.arguments, row), depth));
                }
            }
            for ((row, &hash), &hint) in block.zip(&*hashes).zip(&hints) {
                let mut state = store.open_near(pane, input.keys.get(row), hash, hint)?;
                accumulators.use_sets(&mut state, 0);
                accumulators.change(&mut state, (0, 0), (&input.arguments, row), positions[row], true)?;
            }
        }
        Ok(())
    }

    fn add_to_only_key(&mut self, pane: i64, input: &Input, rows: Range<usize>) -> Result<()> {
        let (accumulators, arguments) = (&self.accumulators, &input.arguments);
        for block in input.blocks(rows) {
            self.store.make_room()?;
            let depths = if self.store.is_large() { 2 } else { 0 };
            let mut state = self.store.open(pane, &[], keys::hash(&[]))?;
            accumulators.use_sets(&mut state, 0);
            for depth in 0..depths {
                block.clone().for_each(|row| accumulators.warm(state.likely(), 0, (arguments, row), depth));
            }
            for row in block {
                accumulators.change(&mut state, (0, 0), (arguments, row), input.rows.positions[row], true)?;
            }
        }
        Ok(())
    }

    /// Brings the store up to date for the panes before `end`.
    fn give_back_fronts(&mut self, end: i64) -> Result<()> {
        while let Some(entry) = self.fronts.first_entry().filter(|entry| *entry.key() < end) {
            entry.remove().map_or(Ok(()), |front| front.give_back(&mut self.store, &self.accumulators))?;
        }
        Ok(())
    }

    /// Closes the first window that may have rows and ends from `open_end` to before `next_end`. Returns its end.
    fn close(&mut self, open_end: i64, next_end: i64) -> Result<Option<i64>> {
        let windows = self.plan.windows;
        let oldest = self.store.first_namespace().into_iter().chain(self.fronts.keys().next().copied()).min();
        let Some(end) =
            oldest.map(|pane| windows.first_end(pane).max(open_end)).filter(|&end| end < next_end)
        else {
            return Ok(None);
        };
        self.give_back_fronts(end)?;
        let (accumulators, closed, mut merged) = (&self.accumulators, &mut self.closed, Merged::default());
        for group in 0..KEY_GROUPS {
            if !self.store.has_namespaces_before(group, end) {
                continue;
            }
            if windows.panes() == 1 {
                self.store.visit(group, windows.start(end)..end, |state| {
                    closed.push_state(state, |state, out| accumulators.write_from_state(state, 0, out))
                })?;
            } else {
                self.store.visit(group, windows.start(end)..end, |state| {
                    merged.add(state.key(), state.words(), accumulators);
                    Ok(())
                })?;
                merged.drain(accumulators, |key, words| {
                    closed.push(key, |out| accumulators.write_from_words(words, out))
                })?;
            }
            self.store.drop_namespaces_before(group, windows.start(end + windows.step()).min(end))?;
            self.store.make_room()?;
        }
        self.closed.finish(true).map(|()| Some(end))
    }

    /// Goes on through the batch until a window closes. False means that the batch has ended.
    fn close_next(&mut self, current: &mut Current) -> Result<bool> {
        while let Some(&Mark { position, watermark_ms, .. }) = current.steps.get(current.next_mark) {
            if watermark_ms >= current.closes_ms {
                self.add(current, current.input.rows.positions.partition_point(|&other| other <= position))?;
                let next_end = self.plan.next_end(watermark_ms);
                if let Some(end) = self.close(current.open_end, next_end)? {
                    (current.open_end, current.closed) = (end + self.plan.windows.step(), (end, position));
                    return Ok(true);
                }
                (current.open_end, current.closes_ms) = (next_end, self.plan.zone.passing_ms(next_end));
            }
            current.next_mark += 1;
        }
        self.add(current, current.input.rows.len()).map(|()| false)
    }

    fn answer(&mut self, mut current: Current) -> Result<StreamBatch> {
        let (mut has_more, most_rows, most_bytes) = (false, self.part_limit.rows(), self.part_limit.bytes());
        while !has_more && (self.closed.ready() > 0 || self.close_next(&mut current)?) {
            let Leaving { bytes, keys, ends, positions } = &mut self.leaving;
            let mut taken = 0;
            while taken < self.closed.ready() && keys.len() < most_rows && bytes.len() < most_bytes {
                let (row, key_len) = self.closed.get(taken);
                keys.push(bytes.len()..bytes.len() + key_len);
                bytes.extend_from_slice(row);
                taken += 1;
            }
            ends.resize(keys.len(), current.closed.0);
            positions.resize(keys.len(), current.closed.1);
            has_more = taken < self.closed.ready();
            self.closed.consume(taken)?;
        }
        let rows = self.take_leaving(current.input.rows.ranks.is_some())?;
        if has_more {
            self.part_limit.note_full();
            let until = current.closed.1;
            return Ok(self.current.insert(current).flow.part_before(until, rows));
        }
        self.store.make_room()?;
        self.store.compact()?;
        Ok(current.flow.derived(rows))
    }

    /// The rows are ranked if they are to be merged with other replicas' rows.
    fn take_leaving(&mut self, is_ranked: bool) -> Result<Rows> {
        let (Leaving { bytes, keys, ends, positions }, plan) = (&mut self.leaving, &self.plan);
        let ranks = is_ranked.then(|| {
            let mut ranks = BinaryBuilder::with_capacity(keys.len(), 32 * keys.len());
            keys.iter()
                .zip(&*ends)
                .for_each(|(key, &end)| timer_rank(&mut ranks, &self.identity, end, &bytes[key.clone()]));
            ranks.finish()
        });
        let mut rests = Vec::from_iter(keys.drain(..).map(|key| &bytes[key.start..]));
        let fields = &plan.schema.fields()[..plan.keys.len() + plan.aggregates.len()];
        let mut columns = fields
            .iter()
            .map(|field| decode_column(&mut rests, field.data_type()))
            .collect::<Result<Vec<_>>>()?;
        columns.extend(bound_columns(plan.windows, plan.zone, ends, &plan.schema));
        bytes.clear();
        ends.clear();
        Ok(Rows {
            ranks,
            ..Rows::new(RecordBatch::try_new(plan.schema.clone(), columns)?, std::mem::take(positions))
        })
    }
}

impl Operator for Panes {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch> {
        let rows = flow.rows.clone();
        let input = Input {
            keys: Keys::of(&rows.batch, &self.plan.keys)?,
            times: wall_times(&rows, self.plan.time_column, self.plan.zone),
            arguments: self.accumulators.arguments(&rows.batch)?,
            block_rows: if is_wide(&rows.batch) { 1 } else { WARMED_KEYS },
            rows,
        };
        let (open_end, steps) = (self.plan.next_end(flow.marks.before_ms), flow.marks.steps.clone());
        let closes_ms = self.plan.zone.passing_ms(open_end);
        self.answer(Current {
            flow,
            input,
            steps,
            next_mark: 0,
            next_row: 0,
            open_end,
            closes_ms,
            closed: (0, 0),
        })
    }

    fn has_more(&self) -> bool {
        self.current.is_some()
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        self.current.take().map(|current| self.answer(current)).transpose()
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        self.give_back_fronts(i64::MAX)?;
        self.store.save()
    }

    fn hand_over(&mut self, groups: Range<usize>) -> Result<Option<Box<dyn Any + Send>>> {
        self.give_back_fronts(i64::MAX)?;
        Ok(Some(self.store.hand_over(groups)))
    }

    fn adopt(&mut self, groups: Box<dyn Any + Send>) {
        self.store.adopt(groups);
    }
}
