//! A job's SQL, its planning, and errors that show their place in it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Fields;
use plimsoll_connectors::format::Encoder;
use plimsoll_connectors::{SECRET_WORDS, SinkPlan, StdoutSink};
use plimsoll_engine::{Graph, Options};
use plimsoll_sql::flink::{Translation, translate};
use plimsoll_sql::{Environment, Extensions, PlannedJob, SqlError};

use crate::error::{Error, pointing_at};

/// One file of a job, or other text of it.
struct Part {
    /// What errors call it.
    name: String,
    folder: PathBuf,
    bytes: Range<usize>,
}

#[derive(Default)]
pub struct JobText {
    sql: String,
    parts: Vec<Part>,
    pub parameters: BTreeMap<String, String>,
    /// Options for the tables that are read and do not set them.
    pub table_defaults: Vec<(&'static str, String)>,
    /// The parts before this one only define names.
    first_part_to_run: usize,
}

pub fn printed_as_csv(fields: &Fields) -> SinkPlan {
    let encoder = Encoder::for_stdout(fields);
    SinkPlan { sink: Arc::new(StdoutSink { header: encoder.header() }), encoders: vec![encoder] }
}

impl JobText {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut text = Self::default();
        text.add_file(path).map(|()| text)
    }

    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let sql = plimsoll_connectors::files::read_text(path).map_err(Error::in_engine)?;
        self.add(&path.display().to_string(), &sql);
        self.set_folder(path.parent().unwrap_or(Path::new("")).into());
        Ok(())
    }

    /// Its paths are relative to the current folder.
    pub fn add(&mut self, name: &str, sql: &str) {
        // The part before may lack its last `;`.
        self.sql += if self.parts.is_empty() { "" } else { "\n;\n" };
        self.parts.push(Part {
            name: name.into(),
            folder: PathBuf::new(),
            bytes: self.sql.len()..self.sql.len() + sql.len(),
        });
        self.sql += sql;
    }

    /// That of the last part.
    pub fn set_folder(&mut self, folder: PathBuf) {
        if let Some(part) = self.parts.last_mut() {
            part.folder = folder;
        }
    }

    pub fn name(&self) -> &str {
        self.parts.last().map_or("", |part| &part.name)
    }

    /// Adds a statement of a session, in which all before it have been run. It says whether this one has
    /// anything to run, and a faulty one is not kept.
    pub fn add_next(&mut self, name: &str, sql: &str) -> Result<bool, Error> {
        let len = self.sql.len();
        self.first_part_to_run = self.parts.len();
        self.add(name, sql);
        let checked = self.within(&Extensions::default(), &printed_as_csv, plimsoll_sql::check);
        if checked.is_err() {
            self.sql.truncate(len);
            self.parts.pop();
        }
        checked
    }

    fn within<T>(
        &self,
        extensions: &Extensions,
        results: &(dyn Fn(&Fields) -> SinkPlan + Sync),
        act: impl FnOnce(&str, &Environment) -> Result<T, SqlError>,
    ) -> Result<T, Error> {
        let mut line = 1;
        let folders = Vec::from_iter(self.parts.iter().map(|part| {
            let first = line;
            line += 2 + self.sql[part.bytes.clone()].matches('\n').count() as u64;
            (first, part.folder.clone())
        }));
        let environment = Environment {
            first_line_to_run: folders.get(self.first_part_to_run).map_or(1, |(line, _)| *line),
            folders,
            extensions,
            parameters: &self.parameters,
            variable: &|name: &str| std::env::var(name).ok(),
            results,
            table_defaults: &self.table_defaults,
        };
        act(&self.sql, &environment).map_err(|error| self.explain(&error))
    }

    /// Also sets the `options` that the job itself names. `results` takes the rows of a bare `SELECT`.
    pub fn plan(
        &self,
        extensions: &Extensions,
        results: &(dyn Fn(&Fields) -> SinkPlan + Sync),
        options: &mut Options,
    ) -> Result<Graph, Error> {
        let PlannedJob { graph, settings } = self.within(extensions, results, plimsoll_sql::plan)?;
        options.exact |= settings.is_batch();
        options.checkpoint_interval = settings.checkpoint_interval;
        options.dead_letters.max_rejected_share = settings.max_rejected_share;
        options.dead_letters.roll_bytes =
            settings.side_file_bytes.map_or(options.dead_letters.roll_bytes, |bytes| bytes as u64);
        Ok(graph)
    }

    /// The job as steps for Flink.
    pub fn translate(&self, max_drift: Option<Duration>) -> Result<Translation, Error> {
        self.within(&Extensions::default(), &printed_as_csv, |sql, environment| {
            translate(sql, environment, max_drift)
        })
    }

    pub fn explain(&self, error: &SqlError) -> Error {
        let place = error.range(&self.sql);
        let part = self
            .parts
            .iter()
            .rfind(|part| place.as_ref().is_none_or(|place| part.bytes.start <= place.start));
        let (name, bytes) = part.map_or(("", 0..0), |part| (&part.name, part.bytes.clone()));
        let sql = without_secrets(&self.sql[bytes.clone()]);
        // Stars may be shorter than what they hide.
        let within = |byte: usize| {
            let before = self.sql[bytes.start..byte.min(bytes.end)].chars().count();
            sql.char_indices().nth(before).map_or(sql.len(), |(index, _)| index)
        };
        pointing_at(name, &sql, place.map(|place| within(place.start)..within(place.end)), &error.to_string())
    }
}

