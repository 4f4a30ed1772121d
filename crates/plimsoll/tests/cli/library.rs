//! The Rust interface, and the tuner on a program's costly operators.

use std::sync::mpsc;
use std::time::Duration;

use plimsoll::arrow::array::Int32Array;
use plimsoll::arrow::compute::kernels::numeric::div;
use plimsoll::{Context, Job, Output, Row, StatefulOperator, StatelessOperator, UserError, Value};
use plimsoll_engine::{Control, Status};

use crate::harness::{Sandbox, repository, wait_until};

fn job(sandbox: &Sandbox, query: &str) -> Job {
    let table = "CREATE TABLE t (ts TIMESTAMP(3), k INT, WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');";
    Job::from_sql(table.to_owned() + query)
        .folder(sandbox.path(""))
        .rejects_file(sandbox.path("rejects"))
        .on_row(|_| Ok(()))
}

fn with_keys(keys: impl Iterator<Item = usize>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", keys.enumerate().map(|(row, key)| format!("{row},{key}\n")).collect::<String>());
    sandbox
}

/// Counts each key's rows, after waiting a while for each.
struct Count<const VERSION: u32>(Duration);

impl<const VERSION: u32> StatefulOperator for Count<VERSION> {
    type State = i64;
    const STATE_VERSION: u32 = VERSION;

    fn columns(&self) -> &str {
        "n BIGINT"
    }

    fn process(&self, _: Row, count: &mut Option<i64>, context: &mut Context) -> Result<(), UserError> {
        std::thread::sleep(self.0);
        context.emit([(*count.insert(count.unwrap_or(0) + 1)).into()]);
        Ok(())
    }
}

/// Emits what its function gives for the key.
struct Emit(fn(i64) -> Result<Vec<Value>, UserError>);

impl StatelessOperator for Emit {
    fn columns(&self) -> &str {
        "n INT"
    }

    fn process(&self, row: Row, output: &mut Output) -> Result<(), UserError> {
        output.emit(self.0(row.get("k")?.as_int()?)?);
        Ok(())
    }
}

#[track_caller]
fn fails_saying(job: Job, words: &[&str]) {
    let message = job.run().unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}

#[test]
fn a_panic_or_a_wrong_row_fails_the_job_and_names_the_operator() {
    let sandbox = with_keys(0..5);
    let through = |emit: Emit| job(&sandbox, "SELECT n FROM TABLE(mine(TABLE t))").stateless("mine", emit);
    fails_saying(through(Emit(|key| panic!("no {key}"))), &["operator mine#", "panicked: no "]);
    fails_saying(
        through(Emit(|_| Ok(vec!["text".into()]))),
        &["operator mine#", "column `n`", "expected an integer"],
    );
    fails_saying(through(Emit(|_| Ok(vec![1.into(), 2.into()]))), &["operator mine#", "2 value(s)"]);
    fails_saying(
        job(&sandbox, "SELECT f(k) FROM t").function("f", &["INT"], "INT", |_| panic!("oops")),
        &["in F: oops"],
    );
    fails_saying(
        job(&sandbox, "SELECT f(ts) FROM t").function("f", &["INT"], "INT", |_| Ok(Value::Null)),
        &["F takes (INT)"],
    );
    fails_saying(
        job(&sandbox, "SELECT k FROM t").function("f", &["INTEGR"], "INT", |_| Ok(Value::Null)),
        &["types of f", "INTEGR"],
    );
    fails_saying(
        job(&sandbox, "SELECT n FROM TABLE(c(TABLE t))").keyed("c", Count::<1>(Duration::ZERO)),
        &["c(TABLE name, DESCRIPTOR("],
    );
}

#[test]
fn a_number_of_threads_that_cannot_be_had_is_refused() {
    let sandbox = with_keys(0..5);
    for threads in [0, usize::MAX] {
        fails_saying(job(&sandbox, "SELECT k FROM t").threads(threads), &["from 1 to 1024"]);
    }
}

