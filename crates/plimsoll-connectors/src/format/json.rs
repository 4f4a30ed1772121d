//! Splits JSON objects and arrays into the text of their values.
//!
//! Arrow's JSON reader cannot go on after a bad record, nor say which value was bad.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::columns::{Cell, OTHER_ENCODING};
use super::header::look_alike;
use super::plain_json::PlainObjects;

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The names of the columns that are read, and of any others that the table has.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub wanted: &'a [&'a str],
    pub declared: &'a [&'a str],
}

#[derive(Clone, Copy)]
pub(super) struct Match {
    pub column: usize,
    /// The key is the name in another case, or with other punctuation.
    pub is_loose: bool,
}

impl<'a> Names<'a> {
    pub fn all(wanted: &'a [&'a str]) -> Self {
        Self { wanted, declared: &[] }
    }

    pub fn find(&self, key: &str) -> Option<Match> {
        if let Some(column) = self.wanted.iter().position(|name| *name == key) {
            return Some(Match { column, is_loose: false });
        }
        let column = self.wanted.iter().position(|name| look_alike(name, key))?;
        (!self.declared.contains(&key)).then_some(Match { column, is_loose: true })
    }
}

struct Members<'a, 'de> {
    names: Names<'a>,
    values: &'a mut [Option<&'de RawValue>],
}

impl<'de> Visitor<'de> for Members<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let mut loose = Vec::new();
        while let Some(Text(key)) = object.next_key()? {
            match self.names.find(&key) {
                Some(Match { column, is_loose: false }) => self.values[column] = Some(object.next_value()?),
                Some(Match { column, .. }) => loose.push((column, key, object.next_value::<&RawValue>()?)),
                None => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        loose.retain(|&(column, ..)| self.values[column].is_none());
        for (column, key, value) in &loose {
            if let Some((_, other, _)) = loose.iter().find(|other| other.0 == *column && other.1 != *key) {
                let name = self.names.wanted[*column];
                return Err(A::Error::custom(format!("both `{key}` and `{other}` could be `{name}`")));
            }
            self.values[*column] = Some(*value);
        }
        Ok(())
    }
}

fn reason(error: serde_json::Error) -> String {
    format!("bad JSON: {}", error.to_string().replace("at line 1 column", "at byte"))
}

/// Python writes `NaN` and `Infinity`, which JSON does not have.
#[cold]
fn reason_in(text: &str, error: serde_json::Error) -> String {
    let rest = text.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let word = ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word));
    reason(error)
        + &word.map(|word| format!("; JSON has no {word}, so quote it or write null")).unwrap_or_default()
}

pub(super) fn cell(value: &RawValue) -> Result<Cell<'_>, String> {
    Ok(match value.get().as_bytes() {
        b"null" => None,
        [b'"', inner @ .., _] if !inner.contains(&b'\\') => Some(Cow::Borrowed(inner)),
        [b'"', ..] => Some(serde_json::from_str::<String>(value.get()).map_err(reason)?.into_bytes().into()),
        other => Some(Cow::Borrowed(other)),
    })
}

/// Sets the entry of `values` for each of `names`, to nothing where the object lacks it.
pub(super) fn read_carefully<'de>(
    text: &'de str,
    names: Names,
    values: &mut [Option<Cell<'de>>],
) -> Result<(), String> {
    let (mut parser, mut found) = (serde_json::Deserializer::from_str(text), vec![None; values.len()]);
    parser
        .deserialize_map(Members { names, values: &mut found })
        .and_then(|()| parser.end())
        .map_err(|error| reason_in(text, error))?;
    for (value, found) in values.iter_mut().zip(found) {
        *value = found.map(cell).transpose()?;
    }
    Ok(())
}

/// A column of cells for each of `names`.
pub(super) struct Objects<'a, 'de> {
    names: Names<'a>,
    all_required: bool,
    plain: PlainObjects<'de>,
    values: Vec<Option<Cell<'de>>>,
    pub columns: Vec<Vec<Cell<'de>>>,
}

impl<'a, 'de> Objects<'a, 'de> {
    pub fn new(names: Names<'a>, all_required: bool) -> Self {
        Self {
            names,
            all_required,
            values: vec![None; names.wanted.len()],
            columns: vec![Vec::new(); names.wanted.len()],
            plain: PlainObjects::default(),
        }
    }

    /// Adds a row, or nothing if `text` is not a good object.
    pub fn push(&mut self, text: &'de [u8]) -> Result<(), String> {
        let text = simdutf8::basic::from_utf8(text)
            .map_err(|_| format!("the record is not valid UTF-8{OTHER_ENCODING}"))?;
        if self.plain.read(text, self.names, &mut self.values).is_none() {
            read_carefully(text, self.names, &mut self.values).inspect_err(|_| self.values.fill(None))?;
        }
        if let Some(missing) =
            self.all_required.then(|| self.values.iter().position(Option::is_none)).flatten()
        {
            self.values.fill(None);
            return Err(format!("the field `{}` is missing", self.names.wanted[missing]));
        }
        for (column, value) in self.columns.iter_mut().zip(&mut self.values) {
            column.push(value.take().flatten());
        }
        Ok(())
    }

    pub fn push_nulls(&mut self) {
        self.columns.iter_mut().for_each(|column| column.push(None));
    }
}

pub(super) fn elements(text: &[u8]) -> Option<Vec<Cell<'_>>> {
    serde_json::from_slice::<Vec<&RawValue>>(text).ok()?.into_iter().map(|value| cell(value).ok()).collect()
}

pub(super) fn entries(text: &[u8]) -> Option<Vec<(String, Cell<'_>)>> {
    let members = serde_json::from_slice::<BTreeMap<String, &RawValue>>(text).ok()?;
    members.into_iter().map(|(key, value)| Some((key, cell(value).ok()?))).collect()
}

/// The value that a path such as `meta.time` leads to in an object.
pub(super) fn at_path<'a>(object: &'a [u8], path: &str) -> Cell<'a> {
    path.split('.').try_fold(Cow::Borrowed(object), |object, name| {
        let Cow::Borrowed(text) = object else { return None };
        let names = [name];
        let mut objects = Objects::new(Names::all(&names), false);
        objects.push(text).ok()?;
        objects.columns.pop()?.pop()?
    })
}

/// The text of a field, whose name may be such a path.
pub fn text_at_path(object: &[u8], path: &str) -> Option<String> {
    let names = [path];
    let mut objects = Objects::new(Names::all(&names), false);
    objects.push(object).ok()?;
    let value = objects.columns.pop()?.pop()?.or_else(|| at_path(object, path))?;
    Some(String::from_utf8_lossy(&value).into())
}

/// The members of an object, in their order.
pub(super) fn members(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object.get()).ok()?;
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|(_, value)| value.get().as_ptr());
    Some(members)
}

/// The path and text of each plain value in `line`, if it is an object.
pub(super) fn leaves(line: &[u8]) -> Option<Vec<(String, String)>> {
    fn gather(path: String, value: Value, leaves: &mut Vec<(String, String)>) {
        match value {
            Value::Object(members) => {
                members.into_iter().for_each(|(name, value)| gather(format!("{path}.{name}"), value, leaves));
            }
            Value::String(text) => leaves.push((path, text)),
            other => leaves.push((path, other.to_string())),
        }
    }
    let mut leaves = Vec::new();
    for (name, value) in serde_json::from_slice::<Map<String, Value>>(line).ok()? {
        gather(name, value, &mut leaves);
    }
    Some(leaves)
}
