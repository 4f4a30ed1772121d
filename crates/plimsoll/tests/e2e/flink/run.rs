//! `plimsoll run --flink`, held to what the same job gives when it runs here.

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::url;
use crate::harness::{Finished, Sandbox, repository};
use crate::kafka::topic::{Topic, address};
use crate::services::{KAFKA, setting};

/// More tasks than one TaskManager has slots.
const SPREAD: &str = "--parallelism 5";

/// The shared cluster has slots for one such job.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn example(name: &str) -> String {
    fs::read_to_string(repository().join("examples").join(name)).unwrap()
}

/// Two folders with the same files, for the run here and the run there.
struct Twins([Sandbox; 2]);

impl Twins {
    fn with(files: &[(&str, &[u8])]) -> Self {
        Self([(); 2].map(|()| {
            let sandbox = Sandbox::new();
            files.iter().for_each(|(name, content)| _ = sandbox.write(name, content));
            sandbox
        }))
    }

    /// Both runs must count the same, and set aside the same records.
    fn run(&self, job: &str, flags: &str) -> [Finished; 2] {
        let here = self.0[0].run(&format!("run {job}")).ok();
        let _turn = take_turn();
        let there = self.0[1].run(&format!("run {job} --flink {} {flags}", url())).ok();
        assert_eq!(there.counts(), here.counts());
        for files in ["late_files", "reject_files"] {
            assert_eq!(records(&there.logged(files)), records(&here.logged(files)));
        }
        [here, there]
    }

    fn published(&self, folder: &str) -> [String; 2] {
        self.0.each_ref().map(|sandbox| sandbox.published(folder))
    }
}

fn records(entries: &[Value]) -> Vec<String> {
    let place = |entry: &Value| {
        format!("{} {} {} {}", entry["input"], entry["position"], entry["text"], entry["bytes_hex"])
    };
    let mut records: Vec<_> = entries.iter().map(place).collect();
    records.sort();
    records
}

#[test]
fn the_flights_example_gives_the_same_rows_and_the_same_late_rows() {
    let (job, flights) = (example("flights/delays.sql"), example("flights/flights.csv"));
    let twins = Twins::with(&[("in/delays.sql", job.as_bytes()), ("in/flights.csv", flights.as_bytes())]);
    let [here, there] = twins.run("in/delays.sql", SPREAD);
    assert_eq!(sorted(&there.stdout), sorted(&here.stdout));
    assert!(there.counts()[1] > 10 && there.counts()[2] > 0, "{}", there.stderr);
    assert_eq!(there.summary["tables"][0]["behind"], here.summary["tables"][0]["behind"]);
}

#[test]
fn the_cars_example_gives_the_same_rows_through_three_sorts() {
    let twins = Twins::with(&[("traffic.sql", example("cars/traffic.sql").as_bytes())]);
    for sandbox in &twins.0 {
        let mut fleet = std::process::Command::new(setting("xtask"));
        fleet.args(["fleet", "--cars", "1000", "--seconds", "30", "--out"]).arg(sandbox.path("fleet"));
        assert!(fleet.output().unwrap().status.success());
    }
    twins.run("traffic.sql", SPREAD);
    for folder in ["out/reports", "out/cars", "out/roads", "out/areas"] {
        let [here, there] = twins.published(folder);
        assert!(!here.is_empty() && sorted(&there) == sorted(&here), "{folder} differs");
    }
}

