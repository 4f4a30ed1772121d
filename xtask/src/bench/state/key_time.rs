//! A window on a million keys, with each key's own time and without, and what an idle key costs.

use std::fs;

use anyhow::{Result, ensure};

use super::Setting;
use super::telemetry::{Cars, Telemetry};
use crate::bench::contestant::{Contestant, Stdout, take_turns};
use crate::bench::figures::{median_ratio, median_seconds, print_table};
use crate::bench::outputs::summary_count;

const KEYS: u64 = 1_000_000;
const LEAST_SPEED: f64 = 0.8;
const MOST_IDLE_BYTES: u64 = 100;

fn window(setting: &Setting, input: Telemetry, size: &str, is_keyed: bool) -> Result<Contestant> {
    let (name, option) = if is_keyed { ("keyed", "'scan.watermark.key' = 'car',") } else { ("unkeyed", "") };
    let table =
        input.table("t", setting.cache)?.replace("ts - INTERVAL '1' SECOND", "ADAPTIVE_WATERMARK(ts)");
    let query = format!(
        "SELECT car, window_end, COUNT(*), MAX(v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL {size}))
         GROUP BY window_start, window_end, car"
    );
    setting.job(name, &(table.replace("WITH (", &format!("WITH ({option}")) + &query), &[], Stdout::Answer)
}

fn sorted_answer(of: &Contestant) -> Result<Vec<String>> {
    let mut lines = Vec::from_iter(fs::read_to_string(of.answer())?.lines().map(String::from));
    lines.sort_unstable();
    Ok(lines)
}

pub fn run(setting: &Setting) -> Result<()> {
    let input = |rows, cars| Telemetry { rows, cars, note_bytes: 0, is_shuffled: false };
    let busy = input(10 * KEYS, Cars::Uniform(KEYS));
    let (mut unkeyed, mut keyed) =
        (window(setting, busy, "'1' HOUR", false)?, window(setting, busy, "'1' HOUR", true)?);
    take_turns(&mut [&mut unkeyed, &mut keyed], setting.rounds)?;
    ensure!(sorted_answer(&unkeyed)? == sorted_answer(&keyed)?, "the answers differ");
    let speed = median_ratio(&unkeyed.samples, &keyed.samples);

    // Each key has one row, and is then idle to the end.
    let mut idle = window(setting, input(KEYS, Cars::Each(1)), "'1' SECOND", true)?;
    take_turns(&mut [&mut idle], 1)?;
    let idle_bytes = summary_count(idle.folder(), "/state_bytes")? / KEYS;

    println!("\n{} rows of {KEYS} keys. Medians of {} rounds. The answers agree.", busy.rows, setting.rounds);
    let [unkeyed, keyed] = [&unkeyed, &keyed].map(|run| format!("{:.2}", median_seconds(&run.samples)));
    print_table(
        ["unkeyed, s", "keyed, s", "speed", "bytes for an idle key"],
        &[[unkeyed, keyed, format!("{speed:.2}"), idle_bytes.to_string()]],
    );
    ensure!(
        speed >= LEAST_SPEED && idle_bytes < MOST_IDLE_BYTES,
        "the targets are {LEAST_SPEED} and {MOST_IDLE_BYTES}"
    );
    Ok(())
}
