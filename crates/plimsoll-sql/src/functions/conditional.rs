//! Functions that choose among their arguments.

use arrow::array::ArrayRef;
use arrow::compute::kernels::{cmp, zip};
use arrow::datatypes::DataType;
use datafusion_expr::Operator;

use super::{Call, Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::cast::unify;
use crate::scalar::operators::{binary, case, is_not_null};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("COALESCE", 1..=MANY, coalesce),
    ("IFNULL", 2..=2, coalesce),
    ("IF", 3..=3, |call| {
        case(vec![(call.args[0].clone(), call.args[1].clone())], call.args[2].clone(), call.zone)
    }),
    ("NULLIF", 2..=2, |call| {
        let are_equal = binary(call.args[0].clone(), Operator::Eq, call.args[1].clone(), call.zone)?;
        case(vec![(are_equal, BoundExpr::null(&DataType::Null))], call.args[0].clone(), call.zone)
    }),
    ("GREATEST", 1..=MANY, |call| extreme(call, true)),
    ("LEAST", 1..=MANY, |call| extreme(call, false)),
];

fn coalesce(mut call: Call) -> Result<BoundExpr, String> {
    let last = call.args.pop().unwrap_or(BoundExpr::null(&DataType::Null));
    let branches = Vec::from_iter(call.args.into_iter().map(|value| (is_not_null(value.clone()), value)));
    if branches.is_empty() { Ok(last) } else { case(branches, last, call.zone) }
}

/// NULL if any argument is.
fn extreme(call: Call, greatest: bool) -> Result<BoundExpr, String> {
    (0..call.args.len()).try_for_each(|index| {
        call.checked(index, "comparable", |data_type| !data_type.is_nested()).map(drop)
    })?;
    let args = unify(call.args, call.zone)?;
    Ok(BoundExpr::kernel(call.name, &args, args[0].data_type.clone(), move |args| {
        args[1..].iter().try_fold(args[0].clone(), |best: ArrayRef, other| {
            let wins = if greatest { cmp::gt(other, &best)? } else { cmp::lt(other, &best)? };
            arrow::compute::nullif(&zip::zip(&wins, other, &best)?, &arrow::compute::is_null(&wins)?)
        })
    }))
}
