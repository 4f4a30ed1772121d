//! Takes in what the job has published at its checkpoints: rows set aside, rows to print, and counts.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_disk::{SideFile, Unsynced, Written};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::entries;
use super::{Observer, Run};
use crate::files::{cannot, too_new};
use crate::{Error, Result};

/// Of a file, whose first line gives it. One with no such line has format 1.
const FORMAT: u64 = 1;
const MIN_RECORDS_FOR_SHARE: u64 = 1000;

/// Of the whole run, across resumes, as of its last checkpoint.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Totals {
    pub rows_in: u64,
    pub rows_out: u64,
    pub late: Written,
    pub rejected: Written,
    pub tables: BTreeMap<String, TableTotals>,
    pub(super) has_ended: bool,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct TableTotals {
    pub rows_in: u64,
    pub rejected: u64,
    pub behind: u64,
    pub watermark_ms: Option<i64>,
}

/// What a job has for standard output.
#[derive(Default)]
pub struct Printed {
    /// Of the bare `SELECT`, each value as text.
    pub rows: Vec<Vec<Option<String>>>,
    /// Of tables with the connector `print`.
    pub lines: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    table: Option<String>,
    rows_in: u64,
    rows_out: u64,
    rejected: u64,
    behind: u64,
    watermark_ms: Option<i64>,
}

impl Totals {
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn add(&mut self, counts: Counts) {
        self.rows_in += counts.rows_in;
        self.rows_out += counts.rows_out;
        if let Some(table) = counts.table.map(|name| self.tables.entry(name).or_default()) {
            table.rows_in += counts.rows_in;
            table.rejected += counts.rejected;
            table.behind += counts.behind;
            table.watermark_ms = table.watermark_ms.max(counts.watermark_ms);
        }
    }
}

/// Oldest first. Those that are not yet published are hidden.
fn published(folder: &Path) -> Vec<PathBuf> {
    let dated = entries(folder).filter_map(|file| {
        let number: u64 =
            file.file_name()?.to_str()?.strip_prefix("part-")?.rsplit('-').next()?.parse().ok()?;
        Some((file.metadata().ok()?.modified().ok()?, number, file))
    });
    let mut dated: Vec<_> = dated.collect();
    dated.sort();
    dated.into_iter().map(|(.., file)| file).collect()
}

impl Run {
    pub(super) fn collect(&mut self, observer: &mut dyn Observer) -> Result<()> {
        for file in published(&self.folder.path().join("ledger")) {
            if self.record.last_taken.as_ref() != Some(&file) {
                self.take(&file, observer)?;
                self.record.last_taken = Some(file.clone());
                self.folder.save(&self.record)?;
            }
            fs::remove_file(&file).map_err(cannot("remove", &file))?;
        }
        Ok(())
    }

    fn take(&mut self, file: &Path, observer: &mut dyn Observer) -> Result<()> {
        let text = fs::read_to_string(file).map_err(cannot("read", file))?;
        let damaged =
            |cause: serde_json::Error| Error::Failed(format!("{} is damaged: {cause}", file.display()));
        let (mut totals, mut printed) = (self.record.totals.clone(), Printed::default());
        let (mut late, mut rejected, mut logged) = (Vec::new(), Vec::new(), HashSet::new());
        for (kind, json) in text.lines().filter_map(|line| line.split_once(' ')) {
            match kind {
                "format" => match serde_json::from_str(json).map_err(damaged)? {
                    ..=FORMAT => {}
                    later => return Err(too_new(file, later)),
                },
                "warning" => tracing::warn!("{}", serde_json::from_str::<String>(json).map_err(damaged)?),
                "row" => printed.rows.push(serde_json::from_str(json).map_err(damaged)?),
                "line" => printed.lines.push(serde_json::from_str(json).map_err(damaged)?),
                "counts" => totals.add(serde_json::from_str(json).map_err(damaged)?),
                "rejected" => rejected.push(json),
                "late" => {
                    // A record is logged once, however many operators turned it away.
                    let entry: Value = serde_json::from_str(json).map_err(damaged)?;
                    let is_new = entry["input"].is_null() || logged.insert(place_of(&entry));
                    late.extend(is_new.then_some(json));
                }
                "end" => totals.has_ended = true,
                _ => {
                    return Err(Error::Failed(format!(
                        "{} is damaged: a line is of no known kind",
                        file.display()
                    )));
                }
            }
        }
        if let Some(first) = rejected.first().filter(|_| totals.rejected.rows == 0) {
            let entry: Value = serde_json::from_str(first).map_err(damaged)?;
            tracing::warn!(
                "rejected a row: {}: {}",
                place_of(&entry),
                entry["reason"].as_str().unwrap_or_default()
            );
        }
        observer.print(printed)?;
        self.log(&late, &self.job.late_file, "late-files", &mut totals.late)?;
        self.log(&rejected, &self.job.rejects_file, "reject-files", &mut totals.rejected)?;
        self.record.totals = totals;
        Ok(())
    }

