//! Encoded values without repeats, each with the position at which it first came.

use std::collections::HashMap;

use hashbrown::DefaultHashBuilder;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::keys::{Blob, Cell, OpenTable, WORD_WIDTH, WordKey};

type Positions = HashMap<Blob, u64, DefaultHashBuilder>;

/// NULL is never held, so its tag marks an empty cell.
impl Cell for WordKey {
    #[inline]
    fn is_empty(&self) -> bool {
        self[0] == 0
    }

    #[inline]
    fn hash(&self) -> u32 {
        let [_, number @ ..] = *self;
        let product = u128::from(u64::from_be_bytes(number)) * 0xD6E8_FEB8_6659_FD93;
        (((product >> 64) as u64 ^ product as u64) >> 32) as u32
    }
}

#[derive(Clone)]
pub(in crate::operators) enum Distinct {
    /// Numbers that are only counted take a quarter of the room without their positions, which count as zero.
    Words(OpenTable<WordKey>),
    Any(Box<Positions>),
}

impl Distinct {
    pub fn new(counts_words: bool) -> Self {
        if counts_words { Self::Words(OpenTable::default()) } else { Self::Any(Box::default()) }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Any(values) => values.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let (words, values) = match self {
            Self::Words(words) => (Some(words), None),
            Self::Any(values) => (None, Some(&**values)),
        };
        let values = values.into_iter().flatten().map(|(value, &position)| (&**value, position));
        words.into_iter().flat_map(OpenTable::iter).map(|word| (&word[..], 0)).chain(values)
    }

    pub fn set_position(&mut self, position: u64) {
        if let Self::Any(values) = self {
            values.values_mut().for_each(|held| *held = position);
        }
    }

    #[inline]
    pub fn warm(&self, value: &[u8]) {
        if let (Self::Words(words), Some(word)) = (self, value.first_chunk::<WORD_WIDTH>()) {
            words.warm(word.hash());
        }
    }

    #[inline]
    pub fn add(&mut self, value: &[u8], position: u64) {
        match self {
            Self::Words(words) => {
                let Some(word): Option<&WordKey> = value.first_chunk() else { return };
                if words.find(word.hash(), |held| held == word).is_none() {
                    words.insert(*word);
                }
            }
            Self::Any(values) => match values.get_mut(value) {
                Some(first) => *first = position.min(*first),
                None => drop(values.insert(value.into(), position)),
            },
        }
    }
}

impl Serialize for Distinct {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len()))?;
        self.iter().try_for_each(|(value, position)| {
            map.serialize_entry(serde_bytes::Bytes::new(value), &position)
        })?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::Any)
    }
}
