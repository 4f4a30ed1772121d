//! An error in a job, and its place in the text.

use std::ops::Range;

use sqlparser::ast::{Ident, Spanned};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Span};

pub(crate) const MAX_NESTING: usize = 100;
/// It bounds the stack that binding and evaluation need.
pub(crate) const MAX_DEPTH: usize = 500;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    message: String,
    span: Span,
    /// The name that was not found, if that is the fault. A query around this one may have it.
    pub(crate) unknown: Option<Vec<Ident>>,
}

impl SqlError {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span, unknown: None }
    }

    pub(crate) fn at(place: &impl Spanned, message: impl Into<String>) -> Self {
        Self::new(place.span(), message)
    }

    pub(crate) fn unsupported(span: Span, construct: &str) -> Self {
        Self::new(span, format!("{construct} is not supported"))
    }

    pub(crate) fn too_deep() -> Self {
        format!("an expression may be {MAX_DEPTH} operators deep at most").into()
    }

    /// Refuses the first of these constructs that is used.
    pub(crate) fn refuse_any<const N: usize>(
        span: impl FnOnce() -> Span,
        constructs: [(bool, &str); N],
    ) -> Result<()> {
        let found = constructs.into_iter().find(|&(is_used, _)| is_used);
        found.map_or(Ok(()), |(_, construct)| Err(Self::unsupported(span(), construct)))
    }

    pub(crate) fn of_unknown(self, path: &[Ident]) -> Self {
        Self { unknown: Some(path.into()), ..self }
    }

    /// Gives the error a place if it has none.
    pub(crate) fn or_at(self, span: impl FnOnce() -> Span) -> Self {
        if self.span.start.line == 0 { Self { span: span(), ..self } } else { self }
    }

    /// The bytes of `sql` that are at fault, if the fault has a place.
    pub fn range(&self, sql: &str) -> Option<Range<usize>> {
        let offset = |place: Location| {
            let line_start: usize =
                sql.split_inclusive('\n').take(place.line.checked_sub(1)? as usize).map(str::len).sum();
            let in_line = sql[line_start..].char_indices().nth(place.column.saturating_sub(1) as usize);
            Some(in_line.map_or(sql.len(), |(index, _)| line_start + index))
        };
        let start = offset(self.span.start)?;
        Some(start..offset(self.span.end)?.max(start))
    }
}

/// A message whose place is added by whoever was binding the expression.
impl From<String> for SqlError {
    fn from(message: String) -> Self {
        Self::new(Span::empty(), message)
    }
}

/// For an error within an expression that sqlparser is reading. The place survives the way back.
impl From<SqlError> for ParserError {
    fn from(error: SqlError) -> Self {
        Self::ParserError(format!("{}{}", error.message, error.span.start))
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return format!("the statement is nested too deeply; the limit is {MAX_NESTING} levels").into();
        };
        // sqlparser gives the place only within its message.
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, start) = placed.unwrap_or((&text, Location::empty()));
        let message = message
            .replace("Expected: ", "expected ")
            .replace("found: EOF", "found the end")
            .replace("found: ", "found ");
        Self::new(start.span_to(start), message)
    }
}
