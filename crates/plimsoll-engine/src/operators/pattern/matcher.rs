//! The partial matches of one key, as its rows are taken in order.

use std::collections::VecDeque;

use plimsoll_time::END_OF_TIME;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Event, Navigation, Pattern, Recognizer, Skip, Terms};
use crate::error::{Error, Result};
use crate::flow::Change;
use crate::keys::{NULL_KEY, decode_rows};
use crate::operators::aggregate::Totals;
use crate::operators::keyed::Turn;

/// A key may hold this many rows for each partial match that it may have.
const ROWS_PER_PARTIAL_MATCH: usize = 100;

/// Consecutive rows, shared out among the first variables in turn.
#[derive(Clone, Serialize, Deserialize)]
struct Run {
    /// The number of its first row.
    start: u64,
    /// The rows of each variable so far. The last has some.
    counts: Vec<u32>,
    /// For each scope.
    totals: Vec<Totals>,
}

impl Run {
    fn rows_of(&self, variable: Option<usize>) -> std::ops::Range<u64> {
        let before = |variables: usize| {
            self.start + self.counts.iter().take(variables).map(|&count| u64::from(count)).sum::<u64>()
        };
        variable.map_or(self.start..before(usize::MAX), |variable| before(variable)..before(variable + 1))
    }

