//! Follows a file, a folder or a glob as it grows, across rotation.
//!
//! Each path is a *log*, and one partition. The files that have stood at it are its *generations*. Workers
//! read them; a *scan* finds where they have moved to, and what is new.

mod claims;
mod compressed;
mod generation;
mod identity;
mod log;
mod names;
mod scan;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use plimsoll_engine::Result;
use plimsoll_engine::source::{Nature, OpenSource, Source, SourceContext};

use self::scan::Scanner;
use super::listing::Location;
use crate::format::Reader;
use crate::options::OptionError;
use crate::table::TableSpec;

pub(super) const INTERVAL: &str = "source.monitor-interval";
pub(super) const IGNORE_MISSING: &str = "source.ignore-missing-files";

/// What the partitions and the scans of one table share.
struct Followed {
    location: Location,
    /// What saved paths are relative to.
    base: PathBuf,
    reader: Arc<Reader>,
    interval: Duration,
    ignores_missing: bool,
    started_at: SystemTime,
    wants_scan: AtomicBool,
}

impl Followed {
    fn scan_soon(&self) {
        self.wants_scan.store(true, Ordering::Relaxed);
    }
}

pub(super) struct FollowSource {
    description: String,
    followed: Arc<Followed>,
}

impl FollowSource {
    pub fn new(
        table: &TableSpec,
        written: &str,
        location: Location,
        reader: Reader,
        interval: Duration,
    ) -> Result<Self, OptionError> {
        if interval.is_zero() {
            return Err(OptionError::new(INTERVAL, format!("'{INTERVAL}' must be above zero")));
        }
        if location.is_pipe() {
            let message = format!("{written} is a pipe, which is read as it comes; leave out '{INTERVAL}'");
            return Err(OptionError::new(INTERVAL, message));
        }
        let followed = Followed {
            location,
            base: table.folder.clone(),
            reader: Arc::new(reader),
            interval,
            ignores_missing: table.options.flag(IGNORE_MISSING)?.unwrap_or(false),
            started_at: SystemTime::now(),
            wants_scan: AtomicBool::new(false),
        };
        Ok(Self { description: format!("{written} (followed)"), followed: Arc::new(followed) })
    }
}

impl Source for FollowSource {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn files(&self) -> Vec<PathBuf> {
        self.followed.location.present_files().unwrap_or_default()
    }

    fn rotates(&self) -> bool {
        true
    }

    fn nature(&self) -> Nature {
        Nature::Live
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        // At the first start a missing path is a mistake. Later it may be in the middle of a rotation.
        if context.bookmarks.is_empty() {
            self.followed.location.present_files()?;
        }
        Ok(Box::new(Scanner::new(self.followed.clone(), &context.bookmarks)?))
    }
}
