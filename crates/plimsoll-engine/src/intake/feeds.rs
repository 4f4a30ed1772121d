//! Reads partitions ahead of the sequencer, within a budget, and notices when one has gone idle.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use super::prepare::Prepared;
use crate::batch::bytes_of;
use crate::error::Result;
use crate::source::{Chunk, Partition, Reading};
use crate::status::Inflow;

/// What all partitions together read ahead, unless they are so many that each is at the least.
const BUDGET_BYTES: usize = 4 << 20;
/// A partition keeps what it read ahead while it was favoured, so that has a budget too.
const FAVOUR_BUDGET_BYTES: usize = 32 << 20;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MIN_CHUNK_BYTES: usize = 4 << 10;

/// Until a table's rows have been measured.
const FIRST_CHUNK_BYTES: usize = 1 << 10;
/// A trickle of small chunks must not fill a feed, since a full one is not seen to fall silent.
const LEAST_CHUNK_SHARE: f32 = 1.0 / 128.0;
/// A quiet partition is asked again after an eighth of its silence so far, within these bounds.
const POLL_BOUNDS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));
/// Quiet partitions are asked together, and rest at least this long for each, so that thousands stay cheap.
const POLL_SPACING: Duration = Duration::from_micros(100);

/// What the sequencer hears of a partition, in order.
pub(crate) enum Delivery {
    Chunk(Box<Prepared>),
    /// A growing file was read to its end, at a time when there were this many feeds.
    Drained {
        feeds: usize,
    },
    /// It has had nothing to read for the idle time.
    Idle,
    End,
}

struct Feed {
    table: usize,
    /// Absent while a worker is reading it, and once it has ended.
    partition: Option<Box<dyn Partition>>,
    idle_timeout: Duration,
    /// Deliveries in order, with a gap for each chunk that is being decoded.
    arriving: VecDeque<Option<Delivery>>,
    delivered: u64,
    /// For each chunk that has been read and not yet used up, the share of a full chunk that it counts as,
    /// and the bytes that it owes to favour.
    chunks_ahead: VecDeque<(f32, usize)>,
    /// The sum of those shares.
    fullness: f32,
    /// Grows while this partition is the only one being drawn on.
    favoured_bytes: usize,
    /// It is neither due nor resting, and waits for a chunk to be used up.
    is_full: bool,
    quiet_since: Option<Instant>,
    silent_since: Option<Instant>,
    is_idle: bool,
    /// What the last [`Delivery::Drained`] said, if nothing has come since.
    drained_at_feeds: usize,
    has_ended: bool,
    unread_rows: Option<u64>,
}

pub(crate) struct ReadTask {
    feed: usize,
    partition: Box<dyn Partition>,
    wanted_bytes: usize,
    closing: bool,
    wakes: u64,
    feeds: usize,
}

impl ReadTask {
    pub fn read(&mut self) -> Result<Reading> {
        if self.closing && !self.partition.close() {
            return Ok(Reading::End);
        }
        self.partition.read(self.wanted_bytes)
    }
}

/// A chunk, and the gap that its rows will fill.
pub(crate) struct Undecoded {
    pub table: usize,
    pub gap: (usize, u64),
    pub chunk: Box<dyn Chunk>,
}

#[derive(Default)]
pub(crate) struct Feeds {
    feeds: Vec<Feed>,
    open: usize,
    due: VecDeque<usize>,
    resting: Vec<usize>,
    /// When the resting feeds are next due.
    pub next_poll: Option<Instant>,
    wakes: u64,
    last_used: usize,
    favoured_bytes_ahead: usize,
    /// The tables that are to give what they hold, and end.
    pub closing: Vec<bool>,
    pub undecoded: VecDeque<Undecoded>,
    /// For the sequencer, by feed.
    pub deliveries: Vec<(usize, Delivery)>,
    /// A further cap on chunks.
    pub max_chunk_bytes: Option<usize>,
    /// Chunks are made smaller where their rows, with the computed columns, would take more than this.
    pub max_decoded_bytes: usize,
    /// By table, the chunk whose rows would take so much.
    fitting_bytes: Vec<usize>,
}

impl Feeds {
    /// Feeds are numbered in the order in which they are added. `partition` is absent if it has ended.
    pub fn add(&mut self, table: usize, partition: Option<Box<dyn Partition>>, idle_timeout: Duration) {
        if partition.is_some() {
            // A file may be taken to be continued by this one only after another look at it.
            self.wake();
            self.due.push_back(self.feeds.len());
            self.open += 1;
        }
        self.fitting_bytes.resize(self.fitting_bytes.len().max(table + 1), FIRST_CHUNK_BYTES);
        self.feeds.push(Feed {
            table,
            has_ended: partition.is_none(),
            partition,
            idle_timeout,
            arriving: VecDeque::new(),
            delivered: 0,
            chunks_ahead: VecDeque::new(),
            fullness: 0.0,
            favoured_bytes: 0,
            is_full: false,
            quiet_since: None,
            silent_since: None,
            is_idle: false,
            drained_at_feeds: 0,
            unread_rows: None,
        });
    }

