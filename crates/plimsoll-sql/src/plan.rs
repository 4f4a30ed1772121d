//! The logical plan: a graph of relational steps, before unused columns and steps are dropped.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use arrow::datatypes::DataType;
use plimsoll_engine::Zone;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{Aggregate, Frame, JoinBounds, Release, Windows};
use sqlparser::tokenizer::Span;

use crate::changes::ChangeKind;
use crate::error::SqlError;
use crate::extensions::CustomOperator;
use crate::query::PatternPlan;
use crate::scalar::{BoundExpr, bounded_text};
use crate::table::TableDef;
use crate::zone::zone_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The watermark speaks of this column.
    EventTime,
    WindowStart,
    WindowEnd,
    /// The event time of a window's rows.
    WindowTime,
    /// A plain column that comes from an event time. It is told apart only for messages.
    LostTime(TimeLoss),
}

/// The step after which the watermark no longer speaks of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimeLoss {
    pub step: &'static str,
    pub advice: &'static str,
    pub span: Span,
}

impl Role {
    pub fn is_event_time(self) -> bool {
        matches!(self, Self::EventTime | Self::WindowTime)
    }

    /// For rows that are no longer given with their window.
    pub fn outside_window(self) -> Self {
        match self {
            Self::EventTime | Self::WindowTime => Self::EventTime,
            Self::LostTime(_) => self,
            _ => Self::Plain,
        }
    }

    /// For the output of a step that keeps no role.
    pub fn lost(self, loss: TimeLoss) -> Self {
        if self.is_event_time() { Self::LostTime(loss) } else { self.outside_window() }
    }

    /// The error for `name`, which is needed as the event time at `span`, if it once was that.
    pub fn blame(self, name: &dyn fmt::Display, span: Span) -> Option<SqlError> {
        let Self::LostTime(TimeLoss { step, advice, span: place }) = self else { return None };
        let line = span.start.line;
        let message =
            format!("`{name}` is not the event time after {step}, and line {line} needs that; {advice}");
        Some(SqlError::new(place, message).or_at(|| span))
    }
}

/// A name that a query can use.
#[derive(Clone)]
pub(crate) struct Column {
    pub table: Option<String>,
    pub name: String,
    pub value: BoundExpr,
    pub role: Role,
}

impl Column {
    pub fn new(name: impl Into<String>, value: BoundExpr, role: Role) -> Self {
        Self { table: None, name: name.into(), value, role }
    }

    pub fn at(index: usize, name: &str, data_type: DataType, text: String, role: Role) -> Self {
        Self::new(name, BoundExpr::column(index, data_type, text), role)
    }

    /// For a value that no query names.
    pub fn unnamed(value: &BoundExpr) -> Self {
        let column = value.text.rsplit('.').next().filter(|_| !value.text.contains('('));
        Self::new(column.unwrap_or(&value.text), value.clone(), Role::Plain)
    }
}

/// A step's output, under the names by which a query knows it.
#[derive(Clone)]
pub(crate) struct Relation {
    pub step: usize,
    pub columns: Vec<Column>,
}

/// How rows are divided in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Windowing {
    Grid(Windows),
    Sessions { gap_ms: i64 },
}

impl Windowing {
    /// Checkpoints hold these words.
    pub fn describe(self, zone: Zone) -> String {
        if zone == Zone::Utc { self.to_string() } else { format!("{self} in {zone}") }
    }
}

impl fmt::Display for Windowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grid(windows) => windows.fmt(f),
            Self::Sessions { gap_ms } => write!(f, "SESSION {gap_ms} ms"),
        }
    }
}

#[derive(Clone)]
pub(crate) enum JoinKind {
    /// Its time to live is filled in from the job's settings.
    Symmetric(JoinBounds),
    Temporal,
    /// The right side is this table, and is no input of the step.
    Lookup(Rc<TableDef>),
}

/// Its output is the left's columns, and then the right's.
#[derive(Clone)]
pub(crate) struct JoinPlan {
    pub kind: JoinKind,
    /// Each over its own side, as are the times.
    pub keys: [Vec<BoundExpr>; 2],
    pub times: Option<[BoundExpr; 2]>,
    /// Over the output.
    pub condition: Option<BoundExpr>,
    pub keeps_unmatched: [bool; 2],
}

