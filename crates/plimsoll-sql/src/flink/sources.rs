//! Tables that are read. The launcher decodes their stored columns, and Flink computes the others.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::datatypes::DataType;
use plimsoll_connectors::files::{Location, is_plain_text};
use plimsoll_connectors::format::{Decoder, Format, Reader, Rest, Shape};
use plimsoll_connectors::text::Mark;
use plimsoll_connectors::{OptionError, TableSpec};
use plimsoll_time::PolicySpec;
use serde_json::{Map, Value, json};
use sqlparser::ast::{Expr, Spanned};

use super::queries::{ORIGIN, with_origin};
use super::words::quoted;
use super::{
    Translator, connector_of, extend, flink_type, format_json, kafka, refusal, refuse_local_options,
    refuse_option,
};
use crate::error::{Result, SqlError};
use crate::syntax::call::{plain_arguments, upper_name};
use crate::syntax::{ColumnDef, ColumnKind, CreateTable};
use crate::table::TableDef;

/// A header is looked for in this much of a file.
const START_BYTES: u64 = 1 << 20;
/// A replay moves by one drift at a time, so a drift that is short for the data would hold it back.
const MIN_DRIFT_MS: i64 = 300_000;
const DRIFT_IN_WINDOWS: i64 = 10;

impl Translator<'_> {
    pub(super) fn source(&mut self, create: &CreateTable, scan: usize) -> Result<()> {
        let name = &create.name.value;
        let Some(table) = self.table(name) else { return Ok(()) };
        let is_time = |def: &ColumnDef| {
            create.schema.watermark.as_ref().is_some_and(|(time, _)| time.value == def.name.value)
        };
        let is_decoded = |def: &ColumnDef| !matches!(def.kind, ColumnKind::Computed(_)) || is_time(def);
        let decoded: Vec<_> = create.schema.columns.iter().filter(|def| is_decoded(def)).collect();
        let columns = create.schema.columns.iter().zip(&table.columns).filter(|(def, _)| is_decoded(def)).map(|(def, column)| {
            json!({
                "name": column.name, "type": flink_type(&column.value.data_type),
                "is_required": table.spec.columns.find(&column.name).is_some_and(|(_, field)| !field.is_nullable()),
                "metadata": if let ColumnKind::Metadata { key, .. } = &def.kind { Some(key) } else { None },
            })
        });
        let records = format!("{name}$records");
        let mut step = json!({
            "kind": "source", "name": records, "table": name, "columns": columns.collect::<Vec<_>>(),
            "stored": table.spec.columns.iter().map(|column| column.name()).collect::<Vec<_>>(),
            "drops_behind": self.order.has_unguarded_operator(),
        });
        if let Some(event_time) = event_time(create, table, &decoded)? {
            step["event_time"] = event_time;
        }
        if self.order.gives_only_versions(scan) {
            step["primary_key"] =
                create.schema.primary_key.iter().map(|column| column.value.clone()).collect();
        }
        let mut reader = Reader {
            format: Format::JSON,
            columns: table.spec.columns.clone(),
            wanted: self.wanted(table),
            clock: None,
            shape: Shape::Typed,
            spelling: Default::default(),
        };
        refuse_local_options(table)?;
        let is_in_step = match connector_of(table).as_str() {
            "filesystem" => {
                reader.format =
                    Format::from_options(&table.spec.options).map_err(|error| table.blame(error))?;
                let (files, warnings) = files(table, &reader)?;
                let is_serial = files.len() <= 1 || self.order.matters();
                extend(&mut step, json!({"files": files, "is_serial": is_serial, "warnings": warnings}));
                // The launcher gives one reader all the files under a policy that learns.
                let policy = table.event_time.as_ref().map(|time| &time.policy);
                is_serial || policy.is_some_and(|policy| !matches!(policy, PolicySpec::Fixed { .. }))
            }
            "kafka" => {
                reader.format = kafka::format(table, "value.")?;
                extend(&mut step, kafka::source(table, &mut self.translation)?);
                step["layout"] = layout(&reader, &reader.decoder());
                false
            }
            other => {
                return Err(refuse_option(table, "connector", &format!("there is no '{other}' connector")));
            }
        };
        let hold_ms = self.order.longest_hold_ms().filter(|_| !is_in_step && table.event_time.is_some());
        let drift_ms = hold_ms.map_or(0, |hold_ms| match self.max_drift {
            Some(drift) => drift.as_millis() as i64,
            None => hold_ms.saturating_mul(DRIFT_IN_WINDOWS).max(MIN_DRIFT_MS),
        });
        extend(&mut step, json!({"format": format_json(&reader.format), "max_drift_ms": drift_ms}));
        self.add(step);

        let list = |item: &dyn Fn(&ColumnDef) -> String| {
            create.schema.columns.iter().map(item).collect::<Vec<_>>().join(", ")
        };
        let computed = list(&|def| match &def.kind {
            ColumnKind::Computed(expr) if !is_time(def) => format!("{expr} AS {}", quoted(&def.name.value)),
            _ => quoted(&def.name.value),
        });
        self.view(&with_origin(name), &format!("SELECT {computed}, {ORIGIN} FROM {}", quoted(&records)));
        self.view(
            name,
            &format!("SELECT {} FROM {}", list(&|def| quoted(&def.name.value)), quoted(&with_origin(name))),
        );
        Ok(())
    }

    /// The stored columns that the job uses.
    fn wanted(&self, table: &TableDef) -> Vec<usize> {
        let used = self.graph.table_named(&table.spec.name).map(|read| &read.columns.schema);
        let columns = table
            .columns
            .iter()
            .filter(|column| used.is_some_and(|used| used.index_of(&column.name).is_ok()));
        let values = columns.map(|column| &column.value).chain(&table.arrival);
        let wanted: BTreeSet<usize> = values.flat_map(|value| value.columns()).collect();
        wanted.range(..table.spec.columns.len()).copied().collect()
    }
}

