//! A thread that keeps a connection to a broker: it connects, pings, and retries with back-off.
//!
//! rumqttc's event loop is not used, since it cannot ping without reading, and forgets unacknowledged
//! messages when the broker has lost the session.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use plimsoll_engine::{Control, Error, IoContext, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::broker::Broker;
use super::connection::{Break, Connection, Terms};
use super::packets::{Incoming, Outgoing, Version, meaning};

/// An address that has never worked is given up after this long.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
const FAREWELL: Duration = Duration::from_secs(2);
/// How often a wait looks whether the job is leaving.
pub(super) const GLANCE: Duration = Duration::from_millis(100);

/// What a source or a sink says and hears on the connection.
pub(super) trait Role: Send + 'static {
    fn connected(&mut self, terms: &Terms) -> Result<(), Break>;

    fn hear(&mut self, packet: Incoming) -> Result<(), Break>;

    fn say(&mut self) -> Vec<Outgoing>;

    /// The broker has closed a connection that it had accepted.
    fn closed(&mut self) -> Result<(), Break> {
        Ok(())
    }

    /// The broker has granted all that was asked of it on this connection.
    fn is_ready(&self) -> bool {
        true
    }

    /// While this is false the socket is not read.
    fn has_room(&self) -> bool {
        true
    }
}

pub(super) struct State<R> {
    pub role: R,
    is_connected: bool,
    /// What the job must fail with.
    pub failure: Option<String>,
    trouble: Option<String>,
    is_ending: bool,
}

impl<R: Role> State<R> {
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(Error::Connector(failure)))
    }

    pub fn is_up(&self) -> bool {
        self.is_connected && self.role.is_ready()
    }
}

pub(super) struct Shared<R> {
    pub state: Mutex<State<R>>,
    /// Other threads wait on this.
    pub changed: Condvar,
    /// The connection's thread waits on this.
    pub attention: Notify,
}

pub(super) struct Plan {
    pub broker: Broker,
    pub client_id: String,
    /// The broker is to keep the session while the client is away.
    pub keeps_session: bool,
    pub control: Control,
    /// An earlier process of this run has reached the broker, so the address is not wrong.
    pub is_known: bool,
    /// No later process can use the session, so the broker is told to drop it at the end.
    pub discards_session: bool,
}

/// Dropping it sends what the role still has to say, and disconnects.
pub(super) struct Link<R> {
    pub shared: Arc<Shared<R>>,
    thread: Option<JoinHandle<()>>,
}

impl<R: Role> Link<R> {
    /// Unless the broker is known, this waits for the first connection.
    pub fn open(plan: Plan, role: R) -> Result<Self> {
        let (url, control, is_known) = (plan.broker.url.clone(), plan.control.clone(), plan.is_known);
        let state = State { role, is_connected: false, failure: None, trouble: None, is_ending: false };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new(), attention: Notify::new() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.doing("start a client for", &url)?;
        let mut driver = Driver { shared: shared.clone(), has_worked: is_known, version: None, plan };
        let thread = std::thread::Builder::new().name("plimsoll-mqtt".into()).spawn(move || {
            runtime.block_on(driver.run());
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
        });
        let link = Self { shared, thread: Some(thread.doing("start a thread for", &url)?) };

        let (deadline, mut state) = (Instant::now() + FIRST_CONTACT, link.shared.state.lock());
        while !is_known && !state.is_up() {
            state.check()?;
            if Instant::now() >= deadline || control.is_leaving() {
                let trouble = state.trouble.as_deref().unwrap_or("it does not answer");
                return Err(Error::Connector(format!("cannot reach the MQTT broker {url}: {trouble}")));
            }
            link.shared.changed.wait_for(&mut state, GLANCE);
        }
        drop(state);
        Ok(link)
    }
}

