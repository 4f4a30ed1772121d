//! What the source reads, from where to where, and what it says when it cannot.

use rdkafka::Offset;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;

use super::topic::{BOUNDED, Topic, address, client_config};
use crate::harness::{PATIENCE, Running, Sandbox, wait_until};
use crate::services::{KAFKA, setting, unique};

const OFTEN: &str = "SET 'execution.checkpointing.interval' = '50ms';\n";

fn start(sandbox: &Sandbox, sql: &str, flags: &str) -> Running {
    sandbox.write("job.sql", sql).start(&format!("run job.sql {flags}"))
}

#[track_caller]
fn expect_lines(job: &mut Running, lines: &[&str]) {
    assert_eq!(lines.iter().map(|_| job.line()).collect::<Vec<_>>(), lines);
}

#[track_caller]
fn pause(job: Running) -> String {
    job.signal(Signal::TERM);
    job.wait().ok().stdout
}

#[test]
fn metadata_stays_with_its_row_among_rejects_and_tombstones() {
    let _broker = KAFKA.share();
    let topic = Topic::create(unique("topic"), 2, &[("message.timestamp.type", "LogAppendTime")]);
    topic.load_with(1, &["-K:", "-Z"], "a:10\ngone:\nb:ten\nc:13\n");
    let columns = "n INT, topic STRING METADATA, `partition` INT METADATA, `offset` BIGINT METADATA,
        ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', kind STRING METADATA FROM 'timestamp-type',
        WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts)";
    let sandbox = Sandbox::new();
    let run = sandbox.job(&(topic.table("t", columns, BOUNDED) + "SELECT * FROM t;")).ok();
    let appended = topic.read_as("%T");
    for (row, (n, offset)) in run.rows().iter().zip([(10, 0), (13, 3)]) {
        let time = plimsoll_engine::format_time(appended[offset].parse().unwrap());
        let start = format!("{n},{},1,{offset},{}", topic.name, time.trim_end_matches(['0', 'Z', '.']));
        assert!(row.starts_with(&start) && row.ends_with(",LogAppendTime"), "{row} is not {start}...");
    }
    assert_eq!(run.counts()[1..], [2, 0, 2]);
    let rejects: Vec<_> = run.logged("reject_files").iter().map(ToString::to_string).collect();
    assert!(rejects[0].contains("tombstone") && rejects[0].contains("gone"), "{rejects:?}");
    assert!(rejects[1].contains("ten") && rejects[1].contains("partition 1"), "{rejects:?}");
}

#[test]
fn start_and_bounded_modes_choose_the_range() {
    let _broker = KAFKA.share();
    // Its messages are stamped in 1970.
    let topic = Topic::create(unique("topic"), 1, &[("retention.ms", "-1")]);
    let producer: BaseProducer = client_config().create().unwrap();
    for n in 0..5 {
        producer
            .send(BaseRecord::<(), _>::to(&topic.name).payload(&n.to_string()).timestamp(1000 + n))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let at_time =
        |end, ms| format!(", 'scan.{end}.mode' = 'timestamp', 'scan.{end}.timestamp-millis' = '{ms}'");
    let at_offset = |end, offset| {
        format!(
            ", 'scan.{end}.mode' = 'specific-offsets', 'scan.{end}.specific-offsets' = 'partition:0,offset:{offset}'"
        )
    };
    for (options, expected) in [
        (BOUNDED.to_owned(), "01234"),
        (format!(", 'scan.startup.mode' = 'latest-offset'{BOUNDED}"), ""),
        (at_time("startup", 1001) + &at_offset("bounded", 3), "12"),
        (at_offset("startup", 2) + &at_time("bounded", 1004), "23"),
        (at_time("startup", 1003) + &at_time("bounded", 9999), "34"),
        (at_time("startup", 9999) + BOUNDED, ""),
    ] {
        assert_eq!(
            Sandbox::new().job(&topic.select_numbers(&options)).ok().rows().concat(),
            expected,
            "{options}"
        );
    }
    Sandbox::new().job(&topic.select_numbers(&at_offset("bounded", 9))).fails_saying(&["ends at offset 5"]);
}

#[test]
fn aborted_rows_and_markers_neither_show_nor_hold_up_the_end() {
    let _broker = KAFKA.share();
    let (topic, group) = (Topic::new(1), unique("group"));
    let producer: BaseProducer = client_config().set("transactional.id", unique("id")).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (n, commits) in [("1", true), ("2", false), ("3", true), ("4", false)] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&topic.name).payload(n)).unwrap();
        producer.flush(PATIENCE).unwrap();
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }
            .unwrap();
    }
    assert_eq!(Sandbox::new().job(&topic.select_numbers(BOUNDED)).ok().rows(), ["1", "3"]);

    let options = format!(", 'properties.group.id' = '{group}', 'scan.startup.mode' = 'earliest-offset'");
    let sandbox = Sandbox::new();
    let _job = start(&sandbox, &(OFTEN.to_owned() + &topic.select_numbers(&options)), "");
    wait_until("the group has no lag", || topic.offset_of_group(&group) == Offset::Offset(8));
}

