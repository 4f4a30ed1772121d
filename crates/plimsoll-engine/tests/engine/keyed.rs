//! Each keyed operator gives the batch answer over the rows that it does not log as late, and gives it in
//! one order whatever the batches, layouts and crashes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::gt;
use arrow::datatypes::DataType::{self, Binary, Boolean, Float64, Int64, Utf8};
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::*;
use plimsoll_engine::{Graph, Signature, Stream, Zone};
use plimsoll_time::PolicySpec;
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::harness::{Event, Input, TIME, event_schema, random_input, run_randomly, schema_of};
use crate::properties::{aggregate, all_aggregates, for_seeds, sort};
use crate::twins::{aggregates, arrival_order, text, with_watermarks};

const EVENT: [DataType; 4] = [TIME, Utf8, Int64, Int64];
const FIRST_RIGHT_ID: i64 = 10_000;

/// With few keys, so that rows meet; and if it is punctual, with no row behind the watermark.
fn reshaped(mut input: Input, is_punctual: bool) -> Input {
    input
        .partitions
        .iter_mut()
        .flatten()
        .filter_map(|event| event.key.as_mut())
        .for_each(|key| key.truncate(2));
    Input { policy: if is_punctual { PolicySpec::Fixed { delay_ms: 80 } } else { input.policy }, ..input }
}

fn keyed(
    graph: &mut Graph,
    logic: impl BuiltIn,
    keys: &[usize],
    types: &[&[DataType]],
    input: Stream,
) -> Stream {
    let (schema, signature) = (schema_of(types.concat()), Signature::new(format!("{input:?}")));
    graph.add(
        Keyed::new(
            logic,
            KeyedConfig { keys: keys.into(), schema, ttl_ms: None, is_overwritten: false, signature },
        ),
        &[input],
    )
}

/// `batch` is given the rows in their order of arrival. The operator's changes are folded into its final rows.
fn check(
    rng: &mut SmallRng,
    inputs: &[Input],
    build: impl Fn(&mut Graph, &[Stream]) -> Stream,
    batch: impl Fn(Vec<Event>) -> Vec<String>,
) {
    let as_change_log = |graph: &mut Graph, tables: &[Stream]| {
        let rows = build(graph, tables);
        let types =
            graph.schema(rows).fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        vec![graph.add(Changes { key: None, schema: schema_of([vec![Utf8], types].concat()) }, &[rows])]
    };
    let answer = run_randomly(rng, inputs, false, as_change_log);
    assert_eq!(answer, run_randomly(rng, inputs, false, as_change_log));
    let mut rows = Vec::new();
    for (change, row) in answer.rows[0].iter().map(|line| line.split_at(3)) {
        match change.starts_with('+') {
            true => rows.push(row),
            false => {
                _ = rows.swap_remove(
                    rows.iter().position(|held| *held == row).expect("a row is taken back only once given"),
                )
            }
        }
    }
    let (late, kept): (Vec<_>, Vec<_>) = with_watermarks(&arrival_order(inputs))
        .into_iter()
        .partition(|(event, _)| answer.late.contains(&event.id.to_string()));
    assert!(
        late.len() == answer.late.len()
            && late.iter().all(|(event, watermark)| event.time < Some(*watermark))
    );
    let mut expected = batch(kept.into_iter().map(|(event, _)| event).collect());
    expected.sort();
    rows.sort_unstable();
    assert_eq!(rows, expected);
}

fn by_key(events: Vec<Event>) -> Vec<Vec<Event>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    events.into_iter().for_each(|event| keys.entry(event.key.clone()).or_default().push(event));
    keys.into_values().collect()
}

fn by_key_in_time(mut events: Vec<Event>) -> Vec<Vec<Event>> {
    events.sort_by_key(|event| event.time);
    by_key(events)
}

fn time(event: &Event) -> i64 {
    event.time.unwrap()
}

fn aggregate_types() -> Vec<DataType> {
    [vec![Int64; 8], vec![Utf8; 2]].concat()
}

