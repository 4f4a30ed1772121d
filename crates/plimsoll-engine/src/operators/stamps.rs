//! Keeps the clock and the random numbers that a row was given, so that it is taken back as it came.

use xxhash_rust::xxh3::xxh3_128;

use super::keyed::{KeyContext, Logic};
use crate::error::Result;
use crate::flow::Rows;
use crate::keys::{Keys, MapKey, ShortKey};
use crate::store::KeyState;

const ARRIVALS: usize = 0;

/// The first `columns` of its input are the row, and the rest are its stamps. A cell's key is a hash of the row
/// and its number.
#[derive(Clone)]
pub struct Stamps {
    pub columns: usize,
}

impl Logic for Stamps {
    type Input = [Keys; 2];

    const NAME: &str = "stamps";

    fn words(&self) -> usize {
        ARRIVALS + 1
    }

    fn prepare(&self, rows: &Rows) -> Result<[Keys; 2]> {
        let (values, stamps) = rows.batch.columns().split_at(self.columns);
        Ok([Keys::pack(values, rows.len())?, Keys::pack(stamps, rows.len())?])
    }

    fn on_row(
        &mut self,
        [values, stamps]: &[Keys; 2],
        row: usize,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (values, stamps) = (values.get(row), stamps.get(row));
        let hash = MapKey::of([&[0], &xxh3_128(values).to_le_bytes()]);
        if context.change.adds() {
            context.emit(context.change, &[values, stamps]);
            let number = ShortKey::default().number(state.count_up(ARRIVALS, 0));
            return state.put(&MapKey::of([&hash, &number]), &[stamps]);
        }
        let Some((key, given)) = state.first(&hash)? else {
            // Its time to live has passed.
            context.emit(context.change, &[values, stamps]);
            return Ok(());
        };
        context.emit(context.change, &[values, given]);
        let key = MapKey::from(key);
        state.delete(&key)
    }

    fn due_ms(&self, _state: &KeyState) -> Option<i64> {
        None
    }

    fn on_timer(&mut self, _time_ms: i64, _state: &mut KeyState, _context: &mut KeyContext) -> Result<()> {
        Ok(())
    }

    fn is_spent(&self, state: &KeyState) -> bool {
        !state.has_cells()
    }
}
