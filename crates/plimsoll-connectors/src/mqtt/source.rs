//! A subscription as a source with one partition.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::{ArrayRef, StringArray, TimestampMillisecondArray};
use plimsoll_engine::keys::hash;
use plimsoll_engine::source::{
    Bookmarks, Nature, OpenSource, Partition, Place, Reading, Source, SourceContext,
};
use plimsoll_engine::{IoContext, Result};
use rumqttc::QoS;
use serde::{Deserialize, Serialize};

use super::broker::Broker;
use super::filters::Filters;
use super::inbox::{self, Inbox};
use super::journal::{self, Appender, Cursor};
use super::link::{Link, Plan, Shared};
use super::{ARRIVAL_TIME, TOPIC, UTC};
use crate::messages::{Envelopes, MessageDecoder, Payloads};

const MAX_QUEUE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bookmark {
    /// The number of the next message.
    next: u64,
    /// A hash of the address, client id and QoS that have been subscribed with.
    session: u64,
}

impl Bookmark {
    fn find(bookmarks: &Bookmarks, name: &str) -> Result<Option<Self>> {
        Ok(bookmarks.get(name).map(|bytes| postcard::from_bytes(bytes)).transpose()?)
    }

    fn encode(self) -> Vec<u8> {
        postcard::to_stdvec(&self).unwrap_or_default()
    }
}

pub(super) struct MqttSource {
    pub broker: Broker,
    pub topics: Vec<String>,
    pub qos: QoS,
    pub max_backlog_bytes: usize,
    pub decoder: Arc<MessageDecoder>,
}

impl Source for MqttSource {
    fn buffer_bytes(&self) -> usize {
        MAX_QUEUE_BYTES
    }

    /// The address is left out, since the journal holds all that a checkpoint refers to.
    fn describe(&self) -> String {
        format!("the MQTT topic {}", self.topics.join(";"))
    }

    fn nature(&self) -> Nature {
        Nature::Live
    }

    fn is_used_up_by_reading(&self) -> bool {
        true
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        let SourceContext { control, bookmarks, state_folder: folder, run_id } = context;
        let (url, name) = (&self.broker.url, self.topics.join(";"));
        let client_id = self.broker.id_of_client(run_id, "source");
        let session = hash(format!("{url} {} {client_id}", self.qos as u8).as_bytes());
        let saved = Bookmark::find(&bookmarks, &name)?;
        let bookmark = Bookmark { next: saved.map_or(0, |saved| saved.next), session };
        let is_known = saved.is_some_and(|saved| saved.session == session);

        let appender = folder.as_deref().map(Appender::open).transpose()?;
        let safe_end = appender.as_ref().map_or(0, |appender| appender.end);
        let cursor =
            folder.as_deref().map(|folder| Cursor::open(folder, bookmark.next, safe_end)).transpose()?;
        let inbox = Inbox {
            url: url.clone(),
            filters: Filters::new(&self.topics, self.broker.client_id.is_some()),
            qos: self.qos,
            is_subscribed: is_known,
            safe_end,
            backlog_bytes: cursor.as_ref().map_or(Ok(0), Cursor::backlog_bytes)?,
            max_backlog_bytes: self.max_backlog_bytes.min(if folder.is_some() {
                usize::MAX
            } else {
                MAX_QUEUE_BYTES
            }),
            is_closing: false,
            queue: Default::default(),
            wire: Default::default(),
        };
        let discards_session = folder.is_none() && self.broker.client_id.is_none();
        let plan = Plan {
            broker: self.broker.clone(),
            client_id,
            keeps_session: true,
            control: control.clone(),
            is_known,
            discards_session,
        };
        let link = Link::open(plan, inbox)?;
        if !is_known {
            tracing::info!("subscribed to {name} at {url}");
        }
        let shared = link.shared.clone();
        let storer = std::thread::Builder::new()
            .name("plimsoll-journal".into())
            .spawn(move || inbox::store(&shared, appender, &control))
            .doing("start a thread for", url)?;
        let (shared, decoder) = (link.shared.clone(), self.decoder.clone());
        Ok(Box::new(Subscription {
            partition: Some(Messages { name: name.clone(), shared, cursor, bookmark, decoder }),
            name,
            folder,
            checkpointed: bookmark.next,
            storer: Some(storer),
            link,
        }))
    }
}

