//! The newest event time that deserves belief.
//!
//! A row that steps far beyond the stream's usual stride is doubted. It moves nothing, unless the rows after
//! it show that the whole stream has jumped.

use serde::{Deserialize, Serialize};

use super::sample::{Group, Sample};
use crate::policy::UNKNOWN_ARRIVAL;

/// A step this short is always believed: many clocks tick in whole seconds.
pub(super) const MIN_REACH_MS: i64 = 2000;
/// A step is believed up to this many times the longest recent one.
const REACH_STRIDES: i64 = 8;
/// The same, for a step that the arrival clock took too.
const CLOCKED_REACH_STRIDES: i64 = 64;
/// A long step fades from memory over about this many later steps.
const STRIDE_MEMORY_STEPS: i64 = 128;
/// The bounds on the votes that carry a jump. A doubted row is one vote.
const MIN_QUORUM: u64 = 16;
const MAX_QUORUM: u64 = 1024;
/// The votes cancelled by a row that is on time and not doubted.
const VETO: u64 = 3;
/// In a dense stream the quorum is the rows that come in this much event time.
const QUORUM_SPAN_MS: u64 = 500;
/// A longer jump needs more votes the further it goes: the square root of the strides that it skips.
const MAX_SHORT_JUMP_MS: i64 = 60_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Frontier {
    pub newest_ms: i64,
    /// Rows doubted, less those that turned out to lead a real jump.
    pub far_ahead: u64,
    /// When the newest row arrived.
    arrival_ms: i64,
    /// The longest recent step of the newest time.
    pub stride_ms: i64,
    /// The same, counting only the part of each step that the arrival clock does not explain.
    surprise_ms: i64,
    /// The rows that come in [`QUORUM_SPAN_MS`], and the row and time from which that is next measured.
    pace_rows: u64,
    pace_from: (u64, i64),
    poll: Poll,
}

/// The case for a jump, made since the newest time last moved.
#[derive(Default, Serialize, Deserialize)]
struct Poll {
    votes: u64,
    rows: u64,
    last_turn: u64,
    latest_events_ms: Vec<i64>,
    /// The most votes that a wrong clock has gathered.
    most_refuted_votes: u64,
}

impl Frontier {
    /// Starts from the partition's first rows, `far_ahead` of which are known to be wrong.
    pub fn new(group: &Group, arrival_ms: i64, far_ahead: u64) -> Self {
        Self {
            newest_ms: group.newest_ms,
            far_ahead,
            arrival_ms,
            stride_ms: group.widest_gap_ms,
            surprise_ms: group.widest_gap_ms,
            pace_rows: 0,
            pace_from: (0, group.newest_ms),
            poll: Poll::default(),
        }
    }

    /// Measures how dense the stream is, and lets the memory of wrong clocks fade.
    pub fn review(&mut self, row: u64) {
        self.poll.most_refuted_votes = self.poll.most_refuted_votes.saturating_sub(1);
        let (rows, span_ms) = (row - self.pace_from.0, self.newest_ms.abs_diff(self.pace_from.1));
        if span_ms >= QUORUM_SPAN_MS && self.poll.rows == 0 {
            self.pace_rows = rows.saturating_mul(QUORUM_SPAN_MS) / span_ms;
            self.pace_from = (row, self.newest_ms);
        }
    }

    /// Moves on to a newer row if it is within reach, and returns how much further the arrival clock moved.
    #[inline]
    pub fn advance(&mut self, event_ms: i64, arrival_ms: i64, wait_ms: i64) -> Option<i64> {
        let step_ms = event_ms.saturating_sub(self.newest_ms);
        let is_clocked = arrival_ms != UNKNOWN_ARRIVAL && self.arrival_ms != UNKNOWN_ARRIVAL;
        let elapsed_ms = if is_clocked { arrival_ms.saturating_sub(self.arrival_ms).max(0) } else { 0 };
        let slip_ms = elapsed_ms - step_ms;
        let surprise_ms = slip_ms.abs().min(step_ms);
        if step_ms > MIN_REACH_MS && !self.is_within_reach(step_ms, surprise_ms, wait_ms) {
            return None;
        }
        self.stride_ms = step_ms.max(self.stride_ms - self.stride_ms / STRIDE_MEMORY_STEPS);
        self.surprise_ms = surprise_ms.max(self.surprise_ms - self.surprise_ms / STRIDE_MEMORY_STEPS);
        self.newest_ms = event_ms;
        self.arrival_ms = arrival_ms;
        if self.poll.rows > 0 {
            self.close_poll();
        }
        Some(slip_ms)
    }

