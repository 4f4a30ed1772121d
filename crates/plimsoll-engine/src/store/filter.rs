//! A split-block Bloom filter of a run's keys. All the bits of a key are in one block, so it costs one fetch.

use crate::keys::prefetch;

const BLOCK_BYTES: usize = 32;
/// About one in 400 of the keys that are not there then seems to be.
const BITS_PER_KEY: u64 = 14;

/// An empty filter has no room for any key, and so rules none out.
#[derive(Default)]
pub(super) struct Filter(pub Vec<u8>);

/// One bit for each of the block's eight words.
#[inline(always)]
fn bits_of(hash: u64) -> [u32; 8] {
    let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24;
    std::array::from_fn(|word| 1 << (mixed >> (5 * word) & 31))
}

impl Filter {
    pub fn for_keys(keys: u64) -> Self {
        Self(vec![0; (keys * BITS_PER_KEY / 8).next_multiple_of(BLOCK_BYTES as u64) as usize])
    }

    #[inline(always)]
    fn start_of(&self, hash: u64) -> usize {
        (((hash >> 32) * (self.0.len() / BLOCK_BYTES) as u64) >> 32) as usize * BLOCK_BYTES
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        let start = self.start_of(hash);
        for (word, bit) in self.0[start..].as_chunks_mut().0.iter_mut().zip(bits_of(hash)) {
            *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
        }
    }

    #[inline(always)]
    pub fn warm(&self, hash: u64) {
        prefetch(self.0.get(self.start_of(hash)));
    }

    #[inline(always)]
    pub fn may_have(&self, hash: u64) -> bool {
        let Some(block) = self.0[self.start_of(hash)..].first_chunk::<BLOCK_BYTES>() else { return true };
        let words = block.as_chunks().0.iter().zip(bits_of(hash));
        words.fold(0, |missing, (&word, bit)| missing | bit & !u32::from_le_bytes(word)) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_key_and_few_others() {
        let (mut filter, hash) = (Filter::for_keys(50_000), |key: u32| crate::keys::hash(&key.to_le_bytes()));
        (0..50_000).for_each(|key| filter.add(hash(key)));
        assert!((0..50_000).all(|key| filter.may_have(hash(key))));
        assert!((50_000..150_000).filter(|&key| filter.may_have(hash(key))).count() < 400);
    }
}
