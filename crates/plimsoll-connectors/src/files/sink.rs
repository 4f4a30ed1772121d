//! Writes a folder of files, exactly once.
//!
//! Rows go to a hidden file. When a checkpoint that lists the file as complete is durable, it is renamed to
//! `part-<generation>-<number>-<run>`. Names sort in the order of writing, also across runs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use plimsoll_disk::{create_output_folder, sync_file, sync_folder, sync_path};
use plimsoll_engine::operators::{Sink, Writer};
use plimsoll_engine::{Charge, Context, IoContext, Pending, Result};
use serde::{Deserialize, Serialize};

use super::listing::walk;
use super::parquet::{ByFolder, ParquetEncoding, ParquetWriter};

/// No file is held open, since there may be thousands. Rows gather until one file, or all, have this much.
const FILE_BUFFER_BYTES: usize = 64 << 10;
const ALL_BUFFERS_BYTES: usize = 16 << 20;
/// When the row groups of all Parquet files take this much memory, they are ended. The rows that wait to be shared
/// out among partitions may take as much.
const ALL_ROW_GROUPS_BYTES: usize = 64 << 20;
/// Even an empty row group takes much memory, so with more files than this each is ended as soon as it is written.
const MOST_OPEN_ROW_GROUPS: usize = 16;
/// None of these takes more than this share of the memory for state.
const BUFFER_SHARE: usize = 6;
const UNPUBLISHED_SUFFIX: &str = ".inprogress";

#[derive(Clone)]
pub(super) struct FileSink {
    pub description: String,
    pub folder: PathBuf,
    pub extension: &'static str,
    pub header: Vec<u8>,
    /// With this the sink is given rows, and otherwise lines.
    pub parquet: Option<ParquetEncoding>,
    pub roll_bytes: u64,
    /// A file stays open across checkpoints until it is this old.
    pub roll_interval: Duration,
}

/// Paths are the published ones, relative to the folder.
#[derive(Default, Serialize, Deserialize)]
struct State {
    generation: u64,
    next_number: u64,
    complete: Vec<PathBuf>,
    /// The partition, path and length of each file that is still open.
    open: Vec<(String, PathBuf, u64)>,
}

fn unpublished(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}{UNPUBLISHED_SUFFIX}", path.file_name().unwrap_or_default().display()))
}

/// The hidden files that a checkpoint of the sink with this description has yet to publish.
pub(crate) fn unpublished_files(description: &str, job_folder: &Path, saved: &[u8]) -> Result<Vec<PathBuf>> {
    let folder = job_folder.join(super::without_scheme(description));
    let state: State = postcard::from_bytes(saved)?;
    let paths = state.complete.iter().chain(state.open.iter().map(|(_, path, _)| path));
    Ok(paths.map(|path| unpublished(&folder.join(path))).filter(|hidden| hidden.exists()).collect())
}

/// Every folder from those of `paths` up to `root`, any of which may be new.
fn sync_folders(root: &Path, paths: &[PathBuf]) -> Result<()> {
    let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    Ok(folders.into_iter().try_for_each(|folder| sync_folder(&root.join(folder)))?)
}

/// A file that is no longer hidden was published before a crash.
fn publish(root: &Path, paths: &[PathBuf], durable: bool) -> Result<()> {
    for path in paths.iter().map(|path| root.join(path)).filter(|path| unpublished(path).exists()) {
        fs::rename(unpublished(&path), &path).doing("publish", &path)?;
    }
    if durable { sync_folders(root, paths) } else { Ok(()) }
}

/// Publishes what a checkpoint had completed in `root`, as far as that is still there.
pub(super) fn publish_saved(root: &Path, saved: &[u8]) -> Result<()> {
    publish(root, &postcard::from_bytes::<State>(saved)?.complete, false)
}

impl FileSink {
    /// It differs between the sinks of a job, since one may write in a folder inside another's.
    pub fn run_name(&self, context: &Context) -> String {
        format!("{:08x}", (context.run_id ^ plimsoll_engine::keys::hash(self.description.as_bytes())) as u32)
    }

