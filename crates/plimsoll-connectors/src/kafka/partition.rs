//! One Kafka partition, read from a queue of its own so that the engine chooses whose turn it is.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plimsoll_engine::source::{Partition, Reading};
use plimsoll_engine::{Error, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::client::{Consumer, Listener, REQUEST_LIMIT};
use super::news::{News, Sighting};
use super::positions::{Bookmark, Plan, handed_out, list_of};
use super::stamps::{Stamp, Stamps};
use super::topics::PartitionId;
use crate::delivery::Fault;
use crate::messages::{MessageDecoder, Payloads};

/// What a source's partitions share.
pub(super) struct Fetcher {
    pub consumer: Arc<Consumer>,
    pub decoder: Arc<MessageDecoder>,
    pub skips_lost_offsets: bool,
    pub waker: SyncSender<()>,
    pub news: Mutex<News>,
}

impl Fetcher {
    pub fn disturbances(&self) -> u64 {
        self.consumer.context().disturbances.load(Ordering::Relaxed)
    }

    /// Must come before the partition is assigned, or its first messages would go to the consumer's common queue.
    fn split_queue(&self, id: &PartitionId) -> Result<PartitionQueue<Listener>, Fault> {
        let queue = self.consumer.split_partition_queue(&id.topic, id.number);
        let mut queue = queue.ok_or_else(|| Fault::Lasting(format!("{id} has no queue")))?;
        let waker = self.waker.clone();
        queue.set_nonempty_callback(move || _ = waker.try_send(()));
        Ok(queue)
    }

    /// Fails with `loss`, unless the table says to go on. `onward` says how it would.
    fn admit_loss(&self, loss: &str, onward: &str) -> Result<(), Fault> {
        if !self.skips_lost_offsets {
            let advice = format!("To go on {onward}, set 'scan.on-data-loss' = 'continue'");
            return Err(Error::Connector(format!("{loss}. {advice}")).into());
        }
        tracing::warn!("{loss}; going on {onward}");
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Fetching,
    /// The broker has said that there is no more, after this many disturbances.
    CaughtUp(u64),
    /// The broker did not have the next offset at this time, and fetching has stopped.
    OutOfRange(Instant),
}

pub(super) struct KafkaPartition {
    id: Arc<PartitionId>,
    name: Arc<str>,
    fetcher: Arc<Fetcher>,
    /// Absent while the partition is not fetched.
    queue: Option<PartitionQueue<Listener>>,
    first: Bookmark,
    bookmark: Bookmark,
    progress: Progress,
    /// As of when the queue was last found empty, since what it holds may date from then.
    disturbances: u64,
    /// The partition was cut, so the watcher's position may belong to what is gone.
    has_gone_back: bool,
}

impl KafkaPartition {
    pub fn start_all(fetcher: &Arc<Fetcher>, plan: Plan) -> Result<Vec<Box<dyn Partition>>, Fault> {
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        for (id, &bookmark) in &plan {
            partitions.push(Box::new(Self {
                id: Arc::new(id.clone()),
                name: id.to_string().into(),
                fetcher: fetcher.clone(),
                queue: Some(fetcher.split_queue(id)?),
                first: bookmark,
                bookmark,
                progress: Progress::Fetching,
                disturbances: fetcher.disturbances(),
                has_gone_back: false,
            }));
        }
        let unread = plan.iter().filter(|(_, bookmark)| !bookmark.is_at_bound());
        fetcher
            .consumer
            .incremental_assign(&list_of(unread.map(|(id, at)| (id, Offset::Offset(at.next))))?)?;
        Ok(partitions)
    }

    /// Drops what is queued. With `again`, fetching then starts afresh at the bookmark.
    fn stop_fetching(&mut self, again: bool) -> Result<(), Fault> {
        let list = list_of([(&*self.id, Offset::Offset(self.bookmark.next))])?;
        if self.queue.is_some() {
            self.fetcher.consumer.incremental_unassign(&list)?;
        }
        // The client keeps no queue for a partition that was deleted.
        self.queue = None;
        if again {
            self.queue = Some(self.fetcher.split_queue(&self.id)?);
            (self.progress, self.disturbances) = (Progress::Fetching, self.fetcher.disturbances());
            self.fetcher.consumer.incremental_assign(&list)?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        wanted_bytes: usize,
        payloads: &mut Payloads,
        stamps: &mut Vec<Stamp>,
    ) -> Result<(), Fault> {
        let disturbances = self.fetcher.disturbances();
        while payloads.size_bytes() < wanted_bytes.max(1) && !self.bookmark.is_at_bound() {
            match self.queue.as_ref().and_then(|queue| queue.poll(Duration::ZERO)) {
                None => {
                    self.disturbances = disturbances;
                    break;
                }
                Some(Ok(message)) if self.bookmark.bound.is_none_or(|bound| message.offset() < bound) => {
                    match message.payload() {
                        Some(payload) => payloads.push(payload),
                        None => payloads.refuse(b"", tombstone_reason(message.key())),
                    }
                    stamps.push(Stamp { offset: message.offset(), time: message.timestamp() });
                    (self.bookmark.next, self.progress) = (message.offset() + 1, Progress::Fetching);
                }
                // A bound is never past the end, but the offsets before it may be markers or aborted rows.
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => {
                    self.bookmark.next = self.bookmark.bound.unwrap_or(self.bookmark.next);
                    self.progress = Progress::CaughtUp(self.disturbances);
                }
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    self.progress = Progress::OutOfRange(Instant::now());
                    break;
                }
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    return Err(Fault::Lasting(code.to_string()));
                }
                Some(Err(error)) => match Fault::from(error) {
                    // The client tries again by itself.
                    Fault::Passing(_) => {}
                    lasting => return Err(lasting),
                },
            }
        }
        Ok(())
    }

    /// Asks what the broker does have. This is rare enough to wait for.
    fn cross_gap(&mut self) -> Result<(), Fault> {
        let (id, Bookmark { next, bound, .. }) = (&self.id, self.bookmark);
        let Ok((low, high)) = self.fetcher.consumer.fetch_watermarks(&id.topic, id.number, REQUEST_LIMIT)
        else {
            return Ok(());
        };
        if !(low..=high).contains(&next) {
            let loss = if next < low {
                let last = low.min(bound.unwrap_or(low)) - 1;
                format!("Kafka has deleted offsets {next} to {last} of {id}, which the job has not read")
            } else {
                format!(
                    "{id} now ends at offset {high}, before the job's place at {next}: it was cut or made anew"
                )
            };
            self.fetcher.admit_loss(&loss, &format!("from offset {low}"))?;
            self.has_gone_back |= low < next;
            self.bookmark.next = low;
        }
        self.stop_fetching(true)
    }

    fn sighting(&self) -> Sighting {
        self.fetcher.news.lock().partitions.get(&self.id).copied().unwrap_or_default()
    }

    /// librdkafka would go on at the old offset in a topic that was made again.
    fn check_topic(&mut self, sighting: Sighting) -> Result<(), Fault> {
        let Bookmark { next, bound, topic_id, is_deleted } = self.bookmark;
        let is_another = topic_id.zip(sighting.topic_id).map_or(is_deleted, |(ours, now)| ours != now);
        if is_another {
            let loss = format!(
                "the topic {} was deleted and made anew, so the job's place at offset {next} of {} is gone",
                self.id.topic, self.id
            );
            self.fetcher.admit_loss(
                &loss,
                if bound.is_some() { "without it" } else { "from the new topic's start" },
            )?;
            (self.bookmark.next, self.has_gone_back) = (bound.unwrap_or(0), true);
        }
        (self.bookmark.topic_id, self.bookmark.is_deleted) = (sighting.topic_id.or(topic_id), false);
        if (is_another || is_deleted) && !self.bookmark.is_at_bound() {
            self.stop_fetching(true)?;
        }
        Ok(())
    }

    /// The partition is gone, and what was fetched of it has been read.
    fn give_up(&mut self, sighting: Sighting) -> Result<(), Fault> {
        let (id, Bookmark { next, bound, .. }) = (&*self.id, self.bookmark);
        let position = handed_out(&self.fetcher.consumer, std::slice::from_ref(id))[0].max(sighting.position);
        let next = position.filter(|_| !self.has_gone_back).map_or(next, |past| past.max(next));
        let loss = match bound.or(sighting.end) {
            Some(end) if end <= next => None,
            Some(end) => Some(format!(
                "{id} was deleted with offsets {next} to {}, which the job has not read",
                end - 1
            )),
            None => Some(format!(
                "{id} was deleted while the job was not watching, with whatever it held from offset {next} on"
            )),
        };
        match loss {
            Some(loss) => self.fetcher.admit_loss(&loss, "without it")?,
            None => tracing::info!("{id} was deleted, and had been read to its end"),
        }
        (self.bookmark.next, self.bookmark.is_deleted) = (bound.unwrap_or(next), true);
        self.stop_fetching(false)
    }

    /// What a partition says that has no rows to give.
    fn idle_reading(&mut self, sighting: Sighting) -> Result<Reading, Fault> {
        let now = self.fetcher.disturbances();
        let is_reachable = self.fetcher.news.lock().is_reachable(now);
        if let (Progress::CaughtUp(then), false) = (self.progress, self.bookmark.is_deleted) {
            // Passing the last markers keeps the group's lag true, and their deletion from seeming a loss.
            let past = sighting.position.filter(|_| !self.has_gone_back);
            self.bookmark.next = past.map_or(self.bookmark.next, |past| past.max(self.bookmark.next));
            // Rows may have come while we were cut off, so the broker has to say it again.
            if is_reachable && then != now && sighting.is_fresh() {
                self.stop_fetching(true)?;
            }
        }
        let is_empty = self.bookmark.is_deleted || self.progress == Progress::CaughtUp(now);
        Ok(if is_reachable && is_empty { Reading::Silent } else { Reading::Waiting })
    }

    fn next_reading(&mut self, wanted_bytes: usize) -> Result<Reading, Fault> {
        if self.bookmark.is_at_bound() {
            return Ok(Reading::End);
        }
        // After a pause or an outage, what is queued may come from another topic of the same name.
        let sighting = self.sighting();
        if !sighting.is_fresh() {
            return Ok(Reading::Waiting);
        }
        let (before, mut payloads, mut stamps) = (self.bookmark, Payloads::default(), Vec::new());
        if !sighting.is_deleted {
            self.check_topic(sighting)?;
        }
        match self.progress {
            Progress::OutOfRange(_) if sighting.is_deleted => {}
            // The cause may be a new topic, which the watcher will tell of.
            Progress::OutOfRange(since) if sighting.checked_at < Some(since) => {}
            Progress::OutOfRange(_) => self.cross_gap()?,
            _ => self.take(wanted_bytes, &mut payloads, &mut stamps)?,
        }
        let mut reading = Reading::Waiting;
        if self.bookmark.is_at_bound() {
            self.stop_fetching(false)?;
        } else if stamps.is_empty() {
            if sighting.is_deleted && !self.bookmark.is_deleted {
                self.give_up(sighting)?;
            }
            reading = self.idle_reading(sighting)?;
        }
        if self.bookmark == before {
            return Ok(reading);
        }
        let stamps = Stamps { id: self.id.clone(), name: self.name.clone(), stamps, end: self.bookmark };
        Ok(Reading::Chunk(self.fetcher.decoder.chunk(payloads, stamps)))
    }
}

fn tombstone_reason(key: Option<&[u8]>) -> String {
    let key = String::from_utf8_lossy(key.unwrap_or_default());
    format!("the message is a tombstone: it has no value, and its key is `{key}`")
}

impl Partition for KafkaPartition {
    fn name(&self) -> String {
        self.name.to_string()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        self.next_reading(wanted_bytes).map_err(|fault| {
            self.fetcher
                .consumer
                .context()
                .explain(fault)
                .into_error(&format!("read Kafka topic {}", self.id))
        })
    }

    fn first_bookmark(&self) -> Option<Vec<u8>> {
        Some(self.first.encode())
    }

    fn unread_rows(&self) -> Option<u64> {
        let end = if self.bookmark.is_deleted { 0 } else { self.bookmark.bound.or(self.sighting().end)? };
        Some((end - self.bookmark.next).max(0) as u64)
    }
}