    /// By table.
    pub fn inflows(&self) -> Vec<Vec<Inflow>> {
        let tables = self.feeds.iter().map(|feed| feed.table + 1).max().unwrap_or(0);
        let (mut inflows, now) = (vec![Vec::new(); tables], Instant::now());
        for feed in &self.feeds {
            inflows[feed.table].push(match (feed.silent_since, feed.quiet_since) {
                _ if !feed.chunks_ahead.is_empty() => Inflow::Ready,
                _ if feed.has_ended => Inflow::Ended,
                (Some(since), _) => Inflow::Silent(now - since),
                (None, since) => Inflow::Withheld(now - since.unwrap_or(now)),
            });
        }
        inflows
    }

    /// The lag of each of a table's partitions, in the order of its status.
    pub fn unread_rows(&self, table: usize) -> impl Iterator<Item = Option<u64>> {
        // A full feed is not read, and that is when its lag grows.
        let lag = |feed: &Feed| feed.partition.as_ref().map_or(feed.unread_rows, |open| open.unread_rows());
        self.feeds.iter().filter(move |feed| feed.table == table).map(lag)
    }

    /// Some source has something new.
    pub fn wake(&mut self) {
        self.wakes += 1;
        self.due.extend(self.resting.drain(..));
        self.next_poll = None;
    }

    fn depth(&self, feed: &Feed, decoders: usize) -> usize {
        let enough_for_all_cores = 2 * decoders + 1;
        match self.open {
            _ if feed.favoured_bytes >= MAX_CHUNK_BYTES => enough_for_all_cores,
            open if open * MIN_CHUNK_BYTES > BUDGET_BYTES => 1,
            open => enough_for_all_cores.div_ceil(open.max(1)).max(2),
        }
    }

