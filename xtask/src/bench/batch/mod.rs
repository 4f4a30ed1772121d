//! The benchmarks from file to file: a keyed tumbling window and a time-order sort.

mod agreement;
mod flink;
pub mod growth;
pub mod peers;
mod programs;
mod side_files;
pub mod ten_rows;
pub mod watermarks;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::agreement::Expected;
use super::contestant::Contestant;
use super::trace::{Shape, Trace};
use crate::workspace;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Window,
    Sort,
}

impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Window => "window",
            Self::Sort => "sort",
        })
    }
}

/// With a million keys a window is long, so that it holds most of them.
fn window_ms(shape: Shape) -> i64 {
    if shape.keys() > 1000 { 300_000 } else { 10_000 }
}

/// One work on one trace.
struct Heat<'a> {
    work: Work,
    trace: Trace,
    input: PathBuf,
    binary: &'a Path,
    scratch: &'a Path,
}

impl<'a> Heat<'a> {
    /// The trace's file is kept in `traces`.
    fn new(work: Work, trace: Trace, traces: &Path, binary: &'a Path, scratch: &'a Path) -> Result<Self> {
        let input = trace.file_in(traces)?;
        Ok(Self { work, trace, input, binary, scratch })
    }

    fn expected(&self) -> Result<Expected> {
        Expected::of(self.work, self.trace.shape, &self.input)
    }

    /// Checks plimsoll's last answer together with its late rows, and returns their count.
    fn check_ours(&self, ours: &Contestant, expected: &Expected) -> Result<usize> {
        side_files::late_rows(ours.folder(), self.trace.rows)
            .and_then(|late| expected.check(&[ours.answer()], &late).map(|()| late.len()))
            .with_context(|| format!("wrong answer from {}", ours.name))
    }
}

/// An interrupted run leaves gigabytes there, which the next removes.
fn fresh_scratch(cache: &Path) -> Result<PathBuf> {
    workspace::fresh_folder(cache.join("batch"))
}

fn sql_literal(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', "''"))
}
