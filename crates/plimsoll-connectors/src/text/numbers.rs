//! Integers and booleans.

pub(crate) const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The value of eight ASCII digits, the first in the lowest byte.
#[inline(always)]
fn eight_digits(text: u64) -> Option<u64> {
    let digits = text.wrapping_sub(ZEROS);
    // A byte below '0' borrows, and one above '9' carries, into its top bit.
    if (digits | text.wrapping_add(0x4646_4646_4646_4646)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    Some(value_of_digits(digits))
}

/// Each byte holds a digit's value, the first in the lowest.
#[inline(always)]
pub(crate) fn value_of_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    quads.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Digits alone, of a number that fits.
#[inline(always)]
pub(crate) fn parse_digits(text: &[u8]) -> Option<u64> {
    match (text.len(), text.first_chunk(), text.last_chunk()) {
        (9..=16, Some(&first), Some(&last)) => {
            // The two words overlap, so the first is shifted to drop what the last covers.
            let shared_bits = (16 - text.len() as u32) * 8;
            let high = u64::from_le_bytes(first) << shared_bits | ZEROS & !(u64::MAX << shared_bits);
            Some(eight_digits(high)? * 100_000_000 + eight_digits(u64::from_le_bytes(last))?)
        }
        (4..=8, ..) => {
            // Two halves that overlap, so that no branch depends on the number of digits.
            let [first, last] =
                [text.first_chunk()?, text.last_chunk()?].map(|&half| u64::from(u32::from_le_bytes(half)));
            let missing_bits = (8 - text.len() as u32) * 8;
            eight_digits(last << 32 | first << missing_bits | ZEROS & !(u64::MAX << missing_bits))
        }
        (len @ 1..=3, ..) => {
            let [first, middle, last] =
                [0, len / 2, len - 1].map(|at| u64::from(text[at].wrapping_sub(b'0')));
            let value = first * [0, 0, 10, 100][len] + middle * [0, 0, 0, 10][len] + last;
            (first.max(middle).max(last) < 10).then_some(value)
        }
        (0, ..) => None,
        _ => many_digits(text),
    }
}

#[inline(never)]
fn many_digits(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0u64, |value, byte| {
        value.checked_mul(10)?.checked_add(byte.is_ascii_digit().then(|| byte - b'0')?.into())
    })
}

#[inline(always)]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(parse_digits(digits)?),
        [b'+', digits @ ..] | digits => parse_digits(digits)?.try_into().ok(),
    }
}

pub fn parse_boolean(text: &[u8]) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let (is_true, is_false) =
        (is_one_of(["true", "t", "yes", "y", "1"]), is_one_of(["false", "f", "no", "n", "0"]));
    (is_true || is_false).then_some(is_true)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn integers_read_as_the_standard_library_reads_them() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..50_000 {
            let mut text = (rng.random::<i64>() >> rng.random_range(0..64)).to_string().into_bytes();
            if rng.random_bool(0.4) {
                let at = rng.random_range(0..text.len());
                text[at] = rng.random();
            }
            let expected = str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
            assert_eq!(super::parse_integer(&text), expected, "{text:?}");
        }
    }
}
