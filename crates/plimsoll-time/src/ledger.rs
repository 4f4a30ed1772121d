//! Counts a partition's rows, and picks out the bursts among those that fell behind.

use serde::{Deserialize, Serialize};

use crate::{Burst, NO_WATERMARK, Report};

/// Fewer rows than this behind in one stretch may be chance.
pub(crate) const MIN_BURST_ROWS: u64 = 16;
const MAX_BURSTS: usize = 8;

/// The longest gap within a burst, for the policies that have no late rate to take it from.
pub(crate) const DEFAULT_BURST_GAP_ROWS: u64 = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub rows: u64,
    pub behind: u64,
    last_behind_row: u64,
    /// The latest stretch of rows behind, which may yet grow into a burst.
    stretch: Option<Burst>,
    bursts: Vec<Burst>,
}

impl Ledger {
    /// Records that the partition's row number `row` was behind. A stretch ends after `gap_rows` on time.
    #[cold]
    pub fn record_behind(&mut self, row: u64, event_ms: i64, watermark_ms: i64, gap_rows: u64) {
        if row - self.last_behind_row > gap_rows {
            self.close_stretch();
        }
        let stretch = self.stretch.get_or_insert(Burst {
            first_row: row,
            rows_behind: 0,
            earliest_event_ms: event_ms,
            depth_ms: 0,
        });
        stretch.rows_behind += 1;
        stretch.earliest_event_ms = stretch.earliest_event_ms.min(event_ms);
        stretch.depth_ms = stretch.depth_ms.max(watermark_ms.saturating_sub(event_ms));
        self.behind += 1;
        self.last_behind_row = row;
    }

    fn close_stretch(&mut self) {
        self.bursts.extend(self.stretch.take().filter(|stretch| stretch.rows_behind >= MIN_BURST_ROWS));
        if self.bursts.len() > MAX_BURSTS {
            let smallest = (0..self.bursts.len()).min_by_key(|&index| self.bursts[index].rows_behind);
            self.bursts.remove(smallest.unwrap_or(0));
        }
    }

    pub fn report(&self, newest_ms: i64, watermark_ms: i64) -> Report {
        let mut closed = self.clone();
        closed.close_stretch();
        Report {
            rows: self.rows,
            behind: self.behind,
            wait_ms: (watermark_ms != NO_WATERMARK).then(|| newest_ms.saturating_sub(watermark_ms).max(0)),
            bursts: closed.bursts,
            ..Report::default()
        }
    }
}
