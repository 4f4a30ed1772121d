//! The adaptive policy's state as version 1 saved it, when each partition learned alone.

use serde::Deserialize;

use super::State;
use super::catch_up::CatchUp;
use super::experience::Learned;
use super::frontier::Frontier;
use super::opening::Opening;
use super::wait::Wait;
use crate::ledger::Ledger;

#[derive(Deserialize)]
pub(crate) struct StateV1(Option<Opening>, Frontier, Wait, Option<CatchUp>, i64, i64, u64, u64, Ledger);

impl From<StateV1> for State {
    fn from(saved: StateV1) -> Self {
        let StateV1(
            opening,
            frontier,
            wait,
            catch_up,
            watermark_ms,
            origin_ms,
            review_row,
            behind_by_ceiling,
            ledger,
        ) = saved;
        let learned = Box::new(Learned { wait, rows: ledger.rows, review_row });
        Self {
            opening,
            frontier,
            learned,
            catch_up,
            watermark_ms,
            origin_ms,
            behind_by_ceiling,
            ledger,
            leap: None,
        }
    }
}
