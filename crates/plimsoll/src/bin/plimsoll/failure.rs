//! How a command fails: the message, and the exit status.

use std::process::ExitCode;

use crate::console;

pub enum Failure {
    /// The command was called wrongly.
    Usage(String),
    Job(plimsoll::Error),
    Engine(plimsoll_engine::Error),
    Cluster(plimsoll_flink::Error),
}

impl From<plimsoll::Error> for Failure {
    fn from(error: plimsoll::Error) -> Self {
        Self::Job(error)
    }
}

impl From<plimsoll_engine::Error> for Failure {
    fn from(error: plimsoll_engine::Error) -> Self {
        Self::Engine(error)
    }
}

impl From<plimsoll_flink::Error> for Failure {
    fn from(error: plimsoll_flink::Error) -> Self {
        match error {
            plimsoll_flink::Error::Usage(message) => Self::Usage(message),
            other => Self::Cluster(other),
        }
    }
}

impl Failure {
    pub fn message(&self) -> String {
        match self {
            Self::Usage(message) => message.clone(),
            Self::Job(error) => error.to_string(),
            Self::Engine(error) => error.to_string(),
            Self::Cluster(error) => error.to_string(),
        }
    }

    pub fn report(self) -> ExitCode {
        console::say_error(&self.message());
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}
