//! Files that continue one another, as rotated files do.
//!
//! Under a policy that learns, a file is not begun until it is needed. Its head is looked at, and no row is
//! taken. When the file before it ends, it takes over that file's policy, so the folder reads as one long
//! file. If the watermark reaches its earliest row first, the two overlap in time, and it gets a policy of
//! its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use plimsoll_time::{NO_WATERMARK, PolicySpec};

use super::{Step, TableOrder};
use crate::intake::feeds::Delivery;
use crate::intake::head::{HEAD_RECORDS, Head};
use crate::intake::partition::{Activity, PartitionOrder};
use crate::intake::prepare::Prepared;
use crate::intake::tick::Tick;

/// The next file may begin this many of the table's lags before the end of the last.
const OVERLAP_LAGS: i64 = 2;
/// Among fewer files than this, one that ends long before the next begins is taken for a slow partition.
const FILES_IN_A_SERIES: usize = 4;

/// The files that have no policy yet, by their indexes.
#[derive(Default)]
pub(super) struct Succession {
    unseen: BTreeSet<usize>,
    by_earliest: BTreeSet<(i64, usize)>,
    by_order: BTreeSet<(i64, usize)>,
    /// A file that has been read to its end, whose policy the next may take over.
    vacant: Option<usize>,
    /// The longest lag in any head.
    lag_ms: i64,
}

impl Succession {
    /// How far the watermark may go before one of these files must be begun.
    #[inline]
    pub fn earliest_ms(&self) -> Option<i64> {
        if self.unseen.is_empty() { self.by_earliest.first().map(|&(ms, _)| ms) } else { Some(NO_WATERMARK) }
    }
}

impl TableOrder {
    /// A fixed delay has nothing to hand on, and is each file's own, as on Flink.
    pub(super) fn hands_on_policies(&self) -> bool {
        self.table.source.rotates()
            && self.spec().is_some_and(|spec| !matches!(spec, PolicySpec::Fixed { .. }))
    }

    pub(super) fn look_at(&mut self, index: usize) {
        self.partitions[index].activity = Activity::Unseen;
        self.succession.unseen.insert(index);
    }

    /// Keeps the head of a file that was begun without a look, if `chunk` is near its start.
    pub(super) fn note_head(&mut self, index: usize, chunk: &Prepared) {
        let partition = &mut self.partitions[index];
        let is_young = |partition: &PartitionOrder| {
            partition.policy.as_ref().is_some_and(|policy| policy.report().rows <= HEAD_RECORDS as u64)
        };
        if partition.head.is_none() && self.table.source.rotates() && is_young(partition) {
            partition.head = Head::of([chunk]);
            self.succession.lag_ms = self.succession.lag_ms.max(partition.head.map_or(0, |head| head.lag_ms));
        }
    }

    /// Looks at new files, and begins one whose turn has come. It gives nothing if there is no such work.
    #[inline]
    pub(super) fn admit_files(&mut self, tick: &mut Tick) -> Option<Step> {
        let earliest_ms = self.succession.earliest_ms()?;
        if !self.succession.unseen.is_empty() {
            return Some(self.read_heads(tick));
        }
        if self.turns.peek().is_some_and(|&Reverse((lowest_ms, ..))| lowest_ms <= earliest_ms) {
            self.succession.vacant = None;
            return None;
        }
        if !self.hand_on() {
            let &(_, index) = self.succession.by_earliest.first()?;
            self.begin_afresh(index);
        }
        Some(Step::Took)
    }

