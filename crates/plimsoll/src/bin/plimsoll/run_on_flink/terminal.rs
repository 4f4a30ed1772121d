//! Shows the rows and the progress of a job on Flink, and takes the signals that stop it.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Fields;
use indicatif::HumanCount;
use plimsoll_connectors::StdoutSink;
use plimsoll_connectors::format::Encoder;
use plimsoll_engine::operators::{Expression, Writer};
use plimsoll_engine::{Error, IoContext, format_time};
use plimsoll_flink::submit::{Observer, Printed, Totals};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::console;
use crate::table::TableSink;

pub struct Terminal {
    /// The bare `SELECT`'s.
    fields: Option<Fields>,
    table: Option<Box<dyn Writer>>,
    has_header: bool,
    is_closed: bool,
    wants_stop: Arc<AtomicBool>,
    started: Instant,
}

impl Terminal {
    /// The first SIGINT or SIGTERM stops the job in good order, and a second ends the process.
    pub fn new(fields: Option<Fields>, wants_stop: bool, started: Instant) -> Result<Self, Error> {
        let wants_stop = Arc::new(AtomicBool::new(wants_stop));
        let (mut signals, flag) =
            (Signals::new([SIGINT, SIGTERM]).doing("handle", "signals")?, wants_stop.clone());
        let watch = move || {
            for signal in signals.forever() {
                if flag.swap(true, Ordering::Relaxed) {
                    console::say("The job may still be running on the cluster.");
                    std::process::exit(128 + signal);
                }
                console::say("Stopping the job. Press Ctrl-C again to leave without waiting.");
            }
        };
        std::thread::Builder::new().spawn(watch).doing("handle", "signals")?;
        Ok(Self { fields, table: None, has_header: false, is_closed: false, wants_stop, started })
    }

    pub fn write(&mut self, printed: &Printed, wants_header: bool) -> Result<(), Error> {
        let lines: String = printed.lines.iter().flat_map(|line| [line, "\n"]).collect();
        console::above_progress(|| StdoutSink::write(lines.as_bytes()))?;
        let Some(fields) = self.fields.as_ref().filter(|_| wants_header || !printed.rows.is_empty()) else {
            return Ok(());
        };
        let columns = (0..fields.len()).map(|column| {
            let cells: StringArray = printed.rows.iter().map(|row| row.get(column)?.as_deref()).collect();
            (column.to_string(), Arc::new(cells) as ArrayRef)
        });
        let batch = RecordBatch::try_from_iter(columns)?;
        if io::stdout().is_terminal() {
            let table = self.table.take().map_or_else(|| TableSink(fields.clone()).start(), Ok)?;
            return self.table.insert(table).write(&batch);
        }
        let encoder = Encoder::for_stdout(fields);
        let mut bytes =
            if std::mem::replace(&mut self.has_header, true) { Vec::new() } else { encoder.header() };
        bytes.extend(encoder.evaluate(&batch).map_err(Error::Connector)?.as_binary::<i32>().value_data());
        console::above_progress(|| StdoutSink::write(&bytes))
    }
}

impl Observer for Terminal {
    fn print(&mut self, printed: Printed) -> plimsoll_flink::Result<()> {
        match self.write(&printed, false) {
            Err(Error::OutputClosed) => self.is_closed = true,
            other => other.map_err(|error| plimsoll_flink::Error::Failed(error.to_string()))?,
        }
        Ok(())
    }

    fn progress(&mut self, state: &str, totals: &Totals) {
        let mut parts = vec![
            state.to_owned(),
            format!("{} in, {} out", HumanCount(totals.rows_in), HumanCount(totals.rows_out)),
        ];
        let aside = [(totals.late.rows, "late"), (totals.rejected.rows, "rejected")];
        parts.extend(
            aside
                .iter()
                .filter(|(rows, _)| *rows > 0)
                .map(|(rows, what)| format!("{} {what}", HumanCount(*rows))),
        );
        let watermarks = totals.tables.values().filter_map(|table| table.watermark_ms);
        parts.extend(watermarks.map(|ms| format!("watermark {}", format_time(ms))));
        if console::wants_progress() {
            console::show_message(parts.join(", "), self.started.elapsed());
        }
    }

    fn wants_stop(&self) -> bool {
        self.wants_stop.load(Ordering::Relaxed)
    }

    fn is_output_closed(&self) -> bool {
        self.is_closed
    }
}
