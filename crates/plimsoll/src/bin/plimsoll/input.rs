//! Inputs that come with no declaration: the flags that say how to read them, and a look at their start.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arrow::datatypes::TimeUnit;
use clap::{Args, ValueEnum};
use plimsoll_connectors::files::{Charset, FileSource, Location};
use plimsoll_connectors::format::{Clues, Format, Input, Rest, Sniffed, settle, sniff};
use plimsoll_connectors::text::{Spelling, TimeFormat};
use plimsoll_engine::{Error, Zone};

use crate::failure::Failure;

/// The columns of a record that is read verbatim, after its bytes.
pub const TIME: usize = 1;
pub const TIME_FRACTION: usize = 2;
pub const ARRIVAL: usize = 3;

/// Flags that a table's options of the same names stand for.
#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct SpellingArgs {
    /// day-first, month-first, epoch, spreadsheet, or a pattern such as 'dd/MM/yy HH:mm' or '%d/%m/%y %H:%M'
    #[arg(long, value_name = "FORMAT", value_parser = checked::<TimeFormat>)]
    time_format: Option<String>,
    /// The zone of times that name none, such as Europe/Paris or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = checked::<Zone>, allow_hyphen_values = true)]
    time_zone: Option<String>,
    /// The encoding of files that are not UTF-8, such as windows-1251 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = checked::<Charset>)]
    encoding: Option<String>,
}

fn checked<T: std::str::FromStr<Err = String>>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|_| text.into())
}

fn parsed<T: std::str::FromStr>(flag: &Option<String>) -> Option<T> {
    flag.as_ref()?.parse().ok()
}

impl SpellingArgs {
    pub fn spelling(&self) -> Spelling {
        let (time_format, zone) = (parsed(&self.time_format), parsed(&self.time_zone));
        Spelling {
            time_format: time_format.unwrap_or_default(),
            zone: zone.unwrap_or_default(),
            ..Spelling::default()
        }
    }

    pub fn charset(&self) -> Charset {
        parsed(&self.encoding).unwrap_or_default()
    }

    pub fn table_options(&self) -> Vec<(&'static str, String)> {
        let flags = [
            ("time-format", &self.time_format),
            ("time-zone", &self.time_zone),
            ("encoding", &self.encoding),
        ];
        flags.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect()
    }
}

#[derive(Args)]
pub struct InputArgs {
    /// The column or JSON field (such as meta.ts) with the event time. A CSV column may be given by number, from 1,
    /// and a date and a time of day as Date,Time
    /// [default: the only column with times, or the first time in each line of a log]
    #[arg(long, value_name = "COL")]
    pub time: Option<String>,
    /// The column with the time at which each row arrived
    #[arg(long, value_name = "COL")]
    pub arrival: Option<String>,
    /// The unit of times that are numbers [default: told by their size]
    #[arg(long, value_name = "UNIT", help_heading = "Reading")]
    time_unit: Option<EpochUnit>,
    #[command(flatten)]
    pub spelling: SpellingArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum EpochUnit {
    S,
    Ms,
    Us,
    Ns,
}

impl InputArgs {
    pub fn charset(&self) -> Charset {
        self.spelling.charset()
    }

    /// Each input is read in its own way, but CSV files share one header. The readers want the time, any arrival,
    /// and any `key`.
    pub fn sniff(&self, locations: &mut [Location], key: Option<&str>) -> Result<Inputs, Error> {
        let (inputs, notes) = self.sniff_quietly(locations, key)?;
        notes.iter().for_each(|note| tracing::info!("{note}"));
        Ok(inputs)
    }

