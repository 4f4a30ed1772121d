//! A region at work: its pipelines and replicas, and how they are changed while the job runs.
//!
//! A region changes alone. It stops taking flows, finishes those that it has, and regroups its operators.
//! Key groups move between replicas by pointer, so the pause does not grow with the state.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_tuning::{RegionLayout, Vertex};

use super::chain::{Chain, Link, guarded};
use super::stage::{Stage, StageTask};
use crate::error::Result;
use crate::flow::StreamBatch;
use crate::graph::Node;
use crate::keys::groups_of_replica;
use crate::operator::Context;
use crate::state::KeyGroupSnapshot;

/// What a region is made of, whatever its layout.
pub(super) struct Makeup {
    pub nodes: Vec<Node>,
    pub vertices: Vec<Vertex>,
    pub context: Context,
}

impl Makeup {
    fn link(&self, operator: usize, saved: Vec<KeyGroupSnapshot>) -> Result<Link> {
        let Node { identity, factory, .. } = &self.nodes[operator];
        let context = Context { identity: identity.clone(), ..self.context.clone() };
        let made = guarded(&identity.name, || factory.create(&context, saved))?;
        Ok(Link::new(identity.clone(), made, self.vertices[operator].key.clone()))
    }

    /// `replicas` holds the replicas of each operator.
    fn stages(&self, replicas: Vec<Vec<Link>>, layout: &RegionLayout, until: u64) -> Vec<Stage> {
        let mut replicas: Vec<_> = replicas.into_iter().map(Vec::into_iter).collect();
        let stage = |span: std::ops::Range<usize>| {
            let vertices = &self.vertices[span.clone()];
            let key = vertices
                .iter()
                .enumerate()
                .find_map(|(place, vertex)| Vertex::trace(vertices[..place].iter(), vertex.key.as_ref()?));
            let chain = |_| Chain(replicas[span.clone()].iter_mut().filter_map(Iterator::next).collect());
            Stage::new((0..layout.replicas).map(chain).collect(), key, until)
        };
        layout.spans().map(stage).collect()
    }
}

/// A drained region's operators, on their way to a new layout.
pub(super) struct Regrouping {
    makeup: Arc<Makeup>,
    stages: Vec<Stage>,
    layout: RegionLayout,
}

impl Regrouping {
    pub fn run(self) -> Result<Vec<Stage>> {
        let until = self.stages[0].until;
        let mut replicas: Vec<Vec<Link>> = self.stages.into_iter().flat_map(Stage::into_operators).collect();
        for (operator, links) in replicas.iter_mut().enumerate() {
            let (before, after) = (links.len(), self.layout.replicas);
            while links.len() < after {
                links.push(self.makeup.link(operator, Vec::new())?);
            }
            for (from, to) in (0..before)
                .flat_map(|from| (0..after).map(move |to| (from, to)))
                .filter(|(from, to)| from != to)
            {
                let (had, gets) = (groups_of_replica(from, before), groups_of_replica(to, after));
                let moved = had.start.max(gets.start)..had.end.min(gets.end);
                if !moved.is_empty()
                    && let Some(state) = links[from].operator.hand_over(moved)?
                {
                    links[to].operator.adopt(state);
                }
            }
            links.truncate(after);
        }
        Ok(self.makeup.stages(replicas, &self.layout, until))
    }
}

enum Change {
    /// The last change, if there was one, paused the output for this long.
    Done(Duration),
    Draining(RegionLayout),
    Regrouping,
    /// The first flow since the change is not out yet.
    Refilling,
}

pub(super) struct Region {
    makeup: Arc<Makeup>,
    layout: RegionLayout,
    pub inbox: VecDeque<StreamBatch>,
    /// Empty while it is being regrouped.
    pub stages: Vec<Stage>,
    /// The queue before each stage but the first.
    between: Vec<VecDeque<StreamBatch>>,
    /// The regions that read this one, each with the port that it reads on.
    pub outputs: Vec<(usize, usize)>,
    change: Change,
    /// Kept up only during a change.
    last_output_at: Instant,
}

