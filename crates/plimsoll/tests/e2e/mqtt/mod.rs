//! The MQTT source and sink against Mosquitto, with its own programs as the other clients.

mod limits;
mod sessions;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Finished, Running, Sandbox, wait_until};
use crate::services::{MOSQUITTO, setting, unique};

const RESUMABLE: &str = "run job.sql --state state";
const TO_FILES: &str = "SET 'execution.checkpointing.interval' = '50ms';
    CREATE TABLE o (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
    INSERT INTO o SELECT n FROM t;";

fn plain() -> String {
    format!("'url' = 'mqtt://127.0.0.1:{}'", MOSQUITTO.port())
}

fn secure(password: &str) -> String {
    let (port, user) = (MOSQUITTO.secure_port(), setting("user"));
    format!("'url' = 'mqtts://127.0.0.1:{port}', 'username' = '{user}', 'password' = '{password}'")
}

fn trusting() -> String {
    format!(", 'tls.ca-file' = '{}'", setting("ca_certificate"))
}

fn table(name: &str, topic: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} (n BIGINT) WITH ('connector' = 'mqtt', 'topic' = '{topic}', 'format' = 'csv', {options});"
    )
}

fn lines(rows: Range<u64>) -> String {
    rows.map(|n| format!("{n}\n")).collect()
}

fn client(program: &str, topic: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-h", "127.0.0.1", "-p", &MOSQUITTO.port().to_string(), "-q", "1", "-t", topic]);
    command
}

/// `how` is `-l` for a message from each line, or `-s` for one message.
fn send(topic: &str, how: &[&str], input: &str) {
    let mut child = client("mosquitto_pub", topic).args(how).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

fn publish(topic: &str, rows: Range<u64>) {
    send(topic, &["-l"], &lines(rows));
}

/// Opens a session that collects the topic's messages, and gives a way to take so many of them.
fn collect(topic: &str) -> impl Fn(u64) -> String {
    let take = |topic: &str, args: &[&str]| {
        let output = client("mosquitto_sub", topic).args(["-c", "-i", topic]).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    take(topic, &["-E"]);
    move |count| take(topic, &["-W", "60", "-C", &count.to_string()])
}

fn subscribed(sandbox: &Sandbox, args: &str) -> Running {
    let mut job = sandbox.start(args);
    job.wait_until_it_says("subscribed to");
    job
}

#[track_caller]
fn expect(job: &mut Running, rows: Range<u64>) {
    for n in rows {
        let line = Some(job.line()).filter(|line| line != "n").unwrap_or_else(|| job.line());
        assert_eq!(line, n.to_string());
    }
}

#[track_caller]
fn stop(job: Running) -> Finished {
    job.signal(Signal::TERM);
    job.wait().ok()
}

/// The first appearance of each line.
fn without_repeats(text: &str) -> String {
    let mut seen = BTreeSet::new();
    text.split_inclusive('\n').filter(|&line| seen.insert(line)).collect()
}

fn files_under(path: &std::path::Path) -> Vec<std::path::PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.into()] };
    entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

#[test]
fn wildcards_metadata_and_a_bad_message() {
    let (_broker, sandbox, root) = (MOSQUITTO.share(), Sandbox::new(), unique("plant"));
    let job = format!(
        "CREATE TABLE t (n BIGINT, ts TIMESTAMP(3), topic STRING METADATA VIRTUAL,
           arrived TIMESTAMP_LTZ(3) METADATA FROM 'arrival-time' VIRTUAL, WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts))
         WITH ('connector' = 'mqtt', 'topic' = '{root}/+/heat; {root}/all/#', 'format' = 'json', {});
         SELECT n, topic, EXTRACT(EPOCH FROM arrived) AS arrived FROM t;",
        plain()
    );
    let now_s = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (began_s, mut job) = (now_s(), subscribed(sandbox.write("job.sql", job), "run job.sql"));
    for (topic, n) in [("a/heat", "1"), ("a/light", "2"), ("b/heat", "oops"), ("all/x/y", "3")] {
        send(&format!("{root}/{topic}"), &["-s"], &format!("{{\n\"n\": {n}, \"ts\": 1700000000}}"));
    }
    assert_eq!(job.line(), "n,topic,arrived");
    for start in [format!("1,{root}/a/heat,"), format!("3,{root}/all/x/y,")] {
        let line = job.line();
        let arrived_s = line.strip_prefix(&start).and_then(|rest| rest.parse().ok()).expect(&line);
        assert!((began_s..=now_s()).contains(&arrived_s));
    }
    let finished = stop(job);
    assert_eq!(finished.counts(), [3, 2, 0, 1]);
    let reject = finished.logged("reject_files")[0].to_string();
    assert!(reject.contains(&format!("{root}/b/heat")) && reject.contains("oops"), "{reject}");
}

