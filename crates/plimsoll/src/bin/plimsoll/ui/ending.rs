//! How a job or the autoscaler has ended, as the page tells it.

use plimsoll_engine::{Error, Outcome, Result};
use serde::Serialize;

#[derive(Serialize)]
pub struct Ending {
    state: &'static str,
    pub(super) failure: Option<String>,
    summary: Vec<String>,
}

impl Ending {
    pub fn of_job(outcome: &Result<Outcome>, summary: Vec<String>) -> Self {
        let state = match outcome {
            Ok(Outcome::Finished | Outcome::AlreadyFinished) => "finished",
            Ok(Outcome::Paused) => "paused",
            Ok(Outcome::Interrupted) => "stopped",
            Ok(Outcome::OutputClosed) => "output closed",
            Err(_) => "failed",
        };
        Self { state, failure: outcome.as_ref().err().map(cause), summary }
    }

    pub fn of_autoscaler(failure: Option<String>) -> Self {
        Self { state: if failure.is_some() { "failed" } else { "not watched" }, failure, summary: Vec::new() }
    }
}

/// Other users of the machine can read the page, so it is not given the errors that quote a row.
fn cause(error: &Error) -> String {
    let kind = match error {
        Error::Rejected(_) => "rows were rejected".into(),
        Error::Operator { operator, .. } => format!("operator {operator} failed"),
        Error::Arrow(_) => "a value could not be worked out".into(),
        other => return other.to_string(),
    };
    format!("{kind}. Standard error has the details.")
}
