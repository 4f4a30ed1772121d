//! Functions of strings. Places count characters, from one.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use datafusion_expr::{Operator, ScalarUDF};
use datafusion_functions::{string, unicode};
use regex::Regex;

use super::json::JsonPath;
use super::{Call, Definition, MANY};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast;
use crate::scalar::operators::balanced;

/// A string that one row's value would make longer than this rejects the row.
const MAX_MADE_BYTES: usize = 16 << 20;

/// One row's string, NULL, or the reason to reject the row.
type Made<'t> = Result<Option<Cow<'t, str>>, String>;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("UPPER", 1..=1, |call| of_strings(&call, string::upper(), DataType::Utf8)),
    ("LOWER", 1..=1, |call| of_strings(&call, string::lower(), DataType::Utf8)),
    ("INITCAP", 1..=1, |call| of_strings(&call, unicode::initcap(), DataType::Utf8)),
    ("REVERSE", 1..=1, |call| of_strings(&call, unicode::reverse(), DataType::Utf8)),
    ("BTRIM TRIM", 1..=2, |call| of_strings(&call, string::btrim(), DataType::Utf8)),
    ("LTRIM", 1..=2, |call| of_strings(&call, string::ltrim(), DataType::Utf8)),
    ("RTRIM", 1..=2, |call| of_strings(&call, string::rtrim(), DataType::Utf8)),
    ("REPLACE", 3..=3, |call| {
        by_row(&call, "sss", |texts, _| {
            affordable_replacement(texts[0], texts[2], || texts[0].matches(texts[1]).count())?;
            Ok(Some(replace(texts[0], texts[1], texts[2])))
        })
    }),
    ("CHAR_LENGTH CHARACTER_LENGTH", 1..=1, |call| {
        of_strings(&call, unicode::character_length(), DataType::Int32)
    }),
    ("ASCII", 1..=1, |call| of_strings(&call, string::ascii(), DataType::Int32)),
    ("INSTR", 2..=2, |call| of_strings(&call, unicode::strpos(), DataType::Int32)),
    ("LOCATE POSITION", 2..=2, |call| {
        Ok(BoundExpr::library(
            call.name,
            unicode::strpos(),
            &[call.string(1)?, call.string(0)?],
            DataType::Int32,
        ))
    }),
    ("STARTSWITH", 2..=2, |call| of_strings(&call, string::starts_with(), DataType::Boolean)),
    ("ENDSWITH", 2..=2, |call| of_strings(&call, string::ends_with(), DataType::Boolean)),
    ("CONCAT", 1..=MANY, |call| {
        let parts = call.args.into_iter().map(|part| cast(part, &DataType::Utf8));
        balanced(&parts.collect::<Result<Vec<_>, _>>()?, Operator::StringConcat)
    }),
    ("CONCAT_WS", 2..=MANY, |call| of_strings(&call, string::concat_ws(), DataType::Utf8)),
    ("SUBSTRING SUBSTR", 2..=3, |call| {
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
    ("SPLIT_INDEX", 3..=3, |call| {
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
    ("REGEXP", 2..=2, |call| {
        let regex = regex_of(&call)?;
        Ok(BoundExpr::kernel(call.name, &call.strings()?, DataType::Boolean, move |args| {
            Ok(Arc::new(BooleanArray::from_unary(args[0].as_string::<i32>(), |text| regex.is_match(text))))
        }))
    }),
    ("REGEXP_EXTRACT", 2..=3, |call| {
        let regex = regex_of(&call)?;
        by_row_with(&call, "ssi", regex.capture_locations(), move |groups, texts, numbers| {
            let group = numbers.first().map_or(0, |&group| group as usize);
            let found = regex.captures_read(groups, texts[0]).and_then(|_| groups.get(group));
            Ok(found.map(|(start, end)| texts[0][start..end].into()))
        })
    }),
    ("REGEXP_REPLACE", 3..=3, |call| {
        let regex = regex_of(&call)?;
        by_row(&call, "sss", move |texts, _| {
            affordable_replacement(texts[0], texts[2], || regex.find_iter(texts[0]).count())?;
            Ok(Some(regex.replace_all(texts[0], regex::NoExpand(texts[2]))))
        })
    }),
    ("JSON_VALUE", 2..=2, json_value),
];

fn of_strings(call: &Call, function: Arc<ScalarUDF>, result: DataType) -> Result<BoundExpr, String> {
    Ok(BoundExpr::library(call.name, function, &call.strings()?, result))
}

/// A function whose edge cases are Flink's own. `shape` has `s` for each string argument and `i` for each
/// integer. The result is NULL if any argument is.
fn by_row(
    call: &Call,
    shape: &str,
    function: impl for<'t> Fn(&[&'t str], &[i64]) -> Made<'t> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    by_row_with(call, shape, (), move |(), texts, numbers| function(texts, numbers))
}

/// The same, with a copy of `scratch` for each batch.
fn by_row_with<S: Clone + Send + Sync + 'static>(
    call: &Call,
    shape: &str,
    scratch: S,
    function: impl for<'t> Fn(&mut S, &[&'t str], &[i64]) -> Made<'t> + Send + Sync + 'static,
) -> Result<BoundExpr, String> {
    let kinds = shape.chars().take(call.args.len()).enumerate();
    let args = kinds.map(|(index, kind)| if kind == 's' { call.string(index) } else { call.integer(index) });
    let args = args.collect::<Result<Vec<_>, _>>()?;
    Ok(BoundExpr::kernel_of_short_constants(call.name, &args, DataType::Utf8, move |args| {
        let mut scratch = scratch.clone();
        let strings = each_row(args, &mut |texts, numbers| function(&mut scratch, texts, numbers));
        Ok(Arc::new(strings.map_err(ArrowError::ComputeError)?))
    }))
}

