//! Multi-level elasticity, after Marangozova-Martin, De Palma and El Rheddane (TPDS 2019): threads live in
//! processes and processes on nodes, and the cheap level is filled first.
//!
//! Unlike their rule, it counts what the sources are offered, sizes every vertex in one step, and rescales
//! once, when the slots are there.

mod curve;
mod decision;
mod fleet;
mod learning;
mod load_map;
mod observation;
mod peaks;
mod policy;
mod settings;
mod shape;
mod sizing;
mod trend;
mod watch;
mod wording;

use std::time::Duration;

pub use self::decision::{Action, Decision};
use self::learning::Learning;
pub use self::load_map::{LoadEntry, LoadMap, VertexCapacity};
pub use self::observation::{Node, Observation, Process, Rows, Vertex};
use self::policy::Policy;
pub use self::settings::{Limits, Settings};
pub use self::shape::{Shape, ShapeResult};
use self::watch::{Gap, Watch};

pub struct Autoscaler {
    watch: Watch,
    learning: Learning,
    policy: Policy,
}

impl Autoscaler {
    /// `map` is what an earlier run or a ramp learned, or `LoadMap::default()`.
    pub fn new(settings: Settings, map: LoadMap) -> Self {
        Self {
            watch: Watch::default(),
            learning: Learning::new(map),
            policy: Policy::new(settings.made_sound()),
        }
    }

    /// Call it at a steady pace, with the time since any fixed moment. If the cluster cannot be reached, skip the
    /// call. It remembers what it has asked for, and does not ask again until that shows or `give_up` has passed,
    /// so actions may be carried out in the background, or not at all in a dry run.
    pub fn observe(&mut self, now: Duration, observation: &Observation) -> Vec<Decision> {
        let now_s = now.as_secs_f64();
        self.policy.fleet.update(now_s, observation, &self.policy.settings);
        match self.watch.take(now_s, &observation.vertices, &self.policy.settings) {
            Ok(measures) => {
                let job = self.learning.learn(&self.watch.vertices, measures, &self.policy.settings.limits);
                self.policy.decide(now_s, self.watch.since_s, &job, observation)
            }
            Err(Gap::Wait) => Vec::new(),
            Err(Gap::Missing(what)) => self.policy.miss(what),
        }
    }

    /// Tells that an action could not be carried out. It makes do with what there is, and tries again later.
    pub fn failed(&mut self, now: Duration, action: &Action) {
        self.policy.failed(now.as_secs_f64(), action);
    }

    /// What it has learned so far.
    pub fn load_map(&self) -> &LoadMap {
        &self.learning.map
    }
}
