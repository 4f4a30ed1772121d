//! Regular expressions, as Java reads and applies them, and `SIMILAR TO`.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion_common::ScalarValue;
use regex::{CaptureLocations, Captures, Regex};

use super::by_row::{affordable, by_row, by_row_with, values_by_row};
use super::{Build, Call, Definition};
use crate::scalar::BoundExpr;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("REGEXP", 2..=2, |call| {
        call.with_any_or(&[(1, "a".into())], Some(false.into()), |call| {
            let pattern = Pattern::of(&call)?;
            values_by_row(&call, "ss", move |texts, _| pattern.is_in(texts[0]).map(Some))
        })
    }),
    ("REGEXP_EXTRACT", 2..=3, |call| {
        call.with_any_or(&[(1, "a".into())], Some(ScalarValue::Null), |call| {
            let pattern = Pattern::of(&call)?;
            by_row_with(&call, "ssi", None, move |scratch, texts, numbers| {
                let found = pattern.group_from(
                    texts[0],
                    0,
                    numbers.first().map_or(0, |&group| group as usize),
                    scratch,
                )?;
                Ok(found.and_then(|(_, group)| Some(texts[0][group?].into())))
            })
        })
    }),
    ("REGEXP_REPLACE", 3..=3, |call| {
        call.with_any_or(&[(1, "a".into())], Some(ScalarValue::Null), |call| {
            let pattern = Pattern::of(&call)?;
            by_row(&call, "sss", move |texts, _| {
                let pieces = pattern.split(texts[0])?;
                affordable(pieces.len() as i64 - 1, texts[2].len())?;
                Ok(Some(pieces.join(texts[2]).into()))
            })
        })
    }),
    ("REGEXP_COUNT", 2..=2, |call| {
        or_null(call, |call| {
            let pattern = Pattern::of(&call)?;
            values_by_row(&call, "ss", move |texts, _| Ok(Some(pattern.matches(texts[0], 0)?.len() as i32)))
        })
    }),
    ("REGEXP_EXTRACT_ALL", 2..=3, |call| {
        or_null(call, |call| {
            let pattern = Pattern::of(&call)?;
            values_by_row(&call, "ssi", move |texts, numbers| {
                let group = usize::try_from(*numbers.first().unwrap_or(&1))
                    .ok()
                    .filter(|&group| group < pattern.groups());
                let found = group.map(|group| pattern.matches(texts[0], group)).transpose()?;
                Ok(found.map(|found| {
                    Vec::from_iter(found.into_iter().map(|(_, group)| Some(texts[0][group?].to_owned())))
                }))
            })
        })
    }),
    ("REGEXP_INSTR", 2..=2, |call| {
        or_null(call, |call| {
            let pattern = Pattern::of(&call)?;
            values_by_row(&call, "ss", move |texts, _| {
                let found = pattern.group_from(texts[0], 0, 0, &mut None)?;
                Ok(Some(found.map_or(0, |(whole, _)| texts[0][..whole.start].chars().count() as i32 + 1)))
            })
        })
    }),
    ("REGEXP_SUBSTR", 2..=2, |call| or_null(call, |call| call.other("REGEXP_EXTRACT", &call.args[..]))),
    ("SIMILAR TO", 2..=3, |call| {
        call.with_any(&[(1, "a".into()), (2, "\\".into())], |call| {
            let escape = call.constant_string(2, "")?.chars().next();
            let pattern = Pattern::new(&similar(&call.constant_string(1, "")?, escape)?)?;
            values_by_row(&call, "sss", move |texts, _| pattern.is_in(texts[0]).map(Some))
        })
    }),
];

/// As Flink documents for these, a malformed pattern gives NULL even as a constant.
fn or_null(mut call: Call, build: Build) -> Result<BoundExpr, String> {
    if let (Ok(_), Err(why)) = (call.constant_string(1, ""), Pattern::of(&call)) {
        tracing::warn!("{} will give only NULL: {why}", call.name);
        call.args[1] = BoundExpr::literal(ScalarValue::Utf8(None));
    }
    call.with_any_or(&[(1, "a".into())], Some(ScalarValue::Null), build)
}

/// Where a match is, and where a group of it is.
type Found = (Range<usize>, Option<Range<usize>>);

/// Only one that looks around or refers back may take more than linear time, and its steps are bounded.
#[derive(Clone)]
pub(super) enum Pattern {
    Linear(Arc<Regex>),
    Backtracking(Arc<fancy_regex::Regex>),
}

/// In Java these classes are of ASCII only, and `\Q` quotes up to `\E`.
fn from_java(pattern: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let classes = "Alpha|Digit|Alnum|Lower|Upper|Punct|Graph|Print|Blank|Cntrl|XDigit|Space|ASCII";
        Regex::new(&format!(r"(?s)\\(?:Q(.*?)(?:\\E|\z)|[pP]\{{({classes})\}}|.)")).expect("it is valid")
    });
    let translate = |found: &Captures| {
        let letter = found[0].chars().nth(1).unwrap_or_default();
        let class = match (letter.to_ascii_lowercase(), found.get(1), found.get(2)) {
            (_, Some(quoted), _) => return regex::escape(quoted.as_str()),
            (_, _, Some(class)) => class.as_str(),
            ('d', ..) => "digit",
            ('s', ..) => "space",
            ('w', ..) => "word",
            ('<' | '>', ..) => return letter.into(),
            _ => return found[0].into(),
        };
        format!("[[:{}{}:]]", if letter.is_lowercase() { "" } else { "^" }, class.to_lowercase())
    };
    ESCAPE.replace_all(pattern, translate).into()
}

