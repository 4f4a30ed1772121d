//! Works out how to read times from an input that comes with no declaration.

use arrow::datatypes::{DataType, Field, TimeUnit};

use super::decoder::{Reader, Shape};
use super::header::{lacks_column, loosely, place_of};
use super::lines::Lines;
use super::opening::{BYTE_ORDER_MARK, Rest, refuse_document};
use super::outline::{Outline, Row, is_json, is_time};
use super::{Csv, Format, json};
use crate::text::{Spelling, printable};

#[derive(Clone)]
pub struct Sniffed {
    /// It gives each record verbatim, with its times.
    pub reader: Reader,
    /// The header line as it came, if there is one.
    pub header: Vec<u8>,
    /// The names that are paths into JSON objects.
    pub paths: Vec<String>,
    /// The first time and a late one, as written and as read.
    pub(super) ends: Option<[(String, i64); 2]>,
}

/// What the user said of an input.
pub struct Clues<'a> {
    /// The name of a column, or in CSV its number; or two, for a date and a time of day. With none, it is the only column that holds times, or
    /// the input is lines of a log.
    pub time: Option<&'a str>,
    /// Further columns that are wanted, such as that of the arrival.
    pub others: Vec<&'a str>,
    pub spelling: Spelling,
}

/// How to read the input that begins with `start`. There is no result if more of it must be seen.
pub fn sniff(start: &[u8], rest: Rest, clues: &Clues) -> Result<Option<Sniffed>, String> {
    let mark = if start.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { &[] };
    let text = &start[mark.len()..];
    if rest != Rest::Nothing && !text.trim_ascii_start().contains(&b'\n') {
        return Ok(None);
    }
    refuse_document(text.trim_ascii_start())?;
    let sniffed = if is_json(text) { Some(clues.json(text)?) } else { clues.csv_or_log(text, rest)? };
    Ok(sniffed.map(|mut sniffed| {
        if !sniffed.header.is_empty() {
            sniffed.header.splice(..0, mark.iter().copied());
        }
        sniffed.survey(start, rest);
        sniffed
    }))
}

impl Sniffed {
    fn new(reader: Reader) -> Self {
        Self { reader, header: Vec::new(), paths: Vec::new(), ends: None }
    }

    /// Learns the input's habits. If they are in doubt, reading it will say so.
    pub fn survey(&mut self, start: &[u8], rest: Rest) {
        self.ends = None;
        let times = Reader { wanted: self.reader.wanted[..1].into(), ..self.reader.clone() };
        if let Ok(Some(opening)) = times.open(start, rest)
            && let Ok(decoder) = times.decoder_for(&opening.dialect)
        {
            self.reader.spelling.habits = opening.dialect.habits;
            self.ends = decoder.ends_of_times(&start[opening.len..], rest == Rest::Nothing);
        }
    }
}

/// Whether a field beside a date may hold the time of day.
fn may_be_clock(name: &str, value: &str) -> bool {
    let is_named_so =
        ["time", "hour", "zeit", "heure", "hora"].iter().any(|word| loosely(name).contains(word));
    value.starts_with(|c: char| c.is_ascii_digit())
        && (is_named_so || value.get(1..3).is_some_and(|it| it.contains(':')))
}

