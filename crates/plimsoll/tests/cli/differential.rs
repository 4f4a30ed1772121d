//! Holds plimsoll to the answers that Flink gave to the cases in `tests/differential`.
//!
//! Each case runs once over files, and once over named pipes: stopped with a checkpoint in mid-input, and
//! resumed with another number of replicas. `CASES=text` runs only those whose `file/name` has that text.

use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use rustix::io::ioctl_fionread;
use rustix::process::Signal;
use serde_json::Value;
use testbed::differential::{Case, CaseFile, FAILS, Row, Table};

use crate::harness::{Finished, Running, Sandbox, repository, wait_until};
use crate::recovery::checkpoints;

/// A job spends much of its short life waiting.
const CASES_AT_ONCE: usize = 4;

/// Each table is read from a file of its own name.
fn sandbox_for(case: &Case) -> Sandbox {
    // CSV spells NULL and the empty string alike.
    let ask =
        |sql: &String| if case.is_of_values() { format!("{sql}, ({sql}) IS NULL") } else { sql.clone() };
    let query = case.query(case.questions.iter().map(|question| ask(&question.sql)));
    let tables: String = case.tables.iter().map(|table| table.declaration(&table.name)).collect();
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", format!("{tables}{}{query}", case.statements));
    sandbox
}

fn succeeded(run: Finished) -> Result<Finished, String> {
    if run.code == Some(0) { Ok(run) } else { Err(run.stderr) }
}

/// Adds what a run printed to `rows`, where it may be a log of changes.
fn gather(case: &Case, printed: &str, rows: &mut Vec<Vec<String>>) -> Result<(), String> {
    let mut reader = csv::Reader::from_reader(printed.as_bytes());
    let is_log = reader.headers().unwrap().get(0) == Some("op") && !case.has_flag("changes");
    for record in reader.records() {
        let mut row: Vec<String> = record.unwrap().iter().map(Into::into).collect();
        if is_log && row.remove(0).starts_with('-') {
            let place = rows.iter().position(|given| *given == row);
            rows.remove(place.ok_or_else(|| format!("{row:?} is taken back, and was never given"))?);
        } else {
            rows.push(row);
        }
    }
    Ok(())
}

fn compare(case: &Case, runs: &[&Finished]) -> Result<(), String> {
    let mut printed = Vec::new();
    runs.iter().try_for_each(|run| gather(case, &run.stdout, &mut printed))?;
    let row = |cells: Vec<String>| match case.is_of_values() {
        true => cells.chunks(2).map(|pair| (pair[1] == "false").then(|| pair[0].clone())).collect(),
        false => cells.into_iter().map(Some).collect(),
    };
    let last = runs[runs.len() - 1];
    let answers = match last.counts()[3] {
        0 => case.answers(&printed.into_iter().map(row).collect::<Vec<Row>>()),
        _ if case.has_flag(FAILS)
            || case.questions[0].difference.as_ref().is_some_and(|ours| ours.answer == FAILS) =>
        {
            vec![FAILS.into()]
        }
        _ => return Err(format!("rejected {}", last.logged("reject_files")[0])),
    };
    assert_eq!(answers.len(), case.questions.len());
    let faults = case.questions.iter().zip(answers).filter_map(|(question, ours)| {
        let fault = match (&question.flink, &question.difference) {
            (None, _) => "has no answer: run `cargo xtask oracle flink --new`".into(),
            (Some(flink), Some(_)) if *flink == ours => "no longer differs from Flink".into(),
            (_, Some(difference)) if difference.answer != ours => {
                format!("gives\n{ours}\nand is documented to give\n{}", difference.answer)
            }
            (Some(flink), None) if *flink != ours => format!("gives\n{ours}\nand Flink gives\n{flink}"),
            _ => return None,
        };
        Some(format!("{} {fault}", question.sql))
    });
    let faults: Vec<_> = faults.collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
}

/// With this many replicas of each region that can have more than one.
fn layout(explained: &Value, replicas: usize) -> String {
    let region = |region: &Value| {
        let pipelines = region["pipelines"].as_array().unwrap();
        let operators: usize = pipelines.iter().map(|pipeline| pipeline.as_array().unwrap().len()).sum();
        let is_serial = region["kind"].as_str().unwrap().starts_with("serial");
        format!("{}x{operators}", if is_serial { 1 } else { replicas })
    };
    explained["regions"].as_array().unwrap().iter().map(region).collect::<Vec<_>>().join(",")
}

/// Starts the job, and writes these rows to the pipes of these tables. They end when they are dropped.
fn start(sandbox: &Sandbox, layout: &str, inputs: &[(&Table, &[String])]) -> (Running, Vec<File>) {
    let mut job = sandbox.start(&format!("run job.sql --state state --threads 3 --layout {layout}"));
    let mut pipes: Vec<Option<File>> = inputs.iter().map(|_| None).collect();
    wait_until("the job has opened its pipes", || {
        for (pipe, (table, rows)) in pipes.iter_mut().zip(inputs).filter(|(pipe, _)| pipe.is_none()) {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            *pipe = open(sandbox.path(&table.name), flags, Mode::empty()).ok().map(File::from);
            pipe.iter_mut().for_each(|pipe| pipe.write_all(rows.concat().as_bytes()).unwrap());
        }
        pipes.iter().all(Option::is_some) || job.child.try_wait().unwrap().is_some()
    });
    (job, pipes.into_iter().flatten().collect())
}