fn event_time(create: &CreateTable, table: &TableDef, decoded: &[&ColumnDef]) -> Result<Option<Value>> {
    let Some(((name, watermark), time)) = create.schema.watermark.as_ref().zip(table.event_time.as_ref())
    else {
        return Ok(None);
    };
    if time.in_silence == plimsoll_engine::InSilence::RunsOn {
        return Err(refuse_option(
            table,
            "scan.watermark.advance-when-idle",
            "time stands still while all input is idle",
        ));
    }
    let (policy, arrival_at) = match time.policy {
        PolicySpec::Fixed { delay_ms } => (json!({"delay_ms": delay_ms}), usize::MAX),
        PolicySpec::Adaptive { late_rate, min_wait_ms, max_wait_ms } => (
            json!({"late_rate": late_rate, "min_wait_ms": min_wait_ms, "max_wait_ms": max_wait_ms.unwrap_or(i64::MAX)}),
            2,
        ),
        PolicySpec::Gaussian { period_ms, history_periods, confidence } => {
            (json!({"period_ms": period_ms, "history_periods": history_periods, "confidence": confidence}), 1)
        }
    };
    let mut call = watermark;
    while let Expr::Nested(inner) = call {
        call = inner;
    }
    let arguments = if let Expr::Function(function) = call { plain_arguments(function)? } else { Vec::new() };
    let clock_of = |expr: &Expr| {
        let (path, ms_per_unit) = clock(expr, create, decoded).ok_or_else(|| {
            let why = "a watermark's times must be stored timestamps, or TO_TIMESTAMP_LTZ of a stored integer with 0 or 3";
            refusal(expr.span(), why)
        })?;
        Ok::<_, SqlError>(json!({"path": path, "ms_per_unit": ms_per_unit}))
    };
    Ok(Some(json!({
        "name": name.value, "policy": policy, "clock": clock_of(&Expr::Identifier(name.clone()))?,
        "arrival": arguments.get(arrival_at).map(|arrival| clock_of(arrival)).transpose()?,
        "idle_ms": if time.idle_timeout == Duration::MAX { 0 } else { time.idle_timeout.as_millis() as u64 },
    })))
}

