//! CSV, JSON lines and lines of logs: framing, decoding and encoding.

mod columns;
mod csv;
mod decoder;
mod digits;
mod encoder;
mod formulas;
mod framing;
mod header;
mod infer;
mod json;
mod likely_key;
mod lines;
mod log_shape;
mod nested;
mod opening;
mod outline;
mod places;
mod plain_json;
mod settle;
mod sniff;
mod survey;

pub use columns::parse_strings;
pub(crate) use columns::{ColumnReader, Faults};
pub use decoder::{Decoder, Layout, Reader, Shape};
pub(crate) use decoder::{note_missing, without_faulty};
pub use encoder::Encoder;
pub(crate) use encoder::{json_renderer, lines_of};
pub use framing::Span;
pub(crate) use framing::{MAX_RECORD_BYTES, ends_among, spans_of, without_line_ending};
pub use header::places_of_name;
pub use infer::{Inferred, infer};
pub use json::text_at_path;
pub use opening::{Dialect, Opening, Rest};
pub(crate) use places::places_of;
pub use settle::{Input, settle};
pub use sniff::{Clues, Sniffed, sniff};

use self::lines::Lines;
use crate::options::{OptionError, Options};
use crate::text::{Habits, Mark, Spelling, TimeStyle};

pub(crate) const OPTIONS: &[&str] = &[
    "format",
    "time-format",
    "time-zone",
    "csv.decimal-mark",
    "csv.escape-formulas",
    "csv.field-delimiter",
    "csv.quote-character",
    "csv.disable-quote-character",
    "csv.null-literal",
    "csv.header",
    "csv.ignore-parse-errors",
    "json.ignore-parse-errors",
    "json.fail-on-missing-field",
    "json.timestamp-format.standard",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Format {
    Csv(Csv),
    Json {
        time_style: TimeStyle,
        fail_on_missing_field: bool,
    },
    /// No table has it: it is only read verbatim.
    Lines(Lines),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Csv {
    pub delimiter: u8,
    /// A file may turn out to have another of the usual delimiters.
    pub finds_delimiter: bool,
    /// Text that a spreadsheet would run is written after an apostrophe, and read without it.
    pub escapes_formulas: bool,
    pub quote: Option<u8>,
    pub null_literal: Option<String>,
    /// Whether files start with a header. If this is not said, one is recognised, and none is written.
    pub header: Option<bool>,
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: b',',
            finds_delimiter: false,
            escapes_formulas: false,
            quote: Some(b'"'),
            null_literal: None,
            header: None,
        }
    }
}

impl Format {
    pub const JSON: Self = Self::Json { time_style: TimeStyle::Sql, fail_on_missing_field: false };

    pub fn from_options(options: &Options) -> Result<Self, OptionError> {
        if options.required("format")?.eq_ignore_ascii_case("parquet") {
            return Err(OptionError::new(
                "format",
                "'parquet' is only for files, on this machine; use 'csv' or 'json'",
            ));
        }
        let is_json = options.choice("format", &[("csv", false), ("json", true)])? == Some(true);
        let other = if is_json { "csv." } else { "json." };
        if let Some(key) = OPTIONS.iter().find(|key| key.starts_with(other) && options.text(key).is_some()) {
            return Err(OptionError::new(key, format!("'{key}' is an option of another format")));
        }
        if is_json {
            let styles = [("SQL", TimeStyle::Sql), ("ISO-8601", TimeStyle::Iso)];
            return Ok(Self::Json {
                time_style: options
                    .choice("json.timestamp-format.standard", &styles)?
                    .unwrap_or(TimeStyle::Sql),
                fail_on_missing_field: options.flag("json.fail-on-missing-field")?.unwrap_or(false),
            });
        }
        let quote = options.parsed("csv.quote-character", parse_character)?.unwrap_or(b'"');
        let delimiter = options.parsed("csv.field-delimiter", parse_character)?.unwrap_or(b',');
        if quote == delimiter {
            return Err(OptionError::new(
                "csv.field-delimiter",
                "the delimiter and the quote character must differ",
            ));
        }
        Ok(Self::Csv(Csv {
            delimiter,
            finds_delimiter: options.text("csv.field-delimiter").is_none(),
            escapes_formulas: options.flag("csv.escape-formulas")?.unwrap_or(true),
            quote: (options.flag("csv.disable-quote-character")? != Some(true)).then_some(quote),
            null_literal: options.text("csv.null-literal").map(Into::into),
            header: options.flag("csv.header")?,
        }))
    }

    pub(crate) fn extension(&self) -> &'static str {
        if matches!(self, Self::Csv(_)) { "csv" } else { "json" }
    }
}

pub(crate) fn spelling_of(options: &Options) -> Result<Spelling, OptionError> {
    let decimal_mark = options.choice("csv.decimal-mark", &[(".", Mark::Point), (",", Mark::Comma)])?;
    Ok(Spelling {
        time_format: options.parsed("time-format", str::parse)?.unwrap_or_default(),
        zone: options.parsed("time-zone", str::parse)?.unwrap_or_default(),
        habits: Habits { decimal_mark, ..Habits::default() },
        ..Spelling::default()
    })
}

fn parse_character(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'\n' | b'\r') => Ok(byte),
        _ => Err(format!("`{text}` is not one ASCII character, or \\t")),
    }
}
