//! Joins what Flink lists to what the record holds: which process is on which node, and whose it is.

use std::time::Duration;

use plimsoll_tuning::elasticity::{Node, Process};

use super::fleet::Fleet;
use super::record::{Item, Phase, Record};
use super::task_managers::{self, TaskManager};
use crate::Rest;

pub struct Census<'a> {
    task_managers: &'a [TaskManager],
    record: Record,
    hosts: Vec<String>,
    takes_processes: bool,
}

impl<'a> Census<'a> {
    pub fn new(task_managers: &'a [TaskManager], fleet: Option<&Fleet>) -> Self {
        Self {
            task_managers,
            record: fleet.map(Fleet::record).unwrap_or_default(),
            hosts: fleet.map(|fleet| fleet.provider().hosts.clone()).unwrap_or_default(),
            takes_processes: fleet.is_some_and(|fleet| fleet.provider().starts_processes()),
        }
    }

    /// One that was not started here tells its node by the start of its id, or by its host name.
    fn node_of(&self, task_manager: &TaskManager) -> Option<&str> {
        if let Some(entry) = self.record.processes.get(&task_manager.id) {
            return Some(&entry.node);
        }
        let is_its = |node: &&String| {
            let host = node.rsplit('@').next().unwrap_or(node);
            let after = task_manager.id.strip_prefix(host);
            task_manager.host == host
                || after.is_some_and(|after| after.is_empty() || after.starts_with(['-', ':']))
        };
        let nodes = self.record.nodes.keys().chain(&self.hosts);
        nodes.filter(is_its).max_by_key(|node| node.len()).map(String::as_str)
    }

    pub fn on(&self, node: &str) -> Vec<&'a TaskManager> {
        self.task_managers.iter().filter(|task_manager| self.node_of(task_manager) == Some(node)).collect()
    }

    /// The TaskManagers that would end with it.
    pub fn of(&self, item: &Item) -> Vec<&'a TaskManager> {
        match item {
            Item::Process(id) => {
                self.task_managers.iter().filter(|task_manager| task_manager.id == *id).collect()
            }
            Item::Node(name) => self.on(name),
        }
    }

    pub fn processes(&self) -> Vec<Process> {
        let process = |task_manager: &TaskManager| {
            let node = self.node_of(task_manager);
            let came_with_our_node =
                !self.takes_processes && node.is_some_and(|node| self.record.nodes.contains_key(node));
            Process {
                id: task_manager.id.clone(),
                node: node.map(str::to_owned),
                slots: task_manager.slots,
                used_slots: task_manager.used_slots,
                foreign_slots: task_manager.foreign_slots,
                is_ours: came_with_our_node || self.record.processes.contains_key(&task_manager.id),
            }
        };
        // One that has just registered has not told of its slots yet.
        self.task_managers.iter().filter(|task_manager| task_manager.slots > 0).map(process).collect()
    }

    /// The listed hosts that were at work before the autoscaler came to them.
    pub fn foreign_hosts(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().filter(|host| !self.record.nodes.contains_key(*host) && !self.on(host).is_empty())
    }

    pub fn nodes(&self, rest: &Rest) -> Vec<Node> {
        let ours = self.record.nodes.iter().filter(|(name, entry)| match entry.phase {
            // A crash may have kept it from being marked.
            Phase::Starting => !self.takes_processes && !self.on(name).is_empty(),
            Phase::Started => true,
            Phase::Stopping => false,
        });
        let node = |(name, age): (&String, Option<Duration>)| {
            let hosted = self.on(name);
            Node {
                id: name.clone(),
                cpu: if self.takes_processes { task_managers::cpu(rest, &hosted) } else { f64::NAN },
                memory: hosted.iter().map(|task_manager| task_manager.memory).sum(),
                age: age.unwrap_or(Duration::from_secs(u32::MAX.into())),
                is_ours: age.is_some(),
                takes_processes: self.takes_processes,
            }
        };
        let ours = ours.map(|(name, entry)| (name, Some(entry.age())));
        ours.chain(self.foreign_hosts().map(|host| (host, None))).map(node).collect()
    }

    /// Those that are booting count too.
    pub fn node_count(&self) -> usize {
        self.record.nodes.values().filter(|entry| entry.phase != Phase::Stopping).count()
            + self.foreign_hosts().count()
    }

    /// It was started, and the controller knows nothing of it.
    pub fn is_missing(&self, item: &Item) -> bool {
        let is_ready = self.record.get(item).is_some_and(|entry| entry.phase == Phase::Started);
        match item {
            Item::Node(_) if self.takes_processes => !is_ready,
            _ => self.of(item).is_empty(),
        }
    }
}
