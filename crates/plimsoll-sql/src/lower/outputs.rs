//! Lowers the end of a job: changes to what each sink can take, encoding, and writing.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use plimsoll_connectors::SinkPlan;
use plimsoll_engine::operators::{Calc, Changes, Keyed, KeyedConfig, Latest, Output, Projection, Showing};
use plimsoll_engine::{Signature, Stream};

use super::{Lowering, types};
use crate::column::texts;
use crate::plan::{Operation, Plan, Step};
use crate::scalar::BoundExpr;

/// The first column of a change log.
pub(crate) const CHANGE_COLUMN: &str = "op";

/// How a result reaches its sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Form {
    /// As it is.
    Rows,
    /// Its rows once the input has ended.
    FinalRows,
    ChangeLog,
    /// By this primary key.
    Upserts(Vec<usize>),
}

pub(crate) struct Destination {
    pub step: usize,
    pub table: String,
    pub form: Form,
    pub plan: SinkPlan,
}

/// A ranking that only one destination reads, and only for its final rows.
pub(super) struct LastRanking {
    pub ranking: usize,
    output: usize,
}

/// The first step behind a destination that `is_passed` does not look through, if nothing else reads it.
fn sole_source(
    plan: &Plan,
    all: &[Destination],
    mut step: usize,
    is_passed: impl Fn(&Operation) -> bool,
) -> Option<usize> {
    loop {
        let inputs = plan.steps.iter().flat_map(|other| &other.inputs);
        let readers = inputs.chain(all.iter().map(|other| &other.step)).filter(|&&read| read == step);
        (readers.count() == 1).then_some(())?;
        if !is_passed(&plan.steps[step].operation) {
            return Some(step);
        }
        step = plan.steps[step].inputs[0];
    }
}

pub(super) fn last_ranking(
    plan: &Plan,
    all: &[Destination],
    destination: &Destination,
) -> Option<LastRanking> {
    let output = Some(destination.step).filter(|_| destination.form == Form::FinalRows)?;
    let ranking = sole_source(plan, all, output, |operation| matches!(operation, Operation::Calc { .. }))?;
    matches!(&plan.steps[ranking].operation, Operation::Rank(rank) if rank.is_top_n() && rank.keys.is_empty())
        .then_some(LastRanking { ranking, output })
}

/// The step whose updates only overwrite rows of this destination, so that it need not take the old ones back.
pub(super) fn overwritten(plan: &Plan, all: &[Destination], destination: &Destination) -> Option<usize> {
    let overwrites = match (&destination.form, &plan.steps[destination.step].unique) {
        (Form::Upserts(key), Some(unique)) => BTreeSet::from_iter(key) == BTreeSet::from_iter(unique),
        // Only a sink that keeps nothing is given updates as plain rows.
        (form, _) => *form == Form::Rows,
    };
    // If an expression rejects the new row, it is the old row's return that deletes the key.
    let is_safe = |value: &BoundExpr| {
        (destination.form == Form::Rows && !value.is_volatile()) || value.as_column().is_some()
    };
    let is_projection = |operation: &Operation| matches!(operation, Operation::Calc { filter: None, values } if values.iter().all(is_safe));
    sole_source(plan, all, destination.step, is_projection).filter(|_| overwrites)
}

impl Lowering<'_> {
    fn latest(&mut self, step: &Step, input: Stream, keys: Vec<usize>, showing: Showing) -> Stream {
        let signature = Signature::new("table of results")
            .with("the input", &step.rows)
            .with("the key", texts(keys.iter().map(|&key| &step.columns[key])))
            .with("the list of columns held", texts(&step.columns))
            .with("the list of types", types(&step.columns));
        let ttl_ms =
            self.correctable_ms(step).or(self.settings.state_ttl_ms).filter(|_| showing == Showing::Newest);
        let config =
            KeyedConfig { keys, schema: self.graph.schema(input), ttl_ms, is_overwritten: false, signature };
        self.graph.add(Keyed::new(Latest(showing), config), &[input])
    }

    fn changes(&mut self, input: Stream, key: Option<Vec<usize>>) -> Stream {
        let mut fields = self.graph.schema(input).fields().to_vec();
        match key {
            Some(_) => fields.push(Field::new("deleted", DataType::Boolean, false).into()),
            None => fields.insert(0, Field::new(CHANGE_COLUMN, DataType::Utf8, false).into()),
        }
        self.graph.add(Changes { key, schema: Arc::new(Schema::new(fields)) }, &[input])
    }

    pub(super) fn output(
        &mut self,
        Destination { step, table, form, plan: SinkPlan { encoders, sink } }: Destination,
    ) {
        let form = if self.last_rankings.iter().any(|last| last.output == step) { Form::Rows } else { form };
        let (mut stream, step) = (self.whole(step), &self.plan.steps[step]);
        match (form, &step.unique) {
            (Form::FinalRows, Some(key)) if self.updates(step) => {
                stream = self.latest(step, stream, key.clone(), Showing::NewestAtEnd)
            }
            (Form::FinalRows, None) if self.updates(step) => {
                let keys = (0..step.columns.len()).filter(|&column| {
                    plimsoll_engine::keys::can_be_ordered(&step.columns[column].value.data_type)
                });
                stream = self.latest(step, stream, keys.collect(), Showing::AllAtEnd);
            }
            (Form::Rows | Form::FinalRows, _) => {}
            (Form::ChangeLog, _) => stream = self.changes(stream, None),
            (Form::Upserts(key), unique) => {
                // Where two rows of the result can have one key, taking one back must not delete the other.
                if step.updates()
                    && !unique.as_ref().is_some_and(|unique| unique.iter().all(|column| key.contains(column)))
                {
                    stream = self.latest(step, stream, key.clone(), Showing::Newest);
                }
                stream = self.changes(stream, Some(key));
            }
        }
        if !encoders.is_empty() {
            let schema =
                Arc::new(Schema::new(vec![Field::new("encoded", DataType::Binary, true); encoders.len()]));
            let columns = encoders.into_iter().map(|encoder| Arc::new(encoder) as _).collect();
            stream = self
                .graph
                .add(Calc { name: "encode".into(), projection: Projection::new(columns, schema) }, &[stream]);
        }
        self.graph.add_output(&table, Output(sink), stream);
    }
}
