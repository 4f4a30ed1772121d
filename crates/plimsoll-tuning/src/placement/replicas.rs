//! Replica counts, by the performance model: a replica is added only where it shortens a batch.

use super::problem::{Operator, Problem, Stream};

#[derive(Debug, Clone, PartialEq)]
pub struct Replicated {
    pub operator: usize,
    /// The node of each replica. The first is the operator's own.
    pub nodes: Vec<usize>,
    /// The model's time for its batch, with these replicas and with one.
    pub seconds: f64,
    pub alone_seconds: f64,
}

/// Spends the slots that `nodes` leaves free on the operators that may scale, the slowest first.
pub fn choose_replicas(problem: &Problem, nodes: &[usize]) -> Vec<Replicated> {
    let mut free: Vec<u32> = problem.nodes.iter().map(|node| node.slots).collect();
    for (operator, &node) in problem.operators.iter().zip(nodes) {
        free[node] = free[node].saturating_sub(operator.slots);
    }
    let mut hosts: Vec<Vec<usize>> = nodes.iter().map(|&node| vec![node]).collect();
    let mut chosen: Vec<Replicated> = Vec::new();
    for operator in (0..nodes.len()).filter(|&operator| problem.operators[operator].scaling.is_some()) {
        let seconds = batch_seconds(problem, &hosts, operator, &hosts[operator]);
        chosen.push(Replicated { operator, nodes: hosts[operator].clone(), seconds, alone_seconds: seconds });
    }
    let mut growing: Vec<usize> = (0..chosen.len()).collect();
    while let Some(&slowest) =
        growing.iter().max_by(|&&a, &&b| chosen[a].seconds.total_cmp(&chosen[b].seconds))
    {
        let operator = chosen[slowest].operator;
        let Some((grown, seconds)) = grow(problem, &hosts, operator, &free) else {
            growing.retain(|&other| other != slowest);
            continue;
        };
        grown[hosts[operator].len()..]
            .iter()
            .for_each(|&node| free[node] -= problem.operators[operator].slots);
        hosts[operator].clone_from(&grown);
        (chosen[slowest].nodes, chosen[slowest].seconds) = (grown, seconds);
    }
    // An operator's inputs may have gained distant replicas since it was last timed.
    for one in &mut chosen {
        one.seconds = batch_seconds(problem, &hosts, one.operator, &one.nodes);
        one.alone_seconds = batch_seconds(problem, &hosts, one.operator, &one.nodes[..1]);
    }
    chosen
}

/// Rows are dealt evenly, so the slowest and the farthest replica set the time.
fn batch_seconds(problem: &Problem, hosts: &[Vec<usize>], operator: usize, replicas: &[usize]) -> f64 {
    let Some(scaling) = problem.operators[operator].scaling else { return 0.0 };
    let (mut delay_ms, mut speed) = (0.0_f64, f64::INFINITY);
    for &node in replicas {
        speed = speed.min(problem.nodes[node].speed);
        for stream in &problem.streams {
            if stream.to == operator {
                let delays = hosts[stream.from].iter().map(|&from| problem.network.link(from, node).delay_ms);
                delay_ms = delays.fold(delay_ms, f64::max);
            }
        }
    }
    let model = crate::performance::Model { alpha: scaling.model.alpha / speed, ..scaling.model };
    model.seconds(replicas.len() as u32, delay_ms)
}

/// The fewest further replicas that shorten the batch. One alone may not pay for the distance to a site
/// where several do.
fn grow(problem: &Problem, hosts: &[Vec<usize>], index: usize, free: &[u32]) -> Option<(Vec<usize>, f64)> {
    let (operator, mut free, mut replicas) = (&problem.operators[index], free.to_vec(), hosts[index].clone());
    let now = batch_seconds(problem, hosts, index, &replicas);
    while replicas.len() < operator.scaling?.max_replicas {
        let open =
            operator.eligible.iter().copied().filter(|&node| {
                free[node] >= operator.slots && problem.network.link(replicas[0], node).exists()
            });
        // Each node is judged as if all the replicas were like it.
        let alone = open.map(|node| (batch_seconds(problem, hosts, index, &[node]), node));
        let (_, node) = alone.min_by(|a, b| a.0.total_cmp(&b.0))?;
        free[node] -= operator.slots;
        replicas.push(node);
        let seconds = batch_seconds(problem, hosts, index, &replicas);
        if seconds < now {
            return Some((replicas, seconds));
        }
    }
    None
}

/// The same job with each replica as an operator of its own, and the node of each.
pub fn with_replicas(problem: &Problem, nodes: &[usize], replicated: &[Replicated]) -> (Problem, Vec<usize>) {
    let (mut operators, mut nodes) = (problem.operators.clone(), nodes.to_vec());
    let mut copies: Vec<Vec<usize>> = (0..nodes.len()).map(|operator| vec![operator]).collect();
    for (operator, &node) in
        replicated.iter().flat_map(|one| one.nodes[1..].iter().map(|node| (one.operator, node)))
    {
        copies[operator].push(operators.len());
        operators.push(Operator { current: None, ..problem.operators[operator].clone() });
        nodes.push(node);
    }
    let mut streams = Vec::new();
    for stream in &problem.streams {
        let (froms, tos) = (&copies[stream.from], &copies[stream.to]);
        let rate = stream.rate / (froms.len() * tos.len()) as f64;
        streams.extend(froms.iter().flat_map(|&from| tos.iter().map(move |&to| Stream { from, to, rate })));
    }
    (Problem { operators, streams, ..problem.clone() }, nodes)
}
