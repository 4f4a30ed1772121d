//! Aggregate functions, over state that lives beside its key.
//!
//! DataFusion's grouped accumulators keep all keys in one vector and give their state only by emptying
//! it. State here must move between threads by key group, and be saved while it is in use.

mod boxed;
mod distinct;
mod exact_sum;
mod form;

use arrow::array::{Array, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};

pub(super) use self::boxed::Boxed;
use self::exact_sum::ExactSum;
use self::form::{Form, carry_of, decimal_words};
use crate::error::Result;
use crate::keys::{Keys, as_words, fits_word, prefetch, word_bytes};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Function {
    Count,
    /// Of `Int64`, wrapping; of `Float64`; or of `Decimal128`, NULL on overflow.
    Sum,
    /// How often the `Sum` of the same `Int64` values has wrapped, plus their count over 2^32. The true sum is
    /// that many times 2^64 more. It has no state of its own.
    Carry,
    Min,
    Max,
    /// The first or last value to arrive.
    First,
    Last,
    /// The sum of squared distances from the mean, of `Float64`.
    SquaredDeviations,
    /// Strings in their order of arrival, with this between them.
    Join(String),
}

/// Every function passes over NULL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregate {
    pub function: Function,
    /// Only a count may have none.
    pub argument: Option<usize>,
    pub distinct: bool,
    /// A boolean column that says which rows count.
    pub filter: Option<usize>,
}

/// The state of all aggregates for one key.
pub(super) type Cells<'a> = (&'a [u64], &'a [Boxed]);
pub(super) type CellsMut<'a> = (&'a mut [u64], &'a mut [Boxed]);

/// Such state on its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    words: Box<[u64]>,
    boxes: Box<[Boxed]>,
}

impl Totals {
    pub(super) fn cells(&self) -> Cells<'_> {
        (&self.words, &self.boxes)
    }

    pub(super) fn cells_mut(&mut self) -> CellsMut<'_> {
        (&mut self.words, &mut self.boxes)
    }
}

struct Accumulator {
    aggregate: Aggregate,
    argument_type: DataType,
    form: Form,
    /// Values may be taken back.
    retracts: bool,
    /// Where its state starts among a key's words, or its boxes.
    offset: usize,
    width: usize,
}

/// The layout of one key's state, and the operations on it.
#[derive(Default)]
pub(super) struct Accumulators {
    accumulators: Vec<Accumulator>,
    /// The place among the results of each carry, and the accumulator that has it.
    carries: Vec<(usize, usize)>,
    pub words: usize,
    pub boxes: usize,
}

/// One aggregate's argument over a batch.
pub struct Argument {
    counted: Option<BooleanBuffer>,
    values: Values,
}

enum Values {
    None,
    Words(Int64Array),
    Floats(Float64Array),
    Decimals(Decimal128Array),
    Encoded(Keys),
}

impl Argument {
    #[inline]
    fn counts(&self, row: usize) -> bool {
        self.counted.as_ref().is_none_or(|counted| counted.value(row))
    }

    /// One row is a state with a count of one.
    #[inline]
    fn words(&self, row: usize, position: u64) -> [u64; 3] {
        match &self.values {
            Values::None | Values::Encoded(_) => [1, 0, 0],
            Values::Words(words) => [1, words.values()[row].cast_unsigned(), position],
            Values::Floats(floats) => [1, floats.values()[row].to_bits(), 0],
            Values::Decimals(decimals) => decimal_words(1, decimals.values()[row]),
        }
    }
}

