//! Runs a translated job on a session cluster: submits or resumes it, follows it, and stops it.
//!
//! A run lives in a folder that the cluster can see too. It holds Flink's checkpoints and savepoints, the
//! job's ledger, and the record of the run, so any process can take up a run where another left it.
//!
//! No answer from a cluster proves that a job will never run. So a job runs only while its lease, a file, is in
//! the folder, and that is taken away before another job is submitted.

mod follow;
mod handover;
mod jar;
mod ledger;
mod pins;
mod record;
mod sites;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::follow::{Observer, Outcome};
pub use self::handover::Translate;
pub(crate) use self::handover::folder_if_pinned;
pub use self::jar::find_jar;
pub use self::ledger::{Printed, TableTotals, Totals};
pub use self::pins::Pin;
use self::pins::Pins;
use self::record::{Folder, Record, random_id};
use crate::error::shortened;
use crate::json::{items, text};
use crate::{Error, Rest, Result};

/// Of the launcher's argument.
const FORMAT: u32 = 3;
/// The JobManager plans the job before it answers.
const SUBMISSION_TIMEOUT: Duration = Duration::from_secs(300);
/// After a submission that gets no answer, the job is looked for this long.
const SEARCH_TIME: Duration = Duration::from_secs(60);
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// A job whose input ends fails after this many restarts in a row. Others follow the cluster's rule.
const BOUNDED_RESTARTS: u32 = 5;

/// The file and the flags from which a job came.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub file: PathBuf,
    pub jar: Option<PathBuf>,
    pub max_drift: Option<Duration>,
    pub parallelism: Option<usize>,
    pub strict: bool,
}

/// It has no `Debug`, since steps hold secrets.
pub struct Job {
    pub origin: Origin,
    pub name: String,
    /// For the launcher, but for their `warnings`, which are shown at each submission.
    pub steps: Vec<Value>,
    /// A job resumes only while this stays the same.
    pub signature: String,
    /// Values that no message may show.
    pub secrets: Vec<String>,
    pub is_bounded: bool,
    pub ends_after_rows: Option<u64>,
    pub checkpoint_interval: Duration,
    pub parallelism: Option<usize>,
    pub max_rejected_share: Option<f64>,
    pub late_file: PathBuf,
    pub rejects_file: PathBuf,
    pub side_file_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has not been submitted, or can be resumed.
    Idle,
    /// It is on the cluster, or has ended there with nobody watching.
    Submitted,
    Finished,
}

pub struct Run {
    rest: Rest,
    job: Job,
    folder: Folder,
    record: Record,
    resumed_from: Option<PathBuf>,
}

impl Run {
    /// With no `state`, the run has a hidden folder in the current one, which goes when the job has ended.
    pub fn open(rest: Rest, job: Job, state: Option<&Path>) -> Result<Self> {
        let folder = Folder::open(state)?;
        let record =
            folder.load()?.unwrap_or_else(|| Record { run: random_id()[..8].into(), ..Record::default() });
        Ok(Self { rest, job, folder, record, resumed_from: None })
    }

    pub fn totals(&self) -> &Totals {
        &self.record.totals
    }

    /// Flink's id of the job, as last submitted.
    pub fn id(&self) -> &str {
        &self.record.job
    }

    pub fn resumed_from(&self) -> Option<&Path> {
        self.resumed_from.as_deref()
    }

    /// Also takes in what the job has told since it was last watched.
    pub fn standing(&mut self, observer: &mut dyn Observer) -> Result<Standing> {
        if self.record.is_finished {
            return Ok(Standing::Finished);
        }
        // This also tells of a wrong address before anything else is done.
        self.rest.get::<IgnoredAny>("/overview")?;
        if !self.record.is_submitted {
            return Ok(Standing::Idle);
        }
        let details = self.details()?;
        let state = details.as_ref().and_then(|details| details["state"].as_str());
        if !matches!(state, None | Some("FINISHED" | "FAILED" | "CANCELED")) {
            return Ok(Standing::Submitted);
        }
        self.collect(observer)?;
        match state {
            Some("FINISHED") if self.record.totals.has_ended => return Ok(Standing::Submitted),
            Some("FINISHED") => self.note_savepoint()?,
            Some(_) => {}
            None if self.has_finished_unseen() => return Ok(Standing::Submitted),
            None => {
                if self.folder.is_checkpointed_within(3 * self.job.checkpoint_interval) {
                    return Err(Error::Failed(format!(
                        "{} does not know job {}, which made a checkpoint a moment ago and may be running on \
                         another cluster; stop it there, or if that cluster is gone, try again shortly",
                        self.rest.url(),
                        self.record.job
                    )));
                }
            }
        }
        self.note_end().map(|()| Standing::Idle)
    }

    /// A job that died just after its input ended may not have published all its output. Only one that has
    /// finished leaves no checkpoint.
    fn has_finished_unseen(&self) -> bool {
        self.record.totals.has_ended && !self.folder.has_checkpoint_of(&self.record.job)
    }

