//! Changes that did not help, and are not to be tried again for a while.

use crate::layout::{Layout, RegionLayout};

/// The first failure is barred only briefly, since noise may have been to blame.
const FIRST_BAR_SAMPLES: u64 = 20;
/// Each further failure is barred four times as long, up to this many times over.
const MOST_LENGTHENINGS: u32 = 4;

/// What a region may not be given. It covers many layouts, since plans from noisy costs seldom repeat exactly.
enum Barred {
    ReplicasFrom(usize),
    PipelinesFrom(usize),
    /// For a change that gave the region no more of either.
    Exactly(RegionLayout),
}

impl Barred {
    fn covers(&self, region: &RegionLayout) -> bool {
        match self {
            Self::ReplicasFrom(least) => region.replicas >= *least,
            Self::PipelinesFrom(least) => region.pipelines.len() >= *least,
            Self::Exactly(failed) => region == failed,
        }
    }
}

struct Bar {
    region: usize,
    barred: Barred,
    until_sample: u64,
}

#[derive(Default)]
pub(super) struct Blacklist {
    bars: Vec<Bar>,
    failures: u32,
}

impl Blacklist {
    /// Records that going from `good` to `failed` did not relieve `region`.
    pub fn bar(&mut self, region: usize, good: &Layout, failed: &Layout, now: u64) {
        let (good, failed) = (&good.0[region], &failed.0[region]);
        let barred = if failed.replicas > good.replicas {
            Barred::ReplicasFrom(failed.replicas - (failed.replicas - good.replicas) / 3)
        } else if failed.pipelines.len() > good.pipelines.len() {
            Barred::PipelinesFrom(good.pipelines.len() + 1)
        } else {
            Barred::Exactly(failed.clone())
        };
        self.bars.retain(|bar| now < bar.until_sample);
        self.bars.push(Bar {
            region,
            barred,
            until_sample: now + FIRST_BAR_SAMPLES * 4_u64.pow(self.failures),
        });
        self.failures = (self.failures + 1).min(MOST_LENGTHENINGS);
    }

    pub fn allows(&self, layout: &Layout, now: u64) -> bool {
        self.bars.iter().all(|bar| now >= bar.until_sample || !bar.barred.covers(&layout.0[bar.region]))
    }

    /// For when the costs have shifted. Some wariness stays, in case the shift was only noise.
    pub fn clear(&mut self) {
        self.bars.clear();
        self.failures /= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_cut_that_failed_bars_only_that_cut() {
        let layout = |text: &str| text.parse::<Layout>().unwrap();
        let mut blacklist = Blacklist::default();
        blacklist.bar(1, &layout("1x1,2x1+2"), &layout("1x1,2x2+1"), 0);
        assert!(!blacklist.allows(&layout("1x1,2x2+1"), 1));
        assert!(!blacklist.allows(&layout("2x1,2x2+1"), 1));
        assert!(blacklist.allows(&layout("1x1,3x1+2"), 1));
        assert!(blacklist.allows(&layout("1x1,2x1+1+1"), 1));
        assert!(blacklist.allows(&layout("1x1,2x2+1"), FIRST_BAR_SAMPLES));
    }
}
