//! What the aggregates take from rows: straight from a batch, or stored until the row's turn has come.

use arrow::array::{Array, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::channel::member_hash;
use super::form::{Form, decimal_words};
use super::{Accumulator, Accumulators, Totals};
use crate::error::Result;
use crate::keys::{Keys, as_words, put_field, take_field};

/// Those of a batch.
pub struct Arguments {
    flat: Vec<(Counted, Values)>,

    pub(super) channels: Vec<ChannelValues>,
}

pub(super) struct ChannelValues {
    pub values: Keys,
    /// For each row, a bit for each of the channel's accumulators that counts it.
    pub counted: Vec<u8>,
    /// Of the values as members of a set, if the channel has a gate.
    pub hashes: Vec<u64>,
}

/// With none, every row counts.
struct Counted(Option<BooleanBuffer>);

enum Values {
    None,
    Words(Int64Array),
    Floats(Float64Array),
    Decimals(Decimal128Array),
}

#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    In(&'a Arguments, usize),
    /// What [`Accumulators::write_row`] wrote.
    Stored(&'a [u8]),
}

impl Counted {
    fn new(accumulator: &Accumulator, batch: &RecordBatch) -> Self {
        let mut counted =
            accumulator.aggregate.argument.and_then(|index| batch.column(index).logical_nulls());
        if let Some(filter) = accumulator.aggregate.filter.map(|index| batch.column(index).as_boolean()) {
            let passed = NullBuffer::union(filter.nulls(), Some(&NullBuffer::new(filter.values().clone())));
            counted = NullBuffer::union(counted.as_ref(), passed.as_ref());
        }
        Self(counted.map(NullBuffer::into_inner))
    }

    #[inline(always)]
    fn has(&self, row: usize) -> bool {
        self.0.as_ref().is_none_or(|counted| counted.value(row))
    }
}

impl Values {
    fn new(accumulator: &Accumulator, batch: &RecordBatch) -> Result<Self> {
        Ok(match (accumulator.form, accumulator.aggregate.argument.map(|index| batch.column(index))) {
            (Form::Count | Form::Cells, _) | (_, None) => Self::None,
            (Form::FloatSum | Form::Moments, Some(column)) => Self::Floats(column.as_primitive().clone()),
            (Form::DecimalSum, Some(column)) => Self::Decimals(column.as_primitive().clone()),
            (_, Some(column)) => Self::Words(as_words(column)?),
        })
    }

    /// One row is a state with a count of one.
    #[inline(always)]
    fn words(&self, row: usize, position: u64) -> [u64; 3] {
        match self {
            Self::None => [1, 0, 0],
            Self::Words(words) => [1, words.values()[row].cast_unsigned(), position],
            Self::Floats(floats) => [1, floats.values()[row].to_bits(), 0],
            Self::Decimals(decimals) => decimal_words(1, decimals.values()[row]),
        }
    }
}

impl Arguments {
    /// The row's value for a channel, and a bit for each of the channel's accumulators that counts it.
    #[inline]
    pub(super) fn of_channel(&self, channel: usize, row: usize) -> (&[u8], u8) {
        let channel = &self.channels[channel];
        (channel.values.get(row), channel.counted[row])
    }
}

impl Accumulators {
    pub fn arguments(&self, batch: &RecordBatch) -> Result<Arguments> {
        let flat = self
            .all
            .iter()
            .filter(|it| it.is_flat())
            .map(|it| Ok((Counted::new(it, batch), Values::new(it, batch)?)));
        let channels = self.channels.iter().map(|channel| {
            let (values, rows) = (Keys::of(batch, channel.argument.as_slice())?, 0..batch.num_rows());
            let mut counted = vec![0; rows.len()];
            for (bit, &index) in channel.accumulators.iter().enumerate() {
                match Counted::new(&self.all[index], batch).0 {
                    Some(rows) => rows.set_indices().for_each(|row| counted[row] |= 1 << bit),
                    None => counted.iter_mut().for_each(|bits| *bits |= 1 << bit),
                }
            }
            let hashes =
                rows.take_while(|_| channel.is_gated).map(|row| member_hash(values.get(row))).collect();
            Ok(ChannelValues { values, counted, hashes })
        });
        Ok(Arguments { flat: flat.collect::<Result<_>>()?, channels: channels.collect::<Result<_>>()? })
    }

    /// Adds a row to the aggregates that need only their words.
    #[inline(always)]
    pub fn add_words(&self, words: &mut [u64], arguments: &Arguments, row: usize, position: u64) {
        for (&(form, offset), (counted, values)) in self.flat.iter().zip(&arguments.flat) {
            match values {
                _ if !counted.has(row) => {}
                Values::None => words[offset] += 1,
                _ => form.combine(&mut words[offset..], &values.words(row, position)),
            }
        }
    }

    pub(super) fn retract_words(&self, words: &mut [u64], arguments: &Arguments, row: usize) {
        for (&(form, offset), (counted, values)) in self.flat.iter().zip(&arguments.flat) {
            if counted.has(row) {
                form.remove(&mut words[offset..], &values.words(row, 0));
            }
        }
    }

    #[inline(always)]
    pub fn write_row(&self, arguments: &Arguments, row: usize, out: &mut Vec<u8>) {
        let mut totals = self.empty(0);
        self.add_words(&mut totals.words, arguments, row, 0);
        let values = (0..self.channels.len()).map(|channel| arguments.of_channel(channel, row));
        Self::write_stored(&totals, values, out);
    }

    /// `totals` has the words of the row alone. `values` are as [`Arguments::of_channel`] gives them.
    #[inline]
    pub fn write_stored<'a>(
        totals: &Totals,
        values: impl Iterator<Item = (&'a [u8], u8)>,
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(totals.bytes());
        values.for_each(|(value, counted)| put_field(out, &[&[counted], value]));
    }

    #[inline(always)]
    pub fn add_stored_words(&self, words: &mut [u64], stored: &[u8], position: u64) {
        let mut own = Totals::from_bytes(&stored[..8 * self.words], 0).words;
        for &(form, offset) in self.flat.iter().filter(|(form, _)| matches!(form, Form::First | Form::Last)) {
            own[offset + form.width() - 1] = position;
        }
        self.merge_words(words, &own);
    }

    /// What [`Arguments::of_channel`] gives, for each channel.
    #[inline]
    pub(super) fn values_of<'a>(&self, row: Row<'a>) -> impl Iterator<Item = (&'a [u8], u8)> {
        let mut fields = if let Row::Stored(stored) = row { &stored[8 * self.words..] } else { &[][..] };
        (0..self.channels.len()).map(move |channel| match row {
            Row::In(arguments, row) => arguments.of_channel(channel, row),
            Row::Stored(_) => take_field(&mut fields)
                .split_first()
                .map_or((&[][..], 0), |(&counted, value)| (value, counted)),
        })
    }
}
