//! Feeds encoded values to the aggregates that are distinct or have cells.
//!
//! Distinct aggregates of one column share a *gate*: a count of each value for each of them. A value passes
//! when its count leaves zero, and is taken back when the count returns there.

use xxhash_rust::xxh3::xxh3_64;

use super::{Accumulator, Accumulators, Arguments, Cells, Class, Form, Row, SETS, Totals, Usage};
use crate::error::Result;
use crate::keys::{self, MapKey, ShortKey};
use crate::store::{KeyState, LikelyState, Member};

/// Those that share a gate are told apart by the bits of a byte.
const MOST_SHARING: usize = 8;

#[derive(Clone)]
pub(super) struct Channel {
    pub argument: Option<usize>,
    pub accumulators: Vec<usize>,
    pub is_gated: bool,
    /// All its accumulators count distinct values.
    only_counts: bool,
    class: Class,
}

impl Channel {
    pub fn for_all(accumulators: &[Accumulator]) -> Vec<Self> {
        let mut channels = Vec::<Self>::new();
        for accumulator @ &Accumulator { index, is_gated, .. } in
            accumulators.iter().filter(|it| !it.is_flat())
        {
            let argument = accumulator.aggregate.argument;
            let can_share = |other: &&mut Self| {
                other.is_gated && other.argument == argument && other.accumulators.len() < MOST_SHARING
            };
            let class =
                if accumulator.cells == Some(Cells::Extreme) { Class::Folded } else { Class::Counted };
            let only_counts = accumulator.form == Form::Count;
            match channels.iter_mut().find(can_share).filter(|_| is_gated) {
                Some(shared) => {
                    shared.accumulators.push(index);
                    shared.only_counts &= only_counts;
                }
                None => {
                    channels.push(Self { argument, accumulators: vec![index], is_gated, only_counts, class })
                }
            }
        }
        channels
    }

    #[inline]
    fn is_in(&self, class: Class) -> bool {
        class == Class::All || class == self.class
    }

    /// `sets` is the word that numbers the totals' sets.
    #[inline(always)]
    fn member<'a>(&self, sets: u64, value: &'a [u8], value_hash: u64) -> Member<'a> {
        Member { set: sets + self.accumulators[0] as u64, value: &value[1..], value_hash }
    }

    /// The start of the gate's cells, where it is in the map.
    fn gate_prefix(&self, totals: &Totals) -> ShortKey {
        totals.prefix().byte(u8::MAX).number(self.accumulators[0] as u64)
    }
}

/// A member leaves out the byte that says that the value is not NULL.
#[inline(always)]
pub(super) fn member_hash(value: &[u8]) -> u64 {
    if let Ok(word) = <&[u8; 8]>::try_from(&value[1..]) { xxh3_64(word) } else { keys::hash(&value[1..]) }
}

/// How much the count of a value changes, for each accumulator of a channel.
type Changes = [i64; MOST_SHARING];

fn changes_of(counted: u8, sign: i64) -> Changes {
    std::array::from_fn(|bit| sign * i64::from(counted >> bit & 1))
}

impl Accumulators {
    /// Where nothing is taken back, a bit for each accumulator is enough. Otherwise each has a word.
    #[inline]
    fn gate_bytes(&self, channel: &Channel) -> usize {
        if self.usage == Usage::Adding { 1 } else { 8 * channel.accumulators.len() }
    }

    /// Fetches from memory the members that the row will need, for the totals in the key's words from `first` on.
    #[inline(always)]
    pub fn warm(
        &self,
        state: LikelyState,
        first: usize,
        (arguments, row): (&Arguments, usize),
        depth: usize,
    ) {
        for (channel, given) in self.channels.iter().zip(&arguments.channels) {
            if let Some(&hash) = given.hashes.get(row) {
                state.warm_member(channel.member(state.word(first + SETS), &[0], hash), depth);
            }
        }
    }

