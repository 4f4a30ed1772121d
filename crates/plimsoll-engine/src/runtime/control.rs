//! The handle through which a job is watched and stopped, and through which its parts signal each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::pool::Pool;
use super::status::{Inflow, Status};

#[derive(Clone, Default)]
pub struct Control(Arc<Signals>);

#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    finish: AtomicBool,
    checkpoint: AtomicBool,
    over: AtomicBool,
    status: Mutex<Status>,
    pool: Mutex<Weak<Pool>>,
    parent: Option<Control>,
}

impl Control {
    /// For a job within this one, which stops when this one is asked to.
    pub(crate) fn child(&self) -> Self {
        Self(Arc::new(Signals { parent: Some(self.clone()), ..Signals::default() }))
    }

    pub fn status(&self) -> Status {
        let mut status = self.0.status.lock().clone();
        if let Some(pool) = self.pool() {
            pool.change(|scheduler| {
                for (index, table) in status.tables.iter_mut().enumerate() {
                    let lags = table.partitions.iter_mut().zip(scheduler.feeds.unread_rows(index));
                    lags.for_each(|(partition, rows)| partition.unread_rows = rows);
                }
            });
        }
        status
    }

    /// For each table, those of its partitions, in the order of its status. Unlike the status, these are
    /// fresh even when the job is stuck.
    pub fn inflows(&self) -> Vec<Vec<Inflow>> {
        self.pool().map(|pool| pool.change(|scheduler| scheduler.feeds.inflows())).unwrap_or_default()
    }

    /// Asks the job to stop: with a checkpoint if it keeps state, and otherwise as if its input had ended.
    pub fn stop(&self) {
        self.signal(&self.0.stop);
    }

    /// Asks the job to act as if its input had ended.
    pub fn finish(&self) {
        self.signal(&self.0.finish);
    }

    /// Asks for a checkpoint before the interval is up.
    pub fn checkpoint_soon(&self) {
        self.signal(&self.0.checkpoint);
    }

    /// A source has something new to read.
    pub fn wake(&self) {
        if let Some(pool) = self.pool() {
            pool.change(|scheduler| scheduler.feeds.wake());
        }
    }

    /// Whatever is retrying a service should give up: the job has failed, or has been asked to stop.
    pub fn is_leaving(&self) -> bool {
        self.is_over() || self.wants_stop()
    }

    pub fn is_over(&self) -> bool {
        self.0.over.load(Ordering::Relaxed)
    }

    /// Shows in the status what is wrong with `subject`, or that nothing is any longer.
    pub fn set_trouble(&self, subject: &str, trouble: Option<String>) {
        let troubles = &mut self.0.status.lock().troubles;
        match trouble {
            Some(trouble) if troubles.insert(subject.into(), trouble.clone()).is_none() => {
                tracing::warn!("{subject}: {trouble}; retrying");
            }
            None if troubles.remove(subject).is_some() => tracing::info!("{subject}: recovered"),
            _ => {}
        }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.0.status.lock());
    }

    pub(super) fn attach(&self, pool: &Arc<Pool>) {
        *self.0.pool.lock() = Arc::downgrade(pool);
    }

    pub(super) fn set_over(&self) {
        self.0.over.store(true, Ordering::Relaxed);
    }

    pub(super) fn wants_stop(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed) || self.0.parent.as_ref().is_some_and(Self::wants_stop)
    }

    pub(super) fn wants_finish(&self) -> bool {
        self.0.finish.load(Ordering::Relaxed)
    }

    pub(super) fn take_checkpoint_request(&self) -> bool {
        self.0.checkpoint.swap(false, Ordering::Relaxed)
    }

    fn pool(&self) -> Option<Arc<Pool>> {
        self.0.pool.lock().upgrade()
    }

    fn signal(&self, flag: &AtomicBool) {
        if !flag.swap(true, Ordering::Relaxed)
            && let Some(pool) = self.pool()
        {
            pool.alert_coordinator();
        }
    }
}
