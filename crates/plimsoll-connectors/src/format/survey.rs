//! Settles from a file's first records what a single value leaves open: whether the day or the month comes
//! first, which year it is, and whether a comma is a decimal mark.

use arrow::datatypes::DataType;

use super::columns::Cell;
use super::decoder::{Decoder, Reader};
use super::framing::{record_ends, spans_of};
use super::opening::{Dialect, Rest};
use super::{Format, Span};
use crate::text::{Habits, Mark, quoted};

/// If these few records are plain, no more are looked at.
const GLANCED_BYTES: usize = 4 << 10;

/// The values that are not blank.
struct Sample<'a> {
    times: Vec<Cell<'a>>,
    /// About the first column of timestamps whose numbers may be dates.
    doubt: Option<String>,
    numbers: Vec<Cell<'a>>,
}

fn texts<'a>(cells: &'a [Cell]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    cells.iter().flatten().map(|text| text.trim_ascii()).filter(|text| !text.is_empty())
}

impl Reader {
    /// `start` is the start of a file, whose records begin at `from`. The strings are warnings.
    pub(super) fn survey(
        &self,
        dialect: &Dialect,
        start: &[u8],
        from: usize,
        rest: Rest,
    ) -> Result<(Habits, Vec<String>), String> {
        let decoder = self.decoder_for(dialect)?;
        let (text, mut spelling) = (&start[from..], decoder.spelling().clone());
        let glanced = &text[..text.len().min(GLANCED_BYTES)];
        let glance = decoder.sample(glanced, rest == Rest::Nothing && glanced.len() == text.len());
        let has_commas_free = matches!(decoder.format(), Format::Csv(csv) if csv.delimiter != b',');
        let shows_mark =
            |number: &[u8]| number.contains(&b',') || (has_commas_free && number.contains(&b'.'));
        // The first numbers may all be whole.
        let may_show_later = has_commas_free && !glance.numbers.is_empty() && text.contains(&b',');
        let wants_mark = spelling.habits.decimal_mark.is_none()
            && (may_show_later || texts(&glance.numbers).any(shows_mark));
        glance.doubt.clone().map_or(Ok(()), Err)?;
        let mut notes = Vec::new();
        let is_plain = !wants_mark && !texts(&glance.times).any(|text| spelling.is_in_doubt(text));
        if is_plain && (texts(&glance.times).next().is_some() || !decoder.wants_times()) {
            return Ok((spelling.habits, notes));
        }

        let sample = decoder.sample(text, rest == Rest::Nothing);
        let blame = |value: &[u8], why: &str| {
            let at = from + memchr::memmem::find(text, value).unwrap_or(0);
            format!("line {}: {} {why}", 1 + memchr::memchr_iter(b'\n', &start[..at]).count(), quoted(value))
        };
        spelling.learn(texts(&sample.times)).map_err(|(value, why)| blame(value, &why))?;
        if wants_mark {
            let all = self
                .with_every_number(dialect)
                .decoder_for(dialect)?
                .sample(text, rest == Rest::Nothing)
                .numbers;
            spelling.habits.decimal_mark = Mark::shown_among(texts(&all));
            let in_doubt =
                |sign: u8| texts(&sample.numbers).find(|text| text.contains(&sign) && Mark::decides(text));
            match (spelling.habits.decimal_mark, in_doubt(b','), in_doubt(b'.')) {
                (None, Some(value), _) => {
                    return Err(blame(value, &format!("is in doubt: {}", super::columns::EITHER_MARK)));
                }
                (Some(Mark::Comma), _, Some(value)) => {
                    let shown = texts(&all).find(|text| Mark::shown_by(text).is_some()).unwrap_or_default();
                    notes.push(blame(
                        value,
                        &format!("is read as a whole number, since {} has no decimal point", quoted(shown)),
                    ));
                }
                _ => {}
            }
        }
        Ok((spelling.habits, notes))
    }

    /// How a number is read must not depend on which other columns a job uses.
    fn with_every_number(&self, dialect: &Dialect) -> Self {
        let is_there =
            |&column: &usize| Self { wanted: vec![column], ..self.clone() }.decoder_for(dialect).is_ok();
        let numbers = (0..self.columns.len()).filter(|&column| self.columns[column].data_type().is_numeric());
        Self { wanted: numbers.filter(is_there).collect(), ..self.clone() }
    }
}

impl Decoder {
    /// The first and the last time that can be read in `text`, which starts at a record: as written, and as read.
    pub(super) fn ends_of_times(&self, text: &[u8], is_all: bool) -> Option<[(String, i64); 2]> {
        let read = |text: &[u8]| Some((quoted(text), self.spelling().time(text)?.ms));
        let cut = text.len().saturating_sub(GLANCED_BYTES);
        let tail = memchr::memrchr(b'\n', &text[..cut]).map_or(text, |newline| &text[newline + 1..]);
        let head = &text[..text.len().min(GLANCED_BYTES)];
        let first = texts(&self.sample(head, is_all && cut == 0).times).find_map(read);
        let first = first.or_else(|| texts(&self.sample(text, is_all).times).find_map(read))?;
        let last = texts(&self.sample(tail, is_all).times).rev().find_map(read);
        Some([first.clone(), last.unwrap_or(first)])
    }

    fn wants_times(&self) -> bool {
        self.wanted_fields().any(|field| is_time(field.data_type()))
    }

    fn sample<'a>(&self, text: &'a [u8], is_all: bool) -> Sample<'a> {
        // The last record of a log counts, though more of it may follow.
        let mut ends = record_ends(text, self.format(), is_all || matches!(self.format(), Format::Lines(_)));
        ends.extend((is_all && !text.ends_with(b"\n") && !text.is_empty()).then_some(text.len() as u32));
        let records: Vec<Span> = spans_of(text, &ends);
        let mut sample = Sample { times: Vec::new(), doubt: None, numbers: Vec::new() };
        for (field, cells) in self.wanted_fields().zip(self.cells(text, &records, &mut Vec::new())) {
            if matches!(field.data_type(), DataType::Timestamp(..)) && sample.doubt.is_none() {
                sample.doubt = self.spelling().doubt_about_numbers(&texts(&cells).collect::<Vec<_>>());
            }
            if is_time(field.data_type()) {
                sample.times.extend(cells);
            } else if field.data_type().is_numeric() && matches!(self.format(), Format::Csv(_)) {
                sample.numbers.extend(cells);
            }
        }
        sample
    }
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
}
