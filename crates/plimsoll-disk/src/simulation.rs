//! Lets a test stand in for the disk under one folder, so that it can fail writes and knows what is durable.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Write,
    SyncFile,
    SyncFolder,
}

/// It is asked before each write of state, and in place of each sync.
pub type Disk = Arc<dyn Fn(Request, &Path) -> io::Result<()> + Send + Sync>;

static DISKS: RwLock<Vec<(PathBuf, Disk)>> = RwLock::new(Vec::new());

/// With no `disk`, the real one is back.
pub fn mount(folder: &Path, disk: Option<Disk>) {
    let mut disks = DISKS.write().unwrap_or_else(PoisonError::into_inner);
    disks.retain(|(mounted, _)| mounted != folder);
    disks.extend(disk.map(|disk| (folder.into(), disk)));
}

/// The answer of the disk that stands in at `path`, if one does.
pub(crate) fn ask(request: Request, path: &Path) -> Option<io::Result<()>> {
    let disks = DISKS.read().unwrap_or_else(PoisonError::into_inner);
    disks.iter().find(|(folder, _)| path.starts_with(folder)).map(|(_, disk)| disk(request, path))
}
