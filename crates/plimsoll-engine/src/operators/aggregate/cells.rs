//! Aggregates whose state is cells in their key's map. Values are encoded as keys.

use super::exact_sum::ExactSum;
use super::form::{Form, decimal_words};
use super::percentiles::percentiles;
use super::{Accumulator, Function, Totals, Usage, prefix_of};
use crate::error::Result;
use crate::keys::{
    Joiner, MapKey, NULL_KEY, ShortKey, float_of_ordered, ordered_float, read_decimal, read_word,
    split_number, word_bytes,
};
use crate::store::KeyState;

/// After the prefix of an accumulator: cells whose keys start with a position, and with a value.
const BY_POSITION: u8 = 0;
const BY_VALUE: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cells {
    /// One cell, with the value that is the result and its position.
    Extreme,
    /// A count of each value.
    Sorted,
    /// The values by their positions. Where rows are taken back, also the positions by their values.
    Sequence,
    /// The positions of each value. Where nothing is taken out, only the first that came.
    DistinctSequence,
    /// One cell, from which a double can be taken back.
    ExactSum,
    ExactMoments,
}

fn float_of(value: &[u8]) -> f64 {
    float_of_ordered(read_word(value))
}

/// Changes a cell that counts.
fn count(state: &mut KeyState, key: &[u8], change: i64) -> Result<()> {
    state.update(key, 8, |bytes| {
        bytes.copy_from_slice(&count_in(bytes).saturating_add_signed(change).to_le_bytes())
    })
}

pub(super) fn count_in(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |&count| u64::from_le_bytes(count))
}

/// A value and its position, from the end of a key by value.
fn split_position(key: &[u8]) -> (&[u8], u64) {
    key.split_last_chunk().map_or((key, 0), |(value, &position)| (value, u64::from_be_bytes(position)))
}

impl Accumulator {
    #[inline(always)]
    pub(super) fn prefix(&self, scope: u64) -> ShortKey {
        prefix_of(scope).number(self.index as u64)
    }

    /// One value is a state with a count of one.
    #[inline]
    fn words_of(&self, value: &[u8], position: u64) -> [u64; 3] {
        match self.form {
            Form::Count => [1, 0, 0],
            Form::DecimalSum => decimal_words(1, read_decimal(value)),
            Form::FloatSum | Form::Moments => [1, float_of(value).to_bits(), 0],
            _ => [1, read_word(value).cast_unsigned(), position],
        }
    }

    /// Adds a value to an aggregate that has no cells.
    #[inline]
    pub fn add_to_words(&self, words: &mut [u64], value: &[u8], position: u64) {
        self.form.combine(&mut words[self.offset..], &self.words_of(value, position));
    }

    /// Adds a value `change` times, or takes it back.
    #[inline]
    pub(super) fn change(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        usage: Usage,
        (value, position): (&[u8], u64),
        change: i64,
    ) -> Result<()> {
        let Some(cells) = self.cells else {
            match change {
                1.. => self.add_to_words(&mut totals.words, value, position),
                _ => self.form.remove(&mut totals.words[self.offset..], &self.words_of(value, position)),
            }
            return Ok(());
        };
        let prefix = self.prefix(totals.scope);
        match cells {
            Cells::Extreme => self.offer(state, &prefix, value, position),
            Cells::Sorted => count(state, &prefix.bytes(value), change),
            Cells::Sequence | Cells::DistinctSequence if change < 0 => {
                let of_value = prefix.byte(BY_VALUE).bytes(value);
                let first = state.first(&of_value)?.map(|(key, _)| split_position(key).1);
                first
                    .map_or(Ok(()), |position| self.count_at(state, prefix, usage, (value, position), change))
            }
            Cells::Sequence | Cells::DistinctSequence => {
                // Rows that share a position keep their order. Those of a frame each have their own.
                let last = &mut totals.words[self.offset];
                *last = if usage == Usage::Sliding { position } else { position.max(*last + 1) };
                let is_needless = cells == Cells::DistinctSequence
                    && usage == Usage::Adding
                    && state.first(&prefix.byte(BY_VALUE).bytes(value))?.is_some();
                if is_needless { Ok(()) } else { self.count_at(state, prefix, usage, (value, *last), change) }
            }
            Cells::ExactSum | Cells::ExactMoments => {
                let mut sum = state.get(&prefix)?.map(ExactSum::read).unwrap_or_default();
                match cells {
                    Cells::ExactSum => sum.add(float_of(value), change),
                    _ => sum.add_with_square(float_of(value), change),
                }
                if sum.is_empty() {
                    state.delete(&prefix)
                } else {
                    state.put(&prefix, &[bytemuck::cast_slice(&sum.words())])
                }
            }
        }
    }

    fn count_at(
        &self,
        state: &mut KeyState,
        prefix: ShortKey,
        usage: Usage,
        (value, position): (&[u8], u64),
        change: i64,
    ) -> Result<()> {
        if self.cells == Some(Cells::Sequence) {
            count(
                state,
                &MapKey::of([&prefix.byte(BY_POSITION), &ShortKey::default().number(position), value]),
                change,
            )?;
        }
        if self.cells == Some(Cells::DistinctSequence) || usage == Usage::Retracting {
            count(state, &MapKey::of([&prefix.byte(BY_VALUE), value, &position.to_be_bytes()]), change)?;
        }
        Ok(())
    }

