//! A simulated machine, which departs from the controller's model in ways that the controller is not told of.

use plimsoll_tuning::{Controller, Decision, Layout, Profile, RegionCost, RegionLayout, Sample};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::oracle::{demand, region_layouts};

/// A change stops the job for 20 ms of a 250 ms sample.
const PAUSED_SHARE: f64 = 0.08;
/// How much of the machine's speed carries over from one sample to the next.
const SPEED_MEMORY: f64 = 0.5;

pub trait Tuner {
    fn observe(&mut self, sample: Sample) -> Option<Decision>;
}

impl Tuner for Controller {
    fn observe(&mut self, sample: Sample) -> Option<Decision> {
        Controller::observe(self, sample)
    }
}

/// What a tuner did in one call of `run`.
#[derive(Debug, Default)]
pub struct Run {
    /// The sample, counted from 1, and the new layout.
    pub changes: Vec<(usize, Layout)>,
    /// One for each change.
    pub reasons: Vec<String>,
    pub notes: Vec<String>,
    /// The capacity after each sample, as a share of the best layout's.
    pub shares: Vec<f64>,
}

impl Run {
    /// The samples that it took to reach `share` of the best.
    pub fn reached(&self, share: f64) -> Option<usize> {
        self.shares.iter().position(|&reached| reached >= share).map(|index| index + 1)
    }

    pub fn last_share(&self) -> f64 {
        self.shares[self.shares.len() - 1]
    }
}

pub struct Machine {
    pub job: Profile,
    pub cores: f64,
    pub layout: Layout,
    /// The deviation of the logarithm of each measurement.
    pub noise: f64,
    /// For some regions, α and β of the universal scalability law: n replicas make each row cost
    /// 1 + α(n − 1) + βn(n − 1) times as much.
    pub contention: Vec<(usize, f64, f64)>,
    /// Absent if the source always has more.
    pub offered_rows_per_s: Option<f64>,
    /// In samples' worth at one row per second.
    backlog: f64,
    log_slowness: f64,
    has_paused: bool,
    random: SmallRng,
}

impl Machine {
    pub fn new(job: Profile, cores: f64, noise: f64, seed: u64) -> Self {
        Self {
            layout: job.single_layout(),
            job,
            cores,
            noise,
            contention: Vec::new(),
            offered_rows_per_s: None,
            backlog: 0.0,
            log_slowness: 0.0,
            has_paused: false,
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// A controller that knows the job's shape, and nothing of its costs.
    pub fn controller(&self) -> Controller {
        let mut guess = self.job.clone();
        for operator in guess.regions.iter_mut().flat_map(|region| &mut region.operators) {
            (operator.busy_s, operator.cpu_s, operator.hot_share) = (1e-6, 1e-6, 0.0);
        }
        Controller::new(guess, self.layout.clone(), self.cores)
    }

    fn contended(&self, index: usize, replicas: usize) -> RegionCost {
        let (mut region, n) = (self.job.regions[index].clone(), replicas as f64);
        for (_, alpha, beta) in self.contention.iter().filter(|(region, ..)| *region == index) {
            let inflation = 1.0 + alpha * (n - 1.0) + beta * n * (n - 1.0);
            for operator in &mut region.operators {
                operator.busy_s *= inflation;
                operator.cpu_s *= inflation;
            }
        }
        region
    }

    fn demand(&self, index: usize, layout: &RegionLayout) -> (f64, f64) {
        demand(&self.contended(index, layout.replicas), self.job.hand_off_s, layout)
    }

    /// Scheduling is imperfect: where the slowest pipeline and the cores both bind, 8% is lost.
    fn rate(&self, delay_s: f64, cpu_s: f64) -> f64 {
        (delay_s.powi(8) + (cpu_s / self.cores).powi(8)).powf(-1.0 / 8.0)
    }

    /// The rows per second that the present layout can carry, without noise.
    pub fn capacity(&self) -> f64 {
        let demands = self.layout.0.iter().enumerate().map(|(index, layout)| self.demand(index, layout));
        let (delay_s, cpu_s) = demands.fold((0.0, 0.0), |sum, it| (it.0.max(sum.0), it.1 + sum.1));
        self.rate(delay_s, cpu_s)
    }

    /// The capacity of the best layout: for each possible delay, every region takes its cheapest within it.
    pub fn best_capacity(&self) -> f64 {
        let mut options = Vec::new();
        for (index, region) in self.job.regions.iter().enumerate() {
            options.extend(region_layouts(region).iter().map(|layout| (self.demand(index, layout), index)));
        }
        options.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let mut least_cpu_s = vec![f64::INFINITY; self.job.regions.len()];
        options.into_iter().fold(0.0, |best, ((delay_s, cpu_s), index)| {
            least_cpu_s[index] = least_cpu_s[index].min(cpu_s);
            self.rate(delay_s, least_cpu_s.iter().sum()).max(best)
        })
    }

    /// Normal, with half of the noise's variance.
    fn jitter(&mut self) -> f64 {
        let (radius, angle): (f64, f64) = self.random.random();
        self.noise * (-(1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).cos()
    }

    /// Half of the noise is the machine's speed, which lingers, and half is each figure's own.
    fn sample(&mut self, capacity: f64) -> Sample {
        self.log_slowness =
            SPEED_MEMORY * self.log_slowness + (1.0 - SPEED_MEMORY.powi(2)).sqrt() * self.jitter();
        let running_share = if std::mem::take(&mut self.has_paused) { 1.0 - PAUSED_SHARE } else { 1.0 };
        let capacity = running_share * capacity / (self.log_slowness + self.jitter()).exp();
        let waiting = self.offered_rows_per_s.map_or(f64::INFINITY, |offered| self.backlog + offered);
        let rows_per_s = waiting.min(capacity);
        self.backlog = if waiting.is_finite() { waiting - rows_per_s } else { 0.0 };
        let regions = self.layout.0.iter().enumerate().map(|(index, it)| self.contended(index, it.replicas));
        let mut profile = Profile { regions: regions.collect(), hand_off_s: self.job.hand_off_s };
        profile.hand_off_s *= (self.log_slowness + self.jitter()).exp();
        for operator in profile.regions.iter_mut().flat_map(|region| &mut region.operators) {
            let factor = (self.log_slowness + self.jitter()).exp();
            operator.busy_s *= factor;
            operator.cpu_s *= factor;
            operator.hot_share *= 1.0 + (1.0 - operator.hot_share) * self.jitter();
        }
        Sample { rows_per_s, profile: (rows_per_s > 0.0).then_some(profile), had_backlog: waiting > capacity }
    }

    pub fn run(&mut self, tuner: &mut impl Tuner, samples: usize) -> Run {
        let (mut run, best, mut capacity) = (Run::default(), self.best_capacity(), self.capacity());
        for sample in 1..=samples {
            match tuner.observe(self.sample(capacity)) {
                Some(Decision::Change { layout, reason, .. }) => {
                    assert_eq!(self.job.check(&layout), Ok(()));
                    assert_ne!(layout, self.layout);
                    run.changes.push((sample, layout.clone()));
                    run.reasons.push(reason);
                    (self.layout, self.has_paused) = (layout, true);
                    capacity = self.capacity();
                }
                Some(Decision::Note(note)) => run.notes.push(note),
                None => {}
            }
            run.shares.push(capacity / best);
        }
        run
    }
}
