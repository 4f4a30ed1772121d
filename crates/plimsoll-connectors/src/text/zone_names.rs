//! The abbreviations that programs print for time zones.

/// Minutes east of UTC.
#[rustfmt::skip]
const CLEAR: [(&str, i64); 42] = [
    ("HST", -600), ("HDT", -540), ("AKST", -540), ("AKDT", -480), ("PST", -480), ("PDT", -420), ("MST", -420),
    ("MDT", -360), ("CDT", -300), ("EST", -300), ("EDT", -240), ("NST", -210), ("ADT", -180), ("BRT", -180),
    ("NDT", -150), ("WET", 0), ("WEST", 60), ("BST", 60), ("CET", 60), ("MET", 60), ("WAT", 60), ("CEST", 120),
    ("MEST", 120), ("EET", 120), ("CAT", 120), ("SAST", 120), ("EEST", 180), ("EAT", 180), ("MSK", 180),
    ("PKT", 300), ("WIB", 420), ("HKT", 480), ("SGT", 480), ("AWST", 480), ("JST", 540), ("KST", 540),
    ("ACST", 570), ("AEST", 600), ("ACDT", 630), ("AEDT", 660), ("NZST", 720), ("NZDT", 780),
];
/// Several zones go by each of these, or it is too rare to be sure of.
const UNCLEAR: [&str; 11] = ["CST", "IST", "AST", "SST", "GST", "IDT", "ICT", "ART", "TRT", "WIT", "WITA"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WrittenZone {
    Offset { seconds: i64 },
    Unclear,
}

/// The offset of an abbreviation that has only one meaning.
pub fn abbreviation_offset_ms(word: &[u8]) -> Option<i64> {
    CLEAR.iter().find(|(name, _)| name.as_bytes() == word).map(|(_, minutes)| minutes * 60_000)
}

pub(super) fn zone_named(word: &[u8]) -> Option<WrittenZone> {
    let unclear = || UNCLEAR.iter().any(|name| name.as_bytes() == word).then_some(WrittenZone::Unclear);
    abbreviation_offset_ms(word).map(|ms| WrittenZone::Offset { seconds: ms / 1000 }).or_else(unclear)
}
