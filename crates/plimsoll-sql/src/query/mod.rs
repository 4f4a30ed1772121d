//! Plans queries: what they read from, `SELECT` itself, unions, order and limits.

mod aggregates;
mod custom;
mod from;
mod grouping;
mod join;
mod join_terms;
mod over;
mod pattern;
mod pattern_terms;
mod rank;
mod select;

use std::collections::BTreeMap;
use std::rc::Rc;

use datafusion_expr::Operator;
use plimsoll_engine::keys::{Direction, can_be_key};
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr,
    SetOperator, SetQuantifier, Spanned, TableAlias,
};
use sqlparser::tokenizer::Span;

pub(crate) use self::aggregates::AGGREGATES;
pub(crate) use self::grouping::Grouping;
pub(crate) use self::pattern::PatternPlan;
use crate::binder::Binder;
use crate::error::{Result, SqlError};
use crate::extensions::Extensions;
use crate::plan::{Column, Operation, Plan, Relation, Role, TimeLoss};
use crate::scalar::operators::{balanced, unify};
use crate::scalar::{BoundExpr, bounded_text};
use crate::table::TableDef;
use crate::types::type_name;
use crate::zone::zone_of;

#[derive(Clone)]
pub(crate) struct Named {
    pub relation: Relation,
    /// Absent for a view.
    pub table: Option<Rc<TableDef>>,
}

#[derive(Default)]
pub(crate) struct Planner {
    pub plan: Plan,
    pub extensions: Rc<Extensions>,
    pub catalog: BTreeMap<String, Named>,
}

/// What is to be computed from a relation once its rows are in order.
struct Selection {
    input: Relation,
    filter: Option<BoundExpr>,
    columns: Vec<Column>,
    order: Vec<(Column, Direction)>,
}

