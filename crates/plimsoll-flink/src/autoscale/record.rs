//! What the autoscaler has started. An entry is written before its command runs, and struck out only once
//! the thing has been stopped. Nothing that is not in it is ever stopped.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::provider::is_plain_name;
use super::store::{RECORD, Store};
use crate::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub flink: String,
    pub nodes: BTreeMap<String, Entry>,
    pub processes: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub node: String,
    pub phase: Phase,
    pub started_at_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Starting,
    Started,
    Stopping,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Process(String),
    Node(String),
}

impl Entry {
    pub fn starting_on(node: &str) -> Self {
        Self { node: node.into(), phase: Phase::Starting, started_at_ms: now_ms() }
    }

    pub fn age(&self) -> Duration {
        Duration::from_millis(now_ms().saturating_sub(self.started_at_ms))
    }
}

impl Record {
    pub fn read(store: &Store) -> Result<Self> {
        let record: Self = store.read(RECORD)?;
        let entries = record.nodes.iter().chain(&record.processes);
        let odd = entries.flat_map(|(name, entry)| [name, &entry.node]).find(|name| !is_plain_name(name));
        match odd {
            Some(name) => {
                Err(Error::Failed(format!("{}: {name:?} is not a name", store.path(RECORD).display())))
            }
            None => Ok(record),
        }
    }

    pub fn write(&self, store: &Store) -> Result<()> {
        store.write(RECORD, self)
    }

    /// The processes, then the nodes, the newest of each first.
    pub fn items(&self) -> Vec<Item> {
        let processes = self.processes.iter().map(|(id, entry)| (Item::Process(id.clone()), entry));
        let nodes = self.nodes.iter().map(|(name, entry)| (Item::Node(name.clone()), entry));
        let mut all: Vec<_> = processes.chain(nodes).collect();
        all.sort_by_key(|(item, entry)| (matches!(item, Item::Node(_)), u64::MAX - entry.started_at_ms));
        all.into_iter().map(|(item, _)| item).collect()
    }

    pub fn get(&self, item: &Item) -> Option<&Entry> {
        match item {
            Item::Process(id) => self.processes.get(id),
            Item::Node(name) => self.nodes.get(name),
        }
    }

    pub fn insert(&mut self, item: &Item, entry: Entry) {
        match item {
            Item::Process(id) => self.processes.insert(id.clone(), entry),
            Item::Node(name) => self.nodes.insert(name.clone(), entry),
        };
    }

    pub fn set_phase(&mut self, item: &Item, phase: Phase) {
        if let Some(entry) = self.get(item).filter(|entry| entry.phase != Phase::Stopping) {
            self.insert(item, Entry { phase, ..entry.clone() });
        }
    }

    pub fn remove(&mut self, item: &Item) {
        match item {
            Item::Process(id) => _ = self.processes.remove(id),
            Item::Node(name) => {
                self.nodes.remove(name);
                self.processes.retain(|_, entry| entry.node != *name);
            }
        }
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Process(id) => write!(formatter, "TaskManager {id}"),
            Self::Node(name) => write!(formatter, "node {name}"),
        }
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::Value;

    use super::{RECORD, Record, Store};

    /// Users have such files, so this text must never change.
    const FORMAT_1: &str = r#"{
        "format": 1, "flink": "http://jobmanager:8081",
        "nodes": {"a": {"node": "a", "phase": "started", "started_at_ms": 1000}},
        "processes": {
            "p": {"node": "a", "phase": "stopping", "started_at_ms": 2000},
            "q": {"node": "a", "phase": "starting", "started_at_ms": 3000}
        }
    }"#;

    #[test]
    fn a_record_of_format_1_is_read_whole_and_a_later_one_is_refused() {
        let state = tempfile::tempdir().unwrap();
        let (store, path) = (Store::open(Some(state.path()), false).unwrap(), state.path().join(RECORD));
        fs::write(&path, FORMAT_1).unwrap();
        Record::read(&store).unwrap().write(&store).unwrap();
        let saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert_eq!(saved, serde_json::from_str::<Value>(FORMAT_1).unwrap());

        fs::write(&path, r#"{"nodes": [], "format": 2}"#).unwrap();
        let error = Record::read(&store).err().unwrap().to_string();
        assert!(error.ends_with("started.json has format 2, which needs a newer plimsoll"), "{error}");
    }
}
