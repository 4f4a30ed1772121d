//! The live page in Chromium, and its metrics under Prometheus's own check. They need no broker.

use std::fs::File;
use std::process::Command;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::harness::{Running, Sandbox, Served, wait_until};
use crate::mock::{JOB, Mock};

const TABLE: &str = r#"<b id="injected">"cars"\"#;
const FILE: &str = "<img id=injected src=x>.csv";
const ROWS: u64 = 40_000;

/// A job that has read two followed files to their ends, and has written and checkpointed all that it can.
fn settled_job(sandbox: &Sandbox) -> (Running, Served) {
    let mut random = SmallRng::seed_from_u64(1);
    for name in ["plain.csv", FILE] {
        let row = |row: u64| match row % 5000 {
            4999 => "not,a row\n".into(),
            _ => {
                let delay_ms = (-400.0 * (1.0 - random.random::<f64>()).ln()) as u64;
                format!("{},{}\n", row % 20, 1_750_000_000_000 + 10 * row - delay_ms)
            }
        };
        sandbox.write(&format!("in/{name}"), (0..ROWS / 2).map(row).collect::<String>());
    }
    let job = format!(
        "SET 'execution.checkpointing.interval' = '200 ms';
         CREATE TABLE `{TABLE}` (
           car INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts, 0.01)
         ) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv',
                 'source.monitor-interval' = '50 ms', 'scan.watermark.idle-timeout' = '1 s');
         SELECT window_start, car, COUNT(*) AS reports
         FROM TABLE(TUMBLE(TABLE `{TABLE}`, DESCRIPTOR(ts), INTERVAL '1' SECOND))
         GROUP BY window_start, window_end, car;"
    );
    let mut running = sandbox.write("job.sql", job).start("run job.sql --state state --ui 0");
    let served = running.served();
    let idle = served
        .status_once(|status| status["counts"]["rows_in"] == ROWS && status["tables"][0]["idle_count"] == 2);
    // The first of these may have been under way already.
    let checkpoints = idle["checkpoints"]["count"].as_u64().unwrap() + 2;
    served.status_once(|status| status["checkpoints"]["count"].as_u64() >= Some(checkpoints));
    (running, served)
}

fn number(text: &str) -> f64 {
    let (digits, unit) = text.split_at(text.find([' ', '%']).unwrap_or(text.len()));
    let scale = match unit {
        "" | " ms" => 1.0,
        " s" => 1000.0,
        "%" => 0.01,
        _ => panic!("unknown unit in {text}"),
    };
    digits.replace(',', "").parse::<f64>().unwrap() * scale
}

/// Rows in, out, late and rejected.
pub fn counts(browser: &Browser) -> [u64; 4] {
    ["rows-in", "rows-out", "late", "rejected"].map(|id| number(&browser.text(&format!("#{id} b"))) as u64)
}

/// The page rounds all but counts to three digits.
#[track_caller]
fn assert_rounded(shown: f64, exact: f64) {
    assert!(exact > 0.0 && (shown / exact - 1.0).abs() <= 0.005, "{shown} is shown for {exact}");
}