#[test]
fn tls_with_a_password_that_is_never_shown_or_saved() {
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("tls"));
    let job = |options: String| table("t", &topic, &options) + "SELECT n FROM t;";
    let password = setting("password");
    let mut running = subscribed(sandbox.write("job.sql", job(secure(password) + &trusting())), RESUMABLE);
    publish(&topic, 0..3);
    expect(&mut running, 0..3);
    let mut said = stop(running).stderr + &sandbox.read("summary.json");
    for file in files_under(&sandbox.path("state")) {
        said += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    let wrong = secure(&format!("{password}x")) + &trusting();
    said += &sandbox.job(&job(wrong)).fails_saying(&["mqtts://127.0.0.1", "refused the login"]);
    said += &sandbox.job(&job(secure(password))).fails_saying(&["mqtts://127.0.0.1", "TLS handshake"]);
    said += &sandbox.job(&job(secure(password) + ", 'qos' = '2'")).fails_saying(&["'qos'"]);
    let (user, escaped, port) = (setting("user"), password.replace('-', "%2D"), MOSQUITTO.secure_port());
    let in_url = format!("'url' = 'mqtts://{user}:{escaped}@127.0.0.1:{port}'") + &trusting();
    said += &stop(subscribed(sandbox.write("job.sql", job(in_url)), "run job.sql")).stderr;
    assert!(!said.contains(password) && !said.contains(&escaped), "{said}");
}

#[test]
fn thousands_pass_the_in_flight_limit_between_checkpoints_and_a_stop_repeats_nothing() {
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("many"));
    let query = "SET 'execution.checkpointing.interval' = '1h'; SELECT n FROM t;";
    send(&topic, &["-r", "-s"], "0");
    let mut job = subscribed(sandbox.write("job.sql", table("t", &topic, &plain()) + query), RESUMABLE);
    publish(&topic, 1..5000);
    expect(&mut job, 0..5000);
    assert_eq!(stop(job).summary["checkpoints"], 2);

    publish(&topic, 5000..6000);
    let mut job = sandbox.start(RESUMABLE);
    expect(&mut job, 5000..6000);
    publish(&topic, 6000..6001);
    expect(&mut job, 6000..6001);
    assert_eq!(stop(job).counts(), [6001, 6001, 0, 0]);
}

#[test]
fn kills_lose_nothing() {
    // Together they fit in the broker's queue, in case no round lasts long enough to read any.
    const ROUNDS: u64 = 12;
    const ROWS: u64 = 80;
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("kills"));
    stop(subscribed(sandbox.write("job.sql", table("t", &topic, &plain()) + TO_FILES), RESUMABLE));
    for round in 0..ROUNDS {
        publish(&topic, round * ROWS..(round + 1) * ROWS);
        let _killed_on_drop = sandbox.start(RESUMABLE);
        std::thread::sleep(Duration::from_millis(20 + round * 37 % 120));
    }
    let job = sandbox.start(RESUMABLE);
    // Only this job can give the last row, so it is ready for a signal by then.
    publish(&topic, ROUNDS * ROWS..ROUNDS * ROWS + 1);
    let last = format!("\n{}\n", ROUNDS * ROWS);
    wait_until("the last row is out", || sandbox.published("out").contains(&last));
    stop(job);
    assert_eq!(without_repeats(&sandbox.published("out")), lines(0..ROUNDS * ROWS + 1));
}

#[test]
fn large_messages_pass_and_the_journal_is_trimmed() {
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("large"));
    let job = table("t", &topic, &plain()).replace("n BIGINT", "n STRING")
        + "SET 'execution.checkpointing.interval' = '20ms'; SELECT CHAR_LENGTH(n) AS n FROM t;";
    let mut job = subscribed(sandbox.write("job.sql", job), RESUMABLE);
    for len in [5_000_000, 9_000_000, 5] {
        send(&topic, &["-s"], &"x".repeat(len));
        expect(&mut job, len as u64..len as u64 + 1);
    }
    let size_bytes = |file: &std::path::PathBuf| file.metadata().map_or(0, |metadata| metadata.len());
    wait_until("the large ones are removed", || {
        files_under(&sandbox.path("state")).iter().map(size_bytes).sum::<u64>() < 100_000
    });
    stop(job);
}

#[test]
fn a_blocked_output_neither_breaks_the_connection_nor_loses_a_message() {
    // More bytes than the job holds, and no more messages than Mosquitto queues.
    const ROWS: usize = 1000;
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("blocked"));
    let options = plain() + ", 'keep-alive' = '2s', 'source.max-backlog' = '64KB'";
    let job = table("t", &topic, &options).replace("n BIGINT", "n STRING") + "SELECT n FROM t;";
    let mut child = sandbox.write("job.sql", job).command("run job.sql").spawn().unwrap();
    let (mut stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
    stderr.read_exact(&mut [0; "subscribed".len()]).unwrap();
    let rows: String = (0..ROWS).map(|n| format!("{n:029999}\n")).collect();
    send(&topic, &["-l"], &rows);
    std::thread::sleep(Duration::from_secs(5));
    let mut printed = vec![0; 2 + rows.len()];
    let is_complete = stdout.read_exact(&mut printed).is_ok();
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(child.wait().unwrap().success() && is_complete && printed[2..] == *rows.as_bytes());
    let said = std::io::read_to_string(stderr).unwrap();
    assert!(!said.contains("warning"), "{said}");
}

