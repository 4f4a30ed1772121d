//! Aggregates whose state is a few words. The first is the number of values seen.

use crate::keys::{NULL_KEY, ordered_float, word_bytes, write_decimal};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Count,
    /// Each time that the sum wraps upwards adds [`CARRY`] to its count, and downwards takes that off.
    IntegerSum,
    FloatSum,
    DecimalSum,
    Least,
    Greatest,
    /// The value, and its position.
    First,
    Last,
    Moments,
    /// The state is in cells. The word is the position of the last value.
    Cells,
}

const CARRY: u64 = 1 << 32;
/// The count of a decimal sum that has overflowed.
const OVERFLOWED: u64 = u64::MAX;
const DECIMAL_LIMIT: u128 = 10_u128.pow(arrow::datatypes::DECIMAL128_MAX_PRECISION as u32);

pub(super) fn decimal_words(count: u64, value: i128) -> [u64; 3] {
    [count, value as u64, (value >> 64) as u64]
}

fn decimal_of(words: &[u64]) -> i128 {
    i128::from(words[2].cast_signed()) << 64 | i128::from(words[1])
}

fn float(words: &[u64], index: usize) -> f64 {
    f64::from_bits(words[index])
}

#[inline(always)]
fn set_integer_sum(state: &mut [u64], count: u64, (sum, has_wrapped): (i64, bool)) {
    // A sum that wraps upwards lands below zero.
    let carry = if sum < 0 { CARRY } else { CARRY.wrapping_neg() };
    (state[0], state[1]) = (if has_wrapped { count.wrapping_add(carry) } else { count }, sum.cast_unsigned());
}

/// What [`super::Function::Carry`] gives for the state of an integer sum.
pub(super) fn carry_of(state: &[u64]) -> i64 {
    state[0].cast_signed() >> CARRY.ilog2()
}

impl Form {
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::Count | Self::Cells => 1,
            Self::IntegerSum | Self::FloatSum | Self::Least | Self::Greatest => 2,
            Self::DecimalSum | Self::First | Self::Last | Self::Moments => 3,
        }
    }
    /// Adds the state `other` to `state`.
    #[inline(always)]
    pub fn combine(self, state: &mut [u64], other: &[u64]) {
        let (had, more) = (state[0], other[0]);
        state[0] = had.saturating_add(more);
        match self {
            Self::Count | Self::Cells => {}
            _ if more == 0 => {}
            Self::IntegerSum => {
                let sum = state[1].cast_signed().overflowing_add(other[1].cast_signed());
                set_integer_sum(state, had.wrapping_add(more), sum);
            }
            Self::FloatSum => state[1] = (float(state, 1) + float(other, 1)).to_bits(),
            Self::Least | Self::Greatest if had == 0 => state[1] = other[1],
            Self::Least => state[1] = state[1].cast_signed().min(other[1].cast_signed()).cast_unsigned(),
            Self::Greatest => state[1] = state[1].cast_signed().max(other[1].cast_signed()).cast_unsigned(),
            Self::First if had > 0 && other[2] >= state[2] => {}
            Self::Last if had > 0 && other[2] < state[2] => {}
            Self::First | Self::Last => (state[1], state[2]) = (other[1], other[2]),
            Self::DecimalSum => {
                let sum = decimal_of(state).checked_add(decimal_of(other));
                let words = sum.map_or([OVERFLOWED, 0, 0], |sum| decimal_words(state[0], sum));
                state[..3].copy_from_slice(&words);
            }
            Self::Moments if had == 0 => (state[1], state[2]) = (other[1], other[2]),
            Self::Moments => {
                // Chan's formula, which keeps its precision when the mean is large.
                let (share, distance) = (more as f64 / state[0] as f64, float(other, 1) - float(state, 1));
                state[1] = (float(state, 1) + distance * share).to_bits();
                state[2] =
                    (float(state, 2) + float(other, 2) + distance * distance * had as f64 * share).to_bits();
            }
        }
    }

    /// Takes one row out of a count or an exact sum.
    pub fn remove(self, state: &mut [u64], row: &[u64]) {
        if matches!(state[0], 0 | OVERFLOWED) {
            return;
        }
        state[0] -= 1;
        match self {
            Self::IntegerSum => {
                set_integer_sum(state, state[0], state[1].cast_signed().overflowing_sub(row[1].cast_signed()))
            }
            Self::DecimalSum => {
                let words = decimal_words(state[0], decimal_of(state).wrapping_sub(decimal_of(row)));
                state[..3].copy_from_slice(&words);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn write_result(self, state: &[u64], out: &mut Vec<u8>) {
        let word = match self {
            Self::Count | Self::Cells => state[0].cast_signed(),
            _ if matches!(state[0], 0 | OVERFLOWED) => return out.extend(NULL_KEY),
            Self::DecimalSum if decimal_of(state).unsigned_abs() >= DECIMAL_LIMIT => {
                return out.extend(NULL_KEY);
            }
            Self::DecimalSum => return write_decimal(decimal_of(state), out),
            Self::FloatSum => ordered_float(float(state, 1)),
            Self::Moments => ordered_float(float(state, 2)),
            Self::IntegerSum | Self::Least | Self::Greatest | Self::First | Self::Last => {
                state[1].cast_signed()
            }
        };
        out.extend_from_slice(&word_bytes(word));
    }
}
