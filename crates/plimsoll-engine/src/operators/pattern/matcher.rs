//! The partial matches of one key, as its rows are taken in order.

use std::collections::{HashMap, VecDeque};

use hashbrown::DefaultHashBuilder;
use plimsoll_time::END_OF_TIME;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Navigation, Pattern, Recognizer, Skip, Terms};
use crate::error::{Error, Result};
use crate::flow::Change;
use crate::keys::{NULL_KEY, ShortKey, decode_rows, split_number, take_field};
use crate::operators::aggregate::{Class, Row};
use crate::operators::keyed::KeyContext;
use crate::store::KeyState;

/// The cells of the rows from the start of the earliest run, by their numbers.
const ROW: u8 = 1;

/// Consecutive rows, shared out among the first variables in turn.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The number of its first row, and its time.
    pub start: u64,
    pub start_ms: i64,
    /// The rows of each variable so far. The last has some.
    pub counts: Vec<u32>,
    /// The words of each scope in turn. What needs more than words is worked out from the rows.
    pub words: Vec<u64>,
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
pub(crate) struct Matcher {
    /// The number that the next row gets.
    pub rows: u64,
    /// By their start, and then by preference.
    pub partial: Vec<Run>,
    /// By their start.
    pub complete: VecDeque<Run>,
}

/// A run with the row in hand given to one variable.
struct Attempt {
    /// The partial match that it extends; past the last for a new one.
    from: usize,
    run: Run,
    holds: bool,
}

pub(crate) fn row_key(number: u64) -> ShortKey {
    ShortKey::new(ROW).number(number)
}

