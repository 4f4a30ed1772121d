//! A declared table: its columns, its watermark and its connector.

use arrow::datatypes::{DataType, Field, TimeUnit};
use plimsoll_connectors::{Connector, OneRow, OptionError, Options, TableSpec, connector, did_you_mean};
use plimsoll_engine::keys::can_be_ordered;
use plimsoll_engine::source::Nature;
use plimsoll_engine::{
    DEFAULT_IDLE_TIMEOUT, DEFAULT_KEY_RETENTION_MS, DEFAULT_MAX_ROWS_AHEAD, EventTime, InSilence,
};
use plimsoll_time::PolicySpec;
use sqlparser::ast::{Expr, Ident, Spanned};
use sqlparser::tokenizer::Span;

use crate::binder::{Binder, Context};
use crate::column::{Column, Role};
use crate::environment::{Environment, Placed};
use crate::error::{Result, SqlError};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::scalar::operators::column_and_offset;
use crate::settings::Settings;
use crate::syntax::call::{plain_arguments, upper_name};
use crate::syntax::{ColumnDef, ColumnKind, CreateTable, Schema};
use crate::types::{TIMESTAMP_MS, type_name};

const DEFAULT_LATE_RATE: f64 = 0.001;
pub(crate) const KEY: &str = "scan.watermark.key";
const KEY_RETENTION: &str = "scan.watermark.key.retention";
const WATERMARK_OPTIONS: &[&str] = &[
    "scan.watermark.idle-timeout",
    "scan.watermark.advance-when-idle",
    "scan.watermark.min-wait",
    "scan.watermark.max-wait",
    "scan.watermark.max-rows-ahead",
    KEY,
    KEY_RETENTION,
    "scan.watermark.gaussian.period",
    "scan.watermark.gaussian.history",
    "scan.watermark.gaussian.confidence",
];

pub(crate) struct TableDef {
    pub spec: TableSpec,
    pub connector: &'static dyn Connector,
    /// Their values are over the physical columns, and then `metadata`.
    pub columns: Vec<Column>,
    pub metadata: Vec<&'static str>,
    /// Its columns count among `columns`.
    pub event_time: Option<EventTime>,
    pub key_retention_ms: i64,
    pub arrival: Option<BoundExpr>,
    /// A metadata column that an INSERT would have to fill.
    pub stored_metadata: Option<Ident>,
    options: Placed,
}

impl TableDef {
    fn bare(spec: TableSpec, connector: &'static dyn Connector, options: Placed) -> Self {
        let (columns, metadata, event_time, arrival, stored_metadata) = Default::default();
        let key_retention_ms = DEFAULT_KEY_RETENTION_MS;
        Self {
            spec,
            connector,
            columns,
            metadata,
            event_time,
            key_retention_ms,
            arrival,
            stored_metadata,
            options,
        }
    }

    /// What `VALUES` reads.
    pub fn one_row(environment: &Environment) -> Result<Self> {
        let (columns, partitioned_by, primary_key, options, folder, zone) = Default::default();
        let spec =
            TableSpec { name: "VALUES".into(), columns, partitioned_by, primary_key, options, folder, zone };
        Ok(Self::bare(spec, &OneRow, Placed::new([], Span::empty(), environment)?))
    }

    pub fn new(
        statement: &CreateTable,
        environment: &Environment,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let CreateTable { name, schema: Schema { columns: defs, watermark, primary_key, .. }, .. } =
            statement;
        let options = Placed::new(&statement.options, name.span, environment)?;
        let connector =
            connector(&options.values, WATERMARK_OPTIONS).map_err(|error| options.blame(error))?;
        if let Some((_, def)) = defs
            .iter()
            .enumerate()
            .find(|(index, def)| defs[..*index].iter().any(|other| other.name.value == def.name.value))
        {
            return Err(SqlError::new(
                def.name.span,
                format!("there is already a column `{}`", def.name.value),
            ));
        }
        let physical = defs.iter().filter_map(|def| match &def.kind {
            ColumnKind::Physical { data_type, nullable } => {
                let is_key = primary_key.iter().any(|key| key.value == def.name.value);
                Some(Field::new(&def.name.value, data_type.clone(), *nullable && !is_key))
            }
            _ => None,
        });
        let fields: arrow::datatypes::Fields = physical.collect();
        let stored = |column: &Ident| {
            let found = fields.find(&column.value).map(|(index, _)| index);
            found.ok_or_else(|| {
                SqlError::new(column.span, format!("`{}` is not a stored column of this table", column.value))
            })
        };
        let mut spec = TableSpec {
            name: name.value.clone(),
            partitioned_by: statement.partitioned_by.iter().map(stored).collect::<Result<_>>()?,
            primary_key: primary_key.iter().map(stored).collect::<Result<_>>()?,
            columns: fields,
            options: options.values.clone(),
            folder: environment.folder_at(options.span_of("path")).into(),
            zone: settings.zone,
        };
        for (key, value) in environment.table_defaults {
            let prefix =
                if *key != "encoding" && spec.options.text("value.format").is_some() { "value." } else { "" };
            spec.options.0.entry(format!("{prefix}{key}")).or_insert_with(|| value.clone());
        }
        if spec.columns.is_empty() {
            return Err(SqlError::new(
                name.span,
                "a table needs a column that is neither computed nor metadata",
            ));
        }
        let mut table = Self::bare(spec, connector, options);
        table.bind_columns(defs, context)?;
        if let Some((column, expr)) = watermark {
            table.bind_watermark(column, expr, settings, context)?;
        } else if let Some(key) = WATERMARK_OPTIONS.iter().find(|key| table.spec.options.text(key).is_some())
        {
            return Err(table.blame(OptionError::new(key, format!("'{key}' needs a WATERMARK in its table"))));
        }
        Ok(table)
    }

