//! `plimsoll run --flink`.

mod ending;
mod terminal;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use plimsoll::internal::{JobText, printed_as_csv};
use plimsoll_connectors::parse_duration;
use plimsoll_engine::Options;
use plimsoll_flink::submit::{Job, Observer, Origin, Outcome, Printed, Run, Standing, refused_step};
use plimsoll_sql::flink::Translation;

use self::ending::Ending;
use self::terminal::Terminal;
use crate::args::RunArgs;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::place::SitesFile;
use crate::{console, session, summary};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// Printed rows and progress come with checkpoints, so a job that someone watches has more of them.
const WATCHED_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "On Flink", mut_arg("flink", |arg| arg.conflicts_with_all(["exact", "memory", "threads", "layout", "ui"])))]
pub struct FlinkArgs {
    #[command(flatten)]
    pub connection: ConnectionArgs,
    /// Leave the job running once it has started. Without this flag, the same command watches it again
    #[arg(long, requires_all = ["flink", "state"])]
    detach: bool,
    /// Stop the job with a savepoint. Without this flag, the same command resumes it
    #[arg(long, requires_all = ["flink", "state"], conflicts_with = "detach")]
    stop: bool,
    /// The number of parallel tasks [default: the job's 'parallelism.default', or the cluster's]
    #[arg(long, value_name = "N", requires = "flink")]
    parallelism: Option<NonZero<u16>>,
    /// Pin the job to the best of these sites, and move a running job if that pays
    #[arg(long, value_name = "SITES.toml", requires = "flink")]
    sites: Option<PathBuf>,
    /// How far in event time a partition may be read ahead of the others; 0 is no limit
    /// [default: ten windows, and at least 5min]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "flink")]
    max_drift: Option<Duration>,
    /// The jar to submit [default: PLIMSOLL_FLINK_JAR, or the one installed with plimsoll]
    #[arg(long, value_name = "FILE", requires = "flink")]
    flink_jar: Option<PathBuf>,
}

fn job_of(origin: Origin, translation: &Translation, options: Options, has_state: bool) -> Job {
    let is_watched = !has_state || translation.printed.is_some();
    let interval = if is_watched { WATCHED_CHECKPOINT_INTERVAL } else { CHECKPOINT_INTERVAL };
    let (settings, stem) = (&translation.settings, origin.file.file_stem().unwrap_or_default());
    Job {
        name: translation.name.clone().unwrap_or(stem.to_string_lossy().into()),
        steps: translation.steps.clone(),
        signature: translation.signature.clone(),
        secrets: translation.secrets.clone(),
        is_bounded: translation.is_bounded,
        ends_after_rows: translation.ends_after_rows,
        checkpoint_interval: settings.checkpoint_interval.unwrap_or(interval),
        parallelism: origin.parallelism.or(translation.parallelism),
        max_rejected_share: settings.max_rejected_share,
        late_file: options.dead_letters.late_file,
        rejects_file: options.dead_letters.rejects_file,
        side_file_bytes: settings
            .side_file_bytes
            .map_or(options.dead_letters.roll_bytes, |bytes| bytes as u64),
        origin,
    }
}

/// For the autoscaler, which submits a pinned job anew and takes nothing from its ledger.
pub fn translate_again(origin: &Origin) -> plimsoll_flink::Result<Job> {
    let translation = JobText::read(&origin.file).and_then(|text| text.translate(origin.max_drift));
    let translation = translation.map_err(|error| plimsoll_flink::Error::Failed(error.to_string()))?;
    Ok(job_of(origin.clone(), &translation, Options::default(), true))
}

pub fn run(args: &RunArgs) -> Result<(), Failure> {
    if let Some((flag, _)) = args.spelling.table_options().first() {
        return Err(Failure::Usage(format!(
            "--{flag} cannot be used with --flink, where only the standard spellings are read"
        )));
    }
    let file = args.job.only_file()?;
    let (started, rest, text) = (Instant::now(), args.flink.connection.connect()?, JobText::read(file)?);
    let translation = text.translate(args.flink.max_drift)?;
    session::spare_inputs(&args.common, || {
        // Planning fails if the files are on the cluster alone.
        let graph = text.plan(&Default::default(), &printed_as_csv, &mut Options::default());
        let named = [Some(file), args.flink.sites.as_ref()].into_iter().flatten().cloned();
        named.chain(graph.unwrap_or_default().files()).collect()
    })?;
    let sites = args.flink.sites.as_deref().filter(|_| !args.flink.stop).map(SitesFile::read).transpose()?;
    let mut options = Options::default();
    session::apply(&args.common, &file.file_stem().unwrap_or_default().to_string_lossy(), &mut options);
    let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone());
    let origin = Origin {
        file: absolute(file),
        jar: args.flink.flink_jar.as_ref().map(absolute),
        max_drift: args.flink.max_drift,
        parallelism: args.flink.parallelism.map(|tasks| tasks.get().into()),
        strict: args.common.strict,
    };
    let job = job_of(origin, &translation, options, args.state.is_some());
    let mut run = Run::open(rest, job, args.state.as_deref())?;
    let mut terminal = Terminal::new(translation.printed.clone(), args.flink.stop, started)?;
    let ending =
        drive(&mut run, &args.flink, sites.as_ref(), &translation, &mut terminal).map_err(|failure| {
            let refused = if let Failure::Cluster(error) = &failure { refused_step(error) } else { None };
            refused.map_or(failure, |(step, why)| {
                text.explain(&translation.blame(step, format!("Flink refuses this: {why}"))).into()
            })
        });
    if matches!(ending, Ok(Some(Outcome::Finished))) {
        _ = terminal.write(&Printed::default(), true);
    }
    drop(terminal);
    console::clear_progress();

    let elapsed = started.elapsed();
    ending::lines(&run, &ending, elapsed).iter().for_each(|line| console::say(line));
    let written = summary::write(args.common.summary.as_deref(), &ending::json(&run, &ending, elapsed));
    ending.map(drop).and(written.map_err(Into::into))
}

fn drive(
    run: &mut Run,
    args: &FlinkArgs,
    sites: Option<&SitesFile>,
    translation: &Translation,
    terminal: &mut Terminal,
) -> Ending {
    let standing = run.standing(terminal)?;
    let place = |run: &Run| {
        run.check_unchanged()?;
        sites.map(|sites| sites.choose(translation, run, standing == Standing::Submitted)).transpose()
    };
    match standing {
        Standing::Finished => return Ok(None),
        Standing::Idle if args.stop && run.id().is_empty() => {
            let why = "no job has been started with this state folder";
            return Err(plimsoll_flink::Error::Failed(why.into()).into());
        }
        Standing::Idle if args.stop => return Ok(Some(Outcome::Paused)),
        _ if args.stop => {}
        Standing::Idle => {
            let pins = place(run)?;
            terminal.progress("submitting", run.totals());
            run.submit(pins.as_deref())?;
            let verb = if run.resumed_from().is_some() { "Resumed" } else { "Submitted" };
            console::say(&format!("{verb} as job {}", run.id()));
        }
        // Only its ledger is left to be taken in.
        Standing::Submitted if run.totals().has_ended() => run.check_unchanged()?,
        Standing::Submitted => match place(run)?.filter(|pins| pins != run.pins()) {
            Some(pins) => {
                terminal.progress("moving", run.totals());
                run.move_to(&pins)?;
                console::say(&format!("Moved as job {}", run.id()));
            }
            None => console::say(&format!("Watching job {}", run.id())),
        },
    }
    Ok(Some(run.follow(terminal, args.detach)?))
}