impl Accumulators {
    pub fn new(aggregates: &[Aggregate], input: &Schema, retracts: bool) -> Self {
        let (mut words, mut boxes) = (0, 0);
        let stateful = || aggregates.iter().filter(|aggregate| aggregate.function != Function::Carry);
        let carries =
            aggregates.iter().enumerate().filter(|(_, aggregate)| aggregate.function == Function::Carry);
        let carries = carries.filter_map(|(place, carry)| {
            let sum = Aggregate { function: Function::Sum, ..carry.clone() };
            Some((place, stateful().position(|aggregate| *aggregate == sum)?))
        });
        let accumulators = stateful().map(|aggregate| {
            let argument_type =
                aggregate.argument.map_or(DataType::Null, |index| input.field(index).data_type().clone());
            let (form, width) = match (&aggregate.function, &argument_type) {
                (Function::Min, other) if fits_word(other) && !retracts => (Form::Least, 2),
                (Function::Max, other) if fits_word(other) && !retracts => (Form::Greatest, 2),
                (Function::First, other) if fits_word(other) && !retracts => (Form::First, 3),
                (Function::Last, other) if fits_word(other) && !retracts => (Form::Last, 3),
                _ if aggregate.distinct => (Form::Boxed, 1),
                (Function::Count, _) => (Form::Count, 1),
                (Function::Sum, DataType::Int64) => (Form::IntegerSum, 2),
                (Function::Sum, DataType::Float64) if retracts => (Form::Boxed, 1),
                (Function::Sum, DataType::Float64) => (Form::FloatSum, 2),
                (Function::Sum, _) => (Form::DecimalSum, 3),
                (Function::SquaredDeviations, _) if !retracts => (Form::Moments, 3),
                _ => (Form::Boxed, 1),
            };
            let used = if form == Form::Boxed { &mut boxes } else { &mut words };
            *used += width;
            Accumulator {
                aggregate: aggregate.clone(),
                argument_type,
                form,
                retracts,
                offset: *used - width,
                width,
            }
        });
        Self { accumulators: accumulators.collect(), carries: carries.collect(), words, boxes }
    }

    pub fn len(&self) -> usize {
        self.accumulators.len() + self.carries.len()
    }

    pub fn carries(&self) -> usize {
        self.carries.len()
    }

    /// Format 1 kept a rounded sum in two words, even where doubles are taken back.
    pub fn upgrade(&self, totals: &mut Totals) {
        if totals.words.len() <= self.words {
            return;
        }
        let (mut words, mut boxes) = (totals.words.to_vec(), std::mem::take(&mut totals.boxes).into_vec());
        let mut word = 0;
        for accumulator in &self.accumulators {
            if accumulator.sums_exactly() {
                let sum = ExactSum::of(f64::from_bits(words[word + 1]), words[word]);
                let is_empty = words.drain(word..word + 2).next() == Some(0);
                boxes
                    .insert(accumulator.offset, if is_empty { Boxed::Empty } else { Boxed::Sum(sum.into()) });
            } else if accumulator.form != Form::Boxed {
                word += accumulator.width;
            }
        }
        *totals = Totals { words: words.into(), boxes: boxes.into() };
    }

    pub fn arguments(&self, batch: &RecordBatch) -> Result<Vec<Argument>> {
        self.accumulators.iter().map(|accumulator| accumulator.argument(batch)).collect()
    }

    pub fn empty(&self) -> Totals {
        Totals { words: vec![0; self.words].into(), boxes: vec![Boxed::Empty; self.boxes].into() }
    }

    pub fn of_row(&self, arguments: &[Argument], row: usize) -> Totals {
        let mut totals = self.empty();
        self.update(totals.cells_mut(), arguments, row, 0);
        totals
    }

    /// Gives the totals of one row their place in the order of arrival.
    pub fn set_position(&self, totals: &mut Totals, position: u64) {
        for &Accumulator { form, offset, .. } in &self.accumulators {
            match form {
                Form::Boxed => totals.boxes[offset].set_position(position),
                Form::First | Form::Last => totals.words[offset + 2] = position,
                _ => {}
            }
        }
    }

    /// Fetches from memory what `update` will need: at `depth` 0 the cells, and at 1 what they point to.
    #[inline]
    pub fn warm(&self, (words, boxes): Cells, arguments: &[Argument], row: usize, depth: usize) {
        if depth == 0 {
            words.iter().step_by(8).chain(words.last()).for_each(|word| prefetch(Some(word)));
            return boxes.iter().for_each(|boxed| prefetch(Some(boxed)));
        }
        for (accumulator, argument) in self.accumulators.iter().zip(arguments) {
            if let (Values::Encoded(keys), Some(Boxed::Set(set))) =
                (&argument.values, boxes.get(accumulator.offset))
            {
                set.warm(keys.get(row));
            }
        }
    }

    #[inline(always)]
    pub fn update(&self, (words, boxes): CellsMut, arguments: &[Argument], row: usize, position: u64) {
        for (accumulator, argument) in self.accumulators.iter().zip(arguments) {
            match &argument.values {
                _ if !argument.counts(row) => {}
                Values::None => words[accumulator.offset] += 1,
                Values::Encoded(keys) => boxes[accumulator.offset].add(accumulator, keys.get(row), position),
                _ => {
                    accumulator.form.combine(&mut words[accumulator.offset..], &argument.words(row, position))
                }
            }
        }
    }

