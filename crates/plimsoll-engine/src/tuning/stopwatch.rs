//! Times a worker's steps, telling work from waiting.
//!
//! Time in which the thread was ready to run but had no core is neither. Counting it as waiting would
//! make a crowded machine look like a reason for more threads.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// A step shorter than this is taken for pure work, which spares asking the kernel.
const SHORT_STEP: Duration = Duration::from_micros(150);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spent {
    pub busy: Duration,
    pub cpu: Duration,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.busy += other.busy;
        self.cpu += other.cpu;
    }
}

/// It belongs to one thread.
pub(crate) struct Stopwatch {
    /// False leaves only the wall clock.
    pub is_profiling: bool,
    lap_start: Instant,
    /// The thread's CPU time at the start of the lap, as far as it is known.
    cpu: Duration,
    queued: Duration,
    /// The sum of all laps since this was last taken.
    total: Spent,
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// How long this thread has stood in the kernel's run queue, where Linux says.
fn time_queued() -> Option<Duration> {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    statistics.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}

impl Stopwatch {
    pub fn start(is_profiling: bool) -> Self {
        Self {
            is_profiling,
            lap_start: Instant::now(),
            cpu: thread_cpu_time(),
            queued: Duration::ZERO,
            total: Spent::default(),
        }
    }

    /// Forgets the time since the last lap.
    pub fn restart(&mut self) {
        self.lap_start = Instant::now();
        if self.is_profiling {
            self.cpu = thread_cpu_time();
        }
    }

    /// The time since the last lap.
    pub fn lap(&mut self) -> Spent {
        let now = Instant::now();
        let wall = now - std::mem::replace(&mut self.lap_start, now);
        let mut spent = Spent { busy: wall, cpu: wall };
        let cpu_before = self.cpu;
        self.cpu += wall;
        if wall >= SHORT_STEP && self.is_profiling {
            self.cpu = thread_cpu_time();
            spent.cpu = self.cpu.saturating_sub(cpu_before).min(wall);
            spent.busy = spent.cpu;
            if wall - spent.cpu >= SHORT_STEP / 2 {
                let queued = time_queued().map_or(Duration::ZERO, |queued| {
                    queued.saturating_sub(std::mem::replace(&mut self.queued, queued))
                });
                spent.busy = wall.saturating_sub(queued).max(spent.cpu);
                // Asking is slow, and is no cost of whatever comes next.
                self.restart();
            }
        }
        self.total += spent;
        spent
    }

    pub fn take_total(&mut self) -> Spent {
        std::mem::take(&mut self.total)
    }
}
