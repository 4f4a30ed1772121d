//! Stops a job whose adaptive watermark is no use for its input, before its results are published.
//!
//! A burst is reported and survived. But a watermark never falls, so an input that runs backwards, or one
//! whose wrong clocks were believed, would lose nearly all of its rows.

use plimsoll_time::PolicySpec;

use crate::error::{Error, Result};
use crate::flow::format_time;
use crate::status::{Status, TableStatus};

/// A share of late rows that no burst explains, and the least count that is judged.
const AT_END: (f64, u64) = (0.25, 16);
const ON_THE_WAY: (f64, u64) = (0.5, 10_000);
/// Nor is a job stopped within this many times the late rate that it asked for.
const MAX_RATES: f64 = 5.0;
const WAY_OUT: &str = "If the input ends, --exact gives the whole answer. Under a ceiling on the wait \
                       ('scan.watermark.max-wait', or --max-wait) the job goes on, whatever is late";

pub(super) fn check_late_rate(status: &Status, has_ended: bool) -> Result<()> {
    let failure = status.tables.iter().find_map(|table| diagnose(table, status.late, has_ended));
    failure.map_or(Ok(()), |cause| Err(Error::Late(format!("{cause}. {WAY_OUT}"))))
}

fn diagnose(table: &TableStatus, late_in_job: u64, has_ended: bool) -> Option<String> {
    let Some(PolicySpec::Adaptive { late_rate, max_wait_ms: None, .. }) = table.policy else { return None };
    let (share, least) = if has_ended { AT_END } else { ON_THE_WAY };
    let reports = || table.partitions.iter().map(|partition| &partition.report);
    // A row that is behind and loses nothing does no harm.
    let late = reports().map(|report| report.behind).sum::<u64>().min(late_in_job);
    let (name, rows) = (&table.name, table.rows);
    let false_leap = reports()
        .find_map(|report| report.false_leap.filter(|leap| 2 * late > report.behind - leap.behind_before));
    if let Some(leap) = false_leap {
        let (from, to) = (format_time(leap.from_ms), format_time(leap.to_ms));
        return Some(format!(
            "{name}: a long run of rows with a wrong clock took the watermark from {from} to {to}, and the rows \
             after them are late ({late} so far)"
        ));
    }
    (late >= least && late as f64 > share.max(MAX_RATES * late_rate) * rows as f64).then(|| {
        format!(
            "{name}: {late} of {rows} rows are late, so they are not in the order in which they arrived; they \
             may be newest first, or sorted by another column"
        )
    })
}
