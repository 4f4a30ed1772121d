//! Keyed operators on string keys, from file to file, beside DuckDB, Polars and chdb.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use anyhow::{Result, ensure};

use super::Setting;
use super::telemetry::{Cars, Telemetry};
use crate::bench::CORES;
use crate::bench::contestant::{Contestant, Stdout};
use crate::bench::figures::{median_seconds, print_table};
use crate::{python, workspace};

const ROWS: u64 = 3_000_000;
const PEERS: [&str; 3] = ["DuckDB", "Polars", "chdb"];
/// The peers' script knows each by its name.
const JOBS: [(&str, &str); 4] = [
    ("GROUP BY", "SELECT car, COUNT(*), SUM(v), MAX(v) FROM t GROUP BY car"),
    (
        "COUNT(DISTINCT)",
        "SELECT COUNT(DISTINCT car) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' MINUTE)) GROUP BY window_start, window_end",
    ),
    (
        "keep-last",
        "SELECT car, id, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY ts DESC) AS n FROM t) WHERE n = 1",
    ),
    ("LAG", "SELECT id, LAG(v, 1, -1) OVER (PARTITION BY car ORDER BY ts) FROM t"),
];

/// The count and a sum over the lines of an answer, whatever their order and quotes.
fn fingerprint(of: &Contestant, header_lines: usize) -> Result<(usize, u64)> {
    let text = fs::read_to_string(of.answer())?.replace('"', "");
    Ok(text.lines().skip(header_lines).fold((0, 0_u64), |(count, sum), line| {
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        (count + 1, sum.wrapping_add(hasher.finish()))
    }))
}

pub fn run(setting: &Setting) -> Result<()> {
    let (python, mut table) = (python::install_from("peers.txt")?, Vec::new());
    for (job, query) in JOBS.into_iter().filter(|(job, _)| job.contains(setting.only)) {
        for cars in [5000, 500_000] {
            let input =
                Telemetry { rows: ROWS, cars: Cars::Uniform(cars), note_bytes: 16, is_shuffled: false };
            let name = format!("{job}, {cars} keys");
            let mut all =
                vec![setting.job(&name, &(input.table("t", setting.cache)? + query), &[], Stdout::Answer)?];
            for peer in PEERS {
                let mut command = Command::new(&python);
                command
                    .arg(workspace::root().join("xtask/time_peer.py"))
                    .args([peer, job, &CORES.to_string()])
                    .arg(input.file_in(setting.cache)?);
                all.push(Contestant::new(
                    &format!("{name}, {peer}"),
                    command,
                    Stdout::Seconds,
                    setting.scratch,
                )?);
            }
            for _ in 0..setting.rounds {
                all.iter_mut()
                    .try_for_each(|contestant| contestant.take_turn_with_memory_at_hand().map(drop))?;
            }
            for peer in &all[1..] {
                ensure!(
                    fingerprint(peer, 0)? == fingerprint(&all[0], 1)?,
                    "{} has another answer",
                    peer.name
                );
            }
            let seconds: [f64; 4] = std::array::from_fn(|index| median_seconds(&all[index].samples));
            let speed = seconds[1..].iter().copied().fold(f64::MAX, f64::min) / seconds[0];
            let [ours, duckdb, polars, chdb] = seconds.map(|seconds| format!("{seconds:.2}"));
            table.push([name, ours, duckdb, polars, chdb, format!("{speed:.2}")]);
        }
    }
    println!("\n{ROWS} rows from CSV to CSV. Medians of {} rounds. The answers agree.", setting.rounds);
    print_table(["seconds", "plimsoll", PEERS[0], PEERS[1], PEERS[2], "times the fastest"], &table);
    Ok(())
}
