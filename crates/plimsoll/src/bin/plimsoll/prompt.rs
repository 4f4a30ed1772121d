//! `plimsoll sql`: runs each statement as it is typed, with the names that those before it have defined.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::Args;
use parking_lot::Mutex;
use plimsoll::internal::{JobText, without_secrets};
use plimsoll_engine::{Control, IoContext, Options};
use plimsoll_sql::Extensions;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use signal_hook::consts::{SIGINT, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::args::TuningArgs;
use crate::failure::Failure;
use crate::job_args::Parameters;
use crate::{console, run, summary};

const HISTORY_ENTRIES: usize = 1000;

#[derive(Args)]
pub struct SqlArgs {
    /// Files whose tables, views and functions to start with. Their queries are not run
    #[arg(value_name = "FILE.sql")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    parameters: Parameters,
    #[command(flatten)]
    tuning: TuningArgs,
}

/// The query that Ctrl-C would end.
type Running = Arc<Mutex<Option<Control>>>;

/// While a line is typed, Ctrl-C is a key. So a signal with no query to end is a second one, or is for a script.
fn end_queries_on_signal() -> Result<Running, Failure> {
    let (mut signals, running) =
        (Signals::new([SIGINT, SIGXFSZ]).doing("handle", "signals")?, Running::default());
    let watched = running.clone();
    let watch = move || {
        for _ in signals.forever().filter(|&signal| signal == SIGINT) {
            watched.lock().take().map_or_else(|| std::process::exit(128 + SIGINT), |query| query.stop());
        }
    };
    std::thread::Builder::new().spawn(watch).doing("handle", "signals")?;
    Ok(running)
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("plimsoll");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

fn execute(statement: &str, job: &mut JobText, args: &SqlArgs, running: &Running) -> Result<(), Failure> {
    if !job.add_next("the statement", statement)? {
        return Ok(());
    }
    let (mut options, control, started) = (Options::default(), Control::default(), Instant::now());
    let graph = job.plan(&Extensions::default(), &run::results, &mut options)?;
    args.tuning.apply(&mut options);
    (options.dead_letters.late_file, options.dead_letters.rejects_file) =
        ("sql.late.jsonl".into(), "sql.rejects.jsonl".into());
    *running.lock() = Some(control.clone());
    let outcome = plimsoll_engine::run(graph, &options, &control);
    *running.lock() = None;
    summary::lines(&control.status(), &outcome, started.elapsed()).iter().for_each(|line| console::say(line));
    Ok(outcome.map(drop)?)
}

fn unreadable(cause: ReadlineError) -> Failure {
    Failure::Usage(format!("cannot read the statements: {cause}"))
}

/// Statements from a pipe end at the first that fails.
pub fn prompt(args: &SqlArgs) -> Result<(), Failure> {
    let (mut job, running) = (args.parameters.text_of(&args.files)?, end_queries_on_signal()?);
    job.add_next("", "")?;
    let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(unreadable)?.build();
    let (mut editor, is_typed) =
        (DefaultEditor::with_config(config).map_err(unreadable)?, io::stdin().is_terminal());
    let (history, mut text) = (is_typed.then(history_file).flatten(), String::new());
    // There is none the first time.
    history.iter().for_each(|file| _ = editor.load_history(file));
    loop {
        match editor.readline(if !is_typed {
            ""
        } else if text.is_empty() {
            "plimsoll> "
        } else {
            "        > "
        }) {
            Ok(line)
                if text.is_empty()
                    && ["quit", "exit"]
                        .contains(&line.trim().trim_end_matches(';').to_lowercase().as_str()) =>
            {
                return Ok(());
            }
            Ok(line) => text.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) if is_typed => return Ok(()),
            Err(ReadlineError::Eof) => return execute(&text, &mut job, args, &running),
            Err(cause) => return Err(unreadable(cause)),
        }
        let (statements, unfinished) = plimsoll_sql::split(&text);
        for statement in statements.into_iter().map(|bytes| &text[bytes]) {
            _ = editor.add_history_entry(without_secrets(statement));
            history.iter().for_each(|file| _ = editor.append_history(file));
            match execute(statement, &mut job, args, &running) {
                Err(failure) if is_typed => console::say_error(&failure.message()),
                result => result?,
            }
        }
        text.drain(..unfinished.unwrap_or(text.len()));
    }
}
