//! Every operator at n and 10n rows, under a memory limit.

use anyhow::{Result, ensure};

use super::telemetry::{Cars, Telemetry};
use super::{Setting, mebibytes_as_mb};
use crate::bench::contestant::{Stdout, take_turns};
use crate::bench::figures::{median, peak_mb, print_table};
use crate::bench::outputs::summary_count;

const ROWS: u64 = 100_000;
const MEMORY_MB: u64 = 256;
/// For ten times the rows read and written. A quadratic job takes a hundred; the processor's caches explain the
/// room above n log n.
const MOST_GROWTH: f64 = 25.0;

/// `u` is the input as updates: each pair of rows is one, and then replaces it.
const VIEWS: &str =
    "CREATE VIEW u AS SELECT id / 2 AS id, MAX(car) AS car, SUM(v) AS v FROM t GROUP BY id / 2;
    CREATE VIEW few AS SELECT * FROM t WHERE id < 2;
    CREATE TABLE nowhere (x BIGINT) WITH ('connector' = 'blackhole');
    CREATE TABLE keyed (k STRING, x BIGINT, PRIMARY KEY (k) NOT ENFORCED) WITH ('connector' = 'blackhole');";

/// One that reads `{in}` is run on both the rows and the updates.
const JOBS: [(&str, &str); 22] = [
    ("GROUP BY", "SELECT COUNT(DISTINCT v) + MAX(v) + CAST(STDDEV_POP(v * 1E0) AS BIGINT) FROM {in} GROUP BY car"),
    ("first and last", "SELECT FIRST_VALUE(v) + LAST_VALUE(v) FROM {in} GROUP BY car"),
    ("top 10", "SELECT id + n FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY v DESC) AS n FROM {in}) WHERE n <= 10"),
    ("top million", "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY v DESC) AS n FROM {in}) WHERE n <= 1000000"),
    ("top 10 of ties", "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY MOD(v, 2)) AS n FROM {in}) WHERE n <= 10"),
    ("join", "SELECT a.id + a.v + few.v FROM {in} a JOIN few ON a.car = few.car"),
    ("keep-last", "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY ts DESC) AS n FROM t) WHERE n = 1"),
    ("interval join", "SELECT a.id + b.v FROM t a FULL JOIN t b ON a.car = b.car AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '0.002' SECOND"),
    (
        "temporal join",
        "SELECT t.id + newest.v FROM t JOIN newest FOR SYSTEM_TIME AS OF t.ts ON t.car = newest.car",
    ),
    ("OVER a range", "SELECT SUM(v) OVER w + MAX(v) OVER w FROM t WINDOW w AS (PARTITION BY car ORDER BY ts RANGE INTERVAL '1' MINUTE PRECEDING)"),
    ("OVER, distinct", "SELECT COUNT(DISTINCT v) OVER (PARTITION BY car ORDER BY ts ROWS 100000 PRECEDING) FROM t"),
    ("LAG", "SELECT LAG(v, 100000) OVER (PARTITION BY car ORDER BY ts) FROM t"),
    ("short sessions", "SELECT COUNT(*) FROM (SELECT * FROM t WHERE MOD(id, 4) = 0) GROUP BY car, SESSION(ts, INTERVAL '0.002' SECOND)"),
    ("merging sessions", "SELECT COUNT(DISTINCT v) FROM t GROUP BY car, SESSION(ts, INTERVAL '0.002' SECOND)"),
    ("rows of sessions", "SELECT id FROM TABLE(SESSION(TABLE t PARTITION BY car, DESCRIPTOR(ts), INTERVAL '1' DAY))"),
    ("tumble", "SELECT COUNT(DISTINCT v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end, car"),
    ("many windows", "SELECT COUNT(*) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.002' SECOND)) GROUP BY window_start, window_end, car"),
    ("hop", "SELECT MAX(v) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '0.1' SECOND, INTERVAL '1' HOUR)) GROUP BY window_start, window_end"),
    (
        "cumulate",
        "SELECT COUNT(DISTINCT v) FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.1' SECOND, INTERVAL '1' HOUR)) GROUP BY window_start, window_end",
    ),
    (
        "pattern",
        "SELECT c FROM t MATCH_RECOGNIZE (PARTITION BY car ORDER BY ts MEASURES COUNT(A.id) AS c AFTER MATCH SKIP PAST LAST ROW
         PATTERN (A+ B) DEFINE A AS MOD(A.id, 90000) > 0, B AS MOD(B.id, 90000) = 0)",
    ),
    ("sort", "SELECT id FROM t ORDER BY ts"),
    ("table of results", "SELECT car, v FROM u"),
];
const NEWEST: &str = "CREATE VIEW newest AS SELECT car, v, ts
    FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car ORDER BY ts DESC) AS n FROM t) WHERE n = 1;";

