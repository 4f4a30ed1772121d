//! Groups, by window or without one.
//!
//! While a grouped query is bound, its columns are numbered: the window's start, end and time, then the
//! keys, then the aggregates as they are met.

use arrow::datatypes::DataType;
use plimsoll_engine::keys::can_be_key;
use plimsoll_engine::operators::Windows;
use sqlparser::ast::{self, Expr, Spanned};

use super::aggregates::Calls;
use super::from::{event_time, length_names, window_columns, windows_of};
use crate::binder::Binder;
use crate::call::{plain_arguments, upper_name};
use crate::error::{Result, SqlError};
use crate::plan::{Column, Gathered, Operation, Plan, Relation, Role, Windowing};
use crate::scalar::BoundExpr;
use crate::types::{PROCESSING_TIME, TIMESTAMP_MS, type_name};
use crate::zone::{closing, shifted};

const WINDOW_ROLES: [Role; 3] = [Role::WindowStart, Role::WindowEnd, Role::WindowTime];

pub(crate) struct Grouping {
    /// The window's start, end and time over the input, where the query groups by them.
    bounds: [Option<BoundExpr>; 3],
    /// Present for the older form, `GROUP BY TUMBLE(time, size)`, with the time.
    own_windows: Option<(Windowing, BoundExpr)>,
    keys: Vec<BoundExpr>,
    calls: Calls,
}

impl Grouping {
    pub(super) fn of_terms(terms: &[Expr], binder: &mut Binder) -> Result<Self> {
        let (mut columns, mut own_windows) = (Vec::new(), None);
        for term in terms.iter().flat_map(|term| {
            if let Expr::Tuple(terms) = term { &terms[..] } else { std::slice::from_ref(term) }
        }) {
            match term {
                Expr::Function(function)
                    if own_windows.is_none() && length_names(&upper_name(function)).is_some() =>
                {
                    own_windows = Some(older_windows(function, binder.columns)?);
                }
                _ => {
                    let value = binder.bind(term)?;
                    columns.push(Column::new("", value.clone(), binder.role_of(&value)));
                }
            }
        }
        let span = || terms[0].span().union(&terms[terms.len() - 1].span());
        Self::new(columns, own_windows).map_err(|error| error.or_at(span))
    }

    pub(super) fn of_columns(columns: Vec<Column>) -> Result<Self> {
        Self::new(columns, None)
    }

    fn new(columns: Vec<Column>, own_windows: Option<(Windowing, BoundExpr)>) -> Result<Self> {
        let has = |role: &Role| columns.iter().any(|column| column.role == *role);
        let is_by_window = own_windows.is_none() && WINDOW_ROLES[..2].iter().all(has);
        let (mut bounds, mut keys) = ([None, None, None], Vec::new());
        for Column { value, role, .. } in columns {
            match WINDOW_ROLES.iter().position(|&bound| bound == role && is_by_window) {
                Some(index) if bounds[index].is_none() => bounds[index] = Some(value),
                _ if !can_be_key(&value.data_type) || value.data_type == *PROCESSING_TIME => {
                    return Err(format!("rows cannot be grouped by {}", type_name(&value.data_type)).into());
                }
                _ => keys.push(value),
            }
        }
        if let Some((windows, time)) = &own_windows {
            bounds = window_columns(0, *windows, time).map(|column| Some(column.value));
        }
        Ok(Self { bounds, own_windows, calls: Calls::new(WINDOW_ROLES.len() + keys.len()), keys })
    }

    pub fn role_of(index: usize) -> Role {
        WINDOW_ROLES.get(index).copied().unwrap_or(Role::Plain)
    }

    fn grouped(&self) -> impl Iterator<Item = BoundExpr> {
        let numbered = self.bounds.iter().map(Option::as_ref).chain(self.keys.iter().map(Some)).enumerate();
        numbered.filter_map(|(index, value)| {
            Some(BoundExpr::column(index, value?.data_type.clone(), value?.text.clone()))
        })
    }

    /// `value`, an expression of one row, as one of its group, if it is the same throughout a group.
    pub fn key_or_constant(&self, value: &BoundExpr) -> Option<BoundExpr> {
        if value.constant().is_some() {
            Some(value.clone())
        } else {
            let keys = self.bounds.iter().flatten().chain(&self.keys);
            keys.zip(self.grouped()).find(|(key, _)| key.is_same_as(value)).map(|(_, grouped)| grouped)
        }
    }

    pub fn column(&self, column: &Column) -> Result<BoundExpr, String> {
        self.key_or_constant(&column.value)
            .ok_or_else(|| format!("`{}` must be in GROUP BY, or inside an aggregate", column.name))
    }

    /// There is no result if the function is not about groups.
    pub fn function(
        &mut self,
        name: &str,
        function: &ast::Function,
        mut per_row: Binder,
    ) -> Result<Option<BoundExpr>> {
        if let (Some(own), Some((kind, bound))) = (&self.own_windows, name.split_once('_'))
            && let Some(index) = ["START", "END", "ROWTIME"]
                .iter()
                .position(|known| *known == bound && length_names(kind).is_some())
        {
            let (windows, time) = older_windows(function, per_row.columns)?;
            let is_same = windows == own.0 && time.text == own.1.text;
            return if is_same {
                Ok(self.grouped().nth(index))
            } else {
                Err(format!("{name} must have the arguments of the window in GROUP BY").into())
            };
        }
        self.calls.function(name, function, &mut per_row)
    }

