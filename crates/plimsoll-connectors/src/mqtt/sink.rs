//! Publishes each row as a message with QoS 1. A checkpoint waits until the broker has acknowledged them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Context, Control, Error, Pending, Refusals, Result};

use super::broker::Broker;
use super::connection::{Break, Terms};
use super::link::{GLANCE, Link, Plan, Role};
use super::packets::{Code, FIRST_FAILURE, Incoming, Outgoing, PACKET_TOO_LARGE, meaning, publish_bytes};
use crate::format::without_line_ending;

const MAX_IN_FLIGHT: usize = 64;
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long a job that has been told to stop waits for a broker that acknowledges nothing.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
/// A broker that hangs up on the same rows this often will never take them.
const MAX_CLOSINGS: u32 = 5;
const PACKET_ID_IN_USE: Code = 0x91;
const QUOTA_EXCEEDED: Code = 0x97;
const PAYLOAD_FORMAT_INVALID: Code = 0x99;

pub(super) struct MqttSink {
    pub broker: Broker,
    pub topic: String,
}

impl Sink for MqttSink {
    fn describe(&self) -> String {
        format!("the MQTT topic {} at {}", self.topic, self.broker.url)
    }

    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        let plan = Plan {
            broker: self.broker.clone(),
            client_id: self.broker.id_of_client(context.run_id, &format!("sink {}", context.identity.index)),
            keeps_session: false,
            control: context.control.clone(),
            is_known: saved.is_some(),
            discards_session: false,
        };
        let outbox = Outbox {
            topic: self.topic.clone(),
            description: self.describe(),
            refusals: context.refusals.clone(),
            ..Outbox::default()
        };
        Ok(Box::new(Publisher { link: Link::open(plan, outbox)?, control: context.control.clone() }))
    }
}

struct Row {
    id: u16,
    payload: Bytes,
    packet_bytes: usize,
    /// Absent until the broker has taken the row, or it is known why it will not.
    outcome: Option<Result<(), String>>,
}

#[derive(Default)]
struct Outbox {
    topic: String,
    description: String,
    refusals: Refusals,
    /// From the oldest row that has no outcome.
    queue: VecDeque<Row>,
    queued_bytes: usize,
    /// How many at the front of `queue` have had their turn on this connection.
    sent: usize,
    /// How many rows have left `queue`.
    settled: u64,
    max_in_flight: usize,
    max_packet_bytes: usize,
    /// The size of a packet for which the broker hung up, though it had stated no such limit.
    too_large_bytes: Option<usize>,
    /// How often the broker has hung up on rows since it last answered one.
    closings: u32,
}

impl Outbox {
    fn push(&mut self, payload: Bytes) {
        let id = ((self.settled + self.queue.len() as u64) % u64::from(u16::MAX)) as u16 + 1;
        let packet_bytes = publish_bytes(&self.topic, &payload);
        self.queued_bytes += size_of::<Row>() + packet_bytes;
        self.queue.push_back(Row { id, payload, packet_bytes, outcome: None });
    }

    /// A row is rejected only as it leaves, since until then it may be sent again.
    fn settle(&mut self) {
        while self.sent > 0
            && let Some(row) = self.queue.pop_front_if(|row| row.outcome.is_some())
        {
            self.queued_bytes -= size_of::<Row>() + row.packet_bytes;
            (self.sent, self.settled) = (self.sent - 1, self.settled + 1);
            if let Some(Err(why)) = row.outcome {
                let reason =
                    format!("{} refuses a row of {} bytes: {why}", self.description, row.payload.len());
                self.refusals.add(row.payload.to_vec(), reason);
            }
        }
    }

    fn largest_in_flight(&self) -> Option<&Row> {
        let in_flight = self.queue.iter().take(self.sent).filter(|row| row.outcome.is_none());
        in_flight.max_by_key(|row| row.packet_bytes)
    }
}

impl Role for Outbox {
    fn connected(&mut self, terms: &Terms) -> Result<(), Break> {
        if !terms.takes_qos_1 {
            return Err(Break::Refused("takes only QoS 0, with which rows could be lost".into()));
        }
        (self.sent, self.max_in_flight) = (0, terms.max_in_flight.min(MAX_IN_FLIGHT));
        self.max_packet_bytes = terms.max_packet_bytes;
        Ok(())
    }

