//! What is known of a chunk's messages beside their payloads, as metadata columns, places and bookmarks.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use plimsoll_engine::source::Place;
use rdkafka::Timestamp;

use super::positions::Bookmark;
use super::topics::PartitionId;
use crate::messages::Envelopes;

pub(super) const APPEND_TIME: &str = "append-time";
const UTC: &str = "+00:00";

pub(super) fn metadata() -> Vec<(&'static str, DataType)> {
    vec![
        ("topic", DataType::Utf8),
        ("partition", DataType::Int32),
        ("offset", DataType::Int64),
        ("timestamp", DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into()))),
        ("timestamp-type", DataType::Utf8),
    ]
}

pub(super) struct Stamp {
    pub offset: i64,
    pub time: Timestamp,
}

pub(super) struct Stamps {
    pub id: Arc<PartitionId>,
    pub name: Arc<str>,
    pub stamps: Vec<Stamp>,
    pub end: Bookmark,
}

impl Envelopes for Stamps {
    fn metadata(&self, key: &str) -> ArrayRef {
        let (stamps, times) = (self.stamps.iter(), self.stamps.iter().map(|stamp| stamp.time));
        match key {
            "topic" => Arc::new(StringArray::from_iter_values(stamps.map(|_| &self.id.topic))),
            "partition" => Arc::new(Int32Array::from_value(self.id.number, stamps.len())),
            "offset" => Arc::new(Int64Array::from_iter_values(stamps.map(|stamp| stamp.offset))),
            "timestamp" => Arc::new(
                times.map(Timestamp::to_millis).collect::<TimestampMillisecondArray>().with_timezone(UTC),
            ),
            "timestamp-type" => Arc::new(StringArray::from_iter_values(times.map(|time| match time {
                Timestamp::NotAvailable => "NoTimestampType",
                Timestamp::CreateTime(_) => "CreateTime",
                Timestamp::LogAppendTime(_) => "LogAppendTime",
            }))),
            _ => {
                let appended = |time| if let Timestamp::LogAppendTime(ms) = time { Some(ms) } else { None };
                Arc::new(times.map(appended).collect::<TimestampMillisecondArray>())
            }
        }
    }

    fn place(&self, message: usize) -> Place {
        Place { input: self.name.clone(), unit: "offset", number: self.stamps[message].offset as u64 }
    }

    fn bookmark(&self, message: usize) -> Vec<u8> {
        self.stamps
            .get(message)
            .map_or(self.end, |stamp| Bookmark { next: stamp.offset, ..self.end })
            .encode()
    }
}