impl Clues<'_> {
    /// `times` are the places of the time, or of a date and its clock.
    fn reader(&self, format: Format, names: &[impl AsRef<str>], places: &[usize], times: usize) -> Reader {
        let time = DataType::Timestamp(TimeUnit::Millisecond, None);
        let columns = names.iter().map(|name| Field::new(name.as_ref(), time.clone(), true)).collect();
        let (wanted, clock) = ([&places[..1], &places[times..]].concat(), places[..times].get(1).copied());
        Reader { format, columns, wanted, clock, shape: Shape::Verbatim, spelling: self.spelling.clone() }
    }

    /// The column that `--time` names, or its two columns, unless the comma is part of a name.
    fn named_time(&self, is_a_name: impl Fn(&str) -> bool) -> Option<Vec<String>> {
        let time = self.time?;
        let two = time.split_once(',').filter(|_| !is_a_name(time));
        Some(two.map_or(vec![time.into()], |(date, clock)| vec![date.trim().into(), clock.trim().into()]))
    }

    /// The one field that holds a time, or the two that make one. It is an error if there is a choice.
    fn only_time(&self, fields: &[(String, String)]) -> Result<Option<Vec<String>>, String> {
        let fields = || fields.iter().filter(|(name, _)| !self.others.contains(&name.as_str()));
        let times: Vec<_> = fields().filter(|(_, value)| is_time(value, &self.spelling)).collect();
        let (name, value) = match times[..] {
            [] => return Ok(None),
            [only] => only,
            _ => return Err(format!("say with --time which of its times ({}) to go by", names_of(times))),
        };
        let is_date = self.spelling.is_written_time(value.as_bytes())
            && !self.spelling.has_time_of_day(value.as_bytes());
        let clocks = fields().filter(|(other, value)| is_date && other != name && may_be_clock(other, value));
        match clocks.collect::<Vec<_>>()[..] {
            [] => Ok(Some(vec![name.clone()])),
            [(clock, time)] if self.spelling.has_time_of_day(format!("{value} {time}").as_bytes()) => {
                Ok(Some(vec![name.clone(), clock.clone()]))
            }
            [(clock, _), ..] => Err(printable(&format!(
                "`{name}` has no time of day. Say `--time {name},{clock}` for two columns, or `--time {name}` for the day alone"
            ))),
        }
    }

    fn json(&self, text: &[u8]) -> Result<Sniffed, String> {
        let first = text.split(|&byte| byte == b'\n').find_map(|line| Some((line, json::leaves(line)?)));
        let (line, leaves) = first.unwrap_or_default();
        let known: Vec<String> = leaves.iter().map(|(name, _)| name.clone()).collect();
        let time = match self.named_time(|name| known.iter().any(|known| known == name)) {
            Some(time) => time,
            None if text.trim_ascii().is_empty() => vec![String::new()],
            None => self.only_time(&leaves)?.ok_or_else(|| which_field(&leaves))?,
        };
        let names = time.iter().map(String::as_str).chain(self.others.iter().copied());
        let names: Vec<&str> =
            names.map(|name| place_of(name, &known).map_or(name, |place| &known[place])).collect();
        let members = serde_json::from_slice(line).ok().and_then(json::members).unwrap_or_default();
        let is_path = |name: &&&str| name.contains('.') && members.iter().all(|(member, _)| member != *name);
        Ok(Sniffed {
            paths: names.iter().filter(is_path).map(|&name| name.into()).collect(),
            ..Sniffed::new(self.reader(Format::JSON, &names, &Vec::from_iter(0..names.len()), time.len()))
        })
    }

    fn csv_or_log(&self, text: &[u8], rest: Rest) -> Result<Option<Sniffed>, String> {
        let outline = Outline::of(text, rest);
        let is_a_name = |name: &str| {
            outline.rows().any(|row| row.fields.len() > 1 && row.fields.iter().any(|field| field == name))
        };
        let Some(time) = self.named_time(is_a_name) else { return self.unnamed(text, &outline) };
        let times: Vec<&str> = time.iter().map(String::as_str).chain(self.others.iter().copied()).collect();
        let is_named = |row: &&Row| times.iter().all(|time| place_of(time, &row.fields).is_some());
        let named =
            outline.rows().filter(is_named).min_by_key(|row| (row.start, usize::MAX - row.fields.len()));
        // A number may also be the name of a column, but hardly that of one in a later row.
        let is_number = |time: &&str| time.parse::<usize>().is_ok();
        let named = named.filter(|row| {
            !times.iter().all(is_number) || outline.first().is_some_and(|first| first.start == row.start)
        });
        let row = match named.or(outline.table_top(&self.spelling).map(|(top, _)| top)) {
            Some(row) => row,
            None if outline.may_grow && !times.iter().all(is_number) => return Ok(None),
            None => outline.first().ok_or("it is neither CSV nor JSON lines")?,
        };
        self.csv(text, row, &time).map(Some).map_err(|why| match Lines::of(text, &self.spelling) {
            Ok(_) if row.fields.iter().all(|field| !is_time(field, &self.spelling)) => {
                format!("{why}. If these are lines of a log, leave out --time")
            }
            _ => why,
        })
    }

    fn unnamed(&self, text: &[u8], outline: &Outline) -> Result<Option<Sniffed>, String> {
        let first_line = text.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
        let table = outline.table_top(&self.spelling).filter(|(top, _)| top.is_names(&self.spelling));
        let table = table.filter(|_| Lines::of(first_line, &self.spelling).is_err());
        let fields = table.map(|(top, next)| {
            top.fields.iter().cloned().zip(next.fields.iter().cloned()).collect::<Vec<_>>()
        });
        if let Some(((top, _), fields)) = table.zip(fields.as_ref())
            && let Some(time) = self.only_time(fields)?
        {
            return self.csv(text, top, &time).map(Some);
        }
        match (Lines::of(text, &self.spelling), fields) {
            (Ok(_), _) if !self.others.is_empty() => Err(format!(
                "it is read as lines of a log, which have no column `{}`; if it has columns, name that of the time with --time",
                self.others[0]
            )),
            // A table's first row may lack its time, and a table's header has none.
            (Ok(lines), Some(fields))
                if table.is_some_and(|(top, _)| lines.time_in(&text[top.start..]).is_none()) =>
            {
                Err(which_field(&fields))
            }
            (Ok(lines), _) => Ok(Some(Sniffed::new(self.reader(Format::Lines(lines), &["time"], &[0], 1)))),
            (Err(_), None) if outline.may_grow => Ok(None),
            (Err(why), None) => Err(why),
            (Err(why), Some(fields)) => {
                Err(format!("as a log, {why}. If it is a table, {}", which_field(&fields)))
            }
        }
    }

    /// `top` is the header, or the first row of a file that has none.
    fn csv(&self, text: &[u8], top: &Row, time: &[String]) -> Result<Sniffed, String> {
        let names = &top.fields;
        let place = |time: &str| {
            let number = || time.parse::<usize>().ok().filter(|number| (1..=names.len()).contains(number));
            place_of(time, names).or_else(|| Some(number()? - 1)).ok_or_else(|| {
                format!("its first line ({}) {}", printable(&names.join(", ")), lacks_column(time, names))
            })
        };
        let wanted = time
            .iter()
            .map(String::as_str)
            .chain(self.others.iter().copied())
            .map(place)
            .collect::<Result<Vec<_>, _>>()?;
        let first_time = names[wanted[0]].as_bytes();
        let has_header =
            self.spelling.time(first_time).is_none() && !self.spelling.is_written_time(first_time);
        let numbers: Vec<String> = (1..=names.len()).map(|number| number.to_string()).collect();
        let mut header = if has_header { text[top.start..top.end].to_vec() } else { Vec::new() };
        header.extend((has_header && !header.ends_with(b"\n")).then_some(b'\n'));
        let format =
            Format::Csv(Csv { header: Some(has_header), delimiter: top.delimiter, ..Csv::default() });
        let reader = self.reader(format, if has_header { names } else { &numbers }, &wanted, time.len());
        Ok(Sniffed { header, ..Sniffed::new(reader) })
    }
}

fn names_of<'a>(fields: impl IntoIterator<Item = &'a (String, String)>) -> String {
    printable(&fields.into_iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "))
}

fn which_field(fields: &[(String, String)]) -> String {
    format!("say with --time which of its fields ({}) holds the time", names_of(fields))
}
