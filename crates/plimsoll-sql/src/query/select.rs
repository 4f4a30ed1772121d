//! One `SELECT`: its filter, its groups and its result columns.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
};

use super::over::Overs;
use super::{Grouping, Planner, Selection, all_of, conjuncts, sort_keys};
use crate::binder::{Binder, MISPLACED_AGGREGATE};
use crate::error::{Result, SqlError};
use crate::extensions::Extensions;
use crate::plan::{Column, Relation, Role, TimeLoss};
use crate::scalar::BoundExpr;
use crate::types::is_interval;

/// Each `SELECT *, *` doubles them.
const MAX_COLUMNS: usize = 10_000;

fn refuse_unsupported(select: &Select) -> Result<()> {
    let is_plain = |item: &SelectItem| !matches!(item, SelectItem::ExprWithAliases { .. });
    let constructs = [
        (select.from.is_empty(), "a SELECT without FROM"),
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (select.qualify.is_some(), "QUALIFY"),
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
        if is_interval(&value.data_type) {
            return Err(SqlError::unsupported(expr.span(), "an interval as a result column"));
        }
        let name = name.map_or_else(|| format!("EXPR${}", results.len()), |name| name.value.clone());
        results.push(Column::new(name, value.clone(), role_of_result(&value, expr, binder)));
    }
    Ok(results)
}

/// A time that is computed, or grouped, is no event time, and a later message should say why.
fn role_of_result(value: &BoundExpr, expr: &Expr, binder: &Binder) -> Role {
    let (role, is_time) = (binder.role_of(value), |column: &Column| column.role.is_event_time());
    if role != Role::Plain || !matches!(value.data_type, DataType::Timestamp(..)) {
        return role;
    }
    let (step, advice) = match binder.grouping {
        Some(_) if binder.columns.iter().any(is_time) => {
            ("this query's grouping", "group by window_start, window_end and window_time, and use the last")
        }
        None if value.mentions().iter().filter_map(|&index| binder.columns.get(index)).any(is_time) => (
            "this expression",
            "select the column as it is, or compute it in its table and give that the WATERMARK",
        ),
        _ => return role,
    };
    Role::LostTime(TimeLoss { step, advice, span: expr.span() })
}

fn expand(wildcard: &SelectItem, binder: &Binder) -> Result<Vec<Column>> {
    let table = match wildcard {
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            Some(name.to_string().replace('`', ""))
        }
        _ => None,
    };
    let columns =
        binder.columns.iter().filter(|column| table.is_none() || column.table == table).map(|column| {
            let value =
                binder.grouping.as_ref().map_or(Ok(column.value.clone()), |grouping| grouping.column(column));
            let value = value.map_err(|message| SqlError::at(wildcard, message))?;
            Ok(Column::new(&column.name, value.clone(), binder.role_of(&value)))
        });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    if columns.is_empty() {
        Err(SqlError::at(wildcard, format!("unknown table `{}`", table.unwrap_or_default())))
    } else {
        Ok(columns)
    }
}

fn row_binder<'a>(input: &'a Relation, extensions: &'a Extensions) -> Binder<'a> {
    let mut binder = Binder::new(&input.columns).with(extensions);
    binder.watermark_column = Some(input.columns.len());
    binder
}

impl Planner {
    pub(super) fn select(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Result<Selection> {
        refuse_unsupported(select)?;
        let (span, extensions) = (select.select_token.0.span, self.extensions.clone());
        // Joins and rankings take the parts of the condition that they can use.
        let mut conditions = select.selection.as_ref().map(conjuncts).unwrap_or_default();
        let input = self.joined(&select.from, &mut conditions)?;
        let input = self.limit_ranks(input, &mut conditions);
        let filter = all_of(&conditions, &mut row_binder(&input, &extensions))?;

        let is_distinct = matches!(select.distinct, Some(Distinct::Distinct));
        let mut grouping = match &select.group_by {
            GroupByExpr::Expressions(terms, modifiers) if modifiers.is_empty() => {
                match (&terms[..], is_distinct) {
                    ([], false) => {
                        select.having.as_ref().map(|_| Grouping::of_columns(Vec::new())).transpose()?
                    }
                    ([], true) => Some(
                        Grouping::of_columns(result_columns(select, &mut row_binder(&input, &extensions))?)
                            .map_err(|error| error.or_at(|| span))?,
                    ),
                    (_, false) => Some(Grouping::of_terms(terms, &mut row_binder(&input, &extensions))?),
                    (_, true) => return Err(SqlError::unsupported(span, "SELECT DISTINCT with GROUP BY")),
                }
            }
            _ => return Err(SqlError::unsupported(span, "this form of GROUP BY")),
        };
        let bind = |grouping: Option<&mut Grouping>| {
            let (mut overs, mut binder) = (Overs::new(&select.named_window), row_binder(&input, &extensions));
            binder.grouping = grouping;
            let having = select.having.as_ref().map(|condition| binder.condition(condition)).transpose()?;
            binder.dialect = Some(&mut overs);
            let columns = result_columns(select, &mut binder)?;
            let order = sort_keys(order_by, &columns, &mut binder)?;
            Ok::<_, SqlError>((columns, having, order, overs))
        };
        let mut bound = bind(grouping.as_mut());
        if grouping.is_none()
            && bound.as_ref().is_err_and(|error| error.to_string().ends_with(MISPLACED_AGGREGATE))
        {
            // Aggregates make one group of all the rows.
            let mut whole = Grouping::of_columns(Vec::new())?;
            let as_one_group = bind(Some(&mut whole));
            if whole.has_aggregates() {
                (bound, grouping) = (as_one_group, Some(whole));
            }
        }
        let (columns, having, order, overs) = bound?;
        if let Some(untyped) = columns.iter().find(|column| column.value.data_type == DataType::Null) {
            return Err(SqlError::new(
                span,
                format!("column `{}` has no type; write CAST(NULL AS type)", untyped.name),
            ));
        }
        let selection = match grouping {
            Some(grouping) => Selection {
                input: grouping.plan(&mut self.plan, &input, filter),
                filter: having,
                columns,
                order,
            },
            None => Selection { input, filter, columns, order },
        };
        overs.plan(self, selection)
    }
}
