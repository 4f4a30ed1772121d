//! One join of two relations. Its kind follows from its condition, as on Flink.

use plimsoll_engine::Zone;
use plimsoll_engine::operators::JoinBounds;
use sqlparser::ast::{Spanned, TableFactor, TableVersion};
use sqlparser::tokenizer::Span;

use super::Planner;
use super::from::name_of;
use crate::binder::Binder;
use crate::column::{Column, Role, TimeLoss};
use crate::error::{Result, SqlError};
use crate::functions::clock::processing_time;
use crate::plan::join_terms::{Bounds, Sides};
use crate::plan::{JoinKind, JoinPlan, Operation, Relation};
use crate::scalar::operators::all_of;
use crate::scalar::zone::{closing, zone_of};
use crate::scalar::{BoundExpr, CallKind, bounded_text};

/// Whether each side keeps its unmatched rows.
pub(super) const INNER: [bool; 2] = [false, false];
pub(super) const LEFT: [bool; 2] = [true, false];

const UNBOUNDED: JoinKind = JoinKind::Symmetric(JoinBounds::Always { ttl_ms: None });

/// The right side of a join, and what its `FOR SYSTEM_TIME AS OF` makes of it.
pub(super) enum Right {
    Plain,
    /// Any of its rows may meet any on the left, whatever the condition says of times.
    Unbounded,
    /// With the left time, the right time and the right's primary key.
    Versioned([BoundExpr; 2], Vec<usize>),
    Lookup(JoinKind),
}

/// A join's condition, sorted. Keys and filters are over their own sides.
#[derive(Default)]
struct Terms {
    keys: [Vec<BoundExpr>; 2],
    filters: [Vec<BoundExpr>; 2],
    rest: Vec<BoundExpr>,
}

pub(super) fn columns_of_join(left: &Relation, right: &Relation) -> Vec<Column> {
    // Texts must tell a table from itself, however often it is joined.
    let is_taken = |mark: &String| left.columns.iter().any(|column| column.value.text.contains(mark));
    let mark = (1..).map(|count| format!("joined{count} ")).find(|mark| !is_taken(mark)).unwrap_or_default();
    let shifted = right.columns.iter().enumerate().map(|(index, column)| {
        let text = bounded_text(format!("{mark}{}", column.value.text));
        Column {
            value: BoundExpr::column(left.columns.len() + index, column.value.data_type.clone(), text),
            ..column.clone()
        }
    });
    left.columns.iter().cloned().chain(shifted).collect()
}

