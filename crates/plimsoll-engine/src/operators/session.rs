//! Sessions: runs of one key's rows with no gap longer than a given one.
//!
//! A row at the very end of a session extends it, so a session closes when the watermark passes its end.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::aggregate::{Accumulators, Aggregate, Argument, Totals};
use super::keyed::{Logic, Turn};
use crate::aside::format_time;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{Blob, Keys, word_bytes};
use crate::zone::Zone;

/// For each session it gives the keys and the aggregates, or else each of its rows. The session's start,
/// end and time follow.
pub struct Sessions {
    gap_ms: i64,
    time: usize,
    /// The start and the end are given on its clocks.
    zone: Zone,
    accumulators: Option<Accumulators>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    start_ms: i64,
    end_ms: i64,
    totals: Totals,
    /// Each with its position.
    rows: Vec<(u64, Blob)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    /// In order of time.
    open: Vec<Session>,
    /// The end of the last that closed. A row before it would make two sessions overlap.
    closed_ms: Option<i64>,
}

pub struct Input {
    times: ScalarBuffer<i64>,
    arguments: Vec<Argument>,
    values: Option<Keys>,
}

impl Sessions {
    pub fn new(
        gap_ms: i64,
        time: usize,
        zone: Zone,
        aggregates: Option<&[Aggregate]>,
        input: &Schema,
    ) -> Self {
        Self {
            gap_ms,
            time,
            zone,
            accumulators: aggregates.map(|aggregates| Accumulators::new(aggregates, input, false)),
        }
    }
}

impl Logic for Sessions {
    type State = Timeline;
    type Input = Input;

    const NAME: &str = "session";

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        let (arguments, values) = match &self.accumulators {
            Some(accumulators) => (accumulators.arguments(&rows.batch)?, None),
            None => (Vec::new(), Some(Keys::pack(rows.batch.columns(), rows.len())?)),
        };
        Ok(Input { times: rows.times(self.time).clone(), arguments, values })
    }

    #[inline]
    fn on_row(&self, input: &Input, row: usize, timeline: &mut Timeline, turn: &mut Turn) -> Result<()> {
        let (start_ms, end_ms, open) = (input.times[row], input.times[row] + self.gap_ms, &mut timeline.open);
        if open.is_empty() && timeline.closed_ms.is_none() {
            // The key may have been forgotten, with sessions that closed up to here.
            timeline.closed_ms = turn.watermark_ms.checked_sub(self.gap_ms + 1);
        }
        let first = open.partition_point(|session| session.end_ms < start_ms);
        let touches = |open: &[Session], place: usize| {
            open.get(place).is_some_and(|session| session.start_ms <= end_ms)
        };
        if let Some(closed_ms) = timeline
            .closed_ms
            .filter(|&closed_ms| start_ms <= closed_ms)
            .or((end_ms < turn.watermark_ms && !touches(open, first)).then_some(end_ms))
        {
            let [time, end] = [start_ms, closed_ms].map(format_time);
            turn.late = Some(format!("its time is {time}, and sessions of its key have closed up to {end}"));
            return Ok(());
        }
        if !touches(open, first) {
            let totals = self.accumulators.as_ref().map(Accumulators::empty).unwrap_or_default();
            open.reserve_exact(usize::from(open.is_empty()));
            open.insert(first, Session { start_ms, end_ms, totals, rows: Vec::new() });
        } else if touches(open, first + 1) {
            let (later, session) = (open.remove(first + 1), &mut open[first]);
            session.end_ms = later.end_ms;
            session.rows.extend(later.rows);
            if let Some(accumulators) = &self.accumulators {
                accumulators.merge(session.totals.cells_mut(), later.totals.cells());
            }
        }
        let session = &mut open[first];
        (session.start_ms, session.end_ms) = (session.start_ms.min(start_ms), session.end_ms.max(end_ms));
        session.rows.extend(input.values.as_ref().map(|values| (turn.position, values.get(row).into())));
        if let Some(accumulators) = &self.accumulators {
            accumulators.update(session.totals.cells_mut(), &input.arguments, row, turn.position);
        }
        Ok(())
    }

    fn due_ms(&self, timeline: &Timeline) -> Option<i64> {
        let forgets_ms = timeline.closed_ms.map(|closed_ms| closed_ms + self.gap_ms);
        timeline.open.first().map(|session| session.end_ms).or(forgets_ms).map(|ms| ms + 1)
    }

    fn on_timer(&self, time_ms: i64, timeline: &mut Timeline, turn: &mut Turn) -> Result<()> {
        let closing = timeline.open.partition_point(|session| session.end_ms < time_ms);
        for mut session in timeline.open.drain(..closing) {
            let bounds =
                [self.zone.wall_ms(session.start_ms), self.zone.wall_ms(session.end_ms), session.end_ms - 1]
                    .map(word_bytes);
            if let Some(accumulators) = &self.accumulators {
                let out = turn.emit(Change::Insert, &[turn.key]);
                accumulators.write_results(session.totals.cells(), out);
                out.extend_from_slice(bounds.as_flattened());
            }
            session.rows.sort_by_key(|&(position, _)| position);
            session
                .rows
                .iter()
                .for_each(|(_, values)| _ = turn.emit(Change::Insert, &[values, bounds.as_flattened()]));
            timeline.closed_ms = Some(session.end_ms);
        }
        timeline
            .closed_ms
            .take_if(|closed_ms| timeline.open.is_empty() && *closed_ms + self.gap_ms < time_ms);
        Ok(())
    }

    fn is_spent(&self, _timeline: &Timeline) -> bool {
        true
    }

    fn lag_ms(&self) -> i64 {
        1
    }
}