    fn hear(&mut self, packet: Incoming) -> Result<(), Break> {
        match packet {
            Incoming::PubAck { id, code } => {
                self.closings = 0;
                let refusal = || format!("refused a row for `{}`: {}", self.topic, meaning(code));
                let outcome = match code {
                    ..FIRST_FAILURE => Ok(()),
                    PACKET_TOO_LARGE | PAYLOAD_FORMAT_INVALID => Err(meaning(code)),
                    PACKET_ID_IN_USE | QUOTA_EXCEEDED => return Err(Break::Lost(refusal())),
                    _ => return Err(Break::Refused(refusal())),
                };
                if let Some(row) = self.queue.iter_mut().take(self.sent).find(|row| row.id == id) {
                    row.outcome = Some(outcome);
                }
                self.settle();
            }
            // Whichever row it meant, the largest is too large.
            Incoming::Disconnect(PACKET_TOO_LARGE) => {
                self.closings = 0;
                self.too_large_bytes =
                    self.largest_in_flight().map(|row| row.packet_bytes).or(self.too_large_bytes);
            }
            _ => {}
        }
        Ok(())
    }

    fn say(&mut self) -> Vec<Outgoing> {
        let mut packets = Vec::new();
        while self.sent < self.max_in_flight
            && let Some(row) = self.queue.get_mut(self.sent)
        {
            self.sent += 1;
            row.outcome = if row.packet_bytes > self.max_packet_bytes {
                Some(Err(format!("too large for its packets of {} bytes", self.max_packet_bytes)))
            } else if self.too_large_bytes.is_some_and(|bytes| row.packet_bytes >= bytes) {
                Some(Err(meaning(PACKET_TOO_LARGE)))
            } else {
                let (topic, payload) = (self.topic.clone(), row.payload.clone());
                packets.push(Outgoing::Publish { id: row.id, topic, payload });
                None
            };
            self.settle();
        }
        packets
    }

    /// Hanging up is the only way in which MQTT 3.1.1 can refuse a message.
    fn closed(&mut self) -> Result<(), Break> {
        let Some(len) = self.largest_in_flight().map(|row| row.payload.len()) else { return Ok(()) };
        self.closings += 1;
        if self.closings < MAX_CLOSINGS {
            return Ok(());
        }
        Err(Break::Refused(format!(
            "has hung up {MAX_CLOSINGS} times on the same rows for `{}`, of which the largest has {len} bytes; \
             check its limit on the size of packets, and its access rules",
            self.topic
        )))
    }
}

struct Publisher {
    link: Link<Outbox>,
    control: Control,
}

impl Publisher {
    fn wait_until(&self, holds: impl Fn(&Outbox) -> bool) -> Result<()> {
        let shared = &self.link.shared;
        let mut state = shared.state.lock();
        let (mut settled, mut patient_since) = (state.role.settled, Instant::now());
        while !holds(&state.role) {
            state.check()?;
            if state.role.settled > settled || !self.control.is_leaving() {
                (settled, patient_since) = (state.role.settled, Instant::now());
            }
            if self.control.is_over() || patient_since.elapsed() > STOP_PATIENCE {
                let (description, rows) = (&state.role.description, state.role.queue.len());
                return Err(Error::Connector(format!(
                    "stopped with at least {rows} rows for {description} that the broker has not acknowledged"
                )));
            }
            shared.changed.wait_for(&mut state, GLANCE);
        }
        state.check()
    }
}

impl Writer for Publisher {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.wait_until(|outbox| outbox.queued_bytes < MAX_QUEUED_BYTES)?;
        let shared = &self.link.shared;
        let outbox = &mut shared.state.lock().role;
        for row in batch.column(0).as_binary::<i32>().iter().flatten() {
            outbox.push(Bytes::copy_from_slice(without_line_ending(row)));
        }
        shared.attention.notify_one();
        Ok(())
    }

    /// The barrier waits here, so that the rejects among the rows before it are in its checkpoint.
    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        self.wait_until(|outbox| outbox.queue.is_empty()).map(|()| Vec::new())
    }
}