/// Where the launcher finds a time: a column and the fields within it, and a number's unit in milliseconds.
/// It has to know this before Flink computes anything, to keep a watermark for each partition.
fn clock(expr: &Expr, create: &CreateTable, decoded: &[&ColumnDef]) -> Option<(Vec<usize>, i64)> {
    let (path, data_type, ms_per_unit) = stored(expr, create, decoded)?;
    let fits =
        if ms_per_unit == 0 { matches!(data_type, DataType::Timestamp(..)) } else { data_type.is_integer() };
    fits.then_some((path, ms_per_unit))
}

fn stored(expr: &Expr, create: &CreateTable, decoded: &[&ColumnDef]) -> Option<(Vec<usize>, DataType, i64)> {
    let names = match expr {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(names) => names,
        Expr::Nested(inner) => return stored(inner, create, decoded),
        Expr::Cast { expr, data_type, .. }
            if data_type.to_string().to_uppercase().starts_with("TIMESTAMP") =>
        {
            return stored(expr, create, decoded);
        }
        Expr::Function(function) if upper_name(function) == "TO_TIMESTAMP_LTZ" => {
            let ms_per_unit = match plain_arguments(function).ok()?.get(1).map(ToString::to_string).as_deref()
            {
                Some("0") => 1000,
                Some("3") | None => 1,
                _ => return None,
            };
            let (path, data_type, _) = stored(plain_arguments(function).ok()?.first()?, create, decoded)?;
            return Some((path, data_type, ms_per_unit));
        }
        _ => return None,
    };
    let is_named = |def: &ColumnDef| def.name.value == names[0].value;
    let mut data_type = match &create.schema.columns.iter().find(|def| is_named(def))?.kind {
        ColumnKind::Computed(expr) => return stored(expr, create, decoded).filter(|_| names.len() == 1),
        ColumnKind::Physical { data_type, .. } | ColumnKind::Metadata { data_type, .. } => data_type,
    };
    let mut path = vec![decoded.iter().position(|def| is_named(def))?];
    for name in &names[1..] {
        let DataType::Struct(fields) = data_type else { return None };
        let (index, field) = fields.find(&name.value)?;
        path.push(index);
        data_type = field.data_type();
    }
    Some((path, data_type.clone(), 0))
}

/// The option `path`, which the cluster must find in the same place whatever its working folder.
pub(super) fn path_of(spec: &TableSpec) -> (PathBuf, PathBuf) {
    let written = spec.options.text("path").unwrap_or_default();
    let local = written.strip_prefix("file://").or(written.strip_prefix("file:")).unwrap_or(written);
    let folder = std::path::absolute(spec.folder.join(".")).unwrap_or(spec.folder.clone());
    (if local == "-" { local.into() } else { folder.join(local) }, folder)
}

/// The files, and the warnings about them that are shown when the job is submitted.
fn files(table: &TableDef, reader: &Reader) -> Result<(Vec<Value>, Vec<String>)> {
    if table.spec.options.text("source.monitor-interval").is_some() {
        let why = "files cannot be followed as they grow; read them once, or send their lines through Kafka";
        return Err(refuse_option(table, "source.monitor-interval", why));
    }
    let (path, folder) = path_of(&table.spec);
    let location = Location::new(path, &folder);
    if location.is_pipe() {
        return Err(refuse_option(table, "path", "a pipe on this machine cannot be read"));
    }
    let blame = |why: String| table.blame(OptionError::new("path", why));
    let paths = location.files().map_err(|cause| blame(cause.to_string()))?;
    let (mut files, mut warnings) = (Vec::new(), Vec::new());
    for (number, path) in paths.iter().enumerate() {
        let name = location.name_of(path);
        let (mut file, notes) = start_of(path, reader).map_err(|why| blame(format!("{name}: {why}")))?;
        extend(&mut file, json!({"number": number, "name": name, "path": path.to_string_lossy()}));
        files.push(file);
        warnings.extend(notes.iter().map(|note| format!("{name}: {note}")));
    }
    Ok((files, warnings))
}

