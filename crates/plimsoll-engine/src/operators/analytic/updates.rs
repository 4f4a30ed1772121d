//! After a row has come or gone, walks over those whose results may have changed, and gives the changes.
//!
//! What was given for a row is a field of what a walk needs to go on from there, and then its results.

use super::walk::{Numbers, Step, Walk, back_from};
use super::{Analytic, FrameBounds, FrameUnit, GIVEN, Numbering, ROW, order_of};
use crate::error::Result;
use crate::flow::Change;
use crate::keys::{MapKey, put_field, take_field};
use crate::operators::keyed::KeyContext;
use crate::store::KeyState;

/// Stands for a number that no result shows. Only distances from it count.
const SOME_NUMBER: u64 = 1 << 40;

/// How the aggregates' frame is set up for a walk that does not start at the first row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Frames {
    None,
    /// From the words that the row before has kept.
    Running,
    /// By adding the rows that it reaches back over. These are how many those are, and how many lie ahead.
    Rows(u64, u64),
}

fn given_key(key: &[u8]) -> MapKey {
    MapKey::of([&[GIVEN], &key[1..]])
}

impl Analytic {
    /// There is no result if a change can reach every row, or can be worked out only from the first.
    fn frames(&self) -> Option<Frames> {
        match self.functions.frame {
            _ if self.functions.numbers.contains(&Numbering::Count) => None,
            _ if !self.has_aggregates() => Some(Frames::None),
            FrameBounds { start: None, end: Some(0), .. } if self.sliding.accumulators.is_flat() => {
                Some(Frames::Running)
            }
            FrameBounds { unit: FrameUnit::Rows, start: Some(start), end: Some(end) } => {
                Some(Frames::Rows(start.min(0).unsigned_abs(), end.max(0).unsigned_abs()))
            }
            _ => None,
        }
    }

    /// How many rows before a row, and after it, its results depend on, beside its numbers.
    fn reach(&self) -> (u64, u64) {
        let frame =
            if let Some(Frames::Rows(behind, ahead)) = self.frames() { (behind, ahead) } else { (0, 0) };
        self.functions.neighbours.iter().fold(frame, |(behind, ahead), &(_, rows)| {
            (behind.max(rows.min(0).unsigned_abs()), ahead.max(rows.max(0).unsigned_abs()))
        })
    }

    /// The numbers that matter, so that a walk can stop where only the others have moved.
    fn kept(&self, numbers: Numbers) -> Numbers {
        let limited = self.functions.limit.map(|(numbering, _)| numbering);
        let has = |numbering| self.functions.numbers.contains(&numbering) || limited == Some(numbering);
        let has_rank = has(Numbering::Rank);
        let has_number = has(Numbering::RowNumber) || has_rank || self.frames() == Some(Frames::Running);
        let matters = [has_number, has_rank, has(Numbering::DenseRank)];
        std::array::from_fn(|index| if matters[index] { numbers[index] } else { SOME_NUMBER })
    }

    /// A walk whose next row is the first that a change at `changed` can reach, unless that is past the limit.
    fn walk_to(&self, state: &mut KeyState, changed: &[u8]) -> Result<Option<Walk>> {
        if self.has_aggregates() {
            self.sliding.reset(state)?;
        }
        let (frames, (mut first, _)) = (self.frames(), back_from(state, changed, self.reach().1)?);
        if frames == Some(Frames::Running) && self.functions.frame.unit != FrameUnit::Rows {
            first = order_of(&first).into();
        }
        let Some((last, _)) = state.previous(&first, &[ROW])?.filter(|_| frames.is_some()) else {
            return Ok(Some(Walk::new(self, MapKey::default(), Numbers::default())));
        };
        let last = MapKey::from(last);
        let Some(mut given) = state.get(&given_key(&last))? else { return Ok(None) };
        let kept = MapKey::from(take_field(&mut given));
        let (numbers, words) = kept.split_at(size_of::<Numbers>());
        let mut walk = Walk::new(self, last, bytemuck::pod_read_unaligned(numbers));
        bytemuck::cast_slice_mut(&mut state.words_mut()[self.sliding.first_word..])[..words.len()]
            .copy_from_slice(words);
        if let Some(Frames::Rows(behind, _)) = frames {
            let (head, rows) = back_from(state, &walk.last, behind)?;
            // If the frame reaches the first row, the head is before that.
            walk.head = if rows < behind { MapKey::default() } else { head };
            walk.head_numbers[0] -= rows + u64::from(rows < behind);
        }
        Ok(Some(walk))
    }

    /// The row at `changed`, which has these `values`, has come or gone.
    pub(super) fn update(
        &self,
        state: &mut KeyState,
        changed: &[u8],
        values: &[u8],
        context: &mut KeyContext,
    ) -> Result<()> {
        if !context.change.adds()
            && let Some(mut given) = state.get(&given_key(changed))?
        {
            take_field(&mut given);
            context.emit(Change::Delete, &[values, given]);
            state.delete(&given_key(changed))?;
        }
        match self.walk_to(state, changed)? {
            Some(walk) => self.give_updates(state, walk, changed, 0, context),
            None => self.prune(state),
        }
    }

    /// `passed` counts the rows after `changed` that the walk has been over.
    pub(super) fn give_updates(
        &self,
        state: &mut KeyState,
        mut walk: Walk,
        changed: &[u8],
        mut passed: u64,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (frames, (behind, _), mut now) = (self.frames(), self.reach(), Vec::new());
        context.with_buffers(|context, cell, results| {
            while !context.pauses() && matches!(walk.step(self, state, None, cell, results)?, Step::Row) {
                let words = if frames == Some(Frames::Running) { self.sliding.words() } else { 0 };
                let words = bytemuck::cast_slice(&state.words()[self.sliding.first_word..][..words]);
                now.clear();
                put_field(&mut now, &[bytemuck::bytes_of(&self.kept(walk.numbers)), words]);
                now.extend_from_slice(results);
                let (key, values) = (given_key(&walk.last), take_field(&mut &cell[..]));
                let (given, is_shown) = (state.get(&key)?, self.is_within_limit(walk.numbers));
                passed += u64::from(*walk.last > *changed);
                if (given == Some(&now) && frames.is_some() && passed > behind)
                    || (given.is_none() && !is_shown)
                {
                    break;
                }
                let old = given.map(|mut given| (take_field(&mut given), given).1);
                match (old, is_shown) {
                    (Some(old), true) if old == *results => {}
                    (Some(old), true) => {
                        context.emit(Change::Before, &[values, old]);
                        context.emit(Change::After, &[values, results]);
                    }
                    (Some(old), false) => _ = context.emit(Change::Delete, &[values, old]),
                    (None, _) => _ = context.emit(Change::Insert, &[values, results]),
                }
                if is_shown { state.put(&key, &[&now])? } else { state.delete(&key)? }
            }
            Ok::<_, crate::Error>(())
        })?;
        if context.is_paused() {
            context.resume_at(changed, passed);
            return walk.save(state);
        }
        self.prune(state)
    }
}
