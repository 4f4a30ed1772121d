//! Rates from the differences of counters. Flink's own rates are a minute's mean, and so mislead after a rescale.
//!
//! The JobManager serves counters that it fetched some time before. So a difference is divided by the
//! subtask's own clock, the sum of its busy, idle and back-pressured time, and not by ours.

use plimsoll_tuning::elasticity::{Rows, Vertex};

use super::reading::{Reading, Subtask, VertexReading};

pub struct SubtaskRates {
    pub rows_in_per_s: f64,
    pub rows_out_per_s: f64,
    pub busy: f64,
    pub back_pressure: f64,
}

/// Two readings between which the job did not restart.
pub struct Interval<'a> {
    before: &'a Reading,
    pub after: &'a Reading,
}

impl<'a> Interval<'a> {
    pub fn between(before: &'a Reading, after: &'a Reading) -> Option<Self> {
        let starts = |reading: &'a Reading| subtasks(reading).map(|subtask| subtask.started_at_ms);
        let is_one_run = before.parallelism() == after.parallelism() && starts(before).eq(starts(after));
        (is_one_run && !after.vertices.is_empty()).then_some(Self { before, after })
    }

    /// The JobManager has not fetched the counters again in it.
    pub fn is_stale(&self) -> bool {
        let mut pairs =
            subtasks(self.before).zip(subtasks(self.after)).filter(|(_, after)| !after.has_finished);
        // A source's figures come from a later request, so the last reading may have had the newer fetch's.
        let mut sources = source_clocks_ms(self.before).zip(source_clocks_ms(self.after));
        pairs.any(|(before, after)| before.clock_ms() == after.clock_ms())
            || sources.any(|(before, after)| before == after)
    }

    pub fn vertices(&self) -> Vec<Vertex> {
        (0..self.after.vertices.len()).map(|index| self.vertex(index)).collect()
    }

    pub fn subtasks(&self, vertex: usize) -> Vec<SubtaskRates> {
        let (before, after) = self.pair(vertex);
        let rates = |(before, after): (&Subtask, &Subtask)| {
            if after.has_finished {
                return SubtaskRates {
                    rows_in_per_s: 0.0,
                    rows_out_per_s: 0.0,
                    busy: 0.0,
                    back_pressure: 0.0,
                };
            }
            let ms = self.span_ms(after.clock_ms() - before.clock_ms());
            let (rows_in, rows_out) =
                (rise(before.rows_in, after.rows_in), rise(before.rows_out, after.rows_out));
            let busy = ((after.busy_ms - before.busy_ms) / ms).clamp(0.0, 1.0);
            // Flink counts a wait as busy time until it ends, or for 5 s. A source's own rows are not told here.
            let has_only_waited = rows_in + rows_out == 0.0 && !self.is_whole_job(vertex) && !busy.is_nan();
            SubtaskRates {
                rows_in_per_s: 1000.0 * rows_in / ms,
                rows_out_per_s: 1000.0 * rows_out / ms,
                busy: if has_only_waited { 0.0 } else { busy },
                back_pressure: (rise(before.back_pressured_ms, after.back_pressured_ms) / ms).clamp(0.0, 1.0),
            }
        };
        before.subtasks.iter().zip(&after.subtasks).map(rates).collect()
    }

    fn vertex(&self, index: usize) -> Vertex {
        let ((before, after), subtasks) = (self.pair(index), self.subtasks(index));
        let sum = |figure: fn(&SubtaskRates) -> f64| subtasks.iter().map(figure).sum::<f64>();
        let count = subtasks.len() as f64;
        let (input, lag_rows) = match (&before.source, &after.source) {
            _ if after.subtasks.iter().all(|subtask| subtask.has_finished) => (0.0, 0.0),
            (Some(before), Some(after)) => {
                let ms = self.span_ms((after.clock_ms - before.clock_ms) / count);
                (1000.0 * rise(before.rows_read, after.rows_read) / ms, after.lag_rows)
            }
            _ => (sum(|rates| rates.rows_in_per_s), f64::NAN),
        };
        let mean_busy = sum(|rates| rates.busy) / count;
        let max_busy = subtasks.iter().map(|rates| rates.busy).fold(0.0, f64::max);
        Vertex {
            id: after.id.clone(),
            name: after.name.clone(),
            inputs: after.inputs.clone(),
            slot_group: after.slot_group.clone(),
            parallelism: subtasks.len() as u32,
            max_parallelism: after.max_parallelism.max(before.max_parallelism),
            rows: Rows::PerSecond { input, output: sum(|rates| rates.rows_out_per_s) },
            mean_busy,
            max_busy: if mean_busy.is_nan() { f64::NAN } else { max_busy },
            back_pressure: sum(|rates| rates.back_pressure) / count,
            lag_rows,
        }
    }

    fn pair(&self, vertex: usize) -> (&VertexReading, &VertexReading) {
        (&self.before.vertices[vertex], &self.after.vertices[vertex])
    }

    /// It is chained from its source to its sink.
    fn is_whole_job(&self, vertex: usize) -> bool {
        let vertex = &self.after.vertices[vertex];
        vertex.inputs.is_empty() && !self.after.vertices.iter().any(|other| other.inputs.contains(&vertex.id))
    }

    /// Some sources keep no busy time, and so have no clock of their own.
    fn span_ms(&self, own_ms: f64) -> f64 {
        match own_ms {
            _ if own_ms.is_nan() => (self.after.taken - self.before.taken).as_secs_f64() * 1000.0,
            _ if own_ms > 0.0 => own_ms,
            _ => f64::NAN,
        }
    }
}

/// What the sources read together, of vertices that an [`Interval`] gave.
pub fn source_rows_per_s(vertices: &[Vertex]) -> f64 {
    let read = |source: &Vertex| match source.rows {
        Rows::PerSecond { input, .. } | Rows::Totals { input, .. } => input,
    };
    vertices.iter().filter(|vertex| vertex.inputs.is_empty()).map(read).sum()
}

fn subtasks(reading: &Reading) -> impl Iterator<Item = &Subtask> {
    reading.vertices.iter().flat_map(|vertex| &vertex.subtasks)
}

fn source_clocks_ms(reading: &Reading) -> impl Iterator<Item = f64> {
    let is_running = |vertex: &VertexReading| vertex.subtasks.iter().any(|subtask| !subtask.has_finished);
    let clock =
        move |vertex: &VertexReading| Some(vertex.source.as_ref().filter(|_| is_running(vertex))?.clock_ms);
    reading.vertices.iter().map(move |vertex| clock(vertex).unwrap_or(f64::NAN))
}

/// A counter that falls was fetched before a restart.
fn rise(before: f64, after: f64) -> f64 {
    if after >= before { after - before } else { f64::NAN }
}
