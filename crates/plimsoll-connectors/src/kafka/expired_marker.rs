//! Finds out whether a topic has the last checkpoint's records, once Kafka has forgotten the marker.
//!
//! Only proof counts: the topic is whole and lacks them, or the user has looked and says how many it has.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io};

use plimsoll_engine::{Control, IoContext};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::client::{self, Consumer};
use super::positions::{Position, list_of};
use super::producer::Destination;
use crate::delivery::{Batch, Fault, Record, Spool};

/// The file in which the user gives the count.
const ARRIVED: &str = "arrived";
const FETCH_LIMIT: Duration = Duration::from_secs(10);

/// The records of `batch` from number `known` on may have been committed.
pub(super) struct Doubt<'a> {
    pub destination: &'a Destination,
    pub group: &'a str,
    pub spool: &'a Spool,
    pub control: &'a Control,
    pub batch: &'a Batch,
    pub known: u64,
}

impl Doubt<'_> {
    /// The count of the sink's records that the topic has.
    pub fn resolve(&self) -> Result<u64, Fault> {
        let (path, rows) = (self.spool.folder.join(ARRIVED), self.batch.end - self.known);
        match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            text => {
                let count =
                    text.doing("read", &path)?.trim().parse().ok().filter(|&count: &u64| count <= rows);
                let refusal =
                    || Fault::Lasting(format!("{} must hold a count from 0 to {rows}", path.display()));
                let count = count.ok_or_else(refusal)?;
                // It must not answer a later doubt.
                fs::remove_file(&path).doing("remove", &path)?;
                return Ok(self.known + count);
            }
        }
        self.spool.verify(self.batch)?;
        let mut records = self.spool.read(self.batch, self.known)?;
        let first = records.next_record()?;
        if self.topic_never_had(first)? {
            return Ok(self.known);
        }
        let start: String =
            String::from_utf8_lossy(first.value.or(first.key).unwrap_or_default()).chars().take(80).collect();
        Err(Fault::Lasting(format!(
            "the marker has expired (the offset of the group {}), so it is unknown whether the topic has the last \
             {rows} rows, of which the first starts `{start}`. Look at the topic, and write how many of them it has \
             to the file {}: 0 sends them all again, and {rows} sends none",
            self.group,
            path.display()
        )))
    }

    fn reader(&self, isolation_level: &str) -> Result<Consumer, Fault> {
        let fixed = [
            ("group.id", self.group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", isolation_level),
        ];
        let properties = &self.destination.properties;
        Ok(client::create(properties, &properties.config(&[("fetch.queue.backoff.ms", "2")], &fixed))?)
    }

    /// Records are committed in order, so a topic that never had the first has none of the rest.
    fn topic_never_had(&self, record: Record) -> Result<bool, Fault> {
        let reader = self.reader("read_committed")?;
        let partitions = self.destination.topics().partitions(reader.client())?;
        let ends = Position::Latest.offsets(&self.reader("read_uncommitted")?, &partitions)?;
        // Another writer's open transaction hides all that follows it.
        let is_hidden =
            Position::Latest.offsets(&reader, &partitions)?.iter().zip(&ends).any(|(seen, end)| seen < end);
        let is_trimmed = Position::Earliest.offsets(&reader, &partitions)?.iter().any(|&start| start > 0);
        if is_hidden || is_trimmed {
            return Ok(false);
        }
        reader.assign(&list_of(partitions.iter().map(|id| (id, Offset::Offset(0))))?)?;
        let mut unread: BTreeSet<_> = partitions.iter().map(|id| id.number).collect();
        while !unread.is_empty() {
            let polled = reader.poll(FETCH_LIMIT).filter(|_| !self.control.is_leaving());
            match polled.ok_or_else(|| Fault::Passing("the topic could not be read to its end".into()))? {
                // Compaction may have removed a record that has a key, so only an empty topic never had it.
                Ok(message) if record.key.is_some() || message.payload() == record.value => return Ok(false),
                Ok(message) if ends.get(message.partition() as usize) > Some(&message.offset()) => {}
                Ok(message) => _ = unread.remove(&message.partition()),
                Err(KafkaError::PartitionEOF(partition)) => _ = unread.remove(&partition),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }
}
