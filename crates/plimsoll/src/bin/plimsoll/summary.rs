//! The closing summary, in sentences and as JSON.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanCount;
use plimsoll_connectors::text::printable;
use plimsoll_engine::{
    IoContext, Outcome, PartitionStatus, Reconfiguration, Result, Status, TableStatus, format_time,
};
use plimsoll_time::{Burst, PolicySpec, Report};
use serde_json::{Value, json};

pub const ALREADY_FINISHED: &str =
    "This job has already finished, so there is nothing to do. Use a new state folder to run it again.";
pub const INTERRUPTED: &str = "Stopped before the end of the input, so the last results may be partial.";

const BURSTS_SHOWN: usize = 3;

pub fn total(table: &TableStatus, of: impl Fn(&Report) -> u64) -> u64 {
    table.partitions.iter().map(|partition| of(&partition.report)).sum()
}

pub fn longest_wait_ms(table: &TableStatus) -> Option<i64> {
    table.partitions.iter().filter_map(|partition| partition.report.wait_ms).max()
}

pub fn late_rate(table: &TableStatus) -> Option<f64> {
    if let Some(PolicySpec::Adaptive { late_rate, .. }) = table.policy { Some(late_rate) } else { None }
}

fn ceiling_broke_rate(table: &TableStatus) -> bool {
    let budget = late_rate(table).map(|rate| rate * total(table, |report| report.rows) as f64);
    total(table, |report| report.behind_by_ceiling) > 0
        && budget.is_some_and(|budget| total(table, |report| report.behind) as f64 > budget)
}

/// Largest first, each with its partition.
fn bursts(table: &TableStatus) -> Vec<(&PartitionStatus, &Burst)> {
    let all = table
        .partitions
        .iter()
        .flat_map(|partition| partition.report.bursts.iter().map(move |burst| (partition, burst)));
    let mut bursts: Vec<_> = all.collect();
    bursts.sort_by_key(|(_, burst)| std::cmp::Reverse(burst.rows_behind));
    bursts
}

pub fn span_of_time(ms: i64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..120_000 => format!("{:.1} s", ms as f64 / 1e3),
        120_000..7_200_000 => format!("{:.0} min", ms as f64 / 6e4),
        _ => format!("{:.1} h", ms as f64 / 3.6e6),
    }
}

fn percent(share: f64) -> String {
    format!("{}%", format!("{:.4}", share * 100.0).trim_end_matches('0').trim_end_matches('.'))
}

fn names(files: &[PathBuf]) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    files
        .iter()
        .map(|file| file.strip_prefix(&here).unwrap_or(file).display().to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn paths(files: &[PathBuf]) -> Vec<String> {
    files.iter().map(|file| file.display().to_string()).collect()
}

/// Of the rows in, out, late and rejected.
pub fn counts_line(counts: [u64; 4], elapsed: Duration) -> String {
    let ([rows_in, rows_out, late, rejected], seconds) = (counts.map(HumanCount), elapsed.as_secs_f64());
    format!("{rows_in} rows in, {rows_out} out, {late} late, {rejected} rejected, in {seconds:.2} s")
}

pub fn log_lines(late: &[PathBuf], rejected: &[PathBuf]) -> Vec<String> {
    let logs = [("Late", late), ("Rejected", rejected)].into_iter().filter(|(_, files)| !files.is_empty());
    logs.map(|(kind, files)| format!("{kind} rows are in {}", names(files))).collect()
}

/// To the file of `--summary`, if there is one.
pub fn write(path: Option<&Path>, summary: &Value) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    std::fs::write(path, format!("{summary:#}\n")).doing("write the summary to", path)
}

pub fn lines(status: &Status, outcome: &Result<Outcome>, elapsed: Duration) -> Vec<String> {
    let mut lines = Vec::new();
    match outcome {
        Ok(Outcome::AlreadyFinished) => return vec![ALREADY_FINISHED.into()],
        Ok(Outcome::OutputClosed) | Err(_) => {}
        Ok(_) => {
            lines.push(counts_line([status.rows_in, status.rows_out, status.late, status.rejected], elapsed));
            status.tables.iter().for_each(|table| table_lines(table, &mut lines));
        }
    }
    lines.extend(log_lines(&status.late_files, &status.reject_files));
    lines.extend(match outcome {
        Ok(Outcome::Paused) => Some("Stopped at a checkpoint. The same command resumes the job.".into()),
        Ok(Outcome::Interrupted) => Some(INTERRUPTED.into()),
        _ => None,
    });
    lines
}

