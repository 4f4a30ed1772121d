//! The window functions in `FROM`, and the time that windows go by.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use plimsoll_connectors::did_you_mean;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{
    Aggregate, AnalyticFunctions, FrameBounds, FrameUnit, Function, Trigger, Windows,
};
use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Spanned};
use sqlparser::tokenizer::Span;

use super::Planner;
use super::from::key_columns;
use crate::binder::Binder;
use crate::column::{Column, Role};
use crate::error::{Result, SqlError};
use crate::functions::clock::processing_time;
use crate::plan::time::{in_milliseconds, usable_time};
use crate::plan::{AnalyticPlan, ChangeKind, Operation, Plan, Relation, Windowing};
use crate::scalar::cast::cast;
use crate::scalar::operators::{binary_plain, is_not_null, is_null, only_if};
use crate::scalar::zone::zone_of;
use crate::scalar::{BoundExpr, bounded_text};
use crate::syntax::call::{plain_arguments, upper_name};
use crate::syntax::rewrite::PARTITION_ARGUMENT;
use crate::types::TIMESTAMP_MS;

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

pub(super) fn windows_of(
    function: &str,
    lengths: &[&Expr],
    offset: Option<&Expr>,
    binder: &Binder,
) -> Result<Windowing> {
    let positive = |expr: &Expr| match binder.interval_ms(expr)? {
        ms @ 1.. => Ok(ms),
        _ => Err(SqlError::at(expr, "a window's length must be at least a millisecond")),
    };
    let last = lengths[lengths.len() - 1];
    let (step, size, offset) =
        (positive(lengths[0])?, positive(last)?, offset.map_or(Ok(0), |offset| binder.interval_ms(offset))?);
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
pub(super) fn event_time(binder: &mut Binder, expr: &Expr) -> Result<usize> {
    let (columns, time) = (binder.columns, binder.bind(expr)?);
    let is_clock = |column: &Column| {
        time == processing_time() && column.role.is_event_time() && column.value.text == time.text
    };
    time.as_column()
        .filter(|_| binder.role_of(&time).is_event_time())
        .or(columns.iter().position(is_clock))
        .ok_or_else(|| {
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

/// A window's start, end and time, as the columns from `first` on.
pub(super) fn window_columns(first: usize, windows: Windowing, time: &BoundExpr, zone: Zone) -> [Column; 3] {
    let windows = windows.describe(zone_of(&time.data_type, zone));
    let column = |index: usize, name: &str, data_type, role| {
        Column::at(first + index, name, data_type, format!("{name}({}, {windows})", time.text), role)
    };
    [
        column(0, "window_start", TIMESTAMP_MS, Role::WindowStart),
        column(1, "window_end", TIMESTAMP_MS, Role::WindowEnd),
        column(2, "window_time", time.data_type.clone(), Role::WindowTime),
    ]
}

fn interval(ms: i64) -> BoundExpr {
    BoundExpr::literal(ScalarValue::DurationMillisecond(Some(ms)))
}

impl Plan {
    /// Appends the start, end and time of each window that a row is in.
    pub(super) fn assign_windows(
        &mut self,
        input: &Relation,
        windows: Windowing,
        time: usize,
        keys: Vec<usize>,
    ) -> Result<Relation> {
        let mut added =
            window_columns(input.columns.len(), windows, &input.columns[time].value, self.job_zone);
        let (Windowing::Sessions { gap_ms }, ChangeKind::Updates) = (windows, self.steps[input.step].changes)
        else {
            return Ok(self.add(
                Operation::AssignWindows { windows, time, keys },
                &[input],
                [&input.columns[..], &added].concat(),
            ));
        };
        let with_first = self.session_ends(input, time, &keys, -gap_ms)?;
        let rows = self.session_ends(&with_first, time, &keys, gap_ms)?;
        let [first, last] =
            [&with_first, &rows].map(|rows| rows.columns[rows.columns.len() - 1].value.clone());
        let end = binary_plain(last, Operator::Plus, interval(gap_ms))?;
        added[2].value = binary_plain(end.clone(), Operator::Minus, interval(1))?;
        (added[0].value, added[1].value) =
            (cast(first, &TIMESTAMP_MS, self.job_zone)?, cast(end, &TIMESTAMP_MS, self.job_zone)?);
        Ok(self.calc(&rows, None, [&input.columns[..], &added].concat()))
    }

    /// For rows that may be taken back: appends the time of the last row of each one's session, or with a negative
    /// gap, that of the first.
    fn session_ends(
        &mut self,
        input: &Relation,
        time: usize,
        keys: &[usize],
        gap_ms: i64,
    ) -> Result<Relation> {
        let (own, is_forwards) = (input.columns[time].value.clone(), gap_ms > 0);
        let functions = AnalyticFunctions {
            order: vec![(time, Direction { descending: is_forwards, nulls_last: false })],
            numbers: Vec::new(),
            neighbours: vec![(time, -1)],
            frame: FrameBounds { unit: FrameUnit::Peers, start: None, end: Some(0) },
            aggregates: Vec::new(),
            limit: None,
        };
        let mut append =
            |input: &Relation, functions: AnalyticFunctions, value: Option<BoundExpr>, name: &str| {
                let given = self.calc(
                    input,
                    None,
                    input.columns.iter().cloned().chain(value.iter().map(Column::unnamed)).collect(),
                );
                let text = bounded_text(format!("{name} WITHIN {gap_ms} ms OF {}", own.text));
                let result = Column::unnamed(&BoundExpr::column(0, own.data_type.clone(), text));
                let analytic = AnalyticPlan { keys: keys.into(), functions, trigger: Trigger::EachRow };
                self.add(Operation::Analytic(analytic), &[&given], [&given.columns[..], &[result]].concat())
            };
        let rows = append(input, functions.clone(), None, "NEIGHBOUR");
        let (neighbour, reach) = (
            rows.columns[input.columns.len()].value.clone(),
            binary_plain(own.clone(), Operator::Plus, interval(gap_ms))?,
        );
        let is_far =
            binary_plain(neighbour.clone(), if is_forwards { Operator::Gt } else { Operator::Lt }, reach)?;
        let end = only_if(binary_plain(is_null(neighbour), Operator::Or, is_far)?, own.clone());
        let function = if is_forwards { Function::Min } else { Function::Max };
        let nearest =
            Aggregate { function, argument: Some(rows.columns.len()), distinct: false, filter: None };
        Ok(append(
            &rows,
            AnalyticFunctions { neighbours: Vec::new(), aggregates: vec![nearest], ..functions },
            Some(end),
            "END",
        ))
    }
}

impl Planner<'_> {
    /// Makes the column that `expr` names the event time of `input`, if it is another time that can be, and returns it.
    /// Over rows that may be taken back any timestamp will do, since its windows are then groups like any other.
    pub(super) fn timed(&mut self, input: &mut Relation, expr: &Expr) -> Result<usize> {
        let time = Binder::new(&input.columns, &self.context).bind(expr)?;
        if time == processing_time() && !self.plan.updates(input) {
            let column = Column::new("", time.clone(), Role::ProcessingTime).hidden();
            let stamped = self.plan.calc(input, None, [&input.columns[..], &[column]].concat());
            *input = self.plan.on_the_clock(&stamped, input.columns.len());
        }
        let is_other = |&column: &usize| {
            matches!(time.data_type, DataType::Timestamp(..)) && !input.columns[column].role.is_event_time()
        };
        if let Some(column) = time.as_column().filter(is_other) {
            if self.plan.steps[input.step].changes == ChangeKind::Updates {
                let mut columns = input.columns.clone();
                columns[column].value = usable_time(in_milliseconds(time.clone())?);
                *input = self.plan.calc(input, Some(is_not_null(time)), columns);
                input.columns[column].role = Role::EventTime;
            } else if input.columns[column].role == Role::ProcessingTime {
                *input = self.plan.on_the_clock(input, column);
            } else if self.settings.is_batch() {
                *input = self.plan.held_to_the_end(input, column)?;
            }
        }
        event_time(&mut Binder::new(&input.columns, &self.context), expr)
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
                    [time] => self.timed(&mut input, time)?,
                    _ => return Err(usage()),
                }
            }
            _ => return Err(usage()),
        };
        let keys = match partitions[..] {
            [FunctionArg::Named { arg: FunctionArgExpr::Expr(Expr::Function(keys)), .. }] => {
                key_columns(&input, &plain_arguments(keys)?, &self.context)?
            }
            _ => Vec::new(),
        };
        let windows = windows_of(function, &given[2..], offset, &Binder::new(&[], &self.context))?;
        let added =
            window_columns(input.columns.len(), windows, &input.columns[time].value, self.context.zone);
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
        self.plan.assign_windows(&input, windows, time, keys)
    }
}
