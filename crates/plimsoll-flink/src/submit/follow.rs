//! Watches a job until it ends, and stops it when asked to.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Printed, Run, Totals};
use crate::{Error, Result, root_cause};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A JobManager may be away this long, as when another takes over.
const PATIENCE: Duration = Duration::from_secs(120);
/// A job can be stopped in good order only while all its tasks run. After this it is cancelled.
const STOP_PATIENCE: Duration = Duration::from_secs(30);
const QUIET_WAIT: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// It can be resumed.
    Paused,
    /// Its input was cut short, and its windows were closed.
    Interrupted,
    /// It is running, with nobody watching.
    Detached,
    OutputClosed,
}

/// The user's side of a run.
pub trait Observer {
    fn print(&mut self, printed: Printed) -> Result<()>;

    /// `state` is Flink's, or what the job is waiting for.
    fn progress(&mut self, state: &str, totals: &Totals);

    fn wants_stop(&self) -> bool;

    /// Whether nobody reads what is printed any longer.
    fn is_output_closed(&self) -> bool;
}

#[derive(Default)]
struct Watch {
    has_run: bool,
    has_said_waiting: bool,
    last_failure: Option<String>,
    stop_wanted_at: Option<Instant>,
    /// Flink's id of the request to stop, while that is in hand.
    stop_request: Option<String>,
    /// What it comes to, if we have cancelled the job.
    cancelled_as: Option<Result<Outcome>>,
}

pub(super) fn is_running(details: &Value) -> bool {
    let mut vertices = details["vertices"].as_array().into_iter().flatten();
    details["state"] == "RUNNING"
        && vertices.all(|vertex| vertex["status"] == "RUNNING" || vertex["status"] == "FINISHED")
}

