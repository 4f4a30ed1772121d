//! Typed expressions, which DataFusion evaluates.

pub(crate) mod cast;
pub(crate) mod decimal;
pub(crate) mod literal;
pub(crate) mod operators;
pub(crate) mod time_text;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use plimsoll_connectors::text::{TimeStyle, renderer};
use plimsoll_engine::operators::Expression;

use crate::types::type_name;

/// Longer definitions are replaced by their hash, since views can double them at every level.
const MAX_TEXT_BYTES: usize = 400;

/// Starts the text of a sum's carry. It sorts after those of the other aggregates.
pub(crate) const CARRY: &str = "~CARRY";

type Kernel = dyn Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync;

static CONFIG: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

#[derive(Clone)]
pub(crate) struct BoundExpr {
    pub expr: Arc<dyn PhysicalExpr>,
    pub data_type: DataType,
    /// Its definition in terms of the tables' columns, whatever the job's formatting and aliases.
    /// Checkpoints hold these texts, so their spelling must not change.
    pub text: String,
    /// The nodes of the expression as a tree, where a shared part counts each time.
    pub size: usize,
    /// The height of that tree.
    pub depth: usize,
}

pub(crate) fn bounded_text(text: String) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    format!(
        "{}...#{:016x}",
        &text[..text.floor_char_boundary(60)],
        plimsoll_engine::keys::hash(text.as_bytes())
    )
}

fn reason(error: DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::CastError(message) | ArrowError::ComputeError(message) => message.clone(),
            other => other.to_string(),
        },
        other => other.message().into_owned(),
    }
}

impl BoundExpr {
    pub fn column(index: usize, data_type: DataType, text: String) -> Self {
        Self { expr: Arc::new(Column::new("", index)), data_type, text, size: 1, depth: 1 }
    }

    /// A carry has no state, so it is no part of a signature.
    pub fn is_carry(&self) -> bool {
        self.text.starts_with(CARRY)
    }

    pub fn literal(value: ScalarValue) -> Self {
        let mut text = Vec::new();
        match (&value, value.to_array()) {
            (ScalarValue::DurationMillisecond(Some(ms)), _) => text.extend(format!("{ms} ms").bytes()),
            (ScalarValue::IntervalYearMonth(Some(months)), _) => {
                text.extend(format!("{months} months").bytes())
            }
            (_, Ok(array)) if !value.is_null() => renderer(&array, TimeStyle::Sql)(0, &mut text),
            _ => text.extend(b"NULL"),
        }
        let (text, data_type) = (String::from_utf8_lossy(&text), value.data_type());
        let text = match data_type {
            DataType::Utf8 if !value.is_null() => format!("'{}'", text.replace('\'', "''")),
            DataType::Int32 | DataType::Boolean | DataType::Null => text.into(),
            _ => format!("{} {text}", type_name(&data_type)),
        };
        Self { expr: Arc::new(Literal::new(value)), data_type, text: bounded_text(text), size: 1, depth: 1 }
    }

    pub fn null(data_type: &DataType) -> Self {
        Self::literal(ScalarValue::try_new_null(data_type).unwrap_or(ScalarValue::Null))
    }

    /// `expr`, which is made of `args`. It is worked out now if they are all constants.
    pub fn of(name: &str, args: &[Self], expr: Arc<dyn PhysicalExpr>, data_type: DataType) -> Self {
        let texts: Vec<&str> = args.iter().map(|arg| arg.text.as_str()).collect();
        let text = match texts[..] {
            [left, right] if !name.starts_with(char::is_alphabetic) => format!("({left} {name} {right})"),
            _ => format!("{name}({})", texts.join(", ")),
        };
        let size = args.iter().fold(1, |size: usize, arg| size.saturating_add(arg.size));
        let depth = 1 + args.iter().map(|arg| arg.depth).max().unwrap_or(0);
        let scalar = Self { expr, data_type, text: bounded_text(text), size, depth };
        let folded = args.iter().all(|arg| arg.constant().is_some()).then(|| scalar.evaluate_constant().ok());
        folded.flatten().map_or(scalar, Self::literal)
    }

    /// The same value, under the text that a call of `name` with `args` has.
    pub fn saved_as(self, name: &str, args: &[Self]) -> Self {
        Self::of(name, args, self.expr, self.data_type)
    }

    /// The value of an expression that reads no column.
    pub fn evaluate_constant(&self) -> Result<ScalarValue, String> {
        let one_row = plimsoll_engine::batch_of(Arc::new(Schema::empty()), Vec::new(), 1)
            .map_err(|error| error.to_string())?;
        let array = self.expr.evaluate(&one_row).and_then(|value| value.into_array(1));
        array.and_then(|array| ScalarValue::try_from_array(&array, 0)).map_err(reason)
    }

