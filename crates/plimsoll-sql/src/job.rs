//! Plans a whole job, statement by statement.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use plimsoll_connectors::{SinkPlan, UnsentRows, did_you_mean};
use plimsoll_engine::Graph;
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Span;

use crate::destination::{Destinations, JobOutput, refuse_writing_to_inputs};
use crate::error::{Result, SqlError};
use crate::extensions::Extensions;
use crate::lower::lower;
use crate::plan::{Column, Operation, Plan, Relation, Role};
use crate::query::{Named, Planner, renamed};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast, not_null};
use crate::settings::{Placed, Settings};
use crate::syntax::{Statement, parse, tokens_of};
use crate::table::TableDef;
use crate::types::{common_type, type_name};

/// Parsing, binding and even dropping a syntax tree recurse as deep as its longest chain of operators.
const STACK_BYTES_PER_TOKEN: usize = 5 << 10;
/// What the deepest nesting takes.
const LEAST_STACK_BYTES: usize = 64 << 20;

/// What a job's text refers to outside itself.
pub struct Environment<'a> {
    /// What relative paths are relative to.
    pub folder: PathBuf,
    pub extensions: &'a Extensions,
    pub variable: &'a (dyn Fn(&str) -> Option<String> + Sync),
    /// Where the rows of a bare `SELECT` go, given their columns.
    pub results: &'a (dyn Fn(&Fields) -> SinkPlan + Sync),
    /// Options for the tables that are read and do not set them.
    pub table_defaults: &'a [(&'static str, String)],
}

pub struct PlannedJob {
    pub graph: Graph,
    pub settings: Settings,
}

/// A job that has been found sound, and how it came to be planned.
pub(crate) struct Outline<'a> {
    pub statements: &'a [(Span, Statement)],
    /// For each statement, the number of steps that the plan had after it.
    pub step_counts: &'a [usize],
    pub planner: &'a Planner,
    /// The steps whose rows are written.
    pub outputs: &'a [usize],
    pub options: &'a Placed,
}

pub fn plan(sql: &str, environment: &Environment) -> Result<PlannedJob> {
    plan_then(sql, environment, Plan::sharing, &|job, _| Ok(job))
}

type Then<'a, T> = &'a (dyn Fn(PlannedJob, Outline) -> Result<T> + Sync);

