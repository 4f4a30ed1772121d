//! The packets that a source or a sink needs, the same in MQTT 5 and 3.1.1. rumqttc does the coding.

use bytes::{Bytes, BytesMut};
use rumqttc::v5::mqttbytes::{self as bytes5, v5};
use rumqttc::{QoS, mqttbytes::v4};

/// The most that the protocol allows.
pub(super) const MAX_PACKET_BYTES: usize = 268_435_455;

const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const SUBACK: u8 = 9;
const DISCONNECT: u8 = 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V3,
    V5,
}

/// A reason code. Those of a refused connection in MQTT 3.1.1 are below [`FIRST_FAILURE`].
pub(super) type Code = u8;
pub(super) const FIRST_FAILURE: Code = 0x80;
pub(super) const PACKET_TOO_LARGE: Code = 0x95;

pub(super) fn meaning(code: Code) -> String {
    match code {
        0x87 => "not authorised".into(),
        0x8B => "it is shutting down".into(),
        0x8E => "another client has connected with this id".into(),
        0x90 => "the topic's name is not allowed".into(),
        PACKET_TOO_LARGE => "too large".into(),
        0x97 => "a quota is used up".into(),
        0x99 => "the payload's format is not allowed".into(),
        other => format!("reason code {other:#04x}"),
    }
}

pub(super) enum Outgoing {
    Connect {
        client_id: String,
        keep_alive_s: u16,
        keeps_session: bool,
        login: Option<(String, String)>,
    },
    /// With QoS 1.
    Publish {
        id: u16,
        topic: String,
        payload: Bytes,
    },
    PubAck {
        id: u16,
    },
    /// `subscription` and a false `wants_retained` need MQTT 5.
    Subscribe {
        id: u16,
        filters: Vec<String>,
        qos: QoS,
        subscription: Option<usize>,
        wants_retained: bool,
    },
    Ping,
    Disconnect,
}

pub(super) enum Incoming {
    /// The version is that of the packet's own form.
    ConnAck {
        version: Version,
        code: Code,
        has_session: bool,
        properties: Option<Box<v5::ConnAckProperties>>,
    },
    Publish(Delivery),
    PubAck {
        id: u16,
        code: Code,
    },
    /// A code below [`FIRST_FAILURE`] is the QoS that was granted.
    SubAck {
        id: u16,
        codes: Vec<Code>,
    },
    Disconnect(Code),
    Other,
}

pub(super) struct Delivery {
    pub id: u16,
    pub qos: u8,
    /// It is sent because of a new subscription, and was published before.
    pub is_retained: bool,
    pub topic: String,
    pub payload: Bytes,
    /// The identifier of a subscription that it came by.
    pub subscription: Option<usize>,
}

fn publish_v5(id: u16, topic: &str, payload: Bytes) -> v5::Publish {
    v5::Publish { pkid: id, ..v5::Publish::new(topic, bytes5::QoS::AtLeastOnce, payload, None) }
}

/// What a broker holds against its largest packet.
pub(super) fn publish_bytes(topic: &str, payload: &Bytes) -> usize {
    publish_v5(1, topic, payload.clone()).size()
}

impl Outgoing {
    pub fn encode(self, version: Version, out: &mut BytesMut) -> Result<(), String> {
        match version {
            Version::V3 => self.into_v3().write(out, usize::MAX).map_err(|cause| cause.to_string()),
            Version::V5 => self.into_v5().write(out, None).map_err(|cause| cause.to_string()),
        }
        .map(drop)
    }

    fn into_v3(self) -> v4::Packet {
        match self {
            Self::Connect { client_id, keep_alive_s, keeps_session, login } => {
                v4::Packet::Connect(v4::Connect {
                    keep_alive: keep_alive_s,
                    clean_session: !keeps_session,
                    login: login.map(|(username, password)| v4::Login { username, password }),
                    ..v4::Connect::new(client_id)
                })
            }
            Self::Publish { id, topic, payload } => v4::Packet::Publish(v4::Publish {
                pkid: id,
                ..v4::Publish::from_bytes(topic, QoS::AtLeastOnce, payload)
            }),
            Self::PubAck { id } => v4::Packet::PubAck(v4::PubAck::new(id)),
            Self::Subscribe { id, filters, qos, .. } => {
                let filters = filters.into_iter().map(|path| v4::SubscribeFilter::new(path, qos)).collect();
                v4::Packet::Subscribe(v4::Subscribe { pkid: id, filters })
            }
            Self::Ping => v4::Packet::PingReq,
            Self::Disconnect => v4::Packet::Disconnect,
        }
    }

