//! From trees to what DataFusion evaluates. Conditions that are constant go, and a repeated part is computed once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, FixedSizeBinaryArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{
    ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use plimsoll_engine::batch_of;
use plimsoll_engine::operators::{Expression, Projection};
use rand::TryRng;

use super::{BoundExpr, CallKind, Node};
use crate::types::{NOISE, NOISE_BYTES};

static CONFIG: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

pub(super) fn reason(error: DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::CastError(message) | ArrowError::ComputeError(message) => message.clone(),
            other => other.to_string(),
        },
        other => other.message().into_owned(),
    }
}

/// Makes the noise; or reads the clock, where no one row is at hand to give its own.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Leaf(DataType, Signature);

impl ScalarUDFImpl for Leaf {
    fn name(&self) -> &str {
        "leaf"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _args: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.0.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        Ok(ColumnarValue::Array(if self.0 == NOISE {
            let mut bytes = vec![0_u8; NOISE_BYTES * args.number_rows];
            let filled = rand::rngs::SysRng.try_fill_bytes(&mut bytes);
            filled
                .map_err(|cause| ArrowError::ComputeError(format!("there are no random numbers: {cause}")))?;
            Arc::new(FixedSizeBinaryArray::new(NOISE_BYTES as i32, bytes.into(), None))
        } else {
            let times =
                TimestampMillisecondArray::from_value(plimsoll_engine::clock::now_ms(), args.number_rows);
            Arc::new(times.with_data_type(self.0.clone()))
        }))
    }
}

fn truth_of(value: &BoundExpr) -> Option<bool> {
    if let ScalarValue::Boolean(truth) = value.constant()? { *truth } else { None }
}

/// The part that gives all of a call's results, given its constant conditions.
fn deciding(value: &BoundExpr) -> Option<&BoundExpr> {
    match value.as_call()? {
        (CallKind::Operator(op @ (Operator::And | Operator::Or)), args) => {
            let (side, truth) = (0..2).find_map(|side| Some((side, truth_of(&args[side])?)))?;
            Some(&args[if truth == (op == Operator::And) { 1 - side } else { side }])
        }
        (CallKind::Case, args) => {
            let (conditions, results) = args.split_at(args.len() / 2);
            let first = conditions
                .iter()
                .take_while(|when| when.constant().is_some() && truth_of(when) != Some(true));
            let first = first.count();
            conditions.get(first).is_none_or(|when| when.constant().is_some()).then(|| &results[first])
        }
        _ => None,
    }
}

/// Finds the place of a column, or of a part that has been computed, in the batches that are evaluated.
struct Places<'a> {
    present: &'a [usize],
    computed: HashMap<&'a BoundExpr, usize>,
}

impl Places<'_> {
    fn physical(&self, value: &BoundExpr) -> Arc<dyn PhysicalExpr> {
        if let Some(&place) = self.computed.get(value) {
            return Arc::new(Column::new("", place));
        }
        let call = |function: Arc<ScalarUDF>, args| {
            let field = Field::new("", value.data_type.clone(), true).into();
            Arc::new(ScalarFunctionExpr::new("", function, args, field, CONFIG.clone()))
        };
        let (callee, args) = match (value.node(), deciding(value)) {
            (_, Some(part)) => return self.physical(part),
            (&Node::Column(index), _) => {
                let place = self.present.iter().position(|&present| present == index);
                return Arc::new(Column::new("", place.unwrap_or(index)));
            }
            (Node::Literal(value), _) => return Arc::new(Literal::new(value.clone())),
            (Node::Clock | Node::Noise, _) => {
                let leaf = Leaf(value.data_type.clone(), Signature::nullary(Volatility::Volatile));
                return call(Arc::new(leaf.into()), Vec::new());
            }
            (Node::Call(callee, args), _) => {
                (callee, Vec::from_iter(args.iter().map(|arg| self.physical(arg))))
            }
        };
        match (callee.function.clone(), callee.kind) {
            (Some(function), _) => call(function, args),
            (_, CallKind::Operator(op)) => Arc::new(BinaryExpr::new(args[0].clone(), op, args[1].clone())),
            (_, CallKind::Not) => Arc::new(NotExpr::new(args[0].clone())),
            (_, CallKind::IsNull) => Arc::new(IsNullExpr::new(args[0].clone())),
            (_, CallKind::Like) => Arc::new(LikeExpr::new(false, false, args[0].clone(), args[1].clone())),
            _ => {
                let (conditions, results) = args.split_at(args.len() / 2);
                let pairs = conditions.iter().cloned().zip(results.iter().cloned()).collect();
                // It fails only if there is no condition.
                CaseExpr::try_new(None, pairs, args.last().cloned())
                    .map_or(args[0].clone(), |case| Arc::new(case))
            }
        }
    }

    fn compile(&self, value: &BoundExpr, label: &str) -> Arc<dyn Expression> {
        let expr = self.physical(value);
        let copies = value.as_column().and(expr.downcast_ref::<Column>()).map(Column::index);
        Arc::new(Compiled { expr, label: label.into(), copies })
    }
}

/// Counts the uses of each part. Those within a repeated part count once.
fn count_uses<'a>(value: &'a BoundExpr, uses: &mut HashMap<&'a BoundExpr, usize>) {
    let count = uses.entry(value).or_default();
    *count += 1;
    if *count == 1 {
        value.args().iter().for_each(|arg| count_uses(arg, uses));
    }
}