/// `empty` makes the plan that the steps are added to.
pub(crate) fn plan_then<T: Send>(
    sql: &str,
    environment: &Environment,
    empty: fn() -> Plan,
    then: Then<T>,
) -> Result<T> {
    let stack_bytes = LEAST_STACK_BYTES + STACK_BYTES_PER_TOKEN * tokens_of(sql)?.len();
    std::thread::scope(|scope| {
        let planner = std::thread::Builder::new()
            .stack_size(stack_bytes)
            .spawn_scoped(scope, || plan_statements(sql, environment, empty(), then));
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

fn plan_statements<T>(sql: &str, environment: &Environment, mut plan: Plan, then: Then<T>) -> Result<T> {
    let statements = parse(sql)?;
    let set = statements.iter().filter_map(|(_, statement)| {
        if let Statement::Set(setting) = statement { Some(setting) } else { None }
    });
    let options = Placed::new(set, Span::empty(), environment)?;
    let settings = Settings::new(&options.values).map_err(|error| options.blame(error))?;
    crate::zone::set_job_zone(settings.zone);
    plan.corrects = settings.lateness_ms.is_some();

    let mut job = JobPlanner {
        planner: Planner { plan, extensions: Rc::new(environment.extensions.clone()), ..Planner::default() },
        environment,
        settings: &settings,
        outputs: Vec::new(),
    };
    let mut step_counts = Vec::new();
    for (span, statement) in &statements {
        job.statement(statement, *span)
            .and_then(|()| Ok(job.planner.plan.check_size()?))
            .map_err(|error| error.or_at(|| *span))?;
        step_counts.push(job.planner.plan.steps.len());
    }
    if job.outputs.is_empty() {
        return Err("the job has no SELECT and no INSERT INTO, so there is nothing to run".to_owned().into());
    }
    let (plan, written) =
        (&job.planner.plan, Vec::from_iter(job.outputs.iter().map(|output| output.rows.step)));
    for step in written.iter().flat_map(|&step| plan.indexes_behind(step).into_iter().rev()) {
        if let Some(message) = plan.refusal_of_changes(&plan.steps[step]) {
            return Err(SqlError::new(
                statements[step_counts.partition_point(|&count| count <= step)].0,
                message,
            ));
        }
    }
    refuse_writing_to_inputs(
        plan,
        &written,
        job.outputs.iter().filter_map(|output| output.table.as_deref()),
    )?;
    let mut destinations = Destinations { plan, environment, taken: BTreeMap::new() };
    let outputs = job.outputs.iter().map(|output| destinations.add(output));
    let mut graph = lower(plan, outputs.collect::<Result<_>>()?, &settings)?;
    graph.removed_sinks = Some(Arc::new(UnsentRows { folder: environment.folder.clone() }));
    let (statements, step_counts, planner) = (&statements, &step_counts, &job.planner);
    let outline = Outline { statements, step_counts, planner, outputs: &written, options: &options };
    then(PlannedJob { graph, settings: settings.clone() }, outline)
}

struct JobPlanner<'a> {
    planner: Planner,
    environment: &'a Environment<'a>,
    settings: &'a Settings,
    outputs: Vec<JobOutput>,
}

impl JobPlanner<'_> {
    fn statement(&mut self, statement: &Statement, span: Span) -> Result<()> {
        match statement {
            Statement::Set(_) => Ok(()),
            Statement::CreateTable(create) => {
                let table = Rc::new(TableDef::new(create, self.environment, self.settings)?);
                let relation =
                    self.planner.plan.add(Operation::Scan(table.clone()), &[], table.columns.clone());
                self.define(&create.name, create.if_not_exists, Named { relation, table: Some(table) })
            }
            Statement::CreateView { name, columns, query, if_not_exists } => {
                let relation = renamed(self.planner.query(query)?, columns)?;
                self.define(name, *if_not_exists, Named { relation, table: None })
            }
            Statement::Select(_) if self.outputs.iter().any(|output| output.table.is_none()) => {
                Err("a job prints one SELECT at most; send the others to tables with INSERT INTO"
                    .to_owned()
                    .into())
            }
            Statement::Select(query) => self
                .planner
                .query(query)
                .map(|rows| self.outputs.push(JobOutput { table: None, rows, span, overwrites: false })),
            Statement::Insert { table, columns, query, overwrites } => {
                let rows = self.planner.query(query)?;
                self.insert(table, columns, &rows, *overwrites)
            }
        }
    }

    fn define(&mut self, name: &Ident, if_not_exists: bool, named: Named) -> Result<()> {
        if self.planner.catalog.contains_key(&name.value) && !if_not_exists {
            return Err(SqlError::new(
                name.span,
                format!("there is already a table or view `{}`", name.value),
            ));
        }
        self.planner.catalog.entry(name.value.clone()).or_insert(named);
        Ok(())
    }

    fn insert(&mut self, name: &Ident, listed: &[Ident], rows: &Relation, overwrites: bool) -> Result<()> {
        let table = self
            .planner
            .named(name)?
            .table
            .clone()
            .ok_or_else(|| SqlError::new(name.span, "a view cannot be written to"))?;
        if let Some(column) = &table.stored_metadata {
            return Err(SqlError::new(
                column.span,
                "writing a metadata column is not supported; declare it VIRTUAL",
            ));
        }
        let fields = &table.spec.columns;
        if let Some(unknown) = listed.iter().find(|column| fields.find(&column.value).is_none()) {
            let hint = did_you_mean(&unknown.value, fields.iter().map(|field| field.name().as_str()));
            return Err(SqlError::new(unknown.span, format!("unknown column `{}`{hint}", unknown.value)));
        }
        let is_repeated = |(index, column): &(usize, &Ident)| {
            listed[..*index].iter().any(|other| other.value == column.value)
        };
        if let Some((_, column)) = listed.iter().enumerate().find(is_repeated) {
            return Err(SqlError::new(column.span, format!("column `{}` is listed twice", column.value)));
        }
        let wanted = if listed.is_empty() { fields.len() } else { listed.len() };
        if rows.columns.len() != wanted {
            return Err(SqlError::new(
                name.span,
                format!(
                    "`{}` takes {wanted} columns, and the query gives {}",
                    name.value,
                    rows.columns.len()
                ),
            ));
        }
        let columns = fields.iter().enumerate().map(|(index, field)| {
            let place = if listed.is_empty() {
                Some(index)
            } else {
                listed.iter().position(|column| column.value == *field.name())
            };
            if place.is_none() && !field.is_nullable() {
                let message = format!("column `{}` is NOT NULL, so it must be listed", field.name());
                return Err(SqlError::new(name.span, message));
            }
            let value = place.map_or(Ok(BoundExpr::null(field.data_type())), |place| {
                assign(rows.columns[place].value.clone(), field)
            });
            let value = value.map_err(|message| SqlError::new(name.span, message))?;
            Ok(Column::new(
                field.name(),
                if field.is_nullable() { value } else { not_null(value) },
                Role::Plain,
            ))
        });
        let mut rows = self.planner.plan.calc(rows, None, columns.collect::<Result<_>>()?);
        // Several statements that write one table share one sink.
        if let Some(index) = self
            .outputs
            .iter()
            .position(|other| other.table.as_ref().is_some_and(|other| Rc::ptr_eq(other, &table)))
        {
            if overwrites || self.outputs[index].overwrites {
                let message =
                    "a table that is overwritten is written by one statement; join them with UNION ALL";
                return Err(SqlError::new(name.span, message));
            }
            rows = self.planner.union([self.outputs.remove(index).rows, rows])?;
        }
        self.outputs.push(JobOutput { table: Some(table), rows, span: name.span, overwrites });
        Ok(())
    }
}

/// A value may be widened to fit its column, or rounded to it, but not cut short.
fn assign(value: BoundExpr, field: &Field) -> Result<BoundExpr, String> {
    let (from, to) = (value.data_type.clone(), field.data_type());
    let fits = match (&from, to) {
        (DataType::Timestamp(..), DataType::Timestamp(..)) => true,
        _ if from.is_numeric() && to.is_numeric() && !to.is_integer() => true,
        _ => common_type(&from, to).as_ref() == Some(to),
    };
    if fits {
        return cast(value, to);
    }
    Err(format!(
        "column `{}` is {}, and the query gives {}; add a CAST",
        field.name(),
        type_name(to),
        type_name(&from)
    ))
}
