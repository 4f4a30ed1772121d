//! A column of a query: its name, its value, and what it says of time.

use std::fmt;

use arrow::datatypes::DataType;
use plimsoll_engine::keys::Direction;
use sqlparser::tokenizer::Span;

use crate::error::SqlError;
use crate::scalar::BoundExpr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The watermark speaks of this column.
    EventTime,
    WindowStart,
    WindowEnd,
    /// The event time of a window's rows.
    WindowTime,
    /// The clock as the row came. To order by it is to take rows as they arrive.
    ProcessingTime,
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
            Self::LostTime(_) | Self::ProcessingTime => self,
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

/// How a query can name a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Plain,
    /// Only after its table's name, since `USING` has merged it with another.
    Qualified,
    /// It is of a query around this one, and a column of this one hides it.
    Outer,
    Hidden,
}

/// A name that a query can use.
#[derive(Clone)]
pub(crate) struct Column {
    pub table: Option<String>,
    pub name: String,
    pub value: BoundExpr,
    pub role: Role,
    pub visibility: Visibility,
}

impl Column {
    pub fn new(name: impl Into<String>, value: BoundExpr, role: Role) -> Self {
        Self { table: None, name: name.into(), value, role, visibility: Visibility::Plain }
    }

    pub fn at(index: usize, name: &str, data_type: DataType, text: String, role: Role) -> Self {
        Self::new(name, BoundExpr::column(index, data_type, text), role)
    }

    /// For a value that no query names.
    pub fn unnamed(value: &BoundExpr) -> Self {
        let column = value.text.rsplit('.').next().filter(|_| !value.text.contains('('));
        Self::new(column.unwrap_or(&value.text), value.clone(), Role::Plain).hidden()
    }

    pub fn hidden(self) -> Self {
        Self { visibility: Visibility::Hidden, ..self }
    }

    pub fn is_outer(&self) -> bool {
        self.visibility == Visibility::Outer
    }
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

/// The columns that a step is to be given, each value once.
pub(crate) struct Gathered(pub Vec<Column>);

impl Gathered {
    pub fn place(&mut self, value: &BoundExpr) -> usize {
        self.0.iter().position(|column| column.value == *value).unwrap_or_else(|| {
            self.0.push(Column::unnamed(value));
            self.0.len() - 1
        })
    }
}