impl Planner {
    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        self.plan.check_size()?;
        let Some(with) = &query.with else { return self.ordered(query) };
        if with.recursive {
            return Err(SqlError::unsupported(with.with_token.0.span, "WITH RECURSIVE"));
        }
        let outer = self.catalog.clone();
        for table in &with.cte_tables {
            let names = column_names(&table.alias)?;
            let relation = renamed(self.query(&table.query)?, &names)?;
            self.catalog.insert(table.alias.name.value.clone(), Named { relation, table: None });
        }
        let relation = self.ordered(query);
        self.catalog = outer;
        relation
    }

    fn ordered(&mut self, query: &Query) -> Result<Relation> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(SqlError::unsupported(query.span(), "a FOR clause"));
        }
        let order_by = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(terms)) => terms,
            Some(OrderByKind::All(_)) => return Err(SqlError::unsupported(query.span(), "ORDER BY ALL")),
        };
        let limit = limit_of(query)?;
        let selection = match &*query.body {
            SetExpr::Select(select) => self.select(select, order_by)?,
            body => {
                let input = self.body(body)?;
                let order = sort_keys(
                    order_by,
                    &input.columns,
                    &mut Binder::new(&input.columns).with(&self.extensions),
                )?;
                Selection { columns: input.columns.clone(), input, filter: None, order }
            }
        };
        let is_by_time = selection
            .order
            .first()
            .is_none_or(|(key, direction)| key.role.is_event_time() && !direction.descending);
        match limit {
            Some(rows @ 1..) if !is_by_time || self.plan.steps[selection.input.step].updates() => {
                Ok(self.top(selection, rows as usize, query.span()))
            }
            None if !is_by_time => {
                let (term, (key, direction)) = (&order_by[0].expr, &selection.order[0]);
                if let Some(lost) = key.role.blame(term, term.span()).filter(|_| !direction.descending) {
                    return Err(lost);
                }
                let message = "without LIMIT, a stream is ordered first by its event time, ascending: the column that has the \
                               WATERMARK, or window_time after a window (add it to GROUP BY)";
                Err(SqlError::at(&order_by[0].expr, message))
            }
            None => Ok(self.finish(selection)),
            Some(rows) => {
                let relation = self.finish(Selection {
                    order: if is_by_time { selection.order } else { Vec::new() },
                    ..selection
                });
                Ok(self.plan.add(Operation::Limit(rows), &[&relation], relation.columns.clone()))
            }
        }
    }

    fn refuse_updates(&self, input: &Relation, span: Span, construct: &str) -> Result<()> {
        if self.plan.steps[input.step].updates() {
            Err(SqlError::unsupported(span, &format!("{construct} over a result that is updated")))
        } else {
            Ok(())
        }
    }

    /// The sort holds the columns that the result is computed from, so a new result column that uses only
    /// those does not change its state.
    fn finish(&mut self, Selection { input, filter, mut columns, order }: Selection) -> Relation {
        if order.is_empty() {
            return self.plan.calc(&input, filter, columns);
        }
        let mut held = input.columns.clone();
        // The watermark is that of a row's arrival, so whatever uses it is computed before the sort.
        for column in
            columns.iter_mut().filter(|column| column.value.columns().contains(&input.columns.len()))
        {
            held.push(column.clone());
            column.value =
                BoundExpr::column(held.len() - 1, column.value.data_type.clone(), column.value.text.clone());
        }
        let places = order.into_iter().map(|(key, direction)| {
            let place =
                key.value.as_column().filter(|&index| index < input.columns.len()).unwrap_or_else(|| {
                    held.push(key);
                    held.len() - 1
                });
            (place, direction)
        });
        let mut then_by: Vec<_> = places.collect();
        let (time, _) = then_by.remove(0);
        let unsorted = self.plan.calc(&input, filter, held);
        let sorted = self.plan.add(Operation::Sort { time, then_by }, &[&unsorted], unsorted.columns.clone());
        self.plan.calc(&sorted, None, columns)
    }

    fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]).map(|selection| self.finish(selection)),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation {
                left,
                op: SetOperator::Union,
                set_quantifier: SetQuantifier::All,
                right,
            } => {
                let sides = [self.body(left)?, self.body(right)?];
                self.union(sides).map_err(|message| SqlError::at(&**right, message))
            }
            SetExpr::SetOperation { op: SetOperator::Union, right, .. } => {
                Err(SqlError::unsupported(right.span(), "UNION without ALL"))
            }
            SetExpr::SetOperation { op, right, .. } => {
                Err(SqlError::unsupported(right.span(), &op.to_string()))
            }
            SetExpr::Values(_) => Err(SqlError::unsupported(body.span(), "VALUES")),
            _ => Err(SqlError::unsupported(body.span(), "this kind of query")),
        }
    }

    pub fn union(&mut self, [left, right]: [Relation; 2]) -> Result<Relation, String> {
        self.plan.check_size()?;
        if left.columns.len() != right.columns.len() {
            return Err(format!(
                "one side of the union has {} columns, and the other {}",
                left.columns.len(),
                right.columns.len()
            ));
        }
        let (mut lefts, mut rights, mut merged) = (Vec::new(), Vec::new(), Vec::new());
        for (a, b) in left.columns.iter().zip(&right.columns) {
            let values = unify(vec![a.value.clone(), b.value.clone()])
                .map_err(|why| format!("in column `{}`: {why}", a.name))?;
            let role = match (a.role, b.role) {
                _ if zone_of(&a.value.data_type) != zone_of(&b.value.data_type) => Role::Plain,
                (a, b) if a == b => a,
                (a, b) if a.is_event_time() && b.is_event_time() => Role::EventTime,
                (lost @ Role::LostTime(_), _) | (_, lost @ Role::LostTime(_)) => lost,
                (a, b) if a.is_event_time() || b.is_event_time() => Role::LostTime(TimeLoss {
                    step: "a UNION ALL that has it on one side only",
                    advice: "give the other side's table a WATERMARK too",
                    span: Span::empty(),
                }),
                _ => Role::Plain,
            };
            let text = bounded_text(format!("({} or {})", values[0].text, values[1].text));
            merged.push(Column::at(merged.len(), &a.name, values[0].data_type.clone(), text, role));
            lefts.push(Column::new(&a.name, values[0].clone(), role));
            rights.push(Column::new(&a.name, values[1].clone(), role));
        }
        let (left, right) = (self.plan.calc(&left, None, lefts), self.plan.calc(&right, None, rights));
        Ok(self.plan.add(Operation::Union, &[&left, &right], merged))
    }
}

