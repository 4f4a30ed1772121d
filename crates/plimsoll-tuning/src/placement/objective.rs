//! What a placement costs: response time, risk and network usage, each scaled to its range.

use std::cell::RefCell;
use std::collections::HashMap;

use super::network::Link;
use super::problem::{Problem, Stream, Weights};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Measures {
    /// The longest path from a source to a sink.
    pub response_ms: f64,
    /// The negative logarithm of the availability.
    pub risk: f64,
    /// The sum over streams of rate times delay, in rows/s × ms.
    pub network_usage: f64,
    /// How long a running job would stop for the move.
    pub pause_s: f64,
    /// The sum of all times and delays. Unlike the longest path, it feels every move.
    pub(super) total_ms: f64,
}

impl Measures {
    pub fn availability(&self) -> f64 {
        (-self.risk).exp()
    }
}

/// The measures if each operator and each stream had its own best choice, and its own worst.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ranges {
    pub low: Measures,
    pub high: Measures,
}

/// What one unit of each measure adds to the objective.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Prices {
    pub per_ms: f64,
    pub per_risk: f64,
    pub per_usage: f64,
    /// Brings the low ends of the ranges to zero.
    pub offset: f64,
}

impl Prices {
    pub fn new(weights: Weights, Ranges { low, high }: Ranges) -> Self {
        let price = |weight: f64, low: f64, high: f64| {
            if high - low > 1e-12 * high.abs() { weight / (high - low) } else { 0.0 }
        };
        let prices = Self {
            per_ms: price(weights.response, low.response_ms, high.response_ms),
            per_risk: price(weights.availability, low.risk, high.risk),
            per_usage: price(weights.network, low.network_usage, high.network_usage),
            offset: 0.0,
        };
        Self { offset: -prices.of(&low), ..prices }
    }

    /// Infinite if some stream has no route.
    #[inline]
    pub fn of(&self, measures: &Measures) -> f64 {
        if measures.response_ms.is_infinite() {
            return f64::INFINITY;
        }
        self.offset
            + self.per_ms * measures.response_ms
            + self.per_risk * measures.risk
            + self.per_usage * measures.network_usage
    }
}

/// The least and the most of some values that are not negative.
pub(super) fn extremes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let [least, most] =
        values.fold([f64::INFINITY, 0.0], |[least, most], value| [value.min(least), value.max(most)]);
    [least.min(most), most]
}

/// A problem made ready for searching.
#[derive(Clone)]
pub(super) struct Objective<'a> {
    pub problem: &'a Problem,
    /// Each operator comes after those that feed it.
    pub order: Vec<usize>,
    /// The streams into each operator.
    pub inputs: Vec<Vec<Stream>>,
    /// The nodes that a search may give each operator, rising.
    pub candidates: Vec<Vec<usize>>,
    pub prices: Prices,
    pub ranges: Ranges,
    node_risks: Vec<f64>,
    finish_ms: RefCell<Vec<f64>>,
}

