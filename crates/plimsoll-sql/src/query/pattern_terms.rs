//! Binds the definitions and measures of a pattern. What they read from a match gets provisional column
//! numbers: values of single rows from zero, and the aggregates of each scope in a range of their own.

use plimsoll_engine::Zone;
use plimsoll_engine::operators::Navigation;
use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned};

use super::aggregates::Calls;
use super::over::PROVISIONAL;
use crate::binder::{Binder, Dialect};
use crate::column::Column;
use crate::error::{Result, SqlError};
use crate::functions::clock;
use crate::scalar::{BoundExpr, bounded_text};
use crate::syntax::call::{AGGREGATES, plain_arguments, refuse_modifiers, upper_name};

pub(super) struct TermBinder {
    variables: Vec<String>,
    /// The input's columns under no table's name, and then under that of each variable.
    columns: Vec<Vec<Column>>,
    time: Option<BoundExpr>,
    zone: Zone,
    /// The variable that is being defined. Its last row is the one in hand.
    pub defining: Option<usize>,
    /// Of the definition, or the measures, in hand.
    pub navigations: Vec<(Navigation, BoundExpr)>,
    /// Each with its variable, unless it is a plain column, which all can share.
    pub held: Vec<(Option<usize>, BoundExpr)>,
    pub scopes: Vec<(Option<usize>, Calls)>,
}

impl TermBinder {
    pub fn new(variables: Vec<String>, columns: &[Column], time: Option<BoundExpr>, zone: Zone) -> Self {
        let under = |table: Option<&String>| {
            columns.iter().map(|column| Column { table: table.cloned(), ..column.clone() }).collect()
        };
        let columns = [None].into_iter().chain(variables.iter().map(Some)).map(under).collect();
        Self {
            variables,
            columns,
            time,
            zone,
            defining: None,
            navigations: Vec::new(),
            held: Vec::new(),
            scopes: Vec::new(),
        }
    }

    pub fn columns_of(&self, variable: Option<usize>) -> &[Column] {
        &self.columns[variable.map_or(0, |variable| variable + 1)]
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().position(|variable| variable == name)
    }

    /// `expr` over one row, and the variable that it names, if any.
    fn of_one_row(&self, expr: &Expr, binder: &Binder) -> Result<(Option<usize>, BoundExpr)> {
        let under = |variable: Option<usize>| {
            binder.over(self.columns_of(variable)).bind(expr).map(|value| (variable, value))
        };
        let named =
            if let Expr::CompoundIdentifier(path) = expr { self.variable(&path[0].value) } else { None };
        under(named).or_else(|error| {
            match (0..self.variables.len()).find_map(|variable| under(Some(variable)).ok()) {
                Some(found) => Ok(found),
                None if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => Err(error),
                None => Err(SqlError::at(expr, "expected an expression of the columns of one variable")),
            }
        })
    }

    fn navigate(
        &mut self,
        variable: Option<usize>,
        value: BoundExpr,
        from_last: bool,
        offset: u32,
    ) -> BoundExpr {
        let owner = variable.filter(|_| value.as_column().is_none());
        let held = self
            .held
            .iter()
            .position(|(own, other)| *own == owner && *other == value)
            .unwrap_or(self.held.len());
        let (end, name) = (
            if from_last { "LAST" } else { "FIRST" },
            variable.map_or("*", |variable| &self.variables[variable]),
        );
        let text = bounded_text(format!("{end}({name}: {}, {offset})", value.text));
        let term = BoundExpr::column(self.navigations.len(), value.data_type.clone(), text);
        self.held.extend((held == self.held.len()).then_some((owner, value)));
        self.navigations.push((Navigation { variable, from_last, offset, held }, term.clone()));
        term
    }

    fn calls(&mut self, variable: Option<usize>) -> usize {
        self.scopes.iter().position(|(own, _)| *own == variable).unwrap_or_else(|| {
            self.scopes.push((variable, Calls::new((self.scopes.len() + 1) * PROVISIONAL, self.zone)));
            self.scopes.len() - 1
        })
    }

