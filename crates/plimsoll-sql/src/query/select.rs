//! One `SELECT`: its filter, its groups and its result columns.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
    Spanned,
};

use super::from::name_of;
use super::grouping::{Grouping, older_window};
use super::order::sort_keys;
use super::over::Overs;
use super::subquery::{each_subquery, is_semi_join, operands};
use super::{Planner, Selection, conjuncts};
use crate::binder::{Binder, Context, Subqueries};
use crate::column::{Column, Role, TimeLoss, Visibility};
use crate::error::{Result, SqlError};
use crate::plan::Relation;
use crate::scalar::operators::all_of;
use crate::scalar::{BoundExpr, nested};
use crate::syntax::call::{is_aggregate, plain_arguments, upper_name};
use crate::syntax::walk::{has_part, subquery_of, walk};

/// Each `SELECT *, *` doubles them.
const MAX_COLUMNS: usize = 10_000;

fn refuse_unsupported(select: &Select) -> Result<()> {
    let is_plain = |item: &SelectItem| !matches!(item, SelectItem::ExprWithAliases { .. });
    let constructs = [
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (
            !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty()),
            "this kind of ordering",
        ),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.projection.iter().all(is_plain), "a list of aliases"),
    ];
    SqlError::refuse_any(|| select.select_token.0.span, constructs)
}

fn result_columns(select: &Select, binder: &mut Binder) -> Result<Vec<Column>> {
    let mut results = Vec::new();
    for item in &select.projection {
        let (expr, name) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => (expr, Some(name)),
            SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(path)) => (expr, path.last()),
            SelectItem::UnnamedExpr(expr) => (expr, None),
            wildcard => {
                results.extend(expand(wildcard, binder)?);
                if results.len() > MAX_COLUMNS {
                    return Err(SqlError::at(
                        wildcard,
                        format!("a SELECT has {MAX_COLUMNS} columns at most"),
                    ));
                }
                continue;
            }
        };
        let value = binder.bind(expr)?;
        let name = name.map_or_else(|| format!("EXPR${}", results.len()), |name| name.value.clone());
        results.push(Column::new(name, value.clone(), role_of_result(&value, expr, binder)));
    }
    for column in binder.columns.iter().filter(|column| column.is_outer()) {
        results.push(Column { value: binder.column(column)?, ..column.clone() });
    }
    Ok(results)
}

/// A time that is computed, or grouped, is no event time, and a later message should say why.
fn role_of_result(value: &BoundExpr, expr: &Expr, binder: &Binder) -> Role {
    let (role, is_time) = (binder.role_of(value), |column: &Column| column.role.is_event_time());
    if role != Role::Plain || !matches!(value.data_type, DataType::Timestamp(..)) {
        return role;
    }
    let (step, advice) = match binder.groups {
        Some(_) if binder.columns.iter().any(is_time) => {
            ("this query's grouping", "group by window_start, window_end and window_time, and use the last")
        }
        None if value.columns().iter().filter_map(|&index| binder.columns.get(index)).any(is_time) => (
            "this expression",
            "select the column as it is, or compute it in its table and give that the WATERMARK",
        ),
        _ => return role,
    };
    Role::LostTime(TimeLoss { step, advice, span: expr.span() })
}

/// The columns of `*`, those of `table.*`, or the fields of `row.*`.
fn expand(wildcard: &SelectItem, binder: &mut Binder) -> Result<Vec<Column>> {
    let name = match wildcard {
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => Some(name),
        _ => None,
    };
    let table = name.map(|name| name_of(name).value);
    let is_meant = |column: &&Column| match (&table, column.visibility) {
        (Some(table), Visibility::Plain | Visibility::Qualified) => {
            column.table.as_ref().is_some_and(|own| own == table || own.rsplit('.').next() == Some(table))
        }
        (_, visibility) => visibility == Visibility::Plain,
    };
    let columns = binder.columns.iter().filter(is_meant).map(|column| {
        let value = binder.column(column).map_err(|message| SqlError::at(wildcard, message))?;
        Ok(Column::new(&column.name, value.clone(), binder.role_of(&value)))
    });
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    let path: Option<Vec<Ident>> =
        name.map(|name| name.0.iter().filter_map(|part| part.as_ident().cloned()).collect());
    if let Some(Ok(row)) = path.filter(|_| columns.is_empty()).map(|path| binder.path(&path)) {
        columns.extend(
            nested::fields(&row).into_iter().map(|(name, value)| Column::new(name, value, Role::Plain)),
        );
    }
    match (table, columns.is_empty()) {
        (Some(table), true) => Err(SqlError::at(wildcard, format!("unknown table `{table}`"))),
        (None, true) => Err(SqlError::at(wildcard, "`*` needs a FROM")),
        (_, false) => Ok(columns),
    }
}

