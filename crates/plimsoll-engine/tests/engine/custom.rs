//! A program's own operators equal their twins too.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Utf8};
use plimsoll_engine::Signature;
use plimsoll_engine::custom::*;

use crate::harness::{TIME, event_schema, run_randomly, schema_of};
use crate::properties::for_seeds;
use crate::twins::{Step, arrival_order, text};

const GAP_MS: i64 = 15;

/// Numbers each key's rows, and forgets a key `GAP_MS` after the first of them.
struct Numbering;

impl StatefulOperator for Numbering {
    type State = i64;

    fn columns(&self) -> &str {
        "key STRING, number BIGINT"
    }

    fn process(&self, row: Row, count: &mut Option<i64>, context: &mut Context) -> Result<(), UserError> {
        if count.is_none() {
            context.set_timer(row.time_ms().unwrap() + GAP_MS);
        }
        context.emit([row.values()[1].clone(), (*count.insert(count.unwrap_or(0) + 1)).into()]);
        Ok(())
    }

    fn on_timer(
        &self,
        _: i64,
        key: &[Value],
        count: &mut Option<i64>,
        context: &mut Context,
    ) -> Result<(), UserError> {
        context.emit([key.first().cloned().unwrap_or(Value::Null), count.take().map(|count| -count).into()]);
        Ok(())
    }
}

/// Gives each row as many times as its number's remainder by three.
struct Repeat;

impl StatelessOperator for Repeat {
    fn columns(&self) -> &str {
        "key STRING, number BIGINT"
    }

    fn process(&self, row: Row, output: &mut Output) -> Result<(), UserError> {
        (0..row.values()[1].as_int()?.rem_euclid(3)).for_each(|_| output.emit(row.values()[..2].to_vec()));
        Ok(())
    }
}

fn twin(steps: &[Step], keyed: bool) -> Vec<String> {
    let (mut held, mut rows, mut watermark) =
        (BTreeMap::<Option<String>, (i64, i64)>::new(), Vec::new(), i64::MIN);
    for step in steps {
        match step {
            Step::Row(event) => {
                let (_, count) = held
                    .entry(event.key.clone().filter(|_| keyed))
                    .or_insert((event.time.unwrap() + GAP_MS, 0));
                *count += 1;
                rows.push((event.key.clone(), *count, event.time.unwrap()));
            }
            Step::Watermark(ms) => watermark = *ms,
            Step::Rejected(_) => {}
        }
        let mut due: Vec<_> = held.extract_if(.., |_, (time, _)| *time <= watermark).collect();
        due.sort_by_key(|(_, (time, _))| *time);
        rows.extend(due.into_iter().map(|(key, (time, count))| (key, -count, time)));
    }
    let repeated = rows.into_iter().flat_map(|(key, number, time)| {
        vec![format!("{},{number},{time}", text(key)); number.rem_euclid(3) as usize]
    });
    repeated.collect()
}

#[test]
fn keyed_serial_and_stateless_operators_equal_their_twins() {
    for_seeds(30, |rng, input| {
        let (inputs, keyed) = ([input], rand::RngExt::random_bool(rng, 0.8));
        let schema = schema_of([Utf8, Int64, TIME]);
        let site = Site {
            name: "own".into(),
            input: event_schema(),
            keys: vec![1; keyed.into()],
            time_column: Some(0),
            schema: schema.clone(),
            signature: Signature::new("own"),
        };
        let answer = run_randomly(rng, &inputs, false, |graph, tables| {
            let numbered = graph.add(Stateful::new(Arc::new(Numbering), site.clone()), tables);
            let site = Site { input: schema.clone(), keys: Vec::new(), time_column: Some(2), ..site.clone() };
            vec![graph.add(Stateless(Arc::new(Repeat), site), &[numbered])]
        });
        assert_eq!(answer.rows, [twin(&arrival_order(&inputs), keyed)]);
    });
}
