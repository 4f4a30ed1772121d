//! A run: entries on disk in the order of their keys, which never change.
//!
//! It is a tree of nodes that was built from the bottom, and a Bloom filter of its keys. A value ends with a
//! byte that says that it is there, so an empty one stands for a key that was removed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::merge::Sorted;
use super::node::{Node, NodeBuilder};
use crate::error::Result;
use crate::keys::{self, Blob};
use crate::state::{Block, Lifetime, ReadAhead, StateFile, StateFiles, end_block};

const LEAF_BYTES: usize = 4000;
/// Small enough to be fetched from memory whole.
const INNER_BYTES: usize = 1000;
/// What a cursor holds if it does not read ahead, and entries are small.
pub(super) const CURSOR_BYTES: usize = LEAF_BYTES + 3 * INNER_BYTES;
const WRITE_BYTES: usize = 256 << 10;

/// The last key is cut to this length, which holds a namespace or a timer's time.
const LAST_KEY_BYTES: usize = 9;
/// The first byte of keys that are only ever read in order, and so need no place in the filter.
pub(super) const SCANNED: u8 = 0;

/// What a checkpoint keeps of a run, beside its file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RunLayout {
    pub root: Block,
    /// Its length is zero if there is none.
    pub filter: Block,
    pub bytes: u64,
    /// The keys in the filter, and how many of those were removed.
    pub keys: u64,
    pub removals: u64,
    /// How many of them hide an entry of an older run.
    pub replacements: u64,
    pub largest_leaf_bytes: u32,
    pub last_key_start: Vec<u8>,
}

pub(super) struct Run {
    pub file: Arc<StateFile>,
    pub layout: RunLayout,
}

impl Run {
    pub fn new(file: Arc<StateFile>, layout: RunLayout) -> Arc<Self> {
        file.live_bytes.fetch_add(layout.bytes, Relaxed);
        Arc::new(Self { file, layout })
    }
}

impl RunLayout {
    pub fn cursor_bytes(&self) -> usize {
        CURSOR_BYTES + (self.largest_leaf_bytes as usize).saturating_sub(LEAF_BYTES)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.file.live_bytes.fetch_sub(self.layout.bytes, Relaxed);
    }
}

/// The block that a cell of an inner node leads to.
pub(super) fn child_block(value: &[u8]) -> Block {
    let (offset, len) = (value.first_chunk().copied(), value.last_chunk().copied());
    Block { offset: offset.map_or(0, u64::from_le_bytes), len: len.map_or(0, u32::from_le_bytes) }
}

/// A stored value without its last byte, unless its key was removed.
#[inline]
pub(super) fn present(stored: &[u8]) -> Option<&[u8]> {
    stored.split_last().map(|(_, value)| value)
}

#[derive(Default)]
struct Level {
    node: NodeBuilder,
    /// No key of the node is before this, and every key of the one before it is.
    bound: Vec<u8>,
}

pub(super) struct RunWriter<'a> {
    files: &'a StateFiles,
    lifetime: Lifetime,
    file: Arc<StateFile>,
    start: u64,
    unwritten: Vec<u8>,
    /// The leaves are first.
    levels: Vec<Level>,
    filter: Filter,
    pub layout: RunLayout,
}

impl<'a> RunWriter<'a> {
    /// The filter is made for this many keys. With none, there is no filter.
    pub fn new(files: &'a StateFiles, lifetime: Lifetime, keys: u64) -> Result<Self> {
        let file = files.borrow(lifetime)?;
        Ok(Self {
            files,
            lifetime,
            start: file.len(),
            file,
            unwritten: Vec::new(),
            levels: vec![Level::default()],
            filter: Filter::for_keys(keys),
            layout: RunLayout::default(),
        })
    }

