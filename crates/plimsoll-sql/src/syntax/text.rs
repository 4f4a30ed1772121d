//! What Flink reads before its parser does: where statements end, `//` comments, and `SET` without quotes.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use sqlparser::tokenizer::{Location, Span};

use super::Setting;

/// A comment, a string, a quoted name, or any other sign or word. What is left open runs to the end.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)(?:--|//)[^\n]*|/\*.*?(?:\*/|\z)|'[^']*'?|`[^`]*`?|_(?i-u:UTF|ISO|LATIN|ASCII)[[:word:]-]*|[[:word:]]+|[^[:space:]]").expect("it is valid")
});

static BARE_SET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\A(?i-u:SET)[[:space:]]+('[^']*'|[^[:space:]=;']+)[[:space:]]*=[[:space:]]*('(?:[^']|'')*'|[^;\n]*)";
    Regex::new(pattern).expect("it is valid")
});

/// A job's text, with spaces for what the parser is not to see.
pub(crate) struct Text {
    pub for_parser: String,
    pub bare_settings: Vec<Setting>,
    /// The bytes of each statement that has its `;`.
    pub statements: Vec<Range<usize>>,
    /// Where the one that lacks it starts, if there is one.
    pub unfinished: Option<usize>,
}

fn after(start: Location, text: &str) -> Location {
    text.chars().fold(start, |at, c| {
        if c == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) }
    })
}

fn unquoted(text: &str) -> String {
    let inner = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    inner.map_or(text.trim().into(), |inner| inner.replace("''", "'"))
}

impl Text {
    pub fn new(sql: &str) -> Self {
        let (mut for_parser, mut bare_settings, mut statements) = (String::new(), Vec::new(), Vec::new());
        let (mut unfinished, mut next, mut place) = (None, 0, Location::new(1, 1));
        while let Some(piece) = PIECE.find_at(sql, next) {
            let (start, mut text) = (piece.start(), piece.as_str());
            let set = unfinished.is_none().then(|| BARE_SET.captures(&sql[start..])).flatten();
            let set = set.filter(|set| !(set[1].starts_with('\'') && set[2].starts_with('\'')));
            place = after(place, &sql[next..start]);
            if let Some(set) = &set {
                text = &sql[start..start + set[0].len()];
                let span = Span::new(place, after(place, text));
                bare_settings.push(Setting { key: unquoted(&set[1]), value: unquoted(&set[2]), span });
            }
            for_parser += &sql[next..start];
            // Every string is Unicode, whatever character set it names.
            let is_character_set = text.starts_with('_') && sql[piece.end()..].starts_with('\'');
            match set.is_some() || is_character_set || text.starts_with("//") {
                true => for_parser.extend(text.chars().map(|c| if c == '\n' { c } else { ' ' })),
                false => for_parser += text,
            }
            (next, place) = (start + text.len(), after(place, text));
            if text == ";" {
                statements.extend(unfinished.take().map(|start| start..next));
            } else if !["--", "//", "/*"].iter().any(|mark| text.starts_with(mark)) {
                unfinished.get_or_insert(start);
            }
        }
        Self { for_parser, bare_settings, statements, unfinished }
    }
}
