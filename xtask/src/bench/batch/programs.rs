//! How plimsoll, DuckDB and GNU sort are asked to do each work.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{Heat, Work, side_files, sql_literal, window_ms};
use crate::bench::CORES;
use crate::bench::contestant::{ANSWER, Contestant, Stdout};
use crate::bench::trace::Shape;
use crate::duckdb::DuckDb;

/// Leaves about 0.1% of the trace behind, as the adaptive watermark does.
const FIXED_DELAY_SECONDS: &str = "0.64";

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    /// The adaptive watermark, with no arrival column.
    Usual,
    OneThread,
    WithArrival,
    FixedDelay,
    Exact,
}

/// The names of the arrival time's column and the event time's.
fn time_columns(shape: Shape) -> [&'static str; 2] {
    [0, 1].map(|index| shape.columns()[index].0)
}

/// What a window gives for each key, in every dialect.
pub fn aggregates(shape: Shape) -> &'static str {
    if shape.is_wide() { "COUNT(*) AS events, SUM(amount) AS total" } else { "COUNT(*) AS events" }
}

/// For plimsoll and Flink, over a table `trace` with this event time.
pub fn window_query(shape: Shape, time: &str) -> String {
    format!(
        "SELECT window_start, `key`, {}
         FROM TABLE(TUMBLE(TABLE trace, DESCRIPTOR({time}), INTERVAL '{}' SECOND(3)))
         GROUP BY window_start, window_end, `key`",
        aggregates(shape),
        window_ms(shape) / 1000,
    )
}

