//! Each operator equals its twin, for any split into batches, number of threads and series of crashes.

use std::collections::BTreeMap;

use arrow::datatypes::DataType::{Int64, Utf8};
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::*;
use plimsoll_engine::{Graph, Signature, Stream, Zone};
use plimsoll_time::PolicySpec;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{
    Answer, Event, Input, LAYOUT_CHANGES, TIME, event_schema, random_input, run_randomly, schema_of,
};
use crate::twins::{self, Step, arrival_order, rejected, text, with_watermarks};

/// Fails too if hardly any layout was changed, since the check would then say little.
pub fn for_seeds(count: u64, check: impl Fn(&mut SmallRng, Input)) {
    for seed in 0..count {
        println!("seed {seed}");
        let mut rng = SmallRng::seed_from_u64(seed);
        let input = random_input(&mut rng, 0);
        check(&mut rng, input);
    }
    assert!(LAYOUT_CHANGES.take() >= count as usize / 4);
}

fn lines(steps: &[Step]) -> Vec<String> {
    with_watermarks(steps).iter().map(|(event, _)| event.line()).collect()
}

pub fn sort(by_value: bool, memory_bytes: usize) -> Sort {
    let then_by =
        if by_value { vec![(2, Direction { descending: true, nulls_last: true })] } else { Vec::new() };
    Sort {
        input: event_schema(),
        schema: event_schema(),
        time_column: 0,
        then_by,
        then_by_fraction: false,
        memory_bytes,
        signature: Signature::new("sort"),
    }
}

/// From spilling every batch to never spilling.
fn random_memory(rng: &mut SmallRng) -> usize {
    [1, 3000, 10_000, 1 << 30][rng.random_range(0..4)]
}

fn random_windows(rng: &mut SmallRng) -> Windows {
    let (step, offset) = (rng.random_range(5..60), rng.random_range(-70..70));
    match rng.random_range(0..3) {
        0 => Windows::tumble(step, offset),
        1 => Windows::Hop { slide: step, size: rng.random_range(1..4 * step), offset },
        _ => Windows::Cumulate { step, size: step * rng.random_range(1..5), offset },
    }
}

pub fn aggregate(function: Function, argument: Option<usize>, distinct: bool) -> Aggregate {
    Aggregate { function, argument, distinct, filter: None }
}

pub fn all_aggregates() -> Vec<Aggregate> {
    let of_value = [Function::Sum, Function::Min, Function::Max, Function::First, Function::Last];
    let mut aggregates = vec![aggregate(Function::Count, None, false)];
    aggregates.extend(of_value.map(|function| aggregate(function, Some(2), false)));
    aggregates.extend([Function::Count, Function::Sum].map(|function| aggregate(function, Some(2), true)));
    aggregates.extend(
        [Function::Max, Function::Join("+".into())].map(|function| aggregate(function, Some(1), false)),
    );
    aggregates
}

fn window(windows: Windows, keyed: bool) -> WindowAggregate {
    let types = [vec![Utf8; keyed.into()], vec![Int64; 8], vec![Utf8; 2], vec![TIME; 3]].concat();
    let (keys, signature) = (vec![1; keyed.into()], Signature::new("window"));
    WindowAggregate {
        windows,
        zone: Zone::Utc,
        time_column: 0,
        keys,
        aggregates: all_aggregates(),
        input: event_schema(),
        schema: schema_of(types),
        signature,
    }
}

fn window_twin(steps: &[Step], windows: Windows, keyed: bool) -> (Vec<String>, Vec<String>) {
    let (groups, late) = twins::groups(steps, windows, keyed);
    let line = |((end, start, key), events): ((i64, i64, Option<String>), Vec<_>)| {
        let key = if keyed { text(key) + "," } else { String::new() };
        format!("{key}{},{start},{end},{}", twins::aggregates(&events), end - 1)
    };
    (groups.into_iter().map(line).collect(), late)
}

#[test]
fn rows_come_from_the_partition_with_the_lowest_watermark() {
    for_seeds(20, |rng, input| {
        let inputs = [input];
        let steps = arrival_order(&inputs);
        let line =
            |(event, ms): (Event, i64)| format!("{},{}", event.line(), text((ms != i64::MIN).then_some(ms)));
        let rows = vec![with_watermarks(&steps).into_iter().map(line).collect()];
        let schema = schema_of([TIME, Utf8, Int64, Int64, TIME]);
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            vec![graph.add(WatermarkColumn { schema: schema.clone() }, tables)]
        });
        assert_eq!(answer, Answer { rows, late: Vec::new(), rejected: rejected(&steps) });
    });
}

