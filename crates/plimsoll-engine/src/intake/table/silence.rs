//! What a table's watermark does while its partitions are idle.

use std::time::Instant;

use plimsoll_time::NO_WATERMARK;

use super::TableOrder;
use crate::flow::Mark;
use crate::graph::InSilence;
use crate::intake::prepare::EVENT_TIME_RANGE_MS;
use crate::intake::tick::Tick;

/// A table with more partitions than this names only so many as they go idle. The summary has them all.
const MAX_IDLE_NOTES: usize = 32;

impl TableOrder {
    pub(super) fn note_idle(&mut self, index: usize) {
        if !self.orders_rows() {
            return;
        }
        let partitions = self.partitions.len();
        let partition = &mut self.partitions[index];
        partition.is_silent = true;
        let is_worth_saying =
            partitions > 1 && (partitions <= MAX_IDLE_NOTES || self.idle_notes < MAX_IDLE_NOTES);
        if is_worth_saying && self.table.event_time.is_some() && !self.pausing {
            self.idle_notes += 1;
            tracing::info!(
                "{}: {} is idle, and no longer holds the watermark back",
                self.table.name,
                partition.name
            );
        }
    }

    /// A chunk has come.
    pub(super) fn end_silence(&mut self) {
        if std::mem::take(&mut self.silence_marked) {
            let silent_ms = self.last_chunk_at.elapsed().as_millis() as i64;
            let policies = self.partitions.iter_mut().filter_map(|partition| partition.policy.as_mut());
            policies.for_each(|policy| policy.expect_gap(silent_ms));
        }
        self.last_chunk_at = Instant::now();
    }

    /// When every unfinished partition is idle, lets the silence count towards the wait. Returns whether
    /// time is to keep running.
    pub(in crate::intake) fn note_silence(&mut self, tick: &mut Tick) -> bool {
        let is_silent = self.turn_ms().is_none() && !self.pausing;
        let Some(event_time) = self.table.event_time.as_ref().filter(|_| is_silent) else { return false };
        // Old files are idle as soon as they are read, but the table has only just fallen silent.
        let silence = self.last_chunk_at.elapsed();
        if silence < event_time.idle_timeout {
            return true;
        }
        let policies = self.partitions.iter().filter_map(|partition| partition.policy.as_ref());
        let newest = policies.map(|policy| (policy.newest_trusted_ms(), policy.waited_for_ms())).max();
        let (newest_ms, waited_for_ms) = newest.unwrap_or((NO_WATERMARK, NO_WATERMARK));
        let waited_for_ms = self
            .keys
            .as_mut()
            .map_or(waited_for_ms, |keys| keys.watermark_ms(waited_for_ms).min(waited_for_ms));
        let limit_ms = match event_time.in_silence {
            _ if newest_ms == NO_WATERMARK => NO_WATERMARK,
            InSilence::Stays => NO_WATERMARK,
            InSilence::ServesWait => newest_ms,
            InSilence::RunsOn => *EVENT_TIME_RANGE_MS.end(),
        };
        let watermark_ms = waited_for_ms.saturating_add(silence.as_millis() as i64).min(limit_ms);
        if watermark_ms > self.totals.watermark_ms || !self.silence_marked {
            self.totals.watermark_ms = self.totals.watermark_ms.max(watermark_ms);
            self.mark(tick, true);
            (self.silence_marked, self.is_known_silent) = (true, true);
        }
        self.totals.watermark_ms < limit_ms
    }

    /// Says, at a position of its own, whether the table is silent.
    pub(super) fn mark(&self, tick: &mut Tick, after_silence: bool) {
        tick.add_mark(
            self.index,
            Mark { position: tick.position, watermark_ms: self.totals.watermark_ms, after_silence },
        );
        tick.position += 1;
    }
}
