//! Calls of aggregate functions, as the engine's few aggregates and expressions over them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::can_be_ordered;
use plimsoll_engine::operators::{Aggregate, Function};
use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};

use crate::binder::Binder;
use crate::error::Result;
use crate::functions;
use crate::scalar::cast::{cast, cast_plain};
use crate::scalar::operators::{all_of, binary_plain, is_not_null, only_if};
use crate::scalar::{BoundExpr, CARRY, bounded_text, decimal, nested};
use crate::syntax::call::{AGGREGATES, arguments};
use crate::types::{MAX_PRECISION, type_name};

mod collections;

/// What an aggregate is computed from.
#[derive(Clone, PartialEq)]
struct Operand {
    argument: Option<BoundExpr>,
    distinct: bool,
    filter: Option<BoundExpr>,
}

impl Operand {
    /// The argument, computed only for the rows that pass the filter, since it may fail on the others.
    fn guarded(&self, argument: &BoundExpr) -> BoundExpr {
        let Some(filter) = self.filter.clone().filter(|_| argument.size > 1) else { return argument.clone() };
        only_if(filter, argument.clone()).described_as(argument.text.clone())
    }

    fn of(argument: BoundExpr) -> Self {
        Self { argument: Some(argument), distinct: false, filter: None }
    }

    /// The same, of another value and of the rows that also pass `conditions`.
    fn with(&self, argument: BoundExpr, conditions: impl IntoIterator<Item = BoundExpr>) -> Self {
        let filter = all_of(&Vec::from_iter(self.filter.clone().into_iter().chain(conditions)));
        Self { argument: Some(argument), distinct: self.distinct, filter }
    }
}

struct Call {
    function: Function,
    operand: Operand,
    result: BoundExpr,
}

/// The aggregates over one set of rows. Their results are the columns from `first_column` on.
pub(crate) struct Calls {
    first_column: usize,
    zone: Zone,
    calls: Vec<Call>,
}

impl Calls {
    pub fn new(first_column: usize, zone: Zone) -> Self {
        Self { first_column, zone, calls: Vec::new() }
    }

    pub fn results(&self) -> impl ExactSizeIterator<Item = &BoundExpr> {
        self.calls.iter().map(|call| &call.result)
    }

    /// `place` gives the column that will hold a value.
    pub fn aggregates(&self, mut place: impl FnMut(&BoundExpr) -> usize) -> Vec<Aggregate> {
        let aggregates = self.calls.iter().map(|Call { function, operand, .. }| Aggregate {
            function: function.clone(),
            argument: operand.argument.as_ref().map(|argument| place(&operand.guarded(argument))),
            distinct: operand.distinct,
            filter: operand.filter.as_ref().map(&mut place),
        });
        aggregates.collect()
    }

    pub fn count_rows(&mut self) -> BoundExpr {
        self.count(Operand { argument: None, distinct: false, filter: None })
    }

    pub fn count_of(&mut self, value: BoundExpr) -> BoundExpr {
        self.count(Operand::of(value))
    }

    pub fn least_of(&mut self, value: BoundExpr) -> BoundExpr {
        self.call(Function::Min, Operand::of(value.clone()), value.data_type)
    }

    pub fn greatest_of(&mut self, value: BoundExpr) -> BoundExpr {
        self.call(Function::Max, Operand::of(value.clone()), value.data_type)
    }

    /// What [`single_value`] takes.
    pub fn last_and_count(&mut self, value: BoundExpr) -> [BoundExpr; 2] {
        self.last_and_count_of(Operand::of(value))
    }

    fn last_and_count_of(&mut self, operand: Operand) -> [BoundExpr; 2] {
        let data_type = operand.argument.as_ref().map_or(DataType::Null, |value| value.data_type.clone());
        [
            self.call(Function::Last, operand.clone(), data_type),
            self.count(Operand { argument: None, ..operand }),
        ]
    }

    /// Each of its `results` where there is one, and otherwise what it gives for no rows.
    pub fn or_of_no_rows(&self, results: Vec<BoundExpr>) -> Result<Vec<BoundExpr>, String> {
        let or_zero = |(call, result): (&Call, BoundExpr)| match call.function {
            Function::Count => {
                functions::call("COALESCE", vec![result, BoundExpr::literal(0_i64.into())], self.zone)
            }
            _ => Ok(result),
        };
        self.calls.iter().zip(results).map(or_zero).collect()
    }

