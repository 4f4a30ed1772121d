//! Aggregates and earlier values for each row, over the rows of its key before it in event time.

use std::collections::VecDeque;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::aggregate::{Accumulators, Aggregate, Argument, Function, Totals};
use super::keyed::{Logic, Turn, behind};
use crate::aside::format_time;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{Blob, Keys, NULL_KEY, word_bytes};

/// How far back a row's aggregates reach, if not to the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    Rows(Option<u64>),
    /// In milliseconds. Rows of one time share their results.
    Range(Option<i64>),
}

impl Frame {
    fn is_bounded(self) -> bool {
        matches!(self, Self::Rows(Some(_)) | Self::Range(Some(_)))
    }
}

/// Its output is the first `columns` of its input, the row's number within its key, the earlier values,
/// and the aggregates.
pub struct Over {
    columns: usize,
    /// With none, rows are taken as they arrive.
    time: Option<usize>,
    frame: Frame,
    /// Each a column, and how many rows back.
    lags: Vec<(usize, usize)>,
    accumulators: Accumulators,
    /// Some aggregate holds every value, so a total for each row of the frame would be too much.
    retracts: bool,
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    time_ms: i64,
    values: Blob,
    lagged: Vec<Blob>,
    totals: Totals,
}

/// The rows of a frame as two stacks, so that no aggregate has to take a value back.
#[derive(Default, Serialize, Deserialize)]
struct Sliding {
    /// The oldest is last. Each has its place, and the totals from it to the newest of these.
    older: Vec<(i64, Totals)>,
    newer: VecDeque<(i64, Totals)>,
    /// Of `newer`; or with no bound, of every row.
    total: Option<Totals>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// By time, and then by arrival.
    waiting: VecDeque<Waiting>,
    frame: Sliding,
    /// The newest is first.
    lagged: VecDeque<Vec<Blob>>,
    rows: i64,
    last_ms: Option<i64>,
}

pub struct Input {
    times: Option<ScalarBuffer<i64>>,
    values: Keys,
    lagged: Vec<Keys>,
    arguments: Vec<Argument>,
}

impl Over {
    pub fn new(
        input: &Schema,
        columns: usize,
        time: Option<usize>,
        frame: Frame,
        lags: Vec<(usize, usize)>,
        aggregates: &[Aggregate],
    ) -> Self {
        let holds_values =
            |aggregate: &Aggregate| aggregate.distinct || matches!(aggregate.function, Function::Join(_));
        let retracts = frame.is_bounded() && aggregates.iter().any(holds_values);
        Self {
            columns,
            time,
            frame,
            lags,
            accumulators: Accumulators::new(aggregates, input, retracts),
            retracts,
        }
    }

    /// How long after its last row a key is forgotten. As on Flink, that is half a range after it left the frame.
    fn memory_ms(&self) -> Option<i64> {
        match self.frame {
            Frame::Range(Some(ms)) if self.lags.is_empty() => Some(ms + ms / 2 + 2),
            _ => None,
        }
    }

    /// As on Flink, a bounded frame takes a row that is behind if nothing as late has left for its key.
    fn why_late(&self, time_ms: i64, history: &History, watermark_ms: i64) -> Option<String> {
        let is_behind = time_ms < watermark_ms;
        // In a silence rows leave at the watermark, and a peer of theirs may still come.
        let has_missed =
            |&last_ms: &i64| time_ms <= last_ms && (is_behind || matches!(self.frame, Frame::Range(_)));
        match (history.last_ms.filter(has_missed), self.frame, self.memory_ms()) {
            _ if is_behind && !self.frame.is_bounded() => Some(behind(time_ms, watermark_ms)),
            (Some(last_ms), ..) => {
                let [time, last] = [time_ms, last_ms].map(format_time);
                Some(format!("its time is {time}, and its key's row at {last} has already left"))
            }
            (None, Frame::Range(Some(ms)), Some(memory_ms))
                if history.last_ms.is_none() && time_ms - ms + memory_ms <= watermark_ms =>
            {
                Some(behind(time_ms, watermark_ms) + ", so any rows in its frame have been forgotten")
            }
            _ => None,
        }
    }

    /// Adds a row's totals to the frame, and drops those that are then too far back.
    fn slide(&self, frame: &mut Sliding, mut totals: Totals, number: i64, time_ms: i64) {
        self.accumulators.set_position(&mut totals, number.cast_unsigned());
        let total = frame.total.get_or_insert_with(|| self.accumulators.empty());
        self.accumulators.merge(total.cells_mut(), totals.cells());
        let (place, reach) = match self.frame {
            Frame::Rows(Some(rows)) => (number, rows.cast_signed()),
            Frame::Range(Some(ms)) => (time_ms, ms),
            Frame::Rows(None) | Frame::Range(None) => return,
        };
        frame.newer.push_back((place, totals));
        while let Some((_, left)) =
            frame.newer.pop_front_if(|(oldest, _)| self.retracts && *oldest < place.saturating_sub(reach))
        {
            self.accumulators.subtract(total.cells_mut(), left.cells());
        }
        while frame
            .older
            .last()
            .or(frame.newer.front())
            .is_some_and(|(oldest, _)| *oldest < place.saturating_sub(reach))
        {
            if frame.older.is_empty() {
                for (place, mut totals) in frame.newer.drain(..).rev() {
                    if let Some((_, later)) = frame.older.last() {
                        self.accumulators.merge(totals.cells_mut(), later.cells());
                    }
                    frame.older.push((place, totals));
                }
                frame.total = None;
            }
            frame.older.pop();
        }
    }

