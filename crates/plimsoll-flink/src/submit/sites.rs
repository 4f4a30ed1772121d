//! The sites of a cluster. A TaskManager is at a site if it offers the external resource of that name.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{count, escape, items, number, text};
use crate::{Error, Rest, Result};

/// What a job can have at a site.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Site {
    resource: String,
    /// Those that are free, and those that the job holds.
    pub(super) slots: u32,
    /// The size of a slot: an ordinary one of the site's smallest TaskManager.
    cores: f64,
    heap_mb: u32,
    off_heap_mb: u32,
    managed_mb: u32,
    #[serde(skip)]
    pub(super) task_managers: Vec<String>,
}

pub(super) fn resource_of(node: &str) -> String {
    format!("site_{}", node.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_"))
}

/// Flink would say nothing, and run the job anywhere.
pub(super) fn check_scheduler(rest: &Rest) -> Result<()> {
    let ignoring = [("jobmanager.scheduler", "adaptive"), ("scheduler-mode", "reactive")];
    let is_set = |(key, value): &(&str, &str)| {
        rest.cluster_setting(key).is_some_and(|set| set.eq_ignore_ascii_case(value))
    };
    match ignoring.into_iter().find(is_set) {
        Some((key, value)) => Err(Error::Failed(format!(
            "{} runs with `{key}: {value}`, and that scheduler ignores pins; start the JobManager without it",
            rest.url()
        ))),
        None => Ok(()),
    }
}

impl Site {
    /// The slots that `job` holds count as free.
    pub(super) fn find(rest: &Rest, node: &str, job: &str) -> Result<Self> {
        let (listing, resource): (Value, _) = (rest.get("/taskmanagers")?, resource_of(node));
        let offered = |listed: &Value| number(&listed["totalResource"]["extendedResources"][&resource]);
        let there: Vec<_> =
            items(&listing["taskmanagers"]).iter().filter(|one| offered(one) >= 1.0).collect();
        if there.is_empty() {
            return Err(Error::Failed(format!(
                "no TaskManager of {} is at the site `{node}`. Start one there with these settings, where N \
                 is its number of slots:\n\n    external-resources: {resource}\n    \
                 external-resource.{resource}.amount: N",
                rest.url()
            )));
        }
        let mut slots = 0;
        for listed in &there {
            let details: Value = rest.get(&format!("/taskmanagers/{}", escape(&text(&listed["id"]))))?;
            let taken = items(&details["allocatedSlots"]).iter().filter(|slot| slot["jobId"] != job).count();
            slots += count(&listed["slotsNumber"]).min(offered(listed) as u32).saturating_sub(taken as u32);
        }
        let share = |name: &str| {
            let of =
                |one: &&Value| number(&one["totalResource"][name]) / number(&one["slotsNumber"]).max(1.0);
            there.iter().map(of).fold(f64::NAN, f64::min)
        };
        Ok(Self {
            slots,
            // Shares are rounded down, or the last slot would not fit.
            cores: ((share("cpuCores") * 1000.0).floor() / 1000.0).max(0.001),
            heap_mb: (share("taskHeapMemory") as u32).max(1),
            off_heap_mb: share("taskOffHeapMemory") as u32,
            managed_mb: share("managedMemory") as u32,
            task_managers: there.iter().map(|listed| text(&listed["id"])).collect(),
            resource,
        })
    }
}