    /// Appends durably, over whatever a crash left beyond `written`.
    fn log(&self, lines: &[&str], wanted: &Path, journal: &str, written: &mut Written) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let journal = Some(self.folder.path().join(journal));
        let mut side = SideFile::resume(wanted.into(), self.job.side_file_bytes, journal, written.clone())?;
        lines.iter().try_for_each(|line| side.append(format!("{line}\n").as_bytes()))?;
        side.flush()?;
        side.take_unsynced().into_iter().try_for_each(Unsynced::sync)?;
        *written = side.written;
        Ok(())
    }

    /// Why the job must fail, if too many of its rows were rejected.
    pub(super) fn too_many_rejects(&self, has_ended: bool) -> Option<String> {
        let Totals { rows_in, rejected, tables, .. } = &self.record.totals;
        let is_judged = |table: &TableTotals| has_ended || table.rows_in >= MIN_RECORDS_FOR_SHARE;
        if let Some((name, _)) =
            tables.iter().find(|(_, table)| table.rejected == table.rows_in && is_judged(table))
        {
            return Some(format!("no row of table {name} could be read; the rejects say why"));
        }
        let share = if self.job.origin.strict { 0.0 } else { self.job.max_rejected_share? };
        (rejected.rows as f64 > share * (*rows_in).max(MIN_RECORDS_FOR_SHARE) as f64).then(|| {
            let limit = (share * 100.0) as f32;
            format!(
                "{} of the first {rows_in} rows were rejected, which is over the limit of {limit}%",
                rejected.rows
            )
        })
    }
}

fn place_of(entry: &Value) -> String {
    let unit = if entry["line"].is_null() { "offset" } else { "line" };
    match entry["input"].as_str() {
        Some(input) => format!("{input}, {unit} {}", entry["position"]),
        None => entry["operator"].as_str().unwrap_or_default().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{Observer, Printed, Totals};
    use crate::Result;

    impl Observer for Vec<String> {
        fn print(&mut self, printed: Printed) -> Result<()> {
            self.extend(printed.lines);
            Ok(())
        }

        fn progress(&mut self, _: &str, _: &Totals) {}

        fn wants_stop(&self) -> bool {
            false
        }

        fn is_output_closed(&self) -> bool {
            false
        }
    }

    #[test]
    fn a_file_with_no_format_is_read_and_one_of_a_later_format_is_left() {
        let (state, mut lines) = (tempfile::tempdir().unwrap(), Vec::new());
        let mut run = crate::submit::tests::open(&[], Some(state.path()));
        let file = |number: usize| state.path().join(format!("ledger/part-a-{number}"));
        fs::create_dir(state.path().join("ledger")).unwrap();
        for (number, head) in ["", "format 1\n", "format 2\n"].iter().enumerate() {
            fs::write(file(number), format!("{head}line \"{number}\"\ncounts {{\"rows_out\":1}}\n")).unwrap();
        }
        let error = run.collect(&mut lines).unwrap_err().to_string();
        assert!(error.ends_with("part-a-2 has format 2, which needs a newer plimsoll"), "{error}");
        assert_eq!((lines.join(" "), run.totals().rows_out), ("0 1".into(), 2));
        assert!(file(2).exists());
    }
}
