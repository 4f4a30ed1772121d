//! What is to be placed, and where it may go. Nodes and operators are known by their indexes.

use std::collections::VecDeque;

use super::network::Network;
use super::objective::{Measures, Objective};
use crate::performance::Model;

/// They sum to one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Weights {
    pub response: f64,
    pub availability: f64,
    pub network: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: String,
    pub slots: u32,
    pub speed: f64,
    /// Above zero.
    pub availability: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Operator {
    pub name: String,
    pub slots: u32,
    /// For one row, on a node of speed one.
    pub time_ms: f64,
    /// Rising. A pinned operator has one.
    pub eligible: Vec<usize>,
    /// Where it runs now.
    pub current: Option<usize>,
    pub state_mb: f64,
    pub scaling: Option<Scaling>,
}

/// How far an operator may be replicated, and what that gains.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scaling {
    pub max_replicas: usize,
    pub model: Model,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stream {
    pub from: usize,
    pub to: usize,
    /// Rows in a second.
    pub rate: f64,
}

/// What a move costs: the job pauses for a restart and for the state that travels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Moving {
    pub restart_s: f64,
    pub mb_per_s: f64,
    /// How long the new placement is expected to hold.
    pub horizon_s: f64,
}

impl Default for Moving {
    fn default() -> Self {
        Self { restart_s: 10.0, mb_per_s: 10.0, horizon_s: 3600.0 }
    }
}

#[derive(Debug, Clone)]
pub struct Problem {
    pub weights: Weights,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub operators: Vec<Operator>,
    pub streams: Vec<Stream>,
    pub moving: Moving,
}

impl Problem {
    /// The operators breadth first, each after all that feed it; or the streams of a cycle.
    pub fn order(&self) -> Result<Vec<usize>, Vec<usize>> {
        let mut waits_for = vec![0_usize; self.operators.len()];
        let mut feeds = vec![Vec::new(); self.operators.len()];
        for stream in &self.streams {
            waits_for[stream.to] += 1;
            feeds[stream.from].push(stream.to);
        }
        let mut ready: VecDeque<usize> =
            (0..waits_for.len()).filter(|&index| waits_for[index] == 0).collect();
        let mut order = Vec::new();
        while let Some(next) = ready.pop_front() {
            order.push(next);
            for &to in &feeds[next] {
                waits_for[to] -= 1;
                ready.extend((waits_for[to] == 0).then_some(to));
            }
        }
        let Some(mut at) = waits_for.iter().position(|&count| count > 0) else { return Ok(order) };
        // Each operator that is left is fed by another, so walking upstream must come round.
        let mut walked: Vec<usize> = Vec::new();
        loop {
            if let Some(start) = walked.iter().position(|&index| self.streams[index].to == at) {
                return Err(walked[start..].iter().rev().copied().collect());
            }
            let upstream =
                self.streams.iter().position(|stream| stream.to == at && waits_for[stream.from] > 0);
            let Some(index) = upstream else { return Err(walked) };
            walked.push(index);
            at = self.streams[index].from;
        }
    }

    /// What the model predicts with each operator on its entry of `nodes`.
    pub fn measures(&self, nodes: &[usize]) -> Measures {
        Objective::new(self).measure_with_restart(nodes)
    }

    /// For each operator, those at the other ends of its streams.
    pub(super) fn neighbours(&self) -> Vec<Vec<usize>> {
        let mut neighbours = vec![Vec::new(); self.operators.len()];
        for stream in &self.streams {
            neighbours[stream.from].push(stream.to);
            neighbours[stream.to].push(stream.from);
        }
        neighbours
    }
}

impl Operator {
    pub fn pin(&self) -> Option<usize> {
        if let [only] = self.eligible[..] { Some(only) } else { None }
    }

    pub fn leaves_for(&self, node: usize) -> bool {
        self.current.is_some_and(|current| current != node)
    }
}
