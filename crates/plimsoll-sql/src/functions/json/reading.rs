//! Functions that read JSON from a string.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use plimsoll_connectors::text::quoted;

use super::document::{elements, is_scalar, normal, number, parsed, unquoted};
use super::path::JsonPath;
use crate::functions::by_row::{by_row, values_by_row};
use crate::functions::{Call, Definition};
use crate::scalar::BoundExpr;
use crate::scalar::cast::{cast, cast_plain};
use crate::types::{array_of, type_name};

pub(in crate::functions) const FUNCTIONS: &[Definition] = &[
    ("IS JSON", 1..=1, |call| {
        let kind = call.words_of("OF KIND").unwrap_or_default().to_owned();
        let is = values_by_row(&call, "s", move |texts, _| {
            Ok(parsed(texts[0]).map(|json| match kind.as_str() {
                "SCALAR" => is_scalar(json),
                "ARRAY" => json.starts_with('['),
                "OBJECT" => json.starts_with('{'),
                _ => true,
            }))
        });
        call.other("COALESCE", [is?, BoundExpr::literal(false.into())])
    }),
    ("JSON_EXISTS", 2..=2, |call| {
        call.with_any(&[(1, "$".into())], |call| {
            let (search, has_answer) = (Search::of(&call, &["ON ERROR"])?, !call.clauses.is_empty());
            values_by_row(&call, "ss", move |texts, _| {
                match (search.path.find(texts[0]), search.is_empty(texts[0])) {
                    (Some(_), _) => Ok(Some(true)),
                    (None, false) if has_answer => {
                        Ok(search.otherwise(texts[0])?.map(|answer| answer == "TRUE"))
                    }
                    (None, _) => Ok(Some(false)),
                }
            })
        })
    }),
    ("JSON_VALUE", 2..=2, |call| call.with_any(&[(1, "$".into())], value)),
    ("JSON_QUERY", 2..=2, |call| call.with_any(&[(1, "$".into())], query)),
    ("JSON_UNQUOTE", 1..=1, |call| {
        by_row(&call, "s", |texts, _| {
            // As on Flink, it is enough that the first string is sound, and later quotes are then plain.
            let inner = texts[0]
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
                .filter(|_| parsed(texts[0]).is_some());
            let quoted = inner.map(|inner| {
                format!("\"{}\"", inner.replace("\\\\", "\\u005c").replace("\\\"", "\"").replace('"', "\\\""))
            });
            Ok(Some(quoted.and_then(|json| unquoted(&json)).map_or(texts[0].into(), Cow::Owned)))
        })
    }),
    ("PARSE_JSON", 1..=2, |call| parse(call, true)),
    ("TRY_PARSE_JSON", 1..=2, |call| parse(call, false)),
];

/// A path, and what the call gives if it leads to nothing of use.
struct Search {
    path: JsonPath,
    /// On empty, and on error.
    answers: [Result<Option<String>, ()>; 2],
}

impl Search {
    fn of(call: &Call, allowed: &[&str]) -> Result<Self, String> {
        if let Some((name, _)) =
            call.clauses.iter().find(|(name, _)| !allowed.iter().any(|allowed| name.ends_with(allowed)))
        {
            return Err(format!("{} takes no clause {name}", call.name));
        }
        let answer = |event: &str| {
            Ok::<_, String>(Ok(match (call.words_of(event), call.clause(&format!("DEFAULT {event}"))) {
                (_, Some(default)) => {
                    let text = cast(default.clone(), &DataType::Utf8, call.zone)?;
                    text.constant()
                        .ok_or("a DEFAULT must be a constant")?
                        .try_as_str()
                        .flatten()
                        .map(Into::into)
                }
                (Some("ERROR"), _) => return Ok(Err(())),
                (Some("EMPTY ARRAY"), _) => Some("[]".into()),
                (Some("EMPTY OBJECT"), _) => Some("{}".into()),
                (Some(truth @ ("TRUE" | "FALSE")), _) => Some(truth.into()),
                _ => None,
            }))
        };
        Ok(Self {
            path: JsonPath::new(&call.constant_string(1, "")?)?,
            answers: [answer("ON EMPTY")?, answer("ON ERROR")?],
        })
    }