    fn aggregate(&mut self, name: &str, function: &Function, binder: &Binder) -> Result<Option<BoundExpr>> {
        refuse_modifiers(function)?;
        let FunctionArguments::List(list) = &function.args else { return Ok(None) };
        let (variable, counts_rows) = match list.args.first() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))) => {
                (self.of_one_row(expr, binder)?.0, false)
            }
            Some(FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table))) if name == "COUNT" => {
                if list.args.len() > 1 || list.duplicate_treatment.is_some() || function.filter.is_some() {
                    return Err(
                        format!("COUNT({table}.*) takes no other argument, DISTINCT or FILTER").into()
                    );
                }
                let variable = table.0[0].as_ident().and_then(|name| self.variable(&name.value));
                (
                    Some(variable.ok_or_else(|| {
                        SqlError::new(table.span(), format!("`{table}` is not in the pattern"))
                    })?),
                    true,
                )
            }
            _ => (None, false),
        };
        let scope = self.calls(variable);
        let (calls, columns) =
            (&mut self.scopes[scope].1, &self.columns[variable.map_or(0, |variable| variable + 1)]);
        let value = if counts_rows {
            Some(calls.count_rows())
        } else {
            calls.function(name, function, &mut binder.over(columns))?
        };
        let of = variable.map_or("*", |variable| &self.variables[variable]);
        Ok(value.map(|value| value.clone().described_as(bounded_text(format!("{} of {of}", value.text)))))
    }

    /// The real number of a provisional column, where there are so many navigations.
    pub fn number(&self, navigations: usize, provisional: usize) -> usize {
        let Some(scope) = (provisional / PROVISIONAL).checked_sub(1) else { return provisional };
        navigations
            + self.scopes[..scope].iter().map(|(_, calls)| calls.results().len()).sum::<usize>()
            + provisional % PROVISIONAL
    }
}

impl Dialect for TermBinder {
    fn bind(&mut self, expr: &Expr, binder: &mut Binder) -> Result<Option<BoundExpr>> {
        // What reads only the row in hand is worked out for whole batches beforehand.
        if let Ok(value) = binder.over(self.columns_of(self.defining)).bind(expr)
            && (self.defining.is_some() || value.constant().is_some())
        {
            return Ok(Some(if value.constant().is_some() {
                value
            } else {
                self.navigate(self.defining, value, true, 0)
            }));
        }
        let function = match expr {
            Expr::Function(function) => function,
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } => {
                let (variable, value) = self.of_one_row(expr, binder)?;
                return Ok(Some(self.navigate(variable, value, true, 0)));
            }
            _ => return Ok(None),
        };
        match upper_name(function).as_str() {
            name @ ("FIRST" | "LAST") => {
                let (value, offset) = match plain_arguments(function)?[..] {
                    [value] => (value, Some(0)),
                    [value, offset] => {
                        (value, binder.count(offset).ok().and_then(|offset| offset.try_into().ok()))
                    }
                    _ => (expr, None),
                };
                let offset = offset.ok_or_else(|| format!("expected {name}(variable.column [, rows])"))?;
                let (variable, value) = self.of_one_row(value, binder)?;
                Ok(Some(self.navigate(variable, value, name == "LAST", offset)))
            }
            "MATCH_ROWTIME" => {
                let time = self
                    .time
                    .clone()
                    .ok_or_else(|| "MATCH_ROWTIME needs ORDER BY an event time".to_owned())?;
                let names_the_time = match plain_arguments(function)?[..] {
                    [] => true,
                    [column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_))] => {
                        self.of_one_row(column, binder)?.1 == time
                    }
                    _ => false,
                };
                if !names_the_time {
                    let message = "MATCH_ROWTIME takes no argument, or the event-time column of ORDER BY";
                    return Err(SqlError::at(function, message));
                }
                Ok(Some(self.navigate(None, time, true, 0)))
            }
            name @ ("PREV" | "NEXT") => {
                let (value, rows) = match plain_arguments(function)?[..] {
                    [value] => (value, 1),
                    [value, rows] => (value, binder.count(rows)?),
                    _ => return Err(format!("expected {name}(variable.column [, rows])").into()),
                };
                match (self.of_one_row(value, binder), rows.try_into()) {
                    (_, Ok(0)) => self.bind(value, binder),
                    // As on Flink, that of another variable counts among that one's rows.
                    (Ok((Some(variable), value)), Ok(rows)) if name == "PREV" && self.defining.is_some_and(|own| own != variable) => {
                        Ok(Some(self.navigate(Some(variable), value, true, rows)))
                    }
                    _ => Err(format!("as on Flink, {name} is not supported here; LAST(variable.column, 1) is a variable's row before its last").into()),
                }
            }
            "MATCH_PROCTIME" => Ok(Some(clock::processing_time())),
            name @ ("CLASSIFIER" | "MATCH_NUMBER") => Err(format!("{name} is not supported").into()),
            name if AGGREGATES.contains(&name) => self.aggregate(name, function, binder),
            _ => Ok(None),
        }
    }
}
