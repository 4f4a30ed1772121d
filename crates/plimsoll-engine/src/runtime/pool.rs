//! The worker threads, and how they and the coordinator sleep and wake each other.
//!
//! The limit is on cores, not threads. A task counts as the share of a core that its pipeline has been
//! using, and threads are started as they are needed. So operators that wait can outnumber the cores.

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::scheduler::Scheduler;
use super::task::Task;
use crate::control::Control;
use crate::error::Error;
use crate::status::{Inflow, Status};
use crate::tuning::Stopwatch;

/// Room for the deepest expression that SQL allows, in an unoptimised build.
const WORKER_STACK_BYTES: usize = 32 << 20;
const MAX_WORKERS: usize = 2048;
/// Shares of a core are counted in whole parts, so that they add up exactly.
const PARTS_PER_CORE: usize = 1024;

pub(crate) struct Pool {
    shared: Mutex<Shared>,
    work: Condvar,
    coordinator: Condvar,
    myself: Weak<Self>,
    control: Control,
    is_profiling: bool,
}

struct Shared {
    scheduler: Scheduler,
    workers: Vec<JoinHandle<()>>,
    sleepers: usize,
    /// The parts of cores that tasks may use, and that those in hand are using.
    parts_allowed: usize,
    parts_in_use: usize,
    /// A task that was picked for a sleeper, so that none is woken for nothing.
    handed: Option<Task>,
    /// When the sleeper that watches the clock will wake.
    watched_until: Option<Instant>,
    coordinator_is_alerted: bool,
    closed: bool,
}

fn parts_of(task: &Task) -> usize {
    (task.cores() * PARTS_PER_CORE as f64).ceil() as usize
}

impl Shared {
    fn has_spare_core(&self) -> bool {
        self.parts_in_use < self.parts_allowed
    }

    fn pick(&mut self) -> Option<Task> {
        let task = self.has_spare_core().then(|| self.scheduler.next_task())??;
        self.parts_in_use += parts_of(&task);
        Some(task)
    }

    /// The time at which there may be work, if no sleeper is going to wake by then.
    fn unwatched_deadline(&self) -> Option<Instant> {
        let deadline = self.scheduler.next_deadline().filter(|_| self.has_spare_core());
        deadline.filter(|&deadline| self.watched_until.is_none_or(|watched| deadline < watched))
    }
}

impl Pool {
    pub(super) fn new(scheduler: Scheduler, control: Control, is_profiling: bool) -> Arc<Self> {
        let shared = Mutex::new(Shared {
            scheduler,
            workers: Vec::new(),
            sleepers: 0,
            parts_allowed: 0,
            parts_in_use: 0,
            handed: None,
            watched_until: None,
            coordinator_is_alerted: false,
            closed: false,
        });
        let (work, coordinator) = Default::default();
        Arc::new_cyclic(|myself| Self {
            shared,
            work,
            coordinator,
            myself: myself.clone(),
            control,
            is_profiling,
        })
    }

    /// Nothing runs before this.
    pub(super) fn open(&self, cores: usize) {
        let mut shared = self.shared.lock();
        shared.parts_allowed = cores * PARTS_PER_CORE;
        self.rouse(&mut shared);
    }

    /// Waits for the tasks in hand.
    pub(super) fn close(&self) {
        let mut shared = self.shared.lock();
        (shared.closed, shared.parts_allowed) = (true, 0);
        self.work.notify_all();
        let workers = std::mem::take(&mut shared.workers);
        drop(shared);
        workers.into_iter().for_each(|worker| _ = worker.join());
    }

    /// Looks at or changes the scheduler from outside the pool.
    pub fn change<T>(&self, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut shared = self.shared.lock();
        let result = change(&mut shared.scheduler);
        self.rouse(&mut shared);
        result
    }

    pub(super) fn wait_for_alert(&self, deadline: Instant) {
        let mut shared = self.shared.lock();
        if !shared.coordinator_is_alerted && !shared.scheduler.needs_coordinator() {
            self.coordinator.wait_until(&mut shared, deadline);
        }
        shared.coordinator_is_alerted = false;
    }

    /// Wakes or starts whoever now has something to do.
    fn rouse(&self, shared: &mut Shared) {
        if shared.handed.is_none() && (shared.sleepers > 0 || shared.workers.len() < MAX_WORKERS) {
            shared.handed = shared.pick();
            if shared.handed.is_some() && shared.sleepers == 0 {
                self.start_worker(shared);
            } else if shared.handed.is_some() || shared.unwatched_deadline().is_some() {
                self.work.notify_one();
            }
        }
        if shared.scheduler.needs_coordinator() {
            self.coordinator.notify_one();
        }
    }

    /// If the system refuses another thread, those that there are do the work.
    fn start_worker(&self, shared: &mut Shared) {
        let (pool, builder) =
            (self.myself.upgrade(), std::thread::Builder::new().name("plimsoll-worker".into()));
        match builder.stack_size(WORKER_STACK_BYTES).spawn(move || pool.iter().for_each(|pool| pool.work())) {
            Ok(worker) => shared.workers.push(worker),
            Err(cause) if shared.workers.is_empty() => {
                shared.scheduler.fail(Error::Io { action: "start a thread".into(), cause })
            }
            Err(_) => {}
        }
    }

    fn work(&self) {
        let mut watch = Stopwatch::start(self.is_profiling);
        let mut shared = self.shared.lock();
        let mut next = shared.handed.take();
        while !shared.closed {
            let Some(task) = next.take().or_else(|| shared.pick()).or_else(|| shared.handed.take()) else {
                shared.scheduler.tallies.scheduling += watch.lap().cpu;
                self.sleep(&mut shared);
                watch.restart();
                next = shared.handed.take();
                continue;
            };
            self.rouse(&mut shared);
            shared.scheduler.tallies.scheduling += watch.lap().cpu;
            let parts = parts_of(&task);
            let result = MutexGuard::unlocked(&mut shared, || task.run(&self.control, &mut watch));
            shared.parts_in_use -= parts;
            let was_over = shared.scheduler.input_is_over;
            match result {
                Ok((done, spent)) => shared.scheduler.finish(done, spent),
                Err(failure) => shared.scheduler.fail(failure),
            }
            if shared.scheduler.input_is_over != was_over {
                shared.coordinator_is_alerted = true;
                self.coordinator.notify_one();
            }
        }
    }

    fn sleep(&self, shared: &mut MutexGuard<Shared>) {
        if shared.scheduler.needs_coordinator() {
            self.coordinator.notify_one();
        }
        shared.sleepers += 1;
        match shared.unwatched_deadline() {
            Some(deadline) => {
                shared.watched_until = Some(deadline);
                self.work.wait_until(shared, deadline);
                shared.watched_until.take_if(|watched| *watched == deadline);
            }
            None => self.work.wait(shared),
        }
        shared.sleepers -= 1;
    }
}

impl crate::control::Workers for Pool {
    fn alert_coordinator(&self) {
        self.shared.lock().coordinator_is_alerted = true;
        self.coordinator.notify_one();
    }

    fn wake_readers(&self) {
        self.change(|scheduler| scheduler.feeds.wake());
    }

    fn inflows(&self) -> Vec<Vec<Inflow>> {
        self.change(|scheduler| scheduler.feeds.inflows())
    }

    fn report_lags(&self, status: &mut Status) {
        self.change(|scheduler| {
            for (index, table) in status.tables.iter_mut().enumerate() {
                let lags = table.partitions.iter_mut().zip(scheduler.feeds.unread_rows(index));
                lags.for_each(|(partition, rows)| partition.unread_rows = rows);
            }
        });
    }
}
