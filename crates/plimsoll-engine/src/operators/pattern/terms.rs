//! What definitions and measures read from a match: values of single rows, and aggregates.

use arrow::datatypes::SchemaRef;

use crate::operators::Aggregate;

/// A value of one of the rows of a variable, or with none of the whole match. It is NULL if there is no such row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Navigation {
    pub variable: Option<usize>,
    pub from_last: bool,
    pub offset: u32,
    /// Which of the held columns.
    pub held: usize,
}

/// Aggregates over the rows of a variable, or with none of the whole match.
pub struct Scope {
    pub variable: Option<usize>,
    pub aggregates: Vec<Aggregate>,
}

/// The columns are the navigations, and then the aggregates of every scope.
pub struct Terms {
    pub navigations: Vec<Navigation>,
    /// If not, the aggregates are left NULL.
    pub reads_aggregates: bool,
    pub schema: SchemaRef,
}
