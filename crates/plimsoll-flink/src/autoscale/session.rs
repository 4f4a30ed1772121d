//! The control loop: observe, decide, act.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use plimsoll_tuning::elasticity::{Action, Autoscaler, Decision, Observation};
use serde::de::IgnoredAny;

use super::census::Census;
use super::hands::Hands;
use super::job::{Job, has_ended};
use super::rates::Interval;
use super::reading::Reading;
use super::record::Item;
use super::store::{LOAD_MAP, RECORD, Store};
use super::task_managers::{self, TaskManager};
use super::{Glimpse, Options, Show, prepare};
use crate::{Error, Rest, Result};

/// The JobManager fetches metrics in the background when it is asked for some. This is the time that it gets.
const FETCH_TIME: Duration = Duration::from_secs(1);
const STALE_READINGS_TO_WARN: u32 = 6;

pub struct Session {
    pub(super) job: Job,
    pub(super) hands: Hands,
    pub(super) store: Arc<Store>,
    pub(super) autoscaler: Autoscaler,
    interval: Duration,
    stop: Receiver<()>,
    started: Instant,
    next_look: Instant,
    last_reading: Option<Reading>,
    stale_readings: u32,
    saved_at: Instant,
    /// What has been warned of, and still holds.
    trouble: Option<String>,
    show: Option<Show>,
}

/// The job and its cluster at one moment.
pub(super) struct Sight {
    pub reading: Reading,
    pub task_managers: Vec<TaskManager>,
}

/// What one turn of the loop saw and decided. Both are empty if it saw nothing new.
#[derive(Default)]
pub(super) struct Turn {
    pub observation: Observation,
    pub decisions: Vec<Decision>,
}

impl Session {
    /// Finds the job, and checks that it can be rescaled. A message on `stop` ends whatever runs later.
    pub fn open(rest: &Rest, id_or_name: &str, mut options: Options, stop: Receiver<()>) -> Result<Self> {
        let job = Job::find(rest, id_or_name)?;
        job.check_that_it_can_rescale(&options)?;
        let (interval, show, now) = (options.interval, options.show.take(), Instant::now());
        let (hands, store) = prepare(rest, options)?;
        tracing::info!("watching `{}` ({}) every {interval:?}", job.name, job.id);
        if let count @ 1.. = hands.recorded().len() {
            tracing::info!("taking over the {count} nodes and processes in {}", store.path(RECORD).display());
        }
        Ok(Self {
            autoscaler: Autoscaler::new(hands.settings.clone(), store.read(LOAD_MAP)?),
            job,
            hands,
            store,
            interval,
            stop,
            started: now,
            next_look: now,
            last_reading: None,
            stale_readings: 0,
            saved_at: now,
            trouble: None,
            show,
        })
    }

    /// Steers until it is told to stop, and then leaves everything running; or until the job ends, and then
    /// stops what it started.
    pub fn control(mut self) -> Result<()> {
        let mut ended_at = None;
        while self.pause() {
            let sight = self.look();
            if sight.as_ref().is_none_or(|sight| has_ended(&sight.reading.state)) && self.follow_name() {
                continue;
            }
            let Some(sight) = sight else { continue };
            if !has_ended(&sight.reading.state) {
                ended_at = None;
                self.steer(sight);
            } else if !self.job.was_found_by_name
                || ended_at.get_or_insert_with(Instant::now).elapsed() >= self.hands.settings.scale_in_delay
            {
                return self.end(&sight);
            } else {
                self.warn("the job has ended; waiting a while for another of its name".into());
            }
        }
        self.hands.finish().iter().for_each(|failure| tracing::warn!("{failure}"));
        if let count @ 1.. = self.hands.recorded().len() {
            tracing::info!("{count} nodes and processes stay running, for the next start or for --release");
        }
        self.save()
    }

    fn end(mut self, sight: &Sight) -> Result<()> {
        if let Some(show) = &mut self.show {
            show(Ok(Glimpse::take(&self.job, sight.reading.state.clone(), Observation::default())));
        }
        self.save()?;
        let census = Census::new(&sight.task_managers, self.hands.fleet.as_ref());
        let is_unused =
            |item: &Item| census.of(item).iter().all(|task_manager| task_manager.foreign_slots == 0);
        self.hands.release("The job has ended", is_unused)?;
        if let count @ 1.. = self.hands.recorded().len() {
            tracing::warn!("{count} nodes and processes stay running, since other jobs use them");
        }
        let news = format!("`{}` has ended: it is {}", self.job.name, sight.reading.state);
        if sight.reading.state == "FAILED" {
            return Err(Error::Failed(news));
        }
        tracing::info!("{news}");
        Ok(())
    }

