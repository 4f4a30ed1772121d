//! What is refused before a job on Flink is started or changed.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;

use crate::harness::Sandbox;

#[test]
fn what_would_differ_on_flink_is_refused_with_its_place() {
    let (sandbox, cluster) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = cluster.local_addr().unwrap();
    let table = |time: &str, options: &str| {
        format!(
            "CREATE TABLE t (n INT, s STRING, {time}, WATERMARK FOR ts AS ts)\nWITH ('format' = 'csv', {options});\n"
        )
    };
    let file = |more: &str| table("ts TIMESTAMP(3)", &format!("'connector' = 'filesystem', {more}"));
    let kafka = |more: &str| {
        let own = format!(
            "'connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = '{address}'{more}"
        );
        table("ts TIMESTAMP(3)", &own)
    };
    let windows = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))";
    let all = "SELECT * FROM t";
    let cases = [
        (file("'path' = '-'") + all, "a pipe", "2:"),
        (file("'path' = 't.csv', 'source.monitor-interval' = '1s'") + all, "cannot be followed", "2:"),
        (
            file("'path' = 't.csv', 'scan.watermark.key' = 's'")
                .replace("AS ts)", "AS ADAPTIVE_WATERMARK(ts))")
                + all,
            "no 'scan.watermark.key'",
            "2:",
        ),
        (
            file("'path' = 't.csv'")
                + &format!("SELECT COUNT(*) FROM {windows} GROUP BY window_start, window_end;")
                + "SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.allow-lateness' = '1 d'",
            "a window that is corrected",
            "3:1",
        ),
        (
            file("'path' = 't.csv'")
                + &file("'path' = 'out'").replace("TABLE t", "TABLE u")
                + "INSERT OVERWRITE u "
                + all,
            "INSERT OVERWRITE is not",
            "5:1",
        ),
        (file("'path' = 'other.csv'") + all, "has no column `ts`", "2:"),
        (
            table("ts AS TO_TIMESTAMP(s)", "'connector' = 'filesystem', 'path' = 't.csv'") + all,
            "stored timestamps",
            "1:",
        ),
        (kafka("") + "SELECT CURRENT_WATERMARK(ts) FROM t", "how fast each Kafka partition", "3:8"),
        (
            kafka("") + &format!("SELECT LAST_VALUE(n) FROM {windows} GROUP BY window_start, window_end"),
            "no fixed order",
            "3:8",
        ),
        (
            kafka("")
                + &format!(
                    "SELECT COUNT(*) FROM (SELECT * FROM {windows}) GROUP BY window_start, window_end"
                ),
            "in one SELECT",
            "3:1",
        ),
        (
            kafka(", 'properties.sasl.password' = 'hunter2', 'properties.ssl.key.location' = 'k'") + all,
            "Java client",
            "2:",
        ),
    ];
    sandbox.write("t.csv", "1,a,5\n").write("other.csv", "n,s,time\n");
    for (job, why, place) in cases {
        let run = sandbox.write("job.sql", job).run(&format!("run job.sql --flink {address}"));
        assert!(!run.fails_saying(&[why, &format!("job.sql:{place}")]).contains("hunter2"));
    }
    for flags in ["--exact", "--threads 2", "--detach", "--stop"] {
        assert_eq!(sandbox.run(&format!("run job.sql --flink {address} {flags}")).code, Some(2), "{flags}");
    }
    cluster.set_nonblocking(true).unwrap();
    assert_eq!(cluster.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn state_made_here_and_state_made_on_flink_are_not_exchanged() {
    let (sandbox, cluster) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let job = "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');
               CREATE TABLE u (n INT) WITH ('connector' = 'blackhole'); INSERT INTO u SELECT n FROM t";
    sandbox.write("t.csv", "1\n").write("job.sql", job).run("run job.sql --state here").ok();
    let there = format!("run job.sql --flink {} --state here", cluster.local_addr().unwrap());
    sandbox.run(&there).fails_saying(&["a job that ran here"]);
    sandbox.write("there/run.json", "{}").run("run job.sql --state there").fails_saying(&["ran on Flink"]);
}

#[test]
fn a_job_that_takes_no_checkpoints_is_not_rescaled() {
    let cluster = TcpListener::bind("127.0.0.1:0").unwrap();
    let command = format!("autoscale --flink {} --job orders", cluster.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in cluster.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let status = if request.contains("/checkpoints/config ") { 404 } else { 200 };
            let body = r#"{"jobs": [{"jid": "7", "name": "orders", "state": "RUNNING"}]}"#;
            _ = write!(client, "HTTP/1.1 {status} \r\nConnection: close\r\n\r\n{body}");
        }
    });
    Sandbox::new().run(&command).fails_saying(&["takes no checkpoints", "execution.checkpointing.interval"]);
}
