//! The search of `auto`: late-acceptance hill climbing (Burke and Bykov, EJOR 2017), from several starts.
//!
//! A change is kept if it is no worse than the placement of some steps ago. That needs no temperature,
//! so delays within a rack and across an ocean can be in one problem. Beside the paper's moves it has
//! those that a full node or a distant site needs: swaps, and moving a whole stretch of the job.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::draft::Draft;
use super::objective::Objective;
use super::penalty::Penalties;
use super::{TOLERANCE, TimeLeft};

/// The effort, in operators and streams measured, for each pair of an operator and a node; and its limits.
/// It is counted and not timed, so that one problem has one answer.
const WORK_PER_CHOICE: usize = 25_000;
const MIN_WORK: usize = 10_000_000;
const MAX_WORK: usize = 1_000_000_000;
/// A climb settles in about this many steps for each operator and each step of its memory.
const STEPS_TO_SETTLE: usize = 30;
/// What the mean path counts for beside the longest, in turn.
const GUIDES: [f64; 3] = [0.3, 1.0, 0.03];

pub(super) fn search(
    objective: &Objective,
    penalties: &Penalties,
    start: Vec<usize>,
    time_left: TimeLeft,
) -> Vec<usize> {
    let problem = objective.problem;
    let movable: Vec<usize> = objective
        .order
        .iter()
        .copied()
        .filter(|&operator| objective.candidates[operator].len() > 1)
        .collect();
    if movable.is_empty() {
        return start;
    }
    let work = (WORK_PER_CHOICE * movable.len() * problem.nodes.len()).clamp(MIN_WORK, MAX_WORK);
    let steps = work / (start.len() + problem.streams.len());
    let climbs = (steps / (STEPS_TO_SETTLE * movable.len() * 40)).clamp(3, 24);
    let mut walker = Walker {
        best: (objective.of(&start), start.clone()),
        draft: Draft::new(objective, start.clone()),
        random: Xoshiro256PlusPlus::seed_from_u64(0),
        penalties,
        movable,
        neighbours: problem.neighbours(),
    };
    for climb in 0..climbs {
        // The last third goes on from the best so far. The others start afresh, around any node.
        let polishes = climb >= climbs * 2 / 3;
        walker.draft = Draft::new(objective, if polishes { walker.best.1.clone() } else { start.clone() });
        if climb > 0 && !polishes {
            let (all, anchor) = (walker.movable.clone(), walker.any_node());
            walker.regrow(&all, anchor);
            if objective.allows(&walker.draft.nodes) { walker.draft.keep() } else { walker.draft.take_back() }
        }
        walker.climb(steps / climbs, GUIDES[climb % GUIDES.len()], time_left);
    }
    walker.best.1
}

struct Walker<'a> {
    draft: Draft<'a>,
    penalties: &'a Penalties<'a>,
    /// Each after those that feed it.
    movable: Vec<usize>,
    neighbours: Vec<Vec<usize>>,
    random: Xoshiro256PlusPlus,
    best: (f64, Vec<usize>),
}

