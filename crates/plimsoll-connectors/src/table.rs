//! From a table's declaration to its source or its sink.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use plimsoll_engine::Zone;
use plimsoll_engine::operators::Sink;
use plimsoll_engine::source::Source;

use crate::datagen::Datagen;
use crate::files::{Charset, Filesystem};
use crate::format::{self, Encoder};
use crate::kafka::{Kafka, UpsertKafka};
use crate::mqtt::Mqtt;
use crate::options::{OptionError, Options};
use crate::postgresql::Jdbc;
use crate::stdout::{Blackhole, Print};

#[derive(Clone)]
pub struct TableSpec {
    pub name: String,
    /// The columns that records hold: neither computed nor metadata.
    pub columns: Fields,
    /// Indexes into `columns`, as is the key.
    pub partitioned_by: Vec<usize>,
    pub primary_key: Vec<usize>,
    pub options: Options,
    /// What relative paths are relative to.
    pub folder: PathBuf,
    /// The job's, on whose clocks its times without a zone are.
    pub zone: Zone,
}

/// The sink is given batches with one binary column from each encoder.
pub struct SinkPlan {
    pub encoders: Vec<Encoder>,
    pub sink: Arc<dyn Sink>,
}

/// What a sink can do with a result that is updated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// Nothing: it takes only new rows.
    Appends,
    /// It keeps the newest row of each primary key. Whether or not the result is updated, its encoders
    /// (or with none, the sink) get a last column, a boolean that says whether the key is deleted.
    Upserts,
    /// It shows the final rows if the input ends, and otherwise each change.
    ChangeLog,
    /// It keeps nothing, and is given each new or deleted row, so it can stand in for a live sink when a job is timed.
    Anything,
}

pub trait Connector: Sync {
    /// The options that it takes beside those of the formats. A name that ends in a dot is a prefix.
    fn options(&self) -> &'static [&'static str];

    /// The name and type of each `METADATA` column that its source can give.
    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        Vec::new()
    }

    /// The metadata that serves as the arrival clock when the watermark names none. It is not offered as
    /// a column, holds timestamps in milliseconds, and is NULL where the input has no such clock.
    fn arrival_metadata(&self) -> Option<&'static str> {
        None
    }

    /// A source whose batches hold the `wanted` columns, and then the named `metadata`.
    fn source(
        &self,
        table: &TableSpec,
        _wanted: &[usize],
        _metadata: &[&str],
    ) -> Result<Arc<dyn Source>, OptionError> {
        Err(OptionError::new("connector", format!("table {} can be written but not read", table.name)))
    }

    fn takes(&self, _table: &TableSpec) -> Takes {
        Takes::Appends
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError>;

    /// A sink that replaces what the table holds, once the input has ended.
    fn overwriting_sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        Err(OptionError::new(
            "connector",
            format!("INSERT OVERWRITE is for files, and table {} is not one", table.name),
        ))
    }
}

/// The table's connector. It is an error if an option is neither the connector's nor in `also_known`.
pub fn connector(options: &Options, also_known: &[&str]) -> Result<&'static dyn Connector, OptionError> {
    let connectors: [(&str, &'static dyn Connector); _] = [
        ("filesystem", &Filesystem),
        ("kafka", &Kafka),
        ("upsert-kafka", &UpsertKafka),
        ("jdbc", &Jdbc),
        ("mqtt", &Mqtt),
        ("datagen", &Datagen),
        ("print", &Print),
        ("blackhole", &Blackhole),
    ];
    options.required("connector")?;
    let connector = options.choice("connector", &connectors)?.unwrap_or(&Filesystem);
    options.allow_only(&[&["connector"], connector.options(), format::OPTIONS, also_known].concat())?;
    Ok(connector)
}

/// Refuses what a sink would not do. `declared` must lack the defaults that flags give to every table.
pub fn refuse_options_for_reading(declared: &Options) -> Result<(), OptionError> {
    for (key, value) in &declared.0 {
        let written = match key.strip_prefix("value.").or(key.strip_prefix("key.")).unwrap_or(key) {
            "encoding" if !value.parse().is_ok_and(Charset::is_utf8) => "in UTF-8",
            "csv.decimal-mark" if value != "." => "with decimal points",
            "time-format" => "with times as its format has them",
            "time-zone" if value != "UTC" => "with its times as they are",
            _ => continue,
        };
        return Err(OptionError::new(key, format!("'{key}' is for reading; a table is written {written}")));
    }
    Ok(())
}

#[cfg(test)]
impl TableSpec {
    /// A table `readings` of one column.
    pub(crate) fn with_options(options: &[(&str, &str)]) -> Self {
        Self {
            name: "readings".into(),
            columns: vec![arrow::datatypes::Field::new("n", DataType::Int32, true)].into(),
            partitioned_by: Vec::new(),
            primary_key: Vec::new(),
            options: Options(options.iter().map(|&(key, value)| (key.into(), value.into())).collect()),
            folder: PathBuf::new(),
            zone: Zone::Utc,
        }
    }

    pub(crate) fn describe_source(&self) -> String {
        connector(&self.options, &[]).unwrap().source(self, &[0], &[]).unwrap().describe()
    }

    pub(crate) fn describe_sink(&self) -> String {
        connector(&self.options, &[]).unwrap().sink(self).unwrap().sink.describe()
    }
}

#[cfg(test)]
mod tests {
    use super::TableSpec;

    #[test]
    fn the_words_by_which_a_checkpoint_knows_a_table_stay_the_same() {
        let followed = TableSpec::with_options(&[
            ("connector", "filesystem"),
            ("path", "logs"),
            ("format", "csv"),
            ("source.monitor-interval", "1s"),
        ]);
        assert_eq!(followed.describe_source(), "logs (followed)");

        let mqtt = |topic| {
            let url = "mqtt://broker.invalid";
            TableSpec::with_options(&[
                ("connector", "mqtt"),
                ("url", url),
                ("topic", topic),
                ("format", "csv"),
            ])
        };
        assert_eq!(mqtt("b/+; a/#").describe_source(), "the MQTT topic b/+;a/#");
        assert_eq!(mqtt("a/b").describe_sink(), "the MQTT topic a/b at mqtt://broker.invalid");

        for (parameters, expected) in [
            ("", "PostgreSQL table cars in database traffic"),
            ("&currentSchema=fleet", "PostgreSQL table cars in schema fleet of database traffic"),
        ] {
            let url = format!("jdbc:postgresql://server.invalid/traffic?user=me{parameters}");
            let options = [("connector", "jdbc"), ("url", url.as_str()), ("table-name", "cars")];
            assert_eq!(TableSpec::with_options(&options).describe_sink(), expected);
        }
    }
}