    fn write_results(&self, frame: &Sliding, out: &mut Vec<u8>) {
        match (frame.older.last(), &frame.total) {
            (Some((_, older)), Some(newer)) => {
                let mut both = older.clone();
                self.accumulators.merge(both.cells_mut(), newer.cells());
                self.accumulators.write_results(both.cells(), out);
            }
            (Some((_, only)), None) | (None, Some(only)) => {
                self.accumulators.write_results(only.cells(), out)
            }
            (None, None) => {}
        }
    }

    /// Emits the first `peers` rows that are waiting, which share a frame.
    fn release(&self, history: &mut History, peers: usize, turn: &mut Turn) {
        for (offset, row) in history.waiting.iter_mut().take(peers).enumerate() {
            self.slide(
                &mut history.frame,
                std::mem::take(&mut row.totals),
                history.rows + offset as i64,
                row.time_ms,
            );
        }
        let mut results = Vec::new();
        self.write_results(&history.frame, &mut results);
        let depth = self.lags.iter().map(|&(_, back)| back + 1).max().unwrap_or(0);
        for row in history.waiting.drain(..peers) {
            (history.rows, history.last_ms) = (history.rows + 1, Some(row.time_ms));
            if depth > 0 {
                history.lagged.truncate(depth - 1);
                history.lagged.push_front(row.lagged);
            }
            let out = turn.emit(Change::Insert, &[&row.values, &word_bytes(history.rows)]);
            for (index, &(_, back)) in self.lags.iter().enumerate() {
                out.extend_from_slice(history.lagged.get(back).map_or(NULL_KEY, |values| &values[index]));
            }
            out.extend_from_slice(&results);
        }
    }
}

impl Logic for Over {
    type State = History;
    type Input = Input;

    const NAME: &str = "over";

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        let (columns, len) = (rows.batch.columns(), rows.len());
        Ok(Input {
            times: self.time.map(|column| rows.times(column).clone()),
            values: Keys::pack(&columns[..self.columns], len)?,
            lagged: self
                .lags
                .iter()
                .map(|&(column, _)| Keys::pack(&columns[column..=column], len))
                .collect::<Result<_>>()?,
            arguments: self.accumulators.arguments(&rows.batch)?,
        })
    }

    fn on_row(&self, input: &Input, row: usize, history: &mut History, turn: &mut Turn) -> Result<()> {
        let time_ms = input.times.as_ref().map_or(0, |times| times[row]);
        if input.times.is_some() {
            turn.late = self.why_late(time_ms, history, turn.watermark_ms);
        }
        if turn.late.is_none() {
            let waiting = Waiting {
                time_ms,
                values: input.values.get(row).into(),
                lagged: input.lagged.iter().map(|values| values.get(row).into()).collect(),
                totals: self.accumulators.of_row(&input.arguments, row),
            };
            history
                .waiting
                .insert(history.waiting.partition_point(|other| other.time_ms <= time_ms), waiting);
        }
        if input.times.is_none() {
            self.release(history, 1, turn);
        }
        Ok(())
    }

    /// A row waits until the watermark has passed it, since more of its time may come until then.
    fn due_ms(&self, history: &History) -> Option<i64> {
        let forgets_ms = || Some(history.last_ms? + self.memory_ms()?);
        history.waiting.front().map(|row| row.time_ms + 1).or_else(forgets_ms)
    }

    fn on_timer(&self, time_ms: i64, history: &mut History, turn: &mut Turn) -> Result<()> {
        while let Some(first_ms) =
            history.waiting.front().map(|row| row.time_ms).filter(|&first_ms| first_ms < time_ms)
        {
            let peers = history.waiting.iter().take_while(|row| row.time_ms == first_ms);
            let peers = if matches!(self.frame, Frame::Range(_)) { peers.count() } else { 1 };
            self.release(history, peers, turn);
        }
        if self.due_ms(history).is_some_and(|due_ms| due_ms <= time_ms) {
            *history = History::default();
        }
        Ok(())
    }

    fn is_spent(&self, history: &History) -> bool {
        history.rows == 0
    }

    fn upgrade(&self, History { waiting, frame, .. }: &mut History) {
        let framed = frame.older.iter_mut().chain(&mut frame.newer).map(|(_, totals)| totals);
        let all = waiting.iter_mut().map(|row| &mut row.totals).chain(framed).chain(&mut frame.total);
        all.for_each(|totals| self.accumulators.upgrade(totals));
    }

    fn lead_in_silence_ms(&self) -> i64 {
        1
    }
}
