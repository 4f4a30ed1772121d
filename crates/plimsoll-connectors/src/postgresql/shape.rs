//! Respells the values that the server would misread in a row's JSON.
//!
//! It would match a composite's fields by their exact names only, take a string for a JSON string where a
//! document is meant, and choose the later of two instants that the job's clocks show alike. Such a value
//! is sent as one string, in the text form of its type. Rows are spooled before this, as the job wrote them.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{FixedOffset, NaiveDateTime};
use plimsoll_engine::Zone;
use serde_json::value::RawValue;

use super::link::{Failure, Link};
use crate::options::did_you_mean;

const DESCRIBE_TYPE: &str = "SELECT typbasetype::text, typelem::text, typrelid::text
    FROM pg_catalog.pg_type WHERE oid = $1::oid";
const LIST_ATTRIBUTES: &str = "SELECT attname::text, atttypid::text, format_type(atttypid, atttypmod)
    FROM pg_catalog.pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
/// The server's fixed ids.
const NONE: &str = "0";
const BYTEA: &str = "17";
const JSON: &str = "114";
const JSONB: &str = "3802";
const TIMESTAMPTZ: &str = "1184";

pub(super) type Members<'a> = BTreeMap<String, &'a RawValue>;

/// A column of a table, or a field of a composite type.
pub(super) struct Attribute {
    pub name: String,
    pub type_id: String,
    pub type_name: String,
}

impl Attribute {
    pub fn list(link: &Link, relation_id: &str) -> Result<Vec<Self>, Failure> {
        let found = link.texts(LIST_ATTRIBUTES, &[relation_id])?;
        Ok(found.into_iter().map(|[name, type_id, type_name]| Self { name, type_id, type_name }).collect())
    }

    /// The place of the field's attribute. `missing` starts the message if there is none.
    pub fn find(all: &[Self], field: &Field, missing: &str) -> Result<usize, Failure> {
        // Flink does not quote names, so the server folds them to lower case.
        let named = |wanted: &str| all.iter().position(|attribute| attribute.name == wanted);
        named(field.name()).or_else(|| named(&field.name().to_ascii_lowercase())).ok_or_else(|| {
            let hint = did_you_mean(field.name(), all.iter().map(|attribute| attribute.name.as_str()));
            Failure::lasting(format!("{missing} `{}`{hint}", field.name()))
        })
    }
}

/// What a value of ours is to the server's type, behind any domains.
pub(super) enum Shape {
    Plain,
    /// Its JSON is the document.
    Json,
    /// A string that is the text of a document.
    Document,
    /// A time on the clocks of this zone.
    Instant(Zone),
    /// Ours are in base64.
    Bytes,
    Array(Box<Shape>),
    /// For each of the server's fields, ours and its name.
    Composite(Vec<Option<(String, Shape)>>),
}

fn misfit(cause: serde_json::Error) -> String {
    format!("a value has another type than the job gives it now: {cause}")
}

fn in_quotes(text: String) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn with_offset(time: String, zone: Zone) -> String {
    let wall_ms =
        time.replacen(' ', "T", 1).parse().map(|wall: NaiveDateTime| wall.and_utc().timestamp_millis());
    let offset_s = wall_ms.ok().map(|wall_ms| (wall_ms - zone.instant_ms(wall_ms)) / 1000);
    match offset_s.and_then(|seconds| FixedOffset::east_opt(seconds as i32)) {
        Some(offset) => format!("{time}{offset}"),
        None => time,
    }
}

