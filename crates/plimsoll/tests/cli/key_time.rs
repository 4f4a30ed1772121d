//! A table that names its key: cars that go dark lose nothing and delay no one.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Finished, Sandbox};

const START_MS: i64 = 1_700_000_000_000;
const KEYED: &str = ", 'scan.watermark.key' = 'car'";
const WINDOW: &str = "SELECT car, MIN(ms), MAX(ms), COUNT(*), SUM(v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY window_start, window_end, car";
const QUERIES: [&str; 8] = [
    WINDOW,
    "SELECT car, window_end, COUNT(DISTINCT v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '7' SECOND)) WHERE v > 0
     GROUP BY window_start, window_end, car",
    "SELECT car, MIN(ms), COUNT(*) FROM (SELECT * FROM t WHERE v > 2) GROUP BY car, SESSION(ts, INTERVAL '2.5' SECOND)",
    "SELECT car, ms, SUM(v) OVER w, LAG(v) OVER w FROM t WINDOW w AS (PARTITION BY car ORDER BY ts)",
    "SELECT car, ms, MAX(v) OVER (PARTITION BY car ORDER BY ts RANGE INTERVAL '5' SECOND PRECEDING) FROM t",
    "SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY car ORDER BY ts MEASURES FIRST(A.ms) AS a, B.ms AS b AFTER MATCH SKIP PAST LAST ROW
     PATTERN (A{2,} B) WITHIN INTERVAL '8' SECOND DEFINE A AS A.v > 4, B AS B.v <= 4)",
    "SELECT car, v, ms FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY car, v ORDER BY ts) AS n FROM t) WHERE n = 1",
    "CREATE VIEW steps AS SELECT car, ts, v - LAG(v) OVER (PARTITION BY car ORDER BY ts) AS step FROM t;
     SELECT car, window_end, MAX(step) FROM TABLE(TUMBLE(TABLE steps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, car",
];

fn job(path: &str, options: &str, query: &str) -> String {
    format!(
        "CREATE TABLE t (car STRING, ms BIGINT, v INT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.01))
         WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv'{options}); {query};"
    )
}

/// Twelve cars report each second for twenty minutes. Some go dark for minutes and then upload; one parks.
fn fleet() -> Vec<String> {
    let (mut rng, mut rows) = (SmallRng::seed_from_u64(5), Vec::new());
    for car in 0..12 {
        let (dark, mut arrival_ms) = (100 + 150 * car..100 + 150 * car + [200, 0, 60][car as usize % 3], 0);
        for second in (0..1200).filter(|second| car != 1 || !(300..700).contains(second)) {
            let event_ms = second * 1000 + car * 80 + rng.random_range(0..20);
            let sent_ms =
                if dark.contains(&second) { dark.end * 1000 + (second - dark.start) * 10 } else { event_ms };
            arrival_ms = (sent_ms + rng.random_range(20..400)).max(arrival_ms + 1);
            rows.push((
                arrival_ms,
                format!("car {car},{},{}\n", START_MS + event_ms, rng.random_range(0..10)),
            ));
        }
    }
    rows.sort();
    rows.into_iter().map(|(_, row)| row).collect()
}

fn sorted(run: &Finished) -> Vec<&str> {
    let mut rows = run.rows();
    rows.sort();
    rows
}

fn assert_batch_answers(rows: &[String], options: &str, most_late: usize) {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", rows.concat());
    for query in QUERIES {
        let keyed = sandbox.job(&job("t.csv", options, query)).ok();
        let late = keyed.logged("late_files");
        let late = BTreeSet::from_iter(late.iter().map(|row| format!("{}\n", row["text"].as_str().unwrap())));
        assert!(late.len() <= most_late, "{} late: {query}", late.len());
        assert!(
            sandbox.run("run job.sql --threads 3 --layout random").ok().stdout == keyed.stdout,
            "{query}"
        );
        // A row that is late for a second operator was used by the first, and no input has that answer.
        if late.iter().any(|row| row.starts_with('{')) {
            continue;
        }
        sandbox
            .write("used.csv", rows.iter().filter(|row| !late.contains(*row)).cloned().collect::<String>());
        let batch = sandbox.write("job.sql", job("used.csv", "", query)).run("run job.sql --exact").ok();
        assert!(!batch.rows().is_empty() && sorted(&keyed) == sorted(&batch), "{query}");
    }
}

#[test]
fn keyed_operators_take_backlogs_and_give_the_batch_answer() {
    let (sandbox, rows) = (Sandbox::new(), fleet());
    assert_batch_answers(&rows, KEYED, 20);
    let unkeyed = sandbox.write("t.csv", rows.concat()).job(&job("t.csv", "", WINDOW)).ok();
    assert!(unkeyed.counts()[2] > 150);
}

#[test]
fn rows_that_trail_their_own_key_are_waited_for() {
    let (mut rng, mut rows) = (SmallRng::seed_from_u64(2), fleet());
    rows.chunks_mut(40).skip(150).for_each(|rows| rows.shuffle(&mut rng));
    assert_batch_answers(&rows, KEYED, rows.len() / 100);
}

#[test]
fn once_a_backlog_has_come_after_its_cars_live_rows_the_next_are_waited_for() {
    let mut rows = Vec::new();
    for (car, second) in (0..6).flat_map(|car| (0..1200).map(move |second| (car, second))) {
        let (dark, event_ms) = (100 + 180 * car..160 + 190 * car, second * 1000 + car * 150);
        let arrival_ms = if dark.contains(&second) {
            (dark.end + 2) * 1000 + (second - dark.start) * 200
        } else {
            event_ms
        };
        rows.push((arrival_ms, format!("car {car},{},{}\n", START_MS + event_ms, (second * 7 + car) % 10)));
    }
    rows.sort();
    // Of 510 such rows, the first car has 60.
    assert_batch_answers(&Vec::from_iter(rows.into_iter().map(|(_, row)| row)), KEYED, 60);
}

#[test]
fn a_key_that_is_forgotten_gives_no_result_twice() {
    assert_batch_answers(&fleet(), &format!("{KEYED}, 'scan.watermark.key.retention' = '30 s'"), 400);
}

#[test]
fn a_window_leaves_with_its_cars_next_row_while_another_car_is_dark() {
    let (sandbox, mut rows) = (Sandbox::new(), fleet());
    let of = |row: &String| {
        (row.split(',').next().unwrap().to_owned(), row.split(',').nth(1).unwrap().parse::<i64>().unwrap())
    };
    // After the first backlog, the table waits for car 1, which parks at 300 s, and for car 3, which goes dark at 550 s.
    rows.truncate(rows.iter().position(|row| of(row).1 > START_MS + 680_000).unwrap());
    let newest = BTreeMap::from_iter(rows.iter().map(of));
    let mut running = sandbox.write("job.sql", job("-", KEYED, WINDOW)).start("run job.sql --ui 0");
    running.send(rows.concat());
    running.line();
    for _ in 0..newest.values().map(|ms| (ms - START_MS) / 10_000).sum::<i64>() {
        running.line();
    }
    let served = running.served();
    let status = served.status_once(|status| status["tables"][0]["rows"] == rows.len());
    let awaited = &status["tables"][0]["lagging_keys"][0];
    assert!(awaited["key"] == "car 1" && awaited["is_awaited"] == true, "{status}");
    assert!(status["tables"][0]["watermark_ms"].as_i64() < Some(START_MS + 400_000), "{status}");
    assert!(served.metric(r#"plimsoll_key_lag_seconds{table="t",key="car 3"}"#) > 129.0);
    assert!(
        running.finish().ok().stderr.contains("the keys furthest behind are car 1 (6 min), car 3 (2 min)")
    );
}

#[test]
fn a_silence_does_not_cancel_the_wait_for_a_dark_car() {
    let (sandbox, mut rows) = (Sandbox::new(), fleet());
    rows.truncate(7500);
    let options = format!("{KEYED}, 'scan.watermark.idle-timeout' = '200 ms'");
    let mut running = sandbox
        .write("job.sql", job("-", &options, "SELECT ms FROM t WHERE v = 0 ORDER BY ts"))
        .start("run job.sql --ui 0");
    running.send(rows.concat());
    let served = running.served();
    let is_idle =
        |status: &Value| status["tables"][0]["rows"] == rows.len() && status["tables"][0]["idle_count"] == 1;
    let watermark_ms = |status: &Value| status["tables"][0]["watermark_ms"].as_i64().unwrap();
    let first_ms = watermark_ms(&served.status_once(is_idle));
    assert!(watermark_ms(&served.status_once(|status| watermark_ms(status) > first_ms)) < START_MS + 500_000);
}

#[test]
fn keys_may_move_between_partitions_and_a_wrong_clock_harms_only_its_rows() {
    let (sandbox, mut rows) = (Sandbox::new(), fleet());
    rows.insert(5000, format!("car 4,{},1\n", START_MS + 86_400_000));
    for part in 0..3 {
        let own = rows
            .iter()
            .enumerate()
            .filter(|(index, row)| (index / 2500 + usize::from(row.as_bytes()[4])) % 3 == part);
        sandbox.write(&format!("in/{part}.csv"), own.map(|(_, row)| row.as_str()).collect::<String>());
    }
    let keyed = sandbox.job(&job("in", KEYED, WINDOW)).ok();
    let (counted, late) = (
        keyed.rows().iter().map(|row| row.split(',').nth(3).unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        keyed.counts()[2],
    );
    assert!(
        late <= rows.len() as u64 / 100 && counted + late == rows.len() as u64,
        "{late} late, {counted} counted"
    );
    assert!(sandbox.run("run job.sql --threads 3 --layout random").ok().stdout == keyed.stdout);
}

#[test]
fn a_job_that_is_stopped_and_resumed_gives_the_same_rows() {
    let (sandbox, rows) = (Sandbox::new(), fleet());
    let query = "SELECT car, ms, wm, SUM(v) OVER (PARTITION BY car ORDER BY ts) FROM (SELECT *, CURRENT_WATERMARK(ts) AS wm FROM t)";
    let expected = sandbox.write("t.csv", rows.concat()).job(&job("t.csv", KEYED, query)).ok();
    sandbox.write("job.sql", job("-", KEYED, query));
    let mut given = Vec::new();
    for part in rows.chunks(2000) {
        let mut running = sandbox.start("run job.sql --state state");
        running.send(part.concat());
        given.extend([running.line(), running.line()].into_iter().skip(1));
        running.signal(Signal::TERM);
        given.extend(running.wait().ok().stdout.lines().map(String::from));
    }
    sandbox
        .write("other.sql", job("-", "", query))
        .run("run other.sql --state state")
        .fails_saying(&["was `adaptive by car`"]);
    given.extend(sandbox.run("run job.sql --state state").ok().rows().into_iter().map(String::from));
    assert!(given == expected.rows());
}

#[test]
fn a_row_further_behind_than_the_retention_is_late() {
    let sandbox = Sandbox::new();
    let steady: String = (0..2000).map(|second| format!("a,{},1\n", START_MS + second * 1000)).collect();
    sandbox.write("t.csv", format!("{steady}b,{},1\nc,{},1\n", START_MS + 1_500_000, START_MS + 1_000_000));
    assert_eq!(sandbox.job(&job("t.csv", KEYED, WINDOW)).ok().counts()[2], 0);
    let run = sandbox
        .job(&job("t.csv", &format!("{KEYED}, 'scan.watermark.key.retention' = '10 min'"), WINDOW))
        .ok();
    assert_eq!(
        Vec::from_iter(run.logged("late_files").iter().map(|row| &row["text"].as_str().unwrap()[..1])),
        ["c"]
    );
}

#[test]
fn a_key_that_cannot_be_used_is_refused() {
    let (sandbox, sql) = (Sandbox::new(), job("t.csv", KEYED, WINDOW));
    sandbox
        .write("t.csv", "")
        .job(&sql.replace("= 'car'", "= 'cra'"))
        .fails_saying(&["unknown column `cra`", "car"]);
    sandbox
        .job(&sql.replace("ADAPTIVE_WATERMARK(ts, 0.01)", "ts"))
        .fails_saying(&["needs an ADAPTIVE_WATERMARK"]);
}

#[test]
fn tables_that_both_name_the_key_are_joined_on_its_time() {
    let (sandbox, rows) = (Sandbox::new(), fleet());
    let mut in_order = rows.clone();
    in_order.sort_by_key(|row| row.split(',').nth(1).unwrap().to_owned());
    // The faults are reported at once, also while a car's other rows are held up.
    sandbox
        .write("t.csv", rows.concat())
        .write("faults.csv", in_order.into_iter().filter(|row| row.ends_with(",9\n")).collect::<String>());
    let faults = job("faults.csv", KEYED, "")
        .replace("TABLE t (", "TABLE faults (")
        .replace("v INT,", "v INT, PRIMARY KEY (car) NOT ENFORCED,");
    for query in [
        "SELECT t.car, t.ms, f.ms FROM t JOIN faults f ON t.car = f.car AND t.ts BETWEEN f.ts - INTERVAL '3' SECOND AND f.ts",
        "SELECT t.car, t.ms, f.ms FROM t LEFT JOIN faults FOR SYSTEM_TIME AS OF t.ts f ON t.car = f.car",
    ] {
        let sql = faults.clone() + &job("t.csv", KEYED, query);
        let (keyed, batch) = (sandbox.job(&sql).ok(), sandbox.run("run job.sql --exact").ok());
        let late = keyed.logged("late_files");
        let is_late = |row: &&str| {
            late.iter()
                .any(|late| late["text"].as_str().unwrap().starts_with(row.rsplit_once(',').unwrap().0))
        };
        let [keyed, batch] =
            [&keyed, &batch].map(|run| Vec::from_iter(sorted(run).into_iter().filter(|row| !is_late(row))));
        assert!(late.len() < 50 && keyed == batch, "{} late: {query}", late.len());
        assert!(sandbox.job(&sql.replace(KEYED, "")).ok().counts()[2] > 150, "{query}");
    }
}

#[test]
fn keys_that_come_and_go_leave_no_more_than_their_time() {
    let sandbox = Sandbox::new();
    let state_bytes = |rows: i64| {
        sandbox.write(
            "t.csv",
            (0..rows).map(|row| format!("{},{},1\n", row % 100, START_MS + row * 300)).collect::<String>(),
        );
        sandbox.job(&job("t.csv", KEYED, WINDOW)).ok().summary["state_bytes"].as_u64().unwrap()
    };
    assert!(state_bytes(100_000) < 2 * state_bytes(20_000));
}

#[test]
fn sort_tune_and_infer_know_the_key() {
    let (sandbox, rows) = (Sandbox::new(), fleet());
    sandbox.write("t.csv", format!("car,ms,v\n{}", rows.concat()));
    let of_car = |rows: &[&str], car: usize| {
        Vec::from_iter(
            rows.iter()
                .filter(|row| row.starts_with(&format!("car {car},")))
                .map(|row| row.trim().to_owned()),
        )
    };
    let (each, given) = (
        sandbox.run("sort t.csv --time ms --key car --per-key").ok(),
        Vec::from_iter(rows.iter().map(String::as_str)),
    );
    assert!((0..12).all(|car| of_car(&each.rows(), car) == of_car(&given, car)));
    let [keyed, unkeyed] = [" --key car", " --late-rate 0.1%"]
        .map(|flags| sandbox.run(&format!("sort t.csv --time ms{flags}")).ok());
    assert!(
        keyed.rows().is_sorted_by_key(|row| row.split(',').nth(1)) && keyed.counts()[2] < unkeyed.counts()[2]
    );

    let inferred = sandbox.run("infer t.csv").ok().stdout;
    assert!(inferred.contains("'scan.watermark.key' = 'car'"), "{inferred}");
    assert_eq!(
        sandbox.job(&format!("{inferred} SELECT COUNT(*) FROM t")).ok().rows(),
        [rows.len().to_string()]
    );
    let findings: Value =
        serde_json::from_str(&sandbox.run("tune t.csv --time ms --json").ok().stdout).unwrap();
    assert!(findings["likely_key"] == "car" && findings["by_key"]["trailing_own_key"] == 0, "{findings}");
    assert!(findings["by_key"]["table"]["late"].as_u64() < findings["adaptive"]["late"].as_u64());

    // Where the keys are no more in order than the whole, none is named.
    let mixed = rows
        .iter()
        .enumerate()
        .map(|(index, row)| format!("{},{}", index * index / 7 % 12, row.split_once(',').unwrap().1));
    sandbox.write("t.csv", format!("car,ms,v\n{}", mixed.collect::<String>()));
    assert!(!sandbox.run("infer t.csv").ok().stdout.contains("scan.watermark.key"));
}

#[test]
fn a_sort_by_key_orders_fractions_of_a_millisecond() {
    let sandbox = Sandbox::new();
    let line =
        |(key, time): (&str, &str)| format!("{{\"k\":\"{key}\",\"ts\":\"2024-01-01T00:00:0{time}\"}}\n");
    sandbox.write(
        "t.jsonl",
        [("a", "1.0007"), ("a", "1.001"), ("b", "1"), ("a", "1.0002"), ("a", "1")].map(line).concat(),
    );
    let sorted = sandbox.run("sort t.jsonl --time ts --key k --per-key").ok().stdout;
    assert_eq!(
        sorted,
        [("a", "1"), ("b", "1"), ("a", "1.0002"), ("a", "1.0007"), ("a", "1.001")].map(line).concat()
    );
}
