//! Sessions: runs of one key's rows with no gap longer than a given one.
//!
//! A row at the very end of a session extends it, so a session closes when the watermark passes its end.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;

use super::aggregate::{Accumulators, Aggregate, Arguments, Class, Row, Totals, Usage};
use super::keyed::{KeyContext, Logic};
use crate::error::Result;
use crate::flow::{Rows, format_time};
use crate::keys::{Keys, ShortKey, put_field, read_time, take_field, time_bytes, word_bytes};
use crate::store::KeyState;
use crate::zone::Zone;

/// A key's words: the last number given to a row, and the end of its first open session.
pub(crate) const ARRIVALS: usize = 0;
const FIRST_END: usize = 1;
/// The end of the last session that closed. A row before it would make two sessions overlap.
pub(crate) const CLOSED: usize = 2;
/// The newest open session, unless it is among the cells: its start, end, rows, scope and totals.
const NEWEST_START: usize = 3;
const NEWEST_END: usize = 4;
const NEWEST_ROWS: usize = 5;
const NEWEST_SCOPE: usize = 6;
const NEWEST_TOTALS: usize = 7;
/// Its cells: the other open sessions by their starts, rows by their times, and those of a closing session by arrival.
const SESSION: u8 = 0;
const ROW: u8 = 1;
const LEAVING: u8 = 2;
const MOVED_BYTES: usize = 64 << 10;

/// For each session it gives the keys and the aggregates, or else each of its rows. The session's start,
/// end and time follow.
#[derive(Clone)]
pub struct Sessions {
    gap_ms: i64,
    time: usize,
    /// The start and the end are given on its clocks.
    zone: Zone,
    pub(crate) accumulators: Accumulators,
    gives_rows: bool,
}

pub(crate) struct Session {
    pub start_ms: i64,
    pub end_ms: i64,
    pub rows: u64,
    pub totals: Totals,
}

impl Session {
    #[inline]
    fn read((key, value): (&[u8], &[u8])) -> Self {
        let word =
            |index: usize| value[8 * index..].first_chunk().map_or(0, |&word| u64::from_le_bytes(word));
        Self {
            start_ms: read_time(&key[1..]),
            end_ms: read_time(value),
            rows: word(1),
            totals: Totals::from_bytes(&value[24..], word(2)),
        }
    }

    #[inline]
    fn key(&self) -> ShortKey {
        ShortKey::new(SESSION).time(self.start_ms)
    }

    #[inline]
    pub fn write(&self, state: &mut KeyState) -> Result<()> {
        let head = [time_bytes(self.end_ms), self.rows.to_le_bytes(), self.totals.scope.to_le_bytes()];
        state.put(&self.key(), &[head.as_flattened(), self.totals.bytes()])
    }
}

