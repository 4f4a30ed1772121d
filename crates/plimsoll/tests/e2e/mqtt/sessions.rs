//! What a session at the broker brings, keeps and drops.

use std::process::Command;

use rustix::process::Signal;

use super::{RESUMABLE, expect, plain, publish, send, stop, subscribed, table};
use crate::harness::Sandbox;
use crate::kept::{copy_of, resume};
use crate::services::{MOSQUITTO, unique};

fn reading(topic: &str, more: &str) -> String {
    table("t", topic, &(plain() + more)) + "SELECT n FROM t;"
}

#[test]
fn a_kept_journal_gives_the_messages_after_its_checkpoint() {
    let (_broker, sandbox) = (MOSQUITTO.share(), copy_of("mqtt"));
    let mut job = resume(&sandbox, &format!("mqtt://127.0.0.1:{}", MOSQUITTO.port()));
    assert_eq!(job.line(), "n,topic");
    (3..8).for_each(|n| assert_eq!(job.line(), format!("{n},kept/b")));
    assert_eq!(stop(job).counts(), [8, 8, 0, 0]);
}

#[test]
fn the_topics_of_an_earlier_job_with_the_client_id_are_not_read() {
    let _broker = MOSQUITTO.share();
    for args in ["run job.sql", RESUMABLE] {
        let root = unique("moved");
        let start = |topic: &str| {
            let job = reading(&format!("{root}/{topic}"), &format!(", 'client-id' = '{root}'"));
            subscribed(Sandbox::new().write("job.sql", job), args)
        };
        stop(start("#"));
        let (old, new) = (format!("{root}/old"), format!("{root}/new"));
        publish(&old, 100..103);
        publish(&new, 0..2);
        let mut job = start("new");
        publish(&old, 103..106);
        publish(&new, 2..4);
        expect(&mut job, 0..4);
        assert_eq!(stop(job).counts(), [4, 4, 0, 0]);
    }
}

#[test]
fn overlapping_filters_give_a_message_once_and_a_repeated_one_twice() {
    let (_broker, sandbox, root) = (MOSQUITTO.share(), Sandbox::new(), unique("overlap"));
    let topic = format!("{root}/a/b");
    send(&topic, &["-r", "-s"], "0");
    send(&format!("{root}/a/c"), &["-r", "-s"], "0");
    sandbox.write("job.sql", reading(&format!("{root}/a/#;{root}/+/b;{topic}"), ""));
    let mut job = subscribed(&sandbox, RESUMABLE);
    send(&topic, &["-l"], "1\n1\n2\n");
    assert_eq!([(); 6].map(|()| job.line()), ["n", "0", "0", "1", "1", "2"]);
    stop(job);

    publish(&topic, 3..5);
    let mut job = sandbox.start(RESUMABLE);
    expect(&mut job, 3..5);
    publish(&topic, 5..7);
    expect(&mut job, 5..7);
    assert_eq!(stop(job).counts(), [9, 9, 0, 0]);
}

#[test]
fn a_session_that_was_made_in_mqtt_3_1_1_is_taken_over() {
    let (_broker, sandbox, root) = (MOSQUITTO.share(), Sandbox::new(), unique("older"));
    let (topic, port) = (format!("{root}/a"), MOSQUITTO.port());
    let args = format!("-h 127.0.0.1 -p {port} -V 311 -q 1 -c -i {root} -t {root}/# -t {topic} -E");
    assert!(Command::new("mosquitto_sub").args(args.split(' ')).status().unwrap().success());
    publish(&topic, 0..3);
    let job = reading(&format!("{root}/#;{topic}"), &format!(", 'client-id' = '{root}'"));
    let mut job = subscribed(sandbox.write("job.sql", job), RESUMABLE);
    publish(&topic, 3..6);
    expect(&mut job, 0..6);
    assert_eq!(stop(job).counts(), [6, 6, 0, 0]);
}

#[test]
fn a_burst_of_twenty_times_the_brokers_queue_reaches_a_job_that_is_held_up() {
    let _broker = MOSQUITTO.share();
    for args in ["run job.sql", RESUMABLE] {
        let (sandbox, topic) = (Sandbox::new(), unique("burst"));
        let mut job = subscribed(sandbox.write("job.sql", reading(&topic, ", 'keep-alive' = '5min'")), args);
        job.signal(Signal::STOP);
        publish(&topic, 0..20_000);
        job.signal(Signal::CONT);
        publish(&topic, 20_000..20_001);
        expect(&mut job, 0..20_001);
        assert!(!stop(job).stderr.contains("warning"));
    }
}

#[test]
fn messages_that_the_broker_has_dropped_or_may_drop_are_reported() {
    let (_broker, sandbox, topic) = (MOSQUITTO.share(), Sandbox::new(), unique("dropped"));
    stop(subscribed(sandbox.write("job.sql", reading(&topic, "")), RESUMABLE));
    publish(&topic, 0..1200);
    let mut job = sandbox.start(RESUMABLE);
    expect(&mut job, 0..1000);
    publish(&topic, 1200..1201);
    job.wait_until_it_says("passed over 200 packet ids");
    send(&topic, &["-q", "0", "-s"], "1201");
    job.wait_until_it_says("is published with QoS 0");
    expect(&mut job, 1200..1202);
}

#[test]
fn two_tables_may_not_share_a_client_id() {
    let options = plain() + ", 'client-id' = 'one'";
    let job =
        table("a", "a", &options) + &table("b", "b", &options) + "SELECT n FROM a UNION ALL SELECT n FROM b;";
    Sandbox::new().job(&job).fails_saying(&["`a`", "`b`", "have one 'client-id'"]);
}
