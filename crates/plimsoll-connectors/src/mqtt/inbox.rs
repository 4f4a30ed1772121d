//! Subscribes, and takes each message from the socket to a safe place before acknowledging it.
//!
//! The safe place is the journal, or a queue in memory for a job without state. When that is full,
//! acknowledgements are withheld, which stops the broker while the connection stays alive.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_engine::Control;
use rumqttc::QoS;

use super::connection::{Break, Terms};
use super::filters::{Filters, Verdict, identifier};
use super::gaps::Gaps;
use super::journal::{Appender, Message};
use super::link::{Role, Shared};
use super::packets::{Code, Delivery, FIRST_FAILURE, Incoming, Outgoing};
use crate::text::printable;

/// Neither QoS 0 nor every broker waits for acknowledgements. Past this, the socket is left unread.
const MAX_RECEIVED_BYTES: usize = 8 << 20;

pub(super) struct Inbox {
    pub url: String,
    pub filters: Filters,
    pub qos: QoS,
    /// The session has been subscribed, now or by an earlier process.
    pub is_subscribed: bool,
    /// No further message is taken from the broker.
    pub is_closing: bool,
    /// The number of the first message that is not safe yet.
    pub safe_end: u64,
    /// The size of the safe messages that have not been read.
    pub backlog_bytes: usize,
    pub max_backlog_bytes: usize,
    /// The safe messages, if there is no journal.
    pub queue: VecDeque<Message>,
    pub wire: Wire,
}

/// What is on its way between the socket and the safe place.
#[derive(Default)]
pub(super) struct Wire {
    /// Counts connections. A packet id means nothing on a later one.
    connection: u64,
    received: Vec<Message>,
    received_bytes: usize,
    /// The acknowledgements that are owed for `received`.
    owed: Vec<Outgoing>,
    to_say: Vec<Outgoing>,
    /// The filters of each subscribing that has had no answer, by its packet id.
    unanswered: BTreeMap<u16, Vec<String>>,
    is_storing: bool,
    /// A message has been left to the broker, and acknowledgements must keep their order.
    is_shut: bool,
    last_arrival_ms: i64,
    gaps: Gaps,
    has_warned_of_qos: bool,
    has_warned_of_topic: bool,
}

impl Wire {
    pub fn is_empty(&self) -> bool {
        self.received.is_empty() && !self.is_storing
    }

    /// Leaves what has not been acknowledged to the broker.
    pub fn abandon(&mut self) {
        (self.received, self.owed) = Default::default();
        self.is_shut = true;
    }

    /// The acknowledgement of a message that is passed over waits only for those before it.
    fn release_idle_acknowledgements(&mut self) {
        if self.is_empty() {
            self.to_say.append(&mut self.owed);
        }
    }
}

impl Inbox {
    fn subscribe(&mut self, terms: &Terms) {
        let (filters, wants_retained) = (&self.filters.filters, !self.is_subscribed);
        // A packet has one identifier for all its filters. A session that was made without them gets them.
        let requests: Vec<_> = match terms.has_subscription_identifiers {
            true => filters.iter().map(|filter| (vec![filter.clone()], Some(identifier(filter)))).collect(),
            false if wants_retained => vec![(filters.clone(), None)],
            false => Vec::new(),
        };
        for (id, (filters, subscription)) in (1..=u16::MAX).zip(requests) {
            self.wire.unanswered.insert(id, filters.clone());
            self.wire.to_say.push(Outgoing::Subscribe {
                id,
                filters,
                qos: self.qos,
                subscription,
                wants_retained,
            });
        }
        if wants_retained {
            self.filters.expect_retained();
        }
    }

    fn subscribed(&mut self, id: u16, codes: Vec<Code>) -> Result<(), Break> {
        for (filter, code) in self.wire.unanswered.remove(&id).into_iter().flatten().zip(codes) {
            if code >= FIRST_FAILURE {
                return Err(Break::Refused(format!("refused the subscription to `{filter}`")));
            }
            if code < self.qos as u8 {
                self.wire.has_warned_of_qos = true;
                tracing::warn!("{} grants only QoS 0 for `{filter}`, so it may lose messages", self.url);
            }
        }
        self.is_subscribed |= self.wire.unanswered.is_empty();
        Ok(())
    }