impl Heat<'_> {
    fn contestant(&self, program: &str, command: Command, stdout: Stdout) -> Result<Contestant> {
        let name = format!("{}, {}, {program}", self.work, self.trace.shape);
        Contestant::new(&name, command, stdout, self.scratch)
    }

    pub fn plimsoll(&self, variant: Variant, stdout: Stdout) -> Result<Contestant> {
        let mut command = Command::new(self.binary);
        match self.work {
            Work::Window => {
                let (_, job) = tempfile::Builder::new().suffix(".sql").tempfile_in(self.scratch)?.keep()?;
                fs::write(&job, self.window_job(variant))?;
                command.arg("run").arg(job).args((variant == Variant::Exact).then_some("--exact"));
            }
            Work::Sort => {
                let [arrival, time] = time_columns(self.trace.shape);
                command.arg("sort").arg(&self.input).args(["--time", time]);
                match variant {
                    Variant::Usual | Variant::OneThread => command.args(["--late-rate", "0.1%"]),
                    Variant::WithArrival => command.args(["--late-rate", "0.1%", "--arrival", arrival]),
                    Variant::FixedDelay => command.args(["--delay", &format!("{FIXED_DELAY_SECONDS}s")]),
                    Variant::Exact => command.arg("--exact"),
                };
            }
        }
        let threads = if variant == Variant::OneThread { 1 } else { CORES };
        command.args(side_files::FLAGS).args(["--threads", &threads.to_string()]);
        let program = match variant {
            Variant::Usual => "plimsoll",
            Variant::OneThread => "plimsoll on one thread",
            Variant::WithArrival => "plimsoll with an arrival column",
            Variant::FixedDelay => "plimsoll with a fixed delay",
            Variant::Exact => "plimsoll, exact",
        };
        self.contestant(program, command, stdout)
    }

    fn window_job(&self, variant: Variant) -> String {
        let shape = self.trace.shape;
        let (computed, [arrival, time]) = if shape.is_wide() {
            ("", time_columns(shape))
        } else {
            ("seen AS TO_TIMESTAMP_LTZ(arrival_ms, 3), ts AS TO_TIMESTAMP_LTZ(event_ms, 3),", ["seen", "ts"])
        };
        let watermark = match variant {
            Variant::FixedDelay => format!("{time} - INTERVAL '{FIXED_DELAY_SECONDS}' SECOND"),
            Variant::WithArrival => format!("ADAPTIVE_WATERMARK({time}, 0.001, {arrival})"),
            _ => format!("ADAPTIVE_WATERMARK({time}, 0.001)"),
        };
        format!(
            "CREATE TABLE trace ({columns}, {computed} WATERMARK FOR {time} AS {watermark})
             WITH ('connector' = 'filesystem', 'path' = {path}, 'format' = '{format}');
             {query};",
            columns = shape.sql_columns(),
            path = sql_literal(&self.input),
            format = shape.format(),
            query = window_query(shape, time),
        )
    }

    /// DuckDB need keep no order but the one asked for.
    pub fn duckdb(&self, duckdb: &DuckDb) -> Result<Contestant> {
        let is_wide_sort = self.work == Work::Sort && self.trace.shape.is_wide();
        let job = if is_wide_sort { self.duckdb_on_lines() } else { self.duckdb_on_columns() };
        let sql = format!("SET preserve_insertion_order = false; SET threads = {CORES}; {job}");
        self.contestant("DuckDB", duckdb.command(&sql), Stdout::Seconds)
    }

    /// Like plimsoll, it parses only the time and copies the lines, which is quicker than any columns.
    fn duckdb_on_lines(&self) -> String {
        let shape = self.trace.shape;
        let [_, name] = time_columns(shape);
        let time =
            if shape.is_json() { format!("line ->> '{name}'") } else { "split_part(line, ',', 2)".into() };
        format!(
            "CREATE VIEW trace AS
             FROM read_csv({path}, header = {header}, delim = '|', quote = '', escape = '',
               auto_detect = false, columns = {{line: 'VARCHAR'}});
             COPY (FROM trace ORDER BY CAST({time} AS TIMESTAMP))
             TO '{ANSWER}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '');",
            path = sql_literal(&self.input),
            header = !shape.is_json(),
        )
    }

    /// It is told the types.
    fn duckdb_on_columns(&self) -> String {
        let shape = self.trace.shape;
        let ([_, time], window_ms) = (time_columns(shape), window_ms(shape));
        let query = match self.work {
            Work::Window => {
                // Grouping by an integer is quicker than by `time_bucket`.
                let ms = if shape.is_wide() { format!("epoch_ms({time})") } else { time.into() };
                let groups = format!("SELECT {ms} // {window_ms} AS slot, key, {}", aggregates(shape));
                let select = format!("SELECT epoch_ms(slot * {window_ms}) AS window_start, * EXCLUDE slot");
                format!("{select} FROM ({groups} FROM trace GROUP BY ALL)")
            }
            Work::Sort => format!("FROM trace ORDER BY {time}"),
        };
        // Its `TIMESTAMP(3)` is a type apart, which is read through a cast.
        let types =
            shape.columns().iter().map(|(name, kind)| format!("{name}: '{}'", kind.replace("(3)", "")));
        format!(
            "CREATE VIEW trace AS
             FROM read_{reader}({path}, {layout}, auto_detect = false, columns = {{{types}}});
             COPY ({query}) TO '{ANSWER}' (FORMAT csv);",
            reader = shape.format(),
            path = sql_literal(&self.input),
            layout = if shape.is_json() { "format = 'newline_delimited'" } else { "header = true" },
            types = types.collect::<Vec<_>>().join(", "),
        )
    }

    /// It can do no window, and reads no JSON.
    pub fn gnu_sort(&self) -> Result<Option<Contestant>> {
        if self.work == Work::Window || self.trace.shape.is_json() {
            return Ok(None);
        }
        let key = if self.trace.shape.is_wide() { "--key=2,2" } else { "--key=2,2n" };
        let mut command = Command::new("sort");
        command.env("LC_ALL", "C").args(["--stable", "--field-separator=,", key]);
        command.args(["--buffer-size=50%", "--temporary-directory=."]);
        command.arg(format!("--parallel={CORES}")).arg(&self.input);
        self.contestant("GNU sort", command, Stdout::Answer).map(Some)
    }
}