fn table_lines(table: &TableStatus, lines: &mut Vec<String>) {
    let (name, rows, behind) =
        (&table.name, total(table, |report| report.rows), total(table, |report| report.behind));
    if let Some((rate, wait_ms)) = late_rate(table).zip(longest_wait_ms(table)) {
        let (share, wait) = (percent(behind as f64 / rows.max(1) as f64), span_of_time(wait_ms));
        lines.push(format!(
            "{name}: {share} of rows were behind the watermark ({} allowed); it now waits {wait}",
            percent(rate)
        ));
    }
    if !table.lagging_keys.is_empty() {
        let keys = table
            .lagging_keys
            .iter()
            .map(|key| format!("{} ({})", printable(&key.key), span_of_time(key.lag_ms)));
        lines.push(format!("{name}: the keys furthest behind are {}", keys.collect::<Vec<_>>().join(", ")));
    }
    if ceiling_broke_rate(table) {
        let rows = HumanCount(total(table, |report| report.behind_by_ceiling));
        lines
            .push(format!("{name}: the ceiling on the wait broke the late rate; it left {rows} rows behind"));
    }
    if let ahead @ 1.. = total(table, |report| report.far_ahead) {
        lines.push(format!(
            "{name}: {} row(s) were stamped far ahead, and did not move the watermark",
            HumanCount(ahead)
        ));
    }
    for (partition, burst) in bursts(table).into_iter().take(BURSTS_SHOWN) {
        let (rows, first, depth) =
            (HumanCount(burst.rows_behind), HumanCount(burst.first_row + 1), span_of_time(burst.depth_ms));
        let partition = match &partition.continues {
            Some(first) => format!("the files from {first} on"),
            None => partition.name.clone(),
        };
        lines.push(format!("{name}: a burst of {rows} rows came up to {depth} behind the watermark, from row {first} of {partition}"));
    }
}

pub fn json(status: &Status, outcome: &Result<Outcome>, elapsed: Duration) -> Value {
    json!({
        "outcome": match outcome {
            Ok(Outcome::Finished) => "finished",
            Ok(Outcome::Paused) => "paused",
            Ok(Outcome::Interrupted) => "interrupted",
            Ok(Outcome::AlreadyFinished) => "already finished",
            Ok(Outcome::OutputClosed) => "output closed",
            Err(_) => "failed",
        },
        "error": outcome.as_ref().err().map(ToString::to_string),
        "seconds": elapsed.as_secs_f64(),
        "rows_in": status.rows_in,
        "rows_out": status.rows_out,
        "late": status.late,
        "rejected": status.rejected,
        "late_files": paths(&status.late_files),
        "reject_files": paths(&status.reject_files),
        "resumed_from_checkpoint": status.resumed_from,
        "checkpoints": status.checkpoints,
        "last_checkpoint_bytes": status.last_checkpoint_bytes,
        "state_bytes": status.state_bytes,
        "spilled_bytes": status.spilled_bytes,
        "layout": status.tuning.layout.to_string(),
        "reconfigurations": status.tuning.reconfigurations.iter().map(reconfiguration_json).collect::<Vec<_>>(),
        "tuning_notes": status.tuning.notes,
        "tables": status.tables.iter().map(table_json).collect::<Vec<_>>(),
    })
}

fn reconfiguration_json(change: &Reconfiguration) -> Value {
    json!({
        "at_seconds": change.at_seconds,
        "layout": change.layout.to_string(),
        "reason": change.reason,
        "predicted_rows_per_second": change.predicted_rows_per_s,
        "pause_ms": change.pause_ms,
    })
}

fn table_json(table: &TableStatus) -> Value {
    let burst_json = |(partition, burst): (&PartitionStatus, &Burst)| {
        json!({
            "partition": partition.continues.as_ref().unwrap_or(&partition.name),
            "first_row": burst.first_row + 1,
            "rows": burst.rows_behind,
            "earliest_time": format_time(burst.earliest_event_ms),
            "depth_ms": burst.depth_ms,
        })
    };
    let idle = table.partitions.iter().filter(|partition| partition.idle).map(|partition| &partition.name);
    json!({
        "name": table.name,
        "partitions": table.partitions.len(),
        "idle_partitions": idle.collect::<Vec<_>>(),
        "late_rate": late_rate(table),
        "behind": total(table, |report| report.behind),
        "wait_ms": longest_wait_ms(table),
        "ceiling_broke_late_rate": ceiling_broke_rate(table),
        "far_ahead": total(table, |report| report.far_ahead),
        "lagging_keys": table.lagging_keys,
        "bursts": bursts(table).into_iter().map(burst_json).collect::<Vec<_>>(),
    })
}
