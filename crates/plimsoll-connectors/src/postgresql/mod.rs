//! The `jdbc` connector: a PostgreSQL table as a sink, under the option names of Flink's.
//!
//! Rows are encoded as JSON, and many are bound as one parameter. The server reads each value as its
//! column's own type, so any type that has a text form can be written, and none is cut short in silence.

mod buffered;
mod client;
mod link;
mod marker;
mod rejects;
mod server;
mod session;
mod shape;
mod statements;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Fields;
use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Context, Error, Result, Zone};

use self::buffered::{Buffered, Flushing};
use self::client::Client;
use self::marker::Marked;
pub(crate) use self::rejects::log_kept_rejects;
use self::server::Server;
use crate::delivery::{ExactlyOnce, Guarantee, Saved, with_rows_kept};
use crate::format::{Encoder, Format};
use crate::options::OptionError;
use crate::table::{Connector, SinkPlan, TableSpec, Takes};

const DEFAULT_FLUSH_ROWS: usize = 100;
const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Jdbc;

impl Connector for Jdbc {
    fn options(&self) -> &'static [&'static str] {
        &[
            "url",
            "table-name",
            "driver",
            "username",
            "password",
            "sink.buffer-flush.interval",
            "sink.buffer-flush.max-rows",
            "sink.delivery-guarantee",
            "sink.max-retries",
            // These change no result, so a job written for Flink may keep them.
            "connection.max-retry-timeout",
            "sink.parallelism",
        ]
    }

    fn takes(&self, table: &TableSpec) -> Takes {
        if table.primary_key.is_empty() { Takes::Appends } else { Takes::Upserts }
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        let (options, columns, key) = (&table.options, &table.columns, &table.primary_key);
        let target = Target {
            server: Server::for_table(table)?,
            table: options.required("table-name")?.into(),
            columns: columns.clone(),
            key: key.clone(),
            zone: table.zone,
            max_retries: options.count("sink.max-retries")?,
        };
        options.choice("driver", &[("org.postgresql.Driver", ())])?;
        let rows = options.count("sink.buffer-flush.max-rows")?.unwrap_or(DEFAULT_FLUSH_ROWS);
        let interval = options.duration("sink.buffer-flush.interval")?.unwrap_or(DEFAULT_FLUSH_INTERVAL);
        let sink = PostgreSqlSink {
            target: Arc::new(target),
            guarantee: Guarantee::from_options(options)?,
            flushing: Flushing {
                rows: Some(rows).filter(|&rows| rows > 0),
                interval: Some(interval).filter(|interval| !interval.is_zero()),
            },
        };
        let row = Encoder::for_format(columns, 0..columns.len(), &Format::JSON);
        let encoders = match key.is_empty() {
            true => vec![row.checked_by(rejects::refuse_nul)],
            // An update that is refused must still reach the sink, to delete the row before it.
            false => {
                vec![
                    row.unless(columns.len()),
                    Encoder::for_format(columns, key.iter().copied(), &Format::JSON),
                ]
            }
        };
        Ok(SinkPlan { encoders, sink: Arc::new(sink) })
    }
}

/// The table, as the job declares it.
struct Target {
    server: Server,
    table: String,
    columns: Fields,
    key: Vec<usize>,
    zone: Zone,
    max_retries: Option<usize>,
}

impl Target {
    fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&index| self.columns[index].name().as_str()).collect()
    }
}

struct PostgreSqlSink {
    target: Arc<Target>,
    guarantee: Guarantee,
    flushing: Flushing,
}

impl PostgreSqlSink {
    fn open_exactly_once(
        &self,
        context: &Context,
        saved: Saved,
        client: Client,
    ) -> Result<ExactlyOnce<Marked>> {
        let marked = Marked::open(client, &saved.id, saved.spool(context))?;
        ExactlyOnce::open(context, saved, marked, &self.describe())
    }
}

impl Sink for PostgreSqlSink {
    fn buffer_bytes(&self) -> usize {
        16 << 20
    }

    /// It leaves out the address, so that a job resumes after its server has moved.
    fn describe(&self) -> String {
        let Target { table, server, .. } = &*self.target;
        let schema = server.search_path.as_ref().map(|path| format!("schema {path} of "));
        format!("PostgreSQL table {table} in {}database {}", schema.unwrap_or_default(), server.database)
    }

    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        let (is_resumed, saved) = (saved.is_some(), Saved::decode(saved)?);
        let last_batch = saved.as_ref().map(|saved| saved.last_batch(&context.state_folder));
        let owes_rows = last_batch.is_some_and(|(spool, batch)| spool.unsent(&batch).is_some());
        let connect = || match Client::open(&self.target, context, is_resumed) {
            Err(_) if is_resumed && context.control.is_leaving() && !owes_rows => Err(Error::Stopped),
            Err(error) if owes_rows => Err(with_rows_kept(error)),
            client => client,
        };
        if self.guarantee.is_exactly_once(context, &self.describe())? {
            let saved = saved.unwrap_or_else(|| Saved::fresh(context, "postgresql", "plimsoll"));
            return Ok(Box::new(self.open_exactly_once(context, saved, connect()?)?));
        }
        // The guarantee may have been lowered, and the last checkpoint's rows may still be owed.
        saved.map(|saved| self.open_exactly_once(context, saved, connect()?)).transpose()?;
        Ok(Box::new(Buffered::start(connect()?, self.flushing)?))
    }
}
