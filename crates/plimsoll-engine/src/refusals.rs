//! Rows that a server has refused, on their way from a sink to the dead-letter writer.
//!
//! A sink learns of them after their flow has passed, and perhaps after its checkpoint. That takes
//! them with each flow, after each checkpoint's commits, and once the sinks have been opened.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::flow::{DivertedRow, Identity, Verdict};

#[derive(Clone, Default)]
pub struct Refusals {
    rows: Arc<Mutex<Vec<DivertedRow>>>,
    is_strict: bool,
}

impl Refusals {
    pub(crate) fn new(is_strict: bool) -> Self {
        Self { rows: Arc::default(), is_strict }
    }

    /// The job is to fail at the first rejected row, so a sink should commit nothing past one.
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// Rejects a row that was counted as written. If that row is in the newest checkpoint, the sink must
    /// add it again when it is opened, since a resume cuts the log back to that checkpoint.
    pub fn add(&self, text: Vec<u8>, reason: String) {
        let operator = Some(Identity { index: 0, name: "write".into() });
        self.rows.lock().push(DivertedRow {
            position: 0,
            verdict: Verdict::Rejected,
            place: None,
            operator,
            text,
            reason,
        });
    }

    pub(crate) fn take(&self) -> Vec<DivertedRow> {
        std::mem::take(&mut self.rows.lock())
    }
}