impl Shape {
    /// `place` names the value in a message.
    pub fn of(link: &Link, ours: &DataType, type_id: &str, zone: Zone, place: &str) -> Result<Self, Failure> {
        let Some([base, element, relation]) = link.texts(DESCRIBE_TYPE, &[type_id])?.pop() else {
            return Ok(Self::Plain);
        };
        Ok(match (ours, type_id) {
            _ if base != NONE => Self::of(link, ours, &base, zone, place)?,
            (DataType::Utf8, JSON | JSONB) => Self::Document,
            (_, JSON | JSONB) => Self::Json,
            (DataType::Timestamp(_, None), TIMESTAMPTZ) if zone != Zone::Utc => Self::Instant(zone),
            (DataType::Binary, BYTEA) => Self::Bytes,
            (DataType::List(inner), _) if element != NONE => {
                // One type holds arrays of any number of dimensions.
                let type_id = if matches!(inner.data_type(), DataType::List(_)) { type_id } else { &element };
                Self::Array(Box::new(Self::of(link, inner.data_type(), type_id, zone, place)?))
            }
            (DataType::Struct(fields), _) if relation != NONE => {
                let theirs = Attribute::list(link, &relation)?;
                let mut shapes: Vec<_> = theirs.iter().map(|_| None).collect();
                for field in fields {
                    let index =
                        Attribute::find(&theirs, field, &format!("the type of `{place}` has no field"))?;
                    let place = format!("{place}.{}", field.name());
                    let shape = Self::of(link, field.data_type(), &theirs[index].type_id, zone, &place)?;
                    if let Some((other, _)) = shapes[index].replace((field.name().clone(), shape)) {
                        return Err(Failure::lasting(format!(
                            "`{place}` and `{other}` are one field on the server"
                        )));
                    }
                }
                Self::Composite(shapes)
            }
            _ => Self::Plain,
        })
    }

    /// A column that is itself a document needs no respelling, since its statement casts it.
    pub fn needs_respelling(&self) -> bool {
        match self {
            Self::Plain | Self::Json | Self::Document => false,
            Self::Instant(_) | Self::Bytes | Self::Composite(_) => true,
            Self::Array(element) => matches!(**element, Self::Document) || element.needs_respelling(),
        }
    }

    /// The value in the text form of the server's type, unless it is NULL.
    fn text(&self, value: &RawValue) -> Result<Option<String>, String> {
        let json = value.get();
        let scalar = || serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        Ok(Some(match self {
            _ if json == "null" => return Ok(None),
            Self::Plain | Self::Document => scalar(),
            Self::Json => json.into(),
            Self::Bytes => format!(
                "\\x{}",
                hex::encode(BASE64_STANDARD.decode(scalar()).map_err(|cause| cause.to_string())?)
            ),
            Self::Instant(zone) => with_offset(scalar(), *zone),
            Self::Array(element) => {
                let spell = |value| {
                    Ok(match element.text(value)? {
                        None => "NULL".into(),
                        Some(text) if matches!(**element, Self::Array(_)) => text,
                        Some(text) => in_quotes(text),
                    })
                };
                let values: Vec<&RawValue> = serde_json::from_str(json).map_err(misfit)?;
                format!(
                    "{{{}}}",
                    values.into_iter().map(spell).collect::<Result<Vec<_>, String>>()?.join(",")
                )
            }
            Self::Composite(fields) => {
                let mut members: Members = serde_json::from_str(json).map_err(misfit)?;
                let spell = |field: &Option<(String, Self)>| {
                    let text =
                        field.as_ref().and_then(|(name, shape)| Some(shape.text(members.remove(name)?)));
                    Ok(text.transpose()?.flatten().map(in_quotes).unwrap_or_default())
                };
                let texts = fields.iter().map(spell).collect::<Result<Vec<_>, String>>()?;
                if let Some(name) = members.keys().next() {
                    return Err(format!("a value has a field `{name}`, which the job no longer has"));
                }
                format!("({})", texts.join(","))
            }
        }))
    }
}

/// `shapes` are those of the columns that need it, by our names.
pub(super) fn respell(row: &[u8], shapes: &BTreeMap<String, Shape>) -> Result<String, String> {
    let members: Members = serde_json::from_slice(row).map_err(misfit)?;
    let spell = |(name, value): (String, &RawValue)| {
        Ok(match shapes.get(&name) {
            Some(shape) => format!("{}:{}", serde_json::json!(name), serde_json::json!(shape.text(value)?)),
            None => format!("{}:{value}", serde_json::json!(name)),
        })
    };
    Ok(format!("{{{}}}", members.into_iter().map(spell).collect::<Result<Vec<_>, String>>()?.join(",")))
}
