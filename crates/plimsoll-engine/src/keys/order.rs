//! Sorts many keys without following a pointer for each comparison.

/// So few are compared in place.
const FEW_KEYS: usize = 8;

/// Each of `keys` is room for a number, and where the key starts in `bytes`. No two keys are equal.
///
/// They are sorted by eight bytes at a time, from the first in which they differ. No key is the start of
/// another, so what follows a key in `bytes` never decides.
pub(crate) fn sort_by_key(bytes: &[u8], keys: &mut [(u64, usize)]) {
    let from = |start: usize| bytes.get(start..).unwrap_or_default();
    let mut unsorted = vec![(keys, 0)];
    while let Some((keys, depth)) = unsorted.pop() {
        if keys.len() <= FEW_KEYS || depth >= bytes.len() {
            keys.sort_unstable_by_key(|&(_, start)| from(start + depth));
            continue;
        }
        let (first, mut differing_bits) = (first_word(from(keys[0].1 + depth)), 0);
        for (word, start) in &mut *keys {
            *word = first_word(from(*start + depth));
            differing_bits |= *word ^ first;
        }
        match differing_bits.leading_zeros() as usize / 8 {
            0 => {
                keys.sort_unstable_by_key(|&(word, _)| word);
                let tied = keys.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1);
                unsorted.extend(tied.map(|tied| (tied, depth + 8)));
            }
            shared_bytes => unsorted.push((keys, depth + shared_bytes)),
        }
    }
}

#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::SmallRng;
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn keys_sort_alike_whatever_they_share_and_whatever_follows_them() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..100 {
            let pieces = [&b"a"[..], b"b", b"a long shared piece", b"a long shared pie"];
            let key = |rng: &mut SmallRng| {
                let key = (0..rng.random_range(0..6)).flat_map(|_| pieces[rng.random_range(0..4)]);
                key.chain(&[0]).copied().collect()
            };
            let sorted: BTreeSet<Vec<u8>> = (0..rng.random_range(0..300)).map(|_| key(&mut rng)).collect();
            let (mut shuffled, mut bytes, mut keys) = (Vec::from_iter(&sorted), Vec::new(), Vec::new());
            shuffled.shuffle(&mut rng);
            for key in shuffled {
                keys.push((0, bytes.len()));
                bytes.extend(key.iter().copied().chain(rng.random_bool(0.5).then(|| rng.random())));
            }
            super::sort_by_key(&bytes, &mut keys);
            assert!(keys.iter().zip(&sorted).all(|(&(_, start), key)| bytes[start..].starts_with(key)));
        }
    }
}