#[test]
fn the_page_shows_the_figures_of_the_summary_and_names_as_text() {
    let sandbox = Sandbox::new();
    let (running, served) = settled_job(&sandbox);
    let browser = Browser::open(&served.url);
    let figure = |id: &str| number(&browser.text(&format!("#{id} b")));
    let (wait_ms, behind_share) = (figure("wait-0"), figure("behind-0"));
    assert_eq!([browser.text("#state"), browser.text("#behind-0 small")], ["running", "1% allowed"]);
    assert!(browser.text(".why").starts_with("Every partition is idle"));
    let partitions = browser.texts("#watermarks tbody tr");
    let behind: f64 = partitions.iter().map(|row| number(row.split('\t').nth(3).unwrap())).sum();

    assert_eq!(browser.text("#wait-0 span"), format!("Wait of {TABLE}"));
    assert!(partitions.iter().any(|row| row.contains(FILE)), "{partitions:?}");
    assert_eq!(browser.eval("document.getElementById('injected')"), Value::Null);

    browser.inspect("live");
    // A line is drawn in its colour, and the axes in grey.
    let coloured = "[...document.querySelectorAll('canvas')].map(canvas =>
        canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
            .some((red, at, all) => at % 4 == 0 && all[at + 3] > 200 && Math.abs(red - all[at + 2]) > 60))";
    assert_eq!(browser.eval(coloured), json!([true, true, true, true]));
    let hosts = browser.eval("performance.getEntriesByType('resource').map(entry => entry.name)");
    assert!(hosts.as_array().unwrap().iter().all(|url| url.as_str().unwrap().starts_with(&served.url)));
    assert_eq!(browser.complaints(), [""; 0]);

    running.signal(Signal::TERM);
    let finished = running.wait().ok();
    browser.wait_for("#state", "paused");
    let counts = counts(&browser);
    let (summary, table) = (&finished.summary, &finished.summary["tables"][0]);
    assert_eq!(counts, finished.counts());
    assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
    assert_eq!(behind, table["behind"].as_f64().unwrap());
    assert_rounded(behind_share, behind / (counts[0] - counts[3]) as f64);
    assert_rounded(wait_ms, table["wait_ms"].as_f64().unwrap());
    let checkpoints = number(&browser.text("#checkpoints b"));
    assert_eq!(checkpoints, summary["checkpoints"].as_f64().unwrap());
    let replicas = summary["layout"].as_str().unwrap().split(',').map(|term| term.split_once('x').unwrap().0);
    assert_eq!(browser.texts(".replicas"), replicas.collect::<Vec<_>>());
    let changes = summary["reconfigurations"].as_array().unwrap().len();
    assert_eq!(browser.texts("#decisions li:not(.note)").len(), 1 + changes);
}

/// Follows the folder `in`, whose rows are times in milliseconds.
fn following(sandbox: &Sandbox, idle_timeout: &str) -> (Running, Served) {
    following_by(sandbox, "ts - INTERVAL '1' DAY", idle_timeout)
}

fn following_by(sandbox: &Sandbox, watermark: &str, idle_timeout: &str) -> (Running, Served) {
    let job = format!(
        "CREATE TABLE t (ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS {watermark})
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv',
               'source.monitor-interval' = '50 ms', 'scan.watermark.idle-timeout' = '{idle_timeout}');
         SELECT ms FROM t LIMIT 1000000;"
    );
    let mut running = sandbox.write("job.sql", job).start("run job.sql --ui 0");
    let served = running.served();
    (running, served)
}

#[test]
fn the_one_idle_file_is_listed_however_many_are_active() {
    for files in [12, 40] {
        let sandbox = Sandbox::new();
        (0..files).for_each(|file| _ = sandbox.write(&format!("in/{file}.csv"), "1000\n"));
        let (_running, served) = following(&sandbox, "3 s");
        let (browser, mut ms) = (Browser::open(&served.url), 1000);
        wait_until("only 7.csv is idle", || {
            ms += 1000;
            let busy = (0..files).filter(|&file| file != 7);
            busy.for_each(|file| sandbox.append(&format!("in/{file}.csv"), &format!("{ms}\n")));
            let rows = browser.texts("#watermarks tbody tr");
            let idle: Vec<_> = rows.iter().filter(|row| row.contains("\tidle")).collect();
            rows.len() == files.min(16) && matches!(idle[..], [only] if only.contains("in/7.csv"))
        });
        let note = browser.texts("#watermarks p.muted").concat();
        assert_eq!(note.starts_with("These are 16 of 40: "), files == 40, "{note}");
    }
}