    /// For the totals in the key's words from `first` on. The commonest cases leave those where they are.
    #[inline(always)]
    pub(super) fn change_cells_in(
        &self,
        state: &mut KeyState,
        (first, scope): (usize, u64),
        (arguments, row): (&Arguments, usize),
        position: u64,
        sign: i64,
    ) -> Result<()> {
        for (channel, given) in self.channels.iter().zip(&arguments.channels) {
            let (value, mut counted) = (given.values.get(row), given.counted[row]);
            if counted == 0 {
                continue;
            }
            if channel.class == Class::Folded {
                let extreme = &self.all[channel.accumulators[0]];
                extreme.offer(state, &extreme.prefix(scope), value, position)?;
            } else if channel.only_counts && self.usage == Usage::Adding && state.words()[first + SETS] != 0 {
                let member = channel.member(state.words()[first + SETS], value, given.hashes[row]);
                state.change_member(
                    member,
                    1,
                    #[inline(always)]
                    |seen| {
                        counted &= !seen[0];
                        seen[0] |= counted;
                        counted != 0
                    },
                )?;
                while counted != 0 {
                    state.words_mut()
                        [first + self.all[channel.accumulators[counted.trailing_zeros() as usize]].offset] +=
                        1;
                    counted &= counted - 1;
                }
            } else {
                self.feed_in(state, (first, scope), channel, (value, position), changes_of(counted, sign))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn feed_in(
        &self,
        state: &mut KeyState,
        (first, scope): (usize, u64),
        channel: &Channel,
        value: (&[u8], u64),
        changes: Changes,
    ) -> Result<()> {
        let mut totals = Totals { scope, ..self.load(state, first) };
        self.feed(state, &mut totals, channel, value, changes).map(|()| self.store(state, first, &totals))
    }

    #[inline]
    pub(super) fn change_cells(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        row: Row,
        position: u64,
        sign: i64,
        class: Class,
    ) -> Result<()> {
        for (channel, (value, counted)) in self.channels.iter().zip(self.values_of(row)) {
            if counted != 0 && channel.is_in(class) {
                self.feed(state, totals, channel, (value, position), changes_of(counted, sign))?;
            }
        }
        Ok(())
    }

    /// Adds a value to the aggregate at `index` alone, `count` times.
    pub fn add_value(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        index: usize,
        value: (&[u8], u64),
        count: i64,
    ) -> Result<()> {
        for channel in self.channels.iter().filter(|channel| channel.accumulators.contains(&index)) {
            let changes =
                std::array::from_fn(
                    |place| if channel.accumulators.get(place) == Some(&index) { count } else { 0 },
                );
            self.feed(state, totals, channel, value, changes)?;
        }
        Ok(())
    }

    /// The accumulators of each channel.
    pub fn channels(&self) -> impl Iterator<Item = &[usize]> {
        self.channels.iter().map(|channel| &channel.accumulators[..])
    }

    #[inline]
    fn feed(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        channel: &Channel,
        (value, position): (&[u8], u64),
        mut changes: Changes,
    ) -> Result<()> {
        if channel.is_gated {
            let len = self.gate_bytes(channel);
            let mut pass = |counts: &mut [u8]| self.pass_gate(counts, &mut changes);
            match totals.words[SETS] {
                0 => {
                    state.update(&channel.gate_prefix(totals).bytes(value), len, |counts| _ = pass(counts))?
                }
                sets => state.change_member(channel.member(sets, value, member_hash(value)), len, pass)?,
            }
        }
        for (&index, change) in channel.accumulators.iter().zip(changes).filter(|&(_, change)| change != 0) {
            self.all[index].change(state, totals, self.usage, (value, position), change)?;
        }
        Ok(())
    }

    /// Changes the counts of a value, and leaves in `changes` what passes. Says whether any count changed.
    #[inline]
    fn pass_gate(&self, counts: &mut [u8], changes: &mut Changes) -> bool {
        if self.usage == Usage::Adding {
            let new =
                changes.iter().rev().fold(0, |bits, &change| bits << 1 | u8::from(change > 0)) & !counts[0];
            (counts[0], *changes) = (counts[0] | new, changes_of(new, 1));
            return new != 0;
        }
        for (count, change) in counts.as_chunks_mut().0.iter_mut().zip(changes) {
            let before = u64::from_le_bytes(*count);
            let after = before.saturating_add_signed(*change);
            (*count, *change) = (after.to_le_bytes(), i64::from(after > 0) - i64::from(before > 0));
        }
        true
    }

    /// Adds the cells of `other`, or with a negative `sign` takes them out.
    pub(super) fn merge_cells(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        other: &Totals,
        sign: i64,
        class: Class,
    ) -> Result<()> {
        for channel in self.channels.iter().filter(|channel| channel.is_in(class)) {
            if !channel.is_gated {
                self.all[channel.accumulators[0]].merge_cells(state, totals, other, sign)?;
                continue;
            }
            let prefix = channel.gate_prefix(other);
            let mut from = MapKey::from(&*prefix);
            while let Some((key, counts)) = state.next(&from, prefix.len())? {
                let mut changes = changes_of(counts[0], sign * i64::from(self.usage == Usage::Adding));
                changes
                    .iter_mut()
                    .zip(counts.as_chunks().0)
                    .for_each(|(change, &count)| *change = sign * i64::from_le_bytes(count));
                from = MapKey::after(key);
                self.feed(state, totals, channel, (&from[prefix.len()..from.len() - 1], 0), changes)?;
            }
        }
        Ok(())
    }
}
