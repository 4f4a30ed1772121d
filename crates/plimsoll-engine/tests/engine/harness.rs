//! A source and a sink in memory, and a way to run a job under random conditions.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;
use plimsoll_engine::operators::{Output, Projection, Sink, Writer};
use plimsoll_engine::source::*;
use plimsoll_engine::*;
use plimsoll_time::PolicySpec;
use rand::RngExt;
use rand::rngs::SmallRng;

pub const TIME: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

thread_local! {
    pub static LAYOUT_CHANGES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// A row of the input. One without a time is rejected.
#[derive(Debug, Clone)]
pub struct Event {
    pub time: Option<i64>,
    pub key: Option<String>,
    pub value: Option<i64>,
    pub id: i64,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub partitions: Vec<Vec<Event>>,
    pub policy: PolicySpec,
}

pub fn random_input(rng: &mut SmallRng, first_id: i64) -> Input {
    let (mut id, keys) = (first_id, rng.random_range(1..40));
    let (pace, disorder) = (rng.random_range(1..12), rng.random_range(1..80));
    let mut partition = |rng: &mut SmallRng| {
        let mut clock = rng.random_range(-300..100);
        let events = (0..rng.random_range(0..160)).map(|row| {
            id += 1;
            clock += rng.random_range(0..pace) + if rng.random_bool(0.01) { 500 } else { 0 };
            Event {
                time: (row == 0 || rng.random_bool(0.98)).then(|| clock - rng.random_range(0..disorder)),
                key: rng.random_bool(0.95).then(|| format!("k{}", rng.random_range(0..keys))),
                value: rng.random_bool(0.9).then(|| rng.random_range(-9..10)),
                id,
            }
        });
        events.collect()
    };
    let partitions = (0..rng.random_range(1..5)).map(|_| partition(rng)).collect();
    let policy = match rng.random_range(0..4) {
        0 => PolicySpec::adaptive(0.05),
        1 => PolicySpec::Gaussian { period_ms: 12, history_periods: 3, confidence: 0.9 },
        _ => PolicySpec::Fixed { delay_ms: rng.random_range(0..disorder) },
    };
    Input { partitions, policy }
}

pub fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(
        types.into_iter().map(|data_type| Field::new("c", data_type, true)).collect::<Vec<_>>(),
    ))
}

pub fn event_schema() -> SchemaRef {
    schema_of([TIME, DataType::Utf8, DataType::Int64, DataType::Int64])
}

/// Fails the job when it has been counted down, as a crash would.
type Fuse = Arc<AtomicI64>;

struct MemorySource(Input, Fuse);

struct Opened(Vec<Box<dyn Partition>>);

#[derive(Clone)]
struct Slice {
    name: String,
    events: Arc<Vec<Event>>,
    rows: std::ops::Range<usize>,
    fuse: Fuse,
}

impl Source for MemorySource {
    fn describe(&self) -> String {
        "memory".into()
    }

    fn nature(&self) -> Nature {
        Nature::Recorded
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        // Listed backwards, since the order must come from the names.
        let partitions = self.0.partitions.iter().enumerate().rev().map(|(index, events)| {
            let name = format!("p{index}");
            let start = context.bookmarks.get(&name).map_or(0, |bytes| postcard::from_bytes(bytes).unwrap());
            Box::new(Slice {
                name,
                events: Arc::new(events.clone()),
                rows: start..events.len(),
                fuse: self.1.clone(),
            }) as _
        });
        Ok(Box::new(Opened(partitions.collect())))
    }
}

impl OpenSource for Opened {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(std::mem::take(&mut self.0))
    }
}

impl Partition for Slice {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        let rows = self.rows.start..self.rows.end.min(self.rows.start + wanted_bytes);
        self.rows.start = rows.end;
        if self.fuse.fetch_sub(rows.len() as i64, Ordering::Relaxed) < 0 {
            return Err(Error::Connector("simulated crash".into()));
        }
        Ok(if rows.is_empty() {
            Reading::End
        } else {
            Reading::Chunk(Box::new(Self { rows, ..self.clone() }))
        })
    }
}

impl Chunk for Slice {
    fn size_bytes(&self) -> usize {
        self.rows.len()
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let events = || self.events[self.rows.clone()].iter();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(events().map(|event| event.time).collect::<TimestampMillisecondArray>()),
            Arc::new(events().map(|event| event.key.clone()).collect::<StringArray>()),
            Arc::new(events().map(|event| event.value).collect::<Int64Array>()),
            Arc::new(events().map(|event| event.id).collect::<Int64Array>()),
        ];
        let texts = events().map(|event| event.id.to_string()).collect();
        let records = Arc::new(Texts { input: self.name.as_str().into(), first: self.rows.start, texts });
        Ok(Decoded { batch: RecordBatch::try_new(event_schema(), columns)?, rejects: Vec::new(), records })
    }
}

struct Texts {
    input: Arc<str>,
    first: usize,
    texts: Vec<String>,
}

impl Records for Texts {
    fn text(&self, record: usize) -> &[u8] {
        self.texts[record].as_bytes()
    }