/// Where a file's records start and end, and how its header orders their fields; and the notes on its opening.
fn start_of(path: &Path, reader: &Reader) -> Result<(Value, Vec<String>), String> {
    const ONLY_HERE: &str = "which is read only without --flink";
    let mut start = Vec::new();
    let found = File::open(path).and_then(|file| {
        (&file).take(START_BYTES).read_to_end(&mut start)?;
        Ok((file.metadata()?.len(), is_plain_text(path)?))
    });
    let (length, is_plain) = found.map_err(|cause| cause.to_string())?;
    if !is_plain && (matches!(reader.format, Format::Csv(_)) || !start.trim_ascii_start().starts_with(b"{\""))
    {
        return Err(format!(
            "it is compressed, has lines that end in CR, or is in another encoding than UTF-8, {ONLY_HERE}"
        ));
    }
    let opening = reader.open(&start, Rest::Nothing)?.unwrap_or_default();
    let (decoder, habits) = (reader.decoder_for(&opening.dialect)?, opening.dialect.habits);
    if *decoder.format() != reader.format {
        return Err("its fields are not parted by commas; on Flink, set 'csv.field-delimiter'".into());
    }
    if decoder.layout.is_padded
        || habits.day_first.is_some()
        || habits.year.is_some()
        || habits.decimal_mark == Some(Mark::Comma)
    {
        return Err(format!(
            "it has spaces after its delimiters, or its own spelling of times or numbers, {ONLY_HERE}"
        ));
    }
    let line = 1 + start[..opening.len].iter().filter(|&&byte| byte == b'\n').count();
    let file =
        json!({"length": length, "offset": opening.len, "line": line, "layout": layout(reader, &decoder)});
    Ok((file, opening.notes))
}

fn layout(reader: &Reader, decoder: &Decoder) -> Value {
    let names = reader.wanted.iter().map(|&column| reader.columns[column].name().clone());
    let places: Map<String, Value> =
        names.zip(decoder.layout.places.iter().map(|&place| Value::from(place))).collect();
    json!({"width": decoder.layout.width, "has_header": decoder.layout.has_header, "places": places})
}

#[cfg(test)]
mod tests {
    use crate::flink::translate;
    use crate::{Environment, Extensions};

    #[test]
    fn a_title_is_left_out_with_a_warning() {
        let (folder, name) = (std::env::temp_dir(), format!("plimsoll-title-{}.csv", std::process::id()));
        let path = folder.join(&name);
        std::fs::write(&path, "Loads\nn,m\n1,2\n").unwrap();
        let sql = format!(
            "CREATE TABLE t (n INT, m INT) WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'csv');
             CREATE TABLE u (n INT, m INT) WITH ('connector' = 'blackhole');
             INSERT INTO u SELECT n, m FROM t"
        );
        let environment = Environment {
            folders: vec![(1, folder)],
            parameters: &Default::default(),
            first_line_to_run: 1,
            extensions: &Extensions::default(),
            variable: &|_| None,
            results: &|_| unreachable!(),
            table_defaults: &[],
        };
        let translation = translate(&sql, &environment, None);
        std::fs::remove_file(path).unwrap();
        let source = translation.unwrap().steps.remove(0);
        assert_eq!(source["files"][0]["line"], 3);
        assert!(source["warnings"][0].as_str().unwrap().ends_with("csv: left out the line above its header"));
    }
}
