//! A scratch folder to run the binary in.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Tests wait for conditions, never for a length of time. This only ends one that would hang.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Sandbox(Arc<TempDir>);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null if none was written.
    pub summary: Value,
    /// Keeps the files that the summary names.
    _folder: Arc<TempDir>,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(Arc::new(tempfile::tempdir().unwrap()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn append(&self, name: &str, text: &str) {
        let mut file = std::fs::File::options().append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The published files under a sink's folder, end to end in the order of their names.
    pub fn published(&self, folder: &str) -> String {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        let paths = names.iter().filter(|name| !name.starts_with('.')).map(|name| format!("{folder}/{name}"));
        paths
            .map(|path| if self.path(&path).is_dir() { self.published(&path) } else { self.read(&path) })
            .collect()
    }

    /// The binary, with `args` split at spaces, and a summary file where the command writes one.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        command.current_dir(self.0.path()).args(args.split_whitespace());
        if args.starts_with("run ") || args.starts_with("sort ") {
            _ = std::fs::remove_file(self.path("summary.json"));
            command.args(["--summary", "summary.json"]);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, args: &str) -> Running {
        self.spawn(&mut self.command(args))
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) =
            (lines_of(child.stdout.take().unwrap()), lines_of(child.stderr.take().unwrap()));
        Running { child, stdout, stderr, said: String::new(), folder: self.0.clone() }
    }

    pub fn run(&self, args: &str) -> Finished {
        self.start(args).finish()
    }

    /// Runs `sql` as `job.sql`.
    pub fn job(&self, sql: &str) -> Finished {
        self.write("job.sql", sql).run("run job.sql")
    }
}

/// Each line with its ending.
fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let ((sender, lines), mut pipe) = (mpsc::channel(), BufReader::new(pipe));
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while pipe.read_until(b'\n', &mut line).is_ok_and(|len| len > 0)
            && sender.send(String::from_utf8_lossy(&line).into()).is_ok()
        {
            line.clear();
        }
    });
    lines
}

/// It is killed when dropped.
pub struct Running {
    pub child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    said: String,
    folder: Arc<TempDir>,
}

impl Running {
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// The next line of output, without its ending.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let line = self.stdout.recv_timeout(PATIENCE);
        line.unwrap_or_else(|_| {
            panic!("no more output; it said: {}", self.stderr.try_iter().collect::<String>())
        })
        .trim_end()
        .into()
    }

    #[track_caller]
    pub fn wait_until_it_says(&mut self, text: &str) {
        while !self.said.contains(text) {
            let line = self.stderr.recv_timeout(PATIENCE);
            self.said += &line.unwrap_or_else(|_| panic!("it never said `{text}`, only: {}", self.said));
        }
    }

    /// The server of `--ui`, once it has said where that is.
    #[track_caller]
    pub fn served(&mut self) -> Served {
        let lead = "The live page is at ";
        self.wait_until_it_says(lead);
        let url = self.said.split_once(lead).unwrap().1.split(['\n', '"']).next().unwrap();
        Served { url: url.into() }
    }

    /// The most memory that it has had resident, unless it has ended.
    pub fn peak_mb(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kb = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        Some(kb.trim().parse::<u64>().unwrap() >> 10)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits for its end, with its input still open. The output is what `line` has not taken.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        wait_until("plimsoll has ended", || self.child.try_wait().unwrap().is_some());
        let stderr = self.said.clone() + &self.stderr.iter().collect::<String>();
        let summary = std::fs::read(self.folder.path().join("summary.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        Finished {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout.iter().collect(),
            stderr,
            summary,
            _folder: self.folder.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Served {
    pub url: String,
}

impl Served {
    pub fn client() -> ureq::Agent {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        config.timeout_global(Some(PATIENCE)).build().into()
    }

    /// The status and the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = Self::client().get(format!("{}{path}", self.url)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// The first `status.json` of which something holds.
    #[track_caller]
    pub fn status_once(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let status = serde_json::from_str(&self.get("status.json").1).unwrap();
            if holds(&status) {
                return status;
            }
            assert!(Instant::now() < deadline, "gave up waiting, at {status}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The value of a series, named with its labels.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("metrics");
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Its message, once it is known to have failed with one that has all of `words`.
    #[track_caller]
    pub fn fails_saying(self, words: &[&str]) -> String {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "expected {words:?} in: {}",
            self.stderr
        );
        self.stderr
    }

    /// The output without its header.
    pub fn rows(&self) -> Vec<&str> {
        self.stdout.lines().skip(1).collect()
    }

    /// Rows in, out, late and rejected.
    pub fn counts(&self) -> [u64; 4] {
        ["rows_in", "rows_out", "late", "rejected"].map(|name| self.summary[name].as_u64().unwrap())
    }

    /// The entries of `late_files` or `reject_files`.
    pub fn logged(&self, files: &str) -> Vec<Value> {
        let paths = self.summary[files].as_array().unwrap().iter().map(|path| path.as_str().unwrap());
        let text: String = paths.map(|path| std::fs::read_to_string(path).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
