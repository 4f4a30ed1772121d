//! `plimsoll autoscale`.

mod args;

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::SystemTime;

use plimsoll_connectors::text::printable_lines;
use plimsoll_engine::format_time;
use plimsoll_flink::autoscale::{self, Options, Provider, RampStep, Report, Session};
use plimsoll_tuning::elasticity::{Shape, ShapeResult};
use serde_json::{Value, json};

pub use self::args::AutoscaleArgs;
use crate::failure::Failure;
use crate::{session, ui};

pub fn autoscale(args: AutoscaleArgs) -> Result<(), Failure> {
    let (rest, as_json) = (args.connection.connect()?, args.json);
    let provider = args.provider.as_deref().map(Provider::read).transpose()?;
    let mut options = Options {
        interval: args.interval,
        settings: args.settings(provider.as_ref())?,
        provider,
        state: args.state(),
        is_dry_run: args.dry_run,
        tell: Box::new(move |report| tell(report, as_json)),
        show: None,
        translate: Box::new(crate::run_on_flink::translate_again),
    };
    let Some(job) = args.job.as_deref().filter(|_| !args.release) else {
        return Ok(autoscale::release(&rest, options)?);
    };
    let (stop, stopped) = mpsc::channel();
    session::stop_on_signal(move || _ = stop.send(()))?;
    let server = args.ui.serve(|stall_limit| ui::Cluster::new(job, &mut options, stall_limit))?;
    let outcome = Session::open(&rest, job, options, stopped).and_then(|session| steer(session, &args));
    if let Some(server) = server {
        server.end(ui::Ending::of_autoscaler(outcome.as_ref().err().map(ToString::to_string)));
    }
    Ok(outcome?)
}

fn steer(session: Session, args: &AutoscaleArgs) -> Result<(), plimsoll_flink::Error> {
    let as_json = args.json;
    match (&args.benchmark_shapes, &args.ramp) {
        (Some(shapes), _) => show_shapes(&session.benchmark_shapes(shapes)?, as_json),
        (_, Some(rates)) => {
            session.ramp(rates, &args.command)?.iter().for_each(|step| show_step(step, as_json))
        }
        _ => session.control()?,
    }
    Ok(())
}

/// The job is still steered when no one reads.
fn print(as_json: bool, json: Value, text: String) {
    _ = writeln!(io::stdout(), "{}", if as_json { json.to_string() } else { printable_lines(&text) });
}

fn tell(report: &Report, as_json: bool) {
    let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (time, mut json) = (format_time(now_s as i64 * 1000), report.json());
    json["time"] = time.clone().into();
    print(as_json, json, format!("{time} {report}"));
}

fn show_shapes(results: &[ShapeResult], as_json: bool) {
    for &ShapeResult { shape, rows_per_s } in results {
        let is_best = Shape::best(results) == Some(shape);
        let mark = if is_best { " (best)" } else { "" };
        let text =
            format!("{}x{}: {rows_per_s:.0} rows/s{mark}", shape.processes_per_node, shape.slots_per_process);
        print(as_json, json!({ "shape": shape, "rows_per_s": rows_per_s, "best": is_best }), text);
    }
}

fn show_step(step: &RampStep, as_json: bool) {
    let verdict = if step.has_kept_up { "kept up" } else { "fell behind" };
    let RampStep { offered_rows_per_s, slots, processes, .. } = step;
    let text = format!(
        "{offered_rows_per_s} rows/s: {verdict} with {slots} slots in {processes} processes, {:.0}% busy",
        100.0 * step.busy
    );
    print(as_json, json!(step), text);
}
