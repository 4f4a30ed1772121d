//! `UNNEST`: a row for each element of an array, a map or a multiset.

use arrow::datatypes::DataType;
use plimsoll_engine::keys::maps::is_multiset;
use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Spanned, TableAlias, TableFactor};

use super::sets::times;
use super::{Planner, column_names, renamed};
use crate::binder::Binder;
use crate::column::{Column, Role};
use crate::error::{Result, SqlError};
use crate::functions::arrays::{flattened, kept_where};
use crate::plan::{Operation, Plan, Relation};
use crate::scalar::cast::cast_plain;
use crate::scalar::operators::is_not_null;
use crate::scalar::{BoundExpr, bounded_text, nested};
use crate::types::type_name;

pub(super) struct Unnest<'e> {
    args: &'e [FunctionArg],
    alias: Option<&'e TableAlias>,
    has_places: bool,
}

pub(super) fn as_unnest(factor: &TableFactor) -> Option<Unnest<'_>> {
    let (name, args, alias, has_places) = match factor {
        TableFactor::Table { name, args: Some(args), alias, with_ordinality, .. } => {
            (name, &args.args, alias, *with_ordinality)
        }
        TableFactor::Function { name, args, alias, with_ordinality, .. } => {
            (name, args, alias, *with_ordinality)
        }
        _ => return None,
    };
    name.to_string().eq_ignore_ascii_case("UNNEST").then_some(Unnest {
        args,
        alias: alias.as_ref(),
        has_places,
    })
}

impl Plan {
    /// The input with two more columns, which are also returned: each element of `array`, and its place.
    pub fn unnest(
        &mut self,
        input: &Relation,
        array: BoundExpr,
        keeps_empty: bool,
    ) -> (Relation, [BoundExpr; 2]) {
        let element = if let DataType::List(element) = &array.data_type {
            element.data_type().clone()
        } else {
            DataType::Null
        };
        let added = [("ELEMENT", element), ("PLACE", DataType::Int32)].map(|(name, data_type)| {
            Column::at(0, name, data_type, bounded_text(format!("{name} OF {}", array.text)), Role::Plain)
                .hidden()
        });
        let given = self.calc(input, None, [&input.columns[..], &[Column::unnamed(&array)]].concat());
        let rows =
            self.add(Operation::Unnest { keeps_empty }, &[&given], [&input.columns[..], &added].concat());
        let added = [0, 1].map(|index| rows.columns[input.columns.len() + index].value.clone());
        (rows, added)
    }
}

/// An array of the value's elements, and the names that the fields of each go by, if it has any.
fn elements_of(value: BoundExpr) -> Result<(BoundExpr, Vec<String>), String> {
    Ok(match &value.data_type {
        DataType::List(element) => {
            let fields = if let DataType::Struct(fields) = element.data_type() { &fields[..] } else { &[] };
            (value.clone(), fields.iter().map(|field| field.name().clone()).collect())
        }
        counts if is_multiset(counts) => {
            let repeated = nested::each_element(value, |entry| {
                let [element, count] = [0, 1].map(|field| nested::fields(&entry).swap_remove(field).1);
                Ok(crate::functions::arrays::filled(times(cast_plain(count, &DataType::Int64)?), element))
            });
            (flattened(repeated?), Vec::new())
        }
        DataType::Map(..) => (nested::each_element(value, Ok)?, vec!["KEY".into(), "VALUE".into()]),
        other => return Err(format!("UNNEST takes an array, a map or a multiset, not {}", type_name(other))),
    })
}

impl Unnest<'_> {
    /// The columns of an element and of its place, under the names that the query gives them.
    fn columns(&self, [element, place]: [BoundExpr; 2], field_names: &[String]) -> Result<Vec<Column>> {
        let own_name = self.alias.filter(|_| !self.has_places).map_or("EXPR$0", |alias| &alias.name.value);
        let fields =
            field_names.iter().zip(nested::fields(&element)).map(|(name, (_, value))| (name.as_str(), value));
        let values = fields.chain(field_names.is_empty().then_some((own_name, element.clone())));
        let values = values.chain(self.has_places.then_some(("ORDINALITY", place)));
        let table = self.alias.map(|alias| alias.name.value.clone());
        let columns = values
            .map(|(name, value)| Column { table: table.clone(), ..Column::new(name, value, Role::Plain) });
        let names = self.alias.map(column_names).transpose()?.unwrap_or_default();
        Ok(renamed(Relation { step: 0, columns: columns.collect() }, &names)?.columns)
    }
}

impl Planner<'_> {
    pub(super) fn unnested(
        &mut self,
        left: &Relation,
        unnest: &Unnest,
        keeps_empty: bool,
        on: Option<&Expr>,
    ) -> Result<Relation> {
        let ([FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))], context) =
            (unnest.args, self.context.clone())
        else {
            return Err("UNNEST takes one value".to_owned().into());
        };
        let value = Binder::new(&left.columns, &context).bind(expr)?;
        let (mut array, names) = elements_of(value).map_err(|message| SqlError::at(expr, message))?;
        if !names.is_empty() && !unnest.has_places {
            // As on Flink, a NULL among rows has no fields to give.
            array = kept_where(array, |element| Ok(is_not_null(element)))?;
        }
        if let Some(on) = on.filter(|_| keeps_empty) {
            // The row is kept if no element passes, so the elements are judged first.
            let passes = |element: BoundExpr| {
                let columns = unnest.columns([element, BoundExpr::null(&DataType::Int32)], &names)?;
                Binder::new(&columns, &context).condition(on)
            };
            let DataType::List(element) = &array.data_type else { return Err(String::new().into()) };
            let passes = passes(BoundExpr::column(0, element.data_type().clone(), "element".into())).ok();
            match passes.filter(|passes| !unnest.has_places || passes.constant() == Some(&true.into())) {
                Some(passes) if passes.constant() == Some(&true.into()) => {}
                Some(passes) => array = kept_where(array, |_| Ok(passes))?,
                None => {
                    return Err(SqlError::new(
                        on.span(),
                        "the condition of LEFT JOIN UNNEST can be only of the element; use WHERE",
                    ));
                }
            }
        }
        let (rows, added) = self.plan.unnest(left, array, keeps_empty);
        let columns = [&rows.columns[..left.columns.len()], &unnest.columns(added, &names)?].concat();
        let filter = on
            .filter(|_| !keeps_empty)
            .map(|on| Binder::new(&columns, &context).condition(on))
            .transpose()?;
        Ok(self.plan.calc(&rows, filter, columns))
    }
}