    fn row_at(&self, navigation: &Navigation) -> Option<u64> {
        let (mut rows, offset) = (self.rows_of(navigation.variable), navigation.offset as usize);
        if navigation.from_last { rows.nth_back(offset) } else { rows.nth(offset) }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Matcher {
    /// From the start of the earliest run.
    rows: VecDeque<Event>,
    first_row: u64,
    /// By their start, and then by preference.
    partial: Vec<Run>,
    /// By their start.
    complete: VecDeque<Run>,
}

/// A run with the row in hand given to one variable.
struct Attempt {
    /// The partial match that it extends; past the last for a new one.
    from: usize,
    run: Run,
    holds: bool,
}

/// The replica fills in the name of the operator.
fn failure(cause: String) -> Error {
    Error::Operator { operator: String::new(), cause }
}

/// The variables that could take the row after `counts`, the preferred first.
fn next_variables(pattern: &Pattern, counts: &[u32]) -> SmallVec<[usize; 4]> {
    let mut next = SmallVec::new();
    if let (Some(&count), Some(current)) = (counts.last(), counts.len().checked_sub(1)) {
        let variable = &pattern.variables[current];
        next.extend(variable.most.is_none_or(|most| count < most).then_some(current));
        if count < variable.least {
            return next;
        }
    }
    let rest = &pattern.variables[counts.len()..];
    let reachable = rest.iter().position(|variable| variable.least > 0).map_or(rest.len(), |first| first + 1);
    next.extend(counts.len()..counts.len() + reachable);
    next
}

impl Matcher {
    pub fn is_idle(&self) -> bool {
        self.partial.is_empty()
    }

    pub fn holds_back_matches(&self) -> bool {
        !self.complete.is_empty()
    }

    fn row(&self, number: u64) -> &Event {
        &self.rows[(number - self.first_row) as usize]
    }

    /// When the earliest partial match runs out of time.
    pub fn deadline_ms(&self, pattern: &Pattern) -> Option<i64> {
        Some(self.row(self.partial.first()?.start).time_ms + pattern.within_ms?)
    }

    /// No row before `time_ms` is still to come.
    pub fn expire(&mut self, recognizer: &Recognizer, time_ms: i64, turn: &mut Turn) -> Result<()> {
        let within_ms = recognizer.pattern.within_ms;
        let expired = self.partial.partition_point(|run| {
            time_ms == END_OF_TIME
                || within_ms.is_some_and(|within_ms| self.row(run.start).time_ms + within_ms <= time_ms)
        });
        self.partial.drain(..expired);
        self.release(recognizer, turn)
    }

    fn write_terms(&self, recognizer: &Recognizer, terms: &Terms, run: &Run, out: &mut Vec<u8>) {
        for navigation in &terms.navigations {
            out.extend_from_slice(
                run.row_at(navigation).map_or(NULL_KEY, |row| &self.row(row).held[navigation.held]),
            );
        }
        for (scope, totals) in recognizer.accumulators.iter().zip(&run.totals) {
            scope.write_results(totals.cells(), out);
        }
    }

    fn attempts(&self, recognizer: &Recognizer, number: u64) -> Vec<Attempt> {
        let (pattern, event, mut attempts) = (&recognizer.pattern, self.row(number), Vec::new());
        let fresh = Run {
            start: number,
            counts: Vec::new(),
            totals: recognizer.accumulators.iter().map(|scope| scope.empty()).collect(),
        };
        for (from, before) in self.partial.iter().chain([&fresh]).enumerate() {
            for variable in next_variables(pattern, &before.counts)
                .into_iter()
                .filter(|variable| event.passes >> variable & 1 == 1)
            {
                let mut run = before.clone();
                run.counts.resize(variable + 1, 0);
                run.counts[variable] += 1;
                for (index, scope) in pattern.scopes.iter().enumerate() {
                    if scope.variable.is_none_or(|own| own == variable) {
                        recognizer.accumulators[index]
                            .merge(run.totals[index].cells_mut(), event.totals[index].cells());
                    }
                }
                attempts.push(Attempt { from, run, holds: true });
            }
        }
        attempts
    }

    /// Each variable's condition is worked out once, for all the attempts that ask it.
    fn judge(&self, recognizer: &Recognizer, attempts: &mut [Attempt], turn: &mut Turn) -> Result<()> {
        for (index, variable) in recognizer.pattern.variables.iter().enumerate() {
            let Some((terms, condition)) = &variable.condition else { continue };
            let (mut bytes, mut starts) = (Vec::new(), Vec::new());
            let asks = |attempt: &Attempt| attempt.run.counts.len() == index + 1;
            for attempt in attempts.iter().filter(|attempt| asks(attempt)) {
                starts.push(bytes.len());
                self.write_terms(recognizer, terms, &attempt.run, &mut bytes);
            }
            if !starts.is_empty() {
                let batch =
                    decode_rows(starts.into_iter().map(|start| &bytes[start..]).collect(), &terms.schema)?;
                let asking = attempts.iter_mut().filter(|attempt| asks(attempt));
                asking
                    .zip(turn.holds(condition.as_ref(), &batch))
                    .for_each(|(attempt, holds)| attempt.holds = holds);
            }
        }
        Ok(())
    }

    pub fn take(&mut self, recognizer: &Recognizer, mut event: Event, turn: &mut Turn) -> Result<()> {
        let (pattern, number) = (&recognizer.pattern, self.first_row + self.rows.len() as u64);
        recognizer
            .accumulators
            .iter()
            .zip(&mut event.totals)
            .for_each(|(scope, totals)| scope.set_position(totals, number));
        self.rows.push_back(event);
        let mut attempts = self.attempts(recognizer, number);
        self.judge(recognizer, &mut attempts, turn)?;

        self.partial.clear();
        // The partial match whose row a greedy variable has kept, and the start that has just had its match.
        let (mut kept_by, mut matched_start) = (None, None);
        for Attempt { from, run, .. } in attempts.into_iter().filter(|attempt| attempt.holds) {
            if kept_by == Some(from) || matched_start == Some(run.start) {
                continue;
            }
            let (variable, count) =
                (&pattern.variables[run.counts.len() - 1], run.counts[run.counts.len() - 1]);
            kept_by = variable.is_greedy.then_some(from);
            if count >= variable.least
                && pattern.variables[run.counts.len()..].iter().all(|later| later.least == 0)
            {
                while self.partial.pop_if(|other| other.start == run.start).is_some() {}
                matched_start = Some(run.start);
                self.complete.insert(self.complete.partition_point(|other| other.start < run.start), run);
            } else {
                self.partial.push(run);
            }
        }
        self.release(recognizer, turn)?;
        let (most, runs, rows) =
            (pattern.max_partial_matches, self.partial.len() + self.complete.len(), self.rows.len());
        if runs > most || rows > most.saturating_mul(ROWS_PER_PARTIAL_MATCH) {
            return Err(failure(format!(
                "one key has {runs} partial matches over {rows} rows, and the limit is {most} over {}. Bound the pattern with \
                 WITHIN or with narrower definitions, or raise 'plimsoll.match.max-partial-matches'",
                most.saturating_mul(ROWS_PER_PARTIAL_MATCH)
            )));
        }
        Ok(())
    }

    /// Emits the matches that no earlier one can still overtake, and drops the rows that no run needs.
    fn release(&mut self, recognizer: &Recognizer, turn: &mut Turn) -> Result<()> {
        let pattern = &recognizer.pattern;
        while let Some(run) = self
            .complete
            .pop_front_if(|run| self.partial.first().is_none_or(|earliest| run.start <= earliest.start))
        {
            self.write_terms(recognizer, &pattern.measures, &run, turn.emit(Change::Insert, &[turn.key]));
            let resume_at = match pattern.skip {
                Skip::PastLastRow => run.rows_of(None).end,
                Skip::ToNextRow => run.start + 1,
                Skip::ToFirst(variable) | Skip::ToLast(variable) => {
                    let mut rows = run.rows_of(Some(variable));
                    let row =
                        if pattern.skip == Skip::ToFirst(variable) { rows.next() } else { rows.next_back() };
                    let name = &pattern.variables[variable].name;
                    let row =
                        row.ok_or_else(|| failure(format!("a match has no row of `{name}` to skip to")))?;
                    Some(row).filter(|&row| row > run.start).ok_or_else(|| {
                        failure(format!("skipping to `{name}` would find the same match again"))
                    })?
                }
            };
            self.partial.retain(|other| other.start >= resume_at);
            self.complete.retain(|other| other.start >= resume_at);
        }
        let end = self.first_row + self.rows.len() as u64;
        let needed = self.partial.first().map_or(end, |earliest| earliest.start);
        self.rows.drain(..(needed - self.first_row) as usize);
        self.first_row = needed;
        Ok(())
    }
}
