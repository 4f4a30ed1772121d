//! Generated reports of cars, with keys of 17 characters and ISO times, one each millisecond.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::DateTime;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

pub const COLUMNS: &str = "id BIGINT, car STRING, ts TIMESTAMP(3), v BIGINT, note STRING";
const FIRST_MS: i64 = 1_704_067_200_000;

#[derive(Debug, Clone, Copy)]
pub enum Cars {
    Uniform(u64),
    /// By Zipf's law: the share of a car falls as one over its rank.
    Skewed(u64),
    /// Each row has another, and they are this many ranks and milliseconds apart.
    Each(u64),
}

#[derive(Debug, Clone, Copy)]
pub struct Telemetry {
    pub rows: u64,
    pub cars: Cars,
    pub note_bytes: usize,
    pub is_shuffled: bool,
}

/// Neighbouring ranks get keys that are far apart.
pub fn car_of(rank: u64) -> String {
    format!("WVW{:014X}", rank.wrapping_mul(0x9E37_79B9_7F4A_7C15) & ((1 << 56) - 1))
}

pub fn write_row(out: &mut impl Write, id: u64, rank: u64, value: i64, note_bytes: usize) -> Result<()> {
    let time = DateTime::from_timestamp_millis(FIRST_MS + id as i64).unwrap_or_default().naive_utc();
    let note = format!("{value:08x}").repeat(note_bytes.div_ceil(8));
    Ok(writeln!(out, "{id},{},{},{value},{}", car_of(rank), time.format("%F %T%.3f"), &note[..note_bytes])?)
}

impl Telemetry {
    /// The file is made if it is not in `cache` yet.
    pub fn file_in(self, cache: &Path) -> Result<PathBuf> {
        let Self { rows, cars, note_bytes, is_shuffled } = self;
        let name =
            format!("telemetry-{rows}-{cars:?}-{note_bytes}-{is_shuffled}.csv").replace(['(', ')'], "");
        let (path, draft) = (cache.join(name), cache.join("telemetry.draft"));
        if path.exists() {
            return Ok(path);
        }
        let (mut random, mut out) =
            (Xoshiro256PlusPlus::seed_from_u64(1), BufWriter::new(File::create(&draft)?));
        let mut ids = Vec::from_iter(0..rows);
        if is_shuffled {
            ids.shuffle(&mut random);
        }
        for id in ids {
            let (id, rank) = match cars {
                Cars::Uniform(cars) => (id, random.random_range(1..=cars)),
                Cars::Skewed(cars) => (id, (cars as f64).powf(random.random()) as u64),
                Cars::Each(step) => (id * step, 1 + id * step),
            };
            write_row(&mut out, id, rank, random.random_range(0..1_000_000), note_bytes)?;
        }
        out.into_inner()?.sync_all()?;
        fs::rename(draft, &path)?;
        Ok(path)
    }

    pub fn table(self, name: &str, cache: &Path) -> Result<String> {
        let path = self.file_in(cache)?.display().to_string().replace('\'', "''");
        Ok(format!(
            "CREATE TABLE {name} ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv');"
        ))
    }
}
