//! A `FROM` clause: its items, joined from left to right.

use datafusion_expr::Operator;
use sqlparser::ast::{Expr, Ident, Join, JoinConstraint, JoinOperator, Spanned, TableFactor, TableWithJoins};

use super::join_kinds::{INNER, LEFT, Right, columns_of_join};
use super::subquery::Correlated;
use super::unnest::as_unnest;
use super::{Planner, conjuncts};
use crate::binder::{Binder, resolve};
use crate::column::{Column, Role, Visibility};
use crate::error::{Result, SqlError};
use crate::functions;
use crate::plan::Relation;
use crate::plan::join_terms::Sides;
use crate::scalar::BoundExpr;
use crate::scalar::operators::{all_of, binary};
use crate::syntax::walk::{has_part, subquery_of};

#[derive(Clone, Copy)]
struct Item<'e> {
    factor: &'e TableFactor,
    /// For each side.
    keeps_unmatched: [bool; 2],
    constraint: &'e JoinConstraint,
}

fn item_of(join: &Join) -> Result<Item<'_>> {
    let (keeps_unmatched, constraint) = match &join.join_operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (INNER, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (LEFT, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ([false, true], on),
        JoinOperator::FullOuter(on) => ([true, true], on),
        _ => return Err(SqlError::unsupported(join.relation.span(), "this kind of JOIN")),
    };
    Ok(Item { factor: &join.relation, keeps_unmatched, constraint })
}

/// The columns of each side that `USING` or `NATURAL` says are equal, as columns of the join.
fn shared_columns(
    constraint: &JoinConstraint,
    both: &[Column],
    left_width: usize,
) -> Result<Vec<[usize; 2]>> {
    let (left, right) = both.split_at(left_width);
    let is_named = |column: &&Column| column.visibility == Visibility::Plain;
    let names: Vec<Ident> = match constraint {
        JoinConstraint::Using(names) => {
            names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
        }
        JoinConstraint::Natural => {
            let is_shared =
                |column: &&Column| right.iter().filter(is_named).any(|other| other.name == column.name);
            left.iter().filter(is_named).filter(is_shared).map(|column| Ident::new(&column.name)).collect()
        }
        _ => Vec::new(),
    };
    let place = |side, name: &Ident| {
        Ok::<_, SqlError>(resolve(side, std::slice::from_ref(name))?.0.value.as_column().unwrap_or(0))
    };
    names.iter().map(|name| Ok([place(left, name)?, place(right, name)?])).collect()
}

