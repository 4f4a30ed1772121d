//! Where each result goes, and in what form. A sink that cannot take a result's updates is refused here.

use std::collections::BTreeMap;
use std::rc::Rc;

use arrow::datatypes::{DataType, Field, Fields};
use plimsoll_connectors::files::feeds;
use plimsoll_connectors::{OptionError, TableSpec, Takes, refuse_options_for_reading, share_a_client_id};
use sqlparser::tokenizer::Span;

use crate::environment::Environment;
use crate::error::{Result, SqlError};
use crate::lower::{CHANGE_COLUMN, Destination, Form};
use crate::plan::{ChangeKind, JoinKind, JoinPlan, Operation, Plan, Relation};
use crate::table::TableDef;

/// What a bare `SELECT` is called where a table's name is wanted.
const RESULTS: &str = "results";

pub(crate) struct JobOutput {
    /// With none, the rows are those of the bare `SELECT`.
    pub table: Option<Rc<TableDef>>,
    pub rows: Relation,
    /// Where the table is named.
    pub span: Span,
    pub overwrites: bool,
}

pub(crate) struct Destinations<'a> {
    pub plan: &'a Plan,
    pub environment: &'a Environment<'a>,
    pub is_batch: bool,
    /// The table that writes to each place.
    pub taken: BTreeMap<String, String>,
}

impl Destinations<'_> {
    fn form(&self, &JobOutput { ref table, ref rows, span, overwrites }: &JobOutput) -> Result<Form> {
        let (table, step) = (table.as_deref(), &self.plan.steps[rows.step]);
        let is_finite = || {
            self.plan
                .tables_behind(rows.step)
                .into_iter()
                .try_fold(true, |all, table| Ok::<_, SqlError>(all && table.is_finite()?))
        };
        Ok(match (table.map_or(Takes::ChangeLog, |table| table.connector.takes(&table.spec)), table) {
            _ if overwrites && !is_finite()? => {
                return Err(SqlError::new(
                    span,
                    "INSERT OVERWRITE needs inputs that end, such as files that are not followed",
                ));
            }
            _ if overwrites && step.updates() => Form::FinalRows,
            (Takes::Upserts, Some(table)) => Form::Upserts(table.spec.primary_key.clone()),
            _ if !step.updates() => Form::Rows,
            (Takes::ChangeLog, _) if is_finite()? => Form::FinalRows,
            (Takes::ChangeLog, _) => Form::ChangeLog,
            (Takes::Anything, _) => Form::Rows,
            _ if self.is_batch => Form::FinalRows,
            (_, table) => {
                let name = table.map_or(RESULTS, |table| &table.spec.name);
                let (why, advice) = match step.changes {
                    ChangeKind::Corrections => ("corrected by late rows", "Print it"),
                    _ => ("updated as rows come", "Group it by a window, print it"),
                };
                let message = format!(
                    "table `{name}` takes only new rows, and this result is {why}. {advice}, or write it to a table with a \
                     PRIMARY KEY and the connector 'upsert-kafka' or 'jdbc'. If the input ends, INSERT OVERWRITE writes the \
                     final rows to files"
                );
                return Err(SqlError::new(span, message));
            }
        })
    }

    pub fn add(&mut self, output: &JobOutput) -> Result<Destination> {
        let &JobOutput { ref table, ref rows, span, overwrites } = output;
        let form = self.form(output)?;
        if form == Form::ChangeLog && rows.columns.iter().any(|column| column.name == CHANGE_COLUMN) {
            let message = format!(
                "this result is printed as a change log, whose first column is `{CHANGE_COLUMN}`; give its own column `{CHANGE_COLUMN}` another name"
            );
            return Err(SqlError::new(span, message));
        }
        let with_change = |fields: &Fields| {
            let change =
                (form == Form::ChangeLog).then(|| Field::new(CHANGE_COLUMN, DataType::Utf8, false).into());
            change.into_iter().chain(fields.iter().cloned()).collect::<Fields>()
        };
        let Some(table) = table else {
            let fields = rows
                .columns
                .iter()
                .map(|column| Field::new(&column.name, column.value.data_type.clone(), true));
            let plan = (self.environment.results)(&with_change(&fields.collect()));
            return Ok(Destination { step: rows.step, table: RESULTS.into(), form, plan });
        };
        refuse_options_for_reading(table.declared_options()).map_err(|error| table.blame(error))?;
        let spec = TableSpec { columns: with_change(&table.spec.columns), ..table.spec.clone() };
        let plan = table.connector.sink(&spec).map_err(|error| table.blame(error))?;
        let keeps_rows = matches!(table.connector.takes(&spec), Takes::Appends | Takes::Upserts);
        if let Some(other) = self.taken.insert(plan.sink.describe(), spec.name.clone()).filter(|_| keeps_rows)
        {
            let message = format!(
                "tables {other} and {} are both written to {}; use one table for both",
                spec.name,
                plan.sink.describe()
            );
            return Err(table.blame(OptionError::new("path", message)));
        }
        let plan = if overwrites {
            table.connector.overwriting_sink(&spec).map_err(|error| table.blame(error))?
        } else {
            plan
        };
        Ok(Destination { step: rows.step, table: spec.name, form, plan })
    }
}

/// They would take turns at one session, and each would discard the other's messages.
fn refuse_sharing_a_client_id(tables: &[&TableDef]) -> Result<()> {
    for table in tables {
        let mut others = tables.iter().filter(|other| other.spec.name != table.spec.name);
        if let Some(other) = others.find(|other| share_a_client_id(&table.spec, &other.spec)) {
            let message = format!(
                "tables `{}` and `{}` have one 'client-id', and a broker allows one connection for each",
                table.spec.name, other.spec.name
            );
            return Err(table.blame(OptionError::new("client-id", message)));
        }
    }
    Ok(())
}

/// Files that a job wrote among those that it reads would be read again, in this run or the next.
pub(crate) fn refuse_writing_to_inputs<'t>(
    plan: &Plan,
    steps: &[usize],
    written: impl Iterator<Item = &'t TableDef>,
) -> Result<()> {
    let behind = steps.iter().flat_map(|&step| plan.steps_behind(step));
    let read = behind.filter_map(|step| match &step.operation {
        Operation::Scan(table) | Operation::Join(JoinPlan { kind: JoinKind::Lookup(table), .. }) => {
            Some(table)
        }
        _ => None,
    });
    let read: Vec<_> = read.collect();
    let written: Vec<_> = written.collect();
    refuse_sharing_a_client_id(&read.iter().map(|table| &***table).collect::<Vec<_>>())?;
    refuse_sharing_a_client_id(&written)?;
    for table in written {
        if let Some(input) = read.iter().find(|input| feeds(&table.spec, &input.spec)) {
            let message = format!(
                "table `{}` would be written among the files of its input `{}`; choose another folder",
                table.spec.name, input.spec.name
            );
            return Err(table.blame(OptionError::new("path", message)));
        }
        if let Some(input) = read.iter().find(|input| share_a_client_id(&table.spec, &input.spec)) {
            let message = format!(
                "table `{}` would be written with the 'client-id' of its input `{}`, and a broker allows one \
                 connection for each; write to a table with another id, or with none",
                table.spec.name, input.spec.name
            );
            return Err(table.blame(OptionError::new("client-id", message)));
        }
    }
    Ok(())
}
