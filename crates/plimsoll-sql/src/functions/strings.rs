//! Functions of strings. Places count characters, from one.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ListBuilder, StringBuilder};
use arrow::datatypes::DataType;
use datafusion_expr::{Operator, ScalarUDF};
use datafusion_functions::{string, unicode};

use super::by_row::{Made, affordable, affordable_replacement, by_row, each_row};
use super::{Call, Definition, MANY};
use crate::scalar::cast::cast;
use crate::scalar::operators::{balanced, binary_plain, only_if};
use crate::scalar::{BoundExpr, nested};
use crate::types::array_of;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("UPPER", 1..=1, |call| of_strings(&call, string::upper(), DataType::Utf8)),
    ("LOWER", 1..=1, |call| of_strings(&call, string::lower(), DataType::Utf8)),
    ("INITCAP", 1..=1, |call| of_strings(&call, unicode::initcap(), DataType::Utf8)),
    ("REVERSE", 1..=1, |call| of_strings(&call, unicode::reverse(), DataType::Utf8)),
    ("BTRIM, TRIM", 1..=2, |call| of_strings(&call, string::btrim(), DataType::Utf8)),
    ("LTRIM", 1..=2, |call| of_strings(&call, string::ltrim(), DataType::Utf8)),
    ("RTRIM", 1..=2, |call| of_strings(&call, string::rtrim(), DataType::Utf8)),
    ("REPLACE", 3..=3, |call| {
        by_row(&call, "sss", |texts, _| {
            affordable_replacement(texts[0], texts[2], || texts[0].matches(texts[1]).count())?;
            Ok(Some(replace(texts[0], texts[1], texts[2])))
        })
    }),
    ("CHAR_LENGTH, CHARACTER_LENGTH", 1..=1, |call| {
        of_strings(&call, unicode::character_length(), DataType::Int32)
    }),
    ("ASCII", 1..=1, |call| of_strings(&call, string::ascii(), DataType::Int32)),
    ("CONCAT", 1..=MANY, |call| {
        let parts = call.args.into_iter().map(|part| cast(part, &DataType::Utf8, call.zone));
        balanced(&parts.collect::<Result<Vec<_>, _>>()?, Operator::StringConcat).ok_or_else(String::new)
    }),
    ("CONCAT_WS", 2..=MANY, |call| of_strings(&call, string::concat_ws(), DataType::Utf8)),
    ("SUBSTRING, SUBSTR", 2..=3, |call| {
        by_row(&call, "sii", |texts, numbers| Ok(substring(texts[0], numbers[0], numbers.get(1).copied())))
    }),
    ("LEFT", 2..=2, |call| {
        by_row(&call, "si", |texts, numbers| Ok(substring(texts[0], 1, Some(numbers[0].max(0)))))
    }),
    ("RIGHT", 2..=2, |call| {
        by_row(&call, "si", |texts, numbers| {
            let kept = numbers[0].clamp(0, texts[0].chars().count() as i64);
            Ok(substring(texts[0], -kept, Some(kept)))
        })
    }),
    ("LPAD", 3..=3, |call| by_row(&call, "sis", |texts, numbers| pad(texts[0], numbers[0], texts[1], true))),
    ("RPAD", 3..=3, |call| by_row(&call, "sis", |texts, numbers| pad(texts[0], numbers[0], texts[1], false))),
    ("REPEAT", 2..=2, |call| {
        by_row(&call, "si", |texts, numbers| {
            Ok(Some(texts[0].repeat(affordable(numbers[0], texts[0].len())?).into()))
        })
    }),
    ("CHR", 1..=1, |call| {
        by_row(&call, "i", |_, numbers| {
            Ok(Some(if numbers[0] < 0 {
                "".into()
            } else {
                String::from(char::from(numbers[0] as u8)).into()
            }))
        })
    }),
    ("SPLIT_INDEX", 3..=3, |mut call| {
        if call.args[1].data_type.is_integer() {
            let is =
                |op, bound: i32| binary_plain(call.args[1].clone(), op, BoundExpr::literal(bound.into()));
            let is_code = binary_plain(is(Operator::Gt, 0)?, Operator::And, is(Operator::Lt, 256)?)?;
            call.args[1] = only_if(is_code, call.other("CHR", &call.args[1..2])?);
        }
        by_row(&call, "ssi", |texts, numbers| {
            let index = usize::try_from(numbers[0]).ok().filter(|_| !texts[0].is_empty());
            let piece = index.and_then(|index| match texts[1] {
                "" => texts[0].split(char::is_whitespace).nth(index),
                separator if separator.len() == 1 => piece(texts[0], separator.as_bytes()[0], index),
                separator => texts[0].split(separator).nth(index),
            });
            Ok(piece.map(Into::into))
        })
    }),
    ("SPLIT", 2..=2, |call| {
        Ok(BoundExpr::kernel_of_short_constants(
            call.name,
            &call.strings()?,
            array_of(DataType::Utf8),
            |args| {
                let mut lists = ListBuilder::new(StringBuilder::new());
                each_row(args, &mut |row| {
                    let add = |piece| lists.values().append_value(piece);
                    match row.map_or(&[][..], |(texts, _)| texts) {
                        [] | ["", _] => {}
                        [text, ""] => text.split_inclusive(|_| true).for_each(add),
                        [text, separator] if let Ok(character) = separator.parse::<char>() => {
                            text.split([character]).for_each(add)
                        }
                        texts => texts[0].split(texts[1]).for_each(add),
                    }
                    lists.append(row.is_some());
                    Ok(())
                })?;
                Ok(Arc::new(lists.finish()))
            },
        ))
    }),
    ("OVERLAY", 3..=4, |call| {
        by_row(&call, "ssii", |texts, numbers| {
            let (start, len) =
                (numbers[0], numbers.get(1).copied().unwrap_or(texts[1].chars().count() as i64));
            if !(1..=texts[0].chars().count() as i64).contains(&start) {
                return Ok(Some(texts[0].into()));
            }
            let rest = substring(texts[0], start.saturating_add(len), None).filter(|_| len > 0);
            Ok(Some(
                [substring(texts[0], 1, Some(start - 1)), Some(texts[1].into()), rest]
                    .into_iter()
                    .flatten()
                    .collect::<String>()
                    .into(),
            ))
        })
    }),
    ("TRANSLATE", 3..=3, |mut call| {
        for index in 1..3 {
            call.args[index] =
                call.other("COALESCE", [call.string(index)?, BoundExpr::literal("".into())])?;
        }
        by_row(&call, "sss", |texts, _| {
            let partner = |c: char| {
                texts[1].chars().position(|from| from == c).map_or(Some(c), |at| texts[2].chars().nth(at))
            };
            Ok(Some(texts[0].chars().filter_map(partner).collect()))
        })
    }),
    ("ELT", 2..=MANY, |call| {
        nested::element(nested::array(call.args[1..].into(), call.zone)?, call.integer(0)?, call.zone)
    }),
];

