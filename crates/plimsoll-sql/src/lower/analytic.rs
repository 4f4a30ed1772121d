//! Lowers the window functions that need a key's rows in order, and the rankings that keep no fixed number of rows.

use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{
    Aggregate, Analytic, AnalyticFunctions, Frame, FrameBounds, FrameUnit, KeyedConfig, Numbering, Release,
    Trigger,
};

use super::{Lowered, Lowering};
use crate::column::order_text;
use crate::error::{Result, SqlError};
use crate::plan::{AnalyticPlan, OverPlan, RankPlan, Step};

impl AnalyticPlan {
    /// The same over columns with other numbers.
    fn renumbered(&self, mut number: impl FnMut(usize) -> usize) -> Self {
        let mut plan = self.clone();
        let AnalyticFunctions { order, neighbours, frame, aggregates, .. } = &mut plan.functions;
        let operands = aggregates
            .iter_mut()
            .flat_map(|Aggregate { argument, filter, .. }| argument.iter_mut().chain(filter));
        let columns = plan.keys.iter_mut().chain(order.iter_mut().map(|(column, _)| column));
        let columns = columns.chain(neighbours.iter_mut().map(|(column, _)| column)).chain(operands);
        let place = if let FrameUnit::Value(column) = &mut frame.unit { Some(column) } else { None };
        let time = if let Trigger::WindowEnd(column) | Trigger::Time(column) = &mut plan.trigger {
            Some(column)
        } else {
            None
        };
        columns.chain(place).chain(time).for_each(|column| *column = number(*column));
        plan
    }

    pub(super) fn read(&self) -> Vec<usize> {
        let mut read = Vec::new();
        self.renumbered(|column| {
            read.push(column);
            column
        });
        read
    }
}

impl RankPlan {
    /// As a running count, if it numbers rows as they come or in the order of their time.
    pub(super) fn as_over(&self, step: &Step) -> Option<OverPlan> {
        let counts = self.numbering == Numbering::RowNumber
            && self.limit.is_none()
            && !self.later_wins_ties
            && !step.updates();
        let time = match (counts.then_some(&self.order[..])?, self.release) {
            ([], _) => None,
            (&[(time, Direction { descending: false, .. })], Release::FirstByTime(_)) => Some(time),
            _ => return None,
        };
        Some(OverPlan {
            keys: self.keys.clone(),
            time,
            frame: Frame::Rows(None),
            lags: Vec::new(),
            aggregates: Vec::new(),
        })
    }

    pub(super) fn as_analytic(&self) -> Result<AnalyticPlan> {
        if self.later_wins_ties && self.order.is_empty() {
            let message =
                "numbering the latest row first needs ROW_NUMBER and a limit, as in WHERE row_num = 1";
            return Err(SqlError::new(self.span, message));
        }
        let functions = AnalyticFunctions {
            order: self.order.clone(),
            numbers: vec![self.numbering],
            neighbours: Vec::new(),
            frame: FrameBounds { unit: FrameUnit::Rows, start: None, end: Some(0) },
            aggregates: Vec::new(),
            limit: self.limit.map(|limit| (self.numbering, limit as u64)),
        };
        let trigger = match self.release {
            Release::WindowEnd(end) => Trigger::WindowEnd(end),
            Release::FirstByTime(time) => Trigger::Time(time),
            Release::AtEnd => Trigger::AtEnd,
            Release::EachRow => Trigger::EachRow,
        };
        Ok(AnalyticPlan { keys: self.keys.clone(), functions, trigger })
    }
}

impl Lowering<'_> {
    pub(super) fn analytic(
        &mut self,
        step: &Step,
        plan: &AnalyticPlan,
        needed: Vec<usize>,
    ) -> Result<Lowered> {
        let (held, given) = (self.held(step, needed), &self.plan.steps[step.inputs[0]]);
        let input = self.arranged(step, &held, plan.read());
        let AnalyticPlan { keys, functions, trigger } = plan.renumbered(|column| input.place(column));
        let (trigger, output) = match trigger {
            Trigger::EachRow if step.updates() && !self.updates(step) => (Trigger::AtEnd, "final rows"),
            Trigger::WindowEnd(_) if self.updates(step) => (Trigger::EachRow, "updates"),
            trigger => (trigger, "as it comes"),
        };
        let present = Vec::from_iter(held.iter().copied().chain(given.columns.len()..step.columns.len()));
        let signature = self
            .holding("window function", step, &present)
            .with("ORDER BY", order_text(&plan.functions.order, &given.columns))
            .with("the output", output);
        // Rows that wait for later ones must not expire unseen.
        let expires =
            trigger == Trigger::EachRow || (matches!(trigger, Trigger::Time(_)) && !functions.look_ahead());
        let ttl_ms = self.settings.state_ttl_ms.filter(|_| expires);
        let config = KeyedConfig { ttl_ms, ..self.keyed_config(step, keys, &present, signature) };
        let logic = Analytic::new(
            &self.graph.schema(input.stream),
            held.len(),
            functions,
            self.updates(given),
            trigger,
        );
        let stream = self.delayed(step, step.inputs[0], input.stream);
        Ok(self.keyed(logic, config, stream, present))
    }
}