pub struct Input {
    pub(super) times: ScalarBuffer<i64>,
    arguments: Arguments,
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
        let accumulators = Accumulators::new(aggregates.unwrap_or_default(), input, Usage::Adding);
        Self { gap_ms, time, zone, accumulators, gives_rows: aggregates.is_none() }
    }

    /// `time_ms` is any within the row's session.
    pub(crate) fn hold_row(state: &mut KeyState, time_ms: i64, number: u64, values: &[u8]) -> Result<()> {
        state.put(&ShortKey::new(ROW).time(time_ms).number(number), &[values])
    }

    #[inline]
    pub(crate) fn note_first_end(state: &mut KeyState) -> Result<()> {
        let end_ms = state.first(&[SESSION])?.map(|(_, value)| read_time(value));
        state.set_time(FIRST_END, end_ms.or(state.time(NEWEST_END)));
        Ok(())
    }

    #[inline(always)]
    fn newest(&self, state: &KeyState) -> Option<Session> {
        let (words, start_ms, end_ms) = (state.words(), state.time(NEWEST_START)?, state.time(NEWEST_END)?);
        Some(Session {
            start_ms,
            end_ms,
            rows: words[NEWEST_ROWS],
            totals: Totals::new(&words[NEWEST_TOTALS..][..self.accumulators.words], words[NEWEST_SCOPE]),
        })
    }

    #[inline(always)]
    fn set_newest(&self, state: &mut KeyState, session: &Session) {
        state.set_time(NEWEST_START, Some(session.start_ms));
        state.set_time(NEWEST_END, Some(session.end_ms));
        state.words_mut()[NEWEST_ROWS..NEWEST_TOTALS].copy_from_slice(&[session.rows, session.totals.scope]);
        self.accumulators.store(state, NEWEST_TOTALS, &session.totals);
    }

    /// Puts a row that is not within the newest session into one, and makes that the newest if it is the last.
    /// Returns the row's number, unless it is late.
    pub(super) fn place(
        &self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<Option<u64>> {
        let (start_ms, end_ms) = (input.times[row], input.times[row] + self.gap_ms);
        self.shelve_newest(state)?;
        if state.time(FIRST_END).is_none() && state.time(CLOSED).is_none() {
            // The key may have been forgotten, with sessions that closed up to here.
            state.set_time(CLOSED, context.watermark_ms.checked_sub(self.gap_ms + 1));
        }
        let reached = Self::reaching(state, end_ms + 1, start_ms)?;
        let closed_ms = state.time(CLOSED).filter(|&closed_ms| start_ms <= closed_ms);
        if let Some(closed_ms) =
            closed_ms.or((end_ms < context.watermark_ms && reached.is_none()).then_some(end_ms))
        {
            let [time, end] = [start_ms, closed_ms].map(format_time);
            context.set_late(format!("its time is {time}, and sessions of its key have closed up to {end}"));
            return Ok(None);
        }
        let number = state.count_up(ARRIVALS, context.position);
        reached.iter().try_for_each(|session| state.delete(&session.key()))?;
        let mut session = reached.unwrap_or_else(|| Session {
            start_ms,
            end_ms,
            rows: 0,
            totals: self.accumulators.empty(number),
        });
        if start_ms < session.start_ms
            && let Some(earlier) = Self::reaching(state, session.start_ms, start_ms)?
        {
            session = self.merge(state, earlier, session)?;
        }
        (session.start_ms, session.end_ms) = (session.start_ms.min(start_ms), session.end_ms.max(end_ms));
        session.rows += 1;
        self.accumulators.add(
            state,
            &mut session.totals,
            Row::In(&input.arguments, row),
            number,
            Class::All,
        )?;
        if state.next(&session.key(), 1)?.is_some() {
            session.write(state)?
        } else {
            self.set_newest(state, &session)
        }
        Self::note_first_end(state).map(|()| Some(number))
    }

    /// The last session that starts before `before_ms`, if a row at `time_ms` is within it.
    #[inline]
    fn reaching(state: &mut KeyState, before_ms: i64, time_ms: i64) -> Result<Option<Session>> {
        let last = state.previous(&ShortKey::new(SESSION).time(before_ms), &[SESSION])?;
        Ok(last.filter(|(_, value)| time_ms <= read_time(value)).map(Session::read))
    }

    /// The cells of the one with fewer rows are those that move.
    fn merge(&self, state: &mut KeyState, mut earlier: Session, mut later: Session) -> Result<Session> {
        state.delete(&earlier.key())?;
        if later.rows > earlier.rows && !self.accumulators.is_flat() {
            std::mem::swap(&mut earlier.totals, &mut later.totals);
        }
        self.accumulators.merge(state, &mut earlier.totals, &later.totals, Class::All)?;
        self.accumulators.discard(state, &later.totals)?;
        Ok(Session { end_ms: later.end_ms, rows: earlier.rows + later.rows, ..earlier })
    }

    /// The sessions that a row at this time would be in or join, in their order. None may be the newest.
    pub(super) fn joined_by(&self, state: &mut KeyState, time_ms: i64) -> Result<[Option<Session>; 2]> {
        let later = Self::reaching(state, time_ms + self.gap_ms + 1, time_ms)?;
        let earlier = later.as_ref().map(|later| Self::reaching(state, later.start_ms, time_ms));
        Ok([earlier.transpose()?.flatten(), later])
    }

    /// Among the cells, the first session that ends at this time or later.
    pub(super) fn first_ending_from(state: &mut KeyState, time_ms: i64) -> Result<Option<Session>> {
        match Self::reaching(state, time_ms + 1, time_ms)? {
            None => Ok(state.next(&ShortKey::new(SESSION).time(time_ms), 1)?.map(Session::read)),
            found => Ok(found),
        }
    }

    /// Moves the newest session among the cells.
    #[inline]
    pub(super) fn shelve_newest(&self, state: &mut KeyState) -> Result<()> {
        self.newest(state).map_or(Ok(()), |newest| newest.write(state))?;
        state.set_time(NEWEST_END, None);
        Ok(())
    }

    #[inline]
    fn bounds(&self, &Session { start_ms, end_ms, .. }: &Session) -> [[u8; 9]; 3] {
        [self.zone.wall_ms(start_ms), self.zone.wall_ms(end_ms), end_ms - 1].map(word_bytes)
    }

    /// What follows the key in a session's row.
    #[inline]
    pub(super) fn write_result(
        &self,
        state: &mut KeyState,
        session: &Session,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.accumulators.write_results(state, &session.totals, None, out)?;
        out.extend_from_slice(self.bounds(session).as_flattened());
        Ok(())
    }

    /// Forgets the sessions that end before `time_ms`. If it `emits`, it gives them first.
    #[inline]
    pub(super) fn close(
        &self,
        time_ms: i64,
        state: &mut KeyState,
        context: &mut KeyContext,
        emits: bool,
    ) -> Result<()> {
        while state.time(FIRST_END).is_some_and(|end_ms| end_ms < time_ms)
            && let Some(session) = state.first(&[SESSION])?.map(Session::read).or_else(|| self.newest(state))
        {
            let Session { end_ms, ref totals, .. } = session;
            if self.gives_rows {
                Self::emit_rows(state, end_ms, self.bounds(&session).as_flattened(), context)?;
            } else if emits && let Some(out) = context.insert_unless_paused(&[context.key]) {
                self.write_result(state, &session, out)?;
            }
            if context.is_paused() {
                return Ok(());
            }
            self.accumulators.discard(state, totals)?;
            state.delete(&session.key())?;
            state.set_time(NEWEST_END, state.time(NEWEST_END).filter(|&newest_ms| newest_ms > end_ms));
            state.set_time(CLOSED, Some(end_ms));
            Self::note_first_end(state)?;
        }
        // Once the watermark is that far, a new row of the key learns as much from it.
        if state.time(FIRST_END).is_none()
            && state.time(CLOSED).is_some_and(|ms| ms + self.gap_ms < context.watermark_ms)
        {
            state.set_time(CLOSED, None);
        }
        Ok(())
    }

    /// Emits the rows of the first session in their order of arrival.
    fn emit_rows(state: &mut KeyState, end_ms: i64, bounds: &[u8], context: &mut KeyContext) -> Result<()> {
        context.with_buffers(|_, moved, _| {
            loop {
                state.drain(&[ROW], 1, |key, values| {
                    let moves = read_time(&key[1..]) <= end_ms && moved.len() < MOVED_BYTES;
                    [&key[9..], values]
                        .into_iter()
                        .filter(|_| moves)
                        .for_each(|field| put_field(moved, &[field]));
                    moves
                })?;
                let mut fields = &moved[..];
                if fields.is_empty() {
                    return Ok::<_, crate::Error>(());
                }
                while !fields.is_empty() {
                    state.put(
                        &ShortKey::new(LEAVING).bytes(take_field(&mut fields)),
                        &[take_field(&mut fields)],
                    )?;
                }
                moved.clear();
            }
        })?;
        state.drain(&[LEAVING], 1, |_, values| context.insert_unless_paused(&[values, bounds]).is_some())
    }
}

