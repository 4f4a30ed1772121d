//! Joins each row with the rows of its key in a table that is read whole when the job starts.
//!
//! A job that keeps state keeps a copy of the table, so that the rows after a crash meet what those before it did.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::SchemaRef;
use hashbrown::DefaultHashBuilder;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::all_present;
use crate::error::{Error, IoContext, Result};
use crate::flow::{Flow, batch_of};
use crate::graph::{Graph, Stream};
use crate::keys::{Blob, Keys, hash};
use crate::ledger::LedgerOptions;
use crate::operator::{Blueprint, Context, Guess, Identity, Kind, Operator};
use crate::operators::{Expression, Output, Sink, Writer, holds};
use crate::runtime::{Options, Outcome, run};
use crate::state::{Part, Pending, batch_from_bytes, batch_to_bytes};

/// Each side has its key first. The output is the rest of the input, and then the rest of the table.
pub struct Lookup {
    /// A job of its own that gives the table's rows.
    pub table: (Graph, Stream),
    pub name: String,
    /// What is read of which input. The copy is known by it.
    pub definition: String,
    /// The job never ends, so a stop by signal is how it is given a newer table.
    pub is_renewed_by_stop: bool,
    pub keys: usize,
    /// What a pair must pass beyond its key.
    pub condition: Option<Arc<dyn Expression>>,
    pub keeps_unmatched: bool,
    pub schema: SchemaRef,
    /// Shared by the replicas.
    pub loaded: Mutex<Option<Arc<Loaded>>>,
}

pub struct Loaded {
    rows: RecordBatch,
    by_key: HashMap<Blob, SmallVec<[u32; 2]>, DefaultHashBuilder>,
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<RecordBatch>>>);

impl Sink for Collector {
    fn describe(&self) -> String {
        "a lookup table".into()
    }

    fn open(&self, _context: &Context, _saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }
}

impl Writer for Collector {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.lock().push(batch.clone());
        Ok(())
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

impl Lookup {
    /// A row that cannot be read fails the job, since every row that it would have matched would be wrong.
    fn read(&self, context: &Context) -> Result<RecordBatch> {
        let ((mut graph, stream), collector) = (self.table.clone(), Collector::default());
        let schema = graph.schema(stream);
        graph.add(Output(Arc::new(collector.clone())), &[stream]);
        let ledger = LedgerOptions { strict: true, ..LedgerOptions::nowhere() };
        let options = Options { ledger, threads: context.threads, ..Options::default() };
        if run(graph, &options, &context.control.child())? != Outcome::Finished {
            return Err(Error::Stopped);
        }
        Ok(concat_batches(&schema, collector.0.lock().iter())?)
    }

    fn read_or_restore(&self, context: &Context, copy: &Path) -> Result<RecordBatch> {
        let bytes = match std::fs::read(copy) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let rows = self.read(context)?;
                let bytes = batch_to_bytes(&rows)?;
                let checksum = crc32fast::hash(&bytes).to_le_bytes();
                plimsoll_disk::replace(copy, |file| {
                    file.write_all(&bytes).and_then(|()| file.write_all(&checksum))
                })?;
                return Ok(rows);
            }
            bytes => bytes.doing("read", copy)?,
        };
        let whole =
            bytes.split_last_chunk().filter(|(rows, sum)| crc32fast::hash(rows).to_le_bytes() == **sum);
        let Some((rows, _)) = whole else {
            return Err(Error::State(format!(
                "{} is damaged; remove it to read {} anew",
                copy.display(),
                self.name
            )));
        };
        let renewal = if self.is_renewed_by_stop { "; after a stop by signal it is read anew" } else { "" };
        tracing::info!("{}: the lookup table is used as the job first read it{renewal}", self.name);
        batch_from_bytes(rows)
    }

    fn load(&self, context: &Context, copy: Option<&Path>) -> Result<Loaded> {
        let rows = copy.map_or_else(|| self.read(context), |copy| self.read_or_restore(context, copy))?;
        let columns = &rows.columns()[..self.keys];
        let (keys, present) = (Keys::encode(columns, rows.num_rows())?, all_present(columns));
        let mut by_key = HashMap::<Blob, SmallVec<_>, _>::default();
        for row in
            (0..rows.num_rows()).filter(|&row| present.as_ref().is_none_or(|present| present.is_valid(row)))
        {
            by_key.entry(keys.get(row).into()).or_default().push(row as u32);
        }
        Ok(Loaded { rows, by_key })
    }
}

