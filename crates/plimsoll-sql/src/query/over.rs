//! Calls with `OVER`. They are gathered by window while a `SELECT` is bound, under column numbers that
//! no real column has, and each window then becomes a step.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_engine::keys::{Direction, can_be_key};
use plimsoll_engine::operators::Frame;
use sqlparser::ast::{
    Expr, Function, NamedWindowDefinition, NamedWindowExpr, Spanned, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowSpec, WindowType,
};
use sqlparser::tokenizer::Span;

use super::aggregates::{AGGREGATES, Calls};
use super::rank::{Ordering, rank_plan};
use super::{Planner, Selection, direction_of, whole_number};
use crate::binder::{Binder, Dialect, interval_ms};
use crate::call::{arguments, refuse_modifiers_but_over, upper_name};
use crate::error::{Result, SqlError};
use crate::plan::{Column, Gathered, Operation, OverPlan, Relation, texts};
use crate::scalar::cast::cast;
use crate::scalar::operators::{binary, case};
use crate::scalar::{BoundExpr, bounded_text};
use crate::types::PROCESSING_TIME;

/// The distance between the ranges of provisional column numbers.
pub(super) const PROVISIONAL: usize = 1 << 32;
const MAX_LAG: u64 = 1_000_000;

struct Window {
    ordering: Ordering,
    /// A ranking has none.
    frame: Option<Frame>,
    /// Tells it from other windows, and is part of its results' texts.
    text: String,
    /// Its provisional numbers: the row's number, and then the earlier values. Aggregates have the next range.
    first_column: usize,
    lags: Vec<(BoundExpr, usize, BoundExpr)>,
    calls: Calls,
    span: Span,
}

pub(super) struct Overs<'a> {
    named: &'a [NamedWindowDefinition],
    windows: Vec<Window>,
}

fn frame_of(frame: Option<&WindowFrame>, span: Span) -> Result<Frame> {
    let Some(WindowFrame { units, start_bound, end_bound }) = frame else { return Ok(Frame::Range(None)) };
    let reaches_ahead = !matches!(end_bound, None | Some(WindowFrameBound::CurrentRow));
    match (units, start_bound) {
        _ if reaches_ahead => Err(SqlError::unsupported(span, "a frame that does not end at CURRENT ROW")),
        (WindowFrameUnits::Rows, WindowFrameBound::CurrentRow) => Ok(Frame::Rows(Some(0))),
        (WindowFrameUnits::Range, WindowFrameBound::CurrentRow) => Ok(Frame::Range(Some(0))),
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(rows)) => {
            let count = |rows: &Expr| {
                whole_number(rows)
                    .filter(|&rows| rows < 1 << 50)
                    .ok_or_else(|| SqlError::at(rows, "expected a number of rows"))
            };
            Ok(Frame::Rows(rows.as_deref().map(count).transpose()?))
        }
        (WindowFrameUnits::Range, WindowFrameBound::Preceding(length)) => {
            match length.as_deref().map(interval_ms).transpose()? {
                Some(..0) => Err(SqlError::new(span, "a frame's length cannot be negative")),
                ms => Ok(Frame::Range(ms)),
            }
        }
        _ => Err(SqlError::unsupported(span, "this kind of frame")),
    }
}

impl Window {
    fn row_number(&self) -> BoundExpr {
        BoundExpr::column(
            self.first_column,
            DataType::Int64,
            bounded_text(format!("ROW_NUMBER() {}", self.text)),
        )
    }

    fn lag(&mut self, function: &Function, binder: &mut Binder) -> Result<BoundExpr> {
        let args =
            arguments(function)?.into_iter().map(|arg| binder.bind(arg)).collect::<Result<Vec<_>>>()?;
        let back = match args
            .get(1)
            .map(|back| cast(back.clone(), &DataType::Int64))
            .transpose()?
            .as_ref()
            .map(BoundExpr::constant)
        {
            None => 1,
            Some(Some(&ScalarValue::Int64(Some(back)))) if back.cast_unsigned() <= MAX_LAG => back,
            Some(_) => return Err(format!("the offset of LAG is a constant from 0 to {MAX_LAG}").into()),
        };
        let ([value] | [value, _] | [value, _, _]) = &args[..] else {
            return Err("expected LAG(value [, offset [, default]])".to_owned().into());
        };
        let text = bounded_text(format!("LAG({}, {back}) {}", value.text, self.text));
        let earlier =
            BoundExpr::column(self.first_column + 1 + self.lags.len(), value.data_type.clone(), text);
        self.lags.push((value.clone(), back as usize, earlier.clone()));
        let Some(default) = args.get(2) else { return Ok(earlier) };
        let has_one = binary(self.row_number(), Operator::Gt, BoundExpr::literal(back.into()))?;
        Ok(case(vec![(has_one, earlier)], default.clone())?)
    }

