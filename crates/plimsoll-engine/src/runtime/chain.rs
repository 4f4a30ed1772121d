//! One replica of a pipeline: operators that call each other directly, on one thread at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use arrow::array::UInt32Array;
use arrow::compute::take;

use crate::batch::bytes_of;
use crate::error::{Error, Result, panic_message};
use crate::flow::{Rows, StreamBatch};
use crate::keys::{self, KEY_GROUPS, Keys};
use crate::operator::{Identity, Operator};
use crate::state::Pending;
use crate::tuning::{Stopwatch, Tally};

/// Skew is judged from this many keys of a flow.
const KEYS_SAMPLED: usize = 16;

pub(super) struct Link {
    pub identity: Identity,
    pub operator: Box<dyn Operator>,
    key_columns: Option<Vec<usize>>,
    /// Since the scheduler last took it.
    pub tally: Tally,
    /// The mean size of the rows that it last gave.
    pub row_bytes: usize,
}

pub(super) struct Chain(pub Vec<Link>);

/// Turns a panic into an error that names the culprit.
pub(super) fn guarded<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(Error::Operator {
            operator: name.into(),
            cause: format!("it panicked: {}", panic_message(&*panic)),
        })
    })
}

impl Link {
    pub fn new(identity: Identity, operator: Box<dyn Operator>, key_columns: Option<Vec<usize>>) -> Self {
        Self { identity, operator, key_columns, tally: Tally::default(), row_bytes: 0 }
    }

    fn sample_keys(&mut self, rows: &Rows) -> Result<()> {
        let Some(columns) = self.key_columns.as_ref().filter(|_| !rows.is_empty()) else { return Ok(()) };
        // Rows are picked by hash, since a fixed stride could fall in step with keys that take turns.
        let pick = |index: usize| {
            let hashed = keys::hash(&(rows.positions[0] + index as u64).to_le_bytes()) % rows.len() as u64;
            if rows.len() <= KEYS_SAMPLED { index as u32 } else { hashed as u32 }
        };
        let picks = UInt32Array::from_iter_values((0..rows.len().min(KEYS_SAMPLED)).map(pick));
        let columns = columns
            .iter()
            .map(|&column| take(rows.batch.column(column), &picks, None))
            .collect::<Result<Vec<_>, _>>()?;
        let sampled = Keys::encode(&columns, picks.len())?;
        self.tally.groups.resize(KEY_GROUPS, 0.0);
        for index in 0..picks.len() {
            self.tally.groups[keys::group_of(keys::hash(sampled.get(index)))] +=
                rows.len() as f64 / picks.len() as f64;
        }
        self.tally.keys_sampled += picks.len() as u64;
        Ok(())
    }

    /// Gives the operator `input`, or with none asks it for more.
    fn call(&mut self, input: Option<StreamBatch>, watch: &mut Stopwatch) -> Result<Option<StreamBatch>> {
        guarded(&self.identity.name.clone(), || {
            let flow = match input {
                Some(input) => {
                    self.tally.rows_in += input.rows.len() as u64;
                    if watch.is_profiling {
                        self.sample_keys(&input.rows)?;
                    }
                    Some(StreamBatch { port: 0, ..self.operator.process(input)? })
                }
                None => self.operator.more()?,
            };
            self.tally.spent += watch.lap();
            if let Some(rows) = flow.as_ref().map(|flow| &flow.rows).filter(|rows| !rows.is_empty()) {
                self.tally.rows_out += rows.len() as u64;
                self.row_bytes = bytes_of(&rows.batch) / rows.len();
            }
            if let Some(barrier) = flow.as_ref().and_then(|flow| flow.barrier.as_ref()) {
                let mut pending =
                    Pending { is_last: barrier.is_last, has_ended: barrier.has_ended, ..Pending::default() };
                self.operator.prepare(&mut pending)?;
                let started = Instant::now();
                let parts = if barrier.saves_state { self.operator.save()? } else { Vec::new() };
                let mut gathered = barrier.gathered.lock();
                gathered.saving += started.elapsed();
                gathered.pending.push(pending);
                gathered.parts.entry(self.identity.index).or_default().extend(parts);
                // Saving is no cost of any row.
                watch.restart();
            }
            Ok(flow)
        })
    }
}

impl Chain {
    pub fn has_more(&self) -> bool {
        self.0.iter().any(|link| link.operator.has_more())
    }

    /// Runs `flow` through the chain. With none, it runs what the last operator that has more gives.
    pub fn run(
        &mut self,
        mut flow: Option<StreamBatch>,
        watch: &mut Stopwatch,
    ) -> Result<Option<StreamBatch>> {
        let first =
            if flow.is_some() { Some(0) } else { self.0.iter().rposition(|link| link.operator.has_more()) };
        for link in first.map_or(&mut [][..], |first| &mut self.0[first..]) {
            flow = link.call(flow, watch)?;
            if flow.is_none() {
                break;
            }
        }
        Ok(flow)
    }
}
