//! A sorted list of cells in one piece of memory: a node of a key's map, or of a run on disk.
//!
//! The keys and values come first. Then each cell has the ends of its key and of its value, and a last
//! word has the number of cells. It is read from its end, so anything may stand before it.

use std::ops::Range;

use crate::keys::fill;

const ENDS_BYTES: usize = 8;
pub(super) const TRAILER_BYTES: usize = 4;
/// In the trailer: the values lead to other nodes.
const INNER: usize = 1 << 31;

#[inline(always)]
fn read(bytes: &[u8], at: usize) -> usize {
    bytes[at..].first_chunk().map_or(0, |&word| u32::from_le_bytes(word) as usize)
}

#[inline(always)]
fn write(bytes: &mut [u8], at: usize, number: usize) {
    bytes[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
}

#[derive(Clone, Copy, Default)]
pub(super) struct Node<'a> {
    cells: &'a [u8],
    ends: &'a [[u8; ENDS_BYTES]],
    pub is_inner: bool,
}

impl<'a> Node<'a> {
    /// The node at the end of `bytes`.
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        let Some((rest, &trailer)) = bytes.split_last_chunk::<TRAILER_BYTES>() else {
            return Self::default();
        };
        let trailer = u32::from_le_bytes(trailer) as usize;
        let (rest, ends) = rest.split_at(rest.len() - (trailer & !INNER) * ENDS_BYTES);
        let ends = ends.as_chunks().0;
        let cell_bytes = ends.last().map_or(0, |ends: &[u8; ENDS_BYTES]| read(ends, 4));
        Self { cells: &rest[rest.len() - cell_bytes..], ends, is_inner: trailer & INNER != 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.cells.len() + self.len() * ENDS_BYTES + TRAILER_BYTES
    }

    #[inline(always)]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| read(&self.ends[before], 4))
    }

    #[inline(always)]
    pub fn key(&self, index: usize) -> &'a [u8] {
        &self.cells[self.start(index)..read(&self.ends[index], 0)]
    }

    /// Counted from the start of the node.
    #[inline(always)]
    pub fn value_range(&self, index: usize) -> Range<usize> {
        read(&self.ends[index], 0)..read(&self.ends[index], 4)
    }

    #[inline(always)]
    pub fn value(&self, index: usize) -> &'a [u8] {
        &self.cells[self.value_range(index)]
    }

    /// The first cell from `low` on whose key is not `is_before`.
    #[inline(always)]
    fn partition(&self, mut low: usize, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let mut high = self.len();
        // Rows are mostly added at the end and read from the start.
        if low >= high || is_before(self.key(high - 1)) {
            return high.max(low);
        } else if !is_before(self.key(low)) {
            return low;
        }
        (low, high) = (low + 1, high - 1);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.key(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The first cell that is not before `key`.
    #[inline(always)]
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        self.partition(0, |other| compare(other, key).is_lt())
    }

    /// The child that may hold `key`, or if it is excluded, the keys just before it. The first has no bound.
    #[inline]
    pub fn child(&self, key: &[u8], is_excluded: bool) -> usize {
        self.partition(1, |bound| compare(bound, key).is_lt() || (!is_excluded && bound == key)) - 1
    }

    /// The first cell of the second half by size. Each half has at least `least` cells.
    pub fn middle(&self, least: usize) -> usize {
        self.ends
            .partition_point(|ends| read(ends, 4) <= self.cells.len() / 2)
            .clamp(least, self.len() - least)
    }

    /// A node of these cells alone.
    pub fn copy(&self, cells: Range<usize>) -> Vec<u8> {
        let (start, end) = (self.start(cells.start), self.start(cells.end));
        let mut bytes = Vec::with_capacity(end - start + cells.len() * ENDS_BYTES + TRAILER_BYTES);
        bytes.extend_from_slice(&self.cells[start..end]);
        let ends = self.ends[cells.clone()]
            .as_flattened()
            .as_chunks()
            .0
            .iter()
            .map(|&end| u32::from_le_bytes(end) - start as u32);
        let trailer = cells.len() | if self.is_inner { INNER } else { 0 };
        ends.chain([trailer as u32]).for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes
    }
}

