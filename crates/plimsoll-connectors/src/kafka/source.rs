//! Topics as a source. Each Kafka partition is a partition of the engine.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use plimsoll_engine::Result;
use plimsoll_engine::source::{Bookmarks, Nature, OpenSource, Partition, Source, SourceContext};
use rdkafka::consumer::Consumer as _;

use super::client::{self, Consumer};
use super::extent_file;
use super::group::GroupCommitter;
use super::partition::{Fetcher, KafkaPartition};
use super::positions::{Bookmark, Extent, Plan, with_saved_place};
use super::properties::Properties;
use super::topics::{PartitionId, Topics};
use super::watcher::{Background, Watcher, start_waker};
use crate::delivery::{Fault, while_opening};
use crate::messages::MessageDecoder;

/// The limits on what is queued hold for each partition. A broker serves one fetch of ours at a time, so a
/// long wait on an empty partition would hold up the others, and would delay the news of its emptiness.
const FETCH_DEFAULTS: [(&str, &str); 7] = [
    ("queued.min.messages", "4000"),
    ("queued.max.messages.kbytes", "512"),
    ("max.partition.fetch.bytes", "262144"),
    ("fetch.max.bytes", "8388608"),
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.error.backoff.ms", "100"),
];

pub(super) struct KafkaSource {
    pub topics: Topics,
    pub properties: Properties,
    pub extent: Extent,
    pub decoder: Arc<MessageDecoder>,
    pub discovery_interval: Option<Duration>,
    pub skips_lost_offsets: bool,
    /// What a bounded read covers, so that two passes agree.
    pub pinned: OnceLock<Plan>,
}

impl KafkaSource {
    /// A saved place outranks the start mode, and a partition that is new since then is read from offset 0.
    /// One that has vanished stays in the plan, since that may be a loss.
    fn live_plan(&self, consumer: &Consumer, saved: &Plan) -> Result<Plan, Fault> {
        let partitions = self.topics.partitions(consumer.client())?;
        if saved.is_empty() {
            return self.extent.plan(consumer, &partitions);
        }
        let mut plan = saved.clone();
        plan.retain(|_, bookmark| !bookmark.is_deleted);
        plan.extend(partitions.into_iter().map(|id| with_saved_place(id, saved)));
        Ok(plan)
    }

    /// The first pass of an exact run gets no bookmarks, so after a resume it needs the file in `folder`.
    fn bounded_plan(&self, consumer: &Consumer, saved: &Plan, folder: Option<&Path>) -> Result<Plan, Fault> {
        let partitions = self.topics.partitions(consumer.client())?;
        if !saved.is_empty() {
            return Ok(saved.clone());
        }
        if let Some(plan) = self.pinned.get() {
            return Ok(plan.clone());
        }
        let asked = format!("{} {}", self.topics, self.extent);
        let plan = match folder.map(|folder| extent_file::read(folder, &asked)).transpose()?.flatten() {
            Some(plan) => plan,
            None => self.extent.plan(consumer, &partitions)?,
        };
        if let Some(folder) = folder {
            extent_file::write(folder, &asked, &plan)?;
        }
        Ok(self.pinned.get_or_init(|| plan).clone())
    }
}

pub(super) fn plan_of(bookmarks: &Bookmarks) -> Result<Plan> {
    let known = bookmarks.iter().filter_map(|(name, bytes)| Some((PartitionId::parse(name)?, bytes)));
    known.map(|(id, bytes)| Ok((id, Bookmark::decode(bytes)?))).collect()
}

impl Source for KafkaSource {
    /// Enough for some tens of partitions.
    fn buffer_bytes(&self) -> usize {
        32 << 20
    }

    fn describe(&self) -> String {
        format!("{}{}", self.topics, if self.extent.bound.is_some() { ", bounded" } else { "" })
    }

    fn nature(&self) -> Nature {
        if self.extent.bound.is_some() { Nature::Recorded } else { Nature::Live }
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        let (group, saved) = (self.properties.group(), plan_of(&context.bookmarks)?);
        let consumer = client::consumer(&self.properties, group.unwrap_or("plimsoll"), &FETCH_DEFAULTS)?;
        let subject = format!("{} at {}", self.topics, self.properties.servers());
        let plan = while_opening(&format!("read {subject}"), || {
            let plan = match self.extent.bound {
                Some(_) => self.bounded_plan(&consumer, &saved, context.state_folder.as_deref()),
                None => self.live_plan(&consumer, &saved),
            };
            plan.map_err(|fault| client::explain(&consumer, fault))
        })?;

        let fetcher = Arc::new(Fetcher {
            consumer,
            decoder: self.decoder.clone(),
            skips_lost_offsets: self.skips_lost_offsets,
            waker: start_waker(context.control.clone())?,
            news: Default::default(),
        });
        let known = plan.keys().cloned().collect();
        let first = KafkaPartition::start_all(&fetcher, plan);
        let first = first.map_err(|fault| fault.into_error(&format!("read {subject}")))?;
        // The first pass of an exact run takes no effect, so the group is not to hear of it.
        let group = group.filter(|_| !context.control.status().is_surveying);
        let committer = group.map(|group| GroupCommitter::start(&self.properties, group)).transpose()?;
        let discovery_interval = self.discovery_interval.filter(|_| self.extent.bound.is_none());
        let (found_sender, found) = mpsc::channel();
        let watcher = Watcher {
            fetcher,
            control: context.control,
            subject,
            topics: self.topics.clone(),
            known,
            saved,
            discovery_interval,
            found: found_sender,
            probed_at: None,
            missing_since: BTreeMap::new(),
        };
        let may_grow = discovery_interval.is_some();
        Ok(Box::new(OpenTopics { first, found, may_grow, committer, _watcher: watcher.start()? }))
    }
}

struct OpenTopics {
    first: Vec<Box<dyn Partition>>,
    found: Receiver<Box<dyn Partition>>,
    may_grow: bool,
    committer: Option<GroupCommitter>,
    _watcher: Background,
}

impl OpenSource for OpenTopics {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(self.first.drain(..).chain(self.found.try_iter()).collect())
    }

    fn may_grow(&self) -> bool {
        self.may_grow
    }

    fn checkpointed(&mut self, bookmarks: &Bookmarks) -> Result<()> {
        if let Some(committer) = &self.committer {
            let present = plan_of(bookmarks)?.into_iter().filter(|(_, bookmark)| !bookmark.is_deleted);
            let offsets = present.map(|(id, bookmark)| (id, bookmark.next));
            committer.offer(offsets.collect::<BTreeMap<_, _>>());
        }
        Ok(())
    }
}