    /// Publishes what the checkpoint had completed, and cuts each open file back to its length then.
    fn resume_files(&self, state: &mut State) -> Result<BTreeMap<String, OpenFile>> {
        let (mut complete, mut open) = (std::mem::take(&mut state.complete), BTreeMap::new());
        // One that was published just before the crash may not be durable yet. Any may since have been taken away.
        complete
            .retain(|path| unpublished(&self.folder.join(path)).exists() || self.folder.join(path).exists());
        for (partition, path, len) in state.open.drain(..) {
            let hidden = unpublished(&self.folder.join(&path));
            // If it was published by a later checkpoint that is now lost, its rows are out already.
            if !hidden.exists() && self.folder.join(&path).exists() {
                continue;
            }
            let file = File::options().append(true).open(&hidden).doing("resume writing", &hidden)?;
            file.set_len(len).doing("resume writing", &hidden)?;
            if path.extension().is_some_and(|extension| extension == self.extension) {
                open.insert(partition, OpenFile::new(path, len));
            } else {
                // The table's format has been changed, so the file can take no more rows.
                sync_file(&file, &hidden)?;
                complete.push(path);
            }
        }
        publish(&self.folder, &complete, true)?;
        Ok(open)
    }
}

impl Sink for FileSink {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn open(&self, context: &Context, saved: Option<&[u8]>) -> Result<Box<dyn Writer>> {
        match context.durable {
            true => create_output_folder(&self.folder)?,
            false => fs::create_dir_all(&self.folder).doing("create the folder", &self.folder)?,
        }
        let mut state: State = saved.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        let open = self.resume_files(&mut state)?;

        let run = self.run_name(context);
        let ours = format!("-{run}.");
        let mut present = Vec::new();
        walk(&self.folder, true, &mut present)?;
        for path in present {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_open = || open.values().any(|file| unpublished(&self.folder.join(&file.path)) == path);
            if name.contains(&ours) && name.ends_with(UNPUBLISHED_SUFFIX) && !is_open() {
                fs::remove_file(&path).doing("remove", &path)?;
            }
            let numbers: Vec<u64> = name
                .strip_prefix("part-")
                .into_iter()
                .flat_map(|rest| rest.split('-'))
                .map_while(|n| n.parse().ok())
                .collect();
            match numbers[..] {
                // Even after going back to an older checkpoint, no published file is written over.
                [generation, number, ..] if name.contains(&run) => {
                    (state.generation, state.next_number) =
                        (state.generation.max(generation), state.next_number.max(number + 1));
                }
                [generation, _, ..] if saved.is_none() => {
                    state.generation = state.generation.max(generation.saturating_add(1))
                }
                _ => {}
            }
        }
        Ok(Box::new(FileWriter {
            sink: self.clone(),
            run,
            durable: context.durable,
            state,
            open,
            buffered_bytes: 0,
            by_folder: ByFolder::default(),
            most_bytes: context.storage.budget.limit_bytes() / BUFFER_SHARE,
            charge: context.charge(),
        }))
    }
}

struct OpenFile {
    path: PathBuf,
    unwritten: Vec<u8>,
    len: u64,
    opened_at: Instant,
    parquet: Option<ParquetWriter>,
}

impl OpenFile {
    fn new(path: PathBuf, len: u64) -> Self {
        Self { path, unwritten: Vec::new(), len, opened_at: Instant::now(), parquet: None }
    }

    /// Writes what has gathered, and then `more`.
    fn flush(&mut self, root: &Path, more: &[u8]) -> Result<()> {
        if self.unwritten.is_empty() && more.is_empty() {
            return Ok(());
        }
        let (hidden, unwritten) = (unpublished(&root.join(&self.path)), std::mem::take(&mut self.unwritten));
        let mut file = File::options().append(true).open(&hidden).doing("write", &hidden)?;
        file.write_all(&unwritten).and_then(|()| file.write_all(more)).doing("write", &hidden)
    }

    fn end_row_group(&mut self, root: &Path) -> Result<()> {
        let bytes = self.parquet.as_mut().map(ParquetWriter::end_row_group).transpose()?.unwrap_or_default();
        self.len += bytes.len() as u64;
        self.flush(root, &bytes)
    }

    fn append(&mut self, root: &Path, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        if self.unwritten.len() + bytes.len() >= FILE_BUFFER_BYTES {
            return self.flush(root, bytes);
        }
        self.unwritten.extend_from_slice(bytes);
        Ok(())
    }
}

