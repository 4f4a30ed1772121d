//! The last operator of every job: logs late and rejected rows, in arrival order.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use plimsoll_disk::{SideFile, Written};
use serde_json::json;

use crate::control::Control;
use crate::error::{Error, Result};
use crate::flow::{DivertedRow, StreamBatch, Verdict};
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::refusals::Refusals;
use crate::state::{KeyGroupSnapshot, Pending, Signature};

/// The share of rejects is not judged on fewer records than this.
const MIN_RECORDS_FOR_SHARE: u64 = 1000;

#[derive(Debug, Clone)]
pub struct DeadLetterOptions {
    pub late_file: PathBuf,
    pub rejects_file: PathBuf,
    /// A file is continued under the next free name once it is this large.
    pub roll_bytes: u64,
    /// The job fails at the first rejected row.
    pub strict: bool,
    /// The job fails when more than this share of its records has been rejected.
    pub max_rejected_share: Option<f64>,
}

impl DeadLetterOptions {
    pub(crate) fn nowhere() -> Self {
        Self { late_file: "/dev/null".into(), rejects_file: "/dev/null".into(), ..Self::default() }
    }
}

impl Default for DeadLetterOptions {
    fn default() -> Self {
        Self {
            late_file: "plimsoll.late.jsonl".into(),
            rejects_file: "plimsoll.rejects.jsonl".into(),
            roll_bytes: 128 << 20,
            strict: false,
            max_rejected_share: None,
        }
    }
}

pub(crate) struct DeadLetterWriter {
    pub options: DeadLetterOptions,
    pub state_folder: Option<PathBuf>,
}

impl OperatorFactory for DeadLetterWriter {
    fn name(&self) -> String {
        "ledger".into()
    }

    fn kind(&self) -> Kind {
        Kind::Serial
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn signature(&self) -> Option<Signature> {
        Some(Signature::new("ledger"))
    }

    fn create(&self, context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (late, rejects): (Written, Written) =
            saved.first().map(KeyGroupSnapshot::decode).transpose()?.unwrap_or_default();
        let open = |path: &PathBuf, journal: &str, written: Written| {
            let journal = self.state_folder.as_ref().map(|folder| folder.join(journal));
            SideFile::resume(path.clone(), self.options.roll_bytes, journal, written)
        };
        let mut logger = Logger {
            late: open(&self.options.late_file, "late-files", late)?,
            rejects: open(&self.options.rejects_file, "reject-files", rejects)?,
            options: self.options.clone(),
            control: context.control.clone(),
            refusals: context.refusals.clone(),
            refused: saved.get(1).map(KeyGroupSnapshot::decode).transpose()?.unwrap_or(0),
            waiting: Vec::new(),
        };
        logger.publish();
        logger.control.update(|status| status.rows_out = status.rows_out.saturating_sub(logger.refused));
        logger.log_refusals()?;
        Ok(Box::new(Logging(Arc::new(Mutex::new(logger)))))
    }
}

struct Logger {
    options: DeadLetterOptions,
    control: Control,
    refusals: Refusals,
    /// How many of the rejects had been counted as written.
    refused: u64,
    late: SideFile,
    rejects: SideFile,
    /// Rows that something earlier may still overtake.
    waiting: Vec<DivertedRow>,
}

impl Logger {
    fn publish(&self) {
        self.control.update(|status| {
            (status.late, status.rejected) = (self.late.written.rows, self.rejects.written.rows);
            status.late_files.clone_from(&self.late.written.files);
            status.reject_files.clone_from(&self.rejects.written.files);
        });
    }

    fn log_all(&mut self, rows: &[DivertedRow]) -> Result<()> {
        let logged = rows.iter().try_for_each(|row| self.log(row));
        let flushed = self.late.flush().and(self.rejects.flush());
        self.publish();
        logged.and(flushed.map_err(Into::into))
    }

    fn log_refusals(&mut self) -> Result<()> {
        let mut rows = self.refusals.take();
        if rows.is_empty() {
            return Ok(());
        }
        self.refused += rows.len() as u64;
        self.control.update(|status| {
            status.rows_out = status.rows_out.saturating_sub(rows.len() as u64);
            // Their share is of all that has been read.
            rows.iter_mut().for_each(|row| row.position = status.rows_in.saturating_sub(1));
        });
        self.log_all(&rows)
    }

