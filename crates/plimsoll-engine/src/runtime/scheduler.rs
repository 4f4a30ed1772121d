//! Decides what a free worker does next. All of it is held under one lock; the work itself is not.
//!
//! Work nearest the sinks goes first. That keeps queues short, and a batch in the cache that made it. But work
//! that only one core can do goes before that of replicas, which would otherwise all run dry and wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_tuning::Layout;

use super::region::Region;
use super::stage::StageTask;
use super::task::{Done, Task};
use crate::control::Control;
use crate::error::Error;
use crate::flow::{MAX_FLOW_ROWS, StreamBatch};
use crate::graph::{Graph, Table};
use crate::intake::{Feeds, News, Sequencer};
use crate::memory::Budget;
use crate::source::Reading;
use crate::state::Barrier;
use crate::tuning::{INTAKE_REGIONS, Spent, Tallies};

/// The steps of the intake, as regions of the layout.
const READ: usize = 0;
const DECODE: usize = 1;
const WATERMARK: usize = 2;
/// A region's queue holds this many flows.
const INBOX_FLOWS: usize = 2;
/// Flows are sized to take about this long in the slowest pipeline, so that a barrier never waits long.
const TICK_WORK: Duration = Duration::from_millis(3);
/// How often the status is refreshed, and how often time that runs on by itself takes a step.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Scheduler {
    tables: Vec<Arc<Table>>,
    pub feeds: Feeds,
    decoders: usize,
    decoding: usize,
    /// Absent while a worker runs it.
    pub sequencer: Option<Box<Sequencer>>,
    pub news: News,
    sequencer_has_more: bool,
    /// When the sequencer wants a turn, even with no news.
    next_turn: Option<Instant>,
    reported_at: Instant,
    tick_rows: usize,
    /// A cap on `tick_rows`, which tests lower to cut the input in many ways.
    pub max_tick_rows: Option<usize>,
    budget: Arc<Budget>,
    /// The regions that read each table, each with its port.
    table_outputs: Vec<Vec<(usize, usize)>>,
    regions: Vec<Region>,
    pub tallies: Tallies,
    /// Every position before this has passed through the whole job.
    completed_until: u64,
    pub input_is_over: bool,
    /// The sequencer takes no turn after that, so it is in its place when the job ends.
    has_sent_last_barrier: bool,
    /// Fails the job once all that was read before it has taken effect.
    deferred_error: Option<Error>,
    control: Control,
    failure: Option<Error>,
    has_failed: bool,
    /// A barrier that has passed every operator.
    pub completed: Option<Arc<Barrier>>,
}

impl Scheduler {
    pub(super) fn new(
        graph: &Graph,
        control: Control,
        sequencer: Sequencer,
        table_outputs: Vec<Vec<(usize, usize)>>,
        regions: Vec<Region>,
        position: u64,
        budget: Arc<Budget>,
    ) -> Self {
        let mut feeds = Feeds::default();
        feeds.max_decoded_bytes = budget.part_bytes();
        Self {
            tables: graph.tables.clone(),
            tallies: Tallies::new(graph.nodes.len(), regions.len()),
            completed_until: position,
            feeds,
            decoders: 1,
            decoding: 0,
            sequencer: Some(Box::new(sequencer)),
            news: News::default(),
            sequencer_has_more: true,
            next_turn: None,
            reported_at: Instant::now(),
            tick_rows: 8,
            max_tick_rows: None,
            budget,
            table_outputs,
            regions,
            input_is_over: false,
            has_sent_last_barrier: false,
            deferred_error: None,
            control,
            failure: None,
            has_failed: false,
            completed: None,
        }
    }

