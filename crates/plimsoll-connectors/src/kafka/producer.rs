//! Sends records to one topic, and waits out a broker that does not take them.
//!
//! librdkafka sends no batch while another of its partition is in flight, yet wakes its thread without pause
//! for one that has lingered. So records go in rounds: they linger until the round is flushed, a round makes
//! one batch for each partition, and the next round starts once it is confirmed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use plimsoll_engine::{Control, Result};
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::client::{self, Listener, REQUEST_LIMIT};
use super::native;
use super::properties::Properties;
use super::topics::Topics;
use crate::delivery::{Fault, Record};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const MAX_ROUND_BYTES: usize = 8 << 20;
/// What the client keeps beside each record of a round.
const HELD_OVERHEAD_BYTES: usize = 200;
/// Just under a topic's default `max.message.bytes`.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;
/// The most that the protocol adds to a record, and to the batch of a request.
const RECORD_OVERHEAD_BYTES: usize = 36;
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// `murmur2_random` puts a key where the Java client would. The topic's limit on a row is the one that counts.
const DEFAULTS: [(&str, &str); 2] = [("partitioner", "murmur2_random"), ("message.max.bytes", "16777216")];
const FIXED: [(&str, &str); 4] = [
    ("enable.idempotence", "true"),
    ("delivery.report.only.error", "true"),
    ("batch.num.messages", "1000000"),
    ("batch.size", "1000000000"),
];

#[derive(Clone, Copy)]
pub(super) enum Partitioner {
    ByKey,
    Fixed,
    RoundRobin,
}

#[derive(Clone)]
pub(super) struct Destination {
    pub properties: Properties,
    pub topic: String,
    pub partitioner: Partitioner,
}

impl Destination {
    pub fn subject(&self) -> String {
        format!("output to Kafka topic {} at {}", self.topic, self.properties.servers())
    }

    pub fn action(&self) -> String {
        format!("write to Kafka topic {} at {}", self.topic, self.properties.servers())
    }

    pub fn topics(&self) -> Topics {
        Topics::Named(vec![self.topic.clone()])
    }

    fn batch_bytes(&self) -> usize {
        let wanted = self.properties.number("batch.size").unwrap_or(DEFAULT_BATCH_BYTES);
        let request = self.properties.number("message.max.bytes").unwrap_or(usize::MAX);
        wanted.min(request.saturating_sub(REQUEST_OVERHEAD_BYTES))
    }
}

pub(super) struct Producer {
    pub client: BaseProducer<Listener>,
    /// The limit on a batch of several records. It shrinks whenever the broker finds one too large.
    pub batch_bytes: usize,
    /// How many have been flushed.
    pub rounds: usize,
    destination: Destination,
    control: Control,
    is_transactional: bool,
    /// The bytes in the present round, by partition.
    batches: Vec<usize>,
    round_bytes: usize,
}

impl Producer {
    pub fn new(destination: &Destination, transactional_id: Option<&str>, control: &Control) -> Result<Self> {
        let mode = match transactional_id {
            // The linger must be shorter than the transaction's timeout, which is at least a second.
            Some(id) => [("transactional.id", id), ("linger.ms", "900")],
            // A record is tried for as long as it takes.
            None => [("message.timeout.ms", "0"), ("linger.ms", "900000")],
        };
        let config = destination.properties.config(&DEFAULTS, &[FIXED.as_slice(), &mode].concat());
        Ok(Self {
            client: client::create(&destination.properties, &config)?,
            batch_bytes: destination.batch_bytes(),
            rounds: 0,
            destination: destination.clone(),
            control: control.clone(),
            is_transactional: transactional_id.is_some(),
            batches: vec![0],
            round_bytes: 0,
        })
    }

    pub fn find_topic(&mut self) -> Result<(), Fault> {
        let found = self.destination.topics().partitions(self.client.client());
        self.batches = vec![0; found.map_err(|fault| self.explain(fault))?.len().max(1)];
        Ok(())
    }

    pub fn explain(&self, fault: Fault) -> Fault {
        self.client.poll(Duration::from_millis(5));
        self.client.context().explain(fault)
    }

    /// Adds the record to the round, which is flushed first if it is full. `number` counts the sink's records.
    pub fn send(&mut self, number: u64, record: Record) -> Result<(), Fault> {
        let partition = match self.destination.partitioner {
            Partitioner::ByKey => None,
            Partitioner::Fixed => Some(0),
            Partitioner::RoundRobin => Some((number % self.batches.len() as u64) as i32),
        };
        self.send_to(partition, record)
    }

