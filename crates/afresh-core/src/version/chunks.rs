//! A list whose copies share the parts that neither has changed.

use std::ops::Index;
use std::sync::Arc;

/// Copying or dropping it costs one step for each chunk, where a `Vec` takes one for each item.
#[derive(Clone)]
pub(super) struct Chunks<T> {
    /// All but the last are full.
    chunks: Vec<Arc<[T]>>,
    len: usize,
}

impl<T: Clone> Chunks<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> + Clone {
        (0..self.len).map(|position| &self[position])
    }

    pub fn chunks(&self) -> impl ExactSizeIterator<Item = &[T]> {
        self.chunks.iter().map(|chunk| &**chunk)
    }

    pub fn shares_chunk(&self, other: &Self, index: usize) -> bool {
        self.chunks.get(index).zip(other.chunks.get(index)).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    pub fn get_mut(&mut self, position: usize) -> &mut T {
        &mut Arc::make_mut(&mut self.chunks[position / SIZE])[position % SIZE]
    }

    /// The positions at which `other`, which has to be as long, may differ.
    pub fn unshared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        let both = self.chunks.iter().zip(&other.chunks).enumerate();
        both.filter(|(_, (own, other))| !Arc::ptr_eq(own, other))
            .flat_map(|(index, (own, _))| index * SIZE..index * SIZE + own.len())
    }

    /// The first position at which `is_before` is false, given that it stays false from there on.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        let full = self.chunks.partition_point(|chunk| chunk.last().is_some_and(&is_before));
        let within = |chunk: &Arc<[T]>| full * SIZE + chunk.partition_point(&is_before);
        self.chunks.get(full).map_or(self.len, within)
    }
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    fn index(&self, position: usize) -> &T {
        &self.chunks[position / SIZE][position % SIZE]
    }
}

impl<T> FromIterator<T> for Chunks<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let (mut items, mut list) = (items.into_iter().peekable(), Self::default());
        while items.peek().is_some() {
            let chunk: Arc<[T]> = items.by_ref().take(SIZE).collect();
            list.len += chunk.len();
            list.chunks.push(chunk);
        }
        list
    }
}

/// Small in unit tests, so that their sets span several chunks.
const SIZE: usize = if cfg!(test) { 4 } else { 128 };
