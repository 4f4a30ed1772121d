//! The rows that a result ends with, whatever their order, their spelling and the updates on the way.

use std::collections::HashMap;
use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::Xxh3;

use super::RESULTS;

/// Flink may print this query's updates without the rows that they replace.
const UPSERTED: u32 = 9;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Digest {
    pub rows: i64,
    /// Of the rows' hashes, so a row that is taken back leaves no trace.
    sum: u64,
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} rows, digest {:016x}", self.rows, self.sum)
    }
}

impl Digest {
    /// Of what plimsoll printed, as rows or as a change log, and wrote beside the `input`.
    pub fn of_plimsoll(printed: &str, input: &Path) -> Result<Self> {
        let (mut digest, has_changes) = (Self::of_files(input)?, printed.starts_with("op,"));
        for line in printed.lines().skip(1) {
            let (change, fields) = line.split_once(',').filter(|_| has_changes).unwrap_or(("+I", line));
            digest.apply(change, fields.split(','));
        }
        Ok(digest)
    }

    /// The same for Flink, whose lines are like `2> +I[1, a]`.
    pub fn of_flink(query: u32, printed: &str, input: &Path) -> Result<Self> {
        let (mut digest, mut by_first_field) = (Self::of_files(input)?, HashMap::new());
        for line in printed.lines() {
            let row = line.split_once("> ").map_or(line, |(_, row)| row).strip_suffix(']');
            let (change, fields) =
                row.and_then(|row| row.split_once('[')).with_context(|| format!("{line:?} is not a row"))?;
            digest.apply(change, fields.split(", "));
            if query == UPSERTED {
                let key = fields.split(", ").next();
                if change.starts_with('-') {
                    by_first_field.remove(&key);
                } else if let Some(replaced) = by_first_field.insert(key, fields) {
                    digest.apply("-U", replaced.split(", "));
                }
            }
        }
        Ok(digest)
    }

    fn of_files(input: &Path) -> Result<Self> {
        let (mut digest, results) = (Self::default(), input.join(RESULTS));
        if results.exists() {
            digest.add_folder(&results, "")?;
        }
        Ok(digest)
    }

    /// The names of the folders above a file count as a field of each of its rows.
    fn add_folder(&mut self, folder: &Path, partition: &str) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_dir() {
                self.add_folder(&path, &format!("{partition}/{name}"))?;
            } else if name.starts_with("part-") {
                for line in fs::read_to_string(&path)?.lines() {
                    self.apply("+I", line.split(',').chain([partition]));
                }
            }
        }
        Ok(())
    }

    fn apply<'a>(&mut self, change: &str, fields: impl Iterator<Item = &'a str>) {
        let mut hasher = Xxh3::new();
        for field in fields {
            match field.trim_matches('"').as_bytes() {
                b"null" => {}
                // A time may leave out the zeros at its end.
                time @ [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', ..] if time.len() <= 23 => {
                    let mut whole = *b"0000-00-00 00:00:00.000";
                    whole[..time.len()].copy_from_slice(time);
                    whole[10] = b' ';
                    hasher.update(&whole);
                }
                other => hasher.update(other),
            }
            hasher.update(b",");
        }
        let sign = if change.starts_with('-') { -1 } else { 1 };
        self.rows += sign;
        self.sum = self.sum.wrapping_add(hasher.digest().wrapping_mul(sign.cast_unsigned()));
    }
}
