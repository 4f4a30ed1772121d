//! The options of a table or a job, and the spellings of their values.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::text::as_it_looks;

/// An option whose name has one of these, in any letter case, is never shown.
pub const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "jaas",
    "key.pem",
    "keystore.key",
    "oauthbearer.config",
];

pub fn is_secret(option_name: &str) -> bool {
    let name = option_name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// What is wrong, and with which option, so that the message can point at it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    pub key: String,
    pub message: String,
}

impl OptionError {
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into() }
    }
}

/// It has no `Debug`, since values may be secrets.
#[derive(Clone, Default)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn required(&self, key: &str) -> Result<&str, OptionError> {
        self.text(key).ok_or_else(|| OptionError::new(key, format!("the option '{key}' is missing")))
    }

    pub fn parsed<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, OptionError> {
        self.text(key).map(parse).transpose().map_err(|why| OptionError::new(key, format!("'{key}': {why}")))
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, OptionError> {
        self.parsed(key, parse_duration)
    }

    pub fn count(&self, key: &str) -> Result<Option<usize>, OptionError> {
        self.parsed(key, |text| text.trim().parse().map_err(|_| format!("`{text}` is not a whole number")))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, OptionError> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, OptionError> {
        self.parsed(key, |text| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            let names = || choices.iter().map(|(name, _)| format!("'{name}'")).collect::<Vec<_>>().join(", ");
            chosen.map(|&(_, value)| value).ok_or_else(|| format!("'{text}' is not one of {}", names()))
        })
    }

    /// Refuses any option that is not in `known`, where a name that ends in a dot is a prefix.
    pub fn allow_only(&self, known: &[&str]) -> Result<(), OptionError> {
        let is_known = |key: &str| {
            known.iter().any(|name| *name == key || (name.ends_with('.') && key.starts_with(name)))
        };
        self.0.keys().find(|key| !is_known(key)).map_or(Ok(()), |key| {
            Err(OptionError::new(
                key,
                format!("unknown option '{key}'{}", did_you_mean(key, known.iter().copied())),
            ))
        })
    }
}

/// The end of a message that suggests the nearest of `names`, or nothing if none is near.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |name: &str| strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase());
    let nearest = names.into_iter().map(|name| (distance(name), name)).min();
    let near_enough = nearest.filter(|&(distance, name)| {
        distance <= wrong.len().max(name.len()).div_ceil(3) && distance < wrong.len()
    });
    let Some((distance, name)) = near_enough else { return String::new() };
    if distance > 0 && as_it_looks(name) == as_it_looks(wrong) {
        return format!("; `{name}` looks the same, but has another kind of space or of accent");
    }
    format!("; did you mean `{name}`?")
}

/// A part of a URL.
pub(crate) fn percent_decoded(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_at_checked(2).map(|(hex, rest)| (u8::from_str_radix(hex, 16), rest)) {
            Some((Ok(byte), rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            _ => bytes.extend([b'%'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

/// As Flink spells it: a number and a unit, which is milliseconds if there is none.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const MAX_SECONDS: f64 = 1e10;
    let seconds = number_and_unit(text).and_then(|(number, unit)| match unit.as_str() {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(number / 1000.0),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(number),
        "m" | "min" | "minute" | "minutes" => Some(number * 60.0),
        "h" | "hour" | "hours" => Some(number * 3600.0),
        "d" | "day" | "days" => Some(number * 86_400.0),
        _ => None,
    });
    let seconds = seconds.filter(|&seconds| seconds <= MAX_SECONDS);
    let duration = seconds.map(|seconds| Duration::from_micros((seconds * 1e6).round() as u64));
    duration.ok_or_else(|| format!("`{text}` is not a duration such as 250ms, 5s, 10min, 2h or 1d"))
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = number_and_unit(text).and_then(|(number, unit)| {
        let unit = unit.trim_end_matches("bytes").trim_end_matches('b').trim_end_matches('i');
        let power = ["", "k", "m", "g", "t"].iter().position(|name| *name == unit)?;
        Some((number * 1024f64.powi(power as i32)) as usize)
    });
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| format!("`{text}` is not a size such as 512KB or 128MB"))
}

/// A share above 0 and below 1, as a fraction or a percentage.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        // Moving the point in the text gives the very number that the fraction would.
        Some(percent) => format!("{}e-2", percent.trim()).parse(),
        None => text.trim().parse::<f64>(),
    };
    let share = share.ok().filter(|&share| share > 0.0 && share < 1.0);
    share.ok_or_else(|| format!("`{text}` is not a share above 0 and below 1, such as 0.001 or 0.1%"))
}
