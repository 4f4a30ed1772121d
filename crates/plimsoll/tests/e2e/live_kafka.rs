//! The live page, metrics and health of a job that reads a real Kafka broker.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::browser::Browser;
use crate::harness::{Sandbox, wait_until};
use crate::kafka::topic::{Topic, address};
use crate::live_page::assert_promtool_passes;
use crate::services::{KAFKA, setting};

/// Stands between one job and the broker, so that other tests keep theirs.
struct Link {
    address: String,
    /// The job's connections. Absent while the link is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Link {
    fn new() -> Self {
        let listener = TcpListener::bind((setting("host"), 0)).unwrap();
        let near = listener.local_addr().unwrap();
        let link = Self { address: near.to_string(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let open = link.open.clone();
        std::thread::spawn(move || {
            for job in listener.incoming().flatten() {
                let Some(open) = &mut *open.lock().unwrap() else { continue };
                let Ok(broker) = TcpStream::connect(address()) else { continue };
                open.push(job.try_clone().unwrap());
                let (mut requests, mut onward) = (job.try_clone().unwrap(), broker.try_clone().unwrap());
                std::thread::spawn(move || {
                    (std::io::copy(&mut requests, &mut onward), onward.shutdown(Shutdown::Both))
                });
                std::thread::spawn(move || pass_answers(broker, job, near.port()));
            }
        });
        link
    }

    fn cut(&self) {
        self.open.lock().unwrap().take().iter().flatten().for_each(|job| _ = job.shutdown(Shutdown::Both));
    }

    fn mend(&self) {
        *self.open.lock().unwrap() = Some(Vec::new());
    }
}

/// A broker names itself, by its host and then its port. The link's port is put in, or the job would go round.
fn pass_answers(mut broker: TcpStream, mut job: TcpStream, port: u16) -> std::io::Result<()> {
    let named = |port: u32| [setting("host").as_bytes(), &port.to_be_bytes()].concat();
    let (far, near) = (named(KAFKA.port() as u32), named(port.into()));
    loop {
        let mut size = [0; 4];
        broker.read_exact(&mut size)?;
        let mut answer = vec![0; u32::from_be_bytes(size) as usize];
        broker.read_exact(&mut answer)?;
        while let Some(at) = answer.windows(far.len()).position(|bytes| bytes == far) {
            answer[at..at + near.len()].copy_from_slice(&near);
        }
        job.write_all(&[&size[..], &answer].concat())?;
    }
}

const TIMED: &str = "ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts";

#[test]
fn a_lost_broker_is_shown_and_fails_the_health_until_it_is_back() {
    let (_broker, sandbox) = (KAFKA.share(), Sandbox::new());
    let (topic, link) = (Topic::new(1), Link::new());
    topic.load(0, "1000\n2000\n");
    let table = topic.table("t", TIMED, ", 'scan.startup.mode' = 'earliest-offset'");
    sandbox.write("job.sql", table.replace(&address(), &link.address) + "SELECT ms FROM t;");
    let mut running = sandbox.start("run job.sql --ui 0 --stall-limit 2s");
    let served = running.served();
    let browser = Browser::open(&served.url);
    browser.wait_for("#rows-in b", "2");

    link.cut();
    topic.load(0, "3000\n");
    browser.wait_for("#state", "stalled");
    browser.wait_for("#watermarks td:nth-child(2)", "unreadable");
    assert!(browser.text(".alert.warn").contains(&link.address));
    assert!(browser.text(".why").contains("cannot be read"));
    assert_eq!((served.get("healthz").0, served.metric("plimsoll_troubles")), (503, 1.0));
    browser.inspect("lost-broker");

    link.mend();
    browser.wait_for("#rows-in b", "3");
    browser.wait_for("#state", "running");
    assert_eq!(served.get("healthz").0, 200);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn the_lag_of_each_partition_grows_while_the_job_is_held_up() {
    let (_broker, sandbox, topic) = (KAFKA.share(), Sandbox::new(), Topic::new(2));
    // The silence of partition 1 keeps the job from taking more of partition 0.
    topic.load(0, "2000\n").load(1, "1000\n");
    let options = ", 'scan.startup.mode' = 'earliest-offset', 'scan.watermark.idle-timeout' = '1 h'";
    sandbox.write("job.sql", topic.table("t", TIMED, options) + "SELECT ms FROM t LIMIT 1000000;");
    let mut running = sandbox.start("run job.sql --ui 0");
    let served = running.served();
    let browser = Browser::open(&served.url);
    let lags = || {
        let metrics = served.get("metrics").1;
        let series =
            metrics.lines().filter(|line| line.starts_with("plimsoll_partition_lag_rows{table=\"t\""));
        let mut series: Vec<_> = series.collect();
        series.sort();
        series.iter().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect::<Vec<f64>>()
    };
    wait_until("all has been read", || lags() == [0.0, 0.0]);

    const MORE: u64 = 300_000;
    topic.load(0, &"0000000003000\n".repeat(MORE as usize));
    // What has been read ahead no longer waits in Kafka.
    wait_until("the lag shows", || matches!(lags()[..], [first, 0.0] if first > 0.0));
    wait_until("the page shows it", || {
        browser.text("#backlog b").replace(',', "")
            == served.metric("plimsoll_table_lag_rows{table=\"t\"}").to_string()
    });
    browser.inspect("kafka-lag");
    assert_promtool_passes(&sandbox, &served);

    topic.load(1, "4000\n");
    browser.wait_for("#rows-in b", "300,003");
    browser.wait_for("#backlog b", "0");
    assert_eq!(lags(), [0.0, 0.0]);
}

#[test]
fn a_table_with_no_watermark_has_a_lag_too() {
    let (_broker, sandbox, topic) = (KAFKA.share(), Sandbox::new(), Topic::new(3));
    topic.load(2, "1\n");
    sandbox.write("job.sql", topic.select_numbers(", 'scan.startup.mode' = 'earliest-offset'"));
    let mut running = sandbox.start("run job.sql --ui 0");
    let browser = Browser::open(&running.served().url);
    wait_until("each partition is listed", || browser.texts("#watermarks td.number") == ["0"; 3]);
    assert!(browser.text("#watermarks h2").starts_with("Lag of numbers"));
}
