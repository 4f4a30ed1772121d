//! The states of a program's operator, kept as its own values while there is room.
//!
//! Encoding one for each row would cost as much as it is large. So a state goes into the store only for a
//! checkpoint, or when it has to leave memory.

use std::any::Any;
use std::sync::Arc;

use hashbrown::HashMap;
use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::keys::{self, Blob, KEY_GROUPS, ShortKey};
use crate::memory::{Budget, Charge, Meter};
use crate::store::{KeyState, ONLY_NAMESPACE, Store};

/// The word that says whether the key has a state, and the cells that hold that in pieces.
pub(super) const HAS_STATE: usize = 0;
const STATE: u8 = 1;
const PIECE_BYTES: usize = 1 << 20;
/// What a value takes in memory cannot be known. It is taken to be this many times its encoded size.
const EXPANSION: usize = 8;
/// A state is measured again once it has been used this share of its encoded bytes in times.
const BYTES_PER_USE: usize = 64;

struct Cached<S> {
    state: Option<S>,
    bytes: usize,
    uses_until_measured: usize,
    is_dirty: bool,
    is_used: bool,
}

struct Group<S> {
    states: HashMap<Blob, Cached<S>>,
    charge: Charge,
}

pub(super) struct Cache<S> {
    groups: Vec<Group<S>>,
    budget: Arc<Budget>,
    meter: Arc<Meter>,
    next_emptied: usize,
}

/// Makes `encoded` the saved state of a key.
pub(crate) fn put_state(state: &mut KeyState, encoded: &[u8]) -> Result<()> {
    state.words_mut()[HAS_STATE] = 1;
    state.remove_all(&[STATE])?;
    (0..)
        .zip(encoded.chunks(PIECE_BYTES))
        .try_for_each(|(index, piece)| state.put(&ShortKey::new(STATE).number(index), &[piece]))
}

fn read_state<S: DeserializeOwned>(state: &mut KeyState) -> Result<Option<S>> {
    let mut encoded = Vec::new();
    state.scan(&[STATE], 1, |_, piece| {
        encoded.extend_from_slice(piece);
        true
    })?;
    Ok((state.words()[HAS_STATE] != 0).then(|| postcard::from_bytes(&encoded)).transpose()?)
}

impl<S: Serialize> Cached<S> {
    fn write(&mut self, key: &[u8], store: &mut Store) -> Result<()> {
        if let (true, Some(own)) = (std::mem::take(&mut self.is_dirty), &self.state)
            && let Some(mut state) = store.find(ONLY_NAMESPACE, key, keys::hash(key))?
        {
            let encoded = postcard::to_stdvec(own)
                .map_err(|cause| Error::State(format!("the state cannot be saved: {cause}")))?;
            put_state(&mut state, &encoded)?;
        }
        Ok(())
    }
}

impl<S: Serialize + DeserializeOwned + Send + 'static> Cache<S> {
    pub fn new(budget: &Arc<Budget>, operator: usize) -> Self {
        let meter = budget.meter_of(operator).child();
        let groups = (0..KEY_GROUPS).map(|_| Group { states: HashMap::new(), charge: Charge::new(&meter) });
        Self { groups: groups.collect(), budget: budget.clone(), meter, next_emptied: 0 }
    }

    pub fn with_state<R>(
        &mut self,
        state: &mut KeyState,
        work: impl FnOnce(&mut Option<S>) -> R,
    ) -> Result<R> {
        let key = Blob::from(state.key());
        let Group { states, charge } = &mut self.groups[keys::group_of(keys::hash(&key))];
        let mut entry = match states.entry(key) {
            hashbrown::hash_map::Entry::Occupied(known) => known,
            unknown => unknown.insert(Cached {
                state: read_state(state)?,
                bytes: 0,
                uses_until_measured: 0,
                is_dirty: true,
                is_used: false,
            }),
        };
        let (fixed_bytes, cached) = (entry.key().len() + 2 * size_of::<(Blob, Cached<S>)>(), entry.get_mut());
        let (result, had_bytes) = (work(&mut cached.state), cached.bytes);
        (cached.is_dirty, cached.is_used) = (true, had_bytes > 0);
        cached.uses_until_measured = cached.uses_until_measured.checked_sub(1).unwrap_or_else(|| {
            let encoded_bytes = postcard::serialize_with_flavor(&cached.state, Size::default()).unwrap_or(0);
            cached.bytes = fixed_bytes + EXPANSION * encoded_bytes;
            encoded_bytes / BYTES_PER_USE + 3
        });
        let has_state = cached.state.is_some();
        charge.set(charge.bytes() + if has_state { cached.bytes } else { 0 } - had_bytes);
        if !has_state {
            entry.remove();
            state.remove_all(&[STATE])?;
        }
        if state.words()[HAS_STATE] != u64::from(has_state) {
            state.words_mut()[HAS_STATE] = has_state.into();
        }
        Ok(result)
    }

    pub fn save(&mut self, store: &mut Store) -> Result<()> {
        for (key, cached) in self.groups.iter_mut().flat_map(|group| &mut group.states) {
            cached.write(key, store)?;
            store.make_room()?;
        }
        Ok(())
    }

    /// While memory is short, moves into the store the states that have not been used since it last came by.
    pub fn make_room(&mut self, store: &mut Store) -> Result<()> {
        for _ in 0..KEY_GROUPS {
            if !self.budget.is_exceeded() || self.meter.bytes() <= self.budget.limit_bytes() / 16 {
                break;
            }
            self.next_emptied = (self.next_emptied + 1) % KEY_GROUPS;
            let Group { states, charge } = &mut self.groups[self.next_emptied];
            for (key, mut cached) in states.extract_if(|_, cached| !std::mem::take(&mut cached.is_used)) {
                cached.write(&key, store)?;
                charge.set(charge.bytes() - cached.bytes);
            }
            states.shrink_to(2 * states.len());
        }
        Ok(())
    }

    pub fn exchange(&mut self, group: usize, other: Option<Box<dyn Any + Send>>) -> Box<dyn Any + Send> {
        let states: HashMap<Blob, Cached<S>> =
            other.and_then(|other| other.downcast().ok()).map(|it| *it).unwrap_or_default();
        self.groups[group].charge.set(states.values().map(|cached| cached.bytes).sum());
        Box::new(std::mem::replace(&mut self.groups[group].states, states))
    }
}
