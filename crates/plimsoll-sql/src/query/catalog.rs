//! The tables, views and functions that a job has defined so far.

use std::rc::Rc;

use plimsoll_connectors::did_you_mean;
use sqlparser::ast::Ident;

use super::Planner;
use crate::binder::Binder;
use crate::error::{Result, SqlError};
use crate::plan::{Operation, Relation};
use crate::scalar::BoundExpr;
use crate::syntax::{CreateTable, FunctionDef, Hint, IfTaken};
use crate::table::TableDef;

#[derive(Clone)]
pub(crate) struct Named {
    pub relation: Relation,
    /// Absent for a view.
    pub table: Option<Rc<TableDef>>,
}

fn unknown<'n>(kind: &str, name: &Ident, known: impl IntoIterator<Item = &'n String>) -> SqlError {
    let hint = did_you_mean(&name.value, known.into_iter().map(String::as_str));
    SqlError::new(name.span, format!("unknown {kind} `{}`{hint}", name.value))
}

/// Whether to define `name`.
fn may_define(is_taken: bool, if_taken: IfTaken, kind: &str, name: &Ident) -> Result<bool> {
    match if_taken {
        IfTaken::Fails if is_taken => {
            Err(SqlError::new(name.span, format!("there is already a {kind} `{}`", name.value)))
        }
        _ => Ok(!is_taken || if_taken == IfTaken::Replaces),
    }
}

impl Planner<'_> {
    fn scanned(&mut self, table: TableDef) -> Named {
        let table = Rc::new(table);
        Named {
            relation: self.plan.add(Operation::Scan(table.clone()), &[], table.columns.clone()),
            table: Some(table),
        }
    }

    fn table_of(&self, declaration: &CreateTable) -> Result<TableDef> {
        TableDef::new(declaration, self.environment, self.settings, &self.context)
    }

    pub(super) fn one_row(&mut self) -> Result<Relation> {
        let is_it = |step: &crate::plan::Step| {
            matches!(step.operation, Operation::Scan(_)) && step.columns.is_empty()
        };
        Ok(match self.plan.steps.iter().position(is_it) {
            Some(step) => self.plan.relation(step),
            None => self.scanned(TableDef::one_row(self.environment)?).relation,
        })
    }

    /// A table with a hint after its name is read, or written, apart from its other mentions.
    pub fn named(&mut self, name: &Ident) -> Result<Named> {
        let hint = self.hints.iter().position(|hint| hint.after == name.span.end);
        let named = self.catalog.get(&name.value).filter(|named| hint.is_none() || named.table.is_none());
        match (named, self.declarations.get(&name.value), hint) {
            (Some(named), ..) => Ok(named.clone()),
            (None, Some(declaration), Some(hint)) => {
                let mut table =
                    self.table_of(&declaration.clone().with_options(&self.hints[hint].options))?;
                table.spec.name += &format!(" (hint {})", hint + 1);
                self.used_hints.insert(hint);
                Ok(self.scanned(table))
            }
            (None, Some(declaration), None) => Ok(self.scanned(self.table_of(declaration)?)),
            (None, None, _) => Err(unknown("table", name, self.catalog.keys())),
        }
    }

    pub fn warn_of_unused_hints(&self) {
        let is_run = |hint: &Hint| hint.span.start.line >= self.environment.first_line_to_run;
        if self
            .hints
            .iter()
            .enumerate()
            .any(|(index, hint)| is_run(hint) && !self.used_hints.contains(&index))
        {
            tracing::warn!("an OPTIONS hint does nothing unless it comes straight after a table's name");
        }
    }

    pub fn declaration(&self, name: &Ident) -> Result<&CreateTable> {
        self.declarations.get(&name.value).ok_or_else(|| unknown("table", name, self.declarations.keys()))
    }

    /// Whether to define a table or a view of this name. If so, any other is gone.
    pub fn make_room_for(&mut self, name: &Ident, if_taken: IfTaken) -> Result<bool> {
        let is_taken = self.catalog.contains_key(&name.value) || self.declarations.contains_key(&name.value);
        let defines = may_define(is_taken, if_taken, "table or view", name)?;
        if defines {
            _ = (self.catalog.remove(&name.value), self.declarations.remove(&name.value));
        }
        Ok(defines)
    }

    pub fn declare(&mut self, declaration: CreateTable) -> Result<()> {
        if declaration.options.iter().any(|option| option.key == "connector") {
            let named = self.scanned(self.table_of(&declaration)?);
            self.catalog.insert(declaration.name.value.clone(), named);
        }
        self.declarations.insert(declaration.name.value.clone(), declaration);
        Ok(())
    }

    pub fn define_function(&mut self, function: &FunctionDef, if_taken: IfTaken) -> Result<()> {
        let name = function.name.value.to_uppercase();
        if may_define(self.context.defines(&name), if_taken, "function", &function.name)? {
            Rc::make_mut(&mut self.context).functions.insert(name, Rc::new(function.clone()));
            let args = function.parameters.iter().enumerate();
            let args = args
                .map(|(index, (_, data_type))| BoundExpr::column(index, data_type.clone(), String::new()));
            Binder::new(&[], &self.context).expand(function, args.collect())?;
        }
        Ok(())
    }

    pub fn drop_named(&mut self, kind: &str, name: &Ident, if_exists: bool) -> Result<()> {
        let is_table = self.declarations.contains_key(&name.value);
        let was_there = match kind {
            "FUNCTION" => {
                Rc::make_mut(&mut self.context).functions.remove(&name.value.to_uppercase()).is_some()
            }
            _ if is_table != (kind == "TABLE") => false,
            _ => self.catalog.remove(&name.value).is_some() | self.declarations.remove(&name.value).is_some(),
        };
        if was_there || if_exists { Ok(()) } else { Err(unknown(&kind.to_lowercase(), name, [])) }
    }
}
