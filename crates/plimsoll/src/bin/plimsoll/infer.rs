//! `plimsoll infer`: a `CREATE TABLE` for a file, to start a job from.

use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field, TimeUnit};
use clap::Args;
use plimsoll_connectors::files::{Location, is_parquet, parquet_columns};
use plimsoll_connectors::format::{Inferred, Rest, infer as infer_text};
use plimsoll_connectors::text::printable;
use plimsoll_engine::Error;

use crate::console;
use crate::failure::Failure;
use crate::input::SpellingArgs;

/// Of a pipe, this many lines are waited for.
const ENOUGH_LINES: usize = 1000;
/// Of a file, this much is looked at.
const ENOUGH_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct InferArgs {
    /// CSV, JSON lines or Parquet. Of a folder or a glob the first file is looked at. `-` is standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    spelling: SpellingArgs,
}

/// What the start of a file shows, unless it is empty, and how many lines that was if it was not all.
pub fn look_at(
    location: &mut Location,
    path: &Path,
    spelling: &SpellingArgs,
) -> Result<Option<(Inferred, Option<usize>)>, Error> {
    if is_parquet(path) {
        let (columns, options, (sparse, likely_keys)) =
            (parquet_columns(path)?, vec![("format", "parquet".into())], Default::default());
        return Ok(Some((Inferred { columns, sparse, options, likely_keys }, None)));
    }
    let look = |start: &[u8], rest| {
        let lines = start.iter().filter(|&&byte| byte == b'\n').count();
        let is_all = rest == Rest::Nothing && start.len() <= ENOUGH_BYTES;
        match rest {
            Rest::Awaited if lines < ENOUGH_LINES => Ok(None),
            Rest::AtHand if start.len() < ENOUGH_BYTES => Ok(None),
            _ => Ok(Some((infer_text(start, is_all, &spelling.spelling())?, (!is_all).then_some(lines)))),
        }
    };
    location.look_at_start(path, spelling.charset(), look)
}

pub fn infer(args: &InferArgs) -> Result<(), Failure> {
    let mut location = Location::new(args.file.clone(), Path::new(""));
    let empty = || Error::Connector(format!("{} holds no record", args.file.display()));
    let files = if location.is_pipe() { vec![args.file.clone()] } else { location.files()? };
    let path = files.first().ok_or_else(empty)?;
    let (Inferred { columns, sparse, mut options, likely_keys }, lines_seen) =
        look_at(&mut location, path, &args.spelling)?.ok_or_else(empty)?;
    let name = printable(&location.name_of(path));
    let mut seen = match lines_seen {
        Some(lines) => format!(
            "-- Only the first {lines} lines of {name} were looked at. Rows that do not fit are rejected.\n"
        ),
        None if files.len() > 1 => {
            format!(
                "-- Of {} files, only {name} was looked at. Rows that do not fit are rejected.\n",
                files.len()
            )
        }
        None => String::new(),
    };
    options.splice(..0, [("connector", "filesystem".into()), ("path", args.file.to_string_lossy().into())]);
    options.extend(args.spelling.table_options());

    // A row with no event time would be rejected.
    let is_time = |field: &&Field| {
        matches!(field.data_type(), DataType::Timestamp(..)) && !sparse.contains(field.name())
    };
    let times = || columns.iter().map(AsRef::as_ref).filter(is_time);
    let is_arrival = |field: &&Field| {
        ["arriv", "receiv", "ingest"].iter().any(|word| field.name().to_lowercase().contains(word))
    };
    let time = times().find(|field| !is_arrival(field)).or(times().next());
    let mut lines: Vec<String> = columns
        .iter()
        .map(|field| match field.data_type() {
            // An event time has milliseconds at most.
            DataType::Timestamp(_, zone) if Some(field.as_ref()) == time => declaration(&Field::new(
                field.name(),
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
                true,
            )),
            _ => declaration(field),
        })
        .collect();
    lines.extend(
        time.map(|time| format!("WATERMARK FOR {0} AS ADAPTIVE_WATERMARK({0}, 0.001)", quoted(time.name()))),
    );
    let key = time.and_then(|time| likely_keys.get(time.name())).filter(|key| !key.contains([',', '`']));
    if let Some(key) = key {
        options.push(("scan.watermark.key", key.clone()));
        seen += &format!(
            "-- Rows are in order within each {}, so that is named as the key.\n",
            printable(&quoted(key))
        );
    }
    let options: Vec<String> =
        options.iter().map(|(key, value)| format!("'{key}' = '{}'", value.replace('\'', "''"))).collect();
    let list = |lines: &[String]| {
        lines.iter().map(|line| format!("  {}", printable(line))).collect::<Vec<_>>().join(",\n")
    };
    console::print(&format!(
        "{seen}CREATE TABLE {} (\n{}\n) WITH (\n{}\n);\n",
        quoted(&table_name(&args.file)),
        list(&lines),
        list(&options)
    ))
}

fn table_name(path: &Path) -> String {
    let stem = path.file_prefix().unwrap_or_default().to_string_lossy();
    let name = stem.replace(|c: char| !c.is_alphanumeric(), "_");
    if name.starts_with(char::is_alphabetic) { name.trim_end_matches('_').into() } else { "events".into() }
}

/// Flink reserves so many words, `value` and `time` among them, that every name is quoted.
fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn declaration(field: &Field) -> String {
    format!("{} {}", quoted(field.name()), sql_type(field.data_type()))
}

/// The type that can hold what is stored as `data_type`.
fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => {
            "INT".into()
        }
        DataType::Int64 | DataType::UInt32 => "BIGINT".into(),
        DataType::UInt64 => "DECIMAL(20, 0)".into(),
        DataType::Float16 | DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        DataType::Date32 => "DATE".into(),
        DataType::Time32(_) | DataType::Time64(_) => "TIME".into(),
        DataType::Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Nanosecond => 9,
                TimeUnit::Microsecond => 6,
                _ => 3,
            };
            format!("TIMESTAMP{}({digits})", if zone.is_some() { "_LTZ" } else { "" })
        }
        DataType::List(element) => format!("ARRAY<{}>", sql_type(element.data_type())),
        DataType::Struct(fields) => {
            format!("ROW<{}>", fields.iter().map(|field| declaration(field)).collect::<Vec<_>>().join(", "))
        }
        _ => "STRING".into(),
    }
}
