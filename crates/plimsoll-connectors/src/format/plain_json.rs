//! A quick way through the usual JSON record. It gives up on anything doubtful, and leaves that to serde.
//!
//! Records mostly repeat the keys of the one before, so each key is first compared with what stood there.

use std::borrow::Cow;

use serde_json::value::RawValue;
use wide::u8x16;

use super::columns::Cell;
use super::json::{Match, Names, cell};

#[derive(Default)]
pub(super) struct PlainObjects<'de> {
    /// What led up to each value of the last record, such as `,"speed":`, and the column that wants it.
    labels: Vec<(&'de [u8], Option<Match>)>,
}

impl<'de> PlainObjects<'de> {
    /// Sets the entry of `values` for each of `names` that the object has.
    pub fn read(&mut self, text: &'de str, names: Names, values: &mut [Option<Cell<'de>>]) -> Option<()> {
        let (bytes, mut at) = (text.as_bytes(), 0);
        for member in 0.. {
            let rest = &bytes[at..];
            let (label, found) = match self.labels.get(member) {
                _ if member > 0 && rest == b"}" => break,
                Some(&known) if starts_with(rest, known.0) => known,
                _ if member > 0 && rest.trim_ascii() == b"}" && !rest.contains(&FORM_FEED) => break,
                _ => {
                    let (len, key) = label(rest, if member == 0 { b'{' } else { b',' })?;
                    self.labels.truncate(member);
                    *self.labels.push_mut((&rest[..len], names.find(str::from_utf8(key).ok()?)))
                }
            };
            if found.is_some_and(|found| found.is_loose && values[found.column].is_some()) {
                return None;
            }
            let column = found.map(|found| found.column);
            at += label.len();
            let rest = &bytes[at..];
            let plain = match rest.first()? {
                b'"' => string_len(rest).map(|len| (len, Some(&rest[1..len - 1]))),
                b'-' | b'0'..=b'9' => number_len(rest).map(|len| (len, Some(&rest[..len]))),
                b'n' if rest.starts_with(b"null") => Some((4, None)),
                b't' if rest.starts_with(b"true") => Some((4, Some(&rest[..4]))),
                b'f' if rest.starts_with(b"false") => Some((5, Some(&rest[..5]))),
                _ => None,
            };
            if let Some((len, value)) = plain {
                column.into_iter().for_each(|column| values[column] = Some(value.map(Cow::Borrowed)));
                at += len;
            } else {
                let mut parser = serde_json::Deserializer::from_str(&text[at..]).into_iter::<&RawValue>();
                let value = parser.next()?.ok()?;
                if let Some(column) = column {
                    values[column] = Some(cell(value).ok()?);
                }
                at += parser.byte_offset();
            }
        }
        Some(())
    }
}

/// Rust counts it as white space, and JSON does not.
const FORM_FEED: u8 = 12;

/// Two overlapping words compare most labels without a call to `memcmp`.
#[inline]
fn starts_with(text: &[u8], label: &[u8]) -> bool {
    match (text.get(..label.len()), label.len()) {
        (Some(start), 4..=8) => {
            start.first_chunk::<4>() == label.first_chunk() && start.last_chunk::<4>() == label.last_chunk()
        }
        (Some(start), 9..=16) => {
            start.first_chunk::<8>() == label.first_chunk() && start.last_chunk::<8>() == label.last_chunk()
        }
        (start, _) => start == Some(label),
    }
}

/// The length of `opener`, a key and its colon, with the spaces around them; and the key.
fn label(text: &[u8], opener: u8) -> Option<(usize, &[u8])> {
    let past_spaces = |at: usize| at + text[at..].iter().take_while(|&&byte| byte == b' ').count();
    let past = |at: usize, sign: u8| (text.get(at) == Some(&sign)).then(|| past_spaces(at + 1));
    let start = past(past_spaces(0), opener).filter(|&start| text.get(start) == Some(&b'"'))?;
    let end = start + string_len(&text[start..])?;
    Some((past(past_spaces(end), b':')?, &text[start + 1..end - 1]))
}

/// With both quotes, if it has no escape.
#[inline]
fn string_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while let Some(&block) = text[at..].first_chunk::<16>() {
        let block = u8x16::new(block);
        let is_control = block.min(u8x16::splat(0x1F)).cmp_eq(block);
        let stops =
            (block.cmp_eq(u8x16::splat(b'"')) | block.cmp_eq(u8x16::splat(b'\\')) | is_control).move_mask();
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            return (text[at] == b'"').then_some(at + 1);
        }
        at += 16;
    }
    at += text[at..].iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
    (text[at] == b'"').then_some(at + 1)
}

/// If it is well formed. An exponent is left to serde.
#[inline]
fn number_len(text: &[u8]) -> Option<usize> {
    let past_digits = |at: usize| Some(at + digits_len(&text[at..])).filter(|&end| end > at);
    let start = usize::from(text[0] == b'-');
    let whole = past_digits(start).filter(|&end| end == start + 1 || text[start] != b'0')?;
    let end = if text.get(whole) == Some(&b'.') { past_digits(whole + 1)? } else { whole };
    (!text.get(end)?.eq_ignore_ascii_case(&b'e')).then_some(end)
}

#[inline]
fn digits_len(text: &[u8]) -> usize {
    let quickly = text.first_chunk::<16>().map(|&block| {
        let values = u8x16::new(block) - u8x16::splat(b'0');
        values.min(u8x16::splat(9)).cmp_eq(values).move_mask().trailing_ones() as usize
    });
    quickly
        .filter(|&len| len < 16)
        .unwrap_or_else(|| text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::json::read_carefully;

    #[test]
    fn what_it_takes_serde_reads_alike() {
        let records = [
            r#"{"a":12,"other":"a text of over sixteen bytes","b":-0.25,"long key of seventeen":null}"#,
            r#"{ "b": "x\"y", "a": [1, {"c": 2}], "b": true, "c": 1e5, "d": 12345678901234567890 } "#,
            r#"{"a":"é","c":false,"b":{"a":0}}"#,
            r#"{"A":1,"B":2,"a":3,"other":4}"#,
        ];
        let (mut rng, signs) = (SmallRng::seed_from_u64(3), b"{}[]\",:\\ \t\x0c0-.ea\x01");
        let texts = (0..30_000).filter_map(|_| {
            let mut text = Vec::from(records[rng.random_range(0..records.len())]);
            for _ in 0..rng.random_range(0..3) {
                let (at, sign) = (rng.random_range(0..text.len()), signs[rng.random_range(0..signs.len())]);
                text.splice(at..at + rng.random_range(0..2), rng.random_bool(0.7).then_some(sign));
            }
            String::from_utf8(text).ok()
        });
        let (texts, mut plain, mut taken) = (texts.collect::<Vec<_>>(), PlainObjects::default(), 0);
        for text in &texts {
            let (mut quick, mut careful) = ([None, None], [None, None]);
            if plain.read(text, Names::all(&["a", "b"]), &mut quick).is_some() {
                assert_eq!(read_carefully(text, Names::all(&["a", "b"]), &mut careful), Ok(()), "{text}");
                assert_eq!(quick, careful, "{text}");
                taken += 1;
            }
        }
        assert!(taken > 10_000, "{taken}");
    }
}