#[test]
fn sort_equals_its_twin_in_memory_and_spilled() {
    for_seeds(40, |rng, input| {
        let (inputs, by_value, memory_bytes) = ([input], rng.random(), random_memory(rng));
        let steps = arrival_order(&inputs);
        let (sorted, late) = twins::sort(&steps, by_value);
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            vec![graph.add(sort(by_value, memory_bytes), tables)]
        });
        assert_eq!(answer, Answer { rows: vec![lines(&sorted)], late, rejected: rejected(&steps) });
    });
}

#[test]
fn an_exact_sort_is_a_stable_sort_of_the_partitions_end_to_end() {
    for_seeds(6, |rng, mut input| {
        // Long enough for the look-ahead to release rows before the end.
        let first = input.partitions.concat();
        let shifted = |lap: i64| {
            first
                .iter()
                .cloned()
                .map(move |event| Event { time: event.time.map(|time| time + lap * 400), ..event })
        };
        input.partitions.push((1..10).flat_map(shifted).collect());
        let (mut events, bad): (Vec<_>, Vec<_>) =
            input.partitions.concat().into_iter().partition(|event| event.time.is_some());
        events.sort_by_key(|event| event.time);
        let memory_bytes = random_memory(rng).max(10_000);
        let answer = run_randomly(rng, &[input], true, |graph, tables| {
            vec![graph.add(sort(false, memory_bytes), tables)]
        });
        let rejected = bad.iter().map(|event| event.id.to_string()).collect();
        assert_eq!(
            answer,
            Answer {
                rows: vec![events.iter().map(|event| event.line()).collect()],
                late: Vec::new(),
                rejected
            }
        );
    });
}

#[test]
fn windows_equal_their_twin() {
    for_seeds(40, |rng, input| {
        let (inputs, windows, keyed) = ([input], random_windows(rng), rng.random_bool(0.8));
        let steps = arrival_order(&inputs);
        let (rows, late) = window_twin(&steps, windows, keyed);
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            vec![graph.add(window(windows, keyed), tables)]
        });
        assert_eq!(answer, Answer { rows: vec![rows], late, rejected: rejected(&steps) }, "{windows}");
    });
}

/// Aggregates that need only words have their panes merged, unless those are very many.
#[test]
fn windows_of_plain_aggregates_equal_their_twin() {
    for_seeds(30, |rng, input| {
        let (step, size) = (rng.random_range(1..4), 6 * rng.random_range(35..45));
        let many =
            [Windows::Hop { slide: step, size, offset: 0 }, Windows::Cumulate { step, size, offset: 1 }];
        let windows = many.get(rng.random_range(0..6)).copied().unwrap_or_else(|| random_windows(rng));
        let (inputs, keyed) = ([input], rng.random_bool(0.8));
        let (steps, mut plan, plain) =
            (arrival_order(&inputs), window(windows, keyed), usize::from(keyed) + 6);
        let columns = Vec::from_iter((0..plain).chain(plain + 4..plain + 7));
        plan.schema = plan.schema.project(&columns).unwrap().into();
        plan.aggregates.truncate(6);
        let (rows, late) = window_twin(&steps, windows, keyed);
        let narrow = |row: &String| {
            let fields = Vec::from_iter(row.split(','));
            [&fields[..plain], &fields[fields.len() - 3..]].concat().join(",")
        };
        let answer = run_randomly(rng, &inputs, false, |graph, tables| vec![graph.add(plan.clone(), tables)]);
        let rows = vec![rows.iter().map(narrow).collect()];
        assert_eq!(answer, Answer { rows, late, rejected: rejected(&steps) }, "{windows}");
    });
}

#[test]
fn assigned_windows_and_a_limit_equal_their_twins() {
    for_seeds(20, |rng, input| {
        let (inputs, windows, limit) = ([input], random_windows(rng), rng.random_range(0..500));
        let steps = arrival_order(&inputs);
        let rows = with_watermarks(&steps).into_iter().flat_map(|(event, _)| {
            let bounds = twins::windows_of(windows, event.time.unwrap()).into_iter();
            bounds.map(move |(end, start)| format!("{},{start},{end},{}", event.line(), end - 1))
        });
        let schema = schema_of([TIME, Utf8, Int64, Int64, TIME, TIME, TIME]);
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            let assigned = graph.add(
                AssignWindows { windows, zone: Zone::Utc, time_column: 0, schema: schema.clone() },
                tables,
            );
            vec![graph.add(
                Limit {
                    offset: 0,
                    schema: schema.clone(),
                    rows: limit,
                    ends_job: false,
                    signature: Signature::new("limit"),
                },
                &[assigned],
            )]
        });
        assert_eq!(answer.rows, [rows.take(limit as usize).collect::<Vec<_>>()], "{windows}");
    });
}

