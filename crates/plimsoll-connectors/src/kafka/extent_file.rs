//! The offsets that a bounded read came to at its first start, beside the words for what was asked.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use plimsoll_engine::{Error, IoContext, Result};

use super::positions::Plan;

const NAME: &str = "extent";

/// The topics' ids follow in a trailer, which may be absent.
fn encode(asked: &str, plan: &Plan) -> postcard::Result<Vec<u8>> {
    let topic_ids: Vec<_> = plan.values().map(|bookmark| bookmark.topic_id).collect();
    postcard::to_stdvec(&(asked, plan, topic_ids))
}

fn decode(bytes: &[u8]) -> postcard::Result<(String, Plan)> {
    let ((asked, mut plan), trailer) = postcard::take_from_bytes::<(String, Plan)>(bytes)?;
    let topic_ids: Vec<_> = if trailer.is_empty() { Vec::new() } else { postcard::from_bytes(trailer)? };
    plan.values_mut().zip(topic_ids).for_each(|(bookmark, topic_id)| bookmark.topic_id = topic_id);
    Ok((asked, plan))
}

/// There is none if something else was asked for then.
pub(super) fn read(folder: &Path, asked: &str) -> Result<Option<Plan>> {
    let path = folder.join(NAME);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.doing("read", &path)?,
    };
    let (asked_before, plan) = decode(&bytes).map_err(|_| {
        Error::State(format!("{} is damaged; remove it to find the offsets to read anew", path.display()))
    })?;
    Ok((asked_before == asked).then_some(plan))
}

pub(super) fn write(folder: &Path, asked: &str, plan: &Plan) -> Result<()> {
    let (path, bytes) = (folder.join(NAME), encode(asked, plan)?);
    plimsoll_disk::create_folder(folder)?;
    Ok(plimsoll_disk::replace(&path, |file| file.write_all(&bytes))?)
}