#[test]
fn the_crossing_example_and_other_ordered_queries_give_the_same_rows() {
    let example = |name: &str| example(&format!("crossing/{name}"));
    let red = example("red.sql")
        .replace("ADAPTIVE_WATERMARK(sent, 0.001, received)", "sent - INTERVAL '30' SECOND");
    let others = "
        CREATE TABLE facts (kind STRING, a BIGINT, b BIGINT) WITH ('connector' = 'filesystem', 'path' = 'facts', 'format' = 'csv');
        INSERT INTO facts SELECT 'follows', a.car, b.car FROM cars a LEFT JOIN cars b
          ON a.crossing = b.crossing AND b.sent > a.sent AND b.sent <= a.sent + INTERVAL '2' SECOND;
        INSERT INTO facts SELECT 'recent', car, COUNT(*) OVER (PARTITION BY crossing ORDER BY sent RANGE INTERVAL '9' SECOND PRECEDING) FROM cars;
        INSERT INTO facts SELECT 'queue', MIN(car), COUNT(*) FROM cars GROUP BY crossing, SESSION(sent, INTERVAL '15' SECOND);
        INSERT INTO facts SELECT 'first', crossing, car
          FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY crossing ORDER BY sent) AS n FROM cars) WHERE n = 1;
        INSERT INTO facts SELECT 'gap', leader, follower FROM cars MATCH_RECOGNIZE (PARTITION BY crossing ORDER BY sent
          MEASURES A.car AS leader, B.car AS follower PATTERN (A B) DEFINE B AS B.sent > A.sent + INTERVAL '25' SECOND);";
    let twins = Twins::with(&[
        ("red.sql", (red + others).as_bytes()),
        ("cars.csv", example("cars.csv").as_bytes()),
        ("lights.csv", example("lights.csv").as_bytes()),
    ]);
    let [here, there] = twins.run("red.sql", SPREAD);
    assert_eq!((sorted(&there.stdout), there.rows().len()), (sorted(&here.stdout), 296));
    let [here, there] = twins.published("facts");
    assert!(sorted(&there) == sorted(&here));
    assert!(["follows", "recent", "queue", "first", "gap"].iter().all(|kind| there.contains(kind)));
}

#[test]
fn the_orders_example_gives_the_same_rows_from_kafka_with_tied_times() {
    let (_broker, orders, sandbox) = (KAFKA.share(), Topic::new(3), Sandbox::new());
    let lines = example("orders/orders.jsonl");
    for partition in 0..3 {
        let own: Vec<_> = lines.lines().skip(partition).step_by(3).chain(["not JSON"]).collect();
        orders.load(partition as i32, &own.join("\n"));
    }
    let fixed = "placed - INTERVAL '10' SECOND";
    sandbox
        .write("sales.sql", example("orders/sales.sql").replace("ADAPTIVE_WATERMARK(placed, 0.001)", fixed));
    let _turn = take_turn();
    let [here, there] = [String::new(), format!("--flink {} {SPREAD}", url())].map(|flags| {
        let (sales, mut command) = (Topic::new(2), sandbox.command(&format!("run sales.sql {flags}")));
        command.env("KAFKA", address()).env("ORDERS_TOPIC", &orders.name).env("SALES_TOPIC", &sales.name);
        let run = sandbox.spawn(&mut command).finish().ok();
        (
            run.counts(),
            records(&run.logged("reject_files")),
            sorted(&sales.read_as("%p %k %s").join("\n")).join("\n"),
        )
    });
    assert_eq!(there, here);
    assert_eq!(there.0, [203, 15, 0, 3]);
}

