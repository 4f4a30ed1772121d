//! A thread that keeps a connection to a broker: it connects, pings, and retries with back-off.
//!
//! rumqttc connects and frames the packets. Its event loop is not used beyond that, since it cannot ping
//! without reading, and forgets unacknowledged messages when the broker has lost the session.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use plimsoll_engine::{Control, Error, IoContext, Result};
use rumqttc::{ConnectReturnCode, ConnectionError, Event, EventLoop, MqttOptions, Packet, StateError};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// An address that has never worked is given up after this long.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT_S: u64 = 8;
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
const FAREWELL: Duration = Duration::from_secs(2);
/// How often a wait looks whether the job is leaving.
pub(super) const GLANCE: Duration = Duration::from_millis(100);

/// What a source or a sink says and hears on the connection.
pub(super) trait Role: Send + 'static {
    fn connected(&mut self, has_session: bool);

    /// An error is a refusal, which no retry can mend.
    fn hear(&mut self, packet: Packet) -> Result<(), String>;

    fn say(&mut self) -> Vec<Packet>;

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
    pub url: String,
    pub options: MqttOptions,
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

enum Break {
    Lost(String),
    Refused(String),
}

impl From<StateError> for Break {
    fn from(cause: StateError) -> Self {
        Self::Lost(match cause {
            StateError::ConnectionAborted => "the broker closed the connection".into(),
            StateError::Deserialization(rumqttc::Error::Io(cause)) | StateError::Io(cause) => {
                cause.to_string()
            }
            other => other.to_string(),
        })
    }
}

impl<R: Role> Link<R> {
    /// Unless the broker is known, this waits for the first connection.
    pub fn open(plan: Plan, role: R) -> Result<Self> {
        let (url, control, is_known) = (plan.url.clone(), plan.control.clone(), plan.is_known);
        let state = State { role, is_connected: false, failure: None, trouble: None, is_ending: false };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new(), attention: Notify::new() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.doing("start a client for", &url)?;
        let mut driver = Driver { shared: shared.clone(), has_worked: is_known, plan };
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
}

impl<R: Role> Driver<R> {
    async fn run(&mut self) {
        let shared = self.shared.clone();
        let mut back_off = BACK_OFF.0;
        loop {
            let connection = tokio::select! {
                connection = self.connect(self.plan.options.clone()) => connection,
                () = shared.until_ending() => return,
            };
            let began = Instant::now();
            let outcome = match connection {
                Ok((client, has_session)) => self.converse(client, has_session).await,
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
        let (url, mut state) = (&self.plan.url, self.shared.state.lock());
        state.is_connected = false;
        self.shared.changed.notify_all();
        match outcome {
            Ok(()) => {}
            Err(Break::Refused(why)) => state.failure = Some(format!("the MQTT broker {url} {why}")),
            Err(Break::Lost(_)) if state.is_ending => {}
            Err(Break::Lost(why)) => {
                state.trouble = Some(why.clone());
                drop(state);
                self.plan.control.set_trouble(url, Some(why));
                return true;
            }
        }
        false
    }

    /// Also says whether the broker had kept the session.
    async fn connect(&self, options: MqttOptions) -> Result<(EventLoop, bool), Break> {
        let mut client = EventLoop::new(options, 1);
        client.network_options.set_connection_timeout(CONNECT_TIMEOUT_S).set_tcp_nodelay(true);
        Err(match client.poll().await {
            Ok(Event::Incoming(Packet::ConnAck(answer))) => return Ok((client, answer.session_present)),
            // The packet is not shown: a server that echoes would have it hold the password.
            Ok(_) | Err(ConnectionError::NotConnAck(_)) => Break::Lost("it does not speak MQTT".into()),
            Err(ConnectionError::ConnectionRefused(code)) => match code {
                ConnectReturnCode::RefusedProtocolVersion => Break::Refused("refused MQTT 3.1.1".into()),
                ConnectReturnCode::BadClientId => Break::Refused("refused the 'client-id'".into()),
                ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized => {
                    Break::Refused("refused the login; check 'username' and 'password'".into())
                }
                _ => Break::Lost("the broker says that it is unavailable".into()),
            },
            Err(ConnectionError::Tls(cause)) if !self.has_worked => {
                Break::Refused(format!("failed the TLS handshake: {cause}"))
            }
            Err(ConnectionError::MqttState(cause)) => cause.into(),
            Err(ConnectionError::Io(cause)) => Break::Lost(cause.to_string()),
            Err(other) => Break::Lost(other.to_string()),
        })
    }

    /// Returns without an error once the link has been dropped.
    async fn converse(&mut self, client: EventLoop, has_session: bool) -> Result<(), Break> {
        let mut network = client.network.ok_or(StateError::ConnectionAborted)?;
        let (shared, keep_alive) = (self.shared.clone(), self.plan.options.keep_alive());
        let silence = || Break::Lost(format!("no answer for {} s", keep_alive.as_secs()));
        {
            let mut state = shared.state.lock();
            state.role.connected(has_session);
            (state.is_connected, self.has_worked) = (true, true);
        }
        shared.changed.notify_all();
        self.plan.control.set_trouble(&self.plan.url, None);
        let (mut heard_at, mut next_ping) = (Instant::now(), Instant::now() + keep_alive / 2);
        loop {
            let (mut packets, has_room, is_ending) = {
                let mut state = shared.state.lock();
                (state.role.say(), state.role.has_room(), state.is_ending)
            };
            if Instant::now() >= next_ping {
                packets.push(Packet::PingReq);
                next_ping = Instant::now() + keep_alive / 2;
            }
            packets.extend(is_ending.then_some(Packet::Disconnect));
            let send = async {
                for packet in packets {
                    network.write(packet).await?;
                }
                network.flush().await
            };
            tokio::select! {
                biased;
                sent = timeout(keep_alive, send) => sent.map_err(|_| silence())??,
                () = async { shared.until_ending().await; sleep(FAREWELL).await } => return Ok(()),
            }
            if is_ending {
                // Closing with unread bytes resets the connection, and may lose the last acknowledgements.
                _ = timeout(FAREWELL, async { while network.read().await.is_ok() {} }).await;
                return Ok(());
            }
            tokio::select! {
                biased;
                packet = network.read(), if has_room => {
                    let packet = packet?;
                    shared.state.lock().role.hear(packet).map_err(Break::Refused)?;
                    shared.changed.notify_all();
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

    async fn discard_session(&self) -> Result<(), Break> {
        let mut options = self.plan.options.clone();
        options.set_clean_session(true);
        let mut network = self.connect(options).await?.0.network.ok_or(StateError::ConnectionAborted)?;
        network.write(Packet::Disconnect).await?;
        Ok(network.flush().await?)
    }
}
