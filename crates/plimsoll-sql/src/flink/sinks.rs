//! Tables that are written, and the bare `SELECT`.

use arrow::datatypes::{Field, Fields};
use plimsoll_connectors::format::{Encoder, Format};
use plimsoll_connectors::{OptionError, parse_size};
use serde_json::{Value, json};
use sqlparser::ast::Ident;

use super::sources::path_of;
use super::words::quoted;
use super::{Translator, connector_of, extend, flink_type, format_json, kafka, refusal, refuse_option};
use crate::column::Column;
use crate::error::Result;
use crate::table::TableDef;

const DEFAULT_ROLL_BYTES: usize = 128 << 20;

/// The query's columns as `fields`. `place` says which of its `count` columns gives each, if any does.
fn assigned(sql: &str, count: usize, fields: &Fields, place: impl Fn(usize) -> Option<usize>) -> String {
    let values = fields.iter().enumerate().map(|(index, field)| {
        let value = place(index).map_or("NULL".into(), |place| format!("given{place}"));
        format!("CAST({value} AS {}) AS written{index}", flink_type(field.data_type()))
    });
    let given: Vec<_> = (0..count).map(|index| format!("given{index}")).collect();
    format!(
        "SELECT {} FROM ({sql}) AS {} ({})",
        values.collect::<Vec<_>>().join(", "),
        quoted("$rows"),
        given.join(", ")
    )
}

pub(super) fn encoding(columns: impl IntoIterator<Item = usize>, format: Value) -> Value {
    json!({"columns": columns.into_iter().collect::<Vec<_>>(), "format": format})
}

impl Translator<'_> {
    pub(super) fn insert(&mut self, name: &str, listed: &[Ident], sql: &str) -> Result<()> {
        let fields =
            &self.table(name).ok_or_else(|| refusal(self.place, "a view cannot be written to"))?.spec.columns;
        let sql = match listed {
            [] => assigned(sql, fields.len(), fields, Some),
            _ => assigned(sql, listed.len(), fields, |index| {
                listed.iter().position(|column| column.value == *fields[index].name())
            }),
        };
        self.inserts.entry(name.into()).or_insert((self.place, Vec::new())).1.push(sql);
        Ok(())
    }

    pub(super) fn print(&mut self, columns: &[Column], sql: &str) {
        let fields: Fields = columns
            .iter()
            .map(|column| Field::new(&column.name, column.value.data_type.clone(), true))
            .collect();
        // Two results may have one name.
        let numbered = fields.iter().enumerate().map(
            |(index, field)| json!({"name": format!("column{index}"), "type": flink_type(field.data_type())}),
        );
        self.add(json!({
            "kind": "sink", "name": "$printed", "table": "results", "columns": numbered.collect::<Vec<_>>(),
            "sql": assigned(sql, fields.len(), &fields, Some), "required": [], "is_printed": true,
        }));
        self.translation.printed = Some(fields);
    }

    pub(super) fn sink(&mut self, name: &str, sql: &str) -> Result<()> {
        let Some(table) = self.table(name) else { return Ok(()) };
        super::refuse_local_options(table)?;
        let fields = &table.spec.columns;
        let columns =
            fields.iter().map(|field| json!({"name": field.name(), "type": flink_type(field.data_type())}));
        let mut step = json!({
            "kind": "sink", "name": format!("{name}$written"), "table": name, "sql": sql,
            "columns": columns.collect::<Vec<_>>(), "number": self.translation.steps.len(),
            "required": (0..fields.len()).filter(|&index| !fields[index].is_nullable()).collect::<Vec<_>>(),
        });
        let own = match connector_of(table).as_str() {
            "filesystem" => files(table).map_err(|error| table.blame(error))?,
            "kafka" => kafka::sink(table, &mut self.translation)?,
            "print" => {
                let mut format = format_json(&Format::Csv(Default::default()));
                format["is_iso"] = true.into();
                json!({"is_printed": true, "value": encoding(0..fields.len(), format)})
            }
            "blackhole" => Value::Null,
            own @ ("jdbc" | "upsert-kafka") => {
                let why = format!(
                    "plimsoll cannot write through the '{own}' connector; run this job without --flink"
                );
                return Err(refuse_option(table, "connector", &why));
            }
            other => {
                return Err(refuse_option(table, "connector", &format!("there is no '{other}' connector")));
            }
        };
        extend(&mut step, own);
        self.add(step);
        Ok(())
    }
}

fn files(table: &TableDef) -> Result<Value, OptionError> {
    let (spec, format) = (&table.spec, Format::from_options(&table.spec.options)?);
    let in_files = || (0..spec.columns.len()).filter(|column| !spec.partitioned_by.contains(column));
    let has_header = matches!(&format, Format::Csv(csv) if csv.header == Some(true));
    let header = if has_header {
        Encoder::for_format(&spec.columns, in_files(), &format).header()
    } else {
        Vec::new()
    };
    Ok(json!({
        "folder": path_of(spec).0.to_string_lossy(), "header": String::from_utf8_lossy(&header),
        "value": encoding(in_files(), format_json(&format)),
        "key": encoding(spec.partitioned_by.iter().copied(), json!({"name": "folder"})),
        "roll_bytes": spec.options.parsed("sink.rolling-policy.file-size", parse_size)?.unwrap_or(DEFAULT_ROLL_BYTES),
        "roll_ms": spec.options.duration("sink.rolling-policy.rollover-interval")?.unwrap_or_default().as_millis() as u64,
    }))
}
