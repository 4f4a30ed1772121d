//! Goes along a key's rows, with a cursor for the end of the frame and for each neighbour.

use super::{Analytic, FrameUnit, HELD, Numbering, ROW, order_of};
use crate::error::Result;
use crate::keys::{MapKey, NULL_KEY, put_field, take_field, word_bytes};
use crate::operators::aggregate::Row;
use crate::store::KeyState;

/// A row's number, rank and dense rank.
pub(super) type Numbers = [u64; 3];

pub(super) enum Step {
    Row,
    /// The next row looks at one beyond the horizon.
    Waiting,
    End,
}

/// A cursor is the key of the last row that it has passed, or is empty.
pub(super) struct Walk {
    pub last: MapKey,
    pub numbers: Numbers,
    /// The last row that has entered the frame.
    pub head: MapKey,
    pub head_numbers: Numbers,
    neighbours: Vec<MapKey>,
}

/// Where to look for the row after a cursor.
pub(super) fn after(cursor: &[u8]) -> MapKey {
    if cursor.is_empty() { MapKey::from(&[ROW][..]) } else { MapKey::after(cursor) }
}

/// The numbers of the row at `key`, if those of the row before it, at `last`, are given.
pub(super) fn numbers_after([number, rank, dense]: Numbers, last: &[u8], key: &[u8]) -> Numbers {
    if order_of(last) == order_of(key) {
        [number + 1, rank, dense]
    } else {
        [number + 1, number + 1, dense + 1]
    }
}

/// The key of the row up to `rows` before the one at `key`, and how many before it that is.
pub(super) fn back_from(state: &mut KeyState, key: &[u8], rows: u64) -> Result<(MapKey, u64)> {
    let mut key = MapKey::from(key);
    for passed in 0..rows {
        match state.previous(&key, &[ROW])? {
            Some((earlier, _)) => key = earlier.into(),
            None => return Ok((key, passed)),
        }
    }
    Ok((key, rows))
}

/// A row's place among those of the frame's unit, and its arguments.
fn place_of(unit: FrameUnit, numbers: Numbers, mut cell: &[u8]) -> (i64, &[u8]) {
    (0..2).for_each(|_| _ = take_field(&mut cell));
    match (unit, cell.split_first_chunk()) {
        (FrameUnit::Value(_), Some((&place, arguments))) => (i64::from_le_bytes(place), arguments),
        (FrameUnit::Peers, _) => (numbers[Numbering::DenseRank as usize].cast_signed(), cell),
        _ => (numbers[Numbering::RowNumber as usize].cast_signed(), cell),
    }
}

impl Walk {
    pub fn new(logic: &Analytic, last: MapKey, numbers: Numbers) -> Self {
        let neighbours = vec![MapKey::default(); logic.functions.neighbours.len()];
        Self { head: last.clone(), head_numbers: numbers, last, numbers, neighbours }
    }

    /// The walk that was saved, or else one from the first row.
    pub fn load(logic: &Analytic, state: &KeyState) -> Self {
        let (mut walk, mut fields) = (Self::new(logic, MapKey::default(), Numbers::default()), state.value());
        if !fields.is_empty() {
            [walk.numbers, walk.head_numbers] = bytemuck::pod_read_unaligned(take_field(&mut fields));
            let cursors = [&mut walk.last, &mut walk.head].into_iter().chain(&mut walk.neighbours);
            cursors.for_each(|cursor| *cursor = take_field(&mut fields).into());
        }
        walk
    }

    pub fn save(&self, state: &mut KeyState) -> Result<()> {
        let mut fields = Vec::new();
        put_field(&mut fields, &[bytemuck::bytes_of(&[self.numbers, self.head_numbers])]);
        [&self.last, &self.head]
            .into_iter()
            .chain(&self.neighbours)
            .for_each(|key| put_field(&mut fields, &[key]));
        state.set_value(&[&fields])
    }

    /// No row before this key will be looked at again.
    pub fn first_needed(&self, logic: &Analytic) -> &MapKey {
        let behind =
            self.neighbours.iter().zip(&logic.functions.neighbours).filter(|(_, (_, ahead))| *ahead < 0);
        let cursors = behind.map(|(cursor, _)| cursor).chain(logic.has_aggregates().then_some(&self.head));
        cursors.fold(&self.last, |first, cursor| if **cursor < **first { cursor } else { first })
    }

