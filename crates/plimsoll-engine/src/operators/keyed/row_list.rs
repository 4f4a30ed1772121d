//! Rows in a key's map that may be taken back by their values.
//!
//! The rows that could be the one in question share a prefix, and are in their order of arrival or its reverse.
//! All but the one that came first are also listed by a hash of their values.

use crate::error::Result;
use crate::keys::{self, MapKey};
use crate::store::KeyState;

/// The first byte of the cells by hash.
const BY_HASH: u8 = 202;

#[derive(Clone, Copy)]
pub(crate) struct RowList {
    /// Otherwise there is no need to find a row.
    pub is_retracted: bool,
    /// The bytes of a cell's value that come before the row's own.
    pub header_bytes: usize,
}

fn by_hash(values: &[u8], key: &[u8]) -> MapKey {
    MapKey::of([&[BY_HASH], &keys::hash(values).to_le_bytes(), key])
}

impl RowList {
    /// The prefix is the first `shared` bytes of `key`.
    #[inline(always)]
    pub fn add(
        self,
        state: &mut KeyState,
        key: &[u8],
        shared: usize,
        header: &[u8],
        values: &[u8],
    ) -> Result<()> {
        if self.is_retracted && state.first(&key[..shared])?.is_some() {
            state.put(&by_hash(values, key), &[])?;
        }
        state.put(key, &[header, values])
    }

    /// The key of the first row with these values under `prefix`.
    pub fn find(self, state: &mut KeyState, prefix: &[u8], values: &[u8]) -> Result<Option<MapKey>> {
        let is_it = |(_, held): &(&[u8], &[u8])| held[self.header_bytes..] == *values;
        if let Some((key, _)) = state.first(prefix)?.filter(is_it) {
            return Ok(Some(key.into()));
        }
        let mut from = by_hash(values, prefix);
        let shared = from.len();
        while let Some((listed, _)) = state.next(&from, shared)? {
            from = MapKey::after(listed);
            let key = &from[shared - prefix.len()..from.len() - 1];
            if state.get(key)?.is_some_and(|held| is_it(&(key, held))) {
                return Ok(Some(key.into()));
            }
        }
        Ok(state.last(prefix)?.filter(is_it).map(|(key, _)| key.into()))
    }

    pub fn remove(self, state: &mut KeyState, key: &[u8], values: &[u8]) -> Result<()> {
        if self.is_retracted {
            state.delete(&by_hash(values, key))?;
        }
        state.delete(key)
    }

    /// Removes the first rows under `prefix`, while `take` returns true for their cells.
    #[inline]
    pub fn drain(
        self,
        state: &mut KeyState,
        prefix: &[u8],
        mut take: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        if !self.is_retracted {
            return state.drain(prefix, prefix.len(), take);
        }
        while let Some((key, held)) = state.first(prefix)?.filter(|(key, held)| take(key, held)) {
            let (listed, key) = (by_hash(&held[self.header_bytes..], key), MapKey::from(key));
            state.delete(&listed)?;
            state.delete(&key)?;
        }
        Ok(())
    }
}
