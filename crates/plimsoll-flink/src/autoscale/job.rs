//! The job that is steered: finding it, checking that it can be rescaled, and rescaling it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Options;
use crate::error::shortened;
use crate::json::{count, escape, items, text};
use crate::submit::{Run, Translate, folder_if_pinned};
use crate::{Error, Rest, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// By vertex id.
pub type Parallelism = BTreeMap<String, u32>;

#[derive(Deserialize)]
struct Overview {
    jobs: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    jid: String,
    name: String,
    state: String,
}

pub struct Job {
    pub rest: Rest,
    pub id: String,
    pub name: String,
    /// A job that takes the name later is then the same job, upgraded.
    pub was_found_by_name: bool,
}

pub fn has_ended(state: &str) -> bool {
    matches!(state, "FINISHED" | "CANCELED" | "FAILED")
}

impl Job {
    pub fn find(rest: &Rest, id_or_name: &str) -> Result<Self> {
        let all = rest.get::<Overview>("/jobs/overview")?.jobs;
        let is_live = |job: &&Listed| !has_ended(&job.state);
        let list = |jobs: &[&Listed]| {
            jobs.iter().map(|job| format!("\n  {} {}", job.jid, job.name)).collect::<String>()
        };
        let called: Vec<_> = all
            .iter()
            .filter(|job| job.jid.eq_ignore_ascii_case(id_or_name) || job.name == id_or_name)
            .collect();
        let live: Vec<_> = called.iter().copied().filter(is_live).collect();
        let problem = match (&live[..], called.first()) {
            ([job], _) => {
                let (id, name) = (job.jid.clone(), job.name.clone());
                return Ok(Self { rest: rest.clone(), was_found_by_name: name == id_or_name, id, name });
            }
            ([], Some(job)) => format!("the job `{id_or_name}` has ended: it is {}", job.state),
            ([], None) => match &all.iter().filter(is_live).collect::<Vec<_>>()[..] {
                [] => format!("there is no job `{id_or_name}`: none is running at {}", rest.url()),
                others => format!("there is no job `{id_or_name}`. These are running:{}", list(others)),
            },
            _ => format!("{} jobs are called `{id_or_name}`. Give one's id:{}", live.len(), list(&live)),
        };
        Err(Error::Failed(problem))
    }

    pub fn path(&self, rest_of_path: &str) -> String {
        format!("/jobs/{}{rest_of_path}", self.id)
    }

    pub fn check_that_it_can_rescale(&self, options: &Options) -> Result<()> {
        let cannot = |why: &str| Err(Error::Failed(format!("`{}` cannot be rescaled: {why}", self.name)));
        if let Some(state) = folder_if_pinned(&self.rest, &self.id) {
            if options.provider.is_some() {
                return cannot("it is pinned to sites, and a provider knows none; leave out --provider");
            }
            return match Run::of_pinned(&self.rest, &self.id, &state, &options.translate) {
                Err(error) if !options.is_dry_run => cannot(&format!("it is pinned, and {error}")),
                _ => Ok(()),
            };
        }
        match self.rest.get::<IgnoredAny>(&self.path("/resource-requirements")) {
            Err(Error::Refused { status: 500, cause, .. }) => {
                return cannot(&format!(
                    "it must be a streaming job, and the JobManager must be started with \
                     `jobmanager.scheduler: adaptive`. Flink says: {}",
                    shortened(&cause)
                ));
            }
            Err(Error::Refused { status: 404, .. }) => return cannot("that needs Flink 1.18 or later"),
            other => other.map(drop)?,
        }
        if self
            .rest
            .cluster_setting("scheduler-mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("reactive"))
        {
            return cannot("with `scheduler-mode: reactive`, Flink always takes every slot");
        }
        if !options.is_dry_run && !self.takes_checkpoints() {
            return cannot(
                "it takes no checkpoints, so each rescale would lose its state and its place in the input; \
                 set `execution.checkpointing.interval`",
            );
        }
        Ok(())
    }

    pub fn takes_checkpoints(&self) -> bool {
        match self.rest.get::<Value>(&self.path("/checkpoints/config")) {
            Ok(config) => config["interval"].as_i64() != Some(i64::MAX),
            Err(error) => error.status() != Some(404),
        }
    }

    /// Takes one now, and waits for it.
    pub fn checkpoint(&self, limit: Duration) -> Result<()> {
        let (asked, started): (Value, _) =
            (self.rest.post(&self.path("/checkpoints"), &json!({}))?, Instant::now());
        let path = self.path(&format!("/checkpoints/{}", escape(&text(&asked["request-id"]))));
        while started.elapsed() < limit {
            let progress: Value = self.rest.get(&path)?;
            if let Some(trace) = progress["operation"]["failureCause"]["stack-trace"].as_str() {
                return Err(Error::Failed(crate::root_cause(trace)));
            } else if progress["status"]["id"] == "COMPLETED" {
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(Error::Failed(format!("it takes over {limit:?}")))
    }

    /// Flink deals rows out at random between two vertices that were linked instance to instance and come to
    /// differ, which loses their order. So both get the greater parallelism.
    pub fn with_forward_links_kept(&self, parallelism: &Parallelism) -> Result<Parallelism> {
        let details: Value = self.rest.get(&self.path(""))?;
        let mut groups: Vec<Vec<&Value>> =
            items(&details["vertices"]).iter().map(|vertex| vec![vertex]).collect();
        for node in items(&details["plan"]["nodes"]) {
            for edge in items(&node["inputs"]).iter().filter(|edge| edge["ship_strategy"] == "FORWARD") {
                let is_an_end = |vertex: &&Value| vertex["id"] == node["id"] || vertex["id"] == edge["id"];
                let joined = groups.extract_if(.., |group| group.iter().any(is_an_end)).flatten().collect();
                groups.push(joined);
            }
        }
        let mut kept = parallelism.clone();
        for group in groups.iter().filter(|group| group.len() > 1) {
            let ids = || group.iter().map(|vertex| text(&vertex["id"]));
            let wanted = ids().filter_map(|id| parallelism.get(&id).copied()).max();
            let possible =
                group.iter().map(|vertex| count(&vertex["maxParallelism"])).filter(|&most| most > 0).min();
            kept.extend(ids().filter_map(|id| Some((id, wanted?.min(possible.unwrap_or(u32::MAX))))));
        }
        Ok(kept)
    }

    /// The one place where a parallelism is applied. It may return before the job has restarted.
    pub fn rescale(&mut self, parallelism: &Parallelism, translate: &Translate) -> Result<()> {
        let (path, parallelism) =
            (self.path("/resource-requirements"), self.with_forward_links_kept(parallelism)?);
        // The scheduler that keeps pins cannot rescale, so another job takes this one's place.
        if let Some(state) = folder_if_pinned(&self.rest, &self.id) {
            let mut run = Run::of_pinned(&self.rest, &self.id, &state, translate)?;
            run.rescale(&parallelism)?;
            self.id = run.id().into();
            tracing::info!("`{}` is now {}", self.name, self.id);
            return run.check_start();
        }
        // Flink wants every vertex listed.
        let mut requirements: BTreeMap<String, Value> = self.rest.get(&path)?;
        for (vertex, requirement) in &mut requirements {
            if let Some(&upper) = parallelism.get(vertex) {
                // A low lower bound lets the job go on when a TaskManager is lost.
                *requirement = json!({ "parallelism": { "lowerBound": 1, "upperBound": upper } });
            }
        }
        self.rest.put::<IgnoredAny>(&path, &json!(requirements)).map(drop)
    }
}