#[test]
fn over_windows() {
    for_seeds(16, |rng, input| {
        let frame = [
            Frame::Rows(None),
            Frame::Rows(Some(rng.random_range(0..6))),
            Frame::Range(None),
            Frame::Range(Some(rng.random_range(0..90))),
        ];
        let (frame, back) = (frame[rng.random_range(0..4)], rng.random_range(0..3));
        // A frame slides in another way once an aggregate holds every value, as the seventh does.
        let count = if rng.random() { 6 } else { 10 };
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let over =
                Over::new(&event_schema(), 4, Some(0), frame, vec![(3, back)], &all_aggregates()[..count]);
            keyed(graph, over, &[1], &[&EVENT, &[Int64, Int64], &aggregate_types()[..count]], tables[0])
        };
        let line = |rows: &[Event], row: usize| {
            let is_in_frame = |&(other, event): &(usize, &Event)| match frame {
                Frame::Rows(reach) => other <= row && reach.is_none_or(|reach| row - other <= reach as usize),
                Frame::Range(reach) => {
                    (0..=reach.unwrap_or(i64::MAX)).contains(&(time(&rows[row]) - time(event)))
                }
            };
            let framed: Vec<Event> =
                rows.iter().enumerate().filter(is_in_frame).map(|(_, event)| event.clone()).collect();
            format!(
                "{},{},{},{}",
                rows[row].line(),
                row + 1,
                text(row.checked_sub(back).map(|before| rows[before].id)),
                aggregates(&framed).split(',').take(count).collect::<Vec<_>>().join(",")
            )
        };
        check(rng, &[reshaped(input, false)], build, |events| {
            by_key_in_time(events)
                .iter()
                .flat_map(|rows| (0..rows.len()).map(|row| line(rows, row)))
                .collect()
        });
    });
}

#[test]
fn sessions() {
    for_seeds(16, |rng, input| {
        let (gap, has_aggregates) = (rng.random_range(1..60), rng.random());
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let sessions = Sessions::new(
                gap,
                0,
                Zone::Utc,
                Some(&all_aggregates()[..]).filter(|_| has_aggregates),
                &event_schema(),
            );
            let types = if has_aggregates { [vec![Utf8], aggregate_types()].concat() } else { EVENT.into() };
            keyed(graph, sessions, &[1], &[&types, &[TIME, TIME, TIME]], tables[0])
        };
        check(rng, &[reshaped(input, false)], build, |events| {
            let mut lines = Vec::new();
            for session in by_key_in_time(events.clone())
                .iter()
                .flat_map(|rows| rows.chunk_by(|a, b| time(b) - time(a) <= gap))
            {
                let end = time(&session[session.len() - 1]) + gap;
                let bounds = format!("{},{end},{}", time(&session[0]), end - 1);
                let arrived: Vec<Event> = events
                    .iter()
                    .filter(|event| session.iter().any(|own| own.id == event.id))
                    .cloned()
                    .collect();
                match has_aggregates {
                    true => lines.push(format!(
                        "{},{},{bounds}",
                        text(session[0].key.as_ref()),
                        aggregates(&arrived)
                    )),
                    false => lines.extend(session.iter().map(|event| format!("{},{bounds}", event.line()))),
                }
            }
            lines
        });
    });
}

fn top(order: (usize, bool), limit: usize, is_numbered: bool, input_updates: bool, release: Release) -> TopN {
    let order = vec![(order.0, Direction { descending: order.1, nulls_last: order.1 })];
    TopN { columns: 4, order, later_wins_ties: false, limit, is_numbered, input_updates, release }
}

#[test]
fn rankings() {
    for_seeds(16, |rng, input| {
        let release = [Release::EachRow, Release::AtEnd, Release::FirstByTime(0), Release::WindowEnd(5)]
            [rng.random_range(0..4)];
        let (is_first, is_windowed) = (release == Release::FirstByTime(0), release == Release::WindowEnd(5));
        let (limit, is_numbered) = (if is_first { 1 } else { rng.random_range(1..4) }, rng.random());
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let (windows, schema) =
                (Windows::tumble(50, 0), schema_of([&EVENT[..], &[TIME, TIME, TIME]].concat()));
            let windowed =
                graph.add(AssignWindows { windows, zone: Zone::Utc, time_column: 0, schema }, tables);
            let logic =
                top(if is_first { (0, false) } else { (2, true) }, limit, is_numbered, false, release);
            keyed(
                graph,
                logic,
                &[1, 5][..1 + usize::from(is_windowed)],
                &[&EVENT, &[Int64][..is_numbered.into()]],
                windowed,
            )
        };
        check(rng, &[reshaped(input, false)], build, |mut events| {
            let window = |event: &Event| time(event).div_euclid(50) * i64::from(is_windowed);
            events.sort_by_key(|event| {
                (window(event), if is_first { time(event) } else { event.value.map_or(99, |value| -value) })
            });
            let line = |(place, event): (usize, &Event)| {
                event.line() + &if is_numbered { format!(",{}", place + 1) } else { String::new() }
            };
            let keys = by_key(events);
            keys.iter()
                .flat_map(|rows| rows.chunk_by(|a, b| window(a) == window(b)))
                .flat_map(|rows| rows.iter().take(limit).enumerate().map(line))
                .collect()
        });
    });
}