#[test]
fn a_lost_broker_is_retried_and_is_not_silence() {
    let (broker, sandbox, topic) = (MOSQUITTO.take(), Sandbox::new(), unique("restart"));
    let options =
        plain() + ", 'scan.watermark.idle-timeout' = '3s', 'scan.watermark.advance-when-idle' = 'true'";
    let columns = "n BIGINT, ts AS TO_TIMESTAMP_LTZ(n * 1000, 3), WATERMARK FOR ts AS ts";
    let job = table("t", &topic, &options).replace("n BIGINT", columns) + "SELECT n FROM t ORDER BY ts;";
    let mut job = subscribed(sandbox.write("job.sql", job), RESUMABLE);
    publish(&topic, 0..3);
    expect(&mut job, 0..2);
    broker.stop();
    job.wait_until_it_says("retrying");
    std::thread::sleep(Duration::from_secs(4));
    broker.start();
    publish(&topic, 3..6);
    job.wait_until_it_says("recovered");
    // The broker may repeat what it had not seen acknowledged.
    while job.line() != "4" {}
    let finished = stop(job);
    assert!(!finished.stderr.contains("lost the session"), "{}", finished.stderr);
    let late = finished.logged("late_files");
    assert!(late.len() <= 2, "{late:?}");

    broker.stop();
    let mut job = sandbox.start(RESUMABLE);
    job.wait_until_it_says("retrying");
    broker.start();
    publish(&topic, 100..102);
    while job.line() != "100" {}
}

#[test]
fn a_wrong_address_is_named() {
    // It is bound, so that no other program has the port, and never answers.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://{}", mute.local_addr().unwrap());
    let table = table("t", "a", &format!("'url' = '{url}'"));
    let (reading, writing) = (Sandbox::new(), Sandbox::new());
    let source = reading.write("job.sql", table.clone() + "SELECT n FROM t;").start("run job.sql");
    let sink = writing.write("in.csv", "1\n").write("job.sql", table + FROM_FILE).start("run job.sql");
    source.finish().fails_saying(&["cannot reach", &url]);
    sink.finish().fails_saying(&["cannot reach", &url]);
}

const FROM_FILE: &str = "
    CREATE TABLE i (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
    INSERT INTO t SELECT n FROM i;";

#[test]
fn the_sink_has_published_every_row_when_the_job_ends() {
    // More than there are packet ids.
    const ROWS: u64 = 70_000;
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("sink"));
    // The broker's queue would not hold them, so they are taken as they come.
    let mut taker = client("mosquitto_sub", &topic);
    taker.args(["-V", "5", "-D", "connect", "receive-maximum", "65535"]);
    send(&topic, &["-r", "-s"], "subscribed");
    let mut taker = sandbox.spawn(taker.stdout(Stdio::piped()).stderr(Stdio::piped()));
    assert_eq!(taker.line(), "subscribed");
    let job = table("t", &topic, &(secure(setting("password")) + &trusting())) + FROM_FILE;
    assert_eq!(sandbox.write("in.csv", lines(0..ROWS)).job(&job).ok().counts(), [ROWS, ROWS, 0, 0]);
    expect(&mut taker, 0..ROWS);
}

#[test]
fn no_checkpoint_passes_rows_that_the_broker_has_not_acknowledged() {
    let (broker, sandbox, topic) = (MOSQUITTO.take(), Sandbox::new(), unique("outage"));
    let take = collect(&topic);
    let job = table("t", &topic, &plain())
        + "SET 'execution.checkpointing.interval' = '20ms';"
        + &FROM_FILE.replace("'csv')", "'csv', 'source.monitor-interval' = '20ms')");
    let mut job = sandbox.write("job.sql", job).write("in.csv", lines(0..10)).start(RESUMABLE);
    let has_saved = |rows: &str| {
        files_under(&sandbox.path("state")).iter().any(|file| file.to_string_lossy().ends_with(rows))
    };
    wait_until("ten rows are in a checkpoint", || has_saved("-10"));
    broker.stop();
    job.wait_until_it_says("retrying");
    let mut input = std::fs::File::options().append(true).open(sandbox.path("in.csv")).unwrap();
    input.write_all(lines(10..20).as_bytes()).unwrap();
    std::thread::sleep(Duration::from_secs(2));
    job.signal(Signal::TERM);
    job.wait().fails_saying(&["10 rows", &topic, "not acknowledged"]);
    assert!(!has_saved("-20"));

    let mut job = sandbox.start(RESUMABLE);
    job.wait_until_it_says("retrying");
    broker.start();
    assert_eq!(take(20), lines(0..20));
    stop(job);
}
