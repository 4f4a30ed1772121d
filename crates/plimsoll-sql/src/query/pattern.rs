//! `MATCH_RECOGNIZE`.

use std::rc::Rc;

use plimsoll_engine::operators::Skip;
use sqlparser::ast::{
    AfterMatchSkip, Expr, Ident, MatchRecognizePattern, MatchRecognizeSymbol, RepetitionQuantifier,
    RowsPerMatch, Spanned, TableFactor,
};
use sqlparser::tokenizer::Span;

use super::from::key_columns;
use super::order::direction_of;
use super::pattern_terms::TermBinder;
use super::{Planner, conjuncts};
use crate::binder::Binder;
use crate::column::{Column, Gathered, Role, order_text, texts, texts_of};
use crate::error::{Result, SqlError};
use crate::plan::{Operation, PatternPlan, Relation, Variable};
use crate::scalar::operators::{all_of, only_if};
use crate::scalar::{BoundExpr, bounded_text};
use crate::syntax::call::upper_name;
use crate::syntax::rewrite::WITHIN_SYMBOL;

/// A row notes the variables that it could be in a word.
const MAX_VARIABLES: usize = 64;

fn variable_of(part: &MatchRecognizePattern, span: Span) -> Result<Variable> {
    use MatchRecognizePattern::{Repetition, Symbol};
    let (part, is_reluctant) = match part {
        Repetition(inner, RepetitionQuantifier::AtMostOne) if matches!(**inner, Repetition(..)) => {
            (&**inner, true)
        }
        _ => (part, false),
    };
    let (part, quantifier) = if let Repetition(inner, quantifier) = part {
        (&**inner, quantifier)
    } else {
        (part, &RepetitionQuantifier::Exactly(1))
    };
    let [Symbol(MatchRecognizeSymbol::Named(name))] = parts_of(part)[..] else {
        return Err(SqlError::new(
            span,
            format!("`{part}` is not supported: a pattern is a list of variables, each with one quantifier"),
        ));
    };
    let (least, most) = match *quantifier {
        RepetitionQuantifier::ZeroOrMore => (0, None),
        RepetitionQuantifier::OneOrMore => (1, None),
        RepetitionQuantifier::AtMostOne => (0, Some(1)),
        RepetitionQuantifier::Exactly(count) => (count, Some(count)),
        RepetitionQuantifier::AtLeast(least) => (least, None),
        RepetitionQuantifier::AtMost(most) => (0, Some(most)),
        RepetitionQuantifier::Range(least, most) => (least, Some(most)),
    };
    if most.is_some_and(|most| most < least.max(1)) {
        return Err(SqlError::new(name.span, format!("`{name}{quantifier}` can match no row")));
    }
    let is_greedy = !is_reluctant && most.is_none_or(|most| most > least.max(1));
    Ok(Variable {
        name: name.clone(),
        least,
        most,
        is_reluctant,
        is_greedy,
        own_condition: None,
        condition: None,
    })
}

/// Parentheses around parts that have no quantifier of their own change nothing.
fn parts_of(pattern: &MatchRecognizePattern) -> Vec<&MatchRecognizePattern> {
    match pattern {
        MatchRecognizePattern::Concat(parts) => parts.iter().flat_map(parts_of).collect(),
        MatchRecognizePattern::Group(inner) => parts_of(inner),
        part => vec![part],
    }
}

fn variables_of(pattern: &MatchRecognizePattern, span: Span) -> Result<Vec<Variable>> {
    let parts = parts_of(pattern);
    let variables = parts.iter().map(|part| variable_of(part, span)).collect::<Result<Vec<_>>>()?;
    for (index, Variable { name, is_greedy, is_reluctant, most, least, .. }) in variables.iter().enumerate() {
        let message = if index >= MAX_VARIABLES {
            format!("a pattern has {MAX_VARIABLES} variables at most")
        } else if variables[..index].iter().any(|other| other.name.value == name.value) {
            format!("`{name}` is in the pattern twice; give it another name")
        } else if *is_reluctant && (*least, *most) == (0, Some(1)) {
            "a reluctant optional variable is not supported".into()
        } else if index + 1 == variables.len() && *is_greedy {
            format!(
                "a pattern cannot end with a greedy quantifier; make `{name}` reluctant with `?`, or add a variable for the row that ends it"
            )
        } else if index + 1 == variables.len() && variables.iter().all(|variable| variable.least == 0) {
            "a pattern must not match an empty run of rows".into()
        } else {
            continue;
        };
        return Err(SqlError::new(name.span, message));
    }
    Ok(variables)
}

