//! Subqueries in expressions, as joins.
//!
//! One that names columns of the query around it is worked out for each distinct value of those, its *domain*, and
//! is joined back on them.

use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use sqlparser::ast::{Expr, Query, Spanned, UnaryOperator};
use sqlparser::tokenizer::Span;

use super::Planner;
use super::grouping::Grouping;
use super::join_kinds::{INNER, LEFT, Right, columns_of_join};
use crate::binder::{Binder, listed, operator_of, resolve};
use crate::column::{Column, Role, Visibility};
use crate::error::{Result, SqlError};
use crate::plan::Relation;
use crate::scalar::BoundExpr;
use crate::scalar::operators::{all_of, binary, binary_plain, case, is_not_null, is_null, not};
use crate::syntax::walk::subquery_of;

/// The rows of a subquery. Its last columns stand for these of the outer rows.
#[derive(Clone)]
pub(super) struct Correlated {
    pub rows: Relation,
    pub outer: Vec<usize>,
}

impl Correlated {
    fn own(&self) -> &[Column] {
        &self.rows.columns[..self.rows.columns.len() - self.outer.len()]
    }

    fn keys(&self) -> &[Column] {
        &self.rows.columns[self.own().len()..]
    }

    /// That each row is of the outer row that it is joined with. `both` are the columns of such a join.
    pub fn correlation(&self, both: &[Column]) -> Result<Vec<BoundExpr>, String> {
        let pairs = self.outer.iter().zip(&both[both.len() - self.outer.len()..]);
        let is_same = |(&outer, key): (&usize, &Column)| {
            binary_plain(both[outer].value.clone(), Operator::IsNotDistinctFrom, key.value.clone())
        };
        pairs.map(is_same).collect()
    }
}

/// What a subquery's rows are asked.
enum Test {
    /// The one value that they have.
    Value,
    Exists,
    /// Whether the outer values stand in this relation to those of any row.
    Any(Operator),
}

/// The test of an expression, whether its result is negated, and the outer values that it takes.
fn test_of(expr: &Expr) -> Result<(Test, bool, Vec<&Expr>)> {
    let values = |expr| listed(expr).unwrap_or(vec![expr]);
    let comparison = |op| {
        operator_of(op)
            .ok()
            .filter(|op| op.negate().is_some())
            .ok_or_else(|| SqlError::at(expr, "expected a comparison"))
    };
    Ok(match expr {
        Expr::Exists { negated, .. } => (Test::Exists, *negated, Vec::new()),
        Expr::InSubquery { expr, negated, .. } => (Test::Any(Operator::Eq), *negated, values(expr)),
        Expr::AnyOp { left, compare_op, .. } => (Test::Any(comparison(compare_op)?), false, values(left)),
        Expr::AllOp { left, compare_op, .. } => {
            (Test::Any(comparison(compare_op)?.negate().unwrap_or(Operator::Eq)), true, values(left))
        }
        _ => (Test::Value, false, Vec::new()),
    })
}

/// The expressions among these parts whose subqueries are to be joined. Each comes after those within it.
pub(super) fn each_subquery(exprs: &[&Expr], visit: &mut dyn FnMut(&Expr, bool) -> Result<()>) -> Result<()> {
    let mut quantified = Vec::new();
    crate::syntax::walk::walk(exprs, &mut |part, _| {
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = part {
            quantified.push(std::ptr::from_ref::<Expr>(right));
        }
        Ok(())
    })?;
    crate::syntax::walk::walk(exprs, &mut |part, is_in_aggregate| {
        let is_own = subquery_of(part).is_some() && !quantified.contains(&std::ptr::from_ref(part));
        if is_own { visit(part, is_in_aggregate) } else { Ok(()) }
    })
}

/// The outer values of an expression with a subquery.
pub(super) fn operands(expr: &Expr, binder: &mut Binder) -> Result<Vec<BoundExpr>> {
    binder.all(test_of(expr)?.2)
}

/// Whether a condition keeps just the rows for which its subquery has a match.
pub(super) fn is_semi_join(condition: &Expr) -> bool {
    match condition {
        Expr::InSubquery { expr, negated: false, .. } => {
            !crate::syntax::walk::has_part(&[expr], |it| subquery_of(it).is_some())
        }
        Expr::UnaryOp { op: UnaryOperator::Not, .. } => false,
        other => matches!(other, Expr::Exists { negated: false, .. }),
    }
}

fn truth(value: bool) -> BoundExpr {
    BoundExpr::literal(value.into())
}

