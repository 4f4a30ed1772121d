//! Random values. Each is a hash of its row's noise, so a row that is taken back has the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::by_row::values_by_row;
use super::{Call, Definition};
use crate::scalar::BoundExpr;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("RAND", 0..=1, |call| {
        values_by_row(&seeded(call, 0), "i", |_, seed| {
            let mut random = JavaRandom::new(seed[0]);
            Ok(Some(((random.next(26) << 27) + random.next(27)) as f64 / (1_u64 << FRACTION_BITS) as f64))
        })
    }),
    ("RAND_INTEGER", 1..=2, |call| {
        values_by_row(&seeded(call, 1), "ii", |_, numbers| match numbers[1] {
            bound @ 1..=0x7fff_ffff => Ok(Some(JavaRandom::new(numbers[0]).below(bound) as i32)),
            _ => Err("the bound must be an INT above 0".into()),
        })
    }),
    ("UUID", 0..=0, |_| {
        Ok(drawn(DataType::Utf8, |bits| {
            let text =
                |bits: u128| uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid().to_string();
            Arc::new(StringArray::from_iter_values(bits.into_iter().map(text)))
        }))
    }),
];

/// Each mention in a job draws its own bits.
fn drawn(data_type: DataType, column: fn(Vec<u128>) -> ArrayRef) -> BoundExpr {
    static MENTIONS: AtomicU64 = AtomicU64::new(0);
    let mention = MENTIONS.fetch_add(1, Ordering::Relaxed);
    let values =
        BoundExpr::kernel(&format!("RANDOM {mention}"), &[BoundExpr::noise()], data_type, move |args| {
            let noise = args[0].as_fixed_size_binary().iter();
            Ok(column(noise.map(|noise| xxh3_128_with_seed(noise.unwrap_or_default(), mention)).collect()))
        });
    values.saved_as("RANDOM")
}

/// The call with a seed for each row before its `others` arguments.
fn seeded(mut call: Call, others: usize) -> Call {
    if call.args.len() > others && call.args[0].constant().is_some_and(|seed| !seed.is_null()) {
        tracing::warn!(
            "the constant seed of {} is passed over; for the same values on each run, seed it with a column",
            call.name
        );
        call.args.remove(0);
    }
    if call.args.len() == others {
        call.args.insert(
            0,
            drawn(DataType::Int64, |bits| {
                Arc::new(Int64Array::from_iter_values(bits.into_iter().map(|bits| bits as i64)))
            }),
        );
    }
    call
}

/// The generator that Java specifies, so that a seed gives Flink's value.
struct JavaRandom(i64);

impl JavaRandom {
    const MULTIPLIER: i64 = 0x5_deec_e66d;

    fn new(seed: i64) -> Self {
        Self(seed ^ Self::MULTIPLIER)
    }

    fn next(&mut self, bits: u32) -> i64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        self.0 >> (48 - bits)
    }

    fn below(&mut self, bound: i64) -> i64 {
        loop {
            match self.next(31) {
                bits if bound.count_ones() == 1 => return (bound * bits) >> 31,
                bits if bits - bits % bound + bound <= 1 << 31 => return bits % bound,
                _ => {}
            }
        }
    }
}
