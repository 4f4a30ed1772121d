//! One partition, as the sequencer knows it: its watermark policy, and how far its rows have been taken.

use std::collections::VecDeque;

use plimsoll_time::{NO_WATERMARK, Policy, PolicySpec};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::feeds::Delivery;
use super::head::Head;
use super::prepare::{EVENT_TIME_RANGE_MS, Prepared};
use crate::error::Result;
use crate::status::PartitionStatus;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SavedPartition {
    pub bookmark: Option<ByteBuf>,
    pub policy: Option<ByteBuf>,
    pub finished: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    /// A file that has no policy yet, and whose head is being read.
    Unseen,
    /// A file that has no policy yet, and whose turn has not come.
    Unstarted,
    Active,
    /// It holds nothing back until it gives more.
    Idle,
    Finished,
}

/// A chunk that is being taken from.
pub(super) struct Cursor {
    pub chunk: Box<Prepared>,
    pub row: usize,
    pub rejects_passed: usize,
    /// The tick that last drew on the chunk, and what it knows the chunk as.
    pub in_tick: Option<(u64, usize)>,
}

pub(super) struct PartitionOrder {
    pub name: String,
    pub feed: usize,
    /// Its place among the table's partitions, by name.
    pub rank: usize,
    pub last_turn: i64,
    pub policy: Option<Box<dyn Policy>>,
    pub activity: Activity,
    /// It went idle and has given nothing since. Unlike `activity`, a stop leaves this as it was.
    pub is_silent: bool,
    pub queue: VecDeque<Delivery>,
    /// The chunks in the queue that the feed was told are used, so that it would read the rest of the head.
    pub released_chunks: usize,
    pub head: Option<Head>,
    /// The first of the files whose policy it took over.
    pub continues: Option<String>,
    /// If it has been read to its end, how many feeds there were then.
    pub drained_at_feeds: Option<usize>,
    /// It has grown while this many feeds were known, so none of those continues it.
    pub grew_at_feeds: usize,
    pub has_given: bool,
    pub cursor: Option<Cursor>,
    pub bookmark: Option<Vec<u8>>,
}

impl PartitionOrder {
    /// `first_bookmark` counts only if none was saved. It has a policy only if one was saved.
    pub fn new(
        name: String,
        feed: usize,
        spec: Option<&PolicySpec>,
        saved: SavedPartition,
        first_bookmark: Option<Vec<u8>>,
    ) -> Result<Self> {
        let policy = spec.zip(saved.policy).map(|(spec, bytes)| spec.restore(&bytes));
        Ok(Self {
            name,
            feed,
            rank: 0,
            last_turn: 0,
            policy: policy.transpose()?,
            activity: if saved.finished { Activity::Finished } else { Activity::Active },
            is_silent: false,
            queue: VecDeque::new(),
            released_chunks: 0,
            head: None,
            continues: None,
            drained_at_feeds: None,
            grew_at_feeds: 0,
            has_given: false,
            cursor: None,
            bookmark: saved.bookmark.map(ByteBuf::into_vec).or(first_bookmark),
        })
    }

    pub fn save(&self) -> SavedPartition {
        SavedPartition {
            bookmark: self.bookmark().map(ByteBuf::from),
            policy: self.policy.as_ref().map(|policy| policy.snapshot().into()),
            finished: self.activity == Activity::Finished,
        }
    }

    pub fn status(&self) -> PartitionStatus {
        PartitionStatus {
            name: self.name.clone(),
            idle: self.policy.is_some() && self.is_silent && self.activity != Activity::Finished,
            watermark_ms: Some(self.watermark_ms()).filter(|ms| EVENT_TIME_RANGE_MS.contains(ms)),
            continues: self.continues.clone(),
            is_queued: self.activity == Activity::Unstarted,
            report: self.policy.as_ref().map(|policy| policy.report()).unwrap_or_default(),
            unread_rows: None,
        }
    }

    pub fn queued_chunks(&self) -> impl Iterator<Item = &Prepared> {
        self.queue
            .iter()
            .filter_map(|delivery| if let Delivery::Chunk(chunk) = delivery { Some(&**chunk) } else { None })
    }

    /// Live partitions with no watermark take turns by chunk instead, so that none starves.
    pub fn watermark_ms(&self) -> i64 {
        self.policy.as_ref().map_or(NO_WATERMARK + self.last_turn, |policy| policy.watermark_ms())
    }

    pub fn bookmark(&self) -> Option<Vec<u8>> {
        let in_chunk = self.cursor.as_ref().map(|at| at.chunk.records.bookmark(at.row + at.rejects_passed));
        in_chunk.or_else(|| self.bookmark.clone())
    }
}
