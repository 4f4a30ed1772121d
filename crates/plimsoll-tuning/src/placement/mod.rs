//! Chooses a node for each operator, by the model and methods of Nardelli, Cardellini, Grassi and
//! Lo Presti (TPDS 2019).

mod draft;
mod local;
mod narrowing;
mod network;
mod objective;
mod packing;
mod penalty;
mod problem;
mod program;
mod proof;
mod replicas;
mod wander;

pub use self::network::{Link, Network};
use self::objective::Objective;
pub use self::objective::{Measures, Ranges};
pub use self::packing::Infeasible;
use self::penalty::Penalties;
pub use self::problem::{Moving, Node, Operator, Problem, Scaling, Stream, Weights};
pub use self::replicas::{Replicated, choose_replicas, with_replicas};

/// Differences in the objective below this are rounding.
const TOLERANCE: f64 = 1e-10;

/// Gives the seconds that are left. A search stops when there are none.
pub type TimeLeft<'a> = &'a dyn Fn() -> f64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Exact,
    Greedy,
    Local,
    Tabu,
    Hierarchical,
    Pruned,
    Relaxed,
    Auto,
}

impl Method {
    pub const NAMED: [(&str, Self); 8] = [
        ("exact", Self::Exact),
        ("greedy", Self::Greedy),
        ("local", Self::Local),
        ("tabu", Self::Tabu),
        ("hierarchical", Self::Hierarchical),
        ("pruned", Self::Pruned),
        ("relaxed", Self::Relaxed),
        ("auto", Self::Auto),
    ];
}

#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    /// The node of each operator.
    pub nodes: Vec<usize>,
    pub measures: Measures,
    /// From 0 to 1, plus the pause of a move as a share of the horizon.
    pub objective: f64,
    pub ranges: Ranges,
    pub is_proven_best: bool,
    /// The objective of leaving a running job where it is, if that is still allowed.
    pub staying: Option<f64>,
}

/// A placement, and whether it is known that none is better.
struct Found {
    nodes: Vec<usize>,
    is_best: bool,
}

impl Found {
    fn unproven(nodes: Vec<usize>) -> Self {
        Self { nodes, is_best: false }
    }
}

/// The problem must have no cycle. Whatever the time, the first feasible placement is looked for.
pub fn place(problem: &Problem, method: Method, time_left: TimeLeft) -> Result<Placement, Infeasible> {
    let (objective, penalties) = (Objective::new(problem), Penalties::new(problem));
    packing::check(&objective)?;
    let greedy = packing::pack(&objective, &penalties.ranking(), time_left)?;
    let narrowed = |nodes: Option<Vec<usize>>| Found::unproven(nodes.unwrap_or_else(|| greedy.clone()));
    let found = match method {
        Method::Greedy => Found::unproven(greedy),
        Method::Local => Found::unproven(local::search(&objective, greedy, time_left)),
        Method::Tabu => Found::unproven(local::tabu_search(&objective, greedy, time_left)),
        Method::Exact => program::solve(&objective, greedy, time_left),
        Method::Hierarchical => narrowed(narrowing::hierarchical(&objective, &penalties, time_left)),
        Method::Pruned => narrowed(narrowing::pruned(&objective, &penalties, &greedy, time_left)),
        Method::Relaxed => narrowed(narrowing::relaxed(&objective, &penalties, &greedy, time_left)),
        Method::Auto => best_effort(&objective, &penalties, greedy, time_left),
    };

    // The searches count the state that moves. The restart is paid once, so it is weighed here.
    let is_running = problem.operators.iter().any(|operator| operator.current.is_some());
    let current = problem
        .operators
        .iter()
        .map(|operator| operator.current.or(operator.pin()))
        .collect::<Option<Vec<_>>>();
    let current = current.filter(|nodes| is_running && objective.allows(nodes));
    let staying = current.as_ref().map(|nodes| objective.with_restart(nodes));
    let stays = staying.is_some_and(|staying| staying <= objective.with_restart(&found.nodes) + TOLERANCE);
    let nodes = current.filter(|_| stays).unwrap_or(found.nodes);
    let value = objective.with_restart(&nodes);
    Ok(Placement {
        measures: objective.measure_with_restart(&nodes),
        objective: value,
        ranges: objective.ranges,
        is_proven_best: found.is_best || value <= TOLERANCE,
        staying,
        nodes,
    })
}

/// Small problems are settled by the first proof. The second starts from a far better placement.
fn best_effort(
    objective: &Objective,
    penalties: &Penalties,
    start: Vec<usize>,
    time_left: TimeLeft,
) -> Found {
    let bounds = proof::Bounds::new(objective);
    let prove = |nodes: Vec<usize>, steps: u64| match &bounds {
        Some(bounds) => bounds.search(nodes, steps, time_left),
        None => Found::unproven(nodes),
    };
    let mut found = prove(start, 200_000);
    if !found.is_best {
        found = prove(wander::search(objective, penalties, found.nodes, time_left), 5_000_000);
    }
    Found { nodes: local::settle_ties(objective, found.nodes, time_left), ..found }
}
