//! What the watcher has last learnt of a source's brokers and partitions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::native::TopicId;
use super::topics::PartitionId;

/// A broker that has not answered for this long may be lost, though no connection has broken.
pub(super) const TRUST_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct News {
    /// When the leader of every partition last answered, and the count of disturbances before that.
    pub answered: Option<(Instant, u64)>,
    pub partitions: BTreeMap<PartitionId, Sighting>,
}

impl News {
    pub fn is_reachable(&self, disturbances: u64) -> bool {
        self.answered.is_some_and(|(at, before)| before == disturbances && at.elapsed() < TRUST_LIMIT)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    /// When `topic_id` and `is_deleted` were last known to hold.
    pub checked_at: Option<Instant>,
    pub topic_id: Option<TopicId>,
    pub is_deleted: bool,
    /// A partition that was deleted while nobody watched has none.
    pub end: Option<i64>,
    /// How far the client has handed out the partition. It counts transaction markers, which we never see.
    pub position: Option<i64>,
}

impl Sighting {
    pub fn is_fresh(&self) -> bool {
        self.checked_at.is_some_and(|at| at.elapsed() < TRUST_LIMIT)
    }
}