impl Pattern {
    pub fn new(written: &str) -> Result<Self, String> {
        let pattern = from_java(written);
        Regex::new(&pattern).map(|regex| Self::Linear(regex.into())).or_else(|error| {
            let is_fancy = ["look-around", "backreferences", "unrecognized flag"]
                .iter()
                .any(|why| error.to_string().contains(why));
            let regex = is_fancy.then(|| fancy_regex::Regex::new(&pattern).ok()).flatten();
            // The message quotes the pattern, so it comes from the one that was written.
            let why = || format!("bad regular expression: {}", Regex::new(written).err().unwrap_or(error));
            Ok(Self::Backtracking(regex.ok_or_else(why)?.into()))
        })
    }

    fn of(call: &Call) -> Result<Self, String> {
        Self::new(&call.constant_string(1, "")?)
    }

    /// With the whole match.
    fn groups(&self) -> usize {
        match self {
            Self::Linear(regex) => regex.captures_len(),
            Self::Backtracking(regex) => regex.captures_len(),
        }
    }

    fn is_in(&self, text: &str) -> Result<bool, String> {
        match self {
            Self::Linear(regex) => Ok(regex.is_match(text)),
            Self::Backtracking(regex) => regex.is_match(text).map_err(|error| error.to_string()),
        }
    }

    fn group_from(
        &self,
        text: &str,
        from: usize,
        group: usize,
        scratch: &mut Option<CaptureLocations>,
    ) -> Result<Option<Found>, String> {
        Ok(match self {
            Self::Linear(regex) if group == 0 => {
                regex.find_at(text, from).map(|whole| (whole.range(), Some(whole.range())))
            }
            Self::Linear(regex) => {
                let groups = scratch.get_or_insert_with(|| regex.capture_locations());
                regex
                    .captures_read_at(groups, text, from)
                    .map(|whole| (whole.range(), groups.get(group).map(|(start, end)| start..end)))
            }
            Self::Backtracking(regex) => {
                let groups = regex.captures_from_pos(text, from).map_err(|error| error.to_string())?;
                groups.and_then(|groups| {
                    Some((groups.get(0)?.range(), groups.get(group).map(|group| group.range())))
                })
            }
        })
    }

    /// An empty match may follow straight after another.
    fn matches(&self, text: &str, group: usize) -> Result<Vec<Found>, String> {
        let (mut matches, mut from, mut scratch) = (Vec::new(), 0, None);
        while from <= text.len()
            && let Some((whole, group)) = self.group_from(text, from, group, &mut scratch)?
        {
            from = whole.end
                + if whole.is_empty() {
                    text[whole.end..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
            matches.push((whole, group));
        }
        Ok(matches)
    }

    pub fn split<'t>(&self, text: &'t str) -> Result<Vec<&'t str>, String> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for (whole, _) in self.matches(text, 0)? {
            pieces.push(&text[from..whole.start]);
            from = whole.end;
        }
        pieces.push(&text[from..]);
        Ok(pieces)
    }

    pub fn split_once<'t>(&self, text: &'t str) -> Result<Option<(&'t str, &'t str)>, String> {
        Ok(self
            .group_from(text, 0, 0, &mut None)?
            .map(|(whole, _)| (&text[..whole.start], &text[whole.end..])))
    }
}

/// The regular expression that a pattern of `SIMILAR TO` stands for.
fn similar(pattern: &str, escape: Option<char>) -> Result<String, String> {
    let (mut regex, mut characters, mut is_in_class) = (String::new(), pattern.chars(), false);
    while let Some(c) = characters.next() {
        let class = characters.as_str().strip_prefix(':').and_then(|rest| rest.split_once(":]"));
        match (c, class) {
            _ if Some(c) == escape => {
                let escaped = characters.next().filter(|&next| next == c || "[]()|^-+*_%?{}".contains(next));
                regex += &regex::escape(
                    &escaped.ok_or("the escape character comes before a special character")?.to_string(),
                );
            }
            ('[', Some((class, rest))) if is_in_class => {
                regex += &match class.to_lowercase().as_str() {
                    "space" => " ".into(),
                    class => format!("[:{}:]", class.trim_start_matches("white")),
                };
                characters = rest.chars();
            }
            ('_', _) if !is_in_class => regex.push('.'),
            ('%', _) if !is_in_class => regex += "(?s:.*)",
            ('\\' | '$', _) => regex.extend(['\\', c]),
            _ => {
                is_in_class = c == '[' || (is_in_class && c != ']');
                regex.push(c);
            }
        }
    }
    Ok(format!(r"\A(?:{regex})\z"))
}
