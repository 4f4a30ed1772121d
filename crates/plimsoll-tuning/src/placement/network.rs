//! The delay and the availability between any two nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    /// One way. It is infinite where there is no route.
    pub delay_ms: f64,
    /// The negative logarithm of the availability, which adds up along a route.
    pub risk: f64,
}

impl Link {
    pub const LOCAL: Self = Self { delay_ms: 0.0, risk: 0.0 };
    pub const NONE: Self = Self { delay_ms: f64::INFINITY, risk: 0.0 };

    pub fn new(delay_ms: f64, availability: f64) -> Self {
        Self { delay_ms, risk: -availability.ln() }
    }

    pub(super) fn exists(self) -> bool {
        self.delay_ms.is_finite()
    }
}

#[derive(Debug, Clone)]
pub struct Network {
    nodes: usize,
    links: Vec<Link>,
}

impl Network {
    /// Two nodes with no `direct` link talk over the quickest route through others.
    pub fn new(nodes: usize, direct: impl Fn(usize, usize) -> Link) -> Self {
        let link = |from: usize, to: usize| if from == to { Link::LOCAL } else { direct(from, to) };
        let mut links: Vec<Link> = (0..nodes * nodes).map(|pair| link(pair / nodes, pair % nodes)).collect();
        if links.iter().all(|link| link.exists()) {
            return Self { nodes, links };
        }
        let linked =
            |row: &[Link]| row.iter().copied().enumerate().filter(|(_, link)| link.exists()).collect();
        let neighbours: Vec<Vec<(usize, Link)>> = links.chunks(nodes).map(linked).collect();
        for (from, row) in
            links.chunks_mut(nodes).enumerate().filter(|(from, _)| neighbours[*from].len() < nodes)
        {
            let routes = row.iter_mut().zip(quickest_routes(&neighbours, from));
            routes.filter(|(link, _)| !link.exists()).for_each(|(link, route)| *link = route);
        }
        Self { nodes, links }
    }

    #[inline]
    pub fn link(&self, from: usize, to: usize) -> Link {
        self.links[from * self.nodes + to]
    }
}

/// Dijkstra's method. The bits of a float that is not negative sort as it does.
fn quickest_routes(neighbours: &[Vec<(usize, Link)>], from: usize) -> Vec<Link> {
    let mut routes = vec![Link::NONE; neighbours.len()];
    routes[from] = Link::LOCAL;
    let mut frontier = BinaryHeap::from([Reverse((0_u64, from))]);
    while let Some(Reverse((delay_bits, via))) = frontier.pop() {
        let reached = routes[via];
        if delay_bits > reached.delay_ms.to_bits() {
            continue;
        }
        for &(to, link) in &neighbours[via] {
            let delay_ms = reached.delay_ms + link.delay_ms;
            if delay_ms < routes[to].delay_ms {
                routes[to] = Link { delay_ms, risk: reached.risk + link.risk };
                frontier.push(Reverse((delay_ms.to_bits(), to)));
            }
        }
    }
    routes
}
