//! The server of `--ui`. The page itself is loaded in the `e2e` tests.

use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Sandbox, Served, wait_until};
use crate::logs::following_events;

#[test]
fn a_sort_serves_the_counts_of_its_summary() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("sort --time t --time-unit ms --delay 1s --ui 0");
    running.send("t\n1000\n9000\n2000\nnever\n20000\n");
    let served = running.served();
    assert!(served.url.starts_with("http://127.0.0.1:"), "{}", served.url);
    let status =
        served.status_once(|status| status["counts"]["rows_in"] == 5 && status["counts"]["rejected"] == 1);
    let table = &status["tables"][0];
    assert_eq!([&table["watermark_ms"], &table["wait_ms"], &table["behind"]], [19_000, 1000, 1]);
    assert_eq!(served.metric("plimsoll_table_watermark_timestamp_seconds{table=\"the input\"}"), 19.0);
    assert_eq!(served.get("healthz"), (200, "ok\n".into()));
    let metrics =
        ["in", "late", "rejected"].map(|rows| served.metric(&format!("plimsoll_rows_{rows}_total")) as u64);

    let last_ms = &status["now_ms"];
    let later = served.status_once(|status| status["now_ms"] != *last_ms);
    let newer: Value = serde_json::from_str(&served.get(&format!("status.json?since={last_ms}")).1).unwrap();
    assert!(later["history"].as_array().unwrap().len() > 1);
    assert!(newer["history"][0]["at_ms"].as_i64() > last_ms.as_i64());

    let [rows_in, _, late, rejected] = running.finish().ok().counts();
    assert_eq!(metrics, [rows_in, late, rejected]);
}

#[test]
fn a_page_that_is_on_its_way_back_is_still_given_the_last_status() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("sort --time t --time-unit ms --delay 1s --ui 0");
    running.send("t\n1000\n");
    let served = running.served();
    let ask = |since: &Value| {
        serde_json::from_str(&served.get(&format!("status.json?since={since}&page=7")).1).unwrap()
    };
    let first: Value = ask(&json!(0));
    let second = ask(&first["now_ms"]);
    assert!(second["now_ms"].as_i64() > first["now_ms"].as_i64() && second["ending"].is_null(), "{second}");

    running.send("2000\n");
    running.child.stdin = None;
    let mut last = second;
    while last["ending"].is_null() {
        last = ask(&last["now_ms"]);
    }
    assert_eq!([&last["counts"]["rows_in"], &last["counts"]["rows_out"]], [2, 2]);
    assert_eq!(last["ending"]["state"], "finished");
    running.wait().ok();
}

#[test]
fn the_status_and_the_metrics_stay_small_with_thousands_of_files() {
    let sandbox = Sandbox::new();
    (0..2000).for_each(|file| _ = sandbox.write(&format!("in/{file:04}.csv"), format!("{file}000\n")));
    let mut running = sandbox.write("job.sql", following_events("100 ms")).start("run job.sql --ui 0");
    let served = running.served();
    let status = served.status_once(|status| status["counts"]["rows_in"] == 2000);
    assert_eq!(status["tables"][0]["partition_count"], 2000);
    for path in [&format!("status.json?since={}", status["now_ms"]), "metrics"] {
        let bytes = served.get(path).1.len();
        assert!(bytes < 10_000, "{path} has {bytes} bytes");
    }
}

