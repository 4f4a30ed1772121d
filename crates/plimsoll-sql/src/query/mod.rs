//! Plans queries: what they read from, `SELECT` itself, set operations, order and limits.

mod aggregates;
mod catalog;
mod custom;
mod from;
mod grouping;
mod grouping_sets;
mod join;
mod join_kinds;
mod order;
mod over;
mod over_frames;
mod over_window;
mod pattern;
mod pattern_terms;
mod rank;
mod select;
mod sets;
mod subquery;
mod unnest;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use plimsoll_engine::keys::Direction;
use sqlparser::ast::{BinaryOperator, Expr, Ident, Query, TableAlias};
use sqlparser::tokenizer::Span;

pub(crate) use self::catalog::Named;
use crate::binder::Context;
use crate::column::Column;
use crate::environment::Environment;
use crate::error::{Result, SqlError};
use crate::plan::{Plan, Relation};
use crate::scalar::BoundExpr;
use crate::settings::Settings;
use crate::syntax::{CreateTable, Hint};

pub(crate) struct Planner<'a> {
    pub plan: Plan,
    pub context: Rc<Context>,
    pub catalog: BTreeMap<String, Named>,
    /// Also those of tables without a connector, which others can only be `LIKE`.
    pub declarations: BTreeMap<String, CreateTable>,
    environment: &'a Environment<'a>,
    settings: &'a Settings,
    hints: &'a [Hint],
    used_hints: BTreeSet<usize>,
    /// While a correlated subquery is planned: the distinct values of the outer columns that it names. Each of
    /// its queries ends with those columns, and gives its rows for each of their values.
    domain: Option<Relation>,
}

/// What is to be computed from a relation once its rows are in order.
struct Selection {
    input: Relation,
    filter: Option<BoundExpr>,
    columns: Vec<Column>,
    order: Vec<(Column, Direction)>,
}

impl<'a> Planner<'a> {
    pub fn new(
        plan: Plan,
        environment: &'a Environment<'a>,
        settings: &'a Settings,
        hints: &'a [Hint],
    ) -> Self {
        let (extensions, parameters) = (environment.extensions.clone(), environment.parameters.clone());
        let context =
            Rc::new(Context { zone: settings.zone, extensions, parameters, functions: BTreeMap::new() });
        let (catalog, declarations, used_hints) = Default::default();
        Self { plan, context, catalog, declarations, environment, settings, hints, used_hints, domain: None }
    }

    /// A query whose order of rows someone will see.
    pub fn result(&mut self, query: &Query) -> Result<Relation> {
        self.with_names(query, true)
    }

    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        self.with_names(query, false)
    }

    fn with_names(&mut self, query: &Query, is_result: bool) -> Result<Relation> {
        self.plan.check_size()?;
        let Some(with) = &query.with else { return self.ordered(query, is_result) };
        if with.recursive {
            return Err(SqlError::unsupported(with.with_token.0.span, "WITH RECURSIVE"));
        }
        let outer = self.catalog.clone();
        let defined = with.cte_tables.iter().try_for_each(|table| {
            let relation = self.uncorrelated(|planner| planner.query(&table.query))?;
            let relation = renamed(relation, &column_names(&table.alias)?)?;
            self.catalog.insert(table.alias.name.value.clone(), Named { relation, table: None });
            Ok(())
        });
        let relation = defined.and_then(|()| self.ordered(query, is_result));
        self.catalog = outer;
        relation
    }

    fn uncorrelated<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        let domain = self.domain.take();
        (plan(self), self.domain = domain).0
    }

    fn refuse_updates(&self, input: &Relation, span: Span, construct: &str) -> Result<()> {
        SqlError::refuse_any(
            || span,
            [(self.plan.updates(input), &format!("{construct} over a result that is updated"))],
        )
    }
}

fn column_names(alias: &TableAlias) -> Result<Vec<Ident>> {
    let has_type = alias.columns.iter().any(|column| column.data_type.is_some());
    SqlError::refuse_any(|| alias.name.span, [(has_type, "a type in a list of aliases")])?;
    Ok(alias.columns.iter().map(|column| column.name.clone()).collect())
}

/// `names` is empty, or has one for each column but those of an outer query.
pub(crate) fn renamed(mut relation: Relation, names: &[Ident]) -> Result<Relation> {
    let own = relation.columns.iter().filter(|column| !column.is_outer()).count();
    if let Some(first) = names.first().filter(|_| names.len() != own) {
        return Err(SqlError::new(first.span, format!("{} names are given for {own} columns", names.len())));
    }
    relation.columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.value));
    // As on Flink, a second `id` becomes `id0`.
    let mut taken = BTreeSet::new();
    for Column { name, .. } in &mut relation.columns[..own] {
        let numbered = (0..).map(|number| format!("{name}{number}"));
        *name = [name.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default();
    }
    Ok(relation)
}

/// The parts of a condition that are joined by `AND`.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut parts, mut unsplit) = (Vec::new(), vec![condition]);
    while let Some(expr) = unsplit.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => unsplit.extend([&**right, left]),
            Expr::Nested(inner) => unsplit.push(inner),
            _ => parts.push(expr),
        }
    }
    parts
}
