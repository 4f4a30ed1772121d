//! Jobs on Flink whose topics are missing, lose rows or end.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::run::{sorted, take_turn};
use super::{rest, url};
use crate::harness::{Running, Sandbox, wait_until};
use crate::kafka::topic::{BOUNDED, Topic, address};
use crate::services::{KAFKA, setting, unique};

fn command() -> String {
    format!("run job.sql --flink {} --state state", url())
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

/// Committed or not.
fn count_sent(topic: &Topic) -> usize {
    let flags = ["-C", "-e", "-X", "isolation.level=read_uncommitted", "-b", &address(), "-t", &topic.name];
    String::from_utf8(Command::new("kcat").args(flags).output().unwrap().stdout).unwrap().lines().count()
}

#[test]
fn a_missing_topic_is_named_and_not_made() {
    let (_broker, there, missing) = (KAFKA.share(), Topic::new(1), Topic { name: unique("missing") });
    let (sandbox, _turn) = (Sandbox::new(), take_turn());
    there.load(0, "1\n");
    for (input, output, place) in [(&there, &missing, "job.sql:5:"), (&missing, &there, "job.sql:1:")] {
        let job = input.table("t", "n INT", BOUNDED) + &output.table("u", "n INT", "");
        sandbox.write("job.sql", job + "INSERT INTO u SELECT n FROM t");
        sandbox.run(&command()).fails_saying(&[&format!("there is no topic {}", missing.name), place]);
    }
    assert!(!missing.exists());
}

#[test]
fn sasl_over_tls_works_and_the_password_shows_nowhere() {
    let (_broker, input, output, sandbox) = (KAFKA.share(), Topic::new(1), Topic::new(1), Sandbox::new());
    input.load(0, "7\n");
    let [user, password, authority] = ["user", "password", "ca_certificate"].map(setting);
    let login = format!(
        ", 'properties.security.protocol' = 'SASL_SSL', 'properties.ssl.ca.location' = '{authority}',
         'properties.sasl.mechanism' = 'PLAIN', 'properties.sasl.username' = '{user}',
         'properties.sasl.password' = '{password}'"
    );
    let tables = input.table("t", "n INT", &(login.clone() + BOUNDED)) + &output.table("u", "n INT", &login);
    let secure = format!("{}:{}", setting("host"), KAFKA.secure_port());
    sandbox.write("job.sql", tables.replace(&address(), &secure) + "INSERT INTO u SELECT n FROM t");
    let _turn = take_turn();
    let said = sandbox.run(&command()).ok().stderr;
    assert_eq!(output.read(), ["7"]);
    assert!(!(said + &sandbox.read("state/run.json")).contains(password));
}

#[test]
fn formulas_in_messages_are_treated_as_they_are_here() {
    let (_broker, input, _turn) = (KAFKA.share(), Topic::new(1), take_turn());
    input.load(0, "=A1\n'=A1\n");
    let [here, there] = ["run job.sql".into(), command()].map(|command| {
        let output = Topic::new(1);
        let tables = input.table("t", "s STRING", BOUNDED) + &output.table("u", "s STRING, letters INT", "");
        Sandbox::new()
            .write("job.sql", tables + "INSERT INTO u SELECT s, CHAR_LENGTH(s) FROM t")
            .run(&command)
            .ok();
        output.read()
    });
    assert_eq!((there.len(), there), (2, here));
}

#[test]
fn rows_are_sent_in_transactions_even_with_no_state_folder() {
    let (_broker, input, output, sandbox) = (KAFKA.share(), Topic::new(1), Topic::new(1), Sandbox::new());
    input.load(0, &lines(0..5));
    let job = input.table("t", "n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts", "")
        + &output.table("u", "n INT", "")
        + "INSERT INTO u SELECT n FROM t ORDER BY ts LIMIT 2";
    let _turn = take_turn();
    sandbox.write("job.sql", job).run(&format!("run job.sql --flink {}", url())).ok();
    // The mark that ends the transaction takes an offset.
    assert_eq!(output.load(0, "9\n").read_as("%o:%s"), ["0:0", "1:1", "3:9"]);
}

#[test]
fn a_resume_fails_at_rows_that_kafka_has_deleted_or_on_request_reads_all_that_is_left() {
    let (_broker, trimmed, remade, output) = (KAFKA.share(), Topic::new(1), Topic::new(1), Topic::new(1));
    let group =
        format!("'properties.group.id' = '{}', 'properties.auto.offset.reset' = 'latest'", unique("group"));
    let tables = [
        (&trimmed, "'scan.startup.mode' = 'earliest-offset'"),
        (&trimmed, "'scan.startup.mode' = 'latest-offset'"),
        (&trimmed, "'scan.startup.mode' = 'timestamp', 'scan.startup.timestamp-millis' = '0'"),
        (&trimmed, &group),
        (&remade, "'scan.startup.mode' = 'earliest-offset'"),
    ];
    let sandbox = Sandbox::new();
    // The tables that are not `strict` go on after a loss.
    let run = |strict: std::ops::Range<usize>, flags: &str| {
        let mut job = "SET 'execution.checkpointing.interval' = '500 ms';".to_owned();
        job += &output.table("u", "t INT, n INT", "");
        for (number, (topic, start)) in tables.iter().enumerate() {
            let skips = if strict.contains(&number) { "" } else { ", 'scan.on-data-loss' = 'continue'" };
            job += &topic.table(&format!("t{number}"), "n INT", &format!(", {start}{skips}"));
            job += &format!("INSERT INTO u SELECT {number}, n FROM t{number};");
        }
        sandbox.write("job.sql", job).run(&format!("{} {flags}", command()))
    };
    let _turn = take_turn();
    remade.load(0, "100\n");
    run(0..5, "--detach").ok();
    wait_until("the first row has come", || !output.read().is_empty());
    run(0..5, "--stop").ok();

    trimmed.load(0, &lines(0..5)).delete_before(3);
    remade.delete();
    Topic::create(remade.name.clone(), 1, &[]).load(0, &lines(3..5));
    let gap = format!("deleted offsets 0 to 2 of {} partition 0", trimmed.name);
    run(0..4, "--detach").fails_saying(&[&gap, "'scan.on-data-loss' = 'continue'"]);
    assert!(output.read().iter().all(|row| row.starts_with("4,")));

    let warned = run(0..0, "--detach").ok().stderr;
    wait_until("the rest has come", || output.read().len() >= 11);
    let stopped = run(0..0, "--stop").ok();
    let said = warned + &stopped.stderr;
    assert_eq!((said.matches(&gap).count(), stopped.counts()), (4, [11, 11, 0, 0]), "{said}");
    assert!(said.contains("has been deleted and made again"), "{said}");
    let expected = "0,3 0,4 1,3 1,4 2,3 2,4 3,3 3,4 4,100 4,3 4,4";
    assert_eq!(sorted(&output.read().join("\n")).join(" "), expected);
}

/// Starts a job that prints the topics which the function makes, and `named`. It has read the first of those.
fn start_matching(sandbox: &Sandbox, named: &Topic) -> (Running, Topic, impl Fn(&str) -> Topic + use<>) {
    let stem = unique("matching");
    let first = Topic::create(format!("{stem}-a"), 1, &[]);
    let matching = first
        .table("t", "n INT", ", 'scan.topic-partition-discovery.interval' = '500 ms'")
        .replace(&format!("'topic' = '{stem}-a'"), &format!("'topic-pattern' = '{stem}-.*'"));
    let job = format!(
        "SET 'execution.checkpointing.interval' = '500 ms'; {matching} {}
         SELECT n FROM t UNION ALL SELECT n FROM u",
        named.table("u", "n INT", "")
    );
    first.load(0, "1\n");
    let mut running = sandbox.write("job.sql", job).start(&command());
    assert_eq!([running.line(), running.line()], ["n", "1"]);
    (running, first, move |end: &str| Topic::create(format!("{stem}-{end}"), 1, &[]))
}

#[test]
fn a_resume_fails_at_a_new_topic_that_is_already_trimmed() {
    let (_broker, sandbox, _turn) = (KAFKA.share(), Sandbox::new(), take_turn());
    let (running, _, create) = start_matching(&sandbox, &Topic::new(1));
    running.signal(Signal::INT);
    running.wait().ok();

    let second = create("b");
    second.load(0, &lines(0..5)).delete_before(3);
    sandbox.run(&command()).fails_saying(&[&format!("deleted offsets 0 to 2 of {}", second.name)]);
}

#[test]
fn matching_topics_come_and_go_but_a_running_job_fails_at_a_named_one_that_is_made_again() {
    let (_broker, named, sandbox, _turn) = (KAFKA.share(), Topic::new(1), Sandbox::new(), take_turn());
    let (mut running, first, create) = start_matching(&sandbox, &named);
    first.delete();
    let second = create("b");
    for (topic, row) in [(&second, "2"), (&named, "3"), (&second, "4")] {
        topic.load(0, row);
        assert_eq!(running.line(), row);
    }

    named.delete();
    Topic::create(named.name.clone(), 1, &[]).load(0, &lines(5..10));
    running.wait().fails_saying(&[&named.name]);
}

#[test]
fn a_bounded_read_of_uneven_partitions_ends_even_after_a_resume() {
    let (_broker, input, sandbox) = (KAFKA.share(), Topic::new(4), Sandbox::new());
    for (partition, rows) in [(0, 40_000), (1, 9_000), (2, 3_000), (3, 700)] {
        let seconds = (0..rows).map(|row| 60 + row * 3600 / rows - row * 37 % 60);
        input.load(partition, &seconds.map(|second| format!("{second}\n")).collect::<String>());
    }
    let table = input.table("t", "ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE", BOUNDED);
    let here = sandbox.job(&format!(
        "{table} SELECT window_start, COUNT(*) AS n
         FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end"
    ));
    let (_turn, command) = (take_turn(), command() + " --parallelism 2");
    // The short drift keeps it from ending before it is stopped.
    let runs = ["--detach --max-drift 1s", "--stop", ""]
        .map(|flags| sandbox.run(&format!("{command} {flags}")).ok());
    assert_eq!(runs[2].summary["outcome"], "finished");
    // Flink restarts a job if one of its readers ends during a stop.
    let is_error = |line: &&str| line.contains("met an error") && !line.contains("task is closing");
    assert_eq!(runs.iter().flat_map(|run| run.stderr.lines()).find(is_error), None);
    let rows: Vec<_> = runs.iter().flat_map(|run| run.rows()).collect();
    assert_eq!(sorted(&rows.join("\n")), sorted(&here.ok().rows().join("\n")));
}

#[test]
fn a_resume_is_refused_once_kafka_has_aborted_the_rows_of_its_checkpoint() {
    let (_broker, input, output, sandbox) = (KAFKA.share(), Topic::new(1), Topic::new(1), Sandbox::new());
    let job = format!(
        "SET 'execution.checkpointing.interval' = '10000 h'; {} {} INSERT INTO u SELECT n FROM t",
        input.table("t", "n INT", ""),
        output.table("u", "n INT", ", 'properties.transaction.timeout.ms' = '10000'")
    );
    let (_turn, flink) = (take_turn(), rest(url()));
    let run = |flags: &str| sandbox.write("job.sql", &job).run(&format!("{} {flags}", command()));
    let has_sent = |rows: usize| wait_until("the rows are sent", || count_sent(&output) == rows);
    let path = format!("/jobs/{}", run("--detach").ok().summary["flink_job"].as_str().unwrap());
    input.load(0, "1\n");
    has_sent(1);

    // Flink commits nothing at such a savepoint, so this leaves what a crash just after a checkpoint does.
    let target = json!({"target-directory": format!("file:{}", sandbox.path("state/savepoints").display())});
    let request = flink.post::<Value>(&format!("{path}/savepoints"), &target).unwrap()["request-id"].take();
    let progress = format!("{path}/savepoints/{}", request.as_str().unwrap());
    wait_until("it is saved", || flink.get::<Value>(&progress).unwrap()["operation"]["location"].is_string());
    flink.patch::<Value>(&format!("{path}?mode=cancel"), &json!({})).unwrap();
    wait_until("it is cancelled", || flink.get::<Value>(&path).unwrap()["state"] == "CANCELED");
    // This row shows only once the transaction before it has ended.
    output.load(0, "2\n");
    wait_until("the transaction has timed out", || output.read() == ["2"]);

    let refusal = run("--detach").fails_saying(&[&format!("missing from topic {}", output.name), "aborted"]);
    let waiver = refusal.split_once("make the empty file ").unwrap().1.lines().next().unwrap();
    std::fs::write(waiver, "").unwrap();
    run("--detach").ok();
    input.load(0, "3\n");
    has_sent(3);
    run("--stop").ok();
    assert_eq!(output.read(), ["2", "3"]);
}
