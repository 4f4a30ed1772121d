//! The logical plan: a graph of relational steps, before unused columns and steps are dropped.

mod changes;
pub(crate) mod join_terms;
mod operation;
mod properties;
mod rewrite;
pub(crate) mod time;

use std::collections::HashMap;
use std::rc::Rc;

use plimsoll_engine::Zone;
use plimsoll_engine::operators::Release;

pub(crate) use self::changes::ChangeKind;
pub(crate) use self::operation::{
    AnalyticPlan, JoinKind, JoinPlan, Operation, OverPlan, PatternPlan, RankPlan, Variable, Windowing,
};
use self::properties::Fingerprint;
use crate::column::{Column, Role};
use crate::scalar::zone::zone_of;
use crate::scalar::{BoundExpr, bounded_text};
use crate::table::TableDef;

/// A step's output, under the names by which a query knows it.
#[derive(Clone)]
pub(crate) struct Relation {
    pub step: usize,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub operation: Operation,
    pub inputs: Vec<usize>,
    pub columns: Vec<Column>,
    /// Which rows come out, in words that a checkpoint can be compared by.
    pub rows: String,
    pub changes: ChangeKind,
    /// Columns that no two of its present rows share, where that is known.
    pub unique: Option<Vec<usize>>,
}

/// Each step comes after its inputs.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The job's windows are corrected by rows that come after they have been given.
    pub corrects: bool,
    pub job_zone: Zone,
    columns_in_all: usize,
    /// The steps that a query which says the same twice can share.
    known: Option<HashMap<(String, Fingerprint), usize>>,
}

impl Plan {
    /// By default, each mention in the text has steps of its own.
    pub fn sharing() -> Self {
        Self { known: Some(HashMap::new()), ..Self::default() }
    }

    /// Planning takes time by the square of the steps, and memory by their columns.
    pub fn check_size(&self) -> Result<(), String> {
        const MAX_STEPS: usize = 2000;
        const MAX_COLUMNS: usize = 200_000;
        if self.steps.len() > MAX_STEPS {
            Err(format!("the job has more than {MAX_STEPS} steps, such as selects, joins and unions"))
        } else if self.columns_in_all > MAX_COLUMNS {
            Err(format!("the steps of the job have more than {MAX_COLUMNS} columns in all"))
        } else {
            Ok(())
        }
    }

    /// `columns` gives the output's names, types, definitions and roles.
    pub fn add(
        &mut self,
        mut operation: Operation,
        inputs: &[&Relation],
        mut columns: Vec<Column>,
    ) -> Relation {
        let input_steps: Vec<&Step> = inputs.iter().map(|input| &self.steps[input.step]).collect();
        let taken = input_steps.iter().map(|input| input.changes).max().unwrap_or(ChangeKind::Appends);
        if let Operation::Rank(RankPlan { release: release @ Release::FirstByTime(_), .. }) = &mut operation
            && taken != ChangeKind::Appends
        {
            // The first row may yet be corrected.
            *release = Release::EachRow;
        }
        let changes = operation.gives(taken, self.corrects);
        for (index, column) in columns.iter_mut().enumerate() {
            column.value =
                BoundExpr::column(index, column.value.data_type.clone(), column.value.text.clone());
            if changes == ChangeKind::Updates
                || operation.holds_rows_back()
                || (column.role == Role::EventTime && !operation.keeps_time(index, inputs))
            {
                column.role = operation.role_without_time(column.role, index, inputs);
            }
        }
        let input_rows =
            input_steps.iter().map(|input| input.rows.as_str()).collect::<Vec<_>>().join(" and ");
        let step = Step {
            rows: bounded_text(operation.rows(input_rows, inputs, &columns)),
            unique: operation.unique(input_steps.first().copied(), columns.len()),
            inputs: inputs.iter().map(|input| input.step).collect(),
            columns: columns.clone(),
            changes,
            operation,
        };
        let described = || {
            columns
                .iter()
                .map(|column| {
                    let role = if let Role::LostTime(_) = column.role { Role::Plain } else { column.role };
                    (&column.name, &column.value.data_type, role)
                })
                .collect::<Vec<_>>()
        };
        let index = self.known.as_mut().zip(step.operation.fingerprint()).map_or(
            self.steps.len(),
            |(known, fingerprint)| {
                *known
                    .entry((format!("{:?} {:?}", step.inputs, described()), fingerprint))
                    .or_insert(self.steps.len())
            },
        );
        self.columns_in_all += columns.len().max(1);
        self.steps.extend((index == self.steps.len()).then_some(step));
        Relation { step: index, columns }
    }

