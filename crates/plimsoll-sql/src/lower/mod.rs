//! From the logical plan to the engine's graph. Only the steps and columns that some output needs are kept.

mod analytic;
mod clock;
mod corrections;
mod joins;
mod key_time;
mod keyed;
mod outputs;
mod scan;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use plimsoll_engine::custom::Site;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{
    AssignWindows, Calc, DEFAULT_SORT_MEMORY_BYTES, DelayWatermark, Limit, Projection, Sort, Union, Unnest,
    WatermarkColumn,
};
use plimsoll_engine::{Graph, Signature, Stream};

pub(crate) use self::outputs::{CHANGE_COLUMN, Destination, Form};
use self::outputs::{LastRanking, last_ranking, overwritten};
use crate::column::{Column, order_text, texts};
use crate::error::Result;
use crate::plan::{JoinKind, JoinPlan, Operation, Plan, Step, Windowing};
use crate::scalar::zone::zone_of;
use crate::scalar::{BoundExpr, compile};
use crate::settings::Settings;
use crate::types::type_name;

/// A stream, and which of its step's columns it holds, in order.
#[derive(Clone)]
struct Lowered {
    stream: Stream,
    present: Vec<usize>,
}

impl Lowered {
    fn place(&self, column: usize) -> usize {
        self.present.iter().take_while(|&&index| index != column).count()
    }

    fn places(&self, columns: &[usize]) -> Vec<usize> {
        columns.iter().map(|&column| self.place(column)).collect()
    }
}

pub(crate) fn lower(plan: &Plan, destinations: Vec<Destination>, settings: &Settings) -> Result<Graph> {
    let mut needs: Vec<Option<BTreeSet<usize>>> = vec![None; plan.steps.len()];
    for &Destination { step, .. } in &destinations {
        needs[step] = Some((0..plan.steps[step].columns.len()).collect());
    }
    for (index, step) in plan.steps.iter().enumerate().rev() {
        if let Some(needed) = needs[index].clone() {
            for (side, &input) in step.inputs.iter().enumerate() {
                needs[input].get_or_insert_default().extend(input_needs(plan, step, &needed, side));
            }
        }
    }
    let last_limit = if let [Destination { step, .. }] = destinations[..] { Some(step) } else { None };
    let wants_updates = |destination: &Destination| {
        plan.steps[destination.step].updates() && destination.form != Form::FinalRows
    };
    let ordered = ordered_steps(plan, &destinations);
    let mut lowering = Lowering {
        ordered,
        plan,
        settings,
        graph: Graph::default(),
        lowered: vec![None; plan.steps.len()],
        last_limit,
        last_rankings: destinations
            .iter()
            .filter_map(|destination| last_ranking(plan, &destinations, destination))
            .collect(),
        overwritten: destinations
            .iter()
            .filter_map(|destination| overwritten(plan, &destinations, destination))
            .collect(),
        gives_only_final_rows: settings.state_ttl_ms.is_none() && !destinations.iter().any(wants_updates),
    };
    for (index, needed) in needs.into_iter().enumerate() {
        lowering.lowered[index] =
            needed.map(|needed| lowering.step(index, needed.into_iter().collect())).transpose()?;
    }
    destinations.into_iter().for_each(|destination| lowering.output(destination));
    Ok(lowering.graph)
}

fn ordered_steps(plan: &Plan, destinations: &[Destination]) -> BTreeSet<usize> {
    let takes_any_order = |step: &Step| {
        matches!(
            step.operation,
            Operation::Scan(_)
                | Operation::Calc { .. }
                | Operation::Union
                | Operation::Unnest { .. }
                | Operation::AssignWindows { windows: Windowing::Grid(_), .. }
                | Operation::Join(JoinPlan { kind: JoinKind::Lookup(_), .. })
        )
    };
    let mut ordered = BTreeSet::new();
    for Destination { step, form, .. } in destinations {
        ordered.extend((*form != Form::Rows).then_some(*step));
        for index in plan.indexes_behind(*step) {
            if ordered.contains(&index) || !takes_any_order(&plan.steps[index]) {
                ordered.extend(&plan.steps[index].inputs);
            }
        }
    }
    ordered
}

/// The columns of one of its inputs from which `step` makes its `needed` columns.
fn input_needs(plan: &Plan, step: &Step, needed: &BTreeSet<usize>, side: usize) -> BTreeSet<usize> {
    let width = plan.steps[step.inputs[0]].columns.len();
    let passed = needed.range(..width).copied();
    match &step.operation {
        Operation::Calc { filter, values } => {
            needed.iter().map(|&index| &values[index]).chain(filter).flat_map(BoundExpr::columns).collect()
        }
        Operation::AssignWindows { time, keys, .. } => {
            passed.chain([*time]).chain(keys.iter().copied()).collect()
        }
        Operation::Aggregate { .. }
        | Operation::Group { .. }
        | Operation::Pattern(_)
        | Operation::Custom { .. } => (0..width).collect(),
        Operation::Sort { time, then_by } => {
            passed.chain([*time]).chain(then_by.iter().map(|&(column, _)| column)).collect()
        }
        Operation::Join(join) => {
            let carried = join.carried(&needed.iter().copied().collect::<Vec<_>>(), width);
            carried[side].iter().copied().chain(join.read(side)).collect()
        }
        Operation::Rank(rank) => passed.chain(rank.read()).collect(),
        Operation::Over(over) => passed.chain(over.read()).collect(),
        Operation::Analytic(analytic) => passed.chain(analytic.read()).collect(),
        Operation::Unnest { .. } => passed.chain([width - 1]).collect(),
        Operation::Scan(_)
        | Operation::Watermark
        | Operation::ClockWatermark
        | Operation::HoldWatermark
        | Operation::Limit { .. }
        | Operation::Union => passed.collect(),
    }
}

fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields =
        columns.into_iter().map(|column| Field::new(&column.name, column.value.data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn types<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns
        .into_iter()
        .filter(|column| !column.value.is_carry())
        .map(|column| type_name(&column.value.data_type))
        .collect::<Vec<_>>()
        .join(", ")
}

fn projection(filter: Option<&BoundExpr>, columns: &[Column], present: &[usize]) -> Projection {
    let values = columns.iter().map(|column| (format!("column `{}`", column.name), &column.value));
    compile::projection(filter, &Vec::from_iter(values), present, schema_of(columns))
}

struct Lowering<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    graph: Graph,
    lowered: Vec<Option<Lowered>>,
    /// The step of the job's only output. If it is a limit, reaching that ends the job.
    last_limit: Option<usize>,
    /// Nothing looks at an updating result before the input ends, so its steps need give no updates.
    gives_only_final_rows: bool,
    /// The same holds for these rankings, whatever holds for the rest. Their final rows keep their order.
    last_rankings: Vec<LastRanking>,
    /// The steps on whose order of rows some result depends.
    ordered: BTreeSet<usize>,
    /// The steps that give only the new row of an update.
    overwritten: Vec<usize>,
}

impl Lowering<'_> {
    fn input(&self, step: usize) -> Lowered {
        self.lowered[step].clone().expect("a step that is needed is lowered before those that read it")
    }

    fn calc(&mut self, input: Lowered, filter: Option<&BoundExpr>, columns: &[Column]) -> Stream {
        let copies_all =
            columns.iter().map(|column| column.value.as_column()).eq(input.present.iter().copied().map(Some));
        if filter.is_none() && copies_all && self.graph.schema(input.stream) == schema_of(columns) {
            return input.stream;
        }
        let name = if filter.is_some() { "filter" } else { "project" }.into();
        self.graph
            .add(Calc { name, projection: projection(filter, columns, &input.present) }, &[input.stream])
    }

    /// The step's stream with just these columns.
    fn exactly(&mut self, step: usize, wanted: &[usize]) -> Lowered {
        let columns: Vec<_> =
            wanted.iter().map(|&index| self.plan.steps[step].columns[index].clone()).collect();
        Lowered { stream: self.calc(self.input(step), None, &columns), present: wanted.to_vec() }
    }

    fn whole(&mut self, step: usize) -> Stream {
        self.exactly(step, &(0..self.plan.steps[step].columns.len()).collect::<Vec<_>>()).stream
    }

    fn updates(&self, step: &Step) -> bool {
        step.updates() && !self.gives_only_final_rows
    }

    /// The step's stream without a table's arrival clock.
    fn nameable(&mut self, step: usize) -> Lowered {
        let mut present = self.input(step).present;
        present.retain(|&index| index < self.plan.steps[step].columns.len());
        self.exactly(step, &present)
    }

    fn step(&mut self, index: usize, needed: Vec<usize>) -> Result<Lowered> {
        let step = &self.plan.steps[index];
        let columns_at = |present: &[usize]| schema_of(present.iter().map(|&index| &step.columns[index]));
        let with_last = |input: &Lowered, count: usize| {
            [input.present.clone(), (step.columns.len() - count..step.columns.len()).collect()].concat()
        };
        let (stream, present) = match &step.operation {
            Operation::Scan(table) => return self.table(table, needed, self.ordered.contains(&index)),
            Operation::Aggregate { windows, keys, aggregates } => {
                return self.aggregate(step, *windows, *keys, aggregates);
            }
            Operation::Group { keys, aggregates } => return self.group(step, *keys, aggregates),
            &Operation::AssignWindows { windows: Windowing::Sessions { gap_ms }, time, ref keys } => {
                return self.sessions(step, needed, gap_ms, time, keys);
            }
            Operation::Join(join) => return self.join(step, join, &needed),
            Operation::Rank(rank) => return self.rank(index, rank, needed),
            Operation::Over(over) => return self.over(step, over, needed),
            Operation::Analytic(analytic) => return self.analytic(step, analytic, needed),
            Operation::Pattern(pattern) => return self.pattern(step, pattern),
            Operation::Sort { time, then_by } => return self.sort(step, needed, *time, then_by),
            Operation::Calc { filter, values } => {
                let columns: Vec<_> = needed
                    .iter()
                    .map(|&index| Column { value: values[index].clone(), ..step.columns[index].clone() })
                    .collect();
                (self.stamped_calc(self.input(step.inputs[0]), Some(step), filter.as_ref(), &columns), needed)
            }
            Operation::Watermark => {
                let input = self.nameable(step.inputs[0]);
                let present = with_last(&input, 1);
                (self.graph.add(WatermarkColumn { schema: columns_at(&present) }, &[input.stream]), present)
            }
            &Operation::AssignWindows { windows: Windowing::Grid(windows), time, .. } => {
                let input = self.nameable(step.inputs[0]);
                let present = with_last(&input, 3);
                (
                    self.graph.add(
                        AssignWindows {
                            windows,
                            zone: zone_of(&step.columns[time].value.data_type, self.settings.zone),
                            time_column: input.place(time),
                            schema: columns_at(&present),
                        },
                        &[input.stream],
                    ),
                    present,
                )
            }
            Operation::ClockWatermark => {
                let input = self.nameable(step.inputs[0]);
                let present = with_last(&input, 1);
                (self.clock_watermark(input.stream, columns_at(&present), &step.rows), present)
            }
            Operation::HoldWatermark => {
                let Lowered { stream, present } = self.nameable(step.inputs[0]);
                (
                    self.graph.add(
                        DelayWatermark { delay_ms: i64::MAX, schema: self.graph.schema(stream) },
                        &[stream],
                    ),
                    present,
                )
            }
            &Operation::Unnest { keeps_empty } => {
                let array = step.columns.len() - 2;
                let passed = Vec::from_iter(needed.into_iter().filter(|&column| column < array));
                let input = self.exactly(step.inputs[0], &[&passed[..], &[array]].concat());
                let present = [passed, vec![array, array + 1]].concat();
                (
                    self.graph.add(Unnest { schema: columns_at(&present), keeps_empty }, &[input.stream]),
                    present,
                )
            }
            &Operation::Limit { rows, offset } => {
                let Lowered { stream, present } = self.input(step.inputs[0]);
                let signature = Signature::new("limit").with("the rows", &step.rows);
                let limit = Limit {
                    schema: self.graph.schema(stream),
                    rows,
                    offset,
                    ends_job: self.last_limit == Some(index),
                    signature,
                };
                (self.graph.add(limit, &[stream]), present)
            }
            Operation::Custom { operator, keys, time } => {
                let named = &self.plan.steps[step.inputs[0]];
                let input = self.whole(step.inputs[0]);
                let key = || keys.iter().map(|&key| &named.columns[key]);
                let signature = Signature::new(format!("operator {}", operator.name))
                    .with("the key", texts(key()))
                    .with("the list of types", types(key()))
                    .with("the input", &named.rows);
                let (name, schema) = (operator.name.clone(), schema_of(&step.columns));
                let site = Site {
                    name,
                    input: self.graph.schema(input),
                    keys: keys.clone(),
                    time_column: *time,
                    schema,
                    signature,
                };
                ((operator.add)(&mut self.graph, site, input), (0..step.columns.len()).collect())
            }
            Operation::Union => {
                let inputs = Vec::from_iter(step.inputs.iter().map(|&input| {
                    let stream = self.exactly(input, &needed).stream;
                    self.delayed(step, input, stream)
                }));
                (
                    self.graph.add(
                        Union {
                            schema: columns_at(&needed),
                            inputs: inputs.len(),
                            rows: Some(step.rows.clone()),
                        },
                        &inputs,
                    ),
                    needed,
                )
            }
        };
        Ok(Lowered { stream, present })
    }

    fn sort(
        &mut self,
        step: &Step,
        mut held: Vec<usize>,
        time: usize,
        then_by: &[(usize, Direction)],
    ) -> Result<Lowered> {
        held.extend(then_by.iter().map(|&(column, _)| column).chain([time]));
        // A checkpoint must not depend on the order in which a table declares its columns.
        held.sort_by_key(|&index| (&step.columns[index].value.text, index));
        held.dedup();
        let input = self.exactly(step.inputs[0], &held);
        let order: Vec<_> =
            [(time, Direction::default())].into_iter().chain(then_by.iter().copied()).collect();
        let signature = Signature::new("sort")
            .with("ORDER BY", order_text(&order, &step.columns))
            .with("the list of columns held", texts(held.iter().map(|&index| &step.columns[index])))
            .with("the list of types", types(held.iter().map(|&index| &step.columns[index])))
            .with("the input", &self.plan.steps[step.inputs[0]].rows);
        let sort = Sort {
            input: self.graph.schema(input.stream),
            schema: self.graph.schema(input.stream),
            time_column: input.place(time),
            then_by: then_by.iter().map(|&(column, direction)| (input.place(column), direction)).collect(),
            then_by_fraction: false,
            memory_bytes: self.settings.sort_memory_bytes.unwrap_or(DEFAULT_SORT_MEMORY_BYTES),
            signature,
        };
        Ok(Lowered { stream: self.graph.add(sort, &[input.stream]), present: held })
    }
}
