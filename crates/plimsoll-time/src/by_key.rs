//! The watermark of a table that names its key, and the time of each key.
//!
//! A key's last row and its beat say when its next row is due. The earliest of those times may *lead* the
//! partitions' watermark, and a key that has earned it may *hold* that back. `docs/time-by-key.md` explains the method.

mod beat;
mod disorder;
mod keys;
mod lead;
mod patience;

use serde::{Deserialize, Serialize};

use self::disorder::Disorder;
use self::keys::Keys;
pub use self::keys::{LaggingKey, MAX_TRACKED_KEYS};
use self::lead::Lead;
use self::patience::Patience;
use crate::snapshot::{self, Kind};
use crate::{Advance, Experience, NO_WATERMARK, Observations, Policy, PolicySpec, SnapshotError};

/// Rows of one partition, in their order of arrival.
pub struct KeyedRows<'a> {
    pub events_ms: &'a [i64],
    pub arrivals_ms: Option<&'a [i64]>,
    pub key_hashes: &'a [u64],
    /// The key of the row at an index, as a person would know it.
    pub key_name: &'a dyn Fn(usize) -> String,
}

/// Where the rest of the table stands while one partition is read.
#[derive(Clone, Copy)]
pub struct Standing {
    pub watermark_ms: i64,
    /// The lowest watermark of the other partitions.
    pub others_ms: i64,
    /// The watermark may not pass this, whatever the keys say.
    pub ceiling_ms: i64,
    /// The partition's turn ends once its watermark is above this.
    pub stop_above_ms: i64,
}

pub struct KeyAware {
    late_rate: f64,
    min_wait_ms: i64,
    max_wait_ms: i64,
    state: State,
    seen: Observations,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    rows: u64,
    /// The newest time that any partition trusts.
    newest_ms: Option<i64>,
    keys: Keys,
    lead: Lead,
    patience: Patience,
    disorder: Disorder,
}

impl KeyAware {
    /// There is none unless the policy is the adaptive one.
    pub fn new(spec: &PolicySpec, saved: Option<&[u8]>) -> Result<Option<Self>, SnapshotError> {
        let &PolicySpec::Adaptive { late_rate, min_wait_ms, max_wait_ms } = spec else { return Ok(None) };
        let saved = saved.map(|bytes| snapshot::decode::<State, State>(Kind::KeyAware, bytes)).transpose()?;
        let mut state = saved.unwrap_or_default();
        state.keys.index();
        let max_wait_ms = max_wait_ms.unwrap_or(i64::MAX);
        Ok(Some(Self { late_rate, min_wait_ms, max_wait_ms, state, seen: Observations::default() }))
    }

    /// As [`Policy::observe_with`], but the advances are those of the table's watermark. For each row that it takes,
    /// it appends to `key_times_ms` the time that the row's key has reached, or [`NO_WATERMARK`].
    pub fn observe(
        &mut self,
        (policy, experience): (&mut dyn Policy, &mut Experience),
        rows: &KeyedRows,
        mut standing: Standing,
        seen: &mut Observations,
        key_times_ms: &mut Vec<i64>,
    ) -> usize {
        for (row, (&event_ms, &hash)) in rows.events_ms.iter().zip(rows.key_hashes).enumerate() {
            let slot = self.state.keys.find(hash);
            // A row that its key was waited for says nothing of how long to wait for the others.
            let is_overdue = event_ms < policy.watermark_ms()
                && slot.is_some_and(|slot| self.state.keys.beat(slot).is_reliable());
            let was_held = is_overdue && event_ms >= standing.watermark_ms;
            let shown_ms = if was_held { policy.watermark_ms() } else { event_ms };
            let arrival_ms = rows.arrivals_ms.map(|arrivals_ms| &arrivals_ms[row..=row]);
            policy.observe_with(experience, &[shown_ms], arrival_ms, i64::MAX, &mut self.seen);
            self.seen.advances.clear();
            seen.far_ahead.extend(self.seen.far_ahead.pop().map(|_| row));

            self.state.rows += 1;
            if policy.watermark_ms() > NO_WATERMARK {
                let (trusted_ms, newest_ms) = (policy.newest_trusted_ms(), &mut self.state.newest_ms);
                self.state
                    .patience
                    .count(newest_ms.map_or(0, |ms| trusted_ms.saturating_sub(ms).max(0)), self.late_rate);
                *newest_ms = Some(trusted_ms).max(*newest_ms);
            }
            let is_trusted = self.state.newest_ms.is_some_and(|newest_ms| event_ms <= newest_ms);
            let mut key_ms = NO_WATERMARK;
            if is_trusted {
                let slot =
                    slot.or_else(|| self.state.keys.add(hash, self.state.rows, || (rows.key_name)(row)));
                self.learn(slot, event_ms, standing.watermark_ms, is_overdue);
                let reached_ms = slot.and_then(|slot| self.state.keys.beat(slot).reached_ms());
                key_ms = reached_ms
                    .unwrap_or(event_ms)
                    .min(event_ms)
                    .saturating_sub(self.state.disorder.wait_ms().max(self.min_wait_ms));
            }
            key_times_ms.push(key_ms);

            let watermark_ms =
                self.watermark_ms(policy.watermark_ms().min(standing.others_ms)).min(standing.ceiling_ms);
            if watermark_ms > standing.watermark_ms {
                standing.watermark_ms = watermark_ms;
                seen.advances.push(Advance { row, watermark_ms });
                if policy.watermark_ms() < watermark_ms {
                    policy.raise_to(watermark_ms);
                }
            }
            if policy.watermark_ms() > standing.stop_above_ms {
                return row + 1;
            }
        }
        rows.events_ms.len()
    }