impl<R> Drop for Link<R> {
    fn drop(&mut self) {
        self.shared.state.lock().is_ending = true;
        self.shared.attention.notify_one();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<R> Shared<R> {
    async fn until_ending(&self) {
        while !self.state.lock().is_ending {
            sleep(GLANCE).await;
        }
    }
}

struct Driver<R> {
    shared: Arc<Shared<R>>,
    plan: Plan,
    has_worked: bool,
    /// That of the latest connection.
    version: Option<Version>,
}

impl<R: Role> Driver<R> {
    async fn run(&mut self) {
        let shared = self.shared.clone();
        let mut back_off = BACK_OFF.0;
        loop {
            let connection = tokio::select! {
                connection = self.connect(self.plan.keeps_session) => connection,
                () = shared.until_ending() => return,
            };
            let began = Instant::now();
            let outcome = match connection {
                Ok((connection, terms)) => match self.converse(connection, terms).await {
                    Err(cause @ Break::Closed(_)) => shared.state.lock().role.closed().and(Err(cause)),
                    outcome => outcome,
                },
                Err(cause) => Err(cause),
            };
            if outcome.is_ok() && self.plan.discards_session {
                _ = timeout(FAREWELL, self.discard_session()).await;
            }
            if !self.note_end(outcome) {
                return;
            }
            // A connection that is cut at once, as by another client with the same id, is no recovery.
            back_off = if began.elapsed() > BACK_OFF.1 { BACK_OFF.0 } else { (2 * back_off).min(BACK_OFF.1) };
            if timeout(back_off, shared.until_ending()).await.is_ok() {
                return;
            }
        }
    }

    /// Returns whether to try again.
    fn note_end(&self, outcome: Result<(), Break>) -> bool {
        let (url, mut state) = (&self.plan.broker.url, self.shared.state.lock());
        state.is_connected = false;
        self.shared.changed.notify_all();
        let refusal = match outcome {
            Ok(()) => return false,
            Err(Break::Refused(why)) => why,
            Err(Break::UnknownVersion) => "refused both MQTT 5 and 3.1.1".into(),
            Err(Break::Handshake(why)) if !self.has_worked => format!("failed the TLS handshake: {why}"),
            Err(_) if state.is_ending => return false,
            Err(Break::Closed(why) | Break::Lost(why) | Break::Handshake(why)) => {
                state.trouble = Some(why.clone());
                drop(state);
                self.plan.control.set_trouble(url, Some(why));
                return true;
            }
        };
        state.failure = Some(format!("the MQTT broker {url} {refusal}"));
        false
    }

    async fn connect(&self, keeps_session: bool) -> Result<(Connection, Terms), Break> {
        let open = async |version| {
            let opening = Connection::open(&self.plan.broker, version, &self.plan.client_id, keeps_session);
            timeout(CONNECT_LIMIT, opening).await.unwrap_or(Err(Break::Lost("it does not answer".into())))
        };
        match open(Version::V5).await {
            Err(Break::UnknownVersion) => open(Version::V3).await,
            // Some older brokers hang up on a version that they do not know.
            Err(Break::Closed(_)) if self.version != Some(Version::V5) => open(Version::V3).await,
            outcome => outcome,
        }
    }

    /// Returns without an error once the link has been dropped.
    async fn converse(&mut self, mut connection: Connection, terms: Terms) -> Result<(), Break> {
        let (shared, url, keep_alive) = (self.shared.clone(), &self.plan.broker.url, terms.keep_alive);
        let silence = || Break::Lost(format!("no answer for {} s", keep_alive.as_secs()));
        if self.version.replace(terms.version) != Some(Version::V3) && terms.version == Version::V3 {
            tracing::info!(
                "{url} speaks only MQTT 3.1.1, in which a broker cannot say that it drops a message"
            );
        }
        {
            let mut state = shared.state.lock();
            state.role.connected(&terms)?;
            (state.is_connected, self.has_worked) = (true, true);
        }
        shared.changed.notify_all();
        self.plan.control.set_trouble(url, None);
        let (mut heard_at, mut next_ping) = (Instant::now(), Instant::now() + keep_alive / 2);
        loop {
            let (mut packets, has_room, is_ending) = {
                let mut state = shared.state.lock();
                (state.role.say(), state.role.has_room(), state.is_ending)
            };
            if Instant::now() >= next_ping {
                packets.push(Outgoing::Ping);
                next_ping = Instant::now() + keep_alive / 2;
            }
            packets.extend(is_ending.then_some(Outgoing::Disconnect));
            let sent = tokio::select! {
                biased;
                sent = timeout(keep_alive, connection.send(packets)) => sent.map_err(|_| silence())?,
                () = async { shared.until_ending().await; sleep(FAREWELL).await } => return Ok(()),
            };
            if sent.is_err() || is_ending {
                // The broker may have said why it left. And closing with unread bytes resets the
                // connection, which may lose the last acknowledgements.
                let last_words = async {
                    while let Ok(packet) = connection.receive().await {
                        if !is_ending {
                            self.hear(packet, &mut connection)?;
                        }
                    }
                    Ok(())
                };
                return timeout(FAREWELL, last_words).await.unwrap_or(Ok(())).and(sent);
            }
            tokio::select! {
                biased;
                packet = connection.receive(), if has_room => {
                    self.hear(packet?, &mut connection)?;
                    heard_at = Instant::now();
                }
                () = sleep_until(heard_at + keep_alive), if has_room => return Err(silence()),
                () = shared.attention.notified() => {}
                () = sleep_until(next_ping) => {}
            }
            if !has_room {
                heard_at = Instant::now();
            }
        }
    }

    /// Gives the role `first`, and every packet that came with it.
    fn hear(&self, first: Incoming, connection: &mut Connection) -> Result<(), Break> {
        let (mut state, mut next) = (self.shared.state.lock(), Some(first));
        self.shared.changed.notify_all();
        while let Some(packet) = next {
            let parting = if let Incoming::Disconnect(code) = packet { Some(code) } else { None };
            state.role.hear(packet)?;
            if let Some(code) = parting {
                return Err(Break::Closed(format!("the broker closed the connection: {}", meaning(code))));
            }
            next = connection.already_received()?;
        }
        Ok(())
    }

    async fn discard_session(&self) -> Result<(), Break> {
        self.connect(false).await?.0.send(vec![Outgoing::Disconnect]).await
    }
}
