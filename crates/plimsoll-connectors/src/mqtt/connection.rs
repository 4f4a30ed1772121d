//! One connection to a broker, in MQTT 5 or 3.1.1.

use std::time::Duration;

use bytes::BytesMut;
use rumqttc::tokio_native_tls::TlsConnector;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::broker::Broker;
use super::packets::{Incoming, MAX_PACKET_BYTES, Outgoing, Version};

const READ_BYTES: usize = 64 << 10;

/// Why a connection has ended, or was not made.
pub(super) enum Break {
    /// By the broker, or by something on the way.
    Closed(String),
    Lost(String),
    Handshake(String),
    UnknownVersion,
    /// No retry can mend it.
    Refused(String),
}

impl From<std::io::Error> for Break {
    fn from(cause: std::io::Error) -> Self {
        Self::Closed(cause.to_string())
    }
}

/// What the broker has agreed to.
pub(super) struct Terms {
    pub version: Version,
    pub has_session: bool,
    pub keep_alive: Duration,
    /// These two limit what it is sent.
    pub max_in_flight: usize,
    pub max_packet_bytes: usize,
    pub takes_qos_1: bool,
    pub has_subscription_identifiers: bool,
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    version: Version,
    unread: BytesMut,
}

async fn open_socket(broker: &Broker) -> Result<Box<dyn Socket>, Break> {
    let host = broker.host.trim_matches(['[', ']']);
    let socket =
        TcpStream::connect((host, broker.port)).await.map_err(|cause| Break::Lost(cause.to_string()))?;
    socket.set_nodelay(true)?;
    let Some(tls) = broker.tls.clone() else { return Ok(Box::new(socket)) };
    let secured = TlsConnector::from(tls).connect(host, socket).await;
    Ok(Box::new(secured.map_err(|cause| Break::Handshake(cause.to_string()))?))
}

impl Connection {
    pub async fn open(
        broker: &Broker,
        version: Version,
        client_id: &str,
        keeps_session: bool,
    ) -> Result<(Self, Terms), Break> {
        let mut connection = Self { socket: open_socket(broker).await?, version, unread: BytesMut::new() };
        let (client_id, keep_alive_s, login) = (client_id.into(), broker.keep_alive_s, broker.login.clone());
        connection.send(vec![Outgoing::Connect { client_id, keep_alive_s, keeps_session, login }]).await?;
        let Incoming::ConnAck { version, code, has_session, properties } = connection.receive().await? else {
            return Err(Break::Lost("it does not speak MQTT".into()));
        };
        match code {
            0 => connection.version = version,
            0x01 | 0x84 => return Err(Break::UnknownVersion),
            0x02 | 0x85 => return Err(Break::Refused("refused the 'client-id'".into())),
            0x04 | 0x05 | 0x86 | 0x87 | 0x8A | 0x8C => {
                return Err(Break::Refused("refused the login; check 'username' and 'password'".into()));
            }
            _ => return Err(Break::Lost("the broker says that it is unavailable".into())),
        }
        let told = properties.as_deref();
        let keep_alive_s = told.and_then(|told| told.server_keep_alive).filter(|&seconds| seconds > 0);
        let terms = Terms {
            version,
            has_session,
            keep_alive: Duration::from_secs(keep_alive_s.unwrap_or(broker.keep_alive_s).into()),
            max_in_flight: told.and_then(|told| told.receive_max).unwrap_or(u16::MAX).max(1).into(),
            max_packet_bytes: told
                .and_then(|told| told.max_packet_size)
                .map_or(MAX_PACKET_BYTES, |bytes| MAX_PACKET_BYTES.min(bytes as usize)),
            takes_qos_1: told.and_then(|told| told.max_qos) != Some(0),
            has_subscription_identifiers: version == Version::V5
                && told.and_then(|told| told.subscription_identifiers_available) != Some(0),
        };
        Ok((connection, terms))
    }

    pub async fn send(&mut self, packets: Vec<Outgoing>) -> Result<(), Break> {
        let mut bytes = BytesMut::new();
        for packet in packets {
            packet.encode(self.version, &mut bytes).map_err(Break::Lost)?;
        }
        self.socket.write_all(&bytes).await?;
        Ok(self.socket.flush().await?)
    }

    /// Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> Result<Incoming, Break> {
        loop {
            if let Some(packet) = self.already_received()? {
                return Ok(packet);
            }
            self.unread.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.unread).await? == 0 {
                return Err(Break::Closed("the broker closed the connection".into()));
            }
        }
    }

    pub fn already_received(&mut self) -> Result<Option<Incoming>, Break> {
        Incoming::decode(self.version, &mut self.unread).map_err(Break::Lost)
    }
}
