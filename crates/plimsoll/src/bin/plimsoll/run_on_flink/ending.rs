//! The closing summary of a job on Flink, in sentences and as JSON.

use std::time::Duration;

use plimsoll_flink::submit::{Outcome, Run};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::summary::{ALREADY_FINISHED, INTERRUPTED, counts_line, log_lines, paths};

/// A run that had nothing to do has no outcome.
pub type Ending = Result<Option<Outcome>, Failure>;

pub fn lines(run: &Run, ending: &Ending, elapsed: Duration) -> Vec<String> {
    let (totals, mut lines) = (run.totals(), Vec::new());
    let counts = [totals.rows_in, totals.rows_out, totals.late.rows, totals.rejected.rows];
    match ending {
        Ok(None) => return vec![ALREADY_FINISHED.into()],
        Ok(Some(Outcome::Detached)) => {
            return vec![
                "The job is running. The same command without --detach watches it, and with --stop stops it."
                    .into(),
            ];
        }
        Ok(Some(Outcome::OutputClosed)) | Err(_) => {}
        Ok(_) => lines.push(counts_line(counts, elapsed)),
    }
    lines.extend(log_lines(&totals.late.files, &totals.rejected.files));
    lines.extend(match ending {
        Ok(Some(Outcome::Paused)) => {
            Some("Stopped. The same command, without --stop, resumes the job.".into())
        }
        Ok(Some(Outcome::Interrupted)) => Some(INTERRUPTED.into()),
        _ => None,
    });
    lines
}

pub fn json(run: &Run, ending: &Ending, elapsed: Duration) -> Value {
    let totals = run.totals();
    let tables = totals.tables.iter().map(|(name, table)| json!({"name": name, "behind": table.behind}));
    json!({
        "outcome": match ending {
            Ok(Some(Outcome::Finished)) => "finished",
            Ok(Some(Outcome::Paused)) => "paused",
            Ok(Some(Outcome::Interrupted)) => "interrupted",
            Ok(Some(Outcome::Detached)) => "detached",
            Ok(Some(Outcome::OutputClosed)) => "output closed",
            Ok(None) => "already finished",
            Err(_) => "failed",
        },
        "error": ending.as_ref().err().map(Failure::message),
        "seconds": elapsed.as_secs_f64(),
        "rows_in": totals.rows_in,
        "rows_out": totals.rows_out,
        "late": totals.late.rows,
        "rejected": totals.rejected.rows,
        "late_files": paths(&totals.late.files),
        "reject_files": paths(&totals.rejected.files),
        "flink_job": Some(run.id()).filter(|id| !id.is_empty()),
        "resumed_from": run.resumed_from().map(|point| point.display().to_string()),
        "placement": run.pins().iter().map(|pin| (pin.name.clone(), json!(pin.node))).collect::<Map<_, _>>(),
        "tables": tables.collect::<Vec<_>>(),
    })
}
