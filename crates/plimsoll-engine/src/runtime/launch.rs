//! Builds a job's running parts, afresh or from a checkpoint, and runs them to the end.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use plimsoll_time::PolicySpec;
use plimsoll_tuning::{Layout, Role};

use super::Options;
use super::coordinator::{Coordinator, Input};
use super::pool::Pool;
use super::region::{Makeup, Region};
use super::scheduler::Scheduler;
use super::survey::survey;
use super::tuner::Tuner;
use crate::control::Control;
use crate::dead_letters::DeadLetterWriter;
use crate::error::{Error, IoContext, Result};
use crate::flow::MAX_FLOW_ROWS;
use crate::graph::{Graph, Stream, Table};
use crate::intake::{Foresight, Sequencer, TableOrder};
use crate::memory::{Budget, default_memory_bytes, state_share};
use crate::migration;
use crate::operator::{Context, Identity};
use crate::operators::{Output, Union};
use crate::part_limit::PartLimit;
use crate::refusals::Refusals;
use crate::source::{Nature, SourceContext};
use crate::state::{KeyGroupSnapshot, Signature, StateFiles, StateFolder, VERSION, assign_saved};
use crate::status::Outcome;
use crate::store::Storage;
use crate::tuning::{INTAKE_REGIONS, Shape};

const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

/// Runs the job until its input ends or it is stopped. `control` holds the summary afterwards, also when
/// the job has failed.
pub fn run(graph: Graph, options: &Options, control: &Control) -> Result<Outcome> {
    let outcome = Launch::new(graph, options, control).and_then(|mut launch| {
        if options.exact && !launch.is_finished {
            let Some(foresight) = survey(&launch.graph, options, control)? else {
                return Ok(if launch.store.is_some() { Outcome::Paused } else { Outcome::Interrupted });
            };
            launch.foresight = foresight;
        }
        launch.run().0
    });
    control.set_over();
    match outcome {
        Err(Error::OutputClosed) => Ok(Outcome::OutputClosed),
        Err(Error::Stopped) if options.state_folder.is_some() => Ok(Outcome::Paused),
        Err(Error::Stopped) => Ok(Outcome::Interrupted),
        other => other,
    }
}

/// Joins the ends of the graph to the operator that logs late and rejected rows.
pub(super) fn add_dead_letters(graph: &mut Graph, options: &Options) {
    let mut ends = graph.ends();
    if ends.len() > 1 {
        let schema = SchemaRef::new(Schema::empty());
        ends = vec![graph.add(Union { schema, inputs: ends.len(), rows: None }, &ends)];
    }
    graph.add(
        DeadLetterWriter {
            options: options.dead_letters.clone(),
            state_folder: options.state_folder.clone(),
        },
        &ends,
    );
}

/// Checkpoints hold these words.
fn table_signature(table: &Table, exact: bool) -> Signature {
    let event_time = table.event_time.as_ref();
    let watermark = match event_time.map(|time| &time.policy) {
        None => "none",
        Some(_) if exact => "exact",
        Some(PolicySpec::Fixed { .. }) => "fixed",
        Some(PolicySpec::Gaussian { .. }) => "Gaussian",
        Some(PolicySpec::Adaptive { .. }) => "adaptive",
    };
    let name =
        |column: Option<usize>| column.map_or("none", |column| table.columns.schema.field(column).name());
    let keys = event_time.iter().flat_map(|time| &time.key_columns);
    let watermark = keys.fold(watermark.to_owned(), |text, &key| format!("{text} by {}", name(Some(key))));
    Signature::new(format!("table {}", table.name))
        .with("the input", table.source.describe())
        .with("the watermark", watermark)
        .with("the event time", name(event_time.map(|time| time.column)))
        .with("the arrival clock", name(event_time.and_then(|time| time.arrival_column)))
}

pub(super) struct Launch<'a> {
    graph: Graph,
    options: &'a Options,
    control: &'a Control,
    store: Option<StateFolder>,
    storage: Storage,
    /// Those of the tables, then those of the operators. `saved` is in the same order.
    signatures: Vec<Option<Signature>>,
    saved: Vec<Vec<KeyGroupSnapshot>>,
    refusals: Refusals,
    pub foresight: Vec<Option<Foresight>>,
    position: u64,
    rows_out: u64,
    is_finished: bool,
}

impl<'a> Launch<'a> {
    pub fn fresh(graph: Graph, options: &'a Options, control: &'a Control) -> Self {
        let tables = graph.tables.iter().map(|table| Some(table_signature(table, options.exact)));
        let signatures: Vec<_> =
            tables.chain(graph.nodes.iter().map(|node| node.factory.signature())).collect();
        let (saved, foresight) = (vec![Vec::new(); signatures.len()], vec![None; graph.tables.len()]);
        let sources = graph.tables.iter().map(|table| table.source.buffer_bytes());
        let client_bytes = sources.chain(graph.nodes.iter().map(|node| node.factory.buffer_bytes())).sum();
        let state_bytes =
            || state_share(options.memory_bytes.unwrap_or_else(default_memory_bytes), client_bytes);
        let budget = Arc::new(Budget::new(options.max_state_bytes.unwrap_or_else(state_bytes)));
        Self {
            graph,
            options,
            control,
            store: None,
            storage: Storage { budget, files: Arc::new(StateFiles::temporary()) },
            signatures,
            saved,
            refusals: Refusals::new(options.dead_letters.strict),
            foresight,
            position: 0,
            rows_out: 0,
            is_finished: false,
        }
    }