    pub fn has_aggregates(&self) -> bool {
        self.calls.results().len() > 0
    }

    /// The windows and their time, if rows can go straight into them without being repeated for each.
    fn direct(
        &self,
        plan: &Plan,
        input: &Relation,
        reads: &[BoundExpr],
        has_filter: bool,
    ) -> Option<(Relation, Windowing, BoundExpr)> {
        if let Some((windows, time)) = &self.own_windows {
            return Some((input.clone(), *windows, time.clone()));
        }
        let step = &plan.steps[input.step];
        let Operation::AssignWindows { windows, time, keys } = &step.operation else { return None };
        let width = step.columns.len() - WINDOW_ROLES.len();
        let reads_bounds = reads.iter().any(|value| value.columns().last() >= Some(&width));
        // A row that is filtered out, or is of another group, still holds its session open.
        let own_keys: Option<Vec<usize>> = self.keys.iter().map(BoundExpr::as_column).collect();
        let has_same_keys = own_keys.is_some_and(|own| {
            own.iter().all(|key| keys.contains(key)) && keys.iter().all(|key| own.contains(key))
        });
        let is_direct =
            !reads_bounds && (matches!(windows, Windowing::Grid(_)) || (has_same_keys && !has_filter));
        let rows = Relation { step: step.inputs[0], columns: input.columns[..width].to_vec() };
        is_direct.then(|| (rows, *windows, input.columns[*time].value.clone()))
    }

    /// Adds the steps that compute the groups of the rows of `input` that pass `filter`.
    pub(super) fn plan(self, plan: &mut Plan, input: &Relation, filter: Option<BoundExpr>) -> Relation {
        let results = || self.keys.iter().chain(self.calls.results()).map(Column::unnamed);
        // The step's input is `first`, the keys and the arguments.
        let prepare = |plan: &mut Plan, input: &Relation, first: &[&BoundExpr]| {
            let mut values = Gathered(first.iter().copied().chain(&self.keys).map(Column::unnamed).collect());
            let aggregates = self.calls.aggregates(|value| values.place(value));
            (plan.calc(input, filter.clone(), values.0), aggregates)
        };
        let keys = self.keys.len();
        let [Some(start), Some(end), time] = &self.bounds else {
            let (prepared, aggregates) = prepare(plan, input, &[]);
            let groups = plan.add(Operation::Group { keys, aggregates }, &[&prepared], results().collect());
            let no_bounds = WINDOW_ROLES.map(|_| Column::unnamed(&BoundExpr::null(&DataType::Boolean)));
            return plan.calc(&groups, None, [&no_bounds[..], &groups.columns].concat());
        };

        let mut reads: Vec<BoundExpr> = self.keys.iter().chain(&filter).cloned().collect();
        self.calls.aggregates(|value| {
            reads.push(value.clone());
            0
        });
        if let Some((input, windows, time)) = self.direct(plan, input, &reads, filter.is_some()) {
            let (prepared, aggregates) = prepare(plan, &input, &[&time]);
            let columns = window_columns(0, windows, &time).into_iter().chain(results()).collect();
            return plan.add(Operation::Aggregate { windows, keys, aggregates }, &[&prepared], columns);
        }

        // Each row already carries its window. So it is due in the last millisecond of that window, and
        // the start and the end are two more keys.
        let due =
            shifted("LAST MILLISECOND", closing(end.clone(), plan.zone(input.step)), TIMESTAMP_MS, |ms| {
                ms - 1
            });
        let (prepared, aggregates) = prepare(plan, input, &[&due, start, end]);
        let windows = Windowing::Grid(Windows::tumble(1, 0));
        let columns = window_columns(0, windows, &due)
            .into_iter()
            .chain([start, end].map(Column::unnamed))
            .chain(results());
        let groups = plan.add(
            Operation::Aggregate { windows, keys: keys + 2, aggregates },
            &[&prepared],
            columns.collect(),
        );
        let mut columns = groups.columns.clone();
        (columns[0].value, columns[1].value) = (columns.remove(3).value, columns.remove(3).value);
        if let Some(time) = time.as_ref().filter(|time| time.data_type != TIMESTAMP_MS) {
            columns[2].value = shifted("INSTANT", columns[2].value.clone(), time.data_type.clone(), |ms| ms);
        }
        plan.calc(&groups, None, columns)
    }
}

/// The windows and the time of `TUMBLE(time, size)` or `HOP(time, slide, size)`, or of their `_START` and such.
fn older_windows(function: &ast::Function, columns: &[Column]) -> Result<(Windowing, BoundExpr)> {
    let name = upper_name(function);
    let kind = name.split('_').next().unwrap_or_default();
    match (&plain_arguments(function)?[..], length_names(kind)) {
        ([time, lengths @ ..], Some(names)) if lengths.len() == names.len() => {
            Ok((windows_of(kind, lengths, None)?, columns[event_time(columns, time)?].value.clone()))
        }
        (_, names) => Err(SqlError::at(
            function,
            format!("expected {name}(time, {})", names.unwrap_or_default().join(", ").to_lowercase()),
        )),
    }
}