fn column_names(alias: &TableAlias) -> Result<Vec<Ident>> {
    let has_type = alias.columns.iter().any(|column| column.data_type.is_some());
    SqlError::refuse_any(|| alias.name.span, [(has_type, "a type in a list of aliases")])?;
    Ok(alias.columns.iter().map(|column| column.name.clone()).collect())
}

/// `names` is empty, or has one for each column.
pub(crate) fn renamed(mut relation: Relation, names: &[Ident]) -> Result<Relation> {
    if let Some(first) = names.first().filter(|_| names.len() != relation.columns.len()) {
        return Err(SqlError::new(
            first.span,
            format!("{} names are given for {} columns", names.len(), relation.columns.len()),
        ));
    }
    relation.columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.value));
    Ok(relation)
}

fn whole_number(expr: &Expr) -> Option<u64> {
    if let Expr::Value(value) = expr { value.to_string().parse().ok() } else { None }
}

/// A term is a result column's name or number, or an expression of the input.
fn sort_keys(
    terms: &[OrderByExpr],
    results: &[Column],
    binder: &mut Binder,
) -> Result<Vec<(Column, Direction)>> {
    let key_of = |(index, term): (usize, &OrderByExpr)| {
        let result = match (&term.expr, whole_number(&term.expr)) {
            (Expr::Identifier(name), _) => results.iter().find(|column| column.name == name.value),
            (_, Some(number)) => Some(
                results
                    .get((number as usize).wrapping_sub(1))
                    .ok_or_else(|| SqlError::at(&term.expr, "there is no such column"))?,
            ),
            _ => None,
        };
        let value = result.map_or_else(|| binder.bind(&term.expr), |column| Ok(column.value.clone()))?;
        Ok((
            Column::new(format!("order{index}"), value.clone(), binder.role_of(&value)),
            direction_of(term, &value)?,
        ))
    };
    terms.iter().enumerate().map(key_of).collect()
}

fn direction_of(term: &OrderByExpr, value: &BoundExpr) -> Result<Direction> {
    if !can_be_key(&value.data_type) {
        return Err(SqlError::at(
            &term.expr,
            format!("values of {} cannot be ordered", type_name(&value.data_type)),
        ));
    }
    let descending = matches!(term.options.sort, Some(OrderBySort::Desc));
    Ok(Direction { descending, nulls_last: term.options.nulls_first.map_or(descending, |first| !first) })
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

/// There is no condition if there are no parts.
fn all_of(parts: &[&Expr], binder: &mut Binder) -> Result<Option<BoundExpr>> {
    let parts = parts.iter().map(|part| binder.condition(part)).collect::<Result<Vec<_>>>()?;
    Ok((!parts.is_empty()).then(|| balanced(&parts, Operator::And)).transpose()?)
}

fn limit_of(query: &Query) -> Result<Option<u64>> {
    let count = match (&query.limit_clause, &query.fetch) {
        (None, None) => None,
        (Some(LimitClause::LimitOffset { limit, offset: None, limit_by }), None) if limit_by.is_empty() => {
            limit.as_ref()
        }
        (None, Some(fetch)) if fetch.quantity.is_some() && !fetch.with_ties && !fetch.percent => {
            fetch.quantity.as_ref()
        }
        _ => return Err(SqlError::unsupported(query.span(), "OFFSET, or this form of limit,")),
    };
    count
        .map(|count| whole_number(count).ok_or_else(|| SqlError::at(count, "expected a number of rows")))
        .transpose()
}