fn each_row(
    args: &[ArrayRef],
    function: &mut dyn for<'t> FnMut(&[&'t str], &[i64]) -> Made<'t>,
) -> Result<StringArray, String> {
    let rows = args.iter().map(|arg| arg.len()).find(|&len| len != 1).unwrap_or(1);
    let text_columns: Vec<_> = args.iter().filter_map(|arg| arg.as_string_opt::<i32>()).collect();
    let number_columns: Vec<_> = args.iter().filter_map(|arg| arg.as_primitive_opt::<Int64Type>()).collect();
    let nulls: Vec<_> = args.iter().filter_map(|arg| arg.nulls()).collect();
    let (mut texts, mut numbers) = (vec![""; text_columns.len()], vec![0; number_columns.len()]);
    let mut strings = StringBuilder::with_capacity(rows, 16 * rows);
    for row in 0..rows {
        let at = |len: usize| row.min(len - 1);
        if nulls.iter().any(|nulls| nulls.is_null(at(nulls.len()))) {
            strings.append_null();
            continue;
        }
        texts.iter_mut().zip(&text_columns).for_each(|(text, column)| *text = column.value(at(column.len())));
        for (number, column) in numbers.iter_mut().zip(&number_columns) {
            *number = column.value(at(column.len()));
        }
        let made = function(&texts, &numbers)?;
        if strings.values_slice().len() + made.as_deref().map_or(0, str::len) > i32::MAX as usize {
            return Err("the strings of one batch would be longer than 2 GB".into());
        }
        strings.append_option(made);
    }
    Ok(strings.finish())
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

fn affordable(count: i64, bytes_each: usize) -> Result<usize, String> {
    let count =
        Some(count.max(0) as usize).filter(|count| count.saturating_mul(bytes_each) <= MAX_MADE_BYTES);
    count.ok_or_else(|| format!("the string would be longer than {} MB", MAX_MADE_BYTES >> 20))
}

/// Matches are counted only if there could be too many.
fn affordable_replacement(text: &str, new: &str, matches: impl Fn() -> usize) -> Result<(), String> {
    if (text.len() + 1).saturating_mul(new.len()) > MAX_MADE_BYTES {
        affordable(matches() as i64, new.len())?;
    }
    Ok(())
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

/// As in Java, `\d`, `\s` and `\w` are of ASCII only.
fn regex_of(call: &Call) -> Result<Regex, String> {
    let (pattern, mut translated) = (call.constant_string(1, "")?, String::new());
    let mut characters = pattern.chars();
    while let Some(c) = characters.next() {
        let escaped = if c == '\\' { characters.next() } else { None };
        let classes = [('d', "digit"), ('s', "space"), ('w', "word")];
        match classes.iter().find(|(letter, _)| Some(*letter) == escaped.map(|c| c.to_ascii_lowercase())) {
            Some((letter, class)) => {
                translated += &format!("[[:{}{class}:]]", if escaped == Some(*letter) { "" } else { "^" })
            }
            None => translated.extend([c].into_iter().chain(escaped)),
        }
    }
    // The message quotes the pattern, so it comes from the one that was written.
    Regex::new(&pattern)
        .and_then(|_| Regex::new(&translated))
        .map_err(|error| format!("bad regular expression: {error}"))
}

fn json_value(call: Call) -> Result<BoundExpr, String> {
    let path = JsonPath::new(&call.constant_string(1, "")?)?;
    by_row(&call, "ss", move |texts, _| Ok(path.value_in(texts[0]).map(Cow::Owned)))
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