    /// The same, but what was taken is returned and not said.
    pub fn sniff_quietly(
        &self,
        locations: &mut [Location],
        key: Option<&str>,
    ) -> Result<(Inputs, Vec<String>), Error> {
        let epoch_unit = self.time_unit.map(|unit| match unit {
            EpochUnit::S => TimeUnit::Second,
            EpochUnit::Ms => TimeUnit::Millisecond,
            EpochUnit::Us => TimeUnit::Microsecond,
            EpochUnit::Ns => TimeUnit::Nanosecond,
        });
        let mut clues = Clues {
            time: self.time.as_deref(),
            others: self.arrival.as_deref().into_iter().chain(key).collect(),
            spelling: Spelling { epoch_unit, ..self.spelling.spelling() },
        };
        let mut each: Vec<Input> = Vec::new();
        for location in locations {
            for path in if location.is_pipe() { vec![location.path.clone()] } else { location.files()? } {
                let metadata = path.metadata().ok().filter(|_| !location.is_pipe());
                clues.spelling.written_ms = metadata.map(|it| it.mtime().saturating_mul(1000));
                let look = |start: &[u8], rest| sniff_after(each.first(), start, rest, &clues);
                if let Some(sniffed) = location.look_at_start(&path, self.charset(), look)? {
                    each.push(Input { name: location.name_of(&path), path, sniffed });
                }
            }
        }
        let notes = settle(&mut each, self.time.is_some());
        let of_nothing = || sniff(&[], Rest::Nothing, &clues).ok().flatten();
        let first = each.first().map(|input| input.sniffed.clone()).or_else(of_nothing);
        Ok((
            Inputs { first: first.ok_or_else(|| Error::Connector("the input is empty".into()))?, each },
            notes,
        ))
    }
}

fn sniff_after(
    first: Option<&Input>,
    start: &[u8],
    rest: Rest,
    clues: &Clues,
) -> Result<Option<Sniffed>, String> {
    let is_csv = |sniffed: &Sniffed| matches!(sniffed.reader.format, Format::Csv(_));
    match first {
        _ if start.trim_ascii().is_empty() => Ok(None),
        Some(first) if is_csv(&first.sniffed) => {
            let mut sniffed = first.sniffed.clone();
            sniffed.reader.spelling = clues.spelling.clone();
            sniffed.survey(start, rest);
            Ok(Some(sniffed))
        }
        _ => match sniff(start, rest, clues)? {
            Some(sniffed) if first.is_some() && is_csv(&sniffed) => {
                Err("it is CSV and the first input is not, so their rows cannot be mixed".into())
            }
            sniffed => Ok(sniffed),
        },
    }
}

pub struct Inputs {
    pub first: Sniffed,
    /// Those that are not empty.
    pub each: Vec<Input>,
}

impl Inputs {
    pub fn into_source(self, locations: Vec<Location>, charset: Charset) -> Result<FileSource, Error> {
        let readers = self.each.into_iter().map(|input| (input.path, input.sniffed.reader));
        Ok(FileSource::new("the input", locations, self.first.reader, charset)?.with_readers(readers))
    }
}

pub fn locations_of(files: &[PathBuf]) -> Result<Vec<Location>, Failure> {
    let stdin = [PathBuf::from("-")];
    if files.is_empty() && io::stdin().is_terminal() {
        return Err(Failure::Usage("name the files to read, or pipe rows in".into()));
    }
    if files.iter().filter(|file| **file == stdin[0]).count() > 1 {
        return Err(Failure::Usage("standard input can be named only once".into()));
    }
    let location = |path: &PathBuf| match *path == stdin[0] && stdin_is_whole_file() {
        true => Location::new("/dev/stdin".into(), Path::new("/dev")),
        false => Location::new(path.clone(), Path::new("")),
    };
    Ok(if files.is_empty() { &stdin } else { files }.iter().map(location).collect())
}

/// After `< file`, the input can be read twice like any file.
fn stdin_is_whole_file() -> bool {
    let is_whole = |mut file: File| Ok(file.metadata()?.is_file() && file.stream_position()? == 0);
    io::stdin().as_fd().try_clone_to_owned().map(File::from).and_then(is_whole).unwrap_or(false)
        && File::open("/dev/stdin").is_ok()
}

/// It is an error if `output`, which is called `name`, is one of the `inputs` under any name.
pub fn refuse_writing_over<'a>(
    output: &Path,
    name: &str,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Failure> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let Some(output) = identity(output) else { return Ok(()) };
    match inputs.into_iter().find(|input| identity(input) == Some(output)) {
        Some(input) => {
            Err(Failure::Usage(format!("{name} is the input {}; write to another file", input.display())))
        }
        None => Ok(()),
    }
}