#[test]
fn awkward_files_are_read_and_written_alike() {
    let job = r#"
        CREATE TABLE t (id INT NOT NULL, name STRING, score DOUBLE, unused INT, ts TIMESTAMP(3), twice AS id * 2,
                        window_seat AS id - 99, WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'in/*.csv', 'format' = 'csv');
        CREATE TABLE j (id BIGINT, place ROW<lat DOUBLE, tags ARRAY<STRING>>, paid DECIMAL(5, 2), ok BOOLEAN, born DATE)
        WITH ('connector' = 'filesystem', 'path' = 'j.jsonl', 'format' = 'json');
        CREATE TABLE copy (id BIGINT, place ROW<lat DOUBLE, tags ARRAY<STRING>>, paid DECIMAL(5, 2), ok BOOLEAN, born DATE)
        PARTITIONED BY (ok) WITH ('connector' = 'filesystem', 'path' = 'copy', 'format' = 'json');
        CREATE TABLE hops (ends TIMESTAMP(3), n BIGINT, first_name STRING, last_id INT, spare INT)
        WITH ('connector' = 'filesystem', 'path' = 'hops', 'format' = 'csv');
        INSERT INTO copy SELECT * FROM j;
        INSERT INTO hops (ends, n, first_name, last_id)
        SELECT window_end, COUNT(*), FIRST_VALUE(name), LAST_VALUE(id)
        FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
        WHERE window_seat <> 0 GROUP BY window_start, window_end;
        WITH kept AS (SELECT twice, name, score, ts, CURRENT_WATERMARK(ts) AS `$mark` FROM t WHERE id < 7)
        SELECT twice, name, score, `$mark` FROM kept ORDER BY ts, score DESC;"#;
    let a = "\u{feff}TS,Unused,Score,Name,ID,extra\r\n1970-01-01T00:00:05Z,x,1e21,\"two\nlines\",1,\r\n\r\n\
             5,,0.00001,\"it's \"\"so\"\"\",2,\r\n1970-01-01 01:00:05+01:00,,,,3,\r\n9.999,,inf,d,4,\r\n9.999,,2,e,5,\r\n\
             21,,1,f,6,\r\n12,,1,partly late,7,\r\n1,,1,late,8,\r\n1,,1,not wanted,99,\r\n,, ,,,\r\n";
    // Its accents show that it is UTF-8, so the stray byte is a fault.
    let b = b"10,\xc3\xa9,fast,0,6\n,\xc3\xa8,1,0,6\n11,\"open,1,0,6\n12,i,1,0,\n13,\xff,1,0,6\n14,short\n \t\n15,j,1.5,0,7";
    let json = r#"{"id": "1", "place": {"lat": 1.5, "tags": ["a\"", null]}, "paid": 1.005, "ok": "yes", "born": "2020-02-29"}
                  {"id": 2.0, "more": [{}], "ok": false}
                  {"id": 3, "place": 7}
                  {"id": 4"#;
    let twins = Twins::with(&[
        ("job.sql", job.as_bytes()),
        ("in/a.csv", a.as_bytes()),
        ("in/b.csv", b),
        ("j.jsonl", json.as_bytes()),
    ]);
    let [here, there] = twins.run("job.sql", "--parallelism 2");
    assert_eq!(there.stdout, here.stdout);
    assert_eq!(there.counts()[2..], [2, 8]);
    for folder in ["hops", "copy/ok=true", "copy/ok=false"] {
        let [here, there] = twins.published(folder);
        assert!(!here.is_empty());
        assert_eq!(sorted(&there), sorted(&here));
    }
}

#[test]
fn parallel_readers_of_a_folder_lose_no_older_file() {
    let job = "CREATE TABLE t (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
               WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
               SELECT k, TUMBLE_END(ts, INTERVAL '10' SECOND) AS ends, COUNT(*) AS n FROM t
               GROUP BY k, TUMBLE(ts, INTERVAL '10' SECOND)";
    // Each file holds earlier times than the one before it, and ends with a row that is late.
    let file = |number: u32| {
        let seconds = (0..30).chain([0]).map(|second| 1000 - 30 * number + second);
        (format!("in/{number}.csv"), seconds.map(|second| format!("{},{second}\n", second % 3)).collect())
    };
    let files: Vec<(String, String)> = (0..4).map(file).chain([("job.sql".into(), job.into())]).collect();
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
    let [here, there] = Twins::with(&files).run("job.sql", "--parallelism 3 --max-drift 10s");
    assert_eq!(sorted(&there.stdout), sorted(&here.stdout));
    assert_eq!(there.counts(), [124, 36, 4, 0]);
}

#[test]
fn names_in_json_are_matched_loosely_and_formulas_are_escaped_alike() {
    let job = "
        CREATE TABLE j (id INT, car_name STRING, `CarName` STRING, place ROW<lat INT>)
        WITH ('connector' = 'filesystem', 'path' = 'j.jsonl', 'format' = 'json');
        CREATE TABLE c (s STRING) WITH ('connector' = 'filesystem', 'path' = 'c.csv', 'format' = 'csv');
        CREATE TABLE cells (s STRING, letters INT) WITH ('connector' = 'filesystem', 'path' = 'cells', 'format' = 'csv');
        INSERT INTO cells SELECT s, CHAR_LENGTH(s) FROM c;
        SELECT id, car_name, place.lat FROM j";
    let json = r#"{"ID": 1, "Car Name": "a", "PLACE": {"Lat": 5}}
                  {"ID": 0, "id": 2, "Id": 0, "CarName": "its own"}
                  {"ID": 3, "Id": 4}
                  {"id": 5, "place": {"LAT": 1, "Lat": 2}}"#;
    let strings =
        "=A1\n'=A1\n''=A1\n' '=A1\n\t=A1\n-5\n'-5\n+15550100001\n-A1\n@näme.x\n@SUM(A1)\n'a\n\u{a0}=A1\n";
    let files = [("job.sql", job), ("j.jsonl", json), ("c.csv", strings)];
    let twins = Twins::with(&files.map(|(name, text)| (name, text.as_bytes())));
    let [here, there] = twins.run("job.sql", "");
    assert_eq!((there.rows(), here.rows()), (vec!["1,a,5", "2,,"], there.rows()));
    let [here, there] = twins.published("cells");
    assert_eq!(there, here);
    assert!(there.starts_with("'=A1,3\n'=A1,3\n''=A1,4\n") && there.contains("\n-5,2\n'-5,3\n"), "{there}");
}

#[test]
fn small_files_that_continue_or_overlap_one_another_keep_the_late_rate() {
    let job = "CREATE TABLE t (ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.002))
               WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
               SELECT window_end, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND))
               GROUP BY window_start, window_end";
    // Each delay is half as likely as one 150 ms shorter.
    let delay_ms =
        |row: u64| 150 * u64::from((row.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1 << 50).leading_zeros());
    let mut rows: Vec<u64> = (0..20_000).collect();
    rows.sort_by_key(|&row| 100 * row + delay_ms(row));
    let lines = |rows: &[u64]| rows.iter().map(|row| format!("{}\n", 100 * row)).collect();
    let rotated = rows.chunks(50).enumerate().map(|(number, rows)| (format!("in/{number}.csv"), lines(rows)));
    let others = [("in/other.csv".into(), lines(&rows[9000..9500])), ("job.sql".into(), job.into())];
    let files: Vec<(String, String)> = rotated.chain(others).collect();
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
    let [here, there] = Twins::with(&files).run("job.sql", "--parallelism 2");
    assert_eq!(sorted(&there.stdout), sorted(&here.stdout));
    let behind = |run: &Finished| run.summary["tables"][0]["behind"].as_u64().unwrap();
    assert_eq!(behind(&there), behind(&here));
    assert!((1..=41).contains(&behind(&there)), "{}", there.summary);
}

