//! What each statement does to a job: it defines a name, or adds an output.

use std::collections::BTreeSet;
use std::rc::Rc;

use arrow::datatypes::{DataType, FieldRef};
use plimsoll_connectors::did_you_mean;
use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::tokenizer::Span;

use crate::binder::Binder;
use crate::column::{Column, Role};
use crate::destination::JobOutput;
use crate::environment::Environment;
use crate::error::{Result, SqlError};
use crate::functions;
use crate::plan::{Plan, Relation, Step};
use crate::query::{Named, Planner, renamed};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{assign, cast_plain, not_null};
use crate::settings::Settings;
use crate::syntax::{ColumnDef, ColumnKind, CreateTable, Hint, IfTaken, Insert, Statement};
use crate::types::{is_interval, type_name};

pub(crate) struct JobPlanner<'a> {
    pub planner: Planner<'a>,
    pub outputs: Vec<JobOutput>,
    /// For each statement, the number of steps that the plan had after it.
    pub step_counts: Vec<usize>,
}

fn refuse_untyped(rows: &Relation) -> Result<(), String> {
    let untyped = rows.columns.iter().find(|column| column.value.data_type == DataType::Null);
    untyped.map_or(Ok(()), |column| {
        Err(format!("column `{}` has no type; write CAST(NULL AS type)", column.name))
    })
}

impl<'a> JobPlanner<'a> {
    pub fn plan(
        mut plan: Plan,
        statements: &[(Span, Statement)],
        hints: &'a [Hint],
        environment: &'a Environment<'a>,
        settings: &'a Settings,
    ) -> Result<Self> {
        (plan.corrects, plan.job_zone) = (settings.lateness_ms.is_some(), settings.zone);
        let planner = Planner::new(plan, environment, settings, hints);
        let mut job = Self { planner, outputs: Vec::new(), step_counts: Vec::new() };
        for (span, statement) in statements {
            job.statement(statement, *span, span.start.line >= environment.first_line_to_run)
                .and_then(|()| Ok(job.planner.plan.check_size()?))
                .map_err(|error| error.or_at(|| *span))?;
            job.step_counts.push(job.planner.plan.steps.len());
        }
        job.planner.warn_of_unused_hints();
        Ok(job)
    }

    /// The name of a table that some output reads and that does not end.
    pub fn endless_input(&self) -> Result<Option<String>> {
        for table in self.outputs.iter().flat_map(|output| self.planner.plan.tables_behind(output.rows.step))
        {
            if !table.is_finite()? {
                return Ok(Some(table.spec.name.clone()));
            }
        }
        Ok(None)
    }

    fn statement(&mut self, statement: &Statement, span: Span, runs: bool) -> Result<()> {
        let planner = &mut self.planner;
        let printed = match statement {
            Statement::Set(_) | Statement::Reset(_) | Statement::Nothing => return Ok(()),
            Statement::CreateTable(create, query, if_taken) => {
                return self.create(create, query.as_deref(), *if_taken, runs);
            }
            Statement::CreateView { name, columns, query, if_taken } => {
                let relation = renamed(planner.query(query)?, columns)?;
                if planner.make_room_for(name, *if_taken)? {
                    planner.catalog.insert(name.value.clone(), Named { relation, table: None });
                }
                return Ok(());
            }
            Statement::CreateFunction(function, if_taken) => {
                return planner.define_function(function, *if_taken);
            }
            Statement::Alter(name, alteration) => {
                let altered = planner.declaration(name)?.clone().altered(alteration)?;
                planner.drop_named("TABLE", name, false)?;
                planner.make_room_for(&altered.name, IfTaken::Fails)?;
                return planner.declare(altered);
            }
            Statement::RenameView(name, new_name) => {
                let view = planner.named(name)?;
                planner.drop_named("VIEW", name, false)?;
                return planner
                    .make_room_for(new_name, IfTaken::Fails)
                    .map(|_| _ = planner.catalog.insert(new_name.value.clone(), view));
            }
            Statement::Drop { kind, name, if_exists } => return planner.drop_named(kind, name, *if_exists),
            _ if !runs => return Ok(()),
            Statement::Insert(Insert { table, columns, fixed, query, overwrites }) => {
                let rows = planner.result(query)?;
                return self.insert(table, columns, fixed, &rows, *overwrites);
            }
            Statement::Select(query) => planner.result(query)?,
            Statement::Explain(query) => self.explain(query)?,
            Statement::Show(what) => self.show(what)?,
            Statement::Describe(name) => self.describe(name)?,
        };
        self.print(printed, span)
    }

