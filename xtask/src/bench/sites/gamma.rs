//! Fits the performance model to runs at several delays, and checks its predictions of other runs.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Bed;
use crate::bench::figures::print_table;
use crate::process;

const BATCH: &str = "--rows 120 --wait 25ms";
/// Replicas, and the delay between any two sites in ms.
const FITTED: [(u32, u64); 4] = [(1, 0), (6, 0), (3, 50), (6, 200)];
const PREDICTED: [(u32, u64); 7] = [(3, 0), (6, 50), (2, 100), (3, 100), (6, 100), (3, 200), (4, 300)];
/// Of any prediction. One that ignored the delay would be out by half at the longest.
const MAX_ERROR_PERCENT: f64 = 20.0;

/// Adds a run to the file, and returns its seconds.
fn measure(bed: &Bed, file: &str, (replicas, delay_ms): (u32, u64)) -> Result<f64> {
    bed.set_delays([delay_ms / 2; 3]);
    bed.cluster.wait_until_idle()?;
    let (url, run) = (bed.cluster.url(), format!("--replicas {replicas} --delay-ms {delay_ms}"));
    process::output(
        &mut bed.plimsoll(&format!("model measure --flink {url} {BATCH} {run} --output {file}")),
    )?;
    let runs = fs::read_to_string(bed.scratch.join(file))?;
    Ok(runs.trim_end().rsplit(',').next().context("no run was written")?.parse()?)
}

pub fn run(bed: &Bed) -> Result<()> {
    let ask = |arguments: &str| -> Result<Value> {
        Ok(serde_json::from_str(&process::output(&mut bed.plimsoll(&format!("model {arguments} --json")))?)?)
    };
    let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
    for run in FITTED {
        let seconds = format!("{:.3}", measure(bed, "fitted.csv", run)?);
        rows.push([run.0.to_string(), run.1.to_string(), seconds, "fitted".into(), String::new()]);
    }
    for (replicas, delay_ms) in PREDICTED {
        let measured = measure(bed, "others.csv", (replicas, delay_ms))?;
        let prediction = ask(&format!("predict fitted.csv --replicas {replicas} --delay-ms {delay_ms}"))?;
        let predicted = prediction["seconds"].as_f64().context("the model gives no time")?;
        let percent = 100.0 * (predicted / measured - 1.0);
        worst = worst.max(percent.abs());
        rows.push([
            replicas.to_string(),
            delay_ms.to_string(),
            format!("{measured:.3}"),
            format!("{predicted:.3}"),
            format!("{percent:+.1}%"),
        ]);
    }
    let model = ask("fit fitted.csv")?;
    let [alpha, beta, gamma] =
        ["alpha", "beta", "gamma"].map(|term| model[term].as_f64().unwrap_or(f64::NAN));
    println!("\nalpha {alpha:.3}, beta {beta:.3}, gamma {gamma:.5}");
    print_table(["replicas", "delay, ms", "measured, s", "predicted, s", "error"], &rows);
    ensure!(worst <= MAX_ERROR_PERCENT, "a prediction is out by {worst:.1}%, over {MAX_ERROR_PERCENT}%");
    Ok(())
}
