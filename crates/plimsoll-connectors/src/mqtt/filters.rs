//! Tells a table's messages from the others that its session brings.
//!
//! A broker may send a message once for each subscription that matches it. A session also keeps the
//! subscriptions of an earlier job with the same 'client-id', and the protocol has no way to list them.

use std::collections::HashSet;

use bytes::Bytes;
use plimsoll_engine::keys::hash;

use super::packets::Delivery;

const MAX_IDENTIFIER: u64 = 268_435_455;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    Copy,
    /// Its topic is not the table's.
    Foreign,
}

#[derive(Default)]
pub(super) struct Filters {
    pub filters: Vec<String>,
    identifiers: Vec<usize>,
    /// Another job may have used the session.
    is_shared: bool,
    /// The hashes of the retained messages that the latest subscribing has brought.
    retained: HashSet<u64>,
    /// The topic and payload of the latest message, and the subscriptions that it has come by.
    latest: (String, Bytes, Vec<Option<usize>>),
}

/// It depends on the filter alone, so it means the same to every job that uses the session.
pub(super) fn identifier(filter: &str) -> usize {
    (hash(filter.as_bytes()) % MAX_IDENTIFIER + 1) as usize
}

/// rumqttc's matches no topic that starts with `$`, and panics on one that starts outside ASCII.
fn matches(filter: &str, topic: &str) -> bool {
    let shared = filter.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1));
    let filter = shared.or(filter.strip_prefix("$queue/")).unwrap_or(filter);
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

impl Filters {
    pub fn new(filters: &[String], is_shared: bool) -> Self {
        let identifiers = filters.iter().map(|filter| identifier(filter)).collect();
        Self { filters: filters.to_vec(), identifiers, is_shared, ..Self::default() }
    }

    pub fn expect_retained(&mut self) {
        self.retained.clear();
    }

    pub fn judge(&mut self, message: &Delivery) -> Verdict {
        let Delivery { topic, payload, subscription, .. } = message;
        let is_wanted = !self.is_shared
            || subscription.is_some_and(|identifier| self.identifiers.contains(&identifier))
            || self.filters.iter().any(|filter| matches(filter, topic));
        if !is_wanted {
            return Verdict::Foreign;
        }
        if message.is_retained {
            let is_new = self.filters.len() == 1
                || self.retained.insert(hash(&[topic.as_bytes(), b"\0", payload].concat()));
            return if is_new { Verdict::New } else { Verdict::Copy };
        }
        // Copies come on end, each by another subscription. A message that is published twice comes by
        // the same one twice.
        let (last_topic, last_payload, subscriptions) = &mut self.latest;
        let is_copy = !subscriptions.contains(subscription) && last_topic == topic && last_payload == payload;
        if !is_copy {
            last_topic.clone_from(topic);
            last_payload.clone_from(payload);
            subscriptions.clear();
        }
        subscriptions.push(*subscription);
        if is_copy { Verdict::Copy } else { Verdict::New }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_as_the_protocol_says() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/+", "a/", true),
            ("a/+", "a", false),
            ("a/+", "a/b/c", false),
            ("+/+", "/b", true),
            ("é/+", "é/b", true),
            ("#", "$SYS/load", false),
            ("$SYS/#", "$SYS/load", true),
            ("$share/group/a/+", "a/b", true),
            ("a", "A", false),
        ] {
            assert_eq!(matches(filter, topic), expected, "{filter} {topic}");
        }
    }
}