/// It appends each row's number within its key.
#[derive(Clone)]
pub(crate) struct RankPlan {
    pub keys: Vec<usize>,
    pub order: Vec<(usize, Direction)>,
    pub later_wins_ties: bool,
    /// As it would be with a limit of one.
    pub release: Release,
    /// Set by the query around it. Without one, the order must be that of time.
    pub limit: Option<usize>,
    pub span: Span,
}

/// It appends each row's number within its key, the earlier values and the aggregates.
#[derive(Clone)]
pub(crate) struct OverPlan {
    pub keys: Vec<usize>,
    pub time: Option<usize>,
    pub frame: Frame,
    pub lags: Vec<(usize, usize)>,
    pub aggregates: Vec<Aggregate>,
}

#[derive(Clone)]
pub(crate) enum Operation {
    Scan(Rc<TableDef>),
    /// Appends the watermark.
    Watermark,
    Calc {
        filter: Option<BoundExpr>,
        values: Vec<BoundExpr>,
    },
    /// Appends a window's start, end and time. Only sessions have keys.
    AssignWindows {
        windows: Windowing,
        time: usize,
        keys: Vec<usize>,
    },
    /// The input is the time, then the keys, then the aggregates' arguments. The output is the window's
    /// start, end and time, then the keys, then the aggregates.
    Aggregate {
        windows: Windowing,
        keys: usize,
        aggregates: Vec<Aggregate>,
    },
    /// The same without the time and the window.
    Group {
        keys: usize,
        aggregates: Vec<Aggregate>,
    },
    Sort {
        time: usize,
        then_by: Vec<(usize, Direction)>,
    },
    Limit(u64),
    Union,
    Join(JoinPlan),
    Rank(RankPlan),
    Over(OverPlan),
    Pattern(Rc<PatternPlan>),
    Custom {
        operator: CustomOperator,
        keys: Vec<usize>,
        time: Option<usize>,
    },
}

pub(crate) struct Step {
    pub operation: Operation,
    pub inputs: Vec<usize>,
    pub columns: Vec<Column>,
    /// Which rows come out, in words that a checkpoint can be compared by.
    pub rows: String,
    pub changes: ChangeKind,
    /// Columns that no two of its present rows share, where that is known.
    pub unique: Option<Vec<usize>>,
}

/// Each step comes after its inputs.
#[derive(Default)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The job's windows are corrected by rows that come after they have been given.
    pub corrects: bool,
    columns_in_all: usize,
    /// The steps that a query which says the same twice can share.
    known: Option<HashMap<String, usize>>,
}

pub(crate) fn texts<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    texts_of(columns.into_iter().map(|column| &column.value))
}

