//! A quick way through a column whose cells are all digits, as most keys, counts and times since 1970 are.
//!
//! It reads each cell with the bytes before it, so that no branch depends on its length, and checks the column
//! as a whole. Any other column is left to the careful reader.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, TimestampMillisecondArray};
use arrow::datatypes::{DataType, TimeUnit};

use super::Span;
use crate::text::{EPOCH_MS, Spelling, ZEROS, parse_digits, value_of_digits};

/// A column is tried only if it starts with this many such cells.
const SAMPLED_CELLS: usize = 8;

pub(super) fn digit_column(
    bytes: &[u8],
    cells: impl ExactSizeIterator<Item = Span> + Clone,
    data_type: &DataType,
    spelling: &Spelling,
) -> Option<ArrayRef> {
    let numbers = || {
        let may_be = cells.clone().take(SAMPLED_CELLS).all(|cell| parse_digits(cell.of(bytes)).is_some());
        may_be.then(|| numbers_in(bytes, cells.clone()))?
    };
    let all = |numbers: &[i64], test: fn(i64) -> bool| numbers.iter().fold(true, |all, &it| all & test(it));
    Some(match data_type {
        DataType::Int64 => Arc::new(Int64Array::from(numbers()?)),
        DataType::Int32 => {
            let numbers = numbers().filter(|numbers| all(numbers, |it| it >> 31 == 0))?;
            Arc::new(Int32Array::from(numbers.iter().map(|&it| it as i32).collect::<Vec<_>>()))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _)
            if spelling.epoch_unit.is_none_or(|unit| unit == TimeUnit::Millisecond) =>
        {
            let times = numbers().filter(|times| all(times, |it| EPOCH_MS.contains(&it.cast_unsigned())))?;
            Arc::new(TimestampMillisecondArray::from(times).with_data_type(data_type.clone()))
        }
        _ => return None,
    })
}

fn numbers_in(bytes: &[u8], cells: impl ExactSizeIterator<Item = Span>) -> Option<Vec<i64>> {
    let (mut numbers, mut faults) = (vec![0; cells.len()], 0);
    for (number, cell) in numbers.iter_mut().zip(cells) {
        let mut last_digits = |word: &[u8; 8], count: u32| {
            let digits = (u64::from_le_bytes(*word) ^ ZEROS) & u64::MAX << (64 - 8 * count);
            // Any byte over 9 has its top bit set in one of these.
            faults |= digits | digits.wrapping_add(0x7676_7676_7676_7676);
            value_of_digits(digits)
        };
        let words = bytes.get(..cell.end as usize)?.last_chunk::<16>().map(|it| it.as_chunks().0);
        *number = match (cell.end - cell.start, words) {
            (len @ 1..=8, Some([_, low])) => last_digits(low, len).cast_signed(),
            (len @ 9..=16, Some([high, low])) => {
                (last_digits(high, len - 8) * 100_000_000 + last_digits(low, 8)).cast_signed()
            }
            _ => any_digits(cell.of(bytes))?,
        };
    }
    (faults & 0x8080_8080_8080_8080 == 0).then_some(numbers)
}

#[cold]
fn any_digits(text: &[u8]) -> Option<i64> {
    parse_digits(text)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::columns::{ColumnReader, Faults};

    #[test]
    fn what_it_takes_the_careful_reader_reads_alike() {
        let (mut rng, spelling, mut taken) = (SmallRng::seed_from_u64(1), Spelling::default(), 0);
        for _ in 0..6000 {
            let (mut bytes, mut cells, shift) = (Vec::new(), Vec::new(), rng.random_range(0..60));
            for _ in 0..rng.random_range(1..14) {
                let start = bytes.len() as u32;
                bytes.extend((rng.random::<u64>() >> shift >> rng.random_range(0..4)).to_string().bytes());
                cells.push(Span { start, end: bytes.len() as u32 });
                bytes.push(rng.random());
            }
            let spoilt = rng.random_range(0..2 * bytes.len());
            bytes.get_mut(spoilt).into_iter().for_each(|byte| *byte = rng.random());
            for data_type in
                [DataType::Int32, DataType::Int64, DataType::Timestamp(TimeUnit::Millisecond, None)]
            {
                let Some(quick) = digit_column(&bytes, cells.iter().copied(), &data_type, &spelling) else {
                    continue;
                };
                let mut reader =
                    ColumnReader { name: "", faults: &mut Faults::new(), spelling: Some(&spelling) };
                let careful = reader.read(&data_type, cells.iter().map(|cell| Some(cell.of(&bytes).into())));
                assert_eq!(&quick, &careful);
                taken += 1;
            }
        }
        assert!(taken > 4000, "{taken}");
    }
}