fn field(mut row: &[u8], index: usize) -> &[u8] {
    (0..=index).fold(&[], |_, _| take_field(&mut row))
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

fn write_terms(
    recognizer: &Recognizer,
    terms: &Terms,
    run: &Run,
    state: &mut KeyState,
    out: &mut Vec<u8>,
) -> Result<()> {
    for navigation in &terms.navigations {
        let row = run.row_at(navigation).map(|number| state.get(&row_key(number))).transpose()?.flatten();
        out.extend_from_slice(row.map_or(NULL_KEY, |row| field(row, 1 + navigation.held)));
    }
    let (pattern, mut words) = (&recognizer.pattern, &run.words[..]);
    for (index, scope) in recognizer.accumulators.iter().enumerate() {
        if !terms.reads_aggregates {
            (0..scope.results()).for_each(|_| out.extend(NULL_KEY));
        } else if scope.is_flat() {
            scope.write_from_words(words, out)?;
        } else {
            let (mut totals, mut arguments) = (scope.empty(0), Vec::new());
            for number in run.rows_of(pattern.scopes[index].variable) {
                field(state.get(&row_key(number))?.unwrap_or_default(), 1 + pattern.held.len() + index)
                    .clone_into(&mut arguments);
                scope.add(state, &mut totals, Row::Stored(&arguments), number, Class::All)?;
            }
            scope.write_results(state, &totals, None, out)?;
            scope.discard(state, &totals)?;
        }
        words = &words[scope.words..];
    }
    Ok(())
}

/// Each variable's condition is worked out once, for all the attempts that ask it.
fn judge(
    recognizer: &Recognizer,
    attempts: &mut [Attempt],
    state: &mut KeyState,
    context: &mut KeyContext,
) -> Result<()> {
    for (index, variable) in recognizer.pattern.variables.iter().enumerate() {
        let Some((terms, condition)) = &variable.condition else { continue };
        let (mut bytes, mut starts) = (Vec::new(), Vec::new());
        let asks = |attempt: &Attempt| attempt.run.counts.len() == index + 1;
        for attempt in attempts.iter().filter(|attempt| asks(attempt)) {
            starts.push(bytes.len());
            write_terms(recognizer, terms, &attempt.run, state, &mut bytes)?;
        }
        if !starts.is_empty() {
            let batch =
                decode_rows(starts.into_iter().map(|start| &bytes[start..]).collect(), &terms.schema)?;
            let asking = attempts.iter_mut().filter(|attempt| asks(attempt));
            asking
                .zip(context.holds(condition.as_ref(), &batch))
                .for_each(|(attempt, holds)| attempt.holds = holds);
        }
    }
    Ok(())
}

/// All that decides which rows a run will take: its variable, its count where that matters, and the rows that
/// conditions read.
fn outlook(pattern: &Pattern, run: &Run) -> SmallVec<[u64; 8]> {
    let (current, count) = (run.counts.len() - 1, run.counts[run.counts.len() - 1]);
    let variable = &pattern.variables[current];
    let mut outlook = SmallVec::from_slice(&[
        current as u64,
        variable.most.map_or(count.min(variable.least), |_| count).into(),
    ]);
    for (terms, _) in pattern.variables[current..].iter().filter_map(|variable| variable.condition.as_ref()) {
        let unreached = |navigation: &Navigation| !(run.rows_of(navigation.variable).count() as u64);
        outlook.extend(terms.navigations.iter().map(|it| run.row_at(it).unwrap_or_else(|| unreached(it))));
        outlook.extend(terms.reads_aggregates.then_some(run.start));
        outlook.extend(run.counts.iter().filter(|_| terms.reads_aggregates).map(|&count| count.into()));
    }
    outlook
}

impl Matcher {
    pub fn is_idle(&self) -> bool {
        self.partial.is_empty()
    }

    /// When the earliest partial match runs out of time, or else the matches that it holds back must leave.
    pub fn due_ms(&self, pattern: &Pattern) -> Option<i64> {
        let deadline_ms =
            self.partial.first().zip(pattern.within_ms).map(|(run, within_ms)| run.start_ms + within_ms);
        deadline_ms.or((!self.complete.is_empty()).then_some(END_OF_TIME))
    }

    /// No row before `time_ms` is still to come.
    pub fn expire(
        &mut self,
        recognizer: &Recognizer,
        time_ms: i64,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let within_ms = recognizer.pattern.within_ms;
        let has_expired = |run: &Run| {
            time_ms == END_OF_TIME || within_ms.is_some_and(|within_ms| run.start_ms + within_ms <= time_ms)
        };
        let expired = self.partial.drain(..self.partial.partition_point(has_expired)).count();
        if expired > 0 { self.release(recognizer, state, context) } else { Ok(()) }
    }

    fn attempts(&self, recognizer: &Recognizer, time_ms: i64, row: &[u8]) -> Vec<Attempt> {
        let (pattern, mut attempts) = (&recognizer.pattern, Vec::new());
        let passes = field(row, 0).first_chunk().map_or(0, |&bits| u64::from_le_bytes(bits));
        let words = vec![0; recognizer.accumulators.iter().map(|scope| scope.words).sum()];
        let fresh = Run { start: self.rows, start_ms: time_ms, counts: Vec::new(), words };
        for (from, before) in self.partial.iter().chain([&fresh]).enumerate() {
            for variable in next_variables(pattern, &before.counts)
                .into_iter()
                .filter(|variable| passes >> variable & 1 == 1)
            {
                let mut run = before.clone();
                run.counts.resize(variable + 1, 0);
                run.counts[variable] += 1;
                let mut words = &mut run.words[..];
                for (index, scope) in recognizer.accumulators.iter().enumerate() {
                    if pattern.scopes[index].variable.is_none_or(|own| own == variable) {
                        scope.add_stored_words(words, field(row, 1 + pattern.held.len() + index), self.rows);
                    }
                    words = &mut words[scope.words..];
                }
                attempts.push(Attempt { from, run, holds: true });
            }
        }
        attempts
    }

    pub fn take(
        &mut self,
        recognizer: &Recognizer,
        time_ms: i64,
        row: &[u8],
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let (pattern, mut attempts) = (&recognizer.pattern, self.attempts(recognizer, time_ms, row));
        if attempts.is_empty() && self.is_idle() {
            return Ok(());
        }
        state.put(&row_key(self.rows), &[row])?;
        self.rows += 1;
        judge(recognizer, &mut attempts, state, context)?;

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
        self.release(recognizer, state, context)?;
        self.drop_hopeless(pattern);
        let (most, runs) = (pattern.max_partial_matches, self.partial.len() + self.complete.len());
        if runs > most {
            return Err(failure(format!(
                "one key has {runs} partial matches, and the limit is {most}. Bound the pattern with WITHIN or with \
                 narrower definitions, or raise 'plimsoll.match.max-partial-matches'"
            )));
        }
        Ok(())
    }

    /// Of two runs with one outlook, the later can only end where the first does, whose match then skips it.
    /// That fails where the first can run out of time, or be skipped by a match that ends between their starts.
    fn drop_hopeless(&mut self, pattern: &Pattern) {
        if self.partial.len() < 2 {
            return;
        }
        let skips_later = pattern.skip == Skip::PastLastRow && pattern.within_ms.is_none();
        let mut ends = Vec::from_iter(self.complete.iter().map(|run| run.rows_of(None).end));
        ends.sort_unstable();
        let mut seen = HashMap::<_, _, DefaultHashBuilder>::default();
        self.partial.retain(|run| {
            let rivals =
                if skips_later { ends.partition_point(|&end| end <= run.start) as u64 } else { run.start };
            seen.insert((rivals, outlook(pattern, run)), ()).is_none()
        });
    }

    /// Emits the matches that no earlier one can still overtake, and drops the rows that no run needs.
    fn release(
        &mut self,
        recognizer: &Recognizer,
        state: &mut KeyState,
        context: &mut KeyContext,
    ) -> Result<()> {
        let pattern = &recognizer.pattern;
        while let Some(run) = self
            .complete
            .pop_front_if(|run| self.partial.first().is_none_or(|earliest| run.start <= earliest.start))
        {
            write_terms(
                recognizer,
                &pattern.measures,
                &run,
                state,
                context.emit(Change::Insert, &[context.key]),
            )?;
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
        let needed = self.partial.first().map_or(self.rows, |earliest| earliest.start);
        state.drain(&[ROW], 1, |key, _| split_number(&key[1..]).0 < needed)
    }
}
