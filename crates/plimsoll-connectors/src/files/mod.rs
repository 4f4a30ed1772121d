//! The `filesystem` connector: files, folders, globs and pipes in; folders of files out.

mod cutter;
mod follow;
mod listing;
mod overwrite;
mod parquet;
mod pipe;
mod recorded;
mod sink;
mod source;
mod unpack;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use plimsoll_engine::source::Source;

pub use self::listing::Location;
use self::overwrite::OverwriteSink;
use self::parquet::{ParquetEncoding, ParquetSource};
pub use self::parquet::{is_parquet, parquet_columns};
use self::sink::FileSink;
pub(crate) use self::sink::unpublished_files;
pub use self::source::FileSource;
pub use self::unpack::{Charset, is_plain_text, read_text};
use crate::format::{Encoder, Format, Reader, spelling_of};
use crate::options::{OptionError, parse_size};
use crate::table::{Connector, SinkPlan, TableSpec};

const DEFAULT_ROLL_BYTES: usize = 128 << 20;

const ENCODING: &str = "encoding";
const ROLL_INTERVAL: &str = "sink.rolling-policy.rollover-interval";

pub(crate) struct Filesystem;

/// The table's format, which is none if it is Parquet.
fn text_format(table: &TableSpec) -> Result<Option<Format>, OptionError> {
    let options = &table.options;
    let is_parquet =
        options.choice("format", &[("csv", false), ("json", false), ("parquet", true)])? == Some(true);
    let is_foreign = |key: &&String| match is_parquet {
        true => key.starts_with("csv.") || key.starts_with("json.") || *key == follow::INTERVAL,
        false => key.starts_with("parquet."),
    };
    match options.0.keys().find(is_foreign) {
        Some(key) => Err(OptionError::new(key, format!("'{key}' is an option of another format"))),
        None => (!is_parquet).then(|| Format::from_options(options)).transpose(),
    }
}

/// Whether the files that one table writes would be read by another, or by itself.
pub fn feeds(written: &TableSpec, read: &TableSpec) -> bool {
    let (Ok((_, folder)), Ok((_, path)), Ok(format)) =
        (path_of(written), path_of(read), text_format(written))
    else {
        return false;
    };
    let name =
        format!("part-0000-00000000-00000000.{}", format.as_ref().map_or("parquet", Format::extension));
    let columns: Vec<_> =
        written.partitioned_by.iter().map(|&column| written.columns[column].name().as_str()).collect();
    Location::new(path, &read.folder).would_read(&folder, &columns, &name)
}

/// The option `path`, as written and as resolved.
fn path_of(table: &TableSpec) -> Result<(&str, PathBuf), OptionError> {
    let written = table.options.required("path")?;
    let local = without_scheme(written);
    if local.contains("://") || local.is_empty() {
        return Err(OptionError::new("path", "'path' must be a path on this machine"));
    }
    Ok((written, if local == "-" { local.into() } else { table.folder.join(local) }))
}

fn without_scheme(written: &str) -> &str {
    written.strip_prefix("file://").or(written.strip_prefix("file:")).unwrap_or(written)
}

impl Connector for Filesystem {
    fn options(&self) -> &'static [&'static str] {
        &[
            "path",
            follow::INTERVAL,
            follow::IGNORE_MISSING,
            "sink.rolling-policy.file-size",
            ROLL_INTERVAL,
            ENCODING,
            parquet::COMPRESSION,
        ]
    }

    fn source(
        &self,
        table: &TableSpec,
        wanted: &[usize],
        _metadata: &[&str],
    ) -> Result<Arc<dyn Source>, OptionError> {
        if !table.partitioned_by.is_empty() {
            return Err(OptionError::new(
                "path",
                "a table that is PARTITIONED BY can be written but not read",
            ));
        }
        let (written, path) = path_of(table)?;
        let location = Location::new(path, &table.folder);
        if text_format(table)?.is_none() {
            let columns = wanted.iter().map(|&column| table.columns[column].clone()).collect();
            let source = ParquetSource::new(written, &location, columns, spelling_of(&table.options)?);
            return Ok(Arc::new(source.map_err(|cause| OptionError::new("path", cause.to_string()))?));
        }
        let (reader, charset) = (
            Reader::for_table(table, wanted)?,
            table.options.parsed(ENCODING, str::parse::<Charset>)?.unwrap_or_default(),
        );
        if let Some(interval) = table.options.duration(follow::INTERVAL)? {
            if !charset.is_utf8() {
                return Err(OptionError::new(ENCODING, "files that are followed must be in UTF-8"));
            }
            return Ok(Arc::new(follow::FollowSource::new(table, written, location, reader, interval)?));
        }
        let source = FileSource::new(written, vec![location], reader, charset);
        Ok(Arc::new(source.map_err(|cause| OptionError::new("path", cause.to_string()))?))
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        let (encoders, sink) = file_sink(table)?;
        Ok(SinkPlan { encoders, sink: Arc::new(sink) })
    }

    fn overwriting_sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        let (encoders, files) = file_sink(table)?;
        Ok(SinkPlan { encoders, sink: Arc::new(OverwriteSink { files, levels: table.partitioned_by.len() }) })
    }
}

fn file_sink(table: &TableSpec) -> Result<(Vec<Encoder>, FileSink), OptionError> {
    let ((written, folder), format) = (path_of(table)?, text_format(table)?);
    if folder.exists() && !folder.is_dir() {
        return Err(OptionError::new(
            "path",
            format!("{written} exists and is not a folder; a table is written as a folder of files"),
        ));
    }
    if table.partitioned_by.len() == table.columns.len() {
        return Err(OptionError::new(
            "path",
            "every column is in PARTITIONED BY, which leaves none for the files",
        ));
    }
    let in_files = (0..table.columns.len()).filter(|column| !table.partitioned_by.contains(column));
    let folders = Some(&table.partitioned_by)
        .filter(|columns| !columns.is_empty())
        .map(|columns| Encoder::for_folder(&table.columns, columns.iter().copied()));
    let (encoders, parquet): (Vec<_>, _) = match &format {
        Some(format) => (
            [Encoder::for_format(&table.columns, in_files, format)].into_iter().chain(folders).collect(),
            None,
        ),
        None => (Vec::new(), Some(ParquetEncoding::new(table, in_files.collect(), folders)?)),
    };
    let has_header = matches!(&format, Some(Format::Csv(csv)) if csv.header == Some(true));
    let sink = FileSink {
        // However the path is spelled, it is one sink with one state.
        description: Path::new(written)
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect::<PathBuf>()
            .display()
            .to_string(),
        folder,
        extension: format.as_ref().map_or("parquet", Format::extension),
        parquet,
        header: if has_header { encoders[0].header() } else { Vec::new() },
        roll_bytes: table
            .options
            .parsed("sink.rolling-policy.file-size", parse_size)?
            .unwrap_or(DEFAULT_ROLL_BYTES) as u64,
        roll_interval: table.options.duration(ROLL_INTERVAL)?.unwrap_or_default(),
    };
    Ok((encoders, sink))
}
