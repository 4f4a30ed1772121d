//! Groups, by window or without one.
//!
//! While a grouped query is bound, its columns are numbered: the window's start, end and time, then the keys, then
//! the number of the grouping set if there are several, then the aggregates as they are met.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use plimsoll_engine::Zone;
use plimsoll_engine::operators::Windows;
use sqlparser::ast::{self, Expr};

use super::aggregates::Calls;
use super::grouping_sets::{sets_of, wants_distinct_sets};
use super::windows::{event_time, length_names, window_columns, windows_of};
use crate::binder::{Binder, Groups, Subqueries};
use crate::column::{Column, Gathered, Role};
use crate::error::{Result, SqlError};
use crate::functions::clock;
use crate::plan::{ChangeKind, Operation, Plan, Relation, Windowing};
use crate::scalar::zone::{closing, shifted};
use crate::scalar::{BoundExpr, Node};
use crate::syntax::call::{plain_arguments, upper_name};
use crate::types::TIMESTAMP_MS;

const WINDOW_ROLES: [Role; 3] = [Role::WindowStart, Role::WindowEnd, Role::WindowTime];

pub(super) struct Grouping {
    /// The window's start, end and time over the input, where the query groups by them.
    bounds: [Option<BoundExpr>; 3],
    /// Present for the older form, `GROUP BY TUMBLE(time, size)`, with the time.
    own_windows: Option<(Windowing, BoundExpr)>,
    keys: Vec<BoundExpr>,
    /// For each grouping set, whether it has each key. There are none if there is only the set of them all.
    sets: Vec<Vec<bool>>,
    pub calls: Calls,
    pub subqueries: Vec<(*const Expr, BoundExpr)>,
}

/// Two calls of `RAND()` are two values, but one that is written as a key is that key.
fn is_same(key: &BoundExpr, value: &BoundExpr) -> bool {
    key == value || (key.text == value.text && value.has(&Node::Noise))
}

/// The call of `TUMBLE`, `HOP` or `SESSION` among the terms of `GROUP BY`.
pub(super) fn older_window(terms: &[Expr]) -> Result<Option<&ast::Function>> {
    Ok(sets_of(terms)?[0].iter().find_map(|term| match term {
        Expr::Function(function) if length_names(&upper_name(function)).is_some() => Some(function),
        _ => None,
    }))
}

impl Grouping {
    pub const FIRST_KEY: usize = WINDOW_ROLES.len();

    /// The columns of an outer query are keys too.
    pub fn of_terms(terms: &[Expr], binder: &mut Binder) -> Result<Self> {
        let (window, written) = (older_window(terms)?, sets_of(terms)?);
        let mut columns = Vec::from_iter(binder.columns.iter().filter(|column| column.is_outer()).cloned());
        let (outer, mut sets) = (Vec::from_iter(0..columns.len()), Vec::new());
        for set in &written {
            let mut places = outer.clone();
            for term in set.iter().filter(|term| !matches!((term, window), (Expr::Function(own), Some(window)) if std::ptr::eq(own, window))) {
                let value = binder.bind(term)?;
                let known = columns.iter().position(|key| written.len() > 1 && is_same(&key.value, &value));
                places.push(known.unwrap_or(columns.len()));
                columns.extend(known.is_none().then(|| Column::new("", value.clone(), binder.role_of(&value))));
            }
            let set = Vec::from_iter((0..columns.len()).map(|key| places.contains(&key)));
            sets.push(set);
        }
        sets.iter_mut().for_each(|set: &mut Vec<bool>| set.resize(columns.len(), false));
        if wants_distinct_sets(terms) {
            sets = Vec::from_iter(
                sets.iter()
                    .enumerate()
                    .filter(|(index, set)| !sets[..*index].contains(set))
                    .map(|(_, set)| set.clone()),
            );
        }
        let own_windows = window.map(|window| older_windows(window, binder)).transpose()?;
        Ok(Self::new(
            &columns,
            if written.len() > 1 { sets } else { Vec::new() },
            own_windows,
            binder.context.zone,
        ))
    }

    pub fn of_columns(columns: &[Column], zone: Zone) -> Self {
        Self::new(columns, Vec::new(), None, zone)
    }