pub(super) fn of_strings(
    call: &Call,
    function: Arc<ScalarUDF>,
    result: DataType,
) -> Result<BoundExpr, String> {
    Ok(BoundExpr::library(call.name, function, &call.strings()?, result))
}

/// The standard library sets up a search for each call, which costs more than a short text's scan.
fn replace<'t>(text: &'t str, old: &str, new: &str) -> Cow<'t, str> {
    let &[byte] = old.as_bytes() else { return text.replace(old, new).into() };
    let (mut replaced, mut from) = (String::with_capacity(text.len()), 0);
    for place in memchr::memchr_iter(byte, text.as_bytes()) {
        replaced.extend([&text[from..place], new]);
        from = place + 1;
    }
    (replaced + &text[from..]).into()
}

/// Separators are found eight bytes at a time, since `memchr` is slow to start and they lie close together.
fn piece(text: &str, separator: u8, index: usize) -> Option<&str> {
    const LOW_BITS: u64 = u64::MAX / 255 * 127;
    let (words, tail) = text.as_bytes().as_chunks::<8>();
    let last = || std::array::from_fn(|at| tail.get(at).copied().unwrap_or(!separator));
    let (mut start, mut passed) = (0, 0);
    for number in 0..=words.len() {
        let word = words.get(number).copied().unwrap_or_else(last);
        let differing = u64::from_le_bytes(word) ^ u64::from_le_bytes([separator; 8]);
        let mut found = !(((differing & LOW_BITS) + LOW_BITS) | differing | LOW_BITS);
        while found != 0 {
            let end = 8 * number + found.trailing_zeros() as usize / 8;
            if passed == index {
                return Some(&text[start..end]);
            }
            (start, passed, found) = (end + 1, passed + 1, found & (found - 1));
        }
    }
    (passed == index).then(|| &text[start..])
}

/// A negative start counts from the end.
fn substring(text: &str, start: i64, len: Option<i64>) -> Option<Cow<'_, str>> {
    let len = usize::try_from(len.unwrap_or(i64::MAX)).ok()?;
    let skipped = if start < 0 { text.chars().count() as i64 + start } else { (start - 1).max(0) };
    let offset = |text: &str, count: usize| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
    let rest = usize::try_from(skipped).map_or("", |skipped| &text[offset(text, skipped)..]);
    Some(rest[..offset(rest, len)].into())
}

fn pad(text: &str, len: i64, padding: &str, on_left: bool) -> Made<'static> {
    if len < 0 || padding.is_empty() {
        return Ok(None);
    }
    let len = affordable(len, 1)?;
    let (kept, fill) =
        (text.chars().take(len), padding.chars().cycle().take(len.saturating_sub(text.chars().count())));
    Ok(Some(if on_left { fill.chain(kept).collect() } else { kept.chain(fill).collect() }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_piece_is_that_of_the_standard_library() {
        let whole = "/a.é//0123456789./b/¯/cdefghijklmnopq/";
        for (end, _) in whole.char_indices().chain([(whole.len(), ' ')]) {
            for index in 0..9 {
                assert_eq!(super::piece(&whole[..end], b'/', index), whole[..end].split('/').nth(index));
            }
        }
    }
}