#[test]
fn a_union_of_tables_feeds_two_branches() {
    for_seeds(12, |rng, input| {
        let inputs = [input, random_input(rng, 1000), random_input(rng, 2000)];
        let (steps, windows) = (arrival_order(&inputs), random_windows(rng));
        let ((sorted, unsorted), (counted, uncounted)) =
            (twins::sort(&steps, false), window_twin(&steps, windows, true));
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            let union = |graph: &mut Graph, inputs: &[Stream]| {
                graph.add(Union { schema: event_schema(), inputs: 2, rows: Some("two".into()) }, inputs)
            };
            let two = union(graph, &tables[..2]);
            let all = union(graph, &[two, tables[2]]);
            vec![graph.add(sort(false, 1 << 30), &[all]), graph.add(window(windows, true), &[all])]
        });
        let ids = with_watermarks(&steps).into_iter().map(|(event, _)| event.id.to_string());
        let late = ids.filter(|id| unsorted.contains(id) || uncounted.contains(id)).collect();
        assert_eq!(answer, Answer { rows: vec![lines(&sorted), counted], late, rejected: rejected(&steps) });
    });
}

#[test]
fn a_sort_feeds_windows_over_windows() {
    for_seeds(12, |rng, input| {
        let (inputs, inner, size) = ([input], random_windows(rng), rng.random_range(20..200));
        let (sorted, _) = twins::sort(&arrival_order(&inputs), false);
        let mut totals = BTreeMap::<_, usize>::new();
        for ((end, _, key), events) in twins::groups(&sorted, inner, true).0 {
            *totals.entry(((end - 1).div_euclid(size) * size, key)).or_default() += events.len();
        }
        let line = |((start, key), total): ((i64, _), usize)| {
            format!("{},{total},{start},{},{}", text(key), start + size, start + size - 1)
        };
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            let (sorted, inner) = (graph.add(sort(false, 1 << 30), tables), window(inner, true));
            let outer = WindowAggregate {
                windows: Windows::tumble(size, 0),
                zone: Zone::Utc,
                time_column: 13,
                keys: vec![0],
                aggregates: vec![aggregate(Function::Sum, Some(1), false)],
                input: inner.schema.clone(),
                schema: schema_of([Utf8, Int64, TIME, TIME, TIME]),
                signature: Signature::new("outer window"),
            };
            let counted = graph.add(inner, &[sorted]);
            vec![graph.add(outer, &[counted])]
        });
        assert_eq!(answer.rows, [totals.into_iter().map(line).collect::<Vec<_>>()]);
    });
}

/// Panes take rows in other ways as they grow, if the key is a number and the aggregates are too.
#[test]
fn windows_over_few_and_many_numbers_equal_their_twin() {
    for (seed, keys) in (0..).zip([30, 3000, 9000, 1 << 16, 1 << 17]) {
        let mut rng = SmallRng::seed_from_u64(seed);
        let event = |id: i64| Event {
            time: Some(id - rng.random_range(0..50)),
            key: None,
            value: (id % 5000 > 0).then(|| rng.random_range(-keys / 2..keys / 2)),
            id,
        };
        let events: Vec<_> = (100..keys.min(1 << 16) * 3 / 2 + 500).map(event).collect();
        let slides = rng.random_range(1..3);
        let [windows, in_slides] =
            [keys, 1].map(|slide| Windows::Hop { slide, size: slide * slides, offset: 0 });
        let mut totals = BTreeMap::new();
        for event in &events {
            for (end, start) in twins::windows_of(in_slides, event.time.unwrap() / keys) {
                let (count, _, last) =
                    totals.entry((end * keys, event.value, start * keys)).or_insert((0, event.id, 0));
                (*count, *last) = (*count + 1, event.id);
            }
        }
        let line = |((end, key, start), (count, first, last)): ((i64, _, _), _)| {
            format!("{},{count},{first},{last},{start},{end},{}", text(key), end - 1)
        };
        let input = Input { partitions: vec![events], policy: PolicySpec::Fixed { delay_ms: 50 } };
        let answer = run_randomly(&mut rng, &[input], false, |graph, tables| {
            let of_id = [Function::First, Function::Last].map(|function| aggregate(function, Some(3), false));
            let counter = WindowAggregate {
                keys: vec![2],
                aggregates: [&[aggregate(Function::Count, None, false)][..], &of_id].concat(),
                schema: schema_of([Int64, Int64, Int64, Int64, TIME, TIME, TIME]),
                ..window(windows, true)
            };
            vec![graph.add(counter, tables)]
        });
        assert!(answer.rows == [totals.into_iter().map(line).collect::<Vec<_>>()], "{keys} keys");
    }
}