    pub fn next_read(&mut self, decoders: usize) -> Option<ReadTask> {
        if self.next_poll.is_some_and(|next_poll| next_poll <= Instant::now()) {
            self.wake();
        }
        while let Some(index) = self.due.pop_front() {
            let depth = self.depth(&self.feeds[index], decoders);
            let feed = &mut self.feeds[index];
            feed.is_full = feed.fullness >= depth as f32;
            if let Some(partition) = feed.partition.take_if(|_| !feed.is_full) {
                let share = (BUDGET_BYTES / (2 * self.open)).max(feed.favoured_bytes);
                let wanted_bytes = share
                    .clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES)
                    .min(self.fitting_bytes[feed.table])
                    .min(self.max_chunk_bytes.unwrap_or(usize::MAX));
                let closing = self.closing.get(feed.table) == Some(&true);
                let (wakes, feeds) = (self.wakes, self.feeds.len());
                return Some(ReadTask { feed: index, partition, wanted_bytes, closing, wakes, feeds });
            }
        }
        None
    }

    pub fn finish_read(&mut self, task: ReadTask, reading: Reading) {
        let (index, now) = (task.feed, Instant::now());
        let feed = &mut self.feeds[index];
        feed.unread_rows = task.partition.unread_rows();
        match reading {
            Reading::End => {
                self.open -= 1;
                feed.has_ended = true;
                feed.arriving.push_back(Some(Delivery::End));
                return self.deliver(index);
            }
            Reading::Chunk(chunk) => {
                let gap = (index, feed.delivered + feed.arriving.len() as u64);
                feed.arriving.push_back(None);
                let share =
                    (chunk.size_bytes() as f32 / task.wanted_bytes as f32).clamp(LEAST_CHUNK_SHARE, 1.0);
                // Powers of two add up exactly.
                let (share, favoured_bytes) =
                    (share.log2().ceil().exp2(), feed.favoured_bytes.min(chunk.size_bytes()));
                feed.chunks_ahead.push_back((share, favoured_bytes));
                feed.fullness += share;
                self.favoured_bytes_ahead += favoured_bytes;
                self.undecoded.push_back(Undecoded { table: feed.table, gap, chunk });
                // If the next reading finds nothing, nothing has come since now, however long that takes.
                (feed.quiet_since, feed.silent_since, feed.is_idle) = (None, Some(now), false);
                feed.drained_at_feeds = 0;
                self.due.push_back(index);
            }
            Reading::Silent | Reading::Waiting => {
                let mut rest =
                    ((now - *feed.quiet_since.get_or_insert(now)) / 8).clamp(POLL_BOUNDS.0, POLL_BOUNDS.1);
                feed.silent_since =
                    matches!(reading, Reading::Silent).then(|| feed.silent_since.unwrap_or(now));
                if let Some(since) = feed.silent_since.filter(|_| !feed.is_idle) {
                    let grew_at = task.partition.grew_at();
                    if grew_at.is_some() && feed.drained_at_feeds < task.feeds {
                        feed.drained_at_feeds = task.feeds;
                        feed.arriving.push_back(Some(Delivery::Drained { feeds: task.feeds }));
                    }
                    let unchanged_for = grew_at.and_then(|at| SystemTime::now().duration_since(at).ok());
                    let silent_for = (now - since).max(unchanged_for.unwrap_or_default());
                    let time_left = feed.idle_timeout.saturating_sub(silent_for);
                    feed.is_idle = time_left.is_zero();
                    if feed.is_idle {
                        feed.arriving.push_back(Some(Delivery::Idle));
                    } else {
                        rest = rest.min(time_left);
                    }
                }
                if task.wakes == self.wakes {
                    self.resting.push(index);
                    let earliest = now + POLL_SPACING * self.resting.len() as u32;
                    let next_poll = self.next_poll.map_or(now + rest, |next_poll| next_poll.min(now + rest));
                    self.next_poll = Some(next_poll.max(earliest));
                } else {
                    self.due.push_back(index);
                }
            }
        }
        feed.partition = Some(task.partition);
        self.deliver(index);
    }

    pub fn finish_decode(&mut self, (index, number): (usize, u64), prepared: Prepared) {
        let feed = &mut self.feeds[index];
        self.fitting_bytes[feed.table] =
            (self.max_decoded_bytes * prepared.size_bytes / bytes_of(&prepared.batch).max(1)).max(128);
        feed.arriving[(number - feed.delivered) as usize] = Some(Delivery::Chunk(Box::new(prepared)));
        self.deliver(index);
    }

    fn deliver(&mut self, index: usize) {
        let feed = &mut self.feeds[index];
        while let Some(delivery) = feed.arriving.pop_front_if(|delivery| delivery.is_some()).flatten() {
            feed.delivered += 1;
            self.deliveries.push((index, delivery));
        }
    }

    /// The sequencer has used up a chunk of this feed.
    pub fn used(&mut self, index: usize) {
        if self.last_used != index {
            self.feeds[self.last_used].favoured_bytes = 0;
            self.last_used = index;
        }
        let feed = &mut self.feeds[index];
        let (share, favoured_bytes) = feed.chunks_ahead.pop_front().unwrap_or_default();
        feed.fullness -= share;
        self.favoured_bytes_ahead -= favoured_bytes;
        feed.favoured_bytes = match self.favoured_bytes_ahead {
            ..FAVOUR_BUDGET_BYTES => (2 * feed.favoured_bytes).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES),
            _ => 0,
        };
        if std::mem::take(&mut feed.is_full) {
            self.due.push_back(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Decoded;

    /// Gives this many tiny chunks, and is then silent.
    struct Trickle(usize);

    impl Partition for Trickle {
        fn name(&self) -> String {
            "trickle".into()
        }

        fn read(&mut self, _wanted_bytes: usize) -> Result<Reading> {
            let Some(left) = self.0.checked_sub(1) else { return Ok(Reading::Silent) };
            self.0 = left;
            Ok(Reading::Chunk(Box::new(Self(0))))
        }
    }

    impl Chunk for Trickle {
        fn size_bytes(&self) -> usize {
            30
        }

        fn decode(self: Box<Self>) -> Result<Decoded> {
            unreachable!("nothing is decoded here")
        }
    }

    /// Otherwise the idle times of partitions that wait their turn would run one after another.
    #[test]
    fn silence_is_seen_behind_a_trickle_that_has_not_been_used_and_a_flood_is_bounded() {
        for (chunks, is_idle) in [(50, true), (50_000, false)] {
            let mut feeds = Feeds::default();
            feeds.add(0, Some(Box::new(Trickle(chunks))), Duration::ZERO);
            while let Some(mut task) = feeds.next_read(1).filter(|_| !feeds.feeds[0].is_idle) {
                let reading = task.read().unwrap();
                feeds.finish_read(task, reading);
            }
            assert_eq!(feeds.feeds[0].is_idle, is_idle);
            assert!(feeds.undecoded.len() < 1000);
        }
    }
}
