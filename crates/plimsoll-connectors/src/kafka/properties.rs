//! The `properties.*` options as librdkafka's settings, and the secrets among them.

use std::collections::BTreeMap;
use std::str::FromStr;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use regex::Regex;

use crate::options::{OptionError, Options, is_secret};

const PREFIX: &str = "properties.";

/// The Java client's names, and librdkafka's own aliases, for settings that go by another name here.
const RENAMED: [(&str, &str); 11] = [
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.request.size", "message.max.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
];

/// These tune parts of the Java client that have no counterpart, or are dealt with elsewhere.
const NOT_PASSED_ON: [&str; 13] = [
    "auto.offset.reset",
    "buffer.memory",
    "enable.auto.commit",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.records",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.password",
    "ssl.truststore.type",
    "value.deserializer",
    "value.serializer",
];

/// It has no `Debug`, since values may be secrets.
#[derive(Clone, Default)]
pub(super) struct Properties {
    settings: BTreeMap<String, String>,
    secrets: Vec<String>,
}

impl Properties {
    pub fn from_options(options: &Options) -> Result<Self, OptionError> {
        options.required("properties.bootstrap.servers")?;
        let mut properties = Self::default();
        for (key, value) in &options.0 {
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            let blame = |why: String| OptionError::new(key, format!("'{key}': {why}"));
            for (name, value) in translate(name, value, options).map_err(blame)? {
                properties.add(name, value).map_err(blame)?;
            }
        }
        Ok(properties)
    }

    fn add(&mut self, name: &str, value: String) -> Result<(), String> {
        if !value.is_empty() && is_secret(name) {
            self.secrets.push(value.clone());
        }
        match ClientConfig::new().set(name, &value).create_native_config() {
            Ok(_) => {}
            // The error's own text would quote the value.
            Err(KafkaError::ClientConfig(_, why, ..)) => return Err(self.redact(&why)),
            Err(_) => return Err("it holds a NUL character".into()),
        }
        self.settings.insert(name.into(), value);
        Ok(())
    }

    pub fn servers(&self) -> &str {
        self.settings.get("bootstrap.servers").map_or("", String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.settings.get(name)?.trim().parse().ok()
    }

    pub fn group(&self) -> Option<&str> {
        self.settings.get("group.id").map(String::as_str)
    }

    /// The user's settings override `defaults`, and `fixed` override the user's.
    pub fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("client.id", "plimsoll"),
            ("reconnect.backoff.max.ms", "2000"),
            // A producer would otherwise make a mistyped topic, merely by asking for it.
            ("allow.auto.create.topics", "false"),
        ];
        let users = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all =
            common.into_iter().chain(defaults.iter().copied()).chain(users).chain(fixed.iter().copied());
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, "***"))
    }
}

fn translate<'a>(name: &'a str, value: &str, options: &Options) -> Result<Vec<(&'a str, String)>, String> {
    let store_is = |store: &str, kind: &str| {
        options
            .text(&format!("{PREFIX}ssl.{store}.type"))
            .is_some_and(|given| given.eq_ignore_ascii_case(kind))
    };
    let is_java_store = |store: &str| store_is(store, "JKS") || value.ends_with(".jks");
    Ok(match name {
        _ if NOT_PASSED_ON.contains(&name) => Vec::new(),
        "transactional.id" => return Err("set 'sink.transactional-id-prefix' instead".into()),
        "sasl.jaas.config" => login_of(value)?,
        "ssl.endpoint.identification.algorithm" if value.is_empty() => vec![(name, "none".into())],
        "ssl.truststore.location" if is_java_store("truststore") || store_is("truststore", "PKCS12") => {
            return Err("the trust store must be a PEM file, such as `keytool -list -rfc` prints".into());
        }
        "ssl.keystore.location" if is_java_store("keystore") => {
            return Err("the key store must be a PEM or PKCS12 file".into());
        }
        "ssl.keystore.location" if store_is("keystore", "PEM") => {
            vec![("ssl.key.location", value.into()), ("ssl.certificate.location", value.into())]
        }
        _ => {
            let renamed = RENAMED.iter().find(|(other, _)| *other == name);
            vec![(renamed.map_or(name, |(_, ours)| ours), value.into())]
        }
    })
}

/// The user and password in a JAAS entry such as `...PlainLoginModule required username="a" password="b";`.
fn login_of(entry: &str) -> Result<Vec<(&'static str, String)>, String> {
    let module = entry.split_whitespace().next().unwrap_or_default();
    if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
        return Err("only PlainLoginModule and ScramLoginModule are supported".into());
    }
    let pair = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#);
    let pair = pair.map_err(|cause| cause.to_string())?;
    let field = |name: &str| {
        let mut pairs = pair.captures_iter(entry).map(|found| found.extract::<2>().1);
        let [_, escaped] = pairs.find(|[key, _]| *key == name).ok_or_else(|| format!("it has no {name}"))?;
        let (mut chars, mut value) = (escaped.chars(), String::new());
        while let Some(c) = chars.next() {
            value.extend(if c == '\\' { chars.next() } else { Some(c) });
        }
        Ok::<_, String>(value)
    };
    Ok(vec![("sasl.username", field("username")?), ("sasl.password", field("password")?)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jaas_password_may_hold_quotes_and_what_looks_like_a_field() {
        let entry = r#"a.ScramLoginModule required password="x\" username=y;\\" username='me';"#;
        let expected =
            [("sasl.username", "me".to_owned()), ("sasl.password", r#"x" username=y;\"#.to_owned())];
        assert_eq!(login_of(entry).unwrap(), expected);
    }
}
