//! One window of `OVER`: the functions that have been asked of it, and the step that gives them.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_engine::operators::{AnalyticFunctions, FrameBounds, FrameUnit, Numbering, Trigger};
use sqlparser::tokenizer::Span;

use super::aggregates::Calls;
use super::over_frames::{WrittenFrame, place_in_order};
use super::rank::{Ordering, rank_plan};
use crate::binder::Binder;
use crate::column::{Column, Gathered, Role};
use crate::error::{Result, SqlError};
use crate::plan::{AnalyticPlan, Operation, OverPlan, Plan, Relation};
use crate::scalar::cast::cast_plain;
use crate::scalar::operators::{binary_plain, case, is_not_null};
use crate::scalar::{BoundExpr, bounded_text};

/// The numbers of a window's own range that are those of each [`Numbering`].
const NUMBERINGS: usize = 4;
const MAX_OFFSET: u64 = 1_000_000;

/// The functions of one window that can share a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    /// One number, on which the query around it may put a limit.
    Ranking(Numbering),
    /// Aggregates, and values of earlier rows.
    Frame(WrittenFrame),
    /// Values of later rows, and shares of all the rows.
    Ahead,
}

pub(super) struct Window {
    pub ordering: Ordering,
    pub family: Family,
    /// Tells it from other windows, and is part of its results' texts.
    pub text: String,
    /// Its provisional numbers: those of the numberings, and then of the neighbours. Aggregates have the next range.
    pub first_column: usize,
    pub numbers: Vec<Numbering>,
    /// Each a value, how many rows ahead, and its result.
    pub neighbours: Vec<(BoundExpr, i64, BoundExpr)>,
    pub calls: Calls,
    pub span: Span,
}

impl Window {
    fn number_of(&self, numbering: Numbering) -> BoundExpr {
        let name = ["ROW_NUMBER", "RANK", "DENSE_RANK", "ROWS"][numbering as usize];
        BoundExpr::column(
            self.first_column + numbering as usize,
            DataType::Int64,
            bounded_text(format!("{name}() {}", self.text)),
        )
    }

    pub fn number(&mut self, numbering: Numbering) -> BoundExpr {
        self.numbers.extend((!self.numbers.contains(&numbering)).then_some(numbering));
        self.number_of(numbering)
    }

    fn neighbour(&mut self, name: &str, value: &BoundExpr, ahead: i64) -> BoundExpr {
        let text = bounded_text(format!("{name}({}, {}) {}", value.text, ahead.abs(), self.text));
        let result = BoundExpr::column(
            self.first_column + NUMBERINGS + self.neighbours.len(),
            value.data_type.clone(),
            text,
        );
        self.neighbours.push_mut((value.clone(), ahead, result)).2.clone()
    }

    pub fn lag_or_lead(&mut self, name: &str, args: &[BoundExpr], binder: &Binder) -> Result<BoundExpr> {
        let rows = args.get(1).map(|rows| cast_plain(rows.clone(), &DataType::Int64)).transpose()?;
        let rows = match rows.as_ref().map(BoundExpr::constant) {
            None => 1,
            Some(Some(&ScalarValue::Int64(Some(rows)))) if rows.cast_unsigned() <= MAX_OFFSET => rows,
            Some(_) => {
                return Err(format!("the offset of {name} is a constant from 0 to {MAX_OFFSET}").into());
            }
        };
        let ([value] | [value, _] | [value, _, _]) = args else {
            return Err(format!("expected {name}(value [, offset [, default]])").into());
        };
        let found = self.neighbour(name, value, if name == "LAG" { -rows } else { rows });
        let Some(default) = args.get(2) else { return Ok(found) };
        let has_one = match name {
            "LAG" => binary_plain(
                self.number(Numbering::RowNumber),
                Operator::Gt,
                BoundExpr::literal(rows.into()),
            )?,
            _ => is_not_null(self.neighbour(name, &BoundExpr::literal(true.into()), rows)),
        };
        Ok(case(vec![(has_one, found)], default.clone(), binder.context.zone)?)
    }

    /// Rows in order of arrival need the clock only if a result depends on how far apart they came, or on later ones.
    fn needs_clock(&self) -> Option<usize> {
        let time = self
            .ordering
            .order
            .first()
            .filter(|(time, direction)| time.role == Role::ProcessingTime && !direction.descending);
        let is_plain = match self.family {
            Family::Ranking(_) => true,
            Family::Frame(frame) => frame.up_to_row().is_some() && !frame.is_of_values(),
            Family::Ahead => false,
        };
        time.filter(|_| !is_plain)?.0.value.as_column()
    }