    /// When there may be work again, though nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        let next_turn = self.next_turn.filter(|_| self.sequencer_can_run());
        self.feeds
            .next_poll
            .into_iter()
            .chain(next_turn)
            .min()
            .filter(|_| !self.has_failed && self.deferred_error.is_none())
    }

    pub fn needs_coordinator(&self) -> bool {
        self.failure.is_some() || self.completed.is_some()
    }

    /// Only the first failure is kept, since later ones may be its echoes.
    pub fn fail(&mut self, failure: Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.failure = Some(failure);
        }
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// The last change must be over.
    pub fn change_layout(&mut self, layout: &Layout) {
        self.decoders = layout.0[DECODE].replicas;
        self.regions
            .iter_mut()
            .zip(&layout.0[INTAKE_REGIONS..])
            .for_each(|(region, laid_out)| region.change_to(laid_out));
    }

    /// The longest pause of any region, once all have changed.
    pub fn pause_of_change(&self) -> Option<Duration> {
        self.regions.iter().try_fold(Duration::ZERO, |longest, region| Some(longest.max(region.pause()?)))
    }

    pub(super) fn next_task(&mut self) -> Option<Task> {
        if self.has_failed {
            return None;
        }
        (0..self.regions.len()).for_each(|region| self.pass_on(region));
        let mut regions = self.regions.iter_mut().enumerate();
        if let Some((region, regrouping)) =
            regions.find_map(|(index, region)| Some((index, region.next_regrouping()?)))
        {
            return Some(Task::Regroup { region, regrouping });
        }
        let task = self.next_stage_task(false).or_else(|| self.next_turn_task());
        if let Some(task) = task.or_else(|| self.next_stage_task(true)) {
            return Some(task);
        }
        if self.deferred_error.is_some() {
            let is_still = self.regions.iter().all(|region| region.is_drained() && region.inbox.is_empty());
            let deferred_error = self.deferred_error.take_if(|_| is_still)?;
            // A `LIMIT` was met by the rows before it, so the job never needed to get that far.
            if self.control.wants_finish() {
                self.sequencer_has_more = true;
                return self.next_turn_task();
            }
            self.fail(deferred_error);
            return None;
        }
        self.next_intake_task()
    }

    fn next_stage_task(&mut self, for_replicas: bool) -> Option<Task> {
        let mut regions = self.regions.iter_mut().enumerate().rev();
        let (region, (stage, task)) =
            regions.find_map(|(index, region)| Some((index, region.next_task(for_replicas)?)))?;
        Some(match task {
            StageTask::Lane(task) => Task::Lane { at: (region, stage), task },
            StageTask::Merge { number, heads } => Task::Merge { at: (region, stage), number, heads },
        })
    }

    fn has_room(&self, outputs: &[(usize, usize)]) -> bool {
        outputs.iter().all(|&(region, _)| self.regions[region].inbox.len() < INBOX_FLOWS)
    }

    fn sequencer_can_run(&self) -> bool {
        self.sequencer.is_some()
            && !self.has_sent_last_barrier
            && self.deferred_error.is_none()
            && self.table_outputs.iter().all(|outputs| self.has_room(outputs))
    }

    fn next_turn_task(&mut self) -> Option<Task> {
        let is_due = || self.next_turn.is_some_and(|next_turn| next_turn <= Instant::now());
        let has_work =
            self.sequencer_has_more || !self.news.is_empty() || !self.feeds.deliveries.is_empty() || is_due();
        if !(has_work && self.sequencer_can_run()) {
            return None;
        }
        let news =
            News { deliveries: std::mem::take(&mut self.feeds.deliveries), ..std::mem::take(&mut self.news) };
        self.has_sent_last_barrier = news.barrier.as_ref().is_some_and(|barrier| barrier.is_last);
        let stages = self.regions.iter().flat_map(|region| &region.stages);

        let slowest = stages.map(|stage| stage.seconds_per_position()).fold(0.0, f64::max);
        // Until costs have been measured, flows stay small.
        let growth = if slowest > 0.0 || self.regions.is_empty() { 2 } else { 1 };
        let affordable = (TICK_WORK.as_secs_f64() / slowest) as usize;
        let affordable = affordable.min(self.budget.flow_rows());
        self.tick_rows =
            affordable.min(self.tick_rows * growth).clamp(1, self.max_tick_rows.unwrap_or(MAX_FLOW_ROWS));
        let reports = news.barrier.is_some() || self.reported_at.elapsed() >= REPORT_INTERVAL;
        if reports {
            self.reported_at = Instant::now();
        }
        Some(Task::Turn { sequencer: self.sequencer.take()?, news, max_rows: self.tick_rows, reports })
    }

    fn next_intake_task(&mut self) -> Option<Task> {
        if let Some(undecoded) = self.feeds.undecoded.pop_front_if(|_| self.decoding < self.decoders) {
            self.decoding += 1;
            return Some(Task::Decode {
                table: self.tables[undecoded.table].clone(),
                gap: undecoded.gap,
                chunk: undecoded.chunk,
                read_ms: crate::clock::now_ms(),
            });
        }
        self.feeds.next_read(self.decoders).map(Task::Read)
    }

    /// Takes in a task's result.
    pub(super) fn finish(&mut self, done: Done, spent: Spent) {
        match done {
            Done::Read(task, reading) => {
                match reading {
                    Reading::Chunk(_) => self.tallies.intake[READ].spent += spent,
                    Reading::Silent | Reading::Waiting => self.tallies.ran_dry = true,
                    Reading::End => {}
                }
                self.feeds.finish_read(task, reading);
            }
            Done::Decode { gap, prepared } => {
                self.decoding -= 1;
                self.tallies.intake[DECODE].spent += spent;
                let records = prepared.len() as u64;
                [READ, DECODE].into_iter().for_each(|step| self.tallies.intake[step].rows_in += records);
                self.feeds.finish_decode(gap, prepared);
            }
            Done::Turn { sequencer, turn, reported } => {
                self.sequencer = Some(sequencer);
                self.tallies.intake[WATERMARK].spent += spent;
                (self.sequencer_has_more, self.deferred_error) = (turn.has_more, turn.deferred_error);
                self.input_is_over |= turn.is_over;
                self.next_turn = (turn.is_coasting || !reported).then(|| self.reported_at + REPORT_INTERVAL);
                turn.used.into_iter().for_each(|feed| self.feeds.used(feed));
                for (table, flow) in turn.flows.into_iter().enumerate() {
                    self.tallies.intake[WATERMARK].rows_in += flow.rows.len() as u64;
                    self.send(flow, &self.table_outputs[table].clone());
                }
            }
            Done::Lane { at: (region, stage), lane, number, mut chain, answer, split } => {
                self.tallies.shuffles[region] += split;
                self.tallies.rows_handed += chain.0[0].tally.rows_in;
                chain.0.iter_mut().for_each(|link| {
                    self.tallies.operators[link.identity.index].add(&std::mem::take(&mut link.tally))
                });
                self.regions[region].stages[stage].finish(lane, number, chain, answer, spent);
                let stages = self.regions.iter().flat_map(|region| &region.stages);
                self.budget.note_row_bytes(stages.map(|stage| stage.row_bytes).fold(1, usize::max));
            }
            Done::Merge { at: (region, stage), number, merged } => {
                self.tallies.shuffles[region] += spent.cpu;
                self.regions[region].stages[stage].finish_merge(number, merged);
            }
            Done::Regroup { region, stages } => self.regions[region].finish_regrouping(stages),
        }
    }

    /// Moves a region's finished flows downstream while there is room.
    fn pass_on(&mut self, region: usize) {
        self.regions[region].pass_within(INBOX_FLOWS);
        while self.has_room(&self.regions[region].outputs)
            && let Some(flow) = self.regions[region].pop_output()
        {
            self.send(flow, &self.regions[region].outputs.clone());
        }
    }

    fn send(&mut self, mut flow: StreamBatch, outputs: &[(usize, usize)]) {
        let Some((&(first_region, first_port), others)) = outputs.split_first() else {
            self.tallies.positions += flow.until.saturating_sub(self.completed_until);
            self.completed_until = self.completed_until.max(flow.until);
            self.completed = self.completed.take().or(flow.barrier);
            return;
        };
        // Rows that were set aside go down one branch only.
        let aside = std::mem::take(&mut flow.aside);
        for &(region, port) in others {
            self.regions[region].inbox.push_back(StreamBatch { port, ..flow.clone() });
        }
        self.regions[first_region].inbox.push_back(StreamBatch { port: first_port, aside, ..flow });
    }
}
