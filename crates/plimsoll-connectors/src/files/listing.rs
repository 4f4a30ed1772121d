//! The files that a path stands for.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use plimsoll_engine::{Error, IoContext, Result};

use super::unpack::{Bytes, Charset, unpack_file};
use crate::format::{MAX_RECORD_BYTES, Rest};

const FIRST_LOOK_BYTES: usize = 256 << 10;

/// A file, a folder, a glob, a named pipe, or `-` for standard input.
#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    /// Names are given relative to this, so that a job can be moved with its files.
    base: PathBuf,
    /// What has been read from a pipe already.
    pub(super) peeked: Vec<u8>,
    pub(super) opened: Arc<Mutex<Option<Bytes>>>,
    /// The job that reads this pipe is stopping.
    pub(super) closing: Arc<AtomicBool>,
}

/// As on Flink and Hadoop, these are not data.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_')))
}

/// Appends every file under `folder`. Links to folders are not followed, since they may loop.
pub(super) fn walk(folder: &Path, with_hidden: bool, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).doing("list", folder)? {
        let entry = entry.doing("list", folder)?;
        match entry.path() {
            path if is_hidden(&path) && !with_hidden => {}
            path if entry.file_type().is_ok_and(|kind| kind.is_dir()) => walk(&path, with_hidden, files)?,
            path => files.extend(path.is_file().then_some(path)),
        }
    }
    Ok(())
}

/// The one name of the start of a path that exists, and the rest.
fn resolved(path: &Path) -> (PathBuf, PathBuf) {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let known = path
        .ancestors()
        .find_map(|start| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?.to_path_buf())));
    known.unwrap_or((PathBuf::new(), path))
}

/// One level of the path of a file that is yet to be written.
enum Level<'a> {
    Named(Cow<'a, str>),
    /// A partition's folder, of whose name only the start is known.
    Starting(String),
}

impl Level<'_> {
    fn known(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::Starting(start) => start,
        }
    }

    fn is_hidden(&self) -> bool {
        is_hidden(Path::new(self.known()))
    }

    fn may_match(&self, pattern: &str) -> bool {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
        let fits = |pattern: &str| {
            glob::Pattern::new(pattern).is_ok_and(|it| it.matches_with(self.known(), options))
        };
        // Some value fits whatever is left of the pattern.
        let start_fits = || pattern.char_indices().any(|(end, _)| fits(&pattern[..end]));
        fits(pattern) || (matches!(self, Self::Starting(_)) && start_fits())
    }
}

/// Whether a glob, given level by level, may list a file, as `Location::present_files` does.
fn may_list(patterns: &[&str], file: &[Level]) -> bool {
    match (patterns, file) {
        ([], inner) => !inner.iter().any(Level::is_hidden),
        (_, []) => false,
        (["**", later @ ..], [level, inner @ ..]) => {
            may_list(later, file) || (level.may_match("*") && may_list(patterns, inner))
        }
        ([last], [level, ..]) if level.is_hidden() && !is_hidden(Path::new(last)) => false,
        ([pattern, later @ ..], [level, inner @ ..]) => level.may_match(pattern) && may_list(later, inner),
    }
}

impl Location {
    pub fn new(path: PathBuf, base: &Path) -> Self {
        Self { path, base: base.into(), peeked: Vec::new(), opened: Arc::default(), closing: Arc::default() }
    }

    pub(super) fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn is_pipe(&self) -> bool {
        self.is_stdin()
            || self.path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
    }

    fn is_glob(&self) -> bool {
        !self.path.exists() && self.name_of(&self.path).contains(['*', '?', '['])
    }

    pub fn name_of(&self, path: &Path) -> String {
        if self.is_stdin() {
            "stdin".into()
        } else {
            path.strip_prefix(&self.base).unwrap_or(path).display().to_string()
        }
    }