    fn is_empty(&self, text: &str) -> bool {
        self.path.is_lax && text.trim() != "null"
    }

    fn otherwise(&self, text: &str) -> Result<Option<String>, String> {
        let answer = self.answers[usize::from(!self.is_empty(text))].clone();
        answer.map_err(|()| format!("the path leads to no such value in {}", quoted(text.as_bytes())))
    }
}

fn value(call: Call) -> Result<BoundExpr, String> {
    let search = Search::of(&call, &["RETURNING TYPE", "ON EMPTY", "ON ERROR"])?;
    let wanted = call.clause("RETURNING TYPE").map_or(DataType::Utf8, |it| it.data_type.clone());
    let result = wanted.clone();
    let text = by_row(&call, "ss", move |texts, _| {
        let Some(json) = search.path.find(texts[0]).filter(|json| is_scalar(json)) else {
            return Ok(search.otherwise(texts[0])?.map(Cow::Owned));
        };
        let fits = match wanted {
            DataType::Boolean => json.parse::<bool>().is_ok(),
            _ if wanted.is_integer() => json.parse::<i64>().is_ok(),
            _ => !wanted.is_numeric() || json.parse::<f64>().is_ok(),
        };
        let misfit = || format!("{} is no value of {}", quoted(json.as_bytes()), type_name(&wanted));
        let has_exponent = !json.starts_with(['"', 't', 'f']) && json.contains(['e', 'E']);
        if fits {
            Ok(if has_exponent { number(&json) } else { unquoted(&json) }.map(Cow::Owned))
        } else {
            Err(misfit())
        }
    });
    cast(text?, &result, call.zone)
}

fn query(call: Call) -> Result<BoundExpr, String> {
    let search = Search::of(&call, &["RETURNING TYPE", "ARRAY WRAPPER", "ON EMPTY", "ON ERROR"])?;
    let wrapper = call.words_of("ARRAY WRAPPER").unwrap_or("WITHOUT").to_owned();
    let wanted = call.clause("RETURNING TYPE").map_or(DataType::Utf8, |it| it.data_type.clone());
    let wants_array = wanted == array_of(DataType::Utf8);
    if !wants_array && wanted != DataType::Utf8 {
        return Err("JSON_QUERY returns a STRING or an ARRAY<STRING>".into());
    }
    let find = move |text: &str| {
        let found = search.path.find(text).map(|json| match wrapper.as_str() {
            "WITHOUT" => json,
            "CONDITIONAL" if json.starts_with('[') => json,
            _ => format!("[{json}]").into(),
        });
        match found.filter(|json| !is_scalar(json)) {
            Some(json) if wants_array && json.starts_with('{') => {
                search.answers[1].clone().map_err(|()| "the path leads to no array".into())
            }
            Some(json) => {
                normal(&json, 0).map(Some).ok_or_else(|| "the JSON is nested too deeply".to_owned())
            }
            None => search.otherwise(text),
        }
    };
    if !wants_array {
        return by_row(&call, "ss", move |texts, _| Ok(find(texts[0])?.map(Cow::Owned)));
    }
    values_by_row(&call, "ss", move |texts, _| {
        let text = |json: &str| unquoted(json).filter(|_| json != "null");
        Ok(find(texts[0])?.and_then(|json| Some(Vec::from_iter(elements(&json)?.into_iter().map(text)))))
    })
}

/// There is no `VARIANT`, so it gives the JSON as a string in its normal form.
fn parse(mut call: Call, rejects: bool) -> Result<BoundExpr, String> {
    if let Some(allows_repeats) = call.args.get_mut(1) {
        *allows_repeats = cast_plain(allows_repeats.clone(), &DataType::Int64)?;
    }
    by_row(&call, "si", move |texts, flags| {
        let json = parsed(texts[0]).and_then(|json| Some((json, normal(json, 0)?)));
        // A repeated key is gone from the normal form, and its colon with it.
        let colons = |json: &str| json.replace("\\u003a", ":").replace("\\u003A", ":").matches(':').count();
        match json.filter(|(json, normal)| flags.first() == Some(&1) || colons(json) == colons(normal)) {
            None if rejects => Err(format!("{} is not JSON with each key once", quoted(texts[0].as_bytes()))),
            json => Ok(json.map(|(_, normal)| normal.into())),
        }
    })
}
