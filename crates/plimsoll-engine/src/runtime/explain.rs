//! How a job would be laid out, from guessed costs or from a short trial.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use plimsoll_tuning::{Controller, Layout, Profile};

use super::Options;
use super::launch::{add_dead_letters, run};
use crate::control::Control;
use crate::dead_letters::DeadLetterOptions;
use crate::error::{Error, Result};
use crate::graph::{Graph, Stream};
use crate::operator::Kind;
use crate::tuning::{INTAKE_REGIONS, Shape, Tuning};

const TRIAL_TIME: Duration = Duration::from_secs(2);

pub struct Explanation {
    pub profile: Profile,
    pub layout: Layout,
    pub cores: f64,
    /// For each region, those that it reads.
    pub inputs: Vec<Vec<usize>>,
    pub kinds: Vec<&'static str>,
    /// The rows on which the costs were measured, if they were.
    pub rows_sampled: Option<u64>,
    pub stages: Vec<Stage>,
}

/// A table that is read, an operator, or a table that is written.
pub struct Stage {
    pub name: String,
    /// The one that it reads or writes.
    pub table: Option<String>,
    pub inputs: Vec<usize>,
    pub is_stateless: bool,
    pub seconds_per_row: f64,
    /// For each row that the job reads.
    pub rows_out: f64,
}

/// `shares` are those of the tables in the rows that the job reads.
fn stages(graph: &Graph, shape: &Shape, profile: &Profile, shares: impl Iterator<Item = f64>) -> Vec<Stage> {
    let (intake, regions) = profile.regions.split_at(INTAKE_REGIONS);
    let members = shape.members.iter().flatten().copied();
    let costs: BTreeMap<_, _> = members.zip(regions.iter().flat_map(|region| &region.operators)).collect();
    let tables = graph.tables.iter().zip(shares).map(|(table, rows_out)| Stage {
        name: table.name.clone(),
        table: Some(table.name.clone()),
        inputs: Vec::new(),
        is_stateless: false,
        seconds_per_row: intake.iter().map(|region| region.operators[0].busy_s).sum(),
        rows_out,
    });
    let mut stages: Vec<Stage> = tables.collect();
    for (node, cost) in graph.nodes.iter().zip(costs.values()) {
        let inputs = node.inputs.iter().map(|input| match *input {
            Stream::Table(table) => table,
            Stream::Operator(index) => graph.tables.len() + index,
        });
        let table = node.table.clone().filter(|name| stages.iter().all(|stage| stage.name != *name));
        stages.push(Stage {
            name: table.unwrap_or_else(|| cost.name.clone()),
            table: node.table.clone(),
            inputs: inputs.collect(),
            is_stateless: node.factory.kind() == Kind::Stateless,
            seconds_per_row: cost.busy_s,
            rows_out: cost.rows_out,
        });
    }
    stages
}

/// With `measures`, the job runs for a moment. It writes nothing, and keeps no state.
pub fn explain(graph: Graph, options: &Options, measures: bool) -> Result<Explanation> {
    let mut whole = graph.clone();
    add_dead_letters(&mut whole, options);
    let shape = Shape::of(&whole, options.threads.get());
    let mut explanation = Explanation {
        layout: shape.first_layout(&options.tuning)?,
        inputs: shape.regions.iter().map(|region| region.inputs.clone()).collect(),
        kinds: shape.regions.iter().map(|region| region.kind).collect(),
        profile: shape.guess.clone(),
        cores: shape.cores,
        rows_sampled: None,
        stages: stages(&graph, &shape, &shape.guess, std::iter::repeat(1.0 / graph.tables.len() as f64)),
    };
    if !measures {
        return Ok(explanation);
    }
    if let Some(table) = graph.tables.iter().find(|table| table.source.is_used_up_by_reading()) {
        return Err(Error::Connector(format!(
            "{} cannot be sampled, since what is read from it is gone",
            table.source.describe()
        )));
    }
    let tuning = Tuning::Pinned(explanation.layout.clone());
    let (trial, control) = (
        Options {
            state_folder: None,
            is_trial: true,
            dead_letters: DeadLetterOptions::nowhere(),
            tuning,
            ..options.clone()
        },
        Control::default(),
    );
    std::thread::scope(|scope| {
        let ((_running, ended), control) = (mpsc::channel::<()>(), &control);
        scope.spawn(move || {
            (ended.recv_timeout(TRIAL_TIME) == Err(RecvTimeoutError::Timeout)).then(|| control.finish())
        });
        run(graph.clone(), &trial, control)
    })?;
    let status = control.status();
    let shares = status.tables.iter().map(|table| table.rows as f64 / status.rows_in.max(1) as f64);
    explanation.stages = stages(&graph, &shape, &status.tuning.profile, shares);
    (explanation.profile, explanation.rows_sampled) = (status.tuning.profile, Some(status.rows_in));
    if options.tuning == Tuning::Auto {
        explanation.layout = Controller::planned_layout(&explanation.profile, shape.cores);
    }
    Ok(explanation)
}
