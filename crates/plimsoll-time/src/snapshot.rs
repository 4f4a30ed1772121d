//! The saved form of a policy's state: a version byte, a kind byte, postcard, and a checksum of all three.
//!
//! Postcard saves no names, so adding, removing or reordering a field of any saved state needs a new version.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::SnapshotError;

const VERSION: u8 = 2;

/// Which policy wrote a snapshot, so that another cannot mistake it for its own.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Fixed = 0,
    Gaussian = 1,
    Adaptive = 2,
    Experience = 3,
    KeyAware = 4,
}

pub(crate) fn encode(kind: Kind, state: &impl Serialize) -> Vec<u8> {
    let mut bytes =
        postcard::to_extend(state, vec![VERSION, kind as u8]).expect("plain numbers always serialise");
    bytes.extend(checksum(&bytes));
    bytes
}

/// `First` is what version 1 saved.
pub(crate) fn decode<T: DeserializeOwned, First: DeserializeOwned + Into<T>>(
    kind: Kind,
    snapshot: &[u8],
) -> Result<T, SnapshotError> {
    let Some((content @ [version, written_by, body @ ..], sum)) = snapshot.split_last_chunk() else {
        return Err(SnapshotError("it is cut short".into()));
    };
    if !(1..=VERSION).contains(version) {
        return Err(SnapshotError(format!("it has version {version}, and this build reads {VERSION}")));
    }
    if *sum != checksum(content) {
        return Err(SnapshotError("its checksum does not match".into()));
    }
    if *written_by != kind as u8 {
        return Err(SnapshotError("another watermark policy wrote it".into()));
    }
    if *version == 1 { parse(body).map(First::into) } else { parse(body) }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, SnapshotError> {
    match postcard::take_from_bytes(body) {
        Ok((state, [])) => Ok(state),
        Ok(_) => Err(SnapshotError("it has bytes left over".into())),
        Err(error) => Err(SnapshotError(error.to_string())),
    }
}

/// 64-bit FNV-1a.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}