    /// There is no result if the function is not an aggregate.
    pub fn function(
        &mut self,
        name: &str,
        function: &ast::Function,
        per_row: &mut Binder,
    ) -> Result<Option<BoundExpr>> {
        let (true, FunctionArguments::List(list)) = (AGGREGATES.contains(&name), &function.args) else {
            return Ok(None);
        };
        let is_star = name == "COUNT"
            && list.clauses.is_empty()
            && matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let args = if is_star { Vec::new() } else { arguments(function)? };
        let args = args.into_iter().map(|arg| per_row.bind(arg)).collect::<Result<Vec<_>>>()?;
        let operand = Operand {
            argument: args.first().cloned(),
            distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            filter: function.filter.as_ref().map(|filter| per_row.condition(filter)).transpose()?,
        };
        match (name, &args[..]) {
            ("COUNT", []) if is_star && !operand.distinct => Ok(Some(self.count(operand))),
            ("LISTAGG", [_, separator]) => match separator.constant() {
                Some(ScalarValue::Utf8(Some(separator))) => Ok(Some(self.list(operand, separator)?)),
                _ => Err("the separator of LISTAGG must be a constant string".to_owned().into()),
            },
            ("COUNT", [_, _, ..]) => {
                Ok(Some(self.count(operand.with(nested::row(&args), args.iter().cloned().map(is_not_null)))))
            }
            _ if let Some(value) = self.collection(name, function, (&args, &operand), per_row)? => {
                Ok(Some(value))
            }
            (_, [argument]) => Ok(Some(self.aggregate(name, argument.clone(), operand)?)),
            _ => Err(format!("{name} takes one argument").into()),
        }
    }

    /// The result of one of the engine's aggregates, shared with any equal call.
    fn call(&mut self, function: Function, operand: Operand, data_type: DataType) -> BoundExpr {
        let name = match &function {
            Function::Count => "COUNT".into(),
            Function::Sum => "SUM".into(),
            Function::Carry => CARRY.into(),
            Function::Min => "MIN".into(),
            Function::Max => "MAX".into(),
            Function::First => "FIRST_VALUE".into(),
            Function::Last => "LAST_VALUE".into(),
            Function::SquaredDeviations => "DEVIATIONS".into(),
            Function::Join(separator) => format!("LISTAGG '{separator}'"),
            Function::List => "ARRAY_AGG".into(),
            Function::Collect => "COLLECT".into(),
            Function::Percentiles(shares) => {
                format!("PERCENTILE {:?}", Vec::from_iter(shares.iter().map(|&share| f64::from_bits(share))))
            }
        };
        let argument = operand.argument.as_ref().map_or("*", |argument| &argument.text);
        let filter =
            operand.filter.as_ref().map(|filter| format!(" FILTER {}", filter.text)).unwrap_or_default();
        let text = bounded_text(format!(
            "{name}({}{argument}){filter}",
            if operand.distinct { "DISTINCT " } else { "" }
        ));
        let is_volatile = operand.argument.iter().chain(&operand.filter).any(BoundExpr::is_volatile);
        if let Some(known) = self
            .calls
            .iter()
            .find(|call| call.result.text == text && (call.operand == operand || is_volatile))
        {
            return known.result.clone();
        }
        let result = BoundExpr::column(self.first_column + self.calls.len(), data_type, text);
        self.calls.push(Call { function, operand, result: result.clone() });
        result
    }

    fn count(&mut self, operand: Operand) -> BoundExpr {
        self.call(Function::Count, operand, DataType::Int64)
    }

    fn over(
        &mut self,
        function: Function,
        operand: &Operand,
        data_type: DataType,
    ) -> Result<BoundExpr, String> {
        let argument =
            operand.argument.clone().map(|argument| cast(argument, &data_type, self.zone)).transpose()?;
        Ok(self.call(function, Operand { argument, ..operand.clone() }, data_type))
    }

    fn list(&mut self, operand: Operand, separator: &str) -> Result<BoundExpr, String> {
        self.over(Function::Join(separator.into()), &operand, DataType::Utf8)
    }

