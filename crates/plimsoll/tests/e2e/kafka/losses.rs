//! Topics that are deleted, made again or trimmed before the job has read them.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;

use super::topic::{BOUNDED, Topic, client_config};
use crate::harness::{PATIENCE, Running, Sandbox};
use crate::services::{KAFKA, unique};

const RUN: &str = "run job.sql --state state";
const CONTINUE: &str = ", 'scan.on-data-loss' = 'continue'";
const EAGER: &str = ", 'scan.topic-partition-discovery.interval' = '100ms'";

#[track_caller]
fn expect_rows(job: &mut Running, rows: &[&str]) {
    let found: Vec<_> =
        std::iter::repeat_with(|| job.line()).filter(|line| line != "n").take(rows.len()).collect();
    assert_eq!(found, rows);
}

#[track_caller]
fn stop_with_no_more_rows(job: Running) {
    job.signal(Signal::TERM);
    assert_eq!(job.wait().ok().stdout.trim_start_matches("n\n"), "");
}

#[track_caller]
fn read_and_stop(sandbox: &Sandbox, rows: &[&str]) {
    let mut job = sandbox.start(RUN);
    expect_rows(&mut job, rows);
    stop_with_no_more_rows(job);
}

/// Topics whose names match one pattern.
struct Family(String);

impl Family {
    fn topic(&self, member: &str) -> Topic {
        Topic::create(format!("{}-{member}", self.0), 1, &[])
    }

    fn table(&self, columns: &str, more: &str) -> String {
        let table = Topic { name: format!("{}-.", self.0) }.table("t", columns, &format!("{EAGER}{more}"));
        table.replace("'topic' =", "'topic-pattern' =")
    }

    fn select_numbers(&self, more: &str) -> String {
        self.table("n INT", more) + "SELECT n FROM t;"
    }
}

#[test]
fn a_topic_that_is_made_again_while_the_job_is_stopped_is_a_loss() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    read_and_stop(sandbox.write("job.sql", topic.load(0, "1\n2\n").select_numbers("")), &["1", "2"]);
    topic.delete();
    let topic = Topic::create(topic.name, 1, &[]);
    topic.load(0, "11\n12\n13\n");
    let mut job = sandbox.start(RUN);
    job.wait_until_it_says("made anew");
    let failed = job.wait();
    assert!(failed.rows().is_empty(), "{}", failed.stdout);
    failed.fails_saying(&[&topic.name, "scan.on-data-loss"]);

    read_and_stop(sandbox.write("job.sql", topic.select_numbers(CONTINUE)), &["11", "12", "13"]);
}

#[test]
fn a_topic_that_is_made_again_under_a_running_job_is_a_loss() {
    let _broker = KAFKA.share();
    for (options, new_rows) in [("", "11\n12\n13\n"), (CONTINUE, "11\n12\n13\n"), (CONTINUE, "11\n")] {
        let (sandbox, topic) = (Sandbox::new(), Topic::new(1));
        let mut job = sandbox.write("job.sql", topic.load(0, "1\n2\n").select_numbers(options)).start(RUN);
        expect_rows(&mut job, &["1", "2"]);
        job.signal(Signal::STOP);
        topic.delete();
        let topic = Topic::create(topic.name, 1, &[]);
        topic.load(0, new_rows);
        // Longer than the job trusts what it knows of a topic.
        std::thread::sleep(std::time::Duration::from_secs(2));
        job.signal(Signal::CONT);
        job.wait_until_it_says("made anew");
        if options.is_empty() {
            let failed = job.wait();
            assert_eq!(failed.stdout, "");
            failed.fails_saying(&[&topic.name]);
        } else {
            topic.load(0, "20\n");
            expect_rows(&mut job, &new_rows.lines().chain(["20"]).collect::<Vec<_>>());
            stop_with_no_more_rows(job);
        }
    }
}

#[test]
fn a_named_topic_is_waited_for_and_its_successor_is_read_only_if_the_table_says_so() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(1));
    let mut job = sandbox.write("job.sql", topic.load(0, "1\n").select_numbers(CONTINUE)).start(RUN);
    expect_rows(&mut job, &["1"]);
    topic.delete();
    job.wait_until_it_says(&format!("there is no topic {}", topic.name));
    job.wait_until_it_says("partition 0 was deleted");
    Topic::create(topic.name, 1, &[]).load(0, "11\n12\n");
    expect_rows(&mut job, &["11", "12"]);
    job.wait_until_it_says("made anew");
    stop_with_no_more_rows(job);
}

