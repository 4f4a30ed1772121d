//! Aggregates that hold all their values: arrays, multisets, JSON and percentiles.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, MapArray};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use plimsoll_engine::keys::Keys;
use plimsoll_engine::keys::maps::multiset_type;
use plimsoll_engine::operators::Function;
use sqlparser::ast::{self, FunctionArgumentClause, FunctionArguments, NullTreatment};

use super::{Calls, Operand};
use crate::binder::Binder;
use crate::error::Result;
use crate::functions::{self, json};
use crate::query::order::direction_of;
use crate::scalar::cast::cast_plain;
use crate::scalar::literal::as_number;
use crate::scalar::operators::{binary_plain, is_not_null};
use crate::scalar::{BoundExpr, nested};
use crate::syntax::call::clauses;
use crate::types::{array_of, type_name};

/// An approximate percentile keeps this many bits of a value after its first, so it is within 0.4% of the exact one.
const KEPT_BITS: u32 = 7;

fn rounded(value: BoundExpr) -> BoundExpr {
    BoundExpr::kernel("ROUNDED", &[value], DataType::Float64, |args| {
        let dropped = f64::MANTISSA_DIGITS - 1 - KEPT_BITS;
        let round = |value: f64| {
            f64::from_bits(value.to_bits().wrapping_add(1 << (dropped - 1)) >> dropped << dropped)
        };
        let round =
            |value: f64| Some(round(value)).filter(|it| it.is_finite() && value.is_finite()).unwrap_or(value);
        Ok(Arc::new(args[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(round)))
    })
}

fn or_empty(counts: BoundExpr) -> BoundExpr {
    let data_type = counts.data_type.clone();
    BoundExpr::kernel("OR EMPTY", &[counts], data_type, |args| {
        let (field, offsets, entries, _, is_sorted) = args[0].as_map().clone().into_parts();
        Ok(Arc::new(MapArray::try_new(field, offsets, entries, None, is_sorted)?))
    })
}

/// The bits of each share that a constant number, or array of them, names.
fn shares_of(shares: &BoundExpr) -> Option<Vec<u64>> {
    let is_array = matches!(shares.data_type, DataType::List(_));
    let array = if is_array {
        shares.clone()
    } else {
        nested::array(vec![as_number(shares.clone())], Default::default()).ok()?
    };
    let list = cast_plain(array, &array_of(DataType::Float64)).ok()?.constant()?.to_array().ok()?;
    let shares = list.as_list::<i32>().value(0);
    let shares =
        shares.as_primitive::<Float64Type>().iter().map(|share| share.filter(|it| (0.0..=1.0).contains(it)));
    shares.map(|share| Some(share?.to_bits())).collect()
}

/// Bytes that sort as the rows do by the call's own `ORDER BY`, if it has one.
fn order_key(own: &[FunctionArgumentClause], binder: &mut Binder) -> Result<Option<BoundExpr>> {
    let terms = own
        .iter()
        .find_map(|it| if let FunctionArgumentClause::OrderBy(terms) = it { Some(terms) } else { None });
    let Some(terms) = terms else { return Ok(None) };
    let values = binder.all(terms.iter().map(|term| &term.expr))?;
    let directions = terms
        .iter()
        .zip(&values)
        .map(|(term, value)| direction_of(term, value))
        .collect::<Result<Vec<_>>>()?;
    Ok(Some(BoundExpr::kernel(&format!("ORDER {directions:?}"), &values, DataType::Binary, move |args| {
        let keys = Keys::encode_directed(args, &directions, args[0].len());
        let keys = keys.map_err(|cause| ArrowError::ComputeError(cause.to_string()))?;
        Ok(Arc::new(BinaryArray::from_iter_values((0..args[0].len()).map(|row| keys.get(row)))))
    })))
}

impl Calls {
    /// A row is never NULL, so NULLs are kept within one.
    fn rows(&mut self, operand: &Operand, values: &[BoundExpr], only: Option<BoundExpr>) -> BoundExpr {
        let row = nested::row(values);
        self.call(Function::List, operand.with(row.clone(), only), array_of(row.data_type))
    }

    fn array(
        &mut self,
        function: &ast::Function,
        value: &BoundExpr,
        operand: &Operand,
        binder: &mut Binder,
    ) -> Result<BoundExpr> {
        let own = if let FunctionArguments::List(list) = &function.args { &list.clauses[..] } else { &[] };
        let ignoring = FunctionArgumentClause::IgnoreOrRespectNulls(NullTreatment::IgnoreNulls);
        let ignores_nulls =
            own.contains(&ignoring) || function.null_treatment == Some(NullTreatment::IgnoreNulls);
        let order = order_key(own, binder)?;
        let values = Vec::from_iter(order.iter().chain([value]).cloned());
        let mut rows = self.rows(operand, &values, ignores_nulls.then(|| is_not_null(value.clone())));
        if order.is_some() {
            rows = functions::call("ARRAY_SORT", vec![rows], self.zone)?;
        }
        let array =
            nested::each_element(rows, |row| Ok(nested::fields(&row).swap_remove(values.len() - 1).1))?;
        Ok(if order.is_some() && operand.distinct {
            functions::call("ARRAY_DISTINCT", vec![array], self.zone)?
        } else {
            array
        })
    }

    fn percentile(&mut self, name: &str, args: &[BoundExpr], operand: &Operand) -> Result<BoundExpr, String> {
        let ([value, shares] | [value, shares, _]) = args else {
            return Err(format!("expected {name}(number, share [, times])"));
        };
        if let Some(other) = [value].into_iter().chain(args.get(2)).find(|arg| !arg.data_type.is_numeric()) {
            return Err(format!("{name} takes a number, not {}", type_name(&other.data_type)));
        }
        let bits = shares_of(shares)
            .ok_or_else(|| format!("the share of {name} is a constant from 0 to 1, or an array of those"))?;
        let value = cast_plain(value.clone(), &DataType::Float64)?;
        let value = if name == "PERCENTILE" { value } else { rounded(value) };
        let operand =
            match args.get(2).map(|times| cast_plain(times.clone(), &DataType::Int64)).transpose()? {
                None => operand.with(value, []),
                Some(times) => {
                    let counts = binary_plain(times.clone(), Operator::Gt, BoundExpr::literal(0.into()))?;
                    operand.with(nested::row(&[value.clone(), times]), [is_not_null(value), counts])
                }
            };
        let results = self.call(Function::Percentiles(bits), operand, array_of(DataType::Float64));
        if matches!(shares.data_type, DataType::List(_)) {
            Ok(results)
        } else {
            nested::element(results, BoundExpr::literal(1.into()), self.zone)
        }
    }

    /// There is no result if the aggregate is another.
    pub(super) fn collection(
        &mut self,
        name: &str,
        function: &ast::Function,
        (args, operand): (&[BoundExpr], &Operand),
        binder: &mut Binder,
    ) -> Result<Option<BoundExpr>> {
        let on_null = clauses(function).next().map(|(_, answer)| answer.to_string());
        let unless_absent = |value: &BoundExpr, by_default: bool| {
            on_null
                .as_ref()
                .map_or(by_default, |answer| answer.contains("ABSENT"))
                .then(|| is_not_null(value.clone()))
        };
        Ok(Some(match (name, args) {
            ("COLLECT", [value]) => or_empty(self.call(
                Function::Collect,
                operand.clone(),
                multiset_type(value.data_type.clone()),
            )),
            ("ARRAY_AGG", [value]) => self.array(function, value, operand, binder)?,
            ("PERCENTILE" | "APPROX_PERCENTILE", _) => self.percentile(name, args, operand)?,
            ("JSON_ARRAYAGG", [value]) => json::array_of_texts(self.rows(
                operand,
                &[json::written(value.clone())],
                unless_absent(value, true),
            )),
            ("JSON_OBJECTAGG", [key, value]) => {
                let member = [cast_plain(key.clone(), &DataType::Utf8)?, json::written(value.clone())];
                json::object_of_members(self.rows(operand, &member, unless_absent(value, false)), true)
            }
            _ => return Ok(None),
        }))
    }
}
