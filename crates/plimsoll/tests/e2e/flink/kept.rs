//! The job in `tests/checkpoints/flink`, whose state folders were left by earlier versions.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;

use super::run::{sorted, take_turn};
use super::url;
use crate::harness::{Sandbox, repository, wait_until};
use crate::kafka::topic::{Topic, address};
use crate::services::{KAFKA, unique};

/// A savepoint names these. They are replaced in its bytes, by names of the same length.
const RECORDED_FOLDER: &str = "/tmp/plimsoll-kept-000000";
const RECORDED_TOPIC: &str = "events-00000000";
/// Its row closes every window, and its own results never leave.
const LAST_KEY: &str = "9";

fn copy(from: &Path, sandbox: &Sandbox, to: &Path, names: &[(&str, &str)]) {
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        let to = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy(&path, sandbox, &to, names);
            continue;
        }
        let mut bytes = fs::read(&path).unwrap();
        for (old, new) in names.iter().map(|(old, new)| (old.as_bytes(), new.as_bytes())) {
            for at in 0..bytes.len() {
                if bytes[at..].starts_with(old) {
                    bytes[at..at + old.len()].copy_from_slice(new);
                }
            }
        }
        sandbox.write(to.to_str().unwrap(), bytes);
    }
}

/// The job was stopped after the first `bad` of each partition, and partway through long.csv.
fn load(events: &Topic) {
    for partition in 0..2 {
        let rows = |all: std::ops::Range<i32>| -> String {
            all.filter(|n| n % 2 == partition).map(|n| format!("{},{n},{}\n", n % 3, n + 40)).collect()
        };
        let last = format!("{LAST_KEY},0,{}\n", 1000 + partition);
        events.load(partition, &(rows(0..31) + "bad\n" + &rows(31..70) + &last));
    }
}

fn settled(rows: &str) -> Vec<&str> {
    sorted(rows).into_iter().filter(|row| !row.starts_with(LAST_KEY)).collect()
}

#[test]
fn every_kind_of_operator_resumes_from_a_savepoint_of_format_1() {
    let kept = repository().join("crates/plimsoll/tests/checkpoints/flink");
    let (_broker, events) = (KAFKA.share(), Topic::create(unique("events"), 2, &[]));
    load(&events);
    let long: String = (0..150_000).map(|n| format!("{},{}\n", n % 3, n / 1000)).collect();
    let start = |sandbox: &Sandbox, sums: &Topic, bound: &str, flags: &str| {
        for name in ["job.sql", "rates.csv"] {
            sandbox.write(name, fs::read(kept.join(name)).unwrap());
        }
        let mut command = sandbox.write("long.csv", &long).command(&format!("run job.sql {flags}"));
        command
            .env("KAFKA", address())
            .env("EVENTS", &events.name)
            .env("SUMS", &sums.name)
            .env("BOUND", bound);
        sandbox.spawn(&mut command)
    };
    let (here, sums_here) = (Sandbox::new(), Topic::new(1));
    let expected = start(&here, &sums_here, "latest-offset", "").finish().ok();
    let (facts, sums) = (here.published("facts"), sums_here.read().join("\n"));

    let (there, sums_there) = (Sandbox::new(), Topic::new(1));
    let link = tempfile::Builder::new()
        .prefix("plimsoll-kept-")
        .make_in("/tmp", |link| symlink(there.path(""), link));
    let link = link.unwrap();
    let names = [(RECORDED_FOLDER, link.path().to_str().unwrap()), (RECORDED_TOPIC, &events.name)];
    copy(&kept.join("format-1"), &there, Path::new(""), &names);
    sums_there.load(0, &there.read("sums.csv"));
    let _turn = take_turn();
    let mut running = start(&there, &sums_there, "unbounded", &format!("--flink {} --state state", url()));
    running.wait_until_it_says("Resumed as job");
    wait_until("the rows have come", || settled(&there.published("facts")).len() >= settled(&facts).len());
    running.signal(Signal::INT);
    let resumed = running.wait().ok();

    assert_eq!(settled(&there.published("facts")), settled(&facts));
    assert_eq!(settled(&sums_there.read().join("\n")), settled(&sums));
    let printed = there.read("printed.csv");
    assert_eq!(printed.lines().skip(1).chain(resumed.rows()).collect::<Vec<_>>(), expected.rows());
    assert_eq!(
        [0, 2, 3].map(|count| resumed.counts()[count]),
        [0, 2, 3].map(|count| expected.counts()[count])
    );
}
