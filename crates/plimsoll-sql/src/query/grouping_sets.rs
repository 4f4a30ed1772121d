//! The terms of `GROUP BY`, with `GROUPING SETS`, `ROLLUP` and `CUBE` spelled out.

use sqlparser::ast::{Expr, Spanned};

use crate::error::{Result, SqlError};
use crate::syntax::call::{plain_arguments, upper_name};
use crate::syntax::rewrite::DISTINCT_SETS;

const MAX_SETS: usize = 256;

type Sets<'e> = Vec<Vec<&'e Expr>>;

fn flattened(terms: &[Expr]) -> Vec<&Expr> {
    terms
        .iter()
        .flat_map(|term| if let Expr::Tuple(terms) = term { flattened(terms) } else { vec![term] })
        .collect()
}

fn rollup(groups: Sets) -> Sets {
    (0..=groups.len()).rev().map(|len| groups[..len].concat()).collect()
}

fn cube(groups: Sets) -> Result<Sets, String> {
    groups.into_iter().try_fold(vec![Vec::new()], |sets, group| product(sets, vec![group, Vec::new()]))
}

fn product<'e>(sets: Sets<'e>, more: Sets<'e>) -> Result<Sets<'e>, String> {
    if sets.len() * more.len() > MAX_SETS {
        return Err(format!("a query has {MAX_SETS} grouping sets at most"));
    }
    Ok(sets.iter().flat_map(|set| more.iter().map(move |other| [&set[..], other].concat())).collect())
}

fn sets_of_term(term: &Expr) -> Result<Sets<'_>> {
    fn groups(groups: &[Vec<Expr>]) -> Sets<'_> {
        groups.iter().map(|group| flattened(group)).collect()
    }
    Ok(match term {
        Expr::Rollup(parts) => rollup(groups(parts)),
        Expr::Cube(parts) => cube(groups(parts))?,
        Expr::GroupingSets(sets) => sets.iter().map(|set| sets_of(set)).collect::<Result<Vec<_>>>()?.concat(),
        // Within GROUPING SETS these are parsed as calls.
        Expr::Function(function) if matches!(upper_name(function).as_str(), "ROLLUP" | "CUBE") => {
            let parts =
                plain_arguments(function)?.into_iter().map(|part| flattened(std::slice::from_ref(part)));
            if upper_name(function) == "CUBE" { cube(parts.collect())? } else { rollup(parts.collect()) }
        }
        _ => vec![flattened(std::slice::from_ref(term))],
    })
}

pub(super) fn wants_distinct_sets(terms: &[Expr]) -> bool {
    matches!(terms.first(), Some(Expr::Identifier(word)) if word.value == DISTINCT_SETS)
}

/// The terms of each way in which the rows are grouped. Plain terms give one.
pub(super) fn sets_of(terms: &[Expr]) -> Result<Sets<'_>> {
    terms[usize::from(wants_distinct_sets(terms))..].iter().try_fold(vec![Vec::new()], |sets, term| {
        let sets = sets_of_term(term).and_then(|more| Ok(product(sets, more)?));
        sets.map_err(|error: SqlError| error.or_at(|| term.span()))
    })
}
