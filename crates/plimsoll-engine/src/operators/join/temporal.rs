//! Joins each left row with the version of its key that held at the row's time.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::{JoinInput, Tagged};
use crate::aside::format_time;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::Blob;
use crate::operators::keyed::{Logic, Turn};

pub struct TemporalJoin {
    pub input: JoinInput,
    /// A left row with no version is given with NULL for it.
    pub keeps_unmatched: bool,
}

/// The lists are by time, and then by arrival.
#[derive(Default, Serialize, Deserialize)]
pub struct Versions {
    waiting: VecDeque<(i64, Blob)>,
    versions: VecDeque<(i64, Blob)>,
    /// Some version before the first has been dropped.
    has_forgotten: bool,
    /// No left row after this has been joined.
    joined_ms: Option<i64>,
}

impl TemporalJoin {
    fn join(&self, values: &[u8], version: Option<&[u8]>, turn: &mut Turn) -> Result<()> {
        let passing = self.input.passing(version.map(|version| [values, version]).into_iter(), turn)?;
        let version = version.filter(|_| passing.is_none_or(|passing| passing[0]));
        if let Some(version) = version.or(self.keeps_unmatched.then_some(&self.input.paddings[1])) {
            turn.emit(Change::Insert, &[values, version]);
        }
        Ok(())
    }
}

impl Logic for TemporalJoin {
    type State = Versions;
    type Input = Tagged;

    const NAME: &str = "temporal-join";

    fn prepare(&self, rows: &Rows) -> Result<Tagged> {
        Ok(JoinInput::prepare(rows))
    }

    fn on_row(&self, input: &Tagged, row: usize, key: &mut Versions, turn: &mut Turn) -> Result<()> {
        let (is_left, time_ms, values) = (input.side(row) == 0, input.times[row], input.values.value(row));
        if !input.has_key(row) {
            return if is_left { self.join(values, None, turn) } else { Ok(()) };
        }
        if key.waiting.is_empty() && key.versions.is_empty() {
            // A key with no version is forgotten, though rows of it may have been joined.
            key.joined_ms = key.joined_ms.max(turn.watermark_ms.checked_sub(1));
        }
        let is_outdated =
            key.has_forgotten && key.versions.front().is_some_and(|&(oldest_ms, _)| time_ms < oldest_ms);
        let time = || format_time(time_ms);
        if is_left && is_outdated {
            turn.late =
                Some(format!("its time is {}, and the version that held then has been dropped", time()));
        } else if let Some(joined_ms) = key.joined_ms.filter(|&joined_ms| !is_left && time_ms <= joined_ms) {
            let joined = format_time(joined_ms);
            turn.late = Some(format!(
                "its time is {}, and rows up to {joined} have already been joined without it",
                time()
            ));
        }
        if is_left || !is_outdated {
            let rows = if is_left { &mut key.waiting } else { &mut key.versions };
            rows.insert(rows.partition_point(|&(other_ms, _)| other_ms <= time_ms), (time_ms, values.into()));
        }
        Ok(())
    }

    /// A row waits until the watermark has passed it, since a version of its time may come until then.
    fn due_ms(&self, key: &Versions) -> Option<i64> {
        [key.waiting.front(), key.versions.get(1)].into_iter().flatten().map(|(time_ms, _)| time_ms + 1).min()
    }

    fn on_timer(&self, time_ms: i64, key: &mut Versions, turn: &mut Turn) -> Result<()> {
        while let Some((row_ms, values)) = key.waiting.pop_front_if(|(row_ms, _)| *row_ms < time_ms) {
            let place = key.versions.partition_point(|&(version_ms, _)| version_ms <= row_ms).checked_sub(1);
            self.join(&values, place.map(|place| &*key.versions[place].1), turn)?;
            key.joined_ms = key.joined_ms.max(Some(row_ms));
        }
        while key.versions.get(1).is_some_and(|&(next_ms, _)| next_ms < time_ms) {
            key.versions.pop_front();
            key.has_forgotten = true;
        }
        Ok(())
    }

    fn is_spent(&self, key: &Versions) -> bool {
        key.versions.is_empty()
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }

    fn show(&self, row: RecordBatch) -> Result<RecordBatch> {
        self.input.show(&row)
    }
}
