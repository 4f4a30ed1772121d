//! Paths into JSON, as Flink's library Jayway JsonPath spells them.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::document::{MAX_DEPTH, array, children, elements, is_scalar, member, parsed};

/// A negative index counts from the end.
enum Step {
    Key(String),
    Indexes(Vec<i32>),
    Slice(i32, i32),
    All,
    /// The value and all within it.
    Descendants,
    /// It keeps the elements that pass all the comparisons of one of these lists.
    Filter(Vec<Vec<Comparison>>),
    Length,
}

struct Comparison {
    path: JsonPath,
    operator: String,
    value: Value,
}

pub(super) struct JsonPath {
    steps: Vec<Step>,
    /// What is not there is then empty, and no error.
    pub is_lax: bool,
}

impl Comparison {
    fn holds_for(&self, json: &str) -> bool {
        let own = self.path.find(json).and_then(|own| serde_json::from_str::<Value>(&own).ok());
        let order = own.and_then(|own| match (own, &self.value) {
            (Value::Number(a), Value::Number(b)) => a.as_f64().partial_cmp(&b.as_f64()),
            (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
            (a, b) => (a == *b).then_some(Ordering::Equal),
        });
        match (self.operator.as_str(), order) {
            ("!=", order) => order != Some(Ordering::Equal),
            (operator, Some(order)) => operator.contains(['<', '=', '>'][(order as i8 + 1) as usize]),
            (_, None) => false,
        }
    }
}

fn add_descendants<'t>(json: &'t str, depth: usize, found: &mut Vec<&'t str>) {
    found.push(json);
    children(json)
        .into_iter()
        .filter(|_| depth < MAX_DEPTH)
        .for_each(|child| add_descendants(child, depth + 1, found));
}

impl Step {
    fn leads_to_one(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Length)
            || matches!(self, Self::Indexes(indexes) if indexes.len() == 1)
    }

    fn add_values<'t>(&self, json: &'t str, found: &mut Vec<&'t str>) {
        let place = |index: i32, len: usize| {
            if index < 0 { len.checked_add_signed(index as isize) } else { Some(index as usize) }
        };
        match self {
            Self::Key(key) => found.extend(member(json, key)),
            Self::Indexes(indexes) => {
                let all = elements(json).unwrap_or_default();
                found.extend(indexes.iter().filter_map(|&index| all.get(place(index, all.len())?)));
            }
            &Self::Slice(from, to) => {
                let all = elements(json).unwrap_or_default();
                found.extend(
                    all.iter()
                        .take(place(to, all.len()).unwrap_or(0))
                        .skip(place(from, all.len()).unwrap_or(0)),
                );
            }
            Self::All => found.extend(children(json)),
            Self::Descendants => add_descendants(json, 0, found),
            Self::Filter(any) => {
                let passes = |json: &&str| {
                    any.iter().any(|all| all.iter().all(|comparison| comparison.holds_for(json)))
                };
                found.extend(elements(json).unwrap_or(vec![json]).into_iter().filter(passes));
            }
            Self::Length => found.extend((!is_scalar(json)).then_some(json)),
        }
    }
}

