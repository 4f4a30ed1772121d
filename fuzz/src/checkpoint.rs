//! A damaged checkpoint is refused. One whose checksum holds is restored or refused, whatever it says.
//!
//! An input is the number of a job, and then a checkpoint without its checksum. It is marked as that of a
//! finished job, so every table and operator reads its state, and no row flows.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_engine::{Control, Error, Graph, Options, Outcome};
use tempfile::TempDir;

use crate::{Target, job};

/// Where the format says whether the job has finished: after its magic word and its version.
const FINISHED_AT: usize = 12;
const ROWS: u64 = 48;
const WINDOWS: &str = "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '40' SECOND))";

/// A watermark and a query for each kind of state.
fn jobs() -> Vec<(&'static str, String)> {
    let fixed = "ts - INTERVAL '5' SECOND";
    let by_window =
        |aggregates: &str| format!("SELECT {aggregates} FROM {WINDOWS} GROUP BY window_start, window_end, k");
    vec![
        ("ADAPTIVE_WATERMARK(ts, 0.05, received)", "SELECT n FROM t".into()),
        ("GAUSSIAN_WATERMARK(ts, received)", "SELECT n FROM t LIMIT 100".into()),
        (fixed, "SELECT k FROM (SELECT k, ts FROM t UNION ALL SELECT k, ts FROM t) ORDER BY ts, k".into()),
        (fixed, by_window("COUNT(*) + SUM(n) + MIN(n * 0.5) + STDDEV_POP(n * 1E0) + COUNT(DISTINCT n)")),
        (fixed, by_window("LISTAGG(k) || MAX(k) || LAST_VALUE(k)")),
        (fixed, "SELECT SUM(n) FROM t GROUP BY k, SESSION(ts, INTERVAL '9' SECOND)".into()),
        (fixed, "SELECT MAX(c) FROM (SELECT k, COUNT(DISTINCT n) AS c FROM t GROUP BY k)".into()),
        (fixed, "SELECT SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) FROM t".into()),
        (
            fixed,
            "SELECT n FROM (SELECT n, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n) AS r FROM t) WHERE r < 3"
                .into(),
        ),
        (
            fixed,
            "SELECT b.n FROM t a JOIN t b ON a.k = b.k AND a.ts BETWEEN b.ts - INTERVAL '2' SECOND AND b.ts"
                .into(),
        ),
        (
            fixed,
            "SELECT m FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES SUM(A.n) AS m
             PATTERN (A+ B) WITHIN INTERVAL '9' SECOND DEFINE A AS A.n < 9, B AS B.n > 9)"
                .into(),
        ),
    ]
}

pub struct Checkpoints {
    folder: TempDir,
    graphs: Vec<Graph>,
    samples: Vec<Vec<u8>>,
}

fn options(state_folder: PathBuf) -> Options {
    let mut options = Options { threads: NonZero::<usize>::MIN, ..Options::default() };
    options.dead_letters.late_file = state_folder.join("late.jsonl");
    options.dead_letters.rejects_file = state_folder.join("rejects.jsonl");
    Options { state_folder: Some(state_folder), ..options }
}

/// The input is followed, so that its end leaves the job's state in place.
fn plan(folder: &Path, watermark: &str, query: &str) -> Graph {
    let sql = format!(
        "CREATE TABLE t (k STRING, n INT, ts TIMESTAMP(3), received TIMESTAMP(3), WATERMARK FOR ts AS {watermark})
         WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv', 'source.monitor-interval' = '1s');
         CREATE TABLE nowhere (result STRING) WITH ('connector' = 'blackhole');
         CREATE VIEW results (result) AS {query};
         INSERT INTO nowhere SELECT CAST(result AS STRING) FROM results"
    );
    job::in_folder(folder, |environment| plimsoll_sql::plan(&sql, environment)).unwrap().graph
}

/// The checkpoint of a job that is stopped once it has read every row.
fn checkpoint_of(graph: &Graph, state_folder: &Path) -> Vec<u8> {
    let control = Control::default();
    std::thread::scope(|scope| {
        let job =
            scope.spawn(|| plimsoll_engine::run(graph.clone(), &options(state_folder.into()), &control));
        while control.status().rows_in < ROWS && !job.is_finished() {
            std::thread::sleep(Duration::from_millis(5));
        }
        control.stop();
        job.join().unwrap().unwrap();
    });
    let paths = fs::read_dir(state_folder).unwrap().map(|entry| entry.unwrap().path());
    let checkpoints =
        paths.filter(|path| path.file_name().unwrap().as_encoded_bytes().starts_with(b"checkpoint-"));
    fs::read(checkpoints.max().unwrap()).unwrap()
}

impl Checkpoints {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let row = |row: u64| format!("k{},{},{},{}\n", row % 3, row % 7, row + row * 7 % 4, row + 4);
        fs::write(folder.path().join("t.csv"), (0..ROWS).map(row).collect::<String>()).unwrap();
        let graphs: Vec<_> =
            jobs().iter().map(|(watermark, query)| plan(folder.path(), watermark, query)).collect();
        let sample = |(number, graph): (u8, &Graph)| {
            let checkpoint = checkpoint_of(graph, &folder.path().join(number.to_string()));
            [&[number], &checkpoint[..checkpoint.len() - size_of::<u32>()]].concat()
        };
        let samples = (0..).zip(&graphs).map(sample).collect();
        fs::create_dir(folder.path().join("state")).unwrap();
        fs::copy(folder.path().join("0/run"), folder.path().join("state/run")).unwrap();
        Self { folder, graphs, samples }
    }

    fn resume(&self, graph: &Graph, checkpoint: &[u8]) -> Result<Outcome, Error> {
        let state_folder = self.folder.path().join("state");
        // A process that another test is starting may still hold the last lock.
        _ = fs::remove_file(state_folder.join("lock"));
        fs::write(state_folder.join("checkpoint-00000001-0"), checkpoint).unwrap();
        plimsoll_engine::run(graph.clone(), &options(state_folder), &Control::default())
    }
}

impl Target for Checkpoints {
    fn samples(&self) -> Vec<Vec<u8>> {
        self.samples.clone()
    }

    fn accepts(&self, input: &[u8]) -> bool {
        let Some((&number, body)) = input.split_first() else { return false };
        let (graph, mut checkpoint) = (&self.graphs[usize::from(number) % self.graphs.len()], body.to_vec());
        checkpoint.get_mut(FINISHED_AT).into_iter().for_each(|finished| *finished = 1);
        let checksum = crc32fast::hash(&checkpoint);
        checkpoint.extend(checksum.to_le_bytes());
        let outcome = self.resume(graph, &checkpoint);
        // The runtime turns an operator's panic into this.
        assert!(
            !outcome.as_ref().is_err_and(|error| error.to_string().contains("it panicked")),
            "{outcome:?}"
        );

        let damaged_at = checksum as usize % checkpoint.len();
        checkpoint[damaged_at] ^= 1 << (checksum >> 29);
        let damaged = self.resume(graph, &checkpoint);
        assert!(damaged.is_err_and(|error| error.to_string().contains("is damaged")), "byte {damaged_at}");
        outcome.is_ok()
    }
}
