//! Windows in format 1: for each key group and pane, a table of keys and their totals.

use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::keyed::import_key;
use super::totals::{Boxed, Parts, old_width};
use super::{Old, misfit};
use crate::error::Result;
use crate::keys;
use crate::operators::WindowAggregate;
use crate::operators::aggregate::Accumulators;
use crate::operators::keyed::{Logic, store_for};
use crate::operators::window::overlapping::Overlapping;
use crate::operators::window::pane_store;
use crate::state::KeyGroupSnapshot;

#[derive(Deserialize)]
struct Table {
    key_bytes: ByteBuf,
    key_ends: Vec<usize>,
    words: Vec<u64>,
    boxes: Vec<Boxed>,
}

/// Shows `take` each pane with each of its keys, the panes of a key in their order.
fn for_each_key(
    old: Old,
    accumulators: &Accumulators,
    mut take: impl FnMut(i64, &[u8], Parts) -> Result<()>,
) -> Result<()> {
    let widths =
        Vec::from_iter(accumulators.all.iter().filter_map(|accumulator| old_width(accumulator, false)));
    let (words, boxes) = (widths.iter().sum::<usize>(), accumulators.all.len() - widths.len());
    for snapshot in old.snapshots {
        for (pane, table) in snapshot.decode::<Vec<(i64, Table)>>()? {
            for (slot, (start, &end)) in
                [0].into_iter().chain(table.key_ends.iter().copied()).zip(&table.key_ends).enumerate()
            {
                let held = table.words.get(slot * words..).zip(table.boxes.get(slot * boxes..));
                let (key, (words, boxes)) = table.key_bytes.get(start..end).zip(held).ok_or_else(misfit)?;
                take(pane, key, Parts::new(words, boxes, accumulators, false)?)?;
            }
        }
    }
    Ok(())
}

pub(super) fn migrate(plan: &WindowAggregate, old: Old) -> Result<Vec<KeyGroupSnapshot>> {
    if let Some(accumulators) = plan.merged_accumulators() {
        let mut store = pane_store(&accumulators, old.storage, old.operator);
        for_each_key(old, &accumulators, |pane, key, parts| {
            let mut state = store.open(pane, key, keys::hash(key))?;
            accumulators.use_sets(&mut state, 0);
            let mut totals = accumulators.load(&state, 0);
            parts.add_to(&mut state, &mut totals, &accumulators)?;
            accumulators.store(&mut state, 0, &totals);
            store.make_room()
        })?;
        return store.save();
    }
    let logic = Overlapping::new(plan.clone());
    let (accumulators, mut store) =
        (&logic.sliding.accumulators, store_for(logic.words(), old.storage, old.operator));
    for_each_key(old, accumulators, |pane, key, parts| {
        import_key(&mut store, key, |state| {
            // No pane has entered the frame yet, so this is asked for the pane's totals alone.
            logic
                .sliding
                .add_with(state, pane, |state, totals, _| parts.add_to(state, totals, accumulators))?;
            logic.note_pane(state, pane, i64::MIN);
            Ok(logic.due_ms(state))
        })
    })?;
    store.save()
}
