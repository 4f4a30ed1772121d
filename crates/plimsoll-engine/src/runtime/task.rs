//! The pieces of work that workers do, outside the scheduler's lock.

use std::sync::Arc;
use std::time::Duration;

use super::chain::{Chain, guarded};
use super::merge::{Heads, Merged};
use super::region::Regrouping;
use super::stage::{Input, LaneTask, Stage};
use crate::control::Control;
use crate::error::Result;
use crate::flow::StreamBatch;
use crate::graph::Table;
use crate::intake::{News, Prepared, ReadTask, Sequencer, Turn, prepare};
use crate::source::{Chunk, Reading};
use crate::tuning::{Spent, Stopwatch};

/// A region, and a stage in it.
type StageAt = (usize, usize);

pub(super) enum Task {
    Read(ReadTask),
    Decode { table: Arc<Table>, gap: (usize, u64), chunk: Box<dyn Chunk>, read_ms: i64 },
    Turn { sequencer: Box<Sequencer>, news: News, max_rows: usize, reports: bool },
    Lane { at: StageAt, task: LaneTask },
    Merge { at: StageAt, number: u64, heads: Heads },
    Regroup { region: usize, regrouping: Regrouping },
}

pub(super) enum Done {
    Read(ReadTask, Reading),
    Decode { gap: (usize, u64), prepared: Prepared },
    Turn { sequencer: Box<Sequencer>, turn: Turn, reported: bool },
    Lane { at: StageAt, lane: usize, number: u64, chain: Chain, answer: Option<StreamBatch>, split: Duration },
    Merge { at: StageAt, number: u64, merged: Merged },
    Regroup { region: usize, stages: Vec<Stage> },
}

impl Task {
    /// The share of a core that it is expected to use while it runs.
    pub fn cores(&self) -> f64 {
        if let Self::Lane { task, .. } = self { task.cores } else { 1.0 }
    }

    pub fn run(self, control: &Control, watch: &mut Stopwatch) -> Result<(Done, Spent)> {
        watch.take_total();
        let done = self.perform(control, watch)?;
        watch.lap();
        Ok((done, watch.take_total()))
    }

    fn perform(self, control: &Control, watch: &mut Stopwatch) -> Result<Done> {
        match self {
            Self::Read(mut task) => guarded("read", || task.read()).map(|reading| Done::Read(task, reading)),
            Self::Decode { table, gap, chunk, read_ms } => {
                guarded("decode", || Ok(Done::Decode { gap, prepared: prepare(&table, chunk, read_ms)? }))
            }
            Self::Turn { mut sequencer, news, max_rows, reports } => {
                let turn = guarded("watermark", || sequencer.turn(news, max_rows))?;
                if reports {
                    control.update(|status| sequencer.report(status));
                }
                Ok(Done::Turn { sequencer, turn, reported: reports })
            }
            Self::Lane { at, task: LaneTask { lane, number, mut chain, input, .. } } => {
                let (flow, split) = match input {
                    Input::Whole(flow) => (Some(*flow), Duration::ZERO),
                    Input::Share(split) => (Some(guarded("shuffle", || split.share(lane))?), watch.lap().cpu),
                    Input::More => (None, Duration::ZERO),
                };
                let answer = chain.run(flow, watch)?;
                Ok(Done::Lane { at, lane, number, chain, answer, split })
            }
            Self::Merge { at, number, heads } => {
                Ok(Done::Merge { at, number, merged: guarded("merge", || heads.merge())? })
            }
            Self::Regroup { region, regrouping } => {
                Ok(Done::Regroup { region, stages: guarded("regroup", || regrouping.run())? })
            }
        }
    }
}