    pub fn nature(&self) -> Result<Nature> {
        Ok(self.connector.source(&self.spec, &[], &[]).map_err(|error| self.blame(error))?.nature())
    }

    /// Whether it is all there.
    pub fn is_finite(&self) -> Result<bool> {
        Ok(self.nature()? == Nature::Recorded)
    }

    /// Without the defaults that flags give to every table.
    pub fn declared_options(&self) -> &Options {
        &self.options.values
    }

    /// Points at the option that a connector objects to.
    pub fn blame(&self, error: OptionError) -> SqlError {
        self.options.blame(error)
    }

    fn metadata_value(&mut self, key: &'static str, data_type: DataType) -> BoundExpr {
        if !self.metadata.contains(&key) {
            self.metadata.push(key);
        }
        let index = self.spec.columns.len() + self.metadata.iter().take_while(|known| **known != key).count();
        BoundExpr::column(index, data_type, format!("{}.METADATA {key}", self.spec.name))
    }

    fn stored_value(&mut self, def: &ColumnDef) -> Result<Option<BoundExpr>> {
        Ok(match &def.kind {
            ColumnKind::Computed(_) => None,
            ColumnKind::Physical { data_type, .. } => {
                self.spec.columns.find(&def.name.value).map(|(index, _)| {
                    BoundExpr::column(
                        index,
                        data_type.clone(),
                        format!("{}.{}", self.spec.name, def.name.value),
                    )
                })
            }
            ColumnKind::Metadata { data_type, key, is_virtual } => {
                let offered = self.connector.metadata();
                let (key, own_type) =
                    offered.iter().find(|(name, _)| name == key).cloned().ok_or_else(|| {
                        let hint = did_you_mean(key, offered.iter().map(|(name, _)| *name));
                        SqlError::new(def.name.span, format!("this connector has no metadata '{key}'{hint}"))
                    })?;
                self.stored_metadata =
                    self.stored_metadata.take().or((!is_virtual).then(|| def.name.clone()));
                Some(
                    cast(self.metadata_value(key, own_type), data_type, self.spec.zone)
                        .map_err(|message| SqlError::new(def.name.span, message))?,
                )
            }
        })
    }

    /// A computed column may use any stored one, wherever that is declared.
    fn bind_columns(&mut self, defs: &[ColumnDef], context: &Context) -> Result<()> {
        let column = |def: &ColumnDef, value: BoundExpr| Column::new(&def.name.value, value, Role::Plain);
        let stored = defs
            .iter()
            .map(|def| Ok(self.stored_value(def)?.map(|value| column(def, value))))
            .collect::<Result<Vec<_>>>()?;
        let visible: Vec<Column> = stored.iter().flatten().cloned().collect();
        for (def, stored) in defs.iter().zip(stored) {
            self.columns.extend(stored);
            if let ColumnKind::Computed(expr) = &def.kind {
                let mut binder = Binder::new(&visible, context);
                let value = binder.bind(expr)?;
                self.columns.push(Column::new(&def.name.value, value.clone(), binder.role_of(&value)));
            }
        }
        Ok(())
    }