/// Each key's last row, as updates.
fn newest(graph: &mut Graph, table: Stream) -> Stream {
    keyed(
        graph,
        TopN { later_wins_ties: true, ..top((0, true), 1, false, false, Release::EachRow) },
        &[1],
        &[&EVENT],
        table,
    )
}

fn newest_rows(events: Vec<Event>) -> Vec<Event> {
    by_key_in_time(events).iter().filter_map(|rows| rows.last().cloned()).collect()
}

#[test]
fn groups_rankings_and_tables_take_rows_back() {
    for_seeds(16, |rng, input| {
        let (kind, pace) =
            (rng.random_range(0..3), [Pace::EachRow, Pace::Every(40), Pace::AtEnd][rng.random_range(0..3)]);
        let of_ids =
            [(Function::Count, true), (Function::Sum, false), (Function::Min, false), (Function::Max, false)];
        let of_ids = of_ids.map(|(function, distinct)| aggregate(function, Some(3), distinct));
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let rows = newest(graph, tables[0]);
            match kind {
                0 => keyed(
                    graph,
                    GroupAggregate::new(&of_ids, &event_schema(), true, pace),
                    &[2],
                    &[&[const { Int64 }; 5]],
                    rows,
                ),
                1 => keyed(
                    graph,
                    top((3, true), 2, true, true, Release::EachRow),
                    &[2],
                    &[&EVENT, &[Int64]],
                    rows,
                ),
                _ => keyed(graph, Latest(Showing::AllAtEnd), &[2], &[&EVENT], rows),
            }
        };
        check(rng, &[input], build, |events| {
            let mut rows = newest_rows(events);
            rows.sort_by_key(|event| (event.value, -event.id));
            let lines = |group: &[Event]| match kind {
                0 => {
                    let (sum, least) =
                        (group.iter().map(|event| event.id).sum::<i64>(), group[group.len() - 1].id);
                    vec![format!("{},{},{sum},{least},{}", text(group[0].value), group.len(), group[0].id)]
                }
                1 => {
                    group.iter().zip(1..=2).map(|(event, rank)| format!("{},{rank}", event.line())).collect()
                }
                _ => group.iter().map(Event::line).collect(),
            };
            rows.chunk_by(|a, b| a.value == b.value).flat_map(lines).collect()
        });
    });
}

#[test]
fn sums_of_doubles_take_back_any_value() {
    let double = |value: i64| {
        [f64::NAN, f64::INFINITY, 2f64.powi(120)].get(value as usize).copied().unwrap_or(value as f64 / 4.0)
    };
    for_seeds(12, |rng, input| {
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let doubles = formula(move |batch| {
                let values = batch.column(2).as_primitive::<arrow::datatypes::Int64Type>();
                Arc::new(values.iter().map(|value| value.map(double)).collect::<Float64Array>())
            });
            let (rows, schema) = (newest(graph, tables[0]), schema_of([Utf8, Float64]));
            let key = formula(|batch| {
                arrow::compute::kernels::substring::substring(batch.column(1), 0, Some(2)).unwrap()
            });
            let projection = Projection::new(vec![key, doubles], schema.clone());
            let rows = graph.add(Calc { name: "double".into(), projection }, &[rows]);
            let sum = GroupAggregate::new(
                &[aggregate(Function::Sum, Some(1), false)],
                &schema,
                true,
                Pace::EachRow,
            );
            keyed(graph, sum, &[0], &[&[Utf8, Float64]], rows)
        };
        check(rng, &[input], build, |events| {
            let mut rows = newest_rows(events);
            rows.iter_mut().filter_map(|event| event.key.as_mut()).for_each(|key| key.truncate(2));
            let line = |group: &Vec<Event>| {
                let sum = group.iter().filter_map(|event| event.value).map(double).reduce(|a, b| a + b);
                format!("{},{}", text(group[0].key.as_ref()), text(sum.map(|sum| format!("{sum:?}"))))
            };
            by_key(rows).iter().map(line).collect()
        });
    });
}

#[test]
fn what_expires_does_not_depend_on_where_a_sort_cuts_its_release() {
    for_seeds(12, |rng, input| {
        let inputs = [reshaped(input, false)];
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let sorted = graph.add(sort(false, 1 << 20), tables);
            let count = [aggregate(Function::Count, None, false)];
            let placing = KeyedConfig {
                keys: [1].into(),
                schema: schema_of([Utf8, Int64]),
                ttl_ms: Some(15),
                is_overwritten: false,
                signature: Signature::new("count"),
            };
            let logic = GroupAggregate::new(&count, &event_schema(), false, Pace::EachRow);
            let counts = graph.add(Keyed::new(logic, placing), &[sorted]);
            vec![graph.add(Changes { key: None, schema: schema_of([Utf8, Utf8, Int64]) }, &[counts])]
        };
        assert_eq!(run_randomly(rng, &inputs, false, build), run_randomly(rng, &inputs, false, build));
    });
}

