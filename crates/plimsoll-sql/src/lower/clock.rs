//! Lowers what reads the clock or draws random numbers. A row gets each once, and keeps it.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use plimsoll_engine::clock::ClockUse;
use plimsoll_engine::operators::{Keyed, KeyedConfig, ProcessingTime, Stamps};
use plimsoll_engine::{Signature, Stream};

use super::{Lowered, Lowering, types};
use crate::column::{Column, texts};
use crate::plan::Step;
use crate::scalar::{BoundExpr, Node};

/// The stamps are numbered as columns from here on, beyond those of any step.
pub(super) const FIRST_STAMP: usize = 1 << 30;

/// The value with a stamp in place of each of these leaves.
pub(super) fn stamped(value: &BoundExpr, leaves: &[Node]) -> BoundExpr {
    value.replaced(&mut |part| {
        let index = leaves.iter().position(|leaf| leaf == part.node())?;
        Some(BoundExpr::column(FIRST_STAMP + index, part.data_type.clone(), part.text.clone()))
    })
}

impl Lowering<'_> {
    /// `schema` is the input's, and then the clock. `rows` says which they are.
    pub(super) fn clock_watermark(&mut self, input: Stream, schema: SchemaRef, rows: &str) -> Stream {
        self.graph.clock_use = ClockUse::Timers;
        let signature = Some(Signature::new("clock").with("the input", rows));
        self.graph.add(ProcessingTime { schema, signature }, &[input])
    }

    fn with_clock(&mut self, Lowered { stream, mut present }: Lowered) -> Lowered {
        self.graph.clock_use = self.graph.clock_use.max(ClockUse::Stamps);
        let mut fields = self.graph.schema(stream).fields().to_vec();
        fields.push(Field::new("clock", BoundExpr::clock().data_type, true).into());
        present.push(FIRST_STAMP);
        let stamping = ProcessingTime { schema: Arc::new(Schema::new(fields)), signature: None };
        Lowered { stream: self.graph.add(stamping, &[stream]), present }
    }

    /// Rows with both stamps, each of which is taken back with those that it came with.
    fn with_kept_stamps(&mut self, input: Lowered, step: &Step) -> Lowered {
        let (input, given) = (self.with_clock(input), &self.plan.steps[step.inputs[0]]);
        let mut present = input.present.clone();
        present.retain(|&column| column < given.columns.len());
        let own = Vec::from_iter(present.iter().map(|&column| given.columns[column].clone()));
        let stamps =
            [stamped(&BoundExpr::clock(), &[Node::Clock]), BoundExpr::noise()].map(|it| Column::unnamed(&it));
        let stream = self.calc(input, None, &[&own[..], &stamps].concat());
        let signature = Signature::new("stamps")
            .with("the input", &given.rows)
            .with("the list of columns held", texts(&own))
            .with("the list of types", types(&own));
        let schema = self.graph.schema(stream);
        let config = KeyedConfig { keys: Vec::new(), schema, ttl_ms: None, is_overwritten: false, signature };
        present.extend([FIRST_STAMP, FIRST_STAMP + 1]);
        Lowered {
            stream: self.graph.add(Keyed::new(Stamps { columns: own.len() }, config), &[stream]),
            present,
        }
    }

    /// As [`Self::calc`], for the values of `step`, which may be volatile.
    pub(super) fn stamped_calc(
        &mut self,
        input: Lowered,
        step: Option<&Step>,
        filter: Option<&BoundExpr>,
        columns: &[Column],
    ) -> Stream {
        let values = || columns.iter().map(|column| &column.value).chain(filter);
        let (input, leaves) = match step.filter(|step| self.updates(step)) {
            Some(step) if values().any(BoundExpr::is_volatile) => {
                (self.with_kept_stamps(input, step), &[Node::Clock, Node::Noise][..])
            }
            _ if values().any(|value| value.has(&Node::Clock)) => {
                (self.with_clock(input), &[Node::Clock][..])
            }
            _ => return self.calc(input, filter, columns),
        };
        let columns =
            columns.iter().map(|column| Column { value: stamped(&column.value, leaves), ..column.clone() });
        self.calc(input, filter.map(|filter| stamped(filter, leaves)).as_ref(), &Vec::from_iter(columns))
    }
}
