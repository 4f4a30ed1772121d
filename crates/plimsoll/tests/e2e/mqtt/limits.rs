//! Brokers that limit or refuse messages: Mosquitto with settings of a test's own, and scripted ones.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{FROM_FILE, table};
use crate::harness::{Running, Sandbox, repository, wait_until};

const ACCEPTED_V5: &[u8] = &[0x20, 3, 0, 0, 0];
const ACCEPTED_V3: &[u8] = &[0x20, 2, 0, 0];

/// Such limits hold for a whole broker, so the shared one cannot have them.
fn mosquitto_with(sandbox: &Sandbox, settings: &str) -> (Running, u16) {
    let unpacked = repository().join("target/services/mosquitto-package/usr/sbin/mosquitto");
    let program = Some(unpacked).filter(|path| path.exists()).unwrap_or(PathBuf::from("/usr/sbin/mosquitto"));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    sandbox.write(
        "broker.conf",
        format!("user root\nlistener {port} 127.0.0.1\nallow_anonymous true\n{settings}\n"),
    );
    let mut command = Command::new(program);
    command.arg("-c").arg(sandbox.path("broker.conf")).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut broker = sandbox.spawn(&mut command);
    broker.wait_until_it_says(" running");
    (broker, port)
}

fn copying_strings(port: u16) -> String {
    (table("t", "out", &format!("'url' = 'mqtt://127.0.0.1:{port}'")) + FROM_FILE).replace("BIGINT", "STRING")
}

#[test]
fn a_row_that_is_too_large_for_the_broker_is_rejected() {
    let large = "x".repeat(2000);
    for setting in ["message_size_limit 1000", "max_packet_size 1000"] {
        for flags in ["", "--state state"] {
            let sandbox = Sandbox::new();
            let (_broker, port) = mosquitto_with(&sandbox, setting);
            let take = |args: &str| {
                let args = format!("-h 127.0.0.1 -p {port} -q 1 -t out -c -i taker {args}");
                Command::new("mosquitto_sub").args(args.split(' ')).output().unwrap().stdout
            };
            take("-E");
            sandbox.write("in.csv", format!("a\n{large}\nb\n")).write("job.sql", copying_strings(port));
            let finished = sandbox.run(&format!("run job.sql {flags}")).ok();
            assert_eq!(finished.counts(), [3, 2, 0, 1], "{setting}");
            let reject = &finished.logged("reject_files")[0];
            assert_eq!(reject["text"], large);
            assert!(reject["reason"].as_str().unwrap().contains("2000 bytes: too large"), "{reject}");
            assert_eq!(take("-W 60 -C 2"), b"a\nb\n");
        }
    }
}

#[test]
fn a_topic_that_may_not_be_written_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("rules", "topic read out\n").write("in.csv", "a\n");
    let (_broker, port) = mosquitto_with(&sandbox, &format!("acl_file {}", sandbox.path("rules").display()));
    sandbox.job(&copying_strings(port)).fails_saying(&["`out`", "not authorised"]);
}

/// The next packet's first byte and its body, which must be short.
fn packet(socket: &mut TcpStream) -> (u8, Vec<u8>) {
    let mut head = [0; 2];
    socket.read_exact(&mut head).unwrap();
    let mut body = vec![0; head[1].into()];
    socket.read_exact(&mut body).unwrap();
    (head[0], body)
}

fn accept(listener: &TcpListener, version: u8, answer: &[u8]) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut socket = None;
    wait_until("the job connects", || {
        socket = listener.accept().ok();
        socket.is_some()
    });
    let mut socket = socket.unwrap().0;
    assert_eq!(packet(&mut socket).1[6], version);
    socket.write_all(answer).unwrap();
    socket
}

fn accept_in_v3(listener: &TcpListener) -> TcpStream {
    accept(listener, 5, &[0x20, 2, 0, 1]);
    accept(listener, 4, ACCEPTED_V3)
}

fn scripted(job: impl Fn(u16) -> String) -> (Running, TcpListener) {
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    sandbox.write("in.csv", "a\nlonger\nb\n").write("job.sql", job(listener.local_addr().unwrap().port()));
    (sandbox.start("run job.sql"), listener)
}

fn reading(port: u16) -> String {
    table("t", "a;b/#", &format!("'url' = 'mqtt://127.0.0.1:{port}'")) + "SELECT n FROM t;"
}

/// Mosquitto's access lists grant every subscription.
#[test]
fn a_refused_subscription_is_named() {
    let (job, listener) = scripted(reading);
    let mut socket = accept(&listener, 5, ACCEPTED_V5);
    for (id, code) in [(1, 1), (2, 0x87)] {
        packet(&mut socket);
        socket.write_all(&[0x90, 4, 0, id, 0, code]).unwrap();
    }
    job.finish().fails_saying(&["refused the subscription to `b/#`"]);
}

#[test]
fn a_broker_without_mqtt_5_is_read_in_3_1_1() {
    let (mut job, listener) = scripted(reading);
    let mut socket = accept_in_v3(&listener);
    assert_eq!(packet(&mut socket), (0x82, b"\0\x01\0\x01a\x01\0\x03b/#\x01".into()));
    socket.write_all(b"\x90\x04\0\x01\x01\x01\x32\x07\0\x01a\0\x0942").unwrap();
    assert_eq!(packet(&mut socket), (0x40, vec![0, 9]));
    assert_eq!([job.line(), job.line()], ["n", "42"]);
}

#[test]
fn a_broker_that_hangs_up_on_the_same_rows_fails_the_job() {
    let (job, listener) = scripted(copying_strings);
    for _ in 0..5 {
        let mut socket = accept_in_v3(&listener);
        assert_eq!([(); 3].map(|()| packet(&mut socket))[1], (0x32, b"\0\x03out\0\x02longer".into()));
    }
    job.finish().fails_saying(&["hung up 5 times", "6 bytes"]);
}

#[test]
fn a_limit_that_is_stated_only_at_hanging_up_rejects_the_largest_row() {
    let (job, listener) = scripted(copying_strings);
    let mut socket = accept(&listener, 5, ACCEPTED_V5);
    (0..3).for_each(|_| drop(packet(&mut socket)));
    socket.write_all(&[0xE0, 1, 0x95]).unwrap();
    let mut socket = accept(&listener, 5, ACCEPTED_V5);
    for (id, row) in [(1, b"a"), (3, b"b")] {
        assert!(packet(&mut socket).1.ends_with(row));
        socket.write_all(&[0x40, 2, 0, id]).unwrap();
    }
    let finished = job.finish().ok();
    assert_eq!(
        (finished.counts(), &finished.logged("reject_files")[0]["text"]),
        ([3, 2, 0, 1], &"longer".into())
    );
}
