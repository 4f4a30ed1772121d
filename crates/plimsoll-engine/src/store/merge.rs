//! Merges sorted sources of entries into one.

use super::node::compare;
use crate::error::Result;

/// Entries in the order of their keys, one at a time.
pub(super) trait Sorted {
    /// The key and the value, unless there are no more.
    fn head(&self) -> Option<(&[u8], &[u8])>;

    fn advance(&mut self) -> Result<()>;
}

/// Of entries with the same key, it gives that of the last source alone.
pub(super) struct Merge<S> {
    sources: Vec<S>,
    /// The sources that have more, the earliest on top. Each has a copy of its key, which is quicker to reach.
    heap: Vec<(Vec<u8>, usize)>,
    passed: Vec<u8>,
}

impl<S: Sorted> Merge<S> {
    pub fn new(sources: Vec<S>) -> Self {
        let heads =
            sources.iter().enumerate().filter_map(|(index, source)| Some((source.head()?.0.into(), index)));
        let mut merge = Self { heap: heads.collect(), sources, passed: Vec::new() };
        (0..merge.heap.len() / 2).rev().for_each(|place| merge.sift_down(place));
        merge
    }

    /// The last key that it has moved past, which is empty at first.
    pub fn passed(&self) -> &[u8] {
        &self.passed
    }

    #[inline]
    fn sift_down(&mut self, mut place: usize) {
        let heap = &mut self.heap;
        let is_before =
            |a: &(Vec<u8>, usize), b: &(Vec<u8>, usize)| compare(&a.0, &b.0).then(b.1.cmp(&a.1)).is_lt();
        while let Some(left) = heap.get(2 * place + 1) {
            let child = 2 * place
                + 1
                + usize::from(heap.get(2 * place + 2).is_some_and(|right| is_before(right, left)));
            if is_before(&heap[place], &heap[child]) {
                return;
            }
            heap.swap(place, child);
            place = child;
        }
    }
}

impl<S: Sorted> Sorted for Merge<S> {
    #[inline]
    fn head(&self) -> Option<(&[u8], &[u8])> {
        self.sources[self.heap.first()?.1].head()
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        while let Some((key, index)) = self.heap.first_mut() {
            std::mem::swap(key, &mut self.passed);
            let source = &mut self.sources[*index];
            source.advance()?;
            match source.head() {
                Some((next, _)) => next.clone_into(key),
                None => drop(self.heap.swap_remove(0)),
            }
            self.sift_down(0);
            if self.heap.first().is_none_or(|(key, _)| *key != self.passed) {
                break;
            }
        }
        Ok(())
    }
}
