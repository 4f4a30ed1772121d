//! Keyed operators in format 1: for each key group, a list of keys with their states and timers.

use std::any::Any;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::totals::{OldTotals, Parts};
use super::{Old, misfit};
use crate::custom::cache::put_state;
use crate::custom::{Stateful, stateful};
use crate::error::Result;
use crate::keys::{self, Blob, put_field, word_bytes};
use crate::operators::aggregate::Accumulators;
use crate::operators::join::temporal;
use crate::operators::keyed::{store_for, touch};
use crate::operators::pattern::matcher::{Matcher, Run, row_key};
use crate::operators::session::{self, Session};
use crate::operators::{
    Function, GroupAggregate, Join, Keyed, Latest, Logic, Over, Pace, Recognizer, Sessions, TemporalJoin,
    TopN, group, over,
};
use crate::state::KeyGroupSnapshot;
use crate::store::{KeyState, ONLY_NAMESPACE, Store};

#[derive(Deserialize)]
struct Entry<S> {
    key: Blob,
    state: S,
    touched_ms: i64,
    /// The least of all times if there was none.
    timer_ms: i64,
}

pub(super) trait Migrated: Logic {
    type State: DeserializeOwned;

    fn import(&self, old: Self::State, state: &mut KeyState) -> Result<()>;
}

/// `import` fills the key's state, and returns the time of its timer.
pub(super) fn import_key(
    store: &mut Store,
    key: &[u8],
    import: impl FnOnce(&mut KeyState) -> Result<Option<i64>>,
) -> Result<()> {
    let hash = keys::hash(key);
    let mut state = store.open(ONLY_NAMESPACE, key, hash)?;
    if let Some(timer) = import(&mut state)?.and_then(|time_ms| state.wake_by(time_ms)) {
        store.add_timer(timer, hash);
    }
    store.make_room()
}

/// Gives nothing if `factory` is not that of an `L`.
pub(super) fn migrate<L: Migrated>(factory: &dyn Any, old: Old) -> Option<Result<Vec<KeyGroupSnapshot>>> {
    let logic = &factory.downcast_ref::<Keyed<L>>()?.logic;
    let mut store = store_for(logic.words(), old.storage, old.operator);
    let imported = old.snapshots.iter().try_for_each(|snapshot| {
        snapshot.decode::<Vec<Entry<L::State>>>()?.into_iter().try_for_each(|entry| {
            import_key(&mut store, &entry.key, |state| {
                touch(state, entry.touched_ms);
                logic.import(entry.state, state)?;
                Ok(Some(entry.timer_ms).filter(|&timer_ms| timer_ms != i64::MIN))
            })
        })
    });
    Some(imported.and_then(|()| store.save()))
}

/// A program's operator had a map from keys to states, and then a set of times with keys.
pub(super) fn migrate_program(program: &Stateful, old: Old) -> Result<Vec<KeyGroupSnapshot>> {
    let mut store = store_for(stateful::WORDS, old.storage, old.operator);
    for snapshot in old.snapshots {
        let (keys, mut rest): (usize, _) = postcard::take_from_bytes(&snapshot.bytes)?;
        for _ in 0..keys {
            let ((key, has_state), encoded): ((Blob, bool), _) = postcard::take_from_bytes(rest)?;
            rest = if has_state { (program.skip_state)(encoded)? } else { return Err(misfit()) };
            import_key(&mut store, &key, |state| {
                put_state(state, &encoded[..encoded.len() - rest.len()]).map(|()| None)
            })?;
        }
        for (time_ms, key) in postcard::from_bytes::<Vec<(i64, Blob)>>(rest)? {
            import_key(&mut store, &key, |state| {
                stateful::change_timers(state, &[(time_ms, true)]).map(|()| stateful::first_timer_ms(state))
            })?;
        }
    }
    store.save()
}

impl Migrated for GroupAggregate {
    /// Its rows, its totals, the results last given, and when it was due.
    type State = (u64, OldTotals, Option<Vec<u8>>, Option<i64>);

    fn import(&self, (rows, old, shown, due_ms): Self::State, state: &mut KeyState) -> Result<()> {
        let accumulators = &self.accumulators;
        state.words_mut()[group::ROWS] = rows;
        if rows > 0 {
            let mut totals = accumulators.empty(0);
            Parts::of(&old, accumulators, accumulators.retracts())?.add_to(
                state,
                &mut totals,
                accumulators,
            )?;
            accumulators.store(state, group::TOTALS, &totals);
        }
        if self.pace == Pace::AtEnd {
            return Ok(());
        }
        state.set_time(self.due_word(), due_ms);
        // There were no carries, which are the last of the results.
        let carries = word_bytes(0).repeat(accumulators.results() - accumulators.all.len());
        shown.map_or(Ok(()), |shown| state.set_value(&[&[1], &shown, &carries]))
    }
}

