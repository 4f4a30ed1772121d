//! Tells what a part of a join's condition is: a key, a bound in time, or a filter of one side.

use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use plimsoll_engine::Zone;

use crate::column::{Column, Role};
use crate::scalar::cast::cast_plain;
use crate::scalar::decimal::scale_if_too_wide;
use crate::scalar::operators::column_and_offset;
use crate::scalar::{BoundExpr, CallKind, nested};
use crate::types::MAX_PRECISION;

/// The left time less the right, as far as it is bounded.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// Each a column of its own side.
    pub times: [usize; 2],
    pub least_ms: Option<i64>,
    pub most_ms: Option<i64>,
}

/// The columns of each side. A condition is over the left's, and then the right's.
pub(crate) struct Sides<'a>(pub [&'a [Column]; 2]);

impl Sides<'_> {
    /// The side that `value` reads, if it reads just one, and the value over that side's own columns.
    pub fn side_of(&self, value: &BoundExpr) -> Option<(usize, BoundExpr)> {
        let (columns, width) = (value.columns(), self.0[0].len());
        let side = usize::from(*columns.first()? >= width);
        let is_of_one = (side == 1 || *columns.last()? < width) && !value.is_volatile();
        let mut own = |part: &BoundExpr| Some(self.0[side][part.as_column()? - side * width].value.clone());
        is_of_one.then(|| (side, value.replaced(&mut own)))
    }

    /// The left and the right value that `condition` says are equal, as one type. `takes_nulls` lets the
    /// condition be one by which two NULLs are.
    pub fn key(&self, condition: &BoundExpr, takes_nulls: bool) -> Option<[BoundExpr; 2]> {
        let (CallKind::Operator(op), [left, right]) = condition.as_call()? else { return None };
        (op == Operator::Eq || (op == Operator::IsNotDistinctFrom && takes_nulls)).then_some(())?;
        let are_floats = [left, right].iter().all(|side| side.uncoerced().data_type == DataType::Float32);
        let [left, right] =
            [left, right].map(|side| self.side_of(if are_floats { side.uncoerced() } else { side }));
        let mut pair = match (left?, right?) {
            ((0, left), (1, right)) | ((1, right), (0, left)) => [left, right],
            _ => return None,
        };
        if let Some(scale) = scale_if_too_wide(&pair) {
            // Nothing is rounded. What overflows to NULL is beyond every value of the other side.
            let exact = DataType::Decimal128(MAX_PRECISION as u8, scale);
            let [left, right] = pair.map(|side| cast_plain(side, &exact).ok().filter(|_| op == Operator::Eq));
            pair = [left?, right?];
        }
        Some(if op == Operator::Eq { pair } else { pair.map(|side| nested::row(&[side])) })
    }

    pub fn role(&self, side: usize, value: &BoundExpr) -> Role {
        value.as_column().map_or(Role::Plain, |column| self.0[side][column].role)
    }

    /// The side, the column and the offset of a time plus or minus constant intervals. A window's end is
    /// never behind the watermark either, so it serves as well where it is on the same clock.
    fn time(&self, value: &BoundExpr, zone: Zone) -> Option<(usize, usize, i64)> {
        let (side, value) = self.side_of(value.uncoerced())?;
        let (column, offset_ms) = column_and_offset(&value)?;
        let role = self.0[side][column].role;
        let is_time = role.is_event_time()
            || role == Role::ProcessingTime
            || (role == Role::WindowEnd && zone == Zone::Utc);
        is_time.then_some((side, column, offset_ms))
    }

    /// What `lower + margin <= upper` says.
    fn at_most(&self, [lower, upper]: [&BoundExpr; 2], margin_ms: i64, zone: Zone) -> Option<Bounds> {
        let bounds = match (self.time(lower, zone)?, self.time(upper, zone)?) {
            ((0, left, left_ms), (1, right, right_ms)) => {
                Bounds { times: [left, right], least_ms: None, most_ms: Some(right_ms - left_ms - margin_ms) }
            }
            ((1, right, right_ms), (0, left, left_ms)) => {
                Bounds { times: [left, right], least_ms: Some(right_ms - left_ms + margin_ms), most_ms: None }
            }
            _ => return None,
        };
        let [left, right] = [0, 1].map(|side| self.0[side][bounds.times[side]].role == Role::ProcessingTime);
        (left == right).then_some(bounds)
    }

    pub fn bounds(&self, condition: &BoundExpr, zone: Zone) -> Option<Bounds> {
        let (CallKind::Operator(op), [left, right]) = condition.as_call()? else { return None };
        match op {
            Operator::And => self.bounds(left, zone)?.and(self.bounds(right, zone)?),
            Operator::Lt => self.at_most([left, right], 1, zone),
            Operator::LtEq => self.at_most([left, right], 0, zone),
            Operator::Gt => self.at_most([right, left], 1, zone),
            Operator::GtEq => self.at_most([right, left], 0, zone),
            Operator::Eq => {
                self.at_most([left, right], 0, zone)?.and(self.at_most([right, left], 0, zone)?)
            }
            _ => None,
        }
    }
}

impl Bounds {
    /// Nothing if they are of other columns.
    pub fn and(self, other: Self) -> Option<Self> {
        let most_ms = self.most_ms.into_iter().chain(other.most_ms).min();
        (self.times == other.times).then_some(Self {
            times: self.times,
            least_ms: self.least_ms.max(other.least_ms),
            most_ms,
        })
    }
}
