//! The test broker, and a fleet that reports to a new topic on it in real time.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::Utc;

use super::job::java;
use crate::fleet::{Fleet, PARTITIONS, Shape};
use crate::services;

const STEP: Duration = Duration::from_millis(10);

pub struct Broker {
    pub address: String,
    pub topic: String,
}

impl Broker {
    pub fn start() -> Result<Self> {
        Ok(Self { address: services::start_kafka()?, topic: format!("cars-{}", Utc::now().timestamp()) })
    }
}

#[derive(Default)]
struct Shared {
    sent: AtomicU64,
    stops: AtomicBool,
}

/// The producer ends when its input does, so it never outlives this program.
pub struct Feed {
    producer: Child,
    shared: Arc<Shared>,
    driver: Option<JoinHandle<Result<()>>>,
}

impl Feed {
    /// Returns once the topic exists.
    pub fn open(broker: &Broker, jar: &Path) -> Result<Self> {
        let mut producer = java(&services::kafka_jars(), jar)?
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "plimsoll.bench.Feed"])
            .args([&broker.address, &broker.topic, &PARTITIONS.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run java")?;
        let mut said = BufReader::new(producer.stdout.take().context("the producer has no output")?);
        ensure!(said.read_line(&mut String::new())? > 0, "cannot create the topic {}", broker.topic);
        Ok(Self { producer, shared: Arc::default(), driver: None })
    }

    pub fn drive(&mut self, shape: Shape) {
        let shared = Arc::clone(&self.shared);
        self.driver =
            self.producer.stdin.take().map(|input| thread::spawn(move || send(shape, input, &shared)));
    }

    pub fn is_driving(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| !driver.is_finished())
    }

    /// Returns the count of reports, once the broker has them all.
    pub fn finish(mut self) -> Result<u64> {
        self.shared.stops.store(true, Relaxed);
        self.driver.take().and_then(|driver| driver.join().ok()).context("the fleet did not drive")??;
        let status = self.producer.wait()?;
        ensure!(status.success(), "the producer failed ({status})");
        Ok(self.shared.sent.load(Relaxed))
    }
}

fn send(shape: Shape, producer: ChildStdin, shared: &Shared) -> Result<()> {
    let (mut lines, started) = (BufWriter::new(producer), Instant::now());
    let mut fleet = Fleet::new(shape, Utc::now().timestamp_millis());
    while !shared.stops.load(Relaxed) {
        sleep(STEP);
        let elapsed_ms = started.elapsed().as_millis() as i64;
        while let Some(report) = fleet.arrival_within(elapsed_ms) {
            write!(lines, "{},{},{},{},", report.partition(), report.car, report.road, report.area())?;
            writeln!(lines, "{},{},{}", report.speed_kmh, report.event_ms, report.arrival_ms)?;
            shared.sent.fetch_add(1, Relaxed);
        }
        lines.flush().context("the producer has ended")?;
    }
    Ok(())
}
