//! The parts of a function call as it is written.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned};

use crate::error::{Result, SqlError};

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
    "COLLECT",
    "ARRAY_AGG",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "PERCENTILE",
    "APPROX_PERCENTILE",
    "APPROX_COUNT_DISTINCT",
    "SINGLE_VALUE",
];

/// Whether it is an aggregate of a group, and not of an `OVER` window.
pub(crate) fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if function.over.is_none() && AGGREGATES.contains(&upper_name(function).as_str()))
}

fn clause_of(arg: &FunctionArg) -> Option<(&str, &Expr)> {
    match arg {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } if name.value.contains(' ') => {
            Some((&name.value, expr))
        }
        _ => None,
    }
}

/// Those of a JSON function, as the [dialect](super::dialect) has named them.
pub(crate) fn clauses(function: &Function) -> impl Iterator<Item = (&str, &Expr)> {
    let args = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
    args.iter().filter_map(clause_of)
}

pub(crate) fn upper_name(function: &Function) -> String {
    function
        .name
        .0
        .last()
        .and_then(|part| part.as_ident())
        .map(|name| name.value.to_uppercase())
        .unwrap_or_default()
}

/// The arguments of a call that names none of them.
pub(crate) fn plain_arguments(function: &Function) -> Result<Vec<&Expr>> {
    refuse_modifiers(function)?;
    arguments(function)
}

/// The same, for a caller that deals with the call's modifiers.
pub(crate) fn arguments(function: &Function) -> Result<Vec<&Expr>> {
    let list = match &function.args {
        FunctionArguments::None => return Ok(Vec::new()),
        FunctionArguments::List(list) if list.clauses.is_empty() || upper_name(function) == "ARRAY_AGG" => {
            list
        }
        _ => return Err(SqlError::unsupported(function.span(), "this form of call")),
    };
    let plain = list.args.iter().filter(|arg| clause_of(arg).is_none()).map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        _ => Err(SqlError::at(
            function,
            format!("{} takes plain values as its arguments", upper_name(function)),
        )),
    });
    plain.collect()
}

/// Refuses whatever sqlparser lets a call carry that would otherwise be ignored.
pub(crate) fn refuse_modifiers(function: &Function) -> Result<()> {
    refuse_modifiers_but_over(function)?;
    let construct = "an OVER window outside the list of a SELECT, or inside another,";
    SqlError::refuse_any(|| function.span(), [(function.over.is_some(), construct)])
}

pub(crate) fn refuse_modifiers_but_over(function: &Function) -> Result<()> {
    let name = upper_name(function);
    let has_distinct =
        matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some());
    if (function.filter.is_some() || has_distinct) && !AGGREGATES.contains(&name.as_str()) {
        let message =
            format!("{name} is no aggregate that is supported, so it takes neither DISTINCT nor FILTER");
        return Err(SqlError::at(function, message));
    }
    let constructs = [
        (function.name.0.len() > 1, "a catalog or database name"),
        (function.null_treatment.is_some() && name != "ARRAY_AGG", "IGNORE NULLS or RESPECT NULLS"),
        (!function.within_group.is_empty(), "WITHIN GROUP"),
        (!matches!(function.parameters, FunctionArguments::None), "a second list of arguments"),
    ];
    SqlError::refuse_any(|| function.span(), constructs)
}
