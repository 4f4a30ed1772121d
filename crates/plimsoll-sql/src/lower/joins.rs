//! Lowers joins: each side to one shape, a union of the two, and the join itself.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use plimsoll_engine::operators::{
    Calc, Join, JoinBounds, JoinInput, OuterJoin, Pack, Projection, TemporalJoin, Union,
};
use plimsoll_engine::{Signature, Stream};

use super::{Lowered, Lowering, projection, schema_of, types};
use crate::column::{Column, texts, texts_of};
use crate::error::Result;
use crate::plan::{JoinKind, JoinPlan, Step};
use crate::scalar::BoundExpr;
use crate::table::TableDef;

impl JoinPlan {
    /// The columns of the output that the join must carry, as those of each side.
    pub(super) fn carried(&self, needed: &[usize], left_width: usize) -> [Vec<usize>; 2] {
        let mut carried: Vec<usize> =
            needed.iter().copied().chain(self.condition.iter().flat_map(BoundExpr::columns)).collect();
        carried.sort_unstable();
        carried.dedup();
        let right = carried.split_off(carried.partition_point(|&column| column < left_width));
        [carried, right.into_iter().map(|column| column - left_width).collect()]
    }

    /// The columns of a side that its key, its time and its filter are made from.
    pub(super) fn read(&self, side: usize) -> impl Iterator<Item = usize> {
        self.keys[side]
            .iter()
            .chain(self.times.as_ref().map(|times| &times[side]))
            .chain(&self.filters[side])
            .flat_map(BoundExpr::columns)
    }
}