    /// Adds its step, and notes the real number of each provisional column. `watermark` is the column that
    /// `CURRENT_WATERMARK` was bound to.
    fn plan(
        self,
        planner: &mut Planner,
        input: &Relation,
        filter: Option<BoundExpr>,
        watermark: usize,
        numbers: &mut HashMap<usize, usize>,
    ) -> Result<Relation> {
        let mut given = Gathered(input.columns.clone());
        let mut added = vec![self.row_number()];
        let operation = if let Some(frame) = self.frame {
            planner.refuse_updates(input, self.span, "an OVER window")?;
            added.extend(self.lags.iter().map(|(.., earlier)| earlier).chain(self.calls.results()).cloned());
            Operation::Over(OverPlan {
                keys: self.ordering.keys.iter().map(|key| given.place(&key.value)).collect(),
                time: self
                    .ordering
                    .order
                    .first()
                    .filter(|(time, _)| time.role.is_event_time())
                    .map(|(time, _)| given.place(&time.value)),
                frame,
                lags: self.lags.iter().map(|(value, back, _)| (given.place(value), *back)).collect(),
                aggregates: self.calls.aggregates(|value| given.place(value)),
            })
        } else {
            Operation::Rank(rank_plan(&self.ordering, planner.plan.zone(input.step), &mut given, self.span))
        };
        // After another window, that number is one of its results.
        let computed = &given.0[input.columns.len()..];
        if watermark < input.columns.len()
            && computed.iter().any(|column| column.value.columns().contains(&watermark))
        {
            return Err(SqlError::unsupported(
                self.span,
                "CURRENT_WATERMARK in any OVER window but the first",
            ));
        }
        let prepared = planner.plan.calc(input, filter, given.0);
        numbers.extend(added.iter().filter_map(BoundExpr::as_column).zip(prepared.columns.len()..));
        let named = added.iter().map(|value| {
            let text = if value.text.ends_with(&self.text) {
                value.text.clone()
            } else {
                bounded_text(format!("{} {}", value.text, self.text))
            };
            Column::unnamed(&BoundExpr { text, ..value.clone() })
        });
        Ok(planner.plan.add(operation, &[&prepared], prepared.columns.iter().cloned().chain(named).collect()))
    }
}

impl<'a> Overs<'a> {
    pub fn new(named: &'a [NamedWindowDefinition]) -> Self {
        Self { named, windows: Vec::new() }
    }

