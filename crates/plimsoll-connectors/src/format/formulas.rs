//! Text that a spreadsheet would run is written after an apostrophe, and read back without it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};

const GUARD: u8 = b'\'';

fn is_lead(byte: &u8) -> bool {
    *byte == GUARD || byte.is_ascii_whitespace()
}

/// Apostrophes are passed over, so that text which has one of its own is told from text that was given one.
fn needs_guard(text: &[u8]) -> bool {
    match &text[text.iter().take_while(|byte| is_lead(byte)).count()..] {
        [b'=', ..] => true,
        [b'+' | b'-', rest @ ..] => !rest.iter().all(|byte| b"0123456789.,eE".contains(byte)),
        [b'@', rest @ ..] => {
            !rest.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte) || !byte.is_ascii())
        }
        _ => false,
    }
}

fn starts_any(strings: &StringArray, is_start: impl Fn(&u8) -> bool) -> bool {
    let bytes = strings.value_data();
    strings.value_offsets().iter().any(|&start| bytes.get(start as usize).is_some_and(&is_start))
}

/// A quick look, which spares most columns the exact one.
pub(super) fn may_hold_formulas(strings: &StringArray) -> bool {
    starts_any(strings, |byte| matches!(*byte, 0..=b' ' | GUARD | b'=' | b'+' | b'-' | b'@'))
}

/// Guards the field that starts at `start` and ends `out`, if it needs it.
pub(super) fn escape_formula(start: usize, out: &mut Vec<u8>) {
    if needs_guard(&out[start..]) {
        out.insert(start, GUARD);
    }
}

pub(super) fn unescape_formulas(column: ArrayRef) -> ArrayRef {
    fn unescaped(text: &str) -> &str {
        text.strip_prefix(char::from(GUARD)).filter(|rest| needs_guard(rest.as_bytes())).unwrap_or(text)
    }
    match column.as_string_opt().filter(|strings| starts_any(strings, |&byte| byte == GUARD)) {
        Some(strings) => Arc::new(strings.iter().map(|text| text.map(unescaped)).collect::<StringArray>()),
        None => column,
    }
}
