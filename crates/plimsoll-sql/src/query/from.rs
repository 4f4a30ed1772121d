//! One item that a query reads: a table, a view, a subquery, or a function of one.

use sqlparser::ast::{Expr, FunctionArguments, Ident, ObjectName, Spanned, TableAlias, TableFactor};

use super::{Planner, column_names, renamed};
use crate::binder::{Binder, Context};
use crate::column::Visibility;
use crate::error::{Result, SqlError};
use crate::plan::Relation;
use crate::syntax::call::{refuse_modifiers, upper_name};
use crate::syntax::joined_name;

pub(super) fn key_columns(input: &Relation, keys: &[&Expr], context: &Context) -> Result<Vec<usize>> {
    let index_of = |key: &&Expr| {
        Binder::new(&input.columns, context)
            .bind(key)?
            .as_column()
            .ok_or_else(|| SqlError::at(*key, "a key is a column"))
    };
    keys.iter().map(index_of).collect()
}

pub(super) fn name_of(name: &ObjectName) -> Ident {
    joined_name(&Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned())))
}

/// The rows under the names that their alias gives, or else under their own.
pub(super) fn aliased(
    relation: Relation,
    own_name: Option<Ident>,
    alias: Option<&TableAlias>,
) -> Result<Relation> {
    let mut relation = renamed(relation, &alias.map(column_names).transpose()?.unwrap_or_default())?;
    let table = alias.map(|alias| alias.name.clone()).or(own_name).map(|name| name.value);
    for column in relation.columns.iter_mut().filter(|column| !column.is_outer()) {
        (column.table, column.visibility) = (table.clone(), Visibility::Plain);
    }
    Ok(relation)
}

impl Planner<'_> {
    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        self.uncorrelated(|planner| planner.item(factor))
    }

    fn item(&mut self, factor: &TableFactor) -> Result<Relation> {
        if let TableFactor::Table { with_hints, with_ordinality, .. } = factor {
            let constructs = [
                (!with_hints.is_empty(), "a hint after WITH"),
                (*with_ordinality, "WITH ORDINALITY after anything but UNNEST"),
            ];
            SqlError::refuse_any(|| factor.span(), constructs)?;
        }
        let (relation, own_name, alias) = match factor {
            TableFactor::Table { name, alias, args: None, version: None, sample: None, .. } => {
                (self.named(&name_of(name))?.relation, Some(name_of(name)), alias)
            }
            TableFactor::Table { name, alias, args: Some(args), version: None, sample: None, .. } => (
                self.table_function(&name_of(name).value.to_uppercase(), &args.args, name.span())?,
                None,
                alias,
            ),
            TableFactor::Table { version: Some(_), .. } => {
                return Err(SqlError::at(factor, "FOR SYSTEM_TIME AS OF belongs on the right of a JOIN"));
            }
            TableFactor::Derived { subquery, alias, sample: None, .. } => {
                (self.query(subquery)?, None, alias)
            }
            TableFactor::TableFunction { expr: Expr::Function(function), alias } => match &function.args {
                FunctionArguments::List(list) if list.clauses.is_empty() => {
                    refuse_modifiers(function)?;
                    (
                        self.table_function(&upper_name(function), &list.args, function.name.span())?,
                        None,
                        alias,
                    )
                }
                _ => {
                    return Err(SqlError::at(
                        function,
                        "expected TUMBLE, HOP, CUMULATE or SESSION, with arguments",
                    ));
                }
            },
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(std::slice::from_ref(table_with_joins), &mut Vec::new());
            }
            TableFactor::MatchRecognize { alias, .. } => (self.pattern(factor)?, None, alias),
            TableFactor::Function { .. } => {
                return Err(SqlError::unsupported(
                    factor.span(),
                    "LATERAL TABLE, which calls a function in Java,",
                ));
            }
            _ => return Err(SqlError::unsupported(factor.span(), "this kind of table")),
        };
        aliased(relation, own_name, alias.as_ref())
    }

    /// There is no result if `expr` is neither a name nor a query.
    pub(super) fn table_argument(&mut self, expr: &Expr) -> Result<Option<Relation>> {
        match expr {
            Expr::Identifier(name) => Ok(Some(self.named(name)?.relation)),
            Expr::CompoundIdentifier(parts) => Ok(Some(self.named(&joined_name(parts))?.relation)),
            Expr::Subquery(query) => self.query(query).map(Some),
            _ => Ok(None),
        }
    }
}
