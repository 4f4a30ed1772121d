//! Matches the names in a CSV header to the table's columns.

use super::Format;
use super::columns::OTHER_ENCODING;
use super::csv::fields_of;
use super::decoder::{Decoder, Layout, Reader, Shape};
use crate::options::did_you_mean;
use crate::text::{as_it_looks, printable};

/// The name without its case, spaces and punctuation.
pub(super) fn loosely(name: &str) -> String {
    as_it_looks(name).replace(|c: char| !c.is_alphanumeric(), "")
}

/// The same as comparing [`loosely`], and quick for names in ASCII.
pub(super) fn look_alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    match one.is_ascii() && other.is_ascii() {
        true => letters(one).eq(letters(other)) && letters(one).next().is_some(),
        false => Some(loosely(one)).filter(|one| !one.is_empty()) == Some(loosely(other)),
    }
}

/// The places of `name` among `names`: those spelled exactly, or else those spelled loosely.
pub fn places_of_name(name: &str, names: &[String]) -> Vec<usize> {
    let places = |is_it: &dyn Fn(&str) -> bool| {
        (0..names.len()).filter(|&place| is_it(&names[place])).collect::<Vec<_>>()
    };
    let exact = places(&|other| other == name);
    if exact.is_empty() { places(&|other| look_alike(name, other)) } else { exact }
}

pub(super) fn place_of(name: &str, names: &[String]) -> Option<usize> {
    places_of_name(name, names).first().copied()
}

pub(super) fn lacks_column(name: &str, names: &[String]) -> String {
    match names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        true => format!("has no column `{name}`, and is not valid UTF-8{OTHER_ENCODING}"),
        false => format!("has no column `{name}`{}", did_you_mean(name, names.iter().map(String::as_str))),
    }
}

impl Reader {
    pub(super) fn places_among(&self, names: &[String]) -> Vec<Option<usize>> {
        if self.is_named(names) {
            return (0..names.len()).map(Some).collect();
        }
        self.columns.iter().map(|column| place_of(column.name(), names)).collect()
    }

    fn is_named(&self, names: &[String]) -> bool {
        names.iter().eq(self.columns.iter().map(|column| column.name()))
    }

    /// The decoder for the records that follow `header`.
    pub(super) fn decoder_under(&self, header: &[u8]) -> Result<Decoder, String> {
        let Format::Csv(csv) = &self.format else { return Ok(self.decoder()) };
        // The whole file would pass for its header.
        if header.array_windows().any(|&[byte, next]| byte == b'\r' && next != b'\n') {
            return Err("its lines end in a bare carriage return, which ends a record only in a file that has no LF and is not followed".into());
        }
        let names = fields_of(header, csv).unwrap_or_default();
        let blame = |why: String| format!("its header ({}) {why}", printable(&names.join(", ")));
        if self.shape != Shape::Typed && !self.is_named(&names) {
            return Err(blame("is not that of the first input, so their rows cannot be mixed".into()));
        }
        let places = self.wanted.iter().map(|&index| {
            let name = self.columns[index].name();
            match places_of_name(name, &names)[..] {
                _ if self.shape != Shape::Typed => Ok(index),
                [place] => Ok(place),
                [] => Err(blame(lacks_column(name, &names))),
                _ => Err(blame(format!("has more than one column that could be `{name}`"))),
            }
        });
        let after_delimiters = || header.split(|&byte| byte == csv.delimiter).skip(1);
        let layout = Layout {
            width: names.len().max(1),
            places: places.collect::<Result<_, _>>()?,
            has_header: true,
            is_padded: names.len() > 1 && after_delimiters().all(|name| name.starts_with(b" ")),
        };
        Ok(Decoder::new(self.clone(), layout))
    }
}