struct Formula<F>(F);

impl<F: Fn(&RecordBatch) -> ArrayRef + Send + Sync> Expression for Formula<F> {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        Ok(self.0(batch))
    }
}

fn formula(of: impl Fn(&RecordBatch) -> ArrayRef + Send + Sync + 'static) -> Arc<dyn Expression> {
    Arc::new(Formula(of))
}

fn is_greater(a: usize, b: usize) -> Arc<dyn Expression> {
    formula(move |batch| Arc::new(gt(batch.column(a), batch.column(b)).unwrap()))
}

/// Both sides in the shape that a join takes. With a `window`, the time is its end, and is a key too.
fn tagged(graph: &mut Graph, sides: [Stream; 2], window: Option<i64>) -> Stream {
    let schema = schema_of([Boolean, Int64, Binary, Utf8, Int64]);
    let of_time = |function: Box<dyn Fn(i64) -> i64 + Send + Sync>| {
        formula(move |batch| {
            let times = cast(batch.column(0), &Int64).unwrap();
            Arc::new(
                times
                    .as_primitive::<arrow::datatypes::Int64Type>()
                    .unary::<_, arrow::datatypes::Int64Type>(&function),
            )
        })
    };
    let end = move |time: i64| window.map(|size| time.div_euclid(size) * size + size);
    let sides = [0, 1].map(|side| {
        let columns = vec![
            formula(move |batch| Arc::new(BooleanArray::from(vec![side == 1; batch.num_rows()]))),
            of_time(Box::new(move |time| end(time).unwrap_or(time))),
            Arc::new(Pack(vec![0, 1, 2, 3])),
            formula(|batch| batch.column(1).clone()),
            of_time(Box::new(move |time| end(time).unwrap_or(0))),
        ];
        graph.add(
            Calc { name: "pack".into(), projection: Projection::new(columns, schema.clone()) },
            &[sides[side]],
        )
    });
    graph.add(Union { schema, inputs: 2, rows: Some("sides".into()) }, &sides)
}

fn nested_loops(
    left: &[Event],
    right: &[Event],
    keeps_unmatched: [bool; 2],
    meet: impl Fn(&Event, &Event) -> bool,
) -> Vec<String> {
    let matches = |a: &Event, b: &Event| a.key.is_some() && a.key == b.key && meet(a, b);
    let pairs = left
        .iter()
        .flat_map(|a| right.iter().filter(|b| matches(a, b)).map(|b| format!("{},{}", a.line(), b.line())));
    let lefts = left
        .iter()
        .filter(|a| keeps_unmatched[0] && !right.iter().any(|b| matches(a, b)))
        .map(|a| a.line() + ",,,,");
    let rights = right
        .iter()
        .filter(|b| keeps_unmatched[1] && !left.iter().any(|a| matches(a, b)))
        .map(|b| format!(",,,,{}", b.line()));
    pairs.chain(lefts).chain(rights).collect()
}