/// Different cases are cut at different places, in the middle half of their tables.
fn through_a_checkpoint(case: &Case, tables: &[&Table]) -> Result<(), String> {
    let sandbox = sandbox_for(case);
    tables.iter().for_each(|table| mkfifoat(CWD, sandbox.path(&table.name), Mode::RWXU).unwrap());
    let explained: Value =
        serde_json::from_str(&succeeded(sandbox.run("explain job.sql --json"))?.stdout).unwrap();
    let (seed, layouts) =
        (case.title().bytes().map(usize::from).sum::<usize>(), [2, 3].map(|n| layout(&explained, n)));
    let (before, after): (Vec<_>, Vec<_>) = tables
        .iter()
        .map(|&table| {
            let len = table.rows.len();
            let (before, after) = table.rows.split_at(len.div_ceil(4) + seed % (len / 2));
            ((table, before), (table, after))
        })
        .unzip();

    let (mut job, pipes) = start(&sandbox, &layouts[0], &before);
    wait_until("the job has taken its rows, and heeds signals", || {
        let are_empty = pipes.iter().all(|pipe| ioctl_fionread(pipe) == Ok(0));
        (are_empty && !checkpoints(&sandbox).is_empty()) || job.child.try_wait().unwrap().is_some()
    });
    job.signal(Signal::TERM);
    let stopped = succeeded(job.wait())?;
    drop(pipes);
    let (job, pipes) = start(&sandbox, &layouts[1], &after);
    drop(pipes);
    let resumed = succeeded(job.wait())?;

    let rows = |parts: &[(&Table, &[String])]| parts.iter().map(|(_, rows)| rows.len() as u64).sum::<u64>();
    let title = case.title();
    let constant_rows = stopped.summary["tables"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|table| table["name"] == "VALUES")
        .count() as u64;
    assert_eq!(
        (&stopped.summary["outcome"], stopped.counts()[0] - constant_rows),
        (&"paused".into(), rows(&before)),
        "{title}"
    );
    assert!(resumed.counts()[0] > rows(&before), "{title}");
    assert!(resumed.summary["resumed_from_checkpoint"].is_u64(), "{title}");
    assert_ne!(stopped.summary["layout"], resumed.summary["layout"], "{title}");
    compare(case, &[&stopped, &resumed])
}

fn check(case: &Case) -> Result<(), String> {
    let sandbox = sandbox_for(case);
    case.tables.iter().for_each(|table| _ = sandbox.write(&table.name, table.rows.concat()));
    let run = succeeded(sandbox.run("run job.sql"))?;
    // Over files, only the final rows are given.
    if !case.has_flag("changes") {
        compare(case, &[&run])?;
    }
    let read = run.summary["tables"].as_array().unwrap();
    let tables = case.tables.iter().filter(|table| read.iter().any(|read| read["name"] == table.name));
    let tables: Vec<_> = tables.collect();
    // A batch takes no pipes.
    if tables.is_empty() || case.has_flag("batch") {
        return Ok(());
    }
    through_a_checkpoint(case, &tables).map_err(|fault| format!("after a checkpoint, {fault}"))
}

#[test]
fn every_case_agrees_with_flink_or_differs_as_documented() {
    let (files, filter) = (CaseFile::all().unwrap(), std::env::var("CASES").unwrap_or_default());
    let cases = files.iter().flat_map(|file| &file.cases).filter(|case| case.title().contains(&filter));
    assert!(cases.clone().count() >= if filter.is_empty() { 150 } else { 1 });
    let (cases, faults) = (Mutex::new(cases), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                for case in std::iter::from_fn(|| cases.lock().unwrap().next()) {
                    let fault = check(case).err().map(|fault| format!("{}: {fault}", case.title()));
                    faults.lock().unwrap().extend(fault);
                }
            });
        }
    });
    let mut faults = faults.into_inner().unwrap();
    faults.sort();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn every_function_in_the_manual_has_a_case() {
    let files = CaseFile::all().unwrap();
    let questions = files.iter().flat_map(|file| &file.cases).flat_map(|case| &case.questions);
    let calls = questions.flat_map(|question| question.sql.split(['(', '[', ' ']));
    let called: Vec<_> =
        calls.filter_map(|text| text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()).collect();
    let manual = std::fs::read_to_string(repository().join("docs/functions.md")).unwrap();
    let cells = manual.lines().filter_map(|line| line.split(" | ").next()?.strip_prefix("| `"));
    let names: Vec<_> = cells.flat_map(|cell| cell.split(", ")).map(|name| name.trim_matches('`')).collect();
    let missing: Vec<_> =
        names.into_iter().filter(|name| !name.split(' ').all(|word| called.contains(&word))).collect();
    assert_eq!(missing, ["POW", "APPROX_PERCENTILE"], "Flink knows all but those");
}
