//! Single values, from text and to text.

mod grouped;
mod numbers;
mod pattern;
mod render;
mod spelling;
mod times;
mod written;
mod year;
mod zone_names;

use unicode_normalization::UnicodeNormalization;

pub(crate) use grouped::without_zero_fraction;
pub use grouped::{Mark, plain_number};
pub(crate) use numbers::{ZEROS, parse_digits, value_of_digits};
pub use numbers::{parse_boolean, parse_integer};
pub use pattern::{DatePattern, PatternPart, pattern_parts};
pub use render::{Renderer, TimeStyle, renderer};
pub(crate) use spelling::TIME_FORMAT;
pub use spelling::{Habits, Spelling, TimeFormat};
pub(crate) use times::{EPOCH_MS, TimeReader};
pub use times::{Moment, parse_date, parse_iso_time, parse_time};
pub use year::Year;
pub use zone_names::abbreviation_offset_ms;

/// The length of the date and time of day that `text` starts with, if it does.
pub(crate) fn time_at_start(
    text: &[u8],
    pattern: Option<&DatePattern>,
    may_be_number: bool,
) -> Option<usize> {
    if let Some(pattern) = pattern {
        return pattern.at_start(text).map(|(_, len)| len);
    }
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(text);
    if may_be_number && [10, 13, 16, 19].contains(&whole) && (b'1'..=b'3').contains(&text[0]) {
        let fraction = text[whole..].strip_prefix(b".").map_or(0, digits);
        return Some(whole + fraction + usize::from(fraction > 0));
    }
    written::Written::at_start(text).filter(|(written, _)| written.clock.is_some()).map(|(_, len)| len)
}

pub(crate) fn has_zone(time: &[u8]) -> bool {
    written::Written::at_start(time).is_some_and(|(written, _)| written.zone.is_some())
}

/// The length of the zone that `text`, which follows a time, may start with.
pub(crate) fn zone_len(text: &[u8]) -> Option<usize> {
    written::zone_at_start(text).map(|(_, len)| len)
}

/// A name in lower case, whichever way its accents are composed and whichever kind of space it has.
pub fn as_it_looks(name: &str) -> String {
    name.nfkc().flat_map(char::to_lowercase).collect()
}

/// A value as a message quotes it: cut short, and with control characters escaped.
pub fn quoted(value: &[u8]) -> String {
    const SHOWN: usize = 80;
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN)]);
    format!("'{}{}'", printable(&shown), if value.len() > SHOWN { "..." } else { "" })
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The same, with its newlines and tabs kept.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}
