//! How large a part of an operator's answer may be.

use std::sync::Arc;

use crate::memory::Budget;

/// Until later operators have shown what they make of such rows.
const FIRST_ROWS: usize = 32;

#[derive(Clone)]
pub(crate) struct PartLimit {
    budget: Arc<Budget>,
    most_rows: usize,
    /// It grows slowly with each part that fills up, since several are on their way before the first is measured.
    tried_rows: usize,
}

impl PartLimit {
    pub fn new(budget: Arc<Budget>, most_rows: usize) -> Self {
        Self { budget, most_rows, tried_rows: FIRST_ROWS.min(most_rows) }
    }

    /// Rows that are narrow here may become wide further on.
    pub fn rows(&self) -> usize {
        self.tried_rows.min(self.budget.flow_rows())
    }

    pub fn bytes(&self) -> usize {
        self.budget.part_bytes()
    }

    pub fn note_full(&mut self) {
        self.tried_rows = (self.rows() * 5 / 4).clamp(self.tried_rows, self.most_rows);
    }
}