/// Adds the parts of `value` that every row needs and that are repeated, each after those that it is made of.
fn find_shared<'a>(
    value: &'a BoundExpr,
    uses: &mut HashMap<&'a BoundExpr, usize>,
    shared: &mut Vec<&'a BoundExpr>,
) {
    // A branch may fail on the rows that do not take it.
    let always = match value.as_call() {
        _ if deciding(value).is_some() => &[],
        Some((CallKind::Case | CallKind::Operator(Operator::And | Operator::Or), args)) => &args[..1],
        Some((_, args)) => args,
        None => return,
    };
    if let Some(count) = uses.remove(value) {
        always.iter().for_each(|arg| find_shared(arg, uses, shared));
        shared.extend((count > 1).then_some(value));
    }
}

/// For batches that hold the columns in `present`, in that order. Each value has the label that starts its errors.
pub(crate) fn projection(
    filter: Option<&BoundExpr>,
    values: &[(String, &BoundExpr)],
    present: &[usize],
    schema: SchemaRef,
) -> Projection {
    let (filter, noise) = (filter.map(|filter| ("the condition".to_owned(), filter)), BoundExpr::noise());
    let (mut uses, mut places) = (HashMap::new(), Places { present, computed: HashMap::new() });
    filter.iter().chain(values).for_each(|(_, value)| count_uses(value, &mut uses));
    let shared = [filter.as_slice(), values].map(|values| {
        let mut compiled = Vec::new();
        for (label, value) in values {
            let mut parts = Vec::from_iter(uses.remove(&noise).map(|_| &noise));
            find_shared(value, &mut uses, &mut parts);
            for part in parts {
                compiled.push(places.compile(part, label));
                places.computed.insert(part, present.len() + places.computed.len());
            }
        }
        (compiled, Vec::from_iter(values.iter().map(|(label, value)| places.compile(value, label))))
    });
    let [(before, mut filter), (after, columns)] = shared;
    Projection { filter: filter.pop(), columns, schema, shared: [before, after] }
}

impl BoundExpr {
    /// For batches that hold only the columns in `present`, in that order. Errors start with `label`.
    pub fn compile(&self, label: &str, present: &[usize]) -> Arc<dyn Expression> {
        Places { present, computed: HashMap::new() }.compile(self, label)
    }

    /// As a function of `rows` rows of its columns, for a kernel that applies it to values of its own.
    pub fn as_function(
        &self,
    ) -> impl Fn(&[ArrayRef], usize) -> Result<ArrayRef, ArrowError> + Send + Sync + use<> {
        let expr = Places { present: &[], computed: HashMap::new() }.physical(self);
        move |columns, rows| {
            let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
            let batch = batch_of(Arc::new(Schema::new(Vec::from_iter(fields))), columns.into(), rows);
            let batch = batch.map_err(|error| ArrowError::ComputeError(error.to_string()))?;
            let values = expr.evaluate(&batch).and_then(|value| value.into_array(rows));
            values.map_err(|error| ArrowError::ComputeError(reason(error)))
        }
    }

    /// The value of an expression that reads no column.
    pub fn evaluate_constant(&self) -> Result<ScalarValue, String> {
        let value = self.as_function()(&[], 1).map_err(DataFusionError::from);
        value.and_then(|array| ScalarValue::try_from_array(&array, 0)).map_err(reason)
    }
}

struct Compiled {
    expr: Arc<dyn PhysicalExpr>,
    label: String,
    copies: Option<usize>,
}

impl Expression for Compiled {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let values = self.expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows()));
        values.map_err(|error| format!("{}: {}", self.label, reason(error)))
    }

    fn copies(&self) -> Option<usize> {
        self.copies
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use arrow::array::Int32Array;

    use super::*;
    use crate::scalar::operators::{case, is_null};

    #[test]
    fn a_repeated_part_is_computed_once_unless_only_branches_have_it() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let column = BoundExpr::column(0, DataType::Int32, "n".into());
        let counted = || {
            BoundExpr::kernel("COUNTED", std::slice::from_ref(&column), DataType::Int32, |args| {
                CALLS.fetch_add(1, Ordering::Relaxed);
                Ok(args[0].clone())
            })
        };
        let zone = plimsoll_engine::Zone::Utc;
        let branch = case(vec![(is_null(column.clone()), counted())], column.clone(), zone).unwrap();
        let other =
            case(vec![(is_null(column.clone()), counted())], BoundExpr::literal(1.into()), zone).unwrap();
        for (values, expected) in [([counted(), is_null(counted())], 1), ([branch, other], 0)] {
            let values = Vec::from_iter(values.iter().map(|value| (String::new(), value)));
            let Projection { shared: [_, shared], columns, .. } =
                projection(None, &values, &[0], Schema::empty().into());
            let mut arrays: Vec<ArrayRef> = vec![Arc::new(Int32Array::from(vec![1]))];
            for expression in shared.iter().chain(&columns) {
                let batch =
                    RecordBatch::try_from_iter(arrays.iter().map(|array| ("", array.clone()))).unwrap();
                arrays.push(expression.evaluate(&batch).unwrap());
            }
            assert_eq!(CALLS.swap(0, Ordering::Relaxed), expected);
        }
    }
}
