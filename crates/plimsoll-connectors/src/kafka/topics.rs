//! Which topics a table stands for, and their partitions.

use std::fmt;

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::client::{Listener, REQUEST_LIMIT};
use crate::delivery::Fault;
use crate::options::{OptionError, Options};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct PartitionId {
    pub topic: String,
    pub number: i32,
}

impl PartitionId {
    /// Undoes `to_string`.
    pub fn parse(name: &str) -> Option<Self> {
        let (topic, number) = name.rsplit_once(" partition ")?;
        Some(Self { topic: topic.into(), number: number.parse().ok()? })
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.number)
    }
}

#[derive(Clone)]
pub(super) enum Topics {
    /// Sorted, so that their order in the option does not matter to a resume.
    Named(Vec<String>),
    Matching {
        written: String,
        whole_name: Regex,
    },
}

impl Topics {
    pub fn from_options(options: &Options) -> Result<Self, OptionError> {
        let named = options.parsed("topic", |list| {
            let mut names =
                list.split(';').map(|name| checked_name(name.trim())).collect::<Result<Vec<_>, _>>()?;
            names.sort();
            names.dedup();
            Ok(Self::Named(names))
        })?;
        let matching = options.parsed("topic-pattern", |pattern| {
            let whole_name = Regex::new(&format!("^(?:{pattern})$")).map_err(|cause| cause.to_string())?;
            Ok(Self::Matching { written: pattern.into(), whole_name })
        })?;
        match (named, matching) {
            (Some(topics), None) | (None, Some(topics)) => Ok(topics),
            _ => Err(OptionError::new("topic", "the table needs either 'topic' or 'topic-pattern'")),
        }
    }

    pub fn option(&self) -> &'static str {
        if matches!(self, Self::Named(_)) { "topic" } else { "topic-pattern" }
    }

    pub fn only(&self) -> Option<&str> {
        match self {
            Self::Named(names) if names.len() == 1 => Some(&names[0]),
            _ => None,
        }
    }

    /// Sorted. A pattern may match none.
    pub fn partitions(&self, client: &Client<Listener>) -> Result<Vec<PartitionId>, Fault> {
        let requests = match self {
            Self::Named(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            Self::Matching { .. } => vec![None],
        };
        let mut found = Vec::new();
        for request in requests {
            for topic in client.fetch_metadata(request, REQUEST_LIMIT)?.topics() {
                let name = topic.name();
                if matches!(self, Self::Matching { whole_name, .. } if name.starts_with("__") || !whole_name.is_match(name))
                {
                    continue;
                }
                match topic.error().map(Code::from) {
                    // It passes if the topic has only just been made, or the broker has only just started.
                    Some(Code::UnknownTopicOrPartition) => return Err(no_topic(name)),
                    Some(code) => return Err(KafkaError::MetadataFetch(code).into()),
                    None => {}
                }
                let numbers = topic.partitions().iter().map(|partition| partition.id());
                found.extend(numbers.map(|number| PartitionId { topic: name.into(), number }));
            }
        }
        found.sort();
        Ok(found)
    }
}

pub(super) fn no_topic(name: &str) -> Fault {
    Fault::Passing(format!("there is no topic {name}"))
}

fn checked_name(name: &str) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match !name.is_empty() && name.len() < 250 && name.chars().all(is_legal) {
        true => Ok(name.into()),
        false => Err(format!("`{name}` is not a topic's name; names are separated by `;`")),
    }
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => write!(f, "Kafka topic {}", names.join(";")),
            Self::Matching { written, .. } => write!(f, "Kafka topics matching {written}"),
        }
    }
}
