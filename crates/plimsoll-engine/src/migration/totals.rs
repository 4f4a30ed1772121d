//! The state of aggregates in format 1: some words, and a box for each aggregate that needed more.

use arrow::datatypes::DataType;
use serde::Deserialize;

use super::misfit;
use crate::error::Result;
use crate::keys::{Blob, fits_word, ordered_float, word_bytes};
use crate::operators::Function;
use crate::operators::aggregate::{Accumulator, Accumulators, Totals};
use crate::store::KeyState;

/// Beside a value is the position at which it came, or else how often it is there.
#[derive(Deserialize)]
pub(super) enum Boxed {
    Empty,
    One(Blob, u64),
    Set(Vec<(Blob, u64)>),
    List(Vec<(u64, Blob)>),
    Counts(Vec<(Blob, u64)>),
}

#[derive(Deserialize)]
pub(super) struct OldTotals {
    pub words: Vec<u64>,
    pub boxes: Vec<Boxed>,
}

/// A value, its position, and how often it is there.
type Held = (Blob, u64, i64);

/// How many words the aggregate had, unless it had a box.
pub(super) fn old_width(accumulator: &Accumulator, retracts: bool) -> Option<usize> {
    match (&accumulator.aggregate.function, &accumulator.argument_type) {
        (Function::Min | Function::Max, other) if fits_word(other) && !retracts => Some(2),
        (Function::First | Function::Last, other) if fits_word(other) && !retracts => Some(3),
        _ if accumulator.aggregate.distinct => None,
        (Function::Count, _) => Some(1),
        (Function::Sum, DataType::Int64 | DataType::Float64) => Some(2),
        (Function::Sum, _) => Some(3),
        (Function::SquaredDeviations, _) if !retracts => Some(3),
        _ => None,
    }
}

/// Totals taken apart: the words that mean what they did, and for each accumulator the values to give it anew.
pub(super) struct Parts {
    pub words: Totals,
    values: Vec<Vec<Held>>,
}

impl Parts {
    /// `retracts` says whether format 1 could take rows back from them.
    pub fn new(
        mut words: &[u64],
        boxes: &[Boxed],
        accumulators: &Accumulators,
        retracts: bool,
    ) -> Result<Self> {
        let (mut parts, mut boxes) =
            (Self { words: accumulators.empty(0), values: Vec::new() }, boxes.iter());
        for accumulator in &accumulators.all {
            let own = old_width(accumulator, retracts)
                .map(|width| words.split_off(..width).ok_or_else(misfit))
                .transpose()?;
            let mut values: Vec<Held> = match own {
                // A rounded sum, from which values could be taken back. It stands as one value among zeros.
                Some(&[count, sum]) if count > 0 && accumulator.cells.is_some() => {
                    let encoded = |value: f64| Blob::from(&word_bytes(ordered_float(value))[..]);
                    vec![(encoded(f64::from_bits(sum)), 0, 1), (encoded(0.0), 0, count.cast_signed() - 1)]
                }
                Some(own) => {
                    if accumulator.cells.is_none() {
                        parts.words.words[accumulator.offset..][..own.len()].copy_from_slice(own);
                    }
                    Vec::new()
                }
                None => match boxes.next().ok_or_else(misfit)? {
                    Boxed::Empty => Vec::new(),
                    Boxed::One(value, position) => vec![(value.clone(), *position, 1)],
                    Boxed::Set(values) => {
                        values.iter().map(|(value, position)| (value.clone(), *position, 1)).collect()
                    }
                    Boxed::List(values) => {
                        values.iter().map(|(position, value)| (value.clone(), *position, 1)).collect()
                    }
                    Boxed::Counts(values) => {
                        values.iter().map(|(value, count)| (value.clone(), 0, count.cast_signed())).collect()
                    }
                },
            };
            values.sort_by_key(|&(_, position, _)| position);
            if matches!(accumulator.aggregate.function, Function::Join(_)) {
                // Values that shared a position had only their order in the list.
                (1..values.len())
                    .for_each(|index| values[index].1 = values[index].1.max(values[index - 1].1 + 1));
            }
            if own.is_none() && accumulator.is_flat() {
                // Only a frame that slides had boxes where it now has words, and then for one row at a time.
                values.drain(..).for_each(|(value, position, _)| {
                    accumulator.add_to_words(&mut parts.words.words, &value, position)
                });
            }
            parts.values.push(values);
        }
        Ok(parts)
    }

    pub fn of(old: &OldTotals, accumulators: &Accumulators, retracts: bool) -> Result<Self> {
        Self::new(&old.words, &old.boxes, accumulators, retracts)
    }

    pub fn add_to(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        accumulators: &Accumulators,
    ) -> Result<()> {
        accumulators.merge_words(&mut totals.words, &self.words.words);
        for (index, values) in self.values.iter().enumerate() {
            for (value, position, count) in values.iter().filter(|&&(_, _, count)| count > 0) {
                accumulators.add_value(state, totals, index, (value, *position), *count)?;
            }
        }
        Ok(())
    }

    /// Appends the totals of one row as its stored arguments.
    pub fn write_row(&self, accumulators: &Accumulators, out: &mut Vec<u8>) {
        let values = accumulators.channels().map(|members| {
            let firsts = || members.iter().map(|&index| self.values[index].first());
            let counted = firsts().rev().fold(0, |bits, first| bits << 1 | u8::from(first.is_some()));
            (firsts().flatten().next().map_or(&[][..], |(value, ..)| value), counted)
        });
        Accumulators::write_stored(&self.words, values, out);
    }
}
