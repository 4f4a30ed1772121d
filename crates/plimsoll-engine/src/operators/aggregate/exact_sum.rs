//! A sum of doubles from which a value can be taken back without a trace.
//!
//! A rounded sum cannot do that: adding 3.4e38 wipes out 20.5, and NaN never leaves. This keeps the exact sum
//! as a few doubles that do not overlap (Shewchuk's expansion), and counts what is not finite.

use serde::{Deserialize, Serialize};

/// Values from here up are summed apart, scaled down, so that no partial sum can overflow.
const HUGE: f64 = 1e280;
/// 2^-100. A power of two scales exactly.
const SCALE: f64 = 1.0 / (1_u128 << 100) as f64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::operators) struct ExactSum {
    values: i64,
    nans: i64,
    /// The positive ones, and the negative.
    infinities: [i64; 2],
    /// Each rises in size.
    usual: Vec<f64>,
    huge: Vec<f64>,
}

fn grow(parts: &mut Vec<f64>, mut value: f64) {
    parts.retain_mut(|part| {
        let sum = value + *part;
        let taken = sum - value;
        (*part, value) = ((value - (sum - taken)) + (*part - taken), sum);
        *part != 0.0
    });
    parts.extend((value != 0.0).then_some(value));
}

impl ExactSum {
    /// One that stands for `values` values.
    pub fn of(sum: f64, values: u64) -> Self {
        let mut exact = Self::default();
        exact.add(sum, 1);
        Self { values: values.cast_signed(), ..exact }
    }

    /// `sign` is -1 to take the value back.
    pub fn add(&mut self, value: f64, sign: i64) {
        self.values += sign;
        match value.abs() {
            size if size.is_nan() => self.nans += sign,
            f64::INFINITY => self.infinities[usize::from(value < 0.0)] += sign,
            HUGE.. => grow(&mut self.huge, value * SCALE * sign as f64),
            _ => grow(&mut self.usual, value * sign as f64),
        }
        if self.values <= 0 {
            *self = Self::default();
        }
    }

    pub fn merge(&mut self, other: &Self, sign: i64) {
        self.values += sign * other.values;
        self.nans += sign * other.nans;
        self.infinities = [0, 1].map(|side| self.infinities[side] + sign * other.infinities[side]);
        other.usual.iter().for_each(|part| grow(&mut self.usual, part * sign as f64));
        other.huge.iter().for_each(|part| grow(&mut self.huge, part * sign as f64));
        if self.values <= 0 {
            *self = Self::default();
        }
    }

    /// There is none for no values.
    pub fn result(&self) -> Option<f64> {
        let total = |parts: &[f64]| parts.iter().sum::<f64>();
        (self.values > 0).then(|| match (self.nans > 0, self.infinities.map(|count| count > 0)) {
            (true, _) | (_, [true, true]) => f64::NAN,
            (_, [true, _]) => f64::INFINITY,
            (_, [_, true]) => f64::NEG_INFINITY,
            _ => total(&self.huge) / SCALE + total(&self.usual),
        })
    }
}