/// Most keys differ within a word or two, where a call to `memcmp` would cost more than the comparison.
#[inline(always)]
pub(super) fn compare(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    let shared = a.len().min(b.len());
    let Some(last) = shared.checked_sub(8) else { return a.iter().cmp(b) };
    let word = |key: &[u8], at: usize| key[at..].first_chunk().map_or(0, |&word| u64::from_be_bytes(word));
    let mut at = 0;
    while at < last && word(a, at) == word(b, at) {
        at += 8;
    }
    (word(a, at.min(last)), a.len()).cmp(&(word(b, at.min(last)), b.len()))
}

/// The replacement of some cells of a node by one other, or by none.
pub(super) struct Splice<'a> {
    pub cells: Range<usize>,
    /// A key, and the pieces of its value.
    pub new: Option<(&'a [u8], &'a [&'a [u8]])>,
}

impl Splice<'_> {
    #[inline(always)]
    fn new_bytes(&self) -> usize {
        self.new.map_or(0, |(key, value)| key.len() + value.iter().map(|piece| piece.len()).sum::<usize>())
    }

    /// The size of `node` afterwards.
    #[inline(always)]
    pub fn bytes_after(&self, node: Node) -> usize {
        let removed =
            node.start(self.cells.end) - node.start(self.cells.start) + self.cells.len() * ENDS_BYTES;
        node.bytes() + self.new_bytes() + self.new.map_or(0, |_| ENDS_BYTES) - removed
    }

    /// `bytes` starts with the node, of `old_bytes`, and has room for it afterwards too.
    #[inline(always)]
    pub fn apply(&self, bytes: &mut [u8], old_bytes: usize) {
        let node = Node::new(&bytes[..old_bytes]);
        let (Range { start: first, end: kept }, count, kind) =
            (self.cells.clone(), node.len(), if node.is_inner { INNER } else { 0 });
        let (start, old_end, old_ends) = (node.start(first), node.start(kept), node.cells.len());
        let (end, added) = (start + self.new_bytes(), usize::from(self.new.is_some()));
        let ends = old_ends + end - old_end;
        let later = ends + (first + added) * ENDS_BYTES;
        let mut shift = |from: Range<usize>, to: usize| {
            if from.start < from.end && from.start != to {
                bytes.copy_within(from, to);
            }
        };
        let (earlier_part, later_part) = (
            old_end..old_ends + first * ENDS_BYTES,
            old_ends + kept * ENDS_BYTES..old_ends + count * ENDS_BYTES,
        );
        if end > old_end {
            shift(later_part, later);
            shift(earlier_part, end);
        } else {
            shift(earlier_part, end);
            shift(later_part, later);
        }
        let trailer = later + (count - kept) * ENDS_BYTES;
        for word in bytes[later..trailer].as_chunks_mut().0 {
            *word = u32::from_le_bytes(*word).wrapping_add(end.wrapping_sub(old_end) as u32).to_le_bytes();
        }
        write(bytes, trailer, (first + added + count - kept) | kind);
        if let Some((key, value)) = self.new {
            write(bytes, later - ENDS_BYTES, start + key.len());
            write(bytes, later - 4, end);
            fill(&mut bytes[start..], &[key]);
            fill(&mut bytes[start + key.len()..], value);
        }
    }
}

/// Takes cells in their order.
#[derive(Default)]
pub(super) struct NodeBuilder {
    cells: Vec<u8>,
    ends: Vec<u8>,
}

impl NodeBuilder {
    pub fn len(&self) -> usize {
        self.ends.len() / ENDS_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.cells.len() + self.ends.len()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[&[u8]]) {
        self.cells.extend_from_slice(key);
        self.ends.extend((self.cells.len() as u32).to_le_bytes());
        value.iter().for_each(|piece| self.cells.extend_from_slice(piece));
        self.ends.extend((self.cells.len() as u32).to_le_bytes());
    }

    pub fn last_key(&self) -> &[u8] {
        let node = Node { cells: &self.cells, ends: self.ends.as_chunks().0, is_inner: false };
        self.len().checked_sub(1).map_or(&[], |last| node.key(last))
    }

    /// Appends the node to `out`, and starts another.
    pub fn finish(&mut self, is_inner: bool, out: &mut Vec<u8>) {
        let trailer = self.len() | if is_inner { INNER } else { 0 };
        out.append(&mut self.cells);
        out.append(&mut self.ends);
        out.extend((trailer as u32).to_le_bytes());
    }
}