    fn bind_watermark(
        &mut self,
        name: &Ident,
        expr: &Expr,
        settings: &Settings,
        context: &Context,
    ) -> Result<()> {
        let column = self.columns.iter().take_while(|column| column.name != name.value).count();
        if column == self.columns.len() {
            let hint = did_you_mean(&name.value, self.columns.iter().map(|column| column.name.as_str()));
            return Err(SqlError::new(name.span, format!("unknown column `{}`{hint}", name.value)));
        }
        match &self.columns[column].value.data_type {
            DataType::Timestamp(TimeUnit::Millisecond, _) => self.columns[column].role = Role::EventTime,
            other => {
                let hint = if other.is_numeric() {
                    "; compute one, as in `ts AS TO_TIMESTAMP_LTZ(ms, 3)`"
                } else {
                    ""
                };
                return Err(SqlError::new(
                    name.span,
                    format!(
                        "the event time must be TIMESTAMP(3) or TIMESTAMP_LTZ(3), not {}{hint}",
                        type_name(other)
                    ),
                ));
            }
        }
        let (mut policy, arrival) = {
            let time = [Column::at(
                0,
                &name.value,
                self.columns[column].value.data_type.clone(),
                String::new(),
                Role::Plain,
            )];
            policy_of(name, expr, &mut Binder::new(&time, context))?
        };
        self.arrival = match (arrival, self.connector.arrival_metadata()) {
            (Some(expr), _) => match Binder::new(&self.columns, context).bind(expr)? {
                time if matches!(time.data_type, DataType::Timestamp(..)) => {
                    Some(cast(time, &TIMESTAMP_MS, settings.zone)?)
                }
                other => {
                    return Err(SqlError::at(
                        expr,
                        format!("the arrival clock must be a timestamp, not {}", type_name(&other.data_type)),
                    ));
                }
            },
            (None, Some(key)) if !matches!(policy, PolicySpec::Fixed { .. }) => {
                Some(self.metadata_value(key, TIMESTAMP_MS))
            }
            (None, _) => None,
        };
        let options = &self.options.values;
        let mut event_time = || {
            tune(&mut policy, options)?;
            // As on Flink, a timeout of zero means never.
            let idle_timeout = options
                .duration("scan.watermark.idle-timeout")?
                .or(settings.idle_timeout)
                .unwrap_or(DEFAULT_IDLE_TIMEOUT);
            let usual = EventTime::new(column, policy.clone());
            let runs_on = options.flag("scan.watermark.advance-when-idle")? == Some(true);
            Ok(EventTime {
                key_columns: key_columns(&self.columns, &policy, options)?,
                idle_timeout: if idle_timeout.is_zero() { std::time::Duration::MAX } else { idle_timeout },
                in_silence: if runs_on { InSilence::RunsOn } else { usual.in_silence },
                max_rows_ahead: options
                    .count("scan.watermark.max-rows-ahead")?
                    .unwrap_or(DEFAULT_MAX_ROWS_AHEAD),
                ..usual
            })
        };
        self.event_time = Some(event_time().map_err(|error| self.options.blame(error))?);
        if let Some(retention) = options.duration(KEY_RETENTION).map_err(|error| self.options.blame(error))? {
            self.key_retention_ms = retention.as_millis().min(1 << 50) as i64;
        }
        Ok(())
    }
}

/// Those that the option names, apart by commas.
fn key_columns(
    columns: &[Column],
    policy: &PolicySpec,
    options: &Options,
) -> Result<Vec<usize>, OptionError> {
    let Some(names) = options.text(KEY) else {
        let needless = options.text(KEY_RETENTION).map(|_| format!("'{KEY_RETENTION}' needs '{KEY}'"));
        return needless.map_or(Ok(Vec::new()), |message| Err(OptionError::new(KEY_RETENTION, message)));
    };
    if !matches!(policy, PolicySpec::Adaptive { .. }) {
        return Err(OptionError::new(KEY, format!("'{KEY}' needs an ADAPTIVE_WATERMARK")));
    }
    let index_of = |name: &str| {
        let message = match columns.iter().enumerate().find(|(_, column)| column.name == name) {
            Some((index, column)) if can_be_ordered(&column.value.data_type) => return Ok(index),
            Some((_, column)) => format!("a key cannot be {}", type_name(&column.value.data_type)),
            None => format!(
                "unknown column `{name}`{}",
                did_you_mean(name, columns.iter().map(|column| column.name.as_str()))
            ),
        };
        Err(OptionError::new(KEY, message))
    };
    names.split(',').map(|name| index_of(name.trim().trim_matches('`'))).collect()
}