    fn new(
        columns: &[Column],
        mut sets: Vec<Vec<bool>>,
        own_windows: Option<(Windowing, BoundExpr)>,
        zone: Zone,
    ) -> Self {
        let role_of =
            |key: usize| if sets.iter().all(|set| set[key]) { columns[key].role } else { Role::Plain };
        let roles = Vec::from_iter((0..columns.len()).map(role_of));
        let is_by_window = own_windows.is_none() && WINDOW_ROLES[..2].iter().all(|role| roles.contains(role));
        let (mut bounds, mut keys) = ([None, None, None], Vec::new());
        for (Column { value, .. }, role) in columns.iter().zip(roles) {
            match WINDOW_ROLES.iter().position(|&bound| bound == role && is_by_window) {
                Some(index) if bounds[index].is_none() => {
                    sets.iter_mut().for_each(|set| _ = set.remove(keys.len()));
                    bounds[index] = Some(value.clone());
                }
                _ => keys.push(value.clone()),
            }
        }
        if let Some((windows, time)) = &own_windows {
            bounds = window_columns(0, *windows, time, zone).map(|column| Some(column.value));
        }
        let calls = Calls::new(Self::FIRST_KEY + keys.len() + usize::from(!sets.is_empty()), zone);
        Self { bounds, own_windows, calls, keys, sets, subqueries: Vec::new() }
    }

    /// Each bound and key that there is, as it is of a row and as it is of a group.
    fn pairs(&self) -> impl Iterator<Item = (&BoundExpr, BoundExpr)> {
        let numbered = self.bounds.iter().map(Option::as_ref).chain(self.keys.iter().map(Some)).enumerate();
        numbered.filter_map(|(index, value)| {
            Some((value?, BoundExpr::column(index, value?.data_type.clone(), value?.text.clone())))
        })
    }

    /// Those of these columns that are keys, as columns of the groups.
    pub fn keys_as(&self, columns: &[Column]) -> Vec<Column> {
        let key = |column: &Column| {
            let value = self.grouped(&column.value)?;
            Some(Column {
                role: value.as_column().map_or(Role::Plain, |index| self.role_of(index)),
                value,
                ..column.clone()
            })
        };
        columns.iter().filter_map(key).collect()
    }

    /// A number that `of_set` gives for each grouping set.
    fn of_each_set(&self, of_set: impl Fn(usize) -> i64) -> BoundExpr {
        if self.sets.is_empty() {
            return BoundExpr::literal(0_i64.into());
        }
        let set =
            BoundExpr::column(Self::FIRST_KEY + self.keys.len(), DataType::Int32, "GROUPING SET".into());
        let numbers = Vec::from_iter((0..self.sets.len()).map(of_set));
        BoundExpr::kernel(&format!("ONE OF {numbers:?}"), &[set], DataType::Int64, move |args| {
            Ok(Arc::new(
                args[0].as_primitive::<Int32Type>().unary::<_, Int64Type>(|set| numbers[set as usize]),
            ))
        })
    }

    /// A bit for each of `values`, which is set where its key has been left out.
    fn left_out(&self, values: &[BoundExpr]) -> Result<BoundExpr, String> {
        let places = values.iter().map(|value| self.grouped(value)?.as_column()).collect::<Option<Vec<_>>>();
        let places = places.filter(|places| places.len() < 64).ok_or("GROUPING takes terms of GROUP BY")?;
        let is_absent = |set: usize, place: usize| {
            place.checked_sub(Self::FIRST_KEY).is_some_and(|key| !self.sets[set][key])
        };
        Ok(self.of_each_set(|set| {
            places.iter().fold(0, |bits, &place| bits << 1 | i64::from(is_absent(set, place)))
        }))
    }

