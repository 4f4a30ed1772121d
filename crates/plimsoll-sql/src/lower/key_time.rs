//! Finds the steps that run on the time of each key: those partitioned by a key whose rows keep their own order.

use plimsoll_engine::Stream;
use plimsoll_engine::operators::{BuiltIn, ByKeyTime, JoinBounds, KeyTime, KeyedConfig, Release};

use super::{Lowered, Lowering};
use crate::plan::{JoinKind, JoinPlan, Operation, Step, Windowing};

/// What is known of the order of a step's rows within a key.
struct KeyOrder {
    keys: Vec<usize>,
    /// They are in order, and not just nearly so, as a table's are.
    is_ordered: bool,
    retention_ms: i64,
}

impl Step {
    /// The columns of its input that it is partitioned by, and its time, if it could run on a key's time.
    fn partitioning(&self) -> Option<(Vec<usize>, usize)> {
        match &self.operation {
            _ if self.updates() => None,
            Operation::Aggregate { keys, .. } => Some(((1..=*keys).collect(), 0)),
            Operation::AssignWindows { windows: Windowing::Sessions { .. }, time, keys } => {
                Some((keys.clone(), *time))
            }
            Operation::Over(over) => Some((over.keys.clone(), over.time?)),
            Operation::Pattern(pattern) => Some((pattern.keys.clone(), pattern.time?)),
            Operation::Rank(rank) => match rank.release() {
                Release::FirstByTime(time) if rank.is_top_n() || rank.as_over(self).is_some() => {
                    Some((rank.keys.clone(), time))
                }
                _ => None,
            },
            _ => None,
        }
    }
}

impl Lowering<'_> {
    fn key_order(&self, step: &Step) -> Option<KeyOrder> {
        let of_input = || self.key_order(&self.plan.steps[step.inputs[0]]);
        match &step.operation {
            Operation::Scan(table) => {
                let keys = table.event_time.as_ref()?.key_columns.clone();
                (!keys.is_empty()).then_some(KeyOrder {
                    keys,
                    is_ordered: false,
                    retention_ms: table.key_retention_ms,
                })
            }
            Operation::Calc { values, .. } => {
                let order = of_input()?;
                let copy_of = |&key: &usize| values.iter().position(|value| value.as_column() == Some(key));
                Some(KeyOrder { keys: order.keys.iter().map(copy_of).collect::<Option<_>>()?, ..order })
            }
            Operation::Watermark
            | Operation::Unnest { .. }
            | Operation::Join(JoinPlan { kind: JoinKind::Lookup(_), .. }) => of_input(),
            Operation::AssignWindows { windows: Windowing::Grid(_), .. } => {
                of_input().filter(|order| !order.is_ordered)
            }
            Operation::Aggregate { keys, .. } => {
                Some(KeyOrder { keys: (3..3 + keys).collect(), is_ordered: true, ..self.order_run_on(step)? })
            }
            Operation::Over(_) | Operation::Rank(_) => {
                Some(KeyOrder { keys: step.partitioning()?.0, is_ordered: true, ..self.order_run_on(step)? })
            }
            _ => None,
        }
    }

    /// The columns that are made ready for a step have no roles of their own.
    fn is_event_time(&self, step: &Step, column: usize) -> bool {
        let copied = if let Operation::Calc { values, .. } = &step.operation {
            values[column].as_column()
        } else {
            None
        };
        let copied = copied.map(|copied| &self.plan.steps[step.inputs[0]].columns[copied]);
        copied.unwrap_or(&step.columns[column]).role.is_event_time()
    }

    /// That of the step's input, if the step runs on it.
    fn order_run_on(&self, step: &Step) -> Option<KeyOrder> {
        if let Operation::Join(join) = &step.operation {
            return self.order_of_join(step, join);
        }
        let ((keys, time), input) = (step.partitioning()?, &self.plan.steps[step.inputs[0]]);
        let covers = |order: &KeyOrder| order.keys.iter().all(|key| keys.contains(key));
        self.key_order(input).filter(|order| covers(order) && self.is_event_time(input, time))
    }

    /// Both sides must be tables' rows, joined by their keys.
    fn order_of_join(&self, step: &Step, join: &JoinPlan) -> Option<KeyOrder> {
        matches!(join.kind, JoinKind::Temporal | JoinKind::Symmetric(JoinBounds::Interval { .. }))
            .then_some(())?;
        let [left, right] = [0, 1].map(|side| {
            let is_joined = |&key: &usize| join.keys[side].iter().any(|value| value.as_column() == Some(key));
            let order = self.key_order(&self.plan.steps[step.inputs[side]]);
            order.filter(|order| !order.is_ordered && order.keys.iter().all(is_joined))
        });
        let (left, right) = left.zip(right)?;
        Some(KeyOrder { retention_ms: left.retention_ms.max(right.retention_ms), ..left })
    }

    pub(super) fn runs_on_key_time(&self, step: &Step) -> bool {
        self.order_run_on(step).is_some()
    }

    /// As [`Self::keyed`], but on each key's time if the step can be. `time_column` counts in the stream `input`.
    pub(super) fn timed<L: BuiltIn>(
        &mut self,
        (step, time_column): (&Step, Option<usize>),
        logic: L,
        config: KeyedConfig,
        input: Stream,
        present: Vec<usize>,
    ) -> Lowered
    where
        ByKeyTime<L>: BuiltIn,
    {
        match time_column.filter(|_| self.runs_on_key_time(step)) {
            Some(time_column) => self.on_key_time((step, time_column), logic, config, input, present),
            None => self.keyed(logic, config, input, present),
        }
    }

    /// For a step that [runs on key time](Self::runs_on_key_time).
    pub(super) fn on_key_time<L>(
        &mut self,
        (step, time_column): (&Step, usize),
        logic: L,
        mut config: KeyedConfig,
        input: Stream,
        present: Vec<usize>,
    ) -> Lowered
    where
        ByKeyTime<L>: BuiltIn,
    {
        let KeyOrder { is_ordered, retention_ms, .. } =
            self.order_run_on(step).expect("the caller has checked");
        // A key that is retained cannot expire.
        let retention_ms = retention_ms.min(config.ttl_ms.unwrap_or(i64::MAX));
        config.signature =
            config.signature.with("the retention of a key's time", format!("{retention_ms} ms"));
        let time = KeyTime { time_column, is_ordered, retention_ms };
        self.keyed(ByKeyTime { logic, time }, config, input, present)
    }
}
