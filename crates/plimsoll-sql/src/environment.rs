//! What a job's text refers to outside itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::datatypes::Fields;
use plimsoll_connectors::{OptionError, Options, SinkPlan};
use sqlparser::tokenizer::Span;

use crate::error::{Result, SqlError};
use crate::extensions::Extensions;
use crate::syntax::Setting;

pub struct Environment<'a> {
    /// What relative paths are relative to, from each of these lines of the text on.
    pub folders: Vec<(u64, PathBuf)>,
    pub extensions: &'a Extensions,
    pub parameters: &'a BTreeMap<String, String>,
    pub variable: &'a (dyn Fn(&str) -> Option<String> + Sync),
    /// Where the rows of a bare `SELECT` go, given their columns.
    pub results: &'a (dyn Fn(&Fields) -> SinkPlan + Sync),
    /// Options for the tables that are read and do not set them.
    pub table_defaults: &'a [(&'static str, String)],
    /// The statements before this line have been run before, and now only define names.
    pub first_line_to_run: u64,
}

impl Environment<'_> {
    pub(crate) fn folder_at(&self, span: Span) -> &Path {
        let found = self.folders.iter().rfind(|(line, _)| *line <= span.start.line).or(self.folders.first());
        found.map_or(Path::new(""), |(_, folder)| folder)
    }

    /// Replaces each `${NAME}` by that parameter, or else by that variable.
    fn substitute(&self, mut value: &str) -> Result<String, String> {
        let mut result = String::new();
        while let Some((before, (name, after))) =
            value.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let variable = self.parameters.get(name).cloned().or_else(|| (self.variable)(name));
            let variable = variable.ok_or_else(|| {
                format!("the environment variable {name} is not set, and there is no --param {name}=VALUE")
            })?;
            result.extend([before, &variable]);
            value = after;
        }
        Ok(result + value)
    }
}

/// Options, with their places in the job.
pub(crate) struct Placed {
    pub values: Options,
    spans: BTreeMap<String, Span>,
    /// Where an error about a missing option points.
    owner: Span,
}

impl Placed {
    pub fn new<'a>(
        settings: impl IntoIterator<Item = &'a Setting>,
        owner: Span,
        environment: &Environment,
    ) -> Result<Self> {
        let mut placed = Self { values: Options::default(), spans: BTreeMap::new(), owner };
        for Setting { key, value, span } in settings {
            let value = environment.substitute(value).map_err(|message| SqlError::new(*span, message))?;
            placed.values.0.insert(key.clone(), value);
            placed.spans.insert(key.clone(), *span);
        }
        Ok(placed)
    }

    pub fn span_of(&self, key: &str) -> Span {
        self.spans.get(key).copied().unwrap_or(self.owner)
    }

    pub fn blame(&self, error: OptionError) -> SqlError {
        SqlError::new(self.span_of(&error.key), error.message)
    }
}
