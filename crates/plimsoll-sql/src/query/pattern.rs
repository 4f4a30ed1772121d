//! `MATCH_RECOGNIZE`.

use std::rc::Rc;

use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{Aggregate, Navigation, Skip};
use sqlparser::ast::{
    AfterMatchSkip, Expr, Ident, MatchRecognizePattern, MatchRecognizeSymbol, RepetitionQuantifier,
    RowsPerMatch, Spanned, TableFactor,
};
use sqlparser::tokenizer::Span;

use super::from::key_columns;
use super::pattern_terms::TermBinder;
use super::{Planner, all_of, conjuncts, direction_of};
use crate::binder::{Binder, interval_ms};
use crate::call::upper_name;
use crate::error::{Result, SqlError};
use crate::plan::{Column, Gathered, Operation, Relation, Role, order_text, texts};
use crate::scalar::operators::case;
use crate::scalar::{BoundExpr, bounded_text};
use crate::syntax::rewrite::WITHIN_SYMBOL;
use crate::types::{PROCESSING_TIME, is_interval};

/// A row notes the variables that it could be in a word.
const MAX_VARIABLES: usize = 64;

/// An expression's terms: these navigations, and then the aggregates of all scopes.
pub(crate) type Navigations = Vec<(Navigation, BoundExpr)>;

pub(crate) struct Variable {
    pub name: Ident,
    pub least: u32,
    pub most: Option<u32>,
    pub is_reluctant: bool,
    /// As on Flink, `A?` tries both ways.
    pub is_greedy: bool,
    pub own_condition: Option<usize>,
    pub condition: Option<(Navigations, BoundExpr)>,
}

/// Its output is the keys, and then the terms of the measures.
pub(crate) struct PatternPlan {
    pub keys: Vec<usize>,
    pub time: Option<usize>,
    pub then_by: Vec<(usize, Direction)>,
    pub held: Vec<usize>,
    pub variables: Vec<Variable>,
    pub scopes: Vec<(Option<usize>, Vec<Aggregate>)>,
    pub aggregates: Vec<BoundExpr>,
    pub measures: Navigations,
    pub skip: Skip,
    pub within_ms: Option<i64>,
    /// Says which rows match. Checkpoints hold it.
    pub text: String,
}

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
    let Symbol(MatchRecognizeSymbol::Named(name)) = part else {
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

fn variables_of(pattern: &MatchRecognizePattern, span: Span) -> Result<Vec<Variable>> {
    let parts = if let MatchRecognizePattern::Concat(parts) = pattern {
        &parts[..]
    } else {
        std::slice::from_ref(pattern)
    };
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

impl Planner {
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
        let (input, span, extensions) = (self.table_factor(table)?, table.span(), self.extensions.clone());
        self.refuse_updates(&input, span, "MATCH_RECOGNIZE")?;
        SqlError::refuse_any(
            || span,
            [(matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))), "ALL ROWS PER MATCH")],
        )?;
        if measures.is_empty() && partition_by.is_empty() {
            return Err(SqlError::new(span, "MATCH_RECOGNIZE needs MEASURES, or it gives no column"));
        }
        let mut per_row = Binder::new(&input.columns).with(&extensions);
        let keys = key_columns(&input, &partition_by.iter().collect::<Vec<_>>())?;
        let mut given = Gathered(keys.iter().map(|&key| input.columns[key].clone()).collect());

        let order = order_by
            .iter()
            .map(|term| per_row.bind(&term.expr).and_then(|value| Ok((direction_of(term, &value)?, value))));
        let order = order.collect::<Result<Vec<_>>>()?;
        let time = match order.first() {
            Some((direction, time)) if !direction.descending && per_row.role_of(time).is_event_time() => {
                Some(time.clone())
            }
            Some((direction, time)) if !direction.descending && time.data_type == *PROCESSING_TIME => None,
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
        let mut terms = TermBinder::new(names.clone(), &input.columns, time.clone());
        let (mut within_ms, mut definitions) = (None, vec![None; variables.len()]);
        let mut own_conditions = vec![None; variables.len()];
        for symbol in symbols {
            if symbol.symbol.value == WITHIN_SYMBOL {
                let length_ms = Some(interval_ms(&symbol.definition)?).filter(|&ms| ms > 0 && time.is_some());
                within_ms = Some(length_ms.ok_or_else(|| {
                    SqlError::at(&symbol.definition, "WITHIN takes a length of event time, above zero")
                })?);
                continue;
            }
            let index = index_of(&symbol.symbol)?;
            terms.defining = Some(index);
            let own_columns = terms.columns_of(Some(index)).to_vec();
            let mut own_row = per_row.over(&own_columns);
            let (own, rest): (Vec<&Expr>, Vec<&Expr>) =
                conjuncts(&symbol.definition).into_iter().partition(|part| own_row.bind(part).is_ok());
            let (own, mut binder) = (all_of(&own, &mut own_row)?, per_row.over(&[]));
            binder.dialect = Some(&mut terms);
            let rest = all_of(&rest, &mut binder)?;
            if definitions[index].replace(crate::plan::texts_of(own.iter().chain(&rest))).is_some() {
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
            if is_interval(&value.data_type) {
                return Err(SqlError::unsupported(measure.alias.span, "an interval as a result column"));
            }
            Ok(Column::new(&measure.alias.value, value, if is_time { Role::EventTime } else { Role::Plain }))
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
            own.and_then(|own| case(vec![(own, value.clone())], BoundExpr::null(&value.data_type)).ok())
                .unwrap_or_else(|| value.clone())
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
