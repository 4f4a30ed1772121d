//! Why a job stopped.

use std::io;
use std::path::Path;

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// An input, an output or a service cannot be used as the job asks.
    #[error("{0}")]
    Connector(String),
    /// Rows were rejected beyond what the job allows.
    #[error("{0}")]
    Rejected(String),
    /// So many rows are late that the answer is of no use.
    #[error("{0}")]
    Late(String),
    /// The state folder cannot be used by this job.
    #[error("{0}")]
    State(String),
    #[error("the layout does not fit: {0}")]
    Layout(String),
    #[error("operator {operator} failed: {cause}")]
    Operator { operator: String, cause: String },
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The job was asked to stop before it had begun. It ends quietly on this.
    #[error("the job was stopped")]
    Stopped,
    /// Whoever reads standard output has left. A job ends quietly on this.
    #[error("the output was closed")]
    OutputClosed,
}

impl From<plimsoll_disk::Error> for Error {
    fn from(plimsoll_disk::Error { action, cause }: plimsoll_disk::Error) -> Self {
        Self::Io { action, cause }
    }
}

impl From<postcard::Error> for Error {
    fn from(cause: postcard::Error) -> Self {
        Self::State(format!("the saved state cannot be read: {cause}"))
    }
}

impl From<plimsoll_time::SnapshotError> for Error {
    fn from(cause: plimsoll_time::SnapshotError) -> Self {
        Self::State(cause.to_string())
    }
}

/// Names what was being done, and to which file, when I/O fails.
pub trait IoContext<T> {
    fn doing(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action: format!("{verb} {}", path.as_ref().display()), cause })
    }
}

pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message")
}