struct Subscription {
    name: String,
    partition: Option<Messages>,
    folder: Option<PathBuf>,
    /// Where the newest checkpoint goes on.
    checkpointed: u64,
    storer: Option<JoinHandle<()>>,
    link: Link<Inbox>,
}

impl OpenSource for Subscription {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(self.partition.take().into_iter().map(|partition| Box::new(partition) as _).collect())
    }

    fn checkpointed(&mut self, bookmarks: &Bookmarks) -> Result<()> {
        let (Some(folder), Some(newest)) = (&self.folder, Bookmark::find(bookmarks, &self.name)?) else {
            return Ok(());
        };
        // If the newest checkpoint turns out damaged, the job goes back to the one before.
        journal::remove_before(folder, std::mem::replace(&mut self.checkpointed, newest.next))
    }
}

impl Drop for Subscription {
    /// Acknowledges what is in the journal, so that an orderly stop repeats nothing.
    fn drop(&mut self) {
        let mut state = self.link.shared.state.lock();
        state.role.is_closing = true;
        if self.folder.is_none() {
            state.role.wire.abandon();
        }
        drop(state);
        self.link.shared.changed.notify_all();
        _ = self.storer.take().map(JoinHandle::join);
    }
}

struct Messages {
    name: String,
    shared: Arc<Shared<Inbox>>,
    /// Absent if the job keeps no state.
    cursor: Option<Cursor>,
    bookmark: Bookmark,
    decoder: Arc<MessageDecoder>,
}

impl Partition for Messages {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        let mut state = self.shared.state.lock();
        state.check()?;
        let safe_end = state.role.safe_end;
        if self.bookmark.next == safe_end {
            // What a resume starts with is only an estimate.
            if std::mem::take(&mut state.role.backlog_bytes) > 0 {
                self.shared.changed.notify_all();
            }
            return Ok(match state.role.wire.is_empty() {
                true if state.role.is_closing => Reading::End,
                true if state.is_up() => Reading::Silent,
                _ => Reading::Waiting,
            });
        }
        drop(state);

        let mut headers = Headers { first: self.bookmark, topics: Vec::new(), arrivals_ms: Vec::new() };
        let (mut payloads, mut size_bytes) = (Payloads::default(), 0);
        while self.bookmark.next < safe_end && size_bytes < wanted_bytes.max(1) {
            let message = match &mut self.cursor {
                Some(cursor) => Some(cursor.read()?),
                None => self.shared.state.lock().role.queue.pop_front(),
            };
            let Some(message) = message else { break };
            payloads.push(&message.payload);
            size_bytes += message.size_bytes();
            headers.topics.push(message.topic);
            headers.arrivals_ms.push(message.arrival_ms);
            self.bookmark.next += 1;
        }
        let inbox = &mut self.shared.state.lock().role;
        inbox.backlog_bytes = inbox.backlog_bytes.saturating_sub(size_bytes);
        self.shared.changed.notify_all();
        Ok(Reading::Chunk(self.decoder.chunk(payloads, headers)))
    }

    fn first_bookmark(&self) -> Option<Vec<u8>> {
        Some(self.bookmark.encode())
    }

    fn close(&mut self) -> bool {
        self.shared.state.lock().role.is_closing = true;
        self.shared.changed.notify_all();
        true
    }
}

struct Headers {
    first: Bookmark,
    topics: Vec<String>,
    arrivals_ms: Vec<i64>,
}

impl Envelopes for Headers {
    fn metadata(&self, key: &str) -> ArrayRef {
        match key {
            TOPIC => Arc::new(StringArray::from_iter_values(&self.topics)),
            _ => Arc::new(
                TimestampMillisecondArray::from(self.arrivals_ms.clone())
                    .with_timezone_opt((key == ARRIVAL_TIME).then_some(UTC)),
            ),
        }
    }

    fn place(&self, message: usize) -> Place {
        let number = self.first.next + message as u64 + 1;
        Place { input: self.topics[message].as_str().into(), unit: "message", number }
    }

    fn bookmark(&self, message: usize) -> Vec<u8> {
        Bookmark { next: self.first.next + message as u64, ..self.first }.encode()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_bookmark_is_read() {
        let kept = b"\xac\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        let bookmarks = Bookmarks::from([("a/#".to_owned(), kept.to_vec())]);
        let Bookmark { next, session } = Bookmark::find(&bookmarks, "a/#").unwrap().unwrap();
        assert_eq!((next, session), (300, u64::MAX));
    }
}
