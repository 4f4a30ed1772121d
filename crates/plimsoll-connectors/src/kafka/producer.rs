//! Sends records to one topic, and waits out a broker that does not take them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plimsoll_engine::{Control, Result};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::client::{self, Listener, REQUEST_LIMIT};
use super::properties::Properties;
use super::topics::Topics;
use crate::delivery::{Fault, Record};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// `murmur2_random` puts a key where the Java client would.
const DEFAULTS: [(&str, &str); 4] = [
    ("linger.ms", "1"),
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "16384"),
    ("delivery.report.only.error", "true"),
];
/// librdkafka keeps one batch of a partition in flight, and spins while the next is full or has lingered.
/// A transaction's rows come all at once, so they can linger for longer than a broker takes to answer.
const IN_TRANSACTIONS: [(&str, &str); 1] = [("linger.ms", "10")];
/// With room for less than two batches, the next is never full.
const SHORT_QUEUE: [(&str, &str); 2] =
    [("queue.buffering.max.kbytes", "1750"), ("queue.buffering.max.messages", "19000")];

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

    fn defaults(&self, is_transactional: bool) -> Vec<(&'static str, &'static str)> {
        let mut defaults = DEFAULTS.to_vec();
        if is_transactional {
            defaults.extend(IN_TRANSACTIONS);
            // The queue must have room for the largest row.
            if matches!(self.partitioner, Partitioner::Fixed) && !self.properties.has("message.max.bytes") {
                defaults.extend(SHORT_QUEUE);
            }
        }
        defaults
    }
}

pub(super) struct Producer {
    pub client: BaseProducer<Listener>,
    destination: Destination,
    control: Control,
    partitions: u64,
}

impl Producer {
    /// Without a transaction, a record is tried for as long as it takes.
    pub fn new(destination: &Destination, transactional_id: Option<&str>, control: &Control) -> Result<Self> {
        let mode = transactional_id.map_or(("message.timeout.ms", "0"), |id| ("transactional.id", id));
        let defaults = destination.defaults(transactional_id.is_some());
        let config = destination.properties.config(&defaults, &[("enable.idempotence", "true"), mode]);
        let client = client::create(&destination.properties, &config)?;
        Ok(Self { client, destination: destination.clone(), control: control.clone(), partitions: 1 })
    }

    pub fn find_topic(&mut self) -> Result<(), Fault> {
        let found = Topics::Named(vec![self.destination.topic.clone()]).partitions(self.client.client());
        self.partitions = found.map_err(|fault| self.explain(fault))?.len() as u64;
        Ok(())
    }

    pub fn explain(&self, fault: Fault) -> Fault {
        self.client.poll(5 * POLL_INTERVAL);
        self.client.context().explain(fault)
    }

    /// `number` counts the sink's records.
    pub fn send(&self, number: u64, record: Record) -> Result<(), Fault> {
        loop {
            let mut message = BaseRecord::<[u8], [u8]>::to(&self.destination.topic);
            (message.key, message.payload) = (record.key, record.value);
            message.partition = match self.destination.partitioner {
                Partitioner::ByKey => None,
                Partitioner::Fixed => Some(0),
                Partitioner::RoundRobin => Some((number % self.partitions) as i32),
            };
            match self.client.send(message) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), _)) => {
                    self.wait_for_at_most(self.client.in_flight_count() / 2)?;
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
    }

    /// Takes in the reports of delivery that have come, and returns how many records still lack one.
    pub fn unconfirmed(&self) -> Result<i32, Fault> {
        let mut count = self.client.in_flight_count();
        loop {
            self.client.poll(Duration::ZERO);
            if std::mem::replace(&mut count, self.client.in_flight_count()) <= count {
                break;
            }
        }
        self.client.context().undelivered.lock().clone().map_or(Ok(count), |error| Err(error.into()))
    }

    /// Waits until no more than `records` are unconfirmed.
    pub fn wait_for_at_most(&self, records: i32) -> Result<(), Fault> {
        let (mut fewest, mut progressed_at, mut is_stuck) = (i32::MAX, Instant::now(), false);
        loop {
            let unconfirmed = self.unconfirmed()?;
            if unconfirmed <= records {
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
            sleep(POLL_INTERVAL);
        }
    }
}
