//! Writes rows on one connection, and finds those that the server refuses.

use std::collections::HashSet;
use std::sync::Arc;

use plimsoll_engine::Zone;

use super::Target;
use super::link::{Failure, Link};
use super::rejects::Reject;
use super::shape::{Members, respell};
use super::statements::Statements;
use crate::delivery::{Record, Retries};
use crate::text::quoted;

const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// The timeout frees the locks of a client that has vanished. Rows are forgotten here once they are
/// committed, so a commit must be durable.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '1min';
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";
/// The server's class of errors for a value that does not fit its type.
const BAD_VALUE: &str = "22";
/// That, a constraint, a view's check option, a limit such as the size of an index entry, and what a
/// trigger raises.
const BAD_ROW: [&str; 5] = [BAD_VALUE, "23", "44", "54", "P0001"];
const NULL_NOT_ALLOWED: &str = "23502";
const NO_UNIQUE_INDEX: &str = "42P10";

pub(super) struct Session {
    pub link: Link,
    pub statements: Statements,
    target: Arc<Target>,
    is_strict: bool,
    /// The transaction is being done again, to find the rows that spoiled it.
    is_sifting: bool,
}

fn begin(zone: Zone) -> String {
    match zone {
        // As a string, an offset would be counted westwards.
        Zone::Fixed(offset) => format!("{BEGIN}; SET LOCAL TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE"),
        named => format!("{BEGIN}; SET LOCAL TIME ZONE '{named}'"),
    }
}

fn names_in(json: Option<&[u8]>) -> Option<Vec<String>> {
    serde_json::from_slice::<Members>(json?).ok().map(|members| members.into_keys().collect())
}

/// How many of the first rows go in one statement.
fn statement_len(rows: &[&[u8]]) -> usize {
    let mut bytes = 0;
    let last = rows.iter().position(|row| {
        bytes += row.len();
        bytes >= MAX_STATEMENT_BYTES
    });
    last.map_or(rows.len(), |last| last + 1)
}

impl Session {
    /// It writes no rows, to learn at once of a missing right or index.
    pub fn open(target: &Arc<Target>, retries: &Retries, is_strict: bool) -> Result<Self, Failure> {
        let link = Link::connect(&target.server, retries)?;
        let statements = Statements::for_table(&link, target)?;
        link.run(&begin(target.zone))?;
        for statement in statements.delete.iter().chain([&statements.insert]) {
            link.query(statement, &["[]"]).map_err(|failure| {
                if !failure.is_of(NO_UNIQUE_INDEX) {
                    return failure;
                }
                Failure::lasting(format!(
                    "the table needs a primary key or a unique index on ({})",
                    target.key_names().join(", ")
                ))
            })?;
        }
        link.run("ROLLBACK")?;
        Ok(Self { link, statements, target: target.clone(), is_strict, is_sifting: false })
    }

    /// Savepoints cost time, so `work` is first done without them.
    pub fn commit<T>(&mut self, work: &mut impl FnMut(&Self) -> Result<T, Failure>) -> Result<T, Failure> {
        self.link.run(&begin(self.target.zone))?;
        let mut finish =
            |session: &Self| work(session).and_then(|value| session.link.run("COMMIT").map(|()| value));
        self.is_sifting = false;
        match finish(self) {
            Err(failure) if self.is_fault_of_a_row(&failure) => {}
            outcome => return outcome,
        }
        self.link.run("ROLLBACK")?;
        // A constraint that waited for the commit could not say which row broke it.
        self.link.run(&format!("{}; SET CONSTRAINTS ALL IMMEDIATE", begin(self.target.zone)))?;
        self.is_sifting = true;
        finish(self)
    }

    fn is_fault_of_a_row(&self, failure: &Failure) -> bool {
        // A column that the job does not write would refuse every row.
        let lacks_a_column = failure.is_of(NULL_NOT_ALLOWED)
            && failure
                .column()
                .is_some_and(|column| !self.statements.written.iter().any(|name| name == column));
        !lacks_a_column && BAD_ROW.iter().any(|class| failure.is_of(class))
    }

