//! Options with their places in the job, and the job's own: those of `SET`.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_connectors::{OptionError, Options, parse_share, parse_size};
use plimsoll_engine::Zone;
use sqlparser::tokenizer::Span;

use crate::error::{Result, SqlError};
use crate::job::Environment;
use crate::syntax::Setting;

const LATE_FIRE: &str = "table.exec.emit.late-fire.enabled";
const LATE_FIRE_DELAY: &str = "table.exec.emit.late-fire.delay";
const LATENESS: &str = "table.exec.emit.allow-lateness";

pub(crate) struct Placed {
    pub values: Options,
    spans: BTreeMap<String, Span>,
    /// Where an error about a missing option points.
    owner: Span,
}

impl Placed {
    pub fn new<'a>(
        settings: impl IntoIterator<Item = &'a Setting>,
        owner: Span,
        environment: &Environment,
    ) -> Result<Self> {
        let mut placed = Self { values: Options::default(), spans: BTreeMap::new(), owner };
        for Setting { key, value, span } in settings {
            let value = substitute(value, environment).map_err(|message| SqlError::new(*span, message))?;
            placed.values.0.insert(key.clone(), value);
            placed.spans.insert(key.clone(), *span);
        }
        Ok(placed)
    }

    pub fn blame(&self, error: OptionError) -> SqlError {
        SqlError::new(self.spans.get(&error.key).copied().unwrap_or(self.owner), error.message)
    }
}

/// Replaces each `${NAME}` by that variable.
fn substitute(mut value: &str, environment: &Environment) -> Result<String, String> {
    let mut result = String::new();
    while let Some((before, (name, after))) =
        value.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let variable = (environment.variable)(name)
            .ok_or_else(|| format!("the environment variable {name} is not set"))?;
        result.extend([before, &variable]);
        value = after;
    }
    Ok(result + value)
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub checkpoint_interval: Option<Duration>,
    pub max_rejected_share: Option<f64>,
    pub side_file_bytes: Option<usize>,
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
    pub(crate) fn new(options: &Options) -> Result<Self, OptionError> {
        options.allow_only(&[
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
            // These change no result, so a job written for Flink may keep them.
            "parallelism.default",
            "pipeline.name",
            "table.exec.mini-batch.size",
        ])?;
        options.choice("execution.checkpointing.mode", &[("EXACTLY_ONCE", ())])?;
        options.choice("execution.runtime-mode", &[("streaming", ())])?;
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
