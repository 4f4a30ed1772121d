//! Joins. Their kind follows from their condition, as on Flink.

use plimsoll_engine::Zone;
use plimsoll_engine::operators::JoinBounds;
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, Spanned, TableFactor, TableVersion,
    TableWithJoins,
};
use sqlparser::tokenizer::Span;

use super::join_terms::{Bounds, Sides};
use super::{Planner, all_of, conjuncts};
use crate::binder::Binder;
use crate::error::{Result, SqlError};
use crate::plan::{Column, JoinKind, JoinPlan, Operation, Relation, Role, TimeLoss};
use crate::scalar::{BoundExpr, bounded_text};
use crate::types::PROCESSING_TIME;
use crate::zone::{closing, zone_of};

const INNER: [bool; 2] = [false, false];

/// Which sides keep their unmatched rows, and the condition.
fn kind_of(join: &Join) -> Result<([bool; 2], Option<&Expr>)> {
    let (keeps_unmatched, constraint) = match &join.join_operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (INNER, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ([true, false], on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ([false, true], on),
        JoinOperator::FullOuter(on) => ([true, true], on),
        _ => return Err(SqlError::unsupported(join.relation.span(), "this kind of JOIN")),
    };
    match constraint {
        JoinConstraint::On(condition) => Ok((keeps_unmatched, Some(condition))),
        JoinConstraint::None => Ok((keeps_unmatched, None)),
        _ => Err(SqlError::unsupported(join.relation.span(), "a JOIN with USING or NATURAL, and not ON,")),
    }
}

/// The right side of a join, and what its `FOR SYSTEM_TIME AS OF` makes of it.
enum Right {
    Plain,
    /// With the left time, the right time and the right's primary key.
    Versioned([BoundExpr; 2], Vec<usize>),
    Lookup(JoinKind),
}

/// A join's condition, sorted.
#[derive(Default)]
struct Terms<'e> {
    keys: [Vec<BoundExpr>; 2],
    filters: [Vec<&'e Expr>; 2],
    rest: Vec<&'e Expr>,
}

impl Planner {
    /// The rows of a `FROM` clause. The parts of `WHERE` that it applies are taken out of `conditions`.
    pub(super) fn joined<'e>(
        &mut self,
        from: &'e [TableWithJoins],
        conditions: &mut Vec<&'e Expr>,
    ) -> Result<Relation> {
        let mut steps = Vec::new();
        for table in from {
            steps.push((&table.relation, INNER, None));
            for join in &table.joins {
                steps.push(kind_of(join).map(|(keeps_unmatched, on)| (&join.relation, keeps_unmatched, on))?);
            }
        }
        let (mut left, everything) = (self.table_factor(steps[0].0)?, conditions.clone());
        for (index, &(factor, keeps_unmatched, on)) in steps.iter().enumerate().skip(1) {
            // A row that a later join would pad must not be filtered out before it.
            let is_padded_later = steps[index..].iter().any(|(_, keeps_unmatched, _)| keeps_unmatched[1]);
            let offered = if is_padded_later { &mut Vec::new() } else { &mut *conditions };
            left = self.join(left, factor, keeps_unmatched, on, offered)?;
            self.plan.check_size()?;
        }
        if steps.len() > 1 {
            // A name that was clear early on may be ambiguous among all the tables.
            let taken = everything
                .into_iter()
                .filter(|part| !conditions.iter().any(|other| std::ptr::eq(*other, *part)));
            all_of(&taken.collect::<Vec<_>>(), &mut Binder::new(&left.columns).with(&self.extensions))?;
        }
        Ok(left)
    }

    fn right_side(&mut self, left: &Relation, factor: &TableFactor) -> Result<(Relation, Right)> {
        let mut plain = factor.clone();
        let (TableFactor::Table { version, name, .. }, span) = (&mut plain, factor.span()) else {
            return Ok((self.table_factor(factor)?, Right::Plain));
        };
        let name = name.0[0].as_ident().cloned().unwrap_or_else(|| Ident::new(""));
        let Some(TableVersion::ForSystemTimeAsOf(as_of)) =
            version.take_if(|version| matches!(version, TableVersion::ForSystemTimeAsOf(_)))
        else {
            return Ok((self.table_factor(factor)?, Right::Plain));
        };
        let (mut right, table) = (self.table_factor(&plain)?, self.named(&name)?.table.clone());
        let mut binder = Binder::new(&left.columns);
        let time = binder.bind(&as_of)?;
        if time.data_type == *PROCESSING_TIME {
            return match table {
                Some(table) if table.is_finite()? => Ok((right, Right::Lookup(JoinKind::Lookup(table)))),
                _ => Err(SqlError::new(span, "a lookup join needs a table whose input ends, such as a file")),
            };
        }
        if !binder.role_of(&time).is_event_time() {
            let message = "FOR SYSTEM_TIME AS OF takes the left side's event time, or its PROCTIME() column";
            let lost = binder.role_of(&time).blame(&as_of, as_of.span());
            return Err(lost.unwrap_or_else(|| SqlError::at(&as_of, message)));
        }
        let key = match table {
            Some(table) => {
                let names = table.spec.primary_key.iter().map(|&key| table.spec.columns[key].name());
                names.map(|name| table.columns.iter().position(|column| column.name == *name)).collect()
            }
            None => self.versions_behind(right.step).and_then(|(versions, key)| {
                right.step = versions.step;
                right
                    .columns
                    .iter_mut()
                    .zip(versions.columns)
                    .for_each(|(column, version)| column.role = version.role);
                key
            }),
        };
        match (
            key.filter(|key| !key.is_empty()),
            right.columns.iter().find(|column| column.role.is_event_time()),
        ) {
            (Some(key), Some(version_time)) => {
                let times = [time, version_time.value.clone()];
                Ok((right, Right::Versioned(times, key)))
            }
            _ => Err(SqlError::new(
                span,
                "a temporal join needs a table with a PRIMARY KEY and a WATERMARK, or a view that keeps each key's last row by event time, with that key and time",
            )),
        }
    }

    /// For a view that keeps each key's last row: the same columns for every row, and those of the key.
    fn versions_behind(&mut self, step: usize) -> Option<(Relation, Option<Vec<usize>>)> {
        let step = &self.plan.steps[step];
        let (mut columns, unique, input) = (step.columns.clone(), step.unique.clone(), *step.inputs.first()?);
        let (input, values) = match step.operation.clone() {
            Operation::Calc { filter: None, values } => (self.versions_behind(input)?.0, values),
            Operation::Rank(rank) if rank.limit == Some(1) && rank.later_wins_ties => {
                let input = self.plan.relation(input);
                matches!(rank.order[..], [(time, _)] if input.columns[time].role.is_event_time())
                    .then_some(())?;
                let values = input
                    .columns
                    .iter()
                    .map(|column| column.value.clone())
                    .chain([BoundExpr::literal(1_i64.into())])
                    .collect();
                (input, values)
            }
            _ => return None,
        };
        for (column, value) in columns.iter_mut().zip(values) {
            (column.role, column.value) = (Binder::new(&input.columns).role_of(&value), value);
        }
        Some((self.plan.calc(&input, None, columns), unique))
    }

    fn join<'e>(
        &mut self,
        left: Relation,
        factor: &TableFactor,
        keeps_unmatched: [bool; 2],
        on: Option<&'e Expr>,
        offered: &mut Vec<&'e Expr>,
    ) -> Result<Relation> {
        let ((right, right_kind), span, extensions) =
            (self.right_side(&left, factor)?, factor.span(), self.extensions.clone());
        // Texts must tell a table from itself, however often it is joined.
        let is_taken = |mark: &String| left.columns.iter().any(|column| column.value.text.contains(mark));
        let mark =
            (1..).map(|count| format!("joined{count} ")).find(|mark| !is_taken(mark)).unwrap_or_default();
        let shifted = right.columns.iter().enumerate().map(|(index, column)| {
            let text = bounded_text(format!("{mark}{}", column.value.text));
            Column {
                value: BoundExpr::column(left.columns.len() + index, column.value.data_type.clone(), text),
                ..column.clone()
            }
        });
        let mut columns: Vec<Column> = left.columns.iter().cloned().chain(shifted).collect();
        let both = columns.clone();
        let mut binder = Binder::new(&both).with(&extensions);
        let mut sides = Sides([&left, &right].map(|side| binder.over(&side.columns)));

        let mut parts = on.map(conjuncts).unwrap_or_default();
        all_of(&parts, &mut binder)?;
        let mut terms = Terms::default();
        if keeps_unmatched == INNER {
            parts.extend(offered.extract_if(.., |part| binder.condition(part).is_ok()));
        } else {
            let is_of_left = |part: &mut &Expr| {
                binder.condition(part).is_ok() && matches!(sides.side_of(part), Some((0, _)))
            };
            terms.filters[0].extend(offered.extract_if(.., is_of_left));
        }
        let is_changed = [&left, &right].iter().any(|side| self.plan.steps[side.step].updates());
        let (kind, times) = match right_kind {
            // A correction may come after a join with bounds in time has forgotten the other side.
            Right::Plain if is_changed && keeps_unmatched == INNER => {
                (JoinKind::Symmetric(JoinBounds::Always { ttl_ms: None }), None)
            }
            Right::Plain => reach_of(&mut parts, &mut sides, self.plan.zone(left.step)),
            Right::Versioned(ref times, _) => (JoinKind::Temporal, Some(times.clone())),
            Right::Lookup(ref kind) => (kind.clone(), None),
        };
        for part in parts {
            // A version must be chosen before it is judged.
            let filters =
                |side: usize| !keeps_unmatched[side] && (side == 0 || matches!(right_kind, Right::Plain));
            let is_key = |[_, right]: &[BoundExpr; 2]| match &right_kind {
                Right::Versioned(_, key) => {
                    right.columns().first().is_some_and(|column| key.contains(column))
                        && is_new_key(right, &terms.keys[1])
                }
                _ => true,
            };
            match (sides.key(part).filter(is_key), sides.side_of(part)) {
                (Some(pair), _) => terms.keys.iter_mut().zip(pair).for_each(|(keys, key)| keys.push(key)),
                (None, Some((side, _))) if filters(side) => terms.filters[side].push(part),
                _ => terms.rest.push(part),
            }
        }
        if times.as_ref().is_some_and(|[left, right]| zone_of(&left.data_type) != zone_of(&right.data_type)) {
            return Err(SqlError::new(
                span,
                "outside UTC, the two event times of a join must both be TIMESTAMP, or both TIMESTAMP_LTZ",
            ));
        }
        check(&kind, &right_kind, &terms, keeps_unmatched, span)?;

        // A ranking's limit can take its event time away, so only a join that needs none can set it.
        let [left, right] = [0, 1].map(|side| match (&kind, [&left, &right][side].clone()) {
            (JoinKind::Symmetric(JoinBounds::Always { .. } | JoinBounds::Window), rows) => {
                self.limit_ranks(rows, &mut terms.filters[side])
            }
            (_, rows) => rows,
        });
        let [left_filter, right_filter] = [0, 1].map(|side| all_of(&terms.filters[side], &mut sides.0[side]));
        let (filters, mut rest) = ([left_filter?, right_filter?], all_of(&terms.rest, &mut binder)?);
        for (index, column) in columns.iter_mut().enumerate() {
            let side = usize::from(index >= left.columns.len());
            column.role = [&left, &right][side].columns[index - side * left.columns.len()].role;
            let lost = |step, advice| column.role.lost(TimeLoss { step, advice, span });
            column.role = match &kind {
                _ if keeps_unmatched[1 - side] => lost(
                    "this outer join, which can make it NULL",
                    "use the time of a side that is never NULL",
                ),
                JoinKind::Symmetric(JoinBounds::Window) if column.role == Role::EventTime => {
                    lost("this join of windows", "use window_time")
                }
                JoinKind::Symmetric(JoinBounds::Window) => column.role,
                JoinKind::Symmetric(JoinBounds::Interval { .. }) => column.role.outside_window(),
                JoinKind::Lookup(_) if side == 0 => column.role,
                JoinKind::Temporal if side == 0 => column.role.outside_window(),
                JoinKind::Lookup(_) | JoinKind::Temporal => lost("this join", "use the left side's time"),
                JoinKind::Symmetric(JoinBounds::Always { .. }) => lost(
                    "this join, which has no bounds in time",
                    "to look rows up in a table, add `pt AS PROCTIME()` to the stream's columns and join FOR \
                     SYSTEM_TIME AS OF pt; or bound one event time by the other; or join later",
                ),
            };
        }
        let inputs = [&left, &right].into_iter().zip(filters).take(if matches!(kind, JoinKind::Lookup(_)) {
            1
        } else {
            2
        });
        let inputs: Vec<Relation> = inputs
            .map(|(side, filter)| {
                if filter.is_some() {
                    self.plan.calc(side, filter, side.columns.clone())
                } else {
                    side.clone()
                }
            })
            .collect();
        let condition = rest.take_if(|_| keeps_unmatched != INNER);
        let join = JoinPlan { kind, keys: terms.keys, times, condition, keeps_unmatched };
        let joined = self.plan.add(Operation::Join(join), &inputs.iter().collect::<Vec<_>>(), columns);
        Ok(if rest.is_some() { self.plan.calc(&joined, rest, joined.columns.clone()) } else { joined })
    }
}