    fn print(&mut self, mut rows: Relation, span: Span) -> Result<()> {
        if self.outputs.iter().any(|output| output.table.is_none()) {
            return Err("a job prints one SELECT at most; send the others to tables with INSERT INTO"
                .to_owned()
                .into());
        }
        refuse_untyped(&rows)?;
        if rows.columns.iter().any(|column| is_interval(&column.value.data_type)) {
            let mut columns = rows.columns.clone();
            for Column { value, .. } in
                columns.iter_mut().filter(|column| is_interval(&column.value.data_type))
            {
                *value = cast_plain(value.clone(), &DataType::Utf8)?;
            }
            rows = self.planner.plan.calc(&rows, None, columns);
        }
        self.outputs.push(JobOutput { table: None, rows, span, overwrites: false });
        Ok(())
    }

    fn show(&mut self, what: &str) -> Result<Relation> {
        let Planner { catalog, declarations, context, .. } = &self.planner;
        let own_functions = context.functions.keys().chain(context.extensions.functions.keys());
        let (title, names): (_, BTreeSet<&str>) = match what {
            "TABLES" => {
                ("table name", catalog.keys().chain(declarations.keys()).map(String::as_str).collect())
            }
            "VIEWS" => (
                "view name",
                catalog.keys().filter(|name| !declarations.contains_key(*name)).map(String::as_str).collect(),
            ),
            _ => (
                "function name",
                own_functions
                    .map(String::as_str)
                    .chain(functions::names().map(|name| name as &str))
                    .collect(),
            ),
        };
        let rows = names.into_iter().map(|name| vec![Some(name.to_owned())]).collect();
        self.planner.table_of_text(&[title], rows)
    }

    /// The steps of a query, each with the rows that it gives.
    fn explain(&mut self, query: &Query) -> Result<Relation> {
        let (last, plan) = (self.planner.result(query)?.step, &self.planner.plan);
        let row = |step: &Step| {
            let names = Vec::from_iter(step.columns.iter().map(|column| column.name.as_str())).join(", ");
            vec![Some(step.rows.clone()), Some(names), Some(format!("{:?}", step.changes).to_lowercase())]
        };
        let rows = plan.steps_behind(last).into_iter().rev().map(row).collect();
        self.planner.table_of_text(&["rows", "columns", "changes"], rows)
    }

    fn describe(&mut self, name: &Ident) -> Result<Relation> {
        let Named { relation, table } = self.planner.named(name)?;
        let schema = table.and(self.planner.declarations.get(&name.value)).map(|table| &table.schema);
        let rows = relation.columns.iter().enumerate().map(|(index, column)| {
            let is_named = |name: &Ident| name.value == column.name;
            let key =
                schema.filter(|schema| schema.primary_key.iter().any(is_named)).map(|_| "PRIMARY KEY".into());
            let extras = schema.and_then(|schema| match &schema.columns[index].kind {
                ColumnKind::Physical { nullable, .. } => (!nullable).then(|| "NOT NULL".into()),
                ColumnKind::Computed(expr) => Some(format!("AS {expr}")),
                ColumnKind::Metadata { key, .. } => Some(format!("METADATA FROM '{key}'")),
            });
            let watermark =
                schema.and_then(|schema| schema.watermark.as_ref()).filter(|(name, _)| is_named(name));
            let (name, data_type) = (column.name.clone(), type_name(&column.value.data_type));
            vec![Some(name), Some(data_type), key, extras, watermark.map(|(_, expr)| expr.to_string())]
        });
        let rows = rows.collect();
        self.planner.table_of_text(&["name", "type", "key", "extras", "watermark"], rows)
    }