    /// Fails if the job's text is not the one that the state, or the running job, came from.
    pub fn check_unchanged(&self) -> Result<()> {
        let has_state = self.record.is_submitted || self.restore_point().is_some();
        if !has_state || self.record.signature == self.job.signature {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the job's tables or queries are not those that {} was made with; on Flink only options, \
             watermarks' settings and SET may change. Use a new state folder to start again",
            self.folder.path().display()
        )))
    }

    /// Submits the job, from its newest savepoint or checkpoint if it has one. With no `parts`, Flink places it.
    pub fn submit(&mut self, parts: Option<&[Pin]>) -> Result<()> {
        let jar = find_jar(self.job.origin.jar.as_deref())?;
        self.choose_restore_point()?;
        let pins = parts.map(|parts| self.pinned_to(parts)).transpose()?;
        if pins.is_none() && self.record.pins.is_some() {
            tracing::warn!("the job was pinned to sites; without --sites, Flink places it");
        }
        for warning in self.job.steps.iter().flat_map(|step| items(&step["warnings"])).map(text) {
            tracing::warn!("{warning}");
        }
        let (uploaded, id) = (self.rest.upload_jar(&jar)?, random_id());
        let request = self.request(&id, self.argument(pins.as_ref()));
        self.note_submission(id, pins)?;
        let patient = self.rest.with_timeout(SUBMISSION_TIMEOUT);
        let answer = patient.post(&format!("/jars/{uploaded}/run"), &request);
        let submitted = self.submitted(answer);
        _ = self.rest.delete::<IgnoredAny>(&format!("/jars/{uploaded}"));
        submitted
    }

    /// After silence or a gateway's error, the job may start all the same.
    fn submitted(&mut self, answer: Result<IgnoredAny>) -> Result<()> {
        let is_refused = matches!(answer, Err(Error::Refused { status, .. }) if status <= 500);
        let error = match self.launched(answer) {
            Err(error) if !is_refused => error,
            settled => return settled,
        };
        tracing::warn!("{error}; looking for the job on the cluster");
        let (started, mut details) = (Instant::now(), self.details());
        while !matches!(details, Ok(Some(_))) && started.elapsed() < SEARCH_TIME {
            sleep(SEARCH_INTERVAL);
            details = self.details();
        }
        let advice = match details {
            Ok(Some(_)) => {
                self.folder.keep(true);
                return Ok(());
            }
            Err(_) if self.folder.is_durable() => {
                "may have started; the same command watches it, or starts it"
            }
            Err(_) => "is called off; if it has started, it fails at its next checkpoint",
            Ok(None) => {
                self.note_end()?;
                "has not started, and is called off"
            }
        };
        Err(Error::Failed(format!("{error}. Job {} {advice}", self.record.job)))
    }

    fn choose_restore_point(&mut self) -> Result<()> {
        self.resumed_from = self.restore_point();
        if self.resumed_from.is_none() && self.record.totals.rows_in > 0 {
            return Err(Error::Failed(format!(
                "the job has run, and {} holds no checkpoint of it; starting again would repeat its output",
                self.folder.path().display()
            )));
        }
        Ok(())
    }

    /// The id is noted first, so that a job is never running unknown to its folder.
    fn note_submission(&mut self, id: String, pins: Option<Pins>) -> Result<()> {
        (self.record.job, self.record.is_submitted, self.record.pins) = (id, true, pins);
        self.record.signature.clone_from(&self.job.signature);
        self.folder.grant_lease(&self.record.job)?;
        self.folder.save(&self.record)
    }

    fn note_end(&mut self) -> Result<()> {
        self.record.is_submitted = false;
        // A job that is resumed comes to the end of its input again.
        self.record.totals.has_ended &= self.record.is_finished;
        self.folder.revoke_lease()?;
        self.folder.save(&self.record)
    }

    fn launched(&mut self, answer: Result<IgnoredAny>) -> Result<()> {
        match answer {
            Err(Error::Refused { cause, .. }) => Err(Error::Failed(shortened(&self.redact(&cause)))),
            other => other.map(|_| self.folder.keep(true)),
        }
    }

    fn request(&self, id: &str, mut argument: Value) -> Value {
        argument["lease"] = self.folder.lease(id).to_string_lossy().into();
        json!({
            "entryClass": "plimsoll.flink.launcher.Launcher",
            "jobId": id,
            "parallelism": self.job.parallelism,
            "programArgsList": [argument.to_string()],
        })
    }

    fn argument(&self, pins: Option<&Pins>) -> Value {
        let place = |name: &str| format!("file:{}", self.folder.path().join(name).display());
        let mut settings = json!({
            "execution.runtime-mode": "STREAMING",
            "execution.checkpointing.mode": "EXACTLY_ONCE",
            "execution.checkpointing.interval": format!("{} ms", self.job.checkpoint_interval.as_millis().max(10)),
            "execution.checkpointing.storage": "filesystem",
            "execution.checkpointing.dir": place("checkpoints"),
            "execution.checkpointing.savepoint-dir": place("savepoints"),
            "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
            "pipeline.object-reuse": true,
            // A serial operator in a parallel one's chain would save state that fits no other parallelism.
            "pipeline.operator-chaining.chain-operators-with-different-max-parallelism": false,
            // Kafka's readers notice on this timer that they are idle.
            "pipeline.auto-watermark-interval": "200 ms",
            // The launcher gives ids that do not depend on what else the JobManager has planned.
            "table.exec.uid.generation": "DISABLED",
            "table.local-time-zone": "UTC",
        });
        if let Some(point) = &self.resumed_from {
            settings["execution.state-recovery.path"] = format!("file:{}", point.display()).into();
        }
        if self.job.is_bounded {
            settings["restart-strategy.type"] = "exponential-delay".into();
            settings["restart-strategy.exponential-delay.attempts-before-reset-backoff"] =
                BOUNDED_RESTARTS.into();
            settings["restart-strategy.exponential-delay.reset-backoff-threshold"] = "2 min".into();
        }
        let mut argument = json!({
            "format": FORMAT, "name": self.job.name, "run": self.record.run, "steps": self.job.steps,
            "folder": self.folder.path().to_string_lossy(), "strict": self.job.origin.strict,
            "settings": settings,
        });
        if let Some(Pins { parts, sites, parallelism, .. }) = pins {
            argument["pins"] = json!({"parts": parts, "sites": sites, "parallelism": parallelism});
            argument["parameters"] = json!({handover::STATE_PARAMETER: argument["folder"]});
        }
        argument
    }

    fn restore_point(&self) -> Option<PathBuf> {
        self.folder.newest_snapshot(self.record.savepoint.as_deref()).map(|(_, point)| point)
    }

    /// Someone else may have stopped the job, with a savepoint in a place of their own.
    fn note_savepoint(&mut self) -> Result<()> {
        let checkpoints: Value = self.rest.get(&format!("/jobs/{}/checkpoints", self.record.job))?;
        let path = checkpoints["latest"]["savepoint"]["external_path"].as_str();
        self.record.savepoint = path.and_then(|path| path.strip_prefix("file:")).map(Into::into);
        match (path, &self.record.savepoint) {
            (Some(path), None) => Err(Error::Failed(format!(
                "the job was stopped with a savepoint that is not a file here: {path}"
            ))),
            _ => Ok(()),
        }
    }

    /// There are none if the cluster does not know the job.
    fn details(&self) -> Result<Option<Value>> {
        let get = || self.rest.get(&format!("/jobs/{}", self.record.job));
        match get() {
            Err(error) if error.status() == Some(404) => self.is_listed()?.then(get).transpose(),
            other => other.map(Some),
        }
    }

    /// A 404 may be a proxy's. Only Flink's own list shows that a job is not there.
    fn is_listed(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Listing {
            jobs: Vec<Value>,
        }
        let listing: Listing = self.rest.get("/jobs/overview")?;
        Ok(listing.jobs.iter().any(|job| job["jid"] == self.record.job))
    }

    fn redact(&self, message: &str) -> String {
        let mut secrets: Vec<&str> = self.job.secrets.iter().map(|secret| secret.trim()).collect();
        secrets.retain(|secret| !secret.is_empty());
        // One secret may hold another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.into_iter().fold(message.into(), |message: String, secret| message.replace(secret, "***"))
    }
}

