//! What a query reads: a table, a view, a subquery, or windows over one.

use plimsoll_connectors::did_you_mean;
use plimsoll_engine::keys::can_be_key;
use plimsoll_engine::operators::Windows;
use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned, TableFactor};
use sqlparser::tokenizer::Span;

use super::{Named, Planner, column_names, renamed};
use crate::binder::{Binder, interval_ms};
use crate::call::{plain_arguments, refuse_modifiers, upper_name};
use crate::error::{Result, SqlError};
use crate::plan::{Column, Operation, Relation, Role, Windowing};
use crate::scalar::BoundExpr;
use crate::syntax::rewrite::PARTITION_ARGUMENT;
use crate::types::TIMESTAMP_MS;
use crate::zone::zone_of;

const MAX_WINDOWS_PER_ROW: i64 = 100_000;

/// The names of a window function's lengths, in order. An offset may follow them.
pub(super) fn length_names(function: &str) -> Option<&'static [&'static str]> {
    match function {
        "TUMBLE" => Some(&["SIZE"]),
        "HOP" => Some(&["SLIDE", "SIZE"]),
        "CUMULATE" => Some(&["STEP", "SIZE"]),
        "SESSION" => Some(&["GAP"]),
        _ => None,
    }
}

pub(super) fn windows_of(function: &str, lengths: &[&Expr], offset: Option<&Expr>) -> Result<Windowing> {
    let positive = |expr: &Expr| match interval_ms(expr)? {
        ms @ 1.. => Ok(ms),
        _ => Err(SqlError::at(expr, "a window's length must be at least a millisecond")),
    };
    let last = lengths[lengths.len() - 1];
    let (step, size, offset) = (positive(lengths[0])?, positive(last)?, offset.map_or(Ok(0), interval_ms)?);
    let windows = match function {
        "SESSION" => return Ok(Windowing::Sessions { gap_ms: size }),
        "CUMULATE" if size % step != 0 => {
            return Err(SqlError::at(last, "the size must be a multiple of the step"));
        }
        "CUMULATE" => Windows::Cumulate { step, size, offset },
        _ => Windows::Hop { slide: step, size, offset },
    };
    match windows.per_row() {
        ..=MAX_WINDOWS_PER_ROW => Ok(Windowing::Grid(windows)),
        count => Err(SqlError::at(
            last,
            format!("each row would be in {count} windows; the limit is {MAX_WINDOWS_PER_ROW}"),
        )),
    }
}

/// The index of the event-time column that `expr` names.
pub(super) fn event_time(columns: &[Column], expr: &Expr) -> Result<usize> {
    let mut binder = Binder::new(columns);
    let time = binder.bind(expr)?;
    if time.data_type == *crate::types::PROCESSING_TIME {
        return Err(SqlError::at(
            expr,
            format!("`{expr}` is PROCTIME(), and only the event time is supported here"),
        ));
    }
    time.as_column().filter(|_| binder.role_of(&time).is_event_time()).ok_or_else(|| {
        let other = columns.iter().find(|column| column.role.is_event_time());
        if let (Some(lost), None) = (binder.role_of(&time).blame(expr, expr.span()), other) {
            return lost;
        }
        let hint = match other {
            Some(column) => format!("that is `{}`", column.name),
            None => {
                format!("declare it in its table with WATERMARK FOR {expr} AS ADAPTIVE_WATERMARK({expr})")
            }
        };
        SqlError::at(expr, format!("`{expr}` is not the event time; {hint}"))
    })
}

pub(super) fn key_columns(input: &Relation, keys: &[&Expr]) -> Result<Vec<usize>> {
    let index_of = |key: &&Expr| {
        let column = Some(Binder::new(&input.columns).bind(key)?).filter(|key| can_be_key(&key.data_type));
        column
            .and_then(|column| column.as_column())
            .ok_or_else(|| SqlError::at(*key, "a key is a column that is not an array"))
    };
    keys.iter().map(index_of).collect()
}

/// A window's start, end and time, as the columns from `first` on.
pub(super) fn window_columns(first: usize, windows: Windowing, time: &BoundExpr) -> [Column; 3] {
    let windows = windows.describe(zone_of(&time.data_type));
    let column = |index: usize, name: &str, data_type, role| {
        Column::at(first + index, name, data_type, format!("{name}({}, {windows})", time.text), role)
    };
    [
        column(0, "window_start", TIMESTAMP_MS, Role::WindowStart),
        column(1, "window_end", TIMESTAMP_MS, Role::WindowEnd),
        column(2, "window_time", time.data_type.clone(), Role::WindowTime),
    ]
}