    fn read_heads(&mut self, tick: &mut Tick) -> Step {
        while let Some(&index) = self.succession.unseen.first() {
            let partition = &mut self.partitions[index];
            let records: usize = partition.queued_chunks().map(Prepared::len).sum();
            let is_all = partition.drained_at_feeds.is_some()
                || matches!(partition.queue.back(), Some(Delivery::Idle | Delivery::End));
            if records < HEAD_RECORDS && !is_all {
                let chunks = partition.queued_chunks().count();
                tick.used.extend((partition.released_chunks..chunks).map(|_| partition.feed));
                partition.released_chunks = chunks;
                return Step::Blocked;
            }
            self.succession.unseen.pop_first();
            partition.head = Head::of(partition.queued_chunks());
            match partition.head {
                Some(head) => {
                    partition.activity = Activity::Unstarted;
                    self.succession.by_earliest.insert((head.earliest_ms, index));
                    self.succession.by_order.insert((head.order_ms, index));
                    self.succession.lag_ms = self.succession.lag_ms.max(head.lag_ms);
                }
                None if partition.queued_chunks().next().is_some() => self.begin_afresh(index),
                None => self.activate(index),
            }
        }
        Step::Took
    }

    fn begin(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        if let Some(head) = partition.head {
            self.succession.by_earliest.remove(&(head.earliest_ms, index));
            self.succession.by_order.remove(&(head.order_ms, index));
        }
        partition.policy.iter_mut().for_each(|policy| policy.raise_to(self.totals.watermark_ms));
        self.activate(index);
    }

    fn begin_afresh(&mut self, index: usize) {
        self.partitions[index].policy = self.spec().map(PolicySpec::build);
        self.begin(index);
    }

    /// The partition has ended or is idle. If no other would be read before the next file, that file continues it.
    pub(super) fn vacate(&mut self, index: usize) {
        if self.partitions[index].policy.is_none() || !self.hands_on_policies() {
            return;
        }
        let lowest_ms = self.turns.peek().map(|&Reverse((lowest_ms, ..))| lowest_ms);
        let is_next = |earliest_ms: i64| lowest_ms.is_none_or(|lowest_ms| earliest_ms < lowest_ms);
        self.succession.vacant =
            self.succession.earliest_ms().map_or(lowest_ms.is_none(), is_next).then_some(index);
        if self.succession.unseen.is_empty() {
            self.hand_on();
        }
    }

    fn hand_on(&mut self) -> bool {
        let Some(&(_, next)) = self.succession.by_order.first() else { return false };
        let Some(last) = self.succession.vacant.take().map(|index| &mut self.partitions[index]) else {
            return false;
        };
        let is_over = matches!(last.activity, Activity::Idle | Activity::Finished);
        let Some(policy) = last.policy.take_if(|_| is_over) else { return false };
        let first = last.continues.take().unwrap_or_else(|| last.name.clone());
        (self.partitions[next].policy, self.partitions[next].continues) = (Some(policy), Some(first));
        self.begin(next);
        true
    }

    /// Whether a followed file that has been read to its end need not be waited for.
    pub(super) fn is_continued(&self, index: usize) -> bool {
        let last = &self.partitions[index];
        let Some(known_feeds) = last.drained_at_feeds else { return false };
        // It is empty, or the watermark went on without it before a resume.
        if !last.has_given && last.watermark_ms() < self.totals.watermark_ms {
            return true;
        }
        let (Some(policy), Some(own)) = (&last.policy, last.head) else { return false };
        let (start_ms, end_ms, lag_ms) =
            (own.earliest_ms, policy.newest_trusted_ms(), self.succession.lag_ms);
        let follows = |Head { earliest_ms, .. }: Head| {
            let is_near = earliest_ms.saturating_sub(end_ms) <= end_ms.saturating_sub(start_ms);
            earliest_ms + OVERLAP_LAGS * lag_ms >= end_ms
                && (lag_ms > 0 || earliest_ms > start_ms)
                && (is_near || self.partitions.len() >= FILES_IN_A_SERIES)
        };
        let newer = self.partitions.iter().rev().take_while(|other| other.feed >= last.grew_at_feeds);
        let mut others = newer.filter(|other| other.feed < known_feeds && other.feed != last.feed);
        others.any(|other| other.activity != Activity::Finished && other.head.is_some_and(follows))
    }
}