#[test]
fn joins() {
    for_seeds(14, |rng, input| {
        let least_ms = rng.random_range(-60..30);
        let interval = JoinBounds::Interval { least_ms, most_ms: least_ms + rng.random_range(-2..70) };
        // The last is a temporal join.
        let reach =
            [Some(JoinBounds::Always { ttl_ms: None }), Some(interval), Some(JoinBounds::Window), None]
                [rng.random_range(0..4)];
        let (is_plain, has_condition) =
            (matches!(reach, Some(JoinBounds::Always { .. })), rng.random::<bool>());
        let keeps_unmatched = [!is_plain && rng.random(), !is_plain && reach.is_some() && rng.random()];
        let inputs = [input, random_input(rng, FIRST_RIGHT_ID)]
            .map(|input| reshaped(input, reach == Some(interval) || reach.is_none()));
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let right = if is_plain { newest(graph, tables[1]) } else { tables[1] };
            let both = tagged(graph, [tables[0], right], (reach == Some(JoinBounds::Window)).then_some(50));
            let input =
                JoinInput::new([event_schema(), event_schema()], has_condition.then(|| is_greater(2, 6)));
            match reach {
                Some(reach) => keyed(
                    graph,
                    Join { input, bounds: reach, keeps_unmatched, input_updates: [false, is_plain] },
                    &[3, 4],
                    &[&EVENT, &EVENT],
                    both,
                ),
                None => keyed(
                    graph,
                    TemporalJoin { input, keeps_unmatched: keeps_unmatched[0] },
                    &[3, 4],
                    &[&EVENT, &EVENT],
                    both,
                ),
            }
        };
        check(rng, &inputs, build, |events| {
            let (left, right): (Vec<_>, Vec<_>) =
                events.into_iter().partition(|event| event.id <= FIRST_RIGHT_ID);
            let right = if is_plain { newest_rows(right) } else { right };
            nested_loops(&left, &right, keeps_unmatched, |a, b| {
                let in_time = match reach {
                    Some(JoinBounds::Always { .. }) => true,
                    Some(JoinBounds::Interval { least_ms, most_ms }) => {
                        (least_ms..=most_ms).contains(&(time(a) - time(b)))
                    }
                    Some(JoinBounds::Window) => time(a).div_euclid(50) == time(b).div_euclid(50),
                    None => right
                        .iter()
                        .filter(|other| other.key == a.key && other.time <= a.time)
                        .max_by_key(|other| other.time)
                        .is_some_and(|version| version.id == b.id),
                };
                in_time && (!has_condition || a.value.zip(b.value).is_some_and(|(a, b)| a > b))
            })
        });
    });
}

#[test]
fn patterns() {
    // S, then UP while the value rises from row to row, then DOWN with a value below that of S.
    for_seeds(20, |rng, input| {
        let (least, is_greedy, within_ms) =
            (rng.random_range(0..3), rng.random(), rng.random::<bool>().then(|| rng.random_range(10..200)));
        let skip = [Skip::PastLastRow, Skip::ToNextRow, Skip::ToLast(2)][rng.random_range(0..3)];
        let at = |variable: Option<usize>, offset: u32, held: usize| Navigation {
            variable,
            from_last: true,
            offset,
            held,
        };
        let terms = |navigations: Vec<Navigation>| Terms {
            schema: schema_of(vec![Int64; navigations.len() + 1]),
            reads_aggregates: true,
            navigations,
        };
        let build = |graph: &mut Graph, tables: &[Stream]| {
            let variable = |least, most, is_greedy, greater: Option<[Navigation; 2]>| {
                let condition = greater.map(|pair| (terms(pair.into()), is_greater(0, 1)));
                PatternVariable {
                    name: String::new(),
                    least,
                    most,
                    is_greedy,
                    own_condition: None,
                    condition,
                }
            };
            let pattern = Pattern {
                time: Some(0),
                then_by: Vec::new(),
                held: vec![2, 3],
                variables: vec![
                    variable(1, Some(1), false, None),
                    variable(least, None, is_greedy, Some([at(None, 0, 0), at(None, 1, 0)])),
                    variable(1, Some(1), false, Some([at(Some(0), 0, 0), at(None, 0, 0)])),
                ],
                scopes: vec![Scope {
                    variable: Some(1),
                    aggregates: vec![aggregate(Function::Count, None, false)],
                }],
                measures: terms(vec![at(Some(0), 0, 1), at(Some(2), 0, 1)]),
                skip,
                within_ms,
                max_partial_matches: 1000,
            };
            keyed(graph, pattern.logic(&event_schema()), &[1], &[&[Utf8, Int64, Int64, Int64]], tables[0])
        };
        check(rng, &[reshaped(input, false)], build, |events| {
            let mut lines = Vec::new();
            for rows in by_key_in_time(events) {
                let above = |a: usize, b: usize| rows[a].value.zip(rows[b].value).is_some_and(|(a, b)| a > b);
                let mut start = 0;
                while start < rows.len() {
                    let ends_at = |&end: &usize| {
                        (start + 1..end).all(|up| above(up, up - 1))
                            && above(start, end)
                            && !(is_greedy && above(end, end - 1))
                            && within_ms
                                .is_none_or(|within_ms| time(&rows[end]) - time(&rows[start]) < within_ms)
                    };
                    let end = (start + 1 + least as usize..rows.len()).find(ends_at);
                    lines.extend(end.map(|end| {
                        format!(
                            "{},{},{},{}",
                            text(rows[end].key.as_ref()),
                            rows[start].id,
                            rows[end].id,
                            end - start - 1
                        )
                    }));
                    start = match (end, skip) {
                        (Some(end), Skip::PastLastRow) => end + 1,
                        (Some(end), Skip::ToLast(_)) => end,
                        _ => start + 1,
                    };
                }
            }
            lines
        });
    });
}