impl Planner {
    pub fn named(&self, name: &Ident) -> Result<&Named> {
        self.catalog.get(&name.value).ok_or_else(|| {
            let hint = did_you_mean(&name.value, self.catalog.keys().map(String::as_str));
            SqlError::new(name.span, format!("unknown table `{}`{hint}", name.value))
        })
    }

    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        if let TableFactor::Table { with_hints, with_ordinality, .. } = factor {
            let constructs = [(!with_hints.is_empty(), "a hint"), (*with_ordinality, "WITH ORDINALITY")];
            SqlError::refuse_any(|| factor.span(), constructs)?;
        }
        let (relation, own_name, alias) = match factor {
            TableFactor::Table { name, alias, args, version: None, sample: None, .. } => {
                match (&name.0[..], name.0[0].as_ident(), args) {
                    ([_], Some(name), None) => (self.named(name)?.relation.clone(), Some(name), alias),
                    ([_], Some(name), Some(args)) => {
                        (self.table_function(&name.value.to_uppercase(), &args.args, name.span)?, None, alias)
                    }
                    _ => return Err(SqlError::unsupported(name.span(), "a catalog or database name")),
                }
            }
            TableFactor::Table { version: Some(_), .. } => {
                return Err(SqlError::at(factor, "FOR SYSTEM_TIME AS OF belongs on the right of a JOIN"));
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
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
            _ => return Err(SqlError::unsupported(factor.span(), "this kind of table")),
        };
        let names = alias.as_ref().map(column_names).transpose()?.unwrap_or_default();
        let mut relation = renamed(relation, &names)?;
        let table = alias.as_ref().map(|alias| &alias.name).or(own_name).map(|name| name.value.clone());
        relation.columns.iter_mut().for_each(|column| column.table.clone_from(&table));
        Ok(relation)
    }

    /// There is no result if `expr` is neither a name nor a query.
    pub(super) fn table_argument(&mut self, expr: &Expr) -> Result<Option<Relation>> {
        match expr {
            Expr::Identifier(name) => Ok(Some(self.named(name)?.relation.clone())),
            Expr::Subquery(query) => self.query(query).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn windows(&mut self, function: &str, args: &[FunctionArg], span: Span) -> Result<Relation> {
        let lengths = length_names(function).ok_or_else(|| {
            let hint = did_you_mean(function, ["TUMBLE", "HOP", "CUMULATE", "SESSION"]);
            SqlError::new(span, format!("the table function {function} is not supported{hint}"))
        })?;
        let usage = || {
            let lengths = lengths.join(", ").to_lowercase();
            SqlError::new(
                span,
                format!(
                    "expected {function}(TABLE name, DESCRIPTOR(time), {lengths}{})",
                    if function == "SESSION" { "" } else { " [, offset]" }
                ),
            )
        };
        let is_session = function == "SESSION";
        let (partitions, args): (Vec<_>, Vec<_>) = args.iter().partition(|arg| {
            is_session && matches!(arg, FunctionArg::Named { name, .. } if name.value == PARTITION_ARGUMENT)
        });
        let parameters = [&["DATA", "TIMECOL"], lengths, &["OFFSET"]].concat();
        let mut given = vec![None; parameters.len()];
        for (index, arg) in args.iter().enumerate() {
            let (place, value) = match arg {
                FunctionArg::Unnamed(value) => (Some(index), value),
                FunctionArg::Named { name, arg, .. } => {
                    (parameters.iter().position(|known| name.value.eq_ignore_ascii_case(known)), arg)
                }
                FunctionArg::ExprNamed { .. } => return Err(usage()),
            };
            let (Some(slot @ None), FunctionArgExpr::Expr(expr)) =
                (place.and_then(|place| given.get_mut(place)), value)
            else {
                return Err(usage());
            };
            *slot = Some(expr);
        }
        let offset = given.pop().flatten();
        if is_session && offset.is_some() {
            return Err(usage());
        }
        let given = given.into_iter().collect::<Option<Vec<_>>>().ok_or_else(usage)?;

        let mut input = self.table_argument(given[0])?.ok_or_else(usage)?;
        let time = match given[1] {
            Expr::Function(descriptor) if upper_name(descriptor) == "DESCRIPTOR" => {
                match plain_arguments(descriptor)?[..] {
                    [time] => event_time(&input.columns, time)?,
                    _ => return Err(usage()),
                }
            }
            _ => return Err(usage()),
        };
        let keys = match partitions[..] {
            [FunctionArg::Named { arg: FunctionArgExpr::Expr(Expr::Function(keys)), .. }] => {
                key_columns(&input, &plain_arguments(keys)?)?
            }
            _ => Vec::new(),
        };
        let windows = windows_of(function, &given[2..], offset)?;
        let added = window_columns(input.columns.len(), windows, &input.columns[time].value);
        if let Some(clash) =
            added.iter().find(|added| input.columns.iter().any(|column| column.name == added.name))
        {
            return Err(SqlError::at(
                given[0],
                format!("this already has a column `{}`; give it another name", clash.name),
            ));
        }
        // Earlier windows' bounds are now ordinary values.
        for column in &mut input.columns {
            column.role = column.role.outside_window();
        }
        Ok(self.plan.add(
            Operation::AssignWindows { windows, time, keys },
            &[&input],
            [&input.columns[..], &added].concat(),
        ))
    }
}
