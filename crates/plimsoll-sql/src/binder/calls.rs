//! Binds calls: of the job's own functions, of aggregates, and of those that are built in.

use sqlparser::ast::{Expr, Function};

use super::Binder;
use crate::column::{Column, Role};
use crate::error::{Result, SqlError};
use crate::functions;
use crate::scalar::BoundExpr;
use crate::scalar::cast::{assign, cast};
use crate::syntax::FunctionDef;
use crate::syntax::call::{AGGREGATES, clauses, plain_arguments, refuse_modifiers, upper_name};
use crate::syntax::rewrite::TIME_BETWEEN;
use crate::syntax::walk::has_part;

impl Binder<'_> {
    /// The function's body, with these values for its parameters.
    pub fn expand(&self, function: &FunctionDef, args: Vec<BoundExpr>) -> Result<BoundExpr> {
        let FunctionDef { name, parameters, result, body } = function;
        let calls_itself = |part: &Expr| matches!(part, Expr::Function(call) if upper_name(call) == name.value.to_uppercase());
        if has_part(&[body], calls_itself) {
            return Err(SqlError::new(name.span, "a function cannot call itself"));
        }
        if args.len() != parameters.len() {
            return Err(format!("{name} takes {} argument(s), not {}", parameters.len(), args.len()).into());
        }
        let columns = parameters.iter().zip(args).map(|((parameter, data_type), arg)| {
            let value = assign(arg, data_type, self.context.zone)
                .map_err(|why| format!("`{parameter}` of {name} {why}"))?;
            Ok(Column::new(&parameter.value, value, Role::Plain))
        });
        let value = self.over(&columns.collect::<Result<Vec<_>>>()?).bind(body)?;
        Ok(match result {
            Some(result) => cast(value, result, self.context.zone)?,
            None => value,
        })
    }

    pub(super) fn call<'e>(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<BoundExpr> {
        // The name comes first: an unknown aggregate would be blamed on its argument.
        functions::check_name(name)?;
        Ok(functions::call(name, self.all(args)?, self.context.zone)?)
    }

    pub(super) fn function(&mut self, function: &Function) -> Result<BoundExpr> {
        let (name, context) = (upper_name(function), self.context);
        refuse_modifiers(function)?;
        if let Some(own) = context.functions.get(&name) {
            let args = self.all(plain_arguments(function)?)?;
            return self.expand(own, args);
        }
        if let Some(own) = context.extensions.functions.get(&name) {
            return Ok(own.call(&name, self.all(plain_arguments(function)?)?, context.zone)?);
        }
        let per_row = self.ungrouped();
        if let Some(groups) = &mut self.groups
            && let Some(value) = groups.function(&name, function, per_row)?
        {
            return Ok(value);
        }
        if AGGREGATES.contains(&name.as_str()) || name.starts_with("GROUPING") {
            let place = "it belongs in the SELECT or HAVING of a query with GROUP BY, or before OVER";
            return Err(format!("{name} is an aggregate: {place}").into());
        }
        match (name.as_str(), &plain_arguments(function)?[..]) {
            ("CURRENT_WATERMARK", [time]) => {
                let time = self.bind(time)?;
                let index = self
                    .watermark_column
                    .filter(|_| self.groups.is_none() && self.role_of(&time).is_event_time());
                let index = index
                    .ok_or_else(|| "CURRENT_WATERMARK takes the event-time column of a row".to_owned())?;
                Ok(BoundExpr::column(index, time.data_type, "CURRENT_WATERMARK".into()))
            }
            ("TIMESTAMPADD" | "TIMESTAMPDIFF", [Expr::Identifier(unit), rest @ ..]) => {
                let unit =
                    BoundExpr::literal(unit.value.to_uppercase().trim_start_matches("SQL_TSI_").into());
                Ok(functions::call(
                    &name,
                    [vec![unit], self.all(rest.iter().copied())?].concat(),
                    context.zone,
                )?)
            }
            (TIME_BETWEEN, [unit, to, from]) => Ok(functions::time::between(
                &unit.to_string(),
                self.bind(from)?,
                self.bind(to)?,
                context.zone,
            )?),
            (_, args) if clauses(function).next().is_none() => self.call(&name, args.iter().copied()),
            (_, args) => {
                let clauses = clauses(function).map(|(name, value)| Ok((name.to_owned(), self.bind(value)?)));
                let clauses = clauses.collect::<Result<_>>()?;
                Ok(functions::call_with(&name, self.all(args.iter().copied())?, clauses, context.zone)?)
            }
        }
    }
}
