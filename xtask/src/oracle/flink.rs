//! Puts the differential cases to plain Flink, and writes its answers into their files.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tempfile::TempDir;
use testbed::differential::{Case, CaseFile, FAILS, Row, Table};

use crate::process;

const RUNNER: &str = include_str!("Oracle.java");

#[derive(Args)]
pub struct Selection {
    /// Only the cases whose `file/name` has one of these in it
    filters: Vec<String>,
    /// Only the cases that lack an answer
    #[arg(long)]
    new: bool,
}

impl Selection {
    fn has(&self, case: &Case) -> bool {
        (self.filters.is_empty() || self.filters.iter().any(|filter| case.title().contains(filter)))
            && (!self.new || case.questions.iter().any(|question| question.flink.is_none()))
    }
}

pub fn run(selection: &Selection, check: bool) -> Result<()> {
    let mut files = CaseFile::all()?;
    let selected = files.iter().flat_map(|file| &file.cases).filter(|case| selection.has(case)).count();
    ensure!(selected > 0, "no case is selected");
    let (mut flink, mut faults) = (Flink::start()?, Vec::new());
    for file in &mut files {
        let mut has_changed = false;
        for case in file.cases.iter_mut().filter(|case| selection.has(case)) {
            let (answers, title) = (flink.answers(case, 0..case.questions.len())?, case.title());
            let earlier_faults = faults.len();
            for (question, answer) in case.questions.iter_mut().zip(answers) {
                match answer {
                    Err(reason) => faults.push(format!("{title}: {}\n  {reason}", question.sql)),
                    Ok(answer) if question.flink.as_ref() == Some(&answer) => {}
                    Ok(answer) if check => {
                        faults.push(format!("{title}: {} now gives\n{answer}", question.sql))
                    }
                    Ok(answer) => (question.flink, has_changed) = (Some(answer), true),
                }
            }
            eprintln!("{title}: {}", if faults.len() > earlier_faults { "FAULTY" } else { "ok" });
        }
        if has_changed {
            file.save()?;
        }
    }
    ensure!(faults.is_empty(), "these do not have Flink's answer:\n{}", faults.join("\n"));
    println!("{selected} cases have the answers of Flink {}", testbed::flink::VERSION);
    Ok(())
}

enum Reply {
    Rows(Vec<Row>),
    /// The job was planned, and failed as it ran.
    Failed(String),
    Refused(String),
}

/// One JVM with one mini-cluster, for all the cases.
struct Flink {
    runner: Child,
    replies: Lines<BufReader<ChildStdout>>,
    scratch: TempDir,
}

impl Flink {
    fn start() -> Result<Self> {
        let (jars, scratch) = (testbed::flink::install()?.join("lib/*"), tempfile::tempdir()?);
        let class_path = format!("{}:.", jars.display());
        fs::write(scratch.path().join("Oracle.java"), RUNNER)?;
        let javac = ["-proc:none", "-cp", &class_path, "Oracle.java"];
        process::output(Command::new("javac").args(javac).current_dir(&scratch))?;
        let mut runner = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx2g"])
            .arg(format!("-Djava.io.tmpdir={}", scratch.path().display()))
            .args(["-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US", "-Duser.timezone=UTC"])
            .args(["--add-opens=java.base/java.util=ALL-UNNAMED", "-Dlog4j2.level=OFF"])
            .args(["-cp", &class_path, "Oracle"])
            .current_dir(&scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run java")?;
        let replies = BufReader::new(runner.stdout.take().context("java has no output")?).lines();
        Ok(Self { runner, replies, scratch })
    }

    /// For each question its answer, or why it has none. They go in one job, which is halved to find a fault.
    fn answers(
        &mut self,
        case: &Case,
        questions: std::ops::Range<usize>,
    ) -> Result<Vec<Result<String, String>>> {
        let query = case.query(questions.clone().map(|index| case.questions[index].sql.clone()));
        Ok(match self.ask(case, &query)? {
            Reply::Rows(rows) if rows.is_empty() && case.questions[0].difference.is_none() => {
                vec![Err("the answer has no rows, so it would prove nothing".into())]
            }
            Reply::Rows(rows) => case.answers(&rows).into_iter().map(Ok).collect(),
            Reply::Failed(_) if case.has_flag(FAILS) => vec![Ok(FAILS.into())],
            Reply::Failed(reason) | Reply::Refused(reason) if questions.len() == 1 => vec![Err(reason)],
            _ => {
                let middle = questions.start.midpoint(questions.end);
                [self.answers(case, questions.start..middle)?, self.answers(case, middle..questions.end)?]
                    .concat()
            }
        })
    }

    fn ask(&mut self, case: &Case, query: &str) -> Result<Reply> {
        let mut job = String::new();
        job.extend(case.has_flag("batch").then_some("SET 'execution.runtime-mode' = 'batch';\n"));
        for table in &case.tables {
            let path = self.scratch.path().join(&table.name);
            fs::write(&path, table.rows.concat())?;
            job += &for_flink(table, case.has_flag("paced")).declaration(&path.display().to_string());
        }
        job += &format!("SET 'oracle.changes' = '{}';\n", case.has_flag("changes"));
        job += &format!("{}{query}", case.statements);
        let requests = self.runner.stdin.as_mut().context("java has no input")?;
        writeln!(requests, "{}", serde_json::to_string(&job.split(";\n").collect::<Vec<_>>())?)?;
        let reply: serde_json::Value =
            serde_json::from_str(&self.replies.next().context("java has ended")??)?;
        Ok(match (&reply["rows"], reply["failed"].as_str(), reply["refused"].as_str()) {
            (_, Some(reason), _) => Reply::Failed(reason.into()),
            (_, _, Some(reason)) => Reply::Refused(reason.into()),
            (rows, ..) if rows.is_array() => Reply::Rows(serde_json::from_value(rows.clone())?),
            _ => bail!("java replied {reply}"),
        })
    }
}

impl Drop for Flink {
    fn drop(&mut self) {
        _ = (self.runner.kill(), self.runner.wait());
    }
}

/// Flink takes a row at the watermark to be late, so its watermark is a millisecond less than ours.
fn for_flink(table: &Table, is_paced: bool) -> Table {
    let mut table = table.clone();
    if let Some((columns, watermark)) = table.columns.split_once("WATERMARK FOR ts AS ") {
        let function = if is_paced { "AFTER_A_PAUSE" } else { "" };
        table.columns =
            format!("{columns}WATERMARK FOR ts AS {function}({watermark} - INTERVAL '0.001' SECOND)");
    }
    table
}