impl Planner<'_> {
    pub(super) fn pattern(&mut self, factor: &TableFactor) -> Result<Relation> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern,
            symbols,
            ..
        } = factor
        else {
            return self.table_factor(factor);
        };
        let (mut input, span, context) = (self.table_factor(table)?, table.span(), self.context.clone());
        self.refuse_updates(&input, span, "MATCH_RECOGNIZE")?;
        SqlError::refuse_any(
            || span,
            [(matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))), "ALL ROWS PER MATCH")],
        )?;
        if measures.is_empty() && partition_by.is_empty() {
            return Err(SqlError::new(span, "MATCH_RECOGNIZE needs MEASURES, or it gives no column"));
        }
        if let Some(term) = order_by.first() {
            // The order of arrival needs the clock only to measure a length.
            let mut binder = Binder::new(&input.columns, &context);
            let is_by_arrival =
                binder.bind(&term.expr).is_ok_and(|time| binder.role_of(&time) == Role::ProcessingTime);
            if !is_by_arrival || symbols.iter().any(|symbol| symbol.symbol.value == WITHIN_SYMBOL) {
                _ = self.timed(&mut input, &term.expr);
            }
        }
        let mut per_row = Binder::new(&input.columns, &context);
        let keys = key_columns(&input, &partition_by.iter().collect::<Vec<_>>(), &context)?;
        let mut given = Gathered(keys.iter().map(|&key| input.columns[key].clone()).collect());

        let order = order_by
            .iter()
            .map(|term| per_row.bind(&term.expr).and_then(|value| Ok((direction_of(term, &value)?, value))));
        let order = order.collect::<Result<Vec<_>>>()?;
        let time = match order.first() {
            Some((direction, time)) if !direction.descending && per_row.role_of(time).is_event_time() => {
                Some(time.clone())
            }
            Some((direction, time))
                if !direction.descending && per_row.role_of(time) == Role::ProcessingTime =>
            {
                None
            }
            first => {
                let (term, role) = (order_by.first(), first.map(|(_, time)| per_row.role_of(time)));
                if let Some(lost) =
                    term.zip(role).and_then(|(term, role)| role.blame(&term.expr, term.span()))
                {
                    return Err(lost);
                }
                return Err(SqlError::new(
                    order_by.first().map_or(span, Spanned::span),
                    "MATCH_RECOGNIZE needs ORDER BY the event time first, ascending",
                ));
            }
        };
        let order: Vec<_> = order
            .iter()
            .filter(|_| time.is_some())
            .map(|(direction, value)| (given.place(value), *direction))
            .collect();

        let mut variables = variables_of(pattern, span)?;
        let names: Vec<String> = variables.iter().map(|variable| variable.name.value.clone()).collect();
        let index_of = |name: &Ident| {
            let found = names.iter().position(|known| *known == name.value);
            found.ok_or_else(|| SqlError::new(name.span, format!("`{}` is not in the pattern", name.value)))
        };
        let mut terms = TermBinder::new(names.clone(), &input.columns, time.clone(), context.zone);
        let (mut within_ms, mut definitions) = (None, vec![None; variables.len()]);
        let mut own_conditions = vec![None; variables.len()];
        for symbol in symbols {
            if symbol.symbol.value == WITHIN_SYMBOL {
                let length_ms = Some(per_row.interval_ms(&symbol.definition)?).filter(|&ms| ms > 0);
                within_ms =
                    Some(length_ms.ok_or_else(|| {
                        SqlError::at(&symbol.definition, "WITHIN takes a length above zero")
                    })?);
                continue;
            }
            let index = index_of(&symbol.symbol)?;
            terms.defining = Some(index);
            let own_columns = terms.columns_of(Some(index)).to_vec();
            let mut own_row = per_row.over(&own_columns);
            let (own, rest): (Vec<&Expr>, Vec<&Expr>) =
                conjuncts(&symbol.definition).into_iter().partition(|part| own_row.bind(part).is_ok());
            let (own, mut binder) = (all_of(&own_row.conditions(&own)?), per_row.over(&[]));
            binder.dialect = Some(&mut terms);
            let rest = all_of(&binder.conditions(&rest)?);
            if definitions[index].replace(texts_of(own.iter().chain(&rest))).is_some() {
                return Err(SqlError::new(
                    symbol.symbol.span,
                    format!("`{}` is defined twice", symbol.symbol.value),
                ));
            }
            variables[index].own_condition = own.as_ref().map(|own| given.place(own));
            own_conditions[index] = own;
            variables[index].condition = rest.map(|rest| (std::mem::take(&mut terms.navigations), rest));
        }
        terms.defining = None;
        let mut binder = per_row.over(&[]);
        binder.dialect = Some(&mut terms);
        let results = measures.iter().map(|measure| {
            let is_time =
                matches!(&measure.expr, Expr::Function(function) if upper_name(function) == "MATCH_ROWTIME");
            let value = binder.bind(&measure.expr)?;
            let role = if is_time { Role::EventTime } else { binder.role_of(&value) };
            Ok(Column::new(&measure.alias.value, value, role))
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        for (navigations, condition) in
            variables.iter_mut().filter_map(|variable| variable.condition.as_mut())
        {
            *condition = condition.renumbered(|column| terms.number(navigations.len(), column));
        }

        let (skip, skips_to) = match after_match_skip {
            None | Some(AfterMatchSkip::ToNextRow) => (Skip::ToNextRow, "the next row".into()),
            Some(AfterMatchSkip::PastLastRow) => (Skip::PastLastRow, "past the last row".into()),
            Some(AfterMatchSkip::ToFirst(name)) => {
                (Skip::ToFirst(index_of(name)?), format!("the first {}", name.value))
            }
            Some(AfterMatchSkip::ToLast(name)) => {
                (Skip::ToLast(index_of(name)?), format!("the last {}", name.value))
            }
        };
        let described = variables.iter().zip(definitions).map(
            |(Variable { name, least, most, is_reluctant, .. }, definition)| {
                let (most, manner) = (
                    most.map(|most| most.to_string()).unwrap_or_default(),
                    if *is_reluctant { "?" } else { "" },
                );
                format!("{}{{{least},{most}}}{manner} [{}]", name.value, definition.unwrap_or_default())
            },
        );
        let (described, within) = (
            described.collect::<Vec<_>>().join(" "),
            within_ms.map(|ms| format!(" within {ms} ms")).unwrap_or_default(),
        );
        let text = format!(
            "{described}{within}, by ({}) in the order ({}), skipping to {skips_to}",
            texts(&given.0[..keys.len()]),
            order_text(&order, &given.0)
        );
        // An expression must not fail on a row that could never be its variable's.
        let guarded = |variable: Option<usize>, value: &BoundExpr| {
            let own = variable
                .and_then(|variable| own_conditions[variable].clone())
                .filter(|_| value.as_column().is_none());
            own.map_or(value.clone(), |own| only_if(own, value.clone()))
        };
        let plan = PatternPlan {
            keys: (0..keys.len()).collect(),
            time: order.first().map(|&(time, _)| time),
            then_by: order.iter().skip(1).copied().collect(),
            held: terms
                .held
                .iter()
                .map(|(variable, value)| given.place(&guarded(*variable, value)))
                .collect(),
            variables,
            scopes: terms
                .scopes
                .iter()
                .map(|(variable, calls)| {
                    (*variable, calls.aggregates(|value| given.place(&guarded(*variable, value))))
                })
                .collect(),
            aggregates: terms.scopes.iter().flat_map(|(_, calls)| calls.results()).cloned().collect(),
            measures: terms.navigations.clone(),
            skip,
            within_ms,
            text: bounded_text(text),
        };
        let prepared = self.plan.calc(&input, None, given.0);
        let own_keys =
            prepared.columns[..keys.len()].iter().map(|key| Column { role: Role::Plain, ..key.clone() });
        let columns = own_keys
            .chain(plan.measures.iter().map(|(_, term)| term).chain(&plan.aggregates).map(Column::unnamed))
            .collect();
        let mut matches = self.plan.add(Operation::Pattern(Rc::new(plan)), &[&prepared], columns);
        let results = results.into_iter().map(|result| {
            let value =
                result.value.renumbered(|column| keys.len() + terms.number(terms.navigations.len(), column));
            Column { value, ..result }
        });
        let results: Vec<Column> = results.collect();
        for time in results
            .iter()
            .filter(|result| result.role.is_event_time())
            .filter_map(|result| result.value.as_column())
        {
            matches.columns[time].role = Role::EventTime;
        }
        Ok(self.plan.calc(
            &matches,
            None,
            matches.columns[..keys.len()].iter().cloned().chain(results).collect(),
        ))
    }
}