#[test]
fn an_error_rejects_only_its_row() {
    let sandbox = with_keys(0..5);
    let summary = job(&sandbox, "SELECT n FROM TABLE(mine((SELECT half(k) AS k FROM t)))")
        .function("half", &["BIGINT"], "INT", |args| {
            Ok(Some(args[0].as_int()?).filter(|k| k % 2 == 0).map(|k| k / 2).ok_or("odd")?.into())
        })
        .stateless("mine", Emit(|key| if key == 1 { Err("not one".into()) } else { Ok(vec![key.into()]) }))
        .run()
        .unwrap();
    assert_eq!((summary.rows_out, summary.rejected), (2, 3));
    let rejects = sandbox.read("rejects");
    assert!(
        rejects.contains("HALF: odd") && rejects.contains(r#""reason":"not one","text":"2,2""#),
        "{rejects}"
    );
}

#[test]
fn state_is_resumed_unless_its_version_has_changed() {
    let (sandbox, (sender, counts)) = (with_keys((0..3000).map(|row| row % 3)), mpsc::channel());
    let counting = || {
        job(&sandbox, "SELECT n FROM TABLE(count_up(TABLE t, DESCRIPTOR(k)))").state(sandbox.path("state"))
    };
    let first = counting().keyed("count_up", Count::<1>(Duration::from_millis(1)));
    let (stopper, early) = (first.stopper(), sender.clone());
    let stop_at_once = move |row: Row| {
        stopper.stop();
        Ok(early.send(row.get("n")?.as_int()?)?)
    };
    assert!(!first.on_row(stop_at_once).run().unwrap().finished);
    fails_saying(
        counting().keyed("count_up", Count::<2>(Duration::ZERO)),
        &["the version of its state was `1` and is now `2`"],
    );
    let rest = counting()
        .keyed("count_up", Count::<1>(Duration::ZERO))
        .layout("random")
        .on_row(move |row| Ok(sender.send(row.get("n")?.as_int()?)?));
    assert!(rest.run().unwrap().finished);
    assert!(counts.try_iter().eq((0..3000).map(|row| row / 3 + 1)));
}

/// The status of a job with a keyed operator that waits, once `holds`.
fn tuned_until(sandbox: &Sandbox, holds: impl Fn(&Status) -> bool) -> Status {
    let job = job(sandbox, "SELECT n FROM TABLE(slow(TABLE t, DESCRIPTOR(k)))")
        .keyed("slow", Count::<1>(Duration::from_millis(2)));
    let ((graph, options), control) =
        (plimsoll::internal::plan(&job.threads(1).layout("from-single")).unwrap(), Control::default());
    std::thread::scope(|scope| {
        scope.spawn(|| plimsoll_engine::run(graph, &options, &control).unwrap());
        wait_until("the tuner has decided", || holds(&control.status()) || control.is_over());
        control.stop();
    });
    control.status()
}

#[test]
fn an_operator_that_waits_gets_more_replicas_than_cores() {
    let status = tuned_until(&with_keys((0..40_000).map(|row| row % 1000)), |status| {
        !status.tuning.reconfigurations.is_empty()
    });
    let change = &status.tuning.reconfigurations[0];
    assert!(change.layout.0.iter().any(|region| region.replicas >= 4), "{}", change.layout);
    assert!(change.reason.contains("[slow#") && change.reason.contains("rows/s"), "{}", change.reason);
}

#[test]
fn skew_is_reported_and_adds_no_replica() {
    let sandbox = with_keys((0..40_000).map(|row| if row % 10 == 0 { row } else { 7 }));
    let tuning = tuned_until(&sandbox, |status| !status.tuning.notes.is_empty()).tuning;
    assert!(tuning.notes[0].contains("skew") && tuning.notes[0].contains("slow#"), "{:?}", tuning.notes);
    assert!(tuning.reconfigurations.is_empty(), "{:?}", tuning.reconfigurations);
}

/// Gathers each key's times, and gives them 50 s after each.
struct Gather;

impl StatefulOperator for Gather {
    type State = (String, Vec<i64>);

    fn columns(&self) -> &str {
        "seen STRING"
    }

    fn process(
        &self,
        row: Row,
        state: &mut Option<Self::State>,
        context: &mut Context,
    ) -> Result<(), UserError> {
        let (time_ms, (text, times)) = (row.get("ts")?.as_timestamp_ms()?, state.get_or_insert_default());
        text.push('x');
        times.push(time_ms);
        context.set_timer(time_ms + 50_000);
        Ok(())
    }

    fn on_timer(
        &self,
        _: i64,
        _: &[Value],
        state: &mut Option<Self::State>,
        context: &mut Context,
    ) -> Result<(), UserError> {
        context.emit([format!("{state:?}").into()]);
        state.take_if(|(_, times)| times.len() > 9);
        Ok(())
    }
}

/// The folder is what `Gather` left in format 1, when it was stopped early in this input.
#[test]
fn a_programs_state_and_timers_resume_from_every_format() {
    let run = |sandbox: &Sandbox| {
        let (sender, rows) = mpsc::channel();
        let job =
            job(sandbox, "SELECT seen FROM TABLE(gather(TABLE t, DESCRIPTOR(k)))").keyed("gather", Gather);
        let job = job.state(sandbox.path("state")).on_row(move |row| Ok(sender.send(row.values().to_vec())?));
        (job.run().unwrap().rows_out, Vec::from_iter(rows))
    };
    let [unbroken, resumed] = [0, 1].map(|_| with_keys((0..3000).map(|row| row * row % 23)));
    for file in
        std::fs::read_dir(repository().join("crates/plimsoll/tests/checkpoints/program/format-1/state"))
            .unwrap()
    {
        let path = file.unwrap().path();
        resumed
            .write(&format!("state/{}", path.file_name().unwrap().display()), std::fs::read(&path).unwrap());
    }
    let ((count, all), (resumed_count, rest)) = (run(&unbroken), run(&resumed));
    assert!(count == resumed_count && all.ends_with(&rest) && (1..all.len()).contains(&rest.len()));
}

#[test]
fn a_function_of_arrays_rejects_only_the_rows_that_it_fails_on() {
    let sandbox = with_keys(0..5);
    let summary = job(&sandbox, "SELECT inverse(k) FROM t")
        .batch_function("inverse", &["INT"], "INT", |args| Ok(div(&Int32Array::new_scalar(12), &args[0])?))
        .run()
        .unwrap();
    assert_eq!((summary.rows_out, summary.rejected), (4, 1));
    let mistyped =
        job(&sandbox, "SELECT same(k) FROM t")
            .batch_function("same", &["INT"], "BIGINT", |args| Ok(args[0].clone()));
    assert!(mistyped.strict(true).run().unwrap_err().to_string().contains("of Int32, and not 1 of Int64"));
}