    /// Its step, for rows that are only added and are in order of time, if its frame ends at the row.
    fn in_time_order(&self, given: &mut Gathered) -> Option<Operation> {
        let (Family::Frame(frame), [(time, direction)]) = (self.family, &self.ordering.order[..]) else {
            return None;
        };
        let frame = frame.up_to_row().filter(|_| {
            !direction.descending && (time.role.is_event_time() || time.role == Role::ProcessingTime)
        })?;
        Some(Operation::Over(OverPlan {
            keys: self.ordering.keys.iter().map(|key| given.place(&key.value)).collect(),
            time: time.role.is_event_time().then(|| given.place(&time.value)),
            frame,
            lags: self
                .neighbours
                .iter()
                .map(|(value, ahead, _)| (given.place(value), ahead.unsigned_abs() as usize))
                .collect(),
            aggregates: self.calls.aggregates(|value| given.place(value)),
        }))
    }

    fn in_any_order(&self, plan: &Plan, input: &Relation, given: &mut Gathered) -> Result<Operation> {
        let frame = if let Family::Frame(frame) = self.family { frame } else { WrittenFrame::UP_TO_PEERS };
        let (Ordering { keys, order }, WrittenFrame { is_of_rows, start, end }) = (&self.ordering, frame);
        let unit = match order.first().filter(|_| frame.is_of_values()) {
            Some((key, direction)) => FrameUnit::Value(given.place(&place_in_order(&key.value, *direction)?)),
            None if is_of_rows => FrameUnit::Rows,
            None => FrameUnit::Peers,
        };
        let functions = AnalyticFunctions {
            order: order.iter().map(|(key, direction)| (given.place(&key.value), *direction)).collect(),
            numbers: self.numbers.clone(),
            neighbours: self
                .neighbours
                .iter()
                .map(|(value, ahead, _)| (given.place(value), *ahead))
                .collect(),
            frame: FrameBounds { unit, start, end },
            aggregates: self.calls.aggregates(|value| given.place(value)),
            limit: None,
        };
        let ends_soon =
            end.is_some_and(|end| is_of_rows || end <= 0) && !self.numbers.contains(&Numbering::Count);
        let trigger = match (self.ordering.window_end(plan.zone(input.step)), order.first()) {
            (Some(end), _) => Trigger::WindowEnd(given.place(&end)),
            (_, Some((time, direction)))
                if time.role.is_event_time()
                    && !direction.descending
                    && ends_soon
                    && !plan.updates(input) =>
            {
                Trigger::Time(given.place(&time.value))
            }
            _ => Trigger::EachRow,
        };
        Ok(Operation::Analytic(AnalyticPlan {
            keys: keys.iter().map(|key| given.place(&key.value)).collect(),
            functions,
            trigger,
        }))
    }

    /// Adds its step, and notes the real number of each provisional column. `watermark` is the column that
    /// `CURRENT_WATERMARK` was bound to.
    pub fn plan(
        mut self,
        plan: &mut Plan,
        (mut input, mut filter): (Relation, Option<BoundExpr>),
        watermark: usize,
        numbers: &mut HashMap<usize, usize>,
    ) -> Result<Relation> {
        if let Some(time) = self.needs_clock().filter(|_| !plan.updates(&input)) {
            input = plan.filter(input, filter.take());
            input = plan.on_the_clock(&input, time);
        }
        // An earlier window may have taken a time away.
        for column in self.ordering.keys.iter_mut().chain(self.ordering.order.iter_mut().map(|(key, _)| key))
        {
            column.role = column
                .value
                .as_column()
                .and_then(|index| input.columns.get(index))
                .map_or(column.role, |it| it.role);
        }
        let mut given = Gathered(input.columns.clone());
        let (operation, numberings) = match self.family {
            Family::Ranking(numbering) => (
                Operation::Rank(rank_plan(
                    &self.ordering,
                    numbering,
                    plan.zone(input.step),
                    &mut given,
                    self.span,
                )),
                vec![numbering],
            ),
            _ if !plan.updates(&input)
                && let Some(over) = self.in_time_order(&mut given) =>
            {
                (over, vec![Numbering::RowNumber])
            }
            _ => (self.in_any_order(plan, &input, &mut given)?, self.numbers.clone()),
        };
        // After another window, that number is one of its results.
        let computed = &given.0[input.columns.len()..];
        if watermark < input.columns.len()
            && computed.iter().any(|column| column.value.columns().contains(&watermark))
        {
            return Err(SqlError::unsupported(
                self.span,
                "CURRENT_WATERMARK in any OVER window but the first",
            ));
        }
        let results = self.neighbours.iter().map(|(.., result)| result).chain(self.calls.results()).cloned();
        let added =
            Vec::from_iter(numberings.into_iter().map(|numbering| self.number_of(numbering)).chain(results));
        let prepared = plan.calc(&input, filter, given.0);
        numbers.extend(added.iter().filter_map(BoundExpr::as_column).zip(prepared.columns.len()..));
        let named = added.iter().map(|value| match value.text.ends_with(&self.text) {
            true => Column::unnamed(value),
            false => Column::unnamed(
                &value.clone().described_as(bounded_text(format!("{} {}", value.text, self.text))),
            ),
        });
        Ok(plan.add(operation, &[&prepared], prepared.columns.iter().cloned().chain(named).collect()))
    }
}
