//! A copy-on-write vector whose clone is one reference count.
//!
//! It is a tree of small chunks. A write changes the chunks in place while no clone shares them,
//! and otherwise copies only those on the path to its element.

use std::{mem, sync::Arc};

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

pub(crate) struct Sequence<T> {
    root: Arc<Node<T>>,
    len: u32,
    /// The number of branch levels above the leaves.
    height: u32,
}

#[derive(Clone)]
enum Node<T> {
    Leaf(Vec<T>),
    Branch(Vec<Arc<Node<T>>>),
}

/// Which child of a node at `height` leads to `index`.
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
        &self.chunk_from(index)[0]
    }

    /// The elements from `index` to the end of its chunk.
    pub fn chunk_from(&self, index: usize) -> &[T] {
        let (mut node, mut height) = (&*self.root, self.height);
        loop {
            match node {
                Node::Leaf(items) => return &items[slot(index, 0)..],
                Node::Branch(children) => node = &children[slot(index, height)],
            }
            height -= 1;
        }
    }
}

impl<T: Clone> Sequence<T> {
    pub fn replace(&mut self, index: usize, item: T) -> T {
        mem::replace(&mut self.leaf_mut(index)[slot(index, 0)], item)
    }

    pub fn push(&mut self, item: T) {
        if self.len() == WIDTH << (BITS * self.height) {
            self.root = Arc::new(Node::Branch(vec![Arc::clone(&self.root)]));
            self.height += 1;
        }
        self.leaf_mut(self.len()).push(item);
        self.len += 1;
    }

    /// Removes the element at `index` and moves the last one into its place.
    pub fn swap_remove(&mut self, index: usize) -> T {
        let last = Node::pop(&mut self.root).expect("the index is within the sequence");
        self.len -= 1;
        if let Node::Branch(children) = &*self.root
            && let [only] = children.as_slice()
        {
            self.root = Arc::clone(only);
            self.height -= 1;
        }
        if index == self.len() { last } else { self.replace(index, last) }
    }

    /// The unshared leaf for `index`, which may lie one past the end.
    fn leaf_mut(&mut self, index: usize) -> &mut Vec<T> {
        let (mut node, mut height) = (&mut self.root, self.height);
        loop {
            match Arc::make_mut(node) {
                Node::Leaf(items) => return items,
                Node::Branch(children) => {
                    let child = slot(index, height);
                    height -= 1;
                    if child == children.len() {
                        children.push(Node::empty(height));
                    }
                    node = &mut children[child];
                }
            }
        }
    }
}

impl<T> Node<T> {
    fn empty(height: u32) -> Arc<Self> {
        Arc::new(if height == 0 { Self::Leaf(Vec::new()) } else { Self::Branch(Vec::new()) })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(items) => items.is_empty(),
            Self::Branch(children) => children.is_empty(),
        }
    }
}

impl<T: Clone> Node<T> {
    fn pop(node: &mut Arc<Self>) -> Option<T> {
        match Arc::make_mut(node) {
            Self::Leaf(items) => items.pop(),
            Self::Branch(children) => {
                let item = Self::pop(children.last_mut()?);
                children.pop_if(|child| child.is_empty());
                item
            }
        }
    }
}

impl<T> Clone for Sequence<T> {
    fn clone(&self) -> Self {
        Self { root: Arc::clone(&self.root), ..*self }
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