    /// Keys must rise. With no value, the key is removed.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let leaf = &self.levels[0].node;
        if leaf.len() > 0 && leaf.bytes() + key.len() + value.map_or(0, <[u8]>::len) > LEAF_BYTES {
            let shared = leaf.last_key().iter().zip(key).take_while(|(a, b)| a == b).count();
            self.pass_up(0, &key[..key.len().min(shared + 1)])?;
        }
        match value {
            Some(value) => self.levels[0].node.push(key, &[value, &[1]]),
            None => self.levels[0].node.push(key, &[]),
        }
        if key.first() != Some(&SCANNED) {
            self.layout.keys += 1;
            self.layout.removals += u64::from(value.is_none());
            self.filter.add(keys::hash(key));
        }
        Ok(())
    }

    /// Writes the node of this level, and gives it to its parent. The next has `next_bound`.
    fn pass_up(&mut self, level: usize, next_bound: &[u8]) -> Result<()> {
        let Block { offset, len } = self.write_node(level)?;
        let bound = std::mem::replace(&mut self.levels[level].bound, next_bound.into());
        self.levels.resize_with(self.levels.len().max(level + 2), Level::default);
        let parent = &self.levels[level + 1].node;
        if parent.len() > 1 && parent.bytes() > INNER_BYTES {
            self.pass_up(level + 1, &bound)?;
        }
        self.levels[level + 1].node.push(&bound, &[&offset.to_le_bytes(), &len.to_le_bytes()]);
        Ok(())
    }

    fn write_node(&mut self, level: usize) -> Result<Block> {
        let start = self.unwritten.len();
        self.levels[level].node.finish(level > 0, &mut self.unwritten);
        let block = self.end_block(start)?;
        if level == 0 {
            self.layout.largest_leaf_bytes = self.layout.largest_leaf_bytes.max(block.len);
        }
        Ok(block)
    }

    fn end_block(&mut self, start: usize) -> Result<Block> {
        end_block(&mut self.unwritten, start);
        let block =
            Block { offset: self.file.len() + start as u64, len: (self.unwritten.len() - start) as u32 };
        if self.unwritten.len() >= WRITE_BYTES {
            self.file.append(&self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(block)
    }

    /// There is no run if nothing was pushed.
    pub fn finish(mut self) -> Result<Option<Arc<Run>>> {
        let (leaf, mut run) = (&self.levels[0].node, None);
        if leaf.len() > 0 {
            self.layout.last_key_start = leaf.last_key().iter().copied().take(LAST_KEY_BYTES).collect();
            let mut level = 0;
            while level + 1 < self.levels.len() {
                self.pass_up(level, &[])?;
                level += 1;
            }
            self.layout.root = self.write_node(level)?;
            if !self.filter.0.is_empty() {
                let start = self.unwritten.len();
                self.unwritten.extend(&self.filter.0);
                self.layout.filter = self.end_block(start)?;
            }
            self.file.append(&self.unwritten)?;
            self.layout.bytes = self.file.len() - self.start;
            run = Some(Run::new(self.file.clone(), self.layout));
        }
        self.files.give_back(self.file, self.lifetime);
        Ok(run)
    }
}

/// Reads a run in order. Its values are as they are stored.
pub(super) struct RunCursor {
    run: Arc<Run>,
    /// The inner nodes from the root down, each with the cell that the cursor is in.
    path: Vec<(Vec<u8>, usize)>,
    leaf: Vec<u8>,
    index: usize,
    ahead: ReadAhead,
    /// It may end at any key that does not start with this.
    prefix: Blob,
}

impl RunCursor {
    /// It stands at the first key that is not before `from`. It reads `ahead_bytes` of leaves at a time.
    pub fn new(run: Arc<Run>, prefix: &[u8], from: &[u8], ahead_bytes: usize) -> Result<Self> {
        let (root, ahead) = (run.layout.root, ReadAhead::new(ahead_bytes));
        let mut cursor =
            Self { run, path: Vec::new(), leaf: Vec::new(), index: 0, ahead, prefix: prefix.into() };
        cursor.descend(root, from)?;
        cursor.leave_ended_leaf()?;
        Ok(cursor)
    }

    fn descend(&mut self, mut block: Block, from: &[u8]) -> Result<()> {
        loop {
            self.ahead.read(&self.run.file, block, &mut self.leaf)?;
            let node = Node::new(&self.leaf);
            if !node.is_inner {
                self.index = node.lower_bound(from);
                // A leaf can be large, and many cursors wait at once.
                if self.index < node.len() && !node.key(self.index).starts_with(&self.prefix) {
                    (self.path, self.leaf) = Default::default();
                }
                return Ok(());
            }
            let child = node.child(from, false);
            block = child_block(node.value(child));
            self.path.push((self.leaf.clone(), child));
        }
    }

    #[inline]
    fn leave_ended_leaf(&mut self) -> Result<()> {
        while self.index >= Node::new(&self.leaf).len()
            && let Some((parent, child)) = self.path.last_mut()
        {
            *child += 1;
            match (*child < Node::new(parent).len()).then(|| child_block(Node::new(parent).value(*child))) {
                Some(block) => self.descend(block, &[])?,
                None => drop(self.path.pop()),
            }
        }
        Ok(())
    }
}

impl Sorted for RunCursor {
    #[inline]
    fn head(&self) -> Option<(&[u8], &[u8])> {
        let node = Node::new(&self.leaf);
        (self.index < node.len()).then(|| (node.key(self.index), node.value(self.index)))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.index += 1;
        self.leave_ended_leaf()
    }
}
