//! Calls with `OVER`. They are gathered by window while a `SELECT` is bound, under column numbers that
//! no real column has, and each window then becomes a step.

use std::collections::HashMap;

use plimsoll_engine::operators::Numbering;
use sqlparser::ast::{
    Expr, Function, NamedWindowDefinition, NamedWindowExpr, Spanned, WindowSpec, WindowType,
};
use sqlparser::tokenizer::Span;

use super::aggregates::Calls;
use super::order::direction_of;
use super::over_frames::WrittenFrame;
use super::over_window::{Family, Window};
use super::rank::Ordering;
use super::{Planner, Selection};
use crate::binder::{Binder, Dialect, resolve};
use crate::column::{Column, Role, texts};
use crate::error::{Result, SqlError};
use crate::functions::window::{share, tile};
use crate::scalar::{BoundExpr, bounded_text};
use crate::syntax::call::{AGGREGATES, arguments, refuse_modifiers_but_over, upper_name};

/// The distance between the ranges of provisional column numbers.
pub(super) const PROVISIONAL: usize = 1 << 32;

pub(super) struct Overs<'a> {
    named: &'a [NamedWindowDefinition],
    windows: Vec<Window>,
    /// The results of the `SELECT`, while `QUALIFY` may name them.
    pub aliases: Vec<Column>,
}

impl<'a> Overs<'a> {
    pub fn new(named: &'a [NamedWindowDefinition]) -> Self {
        Self { named, windows: Vec::new(), aliases: Vec::new() }
    }

