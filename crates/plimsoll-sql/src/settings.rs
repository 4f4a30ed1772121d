//! The job's own options: those of `SET`.

use std::time::Duration;

use plimsoll_connectors::{OptionError, Options, did_you_mean, parse_share, parse_size};
use plimsoll_engine::Zone;

const LATE_FIRE: &str = "table.exec.emit.late-fire.enabled";
const LATE_FIRE_DELAY: &str = "table.exec.emit.late-fire.delay";
const LATENESS: &str = "table.exec.emit.allow-lateness";

const KEYS: &[&str] = &[
    "execution.checkpointing.interval",
    "table.exec.source.idle-timeout",
    "table.exec.state.ttl",
    LATE_FIRE,
    LATE_FIRE_DELAY,
    LATENESS,
    "table.exec.mini-batch.enabled",
    "table.exec.mini-batch.allow-latency",
    "plimsoll.match.max-partial-matches",
    "plimsoll.rejects.max-share",
    "plimsoll.side-files.file-size",
    "plimsoll.sort.memory",
    "execution.checkpointing.mode",
    "execution.runtime-mode",
    "table.local-time-zone",
    "execution.type",
    "table.sql-dialect",
    "table.exec.legacy-cast-behaviour",
    "parallelism.default",
    "pipeline.name",
    "table.exec.mini-batch.size",
];

/// Flink takes any key, and most choose only how it runs. One that is nearly a key of ours is a slip.
fn pass_over_foreign_keys(options: &Options) -> Result<(), OptionError> {
    let is_near = |a: &str, b: &str| strsim::osa_distance(&a.to_lowercase(), b) <= 2;
    let foreign = Vec::from_iter(options.0.keys().map(String::as_str).filter(|key| !KEYS.contains(key)));
    for key in &foreign {
        if is_near(key.split('.').next().unwrap_or(key), "plimsoll")
            || KEYS.iter().any(|own| is_near(key, own))
        {
            return Err(OptionError::new(
                key,
                format!("unknown option '{key}'{}", did_you_mean(key, KEYS.iter().copied())),
            ));
        }
    }
    if !foreign.is_empty() {
        tracing::info!(
            "These settings are for Flink or its client, and do nothing here: {}",
            foreign.join(", ")
        );
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Streaming,
    Batch,
    /// Batch, if every input ends.
    Automatic,
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub checkpoint_interval: Option<Duration>,
    pub max_rejected_share: Option<f64>,
    pub side_file_bytes: Option<usize>,
    pub(crate) mode: Mode,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) sort_memory_bytes: Option<usize>,
    pub(crate) zone: Zone,
    pub(crate) state_ttl_ms: Option<i64>,
    /// Updates of groups are gathered for this long in event time.
    pub(crate) mini_batch_ms: Option<i64>,
    pub(crate) max_partial_matches: Option<usize>,
    /// For how long after its end a window is corrected, if at all.
    pub(crate) lateness_ms: Option<i64>,
}

impl Settings {
    /// Whether the job is to look ahead in its inputs, so that no row is late, and to give only final rows.
    pub fn is_batch(&self) -> bool {
        self.mode == Mode::Batch
    }

    /// A batch has the whole answer, so nothing is forgotten or given twice.
    pub(crate) fn for_batch(self) -> Self {
        Self { mode: Mode::Batch, state_ttl_ms: None, lateness_ms: None, ..self }
    }

    pub(crate) fn new(options: &Options) -> Result<Self, OptionError> {
        pass_over_foreign_keys(options)?;
        options.choice("execution.checkpointing.mode", &[("EXACTLY_ONCE", ()), ("AT_LEAST_ONCE", ())])?;
        options.choice("table.sql-dialect", &[("default", ())])?;
        options.choice("table.exec.legacy-cast-behaviour", &[("DISABLED", ())])?;
        let modes = [("streaming", Mode::Streaming), ("batch", Mode::Batch), ("automatic", Mode::Automatic)];
        let mode =
            options.choice("execution.runtime-mode", &modes)?.or(options.choice("execution.type", &modes)?);
        // As on Flink, zero means that there is none.
        let millis = |key: &str| {
            let ms = options.duration(key)?.map(|duration| duration.as_millis().min(1 << 50) as i64);
            Ok::<_, OptionError>(ms.filter(|&ms| ms > 0))
        };
        let batches = options.flag("table.exec.mini-batch.enabled")? == Some(true);
        if millis(LATE_FIRE_DELAY)?.is_some() {
            return Err(OptionError::new(
                LATE_FIRE_DELAY,
                "a correction is given at once, so the delay must be 0",
            ));
        }
        let lateness_ms = match (options.flag(LATE_FIRE)?, options.text(LATENESS).is_some()) {
            (Some(true), true) => millis(LATENESS)?,
            (Some(true), false) => Some(millis("table.exec.state.ttl")?.ok_or_else(|| {
                OptionError::new(
                    LATE_FIRE,
                    format!("say for how long a window is corrected, as in SET '{LATENESS}' = '1 d'"),
                )
            })?),
            (None, true) => {
                return Err(OptionError::new(
                    LATENESS,
                    format!("this does nothing without SET '{LATE_FIRE}' = 'true'"),
                ));
            }
            _ => None,
        };
        Ok(Self {
            mode: mode.unwrap_or_default(),
            lateness_ms,
            zone: options.parsed("table.local-time-zone", str::parse)?.unwrap_or_default(),
            state_ttl_ms: millis("table.exec.state.ttl")?,
            mini_batch_ms: millis("table.exec.mini-batch.allow-latency")?.filter(|_| batches),
            max_partial_matches: options.count("plimsoll.match.max-partial-matches")?,
            checkpoint_interval: options
                .duration("execution.checkpointing.interval")?
                .map(|interval| interval.max(Duration::from_millis(1))),
            max_rejected_share: options.parsed("plimsoll.rejects.max-share", parse_share)?,
            side_file_bytes: options.parsed("plimsoll.side-files.file-size", parse_size)?,
            idle_timeout: options.duration("table.exec.source.idle-timeout")?,
            sort_memory_bytes: options.parsed("plimsoll.sort.memory", parse_size)?,
        })
    }
}
