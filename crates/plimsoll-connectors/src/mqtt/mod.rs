//! The `mqtt` connector: MQTT 5 or 3.1.1 in and out, at least once.

mod broker;
mod connection;
mod filters;
mod gaps;
mod inbox;
mod journal;
mod link;
mod packets;
mod sink;
mod source;

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use plimsoll_engine::source::Source;
use rumqttc::QoS;

use self::broker::Broker;
pub use self::broker::share_a_client_id;
use self::sink::MqttSink;
use self::source::MqttSource;
use crate::format::{Encoder, Format, Reader};
use crate::messages::MessageDecoder;
use crate::options::{OptionError, parse_size};
use crate::table::{Connector, SinkPlan, TableSpec};

const TOPIC: &str = "topic";
const ARRIVAL_TIME: &str = "arrival-time";
/// The same times without a zone, as the planner wants the arrival clock.
const ARRIVAL_CLOCK: &str = "arrival-clock";
const UTC: &str = "+00:00";
const DEFAULT_BACKLOG_BYTES: usize = 1 << 30;

pub(crate) struct Mqtt;

/// The protocol gives a string two bytes of length, and forbids NUL.
fn is_sendable(text: &str) -> bool {
    text.len() <= usize::from(u16::MAX) && !text.contains('\0')
}

fn topics_of(table: &TableSpec) -> Result<Vec<String>, OptionError> {
    let checked = |topic: &str| match rumqttc::valid_filter(topic) && is_sendable(topic) {
        true => Ok(topic.to_owned()),
        false => Err(OptionError::new(
            TOPIC,
            format!(
                "`{topic}` is not a topic; `+` stands for one whole level, and `#` for all the last ones"
            ),
        )),
    };
    table.options.required(TOPIC)?.split(';').map(str::trim).map(checked).collect()
}

fn qos_of(table: &TableSpec) -> Result<QoS, OptionError> {
    let levels = [("0", QoS::AtMostOnce), ("1", QoS::AtLeastOnce)];
    Ok(table.options.choice("qos", &levels)?.unwrap_or(QoS::AtLeastOnce))
}

impl Connector for Mqtt {
    fn options(&self) -> &'static [&'static str] {
        &[
            "url",
            TOPIC,
            "client-id",
            "username",
            "password",
            "qos",
            "keep-alive",
            "tls.ca-file",
            "tls.certificate-file",
            "tls.key-file",
            "source.max-backlog",
        ]
    }

    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        let instant = DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into()));
        vec![(TOPIC, DataType::Utf8), (ARRIVAL_TIME, instant)]
    }

    fn arrival_metadata(&self) -> Option<&'static str> {
        Some(ARRIVAL_CLOCK)
    }

    fn source(
        &self,
        table: &TableSpec,
        wanted: &[usize],
        metadata: &[&str],
    ) -> Result<Arc<dyn Source>, OptionError> {
        let backlog_bytes = table.options.parsed("source.max-backlog", parse_size)?;
        Ok(Arc::new(MqttSource {
            broker: Broker::for_table(table)?,
            topics: topics_of(table)?,
            qos: qos_of(table)?,
            max_backlog_bytes: backlog_bytes.unwrap_or(DEFAULT_BACKLOG_BYTES),
            decoder: MessageDecoder::new(&Reader::for_table(table, wanted)?, metadata),
        }))
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        let topic = match &topics_of(table)?[..] {
            [topic] if rumqttc::valid_topic(topic) => topic.clone(),
            _ => return Err(OptionError::new(TOPIC, "a table is written to one topic, without wildcards")),
        };
        if qos_of(table)? != QoS::AtLeastOnce {
            return Err(OptionError::new("qos", "a table is written with QoS 1, so that no row is lost"));
        }
        if !table.partitioned_by.is_empty() {
            return Err(OptionError::new("connector", "an MQTT table cannot be PARTITIONED BY"));
        }
        let format = Format::from_options(&table.options)?;
        Ok(SinkPlan {
            encoders: vec![Encoder::for_format(&table.columns, 0..table.columns.len(), &format)],
            sink: Arc::new(MqttSink { broker: Broker::for_table(table)?, topic }),
        })
    }
}
