//! A job graph as the planner sees it: its regions, and a first guess at their costs.

use plimsoll_tuning::{Controller, Layout, OperatorCost, Profile, RegionCost, Role, Vertex, form_regions};

use super::Tuning;
use crate::error::{Error, Result};
use crate::graph::{Graph, Stream};
use crate::keys::KEY_GROUPS;
use crate::operator::Kind;
use crate::status::{OperatorStatus, RegionStatus};

/// Reading, decoding and the watermark come before the graph's own regions, and serve all tables.
pub(crate) const INTAKE_REGIONS: usize = 3;
/// With few cores, this is the most replicas, even of an operator that only waits.
const MAX_WAITING_REPLICAS: usize = 64;
const GUESSED_HAND_OFF_S: f64 = 1e-9;
const GUESSED_SHUFFLE_S: f64 = 15e-9;

#[derive(Clone)]
pub(crate) struct Shape {
    pub vertices: Vec<Vertex>,
    /// The operators of each of the graph's regions.
    pub members: Vec<Vec<usize>>,
    pub guess: Profile,
    /// Those of the intake and of the graph, with nothing done yet.
    pub regions: Vec<RegionStatus>,
    /// The cores that the job may use, and that there are.
    pub cores: f64,
}

fn vertex(graph: &Graph, index: usize) -> Vertex {
    let (factory, kind) = (&graph.nodes[index].factory, graph.nodes[index].factory.kind());
    Vertex {
        follows: match graph.nodes[index].inputs[..] {
            [input @ Stream::Operator(before)] if graph.consumers(input).len() == 1 => Some(before),
            _ => None,
        },
        is_serial: kind == Kind::Serial,
        key: if let Kind::Keyed(columns) = kind { Some(columns) } else { None },
        copies: (0..factory.schema().fields().len()).map(|column| factory.copies(column)).collect(),
    }
}

fn outline(graph: &Graph, vertices: &[Vertex], members: &[Vec<usize>], guess: &Profile) -> Vec<RegionStatus> {
    let region_of = |stream: &Stream| match stream {
        Stream::Table(_) => Some(INTAKE_REGIONS - 1),
        Stream::Operator(node) => {
            members.iter().position(|members| members.contains(node)).map(|region| region + INTAKE_REGIONS)
        }
    };
    let intake = guess.regions.iter().zip(["serial", "stateless", "serial"]).enumerate();
    let intake = intake.map(|(index, (region, kind))| RegionStatus {
        kind,
        inputs: index.checked_sub(1).into_iter().collect(),
        operators: vec![OperatorStatus { name: region.operators[0].name.clone(), ..Default::default() }],
    });
    let operator = |&index: &usize| OperatorStatus {
        name: graph.nodes[index].identity.name.to_string(),
        table: graph.nodes[index].table.clone(),
        ..Default::default()
    };
    let regions = members.iter().map(|members| RegionStatus {
        kind: match &vertices[members[0]] {
            first if first.is_serial => "serial",
            _ if members.iter().any(|&node| vertices[node].key.is_some()) => "keyed",
            _ => "stateless",
        },
        inputs: graph.nodes[members[0]].inputs.iter().filter_map(region_of).collect(),
        operators: members.iter().map(operator).collect(),
    });
    intake.chain(regions).collect()
}

impl Shape {
    pub fn of(graph: &Graph, threads: usize) -> Self {
        let vertices: Vec<_> = (0..graph.nodes.len()).map(|index| vertex(graph, index)).collect();
        let cost = |name: &str, role: Role, seconds: f64, rows_in: f64, rows_out: f64| OperatorCost {
            name: name.into(),
            role,
            busy_s: seconds,
            cpu_s: seconds,
            rows_in,
            rows_out,
            hot_share: 0.0,
        };
        let mut costs: Vec<OperatorCost> = Vec::new();
        for node in &graph.nodes {
            let rows = node.inputs.iter().map(|input| match *input {
                Stream::Table(_) => 1.0 / graph.tables.len() as f64,
                Stream::Operator(index) => costs[index].rows_out,
            });
            let (rows_in, guess) = (rows.sum(), node.factory.guess());
            costs.push(cost(
                &node.identity.name,
                guess.role,
                guess.seconds_per_row,
                rows_in,
                rows_in * guess.selectivity,
            ));
        }
        let intake = [
            ("read", Role::Source, 5e-9, 1),
            ("decode", Role::Work, 50e-9, threads),
            ("watermark", Role::Source, 5e-9, 1),
        ];
        let intake = intake.map(|(name, role, seconds, max_replicas)| RegionCost {
            operators: vec![cost(name, role, seconds, 1.0, 1.0)],
            max_replicas,
            replication_s: 0.0,
        });
        let members = form_regions(&vertices);
        let regions = members.iter().map(|members| {
            let (is_keyed, most) = (
                members.iter().any(|&index| vertices[index].key.is_some()),
                threads.max(MAX_WAITING_REPLICAS),
            );
            RegionCost {
                operators: members.iter().map(|&index| costs[index].clone()).collect(),
                max_replicas: if vertices[members[0]].is_serial {
                    1
                } else if is_keyed {
                    most.min(KEY_GROUPS)
                } else {
                    most
                },
                replication_s: if is_keyed { GUESSED_SHUFFLE_S } else { 0.0 },
            }
        });
        let guess =
            Profile { regions: intake.into_iter().chain(regions).collect(), hand_off_s: GUESSED_HAND_OFF_S };
        let cores =
            std::thread::available_parallelism().map_or(threads, |present| threads.min(present.get()));
        let regions = outline(graph, &vertices, &members, &guess);
        Self { vertices, members, guess, regions, cores: cores as f64 }
    }

    pub fn first_layout(&self, tuning: &Tuning) -> Result<Layout> {
        match tuning {
            Tuning::Auto | Tuning::Random(_) => Ok(Controller::first_layout(&self.guess, self.cores)),
            Tuning::Single | Tuning::FromSingle => Ok(self.guess.single_layout()),
            Tuning::Pinned(layout) => self.first_of(std::slice::from_ref(layout)),
            Tuning::Cycle(layouts) => self.first_of(layouts),
        }
    }

    fn first_of(&self, layouts: &[Layout]) -> Result<Layout> {
        layouts.iter().try_for_each(|layout| self.guess.check(layout)).map_err(Error::Layout)?;
        layouts.first().cloned().ok_or_else(|| Error::Layout("none is given".into()))
    }
}
