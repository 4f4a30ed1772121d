//! Joins that hold the rows of both sides: plain joins, interval joins and window joins.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use plimsoll_time::NO_WATERMARK;
use serde::{Deserialize, Serialize};

use super::{JoinInput, Tagged, in_order};
use crate::aside::format_time;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{Blob, prefetch};
use crate::operators::keyed::{Logic, Turn, behind};

/// Which rows of one key can meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// All, but a row is forgotten once the watermark has moved on by its time to live.
    Always { ttl_ms: Option<i64> },
    /// Those where the left time less the right is in this range.
    Interval { least_ms: i64, most_ms: i64 },
    /// Those of one window. The time is the window's end, which is also part of the key.
    Window,
}

pub struct Join {
    pub input: JoinInput,
    pub reach: Reach,
    /// For each side, whether a row that never matches is given with NULL for the other.
    pub keeps_unmatched: [bool; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    /// With no bound in time, the watermark when it came.
    time_ms: i64,
    has_matched: bool,
    values: Blob,
}

impl Join {
    /// The watermark at which no further row can match a row of `side`.
    fn expiry_ms(&self, side: usize, time_ms: i64) -> Option<i64> {
        match self.reach {
            Reach::Always { ttl_ms } => ttl_ms.map(|ttl_ms| time_ms.saturating_add(ttl_ms)),
            Reach::Interval { least_ms, most_ms } => Some(time_ms + [-least_ms, most_ms][side] + 1),
            Reach::Window => Some(time_ms),
        }
    }

    fn pad(&self, side: usize, values: &[u8], turn: &mut Turn) {
        if self.keeps_unmatched[side] {
            turn.emit(Change::Insert, &in_order(side, values, &self.input.paddings[1 - side]));
        }
    }

    /// Emits the row with each of `others` that it matches, and says whether there was any.
    fn probe(
        &self,
        side: usize,
        time_ms: i64,
        values: &[u8],
        others: &mut VecDeque<Held>,
        turn: &mut Turn,
    ) -> Result<bool> {
        let span = match self.reach {
            Reach::Interval { least_ms, most_ms } => {
                let [first_ms, last_ms] =
                    [[-most_ms, -least_ms], [least_ms, most_ms]][side].map(|ms| time_ms + ms);
                let first = others.partition_point(|other| other.time_ms < first_ms);
                first..others.partition_point(|other| other.time_ms <= last_ms).max(first)
            }
            Reach::Always { .. } | Reach::Window => 0..others.len(),
        };
        let passing = self
            .input
            .passing(others.range(span.clone()).map(|other| in_order(side, values, &other.values)), turn)?;
        // An update stays one only if its halves are sure to meet the same row, and to leave side by side.
        let change = match turn.change {
            change if turn.is_paired && passing.is_none() && span.len() == 1 => change,
            change if change.adds() => Change::Insert,
            _ => Change::Delete,
        };
        let mut has_matched = false;
        for (index, other) in others.range_mut(span).enumerate() {
            if passing.as_ref().is_none_or(|passing| passing[index]) {
                turn.emit(change, &in_order(side, values, &other.values));
                (has_matched, other.has_matched) = (true, true);
            }
        }
        Ok(has_matched)
    }
}

impl Logic for Join {
    /// Each side by time, and then by arrival.
    type State = [VecDeque<Held>; 2];
    type Input = Tagged;

    const NAME: &str = "join";
    const DEPTH: usize = 1;

    fn prepare(&self, rows: &Rows) -> Result<Tagged> {
        Ok(JoinInput::prepare(rows))
    }

    #[inline]
    fn warm(&self, _input: &Tagged, _row: usize, sides: &Self::State, _depth: usize) {
        sides.iter().for_each(|side| [side.front(), side.back()].into_iter().for_each(prefetch));
    }

    #[inline]
    fn warm_for_timer(&self, sides: &Self::State, depth: usize) {
        for held in sides.iter().filter_map(VecDeque::front) {
            if depth == 0 { prefetch(Some(held)) } else { held.values.warm() }
        }
    }

    #[inline]
    fn on_row(&self, input: &Tagged, row: usize, sides: &mut Self::State, turn: &mut Turn) -> Result<()> {
        let (side, values) = (input.side(row), input.values.value(row));
        let time_ms =
            if matches!(self.reach, Reach::Always { .. }) { turn.settled_ms } else { input.times[row] };
        if self.reach == Reach::Window && time_ms <= turn.watermark_ms {
            turn.late = Some(format!("its window that ends at {} has closed", format_time(time_ms)));
            return Ok(());
        }
        if !input.has_key(row) {
            self.pad(side, values, turn);
            return Ok(());
        }
        if matches!(self.reach, Reach::Interval { .. }) && time_ms < turn.watermark_ms {
            turn.late =
                Some(behind(time_ms, turn.watermark_ms) + "; it meets only the rows that are still held");
        }
        let has_matched =
            !sides[1 - side].is_empty() && self.probe(side, time_ms, values, &mut sides[1 - side], turn)?;
        let own = &mut sides[side];
        if !turn.change.adds() {
            own.iter().position(|held| *held.values == *values).map(|place| own.remove(place));
            return Ok(());
        }
        let held = Held { time_ms, has_matched, values: values.into() };
        match own.back() {
            Some(last) if last.time_ms > time_ms => {
                own.insert(own.partition_point(|held| held.time_ms <= time_ms), held)
            }
            last => {
                let is_first = last.is_none();
                own.reserve_exact(is_first.into());
                own.push_back(held);
            }
        }
        Ok(())
    }

    #[inline]
    fn due_ms(&self, sides: &Self::State) -> Option<i64> {
        [0, 1].into_iter().filter_map(|side| self.expiry_ms(side, sides[side].front()?.time_ms)).min()
    }

    fn on_timer(&self, time_ms: i64, sides: &mut Self::State, turn: &mut Turn) -> Result<()> {
        for (side, rows) in sides.iter_mut().enumerate() {
            // A row that came before there was a watermark is as old as the first.
            rows.iter_mut()
                .take_while(|held| held.time_ms == NO_WATERMARK)
                .for_each(|held| held.time_ms = turn.watermark_ms);
            let has_expired =
                |held: &mut Held| self.expiry_ms(side, held.time_ms).is_some_and(|ms| ms <= time_ms);
            while let Some(held) = rows.pop_front_if(has_expired) {
                if !held.has_matched {
                    self.pad(side, &held.values, turn);
                }
            }
        }
        Ok(())
    }

    fn emits_on_timer(&self) -> bool {
        self.keeps_unmatched.contains(&true)
    }

    fn is_spent(&self, sides: &Self::State) -> bool {
        sides.iter().all(VecDeque::is_empty)
    }

    /// Most keys only ever have one row, so room for that is kept.
    fn clear(&self, sides: &mut Self::State) {
        for side in sides {
            side.clear();
            side.shrink_to(1);
        }
    }

    fn lag_ms(&self) -> i64 {
        if let Reach::Interval { least_ms, most_ms } = self.reach { most_ms.max(-least_ms).max(0) } else { 0 }
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.input.show(&row)
    }
}
