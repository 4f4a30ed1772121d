//! The first feasible placement, which is the greedy method's; or the constraint that rules all out.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use super::TimeLeft;
use super::objective::Objective;

/// A search for any placement gets this many steps, however short the time.
const STEPS_GRANTED: u64 = 200_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Infeasible {
    /// The operator to look at first.
    pub operator: usize,
    pub reason: String,
}

fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(6);
    let shown: Vec<_> = names.take(6).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// Finds the faults that can be named without a search.
pub(super) fn check(objective: &Objective) -> Result<(), Infeasible> {
    let (problem, capacities) = (objective.problem, objective.capacities());
    let node_names = |nodes: &[usize]| listed(nodes.iter().map(|&node| &problem.nodes[node].name));
    for (operator, nodes) in objective.candidates.iter().enumerate() {
        let (name, slots) = (&problem.operators[operator].name, objective.slots(operator));
        let reason = match nodes.iter().map(|&node| capacities[node]).max() {
            None => format!("operator `{name}` has no eligible node"),
            Some(most) if most < slots => format!(
                "capacity: operator `{name}` needs {slots} slot(s), and no node that it may run on ({}) has more than {most}",
                node_names(nodes)
            ),
            Some(_) => continue,
        };
        return Err(Infeasible { operator, reason });
    }
    let everywhere: Vec<usize> = (0..capacities.len()).collect();
    let sets: BTreeSet<_> =
        objective.candidates.iter().chain([&everywhere]).map(|set| (set.len(), set)).collect();
    for (_, set) in sets {
        let is_confined = |operator: &usize| {
            let nodes = &objective.candidates[*operator];
            nodes.len() <= set.len() && nodes.iter().all(|node| set.binary_search(node).is_ok())
        };
        let confined: Vec<usize> = (0..problem.operators.len()).filter(is_confined).collect();
        let needed: i64 = confined.iter().map(|&operator| objective.slots(operator)).sum();
        let offered: i64 = set.iter().map(|&node| capacities[node]).sum();
        if let Some(&operator) = confined.last().filter(|_| needed > offered) {
            let operators = listed(confined.iter().map(|&operator| &problem.operators[operator].name));
            let reason = match set.len() {
                all if all == capacities.len() => {
                    format!(
                        "capacity: the operators need {needed} slots in all, and the nodes have {offered}"
                    )
                }
                1 => format!(
                    "capacity: operators {operators} are pinned to node {} and need {needed} slots, and it has {offered}",
                    node_names(set)
                ),
                _ => format!(
                    "capacity: operators {operators} may run only on nodes {} and need {needed} slots, and those have {offered}",
                    node_names(set)
                ),
            };
            return Err(Infeasible { operator, reason });
        }
    }
    for stream in &problem.streams {
        let (froms, tos) = (&objective.candidates[stream.from], &objective.candidates[stream.to]);
        if !froms.iter().any(|&from| tos.iter().any(|&to| objective.link(from, to).exists())) {
            let [from, to] = [stream.from, stream.to].map(|operator| &problem.operators[operator].name);
            let (froms, tos) = (node_names(froms), node_names(tos));
            let reason =
                format!("no link leads from {froms} to {tos}, for the stream from `{from}` to `{to}`");
            return Err(Infeasible { operator: stream.to, reason });
        }
    }
    Ok(())
}

/// First fit: the pinned operators, then the others breadth first, each on the first node of `ranking`
/// with room. If that fails, the hardest operators go first, with backtracking.
pub(super) fn pack(
    objective: &Objective,
    ranking: &[usize],
    time_left: TimeLeft,
) -> Result<Vec<usize>, Infeasible> {
    let mut packer = Packer::new(objective, ranking, time_left);
    let mut order = objective.order.clone();
    order.sort_by_key(|&operator| objective.candidates[operator].len() > 1);
    let first_fit = order.iter().all(|&operator| {
        let node = ranking.iter().copied().find(|&node| packer.fits(operator, node));
        node.inspect(|&node| packer.put(operator, node)).is_some()
    });
    if !first_fit {
        order.sort_by_key(|&operator| {
            (objective.candidates[operator].len(), Reverse(objective.slots(operator)))
        });
        packer = Packer::new(objective, ranking, time_left);
        packer.backtrack(&order);
    }
    packer.nodes.iter().copied().collect::<Option<_>>().ok_or_else(|| {
        let operator = order[order.len() - packer.fewest_left];
        let (name, slots) = (&objective.problem.operators[operator].name, objective.slots(operator));
        let reason = match packer.is_out_of_time {
            true => format!("capacity: the time ran out before room was found for operator `{name}`; try a longer limit"),
            false => format!(
                "capacity: however the others are placed, operator `{name}` finds no eligible node with {slots} free slot(s) and links to its neighbours"
            ),
        };
        Infeasible { operator, reason }
    })
}

struct Packer<'a> {
    objective: &'a Objective<'a>,
    ranking: &'a [usize],
    time_left: TimeLeft<'a>,
    nodes: Vec<Option<usize>>,
    free: Vec<i64>,
    neighbours: Vec<Vec<usize>>,
    steps: u64,
    is_out_of_time: bool,
    /// The operators still to place, where the search came furthest.
    fewest_left: usize,
}

impl<'a> Packer<'a> {
    fn new(objective: &'a Objective<'a>, ranking: &'a [usize], time_left: TimeLeft<'a>) -> Self {
        let operators = objective.order.len();
        let (nodes, free) = (vec![None; operators], objective.capacities());
        Self {
            objective,
            ranking,
            time_left,
            nodes,
            free,
            neighbours: objective.problem.neighbours(),
            steps: 0,
            is_out_of_time: false,
            fewest_left: operators,
        }
    }

    fn fits(&self, operator: usize, node: usize) -> bool {
        let mut others = self.neighbours[operator].iter().filter_map(|&other| self.nodes[other]);
        self.free[node] >= self.objective.slots(operator)
            && self.objective.may_run(operator, node)
            && others.all(|other| self.objective.link(node, other).exists())
    }

    fn put(&mut self, operator: usize, node: usize) {
        self.nodes[operator] = Some(node);
        self.free[node] -= self.objective.slots(operator);
    }

    fn backtrack(&mut self, left: &[usize]) -> bool {
        let Some((&operator, rest)) = left.split_first() else { return true };
        self.fewest_left = self.fewest_left.min(left.len());
        self.steps += 1;
        self.is_out_of_time |= self.steps > STEPS_GRANTED && (self.time_left)() <= 0.0;
        // Once all that are left may go anywhere, linked nodes differ only in their room.
        let (is_free, mut tried) =
            (self.objective.candidates[operator].len() == self.free.len(), HashSet::new());
        for &node in self.ranking {
            let is_alike = is_free && self.objective.link(self.ranking[0], node).exists();
            if self.is_out_of_time
                || !self.fits(operator, node)
                || (is_alike && !tried.insert(self.free[node]))
            {
                continue;
            }
            self.put(operator, node);
            if self.backtrack(rest) {
                return true;
            }
            self.nodes[operator] = None;
            self.free[node] += self.objective.slots(operator);
        }
        false
    }
}
