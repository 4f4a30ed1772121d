//! Plans a whole job: its settings, its statements, and then the graph that runs it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use plimsoll_connectors::UnsentRows;
use plimsoll_engine::Graph;
use sqlparser::tokenizer::Span;

use crate::destination::{Destinations, JobOutput, refuse_writing_to_inputs};
use crate::environment::{Environment, Placed};
use crate::error::{Result, SqlError};
use crate::lower::lower;
use crate::plan::Plan;
use crate::query::Planner;
use crate::settings::{Mode, Settings};
use crate::statements::JobPlanner;
use crate::syntax::{Script, Setting, Statement, Text, parse};

/// Parsing, binding and even dropping a syntax tree recurse as deep as its longest chain of operators.
const STACK_BYTES_PER_TOKEN: usize = 5 << 10;
/// What the deepest nesting takes.
const LEAST_STACK_BYTES: usize = 64 << 20;

pub struct PlannedJob {
    pub graph: Graph,
    pub settings: Settings,
}

/// A job that has been found sound, and how it came to be planned.
pub(crate) struct Outline<'a> {
    pub statements: &'a [(Span, Statement)],
    /// For each statement, the number of steps that the plan had after it.
    pub step_counts: &'a [usize],
    pub planner: &'a Planner<'a>,
    /// The steps whose rows are written.
    pub outputs: &'a [usize],
    pub options: &'a Placed,
}

pub fn plan(sql: &str, environment: &Environment) -> Result<PlannedJob> {
    plan_then(sql, environment, Plan::sharing, &|job, _| Ok(job))
}

/// Finds any fault in a job that may only define names, and says whether it has something to run.
pub fn check(sql: &str, environment: &Environment) -> Result<bool> {
    with_deep_stack(sql, &|script| {
        Ok(plan_script(script, environment, Plan::sharing, &|_, _| Ok(()))?.is_some())
    })
}

/// The bytes of each statement that has its `;`, and where one that lacks it starts.
pub fn split(sql: &str) -> (Vec<Range<usize>>, Option<usize>) {
    let Text { statements, unfinished, .. } = Text::new(sql);
    (statements, unfinished)
}

type Then<'a, T> = &'a (dyn Fn(PlannedJob, Outline) -> Result<T> + Sync);

/// `empty` makes the plan that the steps are added to.
pub(crate) fn plan_then<T: Send>(
    sql: &str,
    environment: &Environment,
    empty: fn() -> Plan,
    then: Then<T>,
) -> Result<T> {
    let planned = with_deep_stack(sql, &|script| plan_script(script, environment, empty, then))?;
    Ok(planned
        .ok_or_else(|| "the job has no SELECT and no INSERT INTO, so there is nothing to run".to_owned())?)
}

fn with_deep_stack<T: Send>(sql: &str, work: &(dyn Fn(&Script) -> Result<T> + Sync)) -> Result<T> {
    let script = Script::new(sql)?;
    let stack_bytes = LEAST_STACK_BYTES + STACK_BYTES_PER_TOKEN * script.tokens.len();
    std::thread::scope(|scope| {
        let planner =
            std::thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, || work(&script));
        match planner.map(|planner| planner.join()) {
            Ok(Ok(planned)) => planned,
            Ok(Err(_)) => Err("the planner failed on this job; please report it".to_owned().into()),
            Err(cause) => Err(format!(
                "planning a job of this length takes a thread with {} MB of address space, which was refused: {cause}",
                stack_bytes >> 20
            )
            .into()),
        }
    })
}

/// Those that hold at the end hold for the whole job.
fn settings_of(statements: &[(Span, Statement)]) -> Vec<&Setting> {
    let mut settings = Vec::new();
    for (_, statement) in statements {
        match statement {
            Statement::Set(setting) => settings.push(setting),
            Statement::Reset(key) => {
                settings.retain(|setting| key.as_ref().is_some_and(|key| *key != setting.key))
            }
            _ => {}
        }
    }
    settings
}

/// There is no result if there is nothing to run.
fn plan_script<T>(
    script: &Script,
    environment: &Environment,
    empty: fn() -> Plan,
    then: Then<T>,
) -> Result<Option<T>> {
    let statements = parse(script)?;
    let options = Placed::new(settings_of(&statements), Span::empty(), environment)?;
    let stated = Settings::new(&options.values).map_err(|error| options.blame(error))?;
    let for_batch = stated.clone().for_batch();
    let planned = |settings| JobPlanner::plan(empty(), &statements, &script.hints, environment, settings);
    let mut settings = if stated.mode == Mode::Streaming { &stated } else { &for_batch };
    let mut job = planned(settings)?;
    if settings.is_batch()
        && let Some(table) = job.endless_input()?
    {
        if stated.mode == Mode::Batch {
            let message = format!("a batch needs inputs that end, and table `{table}` does not");
            return Err(SqlError::new(options.span_of("execution.runtime-mode"), message));
        }
        (settings, job) = (&stated, planned(&stated)?);
    }
    let JobPlanner { planner, outputs, step_counts, .. } = &job;
    if outputs.is_empty() {
        return Ok(None);
    }
    let (plan, written) = (&planner.plan, Vec::from_iter(outputs.iter().map(|output| output.rows.step)));
    for step in written.iter().flat_map(|&step| plan.indexes_behind(step).into_iter().rev()) {
        if let Some(message) = plan.refusal_of_changes(&plan.steps[step]) {
            return Err(SqlError::new(
                statements[step_counts.partition_point(|&count| count <= step)].0,
                message,
            ));
        }
    }
    refuse_writing_to_inputs(plan, &written, outputs.iter().filter_map(|output| output.table.as_deref()))?;
    let (rewritten, has_changed_a_join) = plan.rewritten(&written);
    let mut graph = graph_of(&rewritten, outputs, environment, settings)?;
    graph.unrewritten = has_changed_a_join
        .then(|| graph_of(plan, outputs, environment, settings).map(Box::new))
        .transpose()?;
    let outline =
        Outline { statements: &statements, step_counts, planner, outputs: &written, options: &options };
    then(PlannedJob { graph, settings: settings.clone() }, outline).map(Some)
}

fn graph_of(
    plan: &Plan,
    outputs: &[JobOutput],
    environment: &Environment,
    settings: &Settings,
) -> Result<Graph> {
    let mut destinations =
        Destinations { plan, environment, is_batch: settings.is_batch(), taken: BTreeMap::new() };
    let outputs = outputs.iter().map(|output| destinations.add(output));
    let mut graph = lower(plan, outputs.collect::<Result<_>>()?, settings)?;
    graph.removed_sinks = Some(Arc::new(UnsentRows { folder: environment.folder_at(Span::empty()).into() }));
    Ok(graph)
}
