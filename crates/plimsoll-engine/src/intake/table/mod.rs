//! One table's partitions in their defined order: the next row comes from the unfinished, non-idle
//! partition with the lowest watermark, ties by name. The table's watermark is that lowest one.

mod saved;
mod silence;
mod succession;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_time::{
    END_OF_TIME, Experience, KeyAware, KeyedRows, NO_WATERMARK, Observations, PolicySpec, Standing,
};

use self::saved::{Saved, Totals};
use self::succession::Succession;
use super::feeds::Delivery;
use super::foresight::Foresight;
use super::partition::{Activity, Cursor, PartitionOrder, SavedPartition};
use super::prepare::{EVENT_TIME_RANGE_MS, Prepared};
use super::tick::Tick;
use crate::error::{Error, Result};
use crate::flow::Mark;
use crate::graph::Table;
use crate::source::Nature;
use crate::state::KeyGroupSnapshot;
use crate::status::TableStatus;

const LAGGING_KEYS_SHOWN: usize = 5;

pub(super) enum Step {
    Took,
    Rejected,
    /// The partition whose turn it is has nothing ready.
    Blocked,
}

pub(crate) struct TableOrder {
    pub(super) table: Arc<Table>,
    index: usize,
    pub foresight: Option<Foresight>,
    /// More partitions may appear.
    may_grow: bool,
    /// The job is stopping to resume later, so the end of a partition is not the end of its input.
    pub(super) pausing: bool,
    totals: Totals,
    experience: Experience,
    /// If the table names its key, this makes its watermark from that of the partitions.
    keys: Option<KeyAware>,
    key_times_ms: Vec<i64>,
    partitions: Vec<PartitionOrder>,
    succession: Succession,
    /// The partition whose policy last raised the watermark.
    last_to_advance: usize,
    /// Saved partitions that the source has not shown again.
    dormant: BTreeMap<String, SavedPartition>,
    /// What saved partitions continue, until they are shown again.
    dormant_continues: BTreeMap<String, String>,
    /// The watermark, rank and index of each active partition.
    turns: BinaryHeap<Reverse<(i64, usize, usize)>>,
    turns_are_stale: bool,
    unfinished: usize,
    last_chunk_at: Instant,
    /// The silence of all partitions has been acted on.
    silence_marked: bool,
    /// Operators have been told that the table is silent, and must be told when it no longer is.
    is_known_silent: bool,
    idle_notes: usize,
    chunks_taken: i64,
    seen: Observations,
}

impl TableOrder {
    pub fn new(
        table: Arc<Table>,
        index: usize,
        foresight: Option<Foresight>,
        saved: Option<&KeyGroupSnapshot>,
    ) -> Result<Self> {
        let Saved { totals, partitions: dormant, experience, continues, keys } = Saved::decode(saved)?;
        let keyed =
            table.event_time.as_ref().filter(|time| !time.key_columns.is_empty() && foresight.is_none());
        let keys =
            keyed.map(|time| KeyAware::new(&time.policy, keys.as_deref().map(Vec::as_slice))).transpose()?;
        Ok(Self {
            keys: keys.flatten(),
            key_times_ms: Vec::new(),
            table,
            index,
            foresight,
            may_grow: true,
            pausing: false,
            totals,
            experience,
            partitions: Vec::new(),
            succession: Succession::default(),
            last_to_advance: 0,
            dormant,
            dormant_continues: continues,
            turns: BinaryHeap::new(),
            turns_are_stale: false,
            unfinished: 0,
            last_chunk_at: Instant::now(),
            silence_marked: false,
            is_known_silent: false,
            idle_notes: 0,
            chunks_taken: 0,
            seen: Observations::default(),
        })
    }