    fn new(mut graph: Graph, options: &'a Options, control: &'a Control) -> Result<Self> {
        let unrewritten = graph.unrewritten.take();
        let fresh = |mut graph: Graph| {
            add_dead_letters(&mut graph, options);
            Self::fresh(graph, options, control)
        };
        let mut launch = fresh(graph);
        let Some(folder) = &options.state_folder else { return Ok(launch) };
        let mut store = StateFolder::open(folder)?;
        let (checkpoint, mut resumed_from) = (store.load()?, (0, VERSION));
        if let Some(mut checkpoint) = checkpoint {
            resumed_from = (checkpoint.id, checkpoint.version);
            let fits = |launch: &Self| {
                let saved = checkpoint.operators.iter().map(|(signature, _)| (signature.clone(), Vec::new()));
                assign_saved(&launch.signatures, &mut saved.collect()).is_ok()
            };
            launch = unrewritten.map(|graph| fresh(*graph)).filter(fits).unwrap_or(launch);
            let assigned = assign_saved(&launch.signatures, &mut checkpoint.operators);
            launch.saved = assigned.map_err(|changes| {
                Error::State(format!(
                    "the job no longer fits the state in {}, which has been left as it was:\n  {}\n\
                     To rebuild from a chosen time, run with a new state folder and start the input there: \
                     'scan.startup.mode' = 'timestamp' for Kafka, or a WHERE on the event time for files.",
                    folder.display(),
                    changes.join("\n  "),
                ))
            })?;
            launch.release_sinks(&checkpoint.operators, folder)?;
            (launch.position, launch.rows_out, launch.is_finished) =
                (checkpoint.position, checkpoint.rows_out, checkpoint.finished);
            control.update(|status| status.resumed_from = Some(checkpoint.id));
            if !checkpoint.finished {
                let (id, folder, rows) = (checkpoint.id, folder.display(), checkpoint.rows_out);
                tracing::info!("Resumed from checkpoint {id} in {folder}, after {rows} rows of output");
            }
        }
        store.begin_after(resumed_from.0)?;
        launch.storage.files = store.files.clone();
        launch.store = Some(store);
        if resumed_from.1 < VERSION {
            migration::from_format_1(&launch.graph, &mut launch.saved, &launch.storage)?;
        }
        Ok(launch)
    }

    /// A sink may leave the job only if it has no output left to publish.
    fn release_sinks(&self, removed: &[(Signature, Vec<KeyGroupSnapshot>)], folder: &Path) -> Result<()> {
        let Some(sinks) = &self.graph.removed_sinks else { return Ok(()) };
        for (signature, parts) in removed {
            if let (Some(sink), Some(saved)) = (signature.facet(Output::DESTINATION), parts.first())
                && let Some(owed) = sinks.release(sink, &saved.bytes, folder, &self.refusals)?
            {
                return Err(Error::State(format!(
                    "the job no longer writes to {sink}, for which its last checkpoint still has {owed}. The \
                     state has been left as it was. Put that sink back, run the job and stop it by a signal, and \
                     then make the change; or delete those rows to give them up"
                )));
            }
        }
        Ok(())
    }

