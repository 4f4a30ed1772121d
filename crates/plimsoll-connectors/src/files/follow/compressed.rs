//! Rotated files that were compressed with rows in them that had not been read.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::names::{origins, possible_origins};
use crate::files::unpack::{Charset, unpack};

const ENDINGS: [&str; 5] = ["gz", "zst", "xz", "bz2", "zip"];

fn unpacked_len(path: &Path) -> io::Result<u64> {
    io::copy(&mut unpack(Box::new(File::open(path)?), Charset::default(), false)?.text, &mut io::sink())
}

/// One of `log`'s that was written after `seen_until`, and is not just a file of one of the `known_lens`.
pub(super) fn unread(log: &Path, seen_until: SystemTime, known_lens: &[u64]) -> Option<PathBuf> {
    let folder = log.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut paths = fs::read_dir(folder).ok()?.flatten().map(|entry| log.with_file_name(entry.file_name()));
    paths.find(|path| {
        let plain = path.with_extension("");
        path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known))
            && origins(&plain).chain(possible_origins(&plain)).any(|origin| origin == log)
            && !plain.exists()
            && path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|at| at > seen_until)
            && !unpacked_len(path).is_ok_and(|len| len == 0 || known_lens.contains(&len))
    })
}
