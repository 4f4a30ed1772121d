//! The response time of a job that reads and writes at the edge, in three placements and in Flink's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Bed, SITES};
use crate::bench::figures::{print_table, quantile};
use crate::{process, services, workspace};

/// From the centre, for each site.
const DELAYS_MS: [u64; 3] = [0, 100, 300];
/// Operators and their sites.
type Pins = &'static [(&'static str, &'static str)];
/// What each case pins, besides the tables.
const CASES: [(&str, Option<Pins>); 4] = [
    ("chosen", Some(&[])),
    ("all in the cloud", Some(&[("sort", "cloud"), ("window", "cloud")])),
    ("split", Some(&[("sort", "metro"), ("window", "cloud")])),
    ("Flink's own", None),
];

fn job(broker: &str, topic: &str) -> String {
    let kafka =
        format!("'connector' = 'kafka', 'properties.bootstrap.servers' = '{broker}', 'format' = 'csv'");
    format!(
        "CREATE TABLE readings (n BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ({kafka}, 'topic' = '{topic}-in');
         CREATE TABLE signs (n BIGINT) WITH ({kafka}, 'topic' = '{topic}-out',
           'sink.delivery-guarantee' = 'at-least-once', 'properties.linger.ms' = '0');
         CREATE VIEW ordered AS SELECT * FROM readings ORDER BY ts;
         INSERT INTO signs SELECT MAX(n)
         FROM TABLE(TUMBLE(TABLE ordered, DESCRIPTOR(ts), INTERVAL '1' SECOND))
         GROUP BY window_start, window_end, MOD(n, 16)"
    )
}

/// The edge has room for the tables alone.
fn sites(pins: &[(&str, &str)]) -> String {
    let mut text =
        String::from("node = [{ name = 'edge', slots = 2 }, { name = 'metro' }, { name = 'cloud' }]\n");
    for (from, to) in [(0, 1), (0, 2), (1, 2)] {
        let (delay_ms, from, to) = (DELAYS_MS[from] + DELAYS_MS[to], SITES[from], SITES[to]);
        text += &format!("[[link]]\nfrom = '{from}'\nto = '{to}'\ndelay_ms = {delay_ms}\n");
    }
    for (operator, site) in [("readings", "edge"), ("signs", "edge")].iter().chain(pins) {
        text += &format!("[[operator]]\nname = '{operator}'\npin = '{site}'\n");
    }
    text
}

/// `Stopwatch.java`. It ends when its input does.
struct Stopwatch {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Stopwatch {
    fn start(broker: &str) -> Result<Self> {
        let mut process = services::kafka_java("error")
            .arg(workspace::root().join("xtask/src/bench/sites/Stopwatch.java"))
            .arg(broker)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run java")?;
        let answers = BufReader::new(process.stdout.take().context("the stopwatch has no output")?);
        Ok(Self { process, answers })
    }

    fn ask(&mut self, order: &str, topic: &str) -> Result<String> {
        writeln!(self.process.stdin.as_ref().context("the stopwatch has no input")?, "{order} {topic}")?;
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, "the stopwatch failed to {order} {topic}");
        Ok(answer)
    }
}

struct Measured {
    placement: String,
    predicted_ms: Option<f64>,
    /// Sorted.
    times_ms: Vec<i64>,
}

fn measure(bed: &Bed, stopwatch: &mut Stopwatch, case: usize) -> Result<Measured> {
    let ((name, pins), topic) = (CASES[case], format!("{}-{case}", bed.broker.topic));
    eprintln!("{name}");
    stopwatch.ask("create", &topic)?;
    fs::write(bed.scratch.join("job.sql"), job(&bed.broker.address, &topic))?;
    let url = bed.cluster.url();
    let run = format!("run job.sql --flink {url} --state {topic} --parallelism 3 --max-drift 0");
    let (mut start, mut placement, mut predicted_ms) = (format!("{run} --detach"), String::new(), None);
    if let Some(pins) = pins {
        let place = |pins: &[(&str, &str)]| -> Result<Value> {
            fs::write(bed.scratch.join("sites.toml"), sites(pins))?;
            let printed = process::output(&mut bed.plimsoll("place sites.toml --job job.sql --json"))?;
            Ok(serde_json::from_str(&printed)?)
        };
        let free = place(&[])?;
        let operators = free["placement"].as_object().context("there is no placement")?;
        let named =
            |kind: &str| operators.keys().find(|name| name.starts_with(kind)).map_or("", String::as_str);
        let pins: Vec<_> = pins.iter().map(|&(kind, site)| (named(kind), site)).collect();
        predicted_ms = place(&pins)?["response_ms"].as_f64();
        start += " --sites sites.toml --summary summary.json";
        process::output(&mut bed.plimsoll(&start))?;
        let summary: Value = serde_json::from_slice(&fs::read(bed.scratch.join("summary.json"))?)?;
        let site = |kind| summary["placement"][named(kind)].as_str().unwrap_or("?");
        placement = format!("{}, {}", site("sort"), site("window"));
    } else {
        process::output(&mut bed.plimsoll(&start))?;
    }
    let times = stopwatch.ask("time", &topic)?;
    let mut times_ms = times.split_whitespace().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
    times_ms.sort_unstable();
    process::output(&mut bed.plimsoll(&format!("{run} --stop")))?;
    bed.cluster.wait_until_idle()?;
    Ok(Measured { placement, predicted_ms, times_ms })
}

pub fn run(bed: &Bed) -> Result<()> {
    bed.set_delays(DELAYS_MS);
    let mut stopwatch = Stopwatch::start(&bed.broker.address)?;
    let all: Vec<_> =
        (0..CASES.len()).map(|case| measure(bed, &mut stopwatch, case)).collect::<Result<_>>()?;
    let row = |((name, _), measured): (&(&str, _), &Measured)| {
        let [least, median, high] =
            [0.0, 0.5, 0.95].map(|share| quantile(&measured.times_ms, share).to_string());
        let predicted = measured.predicted_ms.map(|ms| format!("{ms:.0}")).unwrap_or_default();
        [(*name).into(), measured.placement.clone(), predicted, least, median, high]
    };
    let header = ["placement", "sort, window", "predicted, ms", "least", "median", "95th percentile"];
    print_table(header, &CASES.iter().zip(&all).map(row).collect::<Vec<_>>());

    let median = |case: usize| quantile(&all[case].times_ms, 0.5);
    ensure!(median(0) < median(3), "the chosen placement is no quicker than Flink's own");
    let agree = |(a, b): (usize, usize)| {
        all[a].predicted_ms.partial_cmp(&all[b].predicted_ms) == Some(median(a).cmp(&median(b)))
    };
    ensure!([(0, 1), (0, 2), (1, 2)].into_iter().all(agree), "the measured order is not the predicted one");
    Ok(())
}
