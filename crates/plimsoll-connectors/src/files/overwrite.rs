//! `INSERT OVERWRITE`: replaces each partition that the job has rows for, in one step, once its input has ended.
//!
//! Files are written exactly once to a hidden folder beside the table's. Each partition's folder there then trades
//! places with the table's, and the old files are removed. All of that can be done again after a crash.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use plimsoll_disk::{create_output_folder, sync_folder, sync_path};
use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Context, Error, IoContext, Pending, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use super::sink::{FileSink, publish_saved};

pub(super) struct OverwriteSink {
    pub files: FileSink,
    /// The columns of `PARTITIONED BY`, each of which is a level of folders.
    pub levels: usize,
}

#[derive(Serialize, Deserialize)]
struct State {
    files: Vec<u8>,
    has_rows: bool,
    has_ended: bool,
}

struct Replacement {
    table: PathBuf,
    staging: PathBuf,
    levels: usize,
    /// It is in the name of each new file.
    run: String,
    /// The job keeps no state, so nothing will come back for the staging folder; and no old file is in that.
    is_disposable: AtomicBool,
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if *self.is_disposable.get_mut() {
            _ = fs::remove_dir_all(&self.staging);
        }
    }
}

fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let entries = fs::read_dir(folder).doing("list", folder)?;
    entries.map(|entry| Ok(entry.doing("list", folder)?.file_name())).collect()
}

fn is_part(name: &OsString) -> bool {
    name.as_encoded_bytes().starts_with(b"part-")
}

/// Anything else that a reader of the folder would see is someone's own, and neither to delete nor to leave.
fn refuse_other_files(folder: &Path) -> Result<()> {
    let is_hidden = |name: &OsString| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]);
    let is_other = |name: &OsString| !is_hidden(name) && (!is_part(name) || folder.join(name).is_dir());
    names_in(folder)?.into_iter().find(is_other).map_or(Ok(()), |name| {
        Err(Error::Connector(format!(
            "INSERT OVERWRITE replaces only files named part-*, and {} is not one; move it away",
            folder.join(name).display()
        )))
    })
}

impl Replacement {
    /// The partitions in the staging folder, as relative paths.
    fn partitions(&self) -> Result<Vec<PathBuf>> {
        (0..self.levels).try_fold(vec![PathBuf::new()], |parents, _| {
            let mut children = Vec::new();
            for parent in parents {
                children.extend(names_in(&self.staging.join(&parent))?.iter().map(|name| parent.join(name)));
            }
            Ok(children)
        })
    }

    /// Whether a folder in the staging folder has yet to trade places.
    fn is_new(&self, staged: &Path, has_rows: bool) -> Result<bool> {
        let mut parts = names_in(staged)?.into_iter().filter(is_part);
        Ok(match has_rows {
            true => parts.any(|name| name.to_string_lossy().contains(&self.run)),
            false => self.levels == 0 && parts.next().is_none(),
        })
    }

    fn put_in_place(staged: &Path, target: &Path) -> Result<()> {
        names_in(staged)?.iter().try_for_each(|name| sync_path(&staged.join(name)))?;
        let parent = target.parent().unwrap_or(target);
        let flags = if let Ok(old) = fs::metadata(target) {
            fs::set_permissions(staged, old.permissions()).doing("replace", target)?;
            RenameFlags::EXCHANGE
        } else {
            create_output_folder(parent)?;
            RenameFlags::NOREPLACE
        };
        sync_folder(staged)?;
        renameat_with(CWD, staged, CWD, target, flags)
            .map_err(std::io::Error::from)
            .doing("replace", target)?;
        Ok(sync_folder(parent)?)
    }

    /// Hidden files are no part of the table, and go back.
    fn clear_old(old: &Path, target: &Path) -> Result<()> {
        for name in names_in(old)? {
            let path = old.join(&name);
            match is_part(&name) {
                true => fs::remove_file(&path).doing("remove", &path)?,
                false => fs::rename(&path, target.join(name)).doing("move back", &path)?,
            }
        }
        Ok(())
    }

