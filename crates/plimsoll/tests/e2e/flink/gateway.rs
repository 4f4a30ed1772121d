//! A gateway in front of the JobManager that misleads the client. There must still be one job.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;

use super::run::take_turn;
use super::{rest, url};
use crate::harness::{Sandbox, wait_until};
use crate::kafka::topic::Topic;
use crate::services::{FLINK, KAFKA, unique};

#[derive(Default)]
struct Faults {
    /// So many requests about one job are answered with 404.
    not_found: u32,
    /// The next submission is kept in `held`, and not answered.
    holds_submission: bool,
    held: Option<Vec<u8>>,
}

fn ask_flink(request: &[u8]) -> io::Result<Vec<u8>> {
    let (mut flink, mut answer) = (TcpStream::connect(("127.0.0.1", FLINK.port() as u16))?, Vec::new());
    flink.write_all(request)?;
    flink.read_to_end(&mut answer).map(|_| answer)
}

fn serve(mut client: TcpStream, faults: &Mutex<Faults>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&client), String::new());
    while reader.read_line(&mut head)? > 2 {}
    if !head.ends_with("\r\n\r\n") {
        // The client was killed, and Flink would wait for the rest.
        return Ok(());
    }
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.replacen("\r\n", "\r\nConnection: close\r\n", 1).into_bytes();
    reader.take(length.unwrap_or(0)).read_to_end(&mut request)?;
    let (mut faults, path) = (faults.lock().unwrap(), head.split(' ').nth(1).unwrap_or_default());
    if path.ends_with("/run") && std::mem::take(&mut faults.holds_submission) {
        faults.held = Some(request);
        return Ok(());
    }
    if path.starts_with("/jobs/") && faults.not_found > 0 {
        faults.not_found -= 1;
        return client.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    }
    drop(faults);
    let answer =
        String::from_utf8_lossy(&ask_flink(&request)?).replacen("\r\n", "\r\nConnection: close\r\n", 1);
    client.write_all(answer.as_bytes())
}

fn gateway(faults: Arc<Mutex<Faults>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = serve(client, &faults)));
    address.to_string()
}

#[test]
fn neither_a_late_submission_nor_a_false_404_makes_a_second_job() {
    let (_broker, input, sandbox, name) = (KAFKA.share(), Topic::new(1), Sandbox::new(), unique("job"));
    let settings =
        format!("SET 'pipeline.name' = '{name}'; SET 'execution.checkpointing.interval' = '10000 h';");
    sandbox.write("job.sql", settings + &input.select_numbers(""));
    let faults = Arc::new(Mutex::new(Faults { holds_submission: true, ..Faults::default() }));
    let (_turn, command) =
        (take_turn(), format!("run job.sql --flink {} --state state", gateway(faults.clone())));
    let take_held = || {
        wait_until("the job is submitted", || faults.lock().unwrap().held.is_some());
        faults.lock().unwrap().held.take().unwrap()
    };

    // The user gives up on a submission that has no answer, and runs the command again. That gets none either.
    let first = sandbox.start(&format!("{command} --detach"));
    let late = take_held();
    drop(first);
    faults.lock().unwrap().holds_submission = true;
    let mut second = sandbox.start(&format!("{command} --detach"));
    second.wait_until_it_says("looking for the job");
    ask_flink(&take_held()).unwrap();
    let id = second.wait().ok().summary["flink_job"].clone();
    assert!(String::from_utf8_lossy(&ask_flink(&late).unwrap()).contains("called off"));

    faults.lock().unwrap().not_found = 1;
    let mut watching = sandbox.start(&command);
    watching.wait_until_it_says("Watching job");
    faults.lock().unwrap().not_found = 4;
    wait_until("the gateway has recovered", || faults.lock().unwrap().not_found == 0);
    watching.signal(Signal::INT);
    assert_eq!(watching.wait().ok().summary["outcome"], "paused");

    let jobs = rest(url()).get::<Value>("/jobs/overview").unwrap()["jobs"].take();
    let own = jobs.as_array().unwrap().iter().filter(|job| job["name"] == name);
    assert_eq!(own.map(|job| &job["jid"]).collect::<Vec<_>>(), [&id]);
}
