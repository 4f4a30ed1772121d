//! The threads beside a source: they check the brokers and the topics, find new partitions, and wake the job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_engine::source::Partition;
use plimsoll_engine::{Control, IoContext, Result};
use rdkafka::consumer::Consumer as _;

use super::client::{self, REQUEST_LIMIT};
use super::native::{describe_topics, last_fetched_end};
use super::news::TRUST_LIMIT;
use super::partition::{Fetcher, KafkaPartition};
use super::positions::{Plan, Position, handed_out, with_saved_place};
use super::topics::{PartitionId, Topics, no_topic};
use crate::delivery::Fault;

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A partition counts as deleted once it has been missing for this long. A new one may be unknown to some brokers.
const MISSING_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Watcher {
    pub fetcher: Arc<Fetcher>,
    pub control: Control,
    pub subject: String,
    pub topics: Topics,
    /// Sorted.
    pub known: Vec<PartitionId>,
    /// As of the checkpoint that the job resumed from.
    pub saved: Plan,
    pub discovery_interval: Option<Duration>,
    pub found: Sender<Box<dyn Partition>>,
    /// When the ends of the partitions were last learnt.
    pub probed_at: Option<Instant>,
    pub missing_since: BTreeMap<PartitionId, Instant>,
}

impl Watcher {
    pub fn start(mut self) -> Result<Background> {
        Background::start("kafka-watcher", move |stop| {
            let (mut next_probe, mut discovered_at) = (Instant::now(), Instant::now());
            loop {
                while self.fetcher.consumer.poll(Duration::ZERO).is_some() {}
                if Instant::now() >= next_probe {
                    let has_watched = self.probed_at.is_some_and(|at| at.elapsed() < TRUST_LIMIT);
                    let mut outcome = Ok(());
                    if self.discovery_interval.is_some_and(|every| discovered_at.elapsed() >= every) {
                        outcome = self.discover();
                        discovered_at = Instant::now();
                    }
                    let outcome = self.probe(has_watched).and(outcome);
                    let trouble = outcome.err().map(|fault| client::explain(&self.fetcher.consumer, fault));
                    self.control.set_trouble(&self.subject, trouble.map(Fault::into_reason));
                    next_probe = Instant::now() + PROBE_INTERVAL;
                }
                if stop.comes_within(POLL_INTERVAL) {
                    break;
                }
            }
        })
    }

    /// `has_watched` says that the last probe worked, and was only a moment ago.
    fn probe(&mut self, has_watched: bool) -> Result<(), Fault> {
        let disturbances = self.fetcher.disturbances();
        let (present, ends) = self.find_ends(has_watched).inspect_err(|_| {
            self.fetcher.consumer.context().disturbances.fetch_add(1, Ordering::Relaxed);
        })?;
        self.probed_at = Some(Instant::now());
        let Fetcher { consumer, news, .. } = &*self.fetcher;
        consumer.context().forget_complaint();
        let (positions, mut news) = (handed_out(consumer, &present), news.lock());
        for ((id, end), position) in present.iter().zip(ends).zip(positions) {
            if let Some(sighting) = news.partitions.get_mut(id) {
                (sighting.end, sighting.position) = (Some(end), position);
            }
        }
        // A named topic is waited for, and its absence is not silence.
        let is_named = matches!(self.topics, Topics::Named(_));
        if let Some(id) = self.missing_since.keys().find(|id| is_named && id.number == 0) {
            return Err(no_topic(&id.topic));
        }
        news.answered = Some((Instant::now(), disturbances));
        Ok(())
    }

    /// The partitions that exist, and their ends.
    fn find_ends(&mut self, has_watched: bool) -> Result<(Vec<PartitionId>, Vec<i64>), Fault> {
        let mut present = self.check_topics(has_watched)?;
        while !present.is_empty() {
            match Position::Latest.offsets(&self.fetcher.consumer, &present) {
                Ok(ends) => return Ok((present, ends)),
                Err(fault) => {
                    // A topic may have been deleted just now.
                    let before = std::mem::replace(&mut present, self.check_topics(has_watched)?);
                    if present.len() >= before.len() {
                        return Err(fault);
                    }
                }
            }
        }
        Ok(Default::default())
    }

    /// Tells the partitions which topic they now belong to, if any, and returns those that exist.
    fn check_topics(&mut self, has_watched: bool) -> Result<Vec<PartitionId>, Fault> {
        let (client, now) = (self.fetcher.consumer.client(), Instant::now());
        let topics = describe_topics(client, &self.known)?;
        let (mut present, mut news) = (Vec::new(), self.fetcher.news.lock());
        for id in &self.known {
            let sighting = news.partitions.entry(id.clone()).or_default();
            if let Some(topic) = topics.get(&id.topic).filter(|topic| id.number < topic.partitions) {
                (sighting.checked_at, sighting.topic_id, sighting.is_deleted) = (Some(now), topic.id, false);
                self.missing_since.remove(id);
                present.push(id.clone());
                continue;
            }
            let since = *self.missing_since.entry(id.clone()).or_insert_with(|| {
                let end = sighting.end.filter(|_| has_watched);
                sighting.end = end.map(|end| end.max(last_fetched_end(client, id).unwrap_or(end)));
                now
            });
            if now - since >= MISSING_LIMIT {
                (sighting.checked_at, sighting.is_deleted) = (Some(now), true);
            }
        }
        Ok(present)
    }

    fn discover(&mut self) -> Result<(), Fault> {
        let mut new = self.topics.partitions(self.fetcher.consumer.client())?;
        new.retain(|id| self.known.binary_search(id).is_err());
        if !new.is_empty() {
            let plan = new.iter().map(|id| with_saved_place(id.clone(), &self.saved)).collect();
            for partition in KafkaPartition::start_all(&self.fetcher, plan)? {
                tracing::info!("found {}", partition.name());
                _ = self.found.send(partition);
            }
            self.known.append(&mut new);
            self.known.sort();
        }
        Ok(())
    }
}

/// librdkafka calls back with a queue's lock held, and the scheduler may drop that queue under its own lock.
/// So callbacks only signal this thread, which ends with the last sender.
pub(super) fn start_waker(control: Control) -> Result<SyncSender<()>> {
    let (waker, signals) = mpsc::sync_channel(1);
    let wake = move || signals.iter().for_each(|()| control.wake());
    thread::Builder::new().name("kafka-waker".into()).spawn(wake).doing("start", "a thread")?;
    Ok(waker)
}

/// A thread that is told to stop when this is dropped, and is given a moment to do so.
pub(super) struct Background {
    stop: Sender<()>,
    ended: Receiver<()>,
}

pub(super) struct Stop(Receiver<()>);

impl Stop {
    pub fn comes_within(&self, wait: Duration) -> bool {
        self.0.recv_timeout(wait) != Err(RecvTimeoutError::Timeout)
    }
}

impl Background {
    pub fn start(name: &str, work: impl FnOnce(Stop) + Send + 'static) -> Result<Self> {
        let ((stop, stopped), (running, ended)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            work(Stop(stopped));
            drop(running);
        };
        thread::Builder::new().name(name.into()).spawn(work).doing("start", "a thread")?;
        Ok(Self { stop, ended })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = (self.stop.send(()), self.ended.recv_timeout(REQUEST_LIMIT));
    }
}
