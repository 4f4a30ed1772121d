//! Rows that the server refuses, and the file that keeps those of the newest checkpoint.
//!
//! They are found after that checkpoint, so a resume cuts them from the job's log, and the marker says that
//! they are done with. The file is written before the commit, and logs them again.

use std::io::{ErrorKind, Write};

use plimsoll_engine::{IoContext, Refusals, Result};
use serde::{Deserialize, Serialize};

use crate::delivery::{Batch, Spool};

#[derive(Serialize, Deserialize)]
pub(super) struct Reject {
    pub row: String,
    pub reason: String,
}

const FILE: &str = "rejects";

#[derive(Serialize, Deserialize)]
struct Kept {
    /// Those of the batch.
    first: u64,
    end: u64,
    rejects: Vec<Reject>,
}

/// Refuses lines of JSON that hold the character NUL. This is known without asking the server, and so
/// while the record behind the row is still at hand.
pub(super) fn refuse_nul(lines: &[u8]) -> Result<(), String> {
    let is_escape = |at: usize| lines[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    match memchr::memmem::find_iter(lines, br"\u0000").any(is_escape) {
        true => Err("a string holds the character NUL, which PostgreSQL cannot store".into()),
        false => Ok(()),
    }
}

pub(super) fn log(rejects: Vec<Reject>, refusals: &Refusals) {
    rejects.into_iter().for_each(|Reject { row, reason }| refusals.add(row.into(), reason));
}

/// Replaces those of an earlier batch, or of an earlier attempt at this one.
pub(super) fn keep(spool: &Spool, batch: &Batch, rejects: Vec<Reject>) -> Result<()> {
    let path = spool.folder.join(FILE);
    if !rejects.is_empty() {
        let bytes = postcard::to_stdvec(&Kept { first: batch.first, end: batch.end, rejects })?;
        plimsoll_disk::replace(&path, |file| file.write_all(&bytes))?;
    } else if path.exists() {
        std::fs::remove_file(&path).doing("remove", &path)?;
        plimsoll_disk::sync_folder(&spool.folder)?;
    }
    Ok(())
}

/// For a batch that the server has committed.
pub(crate) fn log_kept_rejects(spool: &Spool, batch: &Batch, refusals: &Refusals) -> Result<()> {
    let path = spool.folder.join(FILE);
    let kept: Kept = match std::fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        bytes => postcard::from_bytes(&bytes.doing("read", &path)?)?,
    };
    if (kept.first, kept.end) == (batch.first, batch.end) {
        log(kept.rejects, refusals);
    }
    Ok(())
}
