//! Where reading starts and ends: the options, and the offsets that they come to.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::client::{Consumer, REQUEST_LIMIT};
use super::native::{TopicId, describe_topics};
use super::topics::{PartitionId, Topics};
use crate::delivery::Fault;
use crate::options::{OptionError, Options};

/// What is left to read of a partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub next: i64,
    /// The first offset that is not to be read.
    pub bound: Option<i64>,
    /// The topic that the offsets belong to. This and the next are stored in a trailer, which may be absent.
    #[serde(skip)]
    pub topic_id: Option<TopicId>,
    /// The job has seen that the partition is gone, and owes nothing of it.
    #[serde(skip)]
    pub is_deleted: bool,
}

impl Bookmark {
    pub fn encode(self) -> Vec<u8> {
        postcard::to_stdvec(&(self, self.topic_id, self.is_deleted)).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let (mut bookmark, trailer) = postcard::take_from_bytes::<Self>(bytes)?;
        if !trailer.is_empty() {
            (bookmark.topic_id, bookmark.is_deleted) = postcard::from_bytes(trailer)?;
        }
        Ok(bookmark)
    }

    pub fn is_at_bound(self) -> bool {
        self.bound.is_some_and(|bound| self.next >= bound)
    }
}

pub(super) type Plan = BTreeMap<PartitionId, Bookmark>;

/// A partition that has none was made after the job's first start, so all that it ever held is owed.
pub(super) fn with_saved_place(id: PartitionId, saved: &Plan) -> (PartitionId, Bookmark) {
    let bookmark = saved.get(&id).copied().unwrap_or_default();
    (id, bookmark)
}

#[derive(Debug, Clone)]
pub(super) enum Position {
    Earliest,
    Latest,
    /// What stands in for a partition that the group has no offset for, if anything does.
    Group(Option<Box<Position>>),
    TimestampMs(i64),
    /// By partition, and what stands in for the others.
    Specific(BTreeMap<i32, i64>, Box<Position>),
}

#[derive(Debug, Clone)]
pub(super) struct Extent {
    pub start: Position,
    pub bound: Option<Position>,
}

impl Extent {
    pub fn from_options(options: &Options, topics: &Topics) -> Result<Self, OptionError> {
        let resets = [("earliest", Some(true)), ("latest", Some(false)), ("none", None)];
        let reset = options.choice("properties.auto.offset.reset", &resets)?.flatten();
        let reset = reset.map(|is_earliest| if is_earliest { Position::Earliest } else { Position::Latest });
        let position = |end: &str, mode: &str, unlisted: Position, uncommitted: Option<Position>| {
            Ok::<_, OptionError>(match mode {
                "earliest-offset" => Position::Earliest,
                "latest-offset" => Position::Latest,
                "group-offsets" => {
                    options.required("properties.group.id")?;
                    Position::Group(uncommitted.map(Box::new))
                }
                "timestamp" => {
                    let key = format!("scan.{end}.timestamp-millis");
                    options.required(&key)?;
                    Position::TimestampMs(options.parsed(&key, parse_natural)?.unwrap_or_default())
                }
                _ => {
                    let key = format!("scan.{end}.specific-offsets");
                    options.required(&key)?;
                    topics
                        .only()
                        .ok_or_else(|| OptionError::new(&key, "offsets can be given for one topic only"))?;
                    Position::Specific(
                        options.parsed(&key, parse_offsets)?.unwrap_or_default(),
                        unlisted.into(),
                    )
                }
            })
        };
        let mode = |key: &str, own: &'static str| {
            let modes = [own, "latest-offset", "group-offsets", "timestamp", "specific-offsets"];
            options.choice(key, &modes.map(|mode| (mode, mode)))
        };
        let has_group = options.text("properties.group.id").is_some();
        let start = mode("scan.startup.mode", "earliest-offset")?;
        let start = start.unwrap_or(if has_group { "group-offsets" } else { "earliest-offset" });
        let bound = mode("scan.bounded.mode", "unbounded")?.filter(|&mode| mode != "unbounded");
        Ok(Self {
            start: position("startup", start, Position::Earliest, reset)?,
            bound: bound.map(|mode| position("bounded", mode, Position::Latest, None)).transpose()?,
        })
    }

    pub fn plan(&self, consumer: &Consumer, partitions: &[PartitionId]) -> Result<Plan, Fault> {
        if partitions.is_empty() {
            return Err(Fault::Passing("there is no such topic".into()));
        }
        // The ids come first, so that offsets of a deleted topic never go with the id of its successor.
        let topics = describe_topics(consumer.client(), partitions)?;
        let starts = self.start.offsets(consumer, partitions)?;
        let bounds = self.bound.as_ref().map(|bound| bound.offsets(consumer, partitions)).transpose()?;
        let entry = |(index, id): (usize, &PartitionId)| {
            let (next, bound) = (starts[index], bounds.as_ref().map(|all| all[index]));
            let topic_id = topics.get(&id.topic).and_then(|topic| topic.id);
            (id.clone(), Bookmark { next, bound, topic_id, is_deleted: false })
        };
        Ok(partitions.iter().enumerate().map(entry).collect())
    }
}