    /// The window with what it takes from those that it names. It may name only the first `known` of them.
    fn spec(&self, mut spec: WindowSpec, known: usize) -> Result<WindowSpec> {
        let Some(name) = spec.window_name.take() else { return Ok(spec) };
        let base = match self.named[..known].iter().enumerate().find(|(_, named)| named.0.value == name.value)
        {
            Some((index, NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(base)))) => {
                self.spec(base.clone(), index)?
            }
            _ => return Err(SqlError::new(name.span, format!("no WINDOW clause defines `{}`", name.value))),
        };
        Ok(WindowSpec {
            partition_by: if spec.partition_by.is_empty() { base.partition_by } else { spec.partition_by },
            order_by: if spec.order_by.is_empty() { base.order_by } else { spec.order_by },
            window_frame: spec.window_frame.or(base.window_frame),
            window_name: None,
        })
    }

    /// With no `family`, it is that of the window's own frame.
    fn window(
        &mut self,
        over: &WindowType,
        family: Option<Family>,
        binder: &mut Binder,
        span: Span,
    ) -> Result<&mut Window> {
        let spec = match over.clone() {
            WindowType::WindowSpec(spec) => spec,
            WindowType::NamedWindow(name) => WindowSpec {
                window_name: Some(name),
                partition_by: Vec::new(),
                order_by: Vec::new(),
                window_frame: None,
            },
        };
        let spec = self.spec(spec, self.named.len())?;
        let outer =
            binder.columns.iter().filter(|column| column.is_outer()).map(|column| binder.column(column));
        let mut keys = outer.map(|value| Ok(Column::unnamed(&value?))).collect::<Result<Vec<_>>>()?;
        let mut column = |expr: &Expr| {
            binder.bind(expr).map(|value| Column::new("", value.clone(), binder.role_of(&value)))
        };
        keys.extend(spec.partition_by.iter().map(&mut column).collect::<Result<Vec<_>>>()?);
        let order = spec.order_by.iter().map(|term| {
            column(&term.expr).and_then(|key| Ok((key.clone(), direction_of(term, &key.value)?)))
        });
        let order = order.collect::<Result<Vec<_>>>()?;
        let is_by_arrival = order.first().is_some_and(|(time, _)| time.role == Role::ProcessingTime);
        let family = match (family, WrittenFrame::new(spec.window_frame.as_ref(), &order, binder)?) {
            // No two rows arrive together.
            (Some(Family::Ranking(_)), _) if is_by_arrival => Family::Ranking(Numbering::RowNumber),
            (Some(family), _) => family,
            (None, frame) => Family::Frame(WrittenFrame {
                is_of_rows: frame.is_of_rows || (is_by_arrival && !frame.is_of_values()),
                ..frame
            }),
        };
        let terms = order.iter().map(|(key, direction)| {
            format!("{}{}", key.value.text, if direction.descending { " DESC" } else { "" })
        });
        let reach = if let Family::Frame(frame) = family { frame.describe() } else { String::new() };
        let text = format!("OVER ({}; {}{reach})", texts(&keys), Vec::from_iter(terms).join(", "));
        let ordering = Ordering { keys, order };
        let found = self
            .windows
            .iter()
            .position(|window| window.family == family && window.ordering.is_same_as(&ordering));
        let (index, first_column) =
            (found.unwrap_or(self.windows.len()), (2 * self.windows.len() + 1) * PROVISIONAL);
        if found.is_none() {
            let (calls, numbers, neighbours) =
                (Calls::new(first_column + PROVISIONAL, binder.context.zone), Vec::new(), Vec::new());
            self.windows.push(Window {
                ordering,
                family,
                text,
                first_column,
                numbers,
                neighbours,
                calls,
                span,
            });
        }
        Ok(&mut self.windows[index])
    }

    /// The same selection, from a relation that has the windows' results. `qualifying` are conditions on those.
    pub fn plan(
        self,
        planner: &mut Planner,
        mut selection: Selection,
        qualifying: &mut [BoundExpr],
    ) -> Result<Selection> {
        let (width, mut numbers) = (selection.input.columns.len(), HashMap::new());
        for window in self.windows {
            selection.input = window.plan(
                &mut planner.plan,
                (selection.input, selection.filter.take()),
                width,
                &mut numbers,
            )?;
        }
        if numbers.is_empty() {
            return Ok(selection);
        }
        // The watermark comes after all the columns.
        numbers.insert(width, selection.input.columns.len());
        let columns = selection.columns.iter_mut().chain(selection.order.iter_mut().map(|(key, _)| key));
        for value in columns.map(|column| &mut column.value).chain(qualifying) {
            *value = value.renumbered(|index| numbers.get(&index).copied().unwrap_or(index));
        }
        Ok(selection)
    }

    fn call(
        &mut self,
        name: &str,
        function: &Function,
        over: &WindowType,
        binder: &mut Binder,
    ) -> Result<Option<BoundExpr>> {
        let span = function.name.span();
        if AGGREGATES.contains(&name) {
            let window = self.window(over, None, binder, span)?;
            let value = window.calls.function(name, function, binder)?;
            return Ok(value.map(|value| {
                value.clone().described_as(bounded_text(format!("{} {}", value.text, window.text)))
            }));
        }
        let args = binder.all(arguments(function)?)?;
        let mut window = |overs: &'_ mut Self, family| {
            overs.window(over, family, binder, span).map(|window| window.first_column / PROVISIONAL / 2)
        };
        let numbering = [
            ("ROW_NUMBER", Numbering::RowNumber),
            ("RANK", Numbering::Rank),
            ("DENSE_RANK", Numbering::DenseRank),
        ];
        let family = match (name, numbering.iter().find(|(known, _)| *known == name), &args[..]) {
            (_, Some(&(_, numbering)), []) => Some(Family::Ranking(numbering)),
            ("LAG", ..) => None,
            ("LEAD", ..) | ("NTILE", _, [_]) | ("PERCENT_RANK" | "CUME_DIST", _, []) => Some(Family::Ahead),
            ("NTILE", ..) => return Err("expected NTILE(parts)".to_owned().into()),
            ("PERCENT_RANK" | "CUME_DIST", ..) | (_, Some(_), _) => {
                return Err(format!("{name} takes no argument").into());
            }
            _ => return Err(SqlError::unsupported(span, &format!("{name} with OVER"))),
        };
        let index = window(self, family)?;
        let own = &mut self.windows[index];
        Ok(Some(match (name, own.family) {
            (_, Family::Ranking(numbering)) => own.number(numbering),
            ("NTILE", _) => {
                tile(own.number(Numbering::RowNumber), own.number(Numbering::Count), args[0].clone())?
            }
            ("PERCENT_RANK", _) => share(own.number(Numbering::Rank), own.number(Numbering::Count), 1),
            ("CUME_DIST", _) => share(own.calls.count_rows(), own.number(Numbering::Count), 0),
            _ => own.lag_or_lead(name, &args, binder)?,
        }))
    }
}

impl Dialect for Overs<'_> {
    fn bind(&mut self, expr: &Expr, binder: &mut Binder) -> Result<Option<BoundExpr>> {
        match expr {
            Expr::Function(function @ Function { over: Some(over), .. }) => {
                refuse_modifiers_but_over(function)?;
                self.call(&upper_name(function), function, over, binder)
            }
            Expr::Identifier(name) if !self.aliases.is_empty() => {
                Ok(resolve(&self.aliases, std::slice::from_ref(name))
                    .ok()
                    .map(|(column, _)| column.value.clone()))
            }
            _ => Ok(None),
        }
    }
}