    pub fn retract(&self, (words, boxes): CellsMut, arguments: &[Argument], row: usize) {
        for (accumulator, argument) in self.accumulators.iter().zip(arguments) {
            match &argument.values {
                _ if !argument.counts(row) => {}
                Values::Encoded(keys) => boxes[accumulator.offset].remove(keys.get(row)),
                _ => accumulator.form.remove(&mut words[accumulator.offset..], &argument.words(row, 0)),
            }
        }
    }

    /// Takes back the totals of one row.
    pub fn subtract(&self, (words, boxes): CellsMut, (row_words, row_boxes): Cells) {
        for &Accumulator { form, offset, .. } in &self.accumulators {
            if form == Form::Boxed {
                boxes[offset].subtract(&row_boxes[offset]);
            } else if row_words[offset] > 0 {
                form.remove(&mut words[offset..], &row_words[offset..]);
            }
        }
    }

    #[inline(always)]
    pub fn merge(&self, (words, boxes): CellsMut, (other_words, other_boxes): Cells) {
        for accumulator @ &Accumulator { form, offset, .. } in &self.accumulators {
            if form == Form::Boxed {
                boxes[offset].merge(accumulator, &other_boxes[offset]);
            } else {
                form.combine(&mut words[offset..], &other_words[offset..]);
            }
        }
    }

    /// Appends the value of each aggregate, encoded as a key.
    #[inline]
    pub fn write_results(&self, (words, boxes): Cells, out: &mut Vec<u8>) {
        if !self.carries.is_empty() {
            return self.write_with_carries((words, boxes), out);
        }
        self.accumulators.iter().for_each(|accumulator| accumulator.write_result((words, boxes), out));
    }

    fn write_with_carries(&self, (words, boxes): Cells, out: &mut Vec<u8>) {
        let (mut stateful, mut carries) = (self.accumulators.iter(), self.carries.iter().peekable());
        for place in 0..self.len() {
            match carries.next_if(|carry| carry.0 == place).map(|carry| &self.accumulators[carry.1]) {
                Some(sum) if sum.form == Form::Boxed => {
                    out.extend(word_bytes(carry_of(&boxes[sum.offset].integer_sum())))
                }
                Some(sum) => out.extend(word_bytes(carry_of(&words[sum.offset..]))),
                None => stateful.next().into_iter().for_each(|next| next.write_result((words, boxes), out)),
            }
        }
    }
}

impl Accumulator {
    fn sums_exactly(&self) -> bool {
        let is_sum = self.aggregate.function == Function::Sum && !self.aggregate.distinct;
        is_sum && self.retracts && self.argument_type == DataType::Float64
    }

    #[inline]
    fn write_result(&self, (words, boxes): Cells, out: &mut Vec<u8>) {
        match self.form {
            Form::Count => out.extend_from_slice(&word_bytes(words[self.offset].cast_signed())),
            Form::Boxed => boxes[self.offset].write_result(self, out),
            form => form.write_result(&words[self.offset..], out),
        }
    }

    fn argument(&self, batch: &RecordBatch) -> Result<Argument> {
        let column = self.aggregate.argument.map(|index| batch.column(index));
        let mut counted = column.and_then(|column| column.logical_nulls());
        if let Some(filter) = self.aggregate.filter.map(|index| batch.column(index).as_boolean()) {
            let passed = NullBuffer::union(filter.nulls(), Some(&NullBuffer::new(filter.values().clone())));
            counted = NullBuffer::union(counted.as_ref(), passed.as_ref());
        }
        let values = match (self.form, column) {
            (Form::Count, _) | (_, None) => Values::None,
            (Form::IntegerSum | Form::Least | Form::Greatest | Form::First | Form::Last, Some(column)) => {
                Values::Words(as_words(column)?)
            }
            (Form::FloatSum | Form::Moments, Some(column)) => Values::Floats(column.as_primitive().clone()),
            (Form::DecimalSum, Some(column)) => Values::Decimals(column.as_primitive().clone()),
            (Form::Boxed, Some(column)) => {
                Values::Encoded(Keys::encode(std::slice::from_ref(column), column.len())?)
            }
        };
        Ok(Argument { counted: counted.map(NullBuffer::into_inner), values })
    }
}
