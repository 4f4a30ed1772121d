//! The rows that an updating result has at present, held by key.

use plimsoll_time::END_OF_TIME;

use super::keyed::{KeyContext, Logic, RowList};
use crate::error::Result;
use crate::flow::{Change, Rows};
use crate::keys::{Keys, ShortKey};
use crate::store::KeyState;

/// A key's words: how many rows have come, and how many are held. Each row's cell has its number.
const ARRIVALS: usize = 0;
const HELD: usize = 1;
const ROW: u8 = 0;
const LIST: RowList = RowList { is_retracted: true, header_bytes: 0 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    /// The newest row of each key, as it changes. When that is taken back, the one before it shows again.
    Newest,
    /// When the input ends, the newest row of each key.
    NewestAtEnd,
    /// When the input ends, every row that was not taken back.
    AllAtEnd,
}

#[derive(Clone)]
pub struct Latest(pub Showing);

impl Latest {
    pub(crate) fn hold(state: &mut KeyState, values: &[u8]) -> Result<()> {
        let key = ShortKey::new(ROW).number(state.count_up(ARRIVALS, 0));
        state.count_up(HELD, 0);
        LIST.add(state, &key, 1, &[], values)
    }
}

impl Logic for Latest {
    type Input = Keys;

    const NAME: &str = "latest";

    fn words(&self) -> usize {
        HELD + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<Keys> {
        Keys::pack(rows.batch.columns(), rows.len())
    }

    fn on_row(
        &mut self,
        input: &Keys,
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (values, shows_changes) = (input.get(row), self.0 == Showing::Newest);
        if context.change.adds() {
            if self.0 == Showing::NewestAtEnd {
                state.clear()?;
            }
            if shows_changes {
                context.emit(if self.is_spent(state) { Change::Insert } else { Change::After }, &[values]);
            }
            return Self::hold(state, values);
        }
        let Some(key) = LIST.find(state, &[ROW], values)? else { return Ok(()) };
        LIST.remove(state, &key, values)?;
        state.words_mut()[HELD] -= 1;
        match state.last(&[ROW])? {
            _ if !shows_changes => {}
            Some((newest, _)) if *newest > *key => {}
            Some((_, before)) => _ = context.emit(Change::After, &[before]),
            None => _ = context.emit(Change::Delete, &[values]),
        }
        Ok(())
    }

    fn due_ms(&self, state: &KeyState) -> Option<i64> {
        (self.0 != Showing::Newest && !self.is_spent(state)).then_some(END_OF_TIME)
    }

    fn on_timer(&mut self, _time_ms: i64, state: &mut KeyState, context: &mut KeyContext) -> Result<()> {
        state.drain(&[ROW], 1, |_, values| context.insert_unless_paused(&[values]).is_some())
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        state.words()[HELD] == 0
    }
}
