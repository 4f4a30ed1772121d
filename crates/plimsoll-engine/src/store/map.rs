//! A key's ordered map: a B+tree whose root is in the key's record, and whose other nodes are pages.
//!
//! A small map is thus in one place with its key, and a large one is spilled and saved a page at a time.
//! Nodes take little more room than they need, so they are never merged; an empty one is dropped.

use std::ops::Range;

use smallvec::SmallVec;

use super::arena::Address;
use super::key_state::KeyState;
use super::memtable::part_hash;
use super::node::{Node, NodeBuilder, Splice};
use crate::error::{Error, Result};
use crate::keys::{self, MapKey, fill};

/// A larger node is split, since each change moves about half of its bytes.
const NODE_BYTES: usize = 1000;
/// One of a few wide rows may be larger, since finding a page costs more than moving those.
const FEW_CELLS: usize = 20;
const WIDE_NODE_BYTES: usize = 3800;

#[inline(always)]
fn is_overfull(bytes: usize, cells: usize) -> bool {
    bytes > if cells > FEW_CELLS { NODE_BYTES } else { WIDE_NODE_BYTES }
}

/// A page, or with none the root.
type Place = Option<Address>;
/// The inner nodes above a leaf, each with the cell that leads there.
type Path = SmallVec<[(Place, usize); 4]>;
/// A key and its value.
pub(crate) type Cell<'a> = (&'a [u8], &'a [u8]);