    /// Forgets the steps from this one on.
    pub fn truncate(&mut self, steps: usize) {
        self.steps.truncate(steps);
        self.known.iter_mut().for_each(|known| known.retain(|_, step| *step < steps));
    }

    pub fn updates(&self, rows: &Relation) -> bool {
        self.steps[rows.step].updates()
    }

    pub fn filter(&mut self, input: Relation, filter: Option<BoundExpr>) -> Relation {
        if filter.is_some() { self.calc(&input, filter, input.columns.clone()) } else { input }
    }

    pub fn relation(&self, step: usize) -> Relation {
        Relation { step, columns: self.steps[step].columns.clone() }
    }

    /// Computes `columns` for the rows that pass `filter`. They may use the watermark, as a last column.
    pub fn calc(&mut self, input: &Relation, filter: Option<BoundExpr>, columns: Vec<Column>) -> Relation {
        let (width, values): (_, Vec<_>) = (
            self.steps[input.step].columns.len(),
            columns.iter().map(|column| column.value.clone()).collect(),
        );
        let time = input.columns.iter().find(|column| column.role.is_event_time());
        let input = match time
            .filter(|_| values.iter().chain(&filter).any(|value| value.columns().contains(&width)))
        {
            Some(time) => {
                let watermark = Column::at(
                    width,
                    "watermark",
                    time.value.data_type.clone(),
                    "CURRENT_WATERMARK".into(),
                    Role::Plain,
                );
                self.add(Operation::Watermark, &[input], [input.columns.clone(), vec![watermark]].concat())
            }
            None => input.clone(),
        };
        self.add(Operation::Calc { filter, values }, &[&input], columns)
    }

    /// The zone on whose clocks the windows of a step's rows lie.
    pub fn zone(&self, step: usize) -> Zone {
        let times = self
            .tables_behind(step)
            .into_iter()
            .filter_map(|table| Some(&table.columns[table.event_time.as_ref()?.column]));
        let zones = times.map(|time| zone_of(&time.value.data_type, self.job_zone));
        let of_clock = self.is_on_the_clock(step).then_some(self.job_zone);
        of_clock.into_iter().chain(zones).find(|&zone| zone != Zone::Utc).unwrap_or_default()
    }

    /// The tables that a step's rows come from, without those that are only looked up.
    pub fn tables_behind(&self, step: usize) -> Vec<&Rc<TableDef>> {
        let tables = self.steps_behind(step).into_iter().filter_map(|step| match &step.operation {
            Operation::Scan(table) => Some(table),
            _ => None,
        });
        tables.collect()
    }

    /// A step and all that lead to it, the last first.
    pub fn steps_behind(&self, step: usize) -> Vec<&Step> {
        self.indexes_behind(step).into_iter().map(|index| &self.steps[index]).collect()
    }

    pub fn indexes_behind(&self, step: usize) -> Vec<usize> {
        let (mut is_behind, mut steps) = (vec![false; step + 1], Vec::new());
        is_behind[step] = true;
        for (index, step) in self.steps[..=step].iter().enumerate().rev() {
            if is_behind[index] {
                step.inputs.iter().for_each(|&input| is_behind[input] = true);
                steps.push(index);
            }
        }
        steps
    }
}
