//! Rankings: `ROW_NUMBER()`, `RANK()` and `DENSE_RANK()` with any limit in the query around it, and `ORDER BY ... LIMIT`.

use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{Numbering, Release};
use sqlparser::tokenizer::Span;

use super::order::ALL_ROWS;
use super::{Planner, Selection};
use crate::column::{Column, Gathered, Role};
use crate::error::Result;
use crate::plan::{Operation, Plan, RankPlan, Relation};
use crate::scalar::operators::binary_plain;
use crate::scalar::zone::closing;
use crate::scalar::{BoundExpr, CallKind};

pub(super) struct Ordering {
    pub keys: Vec<Column>,
    pub order: Vec<(Column, Direction)>,
}

impl Ordering {
    pub fn is_same_as(&self, other: &Self) -> bool {
        let parts = |Self { keys, order }: &Self| {
            let keys = Vec::from_iter(keys.iter().map(|key| key.value.clone()));
            (keys, Vec::from_iter(order.iter().map(|(key, direction)| (key.value.clone(), *direction))))
        };
        parts(self) == parts(other)
    }

    /// The watermark at which the rows' window closes, if they are partitioned by one.
    pub fn window_end(&self, zone: Zone) -> Option<BoundExpr> {
        let bound = |role: Role| self.keys.iter().find(|key| key.role == role);
        bound(Role::WindowStart).and(bound(Role::WindowEnd)).map(|end| closing(end.value.clone(), zone))
    }
}

/// A ranking with no limit yet. What it reads is added to `given`.
pub(super) fn rank_plan(
    ordering: &Ordering,
    numbering: Numbering,
    zone: Zone,
    given: &mut Gathered,
    span: Span,
) -> RankPlan {
    let Ordering { keys, order } = ordering;
    let is_arrival = |(key, _): &(Column, Direction)| key.role == Role::ProcessingTime;
    // Arrival settles every tie, so terms after it mean nothing.
    let (terms, arrival) = order.split_at(order.iter().position(is_arrival).unwrap_or(order.len()));
    let by_time = if let [(time, direction)] = terms {
        time.role.is_event_time().then_some((time, direction))
    } else {
        None
    };
    let later_wins_ties = arrival
        .first()
        .map(|term| &term.1)
        .or(by_time.map(|term| term.1))
        .is_some_and(|direction| direction.descending);
    let release = match (ordering.window_end(zone), by_time) {
        (Some(end), _) => Release::WindowEnd(given.place(&end)),
        (None, Some((time, direction))) if !direction.descending && !later_wins_ties => {
            Release::FirstByTime(given.place(&time.value))
        }
        (None, _) => Release::EachRow,
    };
    RankPlan {
        numbering,
        keys: keys.iter().map(|key| given.place(&key.value)).collect(),
        order: terms.iter().map(|(key, direction)| (given.place(&key.value), *direction)).collect(),
        later_wins_ties,
        release,
        limit: None,
        span,
    }
}

/// The column that `condition` bounds, its highest value, and whether every value up to that passes.
fn upper_bound(condition: &BoundExpr) -> Option<(usize, u64, bool)> {
    let (CallKind::Operator(op), [left, right]) = condition.as_call()? else { return None };
    let (value, op, bound) = match op {
        Operator::And => return upper_bound(right).map(|(column, most, _)| (column, most, false)),
        _ if left.constant().is_some() => (right, op.swap()?, left),
        _ => (left, op, right),
    };
    let (most, passes_all) = match (op, bound.constant()?.to_string().parse::<u64>().ok()?) {
        (Operator::Lt, bound) => (bound.checked_sub(1)?, true),
        (Operator::LtEq, bound) | (Operator::Eq, bound @ 1) => (bound, true),
        (Operator::Eq, bound) => (bound, false),
        _ => return None,
    };
    Some((value.as_column()?, most.max(1), passes_all && most > 0))
}

impl Plan {
    /// Gives a ranking behind `input` the limit that one of `conditions` sets on its numbers.
    pub(super) fn limit_ranks(&mut self, mut input: Relation, conditions: &mut Vec<BoundExpr>) -> Relation {
        conditions.retain(|condition| {
            let Some((column, most, passes_all)) = upper_bound(condition) else {
                return true;
            };
            let Some(limited) = self.limited(input.step, column, most as usize) else { return true };
            input.step = limited.step;
            input
                .columns
                .iter_mut()
                .zip(limited.columns)
                .for_each(|(column, limited)| column.role = limited.role);
            !passes_all
        });
        input
    }

    /// The step again, with a limit on the ranking whose numbers `column` copies. A view's own steps must stay as they are.
    fn limited(&mut self, step: usize, column: usize, limit: usize) -> Option<Relation> {
        let step = &self.steps[step];
        let (mut operation, input, columns) =
            (step.operation.clone(), *step.inputs.first()?, step.columns.clone());
        let input = match &mut operation {
            Operation::Calc { values, .. } => self.limited(input, values.get(column)?.as_column()?, limit)?,
            Operation::Rank(rank) if rank.limit.is_none() && column == columns.len() - 1 => {
                rank.limit = Some(limit);
                self.relation(input)
            }
            _ => return None,
        };
        Some(self.add(operation, &[&input], columns))
    }

    /// The rows with their numbers appended.
    pub(super) fn ranked(&mut self, input: &Relation, rank: RankPlan) -> Relation {
        let number = Column::at(0, "rank", DataType::Int64, "ROW_NUMBER()".into(), Role::Plain);
        self.add(Operation::Rank(rank), &[input], [&input.columns[..], &[number]].concat())
    }
}

impl Planner<'_> {
    /// So many rows of a selection after an offset, as an updating result. With no limit, all its rows once it ends.
    pub(super) fn top(
        &mut self,
        selection: Selection,
        limit: Option<(u64, u64)>,
        span: Span,
    ) -> Result<Relation> {
        let Selection { input, filter, columns, order } = selection;
        let ordering =
            Ordering { keys: columns.iter().filter(|column| column.is_outer()).cloned().collect(), order };
        let (width, mut given, (rows, offset)) =
            (columns.len(), Gathered(columns), limit.unwrap_or((ALL_ROWS, 0)));
        let mut rank = rank_plan(&ordering, Numbering::RowNumber, Zone::Utc, &mut given, span);
        rank.limit = Some((rows + offset) as usize);
        rank.release = if limit.is_some() { rank.release } else { Release::AtEnd };
        let prepared = self.plan.calc(&input, filter, given.0);
        let ranked = self.plan.ranked(&prepared, rank);
        let number = ranked.columns[prepared.columns.len()].value.clone();
        let filter = (offset > 0)
            .then(|| binary_plain(number, Operator::Gt, BoundExpr::literal(offset.cast_signed().into())));
        Ok(self.plan.calc(&ranked, filter.transpose()?, ranked.columns[..width].to_vec()))
    }
}