    /// The windows and their time, if rows can go straight into them without being repeated for each.
    fn direct(
        &self,
        plan: &Plan,
        input: &Relation,
        own_keys: &[BoundExpr],
        filter: Option<&BoundExpr>,
    ) -> Option<(Relation, Windowing, BoundExpr)> {
        if let Some((windows, time)) = &self.own_windows {
            return Some((input.clone(), *windows, time.clone()));
        }
        let step = &plan.steps[input.step];
        let Operation::AssignWindows { windows, time, keys } = &step.operation else { return None };
        let width = step.columns.len() - WINDOW_ROLES.len();
        let mut reads_bounds =
            own_keys.iter().chain(filter).any(|value| value.columns().last() >= Some(&width));
        self.calls.aggregates(|value| {
            reads_bounds |= value.columns().last() >= Some(&width);
            0
        });
        // A row that is filtered out, or is of another group, still holds its session open.
        let own_keys: Option<Vec<usize>> = own_keys.iter().map(BoundExpr::as_column).collect();
        let has_same_keys = own_keys.is_some_and(|own| {
            own.iter().all(|key| keys.contains(key)) && keys.iter().all(|key| own.contains(key))
        });
        let is_direct =
            !reads_bounds && (matches!(windows, Windowing::Grid(_)) || (has_same_keys && filter.is_none()));
        let rows = Relation { step: step.inputs[0], columns: input.columns[..width].to_vec() };
        is_direct.then(|| (rows, *windows, input.columns[*time].value.clone()))
    }

    /// Adds the steps that compute the groups of the rows of `input` that pass `filter`.
    pub fn plan(&self, plan: &mut Plan, input: &Relation, filter: Option<BoundExpr>) -> Result<Relation> {
        let mut all = None;
        for (number, set) in self.sets.iter().enumerate() {
            let keys = Vec::from_iter(
                self.keys.iter().zip(set).filter(|(_, has)| **has).map(|(key, _)| key.clone()),
            );
            let groups = self.plan_set(plan, input, &keys, filter.clone())?;
            let mut columns = groups.columns.clone();
            for (key, _) in set.iter().enumerate().filter(|(_, has)| !**has) {
                columns.insert(
                    Self::FIRST_KEY + key,
                    Column::unnamed(&BoundExpr::null(&self.keys[key].data_type)),
                );
            }
            columns.insert(
                Self::FIRST_KEY + set.len(),
                Column::unnamed(&BoundExpr::literal((number as i32).into())),
            );
            let groups = plan.calc(&groups, None, columns);
            all = Some(all.map_or(Ok(groups.clone()), |before| plan.union([before, groups]))?);
        }
        all.map_or_else(|| self.plan_set(plan, input, &self.keys, filter), Ok)
    }

    fn plan_set(
        &self,
        plan: &mut Plan,
        input: &Relation,
        own_keys: &[BoundExpr],
        filter: Option<BoundExpr>,
    ) -> Result<Relation> {
        let results = || own_keys.iter().chain(self.calls.results()).map(Column::unnamed);
        // The step's input is `first`, the keys and the arguments.
        let prepare = |plan: &mut Plan, input: &Relation, first: &[&BoundExpr]| {
            let mut values = Gathered(first.iter().copied().chain(own_keys).map(Column::unnamed).collect());
            let aggregates = self.calls.aggregates(|value| values.place(value));
            (plan.calc(input, filter.clone(), values.0), aggregates)
        };
        let (keys, zone) = (own_keys.len(), plan.job_zone);
        let [Some(start), Some(end), time] = &self.bounds else {
            let (prepared, aggregates) = prepare(plan, input, &[]);
            let groups = plan.add(Operation::Group { keys, aggregates }, &[&prepared], results().collect());
            let no_bounds = WINDOW_ROLES.map(|_| Column::unnamed(&BoundExpr::null(&DataType::Boolean)));
            return Ok(plan.calc(&groups, None, [&no_bounds[..], &groups.columns].concat()));
        };
        if let Some((windows, time)) =
            self.own_windows.as_ref().filter(|_| plan.steps[input.step].changes == ChangeKind::Updates)
        {
            // The bounds take the places of three copies of the time, and are keys.
            let (prepared, aggregates) = prepare(plan, input, &[time; 3]);
            let mut assigned = plan.assign_windows(&prepared, *windows, 0, (3..3 + keys).collect())?;
            let bounds = assigned.columns.split_off(prepared.columns.len());
            let prepared = plan.calc(
                &assigned,
                None,
                [&bounds[..], &assigned.columns[3..], &assigned.columns[..1]].concat(),
            );
            let last = prepared.columns.len() - 1;
            let moved = |column: Option<usize>| column.map(|column| if column < 3 { last } else { column });
            let aggregates = aggregates
                .into_iter()
                .map(|it| plimsoll_engine::operators::Aggregate { argument: moved(it.argument), ..it });
            let group = Operation::Group { keys: 3 + keys, aggregates: aggregates.collect() };
            return Ok(plan.add(group, &[&prepared], bounds.into_iter().chain(results()).collect()));
        }
        if let Some((input, windows, time)) = self.direct(plan, input, own_keys, filter.as_ref()) {
            let (prepared, aggregates) = prepare(plan, &input, &[&time]);
            let columns = window_columns(0, windows, &time, zone).into_iter().chain(results()).collect();
            return Ok(plan.add(Operation::Aggregate { windows, keys, aggregates }, &[&prepared], columns));
        }

        // Each row already carries its window. So it is due in the last millisecond of that window, and
        // the start and the end are two more keys.
        let due =
            shifted("LAST MILLISECOND", closing(end.clone(), plan.zone(input.step)), TIMESTAMP_MS, |ms| {
                ms - 1
            });
        let (prepared, aggregates) = prepare(plan, input, &[&due, start, end]);
        let windows = Windowing::Grid(Windows::tumble(1, 0));
        let columns = window_columns(0, windows, &due, zone)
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
        Ok(plan.calc(&groups, None, columns))
    }
}

