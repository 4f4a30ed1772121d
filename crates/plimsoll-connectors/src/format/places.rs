//! Finds every place of one byte. With one every few bytes, this is several times quicker than `memchr_iter`.

use wide::u8x16;

/// The places in this many blocks are gathered on the stack.
const BLOCKS: usize = 16;
/// Up to this many places are written at a time, and those that are not there are overwritten. That spares a
/// branch that could not be predicted.
const STRIDE: usize = 6;

#[allow(unsafe_code)]
pub(crate) fn places_of(needle: u8, bytes: &[u8]) -> Vec<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: the processor has each feature that the function is compiled for, which is all that it asks.
        return unsafe { with_avx2(needle, bytes) };
    }
    portably(needle, bytes)
}

fn portably(needle: u8, bytes: &[u8]) -> Vec<u32> {
    let needles = u8x16::splat(needle);
    by_blocks(needle, bytes, |block| {
        let lanes = block.as_chunks::<16>().0.iter().rev();
        lanes.fold(0, |found, &lane| found << 16 | u8x16::new(lane).cmp_eq(needles).move_mask() as u64)
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,popcnt")]
fn with_avx2(needle: u8, bytes: &[u8]) -> Vec<u32> {
    use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_movemask_epi8, _mm256_set1_epi8, _mm256_setr_epi64x};

    let needles = _mm256_set1_epi8(needle.cast_signed());
    by_blocks(needle, bytes, |block| {
        let word = |index: usize| i64::from_le_bytes(block.as_chunks::<8>().0[index]);
        let low = _mm256_setr_epi64x(word(0), word(1), word(2), word(3));
        let high = _mm256_setr_epi64x(word(4), word(5), word(6), word(7));
        let found = |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, needles)).cast_unsigned());
        found(high) << 32 | found(low)
    })
}

/// `matches` gives a bit for each byte of a block.
#[inline(always)]
fn by_blocks(needle: u8, bytes: &[u8], matches: impl Fn(&[u8; 64]) -> u64) -> Vec<u32> {
    let (mut places, mut gathered) = (Vec::with_capacity(bytes.len() / 12), [0; 64 * BLOCKS + STRIDE]);
    let ((blocks, tail), mut start, mut len) = (bytes.as_chunks::<64>(), 0, 0);
    for blocks in blocks.chunks(BLOCKS) {
        // Where the last blocks had few places, these will too.
        len = if len <= BLOCKS / 2 {
            gather::<1>(blocks, start, &matches, &mut gathered)
        } else {
            gather::<STRIDE>(blocks, start, &matches, &mut gathered)
        };
        start += 64 * blocks.len() as u32;
        places.extend_from_slice(&gathered[..len]);
    }
    places.extend(memchr::memchr_iter(needle, tail).map(|place| start + place as u32));
    places
}

/// Returns how many places it has written to `gathered`.
#[inline(always)]
fn gather<const N: usize>(
    blocks: &[[u8; 64]],
    mut start: u32,
    matches: &impl Fn(&[u8; 64]) -> u64,
    gathered: &mut [u32; 64 * BLOCKS + STRIDE],
) -> usize {
    let mut len = 0;
    for block in blocks {
        let mut found = matches(block);
        let (mut next, count) = (len, found.count_ones() as usize);
        loop {
            for place in &mut gathered[next..next + N] {
                *place = start + found.trailing_zeros();
                found &= found.wrapping_sub(1);
            }
            next += N;
            if found == 0 {
                break;
            }
        }
        (len, start) = (len + count, start + 64);
    }
    len
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_way_finds_what_memchr_does() {
        let mut rng = SmallRng::seed_from_u64(1);
        for share in [0.0, 0.01, 0.1, 0.5, 1.0].repeat(20) {
            let bytes =
                (0..rng.random_range(0..3000)).map(|_| if rng.random_bool(share) { b',' } else { 200 });
            let bytes: Vec<u8> = bytes.collect();
            let expected: Vec<u32> = memchr::memchr_iter(b',', &bytes).map(|place| place as u32).collect();
            assert_eq!([places_of(b',', &bytes), portably(b',', &bytes)], [expected.clone(), expected]);
        }
    }
}