impl<'a> Objective<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let mut inputs = vec![Vec::new(); problem.operators.len()];
        problem.streams.iter().for_each(|stream| inputs[stream.to].push(*stream));
        let mut objective = Self {
            problem,
            order: problem.order().unwrap_or_default(),
            inputs,
            candidates: problem.operators.iter().map(|operator| operator.eligible.clone()).collect(),
            prices: Prices::default(),
            ranges: Ranges::default(),
            node_risks: problem.nodes.iter().map(|node| -node.availability.ln()).collect(),
            finish_ms: RefCell::new(vec![0.0; problem.operators.len()]),
        };
        objective.ranges = objective.find_ranges();
        objective.prices = Prices::new(problem.weights, objective.ranges);
        objective
    }

    fn find_ranges(&self) -> Ranges {
        // Most operators may go anywhere, so few pairs of lists differ.
        let mut known: HashMap<(&[usize], &[usize]), [Link; 2]> = HashMap::new();
        let [low, high] = [0, 1].map(|end| {
            let on_node = |operator: usize| {
                let nodes = self.candidates[operator].iter();
                let times = nodes.clone().map(|&node| self.time_ms(operator, node));
                (extremes(times)[end], extremes(nodes.map(|&node| self.node_risks[node]))[end])
            };
            self.add_up(on_node, |stream| {
                let (froms, tos) = (&self.candidates[stream.from][..], &self.candidates[stream.to][..]);
                known.entry((froms, tos)).or_insert_with(|| {
                    let links = froms.iter().flat_map(|&from| tos.iter().map(move |&to| self.link(from, to)));
                    let links = links.filter(|link| link.exists());
                    let delays = extremes(links.clone().map(|link| link.delay_ms));
                    let risks = extremes(links.map(|link| link.risk));
                    [0, 1].map(|end| Link { delay_ms: delays[end], risk: risks[end] })
                })[end]
            })
        });
        Ranges { low, high }
    }

    /// The same costs, with each operator kept to the nodes that pass `keeps`, if it has any.
    pub fn narrowed(&self, keeps: impl Fn(usize, usize) -> bool) -> Self {
        let mut narrowed = self.clone();
        for (operator, nodes) in narrowed.candidates.iter_mut().enumerate() {
            if nodes.iter().any(|&node| keeps(operator, node)) {
                nodes.retain(|&node| keeps(operator, node));
            }
        }
        narrowed
    }

    #[inline]
    pub fn link(&self, from: usize, to: usize) -> Link {
        self.problem.network.link(from, to)
    }

    #[inline]
    pub fn time_ms(&self, operator: usize, node: usize) -> f64 {
        self.problem.operators[operator].time_ms / self.problem.nodes[node].speed
    }

    #[inline]
    pub fn slots(&self, operator: usize) -> i64 {
        self.problem.operators[operator].slots.into()
    }

    pub fn capacities(&self) -> Vec<i64> {
        self.problem.nodes.iter().map(|node| node.slots.into()).collect()
    }

    #[inline]
    pub fn may_run(&self, operator: usize, node: usize) -> bool {
        let nodes = &self.candidates[operator];
        nodes.len() == self.problem.nodes.len() || nodes.binary_search(&node).is_ok()
    }

    /// Whether the two ends of `stream` can be on these nodes, other operators aside.
    pub fn may_span(&self, stream: &Stream, from: usize, to: usize) -> bool {
        let both = self.slots(stream.from) + self.slots(stream.to);
        self.link(from, to).exists() && (from != to || both <= self.problem.nodes[from].slots.into())
    }

    /// Whether the placement keeps every constraint.
    pub fn allows(&self, nodes: &[usize]) -> bool {
        let mut free = self.capacities();
        let fit = nodes.iter().enumerate().all(|(operator, &node)| {
            free[node] -= self.slots(operator);
            free[node] >= 0 && self.may_run(operator, node)
        });
        fit && self.of(nodes).is_finite()
    }

    fn transfer_s(&self, operator: usize, node: usize) -> f64 {
        let operator = &self.problem.operators[operator];
        if operator.leaves_for(node) { operator.state_mb / self.problem.moving.mb_per_s } else { 0.0 }
    }

    /// What an operator on a node adds to the objective, apart from time.
    pub fn node_cost(&self, operator: usize, node: usize) -> f64 {
        self.prices.per_risk * self.node_risks[node]
            + self.transfer_s(operator, node) / self.problem.moving.horizon_s
    }

    /// The same for a stream on a link that exists.
    pub fn link_cost(&self, stream: &Stream, link: Link) -> f64 {
        self.prices.per_risk * link.risk + self.prices.per_usage * stream.rate * link.delay_ms
    }

    /// `on_node` gives an operator's time and risk.
    #[inline]
    fn add_up(
        &self,
        on_node: impl Fn(usize) -> (f64, f64),
        mut link_of: impl FnMut(&Stream) -> Link,
    ) -> Measures {
        let (mut finish_ms, mut measures) = (self.finish_ms.borrow_mut(), Measures::default());
        for &operator in &self.order {
            let mut start_ms = 0.0;
            for stream in &self.inputs[operator] {
                let link = link_of(stream);
                let arrival_ms = finish_ms[stream.from] + link.delay_ms;
                start_ms = if arrival_ms > start_ms { arrival_ms } else { start_ms };
                measures.risk += link.risk;
                measures.network_usage += stream.rate * link.delay_ms;
                measures.total_ms += link.delay_ms;
            }
            let (time_ms, risk) = on_node(operator);
            finish_ms[operator] = start_ms + time_ms;
            measures.response_ms = measures.response_ms.max(start_ms + time_ms);
            measures.risk += risk;
            measures.total_ms += time_ms;
        }
        measures
    }

    /// The pause leaves out the restart.
    pub fn measure(&self, nodes: &[usize]) -> Measures {
        let measures = self.add_up(
            |operator| (self.time_ms(operator, nodes[operator]), self.node_risks[nodes[operator]]),
            |stream| self.link(nodes[stream.from], nodes[stream.to]),
        );
        let transfers = nodes.iter().enumerate().map(|(operator, &node)| self.transfer_s(operator, node));
        Measures { pause_s: transfers.sum::<f64>() + 0.0, ..measures }
    }

    /// While a job is paused it is as bad as the worst placement, whose objective is one.
    #[inline]
    pub fn value(&self, measures: &Measures) -> f64 {
        self.prices.of(measures) + measures.pause_s / self.problem.moving.horizon_s
    }

    pub fn of(&self, nodes: &[usize]) -> f64 {
        self.value(&self.measure(nodes))
    }

    fn restart_s(&self, nodes: &[usize]) -> f64 {
        let moves =
            self.problem.operators.iter().zip(nodes).any(|(operator, &node)| operator.leaves_for(node));
        if moves { self.problem.moving.restart_s } else { 0.0 }
    }

    pub fn measure_with_restart(&self, nodes: &[usize]) -> Measures {
        let measures = self.measure(nodes);
        Measures { pause_s: measures.pause_s + self.restart_s(nodes), ..measures }
    }

    pub fn with_restart(&self, nodes: &[usize]) -> f64 {
        self.of(nodes).max(0.0) + self.restart_s(nodes) / self.problem.moving.horizon_s
    }
}