    /// The partitions that a resumed job must not read again.
    pub fn finished_before(&self) -> Vec<String> {
        self.dormant.iter().filter(|(_, saved)| saved.finished).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the partition's index within the table.
    pub(super) fn add(
        &mut self,
        name: String,
        feed: usize,
        first_bookmark: Option<Vec<u8>>,
    ) -> Result<usize> {
        let saved = self.dormant.remove(&name).unwrap_or_default();
        self.unfinished += usize::from(!saved.finished);
        let continues = self.dormant_continues.remove(&name);
        let mut partition = PartitionOrder::new(name, feed, self.spec(), saved, first_bookmark)?;
        partition.continues = continues;
        let wants_policy = partition.policy.is_none() && partition.activity == Activity::Active;
        let index = self.partitions.len();
        self.partitions.push(partition);
        if wants_policy && self.hands_on_policies() {
            self.look_at(index);
        } else if wants_policy {
            self.partitions[index].policy = self.spec().map(PolicySpec::build);
        }
        self.turns_are_stale = true;
        Ok(index)
    }

    fn orders_rows(&self) -> bool {
        self.table.event_time.as_ref().is_none_or(|time| time.orders_rows)
    }

    /// An exact run has no policy.
    fn spec(&self) -> Option<&PolicySpec> {
        self.table.event_time.as_ref().filter(|_| self.foresight.is_none()).map(|time| &time.policy)
    }

    pub(super) fn receive(&mut self, index: usize, delivery: Delivery) {
        if let Delivery::Chunk(_) = delivery {
            self.end_silence();
        }
        let partition = &mut self.partitions[index];
        if let Delivery::Drained { feeds } = delivery {
            partition.drained_at_feeds = Some(feeds);
            return;
        }
        if let Delivery::Chunk(_) = delivery {
            partition.grew_at_feeds = partition.drained_at_feeds.take().unwrap_or(partition.grew_at_feeds);
            partition.has_given = true;
        }
        let was_waking = !matches!(delivery, Delivery::Idle) || partition.activity != Activity::Idle;
        // An idleness that has not been acted on is outdated by what follows it.
        partition.queue.pop_back_if(|last| matches!(last, Delivery::Idle));
        partition.queue.extend(was_waking.then_some(delivery));
        if was_waking && partition.activity == Activity::Idle {
            self.activate(index);
        }
    }

    fn activate(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        partition.activity = Activity::Active;
        self.turns.push(Reverse((partition.watermark_ms(), partition.rank, index)));
    }

    pub(super) fn rank_partitions(&mut self) {
        if std::mem::take(&mut self.turns_are_stale) {
            let mut by_name: Vec<_> = self.partitions.iter_mut().enumerate().collect();
            by_name.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
            self.turns.clear();
            for (rank, (index, partition)) in by_name.into_iter().enumerate() {
                partition.rank = rank;
                if partition.activity == Activity::Active {
                    self.turns.push(Reverse((partition.watermark_ms(), rank, index)));
                }
            }
        }
    }

    pub(super) fn watermark_ms(&self) -> i64 {
        self.totals.watermark_ms
    }

    /// The watermark by which this table takes turns with others, if it has an active partition.
    pub(super) fn turn_ms(&self) -> Option<i64> {
        let lowest_ms = self.turns.peek().map(|&Reverse((lowest_ms, ..))| lowest_ms);
        let lowest_ms = lowest_ms.into_iter().chain(self.succession.earliest_ms()).min()?;
        Some(if self.foresight.is_some() { self.totals.watermark_ms } else { lowest_ms })
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.unfinished == 0 && (!self.may_grow || self.pausing)
    }

    fn raise(&mut self, tick: &mut Tick, position: u64, watermark_ms: i64) {
        if watermark_ms > self.totals.watermark_ms {
            self.totals.watermark_ms = watermark_ms;
            tick.add_mark(self.index, Mark { position, watermark_ms, after_silence: false });
        }
    }

    /// Takes the next event, or rows up to `max_rows` while their partition's watermark stays at most
    /// `stop_above_ms`.
    pub(super) fn step(&mut self, tick: &mut Tick, max_rows: usize, stop_above_ms: i64) -> Step {
        if let Some(step) = self.admit_files(tick) {
            return step;
        }
        let Some(&Reverse((_, _, index))) = self.turns.peek() else { return Step::Blocked };
        if self.partitions[index].cursor.is_none()
            && let Some(step) = self.take_delivery(tick, index)
        {
            return step;
        }
        let Some(mut cursor) = self.partitions[index].cursor.take() else { return Step::Blocked };
        self.turns.pop();
        if std::mem::take(&mut self.is_known_silent) {
            self.mark(tick, false);
        }
        let record = cursor.row + cursor.rejects_passed;
        let (rows, next_reject) =
            (cursor.chunk.batch.num_rows(), cursor.chunk.rejects.get(cursor.rejects_passed));
        let ready = next_reject.map_or(rows - cursor.row, |(reject, _)| reject - record);
        let step = match next_reject {
            Some((_, reason)) if ready == 0 => {
                self.reject(tick, &cursor.chunk, record, reason.clone());
                cursor.rejects_passed += 1;
                Step::Rejected
            }
            _ if ready == 0 => Step::Took,
            _ => self.take_rows(tick, index, &mut cursor, ready.min(max_rows), stop_above_ms),
        };

        let partition = &mut self.partitions[index];
        if cursor.row == rows && cursor.rejects_passed == cursor.chunk.rejects.len() {
            partition.bookmark = Some(cursor.chunk.records.bookmark(rows + cursor.rejects_passed));
            self.totals.bytes += cursor.chunk.size_bytes as u64;
            match partition.released_chunks.checked_sub(1) {
                Some(left) => partition.released_chunks = left,
                None => tick.used.push(partition.feed),
            }
            if self.table.event_time.is_none() && self.table.source.nature() == Nature::Live {
                self.chunks_taken += 1;
                partition.last_turn = self.chunks_taken;
            }
        } else {
            partition.cursor = Some(cursor);
        }
        self.turns.push(Reverse((partition.watermark_ms(), partition.rank, index)));
        step
    }

    /// Gives the partition whose turn it is a cursor, or else says what happened instead.
    fn take_delivery(&mut self, tick: &mut Tick, index: usize) -> Option<Step> {
        let needs_policy = self.partitions[index].policy.is_none() && self.spec().is_some();
        if needs_policy && self.partitions[index].queued_chunks().next().is_some() {
            self.turns.pop();
            self.look_at(index);
            return Some(Step::Took);
        }
        let activity = match self.partitions[index].queue.pop_front() {
            Some(Delivery::Chunk(chunk)) => {
                self.note_head(index, &chunk);
                let partition = &mut self.partitions[index];
                partition.is_silent = false;
                partition.cursor = Some(Cursor { chunk, row: 0, rejects_passed: 0, in_tick: None });
                return None;
            }
            Some(Delivery::End) => {
                self.unfinished -= 1;
                if self.pausing { Activity::Idle } else { Activity::Finished }
            }
            _ if self.is_continued(index) => Activity::Idle,
            Some(Delivery::Idle) => {
                self.note_idle(index);
                Activity::Idle
            }
            Some(Delivery::Drained { .. }) | None => return Some(Step::Blocked),
        };
        self.partitions[index].activity = activity;
        self.turns.pop();
        self.vacate(index);
        if let Some(lowest_ms) = self.turn_ms().filter(|_| !self.pausing && self.spec().is_some()) {
            let keyed_ms = self.keys.as_mut().map_or(lowest_ms, |keys| keys.watermark_ms(lowest_ms));
            self.raise(tick, tick.position, lowest_ms.min(keyed_ms));
        }
        tick.position += 1;
        Some(Step::Took)
    }

    fn reject(&mut self, tick: &mut Tick, chunk: &Prepared, record: usize, reason: String) {
        let reject = tick.add_reject(self.index, chunk, record, reason);
        self.totals.first_reject.get_or_insert_with(|| reject.describe());
        self.totals.rejected += 1;
    }

    fn take_rows(
        &mut self,
        tick: &mut Tick,
        index: usize,
        cursor: &mut Cursor,
        mut rows: usize,
        stop_above_ms: i64,
    ) -> Step {
        let (first_row, first_position) = (cursor.row, tick.position);
        let (mut seen, orders_rows) = (std::mem::take(&mut self.seen), self.orders_rows());
        let partition = &mut self.partitions[index];
        let rival = self.turns.peek().map(|&Reverse((watermark_ms, rank, _))| (watermark_ms, rank));
        let unstarted_ms = self.succession.earliest_ms().unwrap_or(END_OF_TIME);
        let mut ceiling_ms = rival.map_or(END_OF_TIME, |(rival_ms, _)| rival_ms).min(unstarted_ms);
        let mut foreseen_ms = NO_WATERMARK;
        if let Some(policy) = &mut partition.policy {
            if policy.watermark_ms() < self.totals.watermark_ms && orders_rows {
                policy.raise_to(self.totals.watermark_ms);
            }
            let yields_above =
                rival.map(|(rival_ms, rank)| rival_ms.saturating_sub((rank < partition.rank).into()));
            let span = first_row..first_row + rows;
            let arrivals_ms = cursor.chunk.arrivals_ms.as_ref().map(|arrivals| &arrivals[span.clone()]);
            let stop_above_ms = stop_above_ms.min(yields_above.unwrap_or(i64::MAX)).min(unstarted_ms);
            let events_ms = &cursor.chunk.events_ms[span.clone()];
            rows = if let Some((keys, time)) = self.keys.as_mut().zip(self.table.event_time.as_ref()) {
                let key_name = &|row| cursor.chunk.key_name(&time.key_columns, first_row + row);
                let rows = KeyedRows {
                    events_ms,
                    arrivals_ms,
                    key_hashes: &cursor.chunk.key_hashes[span],
                    key_name,
                };
                let (watermark_ms, others_ms) =
                    (self.totals.watermark_ms, std::mem::replace(&mut ceiling_ms, END_OF_TIME));
                let standing = Standing { watermark_ms, others_ms, ceiling_ms: unstarted_ms, stop_above_ms };
                self.key_times_ms.clear();
                keys.observe(
                    (policy.as_mut(), &mut self.experience),
                    &rows,
                    standing,
                    &mut seen,
                    &mut self.key_times_ms,
                )
            } else {
                policy.observe_with(&mut self.experience, events_ms, arrivals_ms, stop_above_ms, &mut seen)
            };
            if !seen.advances.is_empty() {
                self.last_to_advance = index;
            }
        } else if let Some(foresight) = &mut self.foresight {
            rows = rows.min(Foresight::rows_to_next_block(self.totals.rows));
            foreseen_ms = foresight.observe(self.totals.rows, &cursor.chunk.events_ms[first_row..][..rows]);
        }
        cursor.row += rows;

        let chunk = match cursor.in_tick {
            Some((last_tick, chunk)) if last_tick == tick.first_position => chunk,
            _ => cursor.in_tick.insert((tick.first_position, tick.add_chunk(&cursor.chunk))).1,
        };
        let mut advances = seen.advances.drain(..).peekable();
        let (mut kept_from, mut step) = (first_row, Step::Took);
        for ahead in seen.far_ahead.drain(..).chain([rows]) {
            while let Some(advance) = advances.next_if(|advance| advance.row < ahead) {
                self.raise(tick, first_position + advance.row as u64, advance.watermark_ms.min(ceiling_ms));
            }
            let row = first_row + ahead;
            let refusal = if ahead < rows { self.hold_ahead(cursor.chunk.events_ms[row]) } else { None };
            if ahead == rows || refusal.is_some() {
                tick.add_rows(self.index, chunk, kept_from..row, kept_from + cursor.rejects_passed);
                tick.add_key_times(
                    self.index,
                    self.key_times_ms.get(kept_from - first_row..ahead).unwrap_or_default(),
                );
                self.totals.rows += (row - kept_from) as u64;
            }
            if let Some(reason) = refusal {
                self.reject(tick, &cursor.chunk, row + cursor.rejects_passed, reason);
                (kept_from, step) = (row + 1, Step::Rejected);
            }
        }
        drop(advances);
        self.raise(tick, tick.position - 1, foreseen_ms);
        self.seen = seen;
        step
    }

    /// Counts a row that is stamped far ahead, or says why it cannot be held.
    fn hold_ahead(&mut self, event_ms: i64) -> Option<String> {
        let Totals { ahead, watermark_ms, .. } = &mut self.totals;
        while ahead.peek().is_some_and(|&Reverse(time)| time <= *watermark_ms) {
            ahead.pop();
        }
        let cap = self.table.event_time.as_ref()?.max_rows_ahead;
        if ahead.len() < cap {
            ahead.push(Reverse(event_ms));
            return None;
        }
        let time = crate::flow::format_time(event_ms);
        Some(format!("its time, {time}, is far ahead of the stream, and {cap} such rows are held already"))
    }

    /// Ends the table's time, unless nothing that it held could be read.
    pub(super) fn finish(&mut self, tick: &mut Tick) -> Result<()> {
        if let Some(first) = self.totals.first_reject.as_ref().filter(|_| self.totals.rows == 0) {
            let (name, rejected) = (&self.table.name, self.totals.rejected);
            return Err(Error::Rejected(format!(
                "no row of {name} could be read ({rejected} rejected). The first: {first}"
            )));
        }
        if self.totals.watermark_ms < END_OF_TIME {
            self.raise(tick, tick.position, END_OF_TIME);
            tick.position += 1;
        }
        Ok(())
    }

    /// No more partitions will appear. A recorded one that was left half read must have been among them.
    pub(super) fn complete(&mut self) -> Result<()> {
        self.may_grow = false;
        let missing = self
            .dormant
            .iter()
            .find(|(_, saved)| !saved.finished && self.table.source.nature() == Nature::Recorded);
        missing.map_or(Ok(()), |(name, _)| {
            Err(Error::Connector(format!(
                "{name} had not been read to its end at the checkpoint, and is gone; put it back to resume"
            )))
        })
    }

    pub fn records(&self) -> u64 {
        self.totals.rows + self.totals.rejected
    }

    pub(super) fn bytes(&self) -> u64 {
        self.totals.bytes
    }

    pub(super) fn status(&self) -> TableStatus {
        let status = |(index, partition): (usize, &PartitionOrder)| {
            let mut status = partition.status();
            // The wait of a file that was left long ago says nothing of the table's.
            status
                .report
                .wait_ms
                .take_if(|_| partition.activity != Activity::Active && index != self.last_to_advance);
            if let Some((wait_ms, keys)) = status.report.wait_ms.as_mut().zip(self.keys.as_ref()) {
                *wait_ms = keys.wait_ms(self.totals.watermark_ms).unwrap_or(*wait_ms);
            }
            status
        };
        TableStatus {
            name: self.table.name.clone(),
            rows: self.totals.rows,
            policy: self.spec().cloned(),
            watermark_ms: Some(self.totals.watermark_ms).filter(|ms| EVENT_TIME_RANGE_MS.contains(ms)),
            held_back_by: self.turns.peek().map(|&Reverse((.., index))| self.partitions[index].name.clone()),
            idle_timeout: self
                .table
                .event_time
                .as_ref()
                .map(|time| time.idle_timeout)
                .filter(|&timeout| timeout < Duration::MAX),
            partitions: self.partitions.iter().enumerate().map(status).collect(),
            lagging_keys: self
                .keys
                .iter()
                .flat_map(|keys| keys.furthest_behind(LAGGING_KEYS_SHOWN))
                .collect(),
        }
    }
}
