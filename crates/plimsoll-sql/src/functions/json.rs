//! Paths into JSON, as Flink's library Jayway JsonPath spells those that lead to one value.

use std::collections::BTreeMap;

use serde_json::Deserializer;
use serde_json::value::RawValue;

enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i32),
}

pub(super) struct JsonPath(Vec<Step>);

impl JsonPath {
    pub fn new(written: &str) -> Result<Self, String> {
        // A value that is missing is NULL in either mode.
        let is_mode = |word: &str| ["lax", "strict"].iter().any(|mode| word.eq_ignore_ascii_case(mode));
        let path = match written.trim().split_once(char::is_whitespace) {
            Some((mode, path)) if is_mode(mode) => path.trim_start(),
            _ => written.trim(),
        };
        let path = path.strip_prefix(['$', '@']).map_or_else(|| format!(".{path}"), Into::into);
        let (mut steps, mut rest) = (Vec::new(), path.as_str());
        while !rest.is_empty() {
            let (step, after) = first_step(rest).ok_or_else(|| {
                format!(
                    "the path is not understood from `{rest}` on; JSON_VALUE takes a plain path, \
                     such as '$.a.b[0]' or '$[\"a.b\"]'"
                )
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }

    /// The string, number or boolean at the path. A number keeps its spelling.
    pub fn value_in(&self, text: &str) -> Option<String> {
        // As on Flink, what follows the first value is passed over.
        let found = self.0.iter().try_fold(text, |json, step| {
            let values = Deserializer::from_str(json);
            let part: &RawValue = match *step {
                Step::Key(ref key) => values.into_iter::<BTreeMap<String, _>>().next()?.ok()?.remove(key)?,
                Step::Index(index) => {
                    let elements = values.into_iter::<Vec<&RawValue>>().next()?.ok()?;
                    let start = if index < 0 { elements.len() } else { 0 };
                    elements.get(start.checked_add_signed(index as isize)?)?
                }
            };
            Some(part.get())
        })?;
        let value = Deserializer::from_str(found).into_iter::<&RawValue>().next()?.ok()?.get();
        match value.bytes().next()? {
            b'"' => serde_json::from_str(value).ok(),
            b'{' | b'[' | b'n' => None,
            _ => Some(value.into()),
        }
    }
}

/// The step that `path` starts with, and the rest.
fn first_step(path: &str) -> Option<(Step, &str)> {
    if let Some(inside) = path.strip_prefix(".[").or(path.strip_prefix('[')).map(str::trim_start) {
        let (step, rest) = if inside.starts_with(['"', '\'']) {
            quoted_key(inside)?
        } else {
            let (index, rest) = inside.split_at(inside.find(']')?);
            (Step::Index(index.trim_end().parse().ok()?), rest)
        };
        return Some((step, rest.trim_start().strip_prefix(']')?));
    }
    let path = path.strip_prefix('.')?;
    if path.starts_with('"') {
        return quoted_key(path);
    }
    let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    // These would be a wildcard, a filter, a function or a slip.
    let is_plain = !key.is_empty()
        && key.trim() == key
        && !key.contains(['*', '?', '(', ']', '"', '\'', '\\'])
        && !key.contains(" $");
    is_plain.then(|| (Step::Key(key.into()), rest))
}

/// `text` starts with its quote.
fn quoted_key(text: &str) -> Option<(Step, &str)> {
    let (mut characters, mut units) = (text.chars(), Vec::new());
    let quote = characters.next()?;
    loop {
        let character = match characters.next()? {
            '\\' => match characters.next()? {
                'u' => {
                    let (digits, rest) = characters.as_str().split_at_checked(4)?;
                    units.push(u16::from_str_radix(digits, 16).ok()?);
                    characters = rest.chars();
                    continue;
                }
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            end if end == quote => {
                return Some((Step::Key(String::from_utf16(&units).ok()?), characters.as_str()));
            }
            other => other,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
}