impl Planner<'_> {
    pub(super) fn right_side(&mut self, left: &Relation, factor: &TableFactor) -> Result<(Relation, Right)> {
        let mut plain = factor.clone();
        let (TableFactor::Table { version, name, .. }, span) = (&mut plain, factor.span()) else {
            return Ok((self.table_factor(factor)?, Right::Plain));
        };
        let name = name_of(name);
        let Some(TableVersion::ForSystemTimeAsOf(as_of)) =
            version.take_if(|version| matches!(version, TableVersion::ForSystemTimeAsOf(_)))
        else {
            return Ok((self.table_factor(factor)?, Right::Plain));
        };
        let (mut right, table) = (self.table_factor(&plain)?, self.named(&name)?.table);
        let context = self.context.clone();
        let mut binder = Binder::new(&left.columns, &context);
        // As on Flink, the table's own processing time will do.
        let of_right = || Binder::new(&right.columns, &context).bind(&as_of).ok()?.as_column();
        let is_now = || of_right().is_some_and(|column| right.columns[column].role == Role::ProcessingTime);
        let time =
            binder.bind(&as_of).or_else(|error| if is_now() { Ok(processing_time()) } else { Err(error) })?;
        let role = binder.role_of(&time);
        if role == Role::ProcessingTime || (role.is_event_time() && self.plan.is_on_the_clock(left.step)) {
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
            Operation::Rank(rank) if rank.is_top_n() && rank.limit == Some(1) && rank.later_wins_ties => {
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
            (column.role, column.value) = (Binder::new(&input.columns, &self.context).role_of(&value), value);
        }
        Some((self.plan.calc(&input, None, columns), unique))
    }

    /// `parts` are conditions over the [columns of the join](columns_of_join), and `left_filters` over the left's.
    pub(super) fn join_by_terms(
        &mut self,
        [mut left, mut right]: [Relation; 2],
        right_kind: Right,
        keeps_unmatched: [bool; 2],
        (mut parts, left_filters): (Vec<BoundExpr>, Vec<BoundExpr>),
        span: Span,
    ) -> Result<Relation> {
        let (mut columns, zone) = (columns_of_join(&left, &right), self.context.zone);
        let sides = Sides([&left.columns, &right.columns]);
        let (kind, times) = match &right_kind {
            // A correction may come after a join with bounds in time has forgotten the other side.
            Right::Plain if !self.plan.updates(&left) && !self.plan.updates(&right) => {
                reach_of(&mut parts, &sides, [self.plan.zone(left.step), zone])
            }
            Right::Plain | Right::Unbounded => (UNBOUNDED, None),
            Right::Versioned(times, _) => (JoinKind::Temporal, Some(times.clone())),
            Right::Lookup(kind) => (kind.clone(), None),
        };
        let is_unbounded = matches!(kind, JoinKind::Symmetric(JoinBounds::Always { .. }));
        let mut terms = Terms { filters: [left_filters, Vec::new()], ..Terms::default() };
        for part in parts {
            // A version must be chosen before it is judged.
            let filters =
                |side: usize| !keeps_unmatched[side] && (side == 0 || matches!(kind, JoinKind::Symmetric(_)));
            let is_key = |[_, right]: &[BoundExpr; 2]| match &right_kind {
                Right::Versioned(_, key) => {
                    right.columns().first().is_some_and(|column| key.contains(column))
                        && is_new_key(right, &terms.keys[1])
                }
                _ => true,
            };
            // Of an inner join, such keys are the rewrite's to find.
            let takes_nulls = is_unbounded && keeps_unmatched != INNER;
            match (sides.key(&part, takes_nulls).filter(is_key), sides.side_of(&part)) {
                (Some(pair), _) => terms.keys.iter_mut().zip(pair).for_each(|(keys, key)| keys.push(key)),
                (None, Some((side, own))) if filters(side) => terms.filters[side].push(own),
                _ if is_unbounded && part.constant() == Some(&true.into()) && keeps_unmatched != INNER => {}
                _ => terms.rest.push(part),
            }
        }
        if times
            .as_ref()
            .is_some_and(|[left, right]| zone_of(&left.data_type, zone) != zone_of(&right.data_type, zone))
        {
            let message =
                "outside UTC, the two event times of a join must both be TIMESTAMP, or both TIMESTAMP_LTZ";
            return Err(SqlError::new(span, message));
        }
        check(&kind, &right_kind, &terms, keeps_unmatched, span)?;

        for (side, rows) in [&mut left, &mut right].into_iter().enumerate() {
            // A ranking's limit can take its event time away, so only a join that needs none can set it.
            if matches!(kind, JoinKind::Symmetric(JoinBounds::Always { .. } | JoinBounds::Window)) {
                *rows = self.plan.limit_ranks(rows.clone(), &mut terms.filters[side]);
            }
            *rows = self.plan.filter(rows.clone(), all_of(&terms.filters[side]));
            let time = times.as_ref().and_then(|times| times[side].as_column());
            if let Some(time) = time.filter(|&time| rows.columns[time].role == Role::ProcessingTime) {
                *rows = self.plan.on_the_clock(rows, time);
            }
        }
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
        let inputs = &[&left, &right][..if matches!(kind, JoinKind::Lookup(_)) { 1 } else { 2 }];
        let mut rest = all_of(&terms.rest);
        let condition = rest.take_if(|_| keeps_unmatched != INNER);
        let join =
            JoinPlan { kind, keys: terms.keys, times, condition, keeps_unmatched, filters: [None, None] };
        let joined = self.plan.add(Operation::Join(join), inputs, columns);
        Ok(self.plan.filter(joined, rest))
    }
}

/// Whether `right` is a column, perhaps widened, that has not been compared yet.
fn is_new_key(right: &BoundExpr, keys: &[BoundExpr]) -> bool {
    let column = if let Some((CallKind::Cast, [inner])) = right.as_call() { inner } else { right };
    column.as_column().is_some() && keys.iter().all(|key| key.columns() != right.columns())
}

/// Takes the parts that bound the join in time out of `parts`, but for a window's, which stay as keys.
fn reach_of(
    parts: &mut Vec<BoundExpr>,
    sides: &Sides,
    [zone_of_windows, zone]: [Zone; 2],
) -> (JoinKind, Option<[BoundExpr; 2]>) {
    let equal = |role: Role| {
        let mut pairs = parts.iter().filter_map(|part| sides.key(part, false));
        pairs.find(|[left, right]| sides.role(0, left) == role && sides.role(1, right) == role)
    };
    if let Some(ends) = equal(Role::WindowStart).and(equal(Role::WindowEnd)) {
        return (
            JoinKind::Symmetric(JoinBounds::Window),
            Some(ends.map(|end| closing(end, zone_of_windows))),
        );
    }
    let (mut bounds, mut others) = (None::<Bounds>, parts.clone());
    others.retain(|part| {
        let joined =
            sides.bounds(part, zone).and_then(|more| bounds.map_or(Some(more), |bounds| bounds.and(more)));
        bounds = joined.or(bounds);
        joined.is_none()
    });
    let Some(Bounds { times, least_ms: Some(least_ms), most_ms: Some(most_ms) }) = bounds else {
        return (UNBOUNDED, None);
    };
    *parts = others;
    (
        JoinKind::Symmetric(JoinBounds::Interval { least_ms, most_ms }),
        Some([0, 1].map(|side| sides.0[side][times[side]].value.clone())),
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