struct FileWriter {
    sink: FileSink,
    run: String,
    durable: bool,
    state: State,
    /// By partition.
    open: BTreeMap<String, OpenFile>,
    /// At least as much as all files have gathered.
    buffered_bytes: usize,
    by_folder: ByFolder,
    /// For each kind of buffer.
    most_bytes: usize,
    charge: Charge,
}

impl FileWriter {
    fn start_file(&mut self, partition: &str) -> Result<()> {
        let (State { generation, next_number, .. }, sink) = (&self.state, &self.sink);
        let name = format!("part-{generation:04}-{next_number:08}-{}.{}", self.run, sink.extension);
        let (folder, path) = (sink.folder.join(partition), Path::new(partition).join(name));
        let hidden = unpublished(&sink.folder.join(&path));
        fs::create_dir_all(&folder).doing("create the folder", &folder)?;
        let parquet = sink.parquet.as_ref().map(ParquetEncoding::start).transpose()?;
        self.open
            .insert(partition.into(), OpenFile { parquet, ..OpenFile::new(path, sink.header.len() as u64) });
        self.state.next_number += 1;
        fs::write(&hidden, &sink.header).doing("create", &hidden)
    }

    fn complete(&mut self, mut file: OpenFile) -> Result<()> {
        self.state.complete.push(file.path.clone());
        let end = file.parquet.take().map(ParquetWriter::finish).transpose()?;
        file.flush(&self.sink.folder, &end.unwrap_or_default())
    }

    fn append_rows(&mut self, partition: &str, rows: &RecordBatch) -> Result<()> {
        if !self.open.contains_key(partition) {
            self.start_file(partition)?;
        }
        let Some(file) = self.open.get_mut(partition) else { return Ok(()) };
        let Some(parquet) = &mut file.parquet else { return Ok(()) };
        let (bytes, held_bytes) = (parquet.write(rows)?, parquet.held_bytes() as u64);
        file.append(&self.sink.folder, &bytes)?;
        if file.len + held_bytes >= self.sink.roll_bytes {
            self.open.remove(partition).into_iter().try_for_each(|file| self.complete(file))?;
        }
        Ok(())
    }

    /// Writes the rows that wait for their partitions.
    fn share_out(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.by_folder);
        for (folder, parts) in waiting.folders() {
            parts.into_iter().try_for_each(|rows| self.append_rows(&folder, &rows?))?;
            let is_crowded = self.open.len() > MOST_OPEN_ROW_GROUPS;
            if let Some(file) = self.open.get_mut(&*folder).filter(|_| is_crowded) {
                file.end_row_group(&self.sink.folder)?;
            }
        }
        Ok(())
    }

    fn limit_row_groups(&mut self) -> Result<()> {
        let most_bytes = self.most_bytes.min(ALL_ROW_GROUPS_BYTES);
        if self.by_folder.bytes() >= most_bytes {
            self.share_out()?;
        }
        let writers = self.open.values().filter_map(|file| file.parquet.as_ref());
        let bytes = writers.map(ParquetWriter::memory_bytes).sum::<usize>();
        self.charge.set(bytes + self.by_folder.bytes());
        self.open
            .values_mut()
            .filter(|_| bytes >= most_bytes)
            .try_for_each(|file| file.end_row_group(&self.sink.folder))
    }

    fn append(&mut self, partition: &str, lines: &BinaryArray, mut rows: Range<usize>) -> Result<()> {
        while !rows.is_empty() {
            let Some(file) = self.open.get_mut(partition) else {
                self.start_file(partition)?;
                continue;
            };
            let (offsets, room) =
                (&lines.offsets()[rows.start..=rows.end], self.sink.roll_bytes.saturating_sub(file.len));
            let fitting =
                offsets.partition_point(|&offset| ((offset - offsets[0]) as u64) < room).clamp(1, rows.len());
            let bytes = &lines.values()[offsets[0] as usize..offsets[fitting] as usize];
            file.append(&self.sink.folder, bytes)?;
            self.buffered_bytes += bytes.len();
            if file.len >= self.sink.roll_bytes {
                self.open.remove(partition).into_iter().try_for_each(|file| self.complete(file))?;
            }
            rows.start += fitting;
        }
        if self.buffered_bytes >= ALL_BUFFERS_BYTES.min(self.most_bytes.max(FILE_BUFFER_BYTES)) {
            self.buffered_bytes = 0;
            self.open.values_mut().try_for_each(|file| file.flush(&self.sink.folder, &[]))?;
        }
        Ok(())
    }
}