    /// Rows that were spooled before an edit of the job would lose values in silence.
    fn check_columns(&self, records: &[Record]) -> Result<(), Failure> {
        let columns = names_in(records.iter().find_map(|record| record.value)).unwrap_or_default();
        if let Some(gone) = columns.iter().find(|name| self.target.columns.find(name).is_none()) {
            return Err(Failure::lasting(format!(
                "rows of the last checkpoint have a column `{gone}`; put it back until they are sent"
            )));
        }
        let mut key = self.target.key_names();
        key.sort_unstable();
        match names_in(records.first().and_then(|record| record.key)) {
            Some(was) if was != key => Err(Failure::lasting(format!(
                "rows of the last checkpoint have the key ({}); put that PRIMARY KEY back until they are sent",
                was.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// Of the records with one key, only the last is sent.
    pub fn write(&self, records: &[Record]) -> Result<Vec<Reject>, Failure> {
        self.check_columns(records)?;
        let (mut rows, mut keys, mut deleted, mut seen) =
            (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        for record in records.iter().rev().filter(|record| record.key.is_none_or(|key| seen.insert(key))) {
            match record.value {
                Some(row) => {
                    rows.push(row);
                    keys.push(record.key);
                }
                None => deleted.extend(record.key),
            }
        }
        rows.reverse();
        keys.reverse();
        let delete = |keys: &[&[u8]]| match &self.statements.delete {
            Some(delete) => self.send(delete, keys),
            None => Ok(Vec::new()),
        };
        let mut rejects = Vec::new();
        // A key that the server cannot read has no row to delete.
        for (index, failure) in delete(&deleted)?.into_iter().filter(|(_, failure)| !failure.is_of(BAD_VALUE))
        {
            rejects.push(
                self.reject(deleted[index], format!("the key cannot be deleted: {}", failure.reason()))?,
            );
        }
        let mut stale = Vec::new();
        for (index, failure) in self.send(&self.statements.insert, &rows)? {
            rejects.push(self.reject(rows[index], self.blame(rows[index], failure)?)?);
            stale.extend(keys[index]);
        }
        // As when an expression rejects an update, the row that it replaces is no longer in the result.
        delete(&stale)?;
        Ok(rejects)
    }

    fn reject(&self, row: &[u8], why: String) -> Result<Reject, Failure> {
        if self.is_strict {
            return Err(Failure::lasting(format!("{why}, in the row {}", quoted(row))));
        }
        let reason = format!("PostgreSQL table {} refuses it: {why}", self.target.table);
        Ok(Reject { row: String::from_utf8_lossy(row).into(), reason })
    }

    fn run(&self, statement: &str, rows: &[&[u8]]) -> Result<(), Failure> {
        let shapes = &self.statements.respelled;
        let rows = match shapes.is_empty() {
            true => String::from_utf8_lossy(&rows.join(&b',')).into(),
            false => {
                let rows: Result<Vec<_>, _> = rows.iter().map(|row| respell(row, shapes)).collect();
                rows.map_err(Failure::lasting)?.join(",")
            }
        };
        self.link.query(statement, &[&format!("[{rows}]")]).map(drop)
    }

    /// While sifting, a refusal is returned and leaves the transaction as it was.
    fn attempt(&self, statement: &str, rows: &[&[u8]]) -> Result<Option<Failure>, Failure> {
        if !self.is_sifting {
            return self.run(statement, rows).map(|()| None);
        }
        self.link.run("SAVEPOINT attempt")?;
        match self.run(statement, rows) {
            Err(failure) if self.is_fault_of_a_row(&failure) => {
                self.link.run("ROLLBACK TO attempt; RELEASE attempt").map(|()| Some(failure))
            }
            outcome => outcome.and_then(|()| self.link.run("RELEASE attempt")).map(|()| None),
        }
    }

    /// Returns the index of each row that is refused. Statements halve at a refusal, and then double again.
    fn send(&self, statement: &str, rows: &[&[u8]]) -> Result<Vec<(usize, Failure)>, Failure> {
        let (mut refused, mut next, mut most) = (Vec::new(), 0, rows.len());
        while next < rows.len() {
            let len = statement_len(&rows[next..rows.len().min(next + most)]);
            match self.attempt(statement, &rows[next..next + len])? {
                None => (next, most) = (next + len, rows.len().min(2 * most)),
                Some(_) if len > 1 => most = len / 2,
                Some(failure) => {
                    refused.push((next, failure));
                    next += 1;
                }
            }
        }
        Ok(refused)
    }

    /// Names the first value that the server cannot read, since its message names no column.
    fn blame(&self, row: &[u8], failure: Failure) -> Result<String, Failure> {
        let members: Members = serde_json::from_slice(row).unwrap_or_default();
        for (name, value) in members.iter().filter(|_| failure.is_of(BAD_VALUE)) {
            let alone = format!("{{{}:{value}}}", serde_json::json!(name));
            let refusal = self.attempt(&self.statements.read, &[alone.as_bytes()])?;
            if let Some(refusal) = refusal.filter(|refusal| refusal.is_of(BAD_VALUE)) {
                let value = quoted(value.get().trim_matches('"').as_bytes());
                return Ok(format!("column `{name}` cannot take {value}: {}", refusal.reason()));
            }
        }
        Ok(failure.reason())
    }
}