    /// The files that are there now, by name. A glob may match none.
    pub(super) fn present_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        if self.is_glob() {
            let base = glob::Pattern::escape(&self.base.to_string_lossy());
            let pattern = Path::new(&base).join(self.name_of(&self.path));
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
            let matches = glob::glob_with(&pattern.to_string_lossy(), options);
            for found in matches
                .map_err(|cause| Error::Connector(format!("{}: {}", self.path.display(), cause.msg)))?
            {
                match found.map_err(io::Error::from).doing("list", &self.path)? {
                    hidden if is_hidden(&hidden) && !is_hidden(&self.path) => {}
                    folder if folder.is_dir() => walk(&folder, false, &mut files)?,
                    file => files.push(file),
                }
            }
        } else if self.path.metadata().doing("read", &self.path)?.is_dir() {
            walk(&self.path, false, &mut files)?;
        } else {
            files.push(self.path.clone());
        }
        files.sort();
        files.dedup();
        Ok(files)
    }

    /// Shows `look` more and more of the text at `path`, which is this pipe or one of these files, until it
    /// makes something of it or there is no more.
    pub fn look_at_start<T>(
        &mut self,
        path: &Path,
        charset: Charset,
        mut look: impl FnMut(&[u8], Rest) -> Result<Option<T>, String>,
    ) -> Result<Option<T>> {
        let opened = || unpack_file(path, Box::new(fs::File::open(path)?), charset, true);
        let mut file = (!self.is_pipe()).then(opened).transpose().doing("read", path)?;
        let mut start = Vec::new();
        loop {
            let rest = match &mut file {
                Some(file) => {
                    let wanted = FIRST_LOOK_BYTES.max(start.len());
                    let count =
                        file.text.by_ref().take(wanted as u64).read_to_end(&mut start).doing("read", path)?;
                    if count < wanted { Rest::Nothing } else { Rest::AtHand }
                }
                None => self.peek(charset)?,
            };
            let start = if file.is_some() { &start } else { &self.peeked };
            let rest = if start.len() > MAX_RECORD_BYTES { Rest::Nothing } else { rest };
            match look(start, rest)
                .map_err(|why| Error::Connector(format!("{}: {why}", self.name_of(path))))?
            {
                None if rest != Rest::Nothing => {}
                made => return Ok(made),
            }
        }
    }

    /// Whether files that are written in `folder`, under a folder for each of the `partition_columns`, may be
    /// read as part of this, now or in a later run.
    pub(super) fn would_read(&self, folder: &Path, partition_columns: &[&str], file_name: &str) -> bool {
        let ((start, rest), (folder, to_create)) = (resolved(&self.path), resolved(folder));
        // The folders above a glob may have signs such as `[` in their names.
        let escaped = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
        let pattern = if self.is_glob() { escaped(&start).join(rest) } else { escaped(&start.join(rest)) };
        let patterns: Vec<&str> = pattern.iter().filter_map(OsStr::to_str).collect();
        let folders = folder.iter().chain(to_create.iter()).map(|name| Level::Named(name.to_string_lossy()));
        let partitions = partition_columns.iter().map(|column| Level::Starting(format!("{column}=")));
        let file: Vec<_> = folders.chain(partitions).chain([Level::Named(file_name.into())]).collect();
        may_list(&patterns, &file)
    }

    /// The files of an input that is to be read once.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let files = self.present_files()?;
        if files.is_empty() && self.is_glob() {
            return Err(Error::Connector(format!("no file matches {}", self.path.display())));
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_would_read_its_own_folder_whatever_the_folder_above_is_called() {
        let root = tempfile::tempdir().unwrap();
        let base = root.path().join("jobs [2024]");
        fs::create_dir_all(base.join("data")).unwrap();
        let location = Location::new(base.join("data/*.csv"), &base);
        assert!(location.would_read(&base.join("data"), &[], "part.csv"));
        assert!(!location.would_read(&base.join("data/out"), &[], "part.csv"));
    }

    #[test]
    fn a_partition_may_have_any_value() {
        let root = tempfile::tempdir().unwrap();
        let would_read = |path: &str| {
            let location = Location::new(root.path().join(path), root.path());
            location.would_read(&root.path().join("out"), &["day", "k"], "part.csv")
        };
        for path in ["out", "out/*/*/*.csv", "out/**/p*.csv", "out/day=2024-*/k=[ab]/*", "out/day=1"] {
            assert!(would_read(path), "{path}");
        }
        for path in ["out/in*.csv", "out/*/*/*.json", "out/k=*", "out/raw/*", "out/day=1/k=a/in.csv"] {
            assert!(!would_read(path), "{path}");
        }
    }
}
