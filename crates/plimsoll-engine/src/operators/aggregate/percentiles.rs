//! Percentiles of the values that an aggregate holds in order, each with its count.

use crate::error::Result;
use crate::keys::{WORD_WIDTH, float_of_ordered, read_word};
use crate::store::KeyState;

/// Gives `visit` each value and how often it counts, while that returns true.
fn each_value(state: &mut KeyState, prefix: &[u8], mut visit: impl FnMut(f64, u64) -> bool) -> Result<()> {
    state.scan(prefix, prefix.len(), |key, count| {
        let (value, weight) = match &key[prefix.len()..] {
            word if word.len() == WORD_WIDTH => (word, 1),
            row => (&row[1..], read_word(&row[1 + WORD_WIDTH..]).cast_unsigned()),
        };
        visit(float_of_ordered(read_word(value)), super::cells::count_in(count).saturating_mul(weight))
    })
}

/// Between two values it is interpolated. There are none if there is no value.
pub(super) fn percentiles(state: &mut KeyState, prefix: &[u8], shares: &[u64]) -> Result<Vec<f64>> {
    let mut total = 0_u64;
    each_value(state, prefix, |_, count| {
        total = total.saturating_add(count);
        true
    })?;
    let mut results = Vec::new();
    for &share in shares.iter().filter(|_| total > 0) {
        let place = f64::from_bits(share) * (total - 1) as f64;
        let (mut passed, mut lower, mut upper) = (0_u64, None, 0.0);
        each_value(state, prefix, |value, count| {
            (passed, upper) = (passed.saturating_add(count), value);
            lower = lower.or((passed > place as u64).then_some(value));
            passed <= place.ceil() as u64
        })?;
        let lower = lower.unwrap_or(upper);
        let between = (place.ceil() - place) * lower + (place - place.floor()) * upper;
        results.push(if lower == upper { lower } else { between });
    }
    Ok(results)
}
