//! Lowers the steps that hold state for each key: groups, sessions, rankings, `OVER` windows and patterns.

use plimsoll_engine::operators::{
    Aggregate, BuiltIn, CorrectedRanking, CorrectedSessions, CorrectedWindows, Function, GroupAggregate,
    Keyed, KeyedConfig, Over, Overlapping, Pace, Pattern, PatternVariable, Release, Scope, Sessions, Terms,
    TopN, Tumbling, WindowAggregate, Windows,
};
use plimsoll_engine::{Signature, Stream};

use super::{Lowered, Lowering, schema_of, types};
use crate::column::{Column, texts, texts_of};
use crate::error::Result;
use crate::plan::{OverPlan, PatternPlan, RankPlan, Step, Windowing};
use crate::scalar::BoundExpr;
use crate::scalar::zone::zone_of;

const DEFAULT_MAX_PARTIAL_MATCHES: usize = 10_000;

/// The aggregates' columns from `first` on. The order in which a query mentions them is no part of their state.
fn sorted_results(step: &Step, first: usize, aggregates: &[Aggregate]) -> (Vec<usize>, Vec<Aggregate>) {
    let mut order: Vec<usize> = (first..step.columns.len()).collect();
    order.sort_by_key(|&index| &step.columns[index].value.text);
    order.into_iter().map(|index| (index, aggregates[index - first].clone())).unzip()
}

impl RankPlan {
    pub(super) fn read(&self) -> Vec<usize> {
        let end = if let Release::WindowEnd(end) = self.release { Some(end) } else { None };
        self.keys.iter().copied().chain(self.order.iter().map(|&(column, _)| column)).chain(end).collect()
    }
}

impl OverPlan {
    pub(super) fn read(&self) -> Vec<usize> {
        let arguments = self
            .aggregates
            .iter()
            .flat_map(|aggregate| aggregate.argument.into_iter().chain(aggregate.filter));
        self.keys
            .iter()
            .copied()
            .chain(self.time)
            .chain(self.lags.iter().map(|&(column, _)| column))
            .chain(arguments)
            .collect()
    }
}

