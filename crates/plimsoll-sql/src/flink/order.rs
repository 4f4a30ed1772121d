//! Which steps of a plan are used, and whose rows Flink will give in the order that they have here.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use plimsoll_engine::operators::{Function, Numbering, Release, Windows};
use sqlparser::tokenizer::Span;

use super::words::{Word, find_within};
use super::{connector_of, refusal};
use crate::error::Result;
use crate::plan::{ChangeKind, JoinKind, JoinPlan, Operation, OverPlan, Plan, Windowing};
use crate::scalar::BoundExpr;

pub(super) struct Order<'a> {
    plan: &'a Plan,
    outputs: &'a [usize],
    used: BTreeSet<usize>,
    /// Sorts that break ties as they are broken here, whatever order their rows come in.
    pub total_sorts: BTreeSet<usize>,
}

impl<'a> Order<'a> {
    pub fn new(plan: &'a Plan, outputs: &'a [usize]) -> Self {
        let mut used: BTreeSet<usize> = outputs.iter().copied().collect();
        for (index, step) in plan.steps.iter().enumerate().rev() {
            if used.contains(&index) {
                used.extend(&step.inputs);
            }
        }
        Self { plan, outputs, used, total_sorts: BTreeSet::new() }
    }

    pub fn is_used(&self, step: usize) -> bool {
        self.used.contains(&step)
    }

    fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.used.iter().map(|&step| &self.plan.steps[step].operation)
    }

    pub fn reads_kafka(&self) -> bool {
        self.operations()
            .any(|operation| matches!(operation, Operation::Scan(table) if connector_of(table) == "kafka"))
    }

    /// The construct behind a step that would not give the same rows on Flink.
    pub fn untranslated(&self, index: usize) -> Option<&'static str> {
        let step = &self.plan.steps[index];
        Some(match &step.operation {
            _ if !self.is_used(index) => return None,
            _ if step.changes == ChangeKind::Corrections => "a window that is corrected",
            _ if step.updates() => "a result that is updated",
            Operation::Join(JoinPlan { kind: JoinKind::Lookup(_), .. }) => "a lookup join",
            Operation::Join(JoinPlan { kind: JoinKind::Temporal, .. })
                if !self.gives_only_versions(step.inputs[1]) =>
            {
                "a temporal join with a view, or with a table that is also read in another way,"
            }
            Operation::AssignWindows { windows: Windowing::Sessions { .. }, .. } => {
                "SESSION with a WHERE, or without GROUP BY its own key,"
            }
            Operation::Aggregate {
                windows: Windowing::Grid(Windows::Hop { offset, .. } | Windows::Cumulate { offset, .. }),
                ..
            } if *offset != 0 => "a window with an offset, which can lose rows there,",
            Operation::Over(over) if !over.lags.is_empty() => {
                "LAG, which is wrong there among rows of one time,"
            }
            Operation::Scan(table) if table.columns.is_empty() => "VALUES, or a SELECT without FROM,",
            Operation::Scan(table)
                if table.spec.columns.iter().any(|field| has_map_or_bytes(field.data_type())) =>
            {
                "a column of maps or bytes"
            }
            Operation::Calc { filter, values } if values.iter().chain(filter).any(BoundExpr::is_volatile) => {
                "the clock, or a random value,"
            }
            Operation::ClockWatermark => "processing time",
            Operation::Unnest { .. } => "UNNEST",
            Operation::HoldWatermark | Operation::Analytic(_) => "this kind of window",
            Operation::Limit { offset: 1.., .. } => "OFFSET",
            Operation::Rank(rank)
                if rank.release == Release::AtEnd || rank.numbering != Numbering::RowNumber =>
            {
                "this order of rows"
            }
            Operation::Aggregate { aggregates, .. }
                if aggregates.iter().any(|each| {
                    matches!(each.function, Function::List | Function::Collect | Function::Percentiles(_))
                }) =>
            {
                "an aggregate that holds all its values"
            }
            Operation::Over(OverPlan { time: None, .. }) => "ordering by PROCTIME()",
            Operation::Pattern(pattern) if pattern.time.is_none() => "ordering by PROCTIME()",
            Operation::Rank(rank) if rank.order.is_empty() => "ordering by PROCTIME()",
            _ => return None,
        })
    }

    /// Whether a step is a table that only temporal joins read. Told of its key, Flink would take it to be
    /// unique for any other reader.
    pub fn gives_only_versions(&self, table: usize) -> bool {
        let mut readers =
            self.used.iter().map(|&step| &self.plan.steps[step]).filter(|step| step.inputs.contains(&table));
        matches!(self.plan.steps[table].operation, Operation::Scan(_))
            && readers.all(|step| {
                matches!(step.operation, Operation::Join(JoinPlan { kind: JoinKind::Temporal, .. }))
                    && step.inputs[0] != table
            })
    }

    /// Whether some operator would drop late rows with nothing of ours before it to set them aside.
    pub fn has_unguarded_operator(&self) -> bool {
        use Operation::{Aggregate, AssignWindows, Calc, Limit, Scan, Sort, Union, Watermark};
        let is_known = |operation: &Operation| {
            matches!(
                operation,
                Scan(_)
                    | Watermark
                    | Calc { .. }
                    | AssignWindows { windows: Windowing::Grid(_), .. }
                    | Aggregate { windows: Windowing::Grid(_), .. }
                    | Sort { .. }
                    | Limit { .. }
                    | Union
            )
        };
        !self.operations().all(is_known)
    }

    /// Whether any result depends on the order in which rows are read.
    pub fn matters(&self) -> bool {
        let is_sort = |operation: &Operation| matches!(operation, Operation::Sort { .. });
        self.has_unguarded_operator() || self.operations().any(|each| is_sort(each) || goes_by_arrival(each))
    }

    /// The length of the longest window. There is none if the job holds no rows at all.
    pub fn longest_hold_ms(&self) -> Option<i64> {
        let hold = |operation: &Operation| match operation {
            Operation::Aggregate {
                windows: Windowing::Grid(Windows::Hop { size, .. } | Windows::Cumulate { size, .. }),
                ..
            } => Some(*size),
            Operation::Sort { .. } => Some(0),
            _ => None,
        };
        self.operations().filter_map(hold).max().or(self.has_unguarded_operator().then_some(0))
    }

    pub fn last_limit(&self) -> Option<u64> {
        let &[mut step] = self.outputs else { return None };
        while let Operation::Calc { filter: None, .. } = self.plan.steps[step].operation {
            step = self.plan.steps[step].inputs[0];
        }
        if let Operation::Limit { rows, .. } = self.plan.steps[step].operation { Some(rows) } else { None }
    }

    pub fn is_kept(&self, mut index: usize) -> bool {
        loop {
            let step = &self.plan.steps[index];
            index = match &step.operation {
                Operation::Scan(table) => return connector_of(table) != "kafka",
                Operation::Sort { .. } if self.total_sorts.contains(&index) => return true,
                Operation::Watermark | Operation::Calc { .. } | Operation::AssignWindows { .. } => {
                    step.inputs[0]
                }
                Operation::Sort { .. } | Operation::Limit { .. } => step.inputs[0],
                _ => return false,
            };
        }
    }

    /// Refuses a step that depends on an order which its rows would not have.
    pub fn check(&self, index: usize, words: &[Word]) -> Result<()> {
        let step = &self.plan.steps[index];
        if !self.is_used(index) || !goes_by_arrival(&step.operation) {
            return Ok(());
        }
        let place = |keywords: &[&str]| find_within(words, keywords).map_or(Span::empty(), |word| word.place);
        let keywords: &[&str] = match &step.operation {
            Operation::Aggregate { windows: Windowing::Grid(windows), aggregates, .. } => {
                if windows.per_row() > 1
                    && aggregates.iter().any(|each| matches!(each.function, Function::Join(_)))
                {
                    let why = "LISTAGG over windows that overlap would not keep the order of arrival";
                    return Err(refusal(place(&["LISTAGG"]), why));
                }
                &["FIRST_VALUE", "LAST_VALUE", "LISTAGG"]
            }
            Operation::Aggregate { .. } => {
                return Err(refusal(
                    place(&["SESSION"]),
                    "sessions merge their aggregates in another order than that of arrival",
                ));
            }
            _ => &["LIMIT", "FETCH"],
        };
        if self.is_kept(step.inputs[0]) {
            return Ok(());
        }
        let why = "these rows come from parallel tasks in no fixed order, and this depends on their order; \
                   first ORDER BY the event time, straight from the table or with every key of the GROUP BY selected";
        Err(refusal(place(keywords), why))
    }

    /// A window's results arrive in the order of their keys. If those are what `step` gives, and it has all
    /// the keys, these are their columns.
    pub fn window_keys(&self, step: usize) -> Option<Vec<usize>> {
        let origins: Vec<_> =
            (0..self.plan.steps[step].columns.len()).map(|column| self.origin(step, column)).collect();
        let aggregate = origins.iter().flatten().next()?.0;
        let Operation::Aggregate { keys, .. } = self.plan.steps[aggregate].operation else { return None };
        (3..3 + keys).map(|key| origins.iter().position(|&origin| origin == Some((aggregate, key)))).collect()
    }

    /// The step and column of which a column is a copy.
    fn origin(&self, mut index: usize, mut column: usize) -> Option<(usize, usize)> {
        loop {
            let step = &self.plan.steps[index];
            match &step.operation {
                Operation::Calc { values, .. } => column = values.get(column)?.as_column()?,
                Operation::Sort { .. } => {}
                _ => return Some((index, column)),
            }
            index = step.inputs[0];
        }
    }
}

pub(super) fn goes_by_arrival(operation: &Operation) -> bool {
    match operation {
        Operation::Aggregate { aggregates, .. } => aggregates
            .iter()
            .any(|each| matches!(each.function, Function::First | Function::Last | Function::Join(_))),
        Operation::Limit { .. } => true,
        _ => false,
    }
}

fn has_map_or_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(element) => has_map_or_bytes(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_map_or_bytes(field.data_type())),
        other => matches!(other, DataType::Map(..) | DataType::Binary),
    }
}