impl Region {
    /// `saved` holds the saved state of every operator of the job.
    pub fn new(
        makeup: Makeup,
        layout: RegionLayout,
        saved: &mut [Vec<KeyGroupSnapshot>],
        position: u64,
    ) -> Result<Self> {
        let mut replicas = Vec::new();
        for (operator, node) in makeup.nodes.iter().enumerate() {
            let links = (0..layout.replicas).map(|replica| {
                let groups = groups_of_replica(replica, layout.replicas);
                makeup.link(
                    operator,
                    saved[node.identity.index].extract_if(.., |part| groups.contains(&part.group)).collect(),
                )
            });
            replicas.push(links.collect::<Result<_>>()?);
        }
        Ok(Self {
            stages: makeup.stages(replicas, &layout, position),
            between: vec![VecDeque::new(); layout.pipelines.len() - 1],
            makeup: Arc::new(makeup),
            layout,
            inbox: VecDeque::new(),
            outputs: Vec::new(),
            change: Change::Done(Duration::ZERO),
            last_output_at: Instant::now(),
        })
    }

    /// Whether nothing but the inbox holds a flow.
    pub fn is_drained(&self) -> bool {
        !self.stages.is_empty()
            && self.stages.iter().all(Stage::is_drained)
            && self.between.iter().all(VecDeque::is_empty)
    }

    /// Moves finished flows on to the next stage, up to `queue_len` of them.
    pub fn pass_within(&mut self, queue_len: usize) {
        for (stage, queue) in self.stages.iter_mut().zip(&mut self.between) {
            queue.extend(
                std::iter::from_fn(|| stage.pop_output()).take(queue_len.saturating_sub(queue.len())),
            );
        }
    }

    pub fn pop_output(&mut self) -> Option<StreamBatch> {
        let flow = self.stages.last_mut()?.pop_output()?;
        match self.change {
            Change::Draining(_) => self.last_output_at = Instant::now(),
            Change::Refilling => self.change = Change::Done(self.last_output_at.elapsed()),
            Change::Done(_) | Change::Regrouping => {}
        }
        Some(flow)
    }

    /// Work, and its stage. It is either for one of several replicas, or such as only one core can do.
    pub fn next_task(&mut self, for_replicas: bool) -> Option<(usize, StageTask)> {
        let is_draining = matches!(self.change, Change::Draining(_));
        self.stages.iter_mut().enumerate().rev().find_map(|(index, stage)| {
            let queue = match index.checked_sub(1) {
                Some(before) => &mut self.between[before],
                None if is_draining => &mut VecDeque::new(),
                None => &mut self.inbox,
            };
            let task = match (stage.is_replicated(), for_replicas) {
                (true, false) => stage.next_merge(),
                (false, true) => None,
                _ => stage.next_lane(queue),
            };
            Some((index, task?))
        })
    }

    /// The last change must be over.
    pub fn change_to(&mut self, layout: &RegionLayout) {
        self.change = if *layout == self.layout {
            Change::Done(Duration::ZERO)
        } else {
            Change::Draining(layout.clone())
        };
        self.last_output_at = Instant::now();
    }

    pub fn next_regrouping(&mut self) -> Option<Regrouping> {
        let Change::Draining(layout) = &self.change else { return None };
        self.layout = self.is_drained().then(|| layout.clone())?;
        self.change = Change::Regrouping;
        Some(Regrouping {
            makeup: self.makeup.clone(),
            stages: std::mem::take(&mut self.stages),
            layout: self.layout.clone(),
        })
    }

    pub fn finish_regrouping(&mut self, stages: Vec<Stage>) {
        self.between = vec![VecDeque::new(); stages.len() - 1];
        self.stages = stages;
        self.change = if self.inbox.is_empty() {
            Change::Done(self.last_output_at.elapsed())
        } else {
            Change::Refilling
        };
    }

    /// How long the last change paused the output, once it is over.
    pub fn pause(&self) -> Option<Duration> {
        if let Change::Done(pause) = self.change { Some(pause) } else { None }
    }
}
