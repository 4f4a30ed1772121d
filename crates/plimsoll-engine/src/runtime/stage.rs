//! A pipeline and its replicas. Flows may be worked on side by side, but they leave in the order they came.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::chain::{Chain, Link};
use super::merge::{Answers, Heads, Merged};
use super::shuffle::Split;
use crate::flow::StreamBatch;
use crate::tuning::Spent;

/// How much of its past a stage's cost remembers at each flow.
const COST_MEMORY: f64 = 0.8;
/// A flow may wait this many times as long as it may work. With only a row or two in each, handing flows on
/// would take more of the cores than the rows do.
const WAITS_PER_WORK: u32 = 4;

/// Keyed replicas may be this many flows apart.
const KEYED_SLOTS: usize = 6;
/// A merge waits while this many of its flows do.
const MAX_OUTPUTS: usize = 2;

pub(super) enum StageTask {
    Lane(LaneTask),
    Merge { number: u64, heads: Heads },
}

/// Work for one replica. `number` is the flow's place in the stage's order.
pub(super) struct LaneTask {
    pub lane: usize,
    pub number: u64,
    pub chain: Chain,
    pub input: Input,
    /// The share of a core that it is expected to use.
    pub cores: f64,
}

pub(super) enum Input {
    Whole(Box<StreamBatch>),
    Share(Arc<Split>),
    /// The chain has more to give for an earlier flow.
    More,
}

struct Lane {
    /// Absent while a worker runs it.
    chain: Option<Chain>,
    has_more: bool,
    /// The flow that it last worked on.
    number: u64,
    shares: VecDeque<(u64, Arc<Split>)>,
}

#[derive(Default)]
struct Slot {
    /// Positions that the flow advances by.
    span: u64,
    slowest: Duration,
    answers: Answers,
    outputs: VecDeque<StreamBatch>,
    /// No more outputs will come.
    is_complete: bool,
}

pub(super) struct Stage {
    /// Present when rows must go to the replica that owns their key.
    key_columns: Option<Vec<usize>>,
    lanes: Vec<Lane>,
    slots: VecDeque<Slot>,
    first_number: u64,
    pub until: u64,
    /// Recent work, and the positions that it covered.
    recent_seconds: f64,
    recent_span: f64,
    /// The busy and CPU seconds of recent tasks.
    recent_use: (f64, f64),
    /// The size of the widest rows that any of its operators has given lately.
    pub row_bytes: usize,
}

