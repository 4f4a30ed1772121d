//! A job: the tables that it reads, and a graph of operators over them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use plimsoll_time::PolicySpec;

use crate::clock::ClockUse;
use crate::operator::{Identity, OperatorFactory};
use crate::operators::{Output, Projection, RemovedSinks};
use crate::source::Source;

/// How long a partition may be silent before it stops holding the others back.
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How far the watermark may pass a key's own time before that is forgotten.
pub const DEFAULT_KEY_RETENTION_MS: i64 = 24 * 3_600_000;

/// How many rows stamped far ahead a table may have waiting for the watermark.
pub const DEFAULT_MAX_ROWS_AHEAD: usize = 100_000;

pub struct Table {
    pub name: String,
    pub source: Arc<dyn Source>,
    /// Makes the table's columns from the decoded ones.
    pub columns: Projection,
    pub event_time: Option<EventTime>,
}

/// A table's event time and watermark. Both columns are timestamps in milliseconds.
#[derive(Debug, Clone)]
pub struct EventTime {
    pub column: usize,
    pub arrival_column: Option<usize>,
    /// Those that name a row's sender, if the adaptive policy is to know that.
    pub key_columns: Vec<usize>,
    pub policy: PolicySpec,
    pub idle_timeout: Duration,
    /// Some result depends on the order of the partitions' rows. If not, no row waits for a quiet partition.
    pub orders_rows: bool,
    pub in_silence: InSilence,
    pub max_rows_ahead: usize,
    /// The table's columns are computed from the decoded ones and a last one, the time of reading.
    pub reads_clock: bool,
}

/// What the watermark does while every partition is idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InSilence {
    Stays,
    /// It rises with the wall clock, as far as the newest trusted time.
    ServesWait,
    /// It rises with the wall clock for as long as the silence lasts.
    RunsOn,
}

impl EventTime {
    pub fn new(column: usize, policy: PolicySpec) -> Self {
        Self {
            column,
            arrival_column: None,
            key_columns: Vec::new(),
            in_silence: if matches!(policy, PolicySpec::Fixed { .. }) {
                InSilence::Stays
            } else {
                InSilence::ServesWait
            },
            policy,
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            orders_rows: true,
            max_rows_ahead: DEFAULT_MAX_ROWS_AHEAD,
            reads_clock: false,
        }
    }
}

/// The output of a table or of an operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    Table(usize),
    Operator(usize),
}

#[derive(Clone)]
pub(crate) struct Node {
    pub identity: Identity,
    pub factory: Arc<dyn OperatorFactory>,
    pub inputs: Vec<Stream>,
    /// The table that it writes, if it is an output.
    pub table: Option<String>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) tables: Vec<Arc<Table>>,
    /// Each operator comes after its inputs.
    pub(crate) nodes: Vec<Node>,
    pub removed_sinks: Option<Arc<dyn RemovedSinks>>,
    pub clock_use: ClockUse,
    /// The same job without the rewrites that change what an operator holds. It runs instead if the saved state
    /// is its own.
    pub unrewritten: Option<Box<Graph>>,
}

impl Graph {
    pub fn add_table(&mut self, table: Table) -> Stream {
        self.tables.push(Arc::new(table));
        Stream::Table(self.tables.len() - 1)
    }

    /// Only a serial operator may have more than one input.
    pub fn add(&mut self, factory: impl OperatorFactory + 'static, inputs: &[Stream]) -> Stream {
        let index = self.nodes.len();
        let identity = Identity { index, name: format!("{}#{}", factory.name(), index + 1).into() };
        self.nodes.push(Node { identity, factory: Arc::new(factory), inputs: inputs.to_vec(), table: None });
        Stream::Operator(index)
    }

    pub fn table_named(&self, name: &str) -> Option<&Table> {
        self.tables.iter().map(Arc::as_ref).find(|table| table.name == name)
    }

    /// The local files that the job would read now.
    pub fn files(&self) -> Vec<PathBuf> {
        let of_tables = self.tables.iter().flat_map(|table| table.source.files());
        of_tables.chain(self.nodes.iter().flat_map(|node| node.factory.files())).collect()
    }

    pub fn add_output(&mut self, table: &str, output: Output, input: Stream) {
        let index = self.nodes.len();
        self.add(output, &[input]);
        self.nodes[index].table = Some(table.into());
    }

    pub fn schema(&self, stream: Stream) -> SchemaRef {
        match stream {
            Stream::Table(index) => self.tables[index].columns.schema.clone(),
            Stream::Operator(index) => self.nodes[index].factory.schema(),
        }
    }

    /// Each operator that reads `stream`, with the port that it reads it on.
    pub(crate) fn consumers(&self, stream: Stream) -> Vec<(usize, usize)> {
        let ports = self.nodes.iter().enumerate().flat_map(|(index, node)| {
            node.inputs.iter().enumerate().map(move |(port, &input)| (input, index, port))
        });
        ports.filter(|&(input, ..)| input == stream).map(|(_, index, port)| (index, port)).collect()
    }

    /// Every stream that nothing reads.
    pub(crate) fn ends(&self) -> Vec<Stream> {
        let tables = (0..self.tables.len()).map(Stream::Table);
        let streams = tables.chain((0..self.nodes.len()).map(Stream::Operator));
        streams.filter(|&stream| self.consumers(stream).is_empty()).collect()
    }

    /// For each table, a number that it shares with exactly the tables whose rows it can meet.
    pub(crate) fn table_families(&self) -> Vec<usize> {
        let mut families: Vec<usize> = (0..self.tables.len()).collect();
        let mut a_table_of_node: Vec<usize> = Vec::new();
        for node in &self.nodes {
            let table_of = |input: &Stream| match *input {
                Stream::Table(table) => table,
                Stream::Operator(index) => a_table_of_node[index],
            };
            let tables: Vec<usize> = node.inputs.iter().map(table_of).collect();
            let joined: Vec<usize> = tables.iter().map(|&table| families[table]).collect();
            families
                .iter_mut()
                .filter(|family| joined.contains(family))
                .for_each(|family| *family = joined[0]);
            a_table_of_node.push(tables[0]);
        }
        families
    }
}