impl Migrated for Join {
    /// For each side, each row's time, whether it has matched, and its values.
    type State = [Vec<(i64, bool, Blob)>; 2];

    fn import(&self, sides: Self::State, state: &mut KeyState) -> Result<()> {
        let mut rows =
            sides.iter().enumerate().flat_map(|(side, rows)| rows.iter().map(move |row| (side, row)));
        rows.try_for_each(|(side, (time_ms, has_matched, values))| {
            self.hold(state, side, *time_ms, *has_matched, values)
        })
    }
}

impl Migrated for TemporalJoin {
    /// The waiting rows, the versions, whether some were forgotten, and how far rows had been joined.
    type State = (Vec<(i64, Blob)>, Vec<(i64, Blob)>, bool, Option<i64>);

    fn import(
        &self,
        (waiting, versions, has_forgotten, joined_ms): Self::State,
        state: &mut KeyState,
    ) -> Result<()> {
        state.words_mut()[temporal::HAS_FORGOTTEN] = has_forgotten.into();
        state.set_time(temporal::JOINED, joined_ms);
        waiting.iter().try_for_each(|(time_ms, values)| Self::hold(state, true, *time_ms, values))?;
        versions.iter().try_for_each(|(time_ms, values)| Self::hold(state, false, *time_ms, values))
    }
}

impl Migrated for Latest {
    type State = Vec<Blob>;

    fn import(&self, rows: Self::State, state: &mut KeyState) -> Result<()> {
        rows.iter().try_for_each(|values| Self::hold(state, values))
    }
}

impl Migrated for TopN {
    /// Each row's order and values, when they were due, and the time of the first row if that had been given.
    type State = (Vec<(Blob, Vec<u8>)>, Option<i64>, Option<i64>);

    fn import(&self, (mut rows, due_ms, given_ms): Self::State, state: &mut KeyState) -> Result<()> {
        self.time_word().into_iter().for_each(|word| state.set_time(word, due_ms.or(given_ms)));
        if self.later_wins_ties {
            rows.reverse();
        }
        rows.iter().try_for_each(|(order, values)| self.hold(state, order, values))
    }
}

impl Migrated for Sessions {
    /// Each session's start, end, totals and rows; and the end of the last that had closed.
    type State = (Vec<(i64, i64, OldTotals, Vec<(u64, Blob)>)>, Option<i64>);

    fn import(&self, (open, closed_ms): Self::State, state: &mut KeyState) -> Result<()> {
        state.set_time(session::CLOSED, closed_ms);
        let mut rows = Vec::new();
        for (start_ms, end_ms, old, own) in open {
            let mut totals = self.accumulators.empty(state.count_up(session::ARRIVALS, 0));
            Parts::of(&old, &self.accumulators, false)?.add_to(state, &mut totals, &self.accumulators)?;
            Session { start_ms, end_ms, rows: 0, totals }.write(state)?;
            rows.extend(own.into_iter().map(|(position, values)| (position, start_ms, values)));
        }
        rows.sort_by_key(|&(position, ..)| position);
        for (position, start_ms, values) in rows {
            let number = state.count_up(session::ARRIVALS, position);
            Self::hold_row(state, start_ms, number, &values)?;
        }
        Self::note_first_end(state)
    }
}

#[derive(Deserialize)]
pub(super) struct History {
    /// Each row's time, values, lagged values and totals.
    waiting: Vec<(i64, Blob, Vec<Blob>, OldTotals)>,
    /// The oldest is last. Each has its place, and the totals from it to the newest of these.
    older: Vec<(i64, OldTotals)>,
    newer: Vec<(i64, OldTotals)>,
    /// Of `newer`; or with no bound, of every row.
    total: Option<OldTotals>,
    /// The newest is first.
    lagged: Vec<Vec<Blob>>,
    rows: i64,
    last_ms: Option<i64>,
}

fn as_fields(values: &[Blob], out: &mut Vec<u8>) {
    values.iter().for_each(|value| put_field(out, &[value]));
}

impl Migrated for Over {
    type State = History;

