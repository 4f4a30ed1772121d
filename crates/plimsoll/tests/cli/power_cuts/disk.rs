//! A simulated disk under a real folder. It knows what has been synced, and at a power cut loses or tears the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use plimsoll_disk::simulation::Request;
use rand::RngExt;
use rand::rngs::SmallRng;

const SECTOR_BYTES: usize = 512;

type Inode = u64;
type Listing = BTreeMap<OsString, Inode>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    PowerCut,
    /// The process ends, and what it had not synced is still at risk.
    FullDisk,
}

pub struct Disk {
    root: PathBuf,
    rng: SmallRng,
    /// They are held open, so that no number is used again.
    inodes: HashMap<Inode, File>,
    synced_files: HashMap<Inode, Vec<u8>>,
    synced_folders: HashMap<Inode, Listing>,
    /// The next fault, after so many requests.
    plan: Option<(u32, Fault)>,
    pub struck: Option<Fault>,
    /// What a power cut has left: each file's content, and each folder with none.
    remains: Vec<(PathBuf, Option<Vec<u8>>)>,
}

fn content(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    let len = file.read_at(&mut bytes, 0).unwrap();
    bytes[..len].to_vec()
}

impl Disk {
    pub fn new(root: &Path, rng: SmallRng) -> Self {
        let (inodes, synced_files, synced_folders, plan, struck, remains) = Default::default();
        Self { root: root.into(), rng, inodes, synced_files, synced_folders, plan, struck, remains }
    }

    fn open(&mut self, path: &Path) -> Option<Inode> {
        let file = File::open(path).ok()?;
        let inode = file.metadata().unwrap().ino();
        self.inodes.insert(inode, file);
        Some(inode)
    }

    /// Another thread may be renaming a file, so it looks until it has seen the same twice.
    fn list(&mut self, folder: &Path) -> Listing {
        let mut look = || -> Listing {
            let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
            entries.filter_map(|entry| Some((entry.file_name(), self.open(&entry.path())?))).collect()
        };
        let (mut earlier, mut later) = (look(), look());
        while earlier != later {
            earlier = std::mem::replace(&mut later, look());
        }
        later
    }

    fn sync(&mut self, path: &Path) {
        let inode = self.open(path).unwrap();
        if path.is_dir() {
            let listing = self.list(path);
            self.synced_folders.insert(inode, listing);
        } else {
            self.synced_files.insert(inode, content(&self.inodes[&inode]));
        }
    }

    pub fn plan(&mut self, fault: Option<(u32, Fault)>) {
        (self.plan, self.struck) = (fault, None);
    }

    pub fn serve(&mut self, request: Request, path: &Path) -> io::Result<()> {
        if let Some((0, fault)) =
            self.plan.take_if(|(left, _)| left.checked_sub(1).map(|fewer| *left = fewer).is_none())
        {
            self.struck = Some(fault);
            if fault == Fault::PowerCut {
                self.cut(&self.root.clone());
            }
        }
        if self.struck.is_some() {
            return Err(io::Error::from_raw_os_error(rustix::io::Errno::NOSPC.raw_os_error()));
        }
        if request != Request::Write {
            self.sync(path);
        }
        Ok(())
    }

    /// Each file has either its synced name or its present one. A name that was taken over is never lost.
    fn cut(&mut self, folder: &Path) {
        let (inode, present) = (self.open(folder).unwrap(), self.list(folder));
        let synced = self.synced_folders.get(&inode).cloned().unwrap_or_default();
        let all: BTreeSet<Inode> = synced.values().chain(present.values()).copied().collect();
        let moved: BTreeSet<Inode> = all.into_iter().filter(|_| self.rng.random()).collect();
        let kept =
            synced.into_iter().filter(|(name, inode)| !moved.contains(inode) || present.contains_key(name));
        let names: Listing =
            kept.chain(present.clone().into_iter().filter(|(_, inode)| moved.contains(inode))).collect();
        for (name, inode) in names {
            let path = folder.join(name);
            if self.inodes[&inode].metadata().unwrap().is_dir() {
                self.remains.push((path.clone(), None));
                self.cut(&path);
            } else {
                let torn = self.tear(inode);
                self.remains.push((path, Some(torn)));
            }
        }
    }

    fn tear(&mut self, inode: Inode) -> Vec<u8> {
        let (synced, mut bytes) =
            (self.synced_files.get(&inode).cloned().unwrap_or_default(), content(&self.inodes[&inode]));
        bytes.resize(self.rng.random_range(synced.len().min(bytes.len())..=synced.len().max(bytes.len())), 0);
        let lost_share = [0.0, 0.3, 1.0][self.rng.random_range(0..3)];
        for (index, sector) in bytes.chunks_mut(SECTOR_BYTES).enumerate() {
            if self.rng.random_bool(lost_share) {
                let old = synced.iter().skip(index * SECTOR_BYTES).chain(std::iter::repeat(&0));
                sector.iter_mut().zip(old).for_each(|(byte, old)| *byte = *old);
            }
        }
        bytes
    }

    /// After a power cut, puts what remains in place of the folder's content. The job must have ended.
    pub fn restart(&mut self) {
        if self.struck != Some(Fault::PowerCut) {
            return;
        }
        fs::remove_dir_all(&self.root).unwrap();
        (self.inodes, self.synced_files, self.synced_folders) = Default::default();
        let remains = [vec![(self.root.clone(), None)], std::mem::take(&mut self.remains)].concat();
        for (path, bytes) in &remains {
            bytes.as_ref().map_or_else(|| fs::create_dir(path), |bytes| fs::write(path, bytes)).unwrap();
        }
        remains.iter().for_each(|(path, _)| self.sync(path));
    }
}
