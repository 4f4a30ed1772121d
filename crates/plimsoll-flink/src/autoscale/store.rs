//! The state folder: the record of what was started, and what was learned.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::{check_format, read_json, write_json};
use crate::{Error, Result};

pub const RECORD: &str = "started.json";
pub const LOAD_MAP: &str = "load-map.json";
pub const SHAPES: &str = "shapes.json";

pub struct Store {
    folder: Option<PathBuf>,
    /// Nothing is written without it.
    lock: Option<File>,
}

impl Store {
    /// With no folder, nothing is kept.
    pub fn open(folder: Option<&Path>, is_read_only: bool) -> Result<Self> {
        let lock = folder.filter(|_| !is_read_only).map(lock).transpose()?;
        Ok(Self { folder: folder.map(Path::to_owned), lock })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.clone().unwrap_or_default().join(name)
    }

    pub fn check_format(&self, name: &str, known: u32) -> Result<()> {
        self.folder.as_deref().map_or(Ok(()), |folder| check_format(folder, name, known))
    }

    pub fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let Some(folder) = &self.folder else { return Ok(T::default()) };
        Ok(read_json::<T>(folder, name)?.unwrap_or_default())
    }

    pub fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let (Some(folder), Some(_)) = (&self.folder, &self.lock) else { return Ok(()) };
        write_json(folder, name, content)
    }
}

fn lock(folder: &Path) -> Result<File> {
    let cannot = |error| Error::Failed(format!("cannot use {}: {error}", folder.display()));
    plimsoll_disk::create_folder(folder)?;
    let file = plimsoll_disk::private_file().append(true).open(folder.join("lock")).map_err(cannot)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(cannot(error)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::Failed(format!("another autoscaler is using {}", folder.display())))
        }
    }
}