    fn log(&mut self, row: &DivertedRow) -> Result<()> {
        if row.verdict == Verdict::Late {
            return Ok(self.late.append(&as_line(row))?);
        }
        self.rejects.append(&as_line(row))?;
        let rejected = self.rejects.written.rows;
        if self.options.strict {
            return Err(Error::Rejected(format!("stopped at the first rejected row: {}", row.describe())));
        }
        if rejected == 1 {
            tracing::warn!("rejected a row: {}", row.describe());
        }
        let records = row.position + 1;
        match self.options.max_rejected_share {
            Some(share) if rejected as f64 > share * records.max(MIN_RECORDS_FOR_SHARE) as f64 => {
                Err(Error::Rejected(format!(
                    "{rejected} of the first {records} rows were rejected, which is over the limit of {}%. The last: {}",
                    // The narrower type hides the product's rounding error.
                    (share * 100.0) as f32,
                    row.describe()
                )))
            }
            _ => Ok(()),
        }
    }
}

fn as_line(row: &DivertedRow) -> Vec<u8> {
    let mut fields = Vec::new();
    if let Some(place) = &row.place {
        fields.extend([
            ("input", json!(*place.input)),
            ("position", json!(place.number)),
            (place.unit, json!(place.number)),
        ]);
    }
    fields.extend(row.operator.iter().map(|operator| ("operator", json!(*operator.name))));
    fields.extend([("reason", json!(row.reason)), ("text", json!(String::from_utf8_lossy(&row.text)))]);
    if str::from_utf8(&row.text).is_err() {
        fields.push((
            "bytes_hex",
            json!(row.text.iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
        ));
    }
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("\"{name}\":{value}")).collect();
    format!("{{{}}}\n", fields.join(",")).into_bytes()
}

/// A checkpoint's commits share the logger.
struct Logging(Arc<Mutex<Logger>>);

impl Operator for Logging {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let mut logger = self.0.lock();
        logger.waiting.append(&mut flow.aside);
        let mut due: Vec<_> = logger.waiting.extract_if(.., |row| row.position < flow.until).collect();
        if !due.is_empty() {
            due.sort_unstable();
            // A record is logged once, however many operators or windows turned it away.
            due.dedup_by(|a, b| {
                a.place.is_some() && (a.position, a.verdict, &a.place) == (b.position, b.verdict, &b.place)
            });
            logger.log_all(&due)?;
        }
        logger.log_refusals()?;
        Ok(flow)
    }

    fn prepare(&mut self, pending: &mut Pending) -> Result<()> {
        let logger = &mut *self.0.lock();
        for file in logger.late.take_unsynced().into_iter().chain(logger.rejects.take_unsynced()) {
            pending.syncs.push(Box::new(|| Ok(file.sync()?)));
        }
        // This runs after the sinks' commits, and no flow follows the last of those.
        let shared = self.0.clone();
        pending.commits.push(Box::new(move || shared.lock().log_refusals()));
        Ok(())
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        let Logger { late, rejects, refused, .. } = &*self.0.lock();
        Ok(vec![
            KeyGroupSnapshot::encode(0, &(&late.written, &rejects.written))?,
            KeyGroupSnapshot::encode(0, refused)?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_rejects_is_shown_as_it_was_given() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name: &str| {
            SideFile::resume(folder.path().join(name), u64::MAX, None, Written::default()).unwrap()
        };
        let mut logger = Logger {
            options: DeadLetterOptions { max_rejected_share: Some(0.07), ..DeadLetterOptions::default() },
            control: Control::default(),
            refusals: Refusals::default(),
            refused: 0,
            late: open("late"),
            rejects: open("rejects"),
            waiting: Vec::new(),
        };
        let row = DivertedRow {
            position: 0,
            verdict: Verdict::Rejected,
            place: None,
            operator: None,
            text: Vec::new(),
            reason: "bad".into(),
        };
        let error = (0..100).try_for_each(|_| logger.log(&row)).unwrap_err();
        assert!(error.to_string().contains("over the limit of 7%"), "{error}");
    }
}
