//! [`Sequence`]: a copy-on-write vector that clones in O(1), so lookups can return snapshots.
//!
//! The vector is a tree of small chunks. A write changes chunks in place while no clone shares
//! them, and otherwise copies only those on the path to its element.

use std::{iter, mem, sync::Arc};

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

/// A vector stored as a tree in which each node has up to `WIDTH` children.
#[derive(Clone)]
pub(crate) struct Sequence<T> {
    root: Node<T>,
    len: u32,
    /// The number of branch levels above the leaves.
    height: u32,
}

#[derive(Clone)]
enum Node<T> {
    Leaf(Chunk<T>),
    Branch(Chunk<Node<T>>),
}

/// A node's slots, filled from the front. An `Arc<Vec>` would cost a second cache miss per level.
type Chunk<T> = Arc<[Option<T>]>;

const IN_RANGE: &str = "the index is within the sequence";

/// Returns the slot that leads to element `index` in a node at `height`.
#[inline]
fn slot(index: usize, height: u32) -> usize {
    (index >> (BITS * height)) % WIDTH
}

impl<T> Sequence<T> {
    pub fn new() -> Self {
        Self { root: Node::empty(0), len: 0, height: 0 }
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn get(&self, index: usize) -> &T {
        self.chunk_from(index)[0].as_ref().expect(IN_RANGE)
    }

    /// Returns the elements from `index` to the end of its chunk. All of them are `Some`.
    pub fn chunk_from(&self, index: usize) -> &[Option<T>] {
        let (mut node, mut height) = (&self.root, self.height);
        loop {
            match node {
                Node::Branch(chunk) => node = chunk[slot(index, height)].as_ref().expect(IN_RANGE),
                Node::Leaf(chunk) => {
                    let rest = &chunk[slot(index, 0)..];
                    return &rest[..rest.len().min(self.len() - index)];
                }
            }
            height -= 1;
        }
    }
}

impl<T: Clone> Sequence<T> {
    pub fn replace(&mut self, index: usize, item: T) -> T {
        self.place(index).replace(item).expect(IN_RANGE)
    }

    pub fn push(&mut self, item: T) {
        if self.len() == WIDTH << (BITS * self.height) {
            let full = mem::replace(&mut self.root, Node::empty(0));
            self.root = Node::Branch([Some(full), None].into());
            self.height += 1;
        }
        *self.place(self.len()) = Some(item);
        self.len += 1;
    }

    /// Removes the element at `index` and moves the last one into its place.
    pub fn swap_remove(&mut self, index: usize) -> T {
        self.len -= 1;
        let last = self.root.pop(self.len as usize, self.height).expect(IN_RANGE);
        if let Node::Branch(chunk) = &self.root
            && let [Some(only), None, ..] = &chunk[..]
        {
            self.root = only.clone();
            self.height -= 1;
        }
        if let Node::Leaf(chunk) = &mut self.root
            && chunk.len() >= 4 * (self.len as usize).max(1)
        {
            *chunk = chunk[..chunk.len() / 2].into();
        }
        if index == self.len() { last } else { self.replace(index, last) }
    }

    /// Returns the slot for `index`, which may be `len`. Copies any shared chunk on the way.
    fn place(&mut self, index: usize) -> &mut Option<T> {
        let (mut node, mut height) = (&mut self.root, self.height);
        loop {
            match node {
                Node::Leaf(chunk) => return unshared(chunk, slot(index, 0)),
                Node::Branch(chunk) => {
                    let child = unshared(chunk, slot(index, height));
                    height -= 1;
                    node = child.get_or_insert_with(|| Node::empty(height));
                }
            }
        }
    }
}

/// Returns a slot of `chunk`, after copying the chunk if it is shared or doubling it if it is full.
fn unshared<T: Clone>(chunk: &mut Chunk<T>, slot: usize) -> &mut Option<T> {
    if slot == chunk.len() {
        let items = Arc::make_mut(chunk).iter_mut().map(Option::take);
        *chunk = items.chain(iter::repeat_n(None, slot)).collect();
    }
    &mut Arc::make_mut(chunk)[slot]
}

impl<T> Node<T> {
    fn empty(height: u32) -> Self {
        match height {
            0 => Self::Leaf([None, None].into()),
            _ => Self::Branch([None, None].into()),
        }
    }
}

impl<T: Clone> Node<T> {
    /// Takes the last element, which is at `index`, and drops the nodes that held nothing else.
    fn pop(&mut self, index: usize, height: u32) -> Option<T> {
        match self {
            Self::Leaf(chunk) => unshared(chunk, slot(index, 0)).take(),
            Self::Branch(chunk) => {
                let child = unshared(chunk, slot(index, height));
                let last = child.as_mut()?.pop(index, height - 1);
                let was_first_in_child = index.is_multiple_of(1 << (BITS * height));
                if was_first_in_child {
                    *child = None;
                }
                last
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(sequence: &Sequence<usize>) -> Vec<usize> {
        (0..sequence.len()).map(|index| *sequence.get(index)).collect()
    }

    #[test]
    fn agrees_with_a_vec_across_four_levels_and_leaves_clones_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sequence, mut model, mut clones) = (Sequence::new(), Vec::new(), Vec::new());
        let size = WIDTH.pow(3) + 100;
        for step in 0..2 * size {
            if step < size {
                sequence.push(step);
                model.push(step);
                let index = random.usize(..model.len());
                assert_eq!(sequence.replace(index, step), mem::replace(&mut model[index], step));
            } else {
                let index = random.usize(..model.len());
                assert_eq!(sequence.swap_remove(index), model.swap_remove(index));
            }
            if model.len().is_power_of_two() || model.len() == size {
                clones.push((sequence.clone(), model.clone()));
            }
        }
        assert_eq!((sequence.len(), sequence.height), (0, 0));
        for (clone, expected) in clones {
            assert_eq!(contents(&clone), expected);
        }
    }
}