    /// Whether another job has taken the name, and is now the one.
    fn follow_name(&mut self) -> bool {
        let found =
            self.job.was_found_by_name.then(|| Job::find(&self.job.rest, &self.job.name).ok()).flatten();
        let Some(job) = found.filter(|job| job.id != self.job.id) else { return false };
        if !self.hands.is_dry_run && !job.takes_checkpoints() {
            tracing::warn!("job {} has taken the name, and is left alone: it takes no checkpoints", job.id);
            return false;
        }
        tracing::info!("`{}` is now {}", job.name, job.id);
        (self.job, self.last_reading) = (job, None);
        true
    }

    /// Waits until it is time to look. Returns false if it is told to stop.
    pub(super) fn pause(&mut self) -> bool {
        let sleep = |time| self.stop.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        if !sleep(self.next_look.saturating_duration_since(Instant::now())) {
            return false;
        }
        self.next_look = Instant::now() + self.interval;
        _ = self.job.rest.get::<IgnoredAny>(&self.job.path("/metrics?get=numRestarts"));
        sleep(FETCH_TIME.min(self.interval / 2))
    }

    /// Nothing, if any part of it cannot be had.
    pub(super) fn look(&mut self) -> Option<Sight> {
        let sight = Reading::take(&self.job).and_then(|reading| {
            Ok(Sight { task_managers: task_managers::read(&self.job, &reading)?, reading })
        });
        match &sight {
            Err(error) => {
                // Time in which Flink was silent says nothing of what has gone missing.
                self.hands.doubted.clear();
                self.warn(format!("nothing is changed for now: {error}"));
            }
            Ok(sight) if !has_ended(&sight.reading.state) && self.trouble.take().is_some() => {
                tracing::info!("the job is in sight again");
            }
            Ok(_) => {}
        }
        sight.ok()
    }

    fn warn(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
            self.show.iter_mut().for_each(|show| show(Err(trouble.clone())));
            self.trouble = Some(trouble);
        }
    }

    pub(super) fn steer(&mut self, Sight { reading, task_managers }: Sight) -> Turn {
        let now = self.started.elapsed();
        for failure in self.hands.fleet.iter_mut().flat_map(|fleet| fleet.failures()) {
            tracing::warn!("{}", failure.error);
            self.autoscaler.failed(now, &failure.action);
        }
        if let Err(error) = self.hands.clear_up(&task_managers) {
            tracing::warn!("{error}");
        }
        let interval = self.last_reading.as_ref().and_then(|before| Interval::between(before, &reading));
        if interval.as_ref().is_some_and(Interval::is_stale) {
            self.note_staleness();
            return Turn::default();
        }
        let census = Census::new(&task_managers, self.hands.fleet.as_ref());
        let observation = Observation {
            vertices: interval.as_ref().map(Interval::vertices).unwrap_or_default(),
            processes: census.processes(),
            nodes: census.nodes(&self.job.rest),
        };
        let state = reading.state.clone();
        (self.last_reading, self.stale_readings) = (Some(reading), 0);
        let decisions = self.autoscaler.observe(now, &observation);
        if let Some(show) = &mut self.show {
            show(Ok(Glimpse::take(&self.job, state, observation.clone())));
        }
        self.act(now, &decisions, &task_managers);
        if self.saved_at.elapsed() >= self.hands.settings.window {
            self.save().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        Turn { observation, decisions }
    }

    fn act(&mut self, now: Duration, decisions: &[Decision], task_managers: &[TaskManager]) {
        let census = Census::new(task_managers, self.hands.fleet.as_ref());
        let mut stopped = decisions.iter().filter_map(|decision| Item::stopped_by(&decision.action));
        let loses_tasks =
            stopped.any(|item| census.of(&item).iter().any(|task_manager| task_manager.used_slots > 0));
        if loses_tasks
            && !self.hands.is_dry_run
            && let Err(error) = self.job.checkpoint(self.hands.settings.window)
        {
            tracing::warn!("the job will go back to its last checkpoint, since a fresh one failed: {error}");
        }
        for decision in decisions {
            if let Err(error) = self.hands.carry_out(&mut self.job, task_managers, decision) {
                tracing::warn!("{error}");
                self.autoscaler.failed(now, &decision.action);
                // A job that has not shrunk still needs its processes.
                if matches!(decision.action, Action::Rescale(_)) {
                    return;
                }
            }
        }
    }

    fn note_staleness(&mut self) {
        self.stale_readings += 1;
        if self.stale_readings == STALE_READINGS_TO_WARN {
            let pace = self.job.rest.cluster_setting("metrics.fetcher.update-interval");
            tracing::warn!(
                "the job's metrics have not changed in {STALE_READINGS_TO_WARN} looks; the JobManager's \
                 `metrics.fetcher.update-interval` is {}, and should be under --interval",
                pace.as_deref().unwrap_or("10 s")
            );
        }
    }

    pub(super) fn save(&mut self) -> Result<()> {
        self.saved_at = Instant::now();
        self.store.write(LOAD_MAP, self.autoscaler.load_map())
    }
}
