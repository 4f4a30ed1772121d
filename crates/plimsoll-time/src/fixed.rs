//! The fixed delay: the watermark trails the newest event time by a constant.

use serde::{Deserialize, Serialize};

use crate::ledger::{DEFAULT_BURST_GAP_ROWS, Ledger};
use crate::snapshot::{self, Kind};
use crate::{Advance, NO_WATERMARK, Observations, Policy, Report};

pub(crate) struct Fixed {
    delay_ms: i64,
    state: State,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    newest_ms: i64,
    watermark_ms: i64,
    ledger: Ledger,
}

impl Fixed {
    pub fn new(delay_ms: i64, saved: Option<State>) -> Self {
        let fresh =
            || State { newest_ms: NO_WATERMARK, watermark_ms: NO_WATERMARK, ledger: Ledger::default() };
        Self { delay_ms, state: saved.unwrap_or_else(fresh) }
    }
}

impl Policy for Fixed {
    fn observe(
        &mut self,
        events_ms: &[i64],
        _arrivals_ms: Option<&[i64]>,
        stop_above_ms: i64,
        seen: &mut Observations,
    ) -> usize {
        let state = &mut self.state;
        let mut taken = events_ms.len();
        for (row, &event_ms) in events_ms.iter().enumerate() {
            if event_ms < state.watermark_ms {
                let position = state.ledger.rows + row as u64;
                state.ledger.record_behind(position, event_ms, state.watermark_ms, DEFAULT_BURST_GAP_ROWS);
            }
            if event_ms > state.newest_ms {
                state.newest_ms = event_ms;
                let watermark_ms = event_ms.saturating_sub(self.delay_ms);
                if watermark_ms > state.watermark_ms {
                    state.watermark_ms = watermark_ms;
                    seen.advances.push(Advance { row, watermark_ms });
                    if watermark_ms > stop_above_ms {
                        taken = row + 1;
                        break;
                    }
                }
            }
        }
        state.ledger.rows += taken as u64;
        taken
    }

    fn watermark_ms(&self) -> i64 {
        self.state.watermark_ms
    }

    fn raise_to(&mut self, watermark_ms: i64) {
        self.state.watermark_ms = self.state.watermark_ms.max(watermark_ms);
    }

    fn waited_for_ms(&self) -> i64 {
        self.state.newest_ms.saturating_sub(self.delay_ms)
    }

    fn newest_trusted_ms(&self) -> i64 {
        self.state.newest_ms
    }

    fn report(&self) -> Report {
        self.state.ledger.report(self.state.newest_ms, self.state.watermark_ms)
    }

    fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::Fixed, &self.state)
    }
}