    fn into_v5(self) -> v5::Packet {
        match self {
            Self::Connect { client_id, keep_alive_s, keeps_session, login } => {
                let properties = v5::ConnectProperties {
                    session_expiry_interval: keeps_session.then_some(u32::MAX),
                    // What is in flight does not count against the broker's queue, and shares one sync.
                    receive_maximum: Some(u16::MAX),
                    ..v5::ConnectProperties::new()
                };
                let connect = v5::Connect {
                    keep_alive: keep_alive_s,
                    client_id,
                    clean_start: !keeps_session,
                    properties: Some(properties),
                };
                let login = login.map(|(username, password)| v5::Login { username, password });
                v5::Packet::Connect(connect, None, login)
            }
            Self::Publish { id, topic, payload } => v5::Packet::Publish(publish_v5(id, &topic, payload)),
            Self::PubAck { id } => v5::Packet::PubAck(v5::PubAck::new(id, None)),
            Self::Subscribe { id, filters, qos, subscription, wants_retained } => {
                let filter = |path| v5::Filter {
                    retain_forward_rule: match wants_retained {
                        true => v5::RetainForwardRule::OnEverySubscribe,
                        false => v5::RetainForwardRule::Never,
                    },
                    ..v5::Filter::new(path, bytes5::qos(qos as u8).unwrap_or_default())
                };
                v5::Packet::Subscribe(v5::Subscribe {
                    pkid: id,
                    filters: filters.into_iter().map(filter).collect(),
                    properties: Some(v5::SubscribeProperties {
                        id: subscription,
                        user_properties: Vec::new(),
                    }),
                })
            }
            Self::Ping => v5::Packet::PingReq(v5::PingReq),
            Self::Disconnect => {
                v5::Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
            }
        }
    }
}

/// A variable byte integer, and what follows it.
fn split_length(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1);
    Some((digits.iter().rev().fold(0, |length, digit| length << 7 | usize::from(digit & 0x7F)), rest))
}

fn after_properties(version: Version, bytes: &[u8]) -> Option<&[u8]> {
    match version {
        Version::V3 => Some(bytes),
        Version::V5 => split_length(bytes).and_then(|(length, rest)| rest.get(length..)),
    }
}

impl Incoming {
    /// Takes the first packet from `buffer`, if it is whole. No error shows a packet: a server that echoes
    /// would have it hold the password.
    pub fn decode(version: Version, buffer: &mut BytesMut) -> Result<Option<Self>, String> {
        let packet = match rumqttc::check(buffer.iter(), MAX_PACKET_BYTES) {
            Ok(header) => Self::parse(version, buffer.split_to(header.frame_length())),
            Err(rumqttc::Error::InsufficientBytes(_)) => return Ok(None),
            Err(_) => None,
        };
        packet.map(Some).ok_or_else(|| "it sent a packet that is not MQTT".into())
    }

    /// Reason codes are read here, since rumqttc fails on some that brokers send, and on short forms.
    fn parse(version: Version, mut frame: BytesMut) -> Option<Self> {
        Some(match (frame[0] >> 4, split_length(&frame[1..])?.1) {
            (CONNACK, &[flags, code, ref rest @ ..]) => {
                let version = if rest.is_empty() { Version::V3 } else { Version::V5 };
                let properties = match v5::Packet::read(&mut frame, None) {
                    Ok(v5::Packet::ConnAck(answer)) => answer.properties.map(Box::new),
                    _ => None,
                };
                Self::ConnAck { version, code, has_session: flags & 1 == 1, properties }
            }
            (PUBLISH, _) => Self::Publish(Delivery::parse(version, frame)?),
            (PUBACK, &[high, low, ref rest @ ..]) => {
                Self::PubAck { id: u16::from_be_bytes([high, low]), code: rest.first().copied().unwrap_or(0) }
            }
            (SUBACK, &[high, low, ref rest @ ..]) => Self::SubAck {
                id: u16::from_be_bytes([high, low]),
                codes: after_properties(version, rest)?.to_vec(),
            },
            (DISCONNECT, body) => Self::Disconnect(body.first().copied().unwrap_or(0)),
            _ => Self::Other,
        })
    }
}

impl Delivery {
    fn parse(version: Version, mut frame: BytesMut) -> Option<Self> {
        // Up to the properties, the versions agree. rumqttc misplaces the payload of an MQTT 5 message
        // that has several subscription identifiers, so the payload is found from their stated length.
        let v4::Packet::Publish(message) = v4::Packet::read(&mut frame, MAX_PACKET_BYTES).ok()? else {
            return None;
        };
        let subscription = match version {
            Version::V3 => None,
            Version::V5 => v5::PublishProperties::read(&mut message.payload.clone())
                .ok()?
                .and_then(|properties| properties.subscription_identifiers.first().copied()),
        };
        Some(Self {
            id: message.pkid,
            qos: message.qos as u8,
            is_retained: message.retain,
            payload: message.payload.slice_ref(after_properties(version, &message.payload)?),
            topic: message.topic,
            subscription,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Option<Incoming> {
        Incoming::decode(Version::V5, &mut bytes.into()).unwrap()
    }

    #[test]
    fn the_payload_follows_any_number_of_subscription_identifiers() {
        let packet = b"\x32\x0e\x00\x01t\x00\x07\x06\x0b\x01\x0b\x02\x0b\x0342";
        let Some(Incoming::Publish(message)) = decoded(packet) else { panic!() };
        assert_eq!((message.id, &*message.topic, &*message.payload), (7, "t", &b"42"[..]));
        assert_eq!(message.subscription, Some(1));
        assert!((0..packet.len()).all(|len| decoded(&packet[..len]).is_none()));
    }

    #[test]
    fn short_packets_keep_their_reason() {
        assert!(matches!(decoded(b"\x40\x03\x00\x07\x95"), Some(Incoming::PubAck { id: 7, code: 0x95 })));
        assert!(matches!(decoded(b"\x40\x02\x00\x07"), Some(Incoming::PubAck { id: 7, code: 0 })));
        assert!(matches!(decoded(b"\xe0\x01\x95"), Some(Incoming::Disconnect(0x95))));
    }
}
