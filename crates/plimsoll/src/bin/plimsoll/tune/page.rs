//! The report as one page that needs no other file.

use std::path::Path;

use plimsoll_engine::IoContext;
use plimsoll_time::NO_WATERMARK;
use serde::Serialize;
use serde_json::json;

use super::findings::Findings;
use super::quantile;
use super::replay::{Candidate, Replay};
use super::wording::{Account, figures, label, percent};
use crate::failure::Failure;

/// The timeline is cut into this many stretches of rows, and shows a few from each.
const STRETCHES: usize = 1500;
const ORDINARY_ROWS_IN_A_STRETCH: usize = 3;
/// Every late row is shown, up to this many.
const MOST_LATE_SHOWN: usize = 3000;
const LATE_RATES: [f64; 4] = [0.05, 0.01, 0.001, 0.0001];
/// Each fixed delay on the curve leaves this much of what the one before left late.
const CURVE_STEP: f64 = 0.6;

pub fn write(path: &Path, replay: &Replay, findings: &Findings) -> Result<(), Failure> {
    let data = json!({
        "input": findings.input,
        "account": Account::new(findings),
        "figures": figures(findings),
        "rows": findings.rows_counted(),
        "late_rate": findings.late_rate,
        "is_over_rate": findings.adaptive.late_share > findings.late_rate,
        "best_delay_ms": replay.best_delay_ms(findings.late_rate),
        "has_arrivals": findings.delay_ms.is_some(),
        "curve": curve(replay, findings),
        "timeline": Timeline::new(replay, findings),
    });
    let page = format!(
        include_str!("../../../../web/tune.html"),
        style = concat!(
            include_str!("../../../../web/vendor/uPlot.min.css"),
            include_str!("../../../../web/page.css"),
            include_str!("../../../../web/tune.css"),
        ),
        library_licence = include_str!("../../../../web/vendor/uPlot.LICENSE"),
        library = include_str!("../../../../web/vendor/uPlot.iife.min.js"),
        charts = include_str!("../../../../web/charts.js"),
        script = include_str!("../../../../web/tune.js"),
        // A name from the input must not be able to close the element that holds it.
        data = data.to_string().replace('<', "\\u003c"),
    );
    Ok(std::fs::write(path, page).doing("write the page to", path)?)
}

/// The policies of the table, and enough others to draw a line.
fn curve(replay: &Replay, findings: &Findings) -> Vec<serde_json::Value> {
    let rows = findings.rows_counted() as f64;
    let shares = std::iter::successors(Some(CURVE_STEP), |share| Some(share * CURVE_STEP));
    let delays_ms = shares
        .take_while(|share| share * rows >= CURVE_STEP / 2.0)
        .map(|share| quantile(&replay.lags_ms, 1.0 - share));
    let fixed = delays_ms.map(|delay_ms| Candidate::Fixed { delay_ms });
    let adaptive = LATE_RATES
        .into_iter()
        .filter(|rate| rate * rows >= 1.0)
        .map(|late_rate| Candidate::Adaptive { late_rate });
    let mut costs = findings.policies.clone();
    for candidate in fixed.chain(adaptive) {
        if costs.iter().all(|cost| cost.candidate != candidate) {
            costs.push(replay.cost(candidate));
        }
    }
    costs.sort_by(|a, b| a.mean_wait_ms.total_cmp(&b.mean_wait_ms).then(b.late.cmp(&a.late)));
    let points = costs.into_iter().map(|cost| {
        let mut point = json!(cost);
        point["label"] = match cost.candidate {
            Candidate::Adaptive { late_rate } => percent(late_rate),
            other => label(other),
        }
        .into();
        point
    });
    points.collect()
}

/// Some of the rows, each with how far it and the watermark trailed the newest row before it.
#[derive(Default, Serialize)]
struct Timeline {
    at_ms: Vec<i64>,
    lag_ms: Vec<i64>,
    /// Null before the first watermark.
    wait_ms: Vec<Option<i64>>,
    is_late: Vec<bool>,
}

impl Timeline {
    fn new(replay: &Replay, findings: &Findings) -> Self {
        let (events_ms, marks_ms) = (&replay.events_ms, replay.watermarks(findings.adaptive.candidate));
        let stretch_rows = events_ms.len().div_ceil(STRETCHES);
        let ordinary_step = stretch_rows.div_ceil(ORDINARY_ROWS_IN_A_STRETCH);
        let late_step = (findings.adaptive.late as usize).div_ceil(MOST_LATE_SHOWN).max(1);
        let (mut timeline, mut newest_ms, mut late) = (Self::default(), events_ms[0], 0_usize);
        for first in (0..events_ms.len()).step_by(stretch_rows) {
            let rows = first..events_ms.len().min(first + stretch_rows);
            // The row that trails the most is what the wait has to answer, so it is never left out.
            let earliest = rows.clone().min_by_key(|&row| events_ms[row]);
            for row in rows {
                let is_late = events_ms[row] < marks_ms[row];
                let is_sampled =
                    if is_late { late.is_multiple_of(late_step) } else { row.is_multiple_of(ordinary_step) };
                late += usize::from(is_late);
                if is_sampled || Some(row) == earliest {
                    timeline
                        .at_ms
                        .push(replay.now_ms[row].max(timeline.at_ms.last().copied().unwrap_or(i64::MIN)));
                    timeline.lag_ms.push((newest_ms - events_ms[row]).max(0));
                    let has_mark = marks_ms[row] != NO_WATERMARK;
                    timeline.wait_ms.push(has_mark.then(|| (newest_ms - marks_ms[row]).max(0)));
                    timeline.is_late.push(is_late);
                }
                newest_ms = newest_ms.max(events_ms[row]);
            }
        }
        timeline
    }
}