impl KeyState<'_> {
    #[inline(always)]
    fn node(&self, place: Place) -> Node<'_> {
        Node::new(if let Some(page) = place {
            self.namespace.parts.memory.arena.value(page)
        } else {
            self.tail()
        })
    }

    #[inline(always)]
    fn page(&mut self, parent: Place, index: usize) -> Result<Place> {
        let id = self.node(parent).value(index).first_chunk().copied().unwrap_or_default();
        let page =
            self.namespace.parts.find(&id, part_hash(u64::from_be_bytes(id), 0), &mut self.disk.runs)?;
        page.map(Some).ok_or_else(|| Error::State("a page of a key's state is missing".into()))
    }

    /// The leaf that may hold `key`, or if it is excluded, the keys just before it.
    #[inline(always)]
    fn descend(&mut self, key: &[u8], is_excluded: bool, path: &mut Path) -> Result<Place> {
        path.clear();
        if self.node(None).is_inner { self.descend_pages(key, is_excluded, path) } else { Ok(None) }
    }

    fn descend_pages(&mut self, key: &[u8], is_excluded: bool, path: &mut Path) -> Result<Place> {
        self.tidy_parts()?;
        let mut place = None;
        while let Some(child) =
            Some(self.node(place)).filter(|node| node.is_inner).map(|node| node.child(key, is_excluded))
        {
            path.push((place, child));
            place = self.page(place, child)?;
        }
        Ok(place)
    }

    /// The least key that the next leaf may have, if there is one.
    fn bound_after(&self, path: &Path) -> Option<MapKey> {
        let (place, index) = path.iter().rfind(|&&(place, index)| index + 1 < self.node(place).len())?;
        Some(self.node(*place).key(index + 1).into())
    }

    /// The leaf and the index of the first cell that is not before `key`. The index is past the end if there is none.
    #[inline(always)]
    fn seek(&mut self, key: &[u8], path: &mut Path) -> Result<(Place, usize)> {
        let leaf = self.descend(key, false, path)?;
        let index = self.node(leaf).lower_bound(key);
        if leaf.is_some()
            && index == self.node(leaf).len()
            && let Some(bound) = self.bound_after(path)
        {
            return Ok((self.descend(&bound, false, path)?, 0));
        }
        Ok((leaf, index))
    }

    /// The leaf of `key`, and the cell that has it, or the empty range where it would be.
    #[inline(always)]
    fn locate(&mut self, key: &[u8], path: &mut Path) -> Result<(Place, Range<usize>)> {
        let leaf = self.descend(key, false, path)?;
        let node = self.node(leaf);
        let index = node.lower_bound(key);
        Ok((leaf, index..index + usize::from(index < node.len() && keys::same_bytes(node.key(index), key))))
    }

    #[inline(always)]
    pub(crate) fn has_cells(&self) -> bool {
        self.node(None).len() > 0
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let (leaf, mut cells) = self.locate(key, &mut Path::new())?;
        Ok(cells.next().map(|index| self.node(leaf).value(index)))
    }

    /// The first cell from `key` on, if it starts with the same `shared` bytes.
    #[inline(always)]
    pub(crate) fn next(&mut self, key: &[u8], shared: usize) -> Result<Option<Cell<'_>>> {
        let (leaf, index) = self.seek(key, &mut Path::new())?;
        let node = self.node(leaf);
        let cell = (index < node.len()).then(|| (node.key(index), node.value(index)));
        Ok(cell.filter(|(found, _)| starts_with(found, &key[..shared])))
    }

    #[inline(always)]
    pub(crate) fn first(&mut self, prefix: &[u8]) -> Result<Option<Cell<'_>>> {
        self.next(prefix, prefix.len())
    }

    /// The last cell before `key`, if it starts with `prefix`.
    #[inline(always)]
    pub(crate) fn previous(&mut self, key: &[u8], prefix: &[u8]) -> Result<Option<Cell<'_>>> {
        let mut path = Path::new();
        let mut leaf = self.descend(key, true, &mut path)?;
        let mut end = self.node(leaf).lower_bound(key);
        if let (0, Some(&(place, index))) = (end, path.iter().rfind(|&&(_, index)| index > 0)) {
            let bound = MapKey::from(self.node(place).key(index));
            leaf = self.descend(&bound, true, &mut path)?;
            end = self.node(leaf).len();
        }
        let node = self.node(leaf);
        let cell = end.checked_sub(1).map(|index| (node.key(index), node.value(index)));
        Ok(cell.filter(|(found, _)| starts_with(found, prefix)))
    }

    /// Some byte of the prefix must be below the greatest.
    #[inline]
    pub(crate) fn last(&mut self, prefix: &[u8]) -> Result<Option<Cell<'_>>> {
        self.previous(&MapKey::after_all(prefix), prefix)
    }

    /// Shows `visit` the cells from `key` on that start with the same `shared` bytes, while it returns true.
    #[inline(always)]
    pub(crate) fn scan(
        &mut self,
        key: &[u8],
        shared: usize,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let mut path = Path::new();
        let (mut leaf, mut first) = self.seek(key, &mut path)?;
        loop {
            let node = self.node(leaf);
            let mut goes_on = |index| {
                starts_with(node.key(index), &key[..shared]) && visit(node.key(index), node.value(index))
            };
            let Some(bound) =
                (first..node.len()).all(&mut goes_on).then(|| self.bound_after(&path)).flatten()
            else {
                return Ok(());
            };
            (leaf, first) = (self.descend(&bound, false, &mut path)?, 0);
        }
    }

    /// The same, but a cell for which `take` returns true is removed.
    #[inline(always)]
    pub(crate) fn drain(
        &mut self,
        key: &[u8],
        shared: usize,
        mut take: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let mut path = Path::new();
        loop {
            let (leaf, first) = self.seek(key, &mut path)?;
            let node = self.node(leaf);
            let is_taken = |&index: &usize| {
                starts_with(node.key(index), &key[..shared]) && take(node.key(index), node.value(index))
            };
            let end = first + (first..node.len()).take_while(is_taken).count();
            let is_over = end < node.len() || end == first || leaf.is_none();
            self.change(leaf, &mut path, Splice { cells: first..end, new: None })?;
            if is_over {
                return Ok(());
            }
        }
    }

    /// Of cells whose keys are `tag` and then a time: removes the first, whose value `take` is shown, and returns the
    /// time of the next.
    #[inline(always)]
    pub(crate) fn pop_first_timed(&mut self, tag: u8, mut take: impl FnMut(&[u8])) -> Result<Option<i64>> {
        let (mut is_first, mut next_ms) = (true, None);
        self.drain(&[tag], 1, |key, held| {
            if is_first {
                take(held)
            } else {
                next_ms = Some(keys::read_time(&key[1..]))
            }
            std::mem::take(&mut is_first)
        })?;
        Ok(next_ms)
    }

    /// Removes the cells whose keys start with `prefix`.
    pub(crate) fn remove_all(&mut self, prefix: &[u8]) -> Result<()> {
        self.drain(prefix, prefix.len(), |_, _| true)
    }

    /// `value` is in pieces.
    #[inline(always)]
    pub(crate) fn put(&mut self, key: &[u8], value: &[&[u8]]) -> Result<()> {
        let mut path = Path::new();
        let (mut leaf, mut cells) = self.locate(key, &mut path)?;
        let (node, splice) = (self.node(leaf), Splice { cells: cells.clone(), new: Some((key, value)) });
        let (old_bytes, new_bytes) = (node.bytes(), splice.bytes_after(node));
        if old_bytes == new_bytes {
            let from_end = old_bytes - node.value_range(cells.start).start;
            let bytes = self.bytes_mut(leaf);
            let start = bytes.len() - from_end;
            fill(&mut bytes[start..], value);
            return Ok(());
        }
        // Keys that rise leave full pages behind them.
        if is_overfull(new_bytes, node.len() + 1)
            && cells.is_empty()
            && cells.start > 0
            && cells.start + 1 >= node.len()
        {
            self.split_at(leaf, cells.start, key, &mut path)?;
            (leaf, cells) = self.locate(key, &mut path)?;
        }
        self.change(leaf, &mut path, Splice { cells, new: Some((key, value)) })
    }

    /// They end with the node.
    #[inline(always)]
    fn bytes_mut(&mut self, place: Place) -> &mut [u8] {
        let Some(page) = place else { return self.record_mut() };
        self.namespace.parts.memory.mark_changed(page);
        self.namespace.parts.memory.arena.value_mut(page)
    }

    /// Shows `change` the values of the cells before `key` that start with `prefix`, from the last to the first.
    pub(crate) fn change_backwards(
        &mut self,
        key: &[u8],
        prefix: &[u8],
        mut change: impl FnMut(&mut [u8]),
    ) -> Result<()> {
        let (mut path, mut before) = (Path::new(), MapKey::from(key));
        loop {
            let leaf = self.descend(&before, true, &mut path)?;
            for index in (0..self.node(leaf).lower_bound(&before)).rev() {
                let node = self.node(leaf);
                if !starts_with(node.key(index), prefix) {
                    return Ok(());
                }
                let (node_bytes, value) = (node.bytes(), node.value_range(index));
                let bytes = self.bytes_mut(leaf);
                let start = bytes.len() - node_bytes;
                change(&mut bytes[start..][value]);
            }
            let Some(&(place, index)) = path.iter().rfind(|&&(_, index)| index > 0) else { return Ok(()) };
            before = self.node(place).key(index).into();
        }
    }

    #[inline]
    pub(crate) fn delete(&mut self, key: &[u8]) -> Result<()> {
        let mut path = Path::new();
        let (leaf, cells) = self.locate(key, &mut path)?;
        self.change(leaf, &mut path, Splice { cells, new: None })
    }

    /// Changes a value of `len` bytes, which are zero for a new key. If all are zero afterwards, the key is removed.
    pub(crate) fn update(&mut self, key: &[u8], len: usize, change: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut path = Path::new();
        let (leaf, cells) = self.locate(key, &mut path)?;
        let mut value = SmallVec::<[u8; 64]>::from_slice(
            cells.clone().next().map_or(&[], |index| self.node(leaf).value(index)),
        );
        value.resize(len, 0);
        change(&mut value);
        let pieces = [&value[..]];
        let new = value.iter().any(|&byte| byte != 0).then_some((key, &pieces[..]));
        self.change(leaf, &mut path, Splice { cells, new })
    }

    /// Changes a node, and mends the tree above it.
    #[inline(always)]
    fn change(&mut self, place: Place, path: &mut Path, splice: Splice) -> Result<()> {
        if splice.cells.is_empty() && splice.new.is_none() {
            return Ok(());
        }
        let (place, bytes) = self.splice(place, &splice)?;
        if bytes > NODE_BYTES && splice.new.is_some() && is_overfull(bytes, self.node(place).len()) {
            return self.split(place, path);
        }
        match place {
            Some(page) if self.node(place).len() == 0 => self.drop_page(page, path),
            _ => Ok(()),
        }
    }

    /// Returns where the node is now, and its size.
    #[inline(always)]
    fn splice(&mut self, place: Place, splice: &Splice) -> Result<(Place, usize)> {
        let node = self.node(place);
        let (old_bytes, new_bytes) = (node.bytes(), splice.bytes_after(node));
        let Some(page) = place else {
            let tail_bytes = self.tail().len();
            let start = self.shape.bytes() + tail_bytes.saturating_sub(old_bytes);
            let record = if new_bytes > old_bytes {
                self.resize_with_room(start + new_bytes, old_bytes / 2)?
            } else {
                self.record_mut()
            };
            if tail_bytes == 0 {
                record[start..][..old_bytes].fill(0);
            }
            splice.apply(&mut record[start..], old_bytes);
            if new_bytes < old_bytes {
                self.resize(start + new_bytes)?;
            }
            return Ok((None, new_bytes));
        };
        self.splice_page(page, splice, old_bytes, new_bytes).map(|page| (Some(page), new_bytes))
    }

    #[inline(never)]
    fn splice_page(
        &mut self,
        page: Address,
        splice: &Splice,
        old_bytes: usize,
        new_bytes: usize,
    ) -> Result<Address> {
        let parts = &mut self.namespace.parts.memory;
        let page = parts.resize(page, old_bytes.max(new_bytes), old_bytes.max(NODE_BYTES / 2))?;
        splice.apply(parts.arena.value_mut(page), old_bytes);
        if new_bytes < old_bytes { parts.resize(page, new_bytes, 0) } else { Ok(page) }
    }

    fn add_page(&mut self, node: &[u8]) -> Result<[u8; 8]> {
        let (id, parts) = (self.new_id(), &mut self.namespace.parts);
        let page = parts.add(&id.to_be_bytes(), part_hash(id, 0), node.len())?;
        parts.memory.arena.value_mut(page).copy_from_slice(node);
        Ok(id.to_be_bytes())
    }

    fn set_root(&mut self, node: &[u8]) -> Result<()> {
        let start = self.shape.bytes() + self.value().len();
        self.resize(start + node.len())?[start..].copy_from_slice(node);
        Ok(())
    }

    #[cold]
    fn split(&mut self, place: Place, path: &mut Path) -> Result<()> {
        let node = self.node(place);
        let (len, least) = (node.len(), 1 + usize::from(node.is_inner));
        if len < 2 * least {
            return Ok(());
        }
        let middle = node.middle(least);
        self.split_at(place, middle, &MapKey::from(node.key(middle)), path)
    }

    /// The cells from `middle` on go to a new page, none of whose keys is before `bound`.
    #[cold]
    fn split_at(&mut self, place: Place, middle: usize, bound: &[u8], path: &mut Path) -> Result<()> {
        let len = self.node(place).len();
        let later = self.add_page(&self.node(place).copy(middle..len))?;
        let Some((parent, index)) = path.pop() else {
            let earlier = self.add_page(&self.node(None).copy(0..middle))?;
            let (mut root, mut bytes) = (NodeBuilder::default(), Vec::new());
            root.push(&[], &[&earlier]);
            root.push(bound, &[&later]);
            root.finish(true, &mut bytes);
            return self.set_root(&bytes);
        };
        self.splice(place, &Splice { cells: middle..len, new: None })?;
        self.change(parent, path, Splice { cells: index + 1..index + 1, new: Some((bound, &[&later])) })
    }

    #[cold]
    fn drop_page(&mut self, page: Address, path: &mut Path) -> Result<()> {
        self.namespace.parts.memory.remove(page)?;
        if let Some((parent, index)) = path.pop() {
            self.change(parent, path, Splice { cells: index..index + 1, new: None })?;
        }
        while self.node(None).is_inner && self.node(None).len() == 1 {
            let Some(only) = self.page(None, 0)? else { break };
            let node = self.namespace.parts.memory.arena.value(only).to_vec();
            self.set_root(&node)?;
            self.namespace.parts.memory.remove(only)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn free_pages(&mut self) -> Result<()> {
        if self.node(None).is_inner { self.remove_all(&[]) } else { Ok(()) }
    }
}

/// Prefixes are a byte or a few, which need no call to `memcmp`.
#[inline(always)]
fn starts_with(key: &[u8], prefix: &[u8]) -> bool {
    key.len() >= prefix.len() && key.iter().zip(prefix).all(|(a, b)| a == b)
}
