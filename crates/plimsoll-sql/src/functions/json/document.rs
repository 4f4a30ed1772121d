//! The parts of a JSON text, found only when they are asked for, and the one spelling in which Flink writes them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer as _, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// Nothing deeper is searched or written.
pub(super) const MAX_DEPTH: usize = 128;

/// As on Flink, what follows the first value is passed over.
pub(super) fn parsed(text: &str) -> Option<&str> {
    Some(Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get())
}

/// Finds the last value of a key, and keeps nothing of the others.
struct Member<'k>(&'k str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = object.next_entry::<&RawValue, _>()? {
            let inner = &key.get()[1..key.get().len() - 1];
            let is_it = if inner.contains('\\') {
                unquoted(key.get()).is_some_and(|key| key == self.0)
            } else {
                inner == self.0
            };
            found = if is_it { Some(value) } else { found };
        }
        Ok(found)
    }
}

pub(super) fn member<'t>(json: &'t str, key: &str) -> Option<&'t str> {
    Some(Deserializer::from_str(json).deserialize_map(Member(key)).ok()??.get())
}

fn members(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    Deserializer::from_str(json).into_iter().next()?.ok()
}

pub(super) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = Deserializer::from_str(json).into_iter().next()?.ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// The values in an array or an object, in the order of the text.
pub(super) fn children(json: &str) -> Vec<&str> {
    let mut values = elements(json)
        .or_else(|| Some(members(json)?.into_values().map(RawValue::get).collect()))
        .unwrap_or_default();
    values.sort_by_key(|value| value.as_ptr());
    values
}

pub(super) fn is_scalar(json: &str) -> bool {
    !json.starts_with(['[', '{'])
}

pub(super) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(super) fn array<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> String {
    let values = Vec::from_iter(values);
    format!("[{}]", Vec::from_iter(values.iter().map(AsRef::as_ref)).join(","))
}

pub(super) fn object<K: AsRef<str>, V: AsRef<str>>(members: BTreeMap<K, V>) -> String {
    let members = members.iter().map(|(key, value)| format!("{}:{}", string(key.as_ref()), value.as_ref()));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// As Java's `BigDecimal` spells it.
pub(super) fn number(text: &str) -> Option<String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{:0>1}", [whole, fraction].concat().trim_start_matches('0'));
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    let (exponent, sign) = (digits.len() as i64 - 1 - scale, if digits == "0" { "" } else { sign });
    let pointed = |digits: &str, at: usize| {
        format!("{sign}{}{}{}", &digits[..at], if at < digits.len() { "." } else { "" }, &digits[at..])
    };
    if scale < 0 || exponent < -6 {
        return Some(format!("{}E{exponent:+}", pointed(&digits, 1)));
    }
    let digits = "0".repeat((scale as usize + 1).saturating_sub(digits.len())) + &digits;
    Some(pointed(&digits, digits.len() - scale as usize))
}

/// With no spaces, and with its keys in order.
pub(super) fn normal(json: &str, depth: usize) -> Option<String> {
    let inner = |json: &str| normal(json, depth + 1);
    match json.bytes().next().filter(|_| depth < MAX_DEPTH)? {
        b'{' => Some(object(
            members(json)?
                .into_iter()
                .map(|(key, value)| Some((key, inner(value.get())?)))
                .collect::<Option<_>>()?,
        )),
        b'[' => Some(array(elements(json)?.into_iter().map(inner).collect::<Option<Vec<_>>>()?)),
        b'"' => Some(string(&serde_json::from_str::<String>(json).ok()?)),
        b'-' | b'0'..=b'9' => number(json),
        _ => Some(json.into()),
    }
}

/// A string without its quotes, and anything else as it is spelled.
pub(super) fn unquoted(json: &str) -> Option<String> {
    if json.starts_with('"') { serde_json::from_str(json).ok() } else { Some(json.into()) }
}
