//! The calls of librdkafka that the `rdkafka` crate does not wrap.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::num::NonZeroU128;
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{Listener, REQUEST_LIMIT};
use super::topics::PartitionId;
use crate::delivery::Fault;

/// A topic that is made again under an old name gets a new id. Brokers before Kafka 2.8 give none.
pub(super) type TopicId = NonZeroU128;

pub(super) struct Description {
    pub id: Option<TopicId>,
    pub partitions: i32,
}

/// A pointer that librdkafka has handed over, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else frees the pointer, and the function is the one for its type.
            unsafe { self.1(self.0) }
        }
    }
}

/// The topics of `partitions`, by name, but for those that do not exist or that the user may not see.
pub(super) fn describe_topics(
    client: &Client<Listener>,
    partitions: &[PartitionId],
) -> Result<BTreeMap<String, Description>, Fault> {
    let mut names: Vec<_> = partitions.iter().filter_map(|id| CString::new(id.topic.as_str()).ok()).collect();
    names.sort();
    names.dedup();
    let mut found = BTreeMap::new();
    if names.is_empty() {
        return Ok(found);
    }
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, limit_ms) = (client.native_ptr(), REQUEST_LIMIT.as_millis() as i32);
    let failure = |code: Code| Fault::from(KafkaError::MetadataFetch(code));
    // SAFETY: the client is borrowed throughout, and the request copies its arguments. All that is read from
    // the answer belongs to `event`, which is checked to be a result and outlives the reading.
    unsafe {
        let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
        let options =
            rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, rd_kafka_AdminOptions_destroy);
        rd_kafka_AdminOptions_set_request_timeout(options.0, limit_ms, ptr::null_mut(), 0);
        rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        let event = Owned(rd_kafka_queue_poll(queue.0, 2 * limit_ms), rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(failure(Code::OperationTimedOut));
        }
        let (code, result) =
            (rd_kafka_event_error(event.0).into(), rd_kafka_event_DescribeTopics_result(event.0));
        if code != Code::NoError || result.is_null() {
            return Err(failure(code));
        }
        let mut count = 0;
        let topics = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count != names.len() {
            return Err(failure(Code::BadMessage));
        }
        for &topic in slice::from_raw_parts(topics, count) {
            // An absent error has the code of none.
            match rd_kafka_error_code(rd_kafka_TopicDescription_error(topic)).into() {
                Code::NoError => {}
                Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed => continue,
                code => return Err(failure(code)),
            }
            let (uuid, mut partitions) = (rd_kafka_TopicDescription_topic_id(topic), 0);
            let (high, low) =
                (rd_kafka_Uuid_most_significant_bits(uuid), rd_kafka_Uuid_least_significant_bits(uuid));
            let id = TopicId::new(u128::from(high as u64) << 64 | u128::from(low as u64));
            rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            let name = CStr::from_ptr(rd_kafka_TopicDescription_name(topic)).to_string_lossy();
            found.insert(name.into_owned(), Description { id, partitions: partitions as i32 });
        }
    }
    Ok(found)
}

/// Where the partition ended at the last fetch, if there was one. No broker is asked.
pub(super) fn last_fetched_end(client: &Client<Listener>, id: &PartitionId) -> Option<i64> {
    let (topic, mut low, mut high) = (CString::new(id.topic.as_str()).ok()?, -1, -1);
    // SAFETY: the client is borrowed, and the call keeps none of the pointers.
    unsafe {
        rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), id.number, &mut low, &mut high)
    };
    (high >= 0).then_some(high)
}

/// Sends what lingers, and returns whether all was confirmed within `limit`. The crate's `flush` asks for this
/// only for an instant, which the broker's thread may miss.
pub(super) fn flush(client: &Client<Listener>, limit: Duration) -> bool {
    // SAFETY: the client is borrowed.
    Code::from(unsafe { rd_kafka_flush(client.native_ptr(), limit.as_millis() as i32) }) == Code::NoError
}

/// Where the Java client would put a key.
pub(super) fn partition_of(key: &[u8], partitions: usize) -> usize {
    let (count, none) = (partitions.max(1) as i32, ptr::null_mut());
    // SAFETY: this partitioner reads only the key and the count.
    unsafe {
        rd_kafka_msg_partitioner_murmur2(ptr::null(), key.as_ptr().cast(), key.len(), count, none, none)
            as usize
    }
}
