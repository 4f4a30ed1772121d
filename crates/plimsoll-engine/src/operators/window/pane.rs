//! The aggregates of one stretch of time, by key.

use std::ops::Range;

use super::Input;
use super::front::Front;
use super::table::Tables;
use crate::keys::{self, KEY_GROUPS, group_of, prefetch, same_bytes};
use crate::operators::aggregate::Accumulators;

const BLOCK_ROWS: usize = 128;
/// With more keys than this in a group, a pane's keys are mostly out of the processor's cache.
const CACHED_KEYS: usize = 64;
/// With more than this, the wait for memory costs more than copying a row does.
const DEFERRING_KEYS: usize = 256;

/// How rows reach their accumulators. A pane moves on as it grows, and each way gives the same bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    ThroughFront,
    Direct,
    Deferred,
}

pub(super) struct Pane {
    tables: Box<Tables>,
    front: Front,
    way: Way,
}

impl Default for Pane {
    fn default() -> Self {
        Self {
            tables: Box::new([const { None }; KEY_GROUPS]),
            front: Front::default(),
            way: Way::ThroughFront,
        }
    }
}

impl Pane {
    /// The tables, with every row in them.
    pub fn settled(&mut self, shape: &Accumulators) -> &mut Tables {
        self.front.give_back(&mut self.tables, shape);
        if self.way == Way::Deferred {
            self.tables.iter_mut().flatten().for_each(|table| table.settle(shape));
        }
        &mut self.tables
    }

    pub fn is_empty(&self) -> bool {
        self.tables.iter().all(Option::is_none)
    }

    /// Moves the tables of `groups` to `other`, which has none of them. It takes no longer with many keys.
    pub fn move_to(&mut self, other: &mut Self, groups: Range<usize>, shape: &Accumulators) {
        for pane in [&mut *self, &mut *other] {
            pane.front.give_back(&mut pane.tables, shape);
        }
        other.way = other.way.max(self.way);
        for group in groups {
            other.tables[group] = self.tables[group].take().or(other.tables[group].take());
        }
    }

    pub fn add(&mut self, input: &Input, mut rows: Range<usize>, shape: &Accumulators) {
        let is_flat = shape.boxes == 0;
        if let Some(keys) = input.keys.as_words().filter(|_| is_flat && self.way == Way::ThroughFront) {
            rows = self.front.add(&mut self.tables, keys, input, rows, shape);
            if rows.is_empty() {
                return;
            }
            self.way = Way::Direct;
        }
        self.front.give_back(&mut self.tables, shape);
        while !rows.is_empty() && self.way != Way::Deferred {
            let block = rows.start..rows.end.min(rows.start + BLOCK_ROWS);
            rows.start = block.end;
            if self.add_block(input, block, shape) > DEFERRING_KEYS && is_flat {
                self.way = Way::Deferred;
            }
        }
        for row in rows {
            let hash = keys::hash(input.keys.get(row));
            self.tables[group_of(hash)].get_or_insert_default().defer(input, row, hash as u32, shape);
        }
    }

    /// Each step is done for all rows in turn, so that their waits for memory overlap. Returns the number of
    /// keys in one of the tables.
    fn add_block(&mut self, input: &Input, rows: Range<usize>, shape: &Accumulators) -> usize {
        let (mut hashes, mut slots) = ([0; BLOCK_ROWS], [u32::MAX; BLOCK_ROWS]);
        let (hashes, tables) = (&mut hashes[..rows.len()], &mut *self.tables);
        hashes.iter_mut().zip(rows.clone()).for_each(|(hash, row)| *hash = keys::hash(input.keys.get(row)));
        let table = |hash: u64| tables[group_of(hash)].as_deref();
        let table_len = hashes.first().and_then(|&hash| table(hash)).map_or(0, |table| table.len());
        if table_len > CACHED_KEYS {
            hashes.iter().for_each(|&hash| table(hash).into_iter().for_each(|table| table.warm(hash)));
        }
        for (slot, &hash) in slots.iter_mut().zip(&*hashes) {
            *slot = table(hash).and_then(|table| table.likely_slot(hash)).unwrap_or(u32::MAX);
        }
        if table_len > CACHED_KEYS {
            let known = slots.iter().zip(&*hashes).filter(|&(&slot, _)| slot != u32::MAX);
            let known = known.filter_map(|(&slot, &hash)| Some((table(hash)?, slot as usize)));
            known.clone().for_each(|(table, slot)| table.warm_slot(slot, shape));
            known.for_each(|(table, slot)| prefetch(table.key(slot).first()));
        }
        for ((&slot, &hash), row) in slots.iter().zip(&*hashes).zip(rows) {
            let (table, key) = (tables[group_of(hash)].get_or_insert_default(), input.keys.get(row));
            let is_known = slot != u32::MAX && same_bytes(table.key(slot as usize), key);
            let slot = if is_known { slot as usize } else { table.slot(key, hash as u32, shape) };
            shape.update(table.cells_mut(slot, shape), &input.arguments, row, input.rows.positions[row]);
        }
        table_len
    }
}