impl Planner<'_> {
    /// Finds the outer columns that the query names by planning it, again for each that it turns out to lack.
    pub(super) fn correlated(&mut self, outer: &Relation, query: &Query) -> Result<Correlated> {
        let (steps, mut named) = (self.plan.steps.len(), Vec::<usize>::new());
        loop {
            let planned = self.uncorrelated(|planner| {
                let key = |&index: &usize| Column {
                    visibility: Visibility::Outer,
                    role: Role::Plain,
                    ..outer.columns[index].clone()
                };
                planner.domain = (!named.is_empty())
                    .then(|| planner.plan.distinct(outer, named.iter().map(key).collect()));
                planner.query(query)
            });
            let unknown = planned.as_ref().err().and_then(|error| error.unknown.as_ref());
            let lacking = unknown.and_then(|path| resolve(&outer.columns, path).ok()?.0.value.as_column());
            match lacking.filter(|column| !named.contains(column)) {
                Some(column) => named.push(column),
                None => return Ok(Correlated { rows: planned?, outer: named }),
            }
            self.plan.truncate(steps);
        }
    }

    /// Joins the subquery's rows to their outer rows, where `more` holds too. Its own values are also returned.
    fn join_back(
        &mut self,
        input: &mut Relation,
        subquery: Correlated,
        (keeps_unmatched, span): ([bool; 2], Span),
        more: impl FnOnce(&[BoundExpr]) -> Result<Vec<BoundExpr>, String>,
    ) -> Result<Vec<BoundExpr>> {
        let mut right = subquery.rows.clone();
        right.columns.iter_mut().for_each(|column| column.visibility = Visibility::Hidden);
        let both = columns_of_join(input, &right);
        let own = Vec::from_iter(
            both[input.columns.len()..][..subquery.own().len()].iter().map(|it| it.value.clone()),
        );
        let terms = [subquery.correlation(&both)?, more(&own)?].concat();
        *input = self.join_by_terms(
            [input.clone(), right],
            Right::Unbounded,
            keeps_unmatched,
            (terms, Vec::new()),
            span,
        )?;
        Ok(own)
    }

    /// The subquery's rows with `values` for their own columns, and each such row once.
    fn distinct_of(&mut self, subquery: &Correlated, values: &[BoundExpr]) -> Correlated {
        let columns = values.iter().map(Column::unnamed).chain(subquery.keys().iter().cloned());
        Correlated {
            rows: self.plan.distinct(&subquery.rows, columns.collect()),
            outer: subquery.outer.clone(),
        }
    }

    /// One row for each of the outer values that has any, with what `aggregates` makes of its rows.
    fn summary_of(
        &mut self,
        subquery: &Correlated,
        aggregates: impl FnOnce(&mut Grouping) -> Result<Vec<BoundExpr>, String>,
    ) -> Result<Correlated> {
        let keys = Vec::from_iter(subquery.keys().iter().map(|key| key.clone().hidden()));
        let mut grouping = Grouping::of_columns(&keys, self.context.zone);
        let columns =
            aggregates(&mut grouping)?.iter().map(Column::unnamed).chain(grouping.keys_as(&keys)).collect();
        let groups = grouping.plan(&mut self.plan, &subquery.rows, None)?;
        Ok(Correlated { rows: self.plan.calc(&groups, None, columns), outer: subquery.outer.clone() })
    }

    fn subquery(&mut self, input: &Relation, expr: &Expr, columns: Option<usize>) -> Result<Correlated> {
        let subquery = self.correlated(input, subquery_of(expr).ok_or_else(String::new)?)?;
        match columns.filter(|&wanted| wanted != subquery.own().len()) {
            Some(wanted) => Err(SqlError::at(
                expr,
                format!("this subquery must give {wanted} column(s), not {}", subquery.own().len()),
            )),
            None => Ok(subquery),
        }
    }

    /// Joins to each row the one of the subquery that equals `values`, and returns whether there is one.
    fn join_match(
        &mut self,
        input: &mut Relation,
        subquery: &Correlated,
        values: &[BoundExpr],
        manner: ([bool; 2], Span),
    ) -> Result<BoundExpr> {
        let (own, zone) =
            (subquery.own()[..values.len()].iter().map(|column| column.value.clone()), self.context.zone);
        // Two values that differ may be equal to one outer value, once they are of its type.
        let own = own.zip(values).map(|(own, value)| {
            Ok(crate::scalar::cast::unify(vec![own, value.clone()], zone)?.swap_remove(0))
        });
        let distinct = self
            .distinct_of(subquery, &[own.collect::<Result<Vec<_>, String>>()?, vec![truth(true)]].concat());
        let are_equal = |own: &[BoundExpr]| {
            values.iter().zip(own).map(|(a, b)| binary(a.clone(), Operator::Eq, b.clone(), zone)).collect()
        };
        Ok(is_not_null(self.join_back(input, distinct, manner, are_equal)?.swap_remove(values.len())))
    }

    /// Keeps the rows that pass a [condition that is a semi-join](is_semi_join).
    pub(super) fn semi_join(&mut self, input: &mut Relation, condition: &Expr) -> Result<()> {
        let values = operands(condition, &mut Binder::new(&input.columns, &self.context))?;
        let subquery = self.subquery(input, condition, Some(values.len()).filter(|&count| count > 0))?;
        let joined = self.join_match(input, &subquery, &values, (INNER, condition.span()));
        joined.map(drop).map_err(|error| error.or_at(|| condition.span()))
    }

    /// Whether some row of the subquery is not known to differ from the `values`, which are several.
    fn may_match(
        &mut self,
        input: &mut Relation,
        subquery: &Correlated,
        values: &[BoundExpr],
        span: Span,
    ) -> Result<BoundExpr> {
        let first = input.columns.len();
        *input = self.plan.calc(
            input,
            None,
            input.columns.iter().cloned().chain(values.iter().map(Column::unnamed)).collect(),
        );
        let outer = Vec::from_iter(subquery.outer.iter().copied().chain(first..input.columns.len()));
        let mut pairs = self
            .plan
            .distinct(input, outer.iter().map(|&index| input.columns[index].clone().hidden()).collect());
        let (keys, zone) = (pairs.columns.clone(), self.context.zone);
        let subquery = Correlated { outer: (0..subquery.outer.len()).collect(), ..subquery.clone() };
        self.join_back(&mut pairs, subquery.clone(), (INNER, span), |own| {
            let equal = keys[subquery.outer.len()..]
                .iter()
                .zip(own)
                .map(|(a, b)| binary(a.value.clone(), Operator::Eq, b.clone(), zone));
            Ok(Vec::from_iter(all_of(&equal.collect::<Result<Vec<_>, _>>()?).map(is_null)))
        })?;
        let rows = self.plan.calc(&pairs, None, keys);
        self.join_match(input, &Correlated { rows, outer }, &[], (LEFT, span))
    }

    fn any(
        &mut self,
        input: &mut Relation,
        expr: &Expr,
        op: Operator,
        values: &[BoundExpr],
    ) -> Result<BoundExpr> {
        let (subquery, manner) = (self.subquery(input, expr, Some(values.len()))?, (LEFT, expr.span()));
        let (zone, unknown) = (self.context.zone, BoundExpr::null(&DataType::Boolean));
        let matches =
            (op == Operator::Eq).then(|| self.join_match(input, &subquery, values, manner)).transpose()?;
        let ([value], own) = (values, subquery.own()[0].value.clone()) else {
            let matches = matches.ok_or_else(|| "several values can be compared only by =".to_owned())?;
            let may_match = self.may_match(input, &subquery, values, manner.1)?;
            return Ok(case(vec![(matches, truth(true)), (may_match, unknown)], truth(false), zone)?);
        };
        let summary = self.summary_of(&subquery, |Grouping { calls, .. }| {
            let extremes =
                matches.is_none().then(|| [calls.least_of(own.clone()), calls.greatest_of(own.clone())]);
            Ok([calls.greatest_of(is_null(own))].into_iter().chain(extremes.into_iter().flatten()).collect())
        })?;
        let summary = self.join_back(input, summary, manner, |_| Ok(Vec::new()))?;
        let holds_for = |index: usize| binary(value.clone(), op, summary[index].clone(), zone);
        let matches = matches.map_or_else(|| binary_plain(holds_for(1)?, Operator::Or, holds_for(2)?), Ok)?;
        let is_unknown = binary_plain(summary[0].clone(), Operator::Or, is_null(value.clone()))?;
        let branches =
            vec![(is_null(summary[0].clone()), truth(false)), (matches, truth(true)), (is_unknown, unknown)];
        Ok(case(branches, truth(false), zone)?)
    }

    fn only_value(&mut self, input: &mut Relation, expr: &Expr) -> Result<BoundExpr> {
        let (subquery, manner) = (self.subquery(input, expr, Some(1))?, (LEFT, expr.span()));
        if self.plan.steps[subquery.rows.step].unique.as_ref().is_some_and(|unique| !unique.contains(&0)) {
            return Ok(self.join_back(input, subquery, manner, |_| Ok(Vec::new()))?.swap_remove(0));
        }
        // Too many rows reject the outer ones that ask for them, so they are counted here and judged after the join.
        let value = subquery.own()[0].value.clone();
        let summary =
            self.summary_of(&subquery, |grouping| Ok(grouping.calls.last_and_count(value).into()))?;
        Ok(super::aggregates::single_value(&self.join_back(input, summary, manner, |_| Ok(Vec::new()))?))
    }

    /// Joins to `input` what the subquery of `expr` gives, and returns the value of `expr`. `values` are its [`operands`].
    pub(super) fn join_subquery(
        &mut self,
        input: &mut Relation,
        expr: &Expr,
        values: &[BoundExpr],
    ) -> Result<BoundExpr> {
        let (test, is_negated, _) = test_of(expr)?;
        let value = match test {
            Test::Value => self.only_value(input, expr),
            Test::Any(op) => self.any(input, expr, op, values),
            Test::Exists => self
                .subquery(input, expr, None)
                .and_then(|rows| self.join_match(input, &rows, &[], (LEFT, expr.span()))),
        };
        value
            .and_then(|value| Ok(if is_negated { not(value)? } else { value }))
            .map_err(|error| error.or_at(|| expr.span()))
    }

    /// The same for each subquery among `exprs`, or each that is within an aggregate. Their values are added to `joined`.
    pub(super) fn join_subqueries(
        &mut self,
        input: &mut Relation,
        (exprs, only_in_aggregates): (&[&Expr], bool),
        joined: &mut Vec<(*const Expr, BoundExpr)>,
    ) -> Result<()> {
        let context = self.context.clone();
        each_subquery(exprs, &mut |expr, is_in_aggregate| {
            if is_in_aggregate || !only_in_aggregates {
                let mut binder = Binder::new(&input.columns, &context);
                binder.subqueries = joined;
                let values = operands(expr, &mut binder)?;
                joined.push((expr, self.join_subquery(input, expr, &values)?));
            }
            Ok(())
        })
    }

    /// `rows` for each value of the domain. Where `conditions` say what each of its columns equals, no join is needed.
    pub(super) fn with_domain(
        &mut self,
        rows: Relation,
        domain: Relation,
        conditions: &mut Vec<&Expr>,
    ) -> Result<Relation> {
        let (both, context, width) =
            (columns_of_join(&rows, &domain), self.context.clone(), rows.columns.len());
        let mut binder = Binder::new(&both, &context);
        let terms = Vec::from_iter(conditions.iter().filter_map(|part| binder.condition(part).ok()));
        let equal_to = |key: &Column| {
            let pairs = terms.iter().filter_map(|term| {
                crate::plan::join_terms::Sides([&both[..width], &domain.columns]).key(term, false)
            });
            pairs
                .into_iter()
                .find(|[_, outer]| *outer == key.value)
                .map(|[value, _]| Column { value, ..key.clone() })
        };
        if let Some(keys) = domain.columns.iter().map(equal_to).collect::<Option<Vec<_>>>() {
            return Ok(self.plan.calc(&rows, None, [rows.columns.clone(), keys].concat()));
        }
        conditions.retain(|part| binder.condition(part).is_err());
        self.join_by_terms([rows, domain], Right::Unbounded, INNER, (terms, Vec::new()), Span::empty())
    }

    /// Aggregates without `GROUP BY` have a row also for a value of the domain that has no rows.
    pub(super) fn with_empty_groups(&mut self, groups: Relation, grouping: &Grouping) -> Result<Relation> {
        let Some(mut domain) = self.domain.clone() else { return Ok(groups) };
        let (keys, first) = (domain.columns.clone(), Grouping::FIRST_KEY);
        let rows = [&groups.columns[first + keys.len()..], &groups.columns[first..][..keys.len()]].concat();
        let rows = Correlated { rows: self.plan.calc(&groups, None, rows), outer: (0..keys.len()).collect() };
        let results = self.join_back(&mut domain, rows, (LEFT, Span::empty()), |_| Ok(Vec::new()))?;
        self.plan.steps[domain.step].unique = Some((0..keys.len()).collect());
        let bounds = groups.columns[..first]
            .iter()
            .map(|bound| Column::unnamed(&BoundExpr::null(&bound.value.data_type)));
        let results = grouping.calls.or_of_no_rows(results)?;
        Ok(self.plan.calc(
            &domain,
            None,
            bounds.chain(keys).chain(results.iter().map(Column::unnamed)).collect(),
        ))
    }
}
