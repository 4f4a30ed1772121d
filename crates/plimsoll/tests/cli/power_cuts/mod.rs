//! Jobs that spill, on a simulated disk that fails writes, and at a power cut loses or tears what was not synced.
//!
//! The seed decides the rows, the faults and the damage, but not how the job's threads interleave.
//! `PLIMSOLL_POWER_CUTS` says how many there are.

mod disk;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plimsoll::Job;
use plimsoll_disk::simulation::mount;
use plimsoll_engine::{Control, Options, Outcome, Status};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::disk::{Disk, Fault};
use crate::harness::Sandbox;

const QUERIES: [&str; 7] = [
    "SELECT k, COUNT(DISTINCT v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '40' SECOND)) GROUP BY window_start, window_end, k",
    "SELECT MAX(k), SUM(v) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '9' SECOND, INTERVAL '45' SECOND)) GROUP BY window_start, window_end",
    "SELECT a.k, b.v FROM t a LEFT JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '9' SECOND",
    "SELECT LISTAGG(k), SUM(v) FROM t GROUP BY k, SESSION(ts, INTERVAL '8' SECOND)",
    "SELECT k, SUM(v) OVER (ORDER BY ts ROWS 150 PRECEDING) FROM t",
    "SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY ts) AS n FROM t) WHERE n = 1",
    "SELECT k, v FROM t ORDER BY ts",
];

fn sandbox_with_job(rng: &mut SmallRng) -> Sandbox {
    let row = |row: u64| {
        format!(
            "{},k{},{}\n",
            1_700_000_000_000 + row * 400 + rng.random_range(0..20_000),
            rng.random_range(0..12),
            rng.random_range(0..20)
        )
    };
    let rows: String = (0..400).map(row).collect();
    let mut job = String::from(
        "CREATE TABLE t (ts TIMESTAMP(3), k STRING, v BIGINT, WATERMARK FOR ts AS ts - INTERVAL '30' SECOND)
         WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');",
    );
    for (sink, partitions) in [("plain", ""), ("parted", "PARTITIONED BY (p)")] {
        job += &format!(
            "CREATE TABLE {sink} (k STRING, v BIGINT, p INT) {partitions} WITH ('connector' = 'filesystem', 'path' = 'disk/out/{sink}',
               'format' = 'csv', 'sink.rolling-policy.file-size' = '600');
             CREATE VIEW of_{sink} (k, v) AS {};
             INSERT INTO {sink} SELECT k, v, CAST(MOD(COALESCE(v, 0), 2) AS INT) FROM of_{sink};",
            QUERIES[rng.random_range(0..QUERIES.len())]
        );
    }
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", rows).write("job.sql", job);
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    sandbox
}

fn run(sandbox: &Sandbox, change: impl FnOnce(&mut Options)) -> (plimsoll_engine::Result<Outcome>, Status) {
    let (graph, mut options) =
        plimsoll::internal::plan(&Job::from_file(sandbox.path("job.sql")).unwrap()).unwrap();
    change(&mut options);
    let control = Control::default();
    (plimsoll_engine::run(graph, &options, &control), control.status())
}

fn outputs(sandbox: &Sandbox) -> [String; 3] {
    ["plain", "parted/p=0", "parted/p=1"].map(|folder| sandbox.published(&format!("disk/out/{folder}")))
}

/// Returns how many power cuts the job went through, how often it resumed, and what it spilled.
fn survive(seed: u64) -> [u64; 3] {
    let mut rng = SmallRng::seed_from_u64(seed);
    let [unbroken, sandbox] = [0, 1].map(|_| sandbox_with_job(&mut SmallRng::seed_from_u64(seed)));
    run(&unbroken, |_| {}).0.unwrap();
    let (expected, root, mut counts) = (outputs(&unbroken), sandbox.path("disk"), [0; 3]);
    let disk = Arc::new(Mutex::new(Disk::new(&root, SmallRng::seed_from_u64(seed))));
    let served = disk.clone();
    mount(&root, Some(Arc::new(move |request, path| served.lock().serve(request, path))));
    for life in 1.. {
        let fault = if rng.random_bool(0.8) { Fault::PowerCut } else { Fault::FullDisk };
        disk.lock().plan(Some((rng.random_range(0..60 + 4 * life), fault)));
        // A process that another test is starting may still hold the last lock.
        _ = std::fs::remove_file(root.join("state/lock"));
        let (outcome, status) = run(&sandbox, |options| {
            options.state_folder = Some(root.join("state"));
            options.checkpoint_interval = Some(Duration::from_micros(100));
            options.threads = rng.random_range(1..4_usize).try_into().unwrap();
            (options.max_flow_rows, options.max_chunk_bytes) = (Some(16), Some(400));
            options.max_state_bytes = Some(1 << rng.random_range(12..17));
        });
        let struck = disk.lock().struck;
        disk.lock().restart();
        counts[0] += u64::from(struck == Some(Fault::PowerCut));
        counts[1] += u64::from(status.resumed_from.is_some());
        counts[2] += status.spilled_bytes;
        match (outcome, struck) {
            (Err(error), Some(_)) => {
                assert!(error.to_string().contains("No space left on device"), "seed {seed}: {error}")
            }
            (Ok(_), None) => break,
            other => panic!("seed {seed}: {other:?}"),
        }
        let is_right = |(all, so_far): (&String, String)| so_far.lines().all(|line| all.contains(line));
        assert!(expected.iter().zip(outputs(&sandbox)).all(is_right), "seed {seed}: a wrong row is out");
    }
    mount(&root, None);
    assert_eq!(outputs(&sandbox), expected, "seed {seed}");
    counts
}

#[test]
fn the_output_is_that_of_an_unbroken_run() {
    let wanted = std::env::var("PLIMSOLL_POWER_CUTS").map_or(120, |count| count.parse().unwrap());
    let (mut seeds, mut totals) = (0.., [0; 3]);
    while totals[0] < wanted {
        totals.iter_mut().zip(survive(seeds.next().unwrap())).for_each(|(total, count)| *total += count);
    }
    let [cuts, resumes, spilled_bytes] = totals;
    println!("{} jobs, {cuts} power cuts, {resumes} resumes, {spilled_bytes} bytes spilled", seeds.start);
    assert!(resumes > cuts / 2 && spilled_bytes > 0);
}