struct Prober {
    identity: Identity,
    table: Arc<Loaded>,
    keys: usize,
    condition: Option<Arc<dyn Expression>>,
    keeps_unmatched: bool,
    schema: SchemaRef,
    /// The copy to remove once the job has stopped cleanly.
    renewed: Option<PathBuf>,
}

impl Prober {
    fn joined(
        &self,
        input: &RecordBatch,
        pairs: &[(u32, Option<u32>)],
    ) -> Result<(RecordBatch, UInt32Array)> {
        let from = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
        let own = &input.columns()[self.keys..];
        let is_one_to_one = from.values().iter().copied().eq(0..input.num_rows() as u32);
        let mut columns = if is_one_to_one { own.to_vec() } else { take_arrays(own, &from, None)? };
        let found: UInt32Array = pairs.iter().map(|pair| pair.1).collect();
        columns.extend(take_arrays(&self.table.rows.columns()[self.keys..], &found, None)?);
        Ok((batch_of(self.schema.clone(), columns, pairs.len())?, from))
    }
}

impl Operator for Prober {
    fn prepare(&mut self, pending: &mut Pending) -> Result<()> {
        if let Some(copy) = self.renewed.take_if(|_| pending.is_last) {
            // Another replica may have removed it.
            pending.commits.push(Box::new(move || match std::fs::remove_file(&copy) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.doing("remove", &copy),
            }));
        }
        Ok(())
    }

    fn process(&mut self, mut flow: Flow) -> Result<Flow> {
        let (input, rows) = (flow.rows.batch.clone(), flow.rows.len() as u32);
        let keys = Keys::encode(&input.columns()[..self.keys], input.num_rows())?;
        let mut pairs = Vec::with_capacity(input.num_rows());
        for row in 0..rows {
            pairs.extend(
                self.table
                    .by_key
                    .get(keys.get(row as usize))
                    .into_iter()
                    .flatten()
                    .map(|&found| (row, Some(found))),
            );
        }
        if let Some(condition) = self.condition.as_ref().filter(|_| !pairs.is_empty()) {
            let (joined, mut faults) = (self.joined(&input, &pairs)?.0, Vec::new());
            let mut passing = holds(condition.as_ref(), &joined, &mut faults).into_iter();
            if !faults.is_empty() {
                for (pair, &(row, _)) in pairs.iter().enumerate() {
                    if let Err(why) = condition.evaluate(&joined.slice(pair, 1)) {
                        flow.reject_derived(
                            flow.rows.positions[row as usize],
                            &self.identity,
                            &joined.slice(pair, 1),
                            why,
                        )?;
                    }
                }
            }
            pairs.retain(|_| passing.next() == Some(true));
        }
        if self.keeps_unmatched {
            let mut has_matched = vec![false; input.num_rows()];
            pairs.iter().for_each(|&(row, _)| has_matched[row as usize] = true);
            pairs.extend((0..rows).filter(|&row| !has_matched[row as usize]).map(|row| (row, None)));
            pairs.sort_by_key(|&(row, _)| row);
        }
        let (batch, from) = self.joined(&input, &pairs)?;
        flow.rows = flow.rows.derive(batch, &from)?;
        Ok(flow)
    }
}

impl Blueprint for Lookup {
    fn name(&self) -> String {
        "lookup".into()
    }

    fn kind(&self) -> Kind {
        Kind::Stateless
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn guess(&self) -> Guess {
        Guess::new(30.0, 1.0)
    }

    fn files(&self) -> Vec<PathBuf> {
        self.table.0.files()
    }

    fn create(&self, context: &Context, _saved: Vec<Part>) -> Result<Box<dyn Operator>> {
        let name = format!("lookup-{:016x}", hash(self.definition.as_bytes()));
        let copy = context.durable.then(|| context.spill_folder.join(name));
        let mut loaded = self.loaded.lock();
        let table = loaded.clone().map_or_else(|| self.load(context, copy.as_deref()).map(Arc::new), Ok)?;
        *loaded = Some(table.clone());
        let (condition, schema) = (self.condition.clone(), self.schema.clone());
        Ok(Box::new(Prober {
            identity: context.identity.clone(),
            table,
            keys: self.keys,
            condition,
            keeps_unmatched: self.keeps_unmatched,
            schema,
            renewed: copy.filter(|_| self.is_renewed_by_stop),
        }))
    }
}
