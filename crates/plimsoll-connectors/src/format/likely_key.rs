//! Finds the column that names each row's sender: the one within whose values rows are in order, where they are
//! not as a whole.

use std::collections::HashMap;

use plimsoll_engine::keys::hash;

const MIN_ROWS_PER_KEY: usize = 16;
/// By chance at least this many rows would trail their key, and this many times as many as do.
const MIN_BY_CHANCE: usize = 8;
const MIN_ODDS: usize = 4;

/// How many rows trail the newest of their key, how many are newer, and how many keys there are.
fn order_within<'a>(rows: impl Iterator<Item = (&'a [u8], i64)>) -> [usize; 3] {
    let (mut newest_ms, mut trailing, mut newer) = (HashMap::new(), 0, 0);
    for (key, time_ms) in rows {
        let newest_ms = newest_ms.entry(key).or_insert(time_ms);
        (trailing, newer) =
            (trailing + usize::from(time_ms < *newest_ms), newer + usize::from(time_ms > *newest_ms));
        *newest_ms = time_ms.max(*newest_ms);
    }
    [trailing, newer, newest_ms.len()]
}

/// The index of the best of `columns`, each of which has a value for every one of `times_ms`.
pub(super) fn likely_key(times_ms: &[Option<i64>], columns: &[&[&[u8]]]) -> Option<usize> {
    let rate = |(index, values): (usize, &&[&[u8]])| {
        let timed = || times_ms.iter().enumerate().filter_map(|(row, &time_ms)| Some((row, time_ms?)));
        let [trailing, newer, keys] = order_within(timed().map(|(row, time_ms)| (values[row], time_ms)));
        let is_key = keys > 1 && keys * MIN_ROWS_PER_KEY <= values.len() && 2 * newer > values.len();
        let at_random = |row: usize| values[hash(&row.to_le_bytes()) as usize % values.len()];
        let [by_chance, ..] =
            is_key.then(|| order_within(timed().map(|(row, time_ms)| (at_random(row), time_ms))))?;
        (by_chance >= MIN_BY_CHANCE.max(MIN_ODDS * trailing)).then_some((
            100 * trailing / by_chance,
            keys,
            index,
        ))
    };
    columns.iter().enumerate().filter_map(rate).min().map(|(.., index)| index)
}