    /// A call of one of DataFusion's functions, whose arguments already have the types that it takes.
    pub fn library(name: &str, function: Arc<ScalarUDF>, args: &[Self], data_type: DataType) -> Self {
        let (inputs, field) =
            (args.iter().map(|arg| arg.expr.clone()).collect(), Field::new(name, data_type.clone(), true));
        Self::of(
            name,
            args,
            Arc::new(ScalarFunctionExpr::new(name, function, inputs, field.into(), CONFIG.clone())),
            data_type,
        )
    }

    /// A function of whole columns. `name` must tell it from every other function of the same arguments.
    pub fn kernel(
        name: &str,
        args: &[Self],
        data_type: DataType,
        kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync + 'static,
    ) -> Self {
        Self::kernel_of(name, args, data_type, ColumnarValue::values_to_arrays, Box::new(kernel))
    }

    /// The same, but a constant is given as a column of one row.
    pub fn kernel_of_short_constants(
        name: &str,
        args: &[Self],
        data_type: DataType,
        kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef, ArrowError> + Send + Sync + 'static,
    ) -> Self {
        let columns = |values: &[ColumnarValue]| values.iter().map(|value| value.to_array(1)).collect();
        Self::kernel_of(name, args, data_type, columns, Box::new(kernel))
    }

    fn kernel_of(
        name: &str,
        args: &[Self],
        data_type: DataType,
        columns: fn(&[ColumnarValue]) -> Result<Vec<ArrayRef>, DataFusionError>,
        kernel: Box<Kernel>,
    ) -> Self {
        let call = move |values: &[ColumnarValue]| {
            let result = kernel(&columns(values)?)?;
            Ok(match values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
                true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
                false => ColumnarValue::Array(result),
            })
        };
        let types = args.iter().map(|arg| arg.data_type.clone()).collect();
        let function = create_udf(name, types, data_type.clone(), Volatility::Immutable, Arc::new(call));
        Self::library(name, Arc::new(function), args, data_type)
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.downcast_ref::<Literal>().map(Literal::value)
    }

    pub fn as_column(&self) -> Option<usize> {
        self.expr.downcast_ref::<Column>().map(Column::index)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.text == other.text
            && self.data_type == other.data_type
            && self.computation() == other.computation()
    }

    /// What tells apart two values with one text: two columns, such as the counts of two levels of windows,
    /// or two functions that are saved under one name.
    pub fn computation(&self) -> String {
        self.expr.to_string()
    }

    pub fn columns(&self) -> BTreeSet<usize> {
        self.mentions().into_iter().collect()
    }

    /// The columns that it reads, in the order of its text.
    pub fn mentions(&self) -> Vec<usize> {
        let (mut columns, mut unvisited) = (Vec::new(), vec![&self.expr]);
        while let Some(expr) = unvisited.pop() {
            columns.extend(expr.downcast_ref::<Column>().map(Column::index));
            unvisited.extend(expr.children().into_iter().rev());
        }
        columns
    }

    /// The same over columns with other numbers.
    pub fn renumbered(&self, number: impl Fn(usize) -> usize) -> Self {
        let renumbered = self.expr.clone().transform(|expr| {
            let index = expr.downcast_ref::<Column>().map(|column| number(column.index()));
            Ok(index.map_or(Transformed::no(expr), |index| {
                Transformed::yes(Arc::new(Column::new("", index)) as _)
            }))
        });
        // Giving a node children of the same types cannot fail.
        Self {
            expr: renumbered.map_or_else(|_| self.expr.clone(), |renumbered| renumbered.data),
            ..self.clone()
        }
    }

    /// For batches that hold only the columns in `present`, in that order. Errors start with `label`.
    pub fn compile(&self, label: String, present: &[usize]) -> Arc<dyn Expression> {
        let expr = self
            .renumbered(|column| present.iter().position(|&index| index == column).unwrap_or(column))
            .expr;
        Arc::new(Compiled { expr, label })
    }
}

struct Compiled {
    expr: Arc<dyn PhysicalExpr>,
    label: String,
}

impl Expression for Compiled {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let values = self.expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows()));
        values.map_err(|error| format!("{}: {}", self.label, reason(error)))
    }

    fn copies(&self) -> Option<usize> {
        self.expr.downcast_ref::<Column>().map(Column::index)
    }
}