    fn spec<'s>(&self, window: &'s WindowType) -> Result<&'s WindowSpec>
    where
        'a: 's,
    {
        let spec = match window {
            WindowType::WindowSpec(spec) => spec,
            WindowType::NamedWindow(name) => {
                match self.named.iter().find(|named| named.0.value == name.value) {
                    Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => spec,
                    _ => {
                        return Err(SqlError::new(
                            name.span,
                            format!("no WINDOW clause defines `{}`", name.value),
                        ));
                    }
                }
            }
        };
        spec.window_name
            .as_ref()
            .map_or(Ok(spec), |name| Err(SqlError::unsupported(name.span, "a window that extends another")))
    }

    fn window(
        &mut self,
        spec: &WindowSpec,
        is_ranking: bool,
        binder: &mut Binder,
        span: Span,
    ) -> Result<&mut Window> {
        let mut column = |expr: &Expr| match binder.bind(expr)? {
            value if can_be_key(&value.data_type) => {
                Ok(Column::new("", value.clone(), binder.role_of(&value)))
            }
            _ => Err(SqlError::at(expr, "rows cannot be partitioned or ordered by an array")),
        };
        let keys = spec.partition_by.iter().map(&mut column).collect::<Result<Vec<_>>>()?;
        let order = spec
            .order_by
            .iter()
            .map(|term| column(&term.expr).and_then(|key| Ok((direction_of(term, &key.value)?, key))));
        let order = order
            .map(|term| term.map(|(direction, key)| (key, direction)))
            .collect::<Result<Vec<(Column, Direction)>>>()?;
        let is_by_time = matches!(&order[..], [(time, direction)] if !direction.descending && (time.role.is_event_time() || time.value.data_type == *PROCESSING_TIME));
        if order.is_empty() || !(is_ranking || is_by_time) {
            if let Some(lost) =
                order.first().and_then(|(time, _)| time.role.blame(&spec.order_by[0].expr, span))
            {
                return Err(lost);
            }
            let wanted = if is_ranking { "ORDER BY" } else { "ORDER BY the event time alone, ascending" };
            return Err(SqlError::new(span, format!("this OVER window needs {wanted}")));
        }
        let mut frame = (!is_ranking).then(|| frame_of(spec.window_frame.as_ref(), span)).transpose()?;
        if order[0].0.value.data_type == *PROCESSING_TIME
            && let Some(Frame::Range(length)) = frame
        {
            SqlError::refuse_any(|| span, [(length.is_some(), "a RANGE in processing time")])?;
            frame = Some(Frame::Rows(None));
        }
        let terms: Vec<_> = order
            .iter()
            .map(|(key, direction)| {
                format!("{}{}", key.value.text, if direction.descending { " DESC" } else { "" })
            })
            .collect();
        let reach = match frame {
            None => String::new(),
            Some(Frame::Rows(rows)) => rows.map_or(" ROWS".into(), |rows| format!(" ROWS {rows}")),
            Some(Frame::Range(ms)) => ms.map_or(" RANGE".into(), |ms| format!(" RANGE {ms} ms")),
        };
        let text = format!("OVER ({}; {}{reach})", texts(&keys), terms.join(", "));
        let ordering = Ordering { keys, order };
        let found = self
            .windows
            .iter()
            .position(|window| window.text == text && window.ordering.is_same_as(&ordering));
        let (index, first_column) =
            (found.unwrap_or(self.windows.len()), (2 * self.windows.len() + 1) * PROVISIONAL);
        if found.is_none() {
            let calls = Calls::new(first_column + PROVISIONAL);
            self.windows.push(Window { ordering, frame, text, first_column, lags: Vec::new(), calls, span });
        }
        Ok(&mut self.windows[index])
    }

    /// The same selection, from a relation that has the windows' results.
    pub fn plan(self, planner: &mut Planner, mut selection: Selection) -> Result<Selection> {
        let (width, mut numbers) = (selection.input.columns.len(), HashMap::new());
        let Some(span) = self.windows.first().map(|window| window.span) else { return Ok(selection) };
        for window in self.windows {
            selection.input =
                window.plan(planner, &selection.input, selection.filter.take(), width, &mut numbers)?;
        }
        for column in selection.columns.iter_mut().chain(selection.order.iter_mut().map(|(key, _)| key)) {
            SqlError::refuse_any(
                || span,
                [(column.value.columns().contains(&width), "CURRENT_WATERMARK beside an OVER window")],
            )?;
            column.value = column.value.renumbered(|index| numbers.get(&index).copied().unwrap_or(index));
        }
        Ok(selection)
    }
}

impl Dialect for Overs<'_> {
    fn bind(&mut self, expr: &Expr, binder: &mut Binder) -> Result<Option<BoundExpr>> {
        let Expr::Function(function @ Function { over: Some(over), .. }) = expr else { return Ok(None) };
        let (name, span) = (upper_name(function), function.name.span());
        if !["ROW_NUMBER", "LAG"].contains(&name.as_str()) && !AGGREGATES.contains(&name.as_str()) {
            return Err(SqlError::unsupported(span, &format!("{name} with OVER")));
        }
        refuse_modifiers_but_over(function)?;
        let window = self.window(self.spec(over)?, name == "ROW_NUMBER", binder, span)?;
        match name.as_str() {
            "ROW_NUMBER" if arguments(function)?.is_empty() => Ok(Some(window.row_number())),
            "ROW_NUMBER" => Err("ROW_NUMBER takes no argument".to_owned().into()),
            "LAG" => window.lag(function, binder).map(Some),
            _ => {
                let text = window.text.clone();
                let value = window.calls.function(&name, function, binder)?;
                Ok(value
                    .map(|value| BoundExpr { text: bounded_text(format!("{} {text}", value.text)), ..value }))
            }
        }
    }
}