#[test]
fn a_bounded_read_does_not_go_on_in_a_topic_that_was_made_again() {
    let _broker = KAFKA.share();
    for flags in ["", "--exact"] {
        let (sandbox, topic) = (Sandbox::new(), Topic::new(1));
        let columns = "s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts)";
        let rows = "1\n".repeat(3000);
        let table = topic.load(0, &format!("{rows}bad\n")).table("t", columns, BOUNDED);
        sandbox.write("job.sql", table + "SELECT s FROM t ORDER BY ts;");
        sandbox.run(&format!("{RUN} {flags} --strict")).fails_saying(&["bad"]);
        topic.delete();
        Topic::create(topic.name, 1, &[]).load(0, &rows.repeat(2));
        sandbox.run(&format!("{RUN} {flags}")).fails_saying(&["made anew"]);
    }
}

#[test]
fn a_new_partition_that_is_already_trimmed_is_a_loss() {
    let _broker = KAFKA.share();
    let (sandbox, family) = (Sandbox::new(), Family(unique("family")));
    family.topic("a").load(0, "1\n");
    read_and_stop(sandbox.write("job.sql", family.select_numbers("")), &["1"]);
    let trimmed = family.topic("b");
    trimmed.load(0, "10\n11\n12\n").delete_before(2);
    sandbox.run(RUN).fails_saying(&[&format!("offsets 0 to 1 of {} partition 0", trimmed.name)]);

    let mut job = sandbox.write("job.sql", family.select_numbers(CONTINUE)).start(RUN);
    expect_rows(&mut job, &["12"]);
    job.signal(Signal::STOP);
    let trimmed = family.topic("c");
    trimmed.load(0, "20\n21\n").delete_before(1);
    job.signal(Signal::CONT);
    job.wait_until_it_says(&format!("offsets 0 to 0 of {} partition 0", trimmed.name));
    expect_rows(&mut job, &["21"]);
}

#[test]
fn a_matching_topic_that_is_deleted_while_the_job_is_stopped_is_a_loss() {
    let _broker = KAFKA.share();
    let (sandbox, family) = (Sandbox::new(), Family(unique("family")));
    let (kept, deleted) = (family.topic("a"), family.topic("b"));
    deleted.load(0, "1\n");
    read_and_stop(sandbox.write("job.sql", family.select_numbers("")), &["1"]);
    deleted.load(0, "2\n").delete();
    let loss = format!("{} partition 0 was deleted while the job was not watching", deleted.name);
    sandbox.run(RUN).fails_saying(&[&loss, "from offset 1 on", "scan.on-data-loss"]);

    let mut job = sandbox.write("job.sql", family.select_numbers(CONTINUE)).start(RUN);
    job.wait_until_it_says(&loss);
    kept.load(0, "3\n");
    expect_rows(&mut job, &["3"]);
}

#[test]
fn a_matching_topic_that_is_deleted_with_a_backlog_is_a_loss() {
    let _broker = KAFKA.share();
    let (sandbox, family) = (Sandbox::new(), Family(unique("family")));
    let (slow, deleted) = (family.topic("a"), family.topic("b"));
    slow.load(0, "1,\n");
    deleted.load(0, &format!("5,{}\n", "x".repeat(1000)).repeat(20_000));
    // The second topic is ahead in time, so it waits for the first.
    let columns =
        "n BIGINT, pad STRING, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts - INTERVAL '0' SECOND";
    let table = family.table(columns, ", 'scan.watermark.idle-timeout' = '1h'");
    let mut job = sandbox.write("job.sql", table + "SELECT n FROM t LIMIT 1000000;").start(RUN);
    expect_rows(&mut job, &["1", "5"]);
    deleted.delete();
    slow.load(0, "9,\n");
    job.wait().fails_saying(&[&format!("{} partition 0 was deleted", deleted.name), "scan.on-data-loss"]);
}

#[test]
fn topics_are_still_found_after_one_that_was_read_is_deleted() {
    let _broker = KAFKA.share();
    let (sandbox, family) = (Sandbox::new(), Family(unique("family")));
    let first = family.topic("a");
    // Its last offset is a transaction's marker, which is no unread row.
    let producer: BaseProducer = client_config().set("transactional.id", unique("id")).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&first.name).payload("1")).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    drop(producer);
    let mut job = sandbox.write("job.sql", family.select_numbers("")).start(RUN);
    expect_rows(&mut job, &["1"]);
    let second = family.topic("b");
    second.load(0, "2\n");
    expect_rows(&mut job, &["2"]);
    first.delete();
    second.delete();
    family.topic("c").load(0, "3\n");
    expect_rows(&mut job, &["3"]);
    for topic in [first, second] {
        job.wait_until_it_says(&format!(
            "{} partition 0 was deleted, and had been read to its end",
            topic.name
        ));
    }
    family.topic("d").load(0, "4\n");
    expect_rows(&mut job, &["4"]);
    stop_with_no_more_rows(job);

    family.topic("e").load(0, "5\n");
    let mut job = sandbox.start(RUN);
    expect_rows(&mut job, &["5"]);
    // Longer than a topic takes to count as deleted.
    std::thread::sleep(std::time::Duration::from_secs(3));
    stop_with_no_more_rows(job);
}
