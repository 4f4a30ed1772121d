//! Merges the answers of keyed replicas back into the one defined order.
//!
//! A replica may give a large answer in parts. Rows leave as soon as no part to come can hold an earlier one.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use crate::error::Result;
use crate::flow::{DivertedRow, Marks, Rows, StreamBatch};

/// A replica waits while this many of its parts do.
const MAX_PARTS: usize = 3;

#[derive(Default, Clone)]
struct Answer {
    /// None is empty.
    parts: VecDeque<Rows>,
    is_whole: bool,
}

/// What the replicas have answered to one flow, and has not left.
#[derive(Default)]
pub(super) struct Answers {
    by_replica: Vec<Answer>,
    /// The first replica's flows as one, without rows. All replicas give the same marks.
    frame: Option<StreamBatch>,
    aside: Vec<DivertedRow>,
    is_merging: bool,
}

/// The first part of each replica that has one.
pub(super) struct Heads(Vec<Head>);

struct Head {
    replica: usize,
    rows: Rows,
    is_last: bool,
}

pub(super) struct Merged {
    rows: Option<Rows>,
    /// Replicas, and how many rows each gave.
    taken: Vec<(usize, usize)>,
}

impl Answers {
    pub fn new(replicas: usize) -> Self {
        Self { by_replica: vec![Answer::default(); replicas], ..Self::default() }
    }

    pub fn has_room_for(&self, replica: usize) -> bool {
        self.by_replica[replica].parts.len() < MAX_PARTS
    }

    pub fn receive(&mut self, replica: usize, part: Option<StreamBatch>, is_last: bool) {
        let answer = &mut self.by_replica[replica];
        answer.is_whole = is_last;
        let Some(mut flow) = part else { return };
        self.aside.append(&mut flow.aside);
        answer.parts.extend((!flow.rows.is_empty()).then(|| flow.rows.clone()));
        if replica == 0 {
            if let Some(StreamBatch { marks: earlier, .. }) = self.frame.take() {
                let steps = [&earlier.steps[..], &flow.marks.steps].concat().into();
                flow.marks = Marks { before_ms: earlier.before_ms, steps, ..flow.marks };
            }
            self.frame = Some(flow);
        }
    }

    /// What is to be merged now, if every replica has shown its earliest rows.
    pub fn take_heads(&mut self) -> Option<Heads> {
        let has_shown = |answer: &Answer| answer.is_whole || !answer.parts.is_empty();
        if self.is_merging || self.frame.is_none() || !self.by_replica.iter().all(has_shown) {
            return None;
        }
        self.is_merging = true;
        let heads = self.by_replica.iter().enumerate().filter_map(|(replica, answer)| {
            let is_last = answer.is_whole && answer.parts.len() == 1;
            Some(Head { replica, rows: answer.parts.front()?.clone(), is_last })
        });
        Some(Heads(heads.collect()))
    }

    /// The flow that leaves, and whether it is the last.
    pub fn finish(&mut self, Merged { rows, taken }: Merged) -> (Option<StreamBatch>, bool) {
        self.is_merging = false;
        for (replica, count) in taken {
            let parts = &mut self.by_replica[replica].parts;
            if let Some(head) = parts.pop_front().filter(|head| count < head.len()) {
                parts.push_front(head.slice(count, head.len() - count));
            }
        }
        let Some(frame) = &mut self.frame else { return (None, true) };
        frame.aside = std::mem::take(&mut self.aside);
        let rows = rows.unwrap_or_else(|| frame.rows.slice(0, 0));
        let is_last = self.by_replica.iter().all(|answer| answer.is_whole && answer.parts.is_empty());
        match rows.positions.last() {
            Some(&until) if !is_last => (Some(frame.part_before(until, Rows { ranks: None, ..rows })), false),
            _ => (
                self.frame.take().map(|frame| StreamBatch { rows: Rows { ranks: None, ..rows }, ..frame }),
                true,
            ),
        }
    }
}

impl Heads {
    pub fn merge(self) -> Result<Merged> {
        let heads = self.0;
        if heads.len() <= 1 {
            let taken = heads.iter().map(|head| (head.replica, head.rows.len())).collect();
            return Ok(Merged { rows: heads.into_iter().next().map(|head| head.rows), taken });
        }
        let order = |part: usize, row: usize| {
            let rows = &heads[part].rows;
            Reverse((rows.positions[row], rows.ranks.as_ref().map(|ranks| ranks.value(row)), part, row))
        };
        let mut next_rows: BinaryHeap<_> = (0..heads.len()).map(|part| order(part, 0)).collect();
        let mut picks = Vec::with_capacity(heads.iter().map(|head| head.rows.len()).sum());
        let mut taken: Vec<_> = heads.iter().map(|head| (head.replica, 0)).collect();
        while let Some(mut next) = next_rows.peek_mut() {
            let Reverse((_, _, part, row)) = *next;
            picks.push((part, row));
            taken[part].1 = row + 1;
            if row + 1 < heads[part].rows.len() {
                *next = order(part, row + 1);
            } else if heads[part].is_last {
                PeekMut::pop(next);
            } else {
                break;
            }
        }
        let parts: Vec<Rows> = heads.iter().map(|head| head.rows.clone()).collect();
        Ok(Merged { rows: Some(Rows::gather(&parts[0].batch.schema(), &parts, &picks)?), taken })
    }
}
