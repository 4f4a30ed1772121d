//! Functions that choose among their arguments, and those on arrays.

use arrow::array::ArrayRef;
use arrow::compute::kernels::{cmp, length, zip};
use arrow::datatypes::DataType;
use datafusion_expr::Operator;

use super::{Call, Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::operators::{binary, case, is_null, not, unify};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("COALESCE", 1..=MANY, coalesce),
    ("IFNULL", 2..=2, coalesce),
    ("IF", 3..=3, |call| case(vec![(call.args[0].clone(), call.args[1].clone())], call.args[2].clone())),
    ("NULLIF", 2..=2, |call| {
        let are_equal = binary(call.args[0].clone(), Operator::Eq, call.args[1].clone())?;
        case(vec![(are_equal, BoundExpr::null(&DataType::Null))], call.args[0].clone())
    }),
    ("GREATEST", 1..=MANY, |call| extreme(call, true)),
    ("LEAST", 1..=MANY, |call| extreme(call, false)),
    ("CARDINALITY", 1..=1, |call| {
        let array = call.checked(0, "an array", |data_type| matches!(data_type, DataType::List(_)))?;
        if array.data_type == DataType::Null {
            return Ok(BoundExpr::null(&DataType::Int32));
        }
        Ok(BoundExpr::kernel(call.name, &[array], DataType::Int32, |args| length::length(&args[0])))
    }),
];

fn coalesce(mut call: Call) -> Result<BoundExpr, String> {
    let last = call.args.pop().unwrap_or(BoundExpr::null(&DataType::Null));
    let branches = call.args.into_iter().map(|value| Ok((not(is_null(value.clone()))?, value)));
    let branches = branches.collect::<Result<Vec<_>, String>>()?;
    if branches.is_empty() { Ok(last) } else { case(branches, last) }
}

/// NULL if any argument is.
fn extreme(call: Call, greatest: bool) -> Result<BoundExpr, String> {
    (0..call.args.len()).try_for_each(|index| {
        call.checked(index, "comparable", |data_type| !data_type.is_nested()).map(drop)
    })?;
    let args = unify(call.args)?;
    Ok(BoundExpr::kernel(call.name, &args, args[0].data_type.clone(), move |args| {
        args[1..].iter().try_fold(args[0].clone(), |best: ArrayRef, other| {
            let wins = if greatest { cmp::gt(other, &best)? } else { cmp::lt(other, &best)? };
            arrow::compute::nullif(&zip::zip(&wins, other, &best)?, &arrow::compute::is_null(&wins)?)
        })
    }))
}