/// The policy that a watermark expression names, and its arrival clock.
fn policy_of<'a>(
    time: &Ident,
    expr: &'a Expr,
    binder: &mut Binder,
) -> Result<(PolicySpec, Option<&'a Expr>)> {
    let is_time = |expr: &Expr| matches!(expr, Expr::Identifier(name) if name.value == time.value);
    let usage = |span: Span, hint: String| {
        let forms = format!(
            "ADAPTIVE_WATERMARK({time} [, late_rate [, arrival]]), GAUSSIAN_WATERMARK({time} [, arrival]) or {time} - INTERVAL '5' SECOND"
        );
        SqlError::new(span, format!("a watermark is {forms}{hint}"))
    };
    match expr {
        Expr::Nested(inner) => policy_of(time, inner, binder),
        _ if let Some((_, offset_ms)) = binder.bind(expr).ok().as_ref().and_then(column_and_offset) => {
            match -offset_ms {
                delay_ms @ 0.. => Ok((PolicySpec::Fixed { delay_ms }, None)),
                _ => Err(SqlError::at(expr, "the delay cannot be negative")),
            }
        }
        Expr::Function(function) => match (upper_name(function).as_str(), &plain_arguments(function)?[..]) {
            ("SOURCE_WATERMARK", []) => Ok((PolicySpec::adaptive(DEFAULT_LATE_RATE), None)),
            ("ADAPTIVE_WATERMARK", [first]) if is_time(first) => {
                Ok((PolicySpec::adaptive(DEFAULT_LATE_RATE), None))
            }
            ("ADAPTIVE_WATERMARK", [first, rate, arrival @ ..]) if is_time(first) && arrival.len() <= 1 => {
                let late_rate = cast(binder.bind(rate)?, &DataType::Utf8, binder.context.zone).ok();
                let late_rate = late_rate.and_then(|rate| rate.constant()?.to_string().parse().ok());
                let late_rate = late_rate.filter(|&rate: &f64| rate > 0.0 && rate < 1.0);
                let late_rate = late_rate.ok_or_else(|| {
                    SqlError::at(*rate, "the late rate is a number above 0 and below 1, such as 0.001")
                })?;
                Ok((PolicySpec::adaptive(late_rate), arrival.first().copied()))
            }
            ("GAUSSIAN_WATERMARK", [first, arrival @ ..]) if is_time(first) && arrival.len() <= 1 => {
                Ok((PolicySpec::gaussian(), arrival.first().copied()))
            }
            (name, _) => {
                let known = ["ADAPTIVE_WATERMARK", "GAUSSIAN_WATERMARK"];
                Err(usage(
                    expr.span(),
                    if known.contains(&name) { String::new() } else { did_you_mean(name, known) },
                ))
            }
        },
        _ => Err(usage(expr.span(), String::new())),
    }
}

/// Applies the policy's own options. Those of another policy are refused, since they would do nothing.
fn tune(policy: &mut PolicySpec, options: &Options) -> Result<(), OptionError> {
    let millis =
        |key: &str| Ok::<_, OptionError>(options.duration(key)?.map(|duration| duration.as_millis() as i64));
    let own = match policy {
        PolicySpec::Fixed { .. } => None,
        PolicySpec::Adaptive { min_wait_ms, max_wait_ms, .. } => {
            (*min_wait_ms, *max_wait_ms) =
                (millis("scan.watermark.min-wait")?.unwrap_or(0), millis("scan.watermark.max-wait")?);
            if max_wait_ms.is_some_and(|max| max < *min_wait_ms) {
                return Err(OptionError::new(
                    "scan.watermark.max-wait",
                    "the longest wait is below the shortest",
                ));
            }
            Some("-wait")
        }
        PolicySpec::Gaussian { period_ms, history_periods, confidence } => {
            *period_ms = millis("scan.watermark.gaussian.period")?.unwrap_or(*period_ms).max(1);
            *history_periods = options
                .count("scan.watermark.gaussian.history")?
                .unwrap_or(*history_periods)
                .clamp(2, 100_000);
            *confidence = options
                .parsed("scan.watermark.gaussian.confidence", plimsoll_connectors::parse_share)?
                .unwrap_or(*confidence);
            Some(".gaussian.")
        }
    };
    let is_foreign =
        |key: &&&str| ["-wait", ".gaussian."].iter().any(|&mark| key.contains(mark) && Some(mark) != own);
    let foreign = WATERMARK_OPTIONS.iter().filter(is_foreign).find(|key| options.text(key).is_some());
    foreign.map_or(Ok(()), |key| {
        Err(OptionError::new(key, format!("'{key}' does not apply to this kind of watermark")))
    })
}