    /// As on Flink, a sum or a mean of integers has their type.
    fn aggregate(&mut self, name: &str, argument: BoundExpr, operand: Operand) -> Result<BoundExpr, String> {
        let input = argument.data_type.clone();
        let wide = match input {
            DataType::Decimal128(_, scale) => DataType::Decimal128(MAX_PRECISION as u8, scale),
            _ if input.is_integer() => DataType::Int64,
            _ => DataType::Float64,
        };
        let finer = if let DataType::Decimal128(precision, scale) = wide {
            Some(DataType::Decimal128(precision, scale.max(6)))
        } else {
            None
        };
        match name {
            "COUNT" => Ok(self.count(operand)),
            "APPROX_COUNT_DISTINCT" => Ok(self.count(Operand { distinct: true, ..operand })),
            "MIN" | "MAX" if !can_be_ordered(&input) => {
                Err(format!("{name} cannot be applied to {}", type_name(&input)))
            }
            "MIN" => self.over(Function::Min, &operand, input),
            "MAX" => self.over(Function::Max, &operand, input),
            "FIRST_VALUE" | "LAST_VALUE" if operand.distinct => Err(format!("{name} does not take DISTINCT")),
            "FIRST_VALUE" => self.over(Function::First, &operand, input),
            "LAST_VALUE" => self.over(Function::Last, &operand, input),
            "SINGLE_VALUE" => Ok(single_value(&self.last_and_count_of(operand.with(argument, [])))),
            "LISTAGG" => self.list(operand, ","),
            _ if !input.is_numeric() => Err(format!("{name} takes a number, not {}", type_name(&input))),
            "SUM" => cast_plain(
                self.over(Function::Sum, &operand, wide.clone())?,
                if finer.is_some() { &wide } else { &input },
            ),
            "AVG" => {
                let (sum, count) = (self.over(Function::Sum, &operand, wide)?, self.count(operand.clone()));
                match finer {
                    Some(result) => decimal::arithmetic_as(sum, Operator::Divide, count, result),
                    None if input == DataType::Int64 => {
                        let carry = self.over(Function::Carry, &operand, DataType::Int64)?;
                        let text = binary_plain(sum.clone(), Operator::Divide, count.clone())?.text;
                        let mean =
                            BoundExpr::kernel("MEAN", &[sum, carry, count], input, |args| Ok(means(args)));
                        Ok(mean.described_as(text))
                    }
                    None => cast_plain(binary_plain(sum, Operator::Divide, count)?, &input),
                }
            }
            _ => {
                let (deviations, count) = (
                    self.over(Function::SquaredDeviations, &operand, DataType::Float64)?,
                    self.count(operand),
                );
                let freedom = binary_plain(
                    count,
                    Operator::Minus,
                    BoundExpr::literal(i32::from(!name.ends_with("_POP")).into()),
                )?;
                let is_defined = binary_plain(freedom.clone(), Operator::Gt, BoundExpr::literal(0.into()))?;
                let mut spread = only_if(is_defined, binary_plain(deviations, Operator::Divide, freedom)?);
                if name.starts_with("STDDEV") {
                    spread = functions::call("SQRT", vec![spread], self.zone)?;
                }
                cast_plain(spread, &finer.unwrap_or(input))
            }
        }
    }
}

/// Of sums that may have wrapped, their carries and their counts.
fn means(args: &[ArrayRef]) -> ArrayRef {
    let [sums, carries, counts] = [0, 1, 2].map(|index| args[index].as_primitive::<Int64Type>());
    let mean = |(row, sum): (usize, Option<i64>)| {
        let count = counts.value(row);
        let total = i128::from(sum?) + (i128::from(carries.value(row) - (count >> 32)) << 64);
        total.checked_div(count.into()).map(|mean| mean as i64)
    };
    Arc::new(sums.iter().enumerate().map(mean).collect::<Int64Array>())
}

/// The first of `args`, unless the second counts more than one row.
pub(super) fn single_value(args: &[BoundExpr]) -> BoundExpr {
    BoundExpr::kernel("SINGLE VALUE", args, args[0].data_type.clone(), |args| {
        match arrow::compute::max(args[1].as_primitive::<Int64Type>()) {
            Some(rows @ 2..) => {
                Err(ArrowError::ComputeError(format!("one value is wanted, and there are {rows} rows")))
            }
            _ => Ok(args[0].clone()),
        }
    })
}
