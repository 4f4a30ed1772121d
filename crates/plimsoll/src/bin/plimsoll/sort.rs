//! `plimsoll sort`: a job of three steps that is put together without SQL.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use plimsoll_connectors::StdoutSink;
use plimsoll_connectors::files::Location;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{
    ByKeyTime, Calc, DEFAULT_SORT_MEMORY_BYTES, KeySort, KeyTime, Keyed, KeyedConfig, Output, Projection,
    Sort,
};
use plimsoll_engine::{
    DEFAULT_IDLE_TIMEOUT, DEFAULT_KEY_RETENTION_MS, EventTime, Graph, InSilence, Options, Signature, Stream,
    Table,
};
use plimsoll_time::PolicySpec;

use crate::args::SortArgs;
use crate::failure::Failure;
use crate::input::{ARRIVAL, TIME, TIME_FRACTION, locations_of, refuse_writing_over};
use crate::key_reader::KeyReader;
use crate::session;

const DEFAULT_LATE_RATE: f64 = 0.001;
/// With larger chunks of short records, what the sort works on overflows the processor's cache.
const CHUNK_BYTES: usize = 128 << 10;

pub fn sort(args: SortArgs) -> Result<(), Failure> {
    let policy = policy_of(&args)?;
    let mut locations = locations_of(&args.files)?;
    for location in locations.iter().filter(|location| !location.is_pipe()) {
        refuse_writing_over(
            Path::new("/dev/stdout"),
            "standard output",
            location.files()?.iter().map(AsRef::as_ref),
        )?;
    }
    let mut inputs = args.input.sniff(&mut locations, args.key.as_deref())?;
    let key_reader = args.key.as_ref().and_then(|_| KeyReader::split_from(&mut inputs));
    let names_a_policy = args.late_rate.is_some()
        || args.input.arrival.is_some()
        || args.key.is_some()
        || [args.delay, args.min_wait, args.max_wait].iter().any(Option::is_some);
    let exact = args.exact || !(names_a_policy || locations.iter().any(Location::is_pipe));

    let (mut graph, decoded, header) =
        (Graph::default(), inputs.first.reader.schema(), inputs.first.header.clone());
    let (mut columns, key_column) =
        (Projection::first(&decoded, decoded.fields().len()), decoded.fields().len());
    if let Some(key_reader) = key_reader {
        let key = Arc::new(Field::new("key", DataType::Utf8, true));
        columns.schema = Arc::new(Schema::new([&decoded.fields()[..], &[key]].concat()));
        columns.columns.push(Arc::new(key_reader));
    }
    let event_time = EventTime {
        key_columns: Vec::from_iter(args.key.as_ref().map(|_| key_column)),
        arrival_column: args.input.arrival.is_some().then_some(ARRIVAL),
        idle_timeout: Some(args.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT))
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(Duration::MAX),
        in_silence: InSilence::ServesWait,
        ..EventTime::new(TIME, policy)
    };
    let source = Arc::new(inputs.into_source(locations, args.input.charset())?);
    let input =
        graph.add_table(Table { name: "the input".into(), source, columns, event_time: Some(event_time) });
    let sorted = if args.per_key {
        sort_each_key(&mut graph, input, key_column)
    } else {
        sort_all(&mut graph, input, args.memory)
    };
    graph.add(Output(Arc::new(StdoutSink { header })), &[sorted]);

    let mut options = Options { exact, max_chunk_bytes: Some(CHUNK_BYTES), ..Options::default() };
    if args.per_key {
        options.max_state_bytes = Some(args.memory.unwrap_or(DEFAULT_SORT_MEMORY_BYTES));
    } else {
        // The sort is the only state, so a size that was asked for needs no limit above it.
        options.memory_bytes = args.memory.map(|_| usize::MAX / 2);
    }
    session::apply(&args.common, "plimsoll", &mut options);
    // Rows that scroll by are progress enough.
    session::run(None, graph, &options, &args.common, !io::stdout().is_terminal())
}

fn sort_all(graph: &mut Graph, mut input: Stream, memory_bytes: Option<usize>) -> Stream {
    let decoded = graph.schema(input);
    let projection = Projection::first(&decoded, ARRIVAL);
    let sort = Sort {
        input: projection.schema.clone(),
        schema: Projection::first(&decoded, TIME).schema,
        time_column: TIME,
        then_by: vec![(TIME_FRACTION, Direction::default())],
        then_by_fraction: true,
        memory_bytes: memory_bytes.unwrap_or(DEFAULT_SORT_MEMORY_BYTES),
        signature: Signature::new("sort"),
    };
    if decoded.fields().len() > ARRIVAL {
        input = graph.add(Calc { name: "project".into(), projection }, &[input]);
    }
    graph.add(sort, &[input])
}

fn sort_each_key(graph: &mut Graph, input: Stream, key_column: usize) -> Stream {
    let logic = KeySort { columns: TIME, time_column: TIME, fraction_column: TIME_FRACTION };
    let time = KeyTime { time_column: TIME, is_ordered: false, retention_ms: DEFAULT_KEY_RETENTION_MS };
    let (schema, signature) = (Projection::first(&graph.schema(input), TIME).schema, Signature::new("sort"));
    let config =
        KeyedConfig { keys: vec![key_column], schema, ttl_ms: None, is_overwritten: false, signature };
    graph.add(Keyed::new(ByKeyTime { logic, time }, config), &[input])
}

fn policy_of(args: &SortArgs) -> Result<PolicySpec, Failure> {
    let millis = |duration: Duration| duration.as_millis() as i64;
    let (min_wait_ms, max_wait_ms) = (args.min_wait.map_or(0, millis), args.max_wait.map(millis));
    match args.delay {
        Some(delay) => Ok(PolicySpec::Fixed { delay_ms: millis(delay) }),
        None if max_wait_ms.is_some_and(|max| max < min_wait_ms) => {
            Err(Failure::Usage("--max-wait is below --min-wait".into()))
        }
        None => Ok(PolicySpec::Adaptive {
            late_rate: args.late_rate.unwrap_or(DEFAULT_LATE_RATE),
            min_wait_ms,
            max_wait_ms,
        }),
    }
}
