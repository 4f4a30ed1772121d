//! What the sink writes, and where.

use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;

use super::topic::{BOUNDED, Topic, address};
use crate::harness::{PATIENCE, Running, Sandbox, wait_until};
use crate::services::{KAFKA, unique};

fn copy(from: &Topic, to: &Topic, options: &str) -> String {
    let columns = "k STRING, n INT";
    from.table("a", columns, BOUNDED) + &to.table("b", columns, options) + "INSERT INTO b SELECT * FROM a;"
}

#[test]
fn rows_go_to_the_partitions_that_the_options_say() {
    let _broker = KAFKA.share();
    let (from, by_java_hash) = (Topic::new(1), Topic::new(3));
    from.load(0, "a,1\nb,2\nc,3\nd,4\n");
    by_java_hash.load_with(-1, &["-K:", "-X", "partitioner=murmur2"], "a:1\nb:2\nc:3\nd:4\n");
    let sorted = |topic: &Topic| {
        let mut messages = topic.read_as("%p %k %s");
        messages.sort();
        messages.join("|")
    };
    let keyed = ", 'key.format' = 'csv', 'key.fields' = 'k', 'value.fields-include' = 'EXCEPT_KEY'";
    for (options, expected) in [
        ("", "0  a,1|0  b,2|0  c,3|0  d,4".to_owned()),
        (", 'sink.partitioner' = 'round-robin'", "0  a,1|0  d,4|1  b,2|2  c,3".to_owned()),
        (keyed, sorted(&by_java_hash)),
    ] {
        for command in ["run job.sql", "run job.sql --state state"] {
            let to = Topic::new(3);
            Sandbox::new().write("job.sql", copy(&from, &to, options)).run(command).ok();
            assert_eq!(sorted(&to), expected, "{command}{options}");
        }
    }
}