    fn create(
        &mut self,
        create: &CreateTable,
        query: Option<&Query>,
        if_taken: IfTaken,
        runs: bool,
    ) -> Result<()> {
        let mut table = match &create.like {
            Some(like) => create.like(like, self.planner.declaration(&like.table)?)?,
            None => create.clone(),
        };
        let rows = query.map(|query| self.planner.result(query)).transpose()?;
        let mut listed = Vec::new();
        for Column { name, value, .. } in rows.iter().flat_map(|rows| &rows.columns) {
            // As on Flink, a column that is declared as well keeps its place among those of the query.
            let (columns, name) = (&mut table.schema.columns, Ident::with_span(create.name.span, name));
            let declared = columns
                .iter()
                .position(|column| column.name.value == name.value)
                .map(|place| columns.remove(place));
            let kind = ColumnKind::Physical { data_type: value.data_type.clone(), nullable: true };
            columns.push(declared.unwrap_or(ColumnDef { name: name.clone(), kind }));
            listed.push(name);
        }
        rows.as_ref().map_or(Ok(()), refuse_untyped)?;
        if !self.planner.make_room_for(&create.name, if_taken)? {
            return Ok(());
        }
        self.planner.declare(table)?;
        rows.filter(|_| runs).map_or(Ok(()), |rows| self.insert(&create.name, &listed, &[], &rows, false))
    }

    /// `fixed` gives the values of the columns that the rows do not fill.
    fn insert(
        &mut self,
        name: &Ident,
        listed: &[Ident],
        fixed: &[(Ident, Expr)],
        rows: &Relation,
        overwrites: bool,
    ) -> Result<()> {
        let table = self
            .planner
            .named(name)?
            .table
            .ok_or_else(|| SqlError::new(name.span, "a view cannot be written to"))?;
        if let Some(column) = &table.stored_metadata {
            return Err(SqlError::new(
                column.span,
                "writing a metadata column is not supported; declare it VIRTUAL",
            ));
        }
        let fields = &table.spec.columns;
        let is_open = |field: &&FieldRef| fixed.iter().all(|(column, _)| column.value != *field.name());
        let all = Vec::from_iter(fields.iter().filter(is_open).map(|field| Ident::new(field.name())));
        let listed = if listed.is_empty() { &all } else { listed };
        let (wanted, mut values) =
            (listed.len(), Vec::from_iter(rows.columns.iter().map(|column| column.value.clone())));
        values.extend(Binder::new(&[], &self.planner.context).all(fixed.iter().map(|(_, value)| value))?);
        let listed = Vec::from_iter(listed.iter().chain(fixed.iter().map(|(column, _)| column)).cloned());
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
        let columns = fields.iter().map(|field| {
            let place = listed.iter().position(|column| column.value == *field.name());
            if place.is_none() && !field.is_nullable() {
                let message = format!("column `{}` is NOT NULL, so it must be listed", field.name());
                return Err(SqlError::new(name.span, message));
            }
            let value = place.map_or(Ok(BoundExpr::null(field.data_type())), |place| {
                assign(values[place].clone(), field.data_type(), table.spec.zone)
            });
            let value =
                value.map_err(|why| SqlError::new(name.span, format!("column `{}` {why}", field.name())))?;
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
            rows = self.planner.plan.union([self.outputs.remove(index).rows, rows])?;
        }
        self.outputs.push(JobOutput { table: Some(table), rows, span: name.span, overwrites });
        Ok(())
    }
}