#[test]
fn a_group_is_told_the_offsets_and_the_next_job_starts_there() {
    let _broker = KAFKA.share();
    let (topic, group) = (Topic::new(1), unique("group"));
    let options = format!(", 'properties.group.id' = '{group}'{BOUNDED}");
    topic.load(0, "1\n2\n");
    Sandbox::new().job(&topic.select_numbers(&options)).fails_saying(&["no offset", "auto.offset.reset"]);
    let job = topic.select_numbers(&(options + ", 'properties.auto.offset.reset' = 'earliest'"));
    assert_eq!(Sandbox::new().job(&job).ok().rows(), ["1", "2"]);
    assert_eq!(topic.offset_of_group(&group), Offset::Offset(2));
    topic.load(0, "3\n");
    assert_eq!(Sandbox::new().job(&job).ok().rows(), ["3"]);
}

#[test]
fn new_partitions_and_topics_are_read_from_their_start() {
    let _broker = KAFKA.share();
    let (sandbox, family) = (Sandbox::new(), unique("family"));
    let topic = Topic::create(format!("{family}-a"), 1, &[]);
    let sql = topic.load(0, "1\n").select_numbers(", 'scan.topic-partition-discovery.interval' = '100ms'");
    let sql = sql.replace(&format!("'topic' = '{family}-a'"), &format!("'topic-pattern' = '{family}-.'"));
    let mut job = start(&sandbox, &sql, "");
    expect_lines(&mut job, &["n", "1"]);
    topic.grown_to(2).load(1, "2\n");
    expect_lines(&mut job, &["2"]);
    Topic::create(format!("{family}-unlike"), 1, &[]).load(0, "0\n");
    Topic::create(format!("{family}-b"), 1, &[]).load(0, "3\n");
    expect_lines(&mut job, &["3"]);
    assert_eq!(pause(job), "");
}

#[test]
fn the_latest_offset_is_that_of_the_first_start() {
    let _broker = KAFKA.share();
    let (sandbox, topic, group) = (Sandbox::new(), Topic::new(1), unique("group"));
    let options = format!(", 'properties.group.id' = '{group}', 'scan.startup.mode' = 'latest-offset'");
    let sql = topic.load(0, "1\n").select_numbers(&options);
    let job = start(&sandbox, &sql, "--state state");
    wait_until("there is a checkpoint", || topic.offset_of_group(&group) == Offset::Offset(1));
    drop(job);
    topic.load(0, "2\n");
    let mut job = start(&sandbox, &sql, "--state state");
    assert_eq!(std::iter::repeat_with(|| job.line()).find(|line| line != "n").unwrap(), "2");
}

#[test]
fn deleted_offsets_stop_the_job_unless_it_is_told_to_go_on() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(1));
    let mut job = start(&sandbox, &topic.load(0, "0\n1\n").select_numbers(""), "--state state");
    expect_lines(&mut job, &["n", "0", "1"]);
    pause(job);
    topic.load(0, "2\n3\n4\n5\n").delete_before(5);
    let loss = format!("offsets 2 to 4 of {} partition 0", topic.name);
    sandbox.run("run job.sql --state state").fails_saying(&[&loss, "scan.on-data-loss"]);

    let mut job =
        start(&sandbox, &topic.select_numbers(", 'scan.on-data-loss' = 'continue'"), "--state state");
    job.wait_until_it_says(&loss);
    assert_eq!(std::iter::repeat_with(|| job.line()).find(|line| line != "n").unwrap(), "5");
}

fn count_in_windows(topic: &Topic, idle_timeout: &str) -> String {
    let columns = "s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '0' SECOND";
    topic.table("t", columns, &format!(", 'scan.watermark.idle-timeout' = '{idle_timeout}'"))
        + "SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
           GROUP BY window_start, window_end;"
}

#[test]
fn an_empty_partition_goes_idle_and_is_named() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    let mut job = start(&sandbox, &count_in_windows(topic.load(0, "1\n11\n"), "200ms"), "");
    expect_lines(&mut job, &["n", "1"]);
    job.wait_until_it_says(&format!("{} partition 1", topic.name));
}