    /// Without a partition, the client picks one by the key.
    fn send_to(&mut self, partition: Option<i32>, record: Record) -> Result<(), Fault> {
        let batch = match partition {
            Some(partition) => partition as usize % self.batches.len(),
            None => native::partition_of(record.key.unwrap_or_default(), self.batches.len()),
        };
        let bytes = record.size_bytes() + RECORD_OVERHEAD_BYTES;
        if self.batches[batch] + bytes > self.batch_bytes || self.round_bytes + bytes > MAX_ROUND_BYTES {
            self.flush()?;
        }
        loop {
            let mut message = BaseRecord::<[u8], [u8]>::to(&self.destination.topic);
            (message.key, message.payload, message.partition) = (record.key, record.value, partition);
            let Err((error, _)) = self.client.send(message) else { break };
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if self.round_bytes > 0 => self.flush()?,
                Some(Code::QueueFull) => {
                    return Err(too_large(record, "'properties.queue.buffering.max.kbytes'"));
                }
                Some(Code::MessageSizeTooLarge) => {
                    return Err(too_large(record, "'properties.max.request.size'"));
                }
                _ => return Err(error.into()),
            }
        }
        self.batches[batch] += bytes;
        self.round_bytes += bytes + HELD_OVERHEAD_BYTES;
        Ok(())
    }

    /// Ends the round, and returns once the broker has it. A batch that proves too large is sent again in
    /// smaller ones, unless it has spoilt a transaction.
    pub fn flush(&mut self) -> Result<(), Fault> {
        while std::mem::take(&mut self.round_bytes) > 0 {
            self.batches.fill(0);
            self.rounds += 1;
            self.wait_for_reports()?;
            let undelivered = std::mem::take(&mut *self.client.context().undelivered.lock());
            self.shrink_batches(&undelivered)?;
            for (error, message) in &undelivered {
                if !is_too_large(error) {
                    return Err(error.clone().into());
                } else if self.is_transactional {
                    return Err(Fault::Passing("a batch was too large".into()));
                }
                self.send_to(Some(message.partition()), record_of(message))?;
            }
        }
        Ok(())
    }

    /// Kafka's limit is on a batch, so only a batch of one proves a row to be too large.
    fn shrink_batches(&mut self, undelivered: &[(KafkaError, OwnedMessage)]) -> Result<(), Fault> {
        let mut refused = BTreeMap::<_, Vec<_>>::new();
        for (_, message) in undelivered.iter().filter(|(error, _)| is_too_large(error)) {
            refused.entry(message.partition()).or_default().push(record_of(message));
        }
        let before = self.batch_bytes;
        for batch in refused.values() {
            if let [record] = batch[..] {
                return Err(too_large(record, "the topic's max.message.bytes"));
            }
            let bytes: usize = batch.iter().map(|record| record.size_bytes() + RECORD_OVERHEAD_BYTES).sum();
            self.batch_bytes = self.batch_bytes.min(bytes.min(before) / 2);
        }
        Ok(())
    }

    /// Takes in the reports that have come, and returns how many records still lack one.
    fn unconfirmed(&self) -> i32 {
        let mut count = self.client.in_flight_count();
        loop {
            self.client.poll(Duration::ZERO);
            if std::mem::replace(&mut count, self.client.in_flight_count()) <= count {
                return count;
            }
        }
    }

    fn wait_for_reports(&self) -> Result<(), Fault> {
        let (mut fewest, mut progressed_at, mut is_stuck) = (i32::MAX, Instant::now(), false);
        loop {
            let (is_done, unconfirmed) =
                (native::flush(self.client.client(), FLUSH_INTERVAL), self.unconfirmed());
            if is_done {
                if is_stuck {
                    self.control.set_trouble(&self.destination.subject(), None);
                    self.client.context().forget_complaint();
                }
                return Ok(());
            }
            if unconfirmed < fewest {
                (fewest, progressed_at) = (unconfirmed, Instant::now());
            } else if progressed_at.elapsed() > REQUEST_LIMIT {
                let fault = self.explain(Fault::Passing("the broker has not confirmed the last rows".into()));
                if self.control.is_leaving() {
                    return Err(fault);
                }
                self.control.set_trouble(&self.destination.subject(), Some(fault.into_reason()));
                (progressed_at, is_stuck) = (Instant::now(), true);
            }
        }
    }
}

fn record_of(message: &OwnedMessage) -> Record<'_> {
    Record { key: message.key(), value: message.payload() }
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge))
}

fn too_large(record: Record, limit: &str) -> Fault {
    Fault::Lasting(format!("a row of {} bytes is too large; raise {limit}", record.size_bytes()))
}
