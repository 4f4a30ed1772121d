//! The jobs in `tests/checkpoints`, each stopped where its pipe fell silent.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Sandbox, repository};

/// Its folders, and its files.
fn entries(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).partition(|path| path.is_dir())
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn copy_files(from: &Path, sandbox: &Sandbox, to: &str) {
    for file in entries(from).1 {
        sandbox.write(&format!("{to}/{}", name_of(&file)), fs::read(&file).unwrap());
    }
}

fn assert_resumes(job: &str) {
    let kept = repository().join("crates/plimsoll/tests/checkpoints").join(job);
    let (formats, rest) = (entries(&kept).0, fs::read(kept.join("rest.csv")).unwrap_or_default());
    let run = |sandbox: &Sandbox, args: &str, input: &[u8]| {
        copy_files(&kept, sandbox, ".");
        let mut running = sandbox.start(args);
        running.send(input);
        running.finish().ok()
    };
    let (unbroken, all) =
        (Sandbox::new(), [fs::read(kept.join("piped.csv")).unwrap(), rest.clone()].concat());
    let expected = run(&unbroken, "run job.sql", &all);
    assert!(!formats.is_empty());
    for format in formats {
        let (sandbox, folders) = (Sandbox::new(), entries(&format).0);
        folders.iter().for_each(|folder| copy_files(folder, &sandbox, name_of(folder)));
        let resumed = run(&sandbox, "run job.sql --state state --threads 5", &rest);
        assert_eq!((resumed.counts(), &resumed.summary["outcome"]), (expected.counts(), &"finished".into()));
        assert!(expected.rows().ends_with(&resumed.rows()), "{format:?}");
        for sink in folders.iter().map(|folder| name_of(folder)).filter(|&name| name != "state") {
            assert_eq!(sandbox.published(sink), unbroken.published(sink), "{format:?}: {sink}");
        }
    }
}

#[test]
fn a_sort_and_a_window_resume_from_every_format() {
    assert_resumes("windows");
}

#[test]
fn joins_groups_sessions_rankings_frames_and_patterns_resume_from_every_format() {
    assert_resumes("keyed");
}

#[test]
fn every_kind_of_aggregate_resumes_in_every_operator_from_every_format() {
    assert_resumes("aggregates");
}
