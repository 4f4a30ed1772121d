//! `plimsoll model`: calibrates and uses the performance model.

mod args;
mod measure;
mod runs;

use std::path::Path;

use plimsoll_connectors::files::read_text;
use plimsoll_engine::Error;
use plimsoll_tuning::performance::{self, Fit, Model, Run, Undetermined};
use serde_json::json;

pub use self::args::ModelCommand;
use self::args::{FitArgs, PredictArgs};
use crate::console;
use crate::failure::Failure;

/// A model that misses a run by more than this share does not describe the runs.
const POOR_FIT: f64 = 0.1;
const MAX_LISTED_RUNS: usize = 50;

pub fn model(command: ModelCommand) -> Result<(), Failure> {
    match command {
        ModelCommand::Measure(args) => measure::measure(&args),
        ModelCommand::Fit(args) => fit(&args),
        ModelCommand::Predict(args) => predict(&args),
    }
}

fn print(text: &str) -> Result<(), Failure> {
    console::print(&format!("{text}\n"))
}

fn in_file(path: &Path, cause: impl std::fmt::Display) -> Failure {
    let name = if path == "-" { "standard input".into() } else { path.to_string_lossy() };
    Error::Connector(format!("{name}: {cause}")).into()
}

fn largest_error(model: &Model, runs: &[Run]) -> f64 {
    runs.iter().map(|run| model.error(run).abs()).fold(0.0, f64::max)
}

/// Tells on standard error what the runs leave open.
fn fit_runs(path: &Path, text: &str) -> Result<(Fit, Vec<Run>), Failure> {
    let runs = runs::parse(text).map_err(|cause| in_file(path, cause))?;
    let fit = performance::fit(&runs).map_err(|cause| in_file(path, cause))?;
    let parameters = [
        (fit.beta_undetermined, "beta", 1, "three", "number of replicas"),
        (fit.gamma_undetermined, "gamma", 0, "two", "delay"),
    ];
    for (undetermined, name, assumed, needed, varied) in parameters {
        let why = match undetermined {
            None => continue,
            Some(Undetermined::TooFewRuns) => format!("it needs {needed} runs or more"),
            Some(Undetermined::NotVaried) => format!("every run has the same {varied}"),
            Some(Undetermined::TooFewConfigurations) => "the runs repeat only two configurations".into(),
        };
        console::say(&format!("note: the runs cannot determine {name}, so it is taken as {assumed}: {why}"));
    }
    let error = largest_error(&fit.model, &runs);
    if error > POOR_FIT {
        tracing::warn!("the model misses a run by {:.0}%, so do not rely on it", 100.0 * error);
    }
    Ok((fit, runs))
}

/// Four significant digits.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.3e}").parse().unwrap_or(figure)
}

fn fit(args: &FitArgs) -> Result<(), Failure> {
    let (fit, runs) = fit_runs(&args.runs, &read_text(&args.runs)?)?;
    let (model @ Model { alpha, beta, gamma }, largest_error) = (fit.model, largest_error(&fit.model, &runs));
    if args.json {
        let undetermined = [fit.beta_undetermined.map(|_| "beta"), fit.gamma_undetermined.map(|_| "gamma")];
        let report = json!({
            "alpha": alpha, "beta": beta, "gamma": gamma, "runs": runs.len(), "largest_error": largest_error,
            "undetermined": undetermined.into_iter().flatten().collect::<Vec<_>>(),
        });
        return print(&format!("{report:#}"));
    }
    let [alpha, beta, gamma] = [alpha, beta, gamma].map(rounded);
    let mut lines = vec![
        format!("seconds = {alpha} / replicas^{beta} + {gamma} * delay_ms\n"),
        format!("{:>8}  {:>8}  {:>9}  {:>9}  {:>6}", "replicas", "delay_ms", "seconds", "predicted", "error"),
    ];
    lines.extend(runs.iter().take(MAX_LISTED_RUNS).map(|run| {
        let predicted = model.seconds(run.replicas, run.delay_ms);
        // Adding 0 turns -0 into 0.
        let error = (1000.0 * model.error(run)).round() / 10.0 + 0.0;
        format!(
            "{:>8}  {:>8}  {:>9.3}  {predicted:>9.3}  {error:>+5.1}%",
            run.replicas, run.delay_ms, run.seconds
        )
    }));
    if runs.len() > MAX_LISTED_RUNS {
        lines.push(format!(
            "and {} more; the largest error is {:.1}%",
            runs.len() - MAX_LISTED_RUNS,
            100.0 * largest_error
        ));
    }
    print(&lines.join("\n"))
}

fn read_model(path: &Path) -> Result<Model, Failure> {
    let text = read_text(path)?;
    if !text.trim_start().starts_with('{') {
        return Ok(fit_runs(path, &text)?.0.model);
    }
    let model: Model = serde_json::from_str(&text).map_err(|cause| in_file(path, cause))?;
    if model.alpha.min(model.beta).min(model.gamma) < 0.0 {
        return Err(in_file(path, "alpha, beta and gamma must be 0 or more"));
    }
    Ok(model)
}

fn predict(args: &PredictArgs) -> Result<(), Failure> {
    let (model, delay_ms) = (read_model(&args.file)?, args.delay_ms);
    let replicas = match (args.replicas, args.seconds.unwrap_or_default()) {
        (Some(replicas), _) => replicas.get(),
        (None, target) => model.fewest_replicas(target, delay_ms).ok_or_else(|| {
            let floor = model.gamma * delay_ms;
            let why = match floor > 0.0 && floor >= target {
                true => format!("a delay of {delay_ms} ms alone costs {} s", rounded(floor)),
                false => format!("with a beta of {}, replicas gain too little", rounded(model.beta)),
            };
            in_file(&args.file, format!("no number of replicas takes {target} s or less: {why}"))
        })?,
    };
    let (seconds, affordable_ms) = (model.seconds(replicas, delay_ms), model.affordable_delay_ms(replicas));
    if args.json {
        let report = json!({ "replicas": replicas, "delay_ms": delay_ms, "seconds": seconds, "affordable_delay_ms": affordable_ms });
        return print(&format!("{report:#}"));
    }
    let subject = if replicas == 1 { "1 replica takes".into() } else { format!("{replicas} replicas take") };
    let mut text = format!("{subject} {} s with a delay of {delay_ms} ms.", rounded(seconds));
    if affordable_ms.is_finite() {
        text +=
            &format!(" One more helps if it raises the delay by less than {} ms.", rounded(affordable_ms));
    }
    print(&text)
}
