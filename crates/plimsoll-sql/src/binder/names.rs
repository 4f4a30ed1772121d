//! Finds the column that a name stands for, and the parts within it.

use arrow::datatypes::DataType;
use plimsoll_connectors::did_you_mean;
use sqlparser::ast::{AccessExpr, Expr, Ident, Subscript};

use super::Binder;
use crate::column::{Column, Visibility};
use crate::error::{Result, SqlError};
use crate::scalar::{BoundExpr, nested};
use crate::syntax::joined_name;

/// The one among `columns` that `path` starts with, and the fields that follow.
pub(crate) fn resolve<'c, 'p>(columns: &'c [Column], path: &'p [Ident]) -> Result<(&'c Column, &'p [Ident])> {
    let table_of = |len: usize| joined_name(&path[..len]).value;
    let is_of = |column: &Column, table: &str| {
        column.table.as_ref().is_some_and(|own| own == table || own.rsplit('.').next() == Some(table))
    };
    let in_scope = |scope: &[Visibility]| {
        let visible = || columns.iter().filter(|column| scope.contains(&column.visibility));
        let table = (1..path.len())
            .map(|len| (len, table_of(len)))
            .find(|(_, table)| visible().any(|it| is_of(it, table)));
        let (name, fields) = path[table.as_ref().map_or(0, |(len, _)| *len)..].split_first()?;
        let candidates = Vec::from_iter(visible().filter(|column| match &table {
            Some((_, table)) => is_of(column, table),
            None => column.visibility != Visibility::Qualified,
        }));
        Some((name, fields, table.is_some(), candidates))
    };
    let scopes = [&[Visibility::Plain, Visibility::Qualified][..], &[Visibility::Outer]].map(in_scope);
    for (name, fields, _, candidates) in scopes.iter().flatten() {
        let mut found = candidates.iter().filter(|column| column.name == name.value);
        match (found.next(), found.next()) {
            (Some(column), None) => return Ok((column, fields)),
            (Some(_), Some(_)) => {
                return Err(SqlError::new(
                    name.span,
                    format!("there is more than one column `{}`", name.value),
                ));
            }
            (None, _) => {}
        }
    }
    let [Some((name, fields, is_qualified, candidates)), _] = scopes else {
        return Err(String::new().into());
    };
    // As on Flink, a field of a row may go by its own name.
    let has_field = |column: &&&Column| matches!(&column.value.data_type, DataType::Struct(fields) if fields.find(&name.value).is_some());
    if let ([column], false) = (&Vec::from_iter(candidates.iter().filter(has_field))[..], is_qualified) {
        return Ok((column, path));
    }
    let tables = columns.iter().filter_map(|column| column.table.as_deref()).filter(|_| !fields.is_empty());
    let hint = did_you_mean(&name.value, candidates.iter().map(|column| column.name.as_str()).chain(tables));
    Err(SqlError::new(name.span, format!("unknown column `{}`{hint}", name.value)).of_unknown(path))
}

impl Binder<'_> {
    pub(super) fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<BoundExpr> {
        let name_of = |step: &AccessExpr| {
            if let AccessExpr::Dot(Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let (mut value, rest) = match root {
            Expr::Identifier(first) => {
                let path: Vec<_> =
                    [first.clone()].into_iter().chain(chain.iter().map_while(name_of)).collect();
                (self.path(&path)?, &chain[path.len() - 1..])
            }
            _ => (self.bind(root)?, chain),
        };
        for step in rest {
            value = match (step, name_of(step)) {
                (_, Some(name)) => nested::field(value, &name.value)?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    nested::element(value, self.bind(index)?, self.context.zone)?
                }
                _ => return Err(format!("`{step}` is not supported").into()),
            };
        }
        Ok(value)
    }

    /// A column, perhaps after its table's name, and then any fields within it.
    pub fn path(&mut self, path: &[Ident]) -> Result<BoundExpr> {
        let (column, fields) = resolve(self.columns, path)?;
        let value = self.column(column).map_err(|message| SqlError::new(joined_name(path).span, message))?;
        fields.iter().try_fold(value, |row, field| {
            nested::field(row, &field.value).map_err(|message| SqlError::new(field.span, message))
        })
    }

    pub fn column(&self, column: &Column) -> Result<BoundExpr, String> {
        let value =
            self.groups.as_ref().map_or(Some(column.value.clone()), |groups| groups.grouped(&column.value));
        value.ok_or_else(|| format!("`{}` must be in GROUP BY, or inside an aggregate", column.name))
    }
}
