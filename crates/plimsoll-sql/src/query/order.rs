//! `ORDER BY`, `LIMIT` and `OFFSET`.

use plimsoll_engine::keys::{Direction, can_be_ordered};
use plimsoll_engine::source::Nature;
use sqlparser::ast::{Expr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr, Spanned};

use super::{Planner, Selection};
use crate::binder::Binder;
use crate::column::{Column, Role};
use crate::error::{Result, SqlError};
use crate::plan::{Operation, Relation};
use crate::scalar::BoundExpr;
use crate::types::type_name;

/// Stands for no limit.
pub(super) const ALL_ROWS: u64 = 1 << 61;

impl Planner<'_> {
    pub(super) fn ordered(&mut self, query: &Query, is_result: bool) -> Result<Relation> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(SqlError::unsupported(query.span(), "a FOR clause"));
        }
        let order_by = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(terms)) => terms,
            Some(OrderByKind::All(_)) => return Err(SqlError::unsupported(query.span(), "ORDER BY ALL")),
        };
        let (rows, offset) = limit_of(query, &Binder::new(&[], &self.context))?;
        let mut selection = match &*query.body {
            SetExpr::Select(select) => self.select(select, order_by)?,
            SetExpr::Query(inner) if order_by.is_empty() && (rows, offset) == (ALL_ROWS, 0) => {
                return self.with_names(inner, is_result);
            }
            body => {
                let input = self.body(body)?;
                self.selection_of(input, order_by)?
            }
        };
        // Rows are in order of arrival as it is.
        if selection
            .order
            .first()
            .is_some_and(|(key, direction)| key.role == Role::ProcessingTime && !direction.descending)
        {
            selection.order.clear();
        }
        let first = selection.order.first();
        let is_by_time =
            first.is_none_or(|(key, direction)| key.role.is_event_time() && !direction.descending);
        let is_updated = self.plan.updates(&selection.input);
        if (rows, offset) == (ALL_ROWS, 0) {
            return if is_by_time {
                Ok(self.finish(selection))
            } else {
                self.sorted_at_end(selection, order_by, is_result)
            };
        }
        if rows > 0 && (!is_by_time || is_updated || self.domain.is_some()) {
            return self.top(selection, Some((rows, offset)), query.span());
        }
        selection.order.retain(|_| is_by_time);
        let relation = self.finish(selection);
        Ok(self.plan.add(Operation::Limit { rows, offset }, &[&relation], relation.columns.clone()))
    }

    pub(super) fn selection_of(&self, input: Relation, order_by: &[OrderByExpr]) -> Result<Selection> {
        let order = sort_keys(order_by, &input.columns, &mut Binder::new(&input.columns, &self.context))?;
        Ok(Selection { columns: input.columns.clone(), input, filter: None, order })
    }

    fn sorted_at_end(
        &mut self,
        selection: Selection,
        order_by: &[OrderByExpr],
        is_result: bool,
    ) -> Result<Relation> {
        let (term, (key, direction)) = (&order_by[0].expr, &selection.order[0]);
        let natures = self.plan.tables_behind(selection.input.step).into_iter().map(|table| table.nature());
        if !natures.collect::<Result<Vec<_>>>()?.contains(&Nature::Live) && self.domain.is_none() {
            return self.top(selection, None, term.span());
        }
        if !is_result {
            // As on Flink, such an order of a subquery means nothing.
            return Ok(self.finish(Selection { order: Vec::new(), ..selection }));
        }
        let message = "without LIMIT, a stream that does not end is ordered first by its event time, ascending: the column \
                       that has the WATERMARK, or window_time after a window (add it to GROUP BY)";
        let lost = key.role.blame(term, term.span()).filter(|_| !direction.descending);
        Err(lost.unwrap_or_else(|| SqlError::at(term, message)))
    }

    /// The sort holds the columns that the result is computed from, so a new result column that uses only
    /// those does not change its state.
    pub(super) fn finish(&mut self, Selection { input, filter, mut columns, order }: Selection) -> Relation {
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
}

/// A term is a result column's name or number, or an expression of the input.
pub(super) fn sort_keys(
    terms: &[OrderByExpr],
    results: &[Column],
    binder: &mut Binder,
) -> Result<Vec<(Column, Direction)>> {
    let key_of = |(index, term): (usize, &OrderByExpr)| {
        let result = match &term.expr {
            Expr::Identifier(name) => {
                results.iter().find(|column| column.name == name.value && !column.is_outer())
            }
            Expr::Value(number) if let Ok(number) = number.to_string().parse::<usize>() => {
                let result = results.get(number.wrapping_sub(1)).filter(|column| !column.is_outer());
                Some(result.ok_or_else(|| SqlError::at(&term.expr, "there is no such column"))?)
            }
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

pub(super) fn direction_of(term: &OrderByExpr, value: &BoundExpr) -> Result<Direction> {
    if !can_be_ordered(&value.data_type) {
        return Err(SqlError::at(
            &term.expr,
            format!("values of {} cannot be ordered", type_name(&value.data_type)),
        ));
    }
    let descending = matches!(term.options.sort, Some(OrderBySort::Desc));
    Ok(Direction { descending, nulls_last: term.options.nulls_first.map_or(descending, |first| !first) })
}

/// How many rows to give, and how many to leave out before them.
fn limit_of(query: &Query, binder: &Binder) -> Result<(u64, u64)> {
    let refusal = || SqlError::unsupported(query.span(), "this form of limit");
    let (limit, offset) = match &query.limit_clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref())
        }
        Some(_) => return Err(refusal()),
    };
    let rows = match (&query.fetch, limit) {
        (None, limit) => limit.map_or(Ok(ALL_ROWS), |limit| binder.count(limit))?,
        (Some(fetch), None) if !fetch.with_ties && !fetch.percent => {
            fetch.quantity.as_ref().map_or(Ok(1), |rows| binder.count(rows))?
        }
        _ => return Err(refusal()),
    };
    Ok((rows, offset.map_or(Ok(0), |offset| binder.count(&offset.value))?))
}