#[test]
fn a_job_fails_if_its_adaptive_watermark_loses_most_rows() {
    let (sandbox, _turn) = (Sandbox::new(), take_turn());
    let job = "CREATE TABLE t (ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts))
               WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');
               SELECT ms FROM t ORDER BY ts";
    let newest_first: Vec<u32> = (0..2000).rev().map(|row| 600 * row).collect();
    let a_day_ahead =
        (0..20_000).map(|row| if (15_000..16_000).contains(&row) { row + 864_000 } else { row });
    for (rows, cause) in [(newest_first, "newest first"), (a_day_ahead.collect(), "a wrong clock")] {
        sandbox.write("t.csv", rows.iter().map(|row| format!("{}\n", 100 * row)).collect::<String>());
        let run = sandbox.write("job.sql", job).run(&format!("run job.sql --flink {}", url()));
        run.fails_saying(&[cause, "--exact"]);
    }
}

#[test]
fn failures_on_the_cluster_name_their_cause() {
    let (sandbox, _turn) = (Sandbox::new(), take_turn());
    let table =
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');\n";
    let run = |query: &str, flags: &str| {
        sandbox.write("t.csv", "1\nx\n").write("job.sql", format!("{table}{query}"));
        sandbox.run(&format!("run job.sql --flink {} {flags}", url()))
    };
    run("SELECT n FROM t", "--strict").fails_saying(&["t.csv, line 2", "'x' is not an INT"]);
    run("SELECT n AS value FROM t", "").fails_saying(&["Flink refuses this", "job.sql:2:1"]);
    run("SELECT n FROM t", "--flink-jar none.jar").fails_saying(&["none.jar", "mvn -q -f"]);
    let left = fs::read_dir(sandbox.path(".")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.filter(|name| name.to_string_lossy().starts_with(".plimsoll")).count(), 0);
}
