//! The order in which the rows of several files arrived.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::{quantile, sorted};

/// As many of a file's first rows as a job looks at, to place it among the others.
const HEAD_ROWS: usize = 32;

/// `files` are the rows of each among `clocks_ms`. Files that continue one another are put end to end, and
/// those that run side by side are merged.
pub fn arrival_order(files: &[Range<usize>], clocks_ms: &[i64]) -> Vec<usize> {
    let median_ms = |rows: Range<usize>| quantile(&sorted(clocks_ms[rows].iter().copied()), 0.5);
    let head_ms = |file: &Range<usize>| median_ms(file.start..file.end.min(file.start + HEAD_ROWS));
    let mut files: Vec<_> =
        files.iter().filter(|file| !file.is_empty()).map(|file| (head_ms(file), file)).collect();
    files.sort_by_key(|&(head_ms, _)| head_ms);

    let (mut series, mut by_end) = (Vec::<Vec<usize>>::new(), BinaryHeap::new());
    for (head_ms, file) in files {
        let continued = by_end.peek().is_some_and(|&Reverse((middle_ms, _))| middle_ms <= head_ms);
        let index =
            continued.then(|| by_end.pop()).flatten().map_or(series.len(), |Reverse((_, index))| index);
        series.resize(series.len().max(index + 1), Vec::new());
        series[index].extend(file.clone());
        by_end.push(Reverse((median_ms(file.clone()), index)));
    }
    // The next row comes from the series that has got the least far.
    let reach = |rows: Vec<usize>| {
        rows.into_iter().scan(i64::MIN, |newest_ms, row| {
            *newest_ms = clocks_ms[row].max(*newest_ms);
            Some((*newest_ms, row))
        })
    };
    let mut rows: Vec<(i64, usize)> = series.into_iter().flat_map(reach).collect();
    rows.sort_by_key(|&(newest_ms, _)| newest_ms);
    rows.into_iter().map(|(_, row)| row).collect()
}
