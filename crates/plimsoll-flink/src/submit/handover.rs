//! Replaces a running job through a savepoint: to move it, or to rescale one that is pinned.
//!
//! The launcher plans the new job, says so with a file, and waits for another that names the savepoint. So the
//! pause holds no planning, and a job that cannot be planned stops nothing.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::follow::is_running;
use super::pins::{Pin, Pins};
use super::record::{Folder, random_id};
use super::{Job, Origin, Run, SUBMISSION_TIMEOUT, find_jar};
use crate::files::cannot;
use crate::json::{escape, text};
use crate::{Error, Rest, Result, root_cause};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// For the old job to stop, and for the new one to start.
const LIMIT: Duration = Duration::from_secs(1800);
/// The job's parameter that names its state folder.
pub(super) const STATE_PARAMETER: &str = "plimsoll.pinned.state";

/// Translates a job again. Its steps hold secrets, and so are kept nowhere.
pub type Translate = Box<dyn Fn(&Origin) -> Result<Job>>;

/// The state folder of a job on the cluster, if it is pinned.
pub(crate) fn folder_if_pinned(rest: &Rest, job: &str) -> Option<PathBuf> {
    let config: Value = rest.get(&format!("/jobs/{job}/config")).ok()?;
    config["execution-config"]["user-config"][STATE_PARAMETER].as_str().map(Into::into)
}

impl Run {
    /// The run of a pinned job that is on the cluster. It fails while another process watches that.
    pub(crate) fn of_pinned(rest: &Rest, id: &str, state: &Path, translate: &Translate) -> Result<Self> {
        let cannot = |why: &str| Error::Failed(format!("its state folder, {}, {why}", state.display()));
        if !Folder::holds_a_run(state) {
            return Err(cannot("is not here"));
        }
        let folder = Folder::open(Some(state))
            .map_err(|error| Error::Failed(format!("{error}; a pinned job must be run with --detach")))?;
        let record = folder.load()?.filter(|record| record.job == id).unwrap_or_default();
        let job = translate(&record.pins.as_ref().ok_or_else(|| cannot("is another job's"))?.origin)?;
        let run = Self { rest: rest.clone(), job, folder, record, resumed_from: None };
        run.check_unchanged().map(|()| run)
    }

    /// Returns once the new job has been submitted.
    pub fn move_to(&mut self, parts: &[Pin]) -> Result<()> {
        self.replace(self.pinned_to(parts)?)
    }

    /// `parallelism` is by vertex id. It returns once the new job has been submitted.
    pub(crate) fn rescale(&mut self, parallelism: &BTreeMap<String, u32>) -> Result<()> {
        self.replace(self.rescaled(parallelism)?)
    }

    /// Waits for the job's tasks, and checks that they have their state and their sites.
    pub(crate) fn check_start(&self) -> Result<()> {
        let details = wait("the job has started", || {
            let details = self.details()?.unwrap_or_default();
            match details["state"].as_str() {
                None | Some("FAILED") => Err(Error::Failed(self.fatal_failure()?)),
                Some("FINISHED" | "CANCELED") => Err(Error::Failed("the job has ended".into())),
                _ => Ok(is_running(&details).then_some(details)),
            }
        })?;
        self.cancel_if_astray(&details)?.map_or(Ok(()), |why| Err(Error::Failed(why)))
    }

    fn replace(&mut self, pins: Pins) -> Result<()> {
        let uploaded = self.rest.upload_jar(&find_jar(self.job.origin.jar.as_deref())?)?;
        let (id, all) = (random_id(), self.folder.path().join("handover"));
        // This also calls off a launcher that a client has left waiting.
        _ = fs::remove_dir_all(&all);
        let folder = all.join(&id);
        fs::create_dir_all(&folder).map_err(cannot("make the folder", &folder))?;
        let mut argument = self.argument(Some(&pins));
        argument["handover"] =
            json!({"folder": folder.to_string_lossy(), "limit_ms": LIMIT.as_millis() as u64});
        let (request, patient) =
            (self.request(&id, argument), self.rest.with_timeout(SUBMISSION_TIMEOUT + LIMIT));
        let path = format!("/jars/{uploaded}/run");
        let launch = thread::spawn(move || patient.post::<IgnoredAny>(&path, &request));

        let planned = || Ok((folder.join("planned").exists() || launch.is_finished()).then_some(()));
        let handed_over = wait("the new job is planned", planned).and_then(|()| match launch.is_finished() {
            true => Ok(false),
            false => self.hand_over(id, pins, &folder).map(|()| true),
        });
        if handed_over.is_err() {
            _ = fs::remove_dir_all(&all);
        }
        let answer = launch.join().unwrap_or_else(|_| Err(Error::Failed("the submission failed".into())));
        _ = fs::remove_dir_all(&all);
        _ = self.rest.delete::<IgnoredAny>(&format!("/jars/{uploaded}"));
        match (handed_over?, self.launched(answer)) {
            (true, Err(error)) => Err(Error::Failed(format!(
                "the job is stopped, and did not start again; `plimsoll run` resumes it: {error}"
            ))),
            (_, launched) => launched,
        }
    }

    fn hand_over(&mut self, id: String, pins: Pins, folder: &Path) -> Result<()> {
        let is_whole = self.details()?.is_some_and(|details| is_running(&details));
        // A job that has lost a site can take no savepoint, and goes back to its last checkpoint.
        if is_whole { self.stop_with_savepoint() } else { self.cancel() }?;
        // Only then has it published its output, and is its newest snapshot its last.
        wait("the job has stopped", || {
            let state = self.details()?.map(|details| text(&details["state"]));
            Ok(matches!(state.as_deref(), None | Some("FINISHED" | "CANCELED" | "FAILED")).then_some(()))
        })?;
        self.choose_restore_point()?;
        self.note_submission(id, Some(pins))?;
        let point = self.resumed_from.as_ref().map(|point| format!("file:{}", point.display()));
        plimsoll_disk::replace(&folder.join("go"), |file| {
            // The launcher may run as another user, and this holds only a path.
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
            file.write_all(point.unwrap_or_default().as_bytes())
        })?;
        if let Some(savepoint) = self.resumed_from.as_ref().filter(|_| is_whole) {
            self.folder.remove_savepoints_but(Some(savepoint));
        }
        Ok(())
    }

    fn stop_with_savepoint(&self) -> Result<()> {
        let request = escape(&self.ask_to_stop(false)?.unwrap_or_default());
        wait("the savepoint is made", || {
            let answer: Value = self.rest.get(&format!("/jobs/{}/savepoints/{request}", self.record.job))?;
            match answer["operation"]["failure-cause"]["stack-trace"].as_str().map(root_cause) {
                Some(why) => Err(Error::Failed(format!("the savepoint failed: {}", self.redact(&why)))),
                None => Ok((answer["status"]["id"] == "COMPLETED").then_some(())),
            }
        })
    }
}

fn wait<T>(until: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < LIMIT {
        if let Some(found) = probe()? {
            return Ok(found);
        }
        sleep(POLL_INTERVAL);
    }
    Err(Error::Failed(format!("waited {LIMIT:?} in vain until {until}")))
}
