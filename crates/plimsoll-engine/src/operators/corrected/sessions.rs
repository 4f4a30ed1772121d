//! Sessions that are corrected. One whose bounds change is deleted, and given anew when its end has passed.

use super::correct;
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::operators::keyed::{KeyContext, Logic};
use crate::operators::session::{Input, Session, Sessions};
use crate::store::KeyState;

/// A key has one more word than under [`Sessions`]: the end of its first session that has yet to be given.
#[derive(Clone)]
pub struct CorrectedSessions {
    /// They give aggregates, and not rows.
    pub sessions: Sessions,
    pub lateness_ms: i64,
}

impl CorrectedSessions {
    fn next_end_word(&self) -> usize {
        self.sessions.words()
    }

    fn note_next_end(&self, state: &mut KeyState, from_ms: i64) -> Result<()> {
        let next = Sessions::first_ending_from(state, from_ms)?;
        state.set_time(self.next_end_word(), next.map(|session| session.end_ms));
        Ok(())
    }

    /// The plain sessions close, and so are forgotten, under a watermark that is lower by the lateness.
    fn delayed<T>(&self, context: &mut KeyContext, work: impl FnOnce(&mut KeyContext) -> T) -> T {
        let watermark_ms = context.watermark_ms;
        context.watermark_ms = watermark_ms.saturating_sub(self.lateness_ms);
        let result = work(context);
        context.watermark_ms = watermark_ms;
        result
    }

    /// The session's row, which is empty unless the watermark has passed its end.
    fn given(
        &self,
        state: &mut KeyState,
        session: Option<&Session>,
        context: &KeyContext,
    ) -> Result<Vec<u8>> {
        let mut row = Vec::new();
        if let Some(session) = session.filter(|session| session.end_ms < context.watermark_ms) {
            row.extend_from_slice(context.key);
            self.sessions.write_result(state, session, &mut row)?;
        }
        Ok(row)
    }
}

impl Logic for CorrectedSessions {
    type Input = Input;

    const NAME: &str = "corrected-session";

    fn words(&self) -> usize {
        self.next_end_word() + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Input> {
        self.sessions.prepare(rows)
    }

    fn on_row(
        &mut self,
        input: &Input,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let time_ms = input.times[row];
        let [earlier, later] = self.sessions.joined_by(state, time_ms)?;
        let old =
            [self.given(state, later.as_ref(), context)?, self.given(state, earlier.as_ref(), context)?];
        if self.delayed(context, |context| self.sessions.place(input, row, state, context))?.is_none() {
            return Ok(());
        }
        self.sessions.shelve_newest(state)?;
        let session = Sessions::first_ending_from(state, time_ms)?;
        let new = self.given(state, session.as_ref(), context)?;
        let bounds = |session: Option<Session>| session.map(|session| (session.start_ms, session.end_ms));
        if bounds(later) == bounds(session) {
            correct(context, &old[0], &new);
        } else {
            old.iter().for_each(|old| correct(context, old, &[]));
            correct(context, &[], &new);
        }
        self.note_next_end(state, context.watermark_ms)
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        let forgetting_ms = self.sessions.due_ms(state)? + self.lateness_ms;
        Some(state.time(self.next_end_word()).map_or(forgetting_ms, |end_ms| forgetting_ms.min(end_ms + 1)))
    }

    fn on_timer(&mut self, time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        while let Some(end_ms) = state.time(self.next_end_word()).filter(|&end_ms| end_ms < time_ms)
            && let Some(session) = Sessions::first_ending_from(state, end_ms)?
        {
            if context.pauses() {
                return Ok(());
            }
            self.sessions.write_result(state, &session, context.emit(Change::Insert, &[context.key]))?;
            self.note_next_end(state, end_ms + 1)?;
        }
        let delayed_ms = time_ms.saturating_sub(self.lateness_ms);
        self.delayed(context, |context| self.sessions.close(delayed_ms, state, context, false))
    }

    fn is_spent(&self, _state: &KeyState) -> bool {
        true
    }

    fn lag_ms(&self) -> i64 {
        self.sessions.lag_ms()
    }
}
