//! Aggregates whose state does not fit in a few words. Values are encoded as keys.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::distinct::Distinct;
use super::exact_sum::ExactSum;
use super::form::{Form, decimal_words};
use super::{Accumulator, Function};
use crate::keys::{
    Blob, NULL_KEY, fits_word, float_of_ordered, ordered_float, read_decimal, read_word, same_bytes,
    word_bytes, write_joined,
};

/// Beside each value is the position at which it came, or first came.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::operators) enum Boxed {
    #[default]
    Empty,
    One(Blob, u64),
    Set(Distinct),
    List(Vec<(u64, Blob)>),
    /// Where values may be taken back: how often each is there.
    Counts(BTreeMap<Blob, u64>),
    /// Where doubles may be taken back.
    Sum(Box<ExactSum>),
}

fn float_of(value: &[u8]) -> f64 {
    float_of_ordered(read_word(value))
}

impl Boxed {
    #[inline]
    pub(super) fn merge(&mut self, accumulator: &Accumulator, other: &Self) {
        match (self, other) {
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more, 1),
            (empty, Self::Sum(_)) => *empty = other.clone(),
            (own, _) => other.for_each(|value, position| own.add(accumulator, value, position)),
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        match (self, other) {
            (Self::Sum(sum), Self::Sum(less)) => sum.merge(less, -1),
            (own, _) => other.for_each(|value, _| own.remove(value)),
        }
    }

    fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a [u8], u64)) {
        match self {
            Self::Empty | Self::Sum(_) => {}
            Self::One(value, position) => visit(value, *position),
            Self::Set(values) => values.iter().for_each(|(value, position)| visit(value, position)),
            Self::List(values) => values.iter().for_each(|(position, value)| visit(value, *position)),
            Self::Counts(values) => {
                values.iter().for_each(|(value, &count)| (0..count).for_each(|_| visit(value, 0)))
            }
        }
    }

    pub(super) fn set_position(&mut self, position: u64) {
        match self {
            Self::Empty | Self::Counts(_) | Self::Sum(_) => {}
            Self::One(_, held) => *held = position,
            Self::Set(values) => values.set_position(position),
            Self::List(values) => values.iter_mut().for_each(|(held, _)| *held = position),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, accumulator: &Accumulator, value: &[u8], position: u64) {
        match self {
            Self::Set(values) => values.add(value, position),
            _ => self.add_any(accumulator, value, position),
        }
    }

    fn add_any(&mut self, accumulator: &Accumulator, value: &[u8], position: u64) {
        let function = &accumulator.aggregate.function;
        match self {
            Self::Empty => {
                *self = match function {
                    Function::First | Function::Last | Function::Join(_) if accumulator.retracts => {
                        Self::List(Vec::new())
                    }
                    _ if accumulator.sums_exactly() => Self::Sum(Box::default()),
                    _ if accumulator.retracts => Self::Counts(BTreeMap::new()),
                    Function::Min | Function::Max | Function::First | Function::Last => {
                        Self::One(value.into(), position)
                    }
                    _ if accumulator.aggregate.distinct => Self::Set(Distinct::new(
                        *function == Function::Count && fits_word(&accumulator.argument_type),
                    )),
                    _ => Self::List(Vec::new()),
                };
                self.add(accumulator, value, position);
            }
            Self::One(held, held_position) => {
                let replaces = match function {
                    Function::Min | Function::Max if same_bytes(value, held) => false,
                    Function::Min => *value < **held,
                    Function::Max => *value > **held,
                    Function::First => position < *held_position,
                    _ => position >= *held_position,
                };
                if replaces {
                    (*held, *held_position) = (value.into(), position);
                }
            }
            Self::Set(values) => values.add(value, position),
            Self::List(values) => values.push((position, value.into())),
            Self::Counts(values) => *values.entry(value.into()).or_default() += 1,
            Self::Sum(sum) => sum.add(float_of(value), 1),
        }
    }

    pub(super) fn remove(&mut self, value: &[u8]) {
        match self {
            Self::List(values) => {
                drop(values.iter().position(|(_, held)| **held == *value).map(|place| values.remove(place)))
            }
            Self::Counts(values) => match values.get_mut(value) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(values.remove(value)),
            },
            Self::Sum(sum) => sum.add(float_of(value), -1),
            _ => {}
        }
    }

    fn in_arrival_order(&self, is_distinct: bool) -> Vec<&[u8]> {
        let mut values = Vec::new();
        self.for_each(|value, position| values.push((position, value)));
        if is_distinct {
            values.sort_unstable_by_key(|&(position, value)| (value, position));
            values.dedup_by_key(|&mut (_, value)| value);
        }
        values.sort_by_key(|&(position, _)| position);
        values.into_iter().map(|(_, value)| value).collect()
    }

    #[inline]
    pub(super) fn write_result(&self, accumulator: &Accumulator, out: &mut Vec<u8>) {
        let value = match (&accumulator.aggregate.function, self) {
            (Function::Count, Self::Set(values)) => {
                return out.extend_from_slice(&word_bytes(values.len() as i64));
            }
            (Function::Count, Self::Counts(values)) => {
                return out.extend_from_slice(&word_bytes(values.len() as i64));
            }
            (Function::Count, _) => return out.extend(word_bytes(0)),
            (_, Self::Sum(sum)) => match sum.result() {
                Some(sum) => return out.extend(word_bytes(ordered_float(sum))),
                None => None,
            },
            (_, Self::One(value, _)) => Some(value),
            (Function::Min, Self::Counts(values)) => values.keys().next(),
            (Function::Max, Self::Counts(values)) => values.keys().next_back(),
            (Function::First, Self::List(values)) => values.first().map(|(_, value)| value),
            (Function::Last, Self::List(values)) => values.last().map(|(_, value)| value),
            _ => return self.write_total(accumulator, out),
        };
        out.extend_from_slice(value.map_or(NULL_KEY, |value| value));
    }

    #[inline(never)]
    fn write_total(&self, accumulator: &Accumulator, out: &mut Vec<u8>) {
        let values = self.in_arrival_order(accumulator.aggregate.distinct);
        let form = match (&accumulator.aggregate.function, &accumulator.argument_type) {
            _ if values.is_empty() => return out.extend(NULL_KEY),
            (Function::Join(separator), _) => return write_joined(&values, separator, out),
            (Function::SquaredDeviations, _) => Form::Moments,
            (_, DataType::Int64) => Form::IntegerSum,
            (_, DataType::Float64) => Form::FloatSum,
            _ => Form::DecimalSum,
        };
        form.write_result(&total_of(form, &values), out);
    }

    /// The state of the sum of its distinct integers.
    pub(super) fn integer_sum(&self) -> [u64; 3] {
        total_of(Form::IntegerSum, &self.in_arrival_order(true))
    }
}

fn total_of(form: Form, values: &[&[u8]]) -> [u64; 3] {
    let mut state = [0; 3];
    for value in values {
        let one = match form {
            Form::IntegerSum => [1, read_word(value).cast_unsigned(), 0],
            Form::DecimalSum => decimal_words(1, read_decimal(value)),
            _ => [1, float_of(value).to_bits(), 0],
        };
        form.combine(&mut state, &one);
    }
    state
}
