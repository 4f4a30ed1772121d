//! The job's one memory limit, and the count of what its state takes.
//!
//! Whatever holds state has a [`Charge`] on a [`Meter`]. Meters form a tree, from a key group through its
//! operator up to the job.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Below this, the program and its queues would leave no room for state.
pub const MIN_MEMORY_BYTES: usize = 64 << 20;
/// The program itself, and rows on their way through a small job.
const PROGRAM_BYTES: usize = 56 << 20;

/// Half of what the machine or its cgroup allows.
pub fn default_memory_bytes() -> usize {
    let machine = rustix::system::sysinfo();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let files = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some((format!("/sys/fs/cgroup{path}"), "memory.max")),
        [_, "memory", path] => Some((format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = files.filter_map(|(folder, name)| {
        let texts =
            std::path::Path::new(&folder).ancestors().map(|it| std::fs::read_to_string(it.join(name)));
        texts.filter_map(|text| text.ok()?.trim().parse::<usize>().ok()).min()
    });
    (limits.fold(machine.totalram as usize * machine.mem_unit as usize, usize::min) / 2).max(MIN_MEMORY_BYTES)
}

/// What state may take in a process that is limited to `bytes`, of which the clients of services take
/// `client_bytes`. The rest is for queues, buffers, and what the allocator has not yet given back.
pub(crate) fn state_share(bytes: usize, client_bytes: usize) -> usize {
    let free = bytes.saturating_sub(PROGRAM_BYTES);
    // With next to nothing, a job would crawl.
    free.saturating_sub(client_bytes).max(free / 3) / 10 * 6
}

#[derive(Default)]
pub(crate) struct Meter {
    bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    parent: Option<Arc<Meter>>,
}

impl Meter {
    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { parent: Some(self.clone()), ..Self::default() })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// `change` wraps, so it may also take away.
    fn add(&self, change: usize) {
        let bytes = self.bytes.fetch_add(change, Relaxed).wrapping_add(change);
        match &self.parent {
            Some(parent) => parent.add(change),
            None => _ = self.peak_bytes.fetch_max(bytes, Relaxed),
        }
    }
}

/// Bytes that count on a meter until this is dropped.
pub struct Charge {
    meter: Arc<Meter>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn new(meter: &Arc<Meter>) -> Self {
        Self { meter: meter.clone(), bytes: 0 }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.meter.add(bytes.wrapping_sub(self.bytes));
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The memory that a job's state may take, and takes.
pub struct Budget {
    limit_bytes: usize,
    /// State in memory and on disk.
    all: Arc<Meter>,
    memory: Arc<Meter>,
    /// The part of `memory` that serves to find keys on disk.
    pub(crate) indexes: Arc<Meter>,
    /// Files that hold state which is not in memory.
    pub(crate) disk: Arc<Meter>,
    operators: Mutex<HashMap<usize, Weak<Meter>>>,
    spilled_bytes: AtomicUsize,
    /// The size of a row where the job's rows are widest.
    row_bytes: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        let all = Arc::<Meter>::default();
        let memory = all.child();
        let (operators, spilled_bytes, row_bytes) = Default::default();
        Self {
            limit_bytes,
            indexes: memory.child(),
            disk: all.child(),
            memory,
            all,
            operators,
            spilled_bytes,
            row_bytes,
        }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// How large a batch of rows may be, since a job's queues hold some tens of them.
    fn flow_bytes(&self) -> usize {
        (self.limit_bytes / 128).clamp(64 << 10, 4 << 20)
    }

    pub(crate) fn note_row_bytes(&self, bytes: usize) {
        self.row_bytes.store(bytes, Relaxed);
    }

    /// How many rows that is.
    pub(crate) fn flow_rows(&self) -> usize {
        (self.flow_bytes() / self.row_bytes.load(Relaxed).max(1)).max(1)
    }

    /// How large a decoded chunk may be, and a part of an answer. A larger one would leave the processor's cache.
    pub(crate) fn part_bytes(&self) -> usize {
        self.flow_bytes().min(1 << 20)
    }

    /// The meter that the replicas of an operator share.
    pub(crate) fn meter_of(&self, operator: usize) -> Arc<Meter> {
        let mut operators = self.operators.lock();
        let meter = operators.get(&operator).and_then(Weak::upgrade).unwrap_or_else(|| self.memory.child());
        operators.insert(operator, Arc::downgrade(&meter));
        meter
    }

    #[inline]
    pub(crate) fn is_exceeded(&self) -> bool {
        self.memory.bytes() > self.limit_bytes
    }

    pub(crate) fn is_far_exceeded(&self) -> bool {
        self.memory.bytes() > self.limit_bytes + self.limit_bytes / 16
    }

    /// Whether the limit is passed, and this operator has at least an equal share of what is taken.
    #[inline]
    pub(crate) fn must_spill(&self, operator: &Meter) -> bool {
        self.is_exceeded() && {
            let operators = self.operators.lock().len();
            operator.bytes() * operators >= self.limit_bytes.saturating_sub(self.indexes.bytes())
        }
    }

    pub(crate) fn note_spilled(&self, bytes: u64) {
        self.spilled_bytes.fetch_add(bytes as usize, Relaxed);
    }

    pub(crate) fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed) as u64
    }

    /// The most state that the job has had at once, in memory and on disk.
    pub(crate) fn peak_bytes(&self) -> u64 {
        self.all.peak_bytes.load(Relaxed) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operator_with_more_than_its_share_spills() {
        let budget = Budget::new(100);
        let [large, small] = [0, 1].map(|operator| budget.meter_of(operator));
        let (mut most, mut rest) = (Charge::new(&large.child()), Charge::new(&small));
        most.set(90);
        assert!(!budget.must_spill(&large));
        rest.set(20);
        assert!(budget.must_spill(&budget.meter_of(0)) && !budget.must_spill(&small));
        drop(most);
        assert_eq!((large.bytes(), budget.is_exceeded(), budget.peak_bytes()), (0, false, 110));
    }
}
