//! A program's operator as a table function: `name(TABLE t)`, or if it is keyed, `name(TABLE t, DESCRIPTOR(key))`.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use sqlparser::tokenizer::Span;

use super::Planner;
use super::from::key_columns;
use crate::column::{Column, Role, texts};
use crate::error::{Result, SqlError};
use crate::extensions::{CustomOperator, OperatorKind};
use crate::plan::{Operation, Relation};
use crate::scalar::bounded_text;
use crate::syntax::call::{plain_arguments, upper_name};
use crate::syntax::rewrite::ROWS_FUNCTION;

/// The name under which the event time is passed on, as by Flink's process table functions.
const TIME_COLUMN: &str = "rowtime";

impl Planner<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &str,
        args: &[FunctionArg],
        span: Span,
    ) -> Result<Relation> {
        if let (ROWS_FUNCTION, [FunctionArg::Unnamed(FunctionArgExpr::Expr(query))]) = (name, args) {
            return self.table_argument(query)?.ok_or_else(|| SqlError::at(query, "expected a query"));
        }
        match self.context.extensions.operators.get(name).cloned() {
            Some(operator) => self.custom(operator, args, span),
            None => self.windows(name, args, span),
        }
    }

    fn custom(&mut self, operator: CustomOperator, args: &[FunctionArg], span: Span) -> Result<Relation> {
        let is_keyed = operator.kind == OperatorKind::Keyed;
        let usage = || {
            SqlError::new(
                span,
                format!(
                    "expected {}(TABLE name{})",
                    operator.name,
                    if is_keyed { ", DESCRIPTOR(key, ...)" } else { "" }
                ),
            )
        };
        let plain = args.iter().map(|arg| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = arg { Ok(expr) } else { Err(usage()) }
        });
        let (table, keys) = match plain.collect::<Result<Vec<_>>>()?[..] {
            [table] if !is_keyed => (table, Vec::new()),
            [table, Expr::Function(keys)] if upper_name(keys) == "DESCRIPTOR" => {
                (table, plain_arguments(keys)?)
            }
            _ => return Err(usage()),
        };
        if keys.is_empty() == is_keyed {
            return Err(usage());
        }
        let input = self.table_argument(table)?.ok_or_else(usage)?;
        self.refuse_updates(&input, span, &operator.name)?;
        let keys = key_columns(&input, &keys, &self.context)?;
        let time = input.columns.iter().rposition(|column| column.role.is_event_time());

        let call = format!(
            "{}({} by {})",
            operator.name,
            self.plan.steps[input.step].rows,
            texts(keys.iter().map(|&key| &input.columns[key]))
        );
        let own = operator
            .columns
            .iter()
            .map(|field| (field.name().as_str(), field.data_type().clone(), Role::Plain));
        let columns = own.chain(
            time.map(|time| (TIME_COLUMN, input.columns[time].value.data_type.clone(), Role::EventTime)),
        );
        let columns = columns.enumerate().map(|(index, (name, data_type, role))| {
            Column::at(index, name, data_type, bounded_text(format!("{call}.{name}")), role)
        });
        let columns = columns.collect();
        // The operator knows its input's columns by the names that they have here.
        let named = self.plan.calc(&input, None, input.columns.clone());
        Ok(self.plan.add(Operation::Custom { operator, keys, time }, &[&named], columns))
    }
}