impl Walker<'_> {
    fn climb(&mut self, steps: usize, guide: f64, time_left: TimeLeft) {
        let objective = self.draft.objective;
        let high = objective.ranges.high;
        let per_total_ms =
            guide * objective.prices.per_ms * high.response_ms / high.total_ms.max(f64::MIN_POSITIVE);
        let measures = objective.measure(&self.draft.nodes);
        let mut current = objective.value(&measures) + per_total_ms * measures.total_ms;
        let memory = (steps / (STEPS_TO_SETTLE * self.movable.len())).max(1);
        let mut history = vec![current; memory];
        for step in (0..steps).take_while(|step| step % 256 != 0 || time_left() > 0.0) {
            self.change();
            let before = &mut history[step % memory];
            if self.draft.is_worth_measuring() {
                let measures = objective.measure(&self.draft.nodes);
                let value = objective.value(&measures);
                if value < self.best.0 - TOLERANCE {
                    self.best = (value, self.draft.nodes.clone());
                }
                let guided = value + per_total_ms * measures.total_ms;
                if guided <= current || guided < *before {
                    current = guided;
                    self.draft.keep();
                }
            }
            self.draft.take_back();
            *before = current.min(*before);
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.random_range(0..count)
    }

    /// Below `count`, with each order of magnitude as likely as any other.
    fn mostly_small(&mut self, count: usize) -> usize {
        let bits = self.below(count.ilog2() as usize + 2);
        self.below(count.min(1 << bits))
    }

    fn any_node(&mut self) -> usize {
        self.below(self.draft.free.len())
    }

    /// Any node, or more often one near the operator or near one that it talks to.
    fn node_for(&mut self, operator: usize) -> usize {
        let near = match (self.below(8), self.neighbours[operator].len()) {
            (0, _) => return self.any_node(),
            (1 | 2, _) | (_, 0) => operator,
            (_, count) => {
                let pick = self.below(count);
                self.neighbours[operator][pick]
            }
        };
        let (node, rank) = (self.draft.nodes[near], self.mostly_small(self.draft.free.len() + 1));
        rank.checked_sub(1).map_or(node, |rank| self.penalties.nearest(node)[rank])
    }

    fn change(&mut self) {
        let first = self.below(self.movable.len());
        let (operator, last) = (self.movable[first], first + self.mostly_small(self.movable.len() - first));
        let (from, to) = (self.draft.nodes[operator], self.node_for(operator));
        match self.below(10) {
            0..=3 => self.displace(operator, to),
            4 | 5 => self.exchange(from, to),
            6 => {
                let other = self.below(self.movable.len());
                self.swap(self.movable[other], operator);
            }
            7 if self.random.random() => {
                (first..last).for_each(|place| self.swap(self.movable[place], self.movable[place + 1]))
            }
            7 => (0..(last - first).div_ceil(2))
                .for_each(|step| self.swap(self.movable[first + step], self.movable[last - step])),
            8 => {
                let stretch = self.movable[first..=last].to_vec();
                self.regrow(&stretch, to);
            }
            _ => {
                let rank = self.mostly_small(self.draft.free.len());
                let reach = self.penalties.between(from, self.penalties.nearest(from)[rank]);
                let is_near = |other: &usize| self.penalties.between(from, self.draft.nodes[*other]) <= reach;
                let near: Vec<usize> = self.movable.iter().copied().filter(is_near).collect();
                self.regrow(&near, to);
            }
        }
    }

    fn swap(&mut self, a: usize, b: usize) {
        let (node_a, node_b) = (self.draft.nodes[a], self.draft.nodes[b]);
        self.draft.send(a, node_b);
        self.draft.send(b, node_a);
    }

    /// Moves an operator. If the node is full, one that is there takes its place or goes next door.
    fn displace(&mut self, operator: usize, to: usize) {
        let from = self.draft.nodes[operator];
        self.draft.send(operator, to);
        if self.draft.free[to] >= 0 {
            return;
        }
        let start = self.below(self.movable.len());
        let mut others = self.movable[start..].iter().chain(&self.movable[..start]);
        match others.find(|&&other| other != operator && self.draft.nodes[other] == to) {
            Some(&other) if self.random.random() => self.draft.send(other, from),
            Some(&other) => self.regrow(&[other], to),
            None => {}
        }
    }

    fn exchange(&mut self, a: usize, b: usize) {
        for &operator in &self.movable {
            match self.draft.nodes[operator] {
                node if node == a => self.draft.send(operator, b),
                node if node == b => self.draft.send(operator, a),
                _ => {}
            }
        }
    }

    /// Takes the operators off their nodes, and fills the nodes nearest `anchor` with them.
    fn regrow(&mut self, operators: &[usize], anchor: usize) {
        let (objective, draft) = (self.draft.objective, &mut self.draft);
        operators.iter().for_each(|&operator| draft.free[draft.nodes[operator]] += objective.slots(operator));
        let mut nearest = self.penalties.nearest(anchor);
        for &operator in operators {
            let slots = objective.slots(operator);
            while nearest.first().is_some_and(|&node| draft.free[node] <= 0) {
                nearest = &nearest[1..];
            }
            let found =
                nearest.iter().find(|&&node| draft.free[node] >= slots && objective.may_run(operator, node));
            draft.free[draft.nodes[operator]] -= slots;
            draft.send(operator, found.copied().unwrap_or(draft.nodes[operator]));
        }
    }
}