impl Position {
    /// One for each of `partitions`.
    pub fn offsets(&self, consumer: &Consumer, partitions: &[PartitionId]) -> Result<Vec<i64>, Fault> {
        let asking = |offset: Offset| list_of(partitions.iter().map(|id| (id, offset)));
        let at_time =
            |time: Offset| offsets_in(&consumer.offsets_for_times(asking(time)?, REQUEST_LIMIT)?, partitions);
        // The stand-ins are asked for first, so that a row written meanwhile is not passed over.
        let stand_ins = match self {
            Self::TimestampMs(_) => Some(Self::Latest.offsets(consumer, partitions)?),
            Self::Group(Some(other)) | Self::Specific(_, other) => Some(other.offsets(consumer, partitions)?),
            _ => None,
        };
        let found = match self {
            Self::Earliest => at_time(Offset::Beginning)?,
            Self::Latest => at_time(Offset::End)?,
            Self::TimestampMs(time_ms) => at_time(Offset::Offset(*time_ms))?,
            Self::Group(_) => {
                offsets_in(&consumer.committed_offsets(asking(Offset::Invalid)?, REQUEST_LIMIT)?, partitions)?
            }
            Self::Specific(given, _) => {
                check_specific(given, partitions, &Self::Latest.offsets(consumer, partitions)?)?;
                partitions.iter().map(|id| given.get(&id.number).copied()).collect()
            }
        };
        let offset = |(index, id): (usize, &PartitionId)| {
            found[index].or(stand_ins.as_ref().map(|all| all[index])).ok_or_else(|| match self {
                Self::Group(_) => Fault::Lasting(format!(
                    "the group has no offset for {id}; set 'scan.startup.mode', \
                     or 'properties.auto.offset.reset' to 'earliest' or 'latest'"
                )),
                _ => Fault::Passing(format!("the broker gave no offset for {id}")),
            })
        };
        partitions.iter().enumerate().map(offset).collect()
    }
}

/// These words are stored, and must stay the same.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {}", self.start)?;
        self.bound.iter().try_for_each(|bound| write!(f, " to {bound}"))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest-offset"),
            Self::Latest => f.write_str("latest-offset"),
            Self::Group(None) => f.write_str("group-offsets"),
            Self::Group(Some(other)) => write!(f, "group-offsets or else {other}"),
            Self::TimestampMs(time_ms) => write!(f, "timestamp {time_ms}"),
            Self::Specific(given, other) => {
                let pairs: Vec<_> = given
                    .iter()
                    .map(|(number, offset)| format!("partition:{number},offset:{offset}"))
                    .collect();
                write!(f, "{} or else {other}", pairs.join(";"))
            }
        }
    }
}

fn check_specific(given: &BTreeMap<i32, i64>, partitions: &[PartitionId], ends: &[i64]) -> Result<(), Fault> {
    for (&number, &offset) in given {
        match partitions.iter().zip(ends).find(|(id, _)| id.number == number) {
            None => return Err(Fault::Lasting(format!("it has no partition {number}"))),
            Some((id, &end)) if offset > end => {
                return Err(Fault::Lasting(format!("{id} ends at offset {end}, before the given {offset}")));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

pub(super) fn list_of<'a>(
    entries: impl IntoIterator<Item = (&'a PartitionId, Offset)>,
) -> Result<TopicPartitionList, Fault> {
    let mut list = TopicPartitionList::new();
    for (id, offset) in entries {
        list.add_partition(&id.topic, id.number).set_offset(offset)?;
    }
    Ok(list)
}

/// The offset that `list` has for each of `partitions`, if it has one.
pub(super) fn offsets_in(
    list: &TopicPartitionList,
    partitions: &[PartitionId],
) -> Result<Vec<Option<i64>>, Fault> {
    let (entries, mut offsets) = (list.elements(), BTreeMap::new());
    for entry in &entries {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert((entry.topic(), entry.partition()), offset);
        }
    }
    Ok(partitions.iter().map(|id| offsets.get(&(id.topic.as_str(), id.number)).copied()).collect())
}

/// How far the client has handed out each of `partitions`. No broker is asked.
pub(super) fn handed_out(consumer: &Consumer, partitions: &[PartitionId]) -> Vec<Option<i64>> {
    let positions = consumer.position().ok().and_then(|list| offsets_in(&list, partitions).ok());
    positions.unwrap_or_else(|| vec![None; partitions.len()])
}

fn parse_natural(text: &str) -> Result<i64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| number >= 0)
        .ok_or_else(|| format!("`{text}` is not a whole number"))
}

fn parse_offsets(text: &str) -> Result<BTreeMap<i32, i64>, String> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(',')?;
        let partition = partition.trim().strip_prefix("partition:")?.trim().parse().ok()?;
        Some((partition, parse_natural(offset.trim().strip_prefix("offset:")?).ok()?))
    };
    let pairs = text.split(';').map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| format!("`{text}` is not like partition:0,offset:42;partition:1,offset:300"))
}
