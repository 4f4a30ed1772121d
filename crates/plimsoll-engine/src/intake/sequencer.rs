//! Gives every record of every table its position. Tables take turns as partitions do: by lowest watermark.

use std::sync::Arc;

use super::feeds::Delivery;
use super::table::{Step, TableOrder};
use super::tick::Tick;
use crate::clock::{ArrivalClock, ClockUse};
use crate::error::{Error, Result};
use crate::flow::StreamBatch;
use crate::source::Nature;
use crate::state::Barrier;
use crate::status::Status;

/// A tick of this many rows from one chunk is not worth copying in order to lengthen it.
const ENOUGH_ROWS: usize = 512;

/// A stop before the end of the input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Stop {
    /// Time ends here, as at the end of the input. Otherwise the job is to be resumed.
    pub ends_time: bool,
    /// For each table, whether it first gives the records that it holds.
    pub drains: Vec<bool>,
}

/// What has happened since the sequencer's last turn.
#[derive(Default)]
pub(crate) struct News {
    /// The table, name and first bookmark of each new feed, in order.
    pub partitions: Vec<(usize, String, Option<Vec<u8>>)>,
    /// Tables that will have no further partition.
    pub complete_tables: Vec<usize>,
    pub deliveries: Vec<(usize, Delivery)>,
    pub stop: Option<Stop>,
    pub barrier: Option<Arc<Barrier>>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
            && self.complete_tables.is_empty()
            && self.stop.is_none()
            && self.barrier.is_none()
    }
}

/// The result of one turn.
#[derive(Default)]
pub(crate) struct Turn {
    /// One for each table, or none.
    pub flows: Vec<StreamBatch>,
    /// Chunks that have been used up, by feed.
    pub used: Vec<usize>,
    /// Another turn can do more, even with no news.
    pub has_more: bool,
    /// Time is running on by the wall clock, and wants regular turns.
    pub is_coasting: bool,
    /// Nothing more will be read.
    pub is_over: bool,
    /// The job must fail once these flows have taken effect.
    pub deferred_error: Option<Error>,
}

pub(crate) struct Sequencer {
    pub tables: Vec<TableOrder>,
    /// A table that waits for a live input holds up only the tables of its family.
    families: Vec<usize>,
    /// The table of each feed, and the partition's index in it.
    feeds: Vec<(usize, usize)>,
    position: u64,
    favourite: usize,
    strict: bool,
    stop: Option<Stop>,
    clock: (ClockUse, ArrivalClock),
}

impl Sequencer {
    pub fn new(
        tables: Vec<TableOrder>,
        families: Vec<usize>,
        position: u64,
        strict: bool,
        clock: (ClockUse, ArrivalClock),
    ) -> Self {
        Self { tables, families, feeds: Vec::new(), position, favourite: 0, strict, stop: None, clock }
    }

    pub fn turn(&mut self, news: News, max_rows: usize) -> Result<Turn> {
        for (table, name, first_bookmark) in news.partitions {
            let index = self.tables[table].add(name, self.feeds.len(), first_bookmark)?;
            self.feeds.push((table, index));
        }
        news.complete_tables.into_iter().try_for_each(|table| self.tables[table].complete())?;
        self.tables.iter_mut().for_each(TableOrder::rank_partitions);
        if let Some(stop) = news.stop {
            self.tables.iter_mut().for_each(|table| table.pausing = true);
            self.stop = Some(stop);
        }
        for (feed, delivery) in news.deliveries {
            let (table, index) = self.feeds[feed];
            self.tables[table].receive(index, delivery);
        }

        let before = self
            .tables
            .iter()
            .map(|order| (order.table.columns.schema.clone(), order.watermark_ms()))
            .collect();
        let mut tick = Tick::new(self.position, self.tables.len());
        let mut turn = Turn::default();
        if news.barrier.is_none() {
            self.fill(&mut tick, max_rows, &mut turn);
            if self.clock.0 == ClockUse::Timers && !turn.is_over {
                // With no row, the clock is read at a position of its own.
                tick.position += u64::from(tick.len() == 0);
                turn.is_coasting = true;
            }
            if self.clock.0 != ClockUse::None && tick.len() > 0 {
                self.clock.1.note(tick.position);
            }
        }
        turn.used = std::mem::take(&mut tick.used);
        if tick.len() > 0 || news.barrier.is_some() {
            self.position = tick.position;
            turn.flows = tick.into_flows(before)?;
        }
        if let Some(barrier) = news.barrier {
            self.save(&barrier)?;
            turn.flows.iter_mut().for_each(|flow| flow.barrier = Some(barrier.clone()));
            turn.has_more = !barrier.is_last;
        }
        Ok(turn)
    }