fn row_binder<'a>(input: &'a Relation, subqueries: &'a Subqueries, context: &'a Context) -> Binder<'a> {
    let mut binder = Binder::new(&input.columns, context);
    (binder.watermark_column, binder.subqueries) = (Some(input.columns.len()), subqueries);
    binder
}

fn has_subquery(exprs: &[&Expr]) -> bool {
    has_part(exprs, |part| subquery_of(part).is_some())
}

/// The rows that pass `WHERE`, once they pass `filter` too.
struct Rows {
    input: Relation,
    filter: Option<BoundExpr>,
    subqueries: Vec<(*const Expr, BoundExpr)>,
}

impl Planner<'_> {
    /// `later` is what else is computed, and whether that is done for groups.
    fn rows(&mut self, select: &Select, terms: &[Expr], later: (&[&Expr], bool)) -> Result<Rows> {
        let (mut conditions, context) =
            (select.selection.as_ref().map(conjuncts).unwrap_or_default(), self.context.clone());
        let mut nested = Vec::from_iter(conditions.extract_if(.., |part| has_subquery(&[part])));
        // Joins and rankings take the parts of the condition that they can use.
        let input = self.joined(&select.from, &mut conditions)?;
        let mut conditions = row_binder(&input, &[], &context).conditions(&conditions)?;
        let input = self.plan.limit_ranks(input, &mut conditions);
        let mut rows = Rows { input, filter: all_of(&conditions), subqueries: Vec::new() };
        let mut is_needed = !nested.is_empty();
        each_subquery(later.0, &mut |_, is_in_aggregate| {
            is_needed |= is_in_aggregate || !later.1;
            Ok(())
        })?;
        if is_needed {
            rows.input = self.plan.filter(rows.input, rows.filter.take());
            for condition in Vec::from_iter(nested.extract_if(.., |part| is_semi_join(part))) {
                self.semi_join(&mut rows.input, condition)?;
            }
            self.join_subqueries(&mut rows.input, (&nested, false), &mut rows.subqueries)?;
            let filter = all_of(&row_binder(&rows.input, &rows.subqueries, &context).conditions(&nested)?);
            rows.input = self.plan.filter(rows.input, filter);
            self.join_subqueries(&mut rows.input, later, &mut rows.subqueries)?;
        }
        if let Some(time) =
            older_window(terms)?.map(plain_arguments).transpose()?.and_then(|args| args.first().copied())
        {
            let mut binder = Binder::new(&rows.input.columns, &context);
            if binder.bind(time).is_ok_and(|time| !binder.role_of(&time).is_event_time()) {
                rows.input = self.plan.filter(rows.input, rows.filter.take());
                self.timed(&mut rows.input, time)?;
            }
        }
        Ok(rows)
    }

    fn groups(&mut self, rows: &Rows, grouping: &Grouping, has_terms: bool) -> Result<Relation> {
        let groups = grouping.plan(&mut self.plan, &rows.input, rows.filter.clone())?;
        if has_terms { Ok(groups) } else { self.with_empty_groups(groups, grouping) }
    }

    /// The same, with the values of the subqueries among `later`. Those can be joined only once all aggregates are known.
    fn groups_with_subqueries(
        &mut self,
        rows: &Rows,
        grouping: &mut Grouping,
        has_terms: bool,
        later: &[&Expr],
    ) -> Result<Relation> {
        let context = self.context.clone();
        let with_binder =
            |grouping: &mut Grouping, bind: &mut dyn FnMut(&mut Binder) -> Result<Vec<BoundExpr>>| {
                let mut binder = row_binder(&rows.input, &rows.subqueries, &context);
                binder.groups = Some(grouping);
                bind(&mut binder)
            };
        walk(later, &mut |part, _| match is_aggregate(part) {
            true => with_binder(grouping, &mut |binder| binder.all([part])).map(drop),
            false => Ok(()),
        })?;
        let mut groups = self.groups(rows, grouping, has_terms)?;
        groups.columns.iter_mut().for_each(|column| column.visibility = Visibility::Hidden);
        for key in grouping.keys_as(&rows.input.columns) {
            key.value
                .as_column()
                .into_iter()
                .for_each(|index| groups.columns[index] = Column { role: Role::Plain, ..key.clone() });
        }
        each_subquery(later, &mut |expr, is_in_aggregate| {
            if !is_in_aggregate {
                let values = with_binder(grouping, &mut |binder| operands(expr, binder))?;
                grouping.subqueries.push((expr, self.join_subquery(&mut groups, expr, &values)?));
            }
            Ok(())
        })?;
        Ok(groups)
    }

    pub(super) fn select(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Result<Selection> {
        refuse_unsupported(select)?;
        let (span, context) = (select.select_token.0.span, self.context.clone());
        let terms = match &select.group_by {
            GroupByExpr::Expressions(terms, modifiers) if modifiers.is_empty() => &terms[..],
            _ => return Err(SqlError::unsupported(span, "this form of GROUP BY")),
        };
        let results = select.projection.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        let later = Vec::from_iter(
            results.chain(&select.having).chain(&select.qualify).chain(order_by.iter().map(|it| &it.expr)),
        );
        let is_own =
            |part: &Expr| matches!(part, Expr::Function(function) if context.defines(&upper_name(function)));
        let is_grouped = !terms.is_empty()
            || select.having.is_some()
            || has_part(&later, |part| is_aggregate(part) && !is_own(part));
        let (rows, is_distinct) =
            (self.rows(select, terms, (&later, is_grouped))?, select.distinct == Some(Distinct::Distinct));
        let per_row = || row_binder(&rows.input, &rows.subqueries, &context);
        let has_windows =
            has_part(&later, |part| matches!(part, Expr::Function(function) if function.over.is_some()));
        let is_distinct_after =
            is_distinct && (is_grouped || has_windows || has_subquery(&later) || select.qualify.is_some());
        let mut grouping = match (is_grouped, is_distinct && !is_distinct_after) {
            (true, _) => Some(Grouping::of_terms(terms, &mut per_row())?),
            (_, true) => Some(Grouping::of_columns(&result_columns(select, &mut per_row())?, context.zone)),
            _ => None,
        };
        let has_terms = !terms.is_empty() || !is_grouped;
        let groups = match grouping.as_mut().filter(|_| has_subquery(&later)) {
            Some(grouping) => Some(self.groups_with_subqueries(&rows, grouping, has_terms, &later)?),
            None => None,
        };
        let (mut overs, order_here) =
            (Overs::new(&select.named_window), if is_distinct_after { &[] } else { order_by });
        let mut binder = row_binder(&rows.input, &rows.subqueries, &context);
        binder.groups = grouping.as_mut().map(|grouping| grouping as _);
        let having = select.having.as_ref().map(|condition| binder.condition(condition)).transpose()?;
        binder.dialect = Some(&mut overs);
        let columns = result_columns(select, &mut binder)?;
        let (order, mut qualifying) = (sort_keys(order_here, &columns, &mut binder)?, Vec::new());
        if let Some(condition) = &select.qualify {
            overs.aliases.clone_from(&columns);
            let mut binder = row_binder(&rows.input, &rows.subqueries, &context);
            (binder.groups, binder.dialect) =
                (grouping.as_mut().map(|grouping| grouping as _), Some(&mut overs as _));
            qualifying = binder.conditions(&conjuncts(condition))?;
        }
        let (input, filter) = match (groups, &grouping) {
            (Some(groups), _) => (groups, having),
            (None, Some(grouping)) => (self.groups(&rows, grouping, has_terms)?, having),
            (None, None) => (rows.input, rows.filter),
        };
        let mut selection = overs.plan(self, Selection { input, filter, columns, order }, &mut qualifying)?;
        selection.input = self.plan.limit_ranks(selection.input, &mut qualifying);
        selection.filter = all_of(&Vec::from_iter(selection.filter.into_iter().chain(qualifying)));
        // Windows and joins since the terms were bound may have taken a time away.
        for (key, _) in selection.order.iter_mut().filter(|(key, _)| key.role.is_event_time()) {
            key.role = key
                .value
                .as_column()
                .and_then(|index| selection.input.columns.get(index))
                .map_or(key.role, |it| it.role);
        }
        if !is_distinct_after {
            return Ok(selection);
        }
        let all = self.finish(selection);
        let distinct = self.plan.distinct(&all, all.columns.clone());
        self.selection_of(distinct, order_by)
    }
}
