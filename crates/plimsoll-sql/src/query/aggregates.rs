//! Calls of aggregate functions, as the engine's few aggregates and expressions over them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_engine::keys::can_be_key;
use plimsoll_engine::operators::{Aggregate, Function};
use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};

use crate::binder::Binder;
use crate::call::arguments;
use crate::error::Result;
use crate::functions;
use crate::scalar::cast::cast;
use crate::scalar::operators::{binary, case};
use crate::scalar::{BoundExpr, CARRY, bounded_text, decimal};
use crate::types::{MAX_PRECISION, type_name};

pub(crate) const AGGREGATES: &[&str] = &[
    "COUNT",
    "SUM",
    "AVG",
    "MIN",
    "MAX",
    "FIRST_VALUE",
    "LAST_VALUE",
    "LISTAGG",
    "STDDEV",
    "STDDEV_POP",
    "STDDEV_SAMP",
    "VARIANCE",
    "VAR_POP",
    "VAR_SAMP",
];

/// What an aggregate is computed from.
#[derive(Clone)]
struct Operand {
    argument: Option<BoundExpr>,
    distinct: bool,
    filter: Option<BoundExpr>,
}

impl Operand {
    /// The argument, computed only for the rows that pass the filter, since it may fail on the others.
    fn guarded(&self, argument: &BoundExpr) -> BoundExpr {
        let Some(filter) = self.filter.clone().filter(|_| argument.size > 1) else { return argument.clone() };
        let guarded = case(vec![(filter, argument.clone())], BoundExpr::null(&argument.data_type));
        guarded
            .map_or_else(|_| argument.clone(), |guarded| BoundExpr { text: argument.text.clone(), ..guarded })
    }

    fn computations(&self) -> [Option<String>; 2] {
        [&self.argument, &self.filter].map(|value| value.as_ref().map(BoundExpr::computation))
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
    calls: Vec<Call>,
}

impl Calls {
    pub fn new(first_column: usize) -> Self {
        Self { first_column, calls: Vec::new() }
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
        };
        let argument = operand.argument.as_ref().map_or("*", |argument| &argument.text);
        let filter =
            operand.filter.as_ref().map(|filter| format!(" FILTER {}", filter.text)).unwrap_or_default();
        let text = bounded_text(format!(
            "{name}({}{argument}){filter}",
            if operand.distinct { "DISTINCT " } else { "" }
        ));
        if let Some(known) = self
            .calls
            .iter()
            .find(|call| call.result.text == text && call.operand.computations() == operand.computations())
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
        let argument = operand.argument.clone().map(|argument| cast(argument, &data_type)).transpose()?;
        Ok(self.call(function, Operand { argument, ..operand.clone() }, data_type))
    }

    fn list(&mut self, operand: Operand, separator: &str) -> Result<BoundExpr, String> {
        self.over(Function::Join(separator.into()), &operand, DataType::Utf8)
    }

    /// As on Flink, a sum or a mean of integers has their type.
    fn aggregate(&mut self, name: &str, argument: BoundExpr, operand: Operand) -> Result<BoundExpr, String> {
        let input = argument.data_type;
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
            "COUNT" if !operand.distinct || can_be_key(&input) => Ok(self.count(operand)),
            _ if !can_be_key(&input) => Err(format!("{name} cannot be applied to {}", type_name(&input))),
            "MIN" => self.over(Function::Min, &operand, input),
            "MAX" => self.over(Function::Max, &operand, input),
            "FIRST_VALUE" | "LAST_VALUE" if operand.distinct => Err(format!("{name} does not take DISTINCT")),
            "FIRST_VALUE" => self.over(Function::First, &operand, input),
            "LAST_VALUE" => self.over(Function::Last, &operand, input),
            "LISTAGG" => self.list(operand, ","),
            _ if !input.is_numeric() => Err(format!("{name} takes a number, not {}", type_name(&input))),
            "SUM" => cast(
                self.over(Function::Sum, &operand, wide.clone())?,
                if finer.is_some() { &wide } else { &input },
            ),
            "AVG" => {
                let (sum, count) = (self.over(Function::Sum, &operand, wide)?, self.count(operand.clone()));
                match finer {
                    Some(result) => decimal::arithmetic_as(sum, Operator::Divide, count, result),
                    None if input == DataType::Int64 => {
                        let carry = self.over(Function::Carry, &operand, DataType::Int64)?;
                        let text = binary(sum.clone(), Operator::Divide, count.clone())?.text;
                        let mean =
                            BoundExpr::kernel("MEAN", &[sum, carry, count], input, |args| Ok(means(args)));
                        Ok(BoundExpr { text, ..mean })
                    }
                    None => cast(binary(sum, Operator::Divide, count)?, &input),
                }
            }
            _ => {
                let (deviations, count) = (
                    self.over(Function::SquaredDeviations, &operand, DataType::Float64)?,
                    self.count(operand),
                );
                let freedom = binary(
                    count,
                    Operator::Minus,
                    BoundExpr::literal(i32::from(!name.ends_with("_POP")).into()),
                )?;
                let is_defined = binary(freedom.clone(), Operator::Gt, BoundExpr::literal(0.into()))?;
                let mut spread = case(
                    vec![(is_defined, binary(deviations, Operator::Divide, freedom)?)],
                    BoundExpr::null(&DataType::Null),
                )?;
                if name.starts_with("STDDEV") {
                    spread = functions::call("SQRT", vec![spread])?;
                }
                cast(spread, &finer.unwrap_or(input))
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