    /// Also gives the sequencer back, unless a failure took it.
    pub fn run(self) -> (Result<Outcome>, Option<Box<Sequencer>>) {
        let (control, options) = (self.control, self.options);
        let shape = Shape::of(&self.graph, options.threads.get());
        let assembled = shape
            .first_layout(&options.tuning)
            .and_then(|layout| Ok(self.assemble(&shape, &layout)?.map(|coordinator| (coordinator, layout))));
        let (mut coordinator, layout) = match assembled {
            Ok(Some(assembled)) => assembled,
            other => return (other.map(|_| Outcome::AlreadyFinished), None),
        };
        let pool = coordinator.pool.clone();
        control.attach(&pool);
        let outcome = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel();
            let tuner = Tuner::new(&pool, control, &shape, layout, ended);
            let outcome = coordinator.discover().and_then(|()| {
                let thread = std::thread::Builder::new().name("plimsoll-tuner".into());
                thread.spawn_scoped(scope, || tuner.run(&options.tuning)).doing("start", "a thread")?;
                pool.open(options.threads.get());
                coordinator.run()
            });
            if outcome.is_err() && !control.status().is_surveying {
                control.set_over();
            }
            pool.close();
            outcome
        });
        let sequencer = pool.change(|scheduler| scheduler.sequencer.take());
        if let Some(sequencer) = &sequencer {
            control.update(|status| sequencer.report(status));
        }
        (outcome, sequencer)
    }

    /// Gives nothing if the job has finished before. Its sinks are opened all the same, since the last
    /// commit may have been cut short.
    fn assemble(mut self, shape: &Shape, layout: &Layout) -> Result<Option<Coordinator>> {
        let (graph, options, control) = (&self.graph, self.options, self.control);
        let fresh_id = RandomState::new().hash_one(std::process::id());
        let run_id = self.store.as_ref().map_or(Ok(fresh_id), |store| store.run_id(fresh_id))?;
        let (saved_tables, saved_operators) = self.saved.split_at_mut(graph.tables.len());
        let mut orders = Vec::new();
        for (index, table) in graph.tables.iter().enumerate() {
            orders.push(TableOrder::new(
                table.clone(),
                index,
                self.foresight[index].take(),
                saved_tables[index].first(),
            )?);
        }
        let mut inputs = Vec::new();
        for (table, order) in graph.tables.iter().zip(&orders).filter(|_| !self.is_finished) {
            let name = format!("table-{:016x}", crate::keys::hash(table.name.as_bytes()));
            let state_folder = options.state_folder.as_ref().map(|folder| folder.join(name));
            let source = table.source.open(SourceContext {
                control: control.clone(),
                bookmarks: order.bookmarks(),
                state_folder,
                run_id,
            })?;
            let idle_timeout = match &table.event_time {
                None => Duration::ZERO,
                Some(_) if options.exact => Duration::MAX,
                Some(event_time) if !event_time.orders_rows => Duration::ZERO,
                Some(event_time) => event_time.idle_timeout,
            };
            inputs.push(Input {
                table: table.clone(),
                source,
                idle_timeout,
                finished_before: order.finished_before(),
                may_grow: true,
            });
        }
        let sequencer = Sequencer::new(
            orders,
            graph.table_families(),
            self.position,
            options.dead_letters.strict,
            (graph.clock_use, control.arrivals()),
        );
        control.update(|status| {
            sequencer.report(status);
            status.rows_out = self.rows_out;
            status.checkpoint_interval = self
                .store
                .as_ref()
                .map(|_| options.checkpoint_interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL));
            (status.tuning.layout, status.tuning.profile) = (layout.clone(), shape.guess.clone());
            status.total_bytes = inputs.iter().map(|input| input.source.total_bytes()).sum();
        });

        let context = Context {
            identity: Identity { index: 0, name: "job".into() },
            control: control.clone(),
            refusals: self.refusals.clone(),
            durable: self.store.is_some(),
            has_several_sinks: graph
                .nodes
                .iter()
                .filter(|node| node.factory.guess().role == Role::Sink)
                .count()
                > 1,
            is_trial: options.is_trial,
            run_id,
            threads: options.threads,
            storage: self.storage.clone(),
            state_folder: options.state_folder.clone().unwrap_or_else(std::env::temp_dir),
            part_limit: PartLimit::new(
                self.storage.budget.clone(),
                options.max_flow_rows.unwrap_or(MAX_FLOW_ROWS),
            ),
        };
        let members = &shape.members;
        let outputs_of = |stream: Stream| {
            let region_of = |node: usize| members.iter().position(|nodes| nodes[0] == node);
            graph
                .consumers(stream)
                .into_iter()
                .filter_map(|(node, port)| Some((region_of(node)?, port)))
                .collect()
        };
        let mut regions = Vec::new();
        for (indexes, laid_out) in members.iter().zip(&layout.0[INTAKE_REGIONS..]) {
            let (nodes, vertices) = indexes
                .iter()
                .map(|&index| (graph.nodes[index].clone(), shape.vertices[index].clone()))
                .unzip();
            let makeup = Makeup { nodes, vertices, context: context.clone() };
            let mut region = Region::new(makeup, laid_out.clone(), saved_operators, self.position)?;
            region.outputs = outputs_of(Stream::Operator(indexes[indexes.len() - 1]));
            regions.push(region);
        }
        if self.is_finished {
            return Ok(None);
        }

        let table_outputs = (0..graph.tables.len()).map(|table| outputs_of(Stream::Table(table))).collect();
        let mut scheduler = Scheduler::new(
            graph,
            control.clone(),
            sequencer,
            table_outputs,
            regions,
            self.position,
            self.storage.budget.clone(),
        );
        scheduler.change_layout(layout);

        (scheduler.max_tick_rows, scheduler.feeds.max_chunk_bytes) =
            (options.max_flow_rows, options.max_chunk_bytes);
        // With no state to keep, barriers serve only to publish the output of an input that may not end.
        let wants_barriers = self.store.is_some()
            || graph.tables.iter().any(|table| table.source.nature() != Nature::Recorded);
        Ok(Some(Coordinator {
            pool: Pool::new(scheduler, control.clone(), options.is_profiled),
            is_trial: options.is_trial,
            control: control.clone(),
            inputs,
            store: self.store,
            budget: self.storage.budget,
            signatures: self.signatures,
            interval: options.checkpoint_interval.or(wants_barriers.then_some(DEFAULT_CHECKPOINT_INTERVAL)),
            rows_out: self.rows_out,
        }))
    }
}
