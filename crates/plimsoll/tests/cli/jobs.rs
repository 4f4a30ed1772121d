//! `plimsoll run`: inputs, outputs, and the options of the watermark.

use std::io::Write;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::Sandbox;

fn table(name: &str, columns: &str, path: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} {columns} WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv' {options});\n"
    )
}

fn select_all(path: &str) -> String {
    table("t", "(k STRING, n INT)", path, "") + "SELECT * FROM t"
}

fn timed(options: &str) -> String {
    table(
        "t",
        "(ts TIMESTAMP(3), k INT, WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.01))",
        "in.csv",
        options,
    )
}

/// Ten rows a second, each up to a minute late.
fn trace(rows: i64) -> String {
    let mut rng = SmallRng::seed_from_u64(4);
    let line =
        |row| format!("{},{}\n", 1_600_000_000_000 + row * 100 - rng.random_range(0..60_000), row % 37);
    (0..rows).map(line).collect()
}

#[test]
fn a_path_is_a_folder_or_a_glob_beside_the_job() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs/in/a.csv", "a,1\n").write("jobs/in/deep/b.txt", "b,2\n");
    sandbox.write("jobs/in/.hidden.csv", "c,3\n").write("jobs/in/_SUCCESS", "d,4\n");
    let run = |path: &str| sandbox.write("jobs/job.sql", select_all(path)).run("run jobs/job.sql");
    assert_eq!(run("in").ok().rows(), ["a,1", "b,2"]);
    assert_eq!(run("in/*").ok().rows(), ["a,1", "b,2"]);
    assert_eq!(run("in/*.csv").ok().rows(), ["a,1"]);
    assert_eq!(run("in/_*").ok().rows(), ["d,4"]);
    run("in/*.json").fails_saying(&["no file matches"]);
}

#[test]
fn a_pipe_is_answered_row_by_row() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.write("job.sql", select_all("-")).start("run job.sql");
    job.send("n,k\n1,a\n2,");
    assert_eq!([job.line(), job.line()], ["k,n", "a,1"]);
    job.send("b");
    assert_eq!(job.finish().ok().stdout, "b,2\n");
}

#[test]
fn a_stop_rejects_a_line_of_which_only_half_comes() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.write("job.sql", select_all("-")).start("run job.sql");
    job.send("a,100\nb,12");
    assert_eq!([job.line(), job.line()], ["k,n", "a,100"]);
    job.signal(Signal::TERM);
    let stopped = job.wait().ok();
    assert_eq!((stopped.stdout.as_str(), stopped.counts()), ("", [2, 1, 0, 1]));
    assert_eq!(stopped.logged("reject_files")[0]["text"], "b,12");
}

#[test]
fn a_stop_takes_whole_lines_and_leaves_the_rest_in_the_pipe() {
    let (sandbox, (reader, mut writer)) = (Sandbox::new(), std::io::pipe().unwrap());
    let rows: String = (0..1_000_000).map(|n| format!("a,{n}\n")).collect();
    sandbox.write("job.sql", select_all("-"));
    let mut job = sandbox.spawn(sandbox.command("run job.sql").stdin(reader.try_clone().unwrap()));
    let sent = rows.clone();
    std::thread::spawn(move || writer.write_all(sent.as_bytes()));
    assert_eq!(job.line(), "k,n");
    job.signal(Signal::TERM);
    let taken = job.wait().ok().stdout;
    assert!(taken + &std::io::read_to_string(reader).unwrap() == rows);
}

#[test]
fn each_header_is_matched_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1", "N,extra,K\n1,x,a\n").write("in/2", "k,n\nb,2\n").write("in/3", "k,3\n");
    assert_eq!(sandbox.job(&select_all("in")).ok().rows(), ["a,1", "b,2", "k,3"]);
    sandbox.write("in/4", "k,nn\nd,4\n").job(&select_all("in")).fails_saying(&["in/4", "no column `n`"]);
}

#[test]
fn several_inserts_share_one_reading() {
    let (sandbox, columns) = (Sandbox::new(), "(k STRING, n INT)");
    let tables = table("t", columns, "in.csv", "")
        + &table("ends", columns, "ends", ", 'csv.header' = 'true'")
        + &table("rest", columns, "rest", "").replace("'csv'", "'json'");
    let inserts = "EXECUTE STATEMENT SET BEGIN
        INSERT INTO ends SELECT * FROM t WHERE n = 3;
        INSERT INTO rest SELECT * FROM t WHERE n = 2;
        INSERT INTO ends SELECT * FROM t WHERE n = 1;
        END;";
    let run = sandbox.write("in.csv", "a,1\nb,2\n\"c,d\",3\n").job(&(tables + inserts)).ok();
    assert_eq!(run.counts(), [3, 3, 0, 0]);
    assert_eq!(sandbox.published("ends"), "k,n\na,1\n\"c,d\",3\n");
    assert_eq!(sandbox.published("rest"), "{\"k\":\"b\",\"n\":2}\n");
}