impl Stage {
    pub fn new(chains: Vec<Chain>, key_columns: Option<Vec<usize>>, until: u64) -> Self {
        let lane = |chain: Chain| Lane {
            has_more: chain.has_more(),
            chain: Some(chain),
            number: 0,
            shares: VecDeque::new(),
        };
        Self {
            key_columns: key_columns.filter(|_| chains.len() > 1),
            lanes: chains.into_iter().map(lane).collect(),
            slots: VecDeque::new(),
            first_number: 0,
            until,
            recent_seconds: 0.0,
            recent_span: 0.0,
            recent_use: (0.0, 0.0),
            row_bytes: 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.slots.is_empty() && self.lanes.iter().all(|lane| !lane.has_more)
    }

    pub fn is_replicated(&self) -> bool {
        self.lanes.len() > 1
    }

    /// How long one replica works for each position that a flow spans.
    pub fn seconds_per_position(&self) -> f64 {
        self.recent_seconds / self.recent_span.max(1.0)
    }

    /// A pipeline counts as a whole core unless it mostly waits.
    fn cores_per_task(&self) -> f64 {
        let (busy_s, cpu_s) = self.recent_use;
        if cpu_s < busy_s / 2.0 { cpu_s / busy_s } else { 1.0 }
    }

    /// The replicas of each operator. The stage must be drained.
    pub fn into_operators(self) -> Vec<Vec<Link>> {
        let mut operators: Vec<Vec<Link>> = Vec::new();
        for chain in self.lanes.into_iter().filter_map(|lane| lane.chain) {
            operators.resize_with(chain.0.len(), Vec::new);
            operators.iter_mut().zip(chain.0).for_each(|(replicas, link)| replicas.push(link));
        }
        operators
    }

    fn has_room(&self) -> bool {
        self.slots.len() < if self.key_columns.is_some() { KEYED_SLOTS } else { 2 * self.lanes.len() }
    }

    fn open_slot(&mut self, until: u64) -> u64 {
        self.slots.push_back(Slot { span: until.saturating_sub(self.until), ..Slot::default() });
        self.until = self.until.max(until);
        self.first_number + self.slots.len() as u64 - 1
    }

    fn slot(&mut self, number: u64) -> &mut Slot {
        &mut self.slots[(number - self.first_number) as usize]
    }

    pub fn next_merge(&mut self) -> Option<StageTask> {
        self.key_columns.as_ref()?;
        let slots = (self.first_number..).zip(&mut self.slots);
        slots
            .filter(|(_, slot)| slot.outputs.len() < MAX_OUTPUTS)
            .find_map(|(number, slot)| Some(StageTask::Merge { number, heads: slot.answers.take_heads()? }))
    }

    pub fn next_lane(&mut self, queue: &mut VecDeque<StreamBatch>) -> Option<StageTask> {
        let (lane, number, input) =
            if self.key_columns.is_some() { self.next_share(queue)? } else { self.next_whole(queue)? };
        self.lanes[lane].number = number;
        let (chain, cores) = (self.lanes[lane].chain.take()?, self.cores_per_task());
        Some(StageTask::Lane(LaneTask { lane, number, chain, input, cores }))
    }

    fn next_whole(&mut self, queue: &mut VecDeque<StreamBatch>) -> Option<(usize, u64, Input)> {
        // Among replicas the parts of an answer share a slot, so that no later flow comes between them.
        let goes_on = |lane: &Lane| self.is_replicated() && lane.has_more;
        let is_wanted =
            |lane: &Lane| self.slots[(lane.number - self.first_number) as usize].outputs.len() < MAX_OUTPUTS;
        let mut free = self.lanes.iter().enumerate().filter(|(_, lane)| lane.chain.is_some());
        if let Some((index, lane)) = free.clone().find(|(_, lane)| goes_on(lane) && is_wanted(lane)) {
            return Some((index, lane.number, Input::More));
        }
        let (lane, _) = free.find(|(_, lane)| !goes_on(lane)).filter(|_| self.has_room())?;
        if self.lanes[lane].has_more {
            return Some((lane, self.open_slot(self.until), Input::More));
        }
        let flow = queue.pop_front()?;
        Some((lane, self.open_slot(flow.until), Input::Whole(Box::new(flow))))
    }

    fn next_share(&mut self, queue: &mut VecDeque<StreamBatch>) -> Option<(usize, u64, Input)> {
        if let Some(flow) = queue.pop_front_if(|_| self.has_room()) {
            let number = self.open_slot(flow.until);
            self.slot(number).answers = Answers::new(self.lanes.len());
            let split = Arc::new(Split::new(flow, self.key_columns.clone()?, self.lanes.len()));
            self.lanes.iter_mut().for_each(|lane| lane.shares.push_back((number, split.clone())));
        }
        let next_number = |index: usize, lane: &Lane| {
            if !lane.has_more {
                return lane.shares.front().map(|&(number, _)| number);
            }
            let answers = &self.slots[(lane.number - self.first_number) as usize].answers;
            answers.has_room_for(index).then_some(lane.number)
        };
        // The replica that is furthest behind holds up the merge.
        let free = self.lanes.iter().enumerate().filter(|(_, lane)| lane.chain.is_some());
        let (number, index) =
            free.filter_map(|(index, lane)| Some((next_number(index, lane)?, index))).min()?;
        let lane = &mut self.lanes[index];
        Some((
            index,
            number,
            if lane.has_more { Input::More } else { Input::Share(lane.shares.pop_front()?.1) },
        ))
    }

    /// Takes back a replica.
    pub fn finish(
        &mut self,
        lane: usize,
        number: u64,
        chain: Chain,
        answer: Option<StreamBatch>,
        spent: Spent,
    ) {
        let remembered = |old: f64, new: Duration| old * COST_MEMORY + new.as_secs_f64();
        self.recent_use =
            (remembered(self.recent_use.0, spent.busy), remembered(self.recent_use.1, spent.cpu));
        let remembered_bytes = (self.row_bytes as f64 * COST_MEMORY) as usize;
        self.row_bytes = chain.0.iter().map(|link| link.row_bytes).fold(remembered_bytes, usize::max);
        let (has_more, is_keyed, is_replicated) =
            (chain.has_more(), self.key_columns.is_some(), self.is_replicated());
        (self.lanes[lane].has_more, self.lanes[lane].chain) = (has_more, Some(chain));
        let slot = self.slot(number);
        slot.slowest = slot.slowest.max(spent.cpu + spent.busy.saturating_sub(spent.cpu) / WAITS_PER_WORK);
        if is_keyed {
            slot.answers.receive(lane, answer, !has_more);
        } else {
            slot.outputs.extend(answer);
            slot.is_complete = !(has_more && is_replicated);
        }
    }

    pub fn finish_merge(&mut self, number: u64, merged: Merged) {
        let slot = self.slot(number);
        let (flow, is_last) = slot.answers.finish(merged);
        slot.is_complete = is_last;
        slot.outputs.extend(flow);
    }

    pub fn pop_output(&mut self) -> Option<StreamBatch> {
        loop {
            let flow = self.slots.front_mut()?.outputs.pop_front();
            let Some(slot) = self.slots.pop_front_if(|slot| slot.is_complete && slot.outputs.is_empty())
            else {
                return flow;
            };
            self.first_number += 1;
            // Saving state takes as long however small the flows are.
            if slot.span > 0 && flow.as_ref().is_some_and(|flow| flow.barrier.is_none()) {
                self.recent_seconds = self.recent_seconds * COST_MEMORY + slot.slowest.as_secs_f64();
                self.recent_span = self.recent_span * COST_MEMORY + slot.span as f64;
            }
            if flow.is_some() {
                return flow;
            }
        }
    }
}
