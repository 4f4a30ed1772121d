//! Functions and operators that a program adds to SQL.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use plimsoll_engine::Zone;
use plimsoll_engine::custom::{AddToGraph, RowBuffer, UserError, Value, column_of};

use crate::error::{Result, SqlError};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::syntax::type_named;
use crate::types::{common_type, type_name};

type Body<In, Out> = Arc<dyn Fn(&[In]) -> Result<Out, UserError> + Send + Sync>;

#[derive(Clone)]
pub enum FunctionBody {
    /// It is given the arguments of one row.
    Values(Body<Value, Value>),
    Arrays(Body<ArrayRef, ArrayRef>),
}

impl FunctionBody {
    fn apply(&self, columns: &[ArrayRef], result: &DataType) -> Result<ArrayRef, UserError> {
        let len = columns[0].len();
        match self {
            Self::Values(body) => {
                let rows = RowBuffer::new(columns)?;
                Ok(column_of(
                    &(0..len).map(|row| body(rows.values(row))).collect::<Result<Vec<_>, _>>()?,
                    result,
                )?)
            }
            Self::Arrays(body) => match body(columns)? {
                given if given.len() == len && given.data_type() == result => Ok(given),
                given => Err(format!(
                    "it gave {} values of {}, and not {len} of {result}",
                    given.len(),
                    given.data_type()
                )
                .into()),
            },
        }
    }
}

#[derive(Clone)]
pub(crate) struct Function {
    arguments: Vec<DataType>,
    result: DataType,
    body: FunctionBody,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperatorKind {
    Stateless,
    Keyed,
    Serial,
}

#[derive(Clone)]
pub(crate) struct CustomOperator {
    pub name: String,
    pub kind: OperatorKind,
    pub columns: Fields,
    pub add: AddToGraph,
}

/// By their names in upper case. They come before the built-in ones, so that a new built-in function
/// breaks no program.
#[derive(Clone, Default)]
pub struct Extensions {
    pub(crate) functions: BTreeMap<String, Function>,
    pub(crate) operators: BTreeMap<String, CustomOperator>,
}

fn declared(owner: &str, text: &str) -> Result<DataType> {
    type_named(text).map_err(|error| SqlError::from(format!("in the types of {owner}: {error}")))
}

fn plain(owner: &str, data_type: &DataType) -> Result<()> {
    if data_type.is_nested() || *data_type == DataType::Binary {
        Err(format!("{owner} cannot give a value of {}", type_name(data_type)).into())
    } else {
        Ok(())
    }
}

impl Extensions {
    pub fn add_function(
        &mut self,
        name: &str,
        arguments: &[&str],
        result: &str,
        body: FunctionBody,
    ) -> Result<()> {
        let arguments =
            arguments.iter().map(|argument| declared(name, argument)).collect::<Result<Vec<_>>>()?;
        let result = declared(name, result)?;
        plain(name, &result)?;
        if arguments.is_empty() {
            return Err(
                format!("{name} needs an argument, since its result may depend on nothing else").into()
            );
        }
        if self.functions.contains_key(&name.to_uppercase()) {
            return Err(format!("there is already a function {name}, in upper or lower case").into());
        }
        self.functions.insert(name.to_uppercase(), Function { arguments, result, body });
        Ok(())
    }

    pub fn add_operator(
        &mut self,
        name: &str,
        kind: OperatorKind,
        columns: &str,
        add: AddToGraph,
    ) -> Result<()> {
        let DataType::Struct(columns) = declared(name, &format!("ROW({columns})"))? else { return Ok(()) };
        columns.iter().try_for_each(|column| plain(name, column.data_type()))?;
        if self.operators.contains_key(&name.to_uppercase()) {
            return Err(format!("there is already an operator {name}, in upper or lower case").into());
        }
        self.operators.insert(name.to_uppercase(), CustomOperator { name: name.into(), kind, columns, add });
        Ok(())
    }
}

impl Function {
    pub fn call(&self, name: &str, args: Vec<BoundExpr>, zone: Zone) -> Result<BoundExpr, String> {
        let fits = |(arg, wanted): (&BoundExpr, &DataType)| {
            common_type(&arg.data_type, wanted).as_ref() == Some(wanted)
        };
        if args.len() != self.arguments.len() || !args.iter().zip(&self.arguments).all(fits) {
            return Err(format!(
                "{name} takes ({})",
                self.arguments.iter().map(type_name).collect::<Vec<_>>().join(", ")
            ));
        }
        let args = args
            .into_iter()
            .zip(&self.arguments)
            .map(|(arg, wanted)| cast(arg, wanted, zone))
            .collect::<Result<Vec<_>, _>>()?;
        let (Self { body, result, .. }, label) = (self.clone(), name.to_owned());
        Ok(BoundExpr::kernel(name, &args, result.clone(), move |columns| {
            // The operator that catches a panic does not know which of its functions it was.
            let column =
                catch_unwind(AssertUnwindSafe(|| body.apply(columns, &result))).unwrap_or_else(|panic| {
                    resume_unwind(Box::new(format!(
                        "in {label}: {}",
                        plimsoll_engine::panic_message(&*panic)
                    )))
                });
            column.map_err(|why| ArrowError::ComputeError(format!("{label}: {why}")))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_added_once() {
        let mut extensions = Extensions::default();
        let body = FunctionBody::Values(Arc::new(|_| unreachable!()));
        extensions.add_function("twice", &["INT"], "INT", body.clone()).unwrap();
        let error = extensions.add_function("Twice", &["STRING"], "INT", body).unwrap_err();
        assert!(error.to_string().contains("already a function Twice"));

        let add: AddToGraph = Arc::new(|_, _, _| unreachable!());
        extensions.add_operator("twice", OperatorKind::Stateless, "n INT", add.clone()).unwrap();
        let error = extensions.add_operator("TWICE", OperatorKind::Keyed, "n INT", add).unwrap_err();
        assert!(error.to_string().contains("already an operator TWICE"));
    }
}
