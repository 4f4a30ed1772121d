//! What a job's parts have done, and the costs that follow from it.

use std::time::Duration;

use plimsoll_tuning::{Layout, OperatorCost, Profile};

use super::shape::{INTAKE_REGIONS, Shape};
use super::stopwatch::Spent;
use crate::keys::KEY_GROUPS;

/// Skew is not ruled out by fewer sampled keys than this.
const MIN_KEYS_FOR_SKEW: u64 = 30;

#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    pub spent: Spent,
    pub rows_in: u64,
    pub rows_out: u64,
    /// For a keyed operator, the rows that each key group is estimated to have had, and the keys sampled.
    pub groups: Vec<f64>,
    pub keys_sampled: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.spent += other.spent;
        self.rows_in += other.rows_in;
        self.rows_out += other.rows_out;
        self.keys_sampled += other.keys_sampled;
        self.groups.resize(self.groups.len().max(other.groups.len()), 0.0);
        self.groups.iter_mut().zip(&other.groups).for_each(|(rows, more)| *rows += more);
    }

    /// The share of the fullest key group, beyond what chance gives one. A few keys can show skew, but
    /// cannot rule out what was `known`.
    fn hot_share(&self, known: f64) -> f64 {
        let (fullest, all) =
            (self.groups.iter().copied().fold(0.0, f64::max), self.groups.iter().sum::<f64>());
        let by_chance = 2.0 / KEY_GROUPS as f64 + 3.0 / self.keys_sampled as f64;
        let seen = match fullest / all {
            _ if by_chance >= 1.0 => 0.0,
            // Chance gives no group most of even a few keys.
            share if share > 0.5 => share,
            share => (share - by_chance) / (1.0 - by_chance),
        };
        seen.max(if self.keys_sampled < MIN_KEYS_FOR_SKEW { known } else { 0.0 })
    }

    fn price(&self, cost: &mut OperatorCost) {
        let rows = self.rows_in.max(1) as f64;
        (cost.busy_s, cost.cpu_s) =
            (self.spent.busy.as_secs_f64() / rows, self.spent.cpu.as_secs_f64() / rows);
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Tallies {
    /// Reading, decoding and the watermark.
    pub intake: [Tally; INTAKE_REGIONS],
    pub operators: Vec<Tally>,
    /// For each of the graph's regions, the time spent on splitting and merging.
    pub shuffles: Vec<Duration>,
    /// The time between tasks, and the rows that entered pipelines.
    pub scheduling: Duration,
    pub rows_handed: u64,
    /// Positions that have passed through the whole job.
    pub positions: u64,
    /// Some partition had nothing to give.
    pub ran_dry: bool,
}

impl Tallies {
    pub fn new(operators: usize, regions: usize) -> Self {
        Self {
            operators: vec![Tally::default(); operators],
            shuffles: vec![Duration::ZERO; regions],
            ..Self::default()
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.operators.len(), self.shuffles.len()))
    }

    pub fn add(&mut self, other: &Self) {
        let mine = self.intake.iter_mut().chain(&mut self.operators);
        mine.zip(other.intake.iter().chain(&other.operators)).for_each(|(mine, other)| mine.add(other));
        self.shuffles.iter_mut().zip(&other.shuffles).for_each(|(mine, other)| *mine += *other);
        self.scheduling += other.scheduling;
        self.rows_handed += other.rows_handed;
        self.positions += other.positions;
    }

    /// The measured costs, if any rows came. What was not measured stays as in `known`.
    pub fn profile(&self, shape: &Shape, layout: &Layout, known: &Profile) -> Option<Profile> {
        let (mut profile, positions) =
            (known.clone(), Some(self.positions as f64).filter(|&positions| positions > 0.0)?);
        // A row is handed on once by each side, and twice before it reaches the graph.
        profile.hand_off_s =
            self.scheduling.as_secs_f64() / (2.0 * (self.rows_handed as f64 + 2.0 * positions));
        // Reading runs ahead in large steps, so a slow job may have had none.
        for (region, tally) in
            profile.regions.iter_mut().zip(&self.intake).filter(|(_, tally)| tally.rows_in > 0)
        {
            tally.price(&mut region.operators[0]);
        }
        let regions = profile.regions.iter_mut().zip(&layout.0).skip(INTAKE_REGIONS);
        for ((region, laid_out), (members, shuffle)) in regions.zip(shape.members.iter().zip(&self.shuffles))
        {
            for (cost, tally) in
                region.operators.iter_mut().zip(members.iter().map(|&index| &self.operators[index]))
            {
                tally.price(cost);
                (cost.rows_in, cost.rows_out) =
                    (tally.rows_in.max(1) as f64 / positions, tally.rows_out as f64 / positions);
                cost.hot_share = tally.hot_share(cost.hot_share);
            }
            if laid_out.replicas > 1 && !shuffle.is_zero() {
                let rows = region.operators[0].rows_in * positions;
                region.replication_s = shuffle.as_secs_f64() / rows / (laid_out.replicas as f64).log2();
            }
        }
        Some(profile)
    }
}
