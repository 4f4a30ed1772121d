//! A sum of doubles from which a value can be taken back without a trace.
//!
//! A rounded sum cannot do that: adding 3.4e38 wipes out 20.5, and NaN never leaves. This keeps the exact sum
//! as a few doubles that do not overlap (Shewchuk's expansion), and counts what is not finite.

use smallvec::SmallVec;

/// Values from here up are summed apart, scaled down, so that no partial sum can overflow.
const HUGE: f64 = 1e280;
/// 2^-100. A power of two scales exactly.
const SCALE: f64 = 1.0 / (1_u128 << 100) as f64;
/// Sums of the squares of larger values could overflow.
const MOST_SQUARED: f64 = 1e140;

/// Each rises in size.
type Expansion = SmallVec<[f64; 8]>;

#[derive(Default)]
pub(super) struct ExactSum {
    values: i64,
    nans: i64,
    /// The positive ones, and the negative.
    infinities: [i64; 2],
    usual: Expansion,
    /// The sum of the huge values; or where squares are kept, of those.
    other: Expansion,
}

fn grow(parts: &mut Expansion, mut value: f64) {
    parts.retain_mut(|part| {
        let sum = value + *part;
        let taken = sum - value;
        (*part, value) = ((value - (sum - taken)) + (*part - taken), sum);
        *part != 0.0
    });
    parts.extend((value != 0.0).then_some(value));
}

fn grow_by_product(parts: &mut Expansion, a: f64, b: f64) {
    grow(parts, a * b);
    grow(parts, a.mul_add(b, -(a * b)));
}

fn total(parts: &[f64]) -> f64 {
    parts.iter().fold(0.0, |sum, part| sum + part)
}

impl ExactSum {
    pub fn read(bytes: &[u8]) -> Self {
        let mut words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let [values, nans, positive, negative, len] =
            std::array::from_fn(|_| words.next().unwrap_or(0).cast_signed());
        let mut parts = words.map(f64::from_bits);
        let usual = parts.by_ref().take(len as usize).collect();
        Self { values, nans, infinities: [positive, negative], usual, other: parts.collect() }
    }

    pub fn words(&self) -> SmallVec<[u64; 24]> {
        let counts =
            [self.values, self.nans, self.infinities[0], self.infinities[1], self.usual.len() as i64];
        let parts = self.usual.iter().chain(&self.other).map(|part| part.to_bits());
        counts.map(i64::cast_unsigned).into_iter().chain(parts).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.values <= 0
    }

    /// A negative `count` takes the value back.
    pub fn add(&mut self, value: f64, count: i64) {
        self.values += count;
        match value.abs() {
            size if size.is_nan() => self.nans += count,
            f64::INFINITY => self.infinities[usize::from(value < 0.0)] += count,
            HUGE.. => {
                (0..count.abs()).for_each(|_| grow(&mut self.other, value * SCALE * count.signum() as f64))
            }
            _ => (0..count.abs()).for_each(|_| grow(&mut self.usual, value * count.signum() as f64)),
        }
    }

    pub fn result(&self) -> f64 {
        match (self.nans > 0, self.infinities.map(|count| count > 0)) {
            (true, _) | (_, [true, true]) => f64::NAN,
            (_, [true, _]) => f64::INFINITY,
            (_, [_, true]) => f64::NEG_INFINITY,
            _ => total(&self.other) / SCALE + total(&self.usual),
        }
    }

    /// Takes the place of [`Self::add`] where [`Self::squared_deviations`] is wanted.
    pub fn add_with_square(&mut self, value: f64, count: i64) {
        if value.abs() < MOST_SQUARED {
            self.add(value, count);
            (0..count.abs())
                .for_each(|_| grow_by_product(&mut self.other, value, value * count.signum() as f64));
        } else {
            self.add(f64::NAN, count);
        }
    }

    /// The two terms cancel without loss, since both are exact.
    pub fn squared_deviations(&self) -> f64 {
        let (mut parts, values) = (Expansion::new(), self.values as f64);
        self.other.iter().for_each(|&square| grow_by_product(&mut parts, square, values));
        self.usual.iter().for_each(|&a| self.usual.iter().for_each(|&b| grow_by_product(&mut parts, -a, b)));
        if self.nans > 0 { f64::NAN } else { total(&parts).max(0.0) / values }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deviations_survive_a_large_mean_and_a_value_that_was_taken_back() {
        let mut sum = ExactSum::default();
        for (value, count) in
            [(1e15 + 1.0, 1), (3.4e38, 1), (f64::NAN, 1), (1e15 + 3.0, 1), (3.4e38, -1), (f64::NAN, -1)]
        {
            sum.add_with_square(value, count);
            sum = ExactSum::read(bytemuck::cast_slice(&sum.words()));
        }
        assert_eq!(sum.squared_deviations(), 2.0);
    }
}
