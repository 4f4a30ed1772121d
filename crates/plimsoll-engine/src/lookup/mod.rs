//! Joins each row with the rows of its key in a table that is read whole when the job starts.
//!
//! A job that keeps state keeps a copy of the table, so that the rows after a crash meet what those before it did.

mod table;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;

use self::table::{Pair, Table, TableBuilder};
use parking_lot::Mutex;

use crate::batch::batch_of;
use crate::dead_letters::DeadLetterOptions;
use crate::error::{Error, IoContext, Result};
use crate::flow::StreamBatch;
use crate::graph::{Graph, Stream};
use crate::keys::hash;
use crate::operator::{Context, Guess, Identity, Kind, Operator, OperatorFactory};
use crate::operators::{Expression, Output, Sink, Writer, holds};
use crate::runtime::{Options, run};
use crate::state::{KeyGroupSnapshot, Pending, StateFile, batch_to_block};
use crate::status::Outcome;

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
    pub loaded: Mutex<Option<Arc<Table>>>,
}

type Take = dyn FnMut(&RecordBatch) -> Result<()> + Send;

#[derive(Clone)]
struct Collector(Arc<Mutex<Take>>);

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
        self.0.lock()(batch)
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

impl Lookup {
    /// A row that cannot be read fails the job, since every row that it would have matched would be wrong.
    fn read(
        &self,
        context: &Context,
        take: impl FnMut(&RecordBatch) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (mut graph, stream) = self.table.clone();
        graph.add(Output(Arc::new(Collector(Arc::new(Mutex::new(take))))), &[stream]);
        let dead_letters = DeadLetterOptions { strict: true, ..DeadLetterOptions::nowhere() };
        let max_state_bytes = Some(context.storage.budget.limit_bytes());
        let options =
            Options { dead_letters, threads: context.threads, max_state_bytes, ..Options::default() };
        if run(graph, &options, &context.control.child())? == Outcome::Finished {
            Ok(())
        } else {
            Err(Error::Stopped)
        }
    }

    fn make_copy(&self, context: &Context, copy: &Path) -> Result<()> {
        let mut outcome = Ok(());
        let written = plimsoll_disk::replace(copy, |file| {
            let (mut file, path) = (file.try_clone()?, copy.to_owned());
            outcome = self.read(context, move |batch| {
                batch_to_block(batch)?
                    .iter()
                    .try_for_each(|bytes| file.write_all(bytes))
                    .doing("write", &path)
            });
            if outcome.is_ok() { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        });
        outcome.and(written.map_err(Error::from))
    }

    fn load(&self, context: &Context, copy: Option<&Path>) -> Result<Table> {
        let new = || TableBuilder::new(context, self.table.0.schema(self.table.1), self.keys);
        let Some(copy) = copy else {
            let builder = Arc::new(Mutex::new(new()));
            let shared = builder.clone();
            self.read(context, move |batch| shared.lock().push(batch.clone()))?;
            return std::mem::replace(&mut *builder.lock(), new()).finish();
        };
        if copy.exists() {
            let renewal =
                if self.is_renewed_by_stop { "; after a stop by signal it is read anew" } else { "" };
            tracing::info!("{}: the lookup table is used as the job first read it{renewal}", self.name);
        } else {
            self.make_copy(context, copy)?;
        }
        let damaged =
            || Error::State(format!("{} is damaged; remove it to read {} anew", copy.display(), self.name));
        let file =
            StateFile::open(copy.into(), copy.metadata().doing("read", copy)?.len()).ok_or_else(damaged)?;
        let (mut builder, mut offset) = (new(), 0);
        while let Some((batch, next)) = file.read_batch(offset).map_err(|_| damaged())? {
            builder.push(batch)?;
            offset = next;
        }
        builder.finish()
    }
}

struct Prober {
    identity: Identity,
    table: Arc<Table>,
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
        [input, table]: [&RecordBatch; 2],
        pairs: &[Pair],
    ) -> Result<(RecordBatch, UInt32Array)> {
        let from = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
        let own = &input.columns()[self.keys..];
        let is_one_to_one = from.values().iter().copied().eq(0..input.num_rows() as u32);
        let mut columns = if is_one_to_one { own.to_vec() } else { take_arrays(own, &from, None)? };
        let found: UInt32Array = pairs.iter().map(|pair| pair.1).collect();
        columns.extend(take_arrays(&table.columns()[self.keys..], &found, None)?);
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

    fn process(&mut self, mut flow: StreamBatch) -> Result<StreamBatch> {
        let (input, rows) = (flow.rows.batch.clone(), flow.rows.len() as u32);
        let (table, mut pairs) = self.table.find(&input.columns()[..self.keys], input.num_rows())?;
        if let Some(condition) = self.condition.as_ref().filter(|_| !pairs.is_empty()) {
            let (joined, mut faults) = (self.joined([&input, &table], &pairs)?.0, Vec::new());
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
        let (batch, from) = self.joined([&input, &table], &pairs)?;
        flow.rows = flow.rows.derive(batch, &from)?;
        Ok(flow)
    }
}

impl OperatorFactory for Lookup {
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

    fn create(&self, context: &Context, _saved: Vec<KeyGroupSnapshot>) -> Result<Box<dyn Operator>> {
        let name = format!("lookup-{:016x}", hash(self.definition.as_bytes()));
        let copy = context.durable.then(|| context.state_folder.join(name));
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