/// How many times the CPU time grew for ten times the rows, and the peak memory.
fn measure(
    setting: &Setting,
    name: &str,
    insert: &str,
    is_hot: bool,
    is_shuffled: bool,
) -> Result<(f64, f64)> {
    let job = |rows: u64| {
        let input = Telemetry {
            rows,
            cars: Cars::Uniform(if is_hot { 1 } else { rows / 4 }),
            note_bytes: 0,
            is_shuffled,
        };
        let (sql, limit) =
            (input.table("t", setting.cache)? + VIEWS + NEWEST + insert, format!("{MEMORY_MB}MB"));
        let flags = [&["--memory", &limit][..], if is_shuffled { &["--exact"] } else { &[] }].concat();
        setting.job(&format!("{name}, {rows} rows"), &sql, &flags, Stdout::Discarded)
    };
    let (mut short, mut long) = (job(ROWS)?, job(10 * ROWS)?);
    take_turns(&mut [&mut short, &mut long], setting.rounds)?;
    let [short_cost, long_cost] = [&short, &long].map(|run| {
        let rows = summary_count(run.folder(), "/rows_in")? + summary_count(run.folder(), "/rows_out")?;
        ensure!(summary_count(run.folder(), "/late")? == 0, "{name} left rows late");
        // The clock of CPU time steps by 10 ms.
        Ok(median(run.samples.iter().map(|sample| sample.cpu_seconds + 0.01).collect()) / rows as f64)
    });
    Ok((10.0 * long_cost? / short_cost?, peak_mb(&long.samples)))
}

pub fn run(setting: &Setting) -> Result<()> {
    let (mut table, mut faults) = (Vec::new(), Vec::new());
    for (job, query) in JOBS.into_iter().filter(|(job, _)| job.contains(setting.only)) {
        for (input, kind) in
            [("t", ""), ("u", ", updating")].into_iter().take(1 + query.matches("{in}").count())
        {
            let sink = if job == "table of results" { "keyed" } else { "nowhere" };
            let (name, insert) =
                (format!("{job}{kind}"), format!("INSERT INTO {sink} {}", query.replace("{in}", input)));
            let shapes = [(true, false), (true, true), (false, false), (false, true)];
            let figures =
                shapes.map(|(is_hot, is_shuffled)| measure(setting, &name, &insert, is_hot, is_shuffled));
            let (growths, peaks): (Vec<f64>, Vec<f64>) = figures.into_iter().collect::<Result<_>>()?;
            let peak = peaks.into_iter().fold(0.0, f64::max);
            if growths.iter().any(|&growth| growth > MOST_GROWTH) || peak > mebibytes_as_mb(MEMORY_MB) {
                faults.push(name.clone());
            }
            let [a, b, c, d] = std::array::from_fn(|shape| format!("{:.1}", growths[shape]));
            table.push([name, a, b, c, d, format!("{:.0}", peak / mebibytes_as_mb(1))]);
        }
    }
    println!(
        "\nCPU time for ten times the rows read and written, from {ROWS} rows of input, with --memory {MEMORY_MB}MB."
    );
    print_table(["job", "one key", "shuffled", "many keys", "shuffled", "peak MB"], &table);
    ensure!(faults.is_empty(), "over {MOST_GROWTH} times, or over the limit: {}", faults.join("; "));
    Ok(())
}
