//! The soak's job: from Kafka, a sort to Kafka, and after it a keyed window to files.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::audit::{Ledger, Output};
use super::load::CLOSING;
use crate::bench::outputs::{SUMMARY, committed, fields, files_named, for_each_line};
use crate::bench::running::Running;
use crate::kafka::Topic;

pub const MEMORY_MB: u32 = 128;
/// A window holds so many copies of each key's last time, and so has to spill.
const COPIES: usize = 700;
pub const WINDOW_MS: i64 = 10_000;
const COUNTS: &str = "counts";

pub struct Job<'a> {
    pub binary: &'a Path,
    pub folder: &'a Path,
    pub input: &'a Topic,
    pub sorted: &'a Topic,
}

impl Job<'_> {
    pub fn start(&self) -> Result<Running> {
        fs::write(self.folder.join("job.sql"), self.sql())?;
        let mut command = Command::new(self.binary);
        command.args(["run", "job.sql", "--state", "state", "--summary", SUMMARY]);
        command.args(["--ui", "0", "--memory", &format!("{MEMORY_MB}MB")]);
        Running::start(command.args(["--late", "late.jsonl", "--rejects", "rejects.jsonl"]), self.folder)
    }

    fn sql(&self) -> String {
        format!(
            "SET 'execution.checkpointing.interval' = '1s';
             CREATE TABLE events (
               id BIGINT, `key` INT, event_ms BIGINT, ts AS TO_TIMESTAMP_LTZ(event_ms, 3),
               WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.001)
             ) WITH ({input}, 'format' = 'csv');
             CREATE TABLE sorted (id BIGINT, `key` INT, event_ms BIGINT) WITH ({sorted}, 'format' = 'csv');
             CREATE TABLE counts (`key` INT, last_ms BIGINT, events BIGINT, id_sum BIGINT)
             WITH ('connector' = 'filesystem', 'path' = '{COUNTS}', 'format' = 'csv');
             CREATE VIEW ordered AS SELECT * FROM events ORDER BY ts;
             INSERT INTO sorted SELECT id, `key`, event_ms FROM ordered;
             INSERT INTO counts SELECT
               `key`, CAST(LEFT(MAX(REPEAT(CAST(event_ms AS STRING), {COPIES})), 13) AS BIGINT), COUNT(*), SUM(id)
             FROM TABLE(TUMBLE(TABLE ordered, DESCRIPTOR(ts), INTERVAL '{seconds}' SECOND))
             GROUP BY window_start, window_end, `key`;",
            input = self.input.sql_options(),
            sorted = self.sorted.sql_options(),
            seconds = WINDOW_MS / 1000,
        )
    }

    /// Whether a window of closing rows is out, and so the watermark has passed the whole load.
    pub fn has_closed(&self) -> Result<bool> {
        let counts = self.folder.join(COUNTS);
        let newest = if counts.exists() { committed(&counts)?.pop() } else { None };
        let text = newest.map(fs::read_to_string).transpose()?.unwrap_or_default();
        Ok(text.lines().any(is_closing))
    }

    /// Enters everything that the job wrote.
    pub fn account(&self, ledger: &mut Ledger) -> Result<()> {
        self.sorted
            .for_each_committed(|row| if is_closing(row) { Ok(()) } else { ledger.sorted(row) })
            .context("in the sorted topic")?;
        for_each_line(&committed(&self.folder.join(COUNTS))?, |row| {
            if is_closing(row) { Ok(()) } else { ledger.counted(row) }
        })?;
        self.for_each_set_aside("rejects.", |_, row| ledger.rejected(row))?;
        self.for_each_set_aside("late.", |operator, row| match operator {
            _ if operator.contains("sort") => {
                [Output::Sort, Output::Window].into_iter().try_for_each(|output| ledger.late(output, row))
            }
            _ if operator.contains("window") => {
                // What has passed the sort is no longer a record of the input, and is logged as JSON.
                let row: Value = serde_json::from_str(row)?;
                ledger.late(Output::Window, &format!("{},{},{}", row["id"], row["key"], row["event_ms"]))
            }
            _ => bail!("{operator:?} is neither the sort nor the window"),
        })
    }

    fn for_each_set_aside(&self, log: &str, mut visit: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
        for_each_line(&files_named(self.folder, log)?, |line| {
            let record: Value = serde_json::from_str(line)?;
            let row = record["text"].as_str().context("the record has no text")?;
            if is_closing(row) { Ok(()) } else { visit(record["operator"].as_str().unwrap_or_default(), row) }
        })
    }
}

fn is_closing(row: &str) -> bool {
    matches!(fields(row), Ok([CLOSING]))
}