#[test]
fn a_silent_partition_is_named_and_fails_the_health_only_while_rows_wait_behind_it() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in/busy.csv", "1000\n")
        .write("in/quiet.csv", "1000\n")
        .write("job.sql", following_events("1 h"));
    let mut running = sandbox.start("run job.sql --ui 0 --stall-limit 1s");
    let served = running.served();
    let silent = served.status_once(|status| {
        status["tables"][0]["states"]["silent"] == 2 && status["history"][3].is_object()
    });
    assert_eq!(silent["stalls"], json!([]));

    sandbox.append("in/busy.csv", "5000\n6000\n");
    let status = served.status_once(|status| status["stalls"] != json!([]));
    let table = &status["tables"][0];
    assert!(table["held_back_by"].as_str().unwrap().contains("quiet.csv"), "{table}");
    let why = table["why"].as_str().unwrap();
    assert!(why.contains("silent for") && why.contains("after 60 min"), "{why}");
    let (code, text) = served.get("healthz");
    assert!(code == 503 && text.starts_with("events: the watermark has not moved"), "{code} {text}");
    assert_eq!(served.metric("plimsoll_healthy"), 0.0);

    sandbox.append("in/quiet.csv", "6000\n");
    wait_until("it is well again", || served.get("healthz").0 == 200);
    running.signal(Signal::TERM);
    running.wait().ok();
}

#[test]
fn a_lost_broker_stalls_checkpoints_and_is_shown_without_its_password() {
    const CONNECTION_ACCEPTED: [u8; 4] = [0x20, 2, 0, 0];
    let (sandbox, broker) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = broker.local_addr().unwrap();
    // It lets the job in, and hangs up on its first message and ever after.
    std::thread::spawn(move || {
        let (mut first, _) = broker.accept().unwrap();
        _ = (first.read(&mut [0; 4096]), first.write_all(&CONNECTION_ACCEPTED), first.read(&mut [0; 4096]));
        drop(first);
        broker.incoming().for_each(drop);
    });
    let job = format!(
        "SET 'execution.checkpointing.interval' = '100 ms';
         CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
         CREATE TABLE lost (n INT)
         WITH ('connector' = 'mqtt', 'url' = 'mqtt://me:s3cret@{address}', 'topic' = 't', 'format' = 'csv');
         INSERT INTO lost SELECT n FROM numbers;"
    );
    sandbox.write("in.csv", "1\n".repeat(500_000)).write("job.sql", job);
    let mut running = sandbox.start("run job.sql --state state --ui 0 --stall-limit 1s");
    let served = running.served();
    let status =
        served.status_once(|status| status["stalls"].to_string().contains("no checkpoint has completed"));
    assert!(status["troubles"].to_string().contains(&address.to_string()), "{status}");
    assert_eq!(served.get("healthz").0, 503);
    for path in ["", "status.json", "metrics", "healthz"] {
        assert!(!served.get(path).1.contains("s3cret"), "/{path}");
    }
}

#[test]
fn the_server_only_reads_and_answers_only_to_a_name_of_loopback() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("sort --time t --ui 0");
    running.send("t\n1\n");
    let (served, client) = (running.served(), Served::client());
    for path in ["", "status.json", "metrics", "healthz", "live.js"] {
        let url = format!("{}{path}", served.url);
        let as_host = |host: &str| client.get(&url).header("host", host).call().unwrap();
        assert_eq!(as_host("site.example").status(), 403, "/{path}");
        let answer = as_host("localhost:9000");
        assert_eq!(answer.status(), 200, "/{path}");
        let policy = answer.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(client.post(&url).send_empty().unwrap().status(), 405, "/{path}");
    }
    assert_eq!([served.get("Cargo.toml").0, served.get("status.json?since=x").0], [404, 400]);
}

#[test]
fn an_address_that_cannot_be_used_stops_the_job_before_it_writes() {
    let (sandbox, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let finished = sandbox.write("in.csv", "t\n1\n").run(&format!("sort in.csv --time t --ui {address}"));
    assert_eq!(finished.stdout, "");
    finished.fails_saying(&["cannot serve the page", &address, "in use"]);
    let wrong_calls = [
        "sort in.csv --time t --ui 99999",
        "sort in.csv --time t --stall-limit 1s",
        &format!("run job.sql --ui 0 --flink http://{address}"),
    ];
    assert_eq!(wrong_calls.map(|call| sandbox.run(call).code), [Some(2); 3]);
}