impl Lowering<'_> {
    pub(super) fn join(&mut self, step: &Step, join: &JoinPlan, needed: &[usize]) -> Result<Lowered> {
        let left_width = self.plan.steps[step.inputs[0]].columns.len();
        let carried = join.carried(needed, left_width);
        let present: Vec<usize> =
            carried[0].iter().copied().chain(carried[1].iter().map(|column| column + left_width)).collect();
        let columns = || present.iter().map(|&column| &step.columns[column]);
        let condition = join.condition.as_ref().map(|condition| condition.compile("the condition", &present));
        if let JoinKind::Lookup(table) = &join.kind {
            let left = self.keyed_side(
                self.input(step.inputs[0]),
                &self.plan.steps[step.inputs[0]].columns,
                &join.keys[0],
                &carried[0],
            );
            let name = table.spec.name.clone();
            let (held, keys) =
                (|| carried[1].iter().map(|&column| &table.columns[column]), texts_of(&join.keys[1]));
            let definition =
                format!("{:?}; {keys}; {}; {}", table.declared_options().0, texts(held()), types(held()));
            let mut inputs = self.plan.tables_behind(step.inputs[0]).into_iter();
            let is_renewed_by_stop = inputs.any(|input| !input.is_finite().unwrap_or(false));
            let table = self.lookup_table(table, join, &carried[1])?;
            let (keys, keeps_unmatched) = (join.keys[0].len(), join.keeps_unmatched[0]);
            let lookup = plimsoll_engine::Lookup {
                table,
                name,
                definition,
                is_renewed_by_stop,
                keys,
                condition,
                keeps_unmatched,
                schema: schema_of(columns()),
                loaded: Default::default(),
            };
            return Ok(Lowered { stream: self.graph.add(lookup, &[left]), present });
        }

        let sides = [0, 1].map(|side| self.tagged_side(step, join, side, &carried[side]));
        let union = Union { schema: self.graph.schema(sides[0]), inputs: 2, rows: Some(step.rows.clone()) };
        let merged = self.graph.add(union, &sides);
        let schemas = [0, 1].map(|side| {
            schema_of(carried[side].iter().map(|&column| &step.columns[column + side * left_width]))
        });
        let input = JoinInput::new(schemas, condition);
        let signature = Signature::new("join")
            .with("the condition", join.describe())
            .with("the list of columns held", texts(columns()))
            .with("the list of types", types(columns()))
            .with("the left input", &self.plan.steps[step.inputs[0]].rows)
            .with("the right input", &self.plan.steps[step.inputs[1]].rows);
        let mut config = self.keyed_config(
            step,
            (JoinInput::FIRST_KEY..).take(join.keys[0].len()).collect(),
            &present,
            signature,
        );
        let input_updates = [0, 1].map(|side| self.updates(&self.plan.steps[step.inputs[side]]));
        let bounds = match join.kind {
            JoinKind::Symmetric(JoinBounds::Always { .. }) if join.keeps_unmatched.contains(&true) => {
                let (keeps_unmatched, pads_at_end) = (join.keeps_unmatched, !self.updates(step));
                config.ttl_ms = self.settings.state_ttl_ms;
                config.signature =
                    config.signature.with("the output", if pads_at_end { "final rows" } else { "updates" });
                return Ok(self.keyed(
                    OuterJoin { input, keeps_unmatched, input_updates, pads_at_end },
                    config,
                    merged,
                    present,
                ));
            }
            JoinKind::Symmetric(JoinBounds::Always { .. }) => {
                let ttl_ms = self.settings.state_ttl_ms;
                config.signature = config.signature.with("whether rows expire", ttl_ms.is_some().to_string());
                JoinBounds::Always { ttl_ms }
            }
            JoinKind::Symmetric(bounds) => bounds,
            _ => {
                return Ok(self.timed(
                    (step, Some(JoinInput::TIME)),
                    TemporalJoin { input, keeps_unmatched: join.keeps_unmatched[0] },
                    config,
                    merged,
                    present,
                ));
            }
        };
        Ok(self.timed(
            (step, Some(JoinInput::TIME)),
            Join { input, bounds, keeps_unmatched: join.keeps_unmatched, input_updates },
            config,
            merged,
            present,
        ))
    }

    fn tagged_side(&mut self, step: &Step, join: &JoinPlan, side: usize, carried: &[usize]) -> Stream {
        let input = self.input(step.inputs[side]);
        let time = join.times.as_ref().map_or(BoundExpr::literal(0_i64.into()), |times| {
            BoundExpr::kernel("MILLISECONDS", &times[side..=side], DataType::Int64, |args| {
                cast(&args[0], &DataType::Int64)
            })
        });
        let values =
            [BoundExpr::literal((side == 1).into()), time].into_iter().chain(join.keys[side].iter().cloned());
        let columns: Vec<Column> = values.map(|value| Column::unnamed(&value)).collect();
        let Projection { columns: mut compiled, schema, filter, shared } =
            projection(join.filters[side].as_ref(), &columns, &input.present);
        compiled.insert(2, Arc::new(Pack(carried.iter().map(|&column| input.place(column)).collect())));
        let mut types: Vec<DataType> =
            schema.fields().iter().map(|field| field.data_type().clone()).collect();
        types.insert(2, DataType::Binary);
        // Both sides must have the same names.
        let schema = Arc::new(Schema::new(
            types.into_iter().map(|data_type| Field::new("", data_type, true)).collect::<Vec<_>>(),
        ));
        self.graph.add(
            Calc {
                name: "pack".into(),
                projection: Projection { filter, columns: compiled, schema, shared },
            },
            &[input.stream],
        )
    }

    /// The key, and then the columns that are carried.
    fn keyed_side(
        &mut self,
        input: Lowered,
        columns: &[Column],
        keys: &[BoundExpr],
        carried: &[usize],
    ) -> Stream {
        let carried = carried.iter().map(|&index| {
            let Column { name, value, role, .. } = &columns[index];
            Column::at(index, name, value.data_type.clone(), value.text.clone(), *role)
        });
        self.calc(input, None, &keys.iter().map(Column::unnamed).chain(carried).collect::<Vec<_>>())
    }

    /// A job of its own that reads the table.
    fn lookup_table(
        &mut self,
        table: &TableDef,
        join: &JoinPlan,
        carried: &[usize],
    ) -> Result<(plimsoll_engine::Graph, Stream)> {
        let outer = std::mem::take(&mut self.graph);
        let read: std::collections::BTreeSet<usize> = carried.iter().copied().chain(join.read(1)).collect();
        let scanned = self.scan(table, read.into_iter().collect(), true)?;
        let stream = self.keyed_side(scanned, &table.columns, &join.keys[1], carried);
        Ok((std::mem::replace(&mut self.graph, outer), stream))
    }
}
