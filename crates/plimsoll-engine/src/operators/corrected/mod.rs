//! Results that are given at the watermark, and then corrected by rows that come within the allowed lateness.
//!
//! Each takes the rows that its plain form takes under a watermark that is lower by the lateness. So where only
//! the final rows are wanted, a plan puts a [`DelayWatermark`] before the plain form.

mod delay;
mod ranking;
mod sessions;
mod windows;

pub use self::delay::DelayWatermark;
pub use self::ranking::CorrectedRanking;
pub use self::sessions::CorrectedSessions;
pub use self::windows::CorrectedWindows;
use super::keyed::KeyContext;
use crate::flow::Change;

/// Emits the difference between two rows for one window. An empty row is none.
fn correct(context: &mut KeyContext, old: &[u8], new: &[u8]) {
    match (old, new) {
        _ if old == new => {}
        ([], _) => _ = context.emit(Change::Insert, &[new]),
        (_, []) => _ = context.emit(Change::Delete, &[old]),
        _ => {
            if context.wants_replaced() {
                context.emit(Change::Before, &[old]);
            }
            context.emit(Change::After, &[new]);
        }
    }
}