#[test]
fn a_sink_is_partitioned_and_rolled() {
    let sandbox = Sandbox::new();
    let sql = table("t", "(k STRING, n INT)", "in.csv", "")
        + &table(
            "o",
            "(k STRING, n INT) PARTITIONED BY (k)",
            "out",
            ", 'sink.rolling-policy.file-size' = '100b'",
        )
        + "INSERT INTO o SELECT * FROM t";
    let numbers = |prefix: &str| (1000..1100).map(|n| format!("{prefix}{n}\n")).collect::<String>();
    sandbox.write("in.csv", numbers("a,") + "../b,1\n,2\n").job(&sql).ok();
    assert_eq!(sandbox.published("out/k=a"), numbers(""));
    assert_eq!(sandbox.path("out/k=a").read_dir().unwrap().count(), 5);
    assert_eq!(sandbox.published("out/k=..%2Fb"), "1\n");
    assert_eq!(sandbox.published("out/k=__DEFAULT_PARTITION__"), "2\n");
}

#[test]
fn options_take_variables_from_the_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "a,1\n").job(&select_all("${STEM}.csv")).fails_saying(&["STEM is not set"]);
    assert_eq!(sandbox.spawn(sandbox.command("run job.sql").env("STEM", "in")).finish().ok().rows(), ["a,1"]);
}

#[test]
fn the_summary_shows_the_floor_and_the_ceiling() {
    let sandbox = Sandbox::new();
    let run =
        |options| sandbox.write("in.csv", trace(10_000)).job(&(timed(options) + "SELECT k FROM t")).ok();
    let floored = run(", 'scan.watermark.min-wait' = '5 min'");
    let table = &floored.summary["tables"][0];
    assert!(
        table["wait_ms"] == 300_000 && table["behind"] == 0 && table["ceiling_broke_late_rate"] == false,
        "{table}"
    );
    let capped = run(", 'scan.watermark.max-wait' = '5 s'");
    assert_eq!(capped.summary["tables"][0]["ceiling_broke_late_rate"], true);
    assert!(capped.stderr.contains("ceiling"), "{}", capped.stderr);
    assert_eq!(capped.counts(), [10_000, 10_000, 0, 0], "a stateless query loses nothing");
}

#[test]
fn rows_far_ahead_are_held_up_to_a_cap() {
    let line =
        |row: i64| format!("{},0\n", 1_600_000_000 + row + if row % 1000 == 999 { 50_000_000 } else { 0 });
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", (0..5500).map(line).collect::<String>());
    let run = sandbox
        .job(&(timed(", 'scan.watermark.max-rows-ahead' = '2'") + "SELECT ts FROM t ORDER BY ts"))
        .ok();
    assert_eq!(run.counts(), [5500, 5497, 0, 3]);
    assert!(run.logged("reject_files")[0]["reason"].as_str().unwrap().contains("far ahead"));
}

#[test]
fn any_number_of_threads_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    let query = "SELECT window_end, k, COUNT(*), FIRST_VALUE(ts), SUM(100 / k)
        FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
        WHERE k > 0 OR SECOND(ts) = 0 GROUP BY window_start, window_end, k";
    sandbox.write("in.csv", trace(60_000)).write("job.sql", timed("") + query);
    let answer = |threads: usize| {
        let run = sandbox.run(&format!("run job.sql --threads {threads}")).ok();
        (run.logged("late_files"), run.logged("reject_files"), run.stdout)
    };
    let first = answer(1);
    assert!(!first.0.is_empty() && !first.1.is_empty());
    assert!(answer(2) == first && answer(7) == first);
}

#[test]
fn a_limit_logs_the_rejects_that_come_before_its_last_row() {
    let rows: String =
        (0..100_000).map(|row| if row % 1000 == 999 { "x\n".into() } else { format!("{row}\n") }).collect();
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", rows).write(
        "job.sql",
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
         SELECT n FROM t LIMIT 5000",
    );
    for threads in [1, 2, 7] {
        let run = sandbox.run(&format!("run job.sql --threads {threads}")).ok();
        assert_eq!((&run.counts()[1..], run.logged("reject_files").len()), (&[5000, 0, 5][..], 5));
    }
}