pub(crate) fn texts_of<'a>(values: impl IntoIterator<Item = &'a BoundExpr>) -> String {
    values
        .into_iter()
        .filter(|value| !value.is_carry())
        .map(|value| value.text.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn order_text(order: &[(usize, Direction)], columns: &[Column]) -> String {
    let term = |&(column, Direction { descending, nulls_last }): &(usize, Direction)| {
        let (direction, nulls) =
            (if descending { " DESC" } else { "" }, if nulls_last { " NULLS LAST" } else { "" });
        format!("{}{direction}{nulls}", columns[column].value.text)
    };
    order.iter().map(term).collect::<Vec<_>>().join(", ")
}

impl JoinPlan {
    /// Checkpoints hold these words.
    pub fn describe(&self) -> String {
        let side = ["INNER", "RIGHT", "LEFT", "FULL"]
            [2 * usize::from(self.keeps_unmatched[0]) + usize::from(self.keeps_unmatched[1])];
        let times = texts_of(self.times.iter().flatten());
        let kind = match &self.kind {
            JoinKind::Symmetric(JoinBounds::Always { .. }) => String::new(),
            JoinKind::Symmetric(JoinBounds::Interval { least_ms, most_ms }) => {
                format!(" with ({times}) from {least_ms} to {most_ms} ms apart")
            }
            JoinKind::Symmetric(JoinBounds::Window) => " in one window".into(),
            JoinKind::Temporal => format!(" as of ({times})"),
            JoinKind::Lookup(table) => format!(" with {}", table.spec.name),
        };
        let condition =
            self.condition.as_ref().map(|condition| format!(" AND {}", condition.text)).unwrap_or_default();
        format!(
            "{side} JOIN{kind} ON ({}) = ({}){condition}",
            texts_of(&self.keys[0]),
            texts_of(&self.keys[1])
        )
    }
}

impl RankPlan {
    pub fn release(&self) -> Release {
        match self.release {
            Release::FirstByTime(_) if self.limit != Some(1) => Release::EachRow,
            release => release,
        }
    }

    pub fn describe(&self, columns: &[Column]) -> String {
        let (keys, order) =
            (texts(self.keys.iter().map(|&key| &columns[key])), order_text(&self.order, columns));
        let ties = if self.later_wins_ties { ", latest first" } else { "" };
        format!("PARTITION BY ({keys}) ORDER BY ({order}){ties}")
            + &self.limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default()
    }

    /// With no order but that of arrival, the first rows are never overtaken.
    pub fn updates(&self) -> bool {
        self.limit.is_some()
            && self.release() == Release::EachRow
            && (self.later_wins_ties || !self.order.is_empty())
    }
}

impl Operation {
    fn rows(&self, input_rows: String, inputs: &[&Relation], columns: &[Column]) -> String {
        let named = |keys: &[usize]| texts(keys.iter().map(|&key| &inputs[0].columns[key]));
        match self {
            Self::Scan(table) => table.spec.name.clone(),
            Self::Calc { filter: Some(filter), .. } => format!("{input_rows} WHERE {}", filter.text),
            Self::Watermark | Self::Calc { .. } => input_rows,
            Self::AssignWindows { windows, keys, .. } if keys.is_empty() => {
                format!("{input_rows} in {windows}")
            }
            Self::AssignWindows { windows, keys, .. } => {
                format!("{input_rows} in {windows} ({})", named(keys))
            }
            Self::Aggregate { windows, keys, .. } => {
                format!("{input_rows} by {windows} ({})", texts(&columns[3..3 + keys]))
            }
            Self::Group { keys, .. } => format!("{input_rows} by ({})", texts(&columns[..*keys])),
            Self::Sort { .. } => format!("{input_rows} sorted"),
            Self::Limit(rows) => format!("{input_rows} LIMIT {rows}"),
            Self::Custom { operator, keys, .. } => {
                format!("{input_rows} through {} ({})", operator.name, named(keys))
            }
            Self::Union => format!("({input_rows})"),
            Self::Join(join) => format!("({input_rows}) {}", join.describe()),
            Self::Rank(rank) => format!("{input_rows} {}", rank.describe(columns)),
            Self::Over(over) => format!("{input_rows} OVER ({})", named(&over.keys)),
            Self::Pattern(pattern) => format!("{input_rows} MATCH {}", pattern.text),
        }
    }

    /// Whether the watermark still speaks of an event time that it passes on. A step that holds rows back by
    /// one time leaves their other times behind.
    fn keeps_time(&self, column: usize, inputs: &[&Relation]) -> bool {
        match self {
            Self::Calc { values, .. } => {
                let copied = values[column].as_column().and_then(|copied| inputs[0].columns.get(copied));
                copied.is_none_or(|copied| copied.role.is_event_time())
            }
            Self::Sort { time, .. } | Self::Over(OverPlan { time: Some(time), .. }) => column == *time,
            Self::Rank(RankPlan { limit: Some(_), release: Release::WindowEnd(_), .. }) => false,
            Self::Rank(rank) => rank.order.first().is_none_or(|&(time, _)| column == time),
            Self::Join(JoinPlan { kind: JoinKind::Temporal, times: Some([time, _]), .. }) => {
                time.as_column() == Some(column)
            }
            Self::Join(JoinPlan { kind: JoinKind::Symmetric(JoinBounds::Window), .. })
            | Self::AssignWindows { windows: Windowing::Sessions { .. }, .. } => false,
            _ => true,
        }
    }

    /// The role of a column that this step does not keep as an event time.
    fn role_without_time(&self, role: Role, column: usize, inputs: &[&Relation]) -> Role {
        let (step, span) = match self {
            Self::Calc { values, .. } => {
                let copied = values[column].as_column().and_then(|copied| inputs[0].columns.get(copied));
                match copied.map(|copied| copied.role) {
                    Some(lost @ Role::LostTime(_)) => return lost,
                    _ => ("a step whose result is updated", Span::empty()),
                }
            }
            Self::Rank(rank) => ("this ranking", rank.span),
            Self::Sort { .. } | Self::Over(_) => ("the rows are ordered by another time", Span::empty()),
            Self::AssignWindows { .. } => ("a SESSION", Span::empty()),
            _ => ("a step whose result is updated", Span::empty()),
        };
        let advice = match self {
            Self::AssignWindows { .. } | Self::Rank(RankPlan { release: Release::WindowEnd(_), .. }) => {
                "use window_time"
            }
            _ => "use the time before that step",
        };
        role.lost(TimeLoss { step, advice, span })
    }

    fn unique(&self, input: Option<&Step>, width: usize) -> Option<Vec<usize>> {
        match self {
            Self::Group { keys, .. } => Some((0..*keys).collect()),
            Self::Rank(rank) => {
                Some(rank.keys.iter().copied().chain((rank.limit? > 1).then_some(width - 1)).collect())
            }
            Self::Calc { values, .. } => {
                let copy_of = |&key: &usize| values.iter().position(|value| value.as_column() == Some(key));
                input?.unique.as_ref()?.iter().map(copy_of).collect()
            }
            _ => None,
        }
    }

    /// Equal for two steps over one input only if they give the same rows.
    fn fingerprint(&self) -> Option<String> {
        match self {
            Self::Calc { filter, values } => {
                let values = values.iter().map(Some).chain([filter.as_ref()]);
                Some(format!(
                    "{:?}",
                    values
                        .map(|value| value.map(|value| (&value.text, value.computation())))
                        .collect::<Vec<_>>()
                ))
            }
            Self::AssignWindows { windows, time, keys } => Some(format!("{windows} {time} {keys:?}")),
            Self::Aggregate { windows, keys, aggregates } => {
                Some(format!("{windows} by {keys} {aggregates:?}"))
            }
            _ => None,
        }
    }
}

impl Plan {
    /// By default, each mention in the text has steps of its own.
    pub fn sharing() -> Self {
        Self { known: Some(HashMap::new()), ..Self::default() }
    }

    /// Planning takes time by the square of the steps, and memory by their columns.
    pub fn check_size(&self) -> Result<(), String> {
        const MAX_STEPS: usize = 2000;
        const MAX_COLUMNS: usize = 200_000;
        if self.steps.len() > MAX_STEPS {
            Err(format!("the job has more than {MAX_STEPS} steps, such as selects, joins and unions"))
        } else if self.columns_in_all > MAX_COLUMNS {
            Err(format!("the steps of the job have more than {MAX_COLUMNS} columns in all"))
        } else {
            Ok(())
        }
    }

    /// `columns` gives the output's names, types, definitions and roles.
    pub fn add(
        &mut self,
        mut operation: Operation,
        inputs: &[&Relation],
        mut columns: Vec<Column>,
    ) -> Relation {
        let input_steps: Vec<&Step> = inputs.iter().map(|input| &self.steps[input.step]).collect();
        let taken = input_steps.iter().map(|input| input.changes).max().unwrap_or(ChangeKind::Appends);
        if let Operation::Rank(RankPlan { release: release @ Release::FirstByTime(_), .. }) = &mut operation
            && taken != ChangeKind::Appends
        {
            // The first row may yet be corrected.
            *release = Release::EachRow;
        }
        let changes = operation.gives(taken, self.corrects);
        for (index, column) in columns.iter_mut().enumerate() {
            column.value =
                BoundExpr::column(index, column.value.data_type.clone(), column.value.text.clone());
            if changes == ChangeKind::Updates
                || (column.role == Role::EventTime && !operation.keeps_time(index, inputs))
            {
                column.role = operation.role_without_time(column.role, index, inputs);
            }
        }
        let input_rows =
            input_steps.iter().map(|input| input.rows.as_str()).collect::<Vec<_>>().join(" and ");
        let step = Step {
            rows: bounded_text(operation.rows(input_rows, inputs, &columns)),
            unique: operation.unique(input_steps.first().copied(), columns.len()),
            inputs: inputs.iter().map(|input| input.step).collect(),
            columns: columns.clone(),
            changes,
            operation,
        };
        let described = || {
            columns
                .iter()
                .map(|column| {
                    let role = if let Role::LostTime(_) = column.role { Role::Plain } else { column.role };
                    (&column.name, &column.value.data_type, role)
                })
                .collect::<Vec<_>>()
        };
        let index = self.known.as_mut().zip(step.operation.fingerprint()).map_or(
            self.steps.len(),
            |(known, fingerprint)| {
                *known
                    .entry(format!("{:?} {fingerprint} {:?}", step.inputs, described()))
                    .or_insert(self.steps.len())
            },
        );
        self.columns_in_all += columns.len();
        self.steps.extend((index == self.steps.len()).then_some(step));
        Relation { step: index, columns }
    }

    pub fn relation(&self, step: usize) -> Relation {
        Relation { step, columns: self.steps[step].columns.clone() }
    }

    /// Computes `columns` for the rows that pass `filter`. They may use the watermark, as a last column.
    pub fn calc(&mut self, input: &Relation, filter: Option<BoundExpr>, columns: Vec<Column>) -> Relation {
        let (width, values): (_, Vec<_>) = (
            self.steps[input.step].columns.len(),
            columns.iter().map(|column| column.value.clone()).collect(),
        );
        let time = input.columns.iter().find(|column| column.role.is_event_time());
        let input = match time
            .filter(|_| values.iter().chain(&filter).any(|value| value.columns().contains(&width)))
        {
            Some(time) => {
                let watermark = Column::at(
                    width,
                    "watermark",
                    time.value.data_type.clone(),
                    "CURRENT_WATERMARK".into(),
                    Role::Plain,
                );
                self.add(Operation::Watermark, &[input], [input.columns.clone(), vec![watermark]].concat())
            }
            None => input.clone(),
        };
        self.add(Operation::Calc { filter, values }, &[&input], columns)
    }

    /// The zone on whose clocks the windows of a step's rows lie.
    pub fn zone(&self, step: usize) -> Zone {
        let times = self
            .tables_behind(step)
            .into_iter()
            .filter_map(|table| Some(&table.columns[table.event_time.as_ref()?.column]));
        times.map(|time| zone_of(&time.value.data_type)).find(|&zone| zone != Zone::Utc).unwrap_or_default()
    }

    /// The tables that a step's rows come from, without those that are only looked up.
    pub fn tables_behind(&self, step: usize) -> Vec<&Rc<TableDef>> {
        let tables = self.steps_behind(step).into_iter().filter_map(|step| match &step.operation {
            Operation::Scan(table) => Some(table),
            _ => None,
        });
        tables.collect()
    }

    /// A step and all that lead to it, the last first.
    pub fn steps_behind(&self, step: usize) -> Vec<&Step> {
        self.indexes_behind(step).into_iter().map(|index| &self.steps[index]).collect()
    }

    pub fn indexes_behind(&self, step: usize) -> Vec<usize> {
        let (mut is_behind, mut steps) = (vec![false; step + 1], Vec::new());
        is_behind[step] = true;
        for (index, step) in self.steps[..=step].iter().enumerate().rev() {
            if is_behind[index] {
                step.inputs.iter().for_each(|&input| is_behind[input] = true);
                steps.push(index);
            }
        }
        steps
    }
}

/// The columns that a step is to be given, each value once.
pub(crate) struct Gathered(pub Vec<Column>);

impl Gathered {
    pub fn place(&mut self, value: &BoundExpr) -> usize {
        self.0.iter().position(|column| column.value.is_same_as(value)).unwrap_or_else(|| {
            self.0.push(Column::unnamed(value));
            self.0.len() - 1
        })
    }
}
