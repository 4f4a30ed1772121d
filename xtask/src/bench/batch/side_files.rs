//! Reads the summary and the late rows that a run of plimsoll leaves in its folder.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::figures::ensure_few_late;
use crate::bench::outputs::{SUMMARY, files_named, for_each_line, summary_count};

pub const FLAGS: [&str; 6] = ["--late", "late.jsonl", "--rejects", "rejects.jsonl", "--summary", SUMMARY];

/// The text of the late rows. Fails unless the run read `rows_in` rows, rejected none, and logged all the
/// late ones, which are few.
pub fn late_rows(folder: &Path, rows_in: u64) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    // A large log goes on in `late.1.jsonl` and so on.
    for_each_line(&files_named(folder, "late.")?, |line| {
        let record: Value = serde_json::from_str(line)?;
        rows.push(record["text"].as_str().context("a late row has no text")?.trim_end().to_owned());
        Ok(())
    })?;
    let late = rows.len() as u64;
    for (field, expected) in [("rows_in", rows_in), ("rejected", 0), ("late", late)] {
        let found = summary_count(folder, &format!("/{field}"))?;
        ensure!(found == expected, "the summary's {field} is {found}, not {expected}");
    }
    ensure_few_late(late, rows_in)?;
    Ok(rows)
}