impl Logic for Sessions {
    type Input = Input;

    const NAME: &str = "session";

    fn words(&self) -> usize {
        NEWEST_TOTALS + self.accumulators.words
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        Ok(Input {
            times: rows.times(self.time).clone(),
            arguments: self.accumulators.arguments(&rows.batch)?,
            values: self.gives_rows.then(|| Keys::pack(rows.batch.columns(), rows.len())).transpose()?,
        })
    }

    #[inline(always)]
    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let time_ms = input.times[row];
        let within = state
            .time(NEWEST_END)
            .filter(|&end_ms| time_ms <= end_ms && state.time(NEWEST_START) <= Some(time_ms));
        let number = match within.filter(|_| state.time(CLOSED) < Some(time_ms)) {
            Some(old_end_ms) => {
                let (number, end_ms) =
                    (state.count_up(ARRIVALS, context.position), old_end_ms.max(time_ms + self.gap_ms));
                state.count_up(NEWEST_ROWS, 0);
                state.set_time(NEWEST_END, Some(end_ms));
                if state.time(FIRST_END) == Some(old_end_ms) {
                    state.set_time(FIRST_END, Some(end_ms));
                }
                let scope = state.words()[NEWEST_SCOPE];
                self.accumulators.change(
                    state,
                    (NEWEST_TOTALS, scope),
                    (&input.arguments, row),
                    number,
                    true,
                )?;
                Some(number)
            }
            None => self.place(input, row, state, context)?,
        };
        input
            .values
            .as_ref()
            .zip(number)
            .map_or(Ok(()), |(values, number)| Self::hold_row(state, time_ms, number, values.get(row)))
    }

    #[inline(always)]
    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        state.time(FIRST_END).or_else(|| Some(state.time(CLOSED)? + self.gap_ms)).map(|ms| ms + 1)
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        self.close(time_ms, state, context, true)
    }

    #[inline]
    fn only_forgets(&self, state: &KeyState) -> bool {
        state.time(FIRST_END).is_none()
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }

    fn lag_ms(&self) -> i64 {
        1
    }
}
