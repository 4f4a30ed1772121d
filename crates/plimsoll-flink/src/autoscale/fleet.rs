//! Starts and stops nodes and processes, in the background, and keeps the record of them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use plimsoll_tuning::elasticity::{Action, Shape};

use super::provider::Provider;
use super::record::{Entry, Item, Phase, Record};
use super::store::{RECORD, Store};
use crate::{Error, Result};

/// What the commands' threads share.
struct Shared {
    provider: Provider,
    store: Arc<Store>,
    record: Mutex<Record>,
    /// How long a command may take.
    limit: Duration,
}

pub struct Failure {
    node: String,
    pub action: Action,
    pub error: Error,
}

pub struct Fleet {
    shared: Arc<Shared>,
    /// The threads that run commands, each with its node.
    workers: Vec<(String, JoinHandle<()>)>,
    failures: (Sender<Failure>, Receiver<Failure>),
    /// A host that has failed goes to the back of the list.
    failed_hosts: BTreeMap<String, Instant>,
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record();
        let mut changed = record.clone();
        change(&mut changed);
        changed.write(&self.store)?;
        *record = changed;
        Ok(())
    }

    fn stop(&self, item: &Item) -> Result<()> {
        let record = self.record().clone();
        let Some(entry) = record.get(item) else { return Ok(()) };
        match item {
            Item::Process(id) => self.provider.stop_process(&entry.node, id, self.limit)?,
            Item::Node(name) if self.provider.stops_nodes() => self.provider.stop_node(name, self.limit)?,
            Item::Node(name) => {
                for (id, _) in record.processes.iter().filter(|(_, entry)| entry.node == *name) {
                    self.provider.stop_process(name, id, self.limit)?;
                }
            }
        }
        self.change(|record| record.remove(item))
    }
}

impl Fleet {
    pub fn open(provider: Provider, store: Arc<Store>, flink: &str, limit: Duration) -> Result<Self> {
        let mut record = Record::read(&store)?;
        if record.flink != flink && !record.items().is_empty() {
            return Err(Error::Usage(format!(
                "{} records what was started for {}; use that URL, or another --state",
                store.path(RECORD).display(),
                record.flink
            )));
        }
        record.flink = flink.into();
        Ok(Self {
            shared: Arc::new(Shared { provider, store, record: Mutex::new(record), limit }),
            workers: Vec::new(),
            failures: mpsc::channel(),
            failed_hosts: BTreeMap::new(),
        })
    }

    pub fn provider(&self) -> &Provider {
        &self.shared.provider
    }

    pub fn record(&self) -> Record {
        self.shared.record().clone()
    }

    /// `is_taken` tells the listed hosts on which others have started TaskManagers.
    pub fn add_node(&mut self, shape: Shape, is_taken: impl Fn(&str) -> bool) -> Result<()> {
        let (record, hosts) = (self.record(), &self.provider().hosts);
        let free = hosts.iter().filter(|host| !record.nodes.contains_key(*host) && !is_taken(host));
        let name = match free.min_by_key(|host| self.failed_hosts.get(*host)) {
            Some(host) => host.clone(),
            None if hosts.is_empty() => new_name("node"),
            None => return Err(Error::Failed("every listed host is in use".into())),
        };
        let node = name.clone();
        self.start(Item::Node(name.clone()), &name, Action::AddNode, move |shared| {
            shared.provider.start_node(&node, shape, shared.limit)
        })
    }

    pub fn start_process(&mut self, node: &str, slots: u32) -> Result<()> {
        let (id, action) = (new_name("process"), Action::StartProcess { node: node.into(), slots });
        let own_node = node.to_owned();
        self.start(Item::Process(id.clone()), node, action, move |shared| {
            shared.provider.start_process(&own_node, &id, slots, shared.limit)
        })
    }

    fn start(
        &mut self,
        item: Item,
        node: &str,
        action: Action,
        command: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.shared.change(|record| record.insert(&item, Entry::starting_on(node)))?;
        self.in_background(node, action, move |shared| match command(shared) {
            Ok(()) => shared.change(|record| record.set_phase(&item, Phase::Started)),
            Err(error) => {
                // It may have got half way. If it cannot be stopped now, it stays in the record.
                _ = shared.change(|record| record.set_phase(&item, Phase::Stopping));
                _ = shared.stop(&item);
                Err(Error::Failed(format!("cannot start {item}: {error}")))
            }
        })
    }

    pub fn stop(&mut self, item: &Item) -> Result<()> {
        let node = self.shared.record().get(item).map(|entry| entry.node.clone());
        let node =
            node.ok_or_else(|| Error::Failed(format!("{item} was not started here, and is left alone")))?;
        self.shared.change(|record| record.set_phase(item, Phase::Stopping))?;
        let item = item.clone();
        self.in_background(&node, item.stop_action(), move |shared| {
            shared.stop(&item).map_err(|error| Error::Failed(format!("cannot stop {item}: {error}")))
        })
    }

    fn in_background(
        &mut self,
        node: &str,
        action: Action,
        work: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.workers.retain(|(_, worker)| !worker.is_finished());
        // A node is freed after its processes. They stop side by side, so that the job restarts only once.
        let must_wait = matches!(action, Action::FreeNode { .. });
        let before: Vec<_> = self.workers.extract_if(.., |(its, _)| must_wait && its == node).collect();
        let (shared, failures, own_node) = (self.shared.clone(), self.failures.0.clone(), node.to_owned());
        let worker = thread::Builder::new().spawn(move || {
            before.into_iter().for_each(|(_, worker)| _ = worker.join());
            if let Err(error) = work(&shared) {
                _ = failures.send(Failure { node: own_node, action, error });
            }
        });
        let worker = worker.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        self.workers.push((node.into(), worker));
        Ok(())
    }

    pub fn nodes_at_work(&self) -> Vec<String> {
        self.workers
            .iter()
            .filter(|(_, worker)| !worker.is_finished())
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// Those since the last call.
    pub fn failures(&mut self) -> Vec<Failure> {
        let failures: Vec<_> = self.failures.1.try_iter().collect();
        self.failed_hosts.extend(failures.iter().map(|failure| (failure.node.clone(), Instant::now())));
        failures
    }

    /// Waits for the commands that are running.
    pub fn finish(&mut self) {
        self.workers.drain(..).for_each(|(_, worker)| _ = worker.join());
    }
}

impl Item {
    pub fn stopped_by(action: &Action) -> Option<Self> {
        match action {
            Action::StopProcess { id } => Some(Self::Process(id.clone())),
            Action::FreeNode { id } => Some(Self::Node(id.clone())),
            _ => None,
        }
    }

    pub fn stop_action(&self) -> Action {
        match self.clone() {
            Self::Process(id) => Action::StopProcess { id },
            Self::Node(id) => Action::FreeNode { id },
        }
    }
}

fn new_name(kind: &str) -> String {
    format!("plimsoll-{kind}-{:010x}", RandomState::new().hash_one(kind) >> 24)
}
