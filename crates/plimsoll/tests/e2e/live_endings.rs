//! What an open page shows when its job ends, and when another starts at the same address.

use rustix::process::Signal;
use serde_json::json;

use crate::browser::Browser;
use crate::harness::{Running, Sandbox, Served};
use crate::live_page::counts;

const SORT: &str = "sort --time t --time-unit ms";

fn times(seconds: std::ops::Range<u32>) -> String {
    seconds.map(|second| format!("{second}000\n")).collect()
}

/// A sort whose page shows its first 50 rows.
fn watched_sort(sandbox: &Sandbox, flags: &str) -> (Running, Served, Browser) {
    let mut running = sandbox.start(&format!("{SORT} {flags} --ui 0"));
    running.send(format!("t\n{}", times(100..150)));
    let served = running.served();
    let browser = Browser::open(&served.url);
    browser.wait_for("#rows-in b", "50");
    (running, served, browser)
}

#[test]
fn a_sort_that_ends_leaves_its_last_counts_and_is_not_advised_to_keep_state() {
    let sandbox = Sandbox::new();
    let (mut running, _, browser) = watched_sort(&sandbox, "--delay 10s");
    assert!(!browser.text("body").contains("--state"));
    // Not even a selected figure is left behind.
    browser.select("#rows-in b");
    running.send(times(150..1700) + "1000\nnever\n");
    let finished = running.finish().ok();

    browser.wait_for("#state", "finished");
    assert_eq!([counts(&browser), finished.counts()], [[1602, 1600, 1, 1]; 2]);
    assert!(browser.text("#ending").contains("1,602 rows in, 1,600 out, 1 late, 1 rejected"));
    browser.inspect("finished");
    assert_eq!(browser.text("#state"), "finished", "the server's absence is no news");
}

#[test]
fn a_failure_is_shown_without_the_row_that_caused_it() {
    let sandbox = Sandbox::new();
    let (mut running, _, browser) = watched_sort(&sandbox, "--delay 10s --strict");
    running.send("confidential\n");
    running.finish().fails_saying(&["confidential"]);
    browser.wait_for("#state", "failed");
    assert!(browser.text("#ending").contains("rows were rejected"));
    assert!(!browser.text("body").contains("confidential"));
    browser.inspect("failed");
}

#[test]
fn a_job_that_is_killed_is_not_said_to_have_ended() {
    let sandbox = Sandbox::new();
    let (running, _, browser) = watched_sort(&sandbox, "--delay 10s");
    running.signal(Signal::KILL);
    browser.wait_for("#state", "no answer");
    assert_eq!(counts(&browser)[0], 50);
    browser.inspect("killed");
}

#[test]
fn the_charts_are_those_of_the_job_that_took_over_the_address() {
    let sandbox = Sandbox::new();
    let (mut running, served, browser) = watched_sort(&sandbox, "--late-rate 1%");
    let address = served.url.trim_start_matches("http://").trim_end_matches('/');
    let legend = || browser.texts("#charts .card:last-child .u-series:not(:first-child) .u-label");
    assert_eq!(legend(), ["behind", "budget"]);
    for (policy, rows, lines) in
        [("--delay 10s", 7, vec!["behind"]), ("--late-rate 2%", 9, vec!["behind", "budget"])]
    {
        // A job that is still starting has other charts, and a page that saw those would draw all anew.
        running = browser.offline(|| {
            running.finish().ok();
            let mut next = sandbox.start(&format!("{SORT} {policy} --ui {address}"));
            next.send(format!("t\n{}", times(100..100 + rows)));
            next.served().status_once(|status| status["counts"]["rows_in"] == rows);
            next
        });
        browser.wait_for("#rows-in b", &rows.to_string());
        assert_eq!(legend(), lines);
    }
    let faults = browser.complaints().into_iter().filter(|complaint| !complaint.contains("net::ERR_"));
    assert_eq!(json!(faults.collect::<Vec<_>>()), json!([]));
}

#[test]
fn a_job_says_that_it_paused_and_then_that_it_resumed() {
    let (sandbox, follow) = (Sandbox::new(), "'source.monitor-interval' = '50 ms'");
    sandbox.write("in/a.csv", "1\n2\n").write(
        "job.sql",
        format!(
            "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', {follow});
             SELECT n FROM t;"
        ),
    );
    let mut running = sandbox.start("run job.sql --ui 0");
    let served = running.served();
    let (browser, address) =
        (Browser::open(&served.url), served.url.trim_start_matches("http://").trim_end_matches('/'));
    browser.wait_for("#checkpoints", "None are kept. With --state DIR, the job can be resumed.");
    running.signal(Signal::TERM);
    running.wait().ok();
    browser.wait_for("#state", "stopped");

    for is_resumed in [false, true] {
        let running = sandbox.start(&format!("run job.sql --state state --ui {address}"));
        browser.wait_for("#state", "running");
        browser.wait_for("#rows-in b", "2");
        assert_eq!(browser.text("#about").contains("resumed from checkpoint"), is_resumed);
        running.signal(Signal::TERM);
        running.wait().ok();
        browser.wait_for("#state", "paused");
    }
}
