//! Merges several inputs of one schema by position, then by input, under the lowest watermark of
//! those that are not silent.
//!
//! It takes whatever any input offers, so that a slow input cannot deadlock a fast one. What it holds is
//! bounded by the queues along the slow path, since every path hears of every position.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use plimsoll_time::{END_OF_TIME, NO_WATERMARK};

use crate::error::Result;
use crate::flow::{Mark, Marks, Rows, StreamBatch};
use crate::operator::{Context, Kind, Operator, OperatorFactory};
use crate::state::{KeyGroupSnapshot, Signature};

pub struct Union {
    pub schema: SchemaRef,
    pub inputs: usize,
    /// What its rows are, if it has a watermark to save.
    pub rows: Option<String>,
}

impl OperatorFactory for Union {
    fn name(&self) -> String {
        "union".into()
    }

    fn kind(&self) -> Kind {
        Kind::Serial
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn signature(&self) -> Option<Signature> {
        Some(Signature::new("union").with("the rows", self.rows.clone()?).optional())
    }

    fn create(&self, _context: &Context, saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let (schema, inputs) = (self.schema.clone(), (0..self.inputs).map(|_| Input::default()).collect());
        let watermark_ms = saved.first().map_or(Ok(NO_WATERMARK), KeyGroupSnapshot::decode)?;
        Ok(Box::new(Merger {
            schema,
            inputs,
            watermark_ms,
            is_silent: false,
            derived: false,
            passed_barrier: false,
        }))
    }
}

#[derive(Default)]
struct Input {
    held: VecDeque<StreamBatch>,
    /// As of the flows that have left.
    until: u64,
    /// Each flow says what the watermark was before it, so none of this needs saving.
    watermark_ms: Option<i64>,
    is_silent: bool,
}

impl Input {
    /// The flows that come before the next barrier.
    fn open(&mut self) -> impl Iterator<Item = &mut StreamBatch> {
        self.held.iter_mut().take_while(|flow| flow.barrier.is_none())
    }

    fn reach(&self) -> u64 {
        let barrier = self.held.iter().find(|flow| flow.barrier.is_some());
        barrier.or(self.held.back()).map_or(self.until, |flow| flow.until)
    }
}

struct Merger {
    schema: SchemaRef,
    inputs: Vec<Input>,
    /// It never falls, though an input that was silent may come back from behind it.
    watermark_ms: i64,
    is_silent: bool,
    /// Some input's rows do not stand for records, so a position no longer names one.
    derived: bool,
    passed_barrier: bool,
}

impl Merger {
    /// Takes in the inputs' watermarks. When all that have not ended are silent, the newest of theirs counts.
    fn update_watermark(&mut self) {
        let of = |input: &Input| input.watermark_ms.unwrap_or(NO_WATERMARK);
        let unended = self.inputs.iter().filter(|input| of(input) < END_OF_TIME);
        let lowest_ms = unended.clone().filter(|input| !input.is_silent).map(of).min();
        let newest_ms = unended.map(of).max();
        self.is_silent = lowest_ms.is_none() && newest_ms.is_some();
        self.watermark_ms = self.watermark_ms.max(lowest_ms.or(newest_ms).unwrap_or(END_OF_TIME));
    }

    fn all_at_barrier(&self) -> bool {
        self.inputs.iter().all(|input| input.held.front().is_some_and(|flow| flow.barrier.is_some()))
    }

    fn release(&mut self) -> Result<StreamBatch> {
        let until = self.inputs.iter().map(Input::reach).min().unwrap_or(0);
        let mut out = StreamBatch::bare(self.schema.clone(), until);
        self.update_watermark();
        out.marks.before_ms = self.watermark_ms;
        self.passed_barrier = self.all_at_barrier();
        let (mut parts, mut steps, mut origins) = (Vec::new(), Vec::new(), Vec::new());
        for (port, input) in self.inputs.iter_mut().enumerate() {
            if self.passed_barrier {
                out.barrier = input.held.pop_front().and_then(|flow| flow.barrier);
                input.until = until;
                continue;
            }
            for flow in input.open() {
                let due = flow.rows.positions.partition_point(|&position| position < until);
                if due > 0 {
                    parts.push(flow.rows.slice(0, due));
                    flow.rows = flow.rows.slice(due, flow.rows.len() - due);
                    origins.extend(flow.origins.iter().flatten().cloned());
                }
                let due = flow.marks.steps.partition_point(|mark| mark.position < until);
                if due > 0 {
                    steps.extend(flow.marks.steps[..due].iter().map(|&mark| (mark, port)));
                    flow.marks.steps = flow.marks.steps[due..].into();
                }
            }
            let spent = |flow: &mut StreamBatch| {
                flow.barrier.is_none() && flow.rows.is_empty() && flow.marks.steps.is_empty()
            };
            while let Some(flow) = input.held.pop_front_if(spent) {
                input.until = flow.until;
            }
        }
        out.rows = self.merge_rows(&parts)?;
        out.marks = self.merge_marks(out.marks.before_ms, steps);
        out.origins = (!self.derived).then_some(origins);
        Ok(out)
    }

    fn merge_rows(&self, parts: &[Rows]) -> Result<Rows> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let rows =
            parts.iter().enumerate().flat_map(|(part, rows)| (0..rows.len()).map(move |row| (part, row)));
        let mut picks: Vec<_> = rows.collect();
        picks.sort_by_key(|&(part, row)| parts[part].positions[row]);
        Rows::gather(&self.schema, parts, &picks)
    }

    fn merge_marks(&mut self, before_ms: i64, mut steps: Vec<(Mark, usize)>) -> Marks {
        steps.sort_by_key(|(mark, _)| mark.position);
        let mut merged: Vec<Mark> = Vec::new();
        for (mark, port) in steps {
            let (before_ms, was_silent) = (self.watermark_ms, self.is_silent);
            (self.inputs[port].watermark_ms, self.inputs[port].is_silent) =
                (Some(mark.watermark_ms), mark.after_silence);
            self.update_watermark();
            let (watermark_ms, after_silence) = (self.watermark_ms, self.is_silent);
            if watermark_ms > before_ms || after_silence || was_silent {
                merged.pop_if(|last| last.position == mark.position);
                merged.push(Mark { position: mark.position, watermark_ms, after_silence });
            }
        }
        Marks::new(before_ms, Arc::from(merged))
    }
}

impl Operator for Merger {
    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        self.derived |= flow.origins.is_none();
        let aside = std::mem::take(&mut flow.aside);
        let input = &mut self.inputs[flow.port];
        if input.held.is_empty() {
            input.watermark_ms = Some(flow.marks.before_ms);
        }
        input.held.push_back(flow);
        Ok(StreamBatch { aside, ..self.release()? })
    }

    fn has_more(&self) -> bool {
        self.passed_barrier || self.all_at_barrier()
    }

    fn more(&mut self) -> Result<Option<StreamBatch>> {
        self.release().map(Some)
    }

    fn save(&mut self) -> Result<Vec<KeyGroupSnapshot>> {
        Ok(vec![KeyGroupSnapshot::encode(0, &self.watermark_ms)?])
    }
}
