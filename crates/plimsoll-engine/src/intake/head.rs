//! The first rows of a file, which say where in time it begins.

use super::prepare::Prepared;

/// A fixed count, so that the order of files does not depend on how they were cut into chunks.
pub(super) const HEAD_RECORDS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub earliest_ms: i64,
    /// Files that continue one another rise by this: the median arrival, or else the median event time.
    pub order_ms: i64,
    /// How far a row trailed those before it. A clock that is far ahead does not count.
    pub lag_ms: i64,
}

fn median(mut times_ms: Vec<i64>) -> Option<i64> {
    let middle = times_ms.len().checked_sub(1)? / 2;
    Some(*times_ms.select_nth_unstable(middle).1)
}

impl Head {
    /// There is none if none of the first records is a row.
    pub fn of<'a>(chunks: impl IntoIterator<Item = &'a Prepared>) -> Option<Self> {
        let (mut events_ms, mut arrivals_ms, mut wanted) = (Vec::new(), Vec::new(), HEAD_RECORDS);
        for chunk in chunks {
            let records = wanted.min(chunk.len());
            let rows = records - chunk.rejects.partition_point(|&(record, _)| record < records);
            events_ms.extend(&chunk.events_ms[..rows]);
            arrivals_ms
                .extend(chunk.arrivals_ms.iter().flat_map(|all| &all[..rows]).filter(|&&ms| ms != i64::MIN));
            wanted -= records;
        }
        let typical_ms = median(events_ms.clone())?;
        let mut newest_ms = i64::MIN;
        let lags_ms = events_ms.iter().map(|&event_ms: &i64| {
            newest_ms = newest_ms.max(event_ms.min(typical_ms));
            newest_ms - event_ms
        });
        Some(Self {
            lag_ms: lags_ms.max()?.max(0),
            earliest_ms: events_ms.into_iter().min()?,
            order_ms: median(arrivals_ms).unwrap_or(typical_ms),
        })
    }
}