    fn import(&self, mut old: History, state: &mut KeyState) -> Result<()> {
        let (sliding, accumulators, rows) =
            (&self.sliding, &self.sliding.accumulators, old.rows.cast_unsigned());
        let holds_values =
            |it: &crate::operators::Aggregate| it.distinct || matches!(it.function, Function::Join(_));
        let retracts = sliding.is_bounded && accumulators.all.iter().any(|it| holds_values(&it.aggregate));
        state.words_mut()[over::ROWS] = rows;
        state.set_time(over::LAST, old.last_ms);
        for (number, values) in (0..rows).rev().zip(&old.lagged).collect::<Vec<_>>().into_iter().rev() {
            let mut fields = Vec::new();
            as_fields(values, &mut fields);
            self.hold_lagged(state, number, &fields)?;
        }
        for (time_ms, values, lagged, totals) in &old.waiting {
            let (mut row, mut fields) = (Vec::new(), Vec::new());
            as_fields(lagged, &mut fields);
            [&**values, &fields].into_iter().for_each(|field| put_field(&mut row, &[field]));
            Parts::of(totals, accumulators, retracts)?.write_row(accumulators, &mut row);
            Self::hold(state, *time_ms, &row)?;
        }
        if !self.has_aggregates() {
            return Ok(());
        }
        sliding.extend(state, i64::MAX)?;
        // Of peers, the oldest has the totals of them all.
        old.older.reverse();
        old.older.dedup_by_key(|(place, _)| *place);
        for (place, totals) in &old.older {
            let parts = Parts::of(totals, accumulators, false)?;
            sliding.add_older(state, *place, |state, item| parts.add_to(state, item, accumulators))?;
        }
        if !sliding.is_bounded {
            old.newer.extend(old.total.map(|total| (0, total)));
        }
        for (number, (place, totals)) in (rows.saturating_sub(old.newer.len() as u64)..).zip(&old.newer) {
            let (parts, mut row) = (Parts::of(totals, accumulators, retracts)?, Vec::new());
            if sliding.is_bounded {
                parts.write_row(accumulators, &mut row);
                sliding.add(state, *place, crate::operators::aggregate::Row::Stored(&row), number)?;
            } else {
                sliding.add_with(state, *place, |state, running, _| {
                    parts.add_to(state, running, accumulators)
                })?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(super) struct Event {
    time_ms: i64,
    tiebreak: Blob,
    passes: u64,
    held: Vec<Blob>,
    totals: Vec<OldTotals>,
}

/// A run's start, the rows of each variable, and the totals of each scope.
type OldRun = (u64, Vec<u32>, Vec<OldTotals>);

impl Event {
    fn fields(&self, scopes: &[Accumulators]) -> Result<Vec<u8>> {
        let mut fields = Vec::new();
        put_field(&mut fields, &[&self.passes.to_le_bytes()]);
        as_fields(&self.held, &mut fields);
        for (scope, totals) in scopes.iter().zip(&self.totals) {
            let mut arguments = Vec::new();
            Parts::of(totals, scope, false)?.write_row(scope, &mut arguments);
            put_field(&mut fields, &[&arguments]);
        }
        Ok(fields)
    }
}

impl Migrated for Recognizer {
    /// The waiting rows, those of the runs with the number of the first, and the partial and complete runs.
    type State = (Vec<Event>, Vec<Event>, u64, Vec<OldRun>, Vec<OldRun>);

    fn import(
        &self,
        (waiting, rows, first_row, partial, complete): Self::State,
        state: &mut KeyState,
    ) -> Result<()> {
        let scopes = &self.accumulators;
        waiting
            .iter()
            .try_for_each(|row| Self::hold(state, row.time_ms, &row.tiebreak, &row.fields(scopes)?))?;
        (first_row..)
            .zip(&rows)
            .try_for_each(|(number, row)| state.put(&row_key(number), &[&row.fields(scopes)?]))?;
        let run = |(start, counts, totals): OldRun| {
            let start_ms = start
                .checked_sub(first_row)
                .and_then(|index| rows.get(index as usize))
                .ok_or_else(misfit)?
                .time_ms;
            let parts = scopes.iter().zip(&totals).map(|(scope, totals)| Parts::of(totals, scope, false));
            let words =
                parts.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|parts| parts.words.words).collect();
            Ok(Run { start, start_ms, counts, words })
        };
        let matcher = Matcher {
            rows: first_row + rows.len() as u64,
            partial: partial.into_iter().map(run).collect::<Result<_>>()?,
            complete: complete.into_iter().map(run).collect::<Result<_>>()?,
        };
        self.store(&matcher, state, &mut Vec::new())
    }
}