    fn carry_out(&self, has_rows: bool) -> Result<()> {
        if !self.staging.exists() {
            return Ok(());
        }
        // Joining an empty path would end a folder's name with a slash.
        let inside = |root: &Path, partition: &Path| root.iter().chain(partition).collect::<PathBuf>();
        let mut folders = Vec::new();
        for partition in self.partitions()? {
            let (staged, target) = (inside(&self.staging, &partition), inside(&self.table, &partition));
            let is_new = self.is_new(&staged, has_rows)?;
            if is_new && target.exists() {
                refuse_other_files(&target)?;
            }
            folders.push((staged, target, is_new));
        }
        self.is_disposable.store(false, Ordering::Relaxed);
        for (staged, target, _) in folders.iter().filter(|(.., is_new)| *is_new) {
            Self::put_in_place(staged, target)?;
        }
        for (old, target, _) in folders.iter().filter(|(old, ..)| old.exists()) {
            Self::clear_old(old, target)?;
        }
        if self.staging.exists() {
            fs::remove_dir_all(&self.staging).doing("remove", &self.staging)
        } else {
            Ok(())
        }
    }
}

impl Sink for OverwriteSink {
    fn describe(&self) -> String {
        format!("{}, which is overwritten", self.files.description)
    }

    fn needs_every_row(&self) -> bool {
        true
    }

    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        let saved: Option<State> = saved.map(postcard::from_bytes).transpose()?;
        create_output_folder(&self.files.folder)?;
        let table = fs::canonicalize(&self.files.folder).doing("find", &self.files.folder)?;
        let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).ok();
        let (Some(name), true) = (table.file_name(), table.parent().and_then(device) == device(&table))
        else {
            let table = table.display();
            return Err(Error::Connector(format!(
                "{table} is a mount point, which cannot be replaced; use a folder in it"
            )));
        };
        let run = self.files.run_name(context);
        let staging = table.with_file_name(format!(".{}.{run}.inprogress", name.display()));
        let has_rows = saved.as_ref().is_some_and(|saved| saved.has_rows);
        let replacement = Arc::new(Replacement {
            table,
            staging,
            levels: self.levels,
            run,
            is_disposable: (!context.durable).into(),
        });
        if let Some(saved) = saved.as_ref().filter(|saved| saved.has_ended) {
            publish_saved(&replacement.staging, &saved.files)?;
            replacement.carry_out(has_rows)?;
            return Ok(Box::new(OverwriteWriter { files: None, replacement, has_rows }));
        }
        if has_rows && !replacement.staging.exists() {
            let staging = replacement.staging.display();
            return Err(Error::Connector(format!(
                "the rows so far were in {staging}, which is gone; use a new state folder"
            )));
        }
        if self.levels == 0 {
            refuse_other_files(&replacement.table)?;
        }
        let files = FileSink { folder: replacement.staging.clone(), ..self.files.clone() };
        let files = files.open(context, saved.as_ref().map(|saved| &saved.files[..]))?;
        Ok(Box::new(OverwriteWriter { files: Some(files), replacement, has_rows }))
    }
}

struct OverwriteWriter {
    /// There is none if the job had ended before.
    files: Option<Box<dyn Writer>>,
    replacement: Arc<Replacement>,
    has_rows: bool,
}

impl Writer for OverwriteWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.has_rows = true;
        self.files.iter_mut().try_for_each(|files| files.write(batch))
    }

    fn prepare(&mut self, pending: &mut Pending) -> Result<Vec<u8>> {
        let files = self.files.as_mut().map(|files| files.prepare(pending)).transpose()?.unwrap_or_default();
        let (replacement, has_rows) = (self.replacement.clone(), self.has_rows);
        if pending.has_ended {
            pending.commits.push(Box::new(move || replacement.carry_out(has_rows)));
        } else if pending.is_last {
            tracing::warn!("{} is as it was, since the input has not ended", replacement.table.display());
            // The last files are published in the staging folder, which must last until then.
            pending.commits.push(Box::new(move || {
                drop(replacement);
                Ok(())
            }));
        }
        Ok(postcard::to_stdvec(&State { files, has_rows, has_ended: pending.has_ended })?)
    }
}
