//! What consumers and producers share: making a client, hearing its complaints, and trying again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use plimsoll_engine::{Error, Result};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::properties::Properties;
use crate::delivery::Fault;

/// How long one request may take.
pub(super) const REQUEST_LIMIT: Duration = Duration::from_secs(3);

pub(super) type Consumer = BaseConsumer<Listener>;

impl From<KafkaError> for Fault {
    fn from(error: KafkaError) -> Self {
        let code = match &error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        match (code, &error) {
            (Some(code), _) if is_lasting(code) => Self::Lasting(error.to_string()),
            (_, KafkaError::ClientCreation(why)) => Self::Lasting(why.clone()),
            (_, KafkaError::Transaction(error)) => Self::Passing(error.to_string()),
            (code, _) => Self::Passing(code.map_or_else(|| error.to_string(), |code| code.to_string())),
        }
    }
}

fn is_lasting(code: Code) -> bool {
    matches!(
        code,
        Code::BadCompression
            | Code::ClusterAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidRecord
            | Code::InvalidTopic
            | Code::InvalidTransactionTimeout
            | Code::MessageBatchTooLarge
            | Code::MessageSizeTooLarge
            | Code::NotImplemented
            | Code::TopicAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::UnsupportedFeature
    )
}

/// Keeps what a client reports when it is polled.
pub(super) struct Listener {
    properties: Properties,
    complaint: Mutex<Option<(Code, String)>>,
    /// The messages that could not be delivered, in order.
    pub undelivered: Mutex<Vec<(KafkaError, OwnedMessage)>>,
    /// Rises whenever a connection is lost or refused.
    pub disturbances: AtomicU64,
}

impl Listener {
    /// Adds the client's own account, which names the real cause where a request has merely timed out.
    pub fn explain(&self, fault: Fault) -> Fault {
        let redact = |text: &str| self.properties.redact(text);
        match (fault, self.complaint.lock().clone()) {
            // These are the broker's words. A connection that breaks during the login has the same code.
            (Fault::Passing(_), Some((Code::Authentication, why)))
                if why.contains("Authentication failed") =>
            {
                Fault::Lasting(redact(&why))
            }
            (Fault::Passing(why), Some((_, more))) => Fault::Passing(redact(&format!("{why}: {more}"))),
            (Fault::Passing(why), None) => Fault::Passing(redact(&why)),
            (Fault::Lasting(why), _) => Fault::Lasting(redact(&why)),
            (engine, _) => engine,
        }
    }

    pub fn forget_complaint(&self) {
        *self.complaint.lock() = None;
    }
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        let Some(code) = error.rdkafka_error_code() else { return };
        let has_cause =
            matches!(code, Code::BrokerTransportFailure | Code::Resolve | Code::SSL | Code::Authentication);
        if has_cause {
            *self.complaint.lock() = Some((code, reason.into()));
        }
        if has_cause || code == Code::AllBrokersDown {
            self.disturbances.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            self.undelivered.lock().push((error.clone(), message.detach()));
        }
    }
}

pub(super) fn create<T: FromClientConfigAndContext<Listener>>(
    properties: &Properties,
    config: &ClientConfig,
) -> Result<T> {
    let (complaint, undelivered, disturbances) = Default::default();
    let listener = Listener { properties: properties.clone(), complaint, undelivered, disturbances };
    config.create_with_context(listener).map_err(|cause| {
        Error::Connector(format!("cannot set up a Kafka client: {}", properties.redact(&cause.to_string())))
    })
}

/// A consumer that never joins `group`, and never moves an offset of its own accord.
pub(super) fn consumer(
    properties: &Properties,
    group: &str,
    defaults: &[(&str, &str)],
) -> Result<Arc<Consumer>> {
    let fixed = [
        ("group.id", group),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
    ];
    create(properties, &properties.config(defaults, &fixed)).map(Arc::new)
}

/// Lets the consumer's listener hear what has happened, and has it explain `fault`.
pub(super) fn explain(consumer: &Consumer, fault: Fault) -> Fault {
    use rdkafka::consumer::Consumer as _;
    while consumer.poll(Duration::from_millis(5)).is_some() {}
    consumer.context().explain(fault)
}
