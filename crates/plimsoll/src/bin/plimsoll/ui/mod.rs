//! `--ui`: a live page, its figures as JSON, `/metrics` and `/healthz`.
//!
//! One thread looks at the job every second, and answers requests from what it last saw. So no request
//! touches the job, however many come.

mod board;
mod cluster;
mod ending;
mod followers;
mod health;
mod job;
mod lag;
mod metrics;
mod server;
mod snapshot;
mod vitals;
mod watermark;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use clap::Args;
use plimsoll_connectors::parse_duration;
use plimsoll_engine::{IoContext, Result};
use tokio::sync::{oneshot, watch};
use tokio::time::MissedTickBehavior;

use self::board::Board;
pub use self::cluster::Cluster;
pub use self::ending::Ending;
use self::followers::Followers;
pub use self::job::Job;
use self::snapshot::{Decision, Snapshot};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The last answers are given this long to be sent.
const CLOSING_LIMIT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct UiArgs {
    /// Serve a live page, /metrics and /healthz at PORT on loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    ui: Option<SocketAddr>,
    /// /healthz fails once a service has been lost for this long, or checkpoints or a watermark have stood
    /// still for this long while input flowed
    #[arg(long, value_name = "DURATION", default_value = "2min", value_parser = parse_duration, requires = "ui")]
    stall_limit: Duration,
}

/// What the page is about.
pub trait Subject: Send + 'static {
    /// How things stand, and what has been decided since the last look, which was `elapsed` ago.
    fn look(&mut self, elapsed: Duration) -> (Snapshot, Vec<Decision>);
}

/// It serves until it is ended or dropped.
pub struct Server {
    /// Absent once it is used.
    end: Option<oneshot::Sender<Ending>>,
    thread: Option<JoinHandle<()>>,
}

impl UiArgs {
    /// Nothing, without `--ui`. The subject is made from the limit on stalls.
    pub fn serve<S: Subject>(&self, subject: impl FnOnce(Duration) -> S) -> Result<Option<Server>> {
        let start = |address: SocketAddr| {
            Server::start(address, subject(self.stall_limit)).doing("serve the page at", address.to_string())
        };
        self.ui.map(start).transpose()
    }
}

impl Server {
    fn start(address: SocketAddr, mut subject: impl Subject) -> std::io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let (address, runtime) =
            (listener.local_addr()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let is_local = address.ip().to_canonical().is_loopback();
        let (post, board) = watch::channel(Board::new(subject.look(Duration::ZERO)));
        let (followers, (end, ended)) = (Followers::default(), oneshot::channel());
        let routes = server::routes(board, followers.clone(), is_local);
        let serve = async move {
            let (close, closed) = oneshot::channel::<()>();
            let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = closed.await });
            let server = tokio::spawn(server.into_future());
            if keep_posting(subject, &post, ended).await {
                followers.all_back().await;
                drop(close);
                _ = tokio::time::timeout(CLOSING_LIMIT, server).await;
            }
        };
        let thread = std::thread::Builder::new().name("plimsoll-ui".into());
        let thread = thread.spawn(move || runtime.block_on(serve))?;
        tracing::info!("The live page is at http://{address}/");
        if !is_local {
            tracing::warn!("the page asks for no password, so whoever can reach {address} can read it");
        }
        Ok(Self { end: Some(end), thread: Some(thread) })
    }

    /// Gives open pages the last figures and the ending. With none open, it returns at once.
    pub fn end(mut self, ending: Ending) {
        _ = self.end.take().map(|end| end.send(ending));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns whether there was an ending to post.
async fn keep_posting(
    mut subject: impl Subject,
    board: &watch::Sender<Board>,
    mut ended: oneshot::Receiver<Ending>,
) -> bool {
    let mut last_look = Instant::now();
    let mut ticks = tokio::time::interval_at((last_look + LOOK_INTERVAL).into(), LOOK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let ending = tokio::select! {
            _ = ticks.tick() => None,
            ending = &mut ended => match ending {
                Ok(ending) => Some(ending),
                Err(_) => return false,
            },
        };
        let elapsed = std::mem::replace(&mut last_look, Instant::now()).elapsed();
        // Time in which the whole process was suspended is no stall.
        let (seen, is_last) = (subject.look(elapsed.min(2 * LOOK_INTERVAL)), ending.is_some());
        board.send_modify(|board| board.post(seen, ending));
        if is_last {
            return true;
        }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let expected = "expected a port, or HOST:PORT such as 0.0.0.0:8080";
    let addresses = text.to_socket_addrs().map_err(|cause| format!("{expected} ({cause})"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| expected.into())
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn only_a_named_host_reaches_beyond_loopback() {
        let parsed = ["8080", "0.0.0.0:8080", "[::1]:9"].map(|text| parse_address(text).unwrap().to_string());
        assert_eq!(parsed, ["127.0.0.1:8080", "0.0.0.0:8080", "[::1]:9"]);
        assert!(["", "65536", "127.0.0.1", "127.0.0.1:http"].iter().all(|text| parse_address(text).is_err()));
    }
}
