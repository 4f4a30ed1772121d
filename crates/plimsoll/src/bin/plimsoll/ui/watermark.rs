//! Which partition holds a table's watermark back, and why.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_engine::{Inflow, PartitionStatus, TableStatus};
use plimsoll_time::PolicySpec;

use super::snapshot::{PARTITIONS_SHOWN, Partition, Table, now_ms};
use crate::summary::{late_rate, longest_wait_ms, span_of_time, total};

/// A shorter silence is only the gap between two rows.
const NOTABLE_SILENCE: Duration = Duration::from_secs(2);

/// A job that has ended has no inflows.
fn with_inflows<'a>(
    table: &'a TableStatus,
    inflows: &'a [Inflow],
) -> impl Iterator<Item = (&'a PartitionStatus, Inflow)> {
    let unknown = if inflows.is_empty() { Inflow::Ended } else { Inflow::Ready };
    table.partitions.iter().zip(inflows.iter().copied().chain(std::iter::repeat(unknown)))
}

/// `is_rotated`: some file of the table continues another.
fn state(partition: &PartitionStatus, inflow: Inflow, is_rotated: bool) -> &'static str {
    match inflow {
        _ if partition.is_queued => "queued",
        Inflow::Ended => "ended",
        _ if partition.idle => "idle",
        // Its counts have gone to the file that continues it.
        Inflow::Silent(_) if is_rotated && partition.report.rows == 0 => "read",
        Inflow::Withheld(time) if time >= NOTABLE_SILENCE => "unreadable",
        Inflow::Silent(time) if time >= NOTABLE_SILENCE => "silent",
        _ => "active",
    }
}

/// The holder, and then one of each state in turn, so that no state crowds out another. Of those that count
/// towards the watermark the furthest behind come first, and of the others the latest.
fn shown(table: &TableStatus, by_state: BTreeMap<&'static str, Vec<&PartitionStatus>>) -> Vec<Partition> {
    let mut ranked = Vec::new();
    for (state, mut partitions) in by_state {
        partitions.sort_by_key(|&partition| (partition.watermark_ms, &partition.name));
        if matches!(state, "idle" | "read" | "ended") {
            partitions.reverse();
        }
        ranked.extend(partitions.into_iter().enumerate().map(|(rank, partition)| (rank, state, partition)));
    }
    ranked.sort_by_key(|&(rank, _, partition)| (Some(&partition.name) != table.held_back_by.as_ref(), rank));
    let shown = ranked.into_iter().take(PARTITIONS_SHOWN).map(|(_, state, partition)| Partition {
        name: partition.name.clone(),
        state,
        continues: partition.continues.clone(),
        rows: partition.report.rows,
        behind: partition.report.behind,
        wait_ms: partition.report.wait_ms,
        watermark_ms: partition.watermark_ms,
        lag_rows: partition.unread_rows,
    });
    shown.collect()
}

/// Some partition has rows that the job has not taken.
pub fn has_rows_waiting(table: &TableStatus, inflows: &[Inflow]) -> bool {
    inflows.contains(&Inflow::Ready) || table.partitions.iter().any(|partition| partition.is_queued)
}

pub fn holder<'a>(table: &'a TableStatus, inflows: &'a [Inflow]) -> Option<(&'a PartitionStatus, Inflow)> {
    with_inflows(table, inflows).find(|(partition, _)| Some(&partition.name) == table.held_back_by.as_ref())
}

/// Nothing, if the table has no streaming watermark.
pub fn describe(table: &TableStatus, inflows: &[Inflow]) -> Option<Table> {
    let policy = match table.policy.as_ref()? {
        PolicySpec::Fixed { .. } => "fixed",
        PolicySpec::Gaussian { .. } => "Gaussian",
        PolicySpec::Adaptive { .. } => "adaptive",
    };
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    let is_rotated = table.partitions.iter().any(|partition| partition.continues.is_some());
    for (partition, inflow) in with_inflows(table, inflows) {
        by_state.entry(state(partition, inflow, is_rotated)).or_default().push(partition);
    }
    Some(Table {
        name: table.name.clone(),
        policy,
        late_rate: late_rate(table),
        rows: total(table, |report| report.rows),
        behind: total(table, |report| report.behind),
        far_ahead: total(table, |report| report.far_ahead),
        wait_ms: longest_wait_ms(table),
        watermark_ms: table.watermark_ms,
        lag_ms: table.watermark_ms.map(|ms| now_ms() - ms),
        held_back_by: table.held_back_by.clone(),
        lagging_keys: table.lagging_keys.clone(),
        why: why(table, inflows),
        partition_count: table.partitions.len(),
        idle_count: table.partitions.iter().filter(|partition| partition.idle).count(),
        states: by_state.iter().map(|(&state, partitions)| (state, partitions.len())).collect(),
        partitions: shown(table, by_state),
    })
}

fn why(table: &TableStatus, inflows: &[Inflow]) -> String {
    let is_unreadable =
        |inflow: &Inflow| matches!(*inflow, Inflow::Withheld(time) if time >= NOTABLE_SILENCE);
    let Some((holder, inflow)) = holder(table, inflows) else {
        return match table.partitions.iter().any(|partition| partition.idle) {
            _ if inflows.iter().any(is_unreadable) => "A partition cannot be read at present.".into(),
            _ if has_rows_waiting(table, inflows) => "The next rows wait for the job to take them.".into(),
            true => "Every partition is idle, so none holds the watermark back.".into(),
            false => "No partition has anything to read.".into(),
        };
    };
    let span = |time: Duration| span_of_time(time.as_millis() as i64);
    match (inflow, holder.report.wait_ms) {
        (Inflow::Silent(time), _) if time >= NOTABLE_SILENCE => match table.idle_timeout {
            Some(limit) => {
                format!("It has been silent for {}, and is passed over after {}.", span(time), span(limit))
            }
            None => format!("It has been silent for {}, and no idle timeout is set.", span(time)),
        },
        _ if is_unreadable(&inflow) => {
            "It cannot be read at present. That is not silence, so it is waited for.".into()
        }
        (Inflow::Ready | Inflow::Ended, _) => {
            "Its next rows are the oldest, and wait for the job to take them.".into()
        }
        (_, None) => "It has given too few rows for a watermark.".into(),
        (_, Some(wait_ms)) if let Some(key) = table.lagging_keys.first().filter(|key| key.is_awaited) => {
            format!(
                "It is read up to date, and has waited {} for the key {}.",
                span_of_time(wait_ms),
                key.key
            )
        }
        (_, Some(wait_ms)) => {
            let cause = match table.partitions.len() {
                1 => "",
                _ if Some(wait_ms) == longest_wait_ms(table) => ", longer than any other",
                _ => ", but its newest row is older than others'",
            };
            format!("It is read up to date, and waits {} for stragglers{cause}.", span_of_time(wait_ms))
        }
    }
}
