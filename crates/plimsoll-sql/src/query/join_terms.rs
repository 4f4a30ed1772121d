//! Sorts the parts of a join's condition into keys, bounds in time, filters of one side, and the rest.

use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::can_be_key;
use sqlparser::ast::{BinaryOperator, Expr};

use crate::binder::{Binder, interval_ms};
use crate::plan::Role;
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::scalar::decimal::scale_if_too_wide;
use crate::scalar::operators::{binary, unify};
use crate::types::MAX_PRECISION;
use crate::zone::job_zone;

/// The left time less the right, as far as it is bounded.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// Each a column of its own side.
    pub times: [usize; 2],
    pub least_ms: Option<i64>,
    pub most_ms: Option<i64>,
}

pub(super) struct Sides<'a>(pub [Binder<'a>; 2]);

impl Sides<'_> {
    /// The side that `expr` reads, if it reads just one.
    pub fn side_of(&mut self, expr: &Expr) -> Option<(usize, BoundExpr)> {
        match self.0.each_mut().map(|binder| binder.bind(expr).ok()) {
            [Some(value), None] => Some((0, value)),
            [None, Some(value)] => Some((1, value)),
            _ => None,
        }
    }

    /// The left and the right value that `condition` says are equal, as one type.
    pub fn key(&mut self, condition: &Expr) -> Option<[BoundExpr; 2]> {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = condition else { return None };
        let pair = match (self.side_of(left)?, self.side_of(right)?) {
            ((0, left), (1, right)) | ((1, right), (0, left)) => vec![left, right],
            _ => return None,
        };
        binary(pair[0].clone(), Operator::Eq, pair[1].clone()).ok()?;
        if let Some(scale) = scale_if_too_wide(&pair) {
            // Nothing is rounded. What overflows to NULL is beyond every value of the other side.
            let exact = DataType::Decimal128(MAX_PRECISION as u8, scale);
            return Some([cast(pair[0].clone(), &exact).ok()?, cast(pair[1].clone(), &exact).ok()?]);
        }
        unify(pair).ok().filter(|pair| can_be_key(&pair[0].data_type))?.try_into().ok()
    }

    pub fn role(&self, side: usize, value: &BoundExpr) -> Role {
        self.0[side].role_of(value)
    }

    /// The side, the column and the offset of a time plus or minus constant intervals. A window's end is
    /// never behind the watermark either, so it serves as well where it is on the same clock.
    fn time(&mut self, expr: &Expr) -> Option<(usize, usize, i64)> {
        let (time, offset_ms) = match expr {
            Expr::Nested(inner) => (&**inner, 0),
            Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => (&**left, -interval_ms(right).ok()?),
            Expr::BinaryOp { left, op: BinaryOperator::Plus, right } => match interval_ms(right) {
                Ok(ms) => (&**left, ms),
                Err(_) => (&**right, interval_ms(left).ok()?),
            },
            _ => {
                let (side, value) = self.side_of(expr)?;
                let role = self.role(side, &value);
                return Some((
                    side,
                    value.as_column().filter(|_| {
                        role.is_event_time() || (role == Role::WindowEnd && job_zone() == Zone::Utc)
                    })?,
                    0,
                ));
            }
        };
        self.time(time).map(|(side, column, ms)| (side, column, ms + offset_ms))
    }

    /// What `lower + margin <= upper` says.
    fn at_most(&mut self, lower: &Expr, upper: &Expr, margin_ms: i64) -> Option<Bounds> {
        match (self.time(lower)?, self.time(upper)?) {
            ((0, left, left_ms), (1, right, right_ms)) => Some(Bounds {
                times: [left, right],
                least_ms: None,
                most_ms: Some(right_ms - left_ms - margin_ms),
            }),
            ((1, right, right_ms), (0, left, left_ms)) => Some(Bounds {
                times: [left, right],
                least_ms: Some(right_ms - left_ms + margin_ms),
                most_ms: None,
            }),
            _ => None,
        }
    }

    pub fn bounds(&mut self, condition: &Expr) -> Option<Bounds> {
        match condition {
            Expr::Between { expr, negated: false, low, high } => {
                self.at_most(low, expr, 0)?.and(self.at_most(expr, high, 0)?)
            }
            Expr::BinaryOp { left, op, right } => match op {
                BinaryOperator::Lt => self.at_most(left, right, 1),
                BinaryOperator::LtEq => self.at_most(left, right, 0),
                BinaryOperator::Gt => self.at_most(right, left, 1),
                BinaryOperator::GtEq => self.at_most(right, left, 0),
                BinaryOperator::Eq => self.at_most(left, right, 0)?.and(self.at_most(right, left, 0)?),
                _ => None,
            },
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