impl Planner<'_> {
    /// The rows of a `FROM` clause. The parts of `WHERE` that it applies are taken out of `conditions`.
    pub(super) fn joined(
        &mut self,
        from: &[TableWithJoins],
        conditions: &mut Vec<&Expr>,
    ) -> Result<Relation> {
        let mut items = Vec::new();
        for table in from {
            items.push(Item {
                factor: &table.relation,
                keeps_unmatched: INNER,
                constraint: &JoinConstraint::None,
            });
            table.joins.iter().try_for_each(|join| item_of(join).map(|item| items.push(item)))?;
        }
        // The domain comes first if an item may name its columns. It must never be padded.
        let may_name_outer = |item: &Item| {
            matches!(item.factor, TableFactor::Derived { .. })
                || as_unnest(item.factor).is_some()
                || item.keeps_unmatched[0]
        };
        let starts_with_domain = items.is_empty()
            || (items.iter().any(may_name_outer) && !items.iter().any(|item| item.keeps_unmatched[1]));
        let (mut left, rest) = match (self.domain.clone().filter(|_| starts_with_domain), &items[..]) {
            (Some(domain), all) => (domain, all),
            (None, [first, rest @ ..]) if as_unnest(first.factor).is_none() => {
                (self.table_factor(first.factor)?, rest)
            }
            (None, all) => (self.one_row()?, all),
        };
        let everything = conditions.clone();
        for (index, &item) in rest.iter().enumerate() {
            // A row that a later join would pad must not be filtered out before it.
            let is_padded_later = rest[index..].iter().any(|item| item.keeps_unmatched[1]);
            let offered = if is_padded_later { &mut Vec::new() } else { &mut *conditions };
            left = self.join(left, item, offered).map_err(|error| error.or_at(|| item.factor.span()))?;
            self.plan.check_size()?;
        }
        // A name that was clear early on may be ambiguous among all the tables.
        let taken =
            everything.into_iter().filter(|part| !conditions.iter().any(|other| std::ptr::eq(*other, *part)));
        Binder::new(&left.columns, &self.context).conditions(&Vec::from_iter(taken))?;
        match self.domain.clone().filter(|_| !starts_with_domain) {
            Some(domain) => self.with_domain(left, domain, conditions),
            None => Ok(left),
        }
    }

    /// A subquery may name the columns to its left if it is `LATERAL`, and otherwise only those of outer queries.
    fn lateral(&mut self, left: &Relation, factor: &TableFactor) -> Result<Option<Correlated>> {
        let TableFactor::Derived { lateral, subquery, alias, sample: None } = factor else { return Ok(None) };
        let mut outer = left.clone();
        for column in outer.columns.iter_mut().filter(|column| !lateral && !column.is_outer()) {
            column.visibility = Visibility::Hidden;
        }
        let Correlated { rows, outer } = self.correlated(&outer, subquery)?;
        let mut rows = super::from::aliased(rows, None, alias.as_ref())?;
        rows.columns
            .iter_mut()
            .filter(|key| key.is_outer())
            .for_each(|key| key.visibility = Visibility::Hidden);
        Ok(Some(Correlated { rows, outer }))
    }

    fn join(&mut self, mut left: Relation, item: Item, offered: &mut Vec<&Expr>) -> Result<Relation> {
        let (Item { factor, keeps_unmatched, constraint }, context) = (item, self.context.clone());
        let on = if let JoinConstraint::On(condition) = constraint { Some(condition) } else { None };
        let lateral = self.lateral(&left, factor)?;
        let is_of_left =
            as_unnest(factor).is_some() || lateral.as_ref().is_some_and(|it| !it.outer.is_empty());
        if is_of_left && (keeps_unmatched[1] || (on.is_none() && *constraint != JoinConstraint::None)) {
            return Err("rows that come from those on the left take an inner or a left join, with ON"
                .to_owned()
                .into());
        }
        let (mut right, kind) = match (&lateral, as_unnest(factor)) {
            (_, Some(unnest)) => return self.unnested(&left, &unnest, keeps_unmatched[0], on),
            (Some(lateral), _) => {
                (lateral.rows.clone(), if is_of_left { Right::Unbounded } else { Right::Plain })
            }
            (None, None) => self.right_side(&left, factor)?,
        };
        let (mut parts, mut subqueries) = (on.map(conjuncts).unwrap_or_default(), Vec::new());
        let mut nested =
            Vec::from_iter(parts.extract_if(.., |part| has_part(&[part], |it| subquery_of(it).is_some())));
        if keeps_unmatched != INNER {
            // The subqueries of each part are joined to the side that has the columns which they name.
            let mut of_right = Vec::new();
            for part in &nested {
                let (steps, mut wider, mut found) = (self.plan.steps.len(), left.clone(), subqueries.clone());
                match self.join_subqueries(&mut wider, (&[part], false), &mut found) {
                    Ok(()) => (left, subqueries) = (wider, found),
                    Err(error) if error.unknown.is_some() && matches!(kind, Right::Plain) => {
                        self.plan.truncate(steps);
                        self.join_subqueries(&mut right, (&[part], false), &mut of_right)?;
                    }
                    Err(error) => return Err(error),
                }
            }
            subqueries.extend(
                of_right
                    .into_iter()
                    .map(|(expr, value)| (expr, value.renumbered(|column| column + left.columns.len()))),
            );
            parts.append(&mut nested);
        }
        let (both, left_width) = (columns_of_join(&left, &right), left.columns.len());
        let mut binder = Binder::new(&both, &context);
        binder.subqueries = &subqueries;
        let (mut terms, mut left_filters) = (binder.conditions(&parts)?, Vec::new());
        let shared = shared_columns(constraint, &both, left_width)?;
        for &[left, right] in &shared {
            terms.push(binary(
                both[left].value.clone(),
                Operator::Eq,
                both[right].value.clone(),
                context.zone,
            )?);
        }
        terms.extend(lateral.map(|lateral| lateral.correlation(&both)).transpose()?.into_iter().flatten());
        // Until they are merged, a shared name would be taken for ambiguous, or for that of one side.
        offered.retain(|part| match (binder.condition(part).ok(), keeps_unmatched) {
            (Some(term), INNER) => (terms.push(term), false).1,
            (Some(term), _) if let Some((0, own)) = Sides([&left.columns, &right.columns]).side_of(&term) => {
                (left_filters.push(own), false).1
            }
            _ => true,
        });
        let mut joined =
            self.join_by_terms([left, right], kind, keeps_unmatched, (terms, left_filters), factor.span())?;
        if !nested.is_empty() {
            self.join_subqueries(&mut joined, (&nested, false), &mut subqueries)?;
            let mut binder = Binder::new(&joined.columns, &context);
            binder.subqueries = &subqueries;
            let filter = all_of(&binder.conditions(&nested)?);
            joined = self.plan.filter(joined, filter);
        }
        if shared.is_empty() { Ok(joined) } else { self.merged(&joined, &shared, keeps_unmatched) }
    }

    /// Each pair of shared columns as one, before all the others.
    fn merged(
        &mut self,
        joined: &Relation,
        shared: &[[usize; 2]],
        keeps_unmatched: [bool; 2],
    ) -> Result<Relation> {
        let mut columns = joined.columns.clone();
        for &pair in shared.iter().rev() {
            let [left, right] = pair.map(|index| &joined.columns[index]);
            let (value, role): (BoundExpr, _) =
                match keeps_unmatched[1] || left.value.data_type != right.value.data_type {
                    true => (
                        functions::call(
                            "COALESCE",
                            vec![left.value.clone(), right.value.clone()],
                            self.context.zone,
                        )?,
                        Role::Plain,
                    ),
                    false => (left.value.clone(), left.role),
                };
            let added = columns.len() - joined.columns.len();
            pair.into_iter().for_each(|index| columns[added + index].visibility = Visibility::Qualified);
            columns.insert(0, Column::new(&left.name, value, role));
        }
        Ok(self.plan.calc(joined, None, columns))
    }
}
