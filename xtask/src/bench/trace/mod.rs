//! Generates a steady trace in arrival order: events at random times on random keys, each delayed by a
//! log-normal time around 100 ms. Only the rows in flight are held in memory.

mod reading;
mod shape;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use self::reading::{Event, Fingerprint, for_each_row, parse_key, parse_time};
pub use self::shape::Shape;
use crate::random::{exponential, normal};

const START_MS: u64 = 1_700_000_000_000;
const SPAN_MS: u64 = 600_000;
const MEDIAN_DELAY_MS: f64 = 100.0;
const LOG_DELAY_DEVIATION: f64 = 0.6;
const NS_PER_MS: u64 = 1_000_000;
const SEED: u64 = 1;

#[derive(Clone, Copy)]
pub struct Trace {
    pub shape: Shape,
    pub rows: u64,
    span_ms: u64,
}

/// The fields sort in arrival order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    arrival_ns: u64,
    event_ns: u64,
    key: u64,
}

impl Trace {
    /// In narrow CSV, on 1,000 keys.
    pub fn new(rows: u64) -> Self {
        Self::shaped(Shape::NarrowCsvThousand, rows)
    }

    pub fn shaped(shape: Shape, rows: u64) -> Self {
        Self { shape, rows, span_ms: SPAN_MS }
    }

    /// A longer stream at the same row rate, and so with the same disorder.
    pub fn lengthened(self, factor: u64) -> Self {
        Self { rows: self.rows * factor, span_ms: self.span_ms * factor, ..self }
    }

    /// The trace's file in `folder`, which is written unless it is there already. It is left in the page
    /// cache, so that the first contestant does not pay for reading it.
    pub fn file_in(self, folder: &Path) -> Result<PathBuf> {
        let Self { shape, rows, span_ms } = self;
        let path = folder.join(format!("{shape}-{rows}-rows-{}-s.{}", span_ms / 1000, shape.format()));
        if !path.exists() {
            eprintln!("generating {}", path.display());
            // An interrupted run must not leave half a trace to be taken for a whole one.
            let partial = path.with_extension("partial");
            let save = || {
                let file = File::create(&partial)?;
                self.write(BufWriter::with_capacity(1 << 20, &file))?;
                file.sync_all()?;
                fs::rename(&partial, &path)
            };
            save().with_context(|| format!("cannot write {}", path.display()))?;
        }
        io::copy(&mut File::open(&path)?, &mut io::sink())?;
        Ok(path)
    }

    fn write(self, mut output: impl Write) -> io::Result<()> {
        if !self.shape.is_json() {
            writeln!(output, "{}", self.shape.header())?;
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(SEED);
        let mean_gap_ms = self.span_ms as f64 / self.rows as f64;
        let mut in_flight = BinaryHeap::new();
        let mut event_ms = 0.0;
        for _ in 0..self.rows {
            event_ms += mean_gap_ms * exponential(&mut random);
            let delay_ms = MEDIAN_DELAY_MS * (LOG_DELAY_DEVIATION * normal(&mut random)).exp();
            let [event_ns, arrival_ns] =
                [event_ms, event_ms + delay_ms].map(|ms| (ms * NS_PER_MS as f64) as u64);
            in_flight.push(Reverse(Row {
                arrival_ns,
                event_ns,
                key: random.random_range(0..self.shape.keys()),
            }));
            // No later event can arrive before this one happened.
            while let Some(Reverse(row)) = in_flight.peek().filter(|first| first.0.arrival_ns <= event_ns) {
                row.write(self.shape, &mut output)?;
                in_flight.pop();
            }
        }
        while let Some(Reverse(row)) = in_flight.pop() {
            row.write(self.shape, &mut output)?;
        }
        output.flush()
    }
}

impl Row {
    fn write(&self, shape: Shape, output: &mut impl Write) -> io::Result<()> {
        let [arrival_ms, event_ms] = [self.arrival_ns, self.event_ns].map(|ns| START_MS + ns / NS_PER_MS);
        shape.write_row([arrival_ms, event_ms, self.key], self.event_ns, output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lengthened_trace_keeps_its_order_rate_and_delays() {
        let mut text = Vec::new();
        Trace::new(10_000).lengthened(10).write(&mut text).unwrap();
        let rows: Vec<Vec<u64>> = (str::from_utf8(&text).unwrap().lines().skip(1))
            .map(|line| line.split(',').map(|field| field.parse().unwrap()).collect())
            .collect();
        assert_eq!(rows.len(), 100_000);
        assert!(rows.is_sorted_by_key(|row| row[0]));
        assert!((5_900_000..6_100_000).contains(&(rows[99_999][1] - START_MS)));

        let mut delays_ms: Vec<_> = rows.iter().map(|row| row[0] - row[1]).collect();
        delays_ms.sort_unstable();
        assert!((98..=102).contains(&delays_ms[50_000]));
        assert!((390..=420).contains(&delays_ms[99_000]));
    }

    #[test]
    fn wide_rows_read_back_with_the_times_and_keys_of_narrow_ones() {
        let events = |shape| {
            let mut text = Vec::new();
            Trace::shaped(shape, 100).write(&mut text).unwrap();
            let rows = str::from_utf8(&text).unwrap().lines().skip(usize::from(!Shape::is_json(shape)));
            let events = rows.map(|row| Event::parse(row, shape).unwrap());
            events.map(|event| (event.event_ms, event.key)).collect::<Vec<_>>()
        };
        assert_eq!(events(Shape::WideCsvThousand), events(Shape::NarrowCsvThousand));
        assert_eq!(events(Shape::WideJsonMillion), events(Shape::NarrowCsvMillion));
        assert_eq!(events(Shape::WideJsonMillion).len(), 100);
    }
}