#[test]
fn json_goes_there_and_back_under_the_value_options() {
    let _broker = KAFKA.share();
    let (from, to) = (Topic::new(1), Topic::new(1));
    let as_json = |table: String| table.replace("'format' = 'csv'", "'value.format' = 'json'");
    let write = from.load(0, "\"a,b\",1\n").table("a", "k STRING, n INT", BOUNDED)
        + &as_json(to.table("b", "k STRING, n INT", ", 'key.format' = 'json', 'key.fields' = 'n'"));
    Sandbox::new().job(&(write + "INSERT INTO b SELECT * FROM a;")).ok();
    assert_eq!(to.read_as("%k %s"), [r#"{"n":1} {"k":"a,b","n":1}"#]);
    let read = as_json(to.table("b", "n INT, k STRING", BOUNDED)) + "SELECT * FROM b;";
    assert_eq!(Sandbox::new().job(&read).ok().rows(), ["1,\"a,b\""]);
}

#[test]
fn exactly_once_needs_state() {
    let _broker = KAFKA.share();
    let sql = copy(&Topic::new(1), &Topic::new(1), ", 'sink.delivery-guarantee' = 'exactly-once'");
    Sandbox::new().job(&sql).fails_saying(&["--state"]);
}

#[test]
fn rows_that_could_not_be_sent_are_sent_once_by_the_next_start() {
    let _broker = KAFKA.share();
    let (sandbox, from, to) = (Sandbox::new(), Topic::new(1), Topic::new(1));
    // The row that is too large comes after more than one transaction's worth.
    let row = |n: usize| format!("{},{n}", "k".repeat(if n == 10_000 { 50_000 } else { 1000 }));
    let rows: Vec<_> = (0..11_000).map(row).collect();
    from.load(0, &(rows.join("\n") + "\n"));
    let job =
        |options| "SET 'execution.checkpointing.interval' = '1h';".to_owned() + &copy(&from, &to, options);
    sandbox.write("job.sql", job(", 'properties.max.request.size' = '40000'"));
    sandbox.run("run job.sql --state state").fails_saying(&["too large", "kept"]);
    assert!((1..10_000).contains(&to.read().len()));

    let copied =
        Command::new("cp").arg("-r").args(["state", "before"].map(|name| sandbox.path(name))).status();
    assert!(copied.unwrap().success());
    sandbox.write("job.sql", job(""));
    assert!(sandbox.run("run job.sql --state state").ok().stderr.contains("sending again"));
    // As after a crash just past the commit: only the marker in Kafka says that the rows are out.
    assert!(!sandbox.run("run job.sql --state before").ok().stderr.contains("sending again"));
    assert!(to.read() == rows);
}

const FROM_FILE: &str =
    "CREATE TABLE a (k STRING, n INT) WITH ('connector' = 'filesystem', 'path' = 'a.csv', 'format' = 'csv');";

#[test]
fn short_rows_reach_a_topic_that_takes_only_small_batches() {
    let _broker = KAFKA.share();
    let rows: Vec<_> = (100_000..140_000).map(|n| format!("key-{:02},{n}", n % 7)).collect();
    let keyed = ", 'key.format' = 'csv', 'key.fields' = 'k'";
    for (limit, options) in [("100000", ""), ("20000", keyed)] {
        for command in ["run job.sql", "run job.sql --state state"] {
            let (sandbox, to) =
                (Sandbox::new(), Topic::create(unique("topic"), 3, &[("max.message.bytes", limit)]));
            let job = format!(
                "{FROM_FILE} {} INSERT INTO b SELECT * FROM a;",
                to.table("b", "k STRING, n INT", options)
            );
            let run = sandbox.write("a.csv", rows.join("\n")).write("job.sql", job).run(command).ok();
            assert!(!run.stderr.contains("too large"), "{}", run.stderr);
            let (mut found, mut expected) = (to.read(), rows.clone());
            // Each key's rows keep their order.
            [&mut found, &mut expected]
                .into_iter()
                .for_each(|rows| rows.sort_by_key(|row| row.as_bytes()[5]));
            assert!(found == expected, "{command}{options}: {} rows", found.len());
        }
    }
}

#[test]
fn a_row_is_too_large_only_if_the_topic_refuses_it_alone() {
    let _broker = KAFKA.share();
    let rows = format!("{}{},2\nc,3\n", "a,1\n".repeat(1000), "b".repeat(2_000_000));
    for command in ["run job.sql", "run job.sql --state state"] {
        let run = |limit| {
            let (sandbox, to) =
                (Sandbox::new(), Topic::create(unique("topic"), 1, &[("max.message.bytes", limit)]));
            let job = format!(
                "{FROM_FILE} {} INSERT INTO b SELECT * FROM a;",
                to.table("b", "k STRING, n INT", "")
            );
            (sandbox.write("a.csv", &rows).write("job.sql", job).run(command), to)
        };
        run("1500000").0.fails_saying(&["a row of 2000002 bytes is too large", "max.message.bytes"]);
        let (finished, to) = run("3000000");
        finished.ok();
        assert!(to.read().join("\n") == rows.trim_end());
    }
}

/// Of the threads that talk to brokers, in hundredths of a second.
fn client_cpu_time(job: &Running) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", job.child.id())).unwrap().flatten();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
    let time = |stat: String| {
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    stats.filter(|stat| stat.contains("(rdk:broker")).map(time).sum()
}

/// librdkafka's own mock stands in for a broker that is far away.
#[test]
fn the_client_rests_while_it_waits_for_the_brokers_answer() {
    const ROWS: i64 = 40_000;
    for flags in ["", "--state state"] {
        let (sandbox, broker) = (Sandbox::new(), MockCluster::new(1).unwrap());
        broker.create_topic("far", 1, 1).unwrap();
        let to = Topic { name: "far".into() }
            .table("b", "k STRING, n INT", "")
            .replace(&address(), &broker.bootstrap_servers());
        let from = FROM_FILE.replace("a.csv", "-");
        let sql = format!(
            "SET 'execution.checkpointing.interval' = '500ms'; {from} {to} INSERT INTO b SELECT * FROM a;"
        );
        let mut job = sandbox.write("job.sql", sql).start(&format!("run job.sql {flags}"));
        let reader: BaseConsumer = rdkafka::ClientConfig::new()
            .set("bootstrap.servers", broker.bootstrap_servers())
            .create()
            .unwrap();
        let arrived = || reader.fetch_watermarks("far", 0, PATIENCE).unwrap().1;
        job.send("first,0\n");
        wait_until("the first row is out", || arrived() > 0);
        broker.broker_round_trip_time(1, Duration::from_secs(1)).unwrap();
        let before = client_cpu_time(&job);
        job.send(format!("{},1\n", "k".repeat(60)).repeat(ROWS as usize));
        wait_until("all rows are out", || arrived() > ROWS);
        let used = client_cpu_time(&job) - before;
        assert!(used < 40, "{flags}: {used}");
    }
}

#[test]
fn a_long_output_is_sent_before_the_checkpoint_interval_is_up() {
    let _broker = KAFKA.share();
    let (sandbox, from, to) = (Sandbox::new(), Topic::new(1), Topic::new(1));
    from.load(0, &(0..20_000).map(|n| format!("{},{n}\n", "k".repeat(1000))).collect::<String>());
    let live = copy(&from, &to, "").replace(BOUNDED, "");
    sandbox.write("job.sql", format!("SET 'execution.checkpointing.interval' = '1h'; {live}"));
    let _job = sandbox.start("run job.sql --state state --threads 1");
    wait_until("rows are out", || to.read_as("%o").len() > 16_000);
}

#[test]
fn at_least_once_waits_out_a_lost_broker() {
    let broker = KAFKA.take();
    let (sandbox, to) = (Sandbox::new(), Topic::new(1));
    let input = "CREATE TABLE a (n INT) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');";
    sandbox
        .write("job.sql", format!("{input} {} INSERT INTO b SELECT n FROM a;", to.table("b", "n INT", "")));
    let mut job = sandbox.start("run job.sql");
    job.send("1\n");
    wait_until("the first row is out", || to.read() == ["1"]);
    broker.stop();
    job.send("2\n3\n");
    job.child.stdin = None;
    job.wait_until_it_says("retrying");
    broker.start();
    job.wait().ok();
    assert_eq!(to.read(), ["1", "2", "3"]);
}