    fn place(&self, record: usize) -> Place {
        Place { input: self.input.clone(), unit: "row", number: (self.first + record) as u64 }
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        postcard::to_stdvec(&(self.first + record)).unwrap()
    }
}

/// Keeps each row as its values with commas between, times as numbers. A resume cuts it back.
#[derive(Clone, Default)]
struct MemorySink(Arc<Mutex<Vec<String>>>, usize);

impl Sink for MemorySink {
    fn describe(&self) -> String {
        format!("memory {}", self.1)
    }

    fn open(&self, _context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        self.0.lock().truncate(saved.map_or(0, |bytes| postcard::from_bytes(bytes).unwrap()));
        Ok(Box::new(self.clone()))
    }
}

impl Writer for MemorySink {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let plain = |column: &ArrayRef| {
            if *column.data_type() == TIME { cast(column, &DataType::Int64).unwrap() } else { column.clone() }
        };
        let columns: Vec<_> = batch.columns().iter().map(plain).collect();
        let line = |row| {
            columns
                .iter()
                .map(|column| array_value_to_string(column, row).unwrap())
                .collect::<Vec<_>>()
                .join(",")
        };
        self.0.lock().extend((0..batch.num_rows()).map(line));
        Ok(())
    }

    fn prepare(&mut self, _pending: &mut Pending) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&self.0.lock().len())?)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// The rows of each output.
    pub rows: Vec<Vec<String>>,
    /// The texts of what was set aside, in order.
    pub late: Vec<String>,
    pub rejected: Vec<String>,
}

/// Runs the job that `build` makes over the inputs' streams, on a random number of threads and with random
/// batch sizes and layouts. Every other job crashes a few times, and resumes with others.
pub fn run_randomly(
    rng: &mut SmallRng,
    inputs: &[Input],
    exact: bool,
    build: impl Fn(&mut Graph, &[Stream]) -> Vec<Stream>,
) -> Answer {
    let folder = tempfile::tempdir().unwrap();
    let sinks: Vec<_> = (0..4).map(|index| MemorySink(Arc::default(), index)).collect();
    let mut crashes = if rng.random_bool(0.5) { rng.random_range(1..4) } else { 0 };
    let state_folder = (crashes > 0).then(|| folder.path().join("state"));
    let records = inputs.iter().flat_map(|input| &input.partitions).flatten().count();
    // A long input has longer batches, and longer lives between its crashes.
    let scale = if records > 5000 { records / 600 } else { 1 };
    loop {
        let life = if crashes > 0 { rng.random_range(20..200) * scale as i64 } else { i64::MAX };
        let fuse = Arc::new(AtomicI64::new(life));
        let mut graph = Graph::default();
        let tables = inputs.iter().enumerate().map(|(index, input)| Table {
            name: format!("t{index}"),
            source: Arc::new(MemorySource(input.clone(), fuse.clone())),
            columns: Projection::first(&event_schema(), 4),
            event_time: Some(EventTime::new(0, input.policy.clone())),
        });
        let streams: Vec<_> = tables.map(|table| graph.add_table(table)).collect();
        let outputs = build(&mut graph, &streams);
        for (&output, sink) in outputs.iter().zip(&sinks) {
            graph.add(Output(Arc::new(sink.clone())), &[output]);
        }
        let (late_file, rejects_file) = (folder.path().join("late"), folder.path().join("rejects"));
        let options = Options {
            threads: rng.random_range(1..9usize).try_into().unwrap(),
            tuning: if rng.random_bool(0.8) { Tuning::Random(rng.random()) } else { Tuning::Auto },
            state_folder: state_folder.clone(),
            checkpoint_interval: rng.random_bool(0.8).then_some(Duration::from_millis(1)),
            exact,
            dead_letters: DeadLetterOptions {
                late_file,
                rejects_file,
                roll_bytes: 2000,
                ..DeadLetterOptions::default()
            },
            max_flow_rows: Some(scale << rng.random_range(0..8)),
            max_chunk_bytes: Some(scale << rng.random_range(0..8)),
            max_state_bytes: rng.random_bool(0.5).then(|| scale << rng.random_range(8..17)),
            ..Options::default()
        };
        let control = Control::default();
        let outcome = run(graph, &options, &control);
        LAYOUT_CHANGES.set(LAYOUT_CHANGES.get() + control.status().tuning.reconfigurations.len());
        match outcome {
            Err(Error::Connector(_)) if crashes > 0 => crashes -= 1,
            outcome => {
                assert_eq!(outcome.unwrap(), Outcome::Finished);
                let status = control.status();
                let rows: Vec<_> = sinks[..outputs.len()].iter().map(|sink| sink.0.lock().clone()).collect();
                let answer = Answer {
                    rows,
                    late: texts_in(&status.late_files),
                    rejected: texts_in(&status.reject_files),
                };
                let counted = [records, answer.rows.concat().len(), answer.late.len(), answer.rejected.len()];
                assert_eq!(
                    [status.rows_in, status.rows_out, status.late, status.rejected],
                    counted.map(|count| count as u64)
                );
                return answer;
            }
        }
    }
}

fn texts_in(files: &[std::path::PathBuf]) -> Vec<String> {
    let lines: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    lines
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["text"].as_str().unwrap().into())
        .collect()
}