impl JsonPath {
    pub fn new(written: &str) -> Result<Self, String> {
        let is_mode = |word: &str| ["lax", "strict"].iter().any(|mode| word.eq_ignore_ascii_case(mode));
        let (mode, path) = written
            .trim()
            .split_once(char::is_whitespace)
            .filter(|(mode, _)| is_mode(mode))
            .unwrap_or(("", written));
        let path =
            path.trim().strip_prefix(['$', '@']).map_or_else(|| format!(".{}", path.trim()), Into::into);
        let (mut steps, mut rest) = (Vec::new(), path.as_str());
        while !rest.is_empty() {
            let (step, after) = first_step(rest).ok_or_else(|| {
                format!("the path is not understood from `{rest}` on; write one such as '$.a.b[0]', '$[\"a.b\"]' or '$.a[*].b'")
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { steps, is_lax: mode.eq_ignore_ascii_case("lax") })
    }

    /// The JSON at the path, unless that is `null`. A path that can lead to several values gives an array.
    pub fn find<'t>(&self, text: &'t str) -> Option<Cow<'t, str>> {
        let (mut values, mut next, mut is_one) = (
            vec![if self.steps.first().is_some_and(Step::leads_to_one) { text } else { parsed(text)? }],
            Vec::new(),
            true,
        );
        for step in &self.steps {
            let needs_a_key = is_one && !values.is_empty() && !self.is_lax && matches!(step, Step::Key(_));
            values.drain(..).for_each(|json| step.add_values(json, &mut next));
            (!needs_a_key || !next.is_empty()).then_some(())?;
            (values, next, is_one) = (next, values, is_one && step.leads_to_one());
        }
        let result = |json: &'t str| match self.steps.last() {
            Some(Step::Length) => children(json).len().to_string().into(),
            _ => Cow::Borrowed(json),
        };
        if is_one {
            values.pop().filter(|&json| json != "null").map(result)
        } else {
            Some(array(values.into_iter().map(result)).into())
        }
    }
}

/// `0`, `0,2` or `1:3`.
fn places(text: &str) -> Option<Step> {
    let index = |text: &str, default: i32| {
        if text.trim().is_empty() { Some(default) } else { text.trim().parse().ok() }
    };
    Some(match text.split_once(':') {
        Some((from, to)) => Step::Slice(index(from, 0)?, index(to, i32::MAX)?),
        None => Step::Indexes(text.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>()?),
    })
}

/// Comparisons apart by `&&` and `||`, up to `)]`.
fn filter(mut rest: &str) -> Option<(Step, &str)> {
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\A\s*(@[^\s<>=!?]*)\s*([=!]=|[<>]=?)\s*("[^"]*"|'[^']*'|[\w.+-]+)\s*(&&|\|\||\)\])"#)
            .expect("it is valid")
    });
    let (mut any, mut all) = (Vec::new(), Vec::new());
    loop {
        let (whole, [path, operator, value, end]) = TERM.captures(rest)?.extract();
        let value = if value.starts_with('\'') {
            value.trim_matches('\'').into()
        } else {
            serde_json::from_str(value).ok()?
        };
        all.push(Comparison { path: JsonPath::new(path).ok()?, operator: operator.into(), value });
        rest = &rest[whole.len()..];
        any.extend((end != "&&").then(|| std::mem::take(&mut all)));
        if end == ")]" {
            return Some((Step::Filter(any), rest));
        }
    }
}

/// The step that `path` starts with, and the rest.
fn first_step(path: &str) -> Option<(Step, &str)> {
    if let Some(rest) = [".*", "[*]", ".[*]"].iter().find_map(|all| path.strip_prefix(all)) {
        return Some((Step::All, rest));
    }
    if path.starts_with("..") {
        return Some((Step::Descendants, &path[1..]));
    }
    if let Some(rest) = [".length()", ".size()"].iter().find_map(|call| path.strip_prefix(call)) {
        return rest.is_empty().then_some((Step::Length, rest));
    }
    if let Some(conditions) = path.strip_prefix("[?(").or(path.strip_prefix(".[?(")) {
        return filter(conditions);
    }
    if let Some(inside) = path.strip_prefix(".[").or(path.strip_prefix('[')).map(str::trim_start) {
        let (step, rest) = if inside.starts_with(['"', '\'']) {
            quoted_key(inside)?
        } else {
            let (index, rest) = inside.split_at(inside.find(']')?);
            (places(index)?, rest)
        };
        return Some((step, rest.trim_start().strip_prefix(']')?));
    }
    let path = path.strip_prefix('.')?;
    if path.starts_with('"') {
        return quoted_key(path);
    }
    let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    // These would be another function, or a slip.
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
