//! A topic as a sink: at once and at least once, or with each checkpoint and exactly once.

use std::sync::Arc;

use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Context, Result};

use super::at_least_once::AtLeastOnce;
use super::producer::{Destination, MAX_ROUND_BYTES, Partitioner};
use super::properties::Properties;
use super::topics::Topics;
use super::transactions::Transactions;
use crate::delivery::{ExactlyOnce, Guarantee, Saved};
use crate::options::{OptionError, Options};

pub(super) struct KafkaSink {
    destination: Destination,
    guarantee: Guarantee,
    id_prefix: String,
}

impl KafkaSink {
    pub fn from_options(options: &Options, partitioner: Partitioner) -> Result<Arc<Self>, OptionError> {
        let topics = Topics::from_options(options)?;
        let topic = topics.only().ok_or_else(|| {
            OptionError::new(topics.option(), "a table that is written needs exactly one 'topic'")
        })?;
        let properties = Properties::from_options(options)?;
        Ok(Arc::new(Self {
            destination: Destination { properties, topic: topic.into(), partitioner },
            guarantee: Guarantee::from_options(options)?,
            id_prefix: options.text("sink.transactional-id-prefix").unwrap_or("plimsoll").into(),
        }))
    }

    fn open_exactly_once(&self, context: &Context, saved: Saved) -> Result<ExactlyOnce<Transactions>> {
        let transactions =
            Transactions::open(&self.destination, &saved.id, saved.spool(context), &context.control)?;
        ExactlyOnce::open(context, saved, transactions, &self.describe())
    }
}

impl Sink for KafkaSink {
    /// A round is copied once more into its requests.
    fn buffer_bytes(&self) -> usize {
        2 * MAX_ROUND_BYTES
    }

    fn describe(&self) -> String {
        format!("Kafka topic {}", self.destination.topic)
    }

    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        let saved = Saved::decode(saved)?;
        if self.guarantee.is_exactly_once(context, &self.describe())? {
            let saved = saved.unwrap_or_else(|| Saved::fresh(context, "kafka", &self.id_prefix));
            return Ok(Box::new(self.open_exactly_once(context, saved)?));
        }
        // The guarantee may have been lowered, and the last checkpoint's rows may still be owed.
        saved.map(|saved| self.open_exactly_once(context, saved)).transpose()?;
        Ok(Box::new(AtLeastOnce::open(&self.destination, &context.control)?))
    }
}
