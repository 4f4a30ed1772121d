//! The handle through which a job is watched and stopped, and through which its parts signal each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::clock::ArrivalClock;
use crate::status::{Inflow, Status};

/// The workers of a job that is running.
pub(crate) trait Workers: Send + Sync {
    fn alert_coordinator(&self);
    fn wake_readers(&self);
    fn inflows(&self) -> Vec<Vec<Inflow>>;
    /// Brings the partitions' lags up to date.
    fn report_lags(&self, status: &mut Status);
}

#[derive(Clone, Default)]
pub struct Control(Arc<Signals>);

#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    finish: AtomicBool,
    checkpoint: AtomicBool,
    over: AtomicBool,
    status: Mutex<Status>,
    pool: Mutex<Option<Weak<dyn Workers>>>,
    parent: Option<Control>,
    arrivals: ArrivalClock,
}

impl Control {
    /// For a job within this one, which stops when this one is asked to.
    pub(crate) fn child(&self) -> Self {
        Self(Arc::new(Signals { parent: Some(self.clone()), ..Signals::default() }))
    }

    pub fn status(&self) -> Status {
        let mut status = self.0.status.lock().clone();
        if let Some(pool) = self.pool() {
            pool.report_lags(&mut status);
        }
        status
    }

    /// For each table, those of its partitions, in the order of its status. Unlike the status, these are
    /// fresh even when the job is stuck.
    pub fn inflows(&self) -> Vec<Vec<Inflow>> {
        self.pool().map(|pool| pool.inflows()).unwrap_or_default()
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
            pool.wake_readers();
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

    pub(crate) fn arrivals(&self) -> ArrivalClock {
        self.0.arrivals.clone()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.0.status.lock());
    }

    pub(crate) fn attach(&self, pool: &Arc<impl Workers + 'static>) {
        *self.0.pool.lock() = Some(Arc::downgrade(pool) as _);
    }

    pub(crate) fn set_over(&self) {
        self.0.over.store(true, Ordering::Relaxed);
    }

    pub(crate) fn wants_stop(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed) || self.0.parent.as_ref().is_some_and(Self::wants_stop)
    }

    pub(crate) fn wants_finish(&self) -> bool {
        self.0.finish.load(Ordering::Relaxed)
    }

    pub(crate) fn take_checkpoint_request(&self) -> bool {
        self.0.checkpoint.swap(false, Ordering::Relaxed)
    }

    fn pool(&self) -> Option<Arc<dyn Workers>> {
        self.0.pool.lock().as_ref()?.upgrade()
    }

    fn signal(&self, flag: &AtomicBool) {
        if !flag.swap(true, Ordering::Relaxed)
            && let Some(pool) = self.pool()
        {
            pool.alert_coordinator();
        }
    }
}
