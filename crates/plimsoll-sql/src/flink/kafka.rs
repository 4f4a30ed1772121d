//! A Kafka table's options, for the Java client. They have been checked already.

use std::collections::BTreeMap;

use plimsoll_connectors::Options;
use plimsoll_connectors::format::Format;
use serde_json::{Value, json};

use super::sinks::encoding;
use super::{Translation, extend, format_json, refuse_option};
use crate::error::Result;
use crate::table::TableDef;

/// Flink's connector has its own copy of the client, under another name.
const SHADED: &str = "org.apache.flink.kafka.shaded.";
/// Settings that librdkafka alone knows. The Java client would pass over them, and be less safe or not connect.
const NOT_IN_JAVA: [&str; 8] = [
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.crl.location",
    "enable.ssl.certificate.verification",
    "sasl.mechanisms",
    "compression.codec",
];

/// The format of the keys or the values, whose options may start with `prefix`.
pub(super) fn format(table: &TableDef, prefix: &str) -> Result<Format> {
    let all = &table.spec.options;
    let own = all.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone())));
    let own = Options(own.collect());
    Format::from_options(if own.text("format").is_some() { &own } else { all })
        .map_err(|error| table.blame(error))
}

pub(super) fn source(table: &TableDef, translation: &mut Translation) -> Result<Value> {
    let options = &table.spec.options;
    let mut properties = properties(table, translation)?;
    let lower = |key: &str| options.text(key).map(str::to_lowercase);
    let has_group = properties.contains_key("group.id");
    let position = |end: &str, default: &str| {
        let key = format!("scan.{end}.mode");
        match lower(&key).as_deref().unwrap_or(default) {
            "specific-offsets" => {
                Err(refuse_option(table, &key, "offsets cannot be listed; use a timestamp or a group"))
            }
            mode => {
                let timestamp = options.text(&format!("scan.{end}.timestamp-millis"));
                Ok(
                    json!({"mode": mode, "timestamp_ms": timestamp.and_then(|ms| ms.trim().parse::<i64>().ok())}),
                )
            }
        }
    };
    let startup = position("startup", if has_group { "group-offsets" } else { "earliest-offset" })?;
    let bounded = position("bounded", "unbounded")?;
    translation.is_bounded &= bounded["mode"] != "unbounded";
    let discovery =
        options.duration("scan.topic-partition-discovery.interval").map_err(|error| table.blame(error))?;
    let discovery_ms = discovery.map_or(10_000, |interval| interval.as_millis());
    properties.insert("partition.discovery.interval.ms".into(), discovery_ms.to_string());
    properties.entry("isolation.level".into()).or_insert("read_committed".into());
    let mut source = json!({
        "properties": properties, "startup": startup, "bounded": bounded,
        "skips_losses": lower("scan.on-data-loss").as_deref() == Some("continue"),
    });
    match options.text("topic") {
        Some(topics) => source["topics"] = topics.into(),
        None => source["topic_pattern"] = options.text("topic-pattern").into(),
    }
    Ok(source)
}

pub(super) fn sink(table: &TableDef, translation: &mut Translation) -> Result<Value> {
    let (options, fields) = (&table.spec.options, &table.spec.columns);
    let lower = |key: &str| options.text(key).map(str::to_lowercase);
    let key_names = options.text("key.fields").into_iter().flat_map(|names| names.split(';'));
    let keys: Vec<usize> = key_names.filter_map(|name| Some(fields.find(name.trim())?.0)).collect();
    let lacks_key = lower("value.fields-include").as_deref() == Some("except_key");
    let values = (0..fields.len()).filter(|column| !(lacks_key && keys.contains(column)));
    let mut sink = json!({
        "topic": options.text("topic").map(str::trim), "properties": properties(table, translation)?,
        "value": encoding(values, format_json(&format(table, "value.")?)),
        "partitioner": lower("sink.partitioner").unwrap_or("default".into()),
        "id_prefix": options.text("sink.transactional-id-prefix").unwrap_or("plimsoll"),
    });
    if !keys.is_empty() {
        sink["key"] = encoding(keys, format_json(&format(table, "key.")?));
    }
    if let Some(guarantee) = lower("sink.delivery-guarantee") {
        extend(&mut sink, json!({"is_exactly_once": guarantee == "exactly-once"}));
    }
    Ok(sink)
}

fn properties(table: &TableDef, translation: &mut Translation) -> Result<BTreeMap<String, String>> {
    let given = table.spec.options.0.iter();
    let given =
        given.filter_map(|(key, value)| Some((key.strip_prefix("properties.")?.to_owned(), value.clone())));
    let mut properties: BTreeMap<_, _> = given.collect();
    if let Some(name) = NOT_IN_JAVA.iter().find(|name| properties.contains_key(**name)) {
        let why = "Kafka's Java client is used, and it does not know this setting; give it under that client's name";
        return Err(refuse_option(table, &format!("properties.{name}"), why));
    }
    if let Some((user, password)) = properties.remove("sasl.username").zip(properties.remove("sasl.password"))
    {
        let is_scram = properties.get("sasl.mechanism").is_some_and(|name| name.starts_with("SCRAM"));
        let module = if is_scram { "scram.ScramLoginModule" } else { "plain.PlainLoginModule" };
        let (user, quoted) = (json!(user), json!(password));
        let login =
            format!("org.apache.kafka.common.security.{module} required username={user} password={quoted};");
        properties.insert("sasl.jaas.config".into(), login);
        translation.secrets.push(password);
    }
    if let Some(login) = properties.get_mut("sasl.jaas.config") {
        let words = login.split_once("password").map_or("", |(_, rest)| rest).split(['"', '\'', '=', ';']);
        translation.secrets.extend(words.map(str::trim).find(|word| !word.is_empty()).map(Into::into));
        if login.trim_start().starts_with("org.apache.kafka.") {
            *login = format!("{SHADED}{}", login.trim_start());
        }
    }
    for (ours, java) in
        [("ssl.ca.location", "ssl.truststore.location"), ("ssl.ca.pem", "ssl.truststore.certificates")]
    {
        if let Some(value) = properties.remove(ours).or(properties.remove(java)) {
            let path = std::path::absolute(&value).ok().filter(|_| ours.ends_with("location"));
            properties.insert(java.into(), path.map_or(value, |path| path.to_string_lossy().into()));
            properties.insert("ssl.truststore.type".into(), "PEM".into());
        }
    }
    if let Some(check) =
        properties.get_mut("ssl.endpoint.identification.algorithm").filter(|check| *check == "none")
    {
        check.clear();
    }
    let secrets = properties.iter().filter(|(name, _)| plimsoll_connectors::is_secret(name));
    translation.secrets.extend(secrets.map(|(_, value)| value.clone()));
    Ok(properties)
}
