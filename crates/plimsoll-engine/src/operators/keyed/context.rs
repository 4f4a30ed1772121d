//! What a logic knows and can do while it handles one row or one timer.

use arrow::array::RecordBatch;

use crate::flow::{Change, Verdict};
use crate::keys::MapKey;
use crate::operators::{Expression, Faults, holds};

pub struct KeyContext<'a> {
    pub(crate) key: &'a [u8],
    /// In force as the row arrives, or reached by the timer.
    pub(crate) watermark_ms: i64,
    /// In force before the step that fires the timer.
    pub(crate) previous_ms: i64,
    /// The watermark once the row has had its effect on it.
    pub(crate) settled_ms: i64,
    pub(crate) position: u64,
    pub(crate) change: Change,
    /// The row is one half of an update whose other half has the same key.
    pub(crate) is_paired: bool,
    pub(super) emitted: &'a mut Emitted,
}

/// The rows of the part of an answer that is being made, and what lasts from one call of a logic to the next.
#[derive(Default)]
pub(super) struct Emitted {
    pub bytes: Vec<u8>,
    pub starts: Vec<usize>,
    pub changes: Vec<Change>,
    pub faults: Faults,
    pub most_rows: usize,
    pub most_bytes: usize,
    pub omits_replaced: bool,
    pub keys_expire: bool,
    pub diverted: Option<(Verdict, String)>,
    pub is_paused: bool,
    pub resume: Option<(MapKey, u64)>,
    pub scratch: [Vec<u8>; 2],
}

impl Emitted {
    #[inline(always)]
    pub fn start(&mut self, change: Change) -> &mut Vec<u8> {
        self.starts.push(self.bytes.len());
        self.changes.push(change);
        &mut self.bytes
    }

    /// The two halves of an update stay in one part.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        (self.starts.len() >= self.most_rows || self.bytes.len() >= self.most_bytes)
            && self.changes.last() != Some(&Change::Before)
    }
}

impl KeyContext<'_> {
    /// Whether each row passes. One on which the condition fails is rejected.
    pub(crate) fn holds(&mut self, condition: &dyn Expression, rows: &RecordBatch) -> Vec<bool> {
        holds(condition, rows, &mut self.emitted.faults)
    }

    /// Whether a row that is replaced must first be taken back.
    #[inline]
    pub(crate) fn wants_replaced(&self) -> bool {
        !self.emitted.omits_replaced
    }

    /// Whether keys have a time to live.
    #[inline]
    pub(crate) fn keys_expire(&self) -> bool {
        self.emitted.keys_expire
    }

    /// Logs the row in hand as late. The logic may still use it.
    pub(crate) fn set_late(&mut self, reason: String) {
        self.emitted.diverted = Some((Verdict::Late, reason));
    }

    pub(crate) fn reject(&mut self, reason: String) {
        self.emitted.diverted = Some((Verdict::Rejected, reason));
    }

    /// Lends `work` two empty buffers that keep their room from call to call.
    #[inline(always)]
    pub(crate) fn with_buffers<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Vec<u8>, &mut Vec<u8>) -> T,
    ) -> T {
        let [mut first, mut second] = std::mem::take(&mut self.emitted.scratch);
        first.clear();
        second.clear();
        let result = work(self, &mut first, &mut second);
        self.emitted.scratch = [first, second];
        result
    }

    /// Starts a row with `parts`. More values may be appended to what is returned.
    #[inline(always)]
    pub(crate) fn emit(&mut self, change: Change, parts: &[&[u8]]) -> &mut Vec<u8> {
        let bytes = self.emitted.start(change);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        bytes
    }

    #[inline(always)]
    pub(crate) fn insert_unless_paused(&mut self, parts: &[&[u8]]) -> Option<&mut Vec<u8>> {
        (!self.pauses()).then(|| self.emit(Change::Insert, parts))
    }

    /// Whether enough rows have been emitted for now. If so, the logic must return, and is called again.
    #[inline(always)]
    pub(crate) fn pauses(&mut self) -> bool {
        self.emitted.is_paused = self.emitted.is_full();
        self.emitted.is_paused
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.emitted.is_paused
    }

    /// Leaves a place in the key's map and a number for the call that follows a pause.
    pub(crate) fn resume_at(&mut self, key: &[u8], number: u64) {
        self.emitted.resume = Some((key.into(), number));
    }

    #[inline]
    pub(crate) fn take_resumed(&mut self) -> Option<(MapKey, u64)> {
        self.emitted.resume.as_ref()?;
        self.emitted.resume.take()
    }
}
