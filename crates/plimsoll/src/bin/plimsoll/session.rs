//! Runs a graph as a command does: with signals, progress and a closing summary.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use plimsoll_engine::{Control, Graph, IoContext, Options};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::args::CommonArgs;
use crate::failure::Failure;
use crate::input::refuse_writing_over;
use crate::{console, summary, ui};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// `name` starts the default names of the late and reject files.
pub fn apply(common: &CommonArgs, name: &str, options: &mut Options) {
    common.tuning.apply(options);
    options.dead_letters.late_file =
        common.late.clone().unwrap_or_else(|| format!("{name}.late.jsonl").into());
    options.dead_letters.rejects_file =
        common.rejects.clone().unwrap_or_else(|| format!("{name}.rejects.jsonl").into());
    options.dead_letters.strict = common.strict;
}

/// Refuses a `--summary` that is one of `inputs`.
pub fn spare_inputs(common: &CommonArgs, inputs: impl FnOnce() -> Vec<PathBuf>) -> Result<(), Failure> {
    let Some(summary) = common.summary.as_deref().filter(|path| path.is_file()) else { return Ok(()) };
    refuse_writing_over(summary, "--summary", inputs().iter().map(AsRef::as_ref))
}

/// The first SIGINT or SIGTERM stops the job in good order, and a second ends the process.
pub fn stop_on_signal(stop: impl Fn() + Send + 'static) -> plimsoll_engine::Result<()> {
    // With SIGXFSZ caught, a write past the limit on file size fails like one to a full disk.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ]).doing("handle", "signals")?;
    let watch = move || {
        for (count, signal) in signals.forever().filter(|&signal| signal != SIGXFSZ).enumerate() {
            if count > 0 {
                std::process::exit(128 + signal);
            }
            stop();
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop).doing("handle", "signals")
}

/// `job_file` is the name of the SQL file. A sort has none.
pub fn run(
    job_file: Option<&str>,
    graph: Graph,
    options: &Options,
    common: &CommonArgs,
    shows_progress: bool,
) -> Result<(), Failure> {
    spare_inputs(common, || graph.files())?;
    // A followed folder holds each of its files open.
    let most_files = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let (control, started) = (Control::default(), Instant::now());
    let signalled = control.clone();
    stop_on_signal(move || signalled.stop())?;
    let (name, could_keep_state) =
        (job_file.unwrap_or("sort"), job_file.is_some() && options.state_folder.is_none());
    let server = common.ui.serve(|limit| ui::Job::new(name, could_keep_state, control.clone(), limit))?;
    let outcome = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        if shows_progress && console::wants_progress() {
            let control = &control;
            scope.spawn(move || {
                while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    console::show_progress(&control.status(), started.elapsed());
                }
            });
        }
        plimsoll_engine::run(graph, options, &control)
    });
    console::clear_progress();

    let (status, elapsed) = (control.status(), started.elapsed());
    let lines = summary::lines(&status, &outcome, elapsed);
    lines.iter().for_each(|line| console::say(line));
    let written = summary::write(common.summary.as_deref(), &summary::json(&status, &outcome, elapsed));
    let outcome = outcome.and_then(|outcome| written.map(|()| outcome));
    if let Some(server) = server {
        server.end(ui::Ending::of_job(&outcome, lines));
    }
    Ok(outcome.map(drop)?)
}
