//! A job on Flink that is being autoscaled, as the page sees it.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use plimsoll_flink::autoscale::{Glimpse, Options};
use plimsoll_tuning::elasticity::{Rows, Vertex};

use super::Subject;
use super::health::{self, NO_CHECKPOINT, Stall};
use super::snapshot::{Checkpoints, Decision, Footprint, LastCheckpoint, Region, Snapshot, known, now_ms};
use crate::summary::span_of_time;

enum News {
    Seen(Result<Glimpse, String>),
    Decided(Decision),
}

pub struct Cluster {
    news: Receiver<News>,
    /// A mark can be seen to move only when the autoscaler looks, so this includes its interval.
    stall_limit: Duration,
    glimpse: Glimpse,
    seen_at_ms: Option<i64>,
    /// As last seen. There are none in sight while the job restarts.
    vertices: Vec<Vertex>,
    trouble: Option<String>,
    sight: Stall,
    checkpoints: Stall,
    watermark: Stall,
}

impl Cluster {
    /// Has the autoscaler that is given these `options` tell what it sees and decides.
    pub fn new(name: &str, options: &mut Options, stall_limit: Duration) -> Self {
        let (seen, news) = mpsc::channel();
        let (decided, mut tell) = (seen.clone(), std::mem::replace(&mut options.tell, Box::new(|_| {})));
        options.show = Some(Box::new(move |glimpse| _ = seen.send(News::Seen(glimpse))));
        options.tell = Box::new(move |report| {
            let (action, reason) = (report.title(), report.decision.reason.clone());
            _ = decided.send(News::Decided(Decision { at_ms: now_ms(), action, reason }));
            tell(report);
        });
        Self {
            news,
            stall_limit: stall_limit + options.interval,
            glimpse: Glimpse { name: name.into(), state: "starting".into(), ..Glimpse::default() },
            seen_at_ms: None,
            vertices: Vec::new(),
            trouble: None,
            sight: Stall::default(),
            checkpoints: Stall::default(),
            watermark: Stall::default(),
        }
    }

    /// The vertices, if their figures are of the present.
    fn measured(&self) -> &[Vertex] {
        if self.trouble.is_some() { &[] } else { &self.glimpse.observation.vertices }
    }

    fn sum_of_sources(&self, figure: fn(&Vertex) -> f64) -> Option<f64> {
        let sources = self.measured().iter().filter(|vertex| vertex.inputs.is_empty());
        sources.map(figure).filter_map(known).reduce(|sum, more| sum + more)
    }

    fn stalls(&mut self, elapsed: Duration) -> Vec<String> {
        let limit = self.stall_limit;
        if let Some(time) = self.sight.observe(self.seen_at_ms, true, elapsed, limit) {
            return vec![format!(
                "nothing new has been seen of the job for {}",
                span_of_time(time.as_millis() as i64)
            )];
        }
        // A job that keeps restarting cannot say what waits for it.
        let flows = self.measured().is_empty()
            || self.sum_of_sources(|source| rows_per_second(source).max(source.lag_rows)) > Some(0.0);
        let checkpoints = self.glimpse.checkpoints.as_ref().and_then(|checkpoints| {
            let limit = limit + Duration::from_millis(checkpoints.interval_ms?);
            let time = self.checkpoints.observe(Some(checkpoints.completed as i64), flows, elapsed, limit)?;
            Some(health::wording(NO_CHECKPOINT, time))
        });
        let watermark = self.glimpse.watermark_ms.and_then(|watermark_ms| {
            let time = self.watermark.observe(Some(watermark_ms), flows, elapsed, limit)?;
            Some(health::wording("the watermark has not moved", time))
        });
        checkpoints.into_iter().chain(watermark).collect()
    }

    fn region(&self, vertex: &Vertex) -> Region {
        let index_of = |id: &String| self.vertices.iter().position(|other| other.id == *id);
        let is_measured = !self.measured().is_empty();
        Region {
            pipelines: vec![vertex.name.split(" -> ").map(str::to_owned).collect()],
            kind: "vertex",
            inputs: vertex.inputs.iter().filter_map(index_of).collect(),
            replicas: vertex.parallelism as usize,
            busy: known(vertex.mean_busy).filter(|_| is_measured),
            rows_per_second: known(rows_per_second(vertex)).filter(|_| is_measured),
        }
    }
}

impl Subject for Cluster {
    fn look(&mut self, elapsed: Duration) -> (Snapshot, Vec<Decision>) {
        let mut decisions = Vec::new();
        for news in self.news.try_iter() {
            match news {
                News::Decided(decision) => decisions.push(decision),
                News::Seen(Err(trouble)) => self.trouble = Some(trouble),
                News::Seen(Ok(mut glimpse)) => {
                    // The glimpse of a job that has ended has no figures of the cluster.
                    if ["FINISHED", "CANCELED", "FAILED"].contains(&glimpse.state.as_str()) {
                        glimpse.observation.processes.clone_from(&self.glimpse.observation.processes);
                    }
                    if !glimpse.observation.vertices.is_empty() {
                        self.vertices.clone_from(&glimpse.observation.vertices);
                    }
                    (self.glimpse, self.seen_at_ms, self.trouble) = (glimpse, Some(now_ms()), None);
                }
            }
        }
        let stalls = self.stalls(elapsed);
        let Glimpse { name, state, observation, checkpoints, watermark_ms } = &self.glimpse;
        let watermark_ms = watermark_ms.filter(|_| self.trouble.is_none());
        let cluster = Footprint {
            processes: observation.processes.len(),
            slots: observation.processes.iter().map(|process| process.slots).sum(),
            used_slots: observation.processes.iter().map(|process| process.used_slots).sum(),
            lag_rows: self.sum_of_sources(|source| source.lag_rows),
            lag_ms: self.seen_at_ms.zip(watermark_ms).map(|(seen_at_ms, ms)| seen_at_ms - ms),
        };
        let checkpoints = checkpoints.as_ref().map(|checkpoints| Checkpoints {
            count: checkpoints.completed,
            interval_ms: checkpoints.interval_ms,
            last: checkpoints.last.map(|last| LastCheckpoint {
                at_ms: last.at_ms,
                took_ms: last.took_ms,
                bytes: last.bytes,
            }),
        });
        let snapshot = Snapshot {
            name: name.clone(),
            state: if self.trouble.is_some() { "out of sight".into() } else { state.to_lowercase() },
            stalls,
            troubles: self.trouble.iter().cloned().collect(),
            rows_in_per_second: self.sum_of_sources(rows_per_second),
            cluster: Some(cluster),
            regions: self.vertices.iter().map(|vertex| self.region(vertex)).collect(),
            checkpoints,
            ..Snapshot::default()
        };
        (snapshot, decisions)
    }
}

fn rows_per_second(vertex: &Vertex) -> f64 {
    if let Rows::PerSecond { input, .. } = vertex.rows { input } else { f64::NAN }
}