    /// The key of the row `ahead` of the next, which is at `key`. `cursor` is that of the row before.
    fn neighbour(
        &self,
        state: &mut KeyState,
        key: &[u8],
        (cursor, ahead): (&MapKey, i64),
    ) -> Result<Option<MapKey>> {
        let (mut found, steps) = match ahead {
            _ if !cursor.is_empty() => (cursor.clone(), 1),
            0.. => (key.into(), ahead),
            _ if self.numbers[0] < ahead.unsigned_abs() => return Ok(None),
            _ => {
                let (earlier, rows) = back_from(state, key, ahead.unsigned_abs())?;
                return Ok((rows == ahead.unsigned_abs()).then_some(earlier));
            }
        };
        for _ in 0..steps {
            let Some((next, _)) = state.next(&MapKey::after(&found), 1)? else { return Ok(None) };
            found = next.into();
        }
        Ok(Some(found))
    }

    /// Lets the rows up to `end` enter the frame. False means that more of them may yet come.
    fn fill_frame(
        &mut self,
        logic: &Analytic,
        state: &mut KeyState,
        end: i64,
        horizon: Option<&[u8]>,
        spare: &mut Vec<u8>,
    ) -> Result<bool> {
        let unit = logic.functions.frame.unit;
        logic.sliding.extend(state, i64::MAX)?;
        while unit != FrameUnit::Rows || self.head_numbers[0].cast_signed() < end {
            let next = state.next(&after(&self.head), 1)?;
            let Some((key, cell)) = next.filter(|&(key, _)| horizon.is_none_or(|horizon| key < horizon))
            else {
                return Ok(horizon.is_none() || unit != FrameUnit::Rows);
            };
            let numbers = numbers_after(self.head_numbers, &self.head, key);
            let (place, arguments) = place_of(unit, numbers, cell);
            if place > end {
                break;
            }
            (self.head, self.head_numbers) = (key.into(), numbers);
            arguments.clone_into(spare);
            logic.sliding.add(state, place, Row::Stored(spare), numbers[0])?;
        }
        Ok(true)
    }

    /// Moves to the next row, if there is one before `horizon`, and gives its `cell` and its `results`.
    pub fn step(
        &mut self,
        logic: &Analytic,
        state: &mut KeyState,
        horizon: Option<&[u8]>,
        cell: &mut Vec<u8>,
        results: &mut Vec<u8>,
    ) -> Result<Step> {
        let (functions, is_known) =
            (&logic.functions, |key: &[u8]| horizon.is_none_or(|horizon| key < horizon));
        let Some((key, own)) = state.next(&after(&self.last), 1)?.filter(|(key, _)| is_known(key)) else {
            return Ok(Step::End);
        };
        let (key, numbers) = (MapKey::from(key), numbers_after(self.numbers, &self.last, key));
        own.clone_into(cell);
        let (place, frame) = (place_of(functions.frame.unit, numbers, cell).0, functions.frame);
        let end = frame.end.map_or(i64::MAX, |end| place + end);
        if logic.has_aggregates() && !self.fill_frame(logic, state, end, horizon, results)? {
            return Ok(Step::Waiting);
        }
        results.clear();
        for &numbering in &functions.numbers {
            let number = numbers.get(numbering as usize).copied().unwrap_or(state.words()[HELD]);
            results.extend(word_bytes(number.cast_signed()));
        }
        let mut found = smallvec::SmallVec::<[Option<MapKey>; 2]>::new();
        for (index, (cursor, &(_, ahead))) in self.neighbours.iter().zip(&functions.neighbours).enumerate() {
            let neighbour = self.neighbour(state, &key, (cursor, ahead))?;
            if ahead > 0 && horizon.is_some() && !neighbour.as_deref().is_some_and(is_known) {
                return Ok(Step::Waiting);
            }
            let cell = neighbour.as_ref().map(|neighbour| state.get(neighbour)).transpose()?.flatten();
            results.extend_from_slice(cell.map_or(NULL_KEY, |mut cell| {
                let mut values = (0..2).fold(&[][..], |_, _| take_field(&mut cell));
                (0..=index).fold(&[][..], |_, _| take_field(&mut values))
            }));
            found.push(neighbour);
        }
        for (cursor, found) in self.neighbours.iter_mut().zip(found) {
            found.into_iter().for_each(|found| *cursor = found);
        }
        if logic.has_aggregates() {
            frame.start.map_or(Ok(()), |start| logic.sliding.shrink(state, place + start))?;
            logic.sliding.write_results(state, results)?;
        }
        (self.last, self.numbers) = (key, numbers);
        Ok(Step::Row)
    }
}