impl Run {
    /// With `detaches`, it returns once all the job's tasks run.
    pub fn follow(&mut self, observer: &mut dyn Observer, detaches: bool) -> Result<Outcome> {
        let (mut watch, started, mut last_heard) = (Watch::default(), Instant::now(), Instant::now());
        loop {
            match self.look(observer, &mut watch, started) {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None)
                    if detaches
                        && watch.has_run
                        && watch.stop_wanted_at.is_none()
                        && watch.cancelled_as.is_none() =>
                {
                    return Ok(Outcome::Detached);
                }
                Ok(None) => last_heard = Instant::now(),
                Err(Error::Unreachable { .. } | Error::Refused { status: 404 | 500.., .. })
                    if last_heard.elapsed() < PATIENCE =>
                {
                    observer.progress("the JobManager does not answer", &self.record.totals);
                }
                Err(error) => {
                    // Nobody could take up a run that has no state folder.
                    if self.record.is_submitted && !self.folder.is_durable() {
                        _ = self.cancel();
                        _ = self.folder.revoke_lease();
                    }
                    return Err(error);
                }
            }
            sleep(POLL_INTERVAL);
        }
    }

    fn look(
        &mut self,
        observer: &mut dyn Observer,
        watch: &mut Watch,
        started: Instant,
    ) -> Result<Option<Outcome>> {
        let details = self.details()?.unwrap_or_default();
        self.collect(observer)?;
        let state = details["state"]
            .as_str()
            .unwrap_or_else(|| if self.has_finished_unseen() { "FINISHED" } else { "UNKNOWN" });
        if matches!(state, "FINISHED" | "CANCELED" | "FAILED" | "UNKNOWN") {
            return self.conclude(state, watch).map(Some);
        }
        let is_running = is_running(&details);
        if is_running && !watch.has_run {
            if let Some(why) = self.cancel_if_astray(&details)? {
                watch.cancelled_as = Some(Err(Error::Failed(why)));
            }
            watch.has_run = true;
        }
        let shown = match state {
            _ if watch.stop_wanted_at.is_some() => "stopping",
            _ if is_running => "running",
            "RESTARTING" | "FAILING" => "restarting",
            _ => "waiting for its tasks to start",
        };
        observer.progress(shown, &self.record.totals);
        if !is_running {
            self.explain_wait(watch, started)?;
        }
        if watch.cancelled_as.is_some() {
            return Ok(None);
        }
        let has_enough = self.has_enough() && !self.record.totals.has_ended;
        let is_overdue =
            |since: Instant| since.elapsed() > STOP_PATIENCE || !watch.has_run && !self.folder.is_durable();
        watch.cancelled_as = match self.too_many_rejects(false) {
            Some(why) => Some(Err(Error::Failed(why))),
            None if observer.is_output_closed() => Some(Ok(Outcome::OutputClosed)),
            None if watch.stop_request.is_none() && watch.stop_wanted_at.is_some_and(is_overdue) => {
                Some(Ok(match self.folder.is_durable() {
                    true => Outcome::Paused,
                    false if has_enough => Outcome::Finished,
                    false => Outcome::Interrupted,
                }))
            }
            None => None,
        };
        if watch.cancelled_as.is_some() {
            self.cancel().inspect_err(|_| watch.cancelled_as = None)?;
        } else if observer.wants_stop() || has_enough {
            // Unlike a cancellation, a stop waits until the last rows are committed.
            watch.stop_wanted_at.get_or_insert_with(Instant::now);
            self.stop(watch, is_running)?;
        }
        Ok(None)
    }

    fn has_enough(&self) -> bool {
        self.job.ends_after_rows.is_some_and(|rows| self.record.totals.rows_out >= rows)
    }

    /// Flink has been known to start a job empty, or off its pins, and say nothing. Returns what was wrong.
    pub(super) fn cancel_if_astray(&self, details: &Value) -> Result<Option<String>> {
        let mut fault = self.misplaced(details)?;
        if let Some(point) = &self.resumed_from {
            let checkpoints: Value = self.rest.get(&format!("/jobs/{}/checkpoints", self.record.job))?;
            if checkpoints["counts"]["restored"] == 0 {
                fault = Some(format!("Flink did not resume from {}", point.display()));
            }
        }
        if fault.is_some() {
            self.cancel()?;
        }
        Ok(fault)
    }

    fn explain_wait(&self, watch: &mut Watch, started: Instant) -> Result<()> {
        let failure = self.last_failure()?;
        if let Some(failure) = failure.filter(|failure| watch.last_failure.as_ref() != Some(failure)) {
            tracing::warn!("the job met an error on Flink: {failure}");
            watch.last_failure = Some(failure);
        }
        if !watch.has_run && !watch.has_said_waiting && started.elapsed() > QUIET_WAIT {
            let overview: Value = self.rest.get("/overview")?;
            let (free, all) = (&overview["slots-available"], &overview["slots-total"]);
            tracing::info!(
                "The job is waiting for its tasks to start; {free} of the cluster's {all} slots are free."
            );
            watch.has_said_waiting = true;
        }
        Ok(())
    }

    fn last_failure(&self) -> Result<Option<String>> {
        let exceptions: Value =
            self.rest.get(&format!("/jobs/{}/exceptions?maxExceptions=1", self.record.job))?;
        let trace = exceptions["exceptionHistory"]["entries"][0]["stacktrace"].as_str();
        Ok(trace.map(|trace| self.redact(&root_cause(trace))))
    }

    /// A job that could not even be set up has no history of failures.
    pub(super) fn fatal_failure(&self) -> Result<String> {
        let result: Value = self.rest.get(&format!("/jobs/{}/execution-result", self.record.job))?;
        Ok(match result["job-execution-result"]["failure-cause"]["stack-trace"].as_str() {
            Some(trace) => self.redact(&root_cause(trace)),
            None => self.last_failure()?.unwrap_or("the job failed, and Flink gives no cause".into()),
        })
    }

    fn stop(&self, watch: &mut Watch, is_running: bool) -> Result<()> {
        let job = format!("/jobs/{}", self.record.job);
        if let Some(request) = &watch.stop_request {
            let answer: Value = self.rest.get(&format!("{job}/savepoints/{request}"))?;
            if answer["operation"]["failure-cause"].is_object() {
                watch.stop_request = None;
            }
        } else if is_running {
            // A job that cannot be resumed takes its input to have ended, and so closes its windows.
            watch.stop_request = self.ask_to_stop(!self.folder.is_durable())?;
        }
        Ok(())
    }

    /// Returns Flink's id of the request.
    pub(super) fn ask_to_stop(&self, drains: bool) -> Result<Option<String>> {
        let folder = format!("file:{}", self.folder.path().join("savepoints").display());
        let request = json!({"targetDirectory": folder, "drain": drains});
        let answer: Value = self.rest.post(&format!("/jobs/{}/stop", self.record.job), &request)?;
        Ok(answer["request-id"].as_str().map(Into::into))
    }

    pub(super) fn cancel(&self) -> Result<()> {
        match self.rest.patch::<IgnoredAny>(&format!("/jobs/{}?mode=cancel", self.record.job), &json!({})) {
            // It has ended by itself.
            Err(error) if error.status() == Some(409) => Ok(()),
            Err(error) if error.status() == Some(404) && !self.is_listed()? => Ok(()),
            other => other.map(drop),
        }
    }

    fn conclude(&mut self, state: &str, watch: &mut Watch) -> Result<Outcome> {
        let failed = |why: String| Err(Error::Failed(why));
        let outcome = match state {
            "FINISHED" if watch.stop_request.is_some() && self.has_enough() => Ok(Outcome::Finished),
            "FINISHED" if !self.record.totals.has_ended => {
                self.note_savepoint()?;
                Ok(Outcome::Paused)
            }
            "FINISHED" if watch.stop_request.is_some() && !self.folder.is_durable() => {
                Ok(Outcome::Interrupted)
            }
            "FINISHED" => self.too_many_rejects(true).map_or(Ok(Outcome::Finished), failed),
            "FAILED" => failed(self.fatal_failure()?),
            "CANCELED" => {
                watch.cancelled_as.take().unwrap_or(failed("the job was cancelled on the cluster".into()))
            }
            _ => failed(format!("{} no longer knows job {}", self.rest.url(), self.record.job)),
        };
        self.record.is_finished =
            state == "FINISHED" && self.record.totals.has_ended || matches!(outcome, Ok(Outcome::Finished));
        self.folder.keep(false);
        self.note_end()?;
        match &self.record.savepoint {
            _ if self.record.is_finished => self.folder.remove_snapshots_but(None),
            Some(savepoint) if state == "FINISHED" => self.folder.remove_snapshots_but(Some(savepoint)),
            _ => {}
        }
        outcome
    }
}
