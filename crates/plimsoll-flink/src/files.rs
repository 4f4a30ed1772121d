//! The JSON files in state folders.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// Is written as the content's own object, with the number of its format as one more member.
#[derive(Serialize)]
pub struct Versioned<'a, T> {
    pub format: u32,
    #[serde(flatten)]
    pub content: &'a T,
}

/// Refuses a [`Versioned`] file of a later format than `known`, whatever else it holds.
pub fn check_format(folder: &Path, name: &str, known: u32) -> Result<()> {
    match read_json::<Value>(folder, name)?.and_then(|content| content["format"].as_u64()) {
        Some(format) if format > known.into() => Err(too_new(&folder.join(name), format)),
        _ => Ok(()),
    }
}

pub fn too_new(path: &Path, format: u64) -> Error {
    Error::Failed(format!("{} has format {format}, which needs a newer plimsoll", path.display()))
}

pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Failed(format!("cannot {verb} {}: {cause}", path.display()))
}

/// Nothing, if there is no such file.
pub fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let path = folder.join(name);
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
    match read() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(cannot("read", &path)),
    }
}

/// It is on the disk, whole, when this returns.
pub fn write_json(folder: &Path, name: &str, content: &impl Serialize) -> Result<()> {
    Ok(plimsoll_disk::replace(&folder.join(name), |file| {
        file.write_all(&serde_json::to_vec_pretty(content)?)
    })?)
}
