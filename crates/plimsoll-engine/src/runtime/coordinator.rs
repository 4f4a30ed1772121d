//! Runs beside the workers: finds new partitions, sends barriers, writes checkpoints, commits output, and
//! brings the job to its end.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::late_rate::check_late_rate;
use super::pool::Pool;
use crate::control::Control;
use crate::error::Result;
use crate::graph::Table;
use crate::intake::Stop;
use crate::memory::Budget;
use crate::source::{Nature, OpenSource};
use crate::state::{Barrier, Checkpoint, Gathered, Signature, StateFolder, VERSION};
use crate::status::Outcome;

const DISCOVERY_INTERVAL: Duration = Duration::from_millis(100);
/// After a checkpoint, a job works for at least this many times as long as saving took. Otherwise a large
/// state and a short interval would leave no time to catch up.
const WORK_PER_SAVING: u32 = 4;

pub(super) struct Input {
    pub table: Arc<Table>,
    pub source: Box<dyn OpenSource>,
    pub idle_timeout: Duration,
    pub finished_before: Vec<String>,
    pub may_grow: bool,
}

pub(super) struct Coordinator {
    pub pool: Arc<Pool>,
    pub control: Control,
    pub is_trial: bool,
    pub inputs: Vec<Input>,
    pub store: Option<StateFolder>,
    pub budget: Arc<Budget>,
    /// Those of the tables, then those of the operators.
    pub signatures: Vec<Option<Signature>>,
    /// Absent if only the last barrier is wanted.
    pub interval: Option<Duration>,
    /// As of the last barrier.
    pub rows_out: u64,
}

impl Coordinator {
    pub fn discover(&mut self) -> Result<()> {
        for (index, input) in self.inputs.iter_mut().enumerate().filter(|(_, input)| input.may_grow) {
            let partitions = input.source.discover()?;
            input.may_grow = input.source.may_grow();
            if partitions.is_empty() && input.may_grow {
                continue;
            }
            self.pool.change(|scheduler| {
                for partition in partitions {
                    let name = partition.name();
                    let is_finished = input.finished_before.binary_search(&name).is_ok();
                    scheduler.news.partitions.push((index, name, partition.first_bookmark()));
                    scheduler.feeds.add(index, (!is_finished).then_some(partition), input.idle_timeout);
                }
                scheduler.news.complete_tables.extend((!input.may_grow).then_some(index));
            });
        }
        Ok(())
    }

    pub fn run(&mut self) -> Result<Outcome> {
        let mut outcome = None;
        let (mut barrier_is_out, mut sent_at) = (false, Instant::now());
        // A first checkpoint at once pins down where each input starts.
        let is_fresh = self.store.as_ref().is_some_and(|store| store.last_id == 0);
        let mut next_barrier =
            self.interval.map(|interval| Instant::now() + if is_fresh { Duration::ZERO } else { interval });
        loop {
            let (failure, completed, input_is_over) = self.pool.change(|scheduler| {
                (scheduler.take_failure(), scheduler.completed.take(), scheduler.input_is_over)
            });
            self.control.update(|status| {
                (status.state_bytes, status.spilled_bytes) =
                    (self.budget.peak_bytes(), self.budget.spilled_bytes())
            });
            if let Some(failure) = failure {
                return Err(failure);
            }
            if let Some(barrier) = completed {
                let ending = barrier.is_last.then(|| outcome.unwrap_or(Outcome::Finished));
                // A recorded input is judged whole, so that the verdict does not depend on when barriers fall.
                let is_recorded =
                    self.inputs.iter().all(|input| input.table.source.nature() == Nature::Recorded);
                let has_ended = barrier.has_ended;
                if !self.is_trial && (has_ended || !is_recorded) {
                    check_late_rate(&self.control.status(), has_ended)?;
                }
                let gathered = std::mem::take(&mut *barrier.gathered.lock());
                let rested_at = Instant::now() + gathered.saving * WORK_PER_SAVING;
                self.complete(gathered, sent_at, has_ended)?;
                next_barrier = next_barrier.map(|due| due.max(rested_at));
                if let Some(ending) = ending {
                    return Ok(ending);
                }
                barrier_is_out = false;
                continue;
            }
            if outcome.is_none() && !input_is_over {
                outcome = self.begin_stop();
                if outcome.is_none() {
                    self.discover()?;
                }
            }
            let now = Instant::now();
            let is_due =
                || next_barrier.is_some_and(|due| due <= now) || self.control.take_checkpoint_request();
            if !barrier_is_out && (input_is_over || is_due()) {
                let barrier = Barrier {
                    saves_state: self.store.is_some(),
                    is_last: input_is_over,
                    has_ended: input_is_over && outcome.is_none_or(|outcome| outcome == Outcome::Finished),
                    gathered: Default::default(),
                };
                self.pool.change(|scheduler| scheduler.news.barrier = Some(Arc::new(barrier)));
                (barrier_is_out, sent_at) = (true, now);
                next_barrier = self.interval.map(|interval| now + interval);
            }
            let next_look = now + DISCOVERY_INTERVAL;
            self.pool.wait_for_alert(
                next_barrier.filter(|_| !barrier_is_out).map_or(next_look, |due| due.min(next_look)),
            );
        }
    }

    fn begin_stop(&self) -> Option<Outcome> {
        let outcome = match &self.store {
            _ if self.control.wants_finish() => Outcome::Finished,
            _ if !self.control.wants_stop() => return None,
            Some(_) => Outcome::Paused,
            None => Outcome::Interrupted,
        };
        let drains = self.inputs.iter().map(|input| match input.table.source.nature() {
            Nature::Recorded => false,
            Nature::Piped => outcome != Outcome::Finished,
            Nature::Live => outcome == Outcome::Interrupted,
        });
        let stop = Stop { ends_time: outcome != Outcome::Paused, drains: drains.collect() };
        self.pool.change(|scheduler| {
            scheduler.feeds.closing.clone_from(&stop.drains);
            scheduler.feeds.wake();
            scheduler.news.stop = Some(stop);
        });
        Some(outcome)
    }

    fn complete(&mut self, mut gathered: Gathered, sent_at: Instant, finished: bool) -> Result<()> {
        self.rows_out += gathered.pending.iter().map(|pending| pending.rows_out).sum::<u64>();
        if let Some(store) = &mut self.store {
            gathered
                .pending
                .iter_mut()
                .flat_map(|pending| pending.syncs.drain(..))
                .try_for_each(|sync| sync())?;
            let tables = gathered.tables.into_iter().map(|part| vec![part]);
            let parts =
                tables.chain((0..).map(|operator| gathered.parts.remove(&operator).unwrap_or_default()));
            let operators = self
                .signatures
                .iter()
                .zip(parts)
                .filter_map(|(signature, parts)| Some((signature.clone()?, parts)));
            let (id, position, rows_out) = (store.last_id + 1, gathered.position, self.rows_out);
            let bytes = store.write(&Checkpoint {
                id,
                version: VERSION,
                finished,
                position,
                rows_out,
                operators: operators.collect(),
            })?;
            self.control.update(|status| {
                status.checkpoints += 1;
                status.last_checkpoint_bytes = bytes;
                (status.last_checkpoint_at, status.last_checkpoint_took) =
                    (Some(SystemTime::now()), sent_at.elapsed());
            });
        }
        gathered.pending.into_iter().flat_map(|pending| pending.commits).try_for_each(|commit| commit())?;
        self.inputs
            .iter_mut()
            .zip(&gathered.bookmarks)
            .filter(|_| !self.is_trial)
            .try_for_each(|(input, bookmarks)| input.source.checkpointed(bookmarks))
    }
}