    /// `held` is the value of an extreme's cell.
    #[inline]
    fn replaces(&self, held: &[u8], value: &[u8], position: u64) -> bool {
        match self.aggregate.function {
            Function::Min => *value < held[8..],
            Function::Max => *value > held[8..],
            Function::First => position < count_in(held),
            _ => position >= count_in(held),
        }
    }

    #[inline(always)]
    pub(super) fn offer(&self, state: &mut KeyState, key: &[u8], value: &[u8], position: u64) -> Result<()> {
        if state.get(key)?.is_none_or(|held| self.replaces(held, value, position)) {
            state.put(key, &[&position.to_le_bytes(), value])?;
        }
        Ok(())
    }

    /// Adds the cells of `other`, or with a negative `sign` takes them out.
    pub(super) fn merge_cells(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        other: &Totals,
        sign: i64,
    ) -> Result<()> {
        let (own, prefix) = (self.prefix(totals.scope), self.prefix(other.scope));
        totals.words[self.offset] = totals.words[self.offset].max(other.words[self.offset]);
        let mut from = MapKey::from(&*prefix);
        while let Some((key, value)) = state.next(&from, prefix.len())? {
            let value = MapKey::from(value);
            from = MapKey::after(key);
            match self.cells {
                Some(Cells::Extreme) => self.offer(state, &own, &value[8..], count_in(&value))?,
                _ => count(
                    state,
                    &own.bytes(&from[prefix.len()..from.len() - 1]),
                    sign * count_in(&value).cast_signed(),
                )?,
            }
        }
        Ok(())
    }

    fn joiner<'a>(&'a self, out: &'a mut Vec<u8>) -> Joiner<'a> {
        match &self.aggregate.function {
            Function::Join(separator) => Joiner::string(separator, out),
            _ => Joiner::list(out),
        }
    }

    /// An extreme also takes in that of the scope `earlier`.
    pub(super) fn write_cells(
        &self,
        state: &mut KeyState,
        scope: u64,
        earlier: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (prefix, start) = (self.prefix(scope), out.len());
        if self.cells == Some(Cells::Extreme) && earlier.is_none() {
            out.extend_from_slice(state.get(&prefix)?.map_or(NULL_KEY, |held| &held[8..]));
            return Ok(());
        }
        let by_position = prefix.byte(BY_POSITION);
        let shared = by_position.len();
        match (self.cells, &self.aggregate.function) {
            (Some(Cells::Sorted), Function::Min) => {
                out.extend(state.first(&prefix)?.map_or(&[][..], |(key, _)| &key[prefix.len()..]))
            }
            (Some(Cells::Sorted), Function::Collect) => {
                let mut entries = Joiner::list(out);
                state.scan(&prefix, prefix.len(), |key, count| {
                    entries.push_entry(&key[prefix.len()..], &word_bytes(count_in(count).cast_signed()));
                    true
                })?;
                entries.push_nothing();
            }
            (Some(Cells::Sorted), Function::Percentiles(shares)) => {
                let mut list = Joiner::list(out);
                for value in percentiles(state, &prefix, shares)? {
                    list.push(&word_bytes(ordered_float(value)));
                }
            }
            (Some(Cells::Sorted), _) => {
                out.extend(state.last(&prefix)?.map_or(&[][..], |(key, _)| &key[prefix.len()..]))
            }
            (Some(Cells::Sequence), Function::Join(_) | Function::List) => {
                let mut joined = self.joiner(out);
                state.scan(&by_position, shared, |key, times| {
                    (0..count_in(times)).for_each(|_| joined.push(split_number(&key[shared..]).1));
                    true
                })?;
            }
            (Some(Cells::Sequence), function) => {
                let cell = if *function == Function::First {
                    state.first(&by_position)?
                } else {
                    state.last(&by_position)?
                };
                out.extend(cell.map_or(&[][..], |(key, _)| split_number(&key[shared..]).1));
            }
            (Some(Cells::DistinctSequence), _) => {
                let (mut from, mut values) = (MapKey::from(&*prefix.byte(BY_VALUE)), Vec::new());
                while let Some((key, _)) = state.next(&from, shared)? {
                    let (value, position) = split_position(key);
                    values.push((position, value[shared..].to_vec()));
                    from = MapKey::after_all(value);
                }
                values.sort_unstable();
                let mut joined = self.joiner(out);
                values.iter().for_each(|(_, value)| joined.push(value));
            }
            (Some(cells @ (Cells::ExactSum | Cells::ExactMoments)), _) => {
                if let Some(sum) = state.get(&prefix)?.map(ExactSum::read) {
                    let result =
                        if cells == Cells::ExactSum { sum.result() } else { sum.squared_deviations() };
                    out.extend(word_bytes(ordered_float(result)));
                }
            }
            _ => {
                let before = earlier.map(|earlier| {
                    Ok::<_, crate::Error>(state.get(&self.prefix(earlier))?.map(MapKey::from))
                });
                let before = before.transpose()?.flatten();
                let own = state.get(&prefix)?.filter(|own| {
                    before.as_ref().is_none_or(|held| self.replaces(held, &own[8..], count_in(own)))
                });
                out.extend_from_slice(own.or(before.as_deref()).map_or(&[], |held| &held[8..]));
            }
        }
        if out.len() == start {
            out.extend(NULL_KEY);
        }
        Ok(())
    }
}