impl Lowering<'_> {
    pub(super) fn keyed_config(
        &self,
        step: &Step,
        keys: Vec<usize>,
        present: &[usize],
        signature: Signature,
    ) -> KeyedConfig {
        KeyedConfig {
            keys,
            schema: schema_of(present.iter().map(|&column| &step.columns[column])),
            ttl_ms: None,
            is_overwritten: self.overwritten.iter().any(|&index| std::ptr::eq(step, &self.plan.steps[index])),
            signature,
        }
    }

    pub(super) fn keyed(
        &mut self,
        logic: impl BuiltIn,
        config: KeyedConfig,
        input: Stream,
        present: Vec<usize>,
    ) -> Lowered {
        Lowered { stream: self.graph.add(Keyed::new(logic, config), &[input]), present }
    }

    /// Why a step that needs the watermark to move would wait for ever, if it would.
    fn without_watermark(&self, step: &Step) -> Option<String> {
        let mut tables = step.inputs.iter().flat_map(|&input| self.plan.tables_behind(input));
        tables
            .find(|table| table.event_time.is_none() && !table.is_finite().unwrap_or(false))
            .map(|table| table.spec.name.clone())
    }

    /// The step's input with the `held` columns first, and then the others that are `read`.
    pub(super) fn arranged(&mut self, step: &Step, held: &[usize], read: Vec<usize>) -> Lowered {
        let mut wanted = held.to_vec();
        for column in read {
            wanted.extend((!wanted.contains(&column)).then_some(column));
        }
        self.exactly(step.inputs[0], &wanted)
    }

    /// The needed columns that a step passes on. The order in which a table declares them is no part of its state.
    pub(super) fn held(&self, step: &Step, mut needed: Vec<usize>) -> Vec<usize> {
        needed.retain(|&column| column < self.plan.steps[step.inputs[0]].columns.len());
        needed.sort_by_key(|&column| (&step.columns[column].value.text, column));
        needed
    }

    pub(super) fn holding(&self, kind: &str, step: &Step, held: &[usize]) -> Signature {
        let columns = || held.iter().map(|&column| &step.columns[column]);
        self.signature_of(kind, step)
            .with("the input", &step.rows)
            .with("the list of columns held", texts(columns()))
            .with("the list of types", types(columns()))
    }

    pub(super) fn aggregate(
        &mut self,
        step: &Step,
        windows: Windowing,
        keys: usize,
        aggregates: &[Aggregate],
    ) -> Result<Lowered> {
        let (prepared, input) = (&self.plan.steps[step.inputs[0]], self.whole(step.inputs[0]));
        let input = self.delayed(step, step.inputs[0], input);
        let (order, aggregates) = sorted_results(step, 3 + keys, aggregates);
        let results = || order.iter().map(|&index| &step.columns[index]);
        let zone = zone_of(&prepared.columns[0].value.data_type, self.settings.zone);
        let signature = self
            .signature_of("window", step)
            .with("GROUP BY", texts(&step.columns[3..3 + keys]))
            .with("the window", windows.describe(zone))
            .with("the event time", texts(&prepared.columns[..1]))
            .with("the list of aggregates", texts(results()))
            .with("the list of types", types(step.columns[3..3 + keys].iter().chain(results())))
            .with("the input", &prepared.rows);
        let present: Vec<usize> = (3..3 + keys).chain(order.iter().copied()).chain(0..3).collect();
        let (config, input_schema) =
            (self.keyed_config(step, (1..=keys).collect(), &present, signature), self.graph.schema(input));
        Ok(match windows {
            Windowing::Sessions { gap_ms } => {
                let sessions = Sessions::new(gap_ms, 0, zone, Some(&aggregates), &input_schema);
                match self.corrected_ms(step) {
                    Some(lateness_ms) => {
                        self.keyed(CorrectedSessions { sessions, lateness_ms }, config, input, present)
                    }
                    None => self.timed((step, Some(0)), sessions, config, input, present),
                }
            }
            Windowing::Grid(windows) => {
                let KeyedConfig { keys, schema, signature, .. } = config.clone();
                let window = WindowAggregate {
                    windows,
                    zone,
                    time_column: 0,
                    keys,
                    aggregates,
                    input: input_schema,
                    schema,
                    signature,
                };
                match self.corrected_ms(step) {
                    Some(lateness_ms) => {
                        let logic = CorrectedWindows::new(window, lateness_ms, prepared.updates());
                        self.keyed(logic, config, input, present)
                    }
                    None if self.runs_on_key_time(step) => match windows {
                        Windows::Hop { slide, size, .. } if slide == size => {
                            self.on_key_time((step, 0), Tumbling::new(window), config, input, present)
                        }
                        _ => self.on_key_time((step, 0), Overlapping::new(window), config, input, present),
                    },
                    None => Lowered { stream: self.graph.add(window, &[input]), present },
                }
            }
        })
    }

    pub(super) fn sessions(
        &mut self,
        step: &Step,
        needed: Vec<usize>,
        gap_ms: i64,
        time: usize,
        keys: &[usize],
    ) -> Result<Lowered> {
        let input = self.arranged(step, &self.held(step, needed), [keys, &[time]].concat());
        let present: Vec<usize> =
            input.present.iter().copied().chain(step.columns.len() - 3..step.columns.len()).collect();
        let config =
            self.keyed_config(step, input.places(keys), &present, self.holding("session", step, &present));
        Ok(self.timed(
            (step, Some(input.place(time))),
            Sessions::new(
                gap_ms,
                input.place(time),
                zone_of(&step.columns[time].value.data_type, self.settings.zone),
                None,
                &self.graph.schema(input.stream),
            ),
            config,
            input.stream,
            present,
        ))
    }

    pub(super) fn group(&mut self, step: &Step, keys: usize, aggregates: &[Aggregate]) -> Result<Lowered> {
        let (prepared, input) = (&self.plan.steps[step.inputs[0]], self.whole(step.inputs[0]));
        let pace = match self.settings.mini_batch_ms {
            _ if self.gives_only_final_rows => Pace::AtEnd,
            Some(ms) if self.without_watermark(step).is_none() => Pace::Every(ms),
            _ => Pace::EachRow,
        };
        let (order, aggregates) = sorted_results(step, keys, aggregates);
        let present: Vec<usize> = (0..keys).chain(order).collect();
        let columns = || present.iter().map(|&column| &step.columns[column]);
        let signature = Signature::new("grouping")
            .with("GROUP BY", texts(columns().take(keys)))
            .with("the list of aggregates", texts(columns().skip(keys)))
            .with("the list of types", types(columns()))
            .with("the input", &prepared.rows)
            .with("the output", if pace == Pace::AtEnd { "final rows" } else { "updates" });
        let config = KeyedConfig {
            // With no key there is one row, which must not be forgotten.
            ttl_ms: self.settings.state_ttl_ms.filter(|_| keys > 0),
            ..self.keyed_config(step, (0..keys).collect(), &present, signature)
        };
        let logic = GroupAggregate::new(&aggregates, &self.graph.schema(input), self.updates(prepared), pace);
        Ok(self.keyed(logic, config, input, present))
    }

    pub(super) fn rank(&mut self, index: usize, rank: &RankPlan, needed: Vec<usize>) -> Result<Lowered> {
        let (step, is_last) =
            (&self.plan.steps[index], self.last_rankings.iter().any(|last| last.ranking == index));
        let input_step = &self.plan.steps[step.inputs[0]];
        let Some(limit) = rank.limit.filter(|_| rank.is_top_n()) else {
            return match rank.as_over(step) {
                Some(over) => self.over(step, &over, needed),
                None => self.analytic(step, &rank.as_analytic()?, needed),
            };
        };
        let (number, held) =
            (needed.last().copied().filter(|&last| last == step.columns.len() - 1), self.held(step, needed));
        let input = self.arranged(step, &held, rank.read());
        let release = match rank.release() {
            Release::WindowEnd(end) => Release::WindowEnd(input.place(end)),
            Release::FirstByTime(time) => Release::FirstByTime(input.place(time)),
            _ if step.updates() && (self.gives_only_final_rows || is_last) => Release::AtEnd,
            release => release,
        };
        let logic = TopN {
            columns: held.len(),
            order: rank.order.iter().map(|&(column, direction)| (input.place(column), direction)).collect(),
            later_wins_ties: rank.later_wins_ties,
            limit,
            is_numbered: number.is_some(),
            input_updates: self.updates(input_step),
            release,
        };
        let signature = self
            .holding("ranking", step, &input.present)
            .with("the output", if release == Release::AtEnd { "final rows" } else { "as it comes" });
        let present: Vec<usize> = held.into_iter().chain(number).collect();
        let signature =
            signature.with("the list of results", texts(present.iter().map(|&column| &step.columns[column])));
        let config = KeyedConfig {
            ttl_ms: self.settings.state_ttl_ms.filter(|_| rank.release != Release::AtEnd),
            ..self.keyed_config(step, input.places(&rank.keys), &present, signature)
        };
        let stream = self.delayed(step, step.inputs[0], input.stream);
        Ok(match (release, self.corrected_ms(step)) {
            (Release::WindowEnd(end), Some(lateness_ms)) => {
                self.keyed(CorrectedRanking::new(logic, end, lateness_ms), config, stream, present)
            }
            (Release::FirstByTime(time), _) => self.timed((step, Some(time)), logic, config, stream, present),
            _ => self.keyed(logic, config, stream, present),
        })
    }

    pub(super) fn over(&mut self, step: &Step, over: &OverPlan, needed: Vec<usize>) -> Result<Lowered> {
        let (held, width) = (self.held(step, needed), self.plan.steps[step.inputs[0]].columns.len());
        let input = self.arranged(step, &held, over.read());
        let place = |column: Option<usize>| column.map(|column| input.place(column));
        let placed = |aggregate: &Aggregate| Aggregate {
            argument: place(aggregate.argument),
            filter: place(aggregate.filter),
            ..aggregate.clone()
        };
        let (lags, aggregates) = (
            over.lags.iter().map(|&(column, back)| (input.place(column), back)),
            over.aggregates.iter().map(placed),
        );
        let logic = Over::new(
            &self.graph.schema(input.stream),
            held.len(),
            place(over.time),
            over.frame,
            lags.collect(),
            &aggregates.collect::<Vec<_>>(),
        );
        let present: Vec<usize> = held.into_iter().chain(width..step.columns.len()).collect();
        let config = self.keyed_config(
            step,
            input.places(&over.keys),
            &present,
            self.holding("OVER window", step, &present),
        );
        let ttl_ms = self.settings.state_ttl_ms;
        Ok(self.timed(
            (step, place(over.time)),
            logic,
            KeyedConfig { ttl_ms, ..config },
            input.stream,
            present,
        ))
    }

    pub(super) fn pattern(&mut self, step: &Step, plan: &PatternPlan) -> Result<Lowered> {
        let (prepared, input) = (&self.plan.steps[step.inputs[0]], self.whole(step.inputs[0]));
        let terms = |navigations: &[(_, BoundExpr)], reads_aggregates: bool| {
            let columns: Vec<Column> = navigations
                .iter()
                .map(|(_, term)| term)
                .chain(&plan.aggregates)
                .map(Column::unnamed)
                .collect();
            Terms {
                navigations: navigations.iter().map(|&(navigation, _)| navigation).collect(),
                reads_aggregates,
                schema: schema_of(&columns),
            }
        };
        let variables = plan.variables.iter().map(|variable| PatternVariable {
            name: variable.name.value.clone(),
            least: variable.least,
            most: variable.most,
            is_greedy: variable.is_greedy,
            own_condition: variable.own_condition,
            condition: variable.condition.as_ref().map(|(navigations, condition)| {
                (
                    terms(navigations, condition.columns().last() >= Some(&navigations.len())),
                    condition.compile(&format!("the definition of `{}`", variable.name.value), &[]),
                )
            }),
        });
        let pattern = Pattern {
            time: plan.time,
            then_by: plan.then_by.clone(),
            held: plan.held.clone(),
            variables: variables.collect(),
            scopes: plan
                .scopes
                .iter()
                .map(|(variable, aggregates)| Scope { variable: *variable, aggregates: aggregates.clone() })
                .collect(),
            measures: terms(&plan.measures, true),
            skip: plan.skip,
            within_ms: plan.within_ms,
            max_partial_matches: self.settings.max_partial_matches.unwrap_or(DEFAULT_MAX_PARTIAL_MATCHES),
        };
        let scopes = plan.scopes.iter().map(|(variable, aggregates)| {
            format!(
                "{} of {}",
                aggregates.iter().filter(|aggregate| aggregate.function != Function::Carry).count(),
                variable.map_or("*", |index| &plan.variables[index].name.value)
            )
        });
        let signature = Signature::new("pattern")
            .with("the pattern", &plan.text)
            .with("the list of values held", texts(plan.held.iter().map(|&column| &prepared.columns[column])))
            .with(
                "the list of aggregates",
                format!("{} ({})", texts_of(&plan.aggregates), scopes.collect::<Vec<_>>().join(", ")),
            )
            .with("the list of types", types(&prepared.columns))
            .with("the input", &prepared.rows);
        let present: Vec<usize> = (0..step.columns.len()).collect();
        let config = KeyedConfig {
            ttl_ms: self.settings.state_ttl_ms,
            ..self.keyed_config(step, plan.keys.clone(), &present, signature)
        };
        Ok(self.timed((step, plan.time), pattern.logic(&self.graph.schema(input)), config, input, present))
    }
}