/// The runs of rows that go to one folder.
fn runs(folders: Option<&ArrayRef>, rows: usize) -> impl Iterator<Item = (Cow<'_, str>, Range<usize>)> {
    let (folders, mut start) = (folders.map(|folders| folders.as_binary::<i32>()), 0);
    std::iter::from_fn(move || {
        let first = Some(start).filter(|&start| start < rows)?;
        let folder = folders.map_or(&[][..], |folders| folders.value(first));
        start = folders
            .and_then(|folders| (first..rows).find(|&row| folders.value(row) != folder))
            .unwrap_or(rows);
        Some((String::from_utf8_lossy(folder), first..start))
    })
}

impl Writer for FileWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some(parquet) = &self.sink.parquet {
            match parquet.split(batch)? {
                (stored, Some(folders)) => self.by_folder.push(stored, folders.as_binary()),
                (stored, None) => self.append_rows("", &stored)?,
            }
            return self.limit_row_groups();
        }
        let lines = batch.column(0).as_binary::<i32>();
        runs(batch.columns().get(1), lines.len())
            .try_for_each(|(folder, rows)| self.append(&folder, lines, rows))
    }

    fn prepare(&mut self, pending: &mut Pending) -> Result<Vec<u8>> {
        self.share_out()?;
        self.state.open.clear();
        for (partition, mut file) in std::mem::take(&mut self.open) {
            // A Parquet file cannot be gone on with after a crash.
            if pending.is_last
                || file.parquet.is_some()
                || file.opened_at.elapsed() >= self.sink.roll_interval
            {
                self.complete(file)?;
            } else {
                file.flush(&self.sink.folder, &[])?;
                self.state.open.push((partition.clone(), file.path.clone(), file.len));
                self.open.insert(partition, file);
            }
        }
        let saved = postcard::to_stdvec(&self.state)?;
        let (root, durable, complete) =
            (self.sink.folder.clone(), self.durable, std::mem::take(&mut self.state.complete));
        let written: Vec<_> =
            complete.iter().chain(self.open.values().map(|file| &file.path)).cloned().collect();
        let sync_root = root.clone();
        pending.syncs.push(Box::new(move || {
            written.iter().try_for_each(|path| sync_path(&unpublished(&sync_root.join(path))))?;
            sync_folders(&sync_root, &written)
        }));
        pending.commits.push(Box::new(move || publish(&root, &complete, durable)));
        Ok(saved)
    }
}

impl Drop for FileWriter {
    /// A job that keeps no state cannot come back for what it left unpublished.
    fn drop(&mut self) {
        for path in self
            .state
            .complete
            .iter()
            .chain(self.open.values().map(|file| &file.path))
            .filter(|_| !self.durable)
        {
            let _ = fs::remove_file(unpublished(&self.sink.folder.join(path)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generation 1, next number 2, no complete file, and `d=1/a.csv` open at 4 bytes.
    const KEPT: &[u8] = b"\x01\x02\x00\x01\x04d=1/\x09d=1/a.csv\x04";

    #[test]
    fn a_file_that_was_open_goes_on_in_its_own_format_and_is_published_under_another() {
        for (extension, name, open_files) in [("csv", ".a.csv.inprogress", 1), ("parquet", "a.csv", 0)] {
            let root = tempfile::tempdir().unwrap();
            let partition = root.path().join("d=1");
            fs::create_dir(&partition).unwrap();
            fs::write(partition.join(".a.csv.inprogress"), "1\n2\n3\n").unwrap();
            let sink = FileSink {
                description: "out".into(),
                folder: root.path().into(),
                extension,
                header: Vec::new(),
                parquet: None,
                roll_bytes: u64::MAX,
                roll_interval: Duration::MAX,
            };
            // The second time is as after another crash, before any checkpoint.
            for _ in 0..2 {
                let mut state: State = postcard::from_bytes(KEPT).unwrap();
                assert_eq!((state.generation, state.next_number), (1, 2));
                assert_eq!(sink.resume_files(&mut state).unwrap().len(), open_files);
                assert_eq!(fs::read_to_string(partition.join(name)).unwrap(), "1\n2\n");
            }
        }
    }
}