    /// Brings a step of twice this length within reach.
    pub fn expect_step(&mut self, step_ms: i64) {
        self.surprise_ms = self.surprise_ms.max(step_ms / (REACH_STRIDES / 2));
    }

    fn is_within_reach(&self, step_ms: i64, surprise_ms: i64, wait_ms: i64) -> bool {
        let reach_ms = self.surprise_ms.saturating_mul(REACH_STRIDES).max(wait_ms).max(MIN_REACH_MS);
        // One machine may stamp both times, so a great leap of both needs other rows to second it.
        let leap_ms = self.stride_ms.saturating_mul(CLOCKED_REACH_STRIDES).max(reach_ms);
        let is_seconded = self.poll.votes + MIN_QUORUM > self.quorum();
        surprise_ms <= reach_ms && (step_ms <= leap_ms || is_seconded)
    }

    fn quorum(&self) -> u64 {
        self.pace_rows.max(4 * self.poll.most_refuted_votes).clamp(MIN_QUORUM, MAX_QUORUM)
    }

    /// The watermark cannot come back, so the harm of a false jump grows with its length. That is counted in
    /// the stream's strides, or in those of the doubted rows if the stream has turned sparse.
    fn votes_for_jump_to(&self, event_ms: i64) -> u64 {
        let step_ms = event_ms.saturating_sub(self.newest_ms);
        let doubted = self.poll.latest_events_ms.array_windows().map(|&[a, b]| b.saturating_sub(a));
        let stride_ms = doubted.min().unwrap_or(0).max(self.stride_ms).max(1);
        if step_ms > MAX_SHORT_JUMP_MS { (step_ms / stride_ms).isqrt() as u64 } else { 0 }
    }

    /// Counts a row that was out of reach, and says whether it is believed after all.
    /// `turn` numbers the rows that were not behind.
    #[cold]
    pub fn vote(&mut self, event_ms: i64, arrival_ms: i64, turn: u64) -> bool {
        let quorum = self
            .quorum()
            .max(self.votes_for_jump_to(event_ms).min(turn.saturating_sub(self.poll.votes)))
            .min(MAX_QUORUM);
        let poll = &mut self.poll;
        let vetoes = VETO.saturating_mul((turn - poll.last_turn).saturating_sub(1));
        if vetoes >= poll.votes {
            poll.refute();
        }
        poll.votes = poll.votes.saturating_sub(vetoes) + 1;
        poll.rows += 1;
        poll.last_turn = turn;
        if poll.latest_events_ms.len() == MIN_QUORUM as usize {
            poll.latest_events_ms.remove(0);
        }
        poll.latest_events_ms.push(event_ms);
        self.far_ahead += 1;
        if poll.votes < quorum {
            return false;
        }

        let group = Sample::new(&poll.latest_events_ms, MIN_REACH_MS).oldest_group();
        // One jump may be an outage, so the reach grows towards it only by degrees.
        let jump_ms = group.oldest_ms.saturating_sub(self.newest_ms);
        let learnt_ms = self.surprise_ms.saturating_mul(2).max(MIN_REACH_MS).min(jump_ms);
        self.surprise_ms = learnt_ms.max(group.widest_gap_ms);
        self.newest_ms = group.newest_ms;
        self.arrival_ms = if event_ms <= group.newest_ms { arrival_ms } else { UNKNOWN_ARRIVAL };
        self.close_poll();
        event_ms <= group.newest_ms
    }

    /// The newest time has moved: past the doubted rows if they were right, else without them.
    #[cold]
    fn close_poll(&mut self) {
        let poll = &mut self.poll;
        let horizon_ms = self.newest_ms.saturating_add(self.surprise_ms.max(MIN_REACH_MS));
        if poll.latest_events_ms.iter().all(|&event_ms| event_ms > horizon_ms) {
            return poll.refute();
        }
        // Any that lie further on still may be leading another jump.
        poll.latest_events_ms.retain(|&event_ms| event_ms > horizon_ms);
        let still_ahead = poll.latest_events_ms.len() as u64;
        self.far_ahead -= poll.rows - still_ahead;
        (poll.rows, poll.votes) = (still_ahead, still_ahead);
    }
}

impl Poll {
    fn refute(&mut self) {
        self.most_refuted_votes = self.most_refuted_votes.max(self.votes);
        self.votes = 0;
        self.rows = 0;
        self.latest_events_ms.clear();
    }
}
