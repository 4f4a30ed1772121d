//! The state folder: the record of what was started, and what was learned.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use plimsoll_tuning::elasticity::ShapeResult;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::{Versioned, check_format, read_json, write_json};
use crate::{Error, Result};

pub const RECORD: &str = "started.json";
pub const LOAD_MAP: &str = "load-map.json";
const SHAPES: &str = "shapes.json";
/// Of each file. Raise it for a change that an older plimsoll would misread or lose. Earlier formats must still open.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Shapes {
    Versioned { shapes: Vec<ShapeResult> },
    Bare(Vec<ShapeResult>),
}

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

    pub fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let Some(folder) = &self.folder else { return Ok(T::default()) };
        check_format(folder, name, FORMAT)?;
        Ok(read_json::<T>(folder, name)?.unwrap_or_default())
    }

    pub fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let (Some(folder), Some(_)) = (&self.folder, &self.lock) else { return Ok(()) };
        write_json(folder, name, &Versioned { format: FORMAT, content })
    }

    pub fn read_shapes(&self) -> Result<Vec<ShapeResult>> {
        let saved: Option<Shapes> = self.read(SHAPES)?;
        Ok(saved.map(|(Shapes::Versioned { shapes } | Shapes::Bare(shapes))| shapes).unwrap_or_default())
    }

    pub fn write_shapes(&self, shapes: &[ShapeResult]) -> Result<()> {
        self.write(SHAPES, &Shapes::Versioned { shapes: shapes.to_vec() })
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

#[cfg(test)]
mod tests {
    use std::fs;

    use plimsoll_tuning::elasticity::LoadMap;
    use serde_json::{Value, json};

    use super::{LOAD_MAP, SHAPES, Store};

    #[test]
    fn files_with_no_format_are_read_whole_and_a_later_format_is_refused() {
        let state = tempfile::tempdir().unwrap();
        let store = Store::open(Some(state.path()), false).unwrap();
        let put = |name: &str, content: &Value| fs::write(store.path(name), content.to_string()).unwrap();
        let saved =
            |name: &str| serde_json::from_slice::<Value>(&fs::read(store.path(name)).unwrap()).unwrap();
        let shapes = json!([{"shape": {"slots_per_process": 2, "processes_per_node": 3}, "rows_per_s": 9.5}]);
        let entries = json!([{"rows_per_s": 7.5, "vertices": {}}]);
        put(SHAPES, &shapes);
        put(LOAD_MAP, &json!({"entries": entries}));
        for _ in 0..2 {
            store.write_shapes(&store.read_shapes().unwrap()).unwrap();
            store.write(LOAD_MAP, &store.read::<LoadMap>(LOAD_MAP).unwrap()).unwrap();
            assert_eq!(saved(SHAPES), json!({"format": 1, "shapes": shapes}));
            assert_eq!(saved(LOAD_MAP), json!({"format": 1, "entries": entries}));
        }

        put(SHAPES, &json!({"format": 2}));
        put(LOAD_MAP, &json!({"format": 2, "entries": []}));
        for error in [store.read_shapes().unwrap_err(), store.read::<LoadMap>(LOAD_MAP).unwrap_err()] {
            assert!(error.to_string().ends_with("has format 2, which needs a newer plimsoll"), "{error}");
        }
    }
}