    fn learn(&mut self, slot: Option<usize>, event_ms: i64, watermark_ms: i64, is_overdue: bool) {
        let State { newest_ms, keys, lead, patience, disorder, .. } = &mut self.state;
        lead.count(event_ms, watermark_ms, self.late_rate);
        let Some(slot) = slot else { return };
        let beat = keys.beat(slot);
        // A straggler of a key that keeps up is paid for from the table's budget, and must not slow every key.
        let is_straggler = event_ms < watermark_ms && beat.last_ms >= Some(watermark_ms);
        let lag_in_key_ms = if is_straggler { 0 } else { beat.lag_ms(event_ms) };
        disorder.count(lag_in_key_ms, self.late_rate);
        let lag_ms = newest_ms.map_or(0, |newest_ms| newest_ms - event_ms);
        let is_backlog = is_overdue && lag_ms > patience.least_ms(beat, self.late_rate);
        if is_backlog && patience.count_backlog(lag_ms, !keys.is_in_backlog(slot), self.late_rate) {
            keys.await_again();
        }
        keys.take(slot, event_ms, is_backlog, event_ms < watermark_ms);
    }

    /// The table's watermark, where the lowest of its partitions' is `unkeyed_ms`. It may be lower than the last.
    pub fn watermark_ms(&mut self, unkeyed_ms: i64) -> i64 {
        let State { rows, newest_ms, keys, lead, patience, .. } = &mut self.state;
        let Some(newest_ms) = newest_ms.filter(|_| unkeyed_ms > NO_WATERMARK && !keys.is_crowded(*rows))
        else {
            return unkeyed_ms;
        };
        let due_ms = keys.first_due_ms(|beat| {
            let patience_ms = patience.wanted_ms(beat, self.late_rate);
            if beat.is_reliable() {
                unkeyed_ms.min(newest_ms.saturating_sub(patience_ms))
            } else {
                unkeyed_ms
            }
        });
        let due_ms =
            due_ms.unwrap_or(unkeyed_ms).min(unkeyed_ms.max(newest_ms.saturating_sub(self.min_wait_ms)));
        let due_ms = if keys.are_gathering(*rows, self.late_rate) { due_ms.min(unkeyed_ms) } else { due_ms };
        lead.limit(due_ms, unkeyed_ms, self.late_rate)
            .max(unkeyed_ms.min(newest_ms.saturating_sub(self.max_wait_ms)))
    }

    /// The newest trusted time less `watermark_ms`.
    pub fn wait_ms(&self, watermark_ms: i64) -> Option<i64> {
        self.state.newest_ms.map(|newest_ms| newest_ms.saturating_sub(watermark_ms).max(0))
    }

    /// Up to `count` keys whose rows are overdue, the furthest behind first.
    pub fn furthest_behind(&self, count: usize) -> Vec<LaggingKey> {
        self.state
            .newest_ms
            .map(|newest_ms| self.state.keys.furthest_behind(newest_ms, count))
            .unwrap_or_default()
    }

    pub fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::KeyAware, &self.state)
    }
}