/// Stars out the string that follows a secret's name, and the login in a URL, keeping every character in its
/// place. It works on the bare text, since the job may not even parse.
pub fn without_secrets(sql: &str) -> String {
    let (mut masked, lower) = (String::new(), sql.to_ascii_lowercase());
    let mut hidden = 0..0;
    for (index, c) in sql.char_indices() {
        if index >= hidden.end && SECRET_WORDS.iter().any(|word| lower[index..].starts_with(word)) {
            hidden = value_after(sql, index).or_else(|| parameter_after(sql, index)).unwrap_or(hidden);
        }
        // A key in PEM is known by its own first line, even under a misspelt name.
        if index >= hidden.end && sql[index..].starts_with("PRIVATE KEY-----") {
            hidden = rest_of_value(sql, index);
        }
        if index >= hidden.end && sql[index..].starts_with("://") {
            let url = sql[index + 3..].split('\'').next().unwrap_or_default();
            hidden = index + 3..index + 3 + url.rfind('@').unwrap_or(0);
        }
        masked.push(if hidden.contains(&index) && c != '\n' { '*' } else { c });
    }
    masked
}

/// The value of the option whose quoted name `index` is in.
fn value_after(sql: &str, index: usize) -> Option<Range<usize>> {
    let after_name = sql[index..]
        .trim_start_matches(|c: char| c.is_alphanumeric() || "._-".contains(c))
        .strip_prefix('\'')?;
    let value = after_name.trim_start_matches(|c: char| c.is_whitespace() || "=:".contains(c));
    let start = sql.len() - value.len() + usize::from(value.starts_with('\''));
    Some(rest_of_value(sql, start))
}

/// What follows the name that `index` is in, if that is a parameter of a URL.
fn parameter_after(sql: &str, index: usize) -> Option<Range<usize>> {
    let value = sql[index..].trim_start_matches(char::is_alphanumeric).strip_prefix('=')?;
    let is_parameter = sql[..index].trim_end_matches(char::is_alphanumeric).ends_with(['?', '&', ';']);
    is_parameter.then(|| rest_of_value(sql, sql.len() - value.len()))
}

fn rest_of_value(sql: &str, start: usize) -> Range<usize> {
    // A quote inside the value may not have been doubled, so only one that ends the option ends the value.
    let ends_option =
        |&(place, _): &(usize, &str)| sql[start + place + 1..].trim_start().starts_with([',', ')']);
    let len = sql[start..]
        .replace("''", "  ")
        .match_indices('\'')
        .find(ends_option)
        .map_or(sql.len() - start, |(place, _)| place);
    start..start + len
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_starred_out_even_where_the_sql_is_broken() {
        let sql = "('url' = 'mqtt://me:pw@host', 'password' = 'it's x', 'topic' = 'a@b')";
        let masked = "('url' = 'mqtt://*****@host', 'password' = '******', 'topic' = 'a@b')";
        assert_eq!(super::without_secrets(sql), masked);
    }

    #[test]
    fn a_private_key_is_starred_out_under_any_name() {
        let sql =
            "('properties.ssl.keystore.key' = 'abc', 'kee' = '-----BEGIN PRIVATE KEY-----\nabc', 'a' = 'b')";
        let masked = super::without_secrets(sql);
        assert!(!masked.contains("abc") && masked.ends_with("'a' = 'b')"), "{masked}");
    }
}
