//! Each placement method's gap and time. The optimum is HiGHS's, a solver that plimsoll does not use.

mod instance;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::instance::{Matrix, Shape};
use super::figures::print_table;
use crate::{process, python, workspace};

const SHAPES: [Shape; 3] = [Shape::Chain, Shape::Diamond, Shape::Replicated];
const WEIGHTS: [[f64; 3]; 3] = [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0], [1.0 / 3.0; 3]];
/// HiGHS has proven the optimum once its bound is this close.
const PROVEN_WITHIN: f64 = 2e-5;

#[derive(clap::Args)]
pub struct Options {
    /// Matrices of round trips
    #[arg(required = true, value_name = "FILE.csv")]
    latency: Vec<PathBuf>,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(5..))]
    operators: u16,
    #[arg(long, default_value_t = 100)]
    nodes: usize,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "greedy,local,tabu,hierarchical,pruned,relaxed,exact,auto"
    )]
    methods: Vec<String>,
    #[arg(long, default_value = "2s")]
    time_limit: String,
    /// The time that HiGHS has for each problem. With 0, gaps are from the best of the methods
    #[arg(long, default_value_t = 30)]
    solver_seconds: u32,
}

struct Attempt {
    objective: f64,
    seconds: f64,
    is_proven: bool,
}

struct Solved {
    shape: usize,
    /// One for each method.
    attempts: Vec<Attempt>,
    best_known: f64,
    bound: f64,
}

pub fn run(options: &Options, binary: &Path, folder: &Path) -> Result<()> {
    let (python, mut solved) = (python::install()?, Vec::new());
    for matrix in options.latency.iter().map(|path| Matrix::read(path)).collect::<Result<Vec<_>>>()? {
        for (shape, weights) in (0..SHAPES.len()).flat_map(|shape| WEIGHTS.map(|weights| (shape, weights))) {
            let seed = solved.len() as u64;
            let mut problem = instance::generate(
                &matrix,
                SHAPES[shape],
                options.operators.into(),
                options.nodes,
                weights,
                seed,
            );
            let path = folder.join(format!("place-{}-{}-{seed}.toml", options.operators, options.nodes));
            fs::write(&path, instance::as_toml(&problem, &matrix))?;
            let attempts = options.methods.iter().map(|method| {
                let mut place = Command::new(binary);
                place.arg("place").arg(&path).arg("--latency").arg(&matrix.path);
                let started = Instant::now();
                let printed = process::output(place.args([
                    "--json",
                    "--method",
                    method,
                    "--time-limit",
                    &options.time_limit,
                ]))?;
                let (seconds, answer) =
                    (started.elapsed().as_secs_f64(), serde_json::from_str::<Value>(&printed)?);
                problem["ranges"] = answer["ranges"].clone();
                let objective = answer["objective"].as_f64().context("the placement has no objective")?;
                Ok(Attempt { objective, seconds, is_proven: answer["proven_best"] == true })
            });
            let attempts = attempts.collect::<Result<Vec<_>>>()?;
            let (found, bound) = ask_solver(&python, &problem, &path, options.solver_seconds)?;
            let best_known = attempts.iter().map(|attempt| attempt.objective).fold(found, f64::min);
            eprintln!(
                "{:?} {weights:.2?}: the best is {best_known:.5}; HiGHS found {found:.5} and proved {bound:.5}",
                SHAPES[shape]
            );
            ensure!(
                best_known >= bound - PROVEN_WITHIN,
                "a method beat the solver's bound on {}",
                path.display()
            );
            let is_honest =
                |attempt: &Attempt| !attempt.is_proven || attempt.objective <= best_known + PROVEN_WITHIN;
            ensure!(
                attempts.iter().all(is_honest),
                "an answer that was called best is not, on {}",
                path.display()
            );
            solved.push(Solved { shape, attempts, best_known, bound });
        }
    }
    report(options, &solved);
    Ok(())
}

/// The best objective that it found, and its lower bound. Answers are kept, since they take long.
fn ask_solver(python: &Path, problem: &Value, path: &Path, seconds: u32) -> Result<(f64, f64)> {
    if seconds == 0 {
        return Ok((1.0, 0.0));
    }
    let (question, kept) =
        (path.with_extension(format!("{seconds}.json")), path.with_extension(format!("{seconds}.answer")));
    if !kept.exists() || fs::read_to_string(&question).ok() != Some(problem.to_string()) {
        _ = fs::remove_file(&kept);
        fs::write(&question, problem.to_string())?;
        let script = workspace::root().join("xtask/place_with_highs.py");
        fs::write(
            &kept,
            process::output(Command::new(python).arg(script).arg(&question).arg(seconds.to_string()))?,
        )?;
    }
    let answer: Value = serde_json::from_slice(&fs::read(&kept)?)?;
    Ok((answer["found"].as_f64().unwrap_or(1.0), answer["bound"].as_f64().unwrap_or(0.0)))
}

fn report(options: &Options, solved: &[Solved]) {
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let rows = options.methods.iter().enumerate().map(|(method, name)| {
        let gap = |shape: Option<usize>, from: fn(&Solved) -> f64| {
            let chosen = solved.iter().filter(|one| shape.is_none_or(|shape| one.shape == shape));
            let gaps =
                chosen.map(|one| (one.attempts[method].objective - from(one)).max(0.0) / (1.0 - from(one)));
            format!("{:.2}%", 100.0 * mean(gaps.collect()))
        };
        let [chain, diamond, replicated, all] =
            [Some(0), Some(1), Some(2), None].map(|shape| gap(shape, |one| one.best_known));
        let at_most = if options.solver_seconds > 0 { gap(None, |one| one.bound) } else { String::new() };
        let attempts = solved.iter().map(|one| &one.attempts[method]);
        let seconds: Vec<f64> = attempts.clone().map(|attempt| attempt.seconds).collect();
        let (longest, proven) = (
            seconds.iter().copied().fold(0.0, f64::max),
            attempts.filter(|attempt| attempt.is_proven).count(),
        );
        [
            format!("`{name}`"),
            chain,
            diamond,
            replicated,
            all,
            at_most,
            proven.to_string(),
            format!("{:.2}", mean(seconds)),
            format!("{longest:.2}"),
        ]
    });
    let header = [
        "method",
        "gap: chain",
        "diamond",
        "replicated",
        "all",
        "all, at most",
        "proven",
        "mean s",
        "longest s",
    ];
    print_table(header, &rows.collect::<Vec<_>>());
    let proven = solved.iter().filter(|one| one.best_known - one.bound <= PROVEN_WITHIN).count();
    println!("\nHiGHS proved the optimum of {proven} of the {} problems.", solved.len());
}
