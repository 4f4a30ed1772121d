//! A job that runs in this process, as the page sees it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use plimsoll_engine::{Control, Inflow, RegionStatus, Status, TuningStatus};

use super::lag::Lag;
use super::snapshot::{
    Checkpoints, Counts, Decision, LastCheckpoint, Region, Snapshot, known, ms_since_1970, now_ms,
};
use super::vitals::Vitals;
use super::{Subject, watermark};

/// Rates are taken over this many looks, since rows come and go in bursts.
const RATE_LOOKS: usize = 3;

pub struct Job {
    name: String,
    could_keep_state: bool,
    control: Control,
    /// Oldest first, and all of the present pass over the input.
    looks: VecDeque<(Instant, Status)>,
    vitals: Vitals,
}

impl Subject for Job {
    fn look(&mut self, elapsed: Duration) -> (Snapshot, Vec<Decision>) {
        let (now, status, inflows) = (Instant::now(), self.control.status(), self.control.inflows());
        self.looks.retain(|(_, before)| before.tuning.started_at == status.tuning.started_at);
        let inflows: Vec<&[Inflow]> =
            (0..status.tables.len()).map(|table| inflows.get(table).map_or(&[][..], Vec::as_slice)).collect();
        let has_started = status.tuning.started_at.is_some();
        let earliest = self.looks.front().filter(|_| has_started);
        let rate = |count: fn(&Status) -> u64| {
            let (time, before) = match earliest {
                Some((then, before)) => (now - *then, count(before)),
                // The counts of a resumed job do not start at zero.
                None if status.resumed_from.is_some() => return None,
                None => (status.tuning.started_at?.elapsed().ok()?, 0),
            };
            known(count(&status).saturating_sub(before) as f64 / time.as_secs_f64())
        };
        let state = match has_started {
            _ if self.control.is_leaving() => "stopping",
            _ if status.is_surveying => "looking ahead",
            true => "running",
            false => "starting",
        };
        let stalls =
            self.looks.back().map(|(_, before)| self.vitals.stalls(before, &status, &inflows, elapsed));
        let tables = status.tables.iter().zip(&inflows);
        let snapshot = Snapshot {
            name: self.name.clone(),
            state: state.into(),
            resumed_from: status.resumed_from,
            could_keep_state: self.could_keep_state,
            troubles: status.troubles.iter().map(|(subject, why)| format!("{subject}: {why}")).collect(),
            rows_in_per_second: rate(|status| status.rows_in),
            rows_out_per_second: rate(|status| status.rows_out),
            counts: Some(counts(&status)),
            cluster: None,
            regions: regions(&status, earliest.map(|(_, before)| &before.tuning)),
            tables: tables.filter_map(|(table, inflows)| watermark::describe(table, inflows)).collect(),
            lags: status.tables.iter().filter_map(Lag::of).collect(),
            checkpoints: checkpoints(&status),
            stalls: stalls.unwrap_or_default(),
        };
        let decisions = decisions(&status, self.looks.back().map(|(_, before)| &before.tuning));
        self.looks.drain(..self.looks.len().saturating_sub(RATE_LOOKS - 1));
        self.looks.push_back((now, status));
        (snapshot, decisions)
    }
}

impl Job {
    pub fn new(name: &str, could_keep_state: bool, control: Control, stall_limit: Duration) -> Self {
        Self {
            name: name.into(),
            could_keep_state,
            control,
            looks: VecDeque::new(),
            vitals: Vitals::new(stall_limit),
        }
    }
}

fn counts(status: &Status) -> Counts {
    let &Status {
        rows_in, rows_out, late, rejected, bytes_in, total_bytes, state_bytes, spilled_bytes, ..
    } = status;
    let bytes_left = total_bytes.map(|total| total.saturating_sub(bytes_in));
    Counts { rows_in, rows_out, late, rejected, bytes_in, bytes_left, state_bytes, spilled_bytes }
}

fn checkpoints(status: &Status) -> Option<Checkpoints> {
    let last = status.last_checkpoint_at.map(|at| LastCheckpoint {
        at_ms: ms_since_1970(at),
        took_ms: status.last_checkpoint_took.as_millis() as u64,
        bytes: status.last_checkpoint_bytes,
    });
    let interval_ms = Some(status.checkpoint_interval?.as_millis() as u64);
    Some(Checkpoints { count: status.checkpoints, interval_ms, last })
}

fn regions(status: &Status, before: Option<&TuningStatus>) -> Vec<Region> {
    let tuning = &status.tuning;
    let region = |(index, RegionStatus { kind, inputs, operators }): (usize, &RegionStatus)| {
        let laid_out = tuning.layout.0.get(index)?;
        let per_second = |total: &dyn Fn(&RegionStatus) -> f64| {
            let (before, now) = (before?, &tuning.regions[index]);
            let rise = total(now) - total(before.regions.get(index)?);
            known(rise / (tuning.measured_at_seconds - before.measured_at_seconds))
        };
        let busy = laid_out.spans().filter_map(|span| {
            per_second(&|region| region.operators[span.clone()].iter().map(|done| done.busy_seconds).sum())
        });
        let names = laid_out.spans().map(|span| {
            let names = operators[span].iter().map(|operator| match &operator.table {
                Some(table) => format!("write {table}"),
                None => operator.name.clone(),
            });
            names.collect()
        });
        Some(Region {
            pipelines: names.collect(),
            kind,
            inputs: inputs.clone(),
            replicas: laid_out.replicas,
            busy: busy.reduce(f64::max).map(|busy| (busy / laid_out.replicas as f64).min(1.0)),
            rows_per_second: per_second(&|region| region.operators[0].rows_in as f64),
        })
    };
    tuning.regions.iter().enumerate().filter_map(region).collect()
}

/// Those that were not there `before`.
fn decisions(status: &Status, before: Option<&TuningStatus>) -> Vec<Decision> {
    let tuning = &status.tuning;
    let Some(started_ms) = tuning.started_at.filter(|_| !status.is_surveying).map(ms_since_1970) else {
        return Vec::new();
    };
    let start = before.is_none().then(|| Decision {
        at_ms: started_ms,
        action: "start".into(),
        reason: tuning.first_reason.into(),
    });
    let told_until = before.and_then(|before| Some(before.reconfigurations.last()?.at_seconds));
    let changes = tuning.reconfigurations.iter().filter(|change| Some(change.at_seconds) > told_until);
    let changes = changes.map(|change| Decision {
        at_ms: started_ms + (change.at_seconds * 1e3) as i64,
        action: "change".into(),
        reason: format!("{} Output paused for {:.1} ms.", change.reason, change.pause_ms),
    });
    let notes = tuning.notes.iter().skip(before.map_or(0, |before| before.notes.len()));
    let notes = notes.map(|note| Decision { at_ms: now_ms(), action: "note".into(), reason: note.clone() });
    start.into_iter().chain(changes).chain(notes).collect()
}
