//! Sends spooled records exactly once, though librdkafka cannot resume a transaction.
//!
//! Each transaction also commits a marker: the count of the sink's records so far, as the offset of a
//! consumer group named after the transactional id. After any doubt, a new producer settles what the old
//! one left open, and the marker then says where to go on.

use std::time::Duration;

use plimsoll_engine::{Control, Result};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::producer::Producer as _;

use super::client::{self, Consumer, REQUEST_LIMIT};
use super::expired_marker::Doubt;
use super::positions::{list_of, offsets_in};
use super::producer::{Destination, Producer};
use super::topics::PartitionId;
use crate::delivery::{Batch, Fault, Retries, Spool, Transactional, while_opening};

/// A larger batch goes in several transactions, so that each ends well within the broker's timeout.
const MAX_TRANSACTION_BYTES: usize = 8 << 20;
const MAX_TRANSACTION_ROUNDS: usize = 64;
const COMMIT_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Transactions {
    destination: Destination,
    id: String,
    spool: Spool,
    control: Control,
    marker_reader: Consumer,
    producer: Producer,
    /// The count of records that Kafka has, unless the producer is new.
    committed: Option<u64>,
    /// Kafka may have records beyond the spool's note: an earlier run may have sent them, or a commit went
    /// unanswered.
    is_in_doubt: bool,
}

impl Transactions {
    pub fn open(destination: &Destination, id: &str, spool: Spool, control: &Control) -> Result<Self> {
        let mut producer = Producer::new(destination, Some(id), control)?;
        while_opening(&destination.action(), || producer.find_topic())?;
        // Only a reader of committed data waits for a marker that is still being written.
        let fixed =
            [("group.id", id), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];
        let marker_reader =
            client::create(&destination.properties, &destination.properties.config(&[], &fixed))?;
        Ok(Self {
            destination: destination.clone(),
            id: id.into(),
            spool,
            control: control.clone(),
            marker_reader,
            producer,
            committed: None,
            is_in_doubt: true,
        })
    }

    /// Tries through any outage, each time with a new producer.
    fn persist<T>(&mut self, attempt: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<T> {
        let (subject, action) = (self.destination.subject(), self.destination.action());
        Retries { subject, action, control: self.control.clone(), limit: None }.persist(|is_retry| {
            if is_retry {
                self.renew_producer()?;
            }
            attempt(self).map_err(|fault| self.producer.explain(fault))
        })
    }

    fn renew_producer(&mut self) -> Result<()> {
        let mut producer = Producer::new(&self.destination, Some(&self.id), &self.control)?;
        producer.batch_bytes = self.producer.batch_bytes;
        (self.producer, self.committed) = (producer, None);
        Ok(())
    }

    fn marker_partition(&self) -> PartitionId {
        PartitionId { topic: self.destination.topic.clone(), number: 0 }
    }

    /// The count of records that Kafka has.
    fn settle(&mut self, batch: &Batch) -> Result<u64, Fault> {
        while self.marker_reader.poll(Duration::ZERO).is_some() {}
        if let Some(committed) = self.committed {
            return Ok(committed);
        }
        self.producer.find_topic()?;
        self.producer.client.init_transactions(COMMIT_LIMIT)?;
        let partition = [self.marker_partition()];
        let found = self
            .marker_reader
            .committed_offsets(list_of([(&partition[0], Offset::Invalid)])?, REQUEST_LIMIT)?;
        let marker = offsets_in(&found, &partition)?[0];
        // Earlier batches were committed before this one was checkpointed.
        let known = self.spool.noted().max(batch.first);
        let committed = match marker {
            Some(marker) => known.max(marker as u64),
            None if self.is_in_doubt && known < batch.end => {
                let Self { destination, id, spool, control, .. } = &*self;
                Doubt { destination, group: id, spool, control, batch, known }.resolve()?
            }
            None => known,
        };
        self.spool.note(committed)?;
        self.is_in_doubt = false;
        // With a marker there before any record, a crash in the next transaction leaves no doubt.
        if marker.is_none() {
            self.producer.client.begin_transaction()?;
            self.mark(committed)?;
            self.producer.client.commit_transaction(COMMIT_LIMIT)?;
        }
        Ok(*self.committed.insert(committed))
    }

    fn send_in_batches_that_fit(&mut self, batch: &Batch) -> Result<(), Fault> {
        loop {
            let batch_bytes = self.producer.batch_bytes;
            match self.send_rest(batch) {
                // A mere abort would leave a gap in the producer's sequence numbers, which the broker refuses.
                Err(Fault::Passing(_)) if self.producer.batch_bytes < batch_bytes => self.renew_producer()?,
                Err(Fault::Lasting(why)) => {
                    // An open transaction would hold up the topic's readers until its timeout.
                    _ = self.producer.client.abort_transaction(REQUEST_LIMIT);
                    return Err(Fault::Lasting(why));
                }
                outcome => return outcome,
            }
        }
    }

    fn send_rest(&mut self, batch: &Batch) -> Result<(), Fault> {
        let mut next = self.settle(batch)?;
        let mut records = self.spool.read(batch, next)?;
        while next < batch.end {
            self.producer.client.begin_transaction()?;
            let (mut bytes, last_round) = (0, self.producer.rounds + MAX_TRANSACTION_ROUNDS);
            while next < batch.end && bytes < MAX_TRANSACTION_BYTES && self.producer.rounds < last_round {
                let record = records.next_record()?;
                self.producer.send(next, record)?;
                bytes += record.size_bytes();
                next += 1;
            }
            self.producer.flush()?;
            self.mark(next)?;
            self.is_in_doubt = true;
            self.producer.client.commit_transaction(COMMIT_LIMIT)?;
            // The caller notes the batch's end.
            if next < batch.end {
                self.spool.note(next)?;
            }
            (self.committed, self.is_in_doubt) = (Some(next), false);
        }
        Ok(())
    }

    fn mark(&self, count: u64) -> Result<(), Fault> {
        let marker = list_of([(&self.marker_partition(), Offset::Offset(count as i64))])?;
        let group = self.marker_reader.group_metadata().ok_or(KafkaError::Canceled)?;
        Ok(self.producer.client.send_offsets_to_transaction(&marker, &group, COMMIT_LIMIT)?)
    }
}

impl Transactional for Transactions {
    fn committed(&mut self, batch: &Batch) -> Result<u64> {
        self.persist(|this| this.settle(batch))
    }

    fn send(&mut self, batch: &Batch) -> Result<()> {
        self.persist(|this| this.send_in_batches_that_fit(batch))
    }
}
