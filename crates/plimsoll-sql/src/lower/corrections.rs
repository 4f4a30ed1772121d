//! What the allowed lateness means for a step.
//!
//! If only final rows are wanted, nothing is given early. The watermark is delayed once, where corrections would
//! begin, and every step has its plain form.

use plimsoll_engine::operators::DelayWatermark;
use plimsoll_engine::{Signature, Stream};

use super::Lowering;
use crate::plan::{ChangeKind, Operation, Step};

impl Lowering<'_> {
    fn lateness_ms(&self, step: &Step) -> Option<i64> {
        self.settings.lateness_ms.filter(|_| step.changes == ChangeKind::Corrections)
    }

    /// The lateness, if the step is to give corrections.
    pub(super) fn corrected_ms(&self, step: &Step) -> Option<i64> {
        self.lateness_ms(step).filter(|_| !self.gives_only_final_rows)
    }

    /// What `step` reads of the `stream` of its `input`.
    pub(super) fn delayed(&mut self, step: &Step, input: usize, stream: Stream) -> Stream {
        match self.lateness_ms(step) {
            Some(delay_ms) if self.gives_only_final_rows && !self.plan.steps[input].updates() => {
                self.graph.add(DelayWatermark { delay_ms, schema: self.graph.schema(stream) }, &[stream])
            }
            _ => stream,
        }
    }

    /// How far the watermark can rise after a row of the step has been given, before that row is final. It is not
    /// known after a union, whose watermark may trail that of the windows.
    pub(super) fn correctable_ms<'s>(&'s self, mut step: &'s Step) -> Option<i64> {
        let lateness_ms = self.lateness_ms(step)?;
        while !matches!(
            step.operation,
            Operation::Aggregate { .. } | Operation::Rank(_) | Operation::Analytic(_)
        ) {
            let &[input] = &step.inputs[..] else { return None };
            step = &self.plan.steps[input];
        }
        Some(lateness_ms + 1)
    }

    /// The start of the signature of a step of this kind.
    pub(super) fn signature_of(&self, kind: &str, step: &Step) -> Signature {
        let Some(lateness_ms) = self.lateness_ms(step) else { return Signature::new(kind) };
        Signature::new(format!("corrected {kind}"))
            .with("the allowed lateness", format!("{lateness_ms} ms"))
            .with("the output", if self.gives_only_final_rows { "final rows" } else { "corrections" })
    }
}
