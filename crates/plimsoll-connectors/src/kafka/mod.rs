//! The `kafka` connector, under the option names of Flink's.

mod at_least_once;
mod client;
mod expired_marker;
mod extent_file;
mod group;
#[cfg(test)]
mod kept;
mod native;
mod news;
mod partition;
mod positions;
mod producer;
mod properties;
mod sink;
mod source;
mod stamps;
mod topics;
mod transactions;
mod upsert;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use plimsoll_engine::source::Source;

use self::positions::Extent;
use self::producer::Partitioner;
use self::properties::Properties;
use self::sink::KafkaSink;
use self::source::KafkaSource;
use self::topics::Topics;
pub(crate) use self::upsert::UpsertKafka;
use crate::format::{self, Encoder, Format, Reader};
use crate::messages::MessageDecoder;
use crate::options::{OptionError, Options, did_you_mean};
use crate::table::{Connector, SinkPlan, TableSpec};

const DEFAULT_DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
const KEY_FIELDS: &str = "key.fields";
const FIELDS_INCLUDE: &str = "value.fields-include";

pub(crate) struct Kafka;

impl Connector for Kafka {
    fn options(&self) -> &'static [&'static str] {
        &[
            "topic",
            "topic-pattern",
            "properties.",
            "key.",
            "value.",
            "scan.startup.mode",
            "scan.startup.specific-offsets",
            "scan.startup.timestamp-millis",
            "scan.bounded.mode",
            "scan.bounded.specific-offsets",
            "scan.bounded.timestamp-millis",
            "scan.topic-partition-discovery.interval",
            "scan.on-data-loss",
            "sink.delivery-guarantee",
            "sink.transactional-id-prefix",
            "sink.partitioner",
        ]
    }

    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        stamps::metadata()
    }

    fn arrival_metadata(&self) -> Option<&'static str> {
        Some(stamps::APPEND_TIME)
    }

    fn source(
        &self,
        table: &TableSpec,
        wanted: &[usize],
        metadata: &[&str],
    ) -> Result<Arc<dyn Source>, OptionError> {
        let options = &table.options;
        if value_lacks_key(options)? {
            let why = "keys are not decoded, so a table that is read needs all its columns in the value";
            return Err(OptionError::new(FIELDS_INCLUDE, why));
        }
        let reader = with_value_options(options, |options| {
            Reader::for_table(&TableSpec { options: options.clone(), ..table.clone() }, wanted)
        })?;
        let (topics, properties) = (Topics::from_options(options)?, Properties::from_options(options)?);
        let discovery_interval = options.duration("scan.topic-partition-discovery.interval")?;
        Ok(Arc::new(KafkaSource {
            extent: Extent::from_options(options, &topics)?,
            topics,
            properties,
            decoder: MessageDecoder::new(&reader, metadata),
            discovery_interval: Some(discovery_interval.unwrap_or(DEFAULT_DISCOVERY_INTERVAL))
                .filter(|interval| !interval.is_zero()),
            skips_lost_offsets: options
                .choice("scan.on-data-loss", &[("fail", false), ("continue", true)])?
                .unwrap_or(false),
            pinned: Default::default(),
        }))
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        let (options, key_columns) = (&table.options, key_columns(table)?);
        let mut encoders = vec![value_encoder(table, &key_columns)?];
        if !key_columns.is_empty() {
            options.required("key.format")?;
            let key_format = with_options_under("key.", options, Format::from_options)?;
            encoders.push(Encoder::for_format(&table.columns, key_columns.iter().copied(), &key_format));
        }
        let partitioners = [
            ("default", if key_columns.is_empty() { Partitioner::Fixed } else { Partitioner::ByKey }),
            ("fixed", Partitioner::Fixed),
            ("round-robin", Partitioner::RoundRobin),
        ];
        let partitioner = options.choice("sink.partitioner", &partitioners)?.unwrap_or(partitioners[0].1);
        Ok(SinkPlan { encoders, sink: KafkaSink::from_options(options, partitioner)? })
    }
}

fn value_encoder(table: &TableSpec, key_columns: &[usize]) -> Result<Encoder, OptionError> {
    let lacks_key = value_lacks_key(&table.options)?;
    let columns = (0..table.columns.len()).filter(|column| !(lacks_key && key_columns.contains(column)));
    let format = with_value_options(&table.options, Format::from_options)?;
    Ok(Encoder::for_format(&table.columns, columns, &format))
}

fn value_lacks_key(options: &Options) -> Result<bool, OptionError> {
    Ok(options.choice(FIELDS_INCLUDE, &[("ALL", false), ("EXCEPT_KEY", true)])? == Some(true))
}

fn key_columns(table: &TableSpec) -> Result<Vec<usize>, OptionError> {
    if table.options.text("key.format").is_some() {
        table.options.required(KEY_FIELDS)?;
    }
    let column = |name: &str| {
        let hint = || did_you_mean(name, table.columns.iter().map(|column| column.name().as_str()));
        let found = table.columns.find(name).map(|(index, _)| index);
        found.ok_or_else(|| format!("the table has no stored column `{name}`{}", hint()))
    };
    let columns =
        table.options.parsed(KEY_FIELDS, |names| names.split(';').map(str::trim).map(column).collect());
    Ok(columns?.unwrap_or_default())
}

/// Uses the format's options, which start with `value.` if the format is named by 'value.format'.
fn with_value_options<T>(
    options: &Options,
    make: impl Fn(&Options) -> Result<T, OptionError>,
) -> Result<T, OptionError> {
    let is_prefixed = options.text("value.format").is_some();
    let is_astray = |key: &&String| match is_prefixed {
        true => format::OPTIONS.contains(&key.as_str()),
        false => key.starts_with("value.") && *key != FIELDS_INCLUDE,
    };
    match options.0.keys().find(is_astray) {
        Some(key) => {
            let why =
                "the format's options must all start with 'value.', as 'value.format' does, or none may";
            Err(OptionError::new(key, why))
        }
        None if is_prefixed => with_options_under("value.", options, make),
        None => make(options),
    }
}

fn with_options_under<T>(
    prefix: &str,
    options: &Options,
    make: impl Fn(&Options) -> Result<T, OptionError>,
) -> Result<T, OptionError> {
    let of_format = options.0.iter().filter(|(key, _)| ![KEY_FIELDS, FIELDS_INCLUDE].contains(&key.as_str()));
    let stripped =
        of_format.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone())));
    let inner = Options(stripped.collect());
    let made = inner.allow_only(format::OPTIONS).and_then(|()| make(&inner));
    made.map_err(|error| OptionError::new(&format!("{prefix}{}", error.key), error.message))
}
