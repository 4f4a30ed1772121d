//! The offsets that a bounded read came to at its first start, beside the words for what was asked.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use plimsoll_engine::{Error, IoContext, Result};

use super::positions::Plan;

const NAME: &str = "extent";

/// There is none if something else was asked for then.
pub(super) fn read(folder: &Path, asked: &str) -> Result<Option<Plan>> {
    let path = folder.join(NAME);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.doing("read", &path)?,
    };
    let (asked_before, plan): (String, Plan) = postcard::from_bytes(&bytes).map_err(|_| {
        Error::State(format!("{} is damaged; remove it to find the offsets to read anew", path.display()))
    })?;
    Ok((asked_before == asked).then_some(plan))
}

pub(super) fn write(folder: &Path, asked: &str, plan: &Plan) -> Result<()> {
    let (path, bytes) = (folder.join(NAME), postcard::to_stdvec(&(asked, plan))?);
    plimsoll_disk::create_folder(folder)?;
    Ok(plimsoll_disk::replace(&path, |file| file.write_all(&bytes))?)
}
