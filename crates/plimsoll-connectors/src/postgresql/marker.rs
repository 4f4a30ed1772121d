//! Commits each spooled batch in one transaction with its marker, a row of the table `plimsoll_commits`.

use plimsoll_engine::Result;

use super::client::Client;
use super::link::Failure;
use super::rejects::{keep, log_kept_rejects};
use super::session::Session;
use crate::delivery::{Batch, Record, Spool, Transactional};

const TABLE: &str = "plimsoll_commits";
const COLUMNS: &str = "sink text PRIMARY KEY, records bigint NOT NULL, committed_at timestamptz NOT NULL";
/// How much of a batch is in memory at once.
const MAX_HELD_BYTES: usize = 8 << 20;
const NO_RIGHT: &str = "42501";

pub(super) struct Marked {
    client: Client,
    marker: Marker,
}

struct Marker {
    id: String,
    spool: Spool,
}

/// It is beside the table that is written.
fn table(session: &Session) -> String {
    format!("{}.{TABLE}", session.statements.schema)
}

/// The right to create it is needed only if it is missing.
fn create_table(session: &Session) -> Result<(), Failure> {
    let (link, table) = (&session.link, table(session));
    if !link.query("SELECT WHERE to_regclass($1) IS NOT NULL", &[&table])?.is_empty() {
        return Ok(());
    }
    // Of two jobs that create it at once, one would fail.
    link.query("SELECT pg_advisory_xact_lock(hashtext($1))::text", &[&table])?;
    link.run(&format!("CREATE TABLE IF NOT EXISTS {table} ({COLUMNS})")).map_err(|failure| {
        if !failure.is_of(NO_RIGHT) {
            return failure;
        }
        Failure::lasting(format!(
            "{}. Writing exactly once needs this table, and the rights to select, insert and update in it: \
             CREATE TABLE {table} ({COLUMNS})",
            failure.reason()
        ))
    })
}

impl Marker {
    /// Locks the marker, and so waits for the outcome of any transaction that an earlier client left.
    fn settle(&self, session: &Session, batch: &Batch) -> Result<u64, Failure> {
        let lock = format!(
            "INSERT INTO {} AS marker VALUES ($1, 0, now())
             ON CONFLICT (sink) DO UPDATE SET records = marker.records RETURNING records::text",
            table(session)
        );
        let marked = session.link.texts(&lock, &[&self.id])?.pop().and_then(|[count]| count.parse().ok());
        let (marked, known) = (marked.unwrap_or(0), batch.first.max(self.spool.noted()));
        if marked < known {
            let (table, id) = (table(session), self.id.replace('\'', "''"));
            return Err(Failure::lasting(format!(
                "{table} counts {marked} rows of this job, and {known} were committed. The server may have been \
                 restored from a backup, or be another one, and the job no longer has those rows. To go on \
                 without them, run: INSERT INTO {table} VALUES ('{id}', {known}, now()) ON CONFLICT (sink) \
                 DO UPDATE SET records = {known};"
            )));
        }
        Ok(marked)
    }

    fn mark(&self, session: &Session, count: u64) -> Result<(), Failure> {
        let update = format!(
            "UPDATE {} SET records = $2::bigint, committed_at = now() WHERE sink = $1",
            table(session)
        );
        session.link.query(&update, &[&self.id, &count.to_string()]).map(drop)
    }

    fn send(&self, session: &Session, batch: &Batch) -> Result<(), Failure> {
        let mut next = self.settle(session, batch)?;
        if next >= batch.end {
            return Ok(());
        }
        let (mut reader, mut rejects) = (self.spool.read(batch, next)?, Vec::new());
        while next < batch.end {
            let (mut bytes, mut spans) = (Vec::new(), Vec::new());
            while next < batch.end && bytes.len() < MAX_HELD_BYTES {
                let Record { key, value } = reader.next_record()?;
                spans.push([key, value].map(|part| {
                    let start = bytes.len();
                    bytes.extend_from_slice(part?);
                    Some(start..bytes.len())
                }));
                next += 1;
            }
            let parts = spans.into_iter().map(|spans| spans.map(|span| span.map(|span| &bytes[span])));
            rejects
                .extend(session.write(&parts.map(|[key, value]| Record { key, value }).collect::<Vec<_>>())?);
        }
        keep(&self.spool, batch, rejects)?;
        self.mark(session, batch.end)
    }
}

impl Marked {
    pub fn open(mut client: Client, id: &str, spool: Spool) -> Result<Self> {
        client.transact(create_table)?;
        Ok(Self { client, marker: Marker { id: id.into(), spool } })
    }
}

impl Transactional for Marked {
    fn committed(&mut self, batch: &Batch) -> Result<u64> {
        let committed = self.client.transact(|session| self.marker.settle(session, batch))?;
        if committed >= batch.end {
            log_kept_rejects(&self.marker.spool, batch, &self.client.refusals)?;
        }
        Ok(committed)
    }

    fn send(&mut self, batch: &Batch) -> Result<()> {
        self.client.transact(|session| self.marker.send(session, batch))?;
        log_kept_rejects(&self.marker.spool, batch, &self.client.refusals)
    }
}
