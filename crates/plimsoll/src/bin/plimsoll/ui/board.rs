//! The last snapshot, with a bounded past.

use std::collections::VecDeque;

use serde::Serialize;

use super::ending::Ending;
use super::snapshot::{Decision, Snapshot, now_ms};

const POINTS_KEPT: usize = 600;
const DECISIONS_KEPT: usize = 100;

#[derive(Default, Serialize)]
pub struct Board {
    version: &'static str,
    pub started_ms: i64,
    pub now_ms: i64,
    pub ending: Option<Ending>,
    #[serde(flatten)]
    pub snapshot: Snapshot,
    /// The latest, oldest first.
    decisions: VecDeque<Decision>,
    #[serde(skip)]
    history: VecDeque<Point>,
}

/// What the charts show of one snapshot.
#[derive(Serialize)]
struct Point {
    at_ms: i64,
    rows_in_per_second: Option<f64>,
    rows_out_per_second: Option<f64>,
    bytes_left: Option<u64>,
    lag_rows: Option<f64>,
    /// Of the watermark that is furthest behind the wall clock.
    lag_ms: Option<i64>,
    replicas: Option<usize>,
    slots: Option<u32>,
    tables: Vec<TablePoint>,
}

#[derive(Serialize)]
struct TablePoint {
    wait_ms: Option<i64>,
    behind_share: Option<f64>,
}

impl Board {
    pub fn new((snapshot, decisions): (Snapshot, Vec<Decision>)) -> Self {
        let (version, now_ms) = (env!("CARGO_PKG_VERSION"), now_ms());
        Self { version, started_ms: now_ms, now_ms, snapshot, decisions: decisions.into(), ..Self::default() }
    }

    pub fn post(&mut self, (snapshot, decisions): (Snapshot, Vec<Decision>), ending: Option<Ending>) {
        // A chart needs rising times, even if the clock is set back.
        self.now_ms = now_ms().max(self.now_ms + 1);
        keep_last(&mut self.history, [Point::of(&snapshot, self.now_ms)], POINTS_KEPT);
        keep_last(&mut self.decisions, decisions, DECISIONS_KEPT);
        (self.snapshot, self.ending) = (snapshot, ending);
    }

    /// Why `/healthz` fails.
    pub fn faults(&self) -> &[String] {
        self.ending.as_ref().map_or(&self.snapshot.stalls, |ending| ending.failure.as_slice())
    }

    /// With the points of its history that are later than `since_ms`.
    pub fn json(&self, since_ms: i64) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Answer<'a> {
            #[serde(flatten)]
            board: &'a Board,
            history: Vec<&'a Point>,
        }
        let history = self.history.iter().filter(|point| point.at_ms > since_ms).collect();
        serde_json::to_string(&Answer { board: self, history })
    }
}

fn keep_last<T>(kept: &mut VecDeque<T>, more: impl IntoIterator<Item = T>, count: usize) {
    kept.extend(more);
    kept.drain(..kept.len().saturating_sub(count));
}

impl Point {
    fn of(snapshot: &Snapshot, at_ms: i64) -> Self {
        let Snapshot { counts, cluster, tables, lags, regions, .. } = snapshot;
        let lag_rows = lags.iter().map(|lag| lag.rows as f64).reduce(|sum, more| sum + more);
        let cluster_lag_ms = cluster.as_ref().and_then(|cluster| cluster.lag_ms);
        let table_points = tables.iter().map(|table| TablePoint {
            wait_ms: table.wait_ms,
            behind_share: (table.rows > 0).then(|| table.behind as f64 / table.rows as f64),
        });
        Self {
            at_ms,
            rows_in_per_second: snapshot.rows_in_per_second,
            rows_out_per_second: snapshot.rows_out_per_second,
            bytes_left: counts.as_ref().and_then(|counts| counts.bytes_left),
            lag_rows: lag_rows.or_else(|| cluster.as_ref()?.lag_rows),
            lag_ms: tables.iter().filter_map(|table| table.lag_ms).max().or(cluster_lag_ms),
            replicas: regions.iter().map(|region| region.replicas).max(),
            slots: cluster.as_ref().map(|cluster| cluster.slots),
            tables: table_points.collect(),
        }
    }
}