#[test]
fn rotated_files_are_counted_with_the_one_that_continues_them() {
    let sandbox = Sandbox::new();
    for hour in 0..30 {
        let rows = (0..60).map(|minute| format!("{}\n", (60 * hour + minute) * 60_000));
        sandbox.write(&format!("in/{hour:02}.csv"), rows.collect::<String>());
    }
    let (_running, served) = following_by(&sandbox, "ADAPTIVE_WATERMARK(ts)", "1 h");
    let browser = Browser::open(&served.url);
    browser.wait_for("#watermarks p.muted", "These are 16 of 30: 29 read, 1 silent.");
    let rows = browser.texts("#watermarks tbody tr");
    assert!(rows[14].starts_with("in/28.csv\tread\t–"), "{rows:?}");
    assert!(rows[15].contains("with those from in/00.csv") && rows[15].contains("silent\t1,800"), "{rows:?}");
    browser.inspect("rotated");
}

#[test]
fn a_selection_lasts_while_the_figures_around_it_change() {
    let sandbox = Sandbox::new();
    let (_running, served) = following(sandbox.write("in/a.csv", "1000\n"), "1 h");
    let browser = Browser::open(&served.url);
    browser.wait_for("#watermarks td:nth-child(3)", "1");
    let parts =
        ["#name", "#about", "#late span", "#rows-out b", ".pipeline", "#watermarks td", "#decisions li"];
    for (rows, selector) in (2..).zip(parts) {
        let text = browser.text(selector);
        browser.select(selector);
        sandbox.append("in/a.csv", &format!("{rows}000\n"));
        browser.wait_for("#rows-in b", &rows.to_string());
        assert_eq!(browser.eval("getSelection().toString().trim()"), text, "{selector}");
    }
    browser.wait_for("#rows-out b", "8");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn promtool_finds_no_fault_in_the_metrics() {
    let sandbox = Sandbox::new();
    let (_running, served) = settled_job(&sandbox);
    assert_eq!(served.metric("plimsoll_rows_in_total"), ROWS as f64);
    assert_eq!(served.metric(&format!("plimsoll_table_late_budget_ratio{{table={TABLE:?}}}")), 0.01);
    assert_promtool_passes(&sandbox, &served);
}

#[test]
fn the_page_of_the_autoscaler_shows_a_rescale_with_its_reason_a_lost_cluster_and_the_end() {
    let sandbox = Sandbox::new();
    let mock = Mock::start(&sandbox, 9.0, 8);
    let flags = format!("--job {JOB} --interval 50ms --max-parallelism 6 --json --ui 0");
    let mut running = sandbox.start(&format!("autoscale --flink {} {flags}", mock.url));
    let served = running.served();
    let mut decisions = std::iter::repeat_with(|| serde_json::from_str::<Value>(&running.line()).unwrap());
    let rescale = decisions.find(|decision| decision["action"] == "rescale").unwrap();

    let browser = Browser::open(&served.url);
    wait_until("the page shows the new size", || browser.texts(".replicas") == ["1", "6"]);
    assert_eq!([browser.text("#name"), browser.text("#slots small")], ["orders", "of 8"]);
    assert!(rescale["reason"].as_str().unwrap().contains("to 6, which carries only"), "{rescale}");
    let shown = browser.texts("#decisions li");
    assert!(shown.iter().any(|entry| entry.ends_with(rescale["reason"].as_str().unwrap())), "{shown:?}");
    browser.inspect("autoscale");
    assert_eq!(browser.complaints(), [""; 0]);
    assert_promtool_passes(&sandbox, &served);

    mock.state().is_down = true;
    browser.wait_for("#state", "out of sight");
    assert!(browser.text(".alert.warn").contains("nothing is changed for now"));
    browser.inspect("autoscale-lost");
    mock.state().is_down = false;
    browser.wait_for("#state", "running");

    mock.state().job_state = "FAILED";
    running.wait().fails_saying(&["has ended"]);
    assert!(browser.text("#ending").contains("last known state: failed"));
    assert_eq!([browser.text("#state"), browser.text("#processes b")], ["failed", "1"]);
    browser.inspect("autoscale-ended");
}

pub fn assert_promtool_passes(sandbox: &Sandbox, served: &Served) {
    let metrics = File::open(sandbox.write("metrics", served.get("metrics").1).path("metrics")).unwrap();
    let check = Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output();
    let check = check.expect("this test needs promtool, from the package prometheus");
    assert!(check.status.success(), "{check:?}");
}
