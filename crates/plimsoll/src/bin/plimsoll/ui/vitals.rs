//! What `/healthz` watches of a job that runs here. It reads no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_engine::{Inflow, Status, TableStatus};

use super::health::{self, NO_CHECKPOINT, Stall};
use super::watermark;
use crate::summary::span_of_time;

pub struct Vitals {
    limit: Duration,
    /// For how long each service that is being retried has been.
    troubles: BTreeMap<String, Duration>,
    checkpoints: Stall,
    tables: Vec<TableVitals>,
}

#[derive(Default)]
struct TableVitals {
    progress: Stall,
    fruitless: FruitlessWait,
    /// For how long the watermark has waited for a partition that cannot be read.
    unreadable: Duration,
}

impl Vitals {
    pub fn new(limit: Duration) -> Self {
        Self { limit, troubles: BTreeMap::new(), checkpoints: Stall::default(), tables: Vec::new() }
    }

    /// What has stalled, given the status that was seen `elapsed` before.
    pub fn stalls(
        &mut self,
        before: &Status,
        status: &Status,
        inflows: &[&[Inflow]],
        elapsed: Duration,
    ) -> Vec<String> {
        let (job_has_read, mut any_flows) = (status.rows_in > before.rows_in, false);
        let mut stalls = self.lasting_troubles(status, elapsed);
        self.tables.resize_with(status.tables.len(), TableVitals::default);
        for (index, (table, vitals)) in status.tables.iter().zip(&mut self.tables).enumerate() {
            let has_read = before.tables.get(index).is_some_and(|before| table.rows > before.rows);
            let flows = has_read || is_kept_waiting(table, inflows[index], job_has_read);
            any_flows |= flows;
            let stall = vitals.observe(table, inflows[index], flows, elapsed, self.limit);
            stalls.extend(stall.map(|stall| format!("{}: {stall}", table.name)));
        }
        if let Some(interval) = status.checkpoint_interval {
            let (mark, limit) = (Some(status.checkpoints as i64), interval + self.limit);
            let stalled = self.checkpoints.observe(mark, any_flows || job_has_read, elapsed, limit);
            stalls.extend(stalled.map(|time| health::wording(NO_CHECKPOINT, time)));
        }
        stalls
    }

    /// No input is seen to flow from a lost broker, however much waits there.
    fn lasting_troubles(&mut self, status: &Status, elapsed: Duration) -> Vec<String> {
        let lasted = |subject| self.troubles.get(subject).map_or(Duration::ZERO, |&time| time + elapsed);
        self.troubles = status.troubles.keys().map(|subject| (subject.clone(), lasted(subject))).collect();
        let lasting = self.troubles.iter().filter(|&(_, &time)| time > self.limit);
        lasting
            .map(|(subject, &time)| format!("{subject}: retried for {} without success", span(time)))
            .collect()
    }
}

impl TableVitals {
    fn observe(
        &mut self,
        table: &TableStatus,
        inflows: &[Inflow],
        flows: bool,
        elapsed: Duration,
        limit: Duration,
    ) -> Option<String> {
        let (mark, what) = match table.policy {
            Some(_) => (table.watermark_ms, "the watermark has not moved"),
            None => (Some(table.rows as i64), "no row has been taken"),
        };
        let stalled =
            self.progress.observe(mark, flows, elapsed, limit).map(|time| health::wording(what, time));

        let holder = watermark::holder(table, inflows);
        let silent_holder = holder.filter(|(_, inflow)| matches!(inflow, Inflow::Silent(_)));
        let rows_of = |name: &str| Some(table.partitions.iter().find(|one| one.name == name)?.report.rows);
        let (awaited, rows_wait) =
            (silent_holder.map(|(one, _)| one.name.as_str()), watermark::has_rows_waiting(table, inflows));
        let fruitless = self.fruitless.observe(awaited, rows_wait, rows_of, elapsed, limit);
        let fruitless =
            fruitless.map(|time| format!("rows have waited {} for partitions that gave no more", span(time)));

        let withheld =
            holder.filter(|(_, inflow)| matches!(inflow, Inflow::Withheld(time) if *time >= elapsed));
        self.unreadable = withheld.map_or(Duration::ZERO, |_| self.unreadable + elapsed);
        let unreadable = withheld.filter(|_| self.unreadable > limit);
        let unreadable = unreadable
            .map(|(one, _)| format!("{} could not be read for {}", one.name, span(self.unreadable)));
        unreadable.or(stalled).or(fruitless)
    }
}

fn span(time: Duration) -> String {
    span_of_time(time.as_millis() as i64)
}

/// Rows have come and are not taken, and that is not just because other tables have their turn.
fn is_kept_waiting(table: &TableStatus, inflows: &[Inflow], job_has_read: bool) -> bool {
    let holder = watermark::holder(table, inflows);
    let could_be_read = holder.is_none_or(|(_, inflow)| matches!(inflow, Inflow::Ready | Inflow::Ended));
    watermark::has_rows_waiting(table, inflows) && !(could_be_read && job_has_read)
}

/// Adds up the time that rows wait for one silent partition after another. The watermark jumps as each goes
/// idle, so it never stands still for long, and yet the job does next to nothing.
#[derive(Default)]
struct FruitlessWait {
    /// The partition that was last waited for, and its rows then.
    awaited: Option<(String, Option<u64>)>,
    /// Counts the times that a wait was over because rows came, or none waited.
    reliefs: i64,
    stall: Stall,
}

impl FruitlessWait {
    fn observe(
        &mut self,
        silent_holder: Option<&str>,
        rows_wait: bool,
        rows_of: impl Fn(&str) -> Option<u64>,
        elapsed: Duration,
        limit: Duration,
    ) -> Option<Duration> {
        let has_given = self.awaited.take_if(|(name, rows)| rows_of(name) > *rows).is_some();
        self.reliefs += i64::from(has_given || !rows_wait);
        if let Some(name) = silent_holder {
            self.awaited = Some((name.into(), rows_of(name)));
        }
        self.stall.observe(Some(self.reliefs), silent_holder.is_some(), elapsed, limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is a second. A letter is the silent partition that rows wait for, in capitals if it has
    /// just given one; at `+` the job reads, and at `.` no row waits. The limit is 3 s.
    fn verdicts(seconds: &str) -> String {
        let (mut wait, mut rows) = (FruitlessWait::default(), BTreeMap::new());
        let verdict = |second: char| {
            let name = second.to_ascii_lowercase().to_string();
            *rows.entry(name.clone()).or_default() += u64::from(second.is_uppercase());
            let (holder, rows_of) =
                (second.is_alphabetic().then_some(&*name), |name: &str| rows.get(name).copied());
            let stalled =
                wait.observe(holder, second != '.', rows_of, Duration::from_secs(1), Duration::from_secs(3));
            if stalled.is_some() { 'X' } else { '-' }
        };
        seconds.chars().map(verdict).collect()
    }

    #[test]
    fn waits_for_one_silent_partition_after_another_add_up() {
        assert_eq!(verdicts(".aa+bbcc.d"), "-----XXX--");
        assert_eq!(verdicts(".aabb+++++"), "----XXXX--");
    }

    #[test]
    fn a_partition_that_is_only_sparse_is_no_stall() {
        assert_eq!(verdicts(".aaAaaAaaAaa"), "------------");
    }
}
