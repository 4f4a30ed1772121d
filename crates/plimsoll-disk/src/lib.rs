//! Files that hold users' rows or a job's state: they survive a power cut, and other users cannot read them.
//!
//! This crate is internal to plimsoll, and its interface may change in any release.

mod side_file;
pub mod simulation;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub use self::side_file::{SideFile, Unsynced, Written};
use self::simulation::{Request, ask};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    pub action: String,
    pub cause: io::Error,
}

fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error { action: format!("{verb} {}", path.display()), cause }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Options that create a missing file, closed to other users.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.create(true).mode(0o600);
    options
}

/// Makes the bytes of the file, which is at `path`, durable. Its name is so once its folder has been synced.
pub fn sync_file(file: &File, path: &Path) -> Result<()> {
    sync_data(file, path).map_err(cannot("sync", path))
}

fn sync_data(file: &File, path: &Path) -> io::Result<()> {
    ask(Request::SyncFile, path).unwrap_or_else(|| file.sync_data())
}

/// The same for a file that is not open.
pub fn sync_path(path: &Path) -> Result<()> {
    sync_file(&File::open(path).map_err(cannot("sync", path))?, path)
}

/// Writes state to the file, which is at `path`.
pub fn write_at(file: &File, path: &Path, bytes: &[u8], offset: u64) -> Result<()> {
    let written = ask(Request::Write, path).unwrap_or(Ok(())).and_then(|()| file.write_all_at(bytes, offset));
    written.map_err(cannot("spill or save state in", path))
}

/// Makes the creation, renaming and removal of files in `folder` durable.
pub fn sync_folder(folder: &Path) -> Result<()> {
    ask(Request::SyncFolder, folder)
        .unwrap_or_else(|| File::open(folder)?.sync_all())
        .map_err(cannot("sync", folder))
}

/// Makes the folder and any missing parents, durably and closed to other users. One that exists keeps its mode.
pub fn create_folder(folder: &Path) -> Result<()> {
    create_folder_as(folder, 0o700)
}

/// The same, open to whom the umask allows.
pub fn create_output_folder(folder: &Path) -> Result<()> {
    create_folder_as(folder, 0o777)
}

fn create_folder_as(folder: &Path, mode: u32) -> Result<()> {
    let folders = folder.ancestors().filter(|path| path.file_name().is_some());
    let folders: Vec<(&Path, bool)> = folders.map(|path| (path, path.exists())).collect();
    DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(folder)
        .map_err(cannot("create the folder", folder))?;
    // An earlier process may have made a folder, and ended before it was durable. It cannot have made one in a
    // place that we may not read or write.
    let is_out_of_reach = |cause: &io::Error| {
        matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported)
    };
    folders.into_iter().try_for_each(|(path, existed)| match sync_folder(folder_of(path)) {
        Err(error) if existed && is_out_of_reach(&error.cause) => Ok(()),
        synced => synced,
    })
}

/// Writes the file under another name and renames it, so that it is never seen in part. It is durable on return.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    // Numbered files share one draft, so crashes cannot leave a heap of them.
    let kind = path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_numeric, "");
    let draft = path.with_file_name(format!(".{kind}.draft"));
    let written = private_file().write(true).truncate(true).open(&draft).and_then(|mut file| {
        fill(&mut file)?;
        sync_data(&file, &draft)?;
        fs::rename(&draft, path)
    });
    if written.is_err() {
        // On a full disk, give the room back.
        _ = fs::remove_file(&draft);
    }
    written.map_err(cannot("write", path))?;
    sync_folder(folder_of(path))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("note");
        replace(&path, |file| file.write_all(b"old")).unwrap();
        let failed = replace(&path, |file| file.write_all(b"ne").and(Err(io::ErrorKind::StorageFull.into())));
        assert!(failed.unwrap_err().to_string().contains("note"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