    fn warn_of_losses(&mut self, message: &Delivery, verdict: &Verdict) {
        let (url, wire, topic) = (&self.url, &mut self.wire, || printable(&message.topic));
        if message.qos > 0
            && let Some(gap) = wire.gaps.before(message.id)
        {
            tracing::warn!(
                "{url} has passed over {gap} packet ids. Mosquitto does so when it drops that many messages \
                 from a full queue: raise its max_queued_messages"
            );
        }
        if *verdict == Verdict::Foreign {
            if !std::mem::replace(&mut wire.has_warned_of_topic, true) {
                tracing::warn!(
                    "the session of this 'client-id' at {url} still has an earlier subscription, which brings \
                     `{}`. Such messages are not read, but take room in the broker's queue",
                    topic()
                );
            }
        } else if message.qos < self.qos as u8 && !std::mem::replace(&mut wire.has_warned_of_qos, true) {
            tracing::warn!(
                "`{}` is published with QoS 0, so {url} may drop its messages while this job is away or behind",
                topic()
            );
        }
    }

    fn take(&mut self, message: Delivery) -> Result<(), Break> {
        if message.qos > QoS::AtLeastOnce as u8 {
            let topic = printable(&message.topic);
            let why = format!("sent `{topic}` with QoS 2; the 'client-id' has another program's session");
            return Err(Break::Refused(why));
        }
        let verdict = self.filters.judge(&message);
        self.warn_of_losses(&message, &verdict);
        let wire = &mut self.wire;
        wire.is_shut |= self.is_closing && verdict == Verdict::New;
        if wire.is_shut {
            return Ok(());
        }
        wire.owed.extend((message.qos > 0).then_some(Outgoing::PubAck { id: message.id }));
        if verdict == Verdict::New {
            wire.last_arrival_ms = wire.last_arrival_ms.max(chrono::Utc::now().timestamp_millis());
            let (arrival_ms, payload) = (wire.last_arrival_ms, message.payload.to_vec());
            let message = Message { arrival_ms, topic: message.topic, payload };
            wire.received_bytes += message.size_bytes();
            wire.received.push(message);
        }
        wire.release_idle_acknowledgements();
        Ok(())
    }
}

impl Role for Inbox {
    fn connected(&mut self, terms: &Terms) -> Result<(), Break> {
        let wire = &mut self.wire;
        wire.connection += 1;
        (wire.owed, wire.to_say, wire.unanswered, wire.gaps) = Default::default();
        if self.is_subscribed && !terms.has_session {
            tracing::warn!("{} has lost the session, and with it any messages that it was holding", self.url);
        }
        self.is_subscribed &= terms.has_session;
        self.subscribe(terms);
        Ok(())
    }

    fn hear(&mut self, packet: Incoming) -> Result<(), Break> {
        match packet {
            Incoming::SubAck { id, codes } => self.subscribed(id, codes),
            Incoming::Publish(message) => self.take(message),
            _ => Ok(()),
        }
    }

    fn say(&mut self) -> Vec<Outgoing> {
        std::mem::take(&mut self.wire.to_say)
    }

    /// A session's backlog may fill the inbox before the answer to the subscription can be heard.
    fn is_ready(&self) -> bool {
        self.is_subscribed || !self.has_room()
    }

    fn has_room(&self) -> bool {
        self.wire.received_bytes < MAX_RECEIVED_BYTES
    }
}

/// Makes messages safe, as many at a time as have come, until the inbox closes.
pub(super) fn store(shared: &Shared<Inbox>, mut journal: Option<Appender>, control: &Control) {
    loop {
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| {
            let inbox = &state.role;
            !inbox.is_closing && (inbox.wire.is_empty() || inbox.backlog_bytes >= inbox.max_backlog_bytes)
        });
        let wire = &mut state.role.wire;
        if wire.is_empty() {
            return;
        }
        let (messages, owed) = (std::mem::take(&mut wire.received), std::mem::take(&mut wire.owed));
        let (size_bytes, connection) = (std::mem::take(&mut wire.received_bytes), wire.connection);
        wire.is_storing = true;
        drop(state);

        let stored = journal.as_mut().map_or(Ok(()), |journal| journal.append(&messages));
        let mut state = shared.state.lock();
        if let Err(cause) = stored {
            state.failure = Some(cause.to_string());
            return;
        }
        let inbox = &mut state.role;
        inbox.safe_end += messages.len() as u64;
        inbox.backlog_bytes += size_bytes;
        inbox.wire.is_storing = false;
        if journal.is_none() {
            inbox.queue.extend(messages);
        }
        if inbox.wire.connection == connection {
            inbox.wire.to_say.extend(owed);
        }
        inbox.wire.release_idle_acknowledgements();
        drop(state);
        shared.attention.notify_one();
        control.wake();
    }
}