#[test]
fn a_lost_broker_is_not_silence() {
    let broker = KAFKA.take();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    topic.load(0, "1\n11\n100\n").load(1, "2\n12\n");
    let mut job = start(&sandbox, &count_in_windows(&topic, "10s"), "");
    expect_lines(&mut job, &["n", "2"]);
    broker.stop();
    job.wait_until_it_says("retrying");
    // The outage must outlast the idle time. Were it silence, time would reach 100, and 13 would be late.
    std::thread::sleep(std::time::Duration::from_secs(10));
    broker.start();
    topic.load(1, "13\n25\n");
    expect_lines(&mut job, &["3"]);
    job.wait_until_it_says("recovered");
}

#[test]
fn an_exact_run_sorts_all_partitions() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    topic.load(0, "5\n1\n").load(1, "9\n3\n0\n");
    let columns = "s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts)";
    sandbox.write("job.sql", topic.table("t", columns, BOUNDED) + "SELECT s FROM t ORDER BY ts;");
    assert_eq!(sandbox.run("run job.sql --exact").ok().rows().concat(), "01359");
}

#[test]
fn a_resumed_exact_run_keeps_its_first_bound() {
    let _broker = KAFKA.share();
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    let lines = |seconds: std::ops::Range<u32>| seconds.map(|s| format!("{s}\n")).collect::<String>();
    topic.load(0, &(lines(10_000..13_000) + "bad\n")).load(1, &lines(0..3000));
    let columns = "s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts)";
    sandbox.write("job.sql", topic.table("t", columns, BOUNDED) + "SELECT s FROM t ORDER BY ts;");
    sandbox.run("run job.sql --exact --state state --strict").fails_saying(&["bad"]);
    topic.load(0, &lines(20_000..23_000));
    assert_eq!(sandbox.run("run job.sql --exact --state state").ok().counts()[1..], [6000, 0, 1]);
}

#[test]
fn a_wrong_address_or_topic_is_named() {
    let _broker = KAFKA.share();
    // It takes connections and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (wrong, real, missing) =
        (mute.local_addr().unwrap().to_string(), Topic::new(1), Topic { name: unique("no") });
    let copy = |to: &Topic| {
        real.table("a", "n INT", "") + &to.table("b", "n INT", "") + "INSERT INTO b SELECT n FROM a;"
    };
    let cases = [
        (real.select_numbers("").replace(&address(), &wrong), wrong.clone()),
        (missing.select_numbers(""), format!("there is no topic {}", missing.name)),
        (copy(&missing), format!("there is no topic {}", missing.name)),
        (copy(&missing), format!("there is no topic {}", missing.name)),
    ];
    let sandboxes = [(); 4].map(|()| Sandbox::new());
    let starts = cases.iter().zip(&sandboxes).zip(["", "", "", "--state state"]);
    let jobs: Vec<_> = starts.map(|(((sql, _), sandbox), flags)| start(sandbox, sql, flags)).collect();
    for (job, (_, words)) in jobs.into_iter().zip(&cases) {
        job.wait().fails_saying(&[words]);
    }
    assert!(!missing.exists());
}

#[test]
fn sasl_over_tls_works_and_the_password_shows_nowhere() {
    let _broker = KAFKA.share();
    let (from, to) = (Topic::new(1), Topic::new(1));
    from.load(0, "7\n");
    let job = |password: &str, mechanism: &str| {
        let login = format!(
            ", 'properties.sasl.jaas.config' = 'org.apache.kafka.common.security.plain.PlainLoginModule
                 required username=\"{}\" password=\"{password}\";', 'properties.sasl.mechanism' = '{mechanism}',
               'properties.security.protocol' = 'SASL_SSL',
               'properties.ssl.truststore.type' = 'PEM', 'properties.ssl.truststore.location' = '{}'",
            setting("user"),
            setting("ca_certificate")
        );
        let tables = from.table("a", "n INT", &(login.clone() + BOUNDED)) + &to.table("b", "n INT", &login);
        let secure = format!("{}:{}", setting("host"), KAFKA.secure_port());
        let sandbox = Sandbox::new();
        sandbox.write("job.sql", tables.replace(&address(), &secure) + "INSERT INTO b SELECT n FROM a;");
        let run = sandbox.run("run job.sql --state state");
        assert!(!format!("{}{}", run.stderr, run.summary).contains(password), "{}", run.stderr);
        let search =
            std::process::Command::new("grep").args(["-rF", password]).arg(sandbox.path("state")).output();
        assert_ne!(search.unwrap().status.code(), Some(0), "the state holds the password");
        run
    };
    job(setting("password"), "PLAIN").ok();
    assert_eq!(to.read(), ["7"]);
    job("not-the-password", "PLAIN").fails_saying(&["Authentication failed"]);
    job(setting("password"), "PLAIN', 'properties.no.such' = 'x").fails_saying(&["no.such"]);
}
