//! The bytes of a checkpoint file: a magic word, the format's version, the body, and a CRC-32 of all three.

use serde::{Deserialize, Serialize};

use super::{KeyGroupSnapshot, Signature};

const MAGIC: &[u8; 8] = b"PLIMSOLL";
pub(crate) const VERSION: u32 = 2;

/// The whole state of a job at one position.
pub(crate) struct Checkpoint {
    pub id: u64,
    /// The format that its snapshots are in.
    pub version: u32,
    pub finished: bool,
    pub position: u64,
    pub rows_out: u64,
    pub operators: Vec<(Signature, Vec<KeyGroupSnapshot>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Body<'a> {
    pub finished: bool,
    pub position: u64,
    pub rows_out: u64,
    #[serde(borrow)]
    pub operators: Vec<(Signature, Vec<StoredPart<'a>>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPart<'a> {
    pub group: usize,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
    /// The name of each file, and the length that it had.
    pub files: Vec<(String, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Damaged(&'static str),
    /// It is whole, but a later plimsoll wrote it.
    Version(u32),
}

pub(super) fn encode(body: &Body) -> postcard::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(body, [&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Result<(u32, Body<'_>), Unreadable> {
    let too_short = || Unreadable::Damaged("it is cut short");
    let (checked, checksum) = bytes.split_last_chunk().ok_or_else(too_short)?;
    let rest =
        checked.strip_prefix(MAGIC).ok_or(Unreadable::Damaged("it does not start as a checkpoint does"))?;
    let (version, body) = rest.split_first_chunk().ok_or_else(too_short)?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err(Unreadable::Damaged("its checksum does not match"));
    }
    match u32::from_le_bytes(*version) {
        version @ 1..=VERSION => postcard::from_bytes(body)
            .map(|body| (version, body))
            .map_err(|_| Unreadable::Damaged("its body cannot be parsed")),
        other => Err(Unreadable::Version(other)),
    }
}