/// The step that the launcher refused, and why, if that is what an error says.
pub fn refused_step(error: &Error) -> Option<(usize, String)> {
    let Error::Failed(message) = error else { return None };
    let (step, why) = message.split_once("plimsoll step ")?.1.split_once(": ")?;
    Some((step.parse().ok()?, why.into()))
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use super::{Job, Origin, Run};
    use crate::{Connection, Error, Rest};

    /// The tests hand it answers, and it sends nothing.
    pub(super) fn open(secrets: &[&str], state: Option<&Path>) -> Run {
        let rest = Rest::new(&Connection { url: "flink.invalid".into(), ..Connection::default() }).unwrap();
        let job = Job {
            origin: Origin {
                file: PathBuf::new(),
                jar: None,
                max_drift: None,
                parallelism: None,
                strict: false,
            },
            name: String::new(),
            steps: Vec::new(),
            signature: String::new(),
            secrets: secrets.iter().map(|&secret| secret.to_owned()).collect(),
            is_bounded: true,
            ends_after_rows: None,
            checkpoint_interval: Duration::ZERO,
            parallelism: None,
            max_rejected_share: None,
            late_file: PathBuf::new(),
            rejects_file: PathBuf::new(),
            side_file_bytes: 0,
        };
        Run::open(rest, job, state).unwrap()
    }

    fn refusal(status: u16, cause: &str) -> Error {
        Error::Refused { request: "POST /jars/a/run".into(), status, cause: cause.into() }
    }

    #[test]
    fn no_part_of_a_secret_shows_in_a_refusal() {
        let state = tempfile::tempdir().unwrap();
        let mut run = open(&["open", "open-sesame\n"], Some(state.path()));
        let start = "x".repeat(1995);
        let error = run.launched(Err(refusal(400, &format!("{start}open-sesame is wrong")))).unwrap_err();
        assert_eq!(error.to_string(), format!("{start}*** i"));
    }
}
