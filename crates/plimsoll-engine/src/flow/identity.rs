//! The name of an operator, and the place that it gives the rows of its timers.

use std::io::Write;
use std::sync::Arc;

use arrow::array::BinaryBuilder;

/// Names an operator within one job. Indexes rise along every path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub index: usize,
    pub name: Arc<str>,
}

/// Appends the rank of a row that a timer produced. It sorts after the rows that came in at the same
/// position, and after those of earlier operators' timers; then by the timer, then by the key.
#[inline]
pub(crate) fn timer_rank(ranks: &mut BinaryBuilder, operator: &Identity, time_ms: i64, key: &[u8]) {
    let start =
        u128::from(operator.index as u32 + 1) << 64 | u128::from((time_ms ^ i64::MIN).cast_unsigned());
    // Writing to memory cannot fail.
    _ = ranks.write_all(&start.to_be_bytes()[4..]);
    ranks.append_value(key);
}