/// Whether `right` is a column, perhaps widened, that has not been compared yet.
fn is_new_key(right: &BoundExpr, keys: &[BoundExpr]) -> bool {
    let is_column = right.as_column().is_some() || (right.depth == 2 && right.text.starts_with("CAST AS"));
    is_column && keys.iter().all(|key| key.columns() != right.columns())
}

/// Takes the parts that bound the join in time out of `parts`, but for a window's, which stay as keys.
fn reach_of(parts: &mut Vec<&Expr>, sides: &mut Sides, zone: Zone) -> (JoinKind, Option<[BoundExpr; 2]>) {
    let mut equal = |role: Role| {
        let pairs: Vec<_> = parts
            .iter()
            .filter(|part| matches!(part, Expr::BinaryOp { op: BinaryOperator::Eq, .. }))
            .filter_map(|part| sides.key(part))
            .collect();
        pairs.into_iter().find(|[left, right]| sides.role(0, left) == role && sides.role(1, right) == role)
    };
    if let Some(ends) = equal(Role::WindowStart).and(equal(Role::WindowEnd)) {
        return (JoinKind::Symmetric(JoinBounds::Window), Some(ends.map(|end| closing(end, zone))));
    }
    let (mut bounds, mut others) = (None::<Bounds>, parts.clone());
    others.retain(|part| {
        let joined = sides.bounds(part).and_then(|more| bounds.map_or(Some(more), |bounds| bounds.and(more)));
        bounds = joined.or(bounds);
        joined.is_none()
    });
    let Some(Bounds { times, least_ms: Some(least_ms), most_ms: Some(most_ms) }) = bounds else {
        return (JoinKind::Symmetric(JoinBounds::Always { ttl_ms: None }), None);
    };
    *parts = others;
    (
        JoinKind::Symmetric(JoinBounds::Interval { least_ms, most_ms }),
        Some([0, 1].map(|side| sides.0[side].columns[times[side]].value.clone())),
    )
}

fn check(
    kind: &JoinKind,
    right: &Right,
    terms: &Terms,
    keeps_unmatched: [bool; 2],
    span: Span,
) -> Result<()> {
    let message = match (kind, right) {
        (JoinKind::Symmetric(JoinBounds::Always { .. }), _) if keeps_unmatched != INNER => {
            "an outer join without bounds in time is not supported; bound one event time by the other from both sides, or join on window_start and window_end"
        }
        (JoinKind::Temporal | JoinKind::Lookup(_), _) if keeps_unmatched[1] => {
            "a join with FOR SYSTEM_TIME AS OF is an inner or a left join"
        }
        (_, Right::Versioned(_, key)) if terms.keys[1].len() < key.len() => {
            "a temporal join must compare every column of the right side's key with ="
        }
        (JoinKind::Lookup(_), _) if terms.keys[1].is_empty() => {
            "a lookup join must compare a column of the table with ="
        }
        _ => return Ok(()),
    };
    Err(SqlError::new(span, message))
}