impl Groups for Grouping {
    fn grouped(&self, value: &BoundExpr) -> Option<BoundExpr> {
        let key = || self.pairs().find(|(key, _)| is_same(key, value)).map(|(_, grouped)| grouped);
        match value.constant() {
            Some(_) => Some(value.clone()),
            None => key().or_else(|| value.columns().is_empty().then(|| value.clone())),
        }
    }

    fn function(
        &mut self,
        name: &str,
        function: &ast::Function,
        mut per_row: Binder,
    ) -> Result<Option<BoundExpr>> {
        match (name, name.split_once('_'), &self.own_windows) {
            ("GROUPING" | "GROUPING_ID", ..) => {
                Ok(Some(self.left_out(&per_row.all(plain_arguments(function)?)?)?))
            }
            ("GROUP_ID", ..) => {
                let repeats = |set: usize| {
                    self.sets[..set].iter().filter(|other| **other == self.sets[set]).count() as i64
                };
                Ok(Some(self.of_each_set(repeats)))
            }
            (_, Some((kind, bound @ ("START" | "END" | "ROWTIME" | "PROCTIME"))), Some(own))
                if length_names(kind).is_some() =>
            {
                let (windows, time) = older_windows(function, &mut per_row)?;
                if (windows, time) != *own {
                    return Err(format!("{name} must have the arguments of the window in GROUP BY").into());
                }
                let index = ["START", "END", "ROWTIME"].iter().position(|known| *known == bound);
                Ok(index.map_or(Some(clock::processing_time()), |index| {
                    self.pairs().nth(index).map(|(_, bound)| bound)
                }))
            }
            _ => self.calls.function(name, function, &mut per_row),
        }
    }

    fn role_of(&self, column: usize) -> Role {
        WINDOW_ROLES.get(column).copied().unwrap_or(Role::Plain)
    }

    fn subqueries(&self) -> &Subqueries {
        &self.subqueries
    }
}

/// The windows and the time of `TUMBLE(time, size)` or `HOP(time, slide, size)`, or of their `_START` and such.
fn older_windows(function: &ast::Function, binder: &mut Binder) -> Result<(Windowing, BoundExpr)> {
    let name = upper_name(function);
    let kind = name.split('_').next().unwrap_or_default();
    match (&plain_arguments(function)?[..], length_names(kind)) {
        ([time, lengths @ ..], Some(names)) if lengths.len() == names.len() => Ok((
            windows_of(kind, lengths, None, binder)?,
            binder.columns[event_time(binder, time)?].value.clone(),
        )),
        (_, names) => Err(SqlError::at(
            function,
            format!("expected {name}(time, {})", names.unwrap_or_default().join(", ").to_lowercase()),
        )),
    }
}
