//! What several inputs with no declaration show together, whatever order they are named in.

use std::path::PathBuf;

use plimsoll_engine::format_time;

use super::Format;
use super::sniff::Sniffed;
use crate::text::{Habits, printable};

const YEAR_MS: i64 = 31_556_952_000;

pub struct Input {
    pub path: PathBuf,
    pub name: String,
    pub sniffed: Sniffed,
}

impl Input {
    fn habits(&self) -> Habits {
        self.sniffed.reader.spelling.habits
    }

    fn span_ms(&self) -> Option<[i64; 2]> {
        self.sniffed.ends.as_ref().map(|[(_, first), (_, last)]| [*first.min(last), *first.max(last)])
    }

    /// Where its time is taken from.
    fn source_of_time(&self) -> String {
        let reader = &self.sniffed.reader;
        let name = |column: usize| printable(reader.columns[column].name());
        match (&reader.format, reader.clock) {
            (Format::Lines(_), _) => "each line's first time".into(),
            (_, Some(clock)) => format!("`{}` and `{}`", name(reader.wanted[0]), name(clock)),
            _ => format!("`{}`", name(reader.wanted[0])),
        }
    }
}

/// Lets each input learn from the others what it leaves open. Returns what was taken that the user did not say.
pub fn settle(inputs: &mut [Input], is_time_named: bool) -> Vec<String> {
    let mut orders = inputs.iter().filter_map(|input| input.habits().day_first);
    let day_first = orders.next().filter(|&first| orders.all(|other| other == first));
    for habits in inputs.iter_mut().map(|input| &mut input.sniffed.reader.spelling.habits) {
        habits.day_first = habits.day_first.or(day_first);
    }
    settle_years(inputs);

    // Inputs that are read alike share a line.
    let mut kinds: Vec<(_, &Input, usize)> = Vec::new();
    for input in inputs.iter() {
        let (Some([(written, _), _]), Habits { day_first, year, .. }) = (&input.sniffed.ends, input.habits())
        else {
            continue;
        };
        if is_time_named && day_first.is_none() && !year.is_some() {
            continue;
        }
        let signs: String = written.chars().filter(char::is_ascii_punctuation).collect();
        let kind = (input.source_of_time(), signs, day_first);
        match kinds.iter_mut().find(|known| known.0 == kind) {
            Some((.., others)) => *others += 1,
            None => kinds.push((kind, input, 0)),
        }
    }
    let note = |((source, ..), input, others): ((String, _, _), &Input, usize)| {
        let [(written, ms), _] = input.sniffed.ends.as_ref()?;
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        Some(format!("{}{others}: going by {source}, where {written} is {}", input.name, format_time(*ms)))
    };
    kinds.into_iter().filter_map(note).collect()
}

/// Dates without a year lie as near as they can to those that have one, or else to one another.
fn settle_years(inputs: &mut [Input]) {
    let spans_ms = |is_yearless: bool| -> Vec<[i64; 2]> {
        inputs
            .iter()
            .filter(|input| input.habits().year.is_some() == is_yearless)
            .filter_map(Input::span_ms)
            .collect()
    };
    let (dated, mut yearless) = (spans_ms(false), spans_ms(true));
    let Some(oldest_ms) = yearless.iter().map(|[first_ms, _]| *first_ms).min() else { return };
    // Round the calendar, they begin after their longest gap.
    let in_year = |ms: i64| (ms - oldest_ms).rem_euclid(YEAR_MS);
    yearless.sort_by_key(|&[first_ms, _]| in_year(first_ms));
    let gaps =
        yearless.iter().zip(yearless.iter().cycle().skip(1)).map(|(&[first_ms, last_ms], &[next_ms, _])| {
            ((next_ms - first_ms).rem_euclid(YEAR_MS) - (last_ms - first_ms), next_ms)
        });
    let begin_ms =
        oldest_ms - (-in_year(gaps.max().map_or(oldest_ms, |(_, next_ms)| next_ms))).rem_euclid(YEAR_MS);

    for input in inputs.iter_mut().filter(|input| input.habits().year.is_some()) {
        let Some([first_ms, last_ms]) = input.span_ms() else { continue };
        let nearest = dated.iter().flat_map(|&[from_ms, to_ms]| {
            let about = (from_ms - first_ms).div_euclid(YEAR_MS);
            [about, about + 1].map(|years| {
                let shift_ms = years * YEAR_MS;
                ((from_ms - last_ms - shift_ms).max(first_ms + shift_ms - to_ms), years)
            })
        });
        let in_turn = || -(first_ms - begin_ms).div_euclid(YEAR_MS);
        let years = nearest.min().map_or_else(in_turn, |(_, years)| years);
        input.sniffed.move_by_years(years as i32);
    }
}

impl Sniffed {
    fn move_by_years(&mut self, years: i32) {
        let spelling = &mut self.reader.spelling;
        spelling.habits.year = spelling.habits.year.later_by(years);
        for (written, ms) in self.ends.iter_mut().flatten() {
            *ms = spelling.time(written.trim_matches('\'').as_bytes()).map_or(*ms, |moment| moment.ms);
        }
    }
}