    fn is_reading(&self, table: usize) -> bool {
        !self.tables[table].is_exhausted() && self.stop.as_ref().is_none_or(|stop| stop.drains[table])
    }

    fn fill(&mut self, tick: &mut Tick, max_rows: usize, turn: &mut Turn) {
        let mut blocked_families = Vec::new();
        // Families of live tables go first in rotation, so that a busy one cannot starve another.
        self.favourite = (self.favourite + 1) % self.tables.len();
        let is_live = self.tables.iter().any(|order| order.table.source.nature() != Nature::Recorded);
        let mut favoured_family = is_live.then(|| self.families[self.favourite]);
        loop {
            for table in 0..self.tables.len() {
                let ends = match &self.stop {
                    Some(stop) => stop.ends_time && !self.is_reading(table),
                    None => self.tables[table].is_exhausted(),
                };
                if ends && let Err(deferred_error) = self.tables[table].finish(tick) {
                    turn.deferred_error = Some(deferred_error);
                    return;
                }
            }
            turn.has_more = tick.len() >= max_rows
                || (tick.len() >= ENOUGH_ROWS && tick.chunks() == 1 && !tick.used.is_empty());
            if turn.has_more {
                break;
            }
            let open = |&table: &usize| {
                let family = self.families[table];
                self.is_reading(table)
                    && !blocked_families.contains(&family)
                    && favoured_family.is_none_or(|favoured| favoured == family)
            };
            let turns = (0..self.tables.len())
                .filter(open)
                .filter_map(|table| Some((self.tables[table].turn_ms()?, table)));
            let Some((_, table)) = turns.clone().min() else {
                if favoured_family.take().is_some() { continue } else { break }
            };
            let rival = turns.filter(|&(_, other)| other != table).min();
            let stop_above_ms =
                rival.map_or(i64::MAX, |(rival_ms, other)| rival_ms.saturating_sub((other < table).into()));
            match self.tables[table].step(tick, max_rows - tick.len(), stop_above_ms) {
                Step::Rejected if self.strict => {
                    turn.deferred_error = Some(Error::Rejected("stopped at the first rejected row".into()));
                    return;
                }
                Step::Took | Step::Rejected => {}
                Step::Blocked if self.tables[table].table.source.nature() == Nature::Recorded => break,
                Step::Blocked => blocked_families.push(self.families[table]),
            }
        }
        for table in self.tables.iter_mut().filter(|table| !table.is_exhausted()) {
            turn.is_coasting |= table.note_silence(tick);
        }
        turn.is_over = !turn.has_more && !(0..self.tables.len()).any(|table| self.is_reading(table));
    }

    fn save(&self, barrier: &Barrier) -> Result<()> {
        let mut gathered = barrier.gathered.lock();
        gathered.position = self.position;
        gathered.bookmarks = self.tables.iter().map(TableOrder::bookmarks).collect();
        if barrier.saves_state {
            gathered.tables = self.tables.iter().map(TableOrder::save).collect::<Result<_>>()?;
        }
        Ok(())
    }

    pub fn report(&self, status: &mut Status) {
        status.rows_in = self.tables.iter().map(TableOrder::records).sum();
        status.bytes_in = self.tables.iter().map(TableOrder::bytes).sum();
        status.tables = self.tables.iter().map(TableOrder::status).collect();
    }
}
