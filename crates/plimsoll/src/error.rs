//! The one error type that programs see.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// Why a job could not be planned, or stopped. Its message names the cause and the place.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Job(String),
    #[error(transparent)]
    Engine(plimsoll_engine::Error),
}

impl Error {
    pub(crate) fn in_job(message: String) -> Self {
        Self(Cause::Job(message))
    }

    /// Not a `From`, which would make the engine's type a part of the interface.
    pub(crate) fn in_engine(error: plimsoll_engine::Error) -> Self {
        Self(Cause::Engine(error))
    }
}

/// An error that shows its place in `text`, which is the file called `name`.
pub fn pointing_at(name: &str, text: &str, place: Option<Range<usize>>, message: &str) -> Error {
    let Some(place) = place.filter(|place| text.get(place.clone()).is_some()) else {
        return Error::in_job(format!("{name}: {message}"));
    };
    let snippet = Snippet::source(text).path(name).annotation(AnnotationKind::Primary.span(place));
    Error::in_job(Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)]))
}
