//! Numbers as a locale writes them, with a decimal comma or with their thousands apart.

use serde::{Deserialize, Serialize};

/// What stands before a number's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn bytes(self) -> (u8, u8) {
        match self {
            Self::Point => (b'.', b','),
            Self::Comma => (b',', b'.'),
        }
    }

    /// `text` without grouping and with a point, if it is a number under this mark.
    fn read(self, text: &[u8]) -> Option<Vec<u8>> {
        let (mark, other) = self.bytes();
        let text = str::from_utf8(text).ok()?.replace('\u{2212}', "-");
        let (whole, fraction) = text
            .split_once(char::from(mark))
            .map_or((text.as_str(), None), |(whole, rest)| (whole, Some(rest)));
        let digits = whole.strip_prefix(['-', '+']).unwrap_or(whole);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let groups: Vec<&str> = digits.split([char::from(other), ' ', '\'', '\u{a0}', '\u{202f}']).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let is_fraction = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_digit())
                && text.bytes().all(|byte| b"0123456789eE+-".contains(&byte))
        };
        let is_number = groups.iter().all(|group| is_digits(group))
            && (groups.len() == 1 || is_grouped)
            && fraction.map_or(!digits.is_empty(), is_fraction);
        let sign = &whole[..whole.len() - digits.len()];
        let fraction = fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
        is_number.then(|| [sign, &groups.concat(), &fraction].concat().into_bytes())
    }

    /// The only mark under which `text` is a number, if there is just one.
    pub fn shown_by(text: &[u8]) -> Option<Self> {
        memchr::memchr2(b'.', b',', text)?;
        match (Self::Point.read(text), Self::Comma.read(text)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// The mark that some of these numbers show, unless others show the other.
    pub fn shown_among<'t>(texts: impl IntoIterator<Item = &'t [u8]>) -> Option<Self> {
        let mut shown = texts.into_iter().filter_map(Self::shown_by);
        shown.next().filter(|&first| shown.all(|mark| mark == first))
    }

    /// Whether `text` is one number under a point and another under a comma, as `1,234` is.
    pub fn decides(text: &[u8]) -> bool {
        Self::Point.read(text).zip(Self::Comma.read(text)).is_some_and(|(one, other)| one != other)
    }
}

/// `text` as a program would write the number. With no `mark` known, it must not depend on one.
pub fn plain_number(text: &[u8], mark: Option<Mark>) -> Option<Vec<u8>> {
    match mark {
        Some(mark) => mark.read(text),
        None if Mark::decides(text) => None,
        None => Mark::Point.read(text).or_else(|| Mark::Comma.read(text)),
    }
}

/// A whole number may have been given decimal places.
pub(crate) fn without_zero_fraction(mut plain: Vec<u8>) -> Vec<u8> {
    let whole = plain.iter().take_while(|&&byte| byte != b'.').count();
    if whole > 0 && plain[whole..].iter().all(|byte| b".0".contains(byte)) {
        plain.truncate(whole);
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_only_where_it_has_one_meaning() {
        let cases = [
            ("1,5", None, Some("1.5")),
            ("-0,123", None, Some("-0.123")),
            ("1.234,5", None, Some("1234.5")),
            ("1,234.5", None, Some("1234.5")),
            ("1,234,567", None, Some("1234567")),
            ("12\u{a0}345", None, Some("12345")),
            ("2,5E-3", None, Some("2.5E-3")),
            ("1,234", None, None),
            ("1,234", Some(Mark::Point), Some("1234")),
            ("1,234", Some(Mark::Comma), Some("1.234")),
            ("1.234", Some(Mark::Comma), Some("1234")),
            ("1,5", Some(Mark::Point), None),
            ("1,23,456", None, None),
            ("1 2", None, None),
            (",", None, None),
            ("-", None, None),
        ];
        for (text, mark, expected) in cases {
            assert_eq!(plain_number(text.as_bytes(), mark).as_deref(), expected.map(str::as_bytes), "{text}");
        }
    }
}
