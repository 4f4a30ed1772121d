//! Keys within a key's ordered map, put together from pieces that sort as their values do.

use std::ops::Deref;

const SHORT_BYTES: usize = 16;
const INLINE_BYTES: usize = 64;

/// A key of a tag and a number or two, which is built in registers. A time and a count below 2^48 fit.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ShortKey {
    bytes: [u8; SHORT_BYTES],
    len: usize,
}

impl ShortKey {
    /// The first byte tells an operator's kinds of cells apart.
    #[inline(always)]
    pub fn new(tag: u8) -> Self {
        Self::default().byte(tag)
    }

    /// `piece` has its first byte lowest.
    #[inline(always)]
    fn with(self, piece: u128, len: usize) -> Self {
        Self {
            bytes: (u128::from_le_bytes(self.bytes) | piece << (8 * self.len)).to_le_bytes(),
            len: self.len + len,
        }
    }

    #[inline(always)]
    pub fn byte(self, byte: u8) -> Self {
        self.with(byte.into(), 1)
    }

    #[inline(always)]
    pub fn time(self, time_ms: i64) -> Self {
        self.with(u64::from_le_bytes(time_bytes(time_ms)).into(), 8)
    }

    /// Its length, and then its bytes without leading zeros.
    #[inline(always)]
    pub fn number(self, number: u64) -> Self {
        let len = 8 - number.leading_zeros() / 8;
        let digits = number.swap_bytes().unbounded_shr(64 - 8 * len);
        self.with(u128::from(digits) << 8 | u128::from(len), 1 + len as usize)
    }

    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> MapKey {
        MapKey::of([&self, bytes])
    }
}

impl Deref for ShortKey {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A key of any length. Most need no memory of their own.
#[derive(Debug, Clone)]
pub(crate) struct MapKey {
    inline: [u8; INLINE_BYTES],
    len: usize,
    long: Vec<u8>,
}

impl MapKey {
    #[inline(always)]
    pub fn of<const PIECES: usize>(pieces: [&[u8]; PIECES]) -> Self {
        let mut key =
            Self { inline: [0; _], len: pieces.iter().map(|piece| piece.len()).sum(), long: Vec::new() };
        if key.len <= INLINE_BYTES {
            fill(&mut key.inline, &pieces)
        } else {
            key.long = pieces.concat()
        }
        key
    }

    /// The least key after all that start with `prefix`, some byte of which must be below the greatest.
    #[inline]
    pub fn after_all(prefix: &[u8]) -> Self {
        let last = prefix.iter().rposition(|&byte| byte < u8::MAX).unwrap_or(0);
        Self::of([&prefix[..last], &[prefix[last] + 1]])
    }

    /// The least key after `key`.
    #[inline]
    pub fn after(key: &[u8]) -> Self {
        Self::of([key, &[0]])
    }
}

impl Default for MapKey {
    fn default() -> Self {
        Self::of([])
    }
}

impl From<&[u8]> for MapKey {
    #[inline(always)]
    fn from(bytes: &[u8]) -> Self {
        Self::of([bytes])
    }
}

impl Deref for MapKey {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.long)
    }
}

/// Puts `pieces` at the start of `bytes`, one after another.
#[inline(always)]
pub(crate) fn fill(mut bytes: &mut [u8], pieces: &[&[u8]]) {
    for piece in pieces {
        let (place, rest) = bytes.split_at_mut(piece.len());
        // Most are short, and two overlapping moves copy them without a call to `memcpy`.
        match piece.len() {
            0 => {}
            1..4 => [0, piece.len() / 2, piece.len() - 1].into_iter().for_each(|at| place[at] = piece[at]),
            4..8 => copy_ends::<4>(place, piece),
            8..=16 => copy_ends::<8>(place, piece),
            17..=32 => copy_ends::<16>(place, piece),
            _ => place.copy_from_slice(piece),
        }
        bytes = rest;
    }
}

#[inline(always)]
fn copy_ends<const BYTES: usize>(to: &mut [u8], from: &[u8]) {
    to.first_chunk_mut::<BYTES>().zip(from.first_chunk()).into_iter().for_each(|(to, from)| *to = *from);
    to.last_chunk_mut::<BYTES>().zip(from.last_chunk()).into_iter().for_each(|(to, from)| *to = *from);
}

#[inline(always)]
pub(crate) fn time_bytes(time_ms: i64) -> [u8; 8] {
    (time_ms ^ i64::MIN).to_be_bytes()
}

/// The time that `bytes` start with.
#[inline(always)]
pub(crate) fn read_time(bytes: &[u8]) -> i64 {
    bytes.first_chunk().map_or(0, |&bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
}

/// The number that `bytes` start with, and what follows it.
#[inline]
pub(crate) fn split_number(bytes: &[u8]) -> (u64, &[u8]) {
    let (digits, rest) = bytes[1..].split_at(bytes[0].into());
    (digits.iter().fold(0, |number, &digit| number << 8 | u64::from(digit)), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_and_are_read_back() {
        let numbers = [0, 1, 255, 256, 65_535, 1 << 40, u64::MAX];
        let keys = numbers.map(|number| ShortKey::default().number(number).bytes(b"rest"));
        assert!(keys.is_sorted_by_key(|key| key.to_vec()));
        assert_eq!(
            keys.each_ref().map(|key| split_number(key)),
            numbers.map(|number| (number, &b"rest"[..]))
        );
        assert_eq!(*MapKey::after_all(&[3, 255, 255]), [4]);
    }
}
